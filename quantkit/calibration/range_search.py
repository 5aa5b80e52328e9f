"""The calibration methods. Each chooses the levels for one channel that is not all zero."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from quantkit.calibration.distribution import Distribution
from quantkit.encodings import MAX_POSITION

_FLOAT32 = np.finfo(np.float32)
_POWERS_OF_TWO = 2.0 ** np.arange(-MAX_POSITION, MAX_POSITION + 1)

_ENTROPY_THRESHOLDS = 64
_ENTROPY_MOST_CLIPPED = 0.01
_ENTROPY_BARS = 1024  # roughly, from zero to the lowest threshold


class Levels(NamedTuple):
    """The multiples of `scale` that have codes: `below` of them are negative."""

    scale: float
    below: int


class Scheme(NamedTuple):
    """What the levels must be like."""

    steps: int  # one less than the number of codes
    below: int | None  # how many are negative, unless that is free
    power_of_two: bool

    def covering(self, low: float, high: float) -> Levels:
        """The finest levels that reach from `low` to `high`, and zero."""
        low, high = min(low, 0.0), max(high, 0.0)
        if self.below is None:
            # Rounded as torch's observers round, which work in float32.
            span = high - low if high - low > float(_FLOAT32.max) else float(np.float32(high - low))
            scale = float(storable(span / self.steps))
            return Levels(scale, min(round(float(np.float32(-low / scale))), self.steps))
        if not self.power_of_two:
            return Levels(float(storable(2 * max(-low, high) / self.steps)), self.below)
        needed = max(high / (self.steps - self.below + 0.5), -low / (self.below + 0.5) if self.below else 0)
        return Levels(
            float(min(_POWERS_OF_TWO[needed < _POWERS_OF_TWO], default=_POWERS_OF_TWO[-1])), self.below
        )


def storable(scales: np.ndarray | float) -> np.ndarray:
    """Scales as runtimes store them. Subnormal ones are left out, since boards flush them to zero."""
    return np.clip(scales, float(_FLOAT32.tiny), float(_FLOAT32.max)).astype(np.float32).astype(float)


def minmax(values: Distribution, scheme: Scheme) -> Levels:
    return scheme.covering(values.minimum, values.maximum)


def percentile(values: Distribution, scheme: Scheme, percent: float) -> Levels:
    """The range that holds `percent` of the values."""
    if scheme.below is None:
        tail = (1 - percent / 100) / 2
        low, high = values.quantiles([tail, 1 - tail]).tolist()
    else:
        low, high = _within(values, values.magnitudes().quantiles(percent / 100).item())
    return scheme.covering(low, high) if low or high else minmax(values, scheme)


def _within(values: Distribution, threshold: float) -> tuple[float, float]:
    return max(values.minimum, -threshold), min(values.maximum, threshold)


def entropy(values: Distribution, scheme: Scheme) -> Levels:
    """The threshold on magnitudes at which quantizing changes the histogram least, by KL divergence."""
    values = values.without_zeros()
    magnitudes = values.magnitudes()
    least = magnitudes.quantiles(1 - _ENTROPY_MOST_CLIPPED).item()
    thresholds = np.geomspace(magnitudes.maximum, least, _ENTROPY_THRESHOLDS).tolist()
    candidates = dict.fromkeys(scheme.covering(*_within(values, threshold)) for threshold in thresholds)

    # The bars are even over the bulk and widen beyond it, so that an outlier takes few of them.
    start, stop = np.arcsinh(np.array([values.minimum, values.maximum]) / least) * _ENTROPY_BARS
    edges = least * np.sinh(np.arange(np.floor(start) - 1, stop + 2) / _ENTROPY_BARS)
    centres, counts = (edges[1:] + edges[:-1]) / 2, np.diff(values.count_up_to(edges))
    # Zero has a code at every threshold, and a spike at or beside it would swamp the rest.
    used = (counts > 0) & (np.abs(centres) > least / _ENTROPY_BARS)
    bars = centres[used], np.diff(edges)[used], counts[used]
    return min(candidates, key=lambda levels: _divergence(*bars, levels, scheme.steps))


def _divergence(
    centres: np.ndarray, widths: np.ndarray, counts: np.ndarray, levels: Levels, steps: int
) -> float:
    """The KL divergence between two histograms: before quantizing, and after.

    Before, the clipped values are piled on the end bars. After, the bars that share a code are evened out.
    """
    reach = (np.array([-0.5, steps + 0.5]) - levels.below) * levels.scale
    inside = slice(
        np.searchsorted(centres + widths / 2, reach[0]), np.searchsorted(centres - widths / 2, reach[1])
    )
    if inside.start >= inside.stop:
        return np.inf
    codes = np.rint(centres[inside] / levels.scale).clip(-levels.below, steps - levels.below)
    level = np.append(0, np.cumsum(codes[1:] != codes[:-1]))
    evened = widths[inside] * (np.bincount(level, counts[inside]) / np.bincount(level, widths[inside]))[level]
    piled = counts[inside].copy()
    piled[0] += counts[: inside.start].sum()
    piled[-1] += counts[inside.stop :].sum()
    return float(np.sum(piled * np.log(piled / evened * (evened.sum() / piled.sum()))))


def mse(values: Distribution, scheme: Scheme) -> Levels:
    """The levels with the least squared error."""
    full = minmax(values, scheme)
    if scheme.power_of_two:
        scales = _POWERS_OF_TWO[full.scale >= _POWERS_OF_TWO].tolist()
    else:
        scales = values.finalists(full.scale, scheme.steps, scheme.below)
    below, errors = values.try_scales(scales, scheme.steps, scheme.below)
    best = errors.argmin()
    # Gains as small as float32's own rounding are no reason to leave the full range.
    to_beat = values.try_scales(full.scale, scheme.steps, full.below)[1].item() - values.energy * 2.0**-46
    return Levels(scales[best], int(below[best])) if errors[best] < to_beat else full
