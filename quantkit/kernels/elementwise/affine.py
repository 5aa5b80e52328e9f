"""Real values to integer codes and back. One family of kernels serves every runtime's `Rule`."""

from typing import Any

from quantkit.element_types import code_range, element_type
from quantkit.jit.compiler import Kernel
from quantkit.jit.lanes import Lanes, branch
from quantkit.jit.target import (
    CONVERTIBLE,
    HAS_FMA,
    across_registers,
    nearest_int32,
    saturate,
    saturate_high_half,
    to_int32,
)
from quantkit.kernels.elementwise.loop import elementwise
from quantkit.kernels.elementwise.rows import Access
from quantkit.runtimes import FloatRounding, NanCode, Rule, Scaling, ZeroPoint

# The float32 just below one half. trunc(t + this) rounds every t >= 0 half away; t + 0.5 would
# round up once too often.
_ALMOST_HALF = 0.5 - 2.0**-25
# In steps of 2**-16, how far an estimate can be from what a runtime rounds: see docs/performance.md.
_TIE_MARGIN = 10


def _toward_infinity(t: Lanes, amount: float) -> Lanes:
    return t + t.like(amount).with_sign_of(t)


def _rounded(t: Lanes, rounding: FloatRounding) -> Lanes:
    match rounding:
        case FloatRounding.EVEN:
            return t.function("rint")
        case FloatRounding.TRUNCATE:
            return t.function("trunc")
        case FloatRounding.AWAY:
            return _toward_infinity(t, _ALMOST_HALF).function("trunc")
        case FloatRounding.ADD_HALF:
            return _toward_infinity(t, 0.5).function("trunc")
        case FloatRounding.ADD_HALF_EVEN:
            is_tie = abs(t - t.function("trunc")).equals(0.5)
            return is_tie.select(t.function("rint"), _rounded(t, FloatRounding.ADD_HALF))


def _value_to_round(rule: Rule, x: Lanes, scale: Lanes, reciprocal: Lanes, zero_point: Lanes) -> Lanes:
    """The value that the rule rounds."""
    if rule.scaling is Scaling.FUSED:
        return x.fma(reciprocal, zero_point.astype("float32"))
    t = x / scale if rule.scaling is Scaling.DIVIDE else x * reciprocal
    return t + zero_point.astype("float32") if rule.zero_point is ZeroPoint.BEFORE else t


def unclamped_code(rule: Rule, x: Lanes, scale: Lanes, zero_point: Lanes) -> Lanes:
    """The code before saturation, in float64, which holds every 32-bit code."""
    code = _rounded(_value_to_round(rule, x, scale, 1 / scale, zero_point), rule.rounding).astype("float64")
    return code + zero_point.astype("float64") if rule.zero_point is ZeroPoint.AFTER else code


def reference_code(rule: Rule, dtype: str, x: Lanes, scale: Lanes, zero_point: Lanes) -> Lanes:
    """The rule, step by step as the runtime has it."""
    low, high = code_range(dtype)
    code = unclamped_code(rule, x, scale, zero_point)
    for_nan: dict[NanCode, Lanes | float] = {
        NanCode.ZERO: 0,
        NanCode.ZERO_POINT: zero_point.astype("float64"),
        NanCode.LOWEST: low,
        NanCode.HIGHEST: high,
    }
    return code.is_nan().select(for_nan[rule.nan], code.at_least(low).at_most(high)).astype(dtype)


def _narrow_code(
    rule: Rule, dtype: str, x: Lanes, scale: Lanes, reciprocal: Lanes, zero_point: Lanes
) -> Lanes:
    """`reference_code` for 8- and 16-bit types, in float32 and int32 throughout."""
    before, unsigned = rule.zero_point is ZeroPoint.BEFORE, not element_type(dtype).is_signed
    t = _value_to_round(rule, x, scale, reciprocal, zero_point)
    # NaN that passes the cap ends as the lowest code, unless it is replaced.
    is_nan, cap = t.is_nan(), t.like(CONVERTIBLE)
    t = t.at_most(cap) if rule.nan is NanCode.HIGHEST else cap.at_most(t)
    if rule.nan is NanCode.ZERO_POINT:
        t = is_nan.select(zero_point if before else 0, t)
    elif rule.nan is NanCode.ZERO and not unsigned:
        t = is_nan.select(0 if before else -zero_point, t)

    if rule.rounding is FloatRounding.ADD_HALF_EVEN:
        t = abs(t).equals(_ALMOST_HALF).select(t + t, t)  # in this range, its only difference from EVEN
    elif rule.rounding in (FloatRounding.AWAY, FloatRounding.ADD_HALF):
        half = _ALMOST_HALF if rule.rounding is FloatRounding.AWAY else 0.5
        t = t + half if before and unsigned else _toward_infinity(t, half)  # negatives saturate either way
    code = to_int32(t, nearest=rule.rounding in (FloatRounding.EVEN, FloatRounding.ADD_HALF_EVEN))
    return saturate(code, dtype, None if before else zero_point.astype("int32"))


def _byte_code(rule: Rule, dtype: str, x: Lanes, scale: Lanes, reciprocal: Lanes, zero_point: Lanes) -> Lanes:
    """`reference_code` for 8-bit types, with a quick way for vectors that hold nothing awkward."""

    def careful() -> Lanes:
        return _narrow_code(rule, dtype, x, scale, reciprocal, zero_point)

    if rule.scaling is Scaling.DIVIDE:
        # Clear of a tie every rule gives the nearest code, so an estimate with 16 fraction bits decides.
        factor, bias = reciprocal * 2.0**16, zero_point * 2.0**16 + (2**15 + _TIE_MARGIN)
        estimate = nearest_int32(x.fma(factor, bias) if HAS_FMA else x * factor + bias)
        fraction = across_registers(Lanes.at_most, estimate.view("uint16")).view("int32") & 0xFFFF
        is_awkward = fraction < 2 * _TIE_MARGIN  # NaN and huge values have no fraction either
        return branch(is_awkward, if_any=careful, if_none=lambda: saturate_high_half(estimate, dtype))
    if rule.zero_point is ZeroPoint.AFTER and rule.rounding is FloatRounding.EVEN:
        code = nearest_int32(x * reciprocal)
        is_awkward = across_registers(Lanes.at_most, code).equals(-(2**31))
        return branch(
            is_awkward, if_any=careful, if_none=lambda: saturate(code, dtype, zero_point.astype("int32"))
        )
    return careful()


def real_value(code: Lanes, scale: Lanes, zero_point: Lanes) -> Lanes:
    """Every runtime's dequantization: subtract as integers, convert, multiply."""
    return (code.astype(zero_point.dtype) - zero_point).astype("float32") * scale


def quantize(rule: Rule, dtype: str, zero_point_type: str, access: Access) -> Kernel:
    """Operands: x, scale, 1 / scale, and the zero point as a float type that holds it."""

    def formula(_: Any, x: Lanes, scale: Lanes, reciprocal: Lanes, zero_point: Lanes) -> Lanes:
        bits = element_type(dtype).bits
        if bits == 32:
            return reference_code(rule, dtype, x, scale, zero_point)
        code = _byte_code if bits == 8 else _narrow_code
        return code(rule, dtype, x, scale, reciprocal, zero_point)

    return elementwise(formula, dtype, ("float32", "float32", "float32", zero_point_type), access)


def dequantize(dtype: str, zero_point_type: str, access: Access) -> Kernel:
    """Operands: code, scale, zero point."""
    operands = dtype, "float32", zero_point_type
    return elementwise(lambda _, *lanes: real_value(*lanes), "float32", operands, access)


def saturates(rule: Rule, dtype: str, access: Access) -> Kernel:
    """Operands: x, scale, zero point. Gives 1 where the code had to be limited to its type."""
    low, high = code_range(dtype)

    def formula(_: Any, x: Lanes, scale: Lanes, zero_point: Lanes) -> Lanes:
        code = unclamped_code(rule, x, scale, zero_point)
        return ((code < low) | (code > high)).astype("uint8")

    return elementwise(formula, "uint8", ("float32", "float32", "float64"), access)
