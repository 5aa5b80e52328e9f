"""Faults in the last stage of an operator, which scales sums, adds the zero point and limits the result."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from quantkit.comparison.replay.faults import limits
from quantkit.comparison.replay.faults.rounding import MODES, in_one_step, rounded, roundings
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
from quantkit.element_types import code_range
from quantkit.ops.checks import CODE_TYPES
from quantkit.ops.matrix import MatrixPlan, Operands
from quantkit.ops.multiplication import MulPlan
from quantkit.ops.multipliers import quantize_multiplier
from quantkit.ops.output_stage import FixedPointStage, OutputStage
from quantkit.ops.reduction import SumPlan
from quantkit.ops.relu import ReluPlan
from quantkit.ops.requantization import RequantizePlan

ROUNDING_FIX = "round as the reference does, or replay and test against the runtime that this kernel follows"
SHIFT_FIX = "check the shift's sign and offset: real multiplier = multiplier * 2^(shift - 31)"
BITS_FIX = "keep all 31 bits of the multiplier, with a 64-bit product"
ZERO_POINT_FIX = "add the output's zero point once, after scaling; TFLite's output_offset is not negated"
_MOST_LENDERS = 4


@dataclass(frozen=True, eq=False)
class Summed:
    """An operator seen as integer sums that go through an output stage."""

    subject: Subject
    stage: OutputStage
    #: With a row a pixel and a column a channel.
    sums: np.ndarray

    @classmethod
    def of(cls, subject: Subject) -> Summed | None:
        """None for an operator that is not of that form."""
        plan, dtype = subject.plan, subject.expected.dtype
        if isinstance(plan, MatrixPlan):
            return cls(subject, plan.stage, subject.as_rows(plan.sums(subject.inputs[0])))
        if (
            not isinstance(plan, MulPlan | SumPlan | ReluPlan | RequantizePlan)
            or dtype.name not in CODE_TYPES
        ):
            return None
        x = subject.inputs[0].astype(np.int64)
        if isinstance(plan, MulPlan):
            sums = (x - plan.a_zero_point) * (subject.inputs[1].astype(np.int64) - plan.b_zero_point)
            multiplier, shift = np.array([[plan.out_multiplier], [plan.out_shift]], np.int32)
        else:
            sums = x - plan.input_zero_point
            sums = sums.sum(plan.axes) if isinstance(plan, SumPlan) else sums
            multiplier, shift = (np.ravel(each).astype(np.int32) for each in (plan.multiplier, plan.shift))
        if multiplier.size > 1 or np.size(plan.out_zero_point) > 1:
            return None
        low, high = code_range(dtype)
        stage = FixedPointStage(
            dtype=dtype,
            zero_point=int(np.ravel(plan.out_zero_point)[0]),
            activation_min=getattr(plan, "activation_min", low),
            activation_max=getattr(plan, "activation_max", high),
            multiplier=multiplier,
            shift=shift,
            rounding=plan.rounding,
        )
        return cls(subject, stage, subject.as_rows(np.asarray(sums)))

    @cached_property
    def factor(self) -> np.ndarray:
        """The real number that sums are multiplied by: one, or one a channel."""
        if isinstance(self.subject.plan, MatrixPlan):
            operands = Operands(self.subject.node)
            return operands.input_scale * operands.weight_scales.astype(np.float64) / operands.out_scale
        multiplier, shift = self.fixed_point
        return multiplier * 2.0 ** (shift - 31)

    @cached_property
    def fixed_point(self) -> tuple[np.ndarray, np.ndarray]:
        """The factor as TFLite's multiplier and shift."""
        if isinstance(self.stage, FixedPointStage):
            return np.ravel(self.stage.multiplier), np.ravel(self.stage.shift)
        multiplier, shift = quantize_multiplier(self.factor)
        return np.ravel(multiplier), np.ravel(shift)

    def unlimited(self, rows: Rows) -> np.ndarray:
        """The codes before any limit."""
        return self.stage.scaled(self.sums[rows].astype(self.stage.sums_dtype)) + self.stage.zero_point

    def limited(self, scaled: np.ndarray) -> np.ndarray:
        return np.clip(scaled + self.stage.zero_point, self.stage.activation_min, self.stage.activation_max)

    def scaling(self, scale: Callable[..., np.ndarray], *arguments: Any) -> Callable[[Rows], np.ndarray]:
        """A fault's `predict`, from `scale(sums, *arguments)` in place of the stage's own scaling."""
        return lambda rows: self.limited(scale(self.sums[rows], *arguments))

    def staging(self, **fields: Any) -> Callable[[Rows], np.ndarray]:
        """A fault's `predict`, from other numbers in the output stage."""
        stage = changed(self.stage, **fields)
        return lambda rows: stage(self.sums[rows])

    def with_fixed_point(self, multiplier: np.ndarray, shift: np.ndarray) -> Callable[[Rows], np.ndarray]:
        """A fault's `predict`, from another multiplier and shift, rounded as the runtime rounds."""
        if isinstance(self.stage, FixedPointStage):
            return self.staging(multiplier=multiplier, shift=np.clip(shift, -31, 30))
        return self.staging(multiplier=np.float32(multiplier * 2.0 ** (shift - 31)))

    def with_channel(self, channels: np.ndarray | int) -> Callable[[Rows], np.ndarray]:
        """A fault's `predict`, from the stage's numbers for other channels."""
        count = self.sums.shape[1]
        fields = {name: each for name, each in vars(self.stage).items() if np.shape(each) == (count,)}
        return self.staging(**{name: np.ravel(each[channels]) for name, each in fields.items()})

    def times(self, power: int) -> Callable[[Rows], np.ndarray]:
        """A fault's `predict`, from a factor that is `2**power` times the right one."""
        if isinstance(self.stage, FixedPointStage):
            return self.with_fixed_point(self.stage.multiplier, self.stage.shift + power)
        return self.staging(multiplier=self.stage.multiplier * np.float32(2.0**power))


def other_runtimes(subject: Subject) -> Iterator[Fault]:
    """The operator is right by another runtime's arithmetic."""
    if subject.dump is None:
        outputs = {name: plan.evaluate(*subject.inputs)[0] for name, plan in subject.other_plans.items()}
        groups = [[name] for name, output in outputs.items() if (output != subject.expected).any()]
    else:
        dump, plans = subject.dump, subject.other_plans.items()
        outputs = {name: plan.evaluate(*subject.inputs)[0] for name, plan in plans}
        groups = [[name for name, each in outputs.items() if (each.reshape(-1)[: dump.size] == dump).all()]]
    for names in filter(None, groups):
        detail = f"rounds as {', '.join(names)} {'does' if len(names) == 1 else 'do'}"
        predict = subject.whole(outputs.get, names[0])
        yield Fault("rounding", detail, ROUNDING_FIX, COMMON - 1, predict, {"runtimes": names})


def rounding(summed: Summed) -> Iterator[Fault]:
    for each in roundings() if summed.stage.sums_dtype == "int32" else ():
        yield Fault(
            "rounding", each.detail, ROUNDING_FIX, each.price, summed.scaling(each.scale, *summed.fixed_point)
        )
    for dtype in ("float32", "float64"):
        for mode, detail in MODES.items():
            scale = partial(_in_floats, summed.factor.astype(dtype), mode)
            yield Fault(
                "rounding", f"scales in {dtype}, and {detail}", ROUNDING_FIX, PLAUSIBLE, summed.scaling(scale)
            )
    # With 64-bit sums the runtime itself has a multiplier of 15 bits, so only the last step can differ.
    for mode, detail in MODES.items() if summed.stage.sums_dtype == "int64" else ():
        multiplier, shift = summed.fixed_point
        short = np.minimum(multiplier.astype(np.int64) + (1 << 15) >> 16, 0x7FFF)
        yield Fault(
            "rounding",
            detail,
            ROUNDING_FIX,
            COMMON,
            summed.scaling(partial(in_one_step, mode), short, shift + 16),
        )


def _in_floats(factor: np.ndarray, mode: str, sums: np.ndarray) -> np.ndarray:
    return rounded(sums.astype(factor.dtype) * factor, mode)


def multiplier(summed: Summed) -> Iterator[Fault]:
    """A shift that is off, or a multiplier with too few bits."""
    for power, price in (1, COMMON), (-1, COMMON), (2, PLAUSIBLE), (-2, PLAUSIBLE):
        yield Fault(
            "multiplier", describe_shift(power), SHIFT_FIX, price, summed.times(power), {"shift_error": power}
        )
    whole, shift = summed.fixed_point
    yield Fault("multiplier", "shifts the wrong way", SHIFT_FIX, RARE, summed.with_fixed_point(whole, -shift))
    for bits, price, verb, short in shortened(whole):
        detail, fitted = f"has its multiplier {verb} to {bits} bits", {"bits": bits}
        yield Fault("multiplier", detail, BITS_FIX, price, summed.with_fixed_point(short, shift), fitted)
        if summed.stage.sums_dtype == "int32":  # a short multiplier often comes with one plain shift
            for mode in ("up", "down"):
                predict = summed.scaling(partial(in_one_step, mode), short, shift)
                yield Fault("multiplier", f"{detail}, and {MODES[mode]}", BITS_FIX, RARE, predict, fitted)
    for bits in (8, 12, 14, 15, 16, 20, 24):
        for verb, to_whole in ("cut", np.floor), ("rounded", np.rint):
            short = to_whole(summed.factor * 2.0**bits) / 2.0**bits
            detail = f"has its multiplier {verb} to {bits} fractional bits, with no shift of its own"
            predictions = [
                summed.scaling(partial(_in_floats, short, mode)) for mode in ("up", "away", "down")
            ]
            if short.max() < 1 << 14:
                predictions.append(summed.with_fixed_point(*map(np.ravel, quantize_multiplier(short))))
            for predict in predictions:
                yield Fault("multiplier", detail, BITS_FIX, RARE, predict, {"fractional_bits": bits})


def describe_shift(power: int, which: str = "shift") -> str:
    size = "large" if power > 0 else "small"
    return f"has its {which} off by {abs(power)}, which scales by {2 ** abs(power)} times too {size} a factor"


def shortened(multiplier: np.ndarray) -> Iterator[tuple[int, int, str, np.ndarray]]:
    """A 31-bit multiplier with only its leading bits: how many, the price, how they were made, and it."""
    whole = np.asarray(multiplier, np.int64)
    for bits in (15, 7, 16, 8, *range(2, 7), *range(9, 15), *range(17, 25)):
        unit, price = 1 << 31 - bits, COMMON + 2 if bits in (7, 8, 15, 16) else PLAUSIBLE + 1
        yield bits, price, "cut", whole // unit * unit
        nearest = (whole + unit // 2) // unit * unit
        yield bits, price + 1, "rounded", np.minimum(nearest, (1 << 31) - 1)
        if nearest.max() == 1 << 31:
            yield bits, price + 1, "rounded", np.minimum(nearest, (1 << 31) - unit)


def per_tensor_scale(summed: Summed) -> Iterator[Fault]:
    """One channel's multiplier serves them all."""
    factor, subject = summed.factor, summed.subject
    if factor.size == 1:
        return
    fix = "index the multiplier and the shift by output channel: these weights have a scale each"
    lenders: dict[int, float] = {0: COMMON, int(factor.argmax()): COMMON + 2, factor.size - 1: COMMON + 3} | {
        0: COMMON
    }
    lenders.setdefault(int(factor.argmin()), PLAUSIBLE)
    if subject.dump is not None:  # the channel that lends its multiplier is itself right
        is_right = ~subject.wrong.any(axis=0) & (np.ptp(subject.board, axis=0) != 0)
        lenders = dict.fromkeys(np.flatnonzero(is_right)[:_MOST_LENDERS].tolist(), RARE) | lenders
    for channel, price in lenders.items():
        detail = f"scales every channel with the multiplier of channel {channel}"
        yield Fault(
            "per-tensor-scale", detail, fix, price, summed.with_channel(channel), {"channel": channel}
        )
    for name, average in ("mean", factor.mean()), ("median", np.median(factor)):
        predict = summed.with_fixed_point(*map(np.ravel, quantize_multiplier(float(average))))
        yield Fault(
            "per-tensor-scale", f"scales every channel by their {name} multiplier", fix, PLAUSIBLE, predict
        )
    whole, shift = summed.fixed_point
    for name, numbers in ("shift", (whole, shift[:1])), ("integer multiplier", (whole[:1], shift)):
        detail = f"uses the {name} of channel 0 for every channel"
        yield Fault(
            "per-tensor-scale", detail, fix, PLAUSIBLE, summed.with_fixed_point(*numbers), {"channel": 0}
        )


def activation(summed: Summed) -> Iterator[Fault]:
    stage = summed.stage
    yield from limits.faults(summed.subject, summed.unlimited, (stage.activation_min, stage.activation_max))


def output_zero_point(summed: Summed) -> Iterator[Fault]:
    subject, right = summed.subject, summed.stage.zero_point
    choices: dict[int, float] = {0: PLAUSIBLE, -right: PLAUSIBLE}
    if subject.dump is not None:
        board, unlimited = subject.board[subject.probe], summed.unlimited(subject.probe)
        if (inside := (board > board.min()) & (board < board.max())).any():
            choices.setdefault(right + int(np.median((board - unlimited)[inside])), FITTED)
    for wrong, price in choices.items():
        if wrong != right:
            detail = f"adds {wrong} to its result, not the output's zero point {right}"
            yield Fault(
                "zero-point",
                detail,
                ZERO_POINT_FIX,
                price,
                summed.staging(zero_point=wrong),
                {"zero_point": wrong},
            )
