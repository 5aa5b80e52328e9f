"""The operators on real values, in float32 and NumPy. `tune` measures a quantized model against them.

No runtime is reproduced here, so sums are taken in whatever order is quickest.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from quantkit.errors import check_choice
from quantkit.graph import Node, Tensor
from quantkit.ops import convolution, transposed_convolution
from quantkit.ops.checks import axis_of, integers
from quantkit.ops.fused_activation import ACTIVATIONS
from quantkit.ops.plan import Plan, Shaped, Spec
from quantkit.ops.resize import sampled_in_floats
from quantkit.ops.windows import padding_sides
from quantkit.runtimes import Runtime


@dataclass(frozen=True, eq=False)
class RealPlan(Plan):
    """A NumPy function and a fused activation. It has no kernel, and is run through `reference`."""

    compute: Callable[..., np.ndarray]
    taken: slice
    result: Spec
    activation: str

    def operands_of(self, node: Node) -> list[Tensor]:
        return [node.input(position) for position in range(len(node.inputs))[self.taken]]

    def results(self, *inputs: Shaped) -> tuple[Spec, ...]:
        return (self.result,)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        values = np.asarray(self.compute(*inputs), self.result.dtype).reshape(self.result.shape)
        return values if self.activation == "none" else values.clip(*ACTIVATIONS[self.activation])


def _plan(node: Node, compute: Callable[..., np.ndarray], first: int = 0, count: int = 1) -> RealPlan:
    activation = node.attributes.get("activation", "none")
    check_choice("activation", activation, ACTIVATIONS)
    return RealPlan(
        compute, slice(first, first + count), Spec(node.output.shape, node.output.dtype), activation
    )


def _logistic(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * x)  # which cannot overflow


def _softmax(x: np.ndarray, beta: float = 1.0, **_: Any) -> np.ndarray:
    powers = np.exp(beta * (x - x.max(axis=-1, keepdims=True)))
    return powers / powers.sum(axis=-1, keepdims=True)


# Each takes the node's attributes as keywords.
UNARY: dict[str, Callable[..., np.ndarray]] = {
    "DEQUANTIZE": lambda x, **_: x,
    "HARD_SIGMOID": lambda x, alpha, beta, **_: (alpha * x + beta).clip(0, 1),
    "HARD_SWISH": lambda x, **_: x * (x + 3).clip(0, 6) / 6,
    "LEAKY_RELU": lambda x, alpha=0.0, **_: np.where(x < 0, alpha * x, x),
    "LOGISTIC": lambda x, **_: _logistic(x),
    "QUANTIZE": lambda x, **_: x,
    "RELU": lambda x, **_: x.clip(0),
    "RELU6": lambda x, **_: x.clip(0, 6),
    "RELU_0_TO_1": lambda x, **_: x.clip(0, 1),
    "RELU_N1_TO_1": lambda x, **_: x.clip(-1, 1),
    "SOFTMAX": _softmax,
    "TANH": lambda x, **_: np.tanh(x),
}
BINARY: dict[str, Callable[..., np.ndarray]] = {
    "ADD": np.add,
    "DIV": np.divide,
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
    "MUL": np.multiply,
    "PRELU": lambda x, alpha: np.where(x < 0, alpha * x, x),
    "SUB": np.subtract,
}
REDUCTIONS: dict[str, Callable[..., np.ndarray]] = {"MEAN": np.mean, "REDUCE_MAX": np.max, "SUM": np.sum}


def unary(node: Node, runtime: Runtime) -> RealPlan:
    return _plan(node, lambda x: UNARY[node.operator](x, **node.attributes))


def binary(node: Node, runtime: Runtime) -> RealPlan:
    return _plan(node, BINARY[node.operator], count=2)


def reduction(node: Node, runtime: Runtime) -> RealPlan:
    axes = tuple({axis_of(axis, len(node.input(0).shape)) for axis in integers(node, 1)})
    return _plan(node, lambda x: REDUCTIONS[node.operator](x, axes))


def _bias(node: Node, position: int) -> np.ndarray:
    tensor = node.optional_input(position)
    return np.zeros((), np.float32) if tensor is None else tensor.values.ravel()


def _windows(
    x: np.ndarray, shape: Any, stride: Any, dilation: Any, padding: Any, fill: float = 0
) -> np.ndarray:
    """A view of (image, output row, output column, channel, row, column)."""
    if any(padding):
        x = np.pad(x, [(0, 0), padding[:2], padding[2:], (0, 0)], constant_values=fill)
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(shape, dilation, strict=True)]
    return sliding_window_view(x, spans, (1, 2))[
        :, :: stride[0], :: stride[1], :, :: dilation[0], :: dilation[1]
    ]


def convolve(node: Node, runtime: Runtime) -> RealPlan:
    fields, weights, bias = convolution.window_fields(node), node.input(1).values, _bias(node, 2)
    groups = node.input(0).shape[3] // weights.shape[3]

    def compute(x: np.ndarray) -> np.ndarray:
        patches = np.split(np.moveaxis(_windows(x, weights.shape[1:3], **fields), 3, 5), groups, 5)
        parts = [
            patch.reshape(-1, part[0].size) @ part.reshape(len(part), -1).T
            for patch, part in zip(patches, np.split(weights, groups), strict=True)
        ]
        sums = np.concatenate(parts, 1) if groups > 1 else parts[0]
        sums += bias
        return sums

    return _plan(node, compute)


def depthwise(node: Node, runtime: Runtime) -> RealPlan:
    fields, (weights,), bias = convolution.window_fields(node), node.input(1).values, _bias(node, 2)
    multiplier = weights.shape[2] // node.input(0).shape[3]

    def compute(x: np.ndarray) -> np.ndarray:
        windows = _windows(x.repeat(multiplier, 3) if multiplier > 1 else x, weights.shape[:2], **fields)
        return np.einsum("nhwcyx,yxc->nhwc", windows, weights) + bias

    return _plan(node, compute)


def transposed(node: Node, runtime: Runtime) -> RealPlan:
    fields, weights, bias = transposed_convolution.window_fields(node), node.input(1).values, _bias(node, 3)
    return _plan(
        node, lambda x: transposed_convolution.scattered_products(x, weights, **fields) + bias, first=2
    )


def dense(node: Node, runtime: Runtime) -> RealPlan:
    weights, bias = node.input(1).values, _bias(node, 2)
    return _plan(node, lambda x: x.reshape(-1, weights.shape[1]) @ weights.T + bias)


def pool(node: Node, runtime: Runtime) -> RealPlan:
    attribute, shape = node.attributes.get, node.input(0).shape
    window = attribute("filter_height", 1), attribute("filter_width", 1)
    stride = attribute("stride_h", 1), attribute("stride_w", 1)
    padding = padding_sides(attribute("padding", "same"), shape[1:3], window, stride)
    combine, fill = (np.maximum, -np.inf) if node.operator == "MAX_POOL_2D" else (np.add, 0)

    def combined(x: np.ndarray) -> np.ndarray:
        windows = _windows(x, window, stride, (1, 1), padding, fill)
        result = np.full(windows.shape[:4], fill, np.float32)
        for row, column in product(*map(range, window)):
            combine(result, windows[..., row, column], out=result)
        return result

    if node.operator == "MAX_POOL_2D":
        return _plan(node, combined)
    counts = combined(np.ones((1, *shape[1:3], 1), np.float32))  # padding is no part of an average
    return _plan(node, lambda x: combined(x) / counts)


def bilinear(node: Node, runtime: Runtime) -> RealPlan:
    (rows, down), (columns, across) = sampled_in_floats(node)

    def compute(x: np.ndarray) -> np.ndarray:
        x = x[:, rows[:, 0]] + (x[:, rows[:, 1]] - x[:, rows[:, 0]]) * down[:, None, None]
        return x[:, :, columns[:, 0]] + (x[:, :, columns[:, 1]] - x[:, :, columns[:, 0]]) * across[:, None]

    return _plan(node, compute)
