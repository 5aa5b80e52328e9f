"""Element-wise operators with two inputs: QLinearAdd, QLinearMul, and the others on real values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from quantkit.graph import Node
from quantkit.jit.steps import Step
from quantkit.kernels.elementwise.broadcast import Loop, broadcast_shape
from quantkit.ops import extremes, unquantized
from quantkit.ops.onnx.coding import FLOAT, Coding, fma, is_fused, numbers
from quantkit.ops.plan import Plan, Shaped, Spec, require_type
from quantkit.runtimes import Runtime

_ON_REALS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "DIV": np.divide,
    "MINIMUM": np.minimum,
    "MAXIMUM": np.maximum,
    "PRELU": lambda x, slope: np.where(x > 0, x, x * slope),
}


@dataclass(frozen=True, kw_only=True, eq=False)
class _PairPlan(Plan):
    operands = slice(0, 2)

    a: Coding
    b: Coding
    result: Coding

    def _kernel(self) -> tuple[tuple[Any, ...], Sequence[float]]:
        """The kernel's name and variant but for the types, and the constants after the codings."""
        raise NotImplementedError

    def results(self, *inputs: Shaped) -> tuple[Spec, ...]:
        a, b = inputs
        require_type(a, self.a.dtype.name)
        require_type(b, self.b.dtype.name, what="its second input")
        return (Spec(broadcast_shape(a.shape, b.shape), self.result.dtype),)

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        (kernel, more), dtype = self._kernel(), self.result.dtype
        constants = np.append(numbers(self.a, self.b, self.result), more).astype(FLOAT).view(np.int32)
        loop = Loop(
            (*kernel, self.a.dtype.name, self.b.dtype.name, dtype.name),
            dtype,
            [x.shape for x in inputs],
            constants=constants,
        )
        return loop.steps(outputs[0], *inputs)


@dataclass(frozen=True, kw_only=True, eq=False)
class RealPairPlan(_PairPlan):
    """Dequantizes both inputs, computes in float32, and quantizes."""

    operator: str

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self.result.held(_ON_REALS[self.operator](self.a.real(inputs[0]), self.b.real(inputs[1])))

    def _kernel(self) -> tuple[tuple[Any, ...], Sequence[float]]:
        return ("onnx.pairs.in_float", self.operator), ()


@dataclass(frozen=True, kw_only=True, eq=False)
class QLinearAddPlan(_PairPlan):
    """`a * a_factor + (b * b_factor + offset)`, in two fused steps."""

    a_factor: float
    b_factor: float
    offset: float
    #: Whether a's step comes first, as it does when a is the one that is repeated along a row.
    swapped: bool

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        a, b = inputs[0].astype(FLOAT) + self.a.offset, inputs[1].astype(FLOAT) + self.b.offset
        first, second = [(b, self.b_factor), (a, self.a_factor)][:: -1 if self.swapped else 1]
        return self.result.nearest(fma(*second, fma(*first, self.offset)))

    def _kernel(self) -> tuple[tuple[Any, ...], Sequence[float]]:
        return ("onnx.pairs.add", self.swapped), (self.a_factor, self.b_factor, self.offset)


@dataclass(frozen=True, kw_only=True, eq=False)
class QLinearMulPlan(_PairPlan):
    """The exact product of the centred codes, times `factor`, plus the zero point, in float32."""

    factor: float

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        a, b = (x.astype(FLOAT) for x in inputs)
        product = (a - self.a.zero_point) * (b - self.b.zero_point)
        return self.result.nearest(product * np.float32(self.factor) + self.result.zero)

    def _kernel(self) -> tuple[tuple[Any, ...], Sequence[float]]:
        return ("onnx.pairs.mul",), (self.factor,)


def _is_repeated_along_rows(shape: tuple[int, ...], whole: tuple[int, ...]) -> bool:
    pairs = zip((1,) * (len(whole) - len(shape)) + shape, whole, strict=True)
    return [1, *(size for size, length in pairs if length > 1)][-1] == 1


def prepare(node: Node, runtime: Runtime) -> Plan:
    x, y, out = node.input(0), node.input(1), node.output
    if (
        node.operator in ("MINIMUM", "MAXIMUM")
        and x.encoding == y.encoding == out.encoding
        and x.dtype != np.uint16
    ):
        return extremes.prepare(node, runtime)
    if out.encoding is None and out.dtype != FLOAT:
        return unquantized.arithmetic(node, runtime)
    a, b, result = (Coding.of(node, tensor) for tensor in (x, y, out))
    if node.operator not in ("ADD", "MUL") or not is_fused(node, x, y, out):
        return RealPairPlan(a=a, b=b, result=result, operator=node.operator)
    a_scale, b_scale, scale = np.array([a.scale, b.scale, result.scale], FLOAT)
    with np.errstate(all="ignore"):
        if node.operator == "MUL":
            return QLinearMulPlan(a=a, b=b, result=result, factor=float(a_scale * b_scale / scale))
        swapped = _is_repeated_along_rows(x.shape, broadcast_shape(x.shape, y.shape))
        terms = [(a_scale / scale, a.zero), (b_scale / scale, b.zero)]
        fused, (factor, zero_point) = terms[:: -1 if swapped else 1]
        offset = result.zero - fma(*fused, factor * zero_point)
    factors = {"a_factor": float(terms[0][0]), "b_factor": float(terms[1][0])}
    return QLinearAddPlan(a=a, b=b, result=result, offset=float(offset), swapped=swapped, **factors)
