"""DEPTHWISE_CONV_2D: a convolution in which each input channel is a group of its own."""

from dataclasses import dataclass

import numpy as np

from quantkit.errors import InvalidValueError
from quantkit.graph import Node
from quantkit.ops.convolution import ConvolutionPlan, window_fields
from quantkit.ops.matrix import Operands, tflite_stage, xnnpack_stage
from quantkit.ops.output_stage import OutputStage
from quantkit.runtimes import Runtime


@dataclass(frozen=True, kw_only=True, eq=False)
class DepthwisePlan(ConvolutionPlan):
    """Weights are (1, row, column, output channel). The depth multiplier follows from the shapes."""

    channel_axis = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weights.shape[0] != 1:
            raise InvalidValueError(f"its weights have shape {self.weights.shape}, which must start with 1")

    def _filters(self) -> np.ndarray:
        return np.moveaxis(self.centred_weights(), 1, 3)

    def _group_size(self) -> int:
        return 1


def plan(node: Node, stage: OutputStage) -> DepthwisePlan:
    """The node's plan, with any runtime's output stage."""
    fields = Operands(node).plan_fields(stage) | window_fields(node)
    return DepthwisePlan(**fields, padding_value=fields["input_zero_point"])


def tflite(node: Node, runtime: Runtime) -> DepthwisePlan:
    return plan(node, tflite_stage(node, runtime))


def xnnpack(node: Node, runtime: Runtime) -> DepthwisePlan:
    return plan(node, xnnpack_stage(node))


def litert(node: Node, runtime: Runtime) -> DepthwisePlan:
    Operands(node).require_wide_sums()
    return tflite(node, runtime)
