"""AVERAGE_POOL_2D and MAX_POOL_2D. Both work on the codes, and ignore the output's scale as TFLite does."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from quantkit.errors import InvalidValueError
from quantkit.graph import Node
from quantkit.jit.steps import Step
from quantkit.ops.checks import code_type, only_input, require_codes
from quantkit.ops.fused_activation import tflite_range, xnnpack_range
from quantkit.ops.plan import Plan, Shaped, Spec
from quantkit.ops.table import Declined
from quantkit.ops.windows import check_sum_fits, padding_sides, window_bounds, window_steps
from quantkit.ops.xnnpack_limits import check_types
from quantkit.runtimes import Runtime


@dataclass(frozen=True, kw_only=True, eq=False)
class PoolPlan(Plan):
    """Windows over an NHWC image. Padding is no part of a window: those at the edges are smaller."""

    dtype: np.dtype[Any]
    #: Down, then across.
    window: tuple[int, int]
    stride: tuple[int, int]
    #: Top, bottom, left and right.
    padding: tuple[int, int, int, int]
    activation_min: int
    activation_max: int

    def __post_init__(self) -> None:
        require_codes(self, "activation_min", "activation_max")
        if not all(0 < each < 1 << 31 for each in (*self.window, *self.stride)):
            raise InvalidValueError("its window and its strides must be positive")
        if not all(0 <= side < self.window[index // 2] for index, side in enumerate(self.padding)):
            raise InvalidValueError(f"its padding {self.padding} must be from 0 to less than its window")

    def _pooled(self, window: np.ndarray) -> np.ndarray:
        """The result for one window, of int64 codes in the shape (batch, element, channel)."""
        raise NotImplementedError

    def _kernel(self) -> tuple[tuple[Any, ...], Sequence[int]]:
        """The kernel's name and variant, and the constants that follow the activation range."""
        raise NotImplementedError

    def _axes(self, shape: tuple[int, ...]) -> list[tuple[int, ...]]:
        return list(
            zip(shape[1:3], self.window, self.stride, self.padding[::2], self.padding[1::2], strict=True)
        )

    def results(self, *inputs: Shaped) -> tuple[Spec, ...]:
        shape = only_input(inputs, self.dtype, rank=4).shape
        if not shape[1] or not shape[2]:
            raise InvalidValueError(f"its input of shape {shape} has no pixels")
        sizes = [
            max(0, (size + before + after - length) // stride + 1)
            for size, length, stride, before, after in self._axes(shape)
        ]
        return (Spec((shape[0], *sizes, shape[3]), self.dtype),)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        x, out = inputs[0].astype(np.int64), np.empty(*self.results(*inputs)[0])
        rows, columns = (window_bounds(*axis) for axis in self._axes(x.shape))
        for row, column in np.ndindex(out.shape[1:3]):
            (top, tall), (left, wide) = rows[row], columns[column]
            window = x[:, top : top + tall, left : left + wide].reshape(len(x), tall * wide, x.shape[3])
            out[:, row, column] = np.clip(self._pooled(window), self.activation_min, self.activation_max)
        return out

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        rows, columns = (window_bounds(*axis) for axis in self._axes(inputs[0].shape))
        kernel, constants = self._kernel()
        numbers = self.activation_min, self.activation_max, *constants
        return window_steps(kernel, outputs[0], inputs[0], rows, columns, numbers)


@dataclass(frozen=True, kw_only=True, eq=False)
class MaxPoolPlan(PoolPlan):
    """The largest code of each window."""

    def _pooled(self, window: np.ndarray) -> np.ndarray:
        return window.max(axis=1)

    def _kernel(self) -> tuple[tuple[Any, ...], Sequence[int]]:
        return ("tensor.windows.maximum", self.dtype.name), ()


@dataclass(frozen=True, kw_only=True, eq=False)
class AveragePoolPlan(PoolPlan):
    """The mean code of each window, with ties going away from code 0 (not from the zero point)."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_sum_fits(prod(self.window), self.dtype)

    def _pooled(self, window: np.ndarray) -> np.ndarray:
        total, count = window.sum(axis=1), window.shape[1]
        return np.sign(total) * ((abs(total) + count // 2) // count)

    def _kernel(self) -> tuple[tuple[Any, ...], Sequence[int]]:
        return ("tensor.windows.average", self.dtype.name), ()


def pool_fields(node: Node) -> dict[str, Any]:
    """The fields of `PoolPlan` but its activation range. `padding` is "same", "valid" or the four sides."""
    attribute = node.attributes.get
    shape = only_input((node.input(0),), rank=4).shape
    window = attribute("filter_height", 1), attribute("filter_width", 1)
    stride = attribute("stride_h", 1), attribute("stride_w", 1)
    padding = padding_sides(attribute("padding", "same"), shape[1:3], window, stride)
    return {"dtype": code_type(node), "window": window, "stride": stride, "padding": padding}


def tflite(node: Node, runtime: Runtime) -> PoolPlan:
    kind = MaxPoolPlan if node.operator == "MAX_POOL_2D" else AveragePoolPlan
    return kind(**(pool_fields(node) | tflite_range(node)))


def xnnpack(node: Node, runtime: Runtime) -> PoolPlan:
    """XNNPACK takes only the max pool."""
    fields = pool_fields(node)
    check_types("max pool", fields["dtype"])
    if any(step > length for step, length in zip(fields["stride"], fields["window"], strict=True)):
        raise Declined("XNNPACK takes no pool whose stride exceeds its window")
    return MaxPoolPlan(**(fields | xnnpack_range(node)))
