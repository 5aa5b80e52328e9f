"""Faults in what an operator adds up: its bias, its input's offset, and the width of its accumulator."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from quantkit.comparison.diagnosis.storage import wrapped
from quantkit.comparison.replay.faults.rescaling import Summed
from quantkit.comparison.replay.faults.subject import (
    COMMON,
    EVERY_ROW,
    FITTED,
    PLAUSIBLE,
    RARE,
    Fault,
    Rows,
    changed,
)
from quantkit.element_types import code_range
from quantkit.ops.convolution import ConvolutionPlan
from quantkit.ops.dense import DensePlan
from quantkit.ops.matrix import MatrixPlan, Operands

OFFSET_FIX = "subtract the input's zero point from every code; TFLite's input_offset is minus the zero point"
_BIAS_FIX = "add the model's bias as it is, before scaling: its scale is input scale * weight scale"
_WIDTH_FIX = "accumulate in {} bits"
_FAR = 1 << 30  # further than any offset to a sum that is looked for


def bias(summed: Summed) -> Iterator[Fault]:
    plan, stage = summed.subject.plan, summed.stage
    if not isinstance(plan, MatrixPlan) or not plan.bias.any():
        return
    right, operands = plan.bias.astype(np.int64), Operands(summed.subject.node)

    def fault(detail: str, price: float, wrong: np.ndarray, **fitted: float) -> Fault:
        return Fault("bias", detail, _BIAS_FIX, price, adding(summed, wrong.astype(np.int64) - right), fitted)

    yield fault("leaves out its bias", COMMON, 0 * right, factor=0)
    yield fault("adds its bias twice, or scales it by 2", COMMON + 2, 2 * right, factor=2)
    yield fault("subtracts its bias", PLAUSIBLE, -right, factor=-1)
    for shift in range(1, 9):
        price = PLAUSIBLE if shift in (1, 2, 8) else RARE
        yield fault(f"scales its bias by {1 << shift}", price, right << shift, factor=1 << shift)
        for wrong in (right >> shift, np.trunc(right / 2**shift), np.rint(right / 2**shift)):
            yield fault(f"scales its bias by 1/{1 << shift}", price, wrong, factor=2.0**-shift)
    for dtype in map(np.dtype, ("int16", "int8", "int32")):
        yield fault(f"has its bias wrapped to {dtype}", PLAUSIBLE, wrapped(right, dtype))
        yield fault(f"has its bias saturated to {dtype}", PLAUSIBLE, np.clip(right, *code_range(dtype)))
    scales = operands.weight_scales.astype(np.float64)
    for scale, factor in {
        "the weights' scale alone": operands.input_scale,
        "the input's scale alone": scales,
        "the output's scale": summed.factor,
        "the weight scale of channel 0": scales / scales[0],
        "the largest weight scale": scales / scales.max(),
    }.items():
        for to_whole in (np.rint, np.trunc):
            yield fault(f"has its bias quantized with {scale}", RARE, to_whole(right * factor))
    yield fault("adds the bias of channel 0 to every channel", RARE, np.full_like(right, right[0]))
    late = summed.scaling(lambda sums: stage.scaled((sums - right).astype(stage.sums_dtype)) + right)
    yield Fault("bias", "adds its bias after scaling, not before", _BIAS_FIX, RARE, late)


def fitted_bias(summed: Summed) -> Iterator[Fault]:
    """Every channel's bias is multiplied by one factor, whatever that is."""
    subject, plan = summed.subject, summed.subject.plan
    if not isinstance(plan, MatrixPlan) or subject.dump is None or not subject.known.all():
        return
    right = plan.bias.astype(np.int64)
    for rows in (subject.probe, EVERY_ROW):
        least, most = _offsets_that_fit(summed, rows)
        if (least > most).any() or ((right == 0) & ((least > 0) | (most < 0))).any():
            return
        # The wrong bias was rounded to a whole number in some way, so either end may be out by 1.
        ends = np.sort([least - 1, most + 1] / np.where(right == 0, np.nan, right), axis=0) + 1
        low, high = np.nanmax(ends[0], initial=-np.inf), np.nanmin(ends[1], initial=np.inf)
        if not -np.inf < low <= high < np.inf or low <= 1 <= high:
            return
    if np.count_nonzero(subject.wrong.any(axis=0)) < 3:  # a factor can be fitted to any one channel
        return
    middle = (low + high) / 2
    factor = next(
        (short for digits in range(6) if low <= (short := float(f"{middle:.{digits}e}")) <= high), middle
    )
    offsets = np.clip(np.rint(right * (factor - 1)).astype(np.int64), least, most)
    predict = adding(summed, offsets)
    yield Fault(
        "bias", f"scales its bias by {factor:.6g}", _BIAS_FIX, FITTED + 8, predict, {"factor": factor}
    )


def _offsets_that_fit(summed: Summed, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """For each channel, the least and greatest number to add to its sums that gives the board's codes."""
    sums, board = summed.sums[rows], summed.subject.board[rows]

    def first(is_far_enough: Callable[[np.ndarray], Any]) -> np.ndarray:
        below, above = np.full((2, sums.shape[1]), [[-_FAR], [_FAR]])
        while (above - below > 1).any():  # codes rise with the sums, so each channel can be bisected
            middle = (below + above) // 2
            passes = is_far_enough(summed.stage(sums + middle))
            below, above = np.where(passes, below, middle), np.where(passes, middle, above)
        return above

    return first(lambda codes: (codes >= board).all(axis=0)), first(
        lambda codes: (codes > board).any(axis=0)
    ) - 1


def adding(summed: Summed, offsets: np.ndarray, times: int = 1) -> Callable[[Rows], np.ndarray]:
    """A fault's `predict`, from `times * offsets` added to the sums: one a channel, or one a sum."""
    return lambda rows: summed.stage(
        summed.sums[rows] + times * (offsets[rows] if offsets.ndim == 2 else offsets)
    )


def weight_totals(summed: Summed) -> tuple[np.ndarray, np.ndarray]:
    """The total of each channel's weights, and for each sum the total of those that do not meet padding."""
    plan = summed.subject.plan
    assert isinstance(plan, MatrixPlan)
    totals = plan.centred_weights().reshape(plan.bias.size, -1).sum(axis=1, dtype=np.int64)
    if not any(getattr(plan, "padding", ())) and isinstance(plan, ConvolutionPlan | DensePlan):
        return totals, totals
    ones = np.full(summed.subject.inputs[0].shape, plan.input_zero_point + 1, np.int32)
    return totals, summed.subject.as_rows(plan.sums(ones) - plan.bias)


def wrong_zero_points(right: int, dtype: np.dtype) -> Iterator[tuple[str, float, int]]:
    """What is done to an input's zero point, the price of that, and the number that is subtracted."""
    if right:
        yield f"does not subtract its input's zero point {right}", COMMON, 0
        yield f"adds its input's zero point {right}, and should subtract it", COMMON, -right
        yield f"subtracts its input's zero point {right} twice", PLAUSIBLE, 2 * right
    if right == -128:
        yield "has its input's offset of 128 in an int8, as -128", COMMON, 128
        yield "has its input's offset of 128 saturated to 127", PLAUSIBLE, -127
    if dtype.itemsize == 1 and not 0 <= right < 128:
        other = right + (256 if right < 0 else -256)
        yield f"reads its input's zero point {right} with the wrong signedness, as {other}", PLAUSIBLE, other


def input_offset(summed: Summed) -> Iterator[Fault]:
    subject, plan = summed.subject, summed.subject.plan
    if not isinstance(plan, MatrixPlan):
        return
    right, totals = plan.input_zero_point, cache(partial(weight_totals, summed))
    for detail, price, wrong in wrong_zero_points(right, plan.input_dtype):
        # Padding either is skipped, and so has no offset to get wrong, or holds the true zero point.
        for weights in totals()[::-1]:
            predict = adding(summed, weights, right - wrong)
            yield Fault("input-offset", detail, OFFSET_FIX, price, predict, {"zero_point": wrong})
    if np.any(plan.weight_zero_point):
        fix = "subtract the weights' zero point from every weight"
        for verb, factor in ("leaves out", 0), ("adds, and should subtract,", -1):
            wrong_plan = changed(plan, weight_zero_point=factor * plan.weight_zero_point)
            predict = subject.whole(wrong_plan.reference, *subject.inputs)
            yield Fault("zero-point", f"{verb} the zero point of its weights", fix, PLAUSIBLE, predict)


def accumulator(summed: Summed) -> Iterator[Fault]:
    """Sums are kept in too few bits."""
    plan, stage = summed.subject.plan, summed.stage
    fix = _WIDTH_FIX.format(stage.sums_dtype.removeprefix("int"))
    # What may be added only after the accumulator has been widened.
    late = {"": np.zeros(1, np.int64)}
    if isinstance(plan, MatrixPlan):
        late[", before the bias is added"] = plan.bias.astype(np.int64)
        offsets = plan.input_zero_point * plan.centred_weights().reshape(plan.bias.size, -1).sum(
            axis=1, dtype=np.int64
        )
        late[", before the bias and the input's offset are added"] = plan.bias - offsets
    elif count := getattr(plan, "count", 0):
        late[", before the input's offset is added"] = np.array(
            [-count * getattr(plan, "input_zero_point", 0)]
        )

    def narrowed(narrow: Callable[[np.ndarray], np.ndarray], after: np.ndarray, rows: Rows) -> np.ndarray:
        return stage(narrow(summed.sums[rows] - after) + after)

    for bits in (16, 24, 32)[: 2 + (stage.sums_dtype == "int64")]:
        half = 1 << bits - 1
        for verb, narrow in ("wraps", partial(_wrapped, half)), ("saturates", partial(_saturated, half)):
            for at, (when, after) in enumerate(late.items()):
                price = (COMMON if bits != 24 else RARE) + 2 * at
                detail = f"has a {bits}-bit accumulator, which {verb}{when}"
                yield Fault(
                    "accumulator", detail, fix, price, partial(narrowed, narrow, after), {"bits": bits}
                )
    if isinstance(plan, ConvolutionPlan | DensePlan):
        for starts_with_bias in (True, False):
            predict = partial(_saturating_at_each_step, summed, plan, starts_with_bias)
            detail = "has a 16-bit accumulator, which saturates after every product"
            yield Fault("accumulator", detail, fix, RARE, predict, {"bits": 16})


def _wrapped(half: int, sums: np.ndarray) -> np.ndarray:
    return (sums + half) % (2 * half) - half


def _saturated(half: int, sums: np.ndarray) -> np.ndarray:
    return np.clip(sums, -half, half - 1)


def _saturating_at_each_step(
    summed: Summed, plan: ConvolutionPlan | DensePlan, starts_with_bias: bool, rows: Rows
) -> np.ndarray:
    """The products are added in the order in which the weights are stored."""
    weights = plan.centred_weights().reshape(plan.bias.size, -1).astype(np.int32)
    patches = _patches(plan, summed.subject.inputs[0], summed.subject.expected.shape, rows)
    per_group = len(weights) // patches.shape[1]
    sums = np.zeros((len(patches), len(weights)), np.int64) + plan.bias * starts_with_bias
    sums = _saturated(1 << 15, sums)
    for step in range(weights.shape[1]):
        sums = _saturated(1 << 15, sums + patches[:, :, step].repeat(per_group, axis=1) * weights[:, step])
    return summed.stage(sums + plan.bias * (not starts_with_bias))


def _patches(
    plan: ConvolutionPlan | DensePlan, x: np.ndarray, shape: tuple[int, ...], rows: Rows
) -> np.ndarray:
    """The inputs that each of some outputs multiplies, less their zero point, as (row, group, product)."""
    x = x.astype(np.int32) - plan.input_zero_point
    if isinstance(plan, DensePlan):
        return x.reshape(-1, 1, plan.weights.shape[1])[rows]
    x = np.pad(x, [(0, 0), plan.padding[:2], plan.padding[2:], (0, 0)])
    image, row, column = (
        each[:, None, None] for each in np.unravel_index(np.arange(math.prod(shape[:3]))[rows], shape[:3])
    )
    down, across = (
        np.arange(taps) * gap for taps, gap in zip(plan.weights.shape[1:3], plan.dilation, strict=True)
    )
    windows = x[image, row * plan.stride[0] + down[:, None], column * plan.stride[1] + across]
    group = plan.weights.shape[3] if plan.channel_axis == 0 else 1
    grouped = windows.reshape(len(windows), down.size * across.size, -1, group)
    return grouped.swapaxes(1, 2).reshape(len(windows), grouped.shape[2], -1)
