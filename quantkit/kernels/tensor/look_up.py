"""Replaces each element by its entry in a table."""

from collections.abc import Callable
from functools import reduce

from quantkit.jit.compiler import Kernel, reads, writes
from quantkit.jit.control import Buffer, Index
from quantkit.jit.lanes import Lanes
from quantkit.jit.target import FEATURES, REGISTER_BYTES
from quantkit.kernels.tensor.loops import (
    as_index,
    covering,
    scalar_loop,
    widths,
    written_out,
)

#: How many bytes `byte_finder` looks up at once.
BYTES_AT_ONCE = 64 if REGISTER_BYTES == 64 and "avx512vbmi" in FEATURES else 32 if REGISTER_BYTES >= 32 else 1


def byte_finder(table: Buffer) -> Callable[[Lanes], Lanes]:
    """A function that looks `BYTES_AT_ONCE` bytes up in a table of 256, which is loaded here, once."""
    if BYTES_AT_ONCE == 1:
        return lambda x: (table + as_index(x)).load(1)

    def x86(name: str, *operands: Lanes) -> Lanes:
        x = operands[0]
        return Lanes(x.builder, x.call(name, x.value.type, *(each.value for each in operands)), "uint8")

    if BYTES_AT_ONCE == 64:  # one instruction picks from 128 bytes, and the top bit chooses between two
        a, b, c, d = ((table + at).load(64) for at in range(0, 256, 64))
        pick = "llvm.x86.avx512.vpermi2var.qi.512"
        return lambda x: (x < 128).select(x86(pick, a, x, b), x86(pick, c, x, d))

    # One instruction picks from 16 bytes, or gives 0 if the index has its top bit set. Adding 112, with
    # saturation, sets that bit for every index from 16 up.
    parts = {at: (table + at).load(16).pick([*range(16)] * 2) for at in range(0, 256, 16)}
    return lambda x: reduce(
        Lanes.__or__,
        (
            x86("llvm.x86.avx2.pshuf.b", part, (x - at).function("uadd.sat", 112))
            for at, part in parts.items()
        ),
    )


def look_up(index_type: str, entry_type: str) -> Kernel:
    """Both types are unsigned, since only their size matters. A unit of work is one element."""

    def body(start: Index, stop: Index, table: Buffer, x: Buffer, out: Buffer) -> None:
        takes_vectors = index_type == entry_type == "uint8" and BYTES_AT_ONCE > 1
        for width in widths(stop - start, (BYTES_AT_ONCE, 1) if takes_vectors else (1,)):
            if width == 1:
                with scalar_loop(start, stop) as at:
                    (out + at).store((table + as_index((x + at).load(1))).load(1))
            else:
                find = byte_finder(table)
                with covering(stop - start, width) as at:
                    (out + start + at).store(find((x + start + at).load(width)))

    return written_out(body, reads(entry_type), reads(index_type), writes(entry_type))
