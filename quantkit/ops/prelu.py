"""PRELU: a leaky ReLU whose slopes are a second tensor, which broadcasts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from quantkit.element_types import code_range
from quantkit.errors import InvalidValueError
from quantkit.graph import Node
from quantkit.jit.steps import Step
from quantkit.kernels.elementwise.broadcast import Loop, broadcast_shape
from quantkit.ops.checks import (
    code_type,
    require_codes,
    require_factors,
    require_range,
)
from quantkit.ops.multipliers import factor_fields, scaled_in_numpy
from quantkit.ops.plan import Plan, Shaped, Spec, per_tensor, require_type
from quantkit.runtimes import Runtime


@dataclass(frozen=True, kw_only=True, eq=False)
class PreluPlan(Plan):
    """One factor for values from zero up, and one for the product of those below with their slopes."""

    operands = slice(0, 2)

    dtype: np.dtype[Any]
    alpha_dtype: np.dtype[Any]
    input_zero_point: int
    alpha_zero_point: int
    out_zero_point: int
    identity_multiplier: int
    identity_shift: int
    alpha_multiplier: int
    alpha_shift: int
    rounding: str

    def __post_init__(self) -> None:
        require_codes(self, "input_zero_point", "out_zero_point")
        require_type(
            Spec((), self.alpha_dtype), "uint8" if self.dtype == np.uint8 else "int8", what="its alpha"
        )
        require_range(self, *code_range(self.alpha_dtype), "alpha_zero_point")
        require_factors(self, "identity_", "alpha_")

    def results(self, *inputs: Shaped) -> tuple[Spec, ...]:
        if len(inputs) != 2:
            raise InvalidValueError(f"it takes two inputs, not {len(inputs)}")
        require_type(inputs[0], self.dtype.name)
        require_type(inputs[1], self.alpha_dtype.name, what="its alpha")
        return (Spec(broadcast_shape(inputs[0].shape, inputs[1].shape), self.dtype),)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        x, alpha = (
            inputs[0].astype(np.int64) - self.input_zero_point,
            inputs[1].astype(np.int64) - self.alpha_zero_point,
        )
        above = scaled_in_numpy(x, self.identity_multiplier, self.identity_shift, self.rounding)
        below = scaled_in_numpy(x * alpha, self.alpha_multiplier, self.alpha_shift, self.rounding)
        codes = np.where(x >= 0, above, below) + self.out_zero_point
        return np.asarray(np.clip(codes, *code_range(self.dtype)), self.dtype)

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        kernel = "elementwise.integers.prelu", self.rounding, self.dtype.name, self.alpha_dtype.name
        constants = (
            *(self.input_zero_point, self.alpha_zero_point, self.out_zero_point),
            *(self.identity_multiplier, self.identity_shift, self.alpha_multiplier, self.alpha_shift),
        )
        return Loop(kernel, self.dtype, [x.shape for x in inputs], constants=constants).steps(
            outputs[0], *inputs
        )


def tflite(node: Node, runtime: Runtime) -> PreluPlan:
    scales, zero_points = zip(*map(per_tensor, (node.input(0), node.input(1), node.output)), strict=True)
    input_scale, alpha_scale, scale = scales
    return PreluPlan(
        dtype=code_type(node),
        alpha_dtype=node.input(1).dtype,
        rounding=runtime.rounding,
        **dict(zip(("input_zero_point", "alpha_zero_point", "out_zero_point"), zero_points, strict=True)),
        **factor_fields(input_scale / scale, runtime.rounding, "identity_"),
        **factor_fields(input_scale * alpha_scale / scale, runtime.rounding, "alpha_"),
    )
