"""Faults in the last stage of an operator, which scales sums, adds the zero point and limits the result."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from quantkit.comparison.replay.faults import limits
from quantkit.comparison.replay.faults.rounding import MODES, in_floats, in_one_step, roundings
from quantkit.comparison.replay.faults.subject import (
    COMMON,
    FITTED,
    PLAUSIBLE,
    Fault,
    Rows,
    Subject,
    changed,
    list_runtimes,
)
from quantkit.element_types import code_range
from quantkit.ops.checks import CODE_TYPES
from quantkit.ops.convolution import ConvolutionPlan
from quantkit.ops.dense import DensePlan
from quantkit.ops.matrix import MatrixPlan, Operands
from quantkit.ops.multiplication import MulPlan
from quantkit.ops.multipliers import quantize_multiplier
from quantkit.ops.output_stage import FixedPointStage, OutputStage
from quantkit.ops.reduction import SumPlan
from quantkit.ops.relu import ReluPlan
from quantkit.ops.requantization import RequantizePlan

ROUNDING_FIX = "round as the reference does, or replay and test against the runtime that this kernel follows"
ZERO_POINT_FIX = "add the output's zero point once, after scaling; TFLite's output_offset is not negated"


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

    @cached_property
    def weight_totals(self) -> tuple[np.ndarray, np.ndarray]:
        """The total of each channel's weights, and for each sum the total of those that meet no padding."""
        plan = self.subject.plan
        assert isinstance(plan, MatrixPlan)
        totals = plan.centred_weights().reshape(plan.bias.size, -1).sum(axis=1, dtype=np.int64)
        if not any(getattr(plan, "padding", ())) and isinstance(plan, ConvolutionPlan | DensePlan):
            return totals, totals
        ones = np.full(self.subject.inputs[0].shape, plan.input_zero_point + 1, np.int32)
        return totals, self.subject.as_rows(plan.sums(ones) - plan.bias)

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

    def with_factor(self, factor: Any) -> Callable[[Rows], np.ndarray]:
        """A fault's `predict`, from another real multiplier: one, or one a channel."""
        fractions, shift = np.frexp(np.ravel(factor))
        return self.with_fixed_point(
            np.minimum(np.rint(np.ldexp(fractions, 31)), 2**31 - 1).astype(np.int32), shift
        )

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
        detail = f"rounds as {list_runtimes(names)} {'does' if len(names) == 1 else 'do'}"
        predict = subject.whole(outputs.get, names[0])
        price = COMMON - 1 if any(not name.startswith("vivante") for name in names) else PLAUSIBLE + 2
        yield Fault("rounding", detail, ROUNDING_FIX, price, predict, {"runtimes": names})


def rounding(summed: Summed) -> Iterator[Fault]:
    for each in roundings():
        yield Fault(
            "rounding", each.detail, ROUNDING_FIX, each.price, summed.scaling(each.scale, *summed.fixed_point)
        )
    for dtype in ("float32", "float64"):
        for mode, detail in MODES.items():
            scale = partial(in_floats, summed.factor.astype(dtype), mode)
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
