"""Chooses the kernel for a conversion, and binds it to a shape and to the encoding's parameters."""

from __future__ import annotations

from typing import Any

import numpy as np

from quantkit.arrays import FLOAT32, keeps_subnormals
from quantkit.element_types import SMALL_FLOAT_TYPES, ElementType, element_type
from quantkit.encodings import Affine, Encoding, Plain, resolve_axis
from quantkit.kernels.elementwise.broadcast import Loop
from quantkit.kernels.elementwise.rows import Blocks, Shape
from quantkit.runtimes import CAST, Float16, Rule, Runtime, Scaling


@keeps_subnormals
def quantizing_loop(encoding: Encoding, runtime: Runtime, shape: Shape) -> Loop:
    """From float32 to codes."""
    kind = element_type(encoding.dtype)
    if kind.name in SMALL_FLOAT_TYPES:
        saturates = kind.name not in runtime.overflowing_floats
        variant = "small_floats.encode", kind, saturates, runtime.float8, scaling_of_floats(runtime)
        return _loop(variant, kind.dtype, encoding, shape, *_scales_if_any(encoding, shape))
    if kind.is_float:
        return _loop(_wider_float("encode", kind, runtime), kind.dtype, encoding, shape)
    scales, zero_points = _parameters(encoding, shape)
    with np.errstate(over="ignore", divide="ignore"):
        reciprocals = np.float32(1) / scales
    zero_point_type = "float64" if kind.bits == 32 else "float32"  # one that holds every zero point
    zero_points = (zero_points & runtime.zero_point_mask(kind.name)).astype(zero_point_type)
    kernel = "affine.quantize", rule_for(encoding, runtime), kind.name, zero_point_type
    return _loop(kernel, kind.dtype, encoding, shape, scales, reciprocals, zero_points)


def dequantizing_loop(encoding: Encoding, runtime: Runtime, shape: Shape) -> Loop:
    """From codes to float32."""
    kind = element_type(encoding.dtype)
    if kind.name in SMALL_FLOAT_TYPES:
        return _loop(
            ("small_floats.decode", kind), FLOAT32, encoding, shape, *_scales_if_any(encoding, shape)
        )
    if kind.is_float:
        return _loop(_wider_float("decode", kind, runtime), FLOAT32, encoding, shape)
    scales, zero_points = _parameters(encoding, shape)
    zero_point_type = "int64" if kind.bits == 32 else "int32"  # one that holds every difference
    kernel = "affine.dequantize", kind.name, zero_point_type
    return _loop(kernel, FLOAT32, encoding, shape, scales, zero_points.astype(zero_point_type))


def saturation_loop(encoding: Encoding, runtime: Runtime, shape: Shape) -> Loop:
    """From float32 to whether each value is beyond the range of an integer type or a small float."""
    kind, flags = element_type(encoding.dtype), np.dtype(bool)
    if kind.is_float:
        return _loop(
            ("small_floats.overflows", kind, scaling_of_floats(runtime)),
            flags,
            encoding,
            shape,
            *_scales_if_any(encoding, shape),
        )
    scales, zero_points = _parameters(encoding, shape)
    zero_points = (zero_points & runtime.zero_point_mask(kind.name)).astype(np.float64)
    kernel = "affine.saturates", rule_for(encoding, runtime), kind.name
    return _loop(kernel, flags, encoding, shape, scales, zero_points)


def rule_for(encoding: Encoding, runtime: Runtime) -> Rule:
    """How the runtime makes the codes of an integer encoding."""
    if isinstance(encoding, Plain):
        return CAST
    affine = encoding.as_affine()
    return runtime.rule_for(affine.dtype.name, channels=0 if affine.axis is None else np.size(affine.scale))


def scaling_of_floats(runtime: Runtime) -> Scaling:
    """Values on their way to a small float are divided by the scale, as in ONNX, under every runtime."""
    return runtime.rule.scaling if runtime.rule.scaling is Scaling.DIVIDE_IN_FLOAT16 else Scaling.DIVIDE


def runtime_for_input(x: np.ndarray, encoding: Encoding, runtime: Runtime) -> Runtime:
    """The record with its `rule_for_float16` in force, if the values and the blocks' scales are float16."""
    scales = getattr(encoding, "scale", None)
    if (
        runtime.rule_for_float16
        and isinstance(scales, np.ndarray)
        and x.dtype.name == scales.dtype.name == "float16"
    ):
        return runtime._replace(rule=runtime.rule_for_float16)
    return runtime


def float16_style(kind: ElementType, runtime: Runtime) -> Float16 | None:
    """None for any other type, which all runtimes treat alike."""
    return runtime.float16 if kind.name == "float16" else None


def _wider_float(direction: str, kind: ElementType, runtime: Runtime) -> tuple[Any, ...]:
    return ("halves.copy",) if kind.bits == 32 else (f"halves.{direction}", float16_style(kind, runtime))


def _parameters(encoding: Encoding, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """As `Affine.parameters`, but a block's are not repeated for each of its elements."""
    affine = encoding.as_affine()
    if affine.block_size is None:
        return affine.parameters(shape)
    affine.check_shape(shape)
    zero_points = np.asarray(affine.zero_point)
    if not any(zero_points.strides):  # one number was given for all
        zero_points = np.asarray(zero_points.flat[0])
    return np.asarray(affine.scale, FLOAT32), zero_points.astype(np.int64)


def _scales_if_any(encoding: Encoding, shape: Shape) -> tuple[np.ndarray, ...]:
    return () if isinstance(encoding, Plain) else _parameters(encoding, shape)[:1]


def _loop(
    kernel: tuple[Any, ...], result: np.dtype[Any], encoding: Encoding, shape: Shape, *parameters: np.ndarray
) -> Loop:
    blocks = None
    if isinstance(encoding, Affine) and encoding.block_size is not None and encoding.axis is not None:
        blocks = Blocks(resolve_axis(encoding.axis, len(shape)), encoding.block_size)
    name, *variant = kernel
    return Loop((f"elementwise.{name}", *variant), result, [shape], parameters, blocks=blocks)
