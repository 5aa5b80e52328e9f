"""CONV_2D, with strides, dilation and groups."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from quantkit.element_types import code_range
from quantkit.errors import InvalidValueError
from quantkit.graph import Node
from quantkit.kernels.matrix.packing import Layer
from quantkit.ops.matrix import MatrixPlan, Operands, Shape, exact_product, tflite_stage, xnnpack_stage
from quantkit.ops.output_stage import OutputStage
from quantkit.ops.windows import padding_sides
from quantkit.runtimes import Runtime

_MOST_PADDED_ELEMENTS = (1 << 31) - 1  # the kernel's offsets are int32


@dataclass(frozen=True, kw_only=True, eq=False)
class ConvolutionPlan(MatrixPlan):
    """Weights are (output channel, row, column, input channel of the group)."""

    #: Down, then across.
    stride: tuple[int, int]
    dilation: tuple[int, int]
    #: Top, bottom, left and right.
    padding: tuple[int, int, int, int]
    #: The code that padding has. It is the input's zero point, unless firmware has a bug.
    padding_value: int

    def __post_init__(self) -> None:
        super().__post_init__()
        if min(*self.stride, *self.dilation) < 1 or min(self.padding) < 0:
            raise InvalidValueError(
                "its strides and dilations must be positive, and its padding not negative"
            )
        low, high = code_range(self.input_dtype)
        if not low <= self.padding_value <= high:
            raise InvalidValueError(f"padding value {self.padding_value} is not a code of {self.input_dtype}")

    def _filters(self) -> np.ndarray:
        """`centred_weights` as (output channel, row, column, input channel of the group)."""
        return self.centred_weights()

    def _group_size(self) -> int:
        return self.weights.shape[3]

    def _result_shape(self, shape: Shape) -> Shape:
        channels, size = self.weights.shape[self.channel_axis], self._group_size()
        if len(shape) != 4 or not shape[3] or shape[3] % size or channels % (shape[3] // size):
            raise InvalidValueError(
                f"weights of shape {self.weights.shape} do not fit an input of shape {shape}"
            )
        padded = shape[1] + sum(self.padding[:2]), shape[2] + sum(self.padding[2:])
        if (padded[0] + self.stride[0]) * (padded[1] + self.stride[1]) * shape[3] > _MOST_PADDED_ELEMENTS:
            raise InvalidValueError(
                f"its input, padded to {padded} and with strides {self.stride}, is too large"
            )
        windows = zip(padded, self.weights.shape[1:3], self.dilation, self.stride, strict=True)
        sizes = [max(0, (size - (taps - 1) * gap - 1) // stride + 1) for size, taps, gap, stride in windows]
        return shape[0], *sizes, channels

    def sums(self, x: np.ndarray) -> np.ndarray:
        shape, filters = self._result_shape(x.shape), self._filters()
        widths = (0, 0), self.padding[:2], self.padding[2:], (0, 0)
        x = np.pad(x, widths, constant_values=self.padding_value).astype(np.int32) - self.input_zero_point
        sums = np.zeros(shape, np.int64)
        for row, column in product(*map(range, filters.shape[1:3])):
            window = x[
                :, row * self.dilation[0] :: self.stride[0], column * self.dilation[1] :: self.stride[1]
            ]
            sums += _in_groups(window[:, : shape[1], : shape[2]], filters[:, row, column])
        return sums + self.bias

    def _layer(self, shape: Shape) -> Layer:
        _, height, width, _ = self._result_shape(shape)
        return Layer(
            *(shape, self.input_dtype, self.input_zero_point, self.padding_value, self._filters(), self.bias),
            *(self.stride, self.dilation, (self.padding[0], self.padding[2]), (height, width)),
            self.stage.for_kernel(),
        )


def _in_groups(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """One tap: each group of input channels times its own output channels' weights."""
    channels, size = weights.shape
    groups = x.shape[3] // size
    if size == 1:
        return x.repeat(channels // groups, axis=3) * weights[:, 0]
    parts = zip(np.split(x, groups, axis=3), np.split(weights, groups), strict=True)
    return np.concatenate([exact_product(part, factors.T) for part, factors in parts], axis=3)


def window_fields(node: Node) -> dict[str, Any]:
    """The strides, dilations and padding of a node."""
    x, weights, attribute = node.input(0), node.input(1), node.attributes.get
    if len(x.shape) != 4 or len(weights.shape) != 4:
        raise InvalidValueError("its input and weights must have rank 4")
    stride = attribute("stride_h", 1), attribute("stride_w", 1)
    dilation = attribute("dilation_h_factor", 1), attribute("dilation_w_factor", 1)
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(weights.shape[1:3], dilation, strict=True)]
    padding = padding_sides(attribute("padding", "same"), x.shape[1:3], spans, stride)
    return {"stride": stride, "dilation": dilation, "padding": padding}


def plan(node: Node, stage: OutputStage) -> ConvolutionPlan:
    """The node's plan, with any runtime's output stage."""
    fields = Operands(node).plan_fields(stage) | window_fields(node)
    return ConvolutionPlan(**fields, padding_value=fields["input_zero_point"])


def tflite(node: Node, runtime: Runtime) -> ConvolutionPlan:
    return plan(node, tflite_stage(node, runtime))


def xnnpack(node: Node, runtime: Runtime) -> ConvolutionPlan:
    return plan(node, xnnpack_stage(node))


def litert(node: Node, runtime: Runtime) -> ConvolutionPlan:
    Operands(node).require_wide_sums()
    return tflite(node, runtime)
