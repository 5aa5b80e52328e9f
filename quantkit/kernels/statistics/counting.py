"""Counting values into bins."""

from typing import Any

import numpy as np

from quantkit.jit.compiler import Kernel, inlined, reads, writes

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
