"""What convolutions and dense layers share: sums of products with weights, and an output stage."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from quantkit.errors import InvalidValueError
from quantkit.graph import Node, Tensor
from quantkit.jit.steps import Step
from quantkit.kernels.matrix.packing import Layer, Packed, pack
from quantkit.ops.fused_activation import tflite_range, xnnpack_range
from quantkit.ops.multipliers import quantize_multiplier
from quantkit.ops.output_stage import FixedPointStage, FloatStage, OutputStage, WideFixedPointStage
from quantkit.ops.plan import Plan, Shaped, Spec, per_tensor, require_type
from quantkit.ops.table import Declined
from quantkit.runtimes import Runtime

Shape = tuple[int, ...]


@dataclass(frozen=True, kw_only=True, eq=False)
class MatrixPlan(Plan):
    """`stage(bias + sum((x - input_zero_point) * (weights - weight_zero_point)))`."""

    #: The rank of `weights`, and which of its axes is the output channel.
    weight_rank, channel_axis = 4, 0

    input_dtype: np.dtype[Any]
    input_zero_point: int
    #: In TFLite's layout for the operator.
    weights: np.ndarray
    #: One for all output channels, or one for each.
    weight_zero_point: np.ndarray
    bias: np.ndarray
    stage: OutputStage

    def __post_init__(self) -> None:
        require_type(np.empty(0, self.input_dtype), "int8", "uint8", "int16", "uint16")
        require_type(self.weights, "int8", "uint8", what="the type of its weights")
        require_type(self.bias, "int16", "int32", "int64", what="its bias")
        if self.weights.ndim != self.weight_rank or not self.weights.size:
            raise InvalidValueError(
                f"its weights have shape {self.weights.shape}, not {self.weight_rank} sizes"
            )
        channels = self.weights.shape[self.channel_axis]
        if self.bias.shape != (channels,):
            raise InvalidValueError(
                f"it has {channels} output channels, and a bias of shape {self.bias.shape}"
            )
        for what, values in ("scales", self.stage.multiplier), ("zero points", self.weight_zero_point):
            if np.shape(values) not in ((), (1,), (channels,)):
                raise InvalidValueError(
                    f"it has {channels} output channels, and {np.size(values)} weight {what}"
                )

    def centred_weights(self) -> np.ndarray:
        """The weights counted from their zero point, with the output channel first."""
        weights = np.moveaxis(self.weights, self.channel_axis, 0)
        if not np.any(self.weight_zero_point):
            return weights
        return weights - np.asarray(self.weight_zero_point, np.int16).reshape(-1, *[1] * (weights.ndim - 1))

    def results(self, *inputs: Shaped) -> tuple[Spec, ...]:
        (x,) = inputs
        require_type(x, self.input_dtype.name)
        return (Spec(self._result_shape(x.shape), self.stage.dtype),)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        return self.stage(self.sums(inputs[0]))

    def sums(self, x: np.ndarray) -> np.ndarray:
        """What the output stage gets, bias included, in int64 and plain NumPy."""
        raise NotImplementedError

    def _result_shape(self, shape: Shape) -> Shape:
        raise NotImplementedError

    def _layer(self, shape: Shape) -> Layer:
        """The same work as the kernel describes it."""
        raise NotImplementedError

    @cached_property
    def _packed(self) -> Callable[[Shape], Packed]:
        return lru_cache(maxsize=4)(lambda shape: pack(self._layer(shape)))

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        return [self._packed(inputs[0].shape).call(outputs[0], inputs[0])] if outputs[0].size else []


def exact_product(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`x @ weights` in int64. NumPy multiplies float64 far faster, and it holds every such sum exactly."""
    return (x.astype(np.float64) @ weights.astype(np.float64)).astype(np.int64)


class Operands:
    """The tensors of a node that multiplies by weights."""

    def __init__(self, node: Node) -> None:
        is_transposed = node.operator == "TRANSPOSE_CONV"  # its first input is the output's shape
        self.node, self.x, self.weights = node, node.input(2 * is_transposed), node.input(1)
        self.bias: Tensor | None = node.optional_input(2 + is_transposed)
        self.channel_axis = 3 if node.operator == "DEPTHWISE_CONV_2D" else 0
        self.input_scale, self.input_zero_point = per_tensor(self.x)
        self.out_scale, self.out_zero_point = per_tensor(node.output)
        encoding, rank = self.weights.encoding, len(self.weights.shape)
        if encoding is None:
            raise InvalidValueError(f"its weights ({self.weights.dtype}) are not quantized")
        if rank <= self.channel_axis:
            raise InvalidValueError(f"its weights have shape {self.weights.shape}")
        self.weight_scales = np.array(encoding.scale, np.float32, ndmin=1)
        self.weight_zero_points = np.array(encoding.zero_point, np.int32, ndmin=1)
        self.is_per_channel = self.weight_scales.size > 1
        if self.is_per_channel and (encoding.axis or 0) % rank != self.channel_axis:
            raise InvalidValueError(
                f"its weights' scales run along axis {encoding.axis}, not the output channels"
            )
        if packed := self.weights.packed_type:
            # LiteRT takes the packed bytes of an int16 depthwise layer for int8 weights.
            is_misread = node.operator == "DEPTHWISE_CONV_2D" and self.x.dtype != np.int8
            if packed != "int4" or is_transposed or is_misread or self.x.dtype == np.uint8:
                raise InvalidValueError(f"{packed} weights are not supported here, on {self.x.dtype} codes")

    @property
    def has_wide_sums(self) -> bool:
        """Whether TFLite sums in 64 bits, as it does for int16 codes unless the bias is int32."""
        return self.x.dtype.itemsize == 2 and (self.bias is None or self.bias.dtype != np.int32)

    def require_wide_sums(self) -> None:
        """LiteRT's own kernels are its reference kernels only then. The others round as the CPU suits."""
        if not self.has_wide_sums:
            raise Declined("LiteRT has an optimized kernel for 32-bit sums")

    def plan_fields(self, stage: OutputStage) -> dict[str, Any]:
        """The fields of `MatrixPlan`."""
        no_bias = np.zeros(self.weights.shape[self.channel_axis], stage.sums_dtype)
        return {
            "input_dtype": self.x.dtype,
            "input_zero_point": self.input_zero_point,
            "weights": self.weights.values,
            "weight_zero_point": self.weight_zero_points,
            "bias": no_bias if self.bias is None else self.bias.values.ravel(),
            "stage": stage,
        }

    def stage_fields(self, activation_range: dict[str, int]) -> dict[str, Any]:
        """The fields of `OutputStage`, but for the multiplier."""
        return {"dtype": self.node.output.dtype, "zero_point": self.out_zero_point, **activation_range}

    def multipliers_in_float32(self) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.float32(self.input_scale) * self.weight_scales / np.float32(self.out_scale)


def tflite_stage(node: Node, runtime: Runtime, *, product_in_float32: bool = False) -> FixedPointStage:
    """TFLite multiplies the input's and weights' scales in float64, except in its per-tensor kernels."""
    operands = Operands(node)
    product = operands.input_scale * operands.weight_scales.astype(np.float64)
    if product_in_float32 or operands.x.dtype == np.uint8:
        with np.errstate(over="ignore"):
            product = product.astype(np.float32).astype(np.float64)
    multiplier, shift = quantize_multiplier(product / operands.out_scale, rounding=runtime.rounding)
    kind = WideFixedPointStage if operands.has_wide_sums else FixedPointStage
    fields = operands.stage_fields(tflite_range(node))
    return kind(multiplier=multiplier, shift=shift, rounding=runtime.rounding, **fields)


def xnnpack_stage(node: Node) -> FloatStage:
    operands = Operands(node)
    types = {operands.x.dtype.name, operands.weights.dtype.name, node.output.dtype.name}
    if types not in ({"int8"}, {"uint8"}):
        raise Declined(f"XNNPACK takes only int8 or only uint8, not {' and '.join(sorted(types))}")
    if operands.is_per_channel if types == {"uint8"} else operands.weight_zero_points.any():
        raise Declined("XNNPACK takes neither uint8 weights per channel, nor int8 weights with a zero point")
    if operands.weights.packed_type and (
        node.operator != "FULLY_CONNECTED" or operands.weights.shape[-1] % 2
    ):
        raise Declined("XNNPACK takes int4 weights only in a dense layer whose rows are whole bytes")
    return FloatStage(
        multiplier=operands.multipliers_in_float32(), **operands.stage_fields(xnnpack_range(node))
    )
