"""What a hypothesis is, and the sample of a pair that it is fitted to and tried on."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from quantkit.comparison.pair import Pair, Side
from quantkit.element_types import code_range

_SAMPLE = 4096
_REAL_RESOLUTION = 2.0**-15  # of the largest value
# Stands in for NaN and for anything larger, in steps, so that arithmetic stays finite.
HUGE = 2.0**54

Residual: TypeAlias = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Hypothesis:
    """A fault that gives one side, the `predicted`, from the other.

    `residual(indices)` applies it and gives what still differs at those flat indices, in steps. It gives
    NaN where the fault says nothing, as in a header.
    """

    kind: str
    predicted: Side
    residual: Residual
    detail: str
    fix: str
    parameters: Mapping[str, Any] = field(default_factory=dict)
    #: The bits that it takes to single this out from the others of its kind that could have been fitted.
    bits: float = 0
    #: How many differences its fitted parameters could explain in any data.
    freedom: int = 0
    #: How many places later than each index the predicted element lies.
    lag: int = 0
    #: Whether the fault drives codes to a limit, so that it may explain a tensor that is nearly constant.
    pins_codes: bool = False
    #: Whether it predicts real values beyond the encoding's range, and not just that they saturate.
    unlimited: bool = False
    #: Whether it has been found to reproduce every element.
    proven: bool = False


class Case:
    """A pair, read in whole steps: codes, or the resolution of real values that have no encoding."""

    def __init__(self, pair: Pair, suspects: np.ndarray) -> None:
        """`suspects` are indices of differences, which a random sample of a large tensor might miss."""
        self.pair, self.expected, self.actual = pair, pair.expected, pair.actual
        self._limits = {side.name: _limits(pair, side) for side in (pair.expected, pair.actual)}
        if pair.count <= 2 * _SAMPLE:
            indices = np.arange(pair.count)
        else:
            random = np.random.default_rng(0).integers(pair.count, size=_SAMPLE)
            indices = np.union1d(random, suspects[: _SAMPLE // 4])
        expected, actual = (
            side.compared[indices].astype(np.float64) for side in (pair.expected, pair.actual)
        )
        finite = np.isfinite(expected) & np.isfinite(actual)
        self.sample = indices[finite]
        self.step = 1.0 if pair.in_codes else _resolution(expected[finite], actual[finite])
        # Every hypothesis reads these, from all over memory.
        self._sampled = {side.name: self._read(side, self.sample) for side in (pair.expected, pair.actual)}
        self.sampled_difference = np.rint(self._sampled["actual"] - self._sampled["expected"])

    def both_ways(self) -> Iterator[tuple[Side, Side]]:
        """Each side as the source and the other as the victim: people give the files in either order."""
        yield self.expected, self.actual
        yield self.actual, self.expected

    def limits(self, side: Side) -> tuple[float, float]:
        """The ends of the range in which a side's codes saturate."""
        return self._limits[side.name]

    def at(self, side: Side, indices: np.ndarray) -> np.ndarray:
        """Elements in steps."""
        return self._sampled[side.name] if indices is self.sample else self._read(side, indices)

    def _read(self, side: Side, indices: np.ndarray) -> np.ndarray:
        values = side.compared[indices]
        is_whole = values.dtype.kind in "iu" and self.step == 1
        steps = values.astype(np.float64) if is_whole else self.in_steps(values)
        return steps.clip(*self.limits(side), out=steps) if side.is_real else steps

    def unrounded(self, side: Side, indices: np.ndarray) -> np.ndarray:
        """Like `at`, but real values are neither rounded to codes nor limited to their range."""
        if not side.is_real or self.pair.affine is None:
            return self.at(side, indices)
        return self.positions(side.given[indices], indices)

    def unlimited(self, side: Side, indices: np.ndarray) -> np.ndarray:
        """Like `at`, but real values beyond the range get the codes that a wider type would give them."""
        codes, positions = self.at(side, indices), self.unrounded(side, indices)
        low, high = self.limits(side)
        return np.where((low <= positions) & (positions <= high), codes, np.rint(positions))

    def is_on_grid(self, side: Side) -> bool:
        """Whether a side is codes, or real values that could have been dequantized with this scale."""
        positions = self.unrounded(side, self.sample)
        return bool(np.abs(positions - np.rint(positions)).max() <= 0.25)

    def positions(self, values: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Where real values would lie among the codes of the elements at `indices`."""
        scales, zero_points = self.pair.parameters_at(indices)
        return self.in_steps(values.astype(np.float64) / scales + zero_points)

    def in_steps(self, values: np.ndarray) -> np.ndarray:
        return np.fmax(np.fmin(values.astype(np.float64) / self.step, HUGE), -HUGE)


def nearer(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The smaller residual of two. Noise may come before a fault or after it."""
    return np.where(np.abs(first) <= np.abs(second), first, second)


def commonest(values: np.ndarray) -> float:
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[counts.argmax()])


def _limits(pair: Pair, side: Side) -> tuple[float, float]:
    if pair.in_codes and not side.is_real and side.stored_type.itemsize <= 2:
        return code_range(side.stored_type)
    return (-HUGE, HUGE) if pair.code_type is None else code_range(pair.code_type)


def _resolution(expected: np.ndarray, actual: np.ndarray) -> float:
    """The spacing of the values if they are dequantized codes, and otherwise a small share of the largest."""
    # The smaller side sets it, because the other may be garbage.
    sizes = [size for side in (expected, actual) if (size := float(np.abs(side).max(initial=0)))]
    fine = min(sizes, default=1.0) * _REAL_RESOLUTION or 1.0
    gaps = np.diff(np.unique(np.concatenate([expected, actual])))
    gaps = gaps[gaps > fine]
    if gaps.size == 0:
        return fine
    multiples = gaps / gaps.min()
    on_grid = np.abs(multiples - np.rint(multiples)).max() < 0.1
    return float(gaps.sum() / np.rint(multiples).sum()) if on_grid else fine
