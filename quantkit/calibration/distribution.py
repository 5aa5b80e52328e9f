"""One channel's values in the form that calibration searches: sorted bins with a mean and a spread."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from quantkit.jit.cache import load_kernel

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

# Kernels try several candidates in one vector, and are slow on any that are left over.
_CANDIDATES_AT_ONCE = 16
_FLOAT32_DOUBT = 1e-4  # of an error of 8-bit codes that was summed in float32


def _running_total(values: np.ndarray) -> np.ndarray:
    totals = np.zeros(values.size + 1)
    values.cumsum(out=totals[1:])
    return totals


@dataclass(frozen=True, eq=False)
class Distribution:
    """Bin `i` is `counts[i]` values spread evenly over `means[i] ± radii[i]`. All arrays are float64.

    The radius gives the bin the variance that its values have. So the error of a bin that rounds to one
    level is exact, and a repeated value, such as ReLU's zero, stays a point.
    """

    means: np.ndarray
    radii: np.ndarray
    counts: np.ndarray
    minimum: float
    maximum: float

    @classmethod
    def of_values(cls, values: np.ndarray) -> Distribution:
        """The finite values themselves, of which there must be one."""
        room = np.empty((2, values.size))
        means, counts = room[
            :, : load_kernel("statistics.calibration.distinct_values")(np.sort(values), *room)
        ]
        return cls(means, np.zeros(means.size), counts, float(means[0]), float(means[-1]))

    @cached_property
    def count(self) -> int:
        return int(self.counts.sum())

    @cached_property
    def energy(self) -> float:
        """The sum of the squares of the values."""
        squares = self.means**2 + self.radii**2 / 3 if self.radii.any() else self.means**2
        return float(np.sum(self.counts * squares))

    @cached_property
    def _ranks(self) -> np.ndarray:
        return _running_total(self.counts)

    @cached_property
    def _sums(self) -> np.ndarray:
        return _running_total(self.counts * self.means)

    @cached_property
    def _edges(self) -> np.ndarray:
        """Where each bin starts and ends, in one rising sequence."""
        edges = np.column_stack([self.means - self.radii, self.means + self.radii]).ravel()
        return np.maximum.accumulate(edges).clip(self.minimum, self.maximum)

    def count_up_to(self, limits: ArrayLike) -> np.ndarray:
        """How many values are at most each limit."""
        if not self.radii.any():
            return self._ranks[self.means.searchsorted(limits, "right")]
        return np.interp(np.asarray(limits, float), self._edges, self._ranks.repeat(2)[1:-1], left=0)

    def quantiles(self, shares: ArrayLike) -> np.ndarray:
        """As `numpy.quantile`."""
        ranks = np.column_stack([self._ranks[:-1], self._ranks[1:] - 1]).ravel()
        return np.interp(np.asarray(shares, float) * (self.count - 1), ranks, self._edges)

    def magnitudes(self) -> Distribution:
        """The distribution of the absolute values."""
        order = np.argsort(np.abs(self.means), kind="stable")
        peak = max(-self.minimum, self.maximum)
        return Distribution(np.abs(self.means)[order], self.radii[order], self.counts[order], 0.0, peak)

    def without_zeros(self) -> Distribution:
        keep = self.means != 0
        return replace(self, means=self.means[keep], radii=self.radii[keep], counts=self.counts[keep])

    def coarsened(self, width: float) -> Distribution:
        """Fewer bins: neighbours within one cell of this width are joined. Zero keeps a bin of its own."""
        room = np.empty((3, self.means.size))
        kernel = load_kernel("statistics.calibration.join_bins")
        found = kernel(self.means, self.radii, self.counts, float(width), *room)
        if 2 * found > self.means.size:
            return self  # points are cheaper to evaluate than bins
        means, radii, counts = room[:, :found]
        return Distribution(means, radii, counts, self.minimum, self.maximum)

    def squared_errors(self, scales: ArrayLike, below: ArrayLike, steps: int) -> np.ndarray:
        """For each scale, the total squared error of its multiples from `-below` to `steps - below`."""
        count = np.size(scales)
        padded = np.ones((4, count if count < 4 else -(-count // 8) * 8))
        padded[0, :count], padded[2, :count] = scales, below
        padded[1], padded[3] = 1 / padded[0], 0
        load_kernel("statistics.calibration.squared_errors")(
            self.means, self.radii, self.counts, padded[0], padded[1], padded[2], steps, padded[3]
        )
        return padded[3, :count] * padded[0, :count] ** 2

    def contenders(self, scales: np.ndarray, below: np.ndarray, steps: int, places: int) -> np.ndarray:
        """A mask of the rising `scales` that could be among the `places` with the least squared error.

        They are judged quickly and roughly, by the error of each bin's mean in float32.
        """
        unit = scales[0]  # keeps every number near 1, far from the ends of float32's range
        bins = np.zeros((2, -(-self.means.size // 4) * 4), np.float32)
        bins[0, : self.means.size], bins[1, : self.means.size] = self.means / unit, self.counts
        padded = np.zeros((4, -(-scales.size // _CANDIDATES_AT_ONCE) * _CANDIDATES_AT_ONCE), np.float32)
        padded[:3, : scales.size] = unit / scales, -below, steps - below
        load_kernel("statistics.calibration.rough_errors")(*bins, *padded)
        growth = (scales / unit) ** 2
        errors = padded[3, : scales.size] * growth
        # A bin's spread adds the same to every scale's error, unless it straddles the threshold between
        # two levels. That takes off at most radius / 2 a value, with a variance of radius^3 / 10.
        radii = self.radii / unit
        effects = self.counts * radii
        doubt = (6 * np.sqrt(effects**2 @ radii / 10) + effects.max() / 2) * growth + errors * _FLOAT32_DOUBT
        return errors - doubt <= np.partition(errors, places - 1)[places - 1]

    def best_splits(self, scales: np.ndarray, steps: int) -> np.ndarray:
        """For each scale, the `below` that gives the least squared error."""
        below = np.empty(scales.size)
        load_kernel("statistics.calibration.best_splits")(
            self.means, self._ranks, self._sums, scales, steps, below
        )
        return below
