"""One channel's values in the form that calibration searches: sorted bins with a mean and a spread."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from quantkit.jit.cache import load_kernel

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def _running_total(values: np.ndarray) -> np.ndarray:
    return np.concatenate([[0.0], np.cumsum(values)])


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
        points, counts = np.unique(values[np.isfinite(values)], return_counts=True)
        means = points.astype(float) + 0.0  # no negative zero
        return cls(means, np.zeros(means.size), counts.astype(float), float(means[0]), float(means[-1]))

    @cached_property
    def count(self) -> int:
        return int(self.counts.sum())

    @cached_property
    def energy(self) -> float:
        """The sum of the squares of the values."""
        return float(np.sum(self.counts * (self.means**2 + self.radii**2 / 3)))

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
        cells = np.copysign(np.ceil(np.abs(self.means) / width), self.means)
        starts = np.flatnonzero(np.concatenate([[True], cells[1:] != cells[:-1]]))
        if 2 * starts.size > self.means.size:
            return self  # points are cheaper to evaluate than bins
        origins = self.means[starts]
        offsets = self.means - origins.repeat(np.diff(starts, append=cells.size))
        counts = np.add.reduceat(self.counts, starts)
        shifts = np.add.reduceat(self.counts * offsets, starts) / counts
        squares = np.add.reduceat(self.counts * (3 * offsets**2 + self.radii**2), starts) / counts
        radii = np.sqrt(np.maximum(squares - 3 * shifts**2, 0))
        return replace(self, means=origins + shifts, radii=radii, counts=counts)

    def squared_errors(self, scales: ArrayLike, below: ArrayLike, steps: int) -> np.ndarray:
        """For each scale, the total squared error of its multiples from `-below` to `steps - below`."""
        scales = np.array(scales, float, ndmin=1)
        errors = np.zeros(scales.size)
        candidates = scales, 1 / scales, np.full(scales.size, below, float)
        load_kernel("statistics.calibration.squared_errors")(
            self.means, self.radii, self.counts, *candidates, steps, errors
        )
        return errors * scales**2

    def best_splits(self, scales: np.ndarray, steps: int) -> np.ndarray:
        """For each scale, the `below` that gives the least squared error."""
        below = np.empty(scales.size)
        load_kernel("statistics.calibration.best_splits")(
            self.means, self._ranks, self._sums, scales, steps, below
        )
        return below
