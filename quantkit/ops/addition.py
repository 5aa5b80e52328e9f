"""ADD and SUB. docs/add.md derives the steps."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from quantkit.element_types import element_type
from quantkit.errors import InvalidTypeError, InvalidValueError, check_choice
from quantkit.graph import Node
from quantkit.kernels.elementwise.broadcast import broadcast_shape
from quantkit.ops.binary import OPERAND_TYPES, BinaryPlan, operand_parameters
from quantkit.ops.checks import require_range
from quantkit.ops.fixed_point import halved
from quantkit.ops.fused_activation import tflite_range, xnnpack_range
from quantkit.ops.multipliers import (
    MAX_MULTIPLIER,
    MIN_SHIFT,
    factor_fields,
    scaled_in_numpy,
)
from quantkit.ops.plan import Plan
from quantkit.ops.shortcuts import Binary, linear
from quantkit.ops.unquantized import arithmetic, is_unquantized
from quantkit.ops.xnnpack_limits import check_types, checked_ratio
from quantkit.ops.xtensa import XtensaContext, xtensa_dims
from quantkit.runtimes import MULTIPLIER_ROUNDINGS, Runtime


@dataclass(frozen=True, kw_only=True)
class AddPlan(BinaryPlan):
    """TFLite's add, or with `subtract` its sub. `prepare_add` makes one, or it can be typed in.

    Each input, less its zero point, is shifted by `left_shift` and scaled by its multiplier and shift.
    Their sum is scaled by the output's. Those three shifts are zero or negative, for a right shift.
    `rounding` is "double" or "single". `BinaryPlan` explains the other fields.

    >>> plan = qk.AddPlan(
    ...     dtype="int8", left_shift=20,
    ...     a_zero_point=-3, a_multiplier=2**30, a_shift=0,
    ...     b_zero_point=5, b_multiplier=2**30, b_shift=-1,
    ...     out_zero_point=-10, out_multiplier=2**30, out_shift=-19,
    ... )
    >>> plan([10, 30], [-20, 5])
    array([-10,   7], dtype=int8)
    """

    left_shift: int
    a_multiplier: int
    a_shift: int
    b_multiplier: int
    b_shift: int
    out_multiplier: int
    out_shift: int
    rounding: str = "double"
    subtract: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("rounding", self.rounding, MULTIPLIER_ROUNDINGS)
        require_range(self, 0, 31 - 8 * self.dtype.itemsize, "left_shift")
        require_range(self, 0, MAX_MULTIPLIER, "a_multiplier", "b_multiplier", "out_multiplier")
        require_range(self, MIN_SHIFT, 0, "a_shift", "b_shift", "out_shift")

    def xtensa_context(self, a_shape: Sequence[int], b_shape: Sequence[int]) -> XtensaContext:
        """The Xtensa Vision DSP's context for inputs of these NumPy shapes: int8, up to rank 4.

        >>> plan = qk.prepare_add(*[qk.Affine("int8", 0.5)] * 3)
        >>> plan.xtensa_context((2, 3, 4), (4,)).out_dims
        (4, 3, 2, 1)
        """
        if self.dtype != np.int8:
            raise InvalidTypeError(f"the Xtensa add takes int8 only, not {self.dtype}")
        if self.subtract:
            raise InvalidValueError("the Xtensa context is for add, not sub")
        a_dims, b_dims = xtensa_dims(a_shape), xtensa_dims(b_shape)
        out_dims = xtensa_dims(broadcast_shape(tuple(a_shape), tuple(b_shape)))
        return XtensaContext(
            a_dims, b_dims, out_dims, *(getattr(self, name) for name in XtensaContext._fields[3:])
        )

    def _combine(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        a = scaled_in_numpy(a << self.left_shift, self.a_multiplier, self.a_shift, self.rounding)
        b = scaled_in_numpy(b << self.left_shift, self.b_multiplier, self.b_shift, self.rounding)
        total = a - b if self.subtract else a + b
        return scaled_in_numpy(total, self.out_multiplier, self.out_shift, self.rounding)

    def _exact_kernel(self) -> Binary:
        pairs = (
            self.a_multiplier,
            self.a_shift,
            self.b_multiplier,
            self.b_shift,
            self.out_multiplier,
            self.out_shift,
        )
        constants = *self._codes(), self.left_shift, -1 if self.subtract else 1, *pairs
        name = "add_bytes" if self.left_shift == 20 else "add"
        return Binary((f"elementwise.integers.{name}", self.rounding), self.dtype, constants)

    def _slopes(self) -> tuple[float, float]:
        common = self.out_multiplier * 2.0 ** (self.out_shift + self.left_shift - 62)
        a, b = self.a_multiplier * 2.0**self.a_shift, self.b_multiplier * 2.0**self.b_shift
        return a * common, (-b if self.subtract else b) * common


@dataclass(frozen=True, kw_only=True)
class XnnpackAddPlan(BinaryPlan):
    """XNNPACK's add, or with `subtract` its sub: one multiplier an input, and one rounding shift.

    It gives `(a * a_multiplier + b * b_multiplier) / 2**right_shift` with ties going up, where codes count
    from their zero points. `BinaryPlan` explains the other fields.

    >>> plan = qk.prepare_add(*(qk.Affine("int8", scale) for scale in (0.5, 0.25, 1)), runtime="xnnpack")
    >>> plan.a_multiplier, plan.b_multiplier, plan.right_shift
    (1048576, 524288, 21)
    """

    a_multiplier: int
    b_multiplier: int
    right_shift: int
    subtract: bool = False

    def __post_init__(self) -> None:
        element_type(self.dtype, OPERAND_TYPES[:2])
        super().__post_init__()
        require_range(self, 0, 1 << 21, "a_multiplier", "b_multiplier")
        require_range(self, 1, 30, "right_shift")

    def _combine(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        total = a * self.a_multiplier + (-b if self.subtract else b) * self.b_multiplier
        return total + (1 << self.right_shift - 1) >> self.right_shift

    def _exact_kernel(self) -> Binary:
        a, b = self.a_multiplier, -self.b_multiplier if self.subtract else self.b_multiplier
        bias = (1 << self.right_shift - 1) - a * self.a_zero_point - b * self.b_zero_point
        return linear(self.dtype, a, b, bias, 0, self.right_shift, *self._codes()[2:])

    @property
    def _fastest(self) -> Binary:
        return self._exact_kernel()


@dataclass(frozen=True, kw_only=True)
class ShiftAddPlan(BinaryPlan):
    """LiteRT's older add or sub, for int16 with scales that are powers of two. Each input is only shifted.

    A shift is zero or negative, for a right shift whose ties go away from zero.

    >>> plan = qk.prepare_add(*(qk.Affine("int16", scale) for scale in (1, 0.25, 1)), pot_scale_int16=True)
    >>> plan.a_shift, plan.b_shift
    (0, -2)
    """

    a_shift: int
    b_shift: int
    subtract: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range(self, MIN_SHIFT, 0, "a_shift", "b_shift")

    def _combine(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        a, b = halved(a, -self.a_shift), halved(b, -self.b_shift)
        return a - b if self.subtract else a + b

    def _exact_kernel(self) -> Binary:
        # The usual kernel does this if it doubles each input, halves it again, and scales the sum by about 1.
        pairs = 1 << 30, self.a_shift, 1 << 30, self.b_shift, MAX_MULTIPLIER, 0
        constants = *self._codes(), 1, -1 if self.subtract else 1, *pairs
        return Binary(("elementwise.integers.add", "double"), self.dtype, constants)


def shifting_plan(node: Node) -> ShiftAddPlan | None:
    """LiteRT's plan for a node whose `pot_scale_int16` is set, if its type and scales are those it is for."""
    if node.output.dtype != np.int16 or not node.attributes.get("pot_scale_int16"):
        return None
    scales, fields = operand_parameters(node)
    if any(abs(math.log2(scale) - round(math.log2(scale))) >= 1e-3 for scale in scales):
        return None
    a, b, out = (round(math.log2(scale)) for scale in scales)
    if max(a, b) != out or any(value for name, value in fields.items() if name.endswith("zero_point")):
        raise InvalidValueError(
            "with pot_scale_int16 and scales that are powers of two, LiteRT needs zero points of 0, "
            "and an output scale that equals the larger input scale"
        )
    fields |= tflite_range(node)
    return ShiftAddPlan(a_shift=a - out, b_shift=b - out, subtract=node.operator == "SUB", **fields)


def tflite(node: Node, runtime: Runtime, real: Any = float) -> Plan:
    """`real` is the float type of the three divisions. TFLite Micro ignores `pot_scale_int16`."""
    if is_unquantized(node):
        # Micro's int32 ADD ignores its fused activation.
        is_bare = node.operator == "ADD" and node.output.dtype == np.int32
        return arithmetic(replace(node, attributes={}) if is_bare else node, runtime)
    (a_scale, b_scale, scale), fields = operand_parameters(node)
    fields |= tflite_range(node)
    left_shift = 20 if node.output.dtype.itemsize == 1 else 15
    common = 2 * max(a_scale, b_scale)
    quotients = {"a": (a_scale, common), "b": (b_scale, common), "out": (common, 2**left_shift * scale)}
    reals = {name: float(real(above / below)) for name, (above, below) in quotients.items()}
    if reals["out"] >= 1:
        raise InvalidValueError(
            f"output scale {scale:g} is too small for input scales {a_scale:g} and {b_scale:g}: it must "
            f"exceed {common / 2**left_shift:g}, which is 2 * max(input scales) / 2^{left_shift}. "
            "TFLite aborts here"
        )
    for name, factor in reals.items():
        fields |= factor_fields(factor, "double", f"{name}_")
    return AddPlan(
        left_shift=left_shift, rounding=runtime.rounding, subtract=node.operator == "SUB", **fields
    )


@np.errstate(over="ignore")
def in_float32(node: Node, runtime: Runtime) -> Plan:
    return tflite(node, runtime, np.float32)


def xnnpack(node: Node, runtime: Runtime) -> Plan:
    if is_unquantized(node):
        return arithmetic(node, runtime)
    if shifting := shifting_plan(node):  # LiteRT's own kernel, which no other runtime name gives
        return shifting
    (a_scale, b_scale, scale), fields = operand_parameters(node)
    fields |= xnnpack_range(node)
    check_types(node.operator.lower(), node.output.dtype)
    a = float(checked_ratio("a scale / output scale", a_scale, scale, -10, 8))
    b = float(checked_ratio("b scale / output scale", b_scale, scale, -10, 8))
    shift = 21 - math.frexp(max(a, b))[1]
    fields |= {"a_multiplier": round(a * 2**shift), "b_multiplier": round(b * 2**shift), "right_shift": shift}
    return XnnpackAddPlan(subtract=node.operator == "SUB", **fields)
