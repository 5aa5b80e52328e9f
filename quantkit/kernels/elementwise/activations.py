"""Arm Compute Library's activations, and the YOLO layer that applies one to some channels."""

import math

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from quantkit.jit.compiler import Kernel
from quantkit.jit.lanes import Lanes, branch
from quantkit.jit.target import across_registers
from quantkit.kernels.elementwise.halves import decode_float16, encode_float16
from quantkit.kernels.elementwise.loop import Constants, elementwise
from quantkit.kernels.elementwise.rows import Access
from quantkit.runtimes import Float16

_EXP_LIMIT = np.float32(104)  # beyond it either way, the float32 result is 0 or infinite
_ROUNDER = 1.5 * 2**52  # adding it leaves a whole number in the low bits
# 2**f for |f| <= 1/2: the Taylor series, economised to degree 7. It errs by a thousandth of a float32 step.
_TAYLOR = Polynomial([math.log(2) ** n / math.factorial(n) for n in range(14)])
_POWER_OF_TWO = _TAYLOR.convert([-0.5, 0.5], Chebyshev).cutdeg(7).convert(kind=Polynomial).coef


def _moderate_exp(x: Lanes, sign: int) -> Lanes:
    wide, factor = x.astype("float64"), sign * math.log2(math.e)
    whole = wide.fma(factor, _ROUNDER)
    power = wide.fma(factor, _ROUNDER - whole)
    terms = [power.like(coefficient) for coefficient in _POWER_OF_TWO.astype(float).tolist()]
    while len(terms) > 1:  # Estrin's scheme, since the length of the chain sets the speed
        terms = [high.fma(power, low) for low, high in zip(terms[::2], terms[1::2], strict=True)]
        power = power * power
    return (terms[0].view("int64") + (whole.view("int64") << 52)).view("float64").astype("float32")


def _exp(x: Lanes, sign: int = 1) -> Lanes:
    """`exp(sign * x)`, evaluated in float64 and rounded once, as glibc's expf is."""
    moderate = _moderate_exp(x, sign)

    def with_extremes() -> Lanes:
        extreme = (x * sign > 0).select(math.inf, x.like(0))
        return x.is_nan().select(x, (abs(x) > float(_EXP_LIMIT)).select(extreme, moderate))

    largest = across_registers(Lanes.at_least, x.view("int32") & 0x7FFFFFFF)
    return branch(largest > int(_EXP_LIMIT.view(np.int32)), if_any=with_extremes, if_none=lambda: moderate)


def _from_libm(name: str, x: Lanes) -> Lanes:
    return x.astype("float64").function(name).astype("float32")


def _max(p: Lanes, q: Lanes) -> Lanes:
    """C++'s std::max, which decides what becomes of NaN and -0."""
    return q.at_least(p)


def _min(p: Lanes, q: Lanes) -> Lanes:
    return q.at_most(p)


def _activated(name: str, x: Lanes, a: Lanes, b: Lanes, is_half: bool) -> Lanes:
    # Against a known constant LLVM would use Arm's maximum, which lets a signalling NaN through.
    zero = x.like(0).function("arithmetic.fence")

    def hard_swish() -> Lanes:
        raised = decode_float16(Float16.IEEE, encode_float16(Float16.IEEE, x + 3)) if is_half else x + 3
        return x * (_min(_max(raised, zero), x.like(6)) * 0.166666667)

    return {
        "logistic": lambda: 1 / (_exp(x, -1) + 1),
        "tanh": lambda: a * _from_libm("tanh", b * x),
        "relu": lambda: _max(zero, x),
        "bounded_relu": lambda: _min(a, _max(zero, x)),
        "lu_bounded_relu": lambda: _min(a, _max(b, x)),
        "leaky_relu": lambda: (x > 0).select(x, a * x),
        "soft_relu": lambda: _from_libm("log", _exp(x) + 1),
        "elu": lambda: (x > 0).select(x, a * (_exp(x) - 1)),
        "abs": lambda: abs(x),
        "square": lambda: x * x,
        "sqrt": lambda: x.function("sqrt"),
        "linear": lambda: a.fma(x, b),
        "identity": lambda: x,
        "hard_swish": hard_swish,
    }[name]()


def yolo(activation: str, dtype: str, access: Access) -> Kernel:
    """Operands: float32 or float16 values, and whether to copy each. Constants: a and b."""
    is_half = dtype == "float16"

    def formula(constants: Constants, x: Lanes, is_copied: Lanes) -> Lanes:
        a, b = constants.take(2, "float32")
        y = _activated(activation, decode_float16(Float16.IEEE, x) if is_half else x, a, b, is_half)
        return is_copied.equals(0).select(encode_float16(Float16.IEEE, y) if is_half else y, x)

    stored = "uint16" if is_half else dtype
    return elementwise(formula, stored, (stored, "uint8"), access)


def yolo_table(access: Access) -> Kernel:
    """Operands: 8-bit codes, and whether to copy each. The constants are every code's result."""

    def formula(constants: Constants, x: Lanes, is_copied: Lanes) -> Lanes:
        return is_copied.equals(0).select(constants.bytes_at(x.astype("int32")), x)

    return elementwise(formula, "uint8", ("uint8", "uint8"), access)
