"""Pools and means."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from quantkit.errors import InvalidValueError
from quantkit.graph import Node
from quantkit.jit.steps import Step
from quantkit.ops import pooling
from quantkit.ops.checks import CODE_TYPES, axis_of, integers
from quantkit.ops.onnx.coding import FLOAT, RealPlan, codings, in_turn, is_fused
from quantkit.ops.onnx.taps import Window, under, window_steps
from quantkit.ops.plan import Plan
from quantkit.ops.reduction import FloatSumPlan
from quantkit.ops.table import Declined
from quantkit.runtimes import Runtime

Shape = tuple[int, ...]


@dataclass(frozen=True, kw_only=True, eq=False)
class _PoolPlan(RealPlan):
    window: Window

    def _shape(self, shape: Shape) -> Shape:
        return *self.window.output_shape(shape), shape[3]


@dataclass(frozen=True, kw_only=True, eq=False)
class RealMaxPoolPlan(_PoolPlan):
    """The largest real value of each window."""

    def _real(self, x: np.ndarray) -> np.ndarray:
        return under(x, self.window.taps(x.shape), -np.inf).max(axis=1).reshape(self._shape(x.shape))

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        taps = self.window.taps(inputs[0].shape)
        return window_steps(self, "largest", taps, [prod(self.window.size)], np.zeros(1), *inputs, *outputs)


@dataclass(frozen=True, kw_only=True, eq=False)
class RealAveragePoolPlan(_PoolPlan):
    """The sum of the real values in each window, divided by how many there are."""

    #: Whether each column is summed first. Otherwise one sum runs through the rows.
    by_columns: bool = False
    #: Whether the zero point is added before rounding, as QLinearAveragePool has it.
    is_fused: bool = False

    def _runs(self, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
        """The taps as (pixel, run, tap), and how many of each pixel's lie in the image."""
        taps = self.window.taps(shape)
        runs = taps.swapaxes(1, 2) if self.by_columns else taps.reshape(len(taps), 1, prod(self.window.size))
        return runs, (taps >= 0).sum(axis=(1, 2)).astype(FLOAT)

    def _real(self, x: np.ndarray) -> np.ndarray:
        runs, counts = self._runs(x.shape)
        sums = in_turn(in_turn(under(x, runs).reshape(*runs.shape, x.shape[3]), 2), 1)
        return (sums / counts[:, None]).reshape(self._shape(x.shape))

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        if not self.is_fused:
            return super().reference(*inputs)
        steps = self._real(self.source.real(inputs[0])) / np.float32(self.result.scale)
        return self.result.nearest(steps + self.result.zero)

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        (runs, counts), kind = self._runs(inputs[0].shape), "code average" if self.is_fused else "average"
        return window_steps(self, kind, runs, [runs.shape[2]] * runs.shape[1], counts, *inputs, *outputs)


@dataclass(frozen=True, kw_only=True, eq=False)
class RealGlobalAveragePlan(RealPlan):
    """The mean of each image's channel. It keeps four sums, and adds the last few pixels to their total."""

    def _shape(self, shape: Shape) -> Shape:
        return Window().output_shape(shape)[0], 1, 1, shape[3]

    def _real(self, x: np.ndarray) -> np.ndarray:
        pixels = x.reshape(len(x), -1, x.shape[3]).swapaxes(0, 1)
        whole = len(pixels) // 4 * 4
        a, b, c, d = in_turn(pixels[:whole].reshape(-1, 4, *pixels.shape[1:]), 0) if whole else [0] * 4
        total = np.asarray(sum(pixels[whole:], (a + c) + (b + d)))
        return total[:, None, None] / np.float32(len(pixels))


@dataclass(frozen=True, kw_only=True, eq=False)
class RealMeanPlan(RealPlan):
    """The mean over some axes, summed from first to last."""

    axes: tuple[int, ...]
    keep_dims: bool

    def _shape(self, shape: Shape) -> Shape:
        if not all(0 <= axis < len(shape) and shape[axis] for axis in self.axes):
            raise InvalidValueError(f"shape {shape} has no mean over axes {self.axes}")
        kept = (axis for axis in range(len(shape)) if self.keep_dims or axis not in self.axes)
        return tuple(1 if axis in self.axes else shape[axis] for axis in kept)

    def _real(self, x: np.ndarray) -> np.ndarray:
        count = prod(x.shape[axis] for axis in self.axes)
        terms = np.moveaxis(x, self.axes, range(len(self.axes))).reshape(count, x.size // count)
        return (in_turn(terms, 0) / np.float32(count)).reshape(self._shape(x.shape))


def _window(node: Node) -> Window:
    as_codes = replace(node.input(0), dtype=np.dtype(np.int8))  # `pool_fields` takes only codes
    fields = pooling.pool_fields(replace(node, inputs=(as_codes,), outputs=(as_codes,)))
    return Window(fields["window"], fields["stride"], padding=fields["padding"])


def maximum(node: Node, runtime: Runtime) -> Plan:
    x, fields = node.input(0), codings(node)
    if x.dtype.name in CODE_TYPES and x.encoding == node.output.encoding:
        return pooling.MaxPoolPlan(**pooling.pool_fields(node), **fields["result"].code_limits)
    return RealMaxPoolPlan(window=_window(node), **fields)


def _mean_of_codes(node: Node, axes: tuple[int, ...], keep_dims: bool) -> Plan:
    """QLinearGlobalAveragePool."""
    (source, result), count = codings(node).values(), prod(node.input(0).shape[axis] for axis in axes)
    fields: dict[str, Any] = {"input_zero_point": source.zero_point, "out_zero_point": result.zero_point}
    if source.dtype != result.dtype:
        raise Declined("its input and its output have different types")
    with np.errstate(all="ignore"):
        factor = np.float32(source.scale) / (np.float32(result.scale) * np.float32(count))
    return FloatSumPlan(
        dtype=source.dtype, axes=axes, keep_dims=keep_dims, count=count, factor=float(factor), **fields
    )


def average(node: Node, runtime: Runtime) -> Plan:
    x, window, attribute = node.input(0), _window(node), node.attributes.get
    is_global = window.size == x.shape[1:3] and not any(window.padding) and not attribute("was_padded")
    if is_fused(node, x, node.output):
        if is_global and attribute("activation", "none") == "none":
            return _mean_of_codes(node, (1, 2), keep_dims=True)
        return average_of_codes(node, runtime)
    by_columns = bool(attribute("sums_columns_first"))
    if node.label == "GlobalAveragePool" or (is_global and by_columns and window.stride == (1, 1)):
        return RealGlobalAveragePlan(**codings(node))
    return RealAveragePoolPlan(window=window, by_columns=by_columns, **codings(node))


def average_of_codes(node: Node, runtime: Runtime) -> Plan:
    """QLinearAveragePool."""
    return RealAveragePoolPlan(window=_window(node), is_fused=True, **codings(node))


def mean(node: Node, runtime: Runtime) -> Plan:
    axes = sorted({axis_of(axis, len(node.input(0).shape)) for axis in integers(node, 1)})
    return RealMeanPlan(axes=tuple(axes), keep_dims=bool(node.attributes.get("keep_dims")), **codings(node))
