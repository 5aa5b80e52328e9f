"""HARD_SWISH: `x * relu6(x + 3) / 6`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from quantkit.graph import Node
from quantkit.ops.checks import (
    require_range,
)
from quantkit.ops.fixed_point import halved, product
from quantkit.ops.look_up import UnaryPlan, unary_parameters
from quantkit.ops.multipliers import MAX_SHIFT, MIN_SHIFT, factor_fields
from quantkit.ops.plan import Spec, require_type
from quantkit.runtimes import Runtime


@dataclass(frozen=True, kw_only=True, eq=False)
class HardSwishPlan(UnaryPlan):
    """TFLite's, which works in int16: the multipliers have 15 fraction bits."""

    #: From the input times 128 to the output's scale.
    out_multiplier: int
    out_shift: int
    #: From the input times 128 to a scale on which -3 to 3 is all of int16.
    reluish_multiplier: int
    reluish_shift: int

    def __post_init__(self) -> None:
        super().__post_init__()
        require_type(Spec((), self.dtype), "int8", "uint8")
        require_range(self, 0, 32767, "out_multiplier", "reluish_multiplier")
        require_range(self, MIN_SHIFT, MAX_SHIFT, "reluish_shift")
        require_range(self, MIN_SHIFT, 0, "out_shift")

    def _apply(self, x: np.ndarray) -> np.ndarray:
        x, left = x << 7, max(self.reluish_shift, 0)
        # The last bit of a left shift waits until after the product, so only that bit's overflow matters.
        ramp = product(np.clip(x << max(left - 1, 0), -32768, 32767), self.reluish_multiplier, 15)
        ramp = halved(np.clip(ramp << min(left, 1), -32768, 32767), left - self.reluish_shift)
        result = (ramp + 32768 >> 1) * product(x, self.out_multiplier, 15)
        return halved(np.sign(result) * (abs(result) >> 15), -self.out_shift)


@np.errstate(over="ignore")
def tflite(node: Node, runtime: Runtime) -> HardSwishPlan:
    input_scale, scale, fields = unary_parameters(node)
    for prefix, target in ("out_", scale), ("reluish_", 3 / 32768):
        fields |= factor_fields(np.float32(input_scale) / 128 / np.float32(target), runtime.rounding, prefix)
        fields[f"{prefix}multiplier"] = min(fields[f"{prefix}multiplier"] + (1 << 15) >> 16, 32767)
    return HardSwishPlan(**fields)
