"""Real values to integer codes and back. One family of kernels serves every runtime's `Rule`."""

from typing import Any

from quantkit.element_types import ElementType, code_range, element_type
from quantkit.jit.compiler import Kernel
from quantkit.jit.lanes import Lanes, branch
from quantkit.jit.target import (
    CONVERTIBLE,
    HAS_FMA,
    across_registers,
    may_be_lowest,
    nearest_int32,
    saturate,
    saturate_high_half,
    to_int32,
)
from quantkit.kernels.elementwise.halves import rounded_to_float16
from quantkit.kernels.elementwise.loop import elementwise
from quantkit.kernels.elementwise.rows import Access
from quantkit.runtimes import FloatRounding, NanCode, Rule, Scaling, ZeroPoint

# The float32 just below one half. Adding it to any t >= 0 and truncating rounds t with ties away from zero.
# Adding 0.5 would not quite: 0.49999997 + 0.5 rounds to 1.
_ALMOST_HALF = 0.5 - 2.0**-25
# The most that `_byte_code`'s estimate can differ from the value that a runtime rounds, in steps of 2**-16.
# docs/performance.md derives it.
_TIE_MARGIN = 10


def holding_type(dtype: str) -> str:
    """The NumPy type that holds the codes of an integer type: itself, or a byte with the same sign."""
    kind = element_type(dtype)
    return dtype if kind.is_in_numpy else "int8" if kind.is_signed else "uint8"


def _to_low_bits(kind: ElementType, byte: Lanes) -> Lanes:
    """An 8-bit code, limited to a narrower type and stored as ml_dtypes stores that."""
    low, high = kind.range
    return byte.at_least(low).at_most(high) & (1 << kind.bits) - 1


def _from_low_bits(kind: ElementType, byte: Lanes) -> Lanes:
    spare_bits = 32 - kind.bits
    return byte.astype("int32" if kind.is_signed else "uint32") << spare_bits >> spare_bits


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


def quotient(scaling: Scaling, x: Lanes, scale: Lanes) -> Lanes:
    return rounded_to_float16(x / scale) if scaling is Scaling.DIVIDE_IN_FLOAT16 else x / scale


def _value_to_round(rule: Rule, x: Lanes, scale: Lanes, reciprocal: Lanes, zero_point: Lanes) -> Lanes:
    """The value that the rule rounds."""
    if rule.scaling is Scaling.FUSED:
        return x.fma(reciprocal, zero_point.astype("float32"))
    t = x * reciprocal if rule.scaling is Scaling.RECIPROCAL else quotient(rule.scaling, x, scale)
    return t + zero_point.astype("float32") if rule.zero_point is ZeroPoint.BEFORE else t


def unclamped_code(rule: Rule, x: Lanes, scale: Lanes, zero_point: Lanes) -> Lanes:
    """The code before saturation, in float64, which holds every 32-bit code."""
    code = _rounded(_value_to_round(rule, x, scale, 1 / scale, zero_point), rule.rounding).astype("float64")
    return code + zero_point.astype("float64") if rule.zero_point is ZeroPoint.AFTER else code


def reference_code(rule: Rule, dtype: str, x: Lanes, scale: Lanes, zero_point: Lanes) -> Lanes:
    """The rule, step by step as the runtime has it. A code of fewer than 8 bits comes as an 8-bit integer."""
    low, high = code_range(dtype)
    code = unclamped_code(rule, x, scale, zero_point)
    for_nan: dict[NanCode, Lanes | float] = {
        NanCode.ZERO: 0,
        NanCode.ZERO_POINT: zero_point.astype("float64"),
        NanCode.LOWEST: low,
        NanCode.HIGHEST: high,
    }
    return (
        code.is_nan().select(for_nan[rule.nan], code.at_least(low).at_most(high)).astype(holding_type(dtype))
    )


def _narrow_code(
    rule: Rule, dtype: str, x: Lanes, scale: Lanes, reciprocal: Lanes, zero_point: Lanes
) -> Lanes:
    """`reference_code` for 8- and 16-bit types, in float32 and int32 throughout."""
    before, unsigned = rule.zero_point is ZeroPoint.BEFORE, not element_type(dtype).is_signed
    t = _value_to_round(rule, x, scale, reciprocal, zero_point)
    # Large values are capped so that they convert to int32. `at_most` gives its argument if either side is
    # NaN, so one order turns NaN into the highest code. The other keeps it, and it converts to the lowest.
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
        # Dividing is slow, and the rules differ only near a tie. So estimate x / s + z + 0.5 by multiplying,
        # as an integer with 16 fraction bits. Its high half is the code, unless its low half is near 0.
        factor, bias = reciprocal * 2.0**16, zero_point * 2.0**16 + (2**15 + _TIE_MARGIN)
        estimate = nearest_int32(x.fma(factor, bias) if HAS_FMA else x * factor + bias)
        halves = across_registers(Lanes.at_most, estimate.view("uint16"))
        limits = halves.view("int32").like(2 * _TIE_MARGIN).view("uint16")  # 0 for the high halves
        is_awkward = halves < limits  # also true of NaN and huge values, which give -2**31
        return branch(is_awkward, if_any=careful, if_none=lambda: saturate_high_half(estimate, dtype))
    if rule[:3] == (Scaling.RECIPROCAL, ZeroPoint.AFTER, FloatRounding.EVEN):
        code = nearest_int32(x * reciprocal)
        is_awkward = may_be_lowest(code)  # as NaN and huge values are
        return branch(
            is_awkward, if_any=careful, if_none=lambda: saturate(code, dtype, zero_point.astype("int32"))
        )
    return careful()


def real_value(code: Lanes, scale: Lanes, zero_point: Lanes) -> Lanes:
    """Every runtime's dequantization: subtract as integers, convert, multiply."""
    return (code.astype(zero_point.dtype) - zero_point).astype("float32") * scale


def quantize(rule: Rule, dtype: str, zero_point_type: str, access: Access) -> Kernel:
    """Operands: x, scale, 1 / scale, and the zero point as a float type that holds it."""
    kind, held = element_type(dtype), holding_type(dtype)

    def formula(_: Any, x: Lanes, scale: Lanes, reciprocal: Lanes, zero_point: Lanes) -> Lanes:
        if kind.bits == 32:
            return reference_code(rule, dtype, x, scale, zero_point)
        code = (_narrow_code if kind.bits == 16 else _byte_code)(rule, held, x, scale, reciprocal, zero_point)
        return _to_low_bits(kind, code) if kind.bits < 8 else code

    return elementwise(formula, held, ("float32", "float32", "float32", zero_point_type), access)


def dequantize(dtype: str, zero_point_type: str, access: Access) -> Kernel:
    """Operands: code, scale, zero point."""
    kind = element_type(dtype)

    def formula(_: Any, code: Lanes, scale: Lanes, zero_point: Lanes) -> Lanes:
        return real_value(_from_low_bits(kind, code) if kind.bits < 8 else code, scale, zero_point)

    return elementwise(formula, "float32", (holding_type(dtype), "float32", zero_point_type), access)


def saturates(rule: Rule, dtype: str, access: Access) -> Kernel:
    """Operands: x, scale, zero point. Gives 1 where the code had to be limited to its type."""
    low, high = code_range(dtype)

    def formula(_: Any, x: Lanes, scale: Lanes, zero_point: Lanes) -> Lanes:
        code = unclamped_code(rule, x, scale, zero_point)
        return ((code < low) | (code > high)).astype("uint8")

    return elementwise(formula, "uint8", ("float32", "float32", "float64"), access)
