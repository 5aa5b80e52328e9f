"""The int8 depthwise layer that an older chip's driver computes from real values, in float64."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from quantkit.errors import InvalidValueError
from quantkit.jit.steps import Call, Step
from quantkit.ops.copying import copy_steps
from quantkit.ops.depthwise import DepthwisePlan
from quantkit.ops.plan import require_type

_PRODUCTS_IN_A_GRAIN = 1 << 14


@dataclass(frozen=True, kw_only=True, eq=False)
class RealDepthwisePlan(DepthwisePlan):
    """Inputs, weights and bias each become float32. Their sum is float64, and is quantized as a float32."""

    input_scale: float
    weight_scales: np.ndarray
    out_scale: float

    def __post_init__(self) -> None:
        super().__post_init__()
        require_type(np.empty(0, self.input_dtype), "int8")
        require_type(np.empty(0, self.stage.dtype), "int8", "uint8", what="its output")
        if not all(np.isfinite(values).all() for values in self._real_constants()):
            raise InvalidValueError("its scales make its weights or bias too large for float32")

    @np.errstate(over="ignore", invalid="ignore")
    def _real_constants(self) -> tuple[np.ndarray, np.ndarray]:
        """The bias, and the weights as (row, column, channel)."""
        weights = (self.weights[0].astype(np.int32) - self.weight_zero_point).astype(np.float32)
        bias = self.bias.astype(np.float32) * (np.float32(self.input_scale) * self.weight_scales)
        return bias.astype(np.float64), (weights * self.weight_scales).astype(np.float64)

    @np.errstate(over="ignore", invalid="ignore")
    def _estimate(self) -> np.ndarray:
        """The layer as one float32 sum of codes times factors, with a column for each channel.

        The rows are how far from a whole number that sum is trusted, its first term, and each tap's factor.
        """
        bias, weights = self._real_constants()
        input_scale, scale = float(np.float32(self.input_scale)), float(np.float32(self.out_scale))
        factors = weights.reshape(-1, bias.size) * (input_scale / scale)
        first = bias / scale + self.stage.zero_point - self.input_zero_point * factors.sum(0)
        # No partial sum exceeds `largest`, so a rounding moves a result by at most 2^-24 of that. The
        # estimate has one for each tap and two for its constants, and the driver's sum is worth five more.
        largest = abs(first) + 128 * abs(factors).sum(0) + 256
        trusted = 0.5 - (len(factors) + 8) * 2.0**-24 * largest
        # With extreme scales the driver's own floats may overflow or underflow.
        is_usual = all(2**-40 < each < 2**40 for each in (input_scale, scale))
        return np.nan_to_num(np.vstack([trusted, first, factors]) * (is_usual & (trusted > 0))).astype(
            np.float32
        )

    @np.errstate(over="ignore", invalid="ignore")
    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        shape, (bias, weights) = self._result_shape(inputs[0].shape), self._real_constants()
        widths = (0, 0), self.padding[:2], self.padding[2:], (0, 0)
        codes = np.pad(inputs[0], widths, constant_values=self.padding_value).astype(np.float32)
        x = ((codes - self.input_zero_point) * np.float32(self.input_scale)).repeat(
            shape[3] // codes.shape[3], 3
        )
        total = np.broadcast_to(bias, shape)
        for row, column in product(*map(range, weights.shape[:2])):
            window = x[
                :, row * self.dilation[0] :: self.stride[0], column * self.dilation[1] :: self.stride[1]
            ]
            total = total + window[:, : shape[1], : shape[2]] * weights[row, column]
        steps = total.astype(np.float32) / np.float32(self.out_scale) + np.float32(self.stage.zero_point)
        limited = np.fmin(np.fmax(np.rint(steps), self.stage.activation_min), self.stage.activation_max)
        return limited.astype(self.stage.dtype)

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        (x,), (out,) = inputs, outputs
        if not out.size:
            return []
        (top, bottom, left, right), (images, height, width, depth) = self.padding, x.shape
        steps: list[Step] = []
        if any(self.padding) or depth != out.shape[3]:
            # The kernel takes an image that is padded already, and has one channel for each of the output's.
            shape = images, top + height + bottom, left + width + right, depth, out.shape[3] // depth
            padded = np.full(shape, self.padding_value, x.dtype)
            steps = copy_steps(padded[:, top : top + height, left : left + width], x[..., None])
            x = padded.reshape(*shape[:3], -1)
        image, row, column, _ = x.strides
        taps = np.add.outer(
            np.arange(self.weights.shape[1]) * self.dilation[0] * row,
            np.arange(self.weights.shape[2]) * self.dilation[1] * column,
        )
        limits = self.stage.zero_point, self.stage.activation_min, self.stage.activation_max
        numbers = np.array([self.input_zero_point, self.input_scale, self.out_scale, *limits], np.float32)
        geometry = *out.shape[1:], image, row * self.stride[0], column * self.stride[1], taps.size
        arguments = (
            *geometry,
            taps.astype(np.int32),
            numbers,
            self._estimate(),
            *self._real_constants(),
            x,
            out,
        )
        grain = 1 + _PRODUCTS_IN_A_GRAIN // (out[0, 0].size * taps.size)
        kernel = "tensor.vivante.real_depthwise", out.dtype.name
        return [*steps, Call(kernel, images * out.shape[1], arguments, grain)]
