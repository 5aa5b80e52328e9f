"""One scale for a tensor or a channel of a small float type, whose levels are uneven."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from quantkit.calibration.range_search import storable
from quantkit.errors import check_choice

if TYPE_CHECKING:
    from quantkit.calibration.distribution import Distribution
    from quantkit.element_types import ElementType

METHODS = ("minmax", "percentile", "mse")
# Of the scale that just covers the values. One octave up gives the same levels again, less the finest.
_FACTORS = 2 ** np.linspace(-4, 1, 161)


def choose_scale(values: Distribution, kind: ElementType, method: str, percent: float) -> float:
    """The scale for values that are not all zero."""
    check_choice(f"method for {kind.name}", method, METHODS)
    peak = max(-values.minimum, values.maximum)
    if method == "percentile":
        peak = values.magnitudes().quantiles(percent / 100).item() or peak
    scales = storable(peak / kind.limits[1] * np.append(1, _FACTORS if method == "mse" else ()))
    return float(scales[squared_errors(values, kind, scales).argmin()])


def squared_errors(values: Distribution, kind: ElementType, scales: np.ndarray) -> np.ndarray:
    """For each scale, the total squared error. A bin goes whole to the level that is nearest its mean."""
    sizes = np.array([kind.size_of(code) for code in range(kind.largest_code + 1)])
    levels = np.outer(scales, np.concatenate([-sizes[:0:-1], sizes]))
    cuts = values.means.searchsorted((levels[:, 1:] + levels[:, :-1]) / 2)
    cuts = np.pad(cuts, ((0, 0), (1, 1)), constant_values=(0, values.means.size))
    counts, sums = (
        np.diff(np.append(0, each.cumsum())[cuts]) for each in (values.counts, values.counts * values.means)
    )
    return np.maximum(values.energy + (levels * (levels * counts - 2 * sums)).sum(axis=1), 0)


def overflow_limit(kind: ElementType) -> float:
    """Larger sizes would round to a value that the type lacks."""
    return (kind.size_of(kind.largest_code) + kind.size_of(kind.largest_code + 1)) / 2
