"""Conversions between real values and codes: checks, shapes and the choice of kernel."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple, NoReturn

import numpy as np

from quantkit.arrays import FLOAT32, as_codes, as_numbers, as_reals, keeps_subnormals
from quantkit.element_types import FLOAT_TYPES, INTEGER_TYPES, code_range
from quantkit.encodings import Encoding, Plain, check_encoding
from quantkit.errors import QuantkitError
from quantkit.kernels.elementwise.broadcast import Loop, check_out
from quantkit.kernels.elementwise.rows import Shape
from quantkit.runtimes import CAST, Float16, Rule, Runtime, find_runtime

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

__all__ = ["Losses", "count_losses", "dequantize", "quantize", "requantize"]


def quantize(
    x: ArrayLike, encoding: Encoding, *, runtime: str = "vnn", out: np.ndarray | None = None
) -> np.ndarray:
    """The codes that `runtime` gives for the real values `x`, which are first rounded to float32.

    Values out of range and infinities saturate. The code for NaN, and the treatment of ties, depend on
    the runtime. A `Plain` integer type truncates toward zero, and sends NaN to 0.
    """
    if type(encoding) is Plain and encoding.dtype.kind in "iu":
        x = as_numbers(x)
        if x.dtype.kind in "iu":
            find_runtime(runtime)
            return cast_integers(x, encoding.dtype, out)
    x = as_reals(x)
    try:
        loop = _quantizer(encoding, runtime, x.shape)
    except TypeError as error:
        _explain(error, runtime, encoding)
    return loop.run(out, x)


def dequantize(
    q: ArrayLike, encoding: Encoding, *, runtime: str = "vnn", out: np.ndarray | None = None
) -> np.ndarray:
    """The float32 values that the codes `q` stand for. Only float16 depends on the runtime."""
    try:
        q = as_codes(q, encoding.dtype)
        loop = _dequantizer(encoding, runtime, q.shape)
    except (TypeError, AttributeError) as error:
        _explain(error, runtime, encoding)
    return loop.run(out, q)


def requantize(
    q: ArrayLike,
    source: Encoding,
    target: Encoding,
    *,
    runtime: str = "tflite",
    rounding: str = "double",
    out: np.ndarray | None = None,
) -> np.ndarray:
    """Codes of `source` as codes of `target`, saturating.

    Between integer types, `tflite` and `xnnpack` use their integer arithmetic, `tflite` with "double" or
    "single" `rounding`. Everything else goes through float32.
    """
    check_encoding(source)
    check_encoding(target)
    record = find_runtime(runtime, rounding)
    between_integers = source.dtype.name in INTEGER_TYPES and target.dtype.name in INTEGER_TYPES
    if not (record.requantizes_integers and between_integers):
        return quantize(dequantize(q, source, runtime=runtime), target, runtime=runtime, out=out)
    q = as_codes(q, source.dtype)
    return _requantizer(source, target, record, q.shape)(out, q)


@lru_cache(maxsize=256)
def _requantizer(
    source: Encoding, target: Encoding, runtime: Runtime, shape: Shape
) -> Callable[[np.ndarray | None, np.ndarray], np.ndarray]:
    """A function of `out` and the codes, from the runtime's QUANTIZE operator."""
    from quantkit.graph import Node
    from quantkit.ops.table import prepare

    plan = prepare(Node.between("QUANTIZE", [source], target, shape), runtime, falls_back=False).plan
    if hasattr(plan, "loop"):  # a single element-wise kernel, which can write straight into `out`
        return plan.loop(shape).run

    def run(out: np.ndarray | None, q: np.ndarray) -> np.ndarray:
        (codes,) = plan.evaluate(q)
        if out is None:
            return codes
        check_out(out, codes.dtype, codes.shape)[...] = codes
        return out

    return run


class Losses(NamedTuple):
    """How many values were beyond an encoding's range, and how many were NaN."""

    saturated: int
    nan: int


def count_losses(x: ArrayLike, encoding: Encoding, *, runtime: str = "vnn") -> Losses:
    """What `quantize` cannot represent. For a float type, saturated values are those that overflow it."""
    check_encoding(encoding)
    given = as_numbers(x)
    if type(encoding) is Plain and encoding.dtype.kind in "iu" and given.dtype.kind in "iu":
        return Losses(int(np.count_nonzero(quantize(given, encoding, runtime=runtime) != given)), 0)
    x = as_reals(given)
    if encoding.dtype.name in FLOAT_TYPES:
        overflows = np.isinf(quantize(x, encoding, runtime="onnx"))
        keeps_infinity = _float16_style(encoding, find_runtime(runtime)) in (None, Float16.IEEE)
        saturated = overflows & np.isfinite(given) if keeps_infinity else overflows
    else:
        rule, scales, zero_points = encoder_parameters(encoding, find_runtime(runtime), x.shape)
        kernel = "elementwise.affine.saturates", rule, encoding.dtype.name
        saturated = Loop(kernel, np.dtype(bool), [x.shape], (scales, zero_points.astype(float))).run(None, x)
    return Losses(int(np.count_nonzero(saturated)), int(np.count_nonzero(np.isnan(x))))


def _explain(error: Exception, runtime: str, encoding: Encoding) -> NoReturn:
    """Name the bad argument. Checking first would cost every good call time."""
    if not isinstance(error, QuantkitError):
        check_encoding(encoding)
        find_runtime(runtime)
    raise error


def cast_integers(x: np.ndarray, dtype: np.dtype, out: np.ndarray | None) -> np.ndarray:
    """A cast of integers, which must not lose digits by going through float32."""
    out = np.empty(x.shape, dtype) if out is None else check_out(out, dtype, x.shape)
    (low, high), (lowest, highest) = code_range(dtype), code_range(x.dtype)
    out[...] = np.clip(x, max(low, lowest), min(high, highest))
    return out


def _float16_style(encoding: Encoding, runtime: Runtime) -> Float16 | None:
    return runtime.float16 if encoding.dtype == np.float16 else None


def encoder_parameters(
    encoding: Encoding, runtime: Runtime, shape: Shape
) -> tuple[Rule, np.ndarray, np.ndarray]:
    """The rule, scales and zero points with which a runtime makes integer codes."""
    dtype = encoding.dtype.name
    scales, zero_points = encoding.as_affine().parameters(shape)
    rule = CAST if isinstance(encoding, Plain) else runtime.rule_for(dtype, scales.size if scales.ndim else 0)
    return rule, scales, zero_points & runtime.zero_point_mask(dtype)


def _float_loop(direction: str, encoding: Encoding, runtime: Runtime, shape: Shape) -> Loop:
    style = _float16_style(encoding, runtime)
    kernel = (
        ("elementwise.halves.copy",)
        if encoding.dtype == FLOAT32
        else (f"elementwise.halves.{direction}", style)
    )
    return Loop(kernel, encoding.dtype if direction == "encode" else FLOAT32, [shape])


@keeps_subnormals
def quantizing_loop(encoding: Encoding, runtime: Runtime, shape: Shape) -> Loop:
    """The kernel from float32 to codes, bound to this shape."""
    if encoding.dtype.name in FLOAT_TYPES:
        return _float_loop("encode", encoding, runtime, shape)
    rule, scales, zero_points = encoder_parameters(encoding, runtime, shape)
    with np.errstate(over="ignore"):
        reciprocals = np.float32(1) / scales
    zero_point_type = "float64" if encoding.dtype.itemsize == 4 else "float32"
    kernel = "elementwise.affine.quantize", rule, encoding.dtype.name, zero_point_type
    return Loop(kernel, encoding.dtype, [shape], (scales, reciprocals, zero_points.astype(zero_point_type)))


def dequantizing_loop(encoding: Encoding, runtime: Runtime, shape: Shape) -> Loop:
    """The kernel from codes to float32, bound to this shape."""
    if encoding.dtype.name in FLOAT_TYPES:
        return _float_loop("decode", encoding, runtime, shape)
    scales, zero_points = encoding.as_affine().parameters(shape)
    zero_point_type = "int64" if encoding.dtype.itemsize == 4 else "int32"
    kernel = "elementwise.affine.dequantize", encoding.dtype.name, zero_point_type
    return Loop(kernel, FLOAT32, [shape], (scales, zero_points.astype(zero_point_type)))


@lru_cache(maxsize=256)
def _quantizer(encoding: Encoding, runtime: str, shape: Shape) -> Loop:
    check_encoding(encoding)
    return quantizing_loop(encoding, find_runtime(runtime), shape)


@lru_cache(maxsize=256)
def _dequantizer(encoding: Encoding, runtime: str, shape: Shape) -> Loop:
    check_encoding(encoding)
    return dequantizing_loop(encoding, find_runtime(runtime), shape)
