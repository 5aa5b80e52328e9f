"""MINIMUM and MAXIMUM. They compare codes, and ignore scales as TFLite does."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from quantkit.errors import InvalidValueError
from quantkit.graph import Node
from quantkit.jit.steps import Step
from quantkit.kernels.elementwise.broadcast import Loop, broadcast_shape
from quantkit.ops.checks import (
    CODE_TYPES,
)
from quantkit.ops.plan import Plan, Shaped, Spec, require_type
from quantkit.runtimes import Runtime


@dataclass(frozen=True, kw_only=True, eq=False)
class ExtremePlan(Plan):
    """The larger or the smaller of two inputs, which broadcast."""

    operands = slice(0, 2)

    is_maximum: bool

    def results(self, *inputs: Shaped) -> tuple[Spec, ...]:
        if len(inputs) != 2:
            raise InvalidValueError(f"it takes two inputs, not {len(inputs)}")
        a, b = inputs
        require_type(a, *CODE_TYPES, "int32", "int64", "float32")
        require_type(b, a.dtype.name, what="its second input")
        return (Spec(broadcast_shape(a.shape, b.shape), a.dtype),)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        a, b = inputs
        return np.where(a > b if self.is_maximum else a < b, a, b)

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        (out,) = outputs
        kernel = "elementwise.integers.extreme", bool(self.is_maximum), out.dtype.name
        return Loop(kernel, out.dtype, [x.shape for x in inputs]).steps(out, *inputs)


def prepare(node: Node, runtime: Runtime) -> ExtremePlan:
    return ExtremePlan(is_maximum=node.operator == "MAXIMUM")
