"""Quantizing and dequantizing in plain NumPy. It explains the kernels, and tests hold them to it."""

import numpy as np

from quantkit.convert.loops import rule_for, scaling_of_floats
from quantkit.element_types import SMALL_FLOAT_TYPES, ElementType, element_type
from quantkit.encodings import Encoding, Plain
from quantkit.runtimes import Float8, Float16, FloatRounding, NanCode, Runtime, Scaling, ZeroPoint

_SMALLEST_NORMAL_FLOAT16, _LARGEST_FLOAT16 = np.float32(2.0**-14), np.float32(65504)


@np.errstate(all="ignore")
def quantize(x: np.ndarray, encoding: Encoding, runtime: Runtime) -> np.ndarray:
    """The codes of float32 values."""
    kind = element_type(encoding.dtype)
    if kind.name in SMALL_FLOAT_TYPES:
        t = _quotient(x, _scale_of_floats(encoding, x.shape), scaling_of_floats(runtime))
        return _small_float(t, kind, runtime)
    if kind.is_float:
        return np.array(_for_float16(x, runtime.float16) if kind.name == "float16" else x).astype(kind.dtype)
    scale, zero_point = encoding.as_affine().parameters(x.shape)
    rule, zero_point = rule_for(encoding, runtime), zero_point & runtime.zero_point_mask(kind.name)
    if rule.scaling is Scaling.FUSED:
        t = _fused_multiply_add(x, 1 / scale, zero_point)
    else:
        t = x * (1 / scale) if rule.scaling is Scaling.RECIPROCAL else _quotient(x, scale, rule.scaling)
        if rule.zero_point is ZeroPoint.BEFORE:
            t = t + zero_point.astype(np.float32)
    code = _rounded(t, rule.rounding).astype(np.float64)
    if rule.zero_point is ZeroPoint.AFTER:
        code = code + zero_point
    low, high = kind.range
    for_nan = {NanCode.ZERO: 0, NanCode.ZERO_POINT: zero_point, NanCode.LOWEST: low, NanCode.HIGHEST: high}
    return np.where(np.isnan(code), np.asarray(for_nan[rule.nan]), code.clip(low, high)).astype(kind.dtype)


@np.errstate(all="ignore")
def dequantize(q: np.ndarray, encoding: Encoding, runtime: Runtime) -> np.ndarray:
    """The float32 values of codes."""
    if q.dtype == np.float16 and runtime.float16 is Float16.FINITE:
        bits = q.view(np.uint16).astype(np.int32)
        exponent, mantissa = bits >> 10 & 31, bits & 1023
        size = np.where(exponent == 0, 0, np.ldexp(1024.0 + mantissa, exponent - 25))
        return np.where(bits >> 15, -size, size).astype(np.float32)
    if encoding.dtype.name in SMALL_FLOAT_TYPES:
        return np.asarray(q.astype(np.float32) * _scale_of_floats(encoding, q.shape))
    if element_type(encoding.dtype).is_float:
        return q.astype(np.float32)
    scale, zero_point = encoding.as_affine().parameters(q.shape)
    return np.asarray((q.astype(np.int64) - zero_point).astype(np.float32) * scale)


def _quotient(x: np.ndarray, scale: np.ndarray | float, scaling: Scaling) -> np.ndarray:
    return (
        (x / scale).astype(np.float16).astype(np.float32)
        if scaling is Scaling.DIVIDE_IN_FLOAT16
        else x / scale
    )


def _small_float(t: np.ndarray, kind: ElementType, runtime: Runtime) -> np.ndarray:
    largest = kind.size_of(kind.largest_code)
    if kind.name not in runtime.overflowing_floats:
        t = t.clip(-largest, largest)
    elif runtime.float8 is Float8.ONNX_RUNTIME and kind.name == "float8_e4m3fn":
        t = np.where((abs(t) >= 480) & (abs(t) < 496), t.clip(-largest, largest), t)
    elif runtime.float8 is Float8.ONNX_RUNTIME and kind.name == "float8_e5m2":
        t = np.where((abs(t) >= 61440) & (abs(t) < 65536), np.nan, t)
    return np.array(t, kind.dtype)


def _scale_of_floats(encoding: Encoding, shape: tuple[int, ...]) -> np.ndarray | float:
    return 1.0 if isinstance(encoding, Plain) else encoding.as_affine().parameters(shape)[0]


def _fused_multiply_add(x: np.ndarray, factor: np.ndarray, addend: np.ndarray) -> np.ndarray:
    product = x.astype(np.float64) * factor  # exact
    total = np.asarray(product + addend)
    # Rounding twice could turn a near tie into a tie. So an inexact sum moves to its odd neighbour first.
    rest = total - product
    error = (product - (total - rest)) + (addend - rest)
    moves = (abs(error) > 0) & (total.view(np.int64) % 2 == 0)
    return np.where(moves, np.nextafter(total, error * np.inf), total).astype(np.float32)


def _rounded(t: np.ndarray, rounding: FloatRounding) -> np.ndarray:
    half = np.copysign(np.float32(0.5), t)
    match rounding:
        case FloatRounding.EVEN:
            return np.rint(t)
        case FloatRounding.TRUNCATE:
            return np.trunc(t)
        case FloatRounding.AWAY:
            return np.trunc(t.astype(np.float64) + half)
        case FloatRounding.ADD_HALF:
            return np.trunc(t + half)
        case FloatRounding.ADD_HALF_EVEN:
            return np.where(t - np.trunc(t) == half, np.rint(t), np.trunc(t + half))


def _for_float16(x: np.ndarray, style: Float16) -> np.ndarray:
    """Values that IEEE's conversion takes to the codes of this style."""
    if style is Float16.IEEE:
        return x
    size = np.where(np.isnan(x), np.float32(0 if style is Float16.FINITE else np.inf), abs(x))
    size = np.where(size < _SMALLEST_NORMAL_FLOAT16, 0, np.minimum(size, _LARGEST_FLOAT16))
    if style is Float16.TRUNCATED:
        size = (size.view(np.int32) >> 13 << 13).view(np.float32)
    return np.copysign(size, x)
