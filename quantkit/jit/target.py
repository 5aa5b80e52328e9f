"""What depends on the CPU: register width, and the x86 instructions that LLVM does not find alone.

Every function here has a portable form, and both forms give the same bits.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target

from quantkit.element_types import code_range
from quantkit.jit.lanes import Lanes, join

_triple, _, _features = cpu_target.target_context.codegen().magic_tuple()
IS_X86, IS_ARM = _triple.startswith("x86_64"), _triple.startswith(("aarch64", "arm64"))
FEATURES = {feature[1:] for feature in _features.split(",") if feature.startswith("+")}
_HAS_AVX = IS_X86 and "avx" in FEATURES
_HAS_AVX2 = _HAS_AVX and "avx2" in FEATURES

REGISTER_BYTES = 64 if _HAS_AVX2 and "avx512bw" in FEATURES else 32 if _HAS_AVX2 else 16
HAS_FMA = IS_ARM or (_HAS_AVX and "fma" in FEATURES)
HAS_FLOAT16 = IS_ARM or (_HAS_AVX and "f16c" in FEATURES)

# Floats up to this size convert to int32 safely, and it is past every 16-bit code from any zero point.
CONVERTIBLE = 2.0**18
_FLOATS_PER_REGISTER = REGISTER_BYTES // 4
_INT32 = ir.IntType(32)
# The control register's bits for flushing subnormals to zero and for directed rounding: FPCR's or MXCSR's.
_UNUSUAL_FLOAT_MODES = 0x03C8_0001 if IS_ARM else 0xE040


def _fills_x86_registers(lanes: Lanes, registers: int) -> bool:
    return IS_X86 and lanes.count % (registers * _FLOATS_PER_REGISTER) == 0


def _x86_convert(t: Lanes, nearest: bool) -> Lanes:
    name, result = "cvt" if nearest else "cvtt", t.vector_type("int32")
    if REGISTER_BYTES == 64:
        every_lane, current_mode = ir.IntType(16)(-1), _INT32(4)
        arguments = t.value, result(None), every_lane, current_mode
        value = t.call(f"llvm.x86.avx512.mask.{name}ps2dq.512", result, *arguments)
    else:
        name = f"avx.{name}.ps2dq.256" if REGISTER_BYTES == 32 else f"sse2.{name}ps2dq"
        value = t.call(f"llvm.x86.{name}", result, t.value)
    return Lanes(t.builder, value, "int32")


def _x86_pack(wide: Lanes, dtype: str) -> Lanes:
    """Saturate to half the width. Each pair of registers comes out interleaved, 128 bits at a time."""
    operation = {"int16": "packssdw", "int8": "packsswb", "uint8": "packuswb"}[dtype]
    name = {64: f"avx512.{operation}.512", 32: f"avx2.{operation}", 16: f"sse2.{operation}.128"}
    registers = wide.split(REGISTER_BYTES // wide.dtype.itemsize)
    result = ir.VectorType(ir.IntType(4 * wide.dtype.itemsize), 2 * registers[0].count)
    packed = [
        wide.call(f"llvm.x86.{name[REGISTER_BYTES]}", result, low.value, high.value)
        for low, high in zip(registers[::2], registers[1::2], strict=True)
    ]
    return join([Lanes(wide.builder, value, dtype) for value in packed])


def across_registers(combine: Callable[[Lanes, Lanes], Lanes], lanes: Lanes) -> Lanes:
    """One register, in which each position combines that position of every register of `lanes`."""
    return reduce(combine, lanes.split(min(lanes.count, REGISTER_BYTES // lanes.dtype.itemsize)))


def _packs_to_bytes(lanes: Lanes, dtype: str) -> bool:
    return dtype in ("int8", "uint8") and IS_X86 and lanes.count == REGISTER_BYTES


def _x86_pack_in_order(halves: Lanes, dtype: str) -> Lanes:
    """The second of two packs, and the shuffle that undoes the interleaving of both."""
    group = _FLOATS_PER_REGISTER
    order = [16 * (i % group // 4) + 4 * (i // group) + i % 4 for i in range(halves.count)]
    return _x86_pack(halves, dtype).pick(order)


def may_be_lowest(value: Lanes) -> Lanes:
    """A mask with some lane set if any int32 is -2**31, and perhaps if any is at or below -2**15."""
    if _packs_to_bytes(value, "int8"):  # `saturate` needs these halves anyway, and they are half the work
        return across_registers(Lanes.at_most, _x86_pack(value, "int16")).equals(-(2**15))
    return across_registers(Lanes.at_most, value).equals(-(2**31))


def saturate_high_half(value: Lanes, dtype: str) -> Lanes:
    """The int32 `value >> 16`, limited to an 8-bit type."""
    if not _packs_to_bytes(value, dtype):
        return saturate(value >> 16, dtype)
    # Packing both halves of each lane, and then dropping the low one, takes half as many shifts.
    pairs = _x86_pack(value.view("int16"), dtype).view("uint16" if dtype == "uint8" else "int16")
    return _x86_pack_in_order((pairs >> 8).view("int16"), dtype)


def saturate(value: Lanes, dtype: str, offset: Lanes | None = None) -> Lanes:
    """The int32 `value + offset`, limited to an 8- or 16-bit type. `offset` is within 9 or 17 bits."""
    if _packs_to_bytes(value, dtype):
        halves = _x86_pack(value, "int16")
        if offset is not None:
            halves = halves.function("sadd.sat", _x86_pack(offset, "int16"))
        return _x86_pack_in_order(halves, dtype)
    low, high = code_range(dtype)
    if offset is None:
        return value.at_least(low).at_most(high).astype(dtype)
    return (value.at_least(low - offset).at_most(high - offset) + offset).astype(dtype)


def high_product(a: Lanes, b: Lanes) -> Lanes:
    """The upper 16 bits of each product of two uint16."""
    if _HAS_AVX2 and 2 * a.count == REGISTER_BYTES:  # left to itself, LLVM widens both and packs again
        name = "llvm.x86.avx512.pmulhu.w.512" if REGISTER_BYTES == 64 else "llvm.x86.avx2.pmulhu.w"
        return Lanes(a.builder, a.call(name, a.value.type, a.value, b.value), "uint16")
    return (a.astype("uint32") * b.astype("uint32") >> 16).astype("uint16")


def to_int32(t: Lanes, *, nearest: bool) -> Lanes:
    """`t <= CONVERTIBLE` rounded to even or truncated. NaN and very negative values stay very negative."""
    if _fills_x86_registers(t, 1):
        # x86 gives -2**31 for all that it cannot convert, which saves a clamp.
        return join([_x86_convert(part, nearest) for part in t.split(_FLOATS_PER_REGISTER)])
    t = t.at_least(-CONVERTIBLE)
    if not nearest:
        return t.astype("int32")
    shifted = t + 1.5 * 2**23  # the sum has no fraction bits left, so it rounds
    return shifted.view("int32") - t.like(1.5 * 2**23).view("int32")


def nearest_int32(t: Lanes) -> Lanes:
    """`t` rounded to even. As on x86, NaN and all values beyond int32 give -2**31."""
    if _fills_x86_registers(t, 1):
        return to_int32(t, nearest=True)
    return (abs(t) < 2.0**31).select(t.function("rint"), -(2.0**31)).astype("int32")


def shuffled(values: Lanes, indices: Lanes) -> Lanes:
    """The lane of `values` at each of these int32 indices, which are known only when the kernel runs."""
    builder = values.builder
    if _HAS_AVX2 and values.count == _FLOATS_PER_REGISTER and values.dtype.itemsize == 4:
        name = "avx512.permvar.si.512" if REGISTER_BYTES == 64 else "avx2.permd"
        picked = values.call(
            f"llvm.x86.{name}", indices.value.type, values.view("int32").value, indices.value
        )
        return Lanes(builder, picked, "int32").view(values.dtype)
    picked = values.value
    for lane in map(_INT32, range(values.count)):
        value = builder.extract_element(values.value, builder.extract_element(indices.value, lane))
        picked = builder.insert_element(picked, value, lane)
    return Lanes(builder, picked, values.dtype)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _float_mode(builder: Any) -> Any:
    if IS_ARM:
        return _call(builder, "llvm.aarch64.get.fpcr", ir.IntType(64))
    slot = cgutils.alloca_once(builder, _INT32)
    _call(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), slot)
    return builder.load(slot)


def _set_float_mode(builder: Any, mode: Any) -> None:
    if IS_ARM:
        _call(builder, "llvm.aarch64.set.fpcr", ir.VoidType(), mode)
    else:
        _call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), cgutils.alloca_once_value(builder, mode))


@contextmanager
def ieee_float_mode(builder: Any) -> Iterator[None]:
    """Code that is emitted inside keeps subnormals and rounds to nearest, whatever the thread was set to.

    It must be a call that is never inlined, or LLVM may move arithmetic out of it.
    """
    if not (IS_X86 or IS_ARM):
        yield
        return
    mode = _float_mode(builder)
    unusual = builder.and_(mode, mode.type(_UNUSUAL_FLOAT_MODES))
    with builder.if_then(cgutils.is_not_null(builder, unusual), likely=False):
        _set_float_mode(builder, builder.xor(mode, unusual))
    yield
    with builder.if_then(cgutils.is_not_null(builder, unusual), likely=False):
        _set_float_mode(builder, mode)


def pause(builder: Any) -> None:
    """Tell the CPU that this loop only waits."""
    if IS_X86:
        _call(builder, "llvm.x86.sse2.pause", ir.VoidType())


def let_others_run(builder: Any) -> None:
    """Offer this core to another thread."""
    _call(builder, "SwitchToThread" if "windows" in _triple else "sched_yield", _INT32)
