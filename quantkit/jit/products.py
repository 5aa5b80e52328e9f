"""The multiplying instructions of matrix kernels: VNNI, AVX2 and Arm's dot product.

Each has a portable twin that gives the same bits, and is used on every other CPU.
"""

from collections.abc import Callable

import llvmlite.binding as llvm
from numba.core.registry import cpu_target

from quantkit.jit.lanes import Lanes
from quantkit.jit.target import FEATURES, IS_ARM, IS_X86, REGISTER_BYTES

_SUM_OF_BYTE_PRODUCTS = """
define i32 @probe(<16 x i8> %a, <16 x i8> %b) {
  %x = sext <16 x i8> %a to <16 x i32>
  %y = sext <16 x i8> %b to <16 x i32>
  %products = mul <16 x i32> %x, %y
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %products)
  ret i32 %sum
}
declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)
"""


def _target_has_sdot() -> bool:
    """LLVM knows this from the CPU's name and does not list it as a feature, so see whether it uses it."""
    triple, cpu, features = cpu_target.target_context.codegen().magic_tuple()
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu, features)
    return "sdot" in machine.emit_assembly(llvm.parse_assembly(_SUM_OF_BYTE_PRODUCTS))


_HAS_VNNI = IS_X86 and {64: "avx512vnni", 32: "avxvnni"}.get(REGISTER_BYTES) in FEATURES
_HAS_ARM_DOT = IS_ARM and _target_has_sdot()

HAS_BYTE_DOT = _HAS_VNNI or _HAS_ARM_DOT
#: What `add_byte_products` takes with int8 weights.
BYTE_DOT_INPUT = "int8" if IS_ARM else "uint8"
REGISTER_COUNT = 32 if IS_ARM or REGISTER_BYTES == 64 else 16


def add_products_portably(sums: Lanes, x: Lanes, weights: Lanes) -> Lanes:
    """Adds to each int32 lane the products of the narrower elements that lie in it."""
    depth, products = x.count // sums.count, x.astype("int32") * weights.astype("int32")
    for first in range(depth):
        sums = sums + products.pick(range(first, x.count, depth))
    return sums


def _instruction(name: str, sums: Lanes, *operands: Lanes) -> Lanes:
    return Lanes(sums.builder, sums.call(name, sums.value.type, *(each.value for each in operands)), "int32")


def add_byte_products(sums: Lanes, x: Lanes, weights: Lanes) -> Lanes:
    """`add_products_portably` for one register of bytes."""
    if _HAS_VNNI:
        return _instruction(f"llvm.x86.avx512.vpdpbusd.{8 * REGISTER_BYTES}", sums, sums, x, weights)
    if _HAS_ARM_DOT:
        return _instruction("llvm.aarch64.neon.sdot.v4i32.v16i8", sums, sums, x, weights)
    return add_products_portably(sums, x, weights)


def add_pair_products(sums: Lanes, x: Lanes, weights: Lanes) -> Lanes:
    """`add_products_portably` for one register of int16."""
    if _HAS_VNNI:
        return _instruction(f"llvm.x86.avx512.vpdpwssd.{8 * REGISTER_BYTES}", sums, sums, x, weights)
    if IS_X86:
        name = {64: "avx512.pmaddw.d.512", 32: "avx2.pmadd.wd", 16: "sse2.pmadd.wd"}[REGISTER_BYTES]
        return sums + _instruction(f"llvm.x86.{name}", sums, x, weights)
    return add_products_portably(sums, x, weights)


def high_half(multiplier: Lanes, addend: Lanes, if_negative: int = 0) -> Callable[[Lanes], Lanes]:
    """The function `x -> (x * multiplier + addend) >> 32` on int32 lanes, with an int64 `addend`.

    A negative product also gets `if_negative`. What does not depend on `x` is computed here, once.
    """

    def added(product: Lanes, addend: Lanes) -> Lanes:
        return product + ((product < 0).select(addend + if_negative, addend) if if_negative else addend)

    if not IS_X86 or multiplier.count == 1:
        wide = multiplier.astype("int64")
        return lambda x: (added(x.astype("int64") * wide, addend) >> 32).astype("int32")

    # x86 multiplies every second lane to 64 bits, so even and odd lanes take one instruction each.
    count = multiplier.count

    def alternate(x: Lanes, first: int) -> Lanes:
        return (x.pick([lane | first for lane in range(count)]).view("int64") << 32) >> 32

    halves = [(alternate(multiplier, first), addend.pick(range(first, count, 2))) for first in (0, 1)]

    def apply(x: Lanes) -> Lanes:
        even, odd = (
            added(alternate(x, first) * factor, bias).view("int32")
            for first, (factor, bias) in enumerate(halves)
        )
        return even.pick([count + lane if lane % 2 else lane + 1 for lane in range(count)], odd)

    return apply
