"""Quantizing, element-wise operators and reductions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from math import prod

import numpy as np

from quantkit.encodings import Affine, resolve_axis
from quantkit.errors import InvalidValueError
from quantkit.graph import Tensor
from quantkit.models.onnx.builder import FLOAT, Axes, Builder, Result, Unsupported, Value, in_order
from quantkit.models.onnx.groups import activation_name, clip_limits, group, quantizer_encoding
from quantkit.models.onnx.moves import moved_result, quantized
from quantkit.models.onnx.nodes import DEQUANTIZE, QUANTIZE, Op
from quantkit.models.onnx.protobuf import numeric_type

BINARY = {"Add": "ADD", "Sub": "SUB", "Mul": "MUL", "Div": "DIV", "Min": "MINIMUM", "Max": "MAXIMUM"}
BINARY["PRelu"] = "PRELU"
#: Each with the defaults of its attributes.
UNARY: dict[str, tuple[str, dict[str, float]]] = {
    "Sigmoid": ("LOGISTIC", {}),
    "Tanh": ("TANH", {}),
    "HardSwish": ("HARD_SWISH", {}),
    "HardSigmoid": ("HARD_SIGMOID", {"alpha": 0.2, "beta": 0.5}),
    "LeakyRelu": ("LEAKY_RELU", {"alpha": 0.01}),
}


def quantize(builder: Builder, op: Op) -> None:
    x, encoding = builder.value(op.input(0)), quantizer_encoding(builder, op)
    if not x.dequantized and x.tensor.dtype != FLOAT:
        raise Unsupported(f"of {x.tensor.dtype}")
    if encoding.axis is not None:
        encoding = Affine(
            encoding.dtype, encoding.scale, encoding.zero_point, resolve_axis(encoding.axis, x.rank)
        )
    if x.dequantized and x.tensor.encoding == encoding and encoding.axis is None:
        builder.values[op.outputs[0]] = x._replace(dequantized=False)
        return
    merged = {"is_second_of_two": True} if _follows_a_pair(builder, op, encoding) else {}
    quantized(builder, op, x, Result(op.outputs[0], encoding.dtype, encoding), **merged)


def _follows_a_pair(builder: Builder, op: Op, encoding: Affine) -> bool:
    """Whether this is the second of two round trips in a row, which ONNX Runtime merges into one."""
    wiring = builder.wiring
    before = wiring.producers.get(op.inputs[0])
    if before is None or before.label != DEQUANTIZE or not wiring.only_consumer(op.inputs[0]):
        return False
    first, after = wiring.producers.get(before.inputs[0]), wiring.consumers[op.outputs[0]]
    return bool(
        (first and first.label == QUANTIZE and wiring.only_consumer(before.inputs[0]))
        and (after and all(each.label == DEQUANTIZE for each in after))
        and builder.value(op.inputs[0]).tensor.dtype == encoding.dtype
    )


def dequantize(builder: Builder, op: Op) -> None:
    (use,) = op.operand_uses()
    builder.values[op.outputs[0]] = builder.dequantized(op, use)


def cast(builder: Builder, op: Op) -> None:
    x, dtype = builder.value(op.input(0)), numeric_type(op.integer("to", 0))
    if dtype is not None and dtype == (FLOAT if x.dequantized else x.tensor.dtype):
        builder.values[op.outputs[0]] = x
    elif (
        dtype is not None and dtype == FLOAT and x.tensor.dtype.kind in "iu" and x.tensor.dtype.itemsize <= 2
    ):
        codes = builder.with_encoding(x.tensor, Affine(x.tensor.dtype, 1))
        builder.values[op.outputs[0]] = Value(codes, x.axes, dequantized=True)
    else:
        raise Unsupported(f"from {x.tensor.dtype} to {dtype}")


def unary(builder: Builder, op: Op) -> None:
    operator, defaults = UNARY[op.type]
    layer = group(builder, op)
    x = builder.per_tensor(layer.operands[0])
    numbers = {
        name: float(np.float32(op.attributes.get(name, default))) for name, default in defaults.items()
    }
    builder.compute(
        operator, [x.tensor], op, layer.result, x.tensor.shape, x.axes, **numbers, **layer.attributes
    )


def clip(builder: Builder, op: Op) -> None:
    """Relu and Clip, where they are not another node's activation."""
    x, (low, high) = builder.per_tensor(builder.value(op.input(0))), clip_limits(builder, op)
    on_codes = not x.dequantized and x.tensor.dtype != FLOAT
    result = moved_result(builder, op, x) if on_codes else group(builder, op).result
    name = activation_name((low, high))
    if name not in (None, "none") and not on_codes:
        builder.compute(str(name).upper(), [x.tensor], op, result, x.tensor.shape, x.axes)
        return
    x = builder.as_floats(x)
    if on_codes:
        whole = np.iinfo(x.tensor.dtype)
        low, high = max(low, whole.min), min(high, whole.max)
    between = Result(f"{op.outputs[0]} (at least {low:g})", x.tensor.dtype, x.tensor.encoding)
    steps = [("MAXIMUM", low, None, between), ("MINIMUM", high, op, result)]
    for operator, limit, source, step in steps[low == -math.inf :]:
        inputs = x.tensor, builder.literal("limit", limit, x.tensor.dtype, x.tensor.encoding)
        x = builder.compute(operator, inputs, source, step, x.tensor.shape, x.axes)


def _broadcast(builder: Builder, operands: Sequence[Value]) -> tuple[list[Tensor], Axes]:
    """Operands in the layout of the largest, which therefore need not move."""
    shape = np.broadcast_shapes(*(each.shape for each in operands))
    whole = [each for each in operands if each.rank == len(shape)]
    leader = max(whole, key=lambda each: (not each.tensor.is_constant, prod(each.shape)))
    tensors = []
    for operand in map(builder.per_tensor, operands):
        if operand.rank < len(shape) and (prod(operand.shape) == 1 or leader.axes == in_order(len(shape))):
            tensors.append(builder.arranged(operand))
        else:
            widened = builder.reshaped(operand, (1,) * (len(shape) - operand.rank) + operand.shape)
            tensors.append(builder.arranged(widened, leader.axes))
    return tensors, leader.axes


def binary(builder: Builder, op: Op) -> None:
    if not op.integer_form and len(op.inputs) != 2:
        raise Unsupported(f"of {len(op.inputs)} inputs")
    layer = group(builder, op, 2)
    tensors, axes = _broadcast(builder, layer.operands)
    shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
    builder.compute(BINARY[op.type], tensors, op, layer.result, shape, axes, **layer.attributes)


def batch_normalization(builder: Builder, op: Op) -> None:
    """A multiplication and an addition, with the factors that ONNX Runtime works out."""
    gain, offset, mean, variance = (builder.constant(op.input(position)) for position in range(1, 5))
    if op.integer("training_mode", 0) or any(op.outputs[1:]):
        raise Unsupported("in training mode")
    factor = 1 / np.sqrt(variance + np.float32(op.attributes.get("epsilon", 1e-5))) * gain
    layer = group(builder, op)
    x, scaled = layer.operands[0], Result(f"{op.outputs[0]} (scaled)")
    steps = ("MUL", factor, None, scaled), ("ADD", offset - mean * factor, op, layer.result)
    for operator, numbers, source, result in steps:
        column = builder.literal(op.inputs[1], numbers.reshape(-1, *[1] * (x.rank - 2)), FLOAT)
        tensors, axes = _broadcast(builder, [x, Value.of(column)])
        x = builder.compute(
            operator, tensors, source, result, tensors[0].shape, axes, activation="none", in_float=True
        )


def softmax(builder: Builder, op: Op) -> None:
    layer = group(builder, op)
    x = builder.per_tensor(layer.operands[0])
    is_old = op.integer("opset", builder.opset) < 13
    axis, shape = resolve_axis(op.integer("axis", 1 if is_old else -1), x.rank), x.shape
    is_flattened = is_old and prod(shape[axis + 1 :]) > 1  # then it spans all axes from that one on
    if is_flattened:
        x = builder.reshaped(x, (*shape[:axis], prod(shape[axis:])))
    last, held = x.rank - 1, x.axes[axis]
    axes = tuple(last if each == held else each - (each > held) for each in x.axes)
    source = builder.arranged(x, axes)
    y = builder.compute(
        "SOFTMAX", [source], op, layer.result, source.shape, axes, beta=1.0, **layer.attributes
    )
    builder.values[layer.result.name] = builder.reshaped(y, shape)


def _reduced(x: Value, held: Sequence[int], keeps_axes: bool) -> tuple[list[int], Axes]:
    """The shape and axes of what is left when some of a tensor's axes are reduced."""
    if keeps_axes:
        return [1 if axis in held else size for axis, size in enumerate(x.tensor.shape)], x.axes
    kept = [axis for axis in range(x.rank) if axis not in held]
    return [x.tensor.shape[axis] for axis in kept], tuple(kept.index(axis) for axis in x.axes if axis in kept)


def mean(builder: Builder, op: Op) -> None:
    axes = op.attributes.get("axes") if op.integer_form else builder.integers(op, 1, "axes")
    if not axes and op.integer("noop_with_empty_axes", 0):
        builder.values[op.outputs[0]] = builder.value(op.input(0))
        return
    layer = group(builder, op)
    x, keeps_axes = builder.per_tensor(layer.operands[0]), bool(op.integer("keepdims", 1))
    held = sorted({x.held_axis(axis) for axis in axes or range(x.rank)})
    inputs = x.tensor, builder.literal("axes", held)
    shape, order = _reduced(x, held, keeps_axes)
    builder.compute("MEAN", inputs, op, layer.result, shape, order, keep_dims=keeps_axes, **layer.attributes)


def arg_max(builder: Builder, op: Op) -> None:
    if op.integer("select_last_index", 0):
        raise Unsupported("that selects the last index")
    x = builder.per_tensor(builder.value(op.input(0)))
    axis = op.integer("axis", 0)
    held = x.held_axis(axis)
    if not x.tensor.shape[held]:
        raise InvalidValueError("its axis is empty")
    result, inputs = Result(op.outputs[0], np.dtype(np.int64)), (x.tensor, builder.literal("axis", held))
    if not op.integer("keepdims", 1):
        builder.compute("ARG_MAX", inputs, op, result, *_reduced(x, [held], False), output_type="int64")
        return
    step = result._replace(name=f"{result.name} (without its axis)")
    found = builder.compute("ARG_MAX", inputs, op, step, *_reduced(x, [held], False), output_type="int64")
    shape, axes = _reduced(x, [held], True)
    builder.compute("RESHAPE", (found.tensor, builder.literal("shape", shape)), None, result, shape, axes)
