"""ARG_MAX and ARG_MIN."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from quantkit.errors import InvalidValueError
from quantkit.graph import Node
from quantkit.jit.steps import Call, Step
from quantkit.ops.checks import (
    CODE_TYPES,
    axis_of,
    integers,
    only_input,
)
from quantkit.ops.plan import Plan, Shaped, Spec, require_type
from quantkit.runtimes import Runtime

_ELEMENTS_IN_A_GRAIN = 1 << 12


@dataclass(frozen=True, kw_only=True, eq=False)
class ArgMaxPlan(Plan):
    """The position of the largest value along an axis, or of the smallest. The first of equals wins."""

    axis: int
    is_maximum: bool = True
    #: Of the positions.
    dtype: np.dtype[Any]

    def __post_init__(self) -> None:
        require_type(Spec((), self.dtype), "int32", "int64", what="its output")

    def results(self, *inputs: Shaped) -> tuple[Spec, ...]:
        x = only_input(inputs)
        require_type(x, *CODE_TYPES, "int32", "float32")
        if not 0 <= self.axis < len(x.shape) or not x.shape[self.axis]:
            raise InvalidValueError(f"shape {x.shape} has nothing along axis {self.axis}")
        return (Spec(x.shape[: self.axis] + x.shape[self.axis + 1 :], self.dtype),)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        return np.asarray((np.argmax if self.is_maximum else np.argmin)(inputs[0], self.axis), self.dtype)

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        (x,) = inputs
        blocks, length, depth = prod(x.shape[: self.axis]), x.shape[self.axis], prod(x.shape[self.axis + 1 :])
        kernel = "tensor.windows.position_of_extreme", x.dtype.name, self.dtype.name, bool(self.is_maximum)
        return [
            Call(
                kernel,
                blocks,
                (length, depth, x, outputs[0]),
                1 + _ELEMENTS_IN_A_GRAIN // (1 + length * depth),
            )
        ]


def prepare(node: Node, runtime: Runtime) -> ArgMaxPlan:
    axis = axis_of(integers(node, 1, count=1)[0], len(node.input(0).shape))
    return ArgMaxPlan(axis=axis, is_maximum=node.operator == "ARG_MAX", dtype=node.output.dtype)
