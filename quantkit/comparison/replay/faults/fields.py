"""Faults in the numbers of any plan that has no weights, which are found by the names of its fields."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np

from quantkit.comparison.replay.faults import limits
from quantkit.comparison.replay.faults.factors import BITS_FIX, SHIFT_FIX, shortened
from quantkit.comparison.replay.faults.rescaling import ROUNDING_FIX, ZERO_POINT_FIX
from quantkit.comparison.replay.faults.rounding import MODES, Scale, rounded, roundings
from quantkit.comparison.replay.faults.subject import (
    COMMON,
    FITTED,
    PLAUSIBLE,
    RARE,
    Fault,
    Rows,
    Subject,
    changed,
)
from quantkit.comparison.replay.faults.sums import OFFSET_FIX, wrong_zero_points
from quantkit.ops.addition import AddPlan
from quantkit.ops.binary import BinaryPlan
from quantkit.ops.matrix import MatrixPlan
from quantkit.ops.multiplication import MulPlan
from quantkit.ops.multipliers import scaled_in_numpy
from quantkit.ops.plan import per_tensor

_INPUTS = {"a_zero_point": "first ", "b_zero_point": "second ", "input_zero_point": ""}
_ANY_CODE = 1 << 30


def activation(subject: Subject) -> Iterator[Fault]:
    plan = subject.plan
    if isinstance(plan, BinaryPlan) and not isinstance(plan, MulPlan):
        free = changed(plan, activation_min=-_ANY_CODE, activation_max=_ANY_CODE, dtype=np.dtype(np.int64))
        unlimited = subject.from_inputs(free.reference)
        yield from limits.faults(subject, unlimited, (plan.activation_min, plan.activation_max))


def numbers(subject: Subject) -> Iterator[Fault]:
    plan: Any = subject.plan
    if isinstance(plan, MatrixPlan):
        return
    values = {each.name: getattr(plan, each.name) for each in fields(plan)}
    numbers = {
        name: int(np.ravel(value)[0])
        for name, value in values.items()
        if name.endswith(("zero_point", "shift", "multiplier")) and np.size(value) == 1
    }
    yield from _zero_points(subject, numbers)
    yield from _factors(subject, numbers)
    if subject.node.operator in ("ADD", "SUB") and isinstance(plan, BinaryPlan):
        yield from _addition(subject, plan)


def _zero_points(subject: Subject, numbers: dict[str, int]) -> Iterator[Fault]:
    inputs = {name: numbers[name] for name in _INPUTS if name in numbers}
    out = numbers.get("out_zero_point", 0)
    for name, right in inputs.items():
        for detail, price, wrong in wrong_zero_points(right, subject.inputs[0].dtype, out):
            detail = detail.replace("its input", f"its {_INPUTS[name]}input")
            yield Fault("input-offset", detail, OFFSET_FIX, price, subject.with_fields(**{name: wrong}))
    if len(inputs) == 2:
        a, b = inputs.values()
        for detail, price, pair in (
            (f"does not subtract its inputs' zero points, {a} and {b}", COMMON, (0, 0)),
            (f"adds its inputs' zero points, {a} and {b}, and should subtract them", COMMON, (-a, -b)),
            (f"has its inputs' zero points, {a} and {b}, swapped", PLAUSIBLE, (b, a)),
            (
                f"subtracts the output's zero point {out} from its inputs, not {a} and {b}",
                PLAUSIBLE,
                (out, out),
            ),
            (f"has its inputs' offsets, {-a} and {-b}, in an int8", PLAUSIBLE, (_in_int8(a), _in_int8(b))),
            ("takes its inputs' zero points as uint8 has them, 128 higher", PLAUSIBLE, (a + 128, b + 128)),
            ("takes its inputs' zero points as int8 has them, 128 lower", PLAUSIBLE, (a - 128, b - 128)),
        ):
            predict = subject.with_fields(**dict(zip(inputs, pair, strict=True)))
            yield Fault("input-offset", detail, OFFSET_FIX, price, predict)
    if "out_zero_point" not in numbers:
        return
    errors: dict[int, float] = {-out: PLAUSIBLE, -2 * out: PLAUSIBLE}
    if subject.dump is not None:
        differences = subject.board.astype(np.int64) - subject.as_rows(subject.expected)
        values, counts = np.unique(differences[subject.wrong], return_counts=True)
        errors.setdefault(int(values[counts.argmax()]), FITTED)
    for error, price in errors.items():
        detail = f"adds {out + error} to its result, not the output's zero point {out}"
        yield Fault(
            "zero-point", detail, ZERO_POINT_FIX, price, subject.with_fields(out_zero_point=out + error)
        )


def _in_int8(zero_point: int) -> int:
    """The zero point that is subtracted if its negative, the offset, is stored in an int8."""
    return 128 - (128 - zero_point) % 256


def _factors(subject: Subject, numbers: dict[str, int]) -> Iterator[Fault]:
    shifts = [name for name in numbers if name.endswith("shift")]
    groups = [[name] for name in shifts] + [["a_shift", "b_shift"]] * ("a_shift" in shifts)
    for names in sorted(groups, key=lambda names: names != ["out_shift"]):
        for error in (1, -1):
            wrong = {name: numbers[name] + error for name in names}
            if (
                wrong.get("input_shift", 0) < 0
                or min(wrong.get(name, 1) for name in ("right_shift", "left_shift")) < 1
            ):
                continue
            detail = " and ".join(f"{name} {wrong[name]}, not {numbers[name]}" for name in names)
            predict = subject.with_fields(**wrong)
            yield Fault(
                "multiplier", f"has a shift off by 1: {detail}", SHIFT_FIX, COMMON + 1, predict, wrong
            )

    multipliers = [name for name in numbers if name.endswith("multiplier") and numbers[name] >= 1 << 28]
    for names in [multipliers] + [[name] for name in multipliers if len(multipliers) > 1]:
        whole = np.array([numbers[name] for name in names])
        for bits, price, verb, short in shortened(whole) if names else ():
            predict = subject.with_fields(**dict(zip(names, short.tolist(), strict=True)))
            detail = f"has its {' and '.join(names)} {verb} to {bits} bits"
            yield Fault(
                "multiplier", detail, BITS_FIX, price + (names != multipliers), predict, {"bits": bits}
            )
    for name in multipliers:
        detail, whole_number = f"has its {name} in Q30, not Q31, which halves it", numbers[name]
        yield Fault(
            "multiplier", detail, SHIFT_FIX, PLAUSIBLE, subject.with_fields(**{name: whole_number >> 1})
        )
        for power in (1 << 30, (1 << 31) - 1):
            detail = f"has a power of two for its {name}, so it only shifts"
            yield Fault("multiplier", detail, BITS_FIX, RARE, subject.with_fields(**{name: power}))
    if "a_multiplier" in numbers:
        pairs = [(f"a_{end}", f"b_{end}") for end in ("multiplier", "shift") if f"a_{end}" in numbers]
        swapped = {one: numbers[other] for pair in pairs for one, other in (pair, pair[::-1])}
        fix = "give each input its own multiplier and shift"
        yield Fault(
            "multiplier",
            "has its inputs' multipliers swapped",
            fix,
            PLAUSIBLE,
            subject.with_fields(**swapped),
        )


def _addition(subject: Subject, plan: BinaryPlan) -> Iterator[Fault]:
    """The roundings of an add: in TFLite's three steps, or in floats."""
    sign = -1 if subject.node.operator == "SUB" else 1

    def adding(combine: Callable[..., np.ndarray], *arguments: Any) -> Callable[[Rows], np.ndarray]:
        def compute(a: np.ndarray, b: np.ndarray) -> np.ndarray:
            steps = combine(np.int64(a) - plan.a_zero_point, np.int64(b) - plan.b_zero_point, *arguments)
            return np.clip(steps + plan.out_zero_point, plan.activation_min, plan.activation_max)

        return subject.from_inputs(compute)

    def in_integers(a: np.ndarray, b: np.ndarray, add: Any, inner: Scale, outer: Scale) -> np.ndarray:
        total = inner(a << add.left_shift, add.a_multiplier, add.a_shift)
        total = total + sign * inner(b << add.left_shift, add.b_multiplier, add.b_shift)
        return outer(total, add.out_multiplier, add.out_shift)

    def in_floats(a: np.ndarray, b: np.ndarray, dtype: str, mode: str) -> np.ndarray:
        node = subject.node
        scales = np.array(
            [per_tensor(each)[0] for each in (node.input(0), node.input(1), node.output)], dtype
        )
        return rounded((a.astype(dtype) * scales[0] + sign * b.astype(dtype) * scales[1]) / scales[2], mode)

    if isinstance(plan, AddPlan):
        own = partial(_as_planned, plan.rounding)
        for each in roundings():
            for inner in (each.scale, own):
                predict = adding(in_integers, plan, inner, each.scale)
                yield Fault("rounding", each.detail, ROUNDING_FIX, each.price, predict)
    for mode, detail in MODES.items():
        for dtype in ("float32", "float64"):
            predict = adding(in_floats, dtype, mode)
            yield Fault("rounding", f"adds in {dtype}, and {detail}", ROUNDING_FIX, RARE, predict)


def _as_planned(rounding: str, integers: np.ndarray, multiplier: Any, shift: Any) -> np.ndarray:
    return scaled_in_numpy(integers, multiplier, shift, rounding)
