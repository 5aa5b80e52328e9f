"""Faults in padding: its value, and the side that it goes on."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from quantkit.comparison.replay.faults.rescaling import Summed
from quantkit.comparison.replay.faults.subject import COMMON, FITTED, PLAUSIBLE, RARE, Fault, Rows, Subject
from quantkit.comparison.replay.faults.sums import adding, fitted_steps
from quantkit.element_types import code_range
from quantkit.ops.convolution import ConvolutionPlan
from quantkit.ops.pad import PadPlan
from quantkit.ops.transposed_convolution import TransposedConvolutionPlan

Padding = tuple[int, int, int, int]

SIDE_FIX = "where SAME padding is odd, the extra row goes at the bottom and the extra column on the right"
_VALUE_FIX = "fill the padding with the zero point, which stands for real 0; or skip those taps"
_COPIES = {
    "edge": "by repeating the edge",
    "reflect": "by reflection",
    "wrap": "with the opposite edge",
}
_MOST_MOVED = 3  # rows or columns, in padding that is on the wrong side


def value(summed: Summed) -> Iterator[Fault]:
    subject, plan = summed.subject, summed.subject.plan
    if not isinstance(plan, ConvolutionPlan) or not any(plan.padding):
        return
    on_padding, right = np.subtract(*summed.weight_totals), plan.padding_value
    usual = *code_range(plan.input_dtype), -1, -right, 2 * right, summed.stage.zero_point
    for wrong, price in ({0: COMMON} | {code: PLAUSIBLE for code in usual if code}).items():
        if wrong != right:
            yield _value_fault(wrong, right, price, adding(summed, on_padding, wrong - right))
    for times, predict in fitted_steps(summed, on_padding):
        yield _value_fault(right + times, right, RARE, predict)

    (x,), bare = subject.inputs, replace(plan, padding=(0, 0, 0, 0))
    widths = (0, 0), plan.padding[:2], plan.padding[2:], (0, 0)
    for mode, how in _COPIES.items():
        predict = subject.evaluating(bare, np.pad(x, widths, mode))  # type: ignore[call-overload]
        yield Fault(
            "padding-value", f"pads {how}, not with the zero point {right}", _VALUE_FIX, RARE, predict
        )
    # With no check of the column, a window at the edge reads the end of the row before, or the next's start.
    (top, bottom, left, after), (height, width) = plan.padding, x.shape[1:3]
    pixels = np.pad(
        x.reshape(len(x), height * width, -1), [(0, 0), (left, after), (0, 0)], constant_values=right
    )
    rows = pixels[:, np.arange(height)[:, None] * width + np.arange(left + width + after)]
    predict = subject.evaluating(replace(plan, padding=(top, bottom, 0, 0)), rows)
    detail = "reads the neighbouring rows' pixels where it should pad on the left and the right"
    yield Fault("padding-value", detail, "check the column against the input's width", RARE, predict)


def _value_fault(wrong: int, right: int, price: float, predict: Callable[[Rows], np.ndarray]) -> Fault:
    detail = f"pads with {wrong}, not with the zero point {right}"
    return Fault("padding-value", detail, _VALUE_FIX, price, predict, {"value": wrong})


def side(subject: Subject) -> Iterator[Fault]:
    plan = subject.plan
    if isinstance(plan, ConvolutionPlan):
        spans = [
            (taps - 1) * gap + 1 for taps, gap in zip(plan.weights.shape[1:3], plan.dilation, strict=True)
        ]
        for (top, left), detail, price in other_sides(plan.padding, spans):
            predict = subject.whole(_starting_at, top, left, plan, subject)
            yield Fault("padding-side", detail, SIDE_FIX, price, predict, {"top": top, "left": left})
    elif isinstance(plan, TransposedConvolutionPlan):
        for top, left in product(*(range(max(each - 1, 0), each + 2) for each in plan.padding)):
            detail = f"cuts {top} rows from the top and {left} columns from the left, not {plan.padding}"
            predict = subject.evaluating(replace(plan, padding=(top, left)))
            yield Fault("padding-side", detail, SIDE_FIX, PLAUSIBLE, predict, {"top": top, "left": left})


def _starting_at(top: int, left: int, plan: ConvolutionPlan, subject: Subject) -> np.ndarray:
    # With this much after it, the output is at least as large as it should be, and is cut to size.
    padding = max(top, 0), sum(plan.padding[:2]) + 1, max(left, 0), sum(plan.padding[2:]) + 1
    x = subject.inputs[0][:, max(-top, 0) :, max(-left, 0) :]  # negative padding skips a row
    return replace(plan, padding=padding).evaluate(x)[0][tuple(map(slice, subject.expected.shape))]


def other_sides(padding: Padding, spans: Sequence[int]) -> Iterator[tuple[tuple[int, int], str, float]]:
    """Each wrong amount of padding above and on the left, for windows of these `spans`, and its price."""
    right = padding[0], padding[2]
    usual = (padding[1], padding[3]), (0, 0), ((spans[0] - 1) // 2, (spans[1] - 1) // 2)
    choices = [
        {0, before + after, after, span // 2, *range(before - 1, min(before + _MOST_MOVED, span + 1))}
        for before, after, span in zip(right, padding[1::2], spans, strict=True)
    ]
    for top, left in sorted({*product(*choices), right[::-1]}, key=lambda wrong: (wrong not in usual, wrong)):
        if (top, left) != right:
            detail = f"pads by {top} at the top and {left} on the left, not by {right[0]} and {right[1]}"
            price = COMMON if (top, left) in usual else RARE if min(top, left) < 0 else PLAUSIBLE
            yield (top, left), detail, price


def pad_operator(subject: Subject) -> Iterator[Fault]:
    """PAD itself."""
    plan = subject.plan
    if not isinstance(plan, PadPlan) or subject.expected.dtype.kind not in "iu":
        return
    choices: dict[int, float] = {0: COMMON}
    if subject.dump is not None:
        choices.setdefault(int(subject.board[subject.wrong][0]), FITTED)
    for wrong, price in choices.items():
        yield _value_fault(wrong, int(plan.value), price, subject.with_fields(value=wrong))
    choices_by_axis = [{sides, sides[::-1], (0, sum(sides)), (sum(sides), 0)} for sides in plan.padding]
    for padding in product(*choices_by_axis) if np.count_nonzero(np.sum(plan.padding, axis=1)) < 4 else ():
        fix = "the paddings tensor holds (before, after) for each axis in turn"
        detail = f"pads by {padding}, not by {plan.padding}"
        yield Fault("padding-side", detail, fix, PLAUSIBLE, subject.with_fields(padding=padding))
