"""Arranges a layer for the matrix kernel: the type to multiply in, panels of weights, and offsets."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from quantkit.jit.cache import load_kernel
from quantkit.jit.steps import Call, Scratch, aligned_copy
from quantkit.kernels.matrix.layout import Form, Geometry, Tables, depthwise_order

_BAND_BYTES = 24 << 10  # staged input that stays in the first-level cache
_BAND_PIXELS = 96  # enough to repay reading a panel's weights, and a multiple of every tile's height
_STEPS_A_GRAIN = 8000  # multiplying instructions in about three microseconds
_STAGE_STEPS = 8  # what an output stage costs, in those
_OVERRUN = 256  # bytes that whole registers may reach past the staged rows


class Target(NamedTuple):
    """What this CPU multiplies."""

    lanes: int
    has_byte_dot: bool
    byte_dot_is_signed: bool


@cache
def target() -> Target:
    found = np.zeros(3, np.int64)
    load_kernel("matrix.product.describe_target")(found)
    lanes, has_byte_dot, is_signed = found.tolist()
    return Target(lanes, bool(has_byte_dot), bool(is_signed))


class Stage(NamedTuple):
    """An output stage as the kernel takes it."""

    formula: str
    #: The formula's arguments: each is one int32, or one for each channel.
    numbers: Sequence[Any]
    sums: str
    result: str
    zero_point: int
    lowest: int
    highest: int


class Layer(NamedTuple):
    """A convolution in groups. A depthwise layer has one channel a group, and a dense one a 1x1 image."""

    input_shape: tuple[int, ...]
    input_dtype: np.dtype[Any]
    input_zero_point: int
    padding_value: int
    #: Counted from their zero point, as (output channel, row, column, channel of the group).
    weights: np.ndarray
    bias: np.ndarray
    stride: tuple[int, int]
    dilation: tuple[int, int]
    #: The padding above and on the left. The output's height and width imply the rest.
    before: tuple[int, int]
    out_size: tuple[int, int]
    stage: Stage


class Packed(NamedTuple):
    """A layer that is ready to run."""

    form: Form
    geometry: Geometry
    tables: Tables
    scratch: Scratch
    units: int
    grain: int

    def call(self, out: np.ndarray, source: np.ndarray) -> Call:
        arguments = *self.geometry, *self.tables, self.scratch, out, source
        return Call(("matrix.product.multiply", self.form), self.units, arguments, self.grain)


class _Panels(NamedTuple):
    """How a layer's channels and taps are laid out."""

    vectors: int
    #: How many neighbouring pixels count as one, so that few channels still fill the registers.
    fold: int
    planes: int
    plane_width: int
    #: (panel, lane): the channel in each lane.
    channels: np.ndarray
    #: (panel, step, lane): 32-bit words, each with as many weights as a lane multiplies at a time.
    weights: np.ndarray
    taps: np.ndarray
    table: np.ndarray


def pack(layer: Layer) -> Packed:
    layer = _as_one_column(layer)
    staged, flip, offset = _staged_type(layer)
    images, height, width, channels = layer.input_shape
    out_channels, kernel_height, _, group_size = layer.weights.shape
    is_depthwise = group_size == 1 and channels == out_channels > 1
    weights = layer.weights.astype(np.int8 if staged.itemsize == 1 else np.int16, copy=False)
    panels = (_depthwise_panels if is_depthwise else _shared_panels)(layer, weights)

    out_height, out_width = layer.out_size[0], layer.out_size[1] // panels.fold
    span = (kernel_height - 1) * layer.dilation[0] + 1
    row_size = panels.planes * panels.plane_width * channels
    band = _band_height(out_height, out_width, layer.stride[0] * row_size * staged.itemsize, span)
    pixel_step = panels.fold * layer.stride[1] // panels.planes * channels
    pixels = np.arange(band)[:, None] * layer.stride[0] * row_size + np.arange(out_width) * pixel_step
    tables = pixels, panels.taps, panels.table, _with_headers(layer, panels, offset)

    stage, source = layer.stage, f"uint{8 * layer.input_dtype.itemsize}"
    form = Form(
        is_depthwise,
        source,
        staged.name,
        panels.vectors,
        stage.sums,
        stage.formula,
        len(stage.numbers),
        stage.result,
    )
    geometry = Geometry(
        *(height, width, channels, layer.stride[0], span, *layer.before, panels.planes, panels.plane_width),
        *(flip, layer.padding_value + offset, out_height, out_width, panels.fold * out_channels, band),
        *(stage.zero_point, stage.lowest, stage.highest),
    )
    steps_a_unit = band * out_width * panels.vectors * (len(panels.taps) + _STAGE_STEPS)
    return Packed(
        form,
        geometry,
        Tables(*(aligned_copy(table.astype(np.int32, copy=False)) for table in tables)),
        Scratch(((band - 1) * layer.stride[0] + span) * row_size * staged.itemsize + _OVERRUN),
        units=images * -(-out_height // band) * len(panels.table),
        grain=-(-_STEPS_A_GRAIN // steps_a_unit),
    )


def _as_one_column(layer: Layer) -> Layer:
    """Pixels of a pointwise layer do not meet, so a band can have any number of them."""
    images, height, width, channels = layer.input_shape
    is_pointwise = layer.weights.shape[1:3] == layer.stride == (1, 1) and layer.out_size == (height, width)
    if not is_pointwise or layer.weights.shape[3] == 1:
        return layer
    pixels = images * height * width
    return layer._replace(input_shape=(1, pixels, 1, channels), out_size=(pixels, 1))


def _staged_type(layer: Layer) -> tuple[np.dtype[Any], int, int]:
    """The type to multiply in, the bits to flip in each input, and what that adds to the input's value."""
    cpu, dtype = target(), layer.input_dtype
    fits_bytes = layer.weights.min() >= -128 and layer.weights.max() <= 127 and layer.stage.sums == "int32"
    if dtype.itemsize == 1 and cpu.has_byte_dot and fits_bytes:
        staged, is_signed = np.dtype("int8" if cpu.byte_dot_is_signed else "uint8"), cpu.byte_dot_is_signed
    else:
        staged, is_signed = np.dtype("int16"), dtype.itemsize == 2  # bytes are widened with zeros
    if is_signed == (dtype.kind == "i"):
        return staged, 0, 0
    top_bit = 1 << 8 * dtype.itemsize - 1
    return staged, top_bit, -top_bit if is_signed else top_bit


def _band_height(height: int, width: int, row_bytes: int, span: int) -> int:
    """Output rows to stage at a time. Bands are alike and even in number, so two threads end together."""
    if width == 1 and span == 1:
        return min(height, max(1, _BAND_BYTES // row_bytes // _BAND_PIXELS) * _BAND_PIXELS)
    wanted = max(_BAND_BYTES // row_bytes, -(-_BAND_PIXELS // width), 2 * span - 2, 1)
    bands = 1 if wanted >= height else 2 * -(-height // (2 * wanted))
    return -(-height // bands)


def _padded(array: np.ndarray, axis: int, multiple: int) -> np.ndarray:
    if array.shape[axis] % multiple == 0:
        return array
    widths = [(0, -size % multiple if at == axis else 0) for at, size in enumerate(array.shape)]
    return np.pad(array, widths)


def _columns_read(layer: Layer) -> int:
    return (layer.out_size[1] - 1) * layer.stride[1] + (layer.weights.shape[2] - 1) * layer.dilation[1] + 1


def _shared_panels(layer: Layer, weights: np.ndarray) -> _Panels:
    """For channels that all read the same input."""
    lanes, depth, channels = target().lanes, 4 // weights.itemsize, layer.input_shape[3]
    out_channels, rows, columns, group_size = weights.shape
    groups, plane_width = channels // group_size, _columns_read(layer)
    in_group = out_channels // groups
    vectors = 1 if in_group <= lanes else 2
    width = vectors * lanes

    # A run is input that lies together: a whole row of the kernel where possible, and otherwise one tap.
    runs = 1 if groups == 1 and layer.dilation[1] == 1 else columns
    weights = _padded(_padded(weights.reshape(groups, in_group, rows * runs, -1), 3, depth), 1, width)
    starts = np.arange(rows)[:, None] * layer.dilation[0] * plane_width + np.arange(runs) * layer.dilation[1]
    taps = (starts.reshape(-1, 1) * channels + np.arange(0, weights.shape[3], depth)).ravel()
    # Moving whole words is several times as fast as moving their elements.
    words = np.ascontiguousarray(weights).reshape(-1, width, len(taps) * depth).view(np.int32)

    group, first = (
        each.ravel() for each in np.meshgrid(range(groups), range(0, in_group, width), indexing="ij")
    )
    table = np.stack([group * group_size, group * in_group + first, np.minimum(in_group - first, width)], 1)
    lanes_channels = np.minimum(table[:, 1:2] + np.arange(width), out_channels - 1)
    return _Panels(vectors, 1, 1, plane_width, lanes_channels, words.transpose(0, 2, 1), taps, table)


def _depthwise_panels(layer: Layer, weights: np.ndarray) -> _Panels:
    """For channels that each read their own input."""
    lanes, depth = target().lanes, 4 // weights.itemsize
    channels, rows, columns, _ = weights.shape
    width = depth * lanes
    folds = [fold for fold in range(1, width + 1) if layer.out_size[1] % fold == 0]
    fold = min(folds, key=lambda fold: -(-fold * channels // width) / fold)
    # With a stride, neighbouring outputs have neighbouring inputs only if the columns are dealt into planes.
    planes = layer.stride[1] if fold > 1 else 1
    plane_width = -(-_columns_read(layer) // planes)

    x = np.arange(columns) * layer.dilation[1]
    places = (np.arange(rows)[:, None] * layer.dilation[0] * planes + x % planes) * plane_width + x // planes
    taps = _padded(places.ravel() * channels, 0, depth)
    first = np.arange(0, fold * channels, width)
    table = np.stack([first, first, np.minimum(fold * channels - first, width)], 1)
    lanes_channels = (first[:, None] + depthwise_order(lanes, depth)) % channels
    words = np.ascontiguousarray(_padded(weights.reshape(channels, -1), 1, depth)).view(np.int32)
    return _Panels(
        depth,
        fold,
        planes,
        plane_width,
        lanes_channels,
        words[lanes_channels].transpose(0, 2, 1),
        taps,
        table,
    )


def _with_headers(layer: Layer, panels: _Panels, offset: int) -> np.ndarray:
    """Each panel's weights, behind its biases and the numbers of its output stage."""
    count, width = panels.channels.shape
    # The kernel multiplies staged inputs as they are, so the bias takes their zero point back out.
    totals = layer.weights.reshape(len(layer.bias), -1).sum(axis=1, dtype=np.int64)
    bias = (layer.bias - (layer.input_zero_point + offset) * totals).astype(layer.stage.sums)
    numbers = [np.broadcast_to(each, bias.shape).astype(np.int32) for each in layer.stage.numbers]
    header = [each[panels.channels].view(np.int32).reshape(count, -1, width) for each in (bias, *numbers)]
    return np.concatenate([*header, panels.weights], axis=1)
