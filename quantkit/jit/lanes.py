"""Explicit SIMD vectors, for formulas that run inside a Numba intrinsic.

Numba widens integers to 64 bits, which defeats LLVM's own vectoriser. Arithmetic on `Lanes` keeps its
type, rounds after every step, and emits portable LLVM vector instructions as the kernel is built.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

_FLOAT_TYPES = {2: ir.HalfType(), 4: ir.FloatType(), 8: ir.DoubleType()}
_INT32 = ir.IntType(32)


def llvm_type(dtype: np.dtype[Any]) -> Any:
    if dtype.kind == "f":
        return _FLOAT_TYPES[dtype.itemsize]
    return ir.IntType(1 if dtype.kind == "b" else 8 * dtype.itemsize)


class Lanes:
    """A vector of one element type. Integers wrap; a Python number takes the other operand's type."""

    def __init__(self, builder: Any, value: Any, dtype: Any) -> None:
        self.builder, self.value, self.dtype = builder, value, np.dtype(dtype)
        self.count: int = value.type.count

    @classmethod
    def splat(cls, builder: Any, scalar: Any, dtype: Any, count: int) -> Lanes:
        single = builder.insert_element(ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, _INT32(0))
        return cls(builder, single, dtype).pick([0] * count)

    def first(self) -> Any:
        """Lane 0 as an LLVM scalar."""
        return self.builder.extract_element(self.value, _INT32(0))

    def vector_type(self, dtype: Any) -> Any:
        return ir.VectorType(llvm_type(np.dtype(dtype)), self.count)

    def like(self, other: Lanes | float) -> Lanes:
        """`other` as lanes of this type."""
        if isinstance(other, Lanes):
            assert other.dtype == self.dtype, f"{self.dtype} mixed with {other.dtype}"
            return other
        number = float(other) if self.dtype.kind == "f" else int(other)
        return self._same(self.value.type([number] * self.count))

    def _same(self, value: Any) -> Lanes:
        return Lanes(self.builder, value, self.dtype)

    def _instruction(self, other: Lanes | float, for_floats: str, for_integers: str) -> Lanes:
        emit = getattr(self.builder, for_floats if self.dtype.kind == "f" else for_integers)
        return self._same(emit(self.value, self.like(other).value))

    def __add__(self, other: Lanes | float) -> Lanes:
        return self._instruction(other, "fadd", "add")

    def __sub__(self, other: Lanes | float) -> Lanes:
        return self._instruction(other, "fsub", "sub")

    def __mul__(self, other: Lanes | float) -> Lanes:
        return self._instruction(other, "fmul", "mul")

    def __truediv__(self, other: Lanes | float) -> Lanes:
        return self._same(self.builder.fdiv(self.value, self.like(other).value))

    def __rsub__(self, other: float) -> Lanes:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Lanes:
        return self.like(other) / self

    def __neg__(self) -> Lanes:
        return self._same(self.builder.fneg(self.value)) if self.dtype.kind == "f" else 0 - self

    def __abs__(self) -> Lanes:
        return self.function("fabs") if self.dtype.kind == "f" else (self < 0).select(-self, self)

    def __and__(self, other: Lanes | int) -> Lanes:
        return self._same(self.builder.and_(self.value, self.like(other).value))

    def __or__(self, other: Lanes | int) -> Lanes:
        return self._same(self.builder.or_(self.value, self.like(other).value))

    def __xor__(self, other: Lanes | int) -> Lanes:
        return self._same(self.builder.xor(self.value, self.like(other).value))

    def __lshift__(self, other: Lanes | int) -> Lanes:
        return self._same(self.builder.shl(self.value, self.like(other).value))

    def __rshift__(self, other: Lanes | int) -> Lanes:
        shift = self.builder.ashr if self.dtype.kind == "i" else self.builder.lshr
        return self._same(shift(self.value, self.like(other).value))

    def _compare(self, operator: str, other: Lanes | float) -> Lanes:
        name = {"f": "fcmp_ordered", "i": "icmp_signed", "u": "icmp_unsigned"}[self.dtype.kind]
        compare = getattr(self.builder, name)
        return Lanes(self.builder, compare(operator, self.value, self.like(other).value), bool)

    def __lt__(self, other: Lanes | float) -> Lanes:
        return self._compare("<", other)

    def __gt__(self, other: Lanes | float) -> Lanes:
        return self._compare(">", other)

    def __ge__(self, other: Lanes | float) -> Lanes:
        return self._compare(">=", other)

    def equals(self, other: Lanes | float) -> Lanes:
        return self._compare("==", other)

    def is_nan(self) -> Lanes:
        return Lanes(self.builder, self.builder.fcmp_unordered("uno", self.value, self.value), bool)

    def select(self, if_true: Lanes | float, if_false: Lanes | float) -> Lanes:
        model = if_true if isinstance(if_true, Lanes) else if_false
        assert isinstance(model, Lanes)
        choices = model.like(if_true).value, model.like(if_false).value
        return Lanes(self.builder, self.builder.select(self.value, *choices), model.dtype)

    def at_most(self, limit: Lanes | float) -> Lanes:
        """The smaller of the two; `limit` if either is NaN."""
        return (self < limit).select(self, limit)

    def at_least(self, limit: Lanes | float) -> Lanes:
        """The larger of the two; `limit` if either is NaN."""
        return (self > limit).select(self, limit)

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        """Call an LLVM intrinsic by its full name, on LLVM values."""
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), arguments)

    def function(self, name: str, *others: Lanes | float) -> Lanes:
        """A portable intrinsic whose arguments and result share this type: "fma", "sqrt", "trunc"..."""
        suffix = f"v{self.count}{'f' if self.dtype.kind == 'f' else 'i'}{8 * self.dtype.itemsize}"
        arguments = [self.like(other).value for other in others]
        return self._same(self.call(f"llvm.{name}.{suffix}", self.value.type, self.value, *arguments))

    def fma(self, factor: Lanes | float, addend: Lanes | float) -> Lanes:
        """`self * factor + addend` with one rounding, on every CPU."""
        return self.function("fma", factor, addend)

    def with_sign_of(self, other: Lanes) -> Lanes:
        return self.function("copysign", other)

    def view(self, dtype: Any) -> Lanes:
        """The same bits as another type, in as many lanes as they fill."""
        count = self.count * self.dtype.itemsize // np.dtype(dtype).itemsize
        kind = ir.VectorType(llvm_type(np.dtype(dtype)), count)
        return Lanes(self.builder, self.builder.bitcast(self.value, kind), dtype)

    def astype(self, dtype: Any) -> Lanes:
        """C's conversion. A float must be within the range of an integer type."""
        source, target = self.dtype, np.dtype(dtype)
        if (source.kind == "f") != (target.kind == "f"):
            to_float = {"i": "sitofp", "u": "uitofp"}
            name = to_float.get(source.kind) or ("fptosi" if target.kind == "i" else "fptoui")
        elif source.itemsize == target.itemsize and source.kind != "b":
            return self.view(target)
        elif source.itemsize > target.itemsize:
            name = "fptrunc" if source.kind == "f" else "trunc"
        else:
            name = {"f": "fpext", "i": "sext"}.get(source.kind, "zext")
        return Lanes(self.builder, getattr(self.builder, name)(self.value, self.vector_type(target)), target)

    def pick(self, indices: Sequence[int], following: Lanes | None = None) -> Lanes:
        """The lanes at these indices, counting on into `following`."""
        mask = ir.VectorType(_INT32, len(indices))(list(indices))
        return self._same(self.builder.shuffle_vector(self.value, (following or self).value, mask))

    def split(self, count: int) -> list[Lanes]:
        return [self.pick(range(start, start + count)) for start in range(0, self.count, count)]


def join(parts: Sequence[Lanes]) -> Lanes:
    """A power-of-two number of equal vectors, end to end."""
    if len(parts) == 1:
        return parts[0]
    low, high = join(parts[: len(parts) // 2]), join(parts[len(parts) // 2 :])
    return low.pick(range(2 * low.count), high)


def branch(mask: Lanes, *, if_any: Callable[[], Lanes], if_none: Callable[[], Lanes]) -> Lanes:
    """Evaluates only one side for the whole vector. A set lane is expected to be rare."""
    builder, sides = mask.builder, []
    is_any = cgutils.is_not_null(builder, builder.bitcast(mask.value, ir.IntType(mask.count)))
    with builder.if_else(is_any, likely=False) as blocks:
        for block, side in zip(blocks, (if_any, if_none), strict=True):
            with block:
                sides.append((side(), builder.block))
    result = builder.phi(sides[0][0].value.type)
    for lanes, block in sides:
        result.add_incoming(lanes.value, block)
    return Lanes(builder, result, sides[0][0].dtype)
