"""MUL."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from quantkit.errors import InvalidValueError, check_choice
from quantkit.graph import Node
from quantkit.ops.binary import BinaryPlan, operand_parameters
from quantkit.ops.checks import require_codes, require_range
from quantkit.ops.fixed_point import halved, product
from quantkit.ops.fused_activation import tflite_range, xnnpack_range
from quantkit.ops.multipliers import (
    MAX_MULTIPLIER,
    MAX_SHIFT,
    MIN_SHIFT,
    quantize_multiplier,
    scaled_in_numpy,
)
from quantkit.ops.plan import Plan, Shaped, Spec, per_tensor, require_type
from quantkit.ops.shortcuts import Binary
from quantkit.ops.table import Declined
from quantkit.ops.unquantized import NumpyPlan, arithmetic, is_unquantized
from quantkit.ops.xnnpack_limits import check_types, checked_ratio
from quantkit.runtimes import MULTIPLIER_ROUNDINGS, Runtime


@dataclass(frozen=True, kw_only=True)
class MulPlan(BinaryPlan):
    """TFLite's mul. XNNPACK's on aarch64 is the same with single rounding.

    The product of the inputs, each less its zero point, is scaled by `out_multiplier` and `out_shift`.
    `rounding` is "double" or "single". `BinaryPlan` explains the other fields.

    >>> zero_points = {"a_zero_point": 0, "b_zero_point": 0, "out_zero_point": 1}
    >>> qk.MulPlan(dtype="int8", out_multiplier=2**30, out_shift=-1, **zero_points)([4, 8], [3])
    array([4, 7], dtype=int8)
    """

    out_multiplier: int
    out_shift: int
    rounding: str = "double"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("rounding", self.rounding, MULTIPLIER_ROUNDINGS)
        require_range(self, 0, MAX_MULTIPLIER, "out_multiplier")
        require_range(self, MIN_SHIFT, MAX_SHIFT, "out_shift")
        if self.dtype.itemsize == 2 and (self.a_zero_point or self.b_zero_point or self.out_zero_point):
            raise InvalidValueError("int16 mul needs zero points of 0, as it does in TFLite")

    def _combine(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return scaled_in_numpy(a * b, self.out_multiplier, self.out_shift, self.rounding)

    def _exact_kernel(self) -> Binary:
        constants = *self._codes(), self.out_multiplier, self.out_shift
        return Binary(("elementwise.integers.mul", self.rounding), self.dtype, constants)


@dataclass(frozen=True, kw_only=True, eq=False)
class NarrowingMulPlan(NumpyPlan):
    """LiteRT's mul from int16 to 8 bits, for LSTM cells. It takes the scales to be 2^-15, 2^-15 and 2^-7."""

    operands = slice(0, 2)

    dtype: np.dtype[Any]
    out_zero_point: int
    activation_min: int
    activation_max: int

    def __post_init__(self) -> None:
        require_codes(self, "out_zero_point", "activation_min", "activation_max")

    def results(self, *inputs: Shaped) -> tuple[Spec, ...]:
        if len(inputs) != 2 or inputs[0].shape != inputs[1].shape:
            raise InvalidValueError("from int16 to 8 bits, it takes two inputs of one shape")
        for operand in inputs:
            require_type(operand, "int16")
        return (Spec(inputs[0].shape, self.dtype),)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        codes = halved(product(inputs[0].astype(np.int64), inputs[1], 15), 8) + self.out_zero_point
        return np.asarray(np.clip(codes, self.activation_min, self.activation_max), self.dtype)


def tflite(node: Node, runtime: Runtime) -> Plan:
    if is_unquantized(node):
        return arithmetic(node, runtime)
    if node.index is not None and node.input(0).dtype == np.int16 and node.output.dtype.itemsize == 1:
        # Only in a model, since `qk.mul` promises to heed its scales.
        given: dict[str, Any] = {"dtype": node.output.dtype, "out_zero_point": per_tensor(node.output)[1]}
        return NarrowingMulPlan(**(given | tflite_range(node)))
    (a_scale, b_scale, scale), fields = operand_parameters(node)
    fields |= tflite_range(node)
    real = a_scale * b_scale / scale
    multiplier, shift = quantize_multiplier(real, rounding=runtime.rounding)
    if shift > MAX_SHIFT:
        raise InvalidValueError(
            f"a scale * b scale / output scale is {real:g}; TFLite overflows from 2^{MAX_SHIFT} up"
        )
    return MulPlan(out_multiplier=multiplier, out_shift=shift, rounding=runtime.rounding, **fields)


def litert(node: Node, runtime: Runtime) -> Plan:
    if node.input(0).dtype.itemsize == 1:
        raise Declined("LiteRT's own 8-bit kernel is not its reference")
    return tflite(node, runtime)


def xnnpack(node: Node, runtime: Runtime) -> Plan:
    if is_unquantized(node):
        return arithmetic(node, runtime)
    check_types("mul", node.input(0).dtype)
    (a_scale, b_scale, scale), fields = operand_parameters(node)
    fields |= xnnpack_range(node)
    real = checked_ratio("a scale * b scale / output scale", a_scale * b_scale, scale, -16, 8)
    multiplier, shift = quantize_multiplier(real)
    return MulPlan(out_multiplier=multiplier, out_shift=shift, rounding="single", **fields)
