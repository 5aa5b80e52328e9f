"""Operators that only move elements. They work on codes, even where the model dequantizes first."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from quantkit.element_types import code_range
from quantkit.encodings import Affine, resolve_axis
from quantkit.errors import InvalidValueError
from quantkit.models.onnx.builder import (
    FLOAT,
    NHWC,
    Builder,
    Result,
    Unsupported,
    Value,
    check_size,
    in_order,
)
from quantkit.models.onnx.groups import group, next_quantizer
from quantkit.models.onnx.nodes import Op


def moved_result(builder: Builder, op: Op, x: Value, position: int = 0) -> Result:
    """The output of a move. It is that of the QuantizeLinear after it, if that gives the same codes back."""
    name, encoding = op.outputs[position], x.tensor.encoding
    if x.dequantized and (found := next_quantizer(builder, name)) and found[1] == encoding:
        builder.absorbed.add(found[0])
        return Result(found[0].outputs[0], x.tensor.dtype, encoding)
    has_channels = encoding is not None and encoding.axis is not None
    return Result(name, x.tensor.dtype, None if has_channels else encoding, x.dequantized)


def as_codes(values: np.ndarray, encoding: Affine) -> np.ndarray:
    """QuantizeLinear, for constants."""
    scale, zero_point = encoding.parameters(values.shape)
    with np.errstate(all="ignore"):
        codes = np.rint(values / scale) + zero_point
        return np.asarray(np.clip(codes, *code_range(encoding.dtype)).astype(encoding.dtype))


def _operand(builder: Builder, op: Op) -> Value:
    return builder.per_tensor(builder.value(op.input(0)))


def _required(builder: Builder, op: Op, position: int, name: str) -> list[int]:
    numbers = builder.integers(op, position, name)
    if numbers is None:
        raise InvalidValueError(f"it lacks its {name}")
    return numbers


def identity(builder: Builder, op: Op) -> None:
    builder.values[op.outputs[0]] = builder.value(op.input(0))


def transpose(builder: Builder, op: Op) -> None:
    x = builder.value(op.input(0))
    order = op.attributes.get("perm", range(x.rank)[::-1])
    if sorted(order) != list(range(x.rank)):
        raise InvalidValueError(f"{list(order)} is not an order of the axes of shape {x.shape}")
    builder.values[op.outputs[0]] = x._replace(axes=tuple(x.axes[axis] for axis in order))


def reshape(builder: Builder, op: Op) -> None:
    """Reshape, Flatten, Squeeze and Unsqueeze."""
    x = builder.value(op.input(0))
    shape = _new_shape(builder, op, x.shape)
    if min(shape, default=0) < 0 or prod(shape) != prod(x.shape):
        raise InvalidValueError(f"shape {x.shape} cannot become {tuple(shape)}")
    x = builder.per_tensor(x)
    source = builder.flattened(x)
    inputs, result = [source, builder.literal("shape", shape)], moved_result(builder, op, x)
    builder.move(
        "RESHAPE", inputs, op, result, shape, in_order(len(shape)), lambda: source.values.reshape(shape)
    )


def _new_shape(builder: Builder, op: Op, old: tuple[int, ...]) -> list[int]:
    if op.type == "Flatten":
        axis = op.integer("axis", 1)
        return [prod(old[:axis]), prod(old[axis:])]
    if op.type == "Squeeze":
        axes = builder.integers(op, 1, "axes") or [axis for axis, size in enumerate(old) if size == 1]
        dropped = {resolve_axis(axis, len(old)) for axis in axes}
        return [size for axis, size in enumerate(old) if axis not in dropped]
    if op.type == "Unsqueeze":
        shape, axes = list(old), _required(builder, op, 1, "axes")
        for axis in sorted(resolve_axis(axis, len(old) + len(axes)) for axis in axes):
            shape.insert(axis, 1)
        return shape
    shape = _required(builder, op, 1, "shape")
    if not op.integer("allowzero", 0):
        shape = [old[axis] if size == 0 and axis < len(old) else size for axis, size in enumerate(shape)]
    if shape.count(-1) == 1 and (known := abs(prod(shape))):
        shape[shape.index(-1)] = prod(old) // known
    return shape


def slice_(builder: Builder, op: Op) -> None:
    x = _operand(builder, op)
    starts, ends = _required(builder, op, 1, "starts"), _required(builder, op, 2, "ends")
    axes = builder.integers(op, 3, "axes") or range(len(starts))
    slices = [slice(None)] * x.rank
    for axis, *numbers in zip(axes, starts, ends, builder.integers(op, 4) or [1] * len(starts), strict=True):
        slices[x.held_axis(axis)] = slice(*numbers)
    ranges = [range(size)[part] for size, part in zip(x.tensor.shape, slices, strict=True)]
    ranges = [each if len(each) > 1 else range(each.start, each.start + len(each)) for each in ranges]
    begin, strides = [each.start for each in ranges], [each.step for each in ranges]
    end = [max(each.stop, 0) for each in ranges]
    builder.move(
        "STRIDED_SLICE",
        [x.tensor, *map(builder.literal, ("begin", "end", "strides"), (begin, end, strides))],
        op,
        moved_result(builder, op, x),
        [len(each) for each in ranges],
        x.axes,
        lambda: x.tensor.values[tuple(slices)],
        begin_mask=0,
        end_mask=sum(1 << axis for axis, each in enumerate(ranges) if each.stop < 0),  # down to the first
        ellipsis_mask=0,
        new_axis_mask=0,
        shrink_axis_mask=0,
    )


def split(builder: Builder, op: Op) -> None:
    x = _operand(builder, op)
    axis, count = x.held_axis(op.integer("axis", 0)), len(op.outputs)
    length, part = x.tensor.shape[axis], -(-x.tensor.shape[axis] // count)
    sizes = builder.integers(op, 1, "split") or [*[part] * (count - 1), length - part * (count - 1)]
    if len(sizes) != count or sum(sizes) != length or min(sizes) < 0:
        raise InvalidValueError(f"{length} elements cannot be split into {count} parts of {sizes}")
    outputs = []
    for position, size in enumerate(sizes):
        result, start = moved_result(builder, op, x, position), sum(sizes[:position])
        shape = (*x.tensor.shape[:axis], size, *x.tensor.shape[axis + 1 :])
        if x.tensor.is_constant:
            values = x.tensor.values.take(range(start, start + size), axis)
            output = builder.literal(result.name, values, values.dtype, result.encoding)
        else:
            output = builder.tensor(result.tensor_name, shape, result.dtype, result.encoding, x.axes)
        builder.values[result.name] = Value(output, x.axes, result.dequantized)
        outputs.append(output)
    if not x.tensor.is_constant:
        inputs = x.tensor, builder.literal("sizes", sizes), builder.literal("axis", axis)
        builder.add("SPLIT_V", inputs, outputs, op, num_splits=count)


def tile(builder: Builder, op: Op) -> None:
    """Tile and Expand."""
    x, counts = _operand(builder, op), _required(builder, op, 1, "repeats")
    if op.type == "Expand":
        shape = np.broadcast_shapes(x.shape, tuple(counts))
        x = builder.reshaped(x, (1,) * (len(shape) - x.rank) + x.shape)
        counts = [new if old == 1 else 1 for old, new in zip(x.shape, shape, strict=True)]
    counts = x.held_order(counts)
    sizes = [size * count for size, count in zip(x.tensor.shape, counts, strict=True)]
    inputs, result = [x.tensor, builder.literal("multiples", counts)], moved_result(builder, op, x)
    builder.move("TILE", inputs, op, result, sizes, x.axes, lambda: np.tile(x.tensor.values, counts))


def gather(builder: Builder, op: Op) -> None:
    x, indices = _operand(builder, op), builder.constant(op.input(1))
    if indices.ndim != 1:  # the rank changes
        x = Value(builder.arranged(x), in_order(x.rank), x.dequantized)
    gathered(builder, op, x, x.held_axis(op.integer("axis", 0)), indices, moved_result(builder, op, x))


def gathered(
    builder: Builder, op: Op | None, x: Value, axis: int, indices: np.ndarray, result: Result
) -> Value:
    """The elements at constant indices along one of the tensor's axes."""
    length = x.tensor.shape[axis]
    if indices.size and not -length <= indices.min() <= indices.max() < length:
        raise InvalidValueError(f"its indices reach beyond an axis of {length} elements")
    shape = (*x.tensor.shape[:axis], *indices.shape, *x.tensor.shape[axis + 1 :])
    axes = x.axes if indices.ndim == 1 else in_order(len(shape))
    inputs = [x.tensor, builder.literal("indices", indices % max(length, 1))]
    return builder.move(
        "GATHER", inputs, op, result, shape, axes, lambda: x.tensor.values.take(indices, axis), axis=axis
    )


def gathered_along(builder: Builder, op: Op, x: Value, indices: dict[int, np.ndarray]) -> None:
    """`op` as a choice of elements along each of some of the model's axes."""
    result, remaining = moved_result(builder, op, x), len(indices)
    builder.values[result.name] = x._replace(dequantized=result.dequantized)
    for axis, chosen in indices.items():
        remaining -= 1
        step = result._replace(name=f"{result.name} (along axis {axis})") if remaining else result
        x = gathered(builder, None if remaining else op, x, x.held_axis(axis), chosen, step)


def pad(builder: Builder, op: Op) -> None:
    x, amounts = _operand(builder, op), _required(builder, op, 1, "pads")
    axes, widths = builder.integers(op, 3) or range(x.rank), [(0, 0)] * x.rank
    for axis, before, after in zip(axes, amounts[: len(axes)], amounts[len(axes) :], strict=True):
        widths[resolve_axis(axis, x.rank)] = before, after
    if min(amounts, default=0) < 0:
        raise Unsupported("that crops")
    check_size(op.outputs[0], [size + sum(pair) for size, pair in zip(x.shape, widths, strict=True)])
    if (mode := op.attributes.get("mode", "constant")) != "constant":
        padded_axes = (axis for axis in range(x.rank) if any(widths[axis]))
        indices = {axis: np.pad(np.arange(x.shape[axis]), widths[axis], mode) for axis in padded_axes}
        gathered_along(builder, op, x, indices)
        return
    fill = builder.constant(op.input(2)).item() if op.input(2) else op.attributes.get("value", 0)
    encoding = x.tensor.encoding
    if x.dequantized and encoding is not None:
        found = next_quantizer(builder, op.outputs[0])
        if fill == 0 or (found and found[1] == encoding):
            fill = as_codes(np.array(fill, FLOAT), encoding).item()
        else:
            x = builder.as_floats(x)
    padded(builder, op, x, widths, moved_result(builder, op, x), fill)


def padded(
    builder: Builder,
    op: Op | None,
    x: Value,
    widths: Sequence[tuple[int, int]],
    result: Result,
    fill: float | None = None,
) -> Value:
    """`x` with a border of the code `fill`, which by default is that of zero."""
    widths, zero = x.held_order(widths), result.encoding.zero_point if result.encoding else 0
    inputs = [x.tensor, builder.literal("paddings", widths)]
    if fill is not None and fill != zero:
        inputs.append(builder.literal("fill", fill, result.dtype, result.encoding))
    return builder.move(
        "PAD" if len(inputs) == 2 else "PADV2",
        inputs,
        op,
        result,
        [size + sum(pair) for size, pair in zip(x.tensor.shape, widths, strict=True)],
        x.axes,
        lambda: np.pad(x.tensor.values, widths, constant_values=zero if fill is None else fill),
    )


def concatenation(builder: Builder, op: Op) -> None:
    parts, result = _parts_and_result(builder, op)
    axes = max(parts, key=lambda part: (not part.tensor.is_constant, prod(part.shape))).axes
    tensors = [builder.arranged(part, axes) for part in parts if prod(part.shape) or len(parts) == 1]
    tensors = tensors or [builder.arranged(parts[0], axes)]
    axis = axes[resolve_axis(op.integer("axis", 0), len(axes))]
    if len({(each.dtype, each.shape[:axis], each.shape[axis + 1 :]) for each in tensors}) > 1:
        raise InvalidValueError(f"shapes {[part.shape for part in parts]} do not join, or their types differ")
    shape = [*tensors[0].shape]
    shape[axis] = sum(tensor.shape[axis] for tensor in tensors)
    builder.move(
        "CONCATENATION",
        tensors,
        op,
        result,
        shape,
        axes,
        lambda: np.concatenate([tensor.values for tensor in tensors], axis),
        axis=axis,
        activation="none",
    )


def _parts_and_result(builder: Builder, op: Op) -> tuple[list[Value], Result]:
    """What a Concat joins, each part in the encoding of the result."""
    if op.integer_form:
        _, parts, result, *_ = group(builder, op)
    else:
        parts = [builder.per_tensor(builder.value(name)) for name in op.inputs or [""]]
        kinds = {(part.dequantized, part.tensor.encoding) for part in parts}
        if len(kinds) == 1:
            return parts, moved_result(builder, op, parts[0])
        if not any(part.dequantized for part in parts):  # the model joins codes whatever they mean
            encoding = next(part.tensor.encoding for part in parts if part.tensor.encoding)
            parts = [part._replace(tensor=builder.with_encoding(part.tensor, encoding)) for part in parts]
            return parts, moved_result(builder, op, parts[0])
        if not (found := next_quantizer(builder, op.outputs[0])):
            return [builder.as_floats(part) for part in parts], Result(op.outputs[0])
        builder.absorbed.add(found[0])
        result = Result(found[0].outputs[0], found[1].dtype, found[1])
    for position, part in enumerate(parts):
        if part.tensor.encoding != result.encoding:
            step = result._replace(name=f"{result.name} (part {position})")
            parts[position] = quantized(builder, None, part, step)
    return parts, result


def quantized(builder: Builder, op: Op | None, x: Value, result: Result, **attributes: object) -> Value:
    """Real values, which may be held as codes, as the codes of `result`."""
    encoding = result.encoding
    assert encoding is not None
    if x.tensor.is_constant:
        real = builder.arranged(builder.as_floats(x))
        codes = builder.tensor(
            result.name, x.shape, result.dtype, encoding, read=lambda: as_codes(real.values, encoding)
        )
        builder.values[result.name] = Value.of(builder.copy_of(x.tensor, codes))
        return builder.values[result.name]
    if encoding.axis is not None:
        x = builder.as_floats(x)
    x = builder.per_tensor(x)
    return builder.compute("QUANTIZE", [x.tensor], op, result, x.tensor.shape, x.axes, **attributes)


def depth_and_space(builder: Builder, op: Op) -> None:
    """DepthToSpace and SpaceToDepth, as a transposition between two reshapes."""
    x, block = _operand(builder, op), op.integer("blocksize", 0)
    if x.rank != 4 or block < 1:
        raise InvalidValueError(f"blocks of {block} do not fit shape {x.shape}")
    batch, channels, height, width = x.shape
    if op.type == "SpaceToDepth":
        parts = batch, height // block, block, width // block, block, channels
        order, shape = (0, 1, 3, 2, 4, 5), (batch, height // block, width // block, channels * block**2)
    else:
        depth, shape = channels // block**2, (batch, height * block, width * block, channels // block**2)
        parts, order = (batch, height, width, block, block, depth), (0, 1, 3, 2, 4, 5)
        if op.attributes.get("mode") == "CRD":
            parts, order = (batch, height, width, depth, block, block), (0, 1, 4, 2, 5, 3)
    if prod(shape) != prod(x.shape):
        raise InvalidValueError(f"blocks of {block} do not fit shape {x.shape}")
    images = Value(builder.arranged(x, NHWC), in_order(4), x.dequantized)
    source = builder.flattened(builder.reshaped(images, parts)._replace(axes=order))
    inputs, result = [source, builder.literal("shape", shape)], moved_result(builder, op, x)
    builder.move("RESHAPE", inputs, op, result, shape, NHWC, lambda: source.values.reshape(shape))
