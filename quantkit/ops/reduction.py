"""MEAN, SUM and REDUCE_MAX, over any axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from quantkit.element_types import code_range
from quantkit.errors import InvalidValueError
from quantkit.graph import Node
from quantkit.jit.steps import Step
from quantkit.ops.checks import (
    axis_of,
    code_type,
    integers,
    only_input,
    require_codes,
    require_factors,
)
from quantkit.ops.copying import copy_steps
from quantkit.ops.multipliers import factor_fields, scaled_in_numpy
from quantkit.ops.plan import Plan, Shaped, Spec, per_tensor
from quantkit.ops.windows import check_sum_fits, window_steps
from quantkit.ops.xnnpack_limits import check_types
from quantkit.runtimes import Runtime


@dataclass(frozen=True, kw_only=True, eq=False)
class ReductionPlan(Plan):
    """What all reductions share. They run as a pool with one window."""

    dtype: np.dtype[Any]
    #: In rising order, counted from 0.
    axes: tuple[int, ...]
    keep_dims: bool

    def __post_init__(self) -> None:
        require_codes(self)

    def _kernel(self) -> tuple[tuple[Any, ...], Sequence[int]]:
        """The kernel's name and variant, and its constants."""
        raise NotImplementedError

    def results(self, *inputs: Shaped) -> tuple[Spec, ...]:
        shape = only_input(inputs, self.dtype).shape
        if list(self.axes) != [axis for axis in range(len(shape)) if axis in self.axes and shape[axis]]:
            raise InvalidValueError(f"it cannot reduce axes {self.axes} of shape {shape}")
        kept = [
            1 if axis in self.axes else size
            for axis, size in enumerate(shape)
            if self.keep_dims or axis not in self.axes
        ]
        return (Spec(tuple(kept), self.dtype),)

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        (x,), axes, steps = inputs, self.axes, []
        count, (first, stop) = (
            prod(x.shape[axis] for axis in axes),
            (axes[0], axes[-1] + 1) if axes else (0, 0),
        )
        if stop - first > len(axes):  # other axes lie between them, so bring them together in front
            moved = np.moveaxis(x, axes, range(len(axes)))
            x, first, stop = np.empty(moved.shape, x.dtype), 0, len(axes)
            steps = copy_steps(x, moved)
        image = x.reshape(prod(x.shape[:first]), 1, count, prod(x.shape[stop:]))
        (kernel, constants), (rows, columns) = self._kernel(), np.array([[[0, 1]], [[0, count]]], np.int32)
        return steps + window_steps(
            kernel, outputs[0], image, rows, columns, (*code_range(self.dtype), *constants)
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class ReduceMaxPlan(ReductionPlan):
    """The largest code."""

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        return np.asarray(inputs[0].max(self.axes, keepdims=self.keep_dims))

    def _kernel(self) -> tuple[tuple[Any, ...], Sequence[int]]:
        return ("tensor.windows.maximum", self.dtype.name), ()


@dataclass(frozen=True, kw_only=True, eq=False)
class _ScaledSumPlan(ReductionPlan):
    #: How many codes each sum has.
    count: int
    input_zero_point: int
    out_zero_point: int

    def __post_init__(self) -> None:
        require_codes(self, "input_zero_point", "out_zero_point")
        check_sum_fits(self.count, self.dtype)

    def _scaled(self, sums: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def results(self, *inputs: Shaped) -> tuple[Spec, ...]:
        results = super().results(*inputs)
        if prod(inputs[0].shape[axis] for axis in self.axes) != self.count:
            raise InvalidValueError(
                f"it is for sums of {self.count} codes, which shape {inputs[0].shape} does not give"
            )
        return results

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        sums = (inputs[0].astype(np.int64) - self.input_zero_point).sum(self.axes, keepdims=self.keep_dims)
        return np.asarray(
            np.clip(self._scaled(sums) + self.out_zero_point, *code_range(self.dtype)), self.dtype
        )

    def _offsets(self) -> tuple[int, int]:
        return -self.count * self.input_zero_point, self.out_zero_point


@dataclass(frozen=True, kw_only=True, eq=False)
class SumPlan(_ScaledSumPlan):
    """TFLite's sum, and its mean, for which the multiplier includes the division."""

    multiplier: int
    shift: int
    rounding: str

    def __post_init__(self) -> None:
        super().__post_init__()
        require_factors(self, "")

    def _scaled(self, sums: np.ndarray) -> np.ndarray:
        return scaled_in_numpy(sums, self.multiplier, self.shift, self.rounding)

    def _kernel(self) -> tuple[tuple[Any, ...], Sequence[int]]:
        kernel = "tensor.windows.rescaled_sum", self.dtype.name, self.rounding
        return kernel, (*self._offsets(), self.multiplier, self.shift)


@dataclass(frozen=True, kw_only=True, eq=False)
class FloatSumPlan(_ScaledSumPlan):
    """A sum or a mean that is scaled in float32, with ties going to even."""

    factor: float
    #: Whether both zero points become one float that is added to the scaled codes, as in XNNPACK.
    has_float_bias: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not abs(self.factor) < 2.0**64:
            raise InvalidValueError(f"its scales give a factor of {self.factor:g}, which is too large")

    def _scaled(self, sums: np.ndarray) -> np.ndarray:
        before, bias, after = self._terms()
        codes = sums + self.count * self.input_zero_point
        return np.rint(np.float32(codes + before) * np.float32(self.factor) + bias) + (
            after - self.out_zero_point
        )

    def _terms(self) -> tuple[int, np.float32, int]:
        """What is added to the sum of the codes, to its product with the factor, and after rounding."""
        before, after = self._offsets()
        if self.has_float_bias:
            return 0, np.float32(before) * np.float32(self.factor) + after, 0
        return before, np.float32(0), after

    def _kernel(self) -> tuple[tuple[Any, ...], Sequence[int]]:
        before, bias, after = self._terms()
        bits = np.array([self.factor, bias], np.float32).view(np.int32).tolist()
        return ("tensor.windows.float_rescaled_sum", self.dtype.name), (before, after, *bits)


def reduction_fields(node: Node) -> dict[str, Any]:
    """The fields of `ReductionPlan`."""
    axes = sorted({axis_of(axis, len(node.input(0).shape)) for axis in integers(node, 1)})
    return {
        "dtype": code_type(node),
        "axes": tuple(axes),
        "keep_dims": bool(node.attributes.get("keep_dims")),
    }


def sum_parameters(node: Node) -> tuple[float, float, dict[str, Any]]:
    """The scales of the input and of the output, and the fields that `SumPlan` and `FloatSumPlan` share."""
    fields = reduction_fields(node)
    input_scale, fields["input_zero_point"] = per_tensor(node.input(0))
    scale, fields["out_zero_point"] = per_tensor(node.output)
    fields["count"] = max(1, prod(node.input(0).shape[axis] for axis in fields["axes"]))
    return input_scale, scale, fields


def maximum(node: Node, runtime: Runtime) -> ReduceMaxPlan:
    return ReduceMaxPlan(**reduction_fields(node))


def tflite(node: Node, runtime: Runtime) -> SumPlan:
    input_scale, scale, fields = sum_parameters(node)
    fields |= factor_fields(input_scale / scale, runtime.rounding)
    if (
        node.operator == "MEAN"
    ):  # dividing the multiplier loses bits, so it is first shifted up as far as is safe
        room = min(fields["count"].bit_length() - 1, 31 + fields["shift"])
        fields["multiplier"] = (fields["multiplier"] << room) // fields["count"]
        fields["shift"] -= room
    return SumPlan(rounding=runtime.rounding, **fields)


@np.errstate(over="ignore")
def xnnpack(node: Node, runtime: Runtime) -> FloatSumPlan:
    input_scale, scale, fields = sum_parameters(node)
    check_types(node.operator.lower(), fields["dtype"])
    share = 1 / np.float32(fields["count"] if node.operator == "MEAN" else 1)
    return FloatSumPlan(
        factor=float(np.float32(input_scale) / np.float32(scale) * share), has_float_bias=True, **fields
    )
