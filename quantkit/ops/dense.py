"""FULLY_CONNECTED."""

from dataclasses import dataclass
from math import prod

import numpy as np

from quantkit.errors import InvalidValueError
from quantkit.graph import Node
from quantkit.kernels.matrix.packing import Layer
from quantkit.ops.matrix import MatrixPlan, Operands, Shape, exact_product, tflite_stage, xnnpack_stage
from quantkit.ops.output_stage import OutputStage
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


def tflite(node: Node, runtime: Runtime) -> DensePlan:
    return plan(node, tflite_stage(node, runtime, product_in_float32=not Operands(node).is_per_channel))


def xnnpack(node: Node, runtime: Runtime) -> DensePlan:
    return plan(node, xnnpack_stage(node))


litert = tflite
