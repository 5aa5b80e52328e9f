"""Operators with weights or windows: convolutions, dense layers and pools."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from quantkit.encodings import Affine
from quantkit.errors import InvalidValueError
from quantkit.graph import Tensor
from quantkit.models.onnx.builder import FLOAT, NHWC, Builder, Result, Stored, Unsupported, Value, in_order
from quantkit.models.onnx.groups import Group, group
from quantkit.models.onnx.moves import moved_result, padded
from quantkit.models.onnx.nodes import Op

# For each of ONNX's four axes of weights, where TFLite's layout has it.
_OHWI, _1HWO, _OHWI_FROM_IOHW = NHWC, (3, 0, 1, 2), (3, 0, 1, 2)


class _Window(NamedTuple):
    """Each field is a pair, for the height and the width."""

    kernel: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    before: Sequence[int]
    after: Sequence[int]

    @classmethod
    def read(cls, op: Op, kernel: Sequence[int]) -> _Window:
        """A window of one dimension gets a height of 1."""
        count = len(kernel)
        pads = op.attributes.get("pads", [0] * 2 * count)
        steps = [op.attributes.get(name, [1] * count) for name in ("strides", "dilations")]
        if any(len(each) != count for each in steps) or len(pads) != 2 * count:
            raise InvalidValueError(f"its strides, dilations or pads do not fit a kernel of shape {kernel}")
        if min(*kernel, *steps[0], *steps[1]) < 1 or min(pads) < 0:
            raise InvalidValueError("its kernel, strides and dilations must be positive, and no pad negative")
        fields = zip((kernel, *steps, pads[:count], pads[count:]), (1, 1, 1, 0, 0), strict=True)
        return cls(*([neutral, *values][-2:] for values, neutral in fields))

    @property
    def spans(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations, strict=True)]

    def sharing(self, totals: Sequence[int], *, more_after: bool) -> _Window:
        """The window with this much padding along each axis, shared between its ends."""
        less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
        return self._replace(before=less if more_after else more, after=more if more_after else less)

    def over(self, op: Op, sizes: Sequence[int]) -> tuple[_Window, list[int]]:
        """The window with the padding that it has on an image of these sizes, and the output's sizes."""
        window, mode = self, op.attributes.get("auto_pad", "NOTSET")
        if mode.startswith("SAME"):
            axes = zip(sizes, self.spans, self.strides, strict=True)
            totals = [max(0, (size - 1) // stride * stride + span - size) for size, span, stride in axes]
            window = self.sharing(totals, more_after=mode == "SAME_UPPER")
        counts, after = [], list(window.after)
        for axis, (size, span, stride) in enumerate(zip(sizes, self.spans, self.strides, strict=True)):
            room = window.before[axis] + size + after[axis] - span
            count = room // stride + 1
            # One more window may hang over the end, unless it would start beyond the image.
            if op.integer("ceil_mode", 0) and room % stride and count * stride < window.before[axis] + size:
                after[axis] += count * stride - room
                count += 1
            if count < 1:
                raise InvalidValueError(f"its window of {self.spans} does not fit an image of {list(sizes)}")
            counts.append(count)
        return window._replace(after=after), counts

    @property
    def attributes(self) -> dict[str, Any]:
        padding = self.before[0], self.after[0], self.before[1], self.after[1]
        return {"padding": padding, "stride_h": self.strides[0], "stride_w": self.strides[1]}


def _as_images(builder: Builder, op: Op, value: Value) -> Value:
    """An NCHW value, held as NHWC. Signals of one dimension are images of one row."""
    if value.rank not in (3, 4):
        raise Unsupported(f"of {value.rank - 2} dimensions")
    if op.integer("channels_last", 0):
        value = value._replace(axes=(value.axes[0], value.axes[-1], *value.axes[1:-1]))
    if value.rank == 4:
        return Value(builder.arranged(value, NHWC), NHWC, value.dequantized)
    batch, channels, length = value.shape
    rows = Value(builder.arranged(value, (0, 2, 1)), in_order(3), value.dequantized)
    return builder.reshaped(rows, (batch, 1, length, channels))._replace(axes=NHWC)


def _image_layer(
    builder: Builder,
    operator: str,
    inputs: Sequence[Tensor | None],
    layer: Group,
    shape: Sequence[int],
    **attributes: Any,
) -> None:
    """Append a node whose output is NHWC, and give that the rank and layout of the model's."""
    op, result, rank = layer.op, layer.result, layer.operands[0].rank
    value = builder.compute(operator, inputs, op, result, shape, NHWC, **attributes)
    if rank == 3:
        value = builder.reshaped(value._replace(axes=in_order(4)), (shape[0], *shape[2:]))
        value = value._replace(axes=(0, 2, 1))
    builder.values[result.name] = (
        value._replace(axes=in_order(rank)) if op.integer("channels_last", 0) else value
    )


def _weights(builder: Builder, layer: Group) -> Value:
    weights = layer.operands[1]
    if not weights.tensor.is_constant:
        raise Unsupported("of two tensors that are computed at run time")
    if layer.op.type.startswith("Conv"):
        if weights.rank != layer.operands[0].rank:
            raise InvalidValueError(f"weights of shape {weights.shape} do not fit its input")
        if weights.rank == 3:
            return builder.reshaped(weights, (*weights.shape[:2], 1, weights.shape[2]))
    return weights


def _bias(builder: Builder, layer: Group, filters: int) -> tuple[Tensor | None, Group]:
    """The bias as a vector, and the group as it is with that bias."""
    op, (x, weights) = layer.op, layer.operands
    name = op.input(op.integer_form.bias or len(op.inputs)) if op.integer_form else op.input(2)
    if not name:
        return None, layer
    bias = builder.value(name)
    if not bias.tensor.is_constant or prod(bias.shape) != filters or filters not in (1, *bias.shape[-1:]):
        raise Unsupported(f"with a bias that is not a constant of {filters} values")
    bias = builder.reshaped(bias, (filters,))
    tensor, encodings = bias.tensor, (x.tensor.encoding, weights.tensor.encoding)
    if encodings[0] is None or encodings[1] is None or encodings[0].axis is not None:
        return tensor, layer
    scales = np.array(encodings[0].scale, FLOAT) * np.array(encodings[1].scale, FLOAT)
    if op.integer_form:
        return builder.with_encoding(tensor, Affine(np.int32, scales, 0, 0)), layer
    if tensor.dtype == FLOAT and layer.result.encoding is not None:  # ONNX Runtime quantizes it so too
        encoding = Affine(np.int32, scales, 0, 0)
        codes = builder.tensor(
            name, (filters,), encoding.dtype, encoding, read=lambda: _rounded(tensor, scales)
        )
        builder.stored[codes.id] = builder.stored.get(tensor.id, Stored(None, ()))
        return codes, layer
    fits = tensor.dtype == np.int32 and tensor.encoding is not None
    if fits and tensor.encoding is not None and op.type == "Conv":
        fits = np.allclose(tensor.encoding.scale, scales, rtol=1e-2, atol=1e-6)
    return tensor, layer if fits else layer._replace(in_float=True)


def _rounded(bias: Tensor, scales: np.ndarray) -> np.ndarray:
    return np.clip(np.rint(bias.values / scales).astype(np.float64), -(2**31), 2**31 - 1)


def convolution(builder: Builder, op: Op) -> None:
    layer = group(builder, op, 2)
    x, weights = _as_images(builder, op, layer.operands[0]), _weights(builder, layer)
    (batch, channels, *sizes), (filters, depth, *kernel) = x.shape, weights.shape
    groups = op.integer("group", 1)
    if groups < 1 or depth * groups != channels or filters % groups:
        raise InvalidValueError(
            f"weights of shape {weights.shape} in {groups} groups do not fit {channels} channels"
        )
    window, sizes = _Window.read(op, kernel[4 - layer.operands[0].rank :]).over(op, sizes)
    bias, layer = _bias(builder, layer, filters)
    attributes = {**window.attributes, **layer.attributes}
    attributes["dilation_h_factor"], attributes["dilation_w_factor"] = window.dilations
    operator, axes = "CONV_2D", _OHWI
    if depth == 1 and groups > 1:
        operator, axes, attributes["depth_multiplier"] = "DEPTHWISE_CONV_2D", _1HWO, filters // channels
    inputs = x.tensor, builder.arranged(weights, axes), bias
    _image_layer(builder, operator, inputs, layer, (batch, *sizes, filters), **attributes)


def transposed_convolution(builder: Builder, op: Op) -> None:
    if op.integer("group", 1) != 1 or set(op.attributes.get("dilations", [1])) != {1}:
        raise Unsupported("with groups or dilation")
    layer = group(builder, op, 2)
    x, weights = _as_images(builder, op, layer.operands[0]), _weights(builder, layer)
    (batch, channels, *sizes), (depth, filters, *kernel) = x.shape, weights.shape
    if depth != channels:
        raise InvalidValueError(f"weights of shape {weights.shape} do not fit {channels} channels")
    count = layer.operands[0].rank - 2
    window, mode = _Window.read(op, kernel[-count:]), op.attributes.get("auto_pad", "NOTSET")
    extra = np.array([0, 0, *op.attributes.get("output_padding", [])][-2:])
    whole = (np.array(sizes) - 1) * window.strides + kernel + extra
    if "output_shape" in op.attributes or mode.startswith("SAME"):
        wanted = op.attributes.get("output_shape", np.multiply(sizes, window.strides).tolist())
        totals = np.maximum(whole - [1, *wanted[-count:]][-2:], 0).tolist()
        window = window.sharing(totals, more_after=mode == "SAME_UPPER")
    sizes = (whole - window.before - window.after).tolist()
    if "output_shape" in op.attributes:
        sizes = [1, *op.attributes["output_shape"][-count:]][-2:]
    bias, layer = _bias(builder, layer, filters)
    shape = batch, *sizes, filters
    inputs = builder.literal("shape", shape), builder.arranged(weights, _OHWI_FROM_IOHW), x.tensor, bias
    _image_layer(builder, "TRANSPOSE_CONV", inputs, layer, shape, **window.attributes, **layer.attributes)


def dense(builder: Builder, op: Op) -> None:
    """Gemm, and MatMul by constant weights."""
    if op.attributes.get("alpha", 1) != 1 or op.attributes.get("beta", 1) != 1:
        raise Unsupported("with alpha or beta")
    layer = group(builder, op, 2)
    x, weights = layer.operands[0], _weights(builder, layer)
    if weights.rank != 2 or not x.rank:
        raise Unsupported(f"with weights of shape {weights.shape}")
    x = x._replace(axes=x.axes[::-1]) if op.integer("transA", 0) else x
    are_rows = bool(op.integer("transB", 0))
    matrix = builder.arranged(weights, (0, 1) if are_rows else (1, 0))
    filters, depth = matrix.shape
    if x.shape[-1] != depth:
        raise InvalidValueError(f"weights of shape {weights.shape} do not fit an input of shape {x.shape}")
    bias, layer = _bias(builder, layer, filters)
    # The order in which ONNX Runtime adds floats depends on how the file has the weights.
    order = {"weights_in_columns": True} if layer.in_float and not are_rows else {}
    builder.compute(
        "FULLY_CONNECTED",
        (builder.arranged(x), matrix, bias),
        op,
        layer.result,
        (*x.shape[:-1], filters),
        in_order(x.rank),
        keep_num_dims=x.rank != 2,
        **layer.attributes,
        **order,
    )


def _pool_window(op: Op, x: Value, rank: int) -> _Window:
    kernel = (
        x.shape[4 - rank + 2 :] if op.type.startswith("Global") else op.attributes.get("kernel_shape", [])
    )
    if len(kernel) != rank - 2:
        raise InvalidValueError(f"its kernel of shape {kernel} does not fit its input")
    window = _Window.read(op, kernel)
    if set(window.dilations) != {1}:
        raise Unsupported("with dilation")
    return window


def _pool(
    builder: Builder, operator: str, layer: Group, x: Value, window: _Window, sizes: list[int], **more: Any
) -> None:
    attributes = {"filter_height": window.kernel[0], "filter_width": window.kernel[1], "activation": "none"}
    attributes |= window.attributes | layer.attributes | more
    _image_layer(builder, operator, [x.tensor], layer, (x.shape[0], *sizes, x.shape[1]), **attributes)


def max_pool(builder: Builder, op: Op) -> None:
    if any(op.outputs[1:]):
        raise Unsupported("that gives indices")
    source = builder.per_tensor(builder.value(op.input(0)))
    x = _as_images(builder, op, source)
    window, sizes = _pool_window(op, x, source.rank).over(op, x.shape[2:])
    _pool(builder, "MAX_POOL_2D", Group(op, [source], moved_result(builder, op, x), False), x, window, sizes)


def average_pool(builder: Builder, op: Op) -> None:
    layer = group(builder, op)
    x = _as_images(builder, op, builder.per_tensor(layer.operands[0]))
    declared = _pool_window(op, x, layer.operands[0].rank)
    window, sizes = declared.over(op, x.shape[2:])
    more: dict[str, Any] = {"sums_columns_first": True} if layer.in_float and builder.opset < 19 else {}
    if op.integer("count_include_pad", 0):
        # TFLite's pool never counts its padding, so the zeros become part of the image.
        counted = declared.after if layer.in_float and op.integer("ceil_mode", 0) else window.after
        if any((*window.before, *counted)):
            widths = [(0, 0), (0, 0), *zip(window.before, counted, strict=True)]
            zeros = Result(f"{x.tensor.name} (padded)", x.tensor.dtype, x.tensor.encoding)
            x = padded(builder, None, x, widths, zeros)
            window = window._replace(before=(0, 0), after=np.subtract(window.after, counted).tolist())
            more["was_padded"] = True
    _pool(builder, "AVERAGE_POOL_2D", layer, x, window, sizes, **more)
