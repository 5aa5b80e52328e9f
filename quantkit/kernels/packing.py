"""Codes of fewer than 8 bits, from one in each byte to end to end, and back. The first is in the low bits.

Neighbours are joined in pairs, as the halves of a 16-bit word. Unless that fills a byte, the pairs are
joined in the same way. Then the bytes that hold nothing are left out.
"""

from collections.abc import Callable

from quantkit.jit import memory
from quantkit.jit.compiler import INTEGER, Emitted, Kernel, reads, writes
from quantkit.jit.control import Buffer, Code, Index, loop
from quantkit.jit.lanes import Lanes


def _words(bits: int) -> list[tuple[str, int, int]]:
    """For each round of joining: the word's type, the bits of each half, and how many of those are in use."""
    return [("uint16", 8, bits), ("uint32", 16, 2 * bits)][: 1 if bits == 4 else 2]


def _used_bytes(bits: int, count: int) -> list[int]:
    """Where the packed bytes lie among `count` joined codes."""
    word_size = 2 if bits == 4 else 4
    return [at for at in range(count) if at % word_size < word_size * bits // 8]


def pack(bits: int, count: int) -> Kernel:
    """Each unit of work is `count` codes."""

    def packed(lanes: Lanes) -> Lanes:
        for word, half, used in _words(bits):
            lanes, mask = lanes.view(word), (1 << used) - 1
            lanes = (lanes & mask) | ((lanes >> half - used) & mask << used)
        return lanes.view("uint8").pick(_used_bytes(bits, count))

    return _kernel(packed, count, count * bits // 8)


def unpack(bits: int, count: int) -> Kernel:
    """The reverse of `pack`."""
    places = {at: source for source, at in enumerate(_used_bytes(bits, count))}

    def unpacked(lanes: Lanes) -> Lanes:
        lanes = lanes.pick([places.get(at, lanes.count) for at in range(count)], lanes.like(0))
        for word, half, used in reversed(_words(bits)):
            lanes, mask = lanes.view(word), (1 << used) - 1
            lanes = (lanes & mask) | ((lanes << half - used) & mask << half)
        return lanes.view("uint8")

    return _kernel(unpacked, count * bits // 8, count)


def _kernel(formula: Callable[[Lanes], Lanes], taken: int, given: int) -> Kernel:
    def emit(code: Code, start: Index, stop: Index, source: Buffer, out: Buffer) -> None:
        with loop(start, stop) as unit:
            here, there = source + unit * taken, out + unit * given
            memory.prefetch(code.builder, here.unchecked_pointer, taken)
            memory.prefetch(code.builder, there.unchecked_pointer, given)
            there.store(formula(here.load(taken)))

    return Kernel(Emitted(emit), (INTEGER, INTEGER, reads("uint8"), writes("uint8")))
