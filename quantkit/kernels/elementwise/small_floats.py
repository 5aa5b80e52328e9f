"""Floats of 8 bits and fewer. One family of kernels serves all, from their records. Codes are uint8."""

from typing import Any

from quantkit.element_types import ElementType, Specials
from quantkit.jit.compiler import Kernel
from quantkit.jit.lanes import Lanes
from quantkit.jit.target import saturate
from quantkit.kernels.elementwise.affine import quotient
from quantkit.kernels.elementwise.loop import elementwise
from quantkit.kernels.elementwise.rows import Access
from quantkit.runtimes import Float8, Scaling

# float32's own format.
_MANTISSA_BITS, _BIAS = 23, 127
_INFINITY, _NAN = 0x7F80_0000, 0x7FC0_0000


def _rounded_size(kind: ElementType, x: Lanes, highest_code: int) -> tuple[Lanes, Lanes]:
    """`abs(x)` rounded to the type with ties to even, as a code and a value. It stops at `highest_code`."""
    size, dropped_bits = abs(x).at_most(kind.size_of(highest_code)), _MANTISSA_BITS - kind.mantissa_bits
    lowest_exponent = _BIAS + 1 - kind.bias << _MANTISSA_BITS  # which subnormals share
    exponent = (size.view("int32") & _INFINITY).at_least(lowest_exponent)
    # This power of two is so large that its last bit is worth one step of the type. So adding it rounds,
    # and leaves the number of steps in the sum's low bits.
    large = exponent + (dropped_bits << _MANTISSA_BITS)
    total = size + large.view("float32")
    code = total.view("int32") - large + ((exponent - lowest_exponent) >> dropped_bits)
    return code, total - large.view("float32")


def nearest_value(kind: ElementType, x: Lanes) -> Lanes:
    """The finite value of the type that is nearest to `x`."""
    return _rounded_size(kind, x, kind.largest_code)[1].with_sign_of(x)


def _as_onnx_runtime_overflows(kind: ElementType, size: Lanes, code: Lanes) -> Lanes:
    """Its conversion slips on the values just past the largest, where the ONNX standard does not."""
    first_past = kind.size_of(kind.largest_code + 1)
    if kind.specials is Specials.NAN_ONLY:  # 480 up to 496 give the largest value, and not NaN
        slips = (size >= first_past) & (size < (first_past + kind.size_of(kind.largest_code + 2)) / 2)
        return slips.select(kind.largest_code, code)
    if kind.specials is Specials.IEEE:  # what rounds up to 65536 gives NaN, and not infinity
        return ((code > kind.largest_code) & (size < first_past)).select(kind.sign_bit - 1, code)
    return code


def code_of(kind: ElementType, saturates: bool, style: Float8, x: Lanes) -> Lanes:
    """Unless it `saturates`, too large a value gets the code after the largest, which is infinity or NaN."""
    overflows = not saturates and kind.specials is not Specials.NONE
    size, _ = _rounded_size(kind, x, kind.largest_code + overflows)
    if overflows and style is Float8.ONNX_RUNTIME:
        size = _as_onnx_runtime_overflows(kind, abs(x), size)
    sign = (x.view("int32") >> 32 - kind.bits) & kind.sign_bit
    match kind.specials:
        case Specials.NAN_FOR_NEGATIVE_ZERO:
            code = x.is_nan().select(kind.sign_bit, size.equals(0).select(0, size | sign))
        case Specials.NONE:
            # NaN becomes a zero, signed as ml_dtypes signs it.
            code = x.is_nan().select(kind.sign_bit - sign, size | sign)
        case _:
            quiet = kind.largest_code + 1 | 1 << kind.mantissa_bits - 1
            code = x.is_nan().select(quiet if style is Float8.ML_DTYPES else kind.sign_bit - 1, size) | sign
    return saturate(code, "uint8")


def value_of(kind: ElementType, code: Lanes) -> Lanes:
    """Exact, since float32 holds every value."""
    bits = code.astype("int32")
    size = bits & kind.sign_bit - 1
    normal = (size << _MANTISSA_BITS - kind.mantissa_bits) + (_BIAS - kind.bias << _MANTISSA_BITS)
    subnormal = (size.astype("float32") * kind.size_of(1)).view("int32")
    value = (size < 1 << kind.mantissa_bits).select(subnormal, normal)
    if kind.specials is Specials.NAN_FOR_NEGATIVE_ZERO:
        value = bits.equals(kind.sign_bit).select(_NAN, value)
    elif kind.specials is not Specials.NONE:
        value = (size > kind.largest_code).select(_NAN, value)
    if kind.specials is Specials.IEEE:
        value = size.equals(kind.largest_code + 1).select(_INFINITY, value)
    return (value | ((bits << 32 - kind.bits) & -(2**31))).view("float32")


def _scale_types(access: Access) -> list[str]:
    return ["float32"] * (len(access.streams) - 1)


def encode(kind: ElementType, saturates: bool, style: Float8, scaling: Scaling, access: Access) -> Kernel:
    """Operands: x, and the scale if there is one."""

    def formula(_: Any, x: Lanes, scale: Lanes | None = None) -> Lanes:
        return code_of(kind, saturates, style, x if scale is None else quotient(scaling, x, scale))

    return elementwise(formula, "uint8", ["float32", *_scale_types(access)], access)


def decode(kind: ElementType, access: Access) -> Kernel:
    """Operands: the code, and the scale if there is one."""

    def formula(_: Any, code: Lanes, scale: Lanes | None = None) -> Lanes:
        return value_of(kind, code) if scale is None else value_of(kind, code) * scale

    return elementwise(formula, "float32", ["uint8", *_scale_types(access)], access)


def overflows(kind: ElementType, scaling: Scaling, access: Access) -> Kernel:
    """Operands as for `encode`. Gives 1 where the value rounds past the largest that the type has."""

    def formula(_: Any, x: Lanes, scale: Lanes | None = None) -> Lanes:
        t = x if scale is None else quotient(scaling, x, scale)
        size, _ = _rounded_size(kind, t.is_nan().select(0, t), kind.largest_code + 1)
        return (size > kind.largest_code).astype("uint8")

    return elementwise(formula, "uint8", ["float32", *_scale_types(access)], access)
