"""LEAKY_RELU."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from quantkit.graph import Node
from quantkit.ops.checks import (
    require_factors,
)
from quantkit.ops.look_up import UnaryPlan, unary_parameters
from quantkit.ops.multipliers import factor_fields, scaled_in_numpy
from quantkit.ops.table import Declined
from quantkit.ops.xnnpack_limits import check_types, checked_ratio
from quantkit.runtimes import Runtime


@dataclass(frozen=True, kw_only=True, eq=False)
class LeakyReluPlan(UnaryPlan):
    """One factor for values from zero up, and one that includes alpha for those below."""

    identity_multiplier: int
    identity_shift: int
    alpha_multiplier: int
    alpha_shift: int
    rounding: str

    def __post_init__(self) -> None:
        super().__post_init__()
        require_factors(self, "identity_", "alpha_")

    def _apply(self, x: np.ndarray) -> np.ndarray:
        above = scaled_in_numpy(x, self.identity_multiplier, self.identity_shift, self.rounding)
        below = scaled_in_numpy(x, self.alpha_multiplier, self.alpha_shift, self.rounding)
        return np.where(x >= 0, above, below)


@np.errstate(over="ignore")
def tflite(node: Node, runtime: Runtime, real: Any = float) -> LeakyReluPlan:
    """`real` is the float type in which the factors are worked out."""
    input_scale, scale, fields = unary_parameters(node)
    input_scale, scale, alpha = map(real, (input_scale, scale, np.float32(node.attributes.get("alpha", 0))))
    fields |= factor_fields(input_scale / scale, runtime.rounding, "identity_")
    fields |= factor_fields(input_scale * alpha / scale, runtime.rounding, "alpha_")
    return LeakyReluPlan(rounding=runtime.rounding, **fields)


def in_float32(node: Node, runtime: Runtime) -> LeakyReluPlan:
    return tflite(node, runtime, np.float32)


@np.errstate(over="ignore")
def xnnpack(node: Node, runtime: Runtime) -> LeakyReluPlan:
    input_scale, scale, fields = unary_parameters(node)
    check_types("leaky ReLU", node.output.dtype)
    above = checked_ratio("input scale / output scale", input_scale, scale, -8, 7, closed=True)
    below = above * np.float32(node.attributes.get("alpha", 0))
    if not (abs(below) >= 2**-8 and -128 + 2**-8 <= below <= 128):
        raise Declined(
            f"alpha * input scale / output scale is {below:g}, and XNNPACK takes 2^-8 to 2^7 in size"
        )
    # It computes (x * K + 128) >> 8, which is single rounding with the multiplier K and a shift of 23.
    fields |= {
        "identity_multiplier": round(256 * float(above)),
        "alpha_multiplier": round(256 * float(below)),
    }
    return LeakyReluPlan(identity_shift=23, alpha_shift=23, rounding="single", **fields)
