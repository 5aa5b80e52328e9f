"""Scanners for the usual file, which is nothing but numbers between blanks, and for a C array's literals.

They convert a group of tokens at a time, and list those that are not plain decimals for the caller.
Knowing no syntax, they compile in a fraction of the time that the whole scanner takes.
"""

from typing import Any

import numpy as np

from quantkit.jit.compiler import INTEGER, Kernel, inlined, reads, writes
from quantkit.kernels.text.byte_access import count_ones, find_all, item, trailing_zeros
from quantkit.kernels.text.columns import GROUP, group_converter
from quantkit.kernels.text.edges import count_lines, find_edges, find_edges_in_list
from quantkit.kernels.text.number import hex_word, is_digit, is_hex
from quantkit.kernels.text.report import DEFERRED, LINES, NOT_INTEGERS

_COMMA, _MINUS, _ZERO, _F = b",-0f"


@inlined
def _count_commas(text: Any, start: int, stop: int) -> int:
    commas = 0
    for at in range(start, stop, 64):
        commas += count_ones(find_all(text, at, _COMMA))
    return commas


def plain(codes: bool, long_numbers: bool, in_c: bool) -> Kernel:
    """Fills `out` from `text[start:stop]`, and returns the count, or -1 to give up.

    The arguments are those of `scan`, but `out` needs room for GROUP more. It gives up when `deferred` is
    full. In C, a comma must come right after each literal and nowhere else, and lines must end in LF.
    """
    convert_group = group_converter(codes, long_numbers)
    find = find_edges_in_list if in_c else find_edges

    def function(
        text: Any,
        start: int,
        stop: int,
        out: Any,
        deferred: Any,
        report: Any,
        edges: Any,
        low: int,
        high: int,
    ) -> int:
        at: Any = start
        count = left = not_integers = 0
        while True:
            found = find(text, at, stop, edges) >> 1
            if not found:
                break
            found = found if found < GROUP else found & -GROUP
            for spare in range(2 * found, 2 * GROUP):  # the last few tokens are made up to a group
                edges[np.uint64(spare)] = item(edges, spare & 1)
            at = np.int64(item(edges, 2 * found - 1))
            for first in range(0, found, GROUP):
                size = min(found - first, GROUP)
                octal: Any = 0
                if in_c:
                    for index in range(size):
                        slot = 2 * (first + index)
                        begin, end = item(edges, slot), item(edges, slot + 1)
                        if item(text, end) != _COMMA:
                            return -1
                        begin += item(text, begin) == _MINUS
                        octal |= np.int64((item(text, begin) == _ZERO) & is_digit(text, begin + 1)) << index
                        if not codes:
                            edges[np.uint64(slot + 1)] = end - (item(text, end - 1) | 0x20 == _F)
                doubtful, points = convert_group(text, edges, 2 * first, out, count, low, high)
                doubtful, not_integers = (doubtful | octal) & (1 << size) - 1, not_integers | points
                while doubtful:
                    index, doubtful = trailing_zeros(doubtful), doubtful & (doubtful - 1)
                    begin, end = item(edges, 2 * (first + index)), item(edges, 2 * (first + index) + 1)
                    if in_c:  # noqa: SIM102 (Numba leaves out a branch on one constant)
                        if codes and is_hex(text, begin):
                            word, sure, reached = hex_word(text, np.int64(begin), low, high)
                            if sure and reached == end:
                                out[np.uint64(count + index)] = word
                                continue
                    if 3 * left == deferred.size:
                        return -1
                    deferred[np.uint64(3 * left)] = count + index
                    deferred[np.uint64(3 * left + 1)] = begin
                    deferred[np.uint64(3 * left + 2)] = end
                    left += 1
                count += size
        if at + edges.size - 128 <= stop:  # a token or a gap is too long for `edges`
            return -1
        report[np.uint64(DEFERRED)], report[np.uint64(NOT_INTEGERS)] = left, not_integers
        if in_c:
            return count if _count_commas(text, start, stop) == count else -1
        report[np.uint64(LINES)] = count_lines(text, start, stop)
        return count

    results = writes("int64" if codes else "float32"), writes("int32"), writes("int64"), writes("int32")
    return Kernel(function, (reads("uint8"), INTEGER, INTEGER, *results, INTEGER, INTEGER))
