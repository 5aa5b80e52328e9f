"""Counting values into bins, and the squared error of candidate scales."""

from typing import Any

import numpy as np

from quantkit.jit.compiler import INTEGER, Kernel, inlined, reads, writes

_MAGNITUDE = 0x7FFFFFFF
_INFINITY = 0x7F800000
_BLOCK = 4096  # values that stay in the first-level cache between the two passes over them


@inlined
def _widen_extremes(bits: Any, extremes: Any) -> None:
    lowest, highest = extremes[0], extremes[1]
    for index in range(bits.size):
        magnitude = np.int32(bits[index] & _MAGNITUDE)
        signed = np.int32(-magnitude) if np.int32(bits[index]) < 0 else magnitude
        lowest = min(lowest, signed if magnitude < _INFINITY else np.int32(_INFINITY))
        highest = max(highest, signed if magnitude < _INFINITY else np.int32(-_INFINITY))
    extremes[0], extremes[1] = lowest, highest


def count_bins(offset_bits: int, count_shift: int) -> Kernel:
    """Counts float32 values by their upper bits, and returns how many bins it listed in `used`.

    Each bin is two words of `table`: the count above the sum of the values' lower bits, then the sum of
    their squares. `extremes` gets the least and greatest finite value, as sign times magnitude bits.
    """
    shift, mask, one = np.uint64(offset_bits), np.uint64((1 << offset_bits) - 1), np.uint64(1)
    one_value = np.uint64(1 << count_shift)

    def count(bits: Any, table: Any, used: Any, extremes: Any) -> int:
        found = 0
        extremes[0], extremes[1] = _INFINITY, -_INFINITY
        for start in range(0, bits.size, _BLOCK):
            block = bits[start : start + _BLOCK]
            _widen_extremes(block, extremes)
            for index in range(block.size):
                value = np.uint64(block[index])
                key, offset = value >> shift, value & mask
                before = table[key + key]
                table[key + key] = before + one_value + offset
                table[key + key + one] += offset * offset
                if not before:
                    used[found] = key
                    found += 1
        return found

    return Kernel(count, (reads("uint32"), writes("uint64"), writes("uint32"), writes("int32")))


@inlined
def _nearest(steps: float, lowest: float, highest: float) -> float:
    level = np.rint(steps)
    level = level if level > lowest else lowest
    return level if level < highest else highest


def squared_errors() -> Kernel:
    """Adds to `errors` each candidate's squared error, in steps, with `below` of its `steps` under zero.

    A bin's values are spread evenly within its radius. The inner loops run over candidates, so that they
    vectorise without reordering any sum.
    """

    def add(
        means: Any,
        radii: Any,
        counts: Any,
        scales: Any,
        reciprocals: Any,
        below: Any,
        steps: int,
        errors: Any,
    ) -> int:
        for index in range(means.size):
            mean, radius, count = means[index], radii[index], counts[index]
            if radius == 0:
                for at in range(errors.size):
                    t = mean * reciprocals[at]
                    miss = t - _nearest(t, -below[at], steps - below[at])
                    errors[at] += count * miss * miss
                continue
            weight = count / (6 * radius)
            for at in range(errors.size):
                start, stop = (mean - radius) * reciprocals[at], (mean + radius) * reciprocals[at]
                first = _nearest(start, -below[at], steps - below[at])
                last = _nearest(stop, -below[at], steps - below[at])
                # Three times the integral of the squared error; a whole step holds 1/12.
                integral = (last - first) * 0.25 + ((stop - last) ** 3 - (start - first) ** 3)
                errors[at] += weight * integral * scales[at]
        return 0

    return Kernel(add, (*[reads("float64")] * 6, INTEGER, writes("float64")))


@inlined
def _how_many_under(means: Any, limit: float) -> int:
    first, size = 0, means.size
    while size > 1:
        half = size >> 1
        first += half * (means[first + half - 1] < limit)
        size -= half
    return first + (means[first] < limit)


def best_splits() -> Kernel:
    """Fills `below` with how many of the `steps` belong under zero, for the least error at each scale.

    One more level lowers the error in proportion to the total distance by which values pass its
    threshold. That falls with each level, so the best split is where the two sides' gains meet.
    `counts` and `sums` are running totals that start at 0.
    """

    def split(means: Any, counts: Any, sums: Any, scales: Any, steps: int, below: Any) -> int:
        end = means.size
        for at in range(scales.size):
            fewest, most = 0, steps
            while fewest < most:
                middle = (fewest + most) >> 1
                low, high = -(middle + 0.5) * scales[at], (steps - middle - 0.5) * scales[at]
                under, not_over = _how_many_under(means, low), _how_many_under(means, high)
                gain_below = low * counts[under] - sums[under]
                gain_above = (sums[end] - sums[not_over]) - high * (counts[end] - counts[not_over])
                if gain_below > gain_above:
                    fewest = middle + 1
                else:
                    most = middle
            below[at] = fewest
        return 0

    return Kernel(split, (*[reads("float64")] * 4, INTEGER, writes("float64")))
