"""SHAPE, and arithmetic on tensors that are not quantized.

Converters use these to work out shapes, which the interpreter does once, before any run. So they have no
kernels: their step is their reference.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from quantkit.errors import InvalidValueError, check_choice
from quantkit.graph import Node
from quantkit.jit.steps import Step
from quantkit.kernels.elementwise.broadcast import broadcast_shape
from quantkit.ops.checks import (
    CODE_TYPES,
    axis_of,
    integers,
    only_input,
)
from quantkit.ops.fused_activation import ACTIVATIONS
from quantkit.ops.plan import Plan, Shaped, Spec, require_type
from quantkit.runtimes import Runtime

_TYPES = "int32", "int64", "float32"


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """C's division, which drops the fraction of integers."""
    return a / b if a.dtype.kind == "f" else np.sign(a) * np.sign(b) * (abs(a) // abs(b))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "ADD": np.add,
    "DIV": _divide,
    "FLOOR_DIV": lambda a, b: np.floor(a / b) if a.dtype.kind == "f" else a // b,
    "FLOOR_MOD": np.mod,
    "MUL": np.multiply,
    "SUB": np.subtract,
}


class NumpyPlan(Plan):
    """A plan that is too rare in a running model to need a kernel."""

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        return [lambda: np.copyto(outputs[0], self.reference(*inputs))]


@dataclass(frozen=True, kw_only=True, eq=False)
class ShapePlan(NumpyPlan):
    """Shapes are fixed, so this has no operand at all."""

    operands = slice(0, 0)

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def results(self, *inputs: Shaped) -> tuple[Spec, ...]:
        return (Spec((len(self.shape),), self.dtype),)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        return np.array(self.shape, self.dtype)


@dataclass(frozen=True, kw_only=True, eq=False)
class ArithmeticPlan(NumpyPlan):
    """An operator of two inputs, which broadcast."""

    operands = slice(0, 2)

    operator: str
    activation: str = "none"

    def __post_init__(self) -> None:
        check_choice("operator", self.operator, _FUNCTIONS)
        check_choice("activation", self.activation, ACTIVATIONS)

    def results(self, *inputs: Shaped) -> tuple[Spec, ...]:
        if len(inputs) != 2:
            raise InvalidValueError(f"it takes two inputs, not {len(inputs)}")
        a, b = inputs
        require_type(a, *_TYPES)
        require_type(b, a.dtype.name, what="its second input")
        return (Spec(broadcast_shape(a.shape, b.shape), a.dtype),)

    @np.errstate(all="ignore")
    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        a, b = inputs
        if self.operator in ("DIV", "FLOOR_DIV", "FLOOR_MOD") and a.dtype.kind == "i" and not b.all():
            raise InvalidValueError("it divides by zero")
        result = _FUNCTIONS[self.operator](a, b)
        return np.asarray(
            result if self.activation == "none" else np.clip(result, *ACTIVATIONS[self.activation]), a.dtype
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class CastPlan(NumpyPlan):
    """C's conversion of each element. Scales play no part."""

    dtype: np.dtype[Any]

    def results(self, *inputs: Shaped) -> tuple[Spec, ...]:
        x = only_input(inputs)
        for tensor, what in (x, "its input"), (Spec((), self.dtype), "its output"):
            require_type(tensor, *_TYPES, *CODE_TYPES, "bool", what=what)
        return (Spec(x.shape, self.dtype),)

    @np.errstate(invalid="ignore")
    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        return inputs[0].astype(self.dtype)


@dataclass(frozen=True, kw_only=True, eq=False)
class ProductPlan(NumpyPlan):
    """REDUCE_PROD of integers, which counts the elements of a shape."""

    axes: tuple[int, ...]
    keep_dims: bool

    def results(self, *inputs: Shaped) -> tuple[Spec, ...]:
        x = only_input(inputs)
        require_type(x, "int32", "int64")
        kept = [
            1 if axis in self.axes else size
            for axis, size in enumerate(x.shape)
            if self.keep_dims or axis not in self.axes
        ]
        return (Spec(tuple(kept), x.dtype),)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        return np.asarray(inputs[0].prod(self.axes, keepdims=self.keep_dims), inputs[0].dtype)


def is_unquantized(node: Node) -> bool:
    """Whether an ADD, SUB or MUL is one for `arithmetic`."""
    return node.output.encoding is None and node.output.dtype.name in _TYPES


def shape(node: Node, runtime: Runtime) -> ShapePlan:
    require_type(node.output, "int32", "int64", what="its output")
    return ShapePlan(shape=node.input(0).shape, dtype=node.output.dtype)


def arithmetic(node: Node, runtime: Runtime) -> ArithmeticPlan:
    return ArithmeticPlan(operator=node.operator, activation=node.attributes.get("activation", "none"))


def cast(node: Node, runtime: Runtime) -> CastPlan:
    return CastPlan(dtype=node.output.dtype)


def product(node: Node, runtime: Runtime) -> ProductPlan:
    axes = {axis_of(axis, len(node.input(0).shape)) for axis in integers(node, 1)}
    return ProductPlan(axes=tuple(sorted(axes)), keep_dims=bool(node.attributes.get("keep_dims")))
