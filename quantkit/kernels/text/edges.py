"""Finds the lines and the tokens of a text, 64 bytes at a time."""

from typing import Any

import numpy as np

from quantkit.jit.compiler import inlined
from quantkit.kernels.text.byte_access import count_ones, find_all, trailing_zeros

_LF, _CR, _BLANK, _COMMA = b"\n\r ,"


@inlined
def count_lines(text: Any, start: int, stop: int) -> int:
    lines = 0
    for at in range(start, stop, 64):
        feeds, returns = find_all(text, at, _LF), find_all(text, at, _CR)
        lines += count_ones(feeds | returns & ~find_all(text, at + 1, _LF))
    return lines


def edge_finder(third_blank: int) -> Any:
    """A function for kernels, to which a space, a line feed and this byte are blanks."""

    @inlined
    def find(text: Any, at: int, stop: int, edges: Any) -> int:
        """List where the next tokens between blanks start and end, in turn, and return how many places."""
        found, was_in_token = 0, 0
        for window in range(at, min(stop + 1, at + edges.size - 128), 64):
            blanks = find_all(text, window, _LF) | find_all(text, window, _BLANK)
            in_token = ~(blanks | find_all(text, window, third_blank))
            changes, was_in_token = in_token ^ (in_token << 1 | was_in_token), in_token >> 63 & 1
            slot, found = found, found + count_ones(changes)
            while changes:
                for step in range(8):  # writing a few too many is cheaper than a mispredicted branch
                    edges[np.uint64(slot + step)] = window + trailing_zeros(changes)
                    changes &= changes - 1
                slot += 8
        return found

    return find


find_edges = edge_finder(_CR)
find_edges_in_list = edge_finder(_COMMA)
