"""Copies a band of input rows into scratch memory, padded, and in the type that the CPU multiplies.

Every copy writes whole registers, and so runs past its end. Copies go in rising order, which mends that.
"""

from quantkit.jit.control import Buffer, Code, Index, loop
from quantkit.jit.target import REGISTER_BYTES
from quantkit.kernels.matrix.layout import Geometry


def _copy(staged: Buffer, source: Buffer, start: Index, count: Index, flip: Index) -> None:
    def copy(first: Index | int, last: Index, lanes: int) -> None:
        with loop(first, last, lanes) as at:
            bits = (source + start + at).load(lanes) ^ flip.in_lanes(source.dtype.name, lanes)
            (staged + at).store(bits.astype(staged.dtype))

    # Whole registers as far as the input has them, and its last few elements one at a time.
    lanes = REGISTER_BYTES // staged.dtype.itemsize
    in_registers = count.at_most((source.size - start) // lanes * lanes)
    copy(0, in_registers, lanes)
    copy(in_registers, count, 1)


def _fill(staged: Buffer, count: Index, value: Index) -> None:
    lanes = REGISTER_BYTES // staged.dtype.itemsize
    with loop(0, count, lanes) as at:
        (staged + at).store(value.in_lanes(staged.dtype.name, lanes))


def _stage_row(code: Code, staged: Buffer, size: Index, source: Buffer, start: Index, g: Geometry) -> None:
    """One row of the image, which starts at `start` in the source and takes `size` elements when staged."""
    with code.either(g.planes.equals(1)) as (in_order, in_planes):
        with in_order:
            left = (g.pad_left * g.channels).at_most(size)
            inside = (g.width * g.channels).at_most(size - left)
            _fill(staged, left, g.padding)
            _copy(staged + left, source, start, inside, g.flip)
            _fill(staged + left + inside, size - left - inside, g.padding)
        with in_planes, loop(0, g.planes) as plane, loop(0, g.plane_width) as column:
            x = column * g.planes + plane - g.pad_left
            pixel = staged + (plane * g.plane_width + column) * g.channels
            with code.either(x >= 0, x < g.width) as (in_image, in_padding):
                with in_image:
                    _copy(pixel, source, start + x * g.channels, g.channels, g.flip)
                with in_padding:
                    _fill(pixel, g.channels, g.padding)


def stage_band(
    code: Code, staged: Buffer, source: Buffer, image: Index, top: Index, rows: Index, g: Geometry
) -> None:
    """Stages `rows` rows of an image, from row `top`, which is negative in the padding."""
    row_size, staged_size = g.width * g.channels, g.planes * g.plane_width * g.channels
    start = (image * g.height + top) * row_size
    has_same_rows = code.all(g.planes.equals(1), g.pad_left.equals(0), staged_size.equals(row_size))
    with code.either(has_same_rows, top >= 0, top + rows <= g.height) as (at_once, by_rows):
        with at_once:
            _copy(staged, source, start, rows * row_size, g.flip)
        with by_rows, loop(0, rows) as row:
            target = staged + row * staged_size
            with code.either(top + row >= 0, top + row < g.height) as (in_image, in_padding):
                with in_image:
                    _stage_row(code, target, staged_size, source, start + row * row_size, g)
                with in_padding:
                    _fill(target, staged_size, g.padding)
