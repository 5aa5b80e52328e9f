"""LOGISTIC and TANH. They share their steps, since `tanh(x) = 2 * logistic(2 * x) - 1`."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from quantkit.element_types import code_range
from quantkit.errors import InvalidValueError, check_choice
from quantkit.graph import Node
from quantkit.ops.checks import code_type, require_range
from quantkit.ops.fixed_point import (
    ONE,
    exp_of_negative,
    halved,
    one_over_one_plus,
    rounded,
    two_over_one_plus,
)
from quantkit.ops.look_up import LookUpPlan, UnaryPlan, unary_parameters
from quantkit.ops.multipliers import (
    MAX_MULTIPLIER,
    MAX_SHIFT,
    MIN_SHIFT,
    factor_fields,
    scaled_in_numpy,
)
from quantkit.ops.plan import Plan, per_tensor
from quantkit.ops.table import Declined
from quantkit.ops.xnnpack_limits import check_types
from quantkit.runtimes import MULTIPLIER_ROUNDINGS, Runtime


@dataclass(frozen=True, kw_only=True, eq=False)
class SigmoidPlan(UnaryPlan):
    """TFLite Micro's for int8. Its factor takes the input to fixed point, with 4 integer bits."""

    is_tanh: bool
    input_multiplier: int
    input_shift: int
    #: From this many codes either side of the zero point, the result is the lowest or the highest code.
    input_range_radius: int
    rounding: str

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("rounding", self.rounding, MULTIPLIER_ROUNDINGS)
        require_range(self, 0, MAX_MULTIPLIER, "input_multiplier", "input_range_radius")
        require_range(self, MIN_SHIFT, MAX_SHIFT, "input_shift")

    def _apply(self, x: np.ndarray) -> np.ndarray:
        is_inside = abs(x) < self.input_range_radius
        fixed = scaled_in_numpy(x * is_inside, self.input_multiplier, self.input_shift, self.rounding)
        if self.is_tanh:  # the same bits with one more integer bit are twice the value
            size = np.minimum(two_over_one_plus(exp_of_negative(-abs(fixed), 5)) - (1 << 29) << 2, ONE)
            steps = halved(np.sign(fixed) * size, 24)
        else:
            above = one_over_one_plus(exp_of_negative(-abs(fixed), 4))
            steps = halved(np.select([fixed > 0, fixed < 0], [above, ONE - above], 1 << 30), 23)
        return np.where(is_inside, steps, np.where(x > 0, 256, -256))


@dataclass(frozen=True, kw_only=True, eq=False)
class Sigmoid16Plan(UnaryPlan):
    """TFLite's for int16, which interpolates in a table. Its factor takes the input to steps of 1 / 12288."""

    is_tanh: bool
    input_multiplier: int
    input_right_shift: int

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range(self, 0, 65535, "input_multiplier")
        require_range(self, 0, 31, "input_right_shift")

    def _apply(self, x: np.ndarray) -> np.ndarray:
        x = x * self.input_multiplier + (1 << self.input_right_shift >> 1) >> self.input_right_shift
        bits = 8 if self.is_tanh else 9
        table, entry = _logistic_table(), np.minimum(abs(x) >> bits, 254)
        above = (table[entry] << bits) + (abs(x) & (1 << bits) - 1) * (table[entry + 1] - table[entry])
        if self.is_tanh:
            size = np.where(abs(x) >> bits < 255, above, 0xFFFF << 8) - (1 << 23)
            return np.where(x >= 0, size + 128, 127 - size) >> 8
        above = np.where(abs(x) >> bits < 255, above, 0x7FFF << 10)
        return np.where(x >= 0, above + 512, (1 << 25) - above + 511) >> 10


@cache
def _logistic_table() -> np.ndarray:
    """`65536 * logistic(i / 24)`, raised by half of the error of interpolating midway to the next."""
    exact = 65536 / (1 + np.exp(-np.arange(511) / 48))
    ends, middles = exact[::2], exact[1::2]
    return np.append(rounded(ends[:-1] + (middles - (ends[:-1] + ends[1:]) / 2) / 2), 65535)


def _require_output(node: Node) -> None:
    """The integer kernels give one encoding, whatever the model declares."""
    dtype, is_tanh = node.output.dtype, node.operator == "TANH"
    scale = 2.0**-15 if dtype == np.int16 else 2.0**-7 if is_tanh else 2.0**-8
    zero_point = 0 if is_tanh or dtype == np.int16 else -128
    declared = per_tensor(node.output)
    if not math.isclose(declared[0], scale, rel_tol=1e-3) or declared[1] != zero_point:
        raise InvalidValueError(
            f"its output must have scale 1/{1 / scale:.0f} and zero point {zero_point}, as in TFLite"
        )


def _for_int16(node: Node) -> Sigmoid16Plan:
    input_scale, _, fields = unary_parameters(node)
    _require_output(node)
    if fields["input_zero_point"]:
        raise InvalidValueError("its int16 input must have a zero point of 0, as in TFLite")
    is_tanh, exponent = node.operator == "TANH", math.log2(input_scale) + 12
    multiplier, shift = input_scale * 12288, 0
    if abs(exponent - round(exponent)) < 1e-3 and 0 <= round(exponent) <= is_tanh:
        multiplier = 3 << round(exponent)
    else:
        while multiplier <= 32767 / 2 and shift <= 30:
            multiplier, shift = 2 * multiplier, shift + 1
    return Sigmoid16Plan(is_tanh=is_tanh, input_multiplier=int(multiplier), input_right_shift=shift, **fields)


def _through_floats(node: Node, to_code: Callable[[np.ndarray, int], np.ndarray]) -> LookUpPlan:
    """`to_code` rounds the float32 result, in steps of the output, and adds the zero point."""
    input_scale, scale, fields = unary_parameters(node)

    @np.errstate(over="ignore", invalid="ignore")
    def function(codes: np.ndarray) -> np.ndarray:
        x = ((codes.astype(np.float32) - fields["input_zero_point"]) * np.float32(input_scale)).astype(
            np.float64
        )
        y = (
            np.tanh(x).astype(np.float32)
            if node.operator == "TANH"
            else 1 / (1 + np.exp(-x).astype(np.float32))
        )
        return np.clip(
            to_code(y * (1 / np.float32(scale)), fields["out_zero_point"]), *code_range(codes.dtype)
        ).astype(codes.dtype)

    return LookUpPlan.of(function, fields["dtype"])


def tflite(node: Node, runtime: Runtime) -> Plan:
    if code_type(node) != np.int8:
        return _for_int16(node) if node.output.dtype == np.int16 else litert(node, runtime)
    input_scale, _, fields = unary_parameters(node)
    _require_output(node)
    fields |= factor_fields(input_scale * 2**27, runtime.rounding, "input_")
    radius = min(math.floor(15 * 2.0 ** (27 - fields["input_shift"])), MAX_MULTIPLIER)
    # Beyond the largest shift, the radius leaves nothing to scale.
    fields["input_shift"] = min(fields["input_shift"], MAX_SHIFT)
    return SigmoidPlan(
        is_tanh=node.operator == "TANH", input_range_radius=radius, rounding=runtime.rounding, **fields
    )


def litert(node: Node, runtime: Runtime) -> Plan:
    if code_type(node) == np.int16:
        plan = _for_int16(node)
        if plan.input_multiplier in (3, 6):
            raise Declined("for this power of two, LiteRT has a kernel without a table")
        return plan
    return _through_floats(node, lambda steps, zero_point: rounded(steps) + zero_point)


def xnnpack(node: Node, runtime: Runtime) -> Plan:
    check_types(node.operator.lower(), code_type(node))
    return _through_floats(node, lambda steps, zero_point: rounded(steps + np.float32(zero_point)))
