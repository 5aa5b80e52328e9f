"""Faults in a parameter, which is fitted to the data: zero point, scale and range."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from quantkit.comparison.diagnosis.case import HUGE, Case, Hypothesis, nearer
from quantkit.comparison.pair import Side
from quantkit.element_types import code_range
from quantkit.encodings import FixedPoint

_FIT_ROUNDS = 3
_PILE = 4  # elements

_Description = tuple[str, str, dict[str, Any]]  # the detail, the fix and the fitted parameters


def zero_point(case: Case) -> Iterator[Hypothesis]:
    """Every code is moved by the same amount."""
    x, y, _ = _unsaturated(case)
    if x.size == 0 or not (shift := _middle(np.rint(y - x))):
        return
    detail = f"actual is {abs(shift) * case.step:.6g} {'above' if shift > 0 else 'below'} expected"
    affine, fitted = case.pair.affine, {"shift": int(shift) if case.pair.in_codes else shift * case.step}
    fix = "use the same zero point on both sides, and subtract it once before scaling"
    if affine is not None and isinstance(affine.zero_point, int):
        fitted["zero_point"] = affine.zero_point + int(shift)
        detail += (
            f" in codes, as if quantized with zero point {fitted['zero_point']}, not {affine.zero_point}"
        )
        if case.actual.is_real:
            detail += f", or dequantized with {affine.zero_point - int(shift)}"
        low, high = code_range(affine.dtype)
        if low <= fitted["zero_point"] <= high:
            fix = f"use one zero point on both sides; actual's codes need --zero-point {fitted['zero_point']}"
    yield _line("zero-point", case, 1.0, shift, (detail, fix, fitted), _number_bits(shift), freedom=1)


def scale(case: Case) -> Iterator[Hypothesis]:
    """Every value is multiplied by the same ratio, alone or with a shift as well."""
    _, y, x = _unsaturated(case)
    if x.size < 3:
        return
    for with_shift in (False, True):
        ratio, shift = _fit_line(x, y, with_shift)
        reach = float(np.ptp(x) if with_shift else np.abs(x).max())
        # Otherwise the line is no different from a simpler one.
        if not (ratio > 0 and abs(ratio - 1) * reach >= 0.5) or (with_shift and abs(shift) < 0.5):
            continue
        ratio = ratio if with_shift else _roundest(case, ratio, x, y)
        bits = _number_bits((ratio - 1) * reach) + 2 + (_number_bits(shift) + 4 if with_shift else 0)
        yield _line("scale", case, ratio, shift, _describe_line(case, ratio, shift), bits, 1 + with_shift)


def _roundest(case: Case, ratio: float, x: np.ndarray, y: np.ndarray) -> float:
    """A ratio that is itself a round number, or makes the scale one, if it fits as well as the fit does."""
    scales, _ = case.pair.parameters_at(case.sample)
    own, misses = float(scales.flat[0]), np.count_nonzero(np.rint(y - ratio * x))
    error = 3 * math.sqrt(np.square(y - ratio * x).mean() / np.square(x).sum())
    for digits in range(4):
        rounded = [float(f"{value:.{digits}e}") for value in (ratio, 1 / ratio, own / ratio, own * ratio)]
        for candidate in (rounded[0], 1 / rounded[1], own / rounded[2], rounded[3] / own):
            if abs(candidate - ratio) <= error and np.count_nonzero(np.rint(y - candidate * x)) <= misses:
                return candidate
    return ratio


def _describe_line(case: Case, ratio: float, shift: float) -> _Description:
    detail = f"actual is {ratio:.5g} times expected"
    if shift:
        detail += f" {'plus' if shift > 0 else 'minus'} {abs(shift) * case.step:.4g}"
    affine, encoding = case.pair.affine, case.pair.encoding
    fitted = {"ratio": ratio, "shift": shift * case.step}
    if affine is None or not isinstance(affine.scale, float) or not isinstance(affine.zero_point, int):
        return detail, "use the same scale, and the same normalisation of the input, on both sides", fitted

    dequantized = not case.is_on_grid(case.actual)
    fitted["scale"] = affine.scale * ratio if dequantized else affine.scale / ratio
    detail += " codes" if shift else ""
    detail += f", as if {'de' if dequantized else ''}quantized with scale {fitted['scale']:.5g}"
    detail += f", not {affine.scale:.5g}"
    if dequantized:
        return detail, f"dequantize with scale {affine.scale:.7g} and zero point {affine.zero_point}", fitted
    flags = f"--scale {fitted['scale']:.5g}"
    position = -math.log2(fitted["scale"])
    if shift:
        fitted["zero_point"] = affine.zero_point + round(shift)
        flags += f" --zero-point {fitted['zero_point']}"
    elif isinstance(encoding, FixedPoint) and abs(position - round(position)) < 0.02:
        fitted["position"] = round(position)
        flags = f"--fixed-point {round(position)}"
    fix = f"use one scale on both sides, and for an image one mean and std; actual's codes need {flags}"
    return detail, fix, fitted


def _ends(case: Case, side: Side) -> tuple[float, float]:
    """Where a side saturates: at its type's limits or, with no type, at an extreme where values pile up."""
    limits, values = case.limits(side), case.at(side, case.sample)
    if limits[1] < HUGE:
        return limits
    low, high = (
        float(end) if np.sum(values == end) >= _PILE else limit
        for end, limit in zip((values.min(), values.max()), limits, strict=True)
    )
    return low, high


def _unsaturated(case: Case) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Expected, actual and unrounded expected, less the zero point, where neither side is at a limit."""
    e, a = case.at(case.expected, case.sample), case.unrounded(case.actual, case.sample)
    found = np.rint(a) if case.pair.affine else a
    keep = ~(np.isin(e, _ends(case, case.expected)) | np.isin(found, _ends(case, case.actual)))
    _, zero_points = case.pair.parameters_at(case.sample)
    unrounded = case.unrounded(case.expected, case.sample)
    return (e - zero_points)[keep], (a - zero_points)[keep], (unrounded - zero_points)[keep]


def _fit_line(x: np.ndarray, y: np.ndarray, with_shift: bool) -> tuple[float, float]:
    """Least squares, again without the points that lie far from the line."""
    ratio = shift = math.nan
    for _ in range(_FIT_ROUNDS):
        x0, y0 = (x.mean(), y.mean()) if with_shift else (0.0, 0.0)
        ratio = float(((x - x0) * (y - y0)).sum() / np.square(x - x0).sum())
        shift = float(y0 - ratio * x0)
        errors = np.abs(y - ratio * x - shift)
        near = errors <= max(0.75, ratio / 2 + 0.25, 3 * math.sqrt(np.square(errors).mean()))
        if near.all() or not near.any():
            break
        x, y = x[near], y[near]
    return ratio, shift


def _line(
    kind: str, case: Case, ratio: float, shift: float, description: _Description, bits: float, freedom: int
) -> Hypothesis:
    """That actual is `ratio * expected + shift`, about the zero point."""
    expected, actual = case.expected, case.actual
    # Real values beyond the range show that actual did not saturate after the fault.
    unlimited = actual.clipped > 0
    (low, high), actual_ends = _ends(case, expected), _ends(case, actual)

    def residual(indices: np.ndarray) -> np.ndarray:
        _, zero_points = case.pair.parameters_at(indices)
        found = case.unrounded(actual, indices) if unlimited else case.at(actual, indices)

        def left(source: np.ndarray) -> np.ndarray:
            line = (source - zero_points) * ratio + zero_points + shift
            return found - (line if unlimited else np.clip(line, *actual_ends))

        codes = case.at(expected, indices)
        error = nearer(left(codes), left(case.unrounded(expected, indices)))
        if expected.is_real and case.pair.affine and (expected.clipped or not unlimited):
            return error
        # A saturated code may stand for any value further out, so it is no evidence either way.
        return np.where(((codes == low) & (error < 0.5)) | ((codes == high) & (error > -0.5)), np.nan, error)

    return Hypothesis(kind, actual, residual, *description, bits, freedom, unlimited=unlimited)


def saturation(case: Case) -> Iterator[Hypothesis]:
    """One side is limited to a narrower range."""

    def residual(source: Side, victim: Side, low: float, high: float, indices: np.ndarray) -> np.ndarray:
        return case.at(victim, indices) - np.clip(case.at(source, indices), low, high)

    for source, victim in case.both_ways():
        free, held = case.at(source, case.sample), case.at(victim, case.sample)
        low, high = -_ceiling(-free, -held), _ceiling(free, held)
        limits = {name: limit for name, limit in (("low", low), ("high", high)) if math.isfinite(limit)}
        if not limits or low >= high or _is_shifted((held - free)[(low < free) & (free < high)]):
            continue
        ends = " and ".join(
            f"{'below' if name == 'low' else 'above'} {_describe_limit(case, limit)}"
            for name, limit in limits.items()
        )
        yield Hypothesis(
            "saturation",
            victim,
            partial(residual, source, victim, low, high),
            f"{victim.name} is cut off {ends}",
            f"find what limits {victim.name}: a fused ReLU or ReLU6, a narrower type, "
            "or an earlier tensor whose calibrated range is too small",
            {name: int(end) if case.pair.in_codes else end * case.step for name, end in limits.items()},
            bits=2 * len(limits),
            freedom=len(limits),
        )


def _ceiling(free: np.ndarray, held: np.ndarray) -> float:
    """The level above which `held` does not follow `free`, or infinity."""
    lost = np.rint(free - held)
    if lost.max() <= 0:
        return math.inf
    beyond = free > _middle(held[lost > lost.max() / 2]) + 0.5
    if not beyond.any():
        return math.inf
    level = _middle(held[beyond])
    noise = 0.5 + 2 * _middle(np.abs(held[beyond] - level))
    if noise > 0.5 + np.ptp(held) / 16:
        return math.inf
    # Where both sides pile up at one level, as after a ReLU, the few that leave it are noise.
    on_level = np.abs(held - level) < noise
    is_ceiling = np.mean(lost[on_level] > noise) > 0.2 and np.sum(held > level + noise) < on_level.sum() / 2
    return level if is_ceiling else math.inf


def _is_shifted(errors: np.ndarray) -> bool:
    """Whether errors centre on something other than zero."""
    if errors.size == 0:
        return False
    centre = _middle(errors)
    return abs(centre) > 0.5 + _middle(np.abs(errors - centre))


def _describe_limit(case: Case, limit: float) -> str:
    affine = case.pair.affine
    if affine and isinstance(affine.scale, float) and isinstance(affine.zero_point, int):
        return f"code {limit:.0f} (real {(limit - affine.zero_point) * affine.scale:.4g})"
    return f"code {limit:.0f}" if case.pair.in_codes else f"{limit * case.step:.6g}"


def _middle(values: np.ndarray) -> float:
    return float(np.partition(values, values.size // 2)[values.size // 2])


def _number_bits(number: float) -> float:
    return 2 + math.log2(1 + abs(number))
