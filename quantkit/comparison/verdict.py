"""What kind of difference this is, in one line, and what would make an agreement mean little."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from quantkit.calibration.lost_channels import ChannelPeaks
from quantkit.comparison.pair import Pair, Side, is_constant
from quantkit.element_types import code_range
from quantkit.errors import QuantkitWarning

if TYPE_CHECKING:
    from quantkit.comparison.report import Comparison

_SAMPLE = 1 << 16
_SIX_DECIMALS = 1e-6
_FLOAT32_NOISE = 2.0**-19  # of the largest value: 16 units in its last place
_FEWEST_ON_GRID = 6  # distinct values
_MOST_STEPS_IN_A_GAP = 32
_OFF_GRID = 0.03  # of a step


class Verdict(NamedTuple):
    """What a comparison comes to."""

    #: "identical", "nan", "constant", "fault", "confined", "rounding-noise", "float-noise",
    #: "quantization-noise" or "unexplained".
    kind: str
    detail: str


def give_verdict(report: Comparison, pair: Pair) -> Verdict:
    """The first of the kinds, in the order that `Verdict` lists them, that fits the `report` on `pair`."""
    if spoiled := [side for side in pair.sides if side.nans]:
        beside_nan = report.differing - sum(bin.elements for bin in report.histogram if bin.low or bin.high)
        if beside_nan or (not report.passed and spoiled[0].nans == pair.count):
            counts = " and ".join(f"{side.nans} of {side.size} {side.name} values" for side in spoiled)
            return Verdict("nan", f"{counts} are NaN, so whatever computed them failed")
    if not (report.differing or report.causes):
        return Verdict("identical", "every element agrees")
    for side, other in (pair.sides, pair.sides[::-1]):
        if is_constant(side.compared) and not is_constant(other.compared) and report.max_code_error != 1:
            return Verdict("constant", _describe_constant(pair, side))
    if report.causes:
        return Verdict("fault", f"a known fault, {report.causes[0].kind}, explains the difference")
    if report.where and report.max_code_error != 1:
        return Verdict("confined", "the errors keep to one part of the tensor, so look at what handles it")
    if report.max_code_error == 1 and (verdict := _rounding_noise(report)):
        return verdict
    if report.worst and not pair.in_codes:
        return _judge_real_values(pair, abs(report.worst.actual - report.worst.expected))
    return Verdict("unexplained", "more than rounding, and no known fault explains it")


def find_warnings(report: Comparison, pair: Pair) -> Iterator[QuantkitWarning]:
    """The reasons why the two may agree although something is wrong."""
    reals = [side for side in pair.sides if side.is_real]
    if pair.affine is not None and isinstance(pair.affine.scale, float) and reals:
        values = reals[0].given
        shape = pair.shape if reals[0].size == np.prod(pair.shape) else reals[0].shape
        if warning := ChannelPeaks().update(values.reshape(shape)).warning(pair.affine.scale):
            yield warning
    if report.beyond_tolerance:
        return
    for side in reals:
        if side.nans:
            yield QuantkitWarning(f"{side.nans} {side.name} values are NaN, which proves nothing by agreeing")
    if constant := [side.name for side in pair.sides if is_constant(side.compared)]:
        which = "both sides are" if len(constant) == 2 else f"{constant[0]} is"
        yield QuantkitWarning(f"{which} constant, so a board that computed nothing might pass as well")


def _describe_constant(pair: Pair, side: Side) -> str:
    value = side.compared[0].item()
    limits = () if pair.code_type is None else code_range(pair.code_type)
    if (
        pair.affine is not None
        and isinstance(pair.affine.zero_point, int)
        and value == pair.affine.zero_point
    ):
        meaning = ", the zero point: it was computed from nothing, or every value is below one step"
    elif value == 0:
        meaning = ": its buffer was never written, or was read too early"
    elif value in limits:
        meaning = ", the type's limit: everything saturated, as with a wrong scale or input"
    else:
        meaning = ": it does not depend on the input, or its buffer was never written"
    return f"{side.name} is constant at {value:.9g}{meaning}"


def _rounding_noise(report: Comparison) -> Verdict | None:
    share, net = report.differing / report.count, abs(report.bias) * report.count
    is_one_way = report.differing >= 16 and net > 0.9 * report.differing
    if share > 0.75 and net > 0.9 * report.differing:
        return None  # more like a zero point that is off by one
    if report.where and share > 0.01:
        return Verdict("confined", "no code is off by more than 1, but the errors keep to one part")
    reason = "all one way, as when one side truncates" if is_one_way else "as between two correct kernels"
    return Verdict("rounding-noise", f"rounding noise: no code is off by more than 1, {reason}")


def _judge_real_values(pair: Pair, worst: float) -> Verdict:
    every = slice(0, pair.count, pair.count // _SAMPLE + 1)
    samples = {side.name: side.compared[every].astype(np.float64) for side in pair.sides[::-1]}
    samples = {name: values[np.isfinite(values)] for name, values in samples.items()}
    peak = max(float(np.abs(values).max(initial=0)) for values in samples.values())
    for name, values in samples.items():
        if worst <= _SIX_DECIMALS and np.array_equal(np.float32(values.round(6)), np.float32(values)):
            advice = f"a tolerance of {_SIX_DECIMALS:g} passes it"
            return Verdict("float-noise", f"{name} was written with six decimals; {advice}")
    if worst <= _FLOAT32_NOISE * peak:
        reason = "as from summing in another order"
        return Verdict(
            "float-noise", f"float32 rounding noise, {reason}; a tolerance of {2 * worst:.1g} passes it"
        )
    for name, values in samples.items():
        step = _grid_step(values)
        is_half_step = step is not None and worst <= (0.5 + _OFF_GRID) * step
        if not is_half_step and worst <= 2.0**-10 * peak and np.array_equal(np.float16(values), values):
            return Verdict("float-noise", f"float16 rounding noise: {name} holds only float16 values")
        if step is None:
            continue
        grid = f"{name} is quantized with a step of {step:.4g}"
        if is_half_step:
            return Verdict(
                "quantization-noise", f"plain quantization noise: {grid}, and no error exceeds half"
            )
        if worst <= (1.5 + _OFF_GRID) * step:
            return Verdict("rounding-noise", f"rounding noise: {grid}, and no code is off by more than 1")
        return Verdict("unexplained", f"{grid}, and errors reach {worst / step:.3g} steps")
    return Verdict("unexplained", "more than rounding, and no known fault explains it")


def _grid_step(values: np.ndarray) -> float | None:
    """The largest step that all the values are whole multiples of apart, if they are dequantized codes."""
    distinct = np.unique(values)
    if distinct.size < _FEWEST_ON_GRID:
        return None
    gaps = np.sort(np.diff(distinct))
    # Any float32 values lie on the grid of their last bit.
    finest = 8 * float(np.spacing(np.float32(np.abs(distinct).max())))
    for steps in range(1, _MOST_STEPS_IN_A_GAP + 1):
        step = gaps[0] / steps
        if step < finest:
            break
        # Short gaps are counted first. They make the step exact enough to count the longer ones.
        for reach in (2, 8, 32, np.inf):
            short = gaps[gaps <= reach * gaps[0]]
            step = short.sum() / np.rint(short / step).sum()
        positions = (distinct - distinct[0]) / step
        if np.abs(positions - np.rint(positions)).max() < _OFF_GRID:
            return float(step)
    return None
