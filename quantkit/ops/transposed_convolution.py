"""TRANSPOSE_CONV: each input pixel adds its weighted kernel to the output, a stride apart."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import Any

import numpy as np

from quantkit.errors import InvalidValueError
from quantkit.graph import Node
from quantkit.jit.steps import Step
from quantkit.kernels.matrix.packing import Layer
from quantkit.ops.matrix import MatrixPlan, Operands, Shape, tflite_stage, xnnpack_stage
from quantkit.ops.output_stage import OutputStage
from quantkit.ops.table import Declined
from quantkit.ops.windows import padding_sides
from quantkit.runtimes import Runtime

_MOST_ELEMENTS, _LONGEST_STRIDE = 1 << 30, 256


@dataclass(frozen=True, kw_only=True, eq=False)
class TransposedConvolutionPlan(MatrixPlan):
    """Weights are (output channel, row, column, input channel)."""

    operands = slice(2, 3)

    stride: tuple[int, int]
    #: The rows above and the columns on the left that are cut from the result.
    padding: tuple[int, int]
    #: The output's height and width.
    out_size: tuple[int, int]

    def __post_init__(self) -> None:
        super().__post_init__()
        if min(self.stride) < 1 or min(*self.padding, *self.out_size) < 0:
            raise InvalidValueError("its strides must be positive, and its padding not negative")
        reach = prod(map(sum, zip(self.out_size, self.padding, self.stride, strict=True)))
        if (
            max(self.stride) > _LONGEST_STRIDE
            or max(reach * len(self.weights), prod(self.stride) * self.weights.size) > _MOST_ELEMENTS
        ):
            raise InvalidValueError(f"its strides {self.stride} or its padding {self.padding} are too large")

    def _result_shape(self, shape: Shape) -> Shape:
        if len(shape) != 4 or shape[3] != self.weights.shape[3]:
            raise InvalidValueError(
                f"weights of shape {self.weights.shape} do not fit an input of shape {shape}"
            )
        return shape[0], *self.out_size, len(self.weights)

    def sums(self, x: np.ndarray) -> np.ndarray:
        x, geometry = x.astype(np.float64) - self.input_zero_point, (self.stride, self.padding, self.out_size)
        return scattered_products(x, self.centred_weights(), *geometry).astype(np.int64) + self.bias

    def _cells(self) -> tuple[int, int]:
        """The output before it is cut, in cells of one stride by one stride."""
        rows, columns = (
            -(-(cut + size) // step)
            for cut, size, step in zip(self.padding, self.out_size, self.stride, strict=True)
        )
        return rows, columns

    def _layer(self, shape: Shape) -> Layer:
        # Each place in a cell gets only every stride-th tap, so it is a small convolution of its own.
        # All of them run as one, with a cell's places as extra output channels.
        (down, across), weights = self.stride, self.centred_weights()
        weights = np.pad(
            weights, [(0, 0), (0, -weights.shape[1] % down), (0, -weights.shape[2] % across), (0, 0)]
        )
        channels, rows, columns, depth = weights.shape
        flipped = weights.reshape(channels, rows // down, down, columns // across, across, depth)[
            :, ::-1, :, ::-1
        ]
        places = flipped.transpose(2, 4, 0, 1, 3, 5).reshape(-1, rows // down, columns // across, depth)
        stage, zero_point = self.stage.for_kernel(), self.input_zero_point
        bias, *numbers = (np.resize(each, len(places)) for each in (self.bias, *stage.numbers))
        before = places.shape[1] - 1, places.shape[2] - 1
        return Layer(
            *(shape, self.input_dtype, zero_point, zero_point, places, bias),
            *((1, 1), (1, 1), before, self._cells(), stage._replace(numbers=numbers)),
        )

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        (out,), (top, left), (rows, columns) = outputs, self.padding, self._cells()
        if not out.size:
            return []
        cells = np.empty((len(out), rows, columns, *self.stride, out.shape[3]), out.dtype)

        def spread() -> None:
            whole = cells.swapaxes(2, 3).reshape(len(out), rows * self.stride[0], -1, out.shape[3])
            out[...] = whole[:, top : top + out.shape[1], left : left + out.shape[2]]

        return [*super()._steps(inputs, [cells]), spread]


def scattered_products(
    x: np.ndarray, weights: np.ndarray, stride: Sequence[int], padding: Sequence[int], out_size: Sequence[int]
) -> np.ndarray:
    """The operator on floats, without its bias."""
    (down, across), (top, left), (height, width), (_, rows, columns, _) = stride, padding, out_size, x.shape
    reach = top + height + rows * down + weights.shape[1], left + width + columns * across + weights.shape[2]
    sums = np.zeros((len(x), *reach, len(weights)), x.dtype)
    for row, column in product(*map(range, weights.shape[1:3])):
        sums[:, row::down, column::across][:, :rows, :columns] += x @ weights[:, row, column].T
    return sums[:, top : top + height, left : left + width]


def window_fields(node: Node) -> dict[str, Any]:
    """The strides, padding and output size of a node."""
    out, weights, attribute = node.output, node.input(1), node.attributes.get
    if len(out.shape) != 4 or len(weights.shape) != 4:
        raise InvalidValueError("its output and weights must have rank 4")
    stride = attribute("stride_h", 1), attribute("stride_w", 1)
    # It is the padding of the convolution that goes from this output to this input.
    top, _, left, _ = padding_sides(attribute("padding", "same"), out.shape[1:3], weights.shape[1:3], stride)
    return {"stride": stride, "padding": (top, left), "out_size": out.shape[1:3]}


def plan(node: Node, stage: OutputStage) -> TransposedConvolutionPlan:
    """The node's plan, with any runtime's output stage."""
    return TransposedConvolutionPlan(**Operands(node).plan_fields(stage), **window_fields(node))


def tflite(node: Node, runtime: Runtime) -> TransposedConvolutionPlan:
    return plan(node, tflite_stage(node, runtime))


def without_activation(node: Node, runtime: Runtime) -> TransposedConvolutionPlan:
    """Older releases of TFLite Micro ignore the fused activation. They have no kernel for uint8."""
    if node.output.dtype != np.uint8:
        node = replace(node, attributes={**node.attributes, "activation": "none"})
    return tflite(node, runtime)


def xnnpack(node: Node, runtime: Runtime) -> TransposedConvolutionPlan:
    prepared = plan(node, xnnpack_stage(node))
    leaves_gaps = np.less(prepared.weights.shape[1:3], prepared.stride).any()
    if leaves_gaps and node.attributes.get("padding", "same") == "same":
        raise Declined("with SAME padding, XNNPACK takes no stride that is longer than the kernel")
    return prepared


def litert(node: Node, runtime: Runtime) -> TransposedConvolutionPlan:
    Operands(node).require_wide_sums()
    return tflite(node, runtime)
