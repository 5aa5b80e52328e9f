"""The main graph's tensors, with the parameters that its quantizing nodes give them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from quantkit.errors import FileFormatError, InvalidValueError
from quantkit.models.model import Blocks, Model, TensorInfo, with_affine, with_blocks, without_parameters
from quantkit.models.onnx import matmul_nbits
from quantkit.models.onnx.nodes import DEQUANTIZE, QUANTIZE, Op, Use, Wiring
from quantkit.models.onnx.protobuf import (
    checked_shape,
    declared_shape,
    names,
    numeric_type,
    onnx,
    parse,
    stored_values,
    text,
    type_name,
)

if TYPE_CHECKING:
    from pathlib import Path

    from quantkit.models.source import Contents

# These only move or choose elements of their first input, so codes mean the same on both sides.
_MOVES = {
    *("Identity", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Slice", "Split", "Gather"),
    *("Tile", "Expand", "DepthToSpace", "SpaceToDepth", "MaxPool"),
}
# Codes pass through these too, but floats that do are changed or joined by others.
_MOVES_OF_CODES = {*_MOVES, "Concat", "Pad", "Resize", "Relu", "Clip", "Cast"}
_CODE_TYPES = ("int8", "uint8", "int16", "uint16")
_OTHER_BLOCKS = "it is quantized in blocks, in a form that quantkit does not read"
# The inputs of these that hold codes, and why one scale and zero point cannot describe them.
_WITHOUT_PARAMETERS = {
    **dict.fromkeys(("MatMulNBits", "MatMulBnb4", "MatMulFpQ4"), ((1,), _OTHER_BLOCKS)),
    "GatherBlockQuantized": ((0,), _OTHER_BLOCKS),
    **dict.fromkeys(
        ("MatMulInteger", "ConvInteger", "MatMulIntegerToFloat", "QAttention"),
        ((0, 1), "the model applies its scale in a later step"),
    ),
    "DynamicQuantizeMatMul": ((1,), "the model applies its scale in a later step"),
}
_AT_RUN_TIME = "the model computes its parameters at run time"
_MAX_ALIASES = 16
_MAX_PARAMETERS = 2**24  # counted at each use, since any number of nodes may share one long list


def read(data: Contents, folder: Path | None) -> Model:
    model = parse(data)
    graph = _Graph(model.graph, folder)
    inputs = [graph.input(name) for name in names(each.name for each in model.graph.input)]
    outputs = [graph.output(name) for name in names(each.name for each in model.graph.output)]
    tensors = graph.tensors | {tensor.name: tensor for tensor in inputs + outputs}
    inputs = [tensor for tensor in inputs if not tensor.constant]  # older exporters list weights as inputs
    return Model("onnx", "", tuple(inputs), tuple(outputs), tuple(tensors.values()), model.ir_version)


def read_constant(contents: Contents, folder: Path | None, tensor: TensorInfo, position: int) -> np.ndarray:
    """The elements of an initializer or of a Constant node, as stored."""
    graph = parse(contents).graph
    stored = {text(each.name): each for each in graph.initializer}.get(tensor.name)
    wiring = Wiring(graph)
    if (op := wiring.producers.get(tensor.name)) and op.label == "Constant":
        stored = op.attributes.get("value")
    if not isinstance(stored, onnx.TensorProto):
        source = f"; the model computes it from {op.input(0)!r}" if op and op.inputs else ""
        raise InvalidValueError(f"the file does not store tensor {tensor.name!r}{source}")
    values = stored_values(f"tensor {tensor.name!r}", stored, folder)
    is_packed = tensor.blocks and any(op.label == "MatMulNBits" for op in wiring.consumers[tensor.name])
    return matmul_nbits.codes(values, tensor) if is_packed else values


class _Graph:
    def __init__(self, graph: Any, folder: Path | None) -> None:
        self._folder = folder
        self._parameter_count = 0
        self._initializers = {text(each.name): each for each in graph.initializer}
        self._wiring = Wiring(graph)
        declared = [_declared(value) for value in (*graph.input, *graph.value_info, *graph.output)]
        self.tensors = {tensor.name: tensor for tensor in declared}
        self.tensors |= {name: _constant(name, each) for name, each in self._initializers.items()}
        for op in self._wiring.ops:
            self._add_node(op)
        for op in self._wiring.ops:
            self._pass_forward(op)
        for op in reversed(self._wiring.ops):
            self._pass_back(op)

    def input(self, name: str) -> TensorInfo:
        """A float input that is only ever moved and quantized, always alike, is described by its codes."""
        choices, seen = set(), {name}
        paths: list[tuple[str, tuple[Op, ...]]] = [(name, ())]
        while paths:
            current, moves = paths.pop()
            if moves and current in self._wiring.outputs:
                return self.tensors[name]
            for op in self._wiring.consumers[current]:
                if op.label == QUANTIZE and op.inputs[0] == current:
                    choices.add(self._as_codes(name, op, moves[::-1], backward=True))
                elif op.label in _MOVES and op.inputs[0] == current:
                    paths += [(each, (*moves, op)) for each in op.outputs if each not in seen]
                    seen.update(op.outputs)
                elif op.label != "Shape":
                    return self.tensors[name]
        return choices.pop() if len(choices) == 1 else self.tensors[name]

    def output(self, name: str) -> TensorInfo:
        """A float output that was dequantized, and at most moved since, is described by its codes."""
        op = self._wiring.producers.get(name)
        moves: list[Op] = []
        if self.tensors[name].dtype.startswith(("int", "uint")):
            return self.tensors[name]
        while op and op.label in _MOVES and len(moves) <= _MAX_ALIASES:
            moves.append(op)
            op = self._wiring.producers.get(op.input(0))
        if op and op.label == DEQUANTIZE:
            return self._as_codes(name, op, tuple(moves[::-1]), backward=False)
        return self.tensors[name]

    def _as_codes(self, name: str, op: Op, moves: tuple[Op, ...], *, backward: bool) -> TensorInfo:
        """A float tensor as the codes of `op`, which `moves` lead to from there."""
        real = self.tensors[name]
        (use,) = op.uses()
        shape = self.tensors[use.codes].shape if moves else real.shape
        codes = self._quantized(TensorInfo(name, shape, self.tensors[use.codes].dtype), use)
        for move in moves:
            codes = _moved(codes, move, codes, backward=backward)
        return replace(codes, shape=real.shape, constant=real.constant, float_dtype=real.dtype)

    def _add_node(self, op: Op) -> None:
        outputs = list(filter(None, op.outputs))
        for name in outputs:
            if op.label == "Constant" and isinstance(value := op.attributes.get("value"), onnx.TensorProto):
                self.tensors[name] = _constant(name, value)
            self.tensors.setdefault(name, TensorInfo(name, None, "unknown"))
        uses = op.uses()
        for use in uses:
            self.tensors.setdefault(use.codes, TensorInfo(use.codes, None, "unknown"))
        if op.label in (QUANTIZE, DEQUANTIZE):
            self._describe_result(op, outputs[0])
        for use in uses:
            if self.tensors[use.codes].quantization == "none":  # the node that makes the codes comes first
                self.tensors[use.codes] = self._quantized(self.tensors[use.codes], use)
        self._describe_other_codes(op)

    def _describe_other_codes(self, op: Op) -> None:
        """Codes that come with no scale of their own."""
        if op.label == "MatMulNBits":
            self._update(op.input(1), lambda weights: self._of_matmul_nbits(weights, op))
        if op.label == "GatherBlockQuantized":
            self._update(op.input(0), lambda table: self._of_gather(table, op))
        positions, reason = _WITHOUT_PARAMETERS.get(op.label, ((), ""))
        for name in map(op.input, positions):
            self._update(name, lambda tensor: without_parameters(tensor, reason))
        if op.label == "DynamicQuantizeLinear" and op.outputs:
            self._update(op.outputs[0], lambda tensor: without_parameters(tensor, _AT_RUN_TIME))
        if op.integer_form and op.integer_form.bias:
            operands = [self.tensors[use.codes] for use in op.operand_uses()]
            self._update(op.input(op.integer_form.bias), lambda bias: _as_bias(bias, *operands))
        if not op.uses() and op.label.rpartition(".")[2].startswith(("QLinear", "QOrdered")):
            for name in (op.input(0), *op.outputs):
                self._update(name, lambda tensor: _unknown(tensor, f"quantkit does not know {op.label}"))

    def _of_matmul_nbits(self, weights: TensorInfo, op: Op) -> TensorInfo:
        blocks = self._blocks(op.integer("block_size", 0), op.input(2), op.input(3))
        return weights if blocks is None else matmul_nbits.described(weights, op, blocks)

    def _of_gather(self, table: TensorInfo, op: Op) -> TensorInfo:
        blocks = self._blocks(op.integer("block_size", 128), op.input(2), op.input(3))
        if blocks is None or table.dtype not in ("int4", "uint4"):
            return table
        return with_blocks(table, blocks, op.integer("quantize_axis", 1))

    def _blocks(self, size: int, scales: str, zero_points: str) -> Blocks | None:
        """None unless the file holds the parameters."""
        read_scales = self._reader(scales)
        read_zero_points = self._reader(zero_points) if zero_points else lambda: 0
        if size < 1 or read_scales is None or read_zero_points is None:
            return None
        return Blocks(size, scales, zero_points or None, lambda: (read_scales(), read_zero_points()))

    def _reader(self, name: str) -> Callable[[], Any] | None:
        if name in self._initializers:
            return partial(stored_values, f"the parameter {name!r}", self._initializers[name], self._folder)
        values = self._values(name)
        return None if values is None else lambda: values

    def _update(self, name: str, describe: Callable[[TensorInfo], TensorInfo]) -> None:
        """Describe a tensor, unless an earlier node has."""
        if name in self.tensors and self.tensors[name].quantization == "none":
            self.tensors[name] = describe(self.tensors[name])

    def _pass_forward(self, op: Op) -> None:
        """What comes of codes by a move has their parameters. What else comes of them is not known."""
        sources = [self.tensors.get(name) for name in (op.inputs if op.label == "Concat" else op.inputs[:1])]
        source = next((each for each in sources if each and each.quantization != "none"), None)
        if source is None or op.uses() or op.label in ("Shape", "Size", "ArgMax", "ArgMin"):
            return
        is_alike = all(each and _parameters(each) == _parameters(source) for each in sources)
        for name in op.outputs if op.label == "Split" else op.outputs[:1]:
            if is_alike and _keeps_codes(op, source):
                self._update(name, lambda result: _moved(source, op, result, backward=False))
            elif name and self.tensors[name].dtype in _CODE_TYPES:
                self._update(name, lambda result: _unknown(result, f"it comes from {op.label} on codes"))

    def _pass_back(self, op: Op) -> None:
        """Integers that become codes by a move are codes too."""
        results = [self.tensors[name] for name in op.outputs if name]
        if op.label == "Cast" or not results or results[0].quantization == "none":
            return
        if _keeps_codes(op, results[0]):
            for name in op.inputs if op.label == "Concat" else op.inputs[:1]:
                self._update(name, lambda source: _moved(results[0], op, source, backward=True))

    def _describe_result(self, op: Op, name: str) -> None:
        """Exporters seldom declare inner tensors, but these nodes keep the shape and fix the type."""
        result = self.tensors[name]
        source, scale, zero_point = (self.tensors.get(each) for each in map(op.input, range(3)))
        if source is not None:
            shape = source.shape if result.shape is None else result.shape
            result = replace(result, shape=shape, constant=source.constant)
        if result.dtype == "unknown":
            if code := op.integer("output_dtype", 0):
                result = replace(result, dtype=type_name(code))
            elif op.label == DEQUANTIZE and scale is not None:
                result = replace(result, dtype=scale.dtype)
            elif op.label == QUANTIZE:
                result = replace(result, dtype="uint8" if zero_point is None else zero_point.dtype)
        self.tensors[name] = result

    def _quantized(self, tensor: TensorInfo, use: Use) -> TensorInfo:
        if use.blocked:
            if (blocks := self._blocks(use.block_size, use.scale, use.zero_point)) is None:
                return without_parameters(tensor, _AT_RUN_TIME)
            if tensor.dtype == "unknown" and use.zero_point in self.tensors:
                tensor = replace(tensor, dtype=self.tensors[use.zero_point].dtype)
            return with_blocks(tensor, blocks, 1 if use.axis is None else use.axis)
        scales = self._values(use.scale)
        zero_points = self._values(use.zero_point) if use.zero_point else np.zeros(1)
        if use.zero_point and zero_points is not None:
            tensor = replace(tensor, dtype=zero_points.dtype.name)
        if scales is None or zero_points is None:
            return without_parameters(tensor, _AT_RUN_TIME)
        if scales.squeeze().ndim > 1:
            return without_parameters(tensor, "its scales vary along more than one axis")
        axis = use.axis
        if axis is not None and tensor.shape and -len(tensor.shape) <= axis < 0:
            axis += len(tensor.shape)
        with np.errstate(invalid="ignore"):
            scales, zero_points = scales.astype(np.float64).ravel(), zero_points.astype(np.int64).ravel()
        return with_affine(tensor, scales.tolist(), zero_points.tolist(), axis)

    def _values(self, name: str, depth: int = 0) -> np.ndarray | None:
        """The values of a constant, which exporters may pass through Identity and Cast nodes."""
        if name in self._initializers:
            return self._array(name, self._initializers[name])
        op = self._wiring.producers.get(name)
        if op is None or depth > _MAX_ALIASES:
            return None
        if op.label == "Constant":
            if isinstance(value := op.attributes.get("value"), onnx.TensorProto):
                return self._array(name, value)
            value = op.attributes.get("value_float", op.attributes.get("value_floats"))
            if np.asarray(value).dtype.kind == "f":
                return np.array(value, np.float32)
        if op.label in ("Identity", "Cast") and op.inputs:
            values = self._values(op.inputs[0], depth + 1)
            if values is None or op.label == "Identity":
                return values
            if (dtype := numeric_type(op.integer("to", 0))) is not None:
                with np.errstate(all="ignore"):
                    return values.astype(np.float64).astype(dtype)
        return None

    def _array(self, name: str, tensor: Any) -> np.ndarray:
        values = stored_values(f"the parameter {name!r}", tensor, self._folder)
        self._parameter_count += values.size
        if self._parameter_count > _MAX_PARAMETERS:
            raise FileFormatError(f"its nodes use more than {_MAX_PARAMETERS:,} scales and zero points")
        return values


def _keeps_codes(op: Op, codes: TensorInfo) -> bool:
    if op.label == "Cast":
        return type_name(op.integer("to", 0)) == codes.dtype
    return op.label in _MOVES_OF_CODES


def _parameters(tensor: TensorInfo) -> tuple[object, ...]:
    return tensor.quantization, tensor.scale, tensor.zero_point, tensor.axis, tensor.blocks


def _moved(codes: TensorInfo, op: Op, other: TensorInfo, *, backward: bool) -> TensorInfo:
    """`other`, which lies on the far side of a move, with the parameters of `codes`."""
    if other.dtype not in (codes.dtype, "unknown"):
        return other
    moved = replace(codes, name=other.name, shape=other.shape, constant=other.constant)
    if codes.axis is None or op.label == "Identity":
        return moved
    if codes.blocks is not None:
        return without_parameters(replace(moved, blocks=None, axis=None), f"{op.label} moves its blocks")
    order = op.attributes.get("perm") or list(range(len(other.shape or ())))[::-1]
    is_order = isinstance(order, list) and sorted(order) == list(range(len(order)))
    if op.label == "Transpose" and is_order and -len(order) <= codes.axis < len(order):
        return replace(moved, axis=order[codes.axis] if backward else order.index(codes.axis % len(order)))
    bare = replace(moved, scale=None, zero_point=None, axis=None)
    return without_parameters(bare, f"its scales are per channel, and {op.label} moves the channels")


def _as_bias(bias: TensorInfo, x: TensorInfo, weights: TensorInfo) -> TensorInfo:
    """A QOperator node's bias, whose scale is by definition the product of its operands'."""
    if not isinstance(x.scale, float) or weights.scale is None:
        return without_parameters(bias, _AT_RUN_TIME)
    with np.errstate(all="ignore"):
        scales = np.float32(x.scale) * np.array(weights.scale, np.float32, ndmin=1)
    return with_affine(bias, scales.tolist(), [0], max(len(bias.shape or ()) - 1, 0))


def _unknown(tensor: TensorInfo, reason: str) -> TensorInfo:
    return replace(tensor, quantization="unknown", missing_parameters=reason)


def _declared(value: Any) -> TensorInfo:
    return TensorInfo(text(value.name), declared_shape(value), type_name(value.type.tensor_type.elem_type))


def _constant(name: str, tensor: Any) -> TensorInfo:
    return TensorInfo(name, checked_shape(tensor.dims), type_name(tensor.data_type), constant=True)
