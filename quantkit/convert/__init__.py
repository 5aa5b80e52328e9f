"""Conversions between real values and codes. `loops` chooses their kernels, and `reference` explains them."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple, NoReturn

import numpy as np

from quantkit.arrays import as_codes, as_numbers, as_reals
from quantkit.convert.loops import (
    dequantizing_loop,
    float16_style,
    quantizing_loop,
    runtime_for_input,
    saturation_loop,
)
from quantkit.element_types import FLOAT_TYPES, INTEGER_TYPES, Specials, code_range, element_type
from quantkit.encodings import Encoding, Plain, check_encoding, has_blocks
from quantkit.errors import Hint, InvalidTypeError, InvalidValueError, QuantkitError
from quantkit.kernels.elementwise.broadcast import Loop, check_out
from quantkit.kernels.elementwise.rows import Shape
from quantkit.runtimes import Float16, Runtime, find_runtime

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

__all__ = ["Losses", "count_losses", "dequantize", "quantize", "requantize"]


def quantize(
    x: ArrayLike,
    encoding: Encoding,
    *,
    runtime: str = "vnn",
    saturate: bool | None = None,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """The codes that a runtime gives for real values, in an array of the encoding's type.

    x: a number, list, array or CPU tensor. It is rounded to float32 first.
    encoding: an `Affine`, `FixedPoint` or `Plain`, which says what the codes mean.
    runtime: whose arithmetic to follow, from `RUNTIMES`. They differ at ties, just beside them, and on NaN.
    saturate: ONNX's option for 8-bit floats. If True, too large a value and infinity become the largest
        value. If False, they become infinity, or NaN in a type that has none. None leaves it to the runtime.
    out: an array of the result's type and shape to fill, in place of a new one. It may overlap `x`.

    Integer codes always saturate. A `Plain` integer type truncates toward zero, and sends NaN to 0.
    For many tensors in a row, `prepare_quantize` is a little quicker.

    >>> encoding = qk.Affine("uint8", scale=0.5, zero_point=3)
    >>> qk.quantize([0.25, -1.0, 999.0], encoding, runtime="tflite")
    array([  4,   1, 255], dtype=uint8)
    >>> qk.quantize([0.25, -1.0, 999.0], encoding, runtime="onnx")  # which takes a tie to the even code
    array([  3,   1, 255], dtype=uint8)
    """
    if is_integer_cast(encoding):
        x = as_numbers(x, small_types=True)
        if x.dtype.kind in "iu":
            encoding_runtime(encoding, runtime, saturate)
            return cast_integers(x, encoding.dtype, out)
    if getattr(encoding, "block_size", None):
        x = as_numbers(x, small_types=True)
        record = runtime_for_input(x, encoding, encoding_runtime(encoding, runtime, saturate))
        return _loop_in_blocks(quantizing_loop, encoding, record, x.shape).run(out, as_reals(x))
    x = as_reals(x)
    try:
        loop = _loop(quantizing_loop, encoding, runtime, saturate, x.shape)
    except TypeError as error:
        _explain(error, encoding, runtime, saturate)
    return loop.run(out, x)


def dequantize(
    q: ArrayLike, encoding: Encoding, *, runtime: str = "vnn", out: np.ndarray | None = None
) -> np.ndarray:
    """The float32 values that codes stand for.

    q: the codes, as an array of the encoding's type, or as a list or wider array whose values all fit it.
    encoding: an `Affine`, `FixedPoint` or `Plain`, which says what the codes mean.
    runtime: matters only for float16, in which `vnn` and `nbg-benchmark` know no subnormal, infinity or NaN.
    out: a float32 array of the same shape to fill, in place of a new one.

    >>> qk.dequantize([4, 1, 255], qk.Affine("uint8", scale=0.5, zero_point=3))
    array([  0.5,  -1. , 126. ], dtype=float32)
    """
    try:
        q = as_codes(q, encoding.dtype)
        if getattr(encoding, "block_size", None):
            loop = _loop_in_blocks(dequantizing_loop, encoding, find_runtime(runtime), q.shape)
        else:
            loop = _loop(dequantizing_loop, encoding, runtime, None, q.shape)
    except (TypeError, AttributeError) as error:
        _explain(error, encoding, runtime, None)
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
    """Codes of one encoding as codes of another, saturating.

    q: the codes, as for `dequantize`.
    source, target: the encodings of `q` and of the result.
    runtime: `tflite` and `xnnpack` use their integer arithmetic between integer types of 8 bits or more.
        Other runtimes, other types and blocks are dequantized and then quantized.
    rounding: "single" makes `tflite` mean `tflite:single`, the build that rounds once.
    out: an array of the result's type and shape to fill, in place of a new one.

    >>> qk.requantize([0, 130, 255], qk.Affine("uint8", 0.5, 128), qk.Affine("int8", 0.25))
    array([-128,    4,  127], dtype=int8)
    """
    for encoding in source, target:
        check_encoding(encoding, small_types=True, blocks=True)
    record = find_runtime(runtime, rounding)
    if not (record.requantizes_integers and _suits_operators(source) and _suits_operators(target)):
        return quantize(dequantize(q, source, runtime=runtime), target, runtime=runtime, out=out)
    q = as_codes(q, source.dtype)
    return _requantizer(source, target, record, q.shape)(out, q)


def _suits_operators(encoding: Encoding) -> bool:
    return encoding.dtype.name in INTEGER_TYPES and not has_blocks(encoding)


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
    """How many values `quantize` cannot represent, given the same `x`, `encoding` and `runtime`.

    For a float type, saturated values are those that overflow it. An infinity that stays one is no loss.

    >>> qk.count_losses([1.0, 500.0, -500.0, np.nan], qk.Affine("int8", 0.5))
    Losses(saturated=2, nan=1)
    """
    record = encoding_runtime(encoding, runtime)
    given, kind = as_numbers(x, small_types=True), element_type(encoding.dtype)
    if is_integer_cast(encoding) and given.dtype.kind in "iu":
        return Losses(int(np.count_nonzero(quantize(given, encoding, runtime=runtime) != given)), 0)
    x = as_reals(given)
    if kind.name in FLOAT_TYPES:
        saturated = np.isinf(quantize(x, encoding, runtime="onnx"))
        keeps_infinity = float16_style(kind, record) in (None, Float16.IEEE)
    else:
        saturated = saturation_loop(encoding, runtime_for_input(given, encoding, record), x.shape).run(
            None, x
        )
        keeps_infinity = kind.specials is Specials.IEEE and kind.name in record.overflowing_floats
    if keeps_infinity:
        saturated = saturated & np.isfinite(given)
    return Losses(int(np.count_nonzero(saturated)), int(np.count_nonzero(np.isnan(x))))


def encoding_runtime(encoding: Encoding, runtime: str, saturate: bool | None = None) -> Runtime:
    """Checks the arguments of a conversion, and gives the runtime's record with `saturate` applied to it."""
    check_encoding(encoding, small_types=True, blocks=True)
    record = find_runtime(runtime)
    if saturate is None:
        return record
    if not isinstance(saturate, int | np.bool_) or saturate not in (False, True):
        raise InvalidTypeError(Hint("saturate"), f" must be True, False or None, not {saturate!r}")
    kind = element_type(encoding.dtype)
    if kind.name in FLOAT_TYPES or not (saturate or kind.specials is not Specials.NONE):
        raise InvalidValueError(
            Hint("saturate", bool(saturate)), f" is for the 8-bit floats, not for {kind.name}"
        )
    return record._replace(overflowing_floats=() if saturate else (kind.name,))


def is_integer_cast(encoding: Encoding) -> bool:
    """Whether integers must reach this encoding through `cast_integers`."""
    return type(encoding) is Plain and encoding.dtype.kind in "iu"


def cast_integers(x: np.ndarray, dtype: np.dtype, out: np.ndarray | None) -> np.ndarray:
    """A cast of integers, which must not lose digits by going through float32."""
    out = np.empty(x.shape, dtype) if out is None else check_out(out, dtype, x.shape)
    (low, high), (lowest, highest) = code_range(dtype), code_range(x.dtype)
    out[...] = np.clip(x, max(low, lowest), min(high, highest))
    return out


@lru_cache(maxsize=512)
def _loop(
    build: Callable[..., Loop], encoding: Encoding, runtime: str, saturate: bool | None, shape: Shape
) -> Loop:
    return build(encoding, encoding_runtime(encoding, runtime, saturate), shape)


@lru_cache(maxsize=4)  # few, since each may hold millions of scales
def _loop_in_blocks(build: Callable[..., Loop], encoding: Encoding, runtime: Runtime, shape: Shape) -> Loop:
    return build(encoding, runtime, shape)


def _explain(error: Exception, encoding: Encoding, runtime: str, saturate: bool | None) -> NoReturn:
    """Raise an error that names the bad argument. Checking beforehand would slow every good call."""
    if not isinstance(error, QuantkitError):
        encoding_runtime(encoding, runtime, saturate)
    raise error
