"""Operators of one input of 8 or 16 bits. Whatever their arithmetic, they run as a table of every result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from quantkit.element_types import code_range
from quantkit.errors import InvalidValueError
from quantkit.graph import Node
from quantkit.jit.steps import Call, Step
from quantkit.ops.checks import (
    CODE_TYPES,
    code_type,
    only_input,
    require_codes,
)
from quantkit.ops.plan import Plan, Shaped, Spec, per_tensor, require_type

_ELEMENTS_IN_A_GRAIN = 1 << 14


def every_code(dtype: Any) -> np.ndarray:
    """The codes of an 8- or 16-bit type in the order of their bits. For int8: 0 to 127, then -128 to -1."""
    size = np.dtype(dtype).itemsize
    return np.arange(1 << 8 * size, dtype=f"u{size}").view(dtype)


def look_up_steps(out: np.ndarray, x: np.ndarray, table: np.ndarray) -> list[Step]:
    """Steps that fill `out` with the entry for each code of `x`. The table follows `every_code`."""
    assert table.shape == (1 << 8 * x.itemsize,) and table.dtype == out.dtype and out.size == x.size
    kernel = "tensor.look_up.look_up", f"uint{8 * x.itemsize}", f"uint{8 * out.itemsize}"
    return [Call(kernel, x.size, (np.ascontiguousarray(table), x, out), _ELEMENTS_IN_A_GRAIN)]


@dataclass(frozen=True, kw_only=True, eq=False)
class LookUpPlan(Plan):
    """Any function of one code. `LookUpPlan.of` makes one."""

    input_dtype: np.dtype[Any]
    #: The result for each of `every_code(input_dtype)`. Its type is the output's.
    table: np.ndarray

    @classmethod
    def of(cls, function: Callable[[np.ndarray], np.ndarray], dtype: Any) -> LookUpPlan:
        """The plan for a function from an array of codes of this type to the array of their results."""
        require_type(Spec((), np.dtype(dtype)), *CODE_TYPES, "uint16")
        return cls(input_dtype=np.dtype(dtype), table=function(every_code(dtype)))

    def __post_init__(self) -> None:
        require_type(Spec((), self.input_dtype), *CODE_TYPES, "uint16")
        if self.table.shape != (1 << 8 * self.input_dtype.itemsize,):
            raise InvalidValueError(f"its table must have one entry for each code of {self.input_dtype}")

    def results(self, *inputs: Shaped) -> tuple[Spec, ...]:
        return (Spec(only_input(inputs, self.input_dtype).shape, self.table.dtype),)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        return np.asarray(self.table[inputs[0]])  # a negative code counts from the end

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        return look_up_steps(outputs[0], inputs[0], self.table)


@dataclass(frozen=True, kw_only=True, eq=False)
class UnaryPlan(Plan):
    """A function from codes to codes of the same type. A subclass adds its integers and `_apply`."""

    dtype: np.dtype[Any]
    input_zero_point: int
    out_zero_point: int

    def __post_init__(self) -> None:
        require_codes(self, "input_zero_point", "out_zero_point")

    def _apply(self, x: np.ndarray) -> np.ndarray:
        """The heart of `reference`. The input and the result are int64, and count from their zero points."""
        raise NotImplementedError

    def results(self, *inputs: Shaped) -> tuple[Spec, ...]:
        return (Spec(only_input(inputs, self.dtype).shape, self.dtype),)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        codes = self._apply(inputs[0].astype(np.int64) - self.input_zero_point) + self.out_zero_point
        return np.asarray(np.clip(codes, *code_range(self.dtype)), self.dtype)

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        return look_up_steps(outputs[0], inputs[0], self.reference(every_code(self.dtype)))


def unary_parameters(node: Node) -> tuple[float, float, dict[str, Any]]:
    """The scales of the input and of the output, and the fields of `UnaryPlan`."""
    dtype = code_type(node)
    (input_scale, input_zero_point), (scale, zero_point) = per_tensor(node.input(0)), per_tensor(node.output)
    fields = {"dtype": dtype, "input_zero_point": input_zero_point, "out_zero_point": zero_point}
    return input_scale, scale, fields
