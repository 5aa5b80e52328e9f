"""From the model's nodes to a `Graph`, one operator at a time."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from quantkit.encodings import Affine
from quantkit.errors import FileFormatError, QuantkitError
from quantkit.graph import Graph, Node, Tensor
from quantkit.models.onnx import arithmetic, folding, layers, moves, resize
from quantkit.models.onnx.builder import FLOAT, Builder, Stored, Unsupported, Value, in_order
from quantkit.models.onnx.nodes import DEQUANTIZE, QUANTIZE, Op, Wiring
from quantkit.models.onnx.protobuf import declared_shape, numeric_type, onnx, parse, text

if TYPE_CHECKING:
    from pathlib import Path

    from quantkit.models.source import Contents

_Rule = Callable[[Builder, Op], None]
_MOVES: dict[str, _Rule] = {
    **dict.fromkeys(("Identity", "Dropout"), moves.identity),
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze"), moves.reshape),
    **dict.fromkeys(("Tile", "Expand"), moves.tile),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), moves.depth_and_space),
    **dict.fromkeys(("MaxPool", "GlobalMaxPool"), layers.max_pool),
    **dict.fromkeys(("Resize", "Upsample"), resize.resize),
    "Concat": moves.concatenation,
    "Gather": moves.gather,
    "Pad": moves.pad,
    "Slice": moves.slice_,
    "Split": moves.split,
    "Transpose": moves.transpose,
}
_RULES: dict[str, _Rule] = {
    **_MOVES,
    **dict.fromkeys(arithmetic.BINARY, arithmetic.binary),
    **dict.fromkeys(arithmetic.UNARY, arithmetic.unary),
    **dict.fromkeys(("Relu", "Clip"), arithmetic.clip),
    **dict.fromkeys(("Gemm", "MatMul"), layers.dense),
    **dict.fromkeys(("AveragePool", "GlobalAveragePool"), layers.average_pool),
    **dict.fromkeys(("Shape", "Size"), folding.shape),
    QUANTIZE: arithmetic.quantize,
    DEQUANTIZE: arithmetic.dequantize,
    "ArgMax": arithmetic.arg_max,
    "BatchNormalization": arithmetic.batch_normalization,
    "Cast": arithmetic.cast,
    "Conv": layers.convolution,
    "ConvTranspose": layers.transposed_convolution,
    "ReduceMean": arithmetic.mean,
    "Softmax": arithmetic.softmax,
}
# What NumPy and Python raise when a node's attributes or constants make no sense together.
_INCONSISTENT = (QuantkitError, ValueError, TypeError, IndexError, AttributeError, ArithmeticError)


class Lowered(NamedTuple):
    graph: Graph
    #: By tensor id: the initializers and nodes that hold its values, scale and zero point.
    stored: Mapping[int, Stored]


def lower(contents: Contents, folder: Path | None) -> Lowered:
    """The model's graph. A first axis of no fixed size is the batch, and gets size 1."""
    return _Lowering(parse(contents), folder).run()


class _Lowering:
    def __init__(self, model: Any, folder: Path | None) -> None:
        self._model, self._folder = model, folder
        self._wiring = Wiring(model.graph)
        self._wiring.simplify()
        versions = [each.version for each in model.opset_import if each.domain in ("", "ai.onnx")]
        self._builder = Builder(self._wiring, max(versions, default=13))
        #: Tensors that come of an unsupported operator, and whose shape nothing tells.
        self._unknown: set[str] = set()

    def run(self) -> Lowered:
        builder, graph = self._builder, self._model.graph
        try:
            for stored in graph.initializer:
                folding.define_stored(builder, text(stored.name), stored, self._folder)
            # Constants first: a node may stand for later ones too, and needs their parameters.
            rest = [op for op in self._wiring.ops if not self._lower_if_constant(op)]
            inputs = [self._input(each) for each in graph.input if text(each.name) not in builder.values]
            for op in rest:
                if op not in builder.absorbed:
                    self._lower(op)
            outputs = [self._output(name) for name in self._wiring.outputs]
        except FileFormatError:
            raise
        except QuantkitError as error:
            raise FileFormatError("the file is damaged: ", error) from None
        for op in self._wiring.ops:
            if op.label not in _RULES or op.label == QUANTIZE:
                self._note_output_parameters(op)
        return Lowered(Graph("onnx", tuple(inputs), tuple(outputs), tuple(builder.nodes)), builder.stored)

    def _note_output_parameters(self, op: Op) -> None:
        if op.outputs[0] in self._builder.values and (use := op.output_use()):
            self._builder.note_use(self._builder.values[use.codes].tensor, op, use)

    def _lower_if_constant(self, op: Op) -> bool:
        is_constant = all(map(self._builder.is_constant, filter(None, op.inputs)))
        if is_constant and op not in self._builder.absorbed:
            self._lower(op)
        return is_constant

    def _input(self, declared: Any) -> Tensor:
        name, shape = text(declared.name), declared_shape(declared)
        dtype = numeric_type(declared.type.tensor_type.elem_type)
        if dtype is None or name in self._wiring.producers:
            raise FileFormatError(f"its input {name!r} is not a tensor of numbers that the caller gives")
        if shape is None or min(shape[1:], default=0) < 0:
            raise FileFormatError(
                f"its input {name!r} has no fixed shape, and only the batch may be left open. Fix it with "
                "python -m onnxruntime.tools.make_dynamic_shape_fixed"
            )
        self._builder.has_open_batch |= min(shape, default=0) < 0
        shape = tuple(1 if size < 0 else size for size in shape)
        tensor = self._builder.tensor(name, shape, dtype, self._encoding_ahead(name, dtype))
        self._builder.values[name] = Value.of(tensor)
        return tensor

    def _encoding_ahead(self, name: str, dtype: np.dtype[Any]) -> Affine | None:
        """What an input's integers mean to the first node that reads them as codes, perhaps after moves."""
        waiting, seen = deque([name] if dtype.kind in "iu" else []), {name}
        while waiting:
            current = waiting.popleft()
            for op in self._wiring.consumers[current]:
                for use in (use for use in op.operand_uses() if use.codes == current):
                    try:
                        encoding = self._builder.encoding(use, dtype)
                    except (Unsupported, QuantkitError):  # that node says so itself when its turn comes
                        return None
                    return encoding if encoding.dtype == dtype and encoding.axis is None else None
                if op.label in _MOVES and (op.label == "Concat" or op.inputs[0] == current):
                    waiting += [each for each in op.outputs if each not in seen]
                    seen.update(op.outputs)
        return None

    def _output(self, name: str) -> Tensor:
        """A tensor with the name, layout and type that the model declares."""
        builder = self._builder
        if name not in builder.values:
            raise FileFormatError(f"the file is damaged: nothing gives its output {name!r}")
        value = builder.values[name]
        if name in self._unknown:
            return value.tensor
        if value.dequantized:
            codes = Value(builder.arranged(value), in_order(value.rank), dequantized=True)
            source = self._wiring.producers[name]
            return builder.as_floats(codes, name, source if source.label == DEQUANTIZE else None).tensor
        tensor = builder.arranged(value, name=name)
        if tensor.name == name and tensor.declared_axes is None:
            return tensor
        return builder.reshaped(Value(tensor, in_order(value.rank)), value.shape, name).tensor

    def _lower(self, op: Op) -> None:
        builder = self._builder
        if not op.outputs or not op.outputs[0]:
            raise FileFormatError(f"the file is damaged: {op} has no output")
        absorbed = set(builder.absorbed)
        try:
            if unknown := self._unknown.intersection(op.inputs):
                if op.type not in _RULES and op.label not in folding.FOLDS:
                    raise Unsupported
                # The model cannot run, and all that is left to do is to list the other reasons.
                builder.values |= dict.fromkeys(op.outputs, builder.values[min(unknown)])
                self._unknown.update(filter(None, op.outputs))
            elif op.label == "Constant":
                folding.constant(builder, op, self._folder)
            elif op.label in folding.FOLDS and all(map(builder.is_constant, filter(None, op.inputs))):
                folding.fold(builder, op)
            elif op.type in _RULES:
                _RULES[op.type](builder, op)
            else:
                raise Unsupported
        except Unsupported as reason:
            builder.absorbed = absorbed
            self._keep_as_custom(op, f"{op.label} {reason}".strip())
        except _INCONSISTENT as error:
            raise FileFormatError(f"{op} is damaged or inconsistent: ", error) from None

    def _keep_as_custom(self, op: Op, label: str) -> None:
        builder = self._builder
        inputs = tuple(builder.value(name).tensor if name else None for name in op.inputs)
        outputs = []
        for name in filter(None, op.outputs):
            shape, dtype = self._inferred.get(name, (None, None))
            if shape is None or dtype is None or min(shape, default=0) < 0:
                shape, dtype = (), FLOAT
                self._unknown.add(name)
            outputs.append(builder.tensor(name, shape, dtype))
            builder.values[name] = Value.of(outputs[-1])
        builder.nodes.append(Node("CUSTOM", inputs, tuple(outputs), {}, op.index, label))

    @cached_property
    def _inferred(self) -> dict[str, tuple[tuple[int, ...] | None, np.dtype[Any] | None]]:
        """The shapes and types that the onnx package works out, for what unsupported operators give."""
        for declared in self._model.graph.input:
            for batch in declared.type.tensor_type.shape.dim[:1]:
                batch.dim_value = max(batch.dim_value, 1)
        try:
            graph = onnx.shape_inference.infer_shapes(self._model).graph
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError):
            graph = self._model.graph
        return {
            text(each.name): (declared_shape(each), numeric_type(each.type.tensor_type.elem_type))
            for each in (*graph.value_info, *graph.output)
        }
