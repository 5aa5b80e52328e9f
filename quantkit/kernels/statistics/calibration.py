"""Counting values into bins, and the squared error of candidate scales."""

from typing import Any

import numpy as np

from quantkit.jit.compiler import INTEGER, REAL, Kernel, inlined, reads, writes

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


def distinct_values() -> Kernel:
    """Lists each finite value of a sorted array once, with its count, and returns how many there are."""

    def count(values: Any, means: Any, counts: Any) -> int:
        found, previous = 0, np.float32(np.nan)
        for index in range(values.size):
            value = values[index]
            if value == previous:
                counts[found - 1] += 1
            elif np.isfinite(value):
                means[found], counts[found] = np.float64(value) + 0.0, 1  # no negative zero
                found, previous = found + 1, value
        return found

    return Kernel(count, (reads("float32"), writes("float64"), writes("float64")))


def join_bins() -> Kernel:
    """Joins neighbours whose means share a cell of `width`, and returns how many bins that leaves.

    A joined bin has the count, the mean and the variance of its parts together.
    """

    def join(
        means: Any, radii: Any, counts: Any, width: float, new_means: Any, new_radii: Any, new_counts: Any
    ) -> int:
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
        return found

    return Kernel(join, (*[reads("float64")] * 3, REAL, *[writes("float64")] * 3))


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


def rough_errors() -> Kernel:
    """Like `squared_errors`, in float32 and with every bin's values at its mean: several times as fast.

    `means` has a multiple of four bins, so that each candidate is loaded and stored once for four of them.
    """

    def add(means: Any, counts: Any, reciprocals: Any, lowest: Any, highest: Any, errors: Any) -> int:
        for index in range(0, means.size, 4):
            four_means = means[index], means[index + 1], means[index + 2], means[index + 3]
            four_counts = counts[index], counts[index + 1], counts[index + 2], counts[index + 3]
            for at in range(errors.size):
                total = errors[at]
                for which in range(4):
                    t = four_means[which] * reciprocals[at]
                    miss = t - _nearest(t, lowest[at], highest[at])
                    total += four_counts[which] * miss * miss
                errors[at] = total
        return 0

    return Kernel(add, (*[reads("float32")] * 5, writes("float32")))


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
            # Neighbouring scales mostly have the same answer, so the search looks there first.
            guess = int(below[at - 1]) if at else -1
            while fewest < most:
                middle = (fewest + most) >> 1
                if fewest <= guess <= most:
                    middle = min(guess, most - 1)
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
