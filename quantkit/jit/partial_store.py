"""Storing the first lanes of a vector, where the rest would fall on something else."""

from collections.abc import Sequence

from llvmlite import ir
from numba.core import cgutils

from quantkit.jit import memory
from quantkit.jit.control import Buffer, Index
from quantkit.jit.lanes import Lanes
from quantkit.jit.target import REGISTER_BYTES


def store_first(count: Index, vectors: Sequence[Lanes], targets: Sequence[Buffer]) -> None:
    """Writes the first `count` lanes of each vector to its target."""
    builder, model, pairs = count.builder, vectors[0], list(zip(vectors, targets, strict=True))
    if REGISTER_BYTES == 64:  # AVX-512 has masks for any type
        numbers = Lanes(builder, model.vector_type("int8")(list(range(model.count))), "int8")
        mask = numbers < count.in_lanes("int8", model.count)
        name = f"llvm.masked.store.v{model.count}i{8 * model.dtype.itemsize}.p0"
        for lanes, target in pairs:
            lanes.call(
                name, ir.VoidType(), lanes.value, target.pointer(count), cgutils.int32_t(1), mask.value
            )
        return
    with builder.if_else(count < model.count, likely=False) as (some, every):
        with every:
            for lanes, target in pairs:
                target.store(lanes)
        with some:
            spare = cgutils.alloca_once(builder, model.value.type)
            for lanes, target in pairs:
                memory.store(lanes, spare)
                _copy_short(spare, target.pointer(count), count * model.dtype.itemsize, lanes)


def _copy_short(source: object, target: object, size: Index, lanes: Lanes) -> None:
    """Fewer bytes than `lanes` has, a power of two at a time. A call to memcpy would spill every register."""
    builder, piece = size.builder, lanes.count * lanes.dtype.itemsize // 2
    start, end = (builder.bitcast(each, cgutils.voidptr_t) for each in (source, target))
    while piece:
        done = size // (2 * piece) * (2 * piece)
        with builder.if_then(done + (piece - 1) < size):
            part = memory.load(builder, builder.gep(start, [done.value]), "uint8", piece)
            memory.store(part, builder.gep(end, [done.value]))
        piece //= 2
