"""Kernels that only move bytes. `ops.copying` works out their arguments."""

from collections.abc import Callable, Iterator
from functools import partial

from quantkit.jit.compiler import INTEGER, Kernel, reads, writes
from quantkit.jit.control import Buffer, Index, Variable, loop
from quantkit.jit.lanes import join
from quantkit.jit.target import REGISTER_BYTES
from quantkit.kernels.tensor.loops import (
    as_index,
    covering,
    divided,
    widths,
    written_out,
)

_RUN_WIDTHS = [width for width in (64, 32, 16, 8, 4, 2, 1) if width <= REGISTER_BYTES]
_SIDE = 16  # of a tile; `ops.copying.TILE` says the same

_Move = Callable[[Buffer, Buffer], None]


def _copy_run(source: Buffer, target: Buffer, length: Index, width: int) -> None:
    with covering(length, width) as at:
        (target + at).store((source + at).load(width))


def _strided(moves: Callable[[Index, Index], Iterator[_Move]]) -> Kernel:
    """A kernel that moves one piece at each point of a grid. A unit of work is a piece.

    `grid` has a size, a source stride and a target stride for each of `rank` axes, innermost first.
    `moves` is given the two numbers that describe a piece.
    """

    def body(
        start: Index,
        stop: Index,
        grid: Buffer,
        rank: Index,
        first: Index,
        second: Index,
        source: Buffer,
        source_start: Index,
        target: Buffer,
    ) -> None:
        length, source_step, target_step = grid[0], grid[1], grid[2]
        with loop(start // length, (stop + length - 1) // length) as row:
            rest, offsets = Variable(row.in_lanes("int64", 1)), Variable(row.in_lanes("int64", 2).like(0))
            with loop(3, rank * 3, 3) as axis:
                outer, position = divided(as_index(rest.get()), grid[axis])
                rest.set(outer.in_lanes("int64", 1))
                offsets.set(offsets.get() + position.in_lanes("int64", 2) * (grid + axis + 1).load(2))
            source_at, target_at = map(as_index, offsets.get().split(1))
            begin, end = start - start.at_most(row * length), length.at_most(stop - row * length)
            source_row, target_row = source + source_start + source_at, target + target_at
            for move in moves(first, second):
                with loop(begin, end) as column:
                    move(source_row + column * source_step, target_row + column * target_step)

    return written_out(body, reads("int64"), *[INTEGER] * 3, reads("uint8"), INTEGER, writes("uint8"))


def runs() -> Kernel:
    """A piece is consecutive bytes, as many as the first number says."""

    def moves(length: Index, _: Index) -> Iterator[_Move]:
        for width in widths(length, _RUN_WIDTHS):
            if width == 1:
                yield lambda source, target: target.store(source.load(1))
            else:
                yield partial(_copy_run, length=length, width=width)

    return _strided(moves)


def tiles(source_rows: int, target_rows: int) -> Kernel:
    """A piece is a small matrix of bytes to transpose. The numbers are the strides of its rows on each side.

    It is 16 x 16; or one side has 3 rows of 16 and the other 16 pixels of 3, with no gaps between them.
    """

    def moves(source_stride: Index, target_stride: Index) -> Iterator[_Move]:
        def move(source: Buffer, target: Buffer) -> None:
            if target_rows < _SIDE:
                pixels = source.load(_SIDE * target_rows)
                rows = [pixels.pick(range(row, pixels.count, target_rows)) for row in range(target_rows)]
            else:
                rows = [(source + source_stride * row).load(_SIDE) for row in range(source_rows)]
            if source_rows < _SIDE:
                order = [row * _SIDE + pixel for pixel in range(_SIDE) for row in range(source_rows)]
                target.store(join([*rows, rows[0]]).pick(order))
                return
            # Zipping the top half of the rows with the bottom half, four times over, transposes 16 x 16.
            zipped = [lane + side for lane in range(_SIDE) for side in (0, _SIDE)]
            for _ in range(4 if target_rows == _SIDE else 0):
                pairs = zip(rows[:8], rows[8:], strict=True)
                rows = [a.pick(half, b) for a, b in pairs for half in (zipped[:_SIDE], zipped[_SIDE:])]
            for index, row in enumerate(rows):
                (target + target_stride * index).store(row)

        yield move

    return _strided(moves)


def take() -> Kernel:
    """Copies runs of `length` bytes, picked by `indices` from each source block. A unit is one run."""

    def body(
        start: Index,
        stop: Index,
        indices: Buffer,
        count: Index,
        length: Index,
        block_size: Index,
        source: Buffer,
        target: Buffer,
    ) -> None:
        for width in widths(length, _RUN_WIDTHS):
            with loop(start // count, (stop + count - 1) // count) as block:
                first = block * count
                with loop(start - start.at_most(first), count.at_most(stop - first)) as at:
                    run = source + block * block_size + indices[at] * length
                    _copy_run(run, target + (first + at) * length, length, width)

    return written_out(body, reads("int64"), *[INTEGER] * 3, reads("uint8"), writes("uint8"))
