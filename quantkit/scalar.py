"""quantkit's arithmetic on one value, for your own `@numba.njit` functions and for plain Python.

In compiled code, `runtime` and `rounding` must be constants, and `dtype` a constant or an array's dtype.
Real values and scales are rounded to float32 first. The 16-bit floats travel as their uint16 bits.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from quantkit.encodings import INTEGER_TYPES, MAX_POSITION, code_range, element_type
from quantkit.errors import InvalidValueError, check_choice
from quantkit.kernels import affine, halves, integers
from quantkit.kernels.one_value import also_in_njit, compiled, on_one_lane, specialised
from quantkit.ops.multipliers import MAX_SHIFT, MIN_SHIFT, split_real
from quantkit.runtimes import CAST, ROUNDINGS, find_runtime

__all__ = [
    "cast",
    "decode_bfloat16",
    "decode_float16",
    "dequantize",
    "dequantize_fixed_point",
    "encode_bfloat16",
    "encode_float16",
    "multiply_by_quantized_multiplier",
    "quantize",
    "quantize_fixed_point",
    "quantize_multiplier",
]


@also_in_njit
def quantize(x: float, scale: float, zero_point: int, dtype: Any, runtime: str = "vnn") -> int:
    """The code of `x`. Values out of range saturate, and NaN's code depends on the runtime."""
    return _quantizer(dtype, runtime)(x, _checked_scale(scale), zero_point)


@also_in_njit
def dequantize(code: int, scale: float, zero_point: int) -> float:
    """The float32 value of a code, which is the same under every runtime."""
    return _real_value(code, _checked_scale(scale), zero_point)


@also_in_njit
def quantize_fixed_point(x: float, position: int, dtype: Any, runtime: str = "vnn") -> int:
    """The code of `x` with `position` fraction bits."""
    return _quantizer(dtype, runtime)(x, _step(position), 0)


@also_in_njit
def dequantize_fixed_point(code: int, position: int) -> float:
    """The float32 value of a code with `position` fraction bits."""
    return _real_value(code, _step(position), 0)


@also_in_njit
def cast(x: float, dtype: Any) -> int:
    """`x` truncated toward zero, saturating. NaN gives 0."""
    return _caster(dtype)(x, 1, 0)


@also_in_njit
def encode_float16(x: float, runtime: str = "vnn") -> int:
    """The float16 bits of `x`. vnn, nbg-benchmark and ovxlib never give a subnormal, infinity or NaN."""
    return _float16_encoder(runtime)(x)


@also_in_njit
def decode_float16(bits: int, runtime: str = "vnn") -> float:
    """The value of float16 bits. To vnn and nbg-benchmark, subnormals are 0 and every code is finite."""
    return _float16_decoder(runtime)(bits)


@also_in_njit
def encode_bfloat16(x: float) -> int:
    """The bfloat16 bits of `x`, with ties to even."""
    return _encode_bfloat16(x)


@also_in_njit
def decode_bfloat16(bits: int) -> float:
    """The value of bfloat16 bits."""
    return _decode_bfloat16(bits)


@also_in_njit
def quantize_multiplier(real: float, rounding: str = "double") -> tuple[int, int]:
    """The `(multiplier, shift)` that stands for the float64 `real >= 0`."""
    if not 0 <= real < math.inf:
        raise InvalidValueError("a real multiplier must be finite and not negative")
    return _splitter(rounding)(real)


@also_in_njit
def multiply_by_quantized_multiplier(x: int, multiplier: int, shift: int, rounding: str = "double") -> int:
    """The int32 `x` scaled as TFLite scales an accumulator, saturating."""
    if not (-(2**31) <= x < 2**31 and -(2**31) <= multiplier < 2**31):
        raise InvalidValueError("the value and the multiplier must fit in int32")
    if not MIN_SHIFT <= shift <= MAX_SHIFT:
        raise InvalidValueError(_BAD_SHIFT)
    return _scaler(rounding)(x, multiplier, shift)


# Compiled code can only raise messages that are constants.
_BAD_SHIFT = f"a shift must be from {MIN_SHIFT} to {MAX_SHIFT}"
_BAD_POSITION = f"the fixed-point position must be from -{MAX_POSITION} to {MAX_POSITION}"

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
    if abs(position) > MAX_POSITION:
        raise InvalidValueError(_BAD_POSITION)
    return 0.5**position


@specialised
def _quantizer(dtype: Any, runtime: str) -> Any:
    name, record = element_type(dtype, INTEGER_TYPES).name, find_runtime(runtime)
    code = on_one_lane(
        partial(affine.reference_code, record.rule_for(name), name), name, "float32", "float32", "int64"
    )
    (low, high), mask = code_range(name), record.zero_point_mask(name)
    bad_zero_point = f"the zero point is not a code of {name}: it must be whole, from {low} to {high}"

    @compiled
    def checked(x: float, scale: float, zero_point: int) -> int:
        if not low <= zero_point <= high or zero_point != np.int64(zero_point):
            raise InvalidValueError(bad_zero_point)
        return code(x, scale, np.int64(zero_point) & mask)

    return checked


@specialised
def _caster(dtype: Any) -> Any:
    name = element_type(dtype, INTEGER_TYPES).name
    return on_one_lane(partial(affine.reference_code, CAST, name), name, "float32", "float32", "int64")


@specialised
def _float16_encoder(runtime: str) -> Any:
    return on_one_lane(partial(halves.encode_float16, find_runtime(runtime).float16), "uint16", "float32")


@specialised
def _float16_decoder(runtime: str) -> Any:
    return on_one_lane(partial(halves.decode_float16, find_runtime(runtime).float16), "float32", "uint16")


@specialised
def _splitter(rounding: str) -> Any:
    check_choice("rounding", rounding, ROUNDINGS)
    split, single = compiled(split_real), rounding == "single"
    return compiled(lambda real: split(np.float64(real), single))


@specialised
def _scaler(rounding: str) -> Any:
    check_choice("rounding", rounding, ROUNDINGS)
    return on_one_lane(partial(integers.scaled_int32, rounding), "int32", "int32", "int32", "int32")
