"""FULLY_CONNECTED."""

from dataclasses import dataclass
from math import prod

import numpy as np

from quantkit.errors import InvalidValueError
from quantkit.graph import Node
from quantkit.kernels.matrix.packing import Layer
from quantkit.ops.fused_activation import tflite_range
from quantkit.ops.matrix import MatrixPlan, Operands, Shape, exact_product, tflite_stage, xnnpack_stage
from quantkit.ops.output_stage import Float64Stage, OutputStage, WideFloat64Stage
from quantkit.runtimes import Runtime


@dataclass(frozen=True, kw_only=True, eq=False)
class DensePlan(MatrixPlan):
    """Weights are (output channel, input channel). The input is cut into rows of that many channels."""

    weight_rank = 2

    #: Whether the output keeps the input's leading axes. Otherwise it has one for all rows.
    keep_num_dims: bool = False

    def _result_shape(self, shape: Shape) -> Shape:
        channels, depth = self.weights.shape
        if prod(shape) % depth or (self.keep_num_dims and shape[-1:] != (depth,)):
            raise InvalidValueError(
                f"weights of shape {self.weights.shape} do not fit an input of shape {shape}"
            )
        return (*shape[:-1], channels) if self.keep_num_dims else (prod(shape) // depth, channels)

    def sums(self, x: np.ndarray) -> np.ndarray:
        rows = x.reshape(-1, self.weights.shape[1]).astype(np.int32) - self.input_zero_point
        return (exact_product(rows, self.centred_weights().T) + self.bias).reshape(
            self._result_shape(x.shape)
        )

    def _layer(self, shape: Shape) -> Layer:
        depth, zero_point = self.weights.shape[1], self.input_zero_point
        rows, weights = prod(shape) // depth, self.centred_weights()[:, None, None]
        return Layer(
            *((1, rows, 1, depth), self.input_dtype, zero_point, zero_point, weights, self.bias),
            *((1, 1), (1, 1), (0, 0), (rows, 1), self.stage.for_kernel()),
        )


def plan(node: Node, stage: OutputStage) -> DensePlan:
    """The node's plan, with any runtime's output stage."""
    if node.attributes.get("weights_format", "default") != "default":
        raise InvalidValueError("its weights are shuffled, which is not supported")
    # Older converters left the option out, and Micro goes by the output's declared shape.
    keeps = bool(node.attributes.get("keep_num_dims")) or len(node.output.shape) != 2
    return DensePlan(**Operands(node).plan_fields(stage), keep_num_dims=keeps)


def _litert_reference(node: Node) -> DensePlan:
    operands = Operands(node)
    multiplier = operands.input_scale * operands.weight_scales.astype(np.float64) / operands.out_scale
    kind = WideFloat64Stage if operands.has_wide_sums else Float64Stage
    return plan(node, kind(multiplier=multiplier, **operands.stage_fields(tflite_range(node))))


def tflite(node: Node, runtime: Runtime) -> DensePlan:
    operands = Operands(node)
    is_beyond_int4 = operands.weights.packed_type and (operands.is_per_channel or operands.x.dtype != np.int8)
    if operands.x.dtype == np.uint8 or is_beyond_int4:  # which Micro lacks
        return _litert_reference(node)
    return plan(node, tflite_stage(node, runtime, product_in_float32=not operands.is_per_channel))


def xnnpack(node: Node, runtime: Runtime) -> DensePlan:
    return plan(node, xnnpack_stage(node))


def litert(node: Node, runtime: Runtime) -> DensePlan:
    Operands(node).require_wide_sums()
    return _litert_reference(node)
