"""quantkit's arithmetic on one value, for your own `@numba.njit` functions and for plain Python.

In compiled code, `runtime` and `rounding` must be constants, and `dtype` a constant or an array's dtype.
Real values and scales are rounded to float32 first. Narrower floats travel as their bits.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from quantkit.element_types import (
    INTEGER_TYPES,
    SMALL_FLOAT_TYPES,
    SMALL_INTEGER_TYPES,
    code_range,
    element_type,
)
from quantkit.encodings import MAX_POSITION
from quantkit.errors import InvalidValueError, check_choice
from quantkit.jit.one_value import also_in_njit, compiled, on_one_lane, specialised
from quantkit.kernels.elementwise import affine, halves, integers, small_floats
from quantkit.ops.multipliers import MAX_SHIFT, MIN_SHIFT, split_real
from quantkit.runtimes import CAST, MULTIPLIER_ROUNDINGS, find_runtime

__all__ = [
    "cast",
    "decode_bfloat16",
    "decode_float16",
    "decode_small_float",
    "dequantize",
    "dequantize_fixed_point",
    "encode_bfloat16",
    "encode_float16",
    "encode_small_float",
    "multiply_by_quantized_multiplier",
    "quantize",
    "quantize_fixed_point",
    "quantize_multiplier",
]


@also_in_njit
def quantize(x: float, scale: float, zero_point: int, dtype: Any, runtime: str = "vnn") -> int:
    """The code of the real value `x`: `x / scale + zero_point`, rounded as `runtime` rounds it.

    `dtype` is an integer type of 2 to 32 bits. Values out of its range saturate, and NaN's code depends on
    the runtime, which is any name that `qk.quantize` takes.

    >>> qk.scalar.quantize(0.25, 0.5, 3, "uint8", "tflite"), qk.scalar.quantize(9.0, 0.5, 0, "int4")
    (4, 7)
    """
    return _quantizer(dtype, runtime)(x, _checked_scale(scale), zero_point)


@also_in_njit
def dequantize(code: int, scale: float, zero_point: int) -> float:
    """`(code - zero_point) * scale` in float32, which is the same under every runtime.

    >>> qk.scalar.dequantize(4, 0.5, 3)
    0.5
    """
    _check_code(code)
    _check_code(zero_point)
    return _real_value(code, _checked_scale(scale), zero_point)


@also_in_njit
def quantize_fixed_point(x: float, position: int, dtype: Any, runtime: str = "vnn") -> int:
    """The code of `x` with `position` bits after the point. `dtype` and `runtime` are as in `quantize`.

    >>> qk.scalar.quantize_fixed_point(-1.25, 4, "int8")
    -20
    """
    return _quantizer(dtype, runtime)(x, _step(position), 0)


@also_in_njit
def dequantize_fixed_point(code: int, position: int) -> float:
    """The float32 value of a `code` with `position` bits after the binary point.

    >>> qk.scalar.dequantize_fixed_point(-20, 4)
    -1.25
    """
    _check_code(code)
    return _real_value(code, _step(position), 0)


@also_in_njit
def cast(x: float, dtype: Any) -> int:
    """`x` truncated toward zero, and limited to the integer type `dtype`. NaN gives 0.

    >>> qk.scalar.cast(-1.9, "int8"), qk.scalar.cast(300.0, "uint8")
    (-1, 255)
    """
    return _caster(dtype)(x, 1, 0)


@also_in_njit
def encode_float16(x: float, runtime: str = "vnn") -> int:
    """The float16 bits of `x`, as `runtime` makes them.

    vnn, nbg-benchmark and ovxlib never give a subnormal, infinity or NaN. The others follow IEEE.

    >>> hex(qk.scalar.encode_float16(1e9)), hex(qk.scalar.encode_float16(1e9, "onnx"))
    ('0x7bff', '0x7c00')
    """
    return _float16_encoder(runtime)(x)


@also_in_njit
def decode_float16(bits: int, runtime: str = "vnn") -> float:
    """The value of float16 `bits`, as `runtime` reads them.

    To vnn and nbg-benchmark, subnormals are 0 and every code is finite. The others follow IEEE.

    >>> qk.scalar.decode_float16(0x7C00), qk.scalar.decode_float16(0x7C00, "onnx")
    (65536.0, inf)
    """
    _check_bits(bits)
    return _float16_decoder(runtime)(bits)


@also_in_njit
def encode_bfloat16(x: float) -> int:
    """The bfloat16 bits of `x`, with ties to even.

    >>> hex(qk.scalar.encode_bfloat16(1.5))
    '0x3fc0'
    """
    return _encode_bfloat16(x)


@also_in_njit
def decode_bfloat16(bits: int) -> float:
    """The value of bfloat16 `bits`.

    >>> qk.scalar.decode_bfloat16(0x3FC0)
    1.5
    """
    _check_bits(bits)
    return _decode_bfloat16(bits)


@also_in_njit
def encode_small_float(x: float, dtype: Any, runtime: str = "vnn", saturate: bool | None = None) -> int:
    """The bits of `x` in a float type of 8 bits or fewer, with ties to even.

    `dtype` is its name. `runtime` and `saturate` decide what too large a value gives, as in `qk.quantize`.

    >>> hex(qk.scalar.encode_small_float(1000.0, "float8_e4m3fn"))  # 448, the largest value
    '0x7e'
    >>> hex(qk.scalar.encode_small_float(1000.0, "float8_e4m3fn", saturate=False))  # NaN
    '0x7f'
    """
    return _small_float_encoder(dtype, runtime)(x, saturate)


@also_in_njit
def decode_small_float(bits: int, dtype: Any) -> float:
    """The value of `bits` in the float type of 8 bits or fewer that `dtype` names.

    >>> qk.scalar.decode_small_float(0b1011, "float4_e2m1fn")
    -1.5
    """
    return _small_float_decoder(dtype)(bits)


@also_in_njit
def quantize_multiplier(real: float, rounding: str = "double") -> tuple[int, int]:
    """The `(multiplier, shift)` with `real = multiplier * 2**(shift - 31)`, for a float64 `real >= 0`.

    `rounding` is "double", or "single" for the TFLite build that rounds once.

    >>> qk.scalar.quantize_multiplier(0.375)
    (1610612736, -1)
    """
    if not 0 <= real < math.inf:
        raise InvalidValueError("a real multiplier must be finite and not negative")
    return _splitter(rounding)(real)


@also_in_njit
def multiply_by_quantized_multiplier(x: int, multiplier: int, shift: int, rounding: str = "double") -> int:
    """The int32 `x` scaled as TFLite scales an accumulator, saturating.

    `multiplier`, `shift` and `rounding` are as in `quantize_multiplier`.

    >>> qk.scalar.multiply_by_quantized_multiplier(100, 1610612736, -1)
    38
    """
    _check_int32(x)
    _check_int32(multiplier)
    _check_shift(shift)
    return _scaler(rounding)(x, multiplier, shift)


def _whole_number_check(what: str, low: int, high: int) -> Any:
    message = f"{what} must be whole, from {low} to {high}"  # a constant by the time it is compiled

    @compiled
    def check(value: float) -> None:
        if not low <= value <= high or value % 1 != 0:
            raise InvalidValueError(message)

    return check


_check_code = _whole_number_check("a code or zero point", -(2**31), 2**32 - 1)
_check_bits = _whole_number_check("the bits of a 16-bit float", *code_range("uint16"))
_check_int32 = _whole_number_check("an int32 value or multiplier", *code_range("int32"))
_check_shift = _whole_number_check("a shift", MIN_SHIFT, MAX_SHIFT)
_check_position = _whole_number_check("the fixed-point position", -MAX_POSITION, MAX_POSITION)

_real_value = on_one_lane(affine.real_value, "float32", "int64", "float32", "int64")
_encode_bfloat16 = on_one_lane(halves.encode_bfloat16, "uint16", "float32")
_decode_bfloat16 = on_one_lane(halves.decode_bfloat16, "float32", "uint16")


@compiled
def _checked_scale(scale: float) -> np.float32:
    if not 0 < np.float32(scale) < math.inf:
        raise InvalidValueError("the scale must be positive and finite in float32")
    return np.float32(scale)


@compiled
def _step(position: int) -> float:
    _check_position(position)
    return 0.5**position


@specialised
def _quantizer(dtype: Any, runtime: str) -> Any:
    name, record = element_type(dtype, INTEGER_TYPES | SMALL_INTEGER_TYPES).name, find_runtime(runtime)
    code = on_one_lane(
        partial(affine.reference_code, record.rule_for(name), name),
        affine.holding_type(name),
        "float32",
        "float32",
        "int64",
    )
    check_zero_point = _whole_number_check(f"a zero point of {name}", *code_range(name))
    mask = record.zero_point_mask(name)

    @compiled
    def checked(x: float, scale: float, zero_point: int) -> int:
        check_zero_point(zero_point)
        return code(x, scale, np.int64(zero_point) & mask)

    return checked


@specialised
def _caster(dtype: Any) -> Any:
    name = element_type(dtype, INTEGER_TYPES | SMALL_INTEGER_TYPES).name
    return on_one_lane(
        partial(affine.reference_code, CAST, name), affine.holding_type(name), "float32", "float32", "int64"
    )


@specialised
def _float16_encoder(runtime: str) -> Any:
    return on_one_lane(partial(halves.encode_float16, find_runtime(runtime).float16), "uint16", "float32")


@specialised
def _float16_decoder(runtime: str) -> Any:
    return on_one_lane(partial(halves.decode_float16, find_runtime(runtime).float16), "float32", "uint16")


@specialised
def _small_float_encoder(dtype: Any, runtime: str) -> Any:
    kind, record = element_type(dtype, SMALL_FLOAT_TYPES), find_runtime(runtime)
    overflowing, saturating = (
        on_one_lane(partial(small_floats.code_of, kind, saturates, record.float8), "uint8", "float32")
        for saturates in (False, True)
    )
    by_default = overflowing if kind.name in record.overflowing_floats else saturating

    @compiled
    def encode(x: float, saturate: bool | None) -> int:
        if saturate is None:
            return by_default(x)
        return saturating(x) if saturate else overflowing(x)

    return encode


@specialised
def _small_float_decoder(dtype: Any) -> Any:
    kind = element_type(dtype, SMALL_FLOAT_TYPES)
    value = on_one_lane(partial(small_floats.value_of, kind), "float32", "uint8")
    check_bits = _whole_number_check(f"the bits of {kind.name}", 0, (1 << kind.bits) - 1)

    @compiled
    def checked(bits: int) -> float:
        check_bits(bits)
        return value(bits)

    return checked


@specialised
def _splitter(rounding: str) -> Any:
    check_choice("rounding", rounding, MULTIPLIER_ROUNDINGS)
    split, single = compiled(split_real), rounding == "single"
    return compiled(lambda real: split(np.float64(real), single))


@specialised
def _scaler(rounding: str) -> Any:
    check_choice("rounding", rounding, MULTIPLIER_ROUNDINGS)
    return on_one_lane(partial(integers.scaled_int32, rounding), "int32", "int32", "int32", "int32")
