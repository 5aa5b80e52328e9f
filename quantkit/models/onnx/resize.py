"""Resize and Upsample."""

from __future__ import annotations

from typing import Any

import numpy as np

from quantkit.encodings import resolve_axis
from quantkit.errors import InvalidValueError
from quantkit.models.onnx.builder import FLOAT, NHWC, Axes, Builder, Unsupported, Value, check_size, in_order
from quantkit.models.onnx.groups import Group, group
from quantkit.models.onnx.moves import gathered_along, moved_result
from quantkit.models.onnx.nodes import Op
from quantkit.ops.onnx.coordinates import TRANSFORMATIONS, nearest_indices


def resize(builder: Builder, op: Op) -> None:
    x = builder.per_tensor(builder.value(op.input(0)))
    is_old = op.type == "Upsample" or builder.opset < 11
    mode = op.attributes.get("mode", "nearest")
    transformation = op.attributes.get(
        "coordinate_transformation_mode", "asymmetric" if is_old else "half_pixel"
    )
    if mode not in ("nearest", "linear") or transformation not in TRANSFORMATIONS:
        raise Unsupported(f"in {mode} mode with {transformation} coordinates")
    if op.integer("antialias", 0) or op.attributes.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise Unsupported("with antialiasing or a kept aspect ratio")
    sizes, scales = _sizes_and_scales(builder, op, x, is_old)
    check_size(op.outputs[0], sizes)
    changed = {axis for axis in range(x.rank) if scales[axis] != 1}
    axes = None
    if x.rank == 4:
        axes = NHWC if changed <= {2, 3} else in_order(4) if changed <= {1, 2} else None
    if mode == "nearest" or sizes == list(x.shape):
        rounding = op.attributes.get("nearest_mode", "simple" if is_old else "round_prefer_floor")
        indices = {
            axis: nearest_indices(x.shape[axis], sizes[axis], scales[axis], transformation, rounding)
            for axis in sorted(changed if sizes != list(x.shape) else ())
        }
        # With a whole factor most modes just repeat each element, as TFLite's operator does by default.
        if axes is None or not all(_repeats(chosen, x.shape[axis]) for axis, chosen in indices.items()):
            gathered_along(builder, op, x, indices)
            return
        layer = Group(op, [x], moved_result(builder, op, x), in_float=False)
        flags = {"align_corners": False, "half_pixel_centers": True}
        _add(builder, "RESIZE_NEAREST_NEIGHBOR", layer, axes, sizes, **flags)
        return
    if axes is None:
        raise Unsupported("of other axes than an image's height and width")
    on_codes = not x.dequantized and x.tensor.dtype != FLOAT
    layer = Group(op, [x], moved_result(builder, op, x), False) if on_codes else group(builder, op)
    _add(
        builder,
        "RESIZE_BILINEAR",
        layer._replace(operands=[x]),
        axes,
        sizes,
        align_corners=transformation == "align_corners",
        half_pixel_centers="half_pixel" in transformation,
        coordinate_transformation_mode=transformation,
        scales=tuple(scales[axes.index(axis)] for axis in (1, 2)),
        **({"on_codes": "nhwc" if x.axes == axes else "nchw"} if on_codes else {}),
    )


def _repeats(indices: np.ndarray, length: int) -> bool:
    return np.array_equal(indices, np.arange(length).repeat(indices.size // max(length, 1)))


def _sizes_and_scales(builder: Builder, op: Op, x: Value, is_old: bool) -> tuple[list[int], list[float]]:
    """The model gives one of the two. The other follows from it in float32."""
    axes = [resolve_axis(axis, x.rank) for axis in op.attributes.get("axes", range(x.rank))]
    sizes, scales, lengths = np.array(x.shape), np.ones(x.rank, FLOAT), np.array(x.shape, FLOAT)
    name = op.input(1 if is_old else 2)
    given = np.ravel(builder.constant(name) if name else op.attributes.get("scales", []))
    wanted = given if given.size else np.array(builder.integers(op, 3) or [])
    if wanted.size != len(axes) or not ((wanted > 0) & (wanted < 2**31)).all() or not lengths.all():
        raise InvalidValueError(f"its scales or sizes, {wanted.tolist()}, do not fit shape {x.shape}")
    if given.size:
        scales[axes] = given
        return (scales * lengths).astype(np.int64).tolist(), scales.tolist()
    sizes[axes] = wanted
    return sizes.tolist(), (sizes.astype(FLOAT) / lengths).tolist()


def _add(
    builder: Builder, operator: str, layer: Group, axes: Axes, sizes: list[int], **attributes: Any
) -> None:
    shape = [sizes[axes.index(axis)] for axis in range(4)]
    inputs = builder.arranged(layer.operands[0], axes), builder.literal("size", shape[1:3])
    builder.compute(operator, inputs, layer.op, layer.result, shape, axes, **attributes, **layer.attributes)
