"""Each operator's numbers, named as the arguments of CMSIS-NN's call for it.

A tuple is the initializer of the CMSIS-NN struct that it is named after. Offsets follow TFLite: those of
inputs and weights are the zero points negated, and the output's is the zero point itself.
"""

from __future__ import annotations

from dataclasses import fields, is_dataclass
from math import prod
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from quantkit.ops.addition import AddPlan
from quantkit.ops.convolution import ConvolutionPlan
from quantkit.ops.dense import DensePlan
from quantkit.ops.depthwise import DepthwisePlan
from quantkit.ops.matrix import MatrixPlan
from quantkit.ops.multiplication import MulPlan
from quantkit.ops.output_stage import FixedPointStage
from quantkit.ops.pad import PadPlan
from quantkit.ops.pooling import AveragePoolPlan, MaxPoolPlan, PoolPlan
from quantkit.ops.softmax import Softmax16Plan, SoftmaxPlan
from quantkit.ops.transposed_convolution import TransposedConvolutionPlan

if TYPE_CHECKING:
    from quantkit.graph import Node
    from quantkit.ops.plan import Plan

#: Numbers, tuples of them, arrays, and a few words such as the rounding.
Constants: TypeAlias = dict[str, Any]


def constants_of(node: Node, plan: Plan) -> Constants:
    """What a call for this node needs. Where CMSIS-NN has no such call, the plan's own fields."""
    if isinstance(plan, ConvolutionPlan):
        return _convolution(node, plan)
    if isinstance(plan, TransposedConvolutionPlan):
        return _transposed_convolution(node, plan)
    if isinstance(plan, DensePlan):
        return _dense(node, plan)
    if isinstance(plan, AddPlan | MulPlan):
        return _elementwise(node, plan)
    if isinstance(plan, AveragePoolPlan | MaxPoolPlan):
        return _pool(plan)
    if isinstance(plan, SoftmaxPlan | Softmax16Plan):
        return _softmax(node, plan)
    if isinstance(plan, PadPlan) and 0 < len(plan.padding) <= 4:
        before, after = ((0, 0, 0, *sides)[-4:] for sides in zip(*plan.padding, strict=True))
        return {"pad_value": plan.value, "pre_pad": before, "post_pad": after}
    return _plan_fields(plan)


def dims(shape: tuple[int, ...]) -> tuple[int, ...]:
    """A `cmsis_nn_dims`: n, h, w and c. Axes before the last three are all part of n."""
    return prod(shape[:-3]), *(1, 1, 1, *shape)[-3:]


def _tile(name: str, down: int, across: int) -> Constants:
    return {f"{name}_w": across, f"{name}_h": down}


def _struct(constants: Constants, *members: str) -> tuple[Any, ...]:
    """The members in this order. Tiles and the activation range are structs within it."""

    def member(name: str) -> Any:
        parts = ("min", "max") if name == "activation" else ("w", "h")
        return constants[name] if name in constants else tuple(constants[f"{name}_{part}"] for part in parts)

    return tuple(map(member, members))


def _matrix(plan: MatrixPlan, multiplier_count: int) -> Constants:
    stage, filter_offsets = plan.stage, -np.ravel(plan.weight_zero_point).astype(np.int32)
    factors = {"multiplier": stage.multiplier}  # a float32 for the runtimes that scale in floats
    if isinstance(stage, FixedPointStage):
        factors = {
            "multiplier": np.asarray(stage.multiplier, np.int32),
            "shift": np.asarray(stage.shift, np.int32),
        }
    return {
        "input_offset": -plan.input_zero_point,
        "filter_offset": filter_offsets if np.ptp(filter_offsets) else int(filter_offsets[0]),
        "output_offset": stage.zero_point,
        "activation_min": stage.activation_min,
        "activation_max": stage.activation_max,
        **{name: np.resize(values, multiplier_count) for name, values in factors.items()},
        "bias_dims": dims(plan.bias.shape),
        "bias_data": plan.bias,
        "filter_dims": dims(plan.weights.shape),
        "filter_data": plan.weights,
    }


def _convolution(node: Node, plan: ConvolutionPlan) -> Constants:
    # The calls take a multiplier for each channel even where the weights have one scale.
    constants = _matrix(plan, plan.bias.size) | _tile("stride", *plan.stride)
    constants |= _tile("padding", plan.padding[0], plan.padding[2]) | _tile("dilation", *plan.dilation)
    offsets, window = ("input_offset", "output_offset"), ("stride", "padding", "dilation", "activation")
    if isinstance(plan, DepthwisePlan):
        constants["ch_mult"] = plan.bias.size // node.input(0).shape[3]
        return constants | {"dw_conv_params": _struct(constants, *offsets, "ch_mult", *window)}
    return constants | {"conv_params": _struct(constants, *offsets, *window)}


def _transposed_convolution(node: Node, plan: TransposedConvolutionPlan) -> Constants:
    # Where the rows or columns to cut are an odd number, the extra one is at the end.
    sizes = zip(node.input(2).shape[1:3], plan.stride, plan.weights.shape[1:3], plan.out_size, strict=True)
    extra = [max(0, (size - 1) * step + taps - out) % 2 for size, step, taps, out in sizes]
    constants = (
        _matrix(plan, plan.bias.size) | _tile("stride", *plan.stride) | _tile("padding", *plan.padding)
    )
    constants |= _tile("padding_offsets", *extra) | _tile("dilation", 1, 1)
    members = (
        "input_offset",
        "output_offset",
        "stride",
        "padding",
        "padding_offsets",
        "dilation",
        "activation",
    )
    return constants | {"transpose_conv_params": _struct(constants, *members)}


def _dense(node: Node, plan: DensePlan) -> Constants:
    (channels, depth), count = plan.weights.shape, np.size(plan.stage.multiplier)
    rows = prod(node.output.shape) // channels
    constants = _matrix(plan, count) | {"is_per_channel": int(count > 1)}
    constants |= {
        "input_dims": (rows, 1, 1, depth),
        "filter_dims": (depth, 1, 1, channels),
        "output_dims": (rows, 1, 1, channels),
    }
    if np.ndim(constants["filter_offset"]):  # the struct holds only one
        return constants
    members = "input_offset", "filter_offset", "output_offset", "activation"
    return constants | {"fc_params": _struct(constants, *members)}


def _elementwise(node: Node, plan: AddPlan | MulPlan) -> Constants:
    constants: Constants = {"input_1_offset": -plan.a_zero_point, "input_2_offset": -plan.b_zero_point}
    if isinstance(plan, AddPlan):
        constants |= {
            "input_1_mult": plan.a_multiplier,
            "input_1_shift": plan.a_shift,
            "input_2_mult": plan.b_multiplier,
            "input_2_shift": plan.b_shift,
            "left_shift": plan.left_shift,
        }
    return constants | {
        "out_offset": plan.out_zero_point,
        "out_mult": plan.out_multiplier,
        "out_shift": plan.out_shift,
        "out_activation_min": plan.activation_min,
        "out_activation_max": plan.activation_max,
        "block_size": prod(node.output.shape),
    }


def _pool(plan: PoolPlan) -> Constants:
    constants: Constants = {
        "filter_dims": (1, *plan.window, 1),
        **_tile("stride", *plan.stride),
        **_tile("padding", plan.padding[0], plan.padding[2]),
        "activation_min": plan.activation_min,
        "activation_max": plan.activation_max,
    }
    return constants | {"pool_params": _struct(constants, "stride", "padding", "activation")}


def _softmax(node: Node, plan: SoftmaxPlan | Softmax16Plan) -> Constants:
    *rows, row_size = node.output.shape
    constants: Constants = {
        "num_rows": prod(rows),
        "row_size": row_size,
        "mult": plan.input_multiplier,
        "shift": plan.input_shift,
    }
    if isinstance(plan, SoftmaxPlan):
        return constants | {"diff_min": plan.diff_min}
    return constants | {"exp_lut": plan.exp_table, "one_by_one_lut": plan.reciprocal_table}


def _plan_fields(plan: Any) -> Constants:
    constants: Constants = {}
    for field in fields(plan):
        value = getattr(plan, field.name)
        if is_dataclass(value):
            constants |= {f"{field.name}_{name}": each for name, each in _plan_fields(value).items()}
        elif isinstance(value, np.ndarray | np.generic):
            constants[field.name] = value if value.size != 1 else value.ravel()[0]
        elif isinstance(value, str) or _is_numbers(value):
            constants[field.name] = value
    return constants


def _is_numbers(value: object) -> bool:
    if isinstance(value, tuple):
        return bool(value) and all(map(_is_numbers, value))
    return isinstance(value, int | float | np.number)
