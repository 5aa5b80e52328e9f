"""Convolutions and dense layers. The chip and the layer's types decide which unit computes it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from quantkit.chips import Chip
from quantkit.graph import Node
from quantkit.ops import convolution, dense, depthwise, transposed_convolution
from quantkit.ops.fused_activation import xnnpack_range
from quantkit.ops.matrix import MatrixPlan, Operands
from quantkit.ops.table import Declined
from quantkit.ops.vivante.real_depthwise import RealDepthwisePlan
from quantkit.ops.vivante.routes import route
from quantkit.ops.vivante.shader import (
    ShaderConvolutionPlan,
    ShaderDensePlan,
    ShaderDepthwisePlan,
    ShaderPlan,
)
from quantkit.ops.vivante.stages import EngineStage, ShaderStage, leading_bits
from quantkit.runtimes import Runtime

_PLANS: dict[str, Any] = {
    "CONV_2D": convolution.plan,
    "DEPTHWISE_CONV_2D": depthwise.plan,
    "FULLY_CONNECTED": dense.plan,
    "TRANSPOSE_CONV": transposed_convolution.plan,
}
_SHADER_PLANS = {
    "CONV_2D": ShaderConvolutionPlan,
    "DEPTHWISE_CONV_2D": ShaderDepthwisePlan,
    "FULLY_CONNECTED": ShaderDensePlan,
}
_OLDER_ENGINES_MULTIPLIERS = 2.0**-45, 2.0**15


def exact(node: Node, runtime: Runtime) -> MatrixPlan:
    """The plan of a layer of a kind in which no code was found to differ from the emulator's."""
    plan = of_a_usual_shape(node, runtime)
    if isinstance(plan, ShaderPlan) and not plan.order_is_known() and plan.doubtful_channels.size:
        raise Declined("the order in which this shader rounds its sums is not known")
    return plan


def of_a_usual_shape(node: Node, runtime: Runtime) -> MatrixPlan:
    plan = measured(node, runtime)
    if not route(Operands(node), runtime.npu).has_usual_shape:
        raise Declined("the driver has other ways for such a shape")
    if isinstance(plan.stage, EngineStage) and not runtime.npu.engine_takes_int8:
        lowest, highest = _OLDER_ENGINES_MULTIPLIERS
        if not lowest <= plan.stage.multiplier.item() < highest:
            raise Declined("the engine cannot hold this multiplier")
    return plan


def measured(node: Node, runtime: Runtime) -> MatrixPlan:
    if not runtime.npu.convolutions_were_measured:
        raise Declined("the emulator cannot run a convolution for this chip")
    return of_a_usual_kind(node, runtime)


def of_a_usual_kind(node: Node, runtime: Runtime) -> MatrixPlan:
    operands = Operands(node)
    x, weights = operands.x, operands.weights
    if weights.dtype == np.uint8:
        is_usual = x.dtype == np.uint8 and not operands.is_per_channel
    else:
        is_usual = (x.dtype == np.int8 or operands.is_per_channel) and not operands.weight_zero_points.any()
    if not is_usual or x.dtype != node.output.dtype:
        raise Declined("its types are not a combination that was measured")
    if node.operator == "CONV_2D" and x.shape[-1:] != weights.shape[-1:]:
        raise Declined("the driver has no grouped convolution")
    return of_8_bits(node, runtime)


def of_8_bits(node: Node, runtime: Runtime) -> MatrixPlan:
    """The chip's rule for any layer of 8-bit codes."""
    operands, chip = Operands(node), runtime.npu
    if operands.x.dtype.itemsize != 1 or node.output.dtype.itemsize != 1:
        raise Declined("only 8-bit layers were fitted")
    fields = operands.stage_fields(xnnpack_range(node))
    if route(operands, chip).is_on_the_engine:
        return _PLANS[node.operator](
            node, EngineStage(multiplier=_engine_multiplier(operands, chip), **fields)
        )
    plan = _PLANS[node.operator](node, ShaderStage(multiplier=operands.multipliers_in_float32(), **fields))
    if node.operator == "DEPTHWISE_CONV_2D" and operands.x.dtype == np.int8:
        return RealDepthwisePlan(
            input_scale=operands.input_scale,
            weight_scales=operands.weight_scales,
            out_scale=operands.out_scale,
            **plan.__getstate__(),
        )
    if node.operator == "FULLY_CONNECTED" and operands.x.dtype == np.int8 and not operands.is_per_channel:
        with np.errstate(over="ignore"):
            product = np.float32(operands.input_scale) * operands.weight_scales
            plan = replace(
                plan, stage=replace(plan.stage, multiplier=product * (1 / np.float32(operands.out_scale)))
            )
    return _SHADER_PLANS.get(node.operator, type(plan))(**plan.__getstate__())


@np.errstate(over="ignore")
def _engine_multiplier(operands: Operands, chip: Chip) -> np.ndarray:
    multiplier = operands.multipliers_in_float32()
    if operands.is_per_channel:
        in_float64 = operands.input_scale * operands.weight_scales.astype(np.float64) / operands.out_scale
        multiplier = in_float64.astype(np.float32)
    return leading_bits(multiplier, chip.multiplier_bits)
