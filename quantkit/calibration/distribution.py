"""One channel's values in the form that calibration searches: sorted bins with a mean and a spread."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from quantkit.jit.cache import load_kernel

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_PADDING = 8  # kernels try whole vectors of scales
_MOST_SCANNED = 2048  # scales, in the search's one fine pass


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
        means, counts = room[:, : load_kernel("statistics.counting.distinct_values")(np.sort(values), *room)]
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
        return np.append(0, self.counts.cumsum())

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

    def try_scales(self, scales: ArrayLike, steps: int, below: int | None) -> tuple[np.ndarray, np.ndarray]:
        """For each scale, `below` and the total squared error of its multiples, `-below` to `steps - below`.

        If `below` is None, each scale gets the one that gives the least error.
        """
        count = np.size(scales)
        candidates = np.empty((3, count + _PADDING))
        candidates[0, :count] = scales
        totals = np.empty((2, self.means.size + 1 if below is None else 0))
        load_kernel("statistics.scale_errors.try_scales")(
            *self._bins, *totals, *candidates, count, *_scheme(steps, below)
        )
        return candidates[1, :count], candidates[2, :count]

    def finalists(self, full_scale: float, steps: int, below: int | None) -> list[float]:
        """The scales that a search finds could have the least error. `full_scale` just covers the values."""
        room, candidates = self.means.size + 1, np.empty((3, _MOST_SCANNED))
        for_bins, rough = np.empty((5, room)), np.empty((2, room), np.float32)
        count = load_kernel("statistics.scale_search.finalists")(
            *(*self._bins, *for_bins, *candidates, *rough, np.empty(_MOST_SCANNED, np.int64)),
            *(*_scheme(steps, below), full_scale, max(-self.minimum, self.maximum)),
        )
        return candidates[0, :count].tolist()

    @property
    def _bins(self) -> tuple[np.ndarray, ...]:
        return self.means, self.radii, self.counts


def _scheme(steps: int, below: int | None) -> tuple[int, int, int]:
    """As kernels take it: the steps, then the least and the most that may lie below zero."""
    return (steps, 0, steps) if below is None else (steps, below, below)
