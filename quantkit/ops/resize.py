"""RESIZE_NEAREST_NEIGHBOR and RESIZE_BILINEAR, of NHWC images. Both work on the codes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from quantkit.errors import InvalidValueError, check_choice
from quantkit.graph import Node
from quantkit.jit.steps import Call, Step
from quantkit.ops.checks import (
    code_type,
    integers,
    only_input,
    require_codes,
    require_range,
)
from quantkit.ops.copying import take_steps
from quantkit.ops.fixed_point import halved, rounded
from quantkit.ops.plan import Plan, Shaped, Spec
from quantkit.ops.xnnpack_limits import check_types
from quantkit.runtimes import Runtime

_ELEMENTS_IN_A_GRAIN = 1 << 13


def _resized(inputs: tuple[Shaped, ...], rows: np.ndarray, columns: np.ndarray) -> tuple[Spec, ...]:
    x = only_input(inputs, rank=4)
    for positions, size in (rows, x.shape[1]), (columns, x.shape[2]):
        if positions.dtype.kind != "i" or np.any((positions < 0) | (positions >= size)):
            raise InvalidValueError(f"it reads pixels that an image of shape {x.shape} does not have")
    return (Spec((x.shape[0], len(rows), len(columns), x.shape[3]), x.dtype),)


@dataclass(frozen=True, kw_only=True, eq=False)
class ResizeNearestPlan(Plan):
    """For each row and column of the output, the one of the input that it copies."""

    rows: np.ndarray
    columns: np.ndarray

    def results(self, *inputs: Shaped) -> tuple[Spec, ...]:
        return _resized(inputs, self.rows, self.columns)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        return inputs[0][:, self.rows][:, :, self.columns]

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        batches, height, width, depth = inputs[0].shape
        pixels = inputs[0].reshape(batches, height * width, depth)
        return take_steps(outputs[0], pixels, self.rows[:, None].astype(np.int64) * width + self.columns, 1)


@dataclass(frozen=True, kw_only=True, eq=False)
class ResizeBilinearPlan(Plan):
    """For each row and column of the output, its two neighbours in the input and the second one's weight."""

    dtype: np.dtype[Any]
    #: Of shape (size, 2).
    rows: np.ndarray
    columns: np.ndarray
    #: Integers with `weight_bits` fraction bits. If that is None they are float32, and so is the arithmetic.
    row_weights: np.ndarray
    column_weights: np.ndarray
    weight_bits: int | None
    #: Where integer arithmetic sends them: "up", or "away" from code 0.
    ties: str = "up"

    def __post_init__(self) -> None:
        require_codes(self)
        check_choice("ties", self.ties, ("up", "away"))
        if self.weight_bits is not None:
            require_range(self, 1, 11, "weight_bits")
        if (self.rows.shape, self.columns.shape) != (
            (self.row_weights.size, 2),
            (self.column_weights.size, 2),
        ):
            raise InvalidValueError("each row and column must have two neighbours and one weight")

    def results(self, *inputs: Shaped) -> tuple[Spec, ...]:
        only_input(inputs, self.dtype)
        return _resized(inputs, self.rows, self.columns)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        image = inputs[0].astype(np.float32 if self.weight_bits is None else np.int64)
        a, b, c, d = (image[:, row][:, :, column] for row in self.rows.T for column in self.columns.T)
        y, x, one = (
            self.row_weights[:, None, None],
            self.column_weights[:, None],
            1 << (self.weight_bits or 0),
        )
        total = a * (one - y) * (one - x) + c * y * (one - x) + b * (one - y) * x + d * y * x
        if self.weight_bits is None:
            return (total + 0.5).astype(np.int32).astype(self.dtype)
        bits = 2 * self.weight_bits
        return (halved(total, bits) if self.ties == "away" else total + (1 << bits - 1) >> bits).astype(
            self.dtype
        )

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        (x,), (out,) = inputs, outputs
        kernel: tuple[Any, ...] = "tensor.resize.fixed_point", self.dtype.name, self.weight_bits, self.ties
        if self.weight_bits is None:
            kernel = "tensor.resize.floating_point", self.dtype.name
        rows, columns = (
            np.column_stack(
                [pairs, np.asarray(weights, "f4" if self.weight_bits is None else "i4").view("i4")]
            ).astype(np.int32, order="C")
            for pairs, weights in ((self.rows, self.row_weights), (self.columns, self.column_weights))
        )
        arguments = *x.shape[1:], len(rows), len(columns), rows, columns, x, out
        grain = 1 + _ELEMENTS_IN_A_GRAIN // (1 + prod(out.shape[2:]))
        return [Call(kernel, len(out) * len(rows), arguments, grain)] if out.size else []


@dataclass(frozen=True)
class _Axis:
    """The height or the width of a node."""

    size: int
    new_size: int
    aligns_corners: bool
    has_half_pixels: bool

    def spans(self) -> tuple[int, int]:
        """The lengths of the input and of the output that are made to coincide."""
        ends = self.aligns_corners and self.new_size > 1
        return self.size - ends, self.new_size - ends

    def steps(self) -> tuple[np.ndarray, np.float32]:
        """The output's positions, and their distance apart in the input."""
        span, new_span = self.spans()
        return np.arange(self.new_size, dtype=np.float32), np.float32(span) / np.float32(new_span)

    def neighbours(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return np.clip(np.column_stack([low, high]), 0, self.size - 1).astype(np.int32)


def _axes(node: Node) -> list[_Axis]:
    shape, sizes = only_input((node.input(0),), rank=4).shape, integers(node, 1, count=2)
    # The declared shape has been checked for its size, so a damaged constant cannot ask for huge tables.
    if sizes != node.output.shape[1:3] or min(*sizes, *shape[1:3]) < 1:
        raise InvalidValueError(
            f"it resizes shape {shape} to {sizes}, and its output has shape {node.output.shape}"
        )
    flags = [bool(node.attributes.get(name)) for name in ("align_corners", "half_pixel_centers")]
    if all(flags) and node.operator == "RESIZE_BILINEAR":
        raise InvalidValueError("it has both align_corners and half_pixel_centers, which TFLite refuses")
    return [_Axis(size, new_size, *flags) for size, new_size in zip(shape[1:3], sizes, strict=True)]


def nearest(node: Node, runtime: Runtime) -> ResizeNearestPlan:
    def picked(axis: _Axis) -> np.ndarray:
        positions, step = axis.steps()
        exact = (positions + np.float32(0.5 * axis.has_half_pixels)) * step
        return np.minimum(rounded(exact) if axis.aligns_corners else np.floor(exact), axis.size - 1).astype(
            np.int32
        )

    rows, columns = map(picked, _axes(node))
    return ResizeNearestPlan(rows=rows, columns=columns)


def nearest_without_half_pixels(node: Node, runtime: Runtime) -> ResizeNearestPlan:
    """Older releases of TFLite Micro ignore `half_pixel_centers`. They have no kernel for uint8."""
    if node.output.dtype != np.uint8:
        node = replace(node, attributes={**node.attributes, "half_pixel_centers": False})
    return nearest(node, runtime)


def _bilinear(
    node: Node, sample: Callable[[_Axis], tuple[np.ndarray, np.ndarray]], **fields: Any
) -> ResizeBilinearPlan:
    (rows, row_weights), (columns, column_weights) = map(sample, _axes(node))
    return ResizeBilinearPlan(
        dtype=code_type(node),
        rows=rows,
        columns=columns,
        row_weights=row_weights,
        column_weights=column_weights,
        **fields,
    )


def _in_integers(axis: _Axis) -> tuple[np.ndarray, np.ndarray]:
    span, new_span = axis.spans()
    step = (1024 * span + new_span // 2) // new_span
    exact = np.maximum(np.arange(axis.new_size) * step + (step // 2 - 512) * axis.has_half_pixels, 0)
    return axis.neighbours(exact >> 10, exact + 1023 >> 10), (exact & 1023).astype(np.int32)


def _in_floats(axis: _Axis) -> tuple[np.ndarray, np.ndarray]:
    positions, step = axis.steps()
    exact = (positions + 0.5) * step - 0.5 if axis.has_half_pixels else positions * step
    pairs = axis.neighbours(np.floor(exact), np.ceil(exact))
    return pairs, exact - pairs[:, 0].astype(np.float32)


def sampled_in_floats(node: Node) -> list[tuple[np.ndarray, np.ndarray]]:
    """For the rows and then the columns: each one's two neighbours, and the second one's weight."""
    return list(map(_in_floats, _axes(node)))


def _as_xnnpack(axis: _Axis) -> tuple[np.ndarray, np.ndarray]:
    positions, step = axis.steps()
    exact = (
        np.clip(positions * step + (step / 2 - 0.5), 0, axis.size - 1)
        if axis.has_half_pixels
        else positions * step
    )
    low = np.floor(exact)
    return axis.neighbours(low, low + 1), np.rint((exact - low) * 2048).astype(np.int32)


def tflite(node: Node, runtime: Runtime) -> ResizeBilinearPlan:
    if node.output.dtype == np.uint8:
        return _bilinear(node, _in_floats, weight_bits=None)
    return _bilinear(
        node, _in_integers, weight_bits=10, ties="up" if runtime.rounding == "single" else "away"
    )


def xnnpack(node: Node, runtime: Runtime) -> ResizeBilinearPlan:
    check_types("bilinear resize", code_type(node))
    return _bilinear(node, _as_xnnpack, weight_bits=11)
