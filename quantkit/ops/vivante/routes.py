"""Which unit the driver gives a convolution, depthwise or dense layer to."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

import numpy as np

from quantkit.chips import Chip
from quantkit.ops.convolution import window_fields
from quantkit.ops.matrix import Operands

# Drivers turn to other units, or garble the output, at about twice this length of an axis.
_LONGEST_AXIS = 2**12
# They garble a dense layer that has more elements than this in its input or its output.
_MOST_DENSE_ELEMENTS = 2**16 - 1


class Route(NamedTuple):
    #: If not, the layer is computed in floating point.
    is_on_the_engine: bool
    #: If not, the driver's choice is only our best guess, and it may garble the output.
    has_usual_shape: bool


def route(operands: Operands, chip: Chip) -> Route:
    """The engine takes a layer if it takes both its types and its shape."""
    if operands.node.operator == "TRANSPOSE_CONV":
        fits, is_usual = True, False
    else:
        by_shape = _dense if operands.node.operator == "FULLY_CONNECTED" else _window
        fits, is_usual = by_shape(operands, chip)
    is_plain_uint8 = operands.x.dtype == operands.weights.dtype == np.uint8 and not operands.is_per_channel
    if chip.engine_takes_int8 or is_plain_uint8:
        return Route(fits, fits and is_usual)
    return Route(False, is_usual)


def _dense(operands: Operands, chip: Chip) -> Route:
    channels, depth = operands.weights.shape[0], operands.weights.shape[-1]
    rows = prod(operands.x.shape) // max(depth, 1)
    # A single row becomes a convolution, whose window is as wide as a factor of its length can be.
    width = max(factor for factor in range(1, chip.largest_window + 1) if depth % factor == 0)
    fits = depth > 1 and (chip.engine_takes_1_by_2 or (rows, width) != (1, 2))
    is_small = max(rows, channels) <= _LONGEST_AXIS and rows * max(depth, channels) <= _MOST_DENSE_ELEMENTS
    return Route(fits, is_small and depth > 1)


def _window(operands: Operands, chip: Chip) -> Route:
    fields = window_fields(operands.node)
    *sides, depth = operands.x.shape[1:]
    taps, stride, dilation = np.array([operands.weights.shape[1:3], fields["stride"], fields["dilation"]])
    spans = (taps - 1) * dilation + 1
    is_dilated, is_strided, skips_inputs = dilation.max() > 1, stride.max() > 1, (spans < stride).any()
    if operands.node.operator == "CONV_2D":
        # The driver turns a stride into more channels, which makes the window smaller.
        size = np.ceil(spans / stride).max()
        fits = (size if is_strided else taps.max()) <= chip.largest_window
        is_quirky = skips_inputs and depth == 1
    else:
        size = spans.max()
        fits = size <= chip.largest_window and not (is_dilated and stride.max() > 2)
        is_quirky = skips_inputs or (is_dilated and (taps % 2 == 0).any())
    if spans.tolist() == [1, 2] and stride[1] == 1 and not chip.engine_takes_1_by_2:
        fits = False
    if prod(sides) * depth == 1 or max(sides) > 2 * _LONGEST_AXIS:
        return Route(False, False)
    is_large = size > chip.largest_window or max(sides) > _LONGEST_AXIS
    return Route(bool(fits), not (is_quirky or is_large or (is_dilated and is_strided)))
