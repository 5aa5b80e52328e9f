"""Operators of one element. On codes they are a table, whether or not ONNX Runtime fuses them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from quantkit.graph import Node
from quantkit.ops import concatenation, conversion
from quantkit.ops.fused_activation import ACTIVATIONS
from quantkit.ops.look_up import LookUpPlan
from quantkit.ops.onnx.coding import FLOAT, Coding, RealPlan, codings, polynomial
from quantkit.ops.plan import Plan
from quantkit.ops.table import Declined
from quantkit.runtimes import Runtime

# Each is `x * P(x * x) / Q(x * x)`. These are the limit of x, and P and Q from the highest power down.
_LOGISTIC = (
    18,
    (
        4.37031012579801e-11,
        1.15627324459942e-07,
        6.08574864600143e-05,
        8.51377133304701e-03,
        2.48287947061529e-01,
    ),
    (
        *(6.10247389755681e-13, 5.76102136993427e-09, 6.29106785017040e-06),
        *(1.70198817374094e-03, 1.16817656904453e-01, 9.93151921023180e-01),
    ),
)
_TANH = (
    9,
    (
        *(-2.76076847742355e-16, 2.00018790482477e-13, -8.60467152213735e-11, 5.12229709037114e-08),
        *(1.48572235717979e-05, 6.37261928875436e-04, 4.89352455891786e-03),
    ),
    (1.19825839466702e-06, 1.18534705686654e-04, 2.26843463243900e-03, 4.89352518554385e-03),
)


def _rational(x: np.ndarray, limit: int, above: tuple[float, ...], below: tuple[float, ...]) -> np.ndarray:
    x = np.clip(x, -limit, limit)
    return polynomial(x * x, above) * x / polynomial(x * x, below)


def _hard_sigmoid(x: np.ndarray, alpha: float, beta: float) -> np.ndarray:
    return np.clip(x * np.float32(alpha) + np.float32(beta), 0, 1)


_FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {
    "QUANTIZE": lambda x: x,
    "LOGISTIC": lambda x: np.clip(_rational(x, *_LOGISTIC) + np.float32(0.5), 0, 1),
    "TANH": lambda x: _rational(x, *_TANH),
    "HARD_SIGMOID": _hard_sigmoid,
    "HARD_SWISH": lambda x: x * _hard_sigmoid(x, 1 / 6, 0.5),
    "LEAKY_RELU": lambda x, alpha=0.2: np.where(x >= 0, x, x * np.float32(alpha)),
    "RELU": lambda x: np.clip(x, *ACTIVATIONS["relu"]),
    "RELU6": lambda x: np.clip(x, *ACTIVATIONS["relu6"]),
    "RELU_N1_TO_1": lambda x: np.clip(x, *ACTIVATIONS["relu_n1_to_1"]),
}


@dataclass(frozen=True, kw_only=True, eq=False)
class FunctionPlan(RealPlan):
    """A function of each element's real value."""

    operator: str
    constants: Mapping[str, Any]

    def _real(self, x: np.ndarray) -> np.ndarray:
        return _FUNCTIONS[self.operator](x, **self.constants)

    def tabulated(self) -> LookUpPlan:
        return LookUpPlan.of(self.reference, self.source.dtype)


def function(node: Node, runtime: Runtime) -> Plan:
    constants = {name: node.attributes[name] for name in ("alpha", "beta") if name in node.attributes}
    plan = FunctionPlan(operator=node.operator, constants=constants, **codings(node))
    return plan if plan.source.dtype == FLOAT else plan.tabulated()


def quantize(node: Node, runtime: Runtime) -> Plan:
    if node.attributes.get("is_second_of_two"):
        raise Declined("ONNX Runtime merges this with the round trip before it")
    return (conversion.quantize if node.input(0).dtype == FLOAT else function)(node, runtime)


def join(node: Node, runtime: Runtime) -> Plan:
    """CONCATENATION, which first quantizes again each part that has another encoding than the output."""
    plan, parts = (
        concatenation.concatenation(node, runtime),
        [node.input(at) for at in range(len(node.inputs))],
    )
    if node.output.encoding is None or all(part.encoding == node.output.encoding for part in parts):
        return plan
    result = Coding.of(node, node.output)
    steps = [
        FunctionPlan(operator="QUANTIZE", constants={}, source=Coding.of(node, x), result=result)
        for x in parts
    ]
    return concatenation.ConcatenationPlan(
        axis=plan.axis, rescalers=tuple(step.tabulated() for step in steps)
    )
