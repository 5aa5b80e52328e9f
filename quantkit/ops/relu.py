"""RELU, RELU6, RELU_N1_TO_1 and RELU_0_TO_1, as operators of their own."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from quantkit.element_types import code_range
from quantkit.graph import Node
from quantkit.ops.checks import require_codes, require_factors
from quantkit.ops.fixed_point import rounded
from quantkit.ops.look_up import UnaryPlan, unary_parameters
from quantkit.ops.multipliers import factor_fields, scaled_in_numpy
from quantkit.runtimes import Runtime

_LIMITS = {"RELU": (0, math.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}


@dataclass(frozen=True, kw_only=True, eq=False)
class ReluPlan(UnaryPlan):
    """Rescales to the output's encoding, and limits the codes."""

    multiplier: int
    shift: int
    rounding: str
    activation_min: int
    activation_max: int

    def __post_init__(self) -> None:
        super().__post_init__()
        require_factors(self, "")
        require_codes(self, "activation_min", "activation_max")

    def _apply(self, x: np.ndarray) -> np.ndarray:
        steps = scaled_in_numpy(x, self.multiplier, self.shift, self.rounding)
        return np.clip(
            steps, self.activation_min - self.out_zero_point, self.activation_max - self.out_zero_point
        )


@np.errstate(over="ignore")
def _plan(node: Node, runtime: Runtime, rescales: bool, real: Any = float) -> ReluPlan:
    input_scale, scale, fields = unary_parameters(node)
    if not rescales:
        scale, fields["out_zero_point"] = input_scale, fields["input_zero_point"]
    limits = (
        rounded(np.array(_LIMITS[node.operator], np.float32) / np.float32(scale)) + fields["out_zero_point"]
    )
    low, high = np.clip(limits, *code_range(fields["dtype"]))
    fields |= factor_fields(float(real(input_scale / scale)), runtime.rounding)
    return ReluPlan(activation_min=low, activation_max=high, rounding=runtime.rounding, **fields)


def tflite(node: Node, runtime: Runtime) -> ReluPlan:
    # Micro's RELU6 only limits the input's codes, whatever the output's encoding is. It has none for uint8.
    return _plan(node, runtime, rescales=node.operator != "RELU6" or node.output.dtype == np.uint8)


def in_float32(node: Node, runtime: Runtime) -> ReluPlan:
    return _plan(node, runtime, rescales=True, real=float if node.output.dtype == np.uint8 else np.float32)


def litert(node: Node, runtime: Runtime) -> ReluPlan:
    return _plan(node, runtime, rescales=True)
