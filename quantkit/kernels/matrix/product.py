"""The matrix kernel's outer loop. A unit of work is one panel of channels for one band of output rows."""

from numba import types

from quantkit.jit import products
from quantkit.jit.compiler import INTEGER, Emitted, Kernel, reads, writes
from quantkit.jit.control import Buffer, Code, Index, loop
from quantkit.kernels.matrix.layout import PANEL_FIELDS, Form, Geometry, Tables
from quantkit.kernels.matrix.staging import stage_band
from quantkit.kernels.matrix.tiles import LANES, Panel


def multiply(form: Form) -> Kernel:
    def emit(
        code: Code,
        start: Index,
        stop: Index,
        g: Geometry,
        tables: Tables,
        staged: Buffer,
        out: Buffer,
        source: Buffer,
    ) -> None:
        panels = tables.panels.size // PANEL_FIELDS
        bands = (g.out_height + g.band_height - 1) // g.band_height
        unit = code.counter(start)
        with code.repeat_while(lambda: unit < stop):
            band, first = unit // panels, unit % panels
            image, top = band // bands, band % bands * g.band_height
            rows, last = g.band_height.at_most(g.out_height - top), panels.at_most(first + stop - unit)
            stage_band(
                code, staged, source, image, top * g.stride - g.pad_top, (rows - 1) * g.stride + g.span, g
            )
            at = (image * g.out_height + top) * g.out_width * g.out_channels
            with loop(first, last) as panel:
                Panel(form, g, tables, staged, out + at, panel).fill(rows * g.out_width)
            unit.add(last - first)

    geometry = types.NamedUniTuple(INTEGER, len(Geometry._fields), Geometry)
    tables = types.NamedUniTuple(reads("int32"), len(Tables._fields), Tables)
    buffers = writes(form.staged), writes(form.result), reads(form.source)
    return Kernel(Emitted(emit), (INTEGER, INTEGER, geometry, tables, *buffers))


def describe_target() -> Kernel:
    """Writes what `packing.Target` holds. Asking a stored kernel spares the caller an import of Numba."""
    has_byte_dot, is_signed = int(products.HAS_BYTE_DOT), int(products.BYTE_DOT_INPUT == "int8")

    def emit(code: Code, out: Buffer) -> None:
        for place, fact in enumerate((LANES, has_byte_dot, is_signed)):
            (out + place).store(code.counter(fact).in_lanes("int64", 1))

    return Kernel(Emitted(emit), (writes("int64"),))
