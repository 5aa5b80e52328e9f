"""Quantized add, sub and mul: from encodings to a plan. docs/add.md derives the steps."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from quantkit.element_types import code_range
from quantkit.encodings import Encoding, check_encoding
from quantkit.errors import InvalidTypeError, InvalidValueError, check_choice
from quantkit.ops import xnnpack
from quantkit.ops.multipliers import MAX_SHIFT, quantize_multiplier
from quantkit.ops.plans import OPERAND_TYPES, AddPlan, MulPlan, XnnpackAddPlan
from quantkit.runtimes import ROUNDINGS, RUNTIMES

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

# The real values that each fused activation lets through.
ACTIVATIONS = {
    "none": (-math.inf, math.inf),
    "relu": (0.0, math.inf),
    "relu6": (0.0, 6.0),
    "relu_n1_to_1": (-1.0, 1.0),
}
OPERATOR_RUNTIMES = tuple(name for name, runtime in RUNTIMES.items() if runtime.has_integer_operators)


def prepare_add(
    a_encoding: Encoding,
    b_encoding: Encoding,
    out_encoding: Encoding,
    *,
    activation: str = "none",
    runtime: str = "tflite",
    rounding: str = "double",
) -> AddPlan | XnnpackAddPlan:
    """The integers with which `runtime` adds. Call the result as `plan(a, b, out=None)`.

    The encodings are per tensor and share one type: int8, uint8 or int16. `rounding` is "double", or
    "single" for TFLite built with TFLITE_SINGLE_ROUNDING; it does not affect xnnpack.
    """
    return _plan("add", a_encoding, b_encoding, out_encoding, activation, runtime, rounding)


def prepare_sub(
    a_encoding: Encoding,
    b_encoding: Encoding,
    out_encoding: Encoding,
    *,
    activation: str = "none",
    runtime: str = "tflite",
    rounding: str = "double",
) -> AddPlan | XnnpackAddPlan:
    """As `prepare_add`, for `a - b`."""
    return _plan("sub", a_encoding, b_encoding, out_encoding, activation, runtime, rounding)


def prepare_mul(
    a_encoding: Encoding,
    b_encoding: Encoding,
    out_encoding: Encoding,
    *,
    activation: str = "none",
    runtime: str = "tflite",
    rounding: str = "double",
) -> MulPlan:
    """As `prepare_add`, for `a * b`."""
    return _plan("mul", a_encoding, b_encoding, out_encoding, activation, runtime, rounding)


def add(
    a: ArrayLike,
    b: ArrayLike,
    a_encoding: Encoding,
    b_encoding: Encoding,
    out_encoding: Encoding,
    *,
    activation: str = "none",
    runtime: str = "tflite",
    rounding: str = "double",
    out: np.ndarray | None = None,
) -> np.ndarray:
    """The codes of `a + b`, which broadcast as in NumPy. `prepare_add` explains the other arguments."""
    return _plan("add", a_encoding, b_encoding, out_encoding, activation, runtime, rounding)(a, b, out)


def sub(
    a: ArrayLike,
    b: ArrayLike,
    a_encoding: Encoding,
    b_encoding: Encoding,
    out_encoding: Encoding,
    *,
    activation: str = "none",
    runtime: str = "tflite",
    rounding: str = "double",
    out: np.ndarray | None = None,
) -> np.ndarray:
    """As `add`, for `a - b`."""
    return _plan("sub", a_encoding, b_encoding, out_encoding, activation, runtime, rounding)(a, b, out)


def mul(
    a: ArrayLike,
    b: ArrayLike,
    a_encoding: Encoding,
    b_encoding: Encoding,
    out_encoding: Encoding,
    *,
    activation: str = "none",
    runtime: str = "tflite",
    rounding: str = "double",
    out: np.ndarray | None = None,
) -> np.ndarray:
    """As `add`, for `a * b`."""
    return _plan("mul", a_encoding, b_encoding, out_encoding, activation, runtime, rounding)(a, b, out)


def _plan(*arguments: Any) -> Any:
    try:
        return _prepared(*arguments)
    except TypeError:
        return _prepared.__wrapped__(*arguments)  # an unhashable argument, which the checks will name


@lru_cache(maxsize=256)
def _prepared(
    operator: str, a: Encoding, b: Encoding, out: Encoding, activation: str, runtime: str, rounding: str
) -> AddPlan | MulPlan | XnnpackAddPlan:
    check_choice("activation", activation, ACTIVATIONS)
    check_choice(f"runtime for {operator}", runtime, OPERATOR_RUNTIMES)
    check_choice("rounding", rounding, ROUNDINGS)
    scales, zero_points = zip(*(_per_tensor(operator, encoding) for encoding in (a, b, out)), strict=True)
    if not a.dtype == b.dtype == out.dtype or a.dtype.name not in OPERAND_TYPES:
        raise InvalidTypeError(
            f"{operator} needs one type throughout, from {', '.join(OPERAND_TYPES)}; "
            f"a is {a.dtype}, b is {b.dtype} and the output is {out.dtype}"
        )
    shared: dict[str, Any] = dict(
        zip(("a_zero_point", "b_zero_point", "out_zero_point"), zero_points, strict=True)
    )
    shared["dtype"] = out.dtype
    for name, limit in zip(("activation_min", "activation_max"), ACTIVATIONS[activation], strict=True):
        shared[name] = _activation_code(limit, scales[2], zero_points[2], out.dtype, runtime)
    if operator != "mul":
        shared["subtract"] = operator == "sub"
    if runtime == "xnnpack":
        xnnpack.check_types(operator, out.dtype)
        return (_xnnpack_mul if operator == "mul" else _xnnpack_add)(*scales, **shared)
    return (_tflite_mul if operator == "mul" else _tflite_add)(*scales, rounding=rounding, **shared)


def _per_tensor(operator: str, encoding: Encoding) -> tuple[float, int]:
    check_encoding(encoding)
    scales, zero_points = np.ravel(encoding.as_affine().scale), np.ravel(encoding.as_affine().zero_point)
    if scales.size > 1:
        raise InvalidValueError(f"{operator} takes one scale a tensor, not {scales.size}")
    return scales.item(), zero_points.item()


def _activation_code(limit: float, scale: float, zero_point: int, dtype: np.dtype[Any], runtime: str) -> int:
    with np.errstate(over="ignore"):
        steps = np.float32(limit) / np.float32(scale)
    if runtime == "xnnpack":
        code = np.rint(steps + np.float32(zero_point))
    elif math.isfinite(limit) and abs(steps) >= 2.0**31:
        raise InvalidValueError(
            f"TFLite refuses output scale {scale:g}: the activation's limit {limit:g} is then beyond int32"
        )
    else:
        code = zero_point + np.trunc(float(steps) + math.copysign(0.5, steps))
    return int(np.clip(code, *code_range(dtype)))


def _tflite_add(a_scale: float, b_scale: float, scale: float, **shared: Any) -> AddPlan:
    left_shift = 20 if shared["dtype"].itemsize == 1 else 15
    common = 2 * max(a_scale, b_scale)
    reals = {"a": a_scale / common, "b": b_scale / common, "out": common / (2**left_shift * scale)}
    if reals["out"] >= 1:
        raise InvalidValueError(
            f"output scale {scale:g} is too small for input scales {a_scale:g} and {b_scale:g}: it must "
            f"exceed {common / 2**left_shift:g}, which is 2 * max(input scales) / 2^{left_shift}. "
            "TFLite aborts here"
        )
    for name, real in reals.items():
        shared[f"{name}_multiplier"], shared[f"{name}_shift"] = quantize_multiplier(real)
    return AddPlan(left_shift=left_shift, **shared)


def _tflite_mul(a_scale: float, b_scale: float, scale: float, **shared: Any) -> MulPlan:
    real = a_scale * b_scale / scale
    multiplier, shift = quantize_multiplier(real, rounding=shared["rounding"])
    if shift > MAX_SHIFT:
        raise InvalidValueError(
            f"a scale * b scale / output scale is {real:g}; TFLite overflows from 2^{MAX_SHIFT} up"
        )
    return MulPlan(out_multiplier=multiplier, out_shift=shift, **shared)


def _xnnpack_add(a_scale: float, b_scale: float, scale: float, **shared: Any) -> XnnpackAddPlan:
    a = float(xnnpack.checked_ratio("a scale / output scale", a_scale, scale, -10, 8))
    b = float(xnnpack.checked_ratio("b scale / output scale", b_scale, scale, -10, 8))
    shift = 21 - math.frexp(max(a, b))[1]
    return XnnpackAddPlan(
        a_multiplier=round(a * 2**shift), b_multiplier=round(b * 2**shift), right_shift=shift, **shared
    )


def _xnnpack_mul(a_scale: float, b_scale: float, scale: float, **shared: Any) -> MulPlan:
    real = xnnpack.checked_ratio("a scale * b scale / output scale", a_scale * b_scale, scale, -16, 8)
    multiplier, shift = quantize_multiplier(real)
    return MulPlan(out_multiplier=multiplier, out_shift=shift, rounding="single", **shared)
