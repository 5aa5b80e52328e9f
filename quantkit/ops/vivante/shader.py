"""Layers on the shader cores, which keep their running sums in float32.

That is exact up to 2**24, so the integer kernels do nearly all the work. Only a channel whose sum may grow
larger, and whose code could then change, is computed again in the shader's own order.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from quantkit.element_types import code_range
from quantkit.jit.steps import Step
from quantkit.ops.convolution import ConvolutionPlan
from quantkit.ops.dense import DensePlan
from quantkit.ops.depthwise import DepthwisePlan
from quantkit.ops.matrix import MatrixPlan


@dataclass(frozen=True, kw_only=True, eq=False)
class ShaderPlan(MatrixPlan):
    """Each sum starts as the bias, and takes on exact sums of a few products, rounding each time."""

    #: Whether the zero point is taken from each input. If not, it is folded into the bias.
    centres_inputs: ClassVar[bool]

    def order_is_known(self) -> bool:
        """Whether the emulator was seen to round such a layer's sums in this order."""
        return True

    def _run(self) -> int:
        """How many products are summed exactly, before they are added in float32."""
        raise NotImplementedError

    def _terms(self, x: np.ndarray, channels: np.ndarray) -> np.ndarray:
        """The codes under these channels' weights, as (group, position, term). One group serves all."""
        raise NotImplementedError

    def _factors(self) -> np.ndarray:
        """The centred weights as (channel, term)."""
        return self.centred_weights().astype(np.int64)

    @cached_property
    def _starts(self) -> np.ndarray:
        folded = 0 if self.centres_inputs else self.input_zero_point * self._factors().sum(axis=1)
        return (self.bias - folded).astype(np.int32)

    def _float_sums(self, x: np.ndarray, channels: np.ndarray) -> np.ndarray:
        terms = self._terms(x, channels).astype(np.float32) - self.input_zero_point * self.centres_inputs
        factors = self._factors()[channels].astype(np.float32).reshape(len(terms), -1, terms.shape[2])
        sums = self._starts[channels].astype(np.float32).reshape(len(terms), 1, -1)
        for start in range(0, terms.shape[2], self._run()):
            run = slice(start, start + self._run())
            sums = sums + terms[..., run] @ factors[..., run].transpose(0, 2, 1)
        whole = np.clip(sums.transpose(1, 0, 2).astype(np.int64), *code_range("int32"))
        return whole.reshape(*self._result_shape(x.shape)[:-1], len(channels))

    def sums(self, x: np.ndarray) -> np.ndarray:
        return self._float_sums(x, np.arange(len(self.bias)))

    @cached_property
    def doubtful_channels(self) -> np.ndarray:
        """Those where float32 may round a sum, and where not every possible sum gives one code."""
        factors = self._factors()
        low, high = np.subtract(code_range(self.input_dtype), self.input_zero_point * self.centres_inputs)
        reach = abs(factors).sum(axis=1) * max(-low, high)
        largest = abs(self._starts.astype(np.int64)) + reach
        reach += (largest >> 23) * (factors.shape[1] // self._run() + 2)  # all that rounding can add
        ends = np.clip([self._starts - reach, self._starts + reach], *code_range("int32"))
        may_change = np.not_equal(*self.stage(ends)) | (largest >= 2**31)
        return np.flatnonzero((largest > 2**24) & may_change)

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        steps = super()._steps(inputs, outputs)
        if steps and self.doubtful_channels.size:
            steps.append(partial(self._correct, inputs[0], outputs[0]))
        return steps

    def _correct(self, x: np.ndarray, out: np.ndarray) -> None:
        channels = self.doubtful_channels
        multipliers = np.broadcast_to(self.stage.multiplier, self.bias.shape)
        out[..., channels] = replace(self.stage, multiplier=multipliers[channels])(
            self._float_sums(x, channels)
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class ShaderDensePlan(ShaderPlan, DensePlan):
    centres_inputs = True

    def order_is_known(self) -> bool:
        return self.input_dtype == np.int8 and self.stage.multiplier.size > 1

    def _run(self) -> int:
        return 32

    def _terms(self, x: np.ndarray, channels: np.ndarray) -> np.ndarray:
        return x.reshape(1, -1, self.weights.shape[1])


@dataclass(frozen=True, kw_only=True, eq=False)
class ShaderConvolutionPlan(ShaderPlan, ConvolutionPlan):
    """Terms are in the order of input channel, row and column."""

    centres_inputs = False

    def _run(self) -> int:
        return 16

    def _factors(self) -> np.ndarray:
        return np.moveaxis(self._filters(), 3, 1).reshape(len(self.bias), -1).astype(np.int64)

    def _terms(self, x: np.ndarray, channels: np.ndarray) -> np.ndarray:
        size = self._group_size()
        groups = x.shape[3] // size
        x = np.pad(
            x, ((0, 0), self.padding[:2], self.padding[2:], (0, 0)), constant_values=self.padding_value
        )
        spans = [
            (taps - 1) * gap + 1 for taps, gap in zip(self.weights.shape[1:3], self.dilation, strict=True)
        ]
        windows = sliding_window_view(x.reshape(*x.shape[:3], groups, size), spans, (1, 2))
        windows = windows[
            :, :: self.stride[0], :: self.stride[1], :, :, :: self.dilation[0], :: self.dilation[1]
        ]
        windows = np.moveaxis(windows, 3, 0)
        if groups > 1:
            windows = windows[channels * groups // len(self.bias)]
        return windows.reshape(len(windows), -1, size * self.weights.shape[1] * self.weights.shape[2])


@dataclass(frozen=True, kw_only=True, eq=False)
class ShaderDepthwisePlan(ShaderConvolutionPlan, DepthwisePlan):
    centres_inputs = True

    def order_is_known(self) -> bool:
        return self.weights.shape[2] <= 5  # a wider window has another shader

    def _run(self) -> int:
        return self.weights.shape[2]
