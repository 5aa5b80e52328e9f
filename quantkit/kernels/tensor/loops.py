"""What these kernels add to `jit.control`: vectors that cover any length, and a kernel that is all `Lanes`.

The Python in them runs once, while the kernel is built. So a Python `for` is unrolled, and a `with loop(...)`
is a loop in the machine code.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from numba.core import cgutils

from quantkit.jit.compiler import INTEGER, Emitted, Kernel
from quantkit.jit.control import Index, loop
from quantkit.jit.lanes import Lanes


def as_index(lanes: Lanes) -> Index:
    """The first lane."""
    return Index(lanes.builder, lanes.astype("int64").first())


def spread(lanes: Lanes, count: int) -> Lanes:
    """The first lane, `count` times."""
    return lanes.pick([0] * count)


def divided(index: Index, size: Index) -> tuple[Index, Index]:
    """Python's `divmod`."""
    quotient = index // size
    return quotient, index - quotient * size


@contextmanager
def scalar_loop(start: Index, stop: Index) -> Iterator[Index]:
    """A `loop` of so few instructions that LLVM should unroll it."""
    with cgutils.for_range_slice(stop.builder, start.value, stop.value, cgutils.intp_t(1)) as (index, _):
        yield Index(stop.builder, index)


def widths(length: Index, choices: Sequence[int]) -> Iterator[int]:
    """Branches to the widest of `choices` that fits in `length`. The narrowest must always fit."""
    *others, widest = sorted(set(choices))
    if not others:
        yield widest
        return
    with length.builder.if_else(length < widest) as (is_shorter, fits):
        with is_shorter:
            yield from widths(length, others)
        with fits:
            yield widest


@contextmanager
def covering(length: Index, width: int) -> Iterator[Index]:
    """A loop over the starts of vectors that cover `length >= width`. The last overlaps the one before."""
    with loop(0, length, width) as at:
        yield at.at_most(length - width)


def written_out(body: Callable[..., None], *kinds: Any) -> Kernel:
    """The kernel that `body(start, stop, *arguments)` emits. It gets a `Buffer`, or an `Index`, for each."""
    return Kernel(Emitted(lambda _code, *arguments: body(*arguments)), (INTEGER, INTEGER, *kinds))
