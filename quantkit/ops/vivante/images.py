"""The pools and the resizes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from quantkit.element_types import code_range
from quantkit.graph import Node
from quantkit.jit.steps import Call, Step
from quantkit.ops import resize
from quantkit.ops.depthwise import DepthwisePlan
from quantkit.ops.fused_activation import xnnpack_range
from quantkit.ops.plan import per_tensor
from quantkit.ops.pooling import MaxPoolPlan, PoolPlan, pool_fields
from quantkit.ops.table import Declined
from quantkit.ops.vivante.activations import require_8_bits, require_one_encoding
from quantkit.ops.vivante.stages import EngineStage, leading_bits
from quantkit.ops.windows import check_sum_fits
from quantkit.runtimes import Runtime

# The engine's shortest multiplier moves a mean by up to 2**-7 of a code, and no mean of an odd number of
# codes, up to this many, is that near to a tie.
_LARGEST_WINDOW_WITHOUT_TIES = 49
_LARGEST_WINDOW_ON_THE_ENGINE = 11  # on a side


@dataclass(frozen=True, kw_only=True, eq=False)
class FloatAveragePoolPlan(PoolPlan):
    """`mean * ratio + zero point` in float32, with ties to even."""

    input_zero_point: int
    out_zero_point: int
    #: The input's scale over the output's.
    ratio: float

    def __post_init__(self) -> None:
        super().__post_init__()
        check_sum_fits(2 * prod(self.window), self.dtype)  # a code less its zero point has one more bit

    @np.errstate(over="ignore")
    def _pooled(self, window: np.ndarray) -> np.ndarray:
        mean = (window - self.input_zero_point).sum(axis=1).astype(np.float32) / window.shape[1]
        return np.rint(mean * np.float32(self.ratio) + self.out_zero_point)

    def _kernel(self) -> tuple[tuple[Any, ...], Sequence[int]]:
        constants = self.input_zero_point, self.out_zero_point, int(np.float32(self.ratio).view(np.int32))
        return ("tensor.vivante.average", self.dtype.name), constants


@dataclass(frozen=True, kw_only=True, eq=False)
class EvenBilinearPlan(resize.ResizeBilinearPlan):
    """Blends across and then down, in float32. Ties go to the even code."""

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        left, right = (inputs[0][:, :, column].astype(np.float32) for column in self.columns.T)
        blended = left + (right - left) * self.column_weights[:, None]
        top, bottom = (blended[:, row] for row in self.rows.T)
        return np.rint(top + (bottom - top) * self.row_weights[:, None, None]).astype(self.dtype)

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        calls = super()._steps(inputs, outputs)
        return [
            call._replace(kernel=("tensor.vivante.bilinear", self.dtype.name))
            for call in calls
            if isinstance(call, Call)
        ]


def max_pool(node: Node, runtime: Runtime) -> MaxPoolPlan:
    require_8_bits(node.output)
    require_one_encoding(node, node.input(0))
    if runtime.npu.has_stream_processor and node.input(0).shape[2:3] == (1,):
        raise Declined("the driver can garble an image that is one wide")
    return MaxPoolPlan(**pool_fields(node) | xnnpack_range(node))


def average_pool(node: Node, runtime: Runtime) -> FloatAveragePoolPlan:
    require_8_bits(node.output)
    (input_scale, input_zero_point), (scale, zero_point) = per_tensor(node.input(0)), per_tensor(node.output)
    return FloatAveragePoolPlan(
        input_zero_point=input_zero_point,
        out_zero_point=zero_point,
        ratio=min(input_scale / scale, 2.0**40),
        **pool_fields(node) | xnnpack_range(node),
    )


def average_pool_on_the_engine(node: Node, runtime: Runtime) -> DepthwisePlan:
    """The driver makes it a depthwise layer whose weights are all the type's highest code."""
    pool, chip = average_pool(node, runtime), runtime.npu
    takes_type = chip.convolutions_were_measured and (chip.engine_takes_int8 or pool.dtype == np.uint8)
    has_shape = pool.stride in ((1, 1), (2, 2)) and pool.window[0] == pool.window[1] and not any(pool.padding)
    if not (takes_type and has_shape and 2 <= pool.window[0] <= _LARGEST_WINDOW_ON_THE_ENGINE):
        raise Declined("it runs on the shader cores")
    channels, weight = node.input(0).shape[3], code_range(pool.dtype)[1]
    weight_scale = np.float32(1) / prod(pool.window) / weight
    with np.errstate(over="ignore"):
        multiplier = per_tensor(node.input(0))[0] * weight_scale / per_tensor(node.output)[0]
    stage = EngineStage(
        dtype=pool.dtype,
        zero_point=pool.out_zero_point,
        multiplier=leading_bits(np.array([multiplier]), chip.multiplier_bits),
        activation_min=pool.activation_min,
        activation_max=pool.activation_max,
    )
    return DepthwisePlan(
        input_dtype=pool.dtype,
        input_zero_point=pool.input_zero_point,
        weights=np.full((1, *pool.window, channels), weight, pool.dtype),
        weight_zero_point=np.zeros(1, np.int32),
        bias=np.zeros(channels, np.int32),
        stage=stage,
        stride=pool.stride,
        dilation=(1, 1),
        padding=pool.padding,
        padding_value=pool.input_zero_point,
    )


def average_pool_without_ties(node: Node, runtime: Runtime) -> FloatAveragePoolPlan:
    require_one_encoding(node, node.input(0))
    plan = average_pool(node, runtime)
    if any(plan.padding) or prod(plan.window) % 2 == 0 or prod(plan.window) > _LARGEST_WINDOW_WITHOUT_TIES:
        raise Declined("a mean can be a tie, or close to one")
    return plan


def bilinear(node: Node, runtime: Runtime) -> EvenBilinearPlan:
    require_8_bits(node.output)
    require_one_encoding(node, node.input(0))
    (rows, row_weights), (columns, column_weights) = resize.sampled_in_floats(node)
    return EvenBilinearPlan(
        dtype=node.output.dtype,
        rows=rows,
        columns=columns,
        row_weights=row_weights,
        column_weights=column_weights,
        weight_bits=None,
    )


def _require_doubling(node: Node) -> None:
    if node.attributes.get("align_corners") or node.output.shape[1:3] != tuple(
        2 * size for size in node.input(0).shape[1:3]
    ):
        raise Declined("it does not double the size")


def bilinear_doubling(node: Node, runtime: Runtime) -> EvenBilinearPlan:
    _require_doubling(node)
    return bilinear(node, runtime)


def nearest_doubling(node: Node, runtime: Runtime) -> resize.ResizeNearestPlan:
    _require_doubling(node)
    require_one_encoding(node, node.input(0))
    if prod(node.input(0).shape[1:]) == 1:
        raise Declined("the driver can garble an image of one element")
    return resize.nearest(node, runtime)
