"""A histogram whose bins are the upper bits of float32, so no range has to be known in advance.

Bins are equally fine relative to the values in them, which an outlier cannot change. They hold only
integer sums, so histograms add exactly, in any order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from quantkit.calibration.distribution import Distribution
from quantkit.jit.cache import load_kernel

# The kernel packs a count of up to 24 bits above a sum of as many 16-bit offsets.
MAX_VALUES_AT_ONCE = 1 << 23
_COUNT_SHIFT = 40
_EXPONENT = 0x7F800000


class Histogram(NamedTuple):
    """The finite values of one channel. A value's key is its bits above the lowest `offset_bits`."""

    offset_bits: int
    keys: np.ndarray  # of the bins in use, rising
    moments: np.ndarray  # three rows: counts, sums of offsets, sums of squared offsets
    minimum: float
    maximum: float

    @classmethod
    def of_values(cls, values: np.ndarray, offset_bits: int) -> Histogram:
        """Counts up to `MAX_VALUES_AT_ONCE` contiguous float32 values."""
        bins = 1 << (32 - offset_bits)
        table, used = np.zeros((bins, 2), np.uint64), np.empty(min(bins, values.size), np.uint32)
        extremes = np.empty(2, np.int32)
        found = load_kernel("statistics.counting.count_bins", offset_bits, _COUNT_SHIFT)(
            values, table, used, extremes
        )
        keys = np.sort(used[:found])
        keys = keys[(keys << offset_bits) & _EXPONENT != _EXPONENT]
        packed, squares = table.take(keys, axis=0).T
        moments = np.stack([packed >> _COUNT_SHIFT, packed & ((1 << _COUNT_SHIFT) - 1), squares])
        minimum, maximum = np.copysign(np.abs(extremes).view(np.float32), extremes).tolist()
        return cls(offset_bits, keys, moments, minimum, maximum)

    @classmethod
    def total(cls, parts: Sequence[Histogram]) -> Histogram:
        if len(parts) == 1:
            return parts[0]
        keys = np.concatenate([part.keys for part in parts])
        order = np.argsort(keys, kind="stable")
        keys, moments = keys[order], np.hstack([part.moments for part in parts]).take(order, axis=1)
        starts = np.flatnonzero(np.diff(keys, prepend=-1))
        minimum, maximum = min(part.minimum for part in parts), max(part.maximum for part in parts)
        return cls(parts[0].offset_bits, keys[starts], np.add.reduceat(moments, starts, 1), minimum, maximum)

    def distribution(self) -> Distribution:
        # Negative values have the highest keys, and fall as their keys rise.
        positives = np.searchsorted(self.keys, 1 << (31 - self.offset_bits))
        order = np.r_[self.keys.size - 1 : positives - 1 : -1, :positives]
        bits = self.keys[order] << self.offset_bits
        origins = bits.view(np.float32).astype(float)
        units = (bits + 1).view(np.float32) - origins

        # Whole parts are taken out in integers, so that equal values get a variance of exactly 0.
        counts, sums, squares = self.moments.take(order, axis=1)
        whole, rest = np.divmod(sums, counts)
        fractions = rest / counts
        variances = (squares - whole * (sums + rest)) / counts - fractions**2
        means, radii = origins + (whole + fractions) * units, np.sqrt(3 * variances) * np.abs(units)
        return Distribution(means, radii, counts.astype(float), self.minimum, self.maximum)
