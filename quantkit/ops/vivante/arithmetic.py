"""ADD, SUB and MUL."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from quantkit.element_types import element_type
from quantkit.errors import InvalidValueError, check_choice
from quantkit.graph import Node
from quantkit.jit.steps import Step
from quantkit.kernels.elementwise.broadcast import broadcast_shape
from quantkit.kernels.elementwise.rows import Shape
from quantkit.ops import addition, multiplication
from quantkit.ops.binary import BinaryPlan, operand_parameters
from quantkit.ops.fused_activation import xnnpack_range
from quantkit.ops.look_up import every_code
from quantkit.ops.plan import Plan
from quantkit.ops.shortcuts import Binary, exact_shortcut
from quantkit.ops.table import Declined
from quantkit.ops.vivante import stream
from quantkit.runtimes import Runtime

#: In float32: `a` and `b` count from their zero points, `p` and `q` are the factors, `z` is the output's
#: zero point and `zb` is b's.
_FORMULAS: dict[str, Callable[..., np.ndarray]] = {
    "shader_add": lambda a, b, p, q, z, zb: np.rint(a * p + z + b * q) - z,
    "shader_mul": lambda a, b, p, q, z, zb: np.rint(a * b * p * q + z) - z,
    "plain_add": lambda a, b, p, q, z, zb: np.rint(a * p + b * q),
    "offset_add": lambda a, b, p, q, z, zb: np.rint(a * p + (b + zb) * q - zb * q),
    "mul_scaling_a": lambda a, b, p, q, z, zb: np.rint(a * p * b),
    "mul_scaling_b": lambda a, b, p, q, z, zb: np.rint(b * p * a),
}
_TOO_LONG_TO_STREAM = 2**16
# The stream processor keeps to its short floats while each factor is at most this, by the type of the codes.
_LARGEST_STREAMED_FACTOR = {"uint8": 2, "int8": 4}
_LARGEST_FACTOR = 2.0**40  # which keeps every step of every formula finite


@dataclass(frozen=True, kw_only=True)
class VivantePlan(BinaryPlan):
    """A Vivante NPU's add, sub or mul: a formula of docs/vivante.md, with two float32 factors."""

    formula: str
    first_factor: float
    #: Negative for a sub.
    second_factor: float

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("formula", self.formula, [*_FORMULAS, "stream_add"])
        if self.formula == "stream_add":
            element_type(self.dtype, ("int8", "uint8"))
        for name in "first_factor", "second_factor":
            if not abs(factor := getattr(self, name)) <= _LARGEST_FACTOR:
                raise InvalidValueError(f"the scales give a factor of {factor:g}, and the limit is 2^40")
            vars(self)[name] = float(np.float32(factor))

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        return BinaryPlan.reference(self._for_shapes(inputs[0].shape, inputs[1].shape), *inputs)

    def _for_shapes(self, a: Shape, b: Shape) -> VivantePlan:
        """A stream processor has other programs for broadcasts, and leaves very long rows to the shaders."""
        shape, formula = broadcast_shape(a, b), self.formula
        if formula in ("stream_add", "offset_add"):
            if shape[-1:] >= (_TOO_LONG_TO_STREAM,):
                formula = "shader_add"
            elif min(math.prod(a), math.prod(b)) < math.prod(shape):
                formula = "plain_add"
        elif formula == "mul_scaling_a" and math.prod(b) < math.prod(a):
            formula = "mul_scaling_b"
        return self if formula == self.formula else replace(self, formula=formula)

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        return BinaryPlan._steps(self._for_shapes(inputs[0].shape, inputs[1].shape), inputs, outputs)

    @cached_property
    def _runner(self) -> Callable[[Shape, Shape], Callable[..., np.ndarray]]:
        own = vars(BinaryPlan)["_runner"].func(self)  # super() would cache it in place of this one
        if self.formula.startswith("shader"):
            return own
        plan_for = lru_cache(maxsize=64)(self._for_shapes)
        return lambda a, b: own(a, b) if (plan := plan_for(a, b)) is self else plan._runner(a, b)

    def _combine(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        factors = self.first_factor, self.second_factor
        if self.formula == "stream_add":
            return stream.add(a, b + self.b_zero_point, self.b_zero_point, *factors)
        return _FORMULAS[self.formula](
            *(
                np.asarray(each, np.float32)
                for each in (a, b, *factors, self.out_zero_point, self.b_zero_point)
            )
        )

    def _exact_kernel(self) -> Binary:
        if self.formula == "stream_add":
            return Binary(("elementwise.pairs.look_up",), self.dtype, self._table)
        factors = np.array([self.first_factor, self.second_factor], np.float32).view(np.int32).tolist()
        return Binary(("elementwise.vivante.binary", self.formula), self.dtype, (*self._codes(), *factors))

    @cached_property
    def _table(self) -> np.ndarray:
        codes = every_code(self.dtype)
        return BinaryPlan.reference(self, codes[:, None], codes).ravel().view(np.int32)

    @cached_property
    def _fastest(self) -> Binary:
        if self.formula.endswith("add"):
            slopes = self.first_factor, self.second_factor
            shortcut = exact_shortcut(partial(BinaryPlan.reference, self), self.dtype, slopes, *self._codes())
            if not shortcut.kernel[0].endswith("look_up"):  # float32 is faster than a table
                return shortcut
        return self._exact_kernel()


@np.errstate(over="ignore")
def add(node: Node, runtime: Runtime) -> Plan:
    if node.output.encoding is None:  # arithmetic on shapes, which no NPU sees
        return addition.tflite(node, runtime)
    scales, fields = _parameters(node)
    a, b = scales[:2] / scales[2]
    formula = "shader_add"
    if runtime.npu.has_stream_processor:
        formula = (
            "stream_add" if max(a, b) <= _LARGEST_STREAMED_FACTOR[node.output.dtype.name] else "offset_add"
        )
    return VivantePlan(
        formula=formula, first_factor=a, second_factor=-b if node.operator == "SUB" else b, **fields
    )


def measured_add(node: Node, runtime: Runtime) -> Plan:
    a, b = node.input(0).shape, node.input(1).shape
    if runtime.npu.has_stream_processor and node.output.encoding and (a != b or len(a) > 4):
        raise Declined("which program the stream processor runs depends on the layout")
    return add(node, runtime)


@np.errstate(over="ignore")
def mul(node: Node, runtime: Runtime) -> Plan:
    if node.output.encoding is None:
        return multiplication.tflite(node, runtime)
    (a, b, out), fields = _parameters(node)
    formula = "mul_scaling_a" if runtime.npu.has_stream_processor else "shader_mul"
    return VivantePlan(formula=formula, first_factor=a * b / out, second_factor=1, **fields)


def _parameters(node: Node) -> tuple[np.ndarray, dict[str, Any]]:
    scales, fields = operand_parameters(node)
    if node.output.dtype.itemsize != 1:
        raise Declined(
            f"a Vivante NPU's {node.operator.lower()} is known for int8 and uint8, not {node.output.dtype}"
        )
    return np.array(scales, np.float32), fields | xnnpack_range(node)
