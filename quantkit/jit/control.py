"""Indices, buffers, variables and control flow, for kernels that are written on `Lanes`.

The Python in such a kernel runs once, while the kernel is built. So a Python `if` or `for` chooses what code
there is, whereas `loop`, `Code.when` and `Code.repeat_while` are decided each time that code runs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from quantkit.jit import memory
from quantkit.jit.lanes import Lanes, llvm_type


class Index:
    """A 64-bit integer that is known when the kernel runs. Comparing two gives a condition, for `Code`."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self._value = builder, value

    @property
    def value(self) -> Any:
        return self._value

    def _with(self, instruction: str, other: Index | int) -> Index:
        return Index(self.builder, getattr(self.builder, instruction)(self.value, _raw(other)))

    def __add__(self, other: Index | int) -> Index:
        return self._with("add", other)

    def __sub__(self, other: Index | int) -> Index:
        return self._with("sub", other)

    def __mul__(self, other: Index | int) -> Index:
        return self._with("mul", other)

    def __floordiv__(self, other: Index | int) -> Index:
        """Of numbers that are not negative."""
        return self._with("udiv", other)

    def __mod__(self, other: Index | int) -> Index:
        """Of numbers that are not negative."""
        return self._with("urem", other)

    def __lt__(self, other: Index | int) -> Any:
        return self.builder.icmp_signed("<", self.value, _raw(other))

    def __le__(self, other: Index | int) -> Any:
        return self.builder.icmp_signed("<=", self.value, _raw(other))

    def __gt__(self, other: Index | int) -> Any:
        return self.builder.icmp_signed(">", self.value, _raw(other))

    def __ge__(self, other: Index | int) -> Any:
        return self.builder.icmp_signed(">=", self.value, _raw(other))

    def equals(self, other: Index | int) -> Any:
        return self.builder.icmp_signed("==", self.value, _raw(other))

    def times_fraction(self, numerator: Index) -> Index:
        """`self * numerator // 2**64`, both taken as unsigned. It stands in for a slow division."""
        builder, wide = self.builder, ir.IntType(128)
        product = builder.mul(builder.zext(self.value, wide), builder.zext(numerator.value, wide))
        return Index(builder, builder.trunc(builder.lshr(product, wide(64)), cgutils.intp_t))

    def at_most(self, limit: Index | int) -> Index:
        return Index(self.builder, self.builder.select(self < limit, self.value, _raw(limit)))

    def in_lanes(self, dtype: str, count: int) -> Lanes:
        """Its low bits in every lane."""
        return Lanes.splat(
            self.builder, self.builder.trunc(self.value, llvm_type(np.dtype(dtype))), dtype, count
        )


class Counter(Index):
    """An index that changes. Each use reads what it holds at that point."""

    def __init__(self, builder: Any, first: Index | int) -> None:
        super().__init__(builder, cgutils.alloca_once(builder, cgutils.intp_t))
        self.set(first)

    @property
    def value(self) -> Any:
        return self.builder.load(self._value)

    def set(self, value: Index | int) -> None:
        self.builder.store(_raw(value), self._value)

    def add(self, amount: Index | int) -> None:
        self.set(self + amount)


def _raw(index: Index | int) -> Any:
    return index.value if isinstance(index, Index) else cgutils.intp_t(index)


class Buffer:
    """A kernel's array, from some element on. Every access obeys NUMBA_BOUNDSCHECK."""

    def __init__(self, context: Any, dtype: str, data: Any, start: Index, size: Index) -> None:
        self.context, self.builder, self.dtype = context, size.builder, np.dtype(dtype)
        self._data, self._start, self.size = data, start, size

    @classmethod
    def of(cls, context: Any, builder: Any, kind: Any, array: Any) -> Buffer:
        fields = context.make_array(kind)(context, builder, array)
        return cls(
            context, kind.dtype.name, fields.data, Index(builder, _raw(0)), Index(builder, fields.nitems)
        )

    def __add__(self, offset: Index | int) -> Buffer:
        data = self.builder.gep(self._data, [_raw(offset)])
        return Buffer(self.context, self.dtype.name, data, self._start + offset, self.size)

    @property
    def address(self) -> Index:
        return Index(self.builder, self.builder.ptrtoint(self._data, cgutils.intp_t))

    @property
    def unchecked_pointer(self) -> Any:
        return self._data

    def pointer(self, count: Index | int) -> Any:
        """For an access to the first `count` elements."""
        if self.context.enable_boundscheck:
            for index in self._start, self._start + count - 1:
                cgutils.do_boundscheck(self.context, self.builder, index.value, self.size.value)
        return self._data

    def __getitem__(self, at: Index | int) -> Index:
        value = self.builder.load((self + at).pointer(1))
        return Index(self.builder, self.builder.sext(value, cgutils.intp_t))

    def load(self, count: int, dtype: str | None = None) -> Lanes:
        """`count` lanes of `dtype`, which may be wider than the buffer's own type."""
        wanted = np.dtype(dtype or self.dtype)
        pointer = self.pointer(count * wanted.itemsize // self.dtype.itemsize)
        return memory.load(self.builder, pointer, wanted.name, count)

    def store(self, lanes: Lanes) -> None:
        memory.store(lanes, self.pointer(lanes.count))


class Variable:
    """Lanes that a loop changes. LLVM keeps them in a register."""

    def __init__(self, initial: Lanes) -> None:
        self._builder, self._dtype = initial.builder, initial.dtype
        self._slot = cgutils.alloca_once(initial.builder, initial.value.type)
        self.set(initial)

    def get(self) -> Lanes:
        return Lanes(self._builder, self._builder.load(self._slot), self._dtype)

    def set(self, lanes: Lanes) -> None:
        self._builder.store(lanes.value, self._slot)


@contextmanager
def loop(start: Index | int, stop: Index, step: int = 1) -> Iterator[Index]:
    """Emits the `with` block as the body of a loop over `range(start, stop, step)`."""
    builder = stop.builder
    with cgutils.for_range_slice(builder, _raw(start), stop.value, _raw(step)) as (index, _):
        yield Index(builder, index)
        last_block = builder.block
    # Unrolling would multiply the time to compile, and these bodies already fill the registers.
    rolled = builder.module.add_metadata(["llvm.loop.unroll.disable"])
    identity = builder.module.add_metadata([f"loop {len(builder.module.metadata)}"])
    identity.operands = (identity, rolled)
    last_block.terminator.set_metadata("llvm.loop", identity)


class Code:
    """The body of an `Emitted` kernel. It returns 0 if it reaches its end."""

    def __init__(self, context: Any, builder: Any) -> None:
        self._context, self.builder = context, builder

    def argument(self, kind: Any, words: Iterator[Any]) -> Any:
        """A `Buffer`, an `Index` or a named tuple of those, from as many words as the Numba type takes."""
        builder = self.builder
        if isinstance(kind, types.BaseNamedTuple):
            return kind.instance_class(*(self.argument(member, words) for member in kind))
        if not isinstance(kind, types.Array):
            return Index(builder, next(words))
        dtype = np.dtype(kind.dtype.name)
        data = builder.inttoptr(next(words), llvm_type(dtype).as_pointer())
        size = Index(builder, next(words)) // dtype.itemsize
        return Buffer(self._context, dtype.name, data, Index(builder, _raw(0)), size)

    def counter(self, first: Index | int = 0) -> Counter:
        return Counter(self.builder, first)

    def all(self, *conditions: Any) -> Any:
        return reduce(self.builder.and_, conditions)

    def select(self, condition: Any, if_true: Index | int, if_false: Index | int) -> Index:
        return Index(self.builder, self.builder.select(condition, _raw(if_true), _raw(if_false)))

    def when(self, *conditions: Any) -> Any:
        """A `with` block that runs only if all the conditions hold."""
        return self.builder.if_then(self.all(*conditions))

    def either(self, *conditions: Any) -> Any:
        """Gives two `with` blocks: one that runs if all the conditions hold, and one that runs if not."""
        return self.builder.if_else(self.all(*conditions))

    @contextmanager
    def repeat_while(self, condition: Callable[[], Any]) -> Iterator[None]:
        """A `with` block that runs for as long as the condition holds."""
        builder = self.builder
        test, body, after = (builder.append_basic_block(name) for name in ("test", "body", "after"))
        builder.branch(test)
        builder.position_at_end(test)
        builder.cbranch(condition(), body, after)
        builder.position_at_end(body)
        yield
        builder.branch(test)
        builder.position_at_end(after)

    def leave(self, result: Index | int) -> None:
        self._context.call_conv.return_value(self.builder, _raw(result))


def unpacked(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """An intrinsic's arguments, each as a `Buffer`, an `Index`, or a tuple of those."""

    def wrapped(kind: Any, value: Any) -> Any:
        if isinstance(kind, types.BaseTuple):
            members = tuple(map(wrapped, kind, cgutils.unpack_tuple(builder, value)))
            return kind.instance_class(*members) if isinstance(kind, types.BaseNamedTuple) else members
        return Buffer.of(context, builder, kind, value) if hasattr(kind, "ndim") else Index(builder, value)

    return list(map(wrapped, signature.args, arguments))
