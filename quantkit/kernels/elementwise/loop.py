"""The one loop behind every element-wise kernel: vectors, tails and broadcasting.

`rows.py` lays the output out as rows, and the rows as planes. From one row of a plane to the next, each
operand moves by a stride of its own. Along a row it stays fixed, streams, or streams in runs.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from numba.core import cgutils

from quantkit.jit import memory
from quantkit.jit.compiler import INTEGER, Emitted, Kernel, reads, writes
from quantkit.jit.control import Buffer, Code, Index
from quantkit.jit.lanes import Lanes, join
from quantkit.jit.target import REGISTER_BYTES, shuffled
from quantkit.kernels.elementwise.rows import Access

WIDE = REGISTER_BYTES  # one register of 8-bit codes
NARROW = REGISTER_BYTES // 4  # one register of float32
_WORTH_ALIGNING = 8 * WIDE
# Where the geometry has these numbers. `Rows.geometry` describes it.
_LENGTH, _RUN, _RUN_RECIPROCAL, _DIMENSIONS = range(4)


class Constants:
    """A kernel's 32-bit constants, read in order, each in every lane."""

    def __init__(self, builder: Any, data: Any, count: int) -> None:
        self._builder, self._data, self._count, self._taken = builder, data, count, 0

    def take(self, count: int, dtype: str = "int32") -> list[Lanes]:
        indices = range(self._taken, self._taken + count)
        self._taken += count
        pointers = [self._builder.gep(self._data, [cgutils.intp_t(index)]) for index in indices]
        return [memory.load_fixed(self._builder, each, "int32", self._count).view(dtype) for each in pointers]

    def bytes_at(self, indices: Lanes) -> Lanes:
        """The constants as a table of bytes, looked up in every lane."""
        return memory.gather_bytes(self._data, indices)


def elementwise(formula: Callable[..., Lanes], result: str, dtypes: Sequence[str], access: Access) -> Kernel:
    """The kernel that fills its output with `formula(constants, *operands)`.

    A row's last vector covers again some of what the one before it did. That would be wrong if the output
    overlapped an input, so then the kernel does nothing and returns 1.
    """
    kinds = [reads(dtype) for dtype in dtypes]
    inputs, parameters = kinds[: access.inputs], kinds[access.inputs :]
    layout = reads("int64"), reads("int32")
    arguments = INTEGER, INTEGER, *layout, reads("int32"), *parameters, writes(result), *inputs
    return Kernel(Emitted(partial(_emit, formula, access)), arguments)


def _emit(formula: Callable[..., Lanes], access: Access, code: Code, *arguments: Any) -> None:
    start, stop, geometry, run_indices, constants, *buffers = arguments
    *parameters, out = buffers[: -access.inputs]
    inputs = buffers[-access.inputs :]
    for each in inputs:
        with code.when(out.address < (each + each.size).address, each.address < (out + out.size).address):
            code.leave(1)

    place = _Place(code, geometry, start, len(inputs + parameters))
    vectors = _Vectors(formula, access, place, constants, run_indices, inputs + parameters, out)
    with code.repeat_while(lambda: place.row_start < stop):
        with code.when(place.rows_left.equals(0)):
            place.enter_plane()
        if access.short_rows:
            _fill_short_rows(code, vectors, place, stop)
        _fill_row(code, vectors, place, place.length.at_most(stop - place.row_start))
        place.next_row()
    if access.bypasses_cache:
        # Stores that bypass the cache could otherwise arrive after another thread is told that we are done.
        code.builder.fence("seq_cst")


class _Place:
    """Where the loop is: a row and column of the output, and where that row starts in each operand."""

    def __init__(self, code: Code, geometry: Buffer, start: Index, operands: int) -> None:
        self._code, self._geometry = code, geometry
        self.length, self._rows_in_plane = geometry[_LENGTH], geometry[_DIMENSIONS]
        self.run, self.run_reciprocal = geometry[_RUN], geometry[_RUN_RECIPROCAL]
        self._row = code.counter(start // self.length)
        self.row_start = code.counter(self._row * self.length)
        self.column = code.counter(start - self.row_start)
        self.rows_left = code.counter(0)  # in this plane, counting the current row
        self.offsets = [code.counter() for _ in range(operands)]

    def enter_plane(self) -> None:
        """Work the offsets out afresh from the row's number. It takes a division for each dimension."""
        code, geometry = self._code, self._geometry
        self.rows_left.set(self._rows_in_plane - self._row % self._rows_in_plane)
        for offset in self.offsets:
            offset.set(0)
        outer, dimension = code.counter(self._row), code.counter(_DIMENSIONS)
        with code.repeat_while(lambda: dimension < geometry.size):
            size = geometry[dimension]
            self._move(dimension, steps=outer % size)
            outer.set(outer // size)
            dimension.add(1 + len(self.offsets))

    def next_row(self) -> None:
        self._row.add(1)
        self.row_start.add(self.length)
        self.column.set(0)
        self.rows_left.add(-1)
        self._move(_DIMENSIONS, steps=1)

    def _move(self, dimension: Index | int, steps: Index | int) -> None:
        for index, offset in enumerate(self.offsets):
            offset.add(self._geometry[dimension + 1 + index] * steps)


class _Vectors:
    """Loads the operands at the loop's place, applies the formula, and stores the result."""

    def __init__(
        self,
        formula: Callable[..., Lanes],
        access: Access,
        place: _Place,
        constants: Buffer,
        run_indices: Buffer,
        operands: Sequence[Buffer],
        out: Buffer,
    ) -> None:
        self._formula, self._access, self._place, self._builder = formula, access, place, out.builder
        self._constants, self._run_indices, self._operands, self._out = constants, run_indices, operands, out

    def fill(self, count: int) -> None:
        """Compute `count` elements, from the current column on."""
        operands = [self._load(index, count) for index in range(len(self._operands))]
        value = self._formula(Constants(self._builder, self._constants.unchecked_pointer, count), *operands)
        assert value.dtype == self._out.dtype
        target = (self._out + self._place.row_start + self._place.column).pointer(count)
        if count == WIDE and self._access.bypasses_cache:
            memory.store_past_cache(value, target)
            return
        if count == WIDE:
            memory.prefetch(self._builder, target, count * self._out.dtype.itemsize)
        memory.store(value, target)

    def _load(self, index: int, count: int) -> Lanes:
        row = self._operands[index] + self._place.offsets[index]
        if not self._access.streams[index]:
            return memory.load_fixed(self._builder, row.pointer(1), row.dtype.name, count)
        if index in self._access.in_runs:
            step = count if self._access.long_runs else min(count, NARROW)
            return join([self._load_runs(row, start, step) for start in range(0, count, step)])
        here = row + self._place.column
        if count == WIDE and index < self._access.inputs:
            # Parameters in runs compete with the input for memory, so it is asked for earlier.
            ahead_by = memory.PREFETCH_BYTES * (4 if self._access.in_runs else 1)
            memory.prefetch(self._builder, here.unchecked_pointer, count * row.dtype.itemsize, ahead_by)
        return here.load(count)

    def _load_runs(self, row: Buffer, start: int, count: int) -> Lanes:
        """`row[column // run]` for `count` columns: one plain load, then a shuffle for each register."""
        place = self._place
        column = place.column + start
        first = column.times_fraction(place.run_reciprocal)
        values = (row + first).load(min(count, NARROW))
        if count == 1:
            return values
        if count == WIDE:
            memory.prefetch(self._builder, (row + first).unchecked_pointer, 1, memory.PREFETCH_BYTES // 4)
        indices = self._run_indices + (column - first * place.run)
        return join([shuffled(values, (indices + lane).load(NARROW)) for lane in range(0, count, NARROW)])

    def past_cache_line(self) -> Index:
        """How many elements ago a cache line began, in whichever of the input and output has more bytes."""
        first, place, access = self._operands[0], self._place, self._access
        if (
            access.streams[0]
            and first.dtype.itemsize > self._out.dtype.itemsize
            and not access.bypasses_cache
        ):
            here = first + place.offsets[0] + place.column
        else:
            here = self._out + place.row_start + place.column
        size = here.dtype.itemsize
        return here.address // size % min(WIDE, memory.CACHE_LINE // size)


def _fill_short_rows(code: Code, vectors: _Vectors, place: _Place, stop: Index) -> None:
    """Whole rows of a plane, with none of `_fill_row`'s decisions. The last row is left to that."""
    column, last = place.column, place.length - WIDE
    with (
        code.when(column.equals(0), last >= 0),
        code.repeat_while(lambda: code.all(place.rows_left > 1, place.row_start + place.length < stop)),
    ):
        with code.repeat_while(lambda: column < last):
            vectors.fill(WIDE)
            column.add(WIDE)
        column.set(last)
        vectors.fill(WIDE)
        place.next_row()


def _fill_row(code: Code, vectors: _Vectors, place: _Place, end: Index) -> None:
    """From the current column up to `end`, with the widest vectors that fit."""
    column, count = place.column, end - place.column
    with code.when(count >= WIDE):
        _fill_with_wide_vectors(code, vectors, place, end)
    with code.when(count >= NARROW), code.repeat_while(lambda: column < end):
        column.set(column.at_most(end - NARROW))
        vectors.fill(NARROW)
        column.add(NARROW)
    with code.repeat_while(lambda: column < end):
        vectors.fill(1)
        column.add(1)


def _fill_with_wide_vectors(code: Code, vectors: _Vectors, place: _Place, end: Index) -> None:
    """Leaves at most one narrow vector undone. It makes up to three passes, which share one copy of the code.

    1. One vector, and then a step back to the start of a cache line, so that no later one straddles two.
    2. Every whole vector.
    3. One more that ends at `end`, and so covers some elements again.
    """
    column = place.column
    step_back = code.counter(code.select(end - column >= _WORTH_ALIGNING, vectors.past_cache_line(), 0))
    with code.repeat_while(lambda: end - column > NARROW):
        column.set(column.at_most(end - WIDE))
        last = code.select(step_back > 0, column, end - WIDE)
        with code.repeat_while(lambda: column <= last):
            vectors.fill(WIDE)
            column.add(WIDE)
        column.set(column - step_back)
        step_back.set(0)
