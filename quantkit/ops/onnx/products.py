"""Convolutions and dense layers: on integers where ONNX Runtime fuses them, and otherwise in float32."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from quantkit.encodings import Affine
from quantkit.errors import InvalidValueError
from quantkit.graph import Node, Tensor
from quantkit.jit.steps import Step
from quantkit.ops import convolution, dense, depthwise, transposed_convolution
from quantkit.ops.matrix import Operands
from quantkit.ops.onnx.coding import BYTES, FLOAT, Coding, codings, is_fused, real_constant
from quantkit.ops.onnx.float_products import (
    FloatConvolutionPlan,
    FloatDensePlan,
    FloatTransposedConvolutionPlan,
)
from quantkit.ops.onnx.float_sums import block_length
from quantkit.ops.onnx.taps import Window
from quantkit.ops.output_stage import FloatStage
from quantkit.ops.plan import Plan, Shaped, Spec
from quantkit.ops.table import Declined
from quantkit.runtimes import Runtime

_ON_INTEGERS = {"CONV_2D": convolution, "DEPTHWISE_CONV_2D": depthwise, "FULLY_CONNECTED": dense}


@dataclass(frozen=True, kw_only=True, eq=False)
class DenseToFloatPlan(Plan):
    """QGemm or MatMulIntegerToFloat: integer sums times the scale of a product, as floats."""

    #: Only its sums are used.
    layer: dense.DensePlan
    scale: np.ndarray

    def results(self, *inputs: Shaped) -> tuple[Spec, ...]:
        return (Spec(self.layer.results(*inputs)[0].shape, FLOAT),)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        return self.layer.sums(inputs[0]).astype(np.int32).astype(FLOAT) * self.scale

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        return [lambda: np.copyto(outputs[0], self.reference(*inputs))]


def _stage(node: Node) -> FloatStage:
    operands = Operands(node)
    fields = operands.stage_fields(Coding.of(node, node.output).code_limits)
    return FloatStage(multiplier=operands.multipliers_in_float32(), **fields)


def prepare(node: Node, runtime: Runtime) -> Plan:
    weights = node.input(1)
    if weights.encoding is None:
        raise Declined("ONNX Runtime rearranges float weights, to suit the CPU")
    if node.operator in _ON_INTEGERS and weights.dtype.name in BYTES:
        if is_fused(node, node.input(0), node.output):
            return _ON_INTEGERS[node.operator].plan(node, _stage(node))
        if (
            node.operator == "FULLY_CONNECTED"
            and node.output.dtype == FLOAT
            and is_fused(node, node.input(0))
        ):
            unscaled = _with_plain_codes(node, node.output)
            stage = _stage(unscaled)
            return DenseToFloatPlan(layer=dense.plan(unscaled, stage), scale=stage.multiplier)
    if node.attributes.get("weights_in_columns") and node.input(0).dtype.name not in BYTES:
        raise Declined("ONNX Runtime runs it as MatMulNBits")
    return in_float(node, runtime)


def with_float_weights(node: Node, runtime: Runtime) -> Plan:
    if node.input(1).encoding is not None:
        raise Declined("its weights are quantized")
    return in_float(node, runtime)


def _with_plain_codes(node: Node, *tensors: Tensor) -> Node:
    """The node with these tensors as int8 of scale 1, so that the integer plans' helpers take it."""

    def plain(tensor: Tensor) -> Tensor:
        if tensor not in tensors:
            return tensor
        dtype = np.dtype(np.int8)
        read = tensor.read and (lambda: np.zeros(tensor.shape, dtype))
        return replace(tensor, dtype=dtype, encoding=Affine(dtype, 1), read=read)

    return replace(
        node, inputs=tuple(each and plain(each) for each in node.inputs), outputs=(plain(node.output),)
    )


def _real_bias(node: Node, position: int, filters: int) -> np.ndarray:
    bias = node.optional_input(position)
    if bias is None:
        return np.zeros(filters, FLOAT)
    if bias.encoding is None and bias.dtype != FLOAT:
        operands = Operands(node)
        return bias.values.ravel().astype(FLOAT) * (np.float32(operands.input_scale) * operands.weight_scales)
    return real_constant(bias).ravel()


def in_float(node: Node, runtime: Runtime) -> Plan:
    weights = real_constant(node.input(1))
    if weights.ndim != (2 if node.operator == "FULLY_CONNECTED" else 4) or not weights.size:
        raise InvalidValueError(f"its weights have shape {weights.shape}")
    if node.operator == "FULLY_CONNECTED":
        return _dense(node, weights)
    if node.operator == "TRANSPOSE_CONV":
        shapes = replace(node, inputs=node.inputs[:3])
        shapes = _with_plain_codes(shapes, node.input(1), node.input(2), node.output)
        where = transposed_convolution.plan(shapes, _stage(shapes))
        return FloatTransposedConvolutionPlan(
            weights=weights,
            bias=_real_bias(node, 3, len(weights)),
            stride=where.stride,
            padding=where.padding,
            out_size=where.out_size,
            **codings(node, 2),
        )
    return _convolution(node, weights.swapaxes(0, 3) if node.operator == "DEPTHWISE_CONV_2D" else weights)


def _convolution(node: Node, weights: np.ndarray) -> Plan:
    x, (filters, height, width, depth) = node.input(0), weights.shape
    where = convolution.window_fields(_with_plain_codes(node, x, node.input(1), node.output))
    window = Window((height, width), where["stride"], where["dilation"], where["padding"])
    pixels, has_one_filter = prod(window.output_shape(x.shape)[1:]), filters * depth == x.shape[3]
    # A window as wide as a plane of the input is already a row of a matrix, which is then used transposed.
    is_plain = window.stride == window.dilation == (1, 1) and not any(window.padding)
    is_transposed = is_plain and depth == 1 and width == x.shape[2] and height * width > 1
    order = "blocks"
    if has_one_filter:
        order = "lanes" if is_transposed else "fours"
    elif pixels == 1 and not is_transposed:
        order = "lanes"
    fields = {"weights": weights, "bias": _real_bias(node, 2, filters), **codings(node)}
    return FloatConvolutionPlan(window=window, order=order, block=block_length(pixels), **fields)


def _dense(node: Node, weights: np.ndarray) -> Plan:
    (filters, depth), in_columns = weights.shape, node.attributes.get("weights_in_columns")
    order = "blocks"
    if prod(node.input(0).shape) == depth:
        order = "fours" if in_columns else "lanes"
    return FloatDensePlan(
        weights=weights[:, None, None],
        bias=_real_bias(node, 2, filters),
        window=Window(),
        order=order,
        block=block_length(filters),
        bias_first=True,
        keep_num_dims=bool(node.attributes.get("keep_num_dims")) or len(node.output.shape) != 2,
        **codings(node),
    )
