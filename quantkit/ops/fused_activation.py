"""The range of codes that a fused activation lets through."""

import math
from typing import Any

import numpy as np

from quantkit.element_types import code_range
from quantkit.errors import InvalidValueError, check_choice
from quantkit.graph import Node
from quantkit.ops.plan import per_tensor

# The real values that each lets through.
ACTIVATIONS = {
    "none": (-math.inf, math.inf),
    "relu": (0.0, math.inf),
    "relu6": (0.0, 6.0),
    "relu_n1_to_1": (-1.0, 1.0),
}


def _limits_in_steps(node: Node) -> list[tuple[float, np.float32]]:
    activation = node.attributes.get("activation", "none")
    check_choice("activation", activation, ACTIVATIONS)
    scale = np.float32(per_tensor(node.output)[0])
    with np.errstate(over="ignore"):
        return [(limit, np.float32(limit) / scale) for limit in ACTIVATIONS[activation]]


def _range(node: Node, codes: list[float]) -> dict[str, Any]:
    lowest, highest = code_range(node.output.dtype)
    low, high = (int(min(max(code, lowest), highest)) for code in codes)
    return {"activation_min": low, "activation_max": high}


def tflite_range(node: Node) -> dict[str, Any]:
    """A plan's `activation_min` and `activation_max`. TFLite rounds ties away, then adds the zero point."""
    (scale, zero_point), codes = per_tensor(node.output), []
    if node.attributes.get("activation", "none") == "none":
        return _range(node, [-math.inf, math.inf])
    for limit, steps in _limits_in_steps(node):
        if math.isfinite(limit) and abs(steps) >= 2.0**31:
            raise InvalidValueError(
                f"TFLite refuses output scale {scale:g}: the activation's limit {limit:g} is beyond int32"
            )
        codes.append(zero_point + np.trunc(float(steps) + math.copysign(0.5, steps)))
    return _range(node, codes)


def xnnpack_range(node: Node) -> dict[str, Any]:
    """The same for XNNPACK, which adds the zero point and then rounds ties to even."""
    zero_point = np.float32(per_tensor(node.output)[1])
    return _range(node, [np.rint(steps + zero_point) for _, steps in _limits_in_steps(node)])
