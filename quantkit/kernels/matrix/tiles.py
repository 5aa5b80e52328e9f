"""The inner loops: the sums of a few pixels and one panel of channels, from their biases to stored codes."""

import numpy as np

from quantkit.jit import products
from quantkit.jit.control import Buffer, Index, Variable, loop
from quantkit.jit.lanes import Lanes, join
from quantkit.jit.partial_store import store_first
from quantkit.jit.target import REGISTER_BYTES, saturate
from quantkit.kernels.matrix import stages
from quantkit.kernels.matrix.layout import PANEL_FIELDS, Form, Geometry, Tables, depthwise_order

LANES = REGISTER_BYTES // 4
_PACKED_TOGETHER = 4  # registers of sums that make one register of 8-bit codes


def _tile_heights(form: Form) -> tuple[int, int]:
    """How many pixels fill the registers, and the fewest that are worth a tile, for what is left over."""
    fewest = _PACKED_TOGETHER // form.vectors
    if form.sums == "int64":
        return fewest, fewest
    registers = 16 if products.REGISTER_COUNT == 32 else 8 if form.depthwise else 12
    return min(registers // form.vectors, 8), fewest


def _interleaved(taps: list[Lanes]) -> list[Lanes]:
    """From one register a tap to registers in which each 32-bit lane has one channel of every tap."""

    def zipped(a: Lanes, b: Lanes) -> list[Lanes]:
        block = 16 // a.dtype.itemsize
        low = [at // block * block + at % block // 2 + at % 2 * a.count for at in range(a.count)]
        return [a.pick([at + half for at in low], b) for half in (0, block // 2)]

    if len(taps) == 2:
        return zipped(*taps)
    pairs = zip(zipped(*taps[:2]), zipped(*taps[2:]), strict=True)
    return [word.view(a.dtype) for a, b in pairs for word in zipped(a.view("int16"), b.view("int16"))]


class Panel:
    """Emits the code for one panel of channels and all the pixels of a band."""

    def __init__(
        self, form: Form, g: Geometry, tables: Tables, staged: Buffer, out: Buffer, panel: Index
    ) -> None:
        self._form, self._g, self._tables = form, g, tables
        self._depth = 4 // np.dtype(form.staged).itemsize  # products that one lane adds at a time
        offset, channel, self._channels = (tables.panels[panel * PANEL_FIELDS + field] for field in range(3))
        self._staged, self._out = staged + offset, out + channel
        self._steps = tables.taps.size // (self._depth if form.depthwise else 1)

        bias_rows = np.dtype(form.sums).itemsize // 4
        width, header = form.vectors * LANES, bias_rows + form.stage_rows
        start = tables.weights + panel * (self._steps + header) * width
        self._biases, self._weights = start, start + header * width
        self._formulas = [
            getattr(stages, form.stage)(
                *((start + row * width + vector * LANES).load(LANES) for row in range(bias_rows, header))
            )
            for vector in range(form.vectors)
        ]

    def fill(self, pixels: Index) -> None:
        most, fewest = _tile_heights(self._form)
        in_tall_tiles = pixels // most * most if most > fewest else pixels * 0
        if most > fewest:
            with loop(0, in_tall_tiles, most) as first:
                self._tile([first + row for row in range(most)])
        with loop(in_tall_tiles, pixels, fewest) as first:
            self._tile([(first + row).at_most(pixels - 1) for row in range(fewest)])

    def _tile(self, pixels: list[Index]) -> None:
        form, taps = self._form, self._tables.taps
        words = np.dtype(form.sums).itemsize // 4 * LANES
        biases = [(self._biases + vector * words).load(LANES, form.sums) for vector in range(form.vectors)]
        sums = [[Variable(bias) for bias in biases] for _ in pixels]
        rows = [self._staged + self._tables.pixels[pixel] for pixel in pixels]
        with loop(0, self._steps) as step:
            weights = self._weights + step * (form.vectors * LANES)
            factors = [(weights + vector * LANES).load(LANES) for vector in range(form.vectors)]
            count = self._depth if form.depthwise else 1
            offsets = [taps[step * count + tap] for tap in range(count)]
            for row, totals in zip(rows, sums, strict=True):
                for total, x, factor in zip(totals, self._inputs(row, offsets), factors, strict=True):
                    total.set(self._added(total.get(), x, factor))
        together = _PACKED_TOGETHER // form.vectors
        for first in range(0, len(pixels), together):
            self._store(pixels[first : first + together], sums[first : first + together])

    def _inputs(self, row: Buffer, offsets: list[Index]) -> list[Lanes]:
        """What each register of weights is multiplied by."""
        if self._form.depthwise:
            return _interleaved([(row + offset).load(self._depth * LANES) for offset in offsets])
        word = (row + offsets[0]).load(1, "int32")
        return [word.pick([0] * LANES).view(self._form.staged)] * self._form.vectors

    def _added(self, sums: Lanes, x: Lanes, weights: Lanes) -> Lanes:
        if self._depth == 4:
            return products.add_byte_products(sums, x, weights.view("int8"))
        if sums.dtype == np.int32:
            return products.add_pair_products(sums, x, weights.view("int16"))
        return sums + products.add_pair_products(weights.like(0), x, weights.view("int16")).astype("int64")

    def _store(self, pixels: list[Index], sums: list[list[Variable]]) -> None:
        form, g = self._form, self._g
        values = join(
            [formula(total.get()) for row in sums for formula, total in zip(self._formulas, row, strict=True)]
        )
        codes = saturate(values, form.result, g.zero_point.in_lanes("int32", values.count))
        codes = codes.at_least(g.lowest.in_lanes(form.result, codes.count))
        codes = codes.at_most(g.highest.in_lanes(form.result, codes.count))
        width = form.vectors * LANES
        if form.depthwise:
            order = np.argsort(depthwise_order(LANES, form.vectors))
            codes = codes.pick([first + int(at) for first in range(0, codes.count, width) for at in order])
        targets = [self._out + pixel * g.out_channels for pixel in pixels]
        store_first(self._channels, codes.split(width), targets)
