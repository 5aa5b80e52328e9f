"""TFLite's integer arithmetic, step by step. It runs in 64 bits, where no step can overflow."""

from collections.abc import Callable
from typing import Any

from quantkit.element_types import code_range
from quantkit.jit.compiler import Kernel
from quantkit.jit.lanes import Lanes
from quantkit.jit.products import high_half
from quantkit.jit.target import saturate
from quantkit.kernels.elementwise.loop import Constants, elementwise
from quantkit.kernels.elementwise.rows import Access


def times_multiplier(value: Lanes, multiplier: Lanes, shift: Lanes, rounding: str) -> Lanes:
    """`value * multiplier * 2**(shift - 31)`, rounded, for a value of up to 33 bits.

    Single rounding sends ties up. Double rounding first rounds to 31 bits, and then sends the right
    shift's ties away from zero: together, that moves the product 2**30 away from zero before rounding once.
    """
    multiplier, shift = multiplier.astype("int64"), shift.astype("int64")
    product = value.astype("int64") * multiplier
    if rounding == "double":
        nudge = (shift < 0).select(shift.like(1 << 30), 0)
        product = product + (product < 0).select(-nudge, nudge)
    return ((product >> (30 - shift)) + 1) >> 1


def _limited(value: Lanes, dtype: str) -> Lanes:
    low, high = code_range(dtype)
    return value.at_least(low).at_most(high).astype(dtype)


def scaled_int32(rounding: str, value: Lanes, multiplier: Lanes, shift: Lanes) -> Lanes:
    return _limited(times_multiplier(value, multiplier, shift, rounding), "int32")


def scale(rounding: str, access: Access) -> Kernel:
    """Operands: value, multiplier, shift."""
    return elementwise(lambda _, *lanes: scaled_int32(rounding, *lanes), "int32", ["int32"] * 3, access)


def requantize(rounding: str, source: str, target: str, access: Access) -> Kernel:
    """Operands: code, multiplier, shift, and the zero points of the source and the target."""

    def formula(_: Any, code: Lanes, multiplier: Lanes, shift: Lanes, before: Lanes, after: Lanes) -> Lanes:
        return _limited(
            times_multiplier(code.astype("int64") - before, multiplier, shift, rounding) + after, target
        )

    return elementwise(formula, target, (source, "int32", "int32", "int64", "int64"), access)


def _operator(steps: Callable[[Constants, Lanes, Lanes], Lanes], dtype: str, access: Access) -> Kernel:
    """Its first constants are the zero points of a, b and the output, and the activation range."""

    def formula(constants: Constants, a: Lanes, b: Lanes) -> Lanes:
        a_zero_point, b_zero_point = constants.take(2)
        zero_point, lowest, highest = (constant.astype("int64") for constant in constants.take(3))
        result = steps(constants, a.astype("int32") - a_zero_point, b.astype("int32") - b_zero_point)
        return (result + zero_point).at_least(lowest).at_most(highest).astype(dtype)

    return elementwise(formula, dtype, (dtype, dtype), access)


def add(rounding: str, dtype: str, access: Access) -> Kernel:
    """Further constants: the left shift, b's sign, and the multiplier and shift of a, b and the output."""

    def steps(constants: Constants, a: Lanes, b: Lanes) -> Lanes:
        def rescaled(value: Lanes) -> Lanes:
            multiplier, shift = constants.take(2)
            # No factor exceeds 1, so the result fits int32, whose products are far quicker.
            return times_multiplier(value, multiplier, shift, rounding).astype("int32")

        left_shift, sign = constants.take(2)
        a, b = rescaled(a << left_shift), rescaled(b << left_shift)
        return rescaled((sign < 0).select(a - b, a + b)).astype("int64")

    return _operator(steps, dtype, access)


def _shifted_code_product(code: Lanes, multiplier: Lanes, rounds: Lanes) -> Lanes:
    """`_upper_product` of `code << 20`: `code * multiplier >> 11`, with the multiplier in two parts."""
    return code * (multiplier >> 11) + ((code * (multiplier & 2047) + (rounds << 10)) >> 11)


def _upper_product(value: Lanes, multiplier: Lanes, rounds: Lanes) -> Lanes:
    """`value * multiplier >> 31` for a value of up to 31 bits, plus half a unit first if `rounds` is 1."""
    return high_half(multiplier, rounds.astype("int64") << 31)(value << 1)


def add_bytes(rounding: str, dtype: str, access: Access) -> Kernel:
    """`add` for 8-bit codes and TFLite's left shift of 20, which need 64 bits for only one product."""

    def formula(constants: Constants, a: Lanes, b: Lanes) -> Lanes:
        def rescaled(value: Lanes, product: Callable[[Lanes, Lanes, Lanes], Lanes]) -> Lanes:
            multiplier, shift = constants.take(2)
            # Single rounding rounds the product only if no shift follows it.
            rounds = (shift < 0).select(0, shift.like(1)) if rounding == "single" else shift.like(1)
            high, half = product(value, multiplier, rounds), (shift.like(1) << -shift).view("uint32") >> 1
            if rounding == "double":  # ties go away from zero
                high = high + ((high >> 31) & (shift >> 31))
            return (high + half.view("int32")) >> -shift

        a_zero_point, b_zero_point, zero_point, lowest, highest, _left_shift, sign = constants.take(7)
        a = rescaled(a.astype("int32") - a_zero_point, _shifted_code_product)
        b = rescaled(b.astype("int32") - b_zero_point, _shifted_code_product)
        code = saturate(rescaled((sign < 0).select(a - b, a + b), _upper_product), dtype, zero_point)
        return code.at_least(lowest.astype(dtype)).at_most(highest.astype(dtype))

    return elementwise(formula, dtype, (dtype, dtype), access)


def mul(rounding: str, dtype: str, access: Access) -> Kernel:
    """Further constants: the multiplier and the shift."""

    def steps(constants: Constants, a: Lanes, b: Lanes) -> Lanes:
        multiplier, shift = constants.take(2)
        return times_multiplier(a * b, multiplier, shift, rounding)

    return _operator(steps, dtype, access)


def prelu(rounding: str, dtype: str, alpha_dtype: str, access: Access) -> Kernel:
    """Constants: the zero points of x, alpha and the output; multiplier and shift for x >= 0, then x < 0."""

    def formula(constants: Constants, x: Lanes, alpha: Lanes) -> Lanes:
        x_zero_point, alpha_zero_point, zero_point = constants.take(3)
        x, above, below = x.astype("int32") - x_zero_point, constants.take(2), constants.take(2)
        multiplier, shift = ((x < 0).select(*pair) for pair in zip(below, above, strict=True))
        value = (x < 0).select(x * (alpha.astype("int32") - alpha_zero_point), x)
        return _limited(
            times_multiplier(value, multiplier, shift, rounding) + zero_point.astype("int64"), dtype
        )

    return elementwise(formula, dtype, (dtype, alpha_dtype), access)


def extreme(is_maximum: bool, dtype: str, access: Access) -> Kernel:
    return elementwise(
        lambda _, a, b: a.at_least(b) if is_maximum else a.at_most(b), dtype, (dtype, dtype), access
    )
