"""Codes of fewer than 8 bits, from one a byte to end to end and back. The first goes in the lowest bits.

Each lane is a group: the fewest codes that fill whole bytes, read as one little-endian word.
"""

from functools import reduce
from operator import or_
from typing import Any

from quantkit.jit.compiler import Kernel
from quantkit.jit.lanes import Lanes
from quantkit.kernels.elementwise.loop import elementwise
from quantkit.kernels.elementwise.rows import Access


def pack(bits: int, spread_word: str, packed_word: str, access: Access) -> Kernel:
    """Operand: a word with a code in each byte."""

    def formula(_: Any, word: Lanes) -> Lanes:
        mask = (1 << bits) - 1
        codes = ((word >> (8 - bits) * place) & mask << bits * place for place in range(word.dtype.itemsize))
        return reduce(or_, codes).astype(packed_word)

    return elementwise(formula, packed_word, [spread_word], access)


def unpack(bits: int, spread_word: str, packed_word: str, access: Access) -> Kernel:
    """The reverse of `pack`."""

    def formula(_: Any, packed: Lanes) -> Lanes:
        word, mask = packed.astype(spread_word), (1 << bits) - 1
        codes = ((word << (8 - bits) * place) & mask << 8 * place for place in range(word.dtype.itemsize))
        return reduce(or_, codes)

    return elementwise(formula, spread_word, [packed_word], access)
