"""The search for the scale with the least squared error: one kernel, so that threads can share channels.

Against the scale, the error is a smooth trade of clipping for rounding, plus ripples from where values happen
to fall. So find the stretch in which a ripple could win, scan it, and close in on the deepest dips.
"""

from typing import Any

import numpy as np
from numba import types

from quantkit.jit.compiler import REAL, Kernel, inlined, outlined, writes
from quantkit.kernels.statistics.scale_errors import (
    BINS,
    CANDIDATES,
    SCHEME,
    TOTALS,
    fill_below,
    fill_errors,
    fill_rough_errors,
    fill_totals,
)

_TINY, _HUGE = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)
# Bins this much finer than a step hide next to nothing of where values lie between levels.
_BINS_PER_STEP = 16
# The first pass tries this many scales below the full range's, and half as many in the octave above it.
_COARSE_SCALES = 24
# A scale can beat its neighbours by luck, when many values happen to lie near its levels. One value's squared
# rounding error has a standard deviation of 0.075 squared steps, and luck is taken to reach six of them.
_LUCK = 0.45
_SCAN_WORK, _FEWEST_SCANNED = 1 << 21, 128  # bins times scales; scales. The most is what there is room for
_MOST_STEPS_IN_FLOAT32 = 255  # with more, it has too few digits left to tell where a value lies in a step
_FLOAT32_DOUBT = 1e-4  # of an error of 8-bit codes that was summed in float32
# After the scan, each round keeps this many of the best scales, and tries eight closer ones about each.
_BEAM_WIDTHS = (12, 4, 2, 1, 1, 1, 1, 1)


@inlined
def _storable(scale: float) -> float:
    """As `range_search.storable`."""
    return float(np.float64(np.float32(min(max(scale, _TINY), _HUGE))))


@outlined
def _coarsen(bins: Any, width: float, joined: Any, totals: Any) -> int:
    """Joins neighbours whose means share a cell of `width`, and returns how many bins that leaves.

    A joined bin has the count, the mean and the variance of its parts together. Zero stays on its own.
    """
    (means, radii, counts), (new_means, new_radii, new_counts) = bins, joined
    cells = new_radii  # each is read before its place is needed
    for index in range(means.size):
        cells[index] = np.copysign(np.ceil(abs(means[index]) / width), means[index])
    found = index = 0
    while index < means.size:
        # Offsets from the first mean keep the digits that squaring the means themselves would lose.
        cell, origin, count, offsets, squares = cells[index], means[index], 0.0, 0.0, 0.0
        while index < means.size and cells[index] == cell:
            offset = means[index] - origin
            count += counts[index]
            offsets += counts[index] * offset
            squares += counts[index] * (3 * offset**2 + radii[index] ** 2)
            index += 1
        shift = offsets / count
        new_means[found], new_counts[found] = origin + shift, count
        new_radii[found] = np.sqrt(max(squares / count - 3 * shift**2, 0.0))
        found += 1
    if 2 * found > means.size:  # points are cheaper to evaluate than bins
        found = means.size
        for index in range(found):
            new_means[index], new_radii[index], new_counts[index] = means[index], radii[index], counts[index]
    fill_totals(joined, found, totals)
    return found


@outlined
def _rank(errors: Any, count: int, best: Any, places: int) -> int:
    """Lists in `best` where the `places` least errors are, the earlier of equals first. Returns how many."""
    found = 0
    for at in range(count):
        place = found
        while place and errors[at] < errors[best[place - 1]]:
            best[place] = best[place - 1]
            place -= 1
        best[place] = at
        found = min(found + 1, places)
    return found


@inlined
def _promising_stretch(
    bins: Any, joined: Any, totals: Any, candidates: Any, scheme: Any, full_scale: float
) -> tuple[float, float]:
    """The least and greatest scale that could be the best, from a coarse pass over a wide range."""
    (means, _, counts), (scales, _, errors), steps = bins, candidates, scheme[0]
    values = repeats = 0.0
    for index in range(means.size):
        values += counts[index]
        repeats += counts[index] ** 2 if means[index] else 0.0
    # A smaller scale gains a little on every value and loses much on those that it clips. So the fewer
    # values there are, the less it can pay to shrink the scale, even if only one outlier is clipped.
    most_shrinkage, count = 2 + values / steps**2, _COARSE_SCALES * 3 // 2 + 1
    for at in range(count):
        away = (at - _COARSE_SCALES) / _COARSE_SCALES
        scales[at] = _storable(full_scale * (most_shrinkage ** -(away**2) if away < 0 else 16 ** (away**2)))
    size = _coarsen(bins, min(scales[0], full_scale / _BINS_PER_STEP), joined, totals)
    fill_below(joined, size, totals, candidates, count, scheme)
    fill_errors(joined, size, candidates, count, steps)

    least, luck, first, last = np.inf, _LUCK * np.sqrt(repeats), count - 1, 0
    for at in range(count):
        least = min(least, errors[at])
    for at in range(count):
        if errors[at] - luck * scales[at] ** 2 <= least:
            first, last = min(first, at), at
    return scales[max(first - 1, 0)], scales[min(last + 1, count - 1)]


@inlined
def _keep_contenders(bins: Any, size: int, candidates: Any, count: int, best: Any) -> int:
    """Drops the scales whose rough errors show that they are not among the best. Returns how many stay."""
    (_, radii, counts), (scales, _, errors) = bins, candidates
    # A bin's spread adds the same to every scale's error, unless it straddles the threshold between
    # two levels. That takes off at most radius / 2 a value, with a variance of radius^3 / 10.
    unit, variance, largest = scales[0], 0.0, 0.0
    for index in range(size):
        radius = radii[index] / unit
        effect = counts[index] * radius
        variance, largest = variance + effect**2 * radius, max(largest, effect)
    doubt = 6 * np.sqrt(variance / 10) + largest / 2
    limit, kept = errors[best[_rank(errors, count, best, _BEAM_WIDTHS[0]) - 1]], 0
    for at in range(count):
        if errors[at] * (1 - _FLOAT32_DOUBT) - doubt * (scales[at] / unit) ** 2 <= limit:
            scales[kept] = scales[at]
            kept += 1
    return kept


@inlined
def _zoom(candidates: Any, best: Any, width: int, ratio: float) -> int:
    """Replaces the scales by eight about each of the best, rising and distinct. Returns how many."""
    scales, centres, count = candidates[0], candidates[1], 0
    for place in range(width):
        centres[place] = scales[best[place]]
    for quarters in range(-3, 5):
        factor = ratio ** (quarters / 4)
        for place in range(width):
            scale, at = _storable(centres[place] * factor), count
            while at and scales[at - 1] > scale:
                at -= 1
            if not at or scales[at - 1] != scale:
                for later in range(count, at, -1):
                    scales[later] = scales[later - 1]
                scales[at] = scale
                count += 1
    return count


@inlined
def _own_spacing(means: Any, peak: float) -> float:
    """The scale of values that were quantized before, or 0. Its dip in the error is too narrow for a scan."""
    gap = np.inf
    for index in range(1, means.size):
        if 0 < means[index] - means[index - 1] < gap:
            gap = means[index] - means[index - 1]
    return _storable(peak / np.rint(peak / gap)) if gap <= peak else 0.0


def finalists() -> Kernel:
    """Leaves the one or two scales that could be the best first among `candidates`, and returns how many.

    `full_scale` just covers the values, and `peak` is their greatest size. The other buffers are scratch:
    `joined`, `totals` and `rough` have room for one more than there are bins. The size of `candidates` and
    `best` is the most scales to scan: a multiple of 32, and 128 or more.
    """

    def search(
        bins: Any,
        joined: Any,
        totals: Any,
        candidates: Any,
        rough: Any,
        best: Any,
        scheme: Any,
        full_scale: float,
        peak: float,
    ) -> int:
        scales, errors, steps = candidates[0], candidates[2], scheme[0]
        low, high = _promising_stretch(bins, joined, totals, candidates, scheme, full_scale)
        size = _coarsen(bins, low / _BINS_PER_STEP, joined, totals)
        count = min(max(_SCAN_WORK // size, _FEWEST_SCANNED), scales.size)
        ratio, scale = (high / low) ** (1 / (count - 1)), low
        for at in range(count):
            scales[at], scale = _storable(scale), scale * ratio
        if steps <= _MOST_STEPS_IN_FLOAT32:
            fill_below(joined, size, totals, candidates, count, scheme)
            fill_rough_errors(joined, size, candidates, count, steps, rough)
            count = _keep_contenders(joined, size, candidates, count, best)
        winner = low
        for width in _BEAM_WIDTHS:
            fill_below(joined, size, totals, candidates, count, scheme)
            fill_errors(joined, size, candidates, count, steps)
            found = _rank(errors, count, best, width)
            winner = scales[best[0]]
            count = _zoom(candidates, best, found, ratio)
            ratio **= 1 / 4
            if count == 1:  # float32 has no closer scales
                break
        scales[0], scales[1] = winner, _own_spacing(bins[0], peak)
        return 2 if scales[1] else 1

    rough = types.Tuple([writes("float32")] * 2)
    scratch = BINS, TOTALS, CANDIDATES, rough, writes("int64")
    return Kernel(search, (BINS, *scratch, SCHEME, REAL, REAL))
