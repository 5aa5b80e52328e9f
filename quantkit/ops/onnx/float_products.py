"""Convolutions and dense layers that ONNX Runtime leaves in float32."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import prod

import numpy as np

from quantkit.errors import InvalidValueError, check_choice
from quantkit.jit.steps import Call, Scratch, Step, aligned_copy
from quantkit.kernels.onnx.tiles import COLUMNS, PANEL, ROWS
from quantkit.ops.onnx.coding import FLOAT, Coding, RealPlan, numbers
from quantkit.ops.onnx.float_sums import in_blocks, in_fours, in_lanes, runs_of_four
from quantkit.ops.onnx.taps import Window, check_tap_count, under, window_steps

Shape = tuple[int, ...]
_PRODUCTS_IN_A_GRAIN = 1 << 17


@dataclass(frozen=True, kw_only=True, eq=False)
class FloatConvolutionPlan(RealPlan):
    """Each sum runs over the channels of a group, and within each channel over the window."""

    #: Real values, as (output channel, row, column, input channel of the group).
    weights: np.ndarray
    bias: np.ndarray
    window: Window
    #: "blocks", "fours" or "lanes", as in `float_sums`.
    order: str
    block: int
    #: Whether sums start from the bias. Otherwise it is added last.
    bias_first: bool = False

    def __post_init__(self) -> None:
        check_choice("order", self.order, ("blocks", "fours", "lanes"))
        fits = self.weights.ndim == 4 and self.weights.shape[1:3] == self.window.size and self.block > 0
        if not fits or not self.weights.size or self.bias.shape != self.weights.shape[:1]:
            raise InvalidValueError(
                f"weights of shape {self.weights.shape} do not fit its window or its bias"
            )

    def _image_shape(self, shape: Shape) -> Shape:
        """The input's shape as an image."""
        return shape

    def _shape(self, shape: Shape) -> Shape:
        pixels, (filters, _, _, depth) = self.window.output_shape(shape), self.weights.shape
        if shape[3] % depth or filters % (shape[3] // depth):
            raise InvalidValueError(
                f"weights of shape {self.weights.shape} do not fit an input of shape {shape}"
            )
        return (*pixels, filters)

    def _filters(self, groups: int) -> np.ndarray:
        """The weights as (group, filter, step)."""
        return np.moveaxis(self.weights, 3, 1).reshape(groups, len(self.weights) // groups, -1)

    def _ends(self, groups: int) -> list[np.ndarray]:
        """What sums start from and what is added to them, each as (group, filter)."""
        bias = self.bias.reshape(groups, -1)
        return [bias, np.zeros_like(bias)][:: 1 if self.bias_first else -1]

    def _real(self, x: np.ndarray) -> np.ndarray:
        shape = self._image_shape(x.shape)
        groups, taps = shape[3] // self.weights.shape[3], self.window.taps(shape)
        rows = under(x.reshape(shape), taps).swapaxes(1, 2).reshape(len(taps), groups, self.weights[0].size)
        filters, (first, last) = self._filters(groups), self._ends(groups)
        if self.order == "blocks":
            sums = in_blocks(rows, filters, first, self.block)
        else:
            sums = (in_fours if self.order == "fours" else in_lanes)(rows, filters, first)
        return (sums + last).reshape(self._shape(x.shape))

    @cached_property
    def _packed(self) -> dict[int, np.ndarray]:
        return {}

    def _strips(self, groups: int) -> np.ndarray:
        """The weights as `kernels.onnx.convolution` reads them."""
        if groups not in self._packed:
            first, last = self._ends(groups)
            steps = np.concatenate([first[..., None], self._filters(groups), last[..., None]], axis=2)
            steps = np.pad(steps, [(0, 0), (0, -steps.shape[1] % COLUMNS), (0, 0)])
            self._packed[groups] = aligned_copy(steps.reshape(-1, COLUMNS, steps.shape[2]).swapaxes(1, 2))
        return self._packed[groups]

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        x, (out,) = inputs[0].reshape(self._image_shape(inputs[0].shape)), outputs
        (filters, _, _, depth), count, channels = self.weights.shape, prod(self.window.size), x.shape[3]
        if self.order == "fours" and depth == 1 and filters == channels and not self.bias_first:
            floats = np.append(self.weights.reshape(filters, count).T, self.bias)
            return window_steps(
                self, "depthwise", self.window.taps(x.shape), runs_of_four(count), floats, x, out
            )
        if self.order != "blocks":
            return super()._steps(inputs, outputs)
        taps, groups = self.window.taps(x.shape), channels // depth
        order = np.arange(count * depth, dtype=np.int32).reshape(count, depth).T.copy()
        tables = taps, order, self._strips(groups), numbers(self.source, self.result)
        scratch = Scratch(FLOAT.itemsize * (ROWS * COLUMNS + PANEL * order.size))
        arguments = channels, filters, groups, self.block, *tables, scratch, x, out
        grain = 1 + _PRODUCTS_IN_A_GRAIN // (ROWS * self.weights.size)
        return [Call(("onnx.convolution.convolve", *self._types), -(-len(taps) // ROWS), arguments, grain)]


@dataclass(frozen=True, kw_only=True, eq=False)
class FloatDensePlan(FloatConvolutionPlan):
    """A dense layer, as a convolution of one pixel for each row of the input."""

    keep_num_dims: bool = False

    def _image_shape(self, shape: Shape) -> Shape:
        return prod(shape) // self.weights.shape[3], 1, 1, self.weights.shape[3]

    def _shape(self, shape: Shape) -> Shape:
        filters, _, _, depth = self.weights.shape
        if prod(shape) % depth or (self.keep_num_dims and shape[-1:] != (depth,)):
            raise InvalidValueError(f"weights of shape {filters, depth} do not fit an input of shape {shape}")
        rows, _, _ = self.window.output_shape(self._image_shape(shape))
        return (*shape[:-1], filters) if self.keep_num_dims else (rows, filters)


@dataclass(frozen=True, kw_only=True, eq=False)
class FloatTransposedConvolutionPlan(RealPlan):
    """A product gives each pixel's share of each tap. Shares are added tap by tap, and then the bias."""

    operands = slice(2, 3)

    #: Real values, as (output channel, row, column, input channel).
    weights: np.ndarray
    bias: np.ndarray
    stride: tuple[int, int]
    #: The rows above and the columns on the left that are cut from the result.
    padding: tuple[int, int]
    out_size: tuple[int, int]

    def __post_init__(self) -> None:
        if self.bias.shape != self.weights.shape[:1] or min(self.stride) < 1 or min(self.padding) < 0:
            raise InvalidValueError("its bias, strides or padding do not fit")

    @cached_property
    def _shares(self) -> FloatConvolutionPlan:
        taps = np.moveaxis(self.weights, 0, 2).reshape(-1, 1, 1, self.weights.shape[3])
        bias, floats = np.zeros(len(taps), FLOAT), Coding(FLOAT)
        return FloatConvolutionPlan(
            weights=taps,
            window=Window(),
            order="blocks",
            block=128,
            bias=bias,
            source=self.source,
            result=floats,
        )

    def _reach(self, shape: Shape) -> list[int]:
        """A height and a width that hold every share, and the output."""
        axes = zip(shape[1:3], self.stride, self.weights.shape[1:3], self.padding, self.out_size, strict=True)
        return [max(size * step + taps, cut + out) for size, step, taps, cut, out in axes]

    def _shape(self, shape: Shape) -> Shape:
        if len(shape) != 4 or shape[3] != self.weights.shape[3]:
            raise InvalidValueError(
                f"weights of shape {self.weights.shape} do not fit an input of shape {shape}"
            )
        check_tap_count(max(prod(self._shares._shape(shape)), prod(self._reach(shape)) * len(self.weights)))
        return shape[0], *self.out_size, len(self.weights)

    def _spread(self, shares: np.ndarray) -> np.ndarray:
        (batch, height, width, _), (filters, *kernel, _) = shares.shape, self.weights.shape
        shares = shares.reshape(batch, height, width, *kernel, filters)
        sums = np.zeros((batch, *self._reach(shares.shape), filters), FLOAT)
        for row, column in product(*map(range, kernel)):
            sums[:, row :: self.stride[0], column :: self.stride[1]][:, :height, :width] += shares[
                :, :, :, row, column
            ]
        return (
            sums[:, self.padding[0] :, self.padding[1] :][:, : self.out_size[0], : self.out_size[1]]
            + self.bias
        )

    def _real(self, x: np.ndarray) -> np.ndarray:
        return self._spread(self._shares._real(x))

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        shares = np.empty(*self._shares.results(*inputs)[0])
        return [
            *self._shares.bind(inputs, [shares]),
            lambda: np.copyto(outputs[0], self.result.held(self._spread(shares))),
        ]
