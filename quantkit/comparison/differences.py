"""The statistics of a comparison, from one pass over both tensors."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from quantkit.comparison.ranking import top_k
from quantkit.jit.cache import load_kernel

# What the kernel records of each block of elements. Sums leave out pairs that are not finite.
BLOCK = np.dtype(
    [
        (field, np.float64)
        for fields in (
            ("differing", "beyond_tolerance", "expected_at_limit", "actual_at_limit"),
            ("total", "squares", "expected_power", "actual_power", "product"),
            ("worst", "worst_at", "expected_top", "actual_top"),
        )
        for field in fields
    ]
)
_ROW_LENGTH = BLOCK.itemsize // 8
# Every type is widened to float64, a cache-sized chunk at a time, so one kernel serves them all.
_CHUNK = 1 << 14
_BLOCK = 1 << 11
_EXPONENTS, _EXPONENT_OF_ONE = 2048, 1023
_REAL_OCTAVES = 8


class Bin(NamedTuple):
    """How many differences lie from `low` to `high`. Real values exclude the end that is further from 0."""

    low: float
    high: float
    elements: int

    def __str__(self) -> str:
        ends = [f"{end:+{'d' if isinstance(end, int) else '.2g'}}" if end else "0" for end in self[:2]]
        return ends[0] if self.low == self.high else " to ".join(ends)


@dataclass(frozen=True)
class Differences:
    """Everything measured of actual - expected, block by block."""

    expected: np.ndarray
    actual: np.ndarray
    blocks: np.ndarray
    #: Counts of positive and of negative differences, by float64 exponent.
    exponents: np.ndarray

    def total(self, field: str) -> float:
        return float(self.blocks[field].sum())

    def first_index(self) -> int | None:
        if not self.blocks["differing"].any():
            return None
        start = int(np.argmax(self.blocks["differing"] > 0)) * _BLOCK
        e, a = (side[start : start + _BLOCK].astype(np.float64) for side in (self.expected, self.actual))
        return start + int(np.argmax((e != a) & ~(np.isnan(e) & np.isnan(a))))

    def worst_indices(self) -> np.ndarray:
        """Where each block that has a finite difference has its largest, the largest first."""
        order = np.argsort(-self.blocks["worst"], kind="stable")[: np.count_nonzero(self.blocks["worst"])]
        return order * _BLOCK + self.blocks["worst_at"][order].astype(np.int64)

    def mean(self, field: str) -> float:
        return self.total(field) / max(1, int(self.exponents.sum()))

    def sqnr(self) -> float:
        """In decibels: infinite without error, and minus infinity without signal."""
        signal, error = self.total("expected_power"), self.total("squares")
        if not (signal and error):
            return -math.inf if error else math.inf
        return 10 * (math.log10(signal) - math.log10(error))

    def cosine(self) -> float:
        """1 for two zero tensors, and 0 if only one is zero."""
        lengths = math.sqrt(self.total("expected_power")), math.sqrt(self.total("actual_power"))
        if not (all(lengths) and self.total("squares")):
            return float(lengths[0] == lengths[1])
        return float(np.clip(self.total("product") / lengths[0] / lengths[1], -1, 1))

    def top_indices(self, k: int) -> tuple[list[int], list[int]]:
        """Where each side has its `k` largest values. They lie in the `k` blocks with the largest."""
        found = []
        for values, field in ((self.expected, "expected_top"), (self.actual, "actual_top")):
            starts = np.sort(top_k(self.blocks[field], k).indices) * _BLOCK
            indices = (starts[:, None] + np.arange(_BLOCK)).reshape(-1)
            indices = indices[indices < values.size]
            found.append(indices[top_k(values[indices], k).indices].tolist())
        return found[0], found[1]

    def histogram(self, in_codes: bool) -> tuple[Bin, ...]:
        """Bins that double in width away from zero, from the lowest that is used to the highest."""
        used = np.flatnonzero(self.exponents[:, 1:].any(axis=0)) + 1
        zero = Bin(0, 0, int(self.exponents[:, 0].sum()))
        if used.size == 0:
            return (zero,)
        first = _EXPONENT_OF_ONE if in_codes else int(max(used[0], used[-1] - _REAL_OCTAVES + 1))
        positive, negative = (_octaves(counts, first, in_codes) for counts in self.exponents)
        mirrored = [Bin(0 - high, 0 - low, elements) for low, high, elements in reversed(negative)]
        return (*mirrored, zero, *positive)


def measure(
    expected: np.ndarray,
    actual: np.ndarray,
    *,
    tolerance: float = 0,
    limits: tuple[float, float] = (math.nan, math.nan),
    zero: float = 0,
) -> Differences:
    """Compare flat arrays of equal length. Powers are taken about `zero`."""
    scan = load_kernel("statistics.differences.scan", _ROW_LENGTH)
    blocks = np.empty(-(-expected.size // _BLOCK), BLOCK)
    exponents = np.zeros((2, _EXPONENTS), np.int64)
    rows, buffers = blocks.view(np.float64), np.empty((2, min(_CHUNK, expected.size)))
    for start in range(0, expected.size, _CHUNK):
        e, a = buffers[:, : expected.size - start]
        e[:], a[:] = expected[start : start + _CHUNK], actual[start : start + _CHUNK]
        scan(e, a, _BLOCK, tolerance, *limits, zero, exponents, rows[start // _BLOCK * _ROW_LENGTH :])
    return Differences(expected, actual, blocks, exponents)


def _octaves(counts: np.ndarray, first: int, in_codes: bool) -> list[Bin]:
    """The bins of one sign. The first also takes in everything smaller, except zero."""
    last = max(first, int(np.flatnonzero(counts)[-1])) if counts[1:].any() else 0
    bins = []
    for exponent in range(first, last + 1):
        low = 2.0 ** (exponent - _EXPONENT_OF_ONE)
        elements = int(counts[1 if exponent == first else exponent : exponent + 1].sum())
        if in_codes:
            bins.append(Bin(int(low), 2 * int(low) - 1, elements))
        else:
            bins.append(Bin(0.0 if exponent == first else low, 2 * low, elements))
    return bins
