"""The matrix kernel's outer loop. A unit of work is one panel of channels for one band of output rows."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from quantkit.jit import products
from quantkit.jit.compiler import INTEGER, Kernel, reads, writes
from quantkit.jit.control import unpacked
from quantkit.kernels.matrix.layout import PANEL_FIELDS, Form, Geometry, Tables
from quantkit.kernels.matrix.staging import stage_band
from quantkit.kernels.matrix.tiles import LANES, Panel


def multiply(form: Form) -> Kernel:
    @intrinsic
    def fill_panel(
        _: Any, g: Any, tables: Any, staged: Any, out: Any, at: Any, panel: Any, pixels: Any
    ) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            g, tables, staged, out, at, panel, pixels = unpacked(context, builder, signature, arguments)
            Panel(form, g, tables, staged, out + at, panel).fill(pixels)

        return types.void(g, tables, staged, out, INTEGER, INTEGER, INTEGER), emit

    def loop(start: int, stop: int, g: Any, tables: Any, staged: Any, out: Any, source: Any) -> int:
        panels, bands = (
            tables.panels.size // PANEL_FIELDS,
            (g.out_height + g.band_height - 1) // g.band_height,
        )
        while start < stop:
            band, first = start // panels, start % panels
            image, top = band // bands, band % bands * g.band_height
            rows, last = min(g.band_height, g.out_height - top), min(panels, first + stop - start)
            stage_band(staged, source, image, top * g.stride - g.pad_top, (rows - 1) * g.stride + g.span, g)
            at = (image * g.out_height + top) * g.out_width * g.out_channels
            for panel in range(first, last):
                fill_panel(g, tables, staged, out, at, panel, rows * g.out_width)
            start += last - first
        return 0

    geometry = types.NamedUniTuple(INTEGER, len(Geometry._fields), Geometry)
    tables = types.NamedUniTuple(reads("int32"), len(Tables._fields), Tables)
    buffers = writes(form.staged), writes(form.result), reads(form.source)
    return Kernel(loop, (INTEGER, INTEGER, geometry, tables, *buffers))


def describe_target() -> Kernel:
    """Writes what `packing.Target` holds. Asking a stored kernel spares the caller an import of Numba."""
    has_byte_dot, is_signed = int(products.HAS_BYTE_DOT), int(products.BYTE_DOT_INPUT == "int8")

    def describe(out: Any) -> int:
        out[0], out[1], out[2] = LANES, has_byte_dot, is_signed
        return 0

    return Kernel(describe, (writes("int64"),))
