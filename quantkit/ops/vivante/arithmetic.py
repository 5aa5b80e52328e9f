"""ADD, SUB and MUL."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from quantkit.element_types import code_range, element_type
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
    """A Vivante NPU's add, sub or mul: a formula of docs/vivante.md, and the scales that it works from."""

    formula: str
    a_scale: float
    b_scale: float
    out_scale: float
    subtract: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("formula", self.formula, [*_FORMULAS, "stream_add"])
        if self.formula == "stream_add":
            element_type(self.dtype, ("int8", "uint8"))
        for factor in self.factors:
            if not abs(factor) <= _LARGEST_FACTOR:
                raise InvalidValueError(f"the scales give a factor of {factor:g}, and the limit is 2^40")

    @cached_property
    def factors(self) -> tuple[float, float]:
        """The formula's `p` and `q`."""
        with np.errstate(all="ignore"):
            a, b, out = np.array([self.a_scale, self.b_scale, self.out_scale], np.float32)
            if not self.formula.endswith("add"):
                return float(a * b / out), 1.0
            p, q = (a * (1 / out), b * (1 / out)) if self.formula == "shader_add" else (a / out, b / out)
        return float(p), float(-q if self.subtract else q)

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
        if self.formula == "stream_add":
            ends = np.array(code_range(self.dtype), np.float32) - self.a_zero_point
            limits = ends * np.float32(self.a_scale) / np.float32(self.out_scale)
            return stream.add(a, b + self.b_zero_point, self.b_zero_point, self.factors, limits)
        return _FORMULAS[self.formula](
            *(
                np.asarray(each, np.float32)
                for each in (a, b, *self.factors, self.out_zero_point, self.b_zero_point)
            )
        )

    def _exact_kernel(self) -> Binary:
        if self.formula == "stream_add":
            return Binary(("elementwise.pairs.look_up",), self.dtype, self._table)
        factors = np.array(self.factors, np.float32).view(np.int32).tolist()
        return Binary(("elementwise.vivante.binary", self.formula), self.dtype, (*self._codes(), *factors))

    @cached_property
    def _table(self) -> np.ndarray:
        codes = every_code(self.dtype)
        return BinaryPlan.reference(self, codes[:, None], codes).ravel().view(np.int32)

    @cached_property
    def _fastest(self) -> Binary:
        if self.formula.endswith("add"):
            shortcut = exact_shortcut(
                partial(BinaryPlan.reference, self), self.dtype, self.factors, *self._codes()
            )
            if not shortcut.kernel[0].endswith("look_up"):  # float32 is faster than a table
                return shortcut
        return self._exact_kernel()


def add(node: Node, runtime: Runtime) -> Plan:
    if node.output.encoding is None:  # arithmetic on shapes, which no NPU sees
        return addition.tflite(node, runtime)
    fields = _fields(node) | {"subtract": node.operator == "SUB"}
    if not runtime.npu.has_stream_processor:
        return VivantePlan(formula="shader_add", **fields)
    plan = VivantePlan(formula="stream_add", **fields)
    is_streamed = max(map(abs, plan.factors)) <= _LARGEST_STREAMED_FACTOR[plan.dtype.name]
    return plan if is_streamed else replace(plan, formula="offset_add")


def measured_add(node: Node, runtime: Runtime) -> Plan:
    a, b = node.input(0).shape, node.input(1).shape
    is_plain = a == b and len(a) <= 4 and max(a[:-2], default=0) < _TOO_LONG_TO_STREAM
    if node.output.encoding and runtime.npu.has_stream_processor and not is_plain:
        raise Declined("which program the stream processor runs depends on the layout")
    if node.output.encoding and math.prod(a) < math.prod(node.output.shape):
        raise Declined("in some layouts the shader takes the broadcast operand last")
    return add(node, runtime)


def mul(node: Node, runtime: Runtime) -> Plan:
    if node.output.encoding is None:
        return multiplication.tflite(node, runtime)
    formula = "mul_scaling_a" if runtime.npu.has_stream_processor else "shader_mul"
    return VivantePlan(formula=formula, **_fields(node))


def _fields(node: Node) -> dict[str, Any]:
    (a, b, out), fields = operand_parameters(node)
    if node.output.dtype.itemsize != 1:
        raise Declined(
            f"a Vivante NPU's {node.operator.lower()} is known for int8 and uint8, not {node.output.dtype}"
        )
    return fields | xnnpack_range(node) | {"a_scale": a, "b_scale": b, "out_scale": out}
