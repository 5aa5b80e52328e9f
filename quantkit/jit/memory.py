"""Loads and stores of `Lanes`, at any alignment."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from quantkit.jit.lanes import Lanes, llvm_type
from quantkit.jit.target import REGISTER_BYTES
from quantkit.jit.threads import CACHE_LINE

PREFETCH_BYTES = 2048


def load(builder: Any, pointer: Any, dtype: str, count: int) -> Lanes:
    kind = ir.VectorType(llvm_type(np.dtype(dtype)), count)
    return Lanes(builder, builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1), dtype)


def load_fixed(builder: Any, pointer: Any, dtype: str, count: int) -> Lanes:
    """One value that the kernel never changes, in every lane."""
    scalar = builder.load(pointer, align=1)
    # LLVM must be told that stores to the output cannot change it before it will hoist the load.
    scalar.set_metadata("invariant.load", builder.module.add_metadata([]))
    return Lanes.splat(builder, scalar, dtype, count)


def gather_bytes(table: Any, indices: Lanes) -> Lanes:
    """The uint8 at each index of a table."""
    builder = indices.builder
    table, found = builder.bitcast(table, cgutils.voidptr_t), indices.vector_type("uint8")(ir.Undefined)
    for lane in map(cgutils.int32_t, range(indices.count)):
        entry = builder.load(builder.gep(table, [builder.extract_element(indices.value, lane)]))
        found = builder.insert_element(found, entry, lane)
    return Lanes(builder, found, "uint8")


def store(lanes: Lanes, pointer: Any, align: int = 1) -> Any:
    builder = lanes.builder
    return builder.store(lanes.value, builder.bitcast(pointer, lanes.value.type.as_pointer()), align=align)


def store_past_cache(lanes: Lanes, pointer: Any) -> None:
    """Where it is aligned, write without first reading the cache line from memory."""
    builder = lanes.builder
    misalignment = builder.and_(builder.ptrtoint(pointer, cgutils.intp_t), cgutils.intp_t(REGISTER_BYTES - 1))
    with builder.if_else(cgutils.is_null(builder, misalignment), likely=True) as (aligned, unaligned):
        with aligned:
            hint = builder.module.add_metadata([cgutils.int32_t(1)])
            # LLVM drops the hint from a store of float16, so it must not see what the bits were.
            bits = lanes.view("float32").function("arithmetic.fence")
            store(bits, pointer, REGISTER_BYTES).set_metadata("nontemporal", hint)
        with unaligned:
            # Fences for the compiler only, which would otherwise merge both stores into a plain one.
            builder.fence("seq_cst", "singlethread")
            store(lanes, pointer)
            builder.fence("seq_cst", "singlethread")


def prefetch(builder: Any, pointer: Any, size: int, ahead_by: int = PREFETCH_BYTES) -> None:
    """Ask for the `size` bytes that lie some way ahead of `pointer`. Any address is harmless."""
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    read, keep, data = (cgutils.int32_t(flag) for flag in (0, 3, 1))
    for offset in range(ahead_by, ahead_by + size, CACHE_LINE):
        ahead = builder.gep(builder.bitcast(pointer, cgutils.voidptr_t), [cgutils.intp_t(offset)])
        builder.call(function, [ahead, read, keep, data])
