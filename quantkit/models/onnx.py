"""ONNX models: the main graph's tensors, with the parameters that its quantizing nodes give them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from quantkit.arrays import MAX_RANK
from quantkit.errors import FileFormatError, import_extra
from quantkit.models.model import Model, TensorInfo, with_affine, without_parameters

if TYPE_CHECKING:
    from pathlib import Path

    from quantkit.models import Contents

onnx = import_extra("onnx", extra="onnx", purpose="reading an ONNX model")

_QUANTIZE, _DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
# These take two (codes, scale, zero point) triples, then the output's scale and zero point.
# The value is the channel axis of the second operand.
_INTEGER_OPERATORS = {"QLinearConv": 0, "QLinearMatMul": -1, "QLinearAdd": None, "QLinearMul": None}
_MAX_ALIASES = 16
_MAX_PARAMETERS = 2**24  # counted at each use, since any number of nodes may share one long list


class _Use(NamedTuple):
    """The names of a tensor of codes and of its parameters, as one node has them."""

    codes: str
    scale: str
    zero_point: str
    axis: int | None
    blocked: bool = False


def read(data: Contents, folder: Path) -> Model:
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

    try:
        model = onnx.load_model_from_string(data[:])
    except DecodeError:
        raise FileFormatError("the file is truncated, damaged or not ONNX; copy or export it again") from None
    # Protobuf accepts a file cut between two fields. The operator sets come after the graph.
    if not (model.graph.output and model.opset_import):
        raise FileFormatError(
            "the file is truncated, damaged or not ONNX: it lists no output or no operator set"
        )
    graph = _Graph(model.graph, folder)
    inputs = [graph.input(name) for name in _names(each.name for each in model.graph.input)]
    outputs = [graph.output(name) for name in _names(each.name for each in model.graph.output)]
    tensors = graph.tensors | {tensor.name: tensor for tensor in inputs + outputs}
    inputs = [tensor for tensor in inputs if not tensor.constant]  # older exporters list weights as inputs
    return Model("onnx", "", tuple(inputs), tuple(outputs), tuple(tensors.values()), model.ir_version)


class _Graph:
    def __init__(self, graph: Any, folder: Path) -> None:
        self._folder = folder
        self._parameter_count = 0
        self._initializers = {_text(each.name): each for each in graph.initializer}
        self._producers = {name: node for node in graph.node for name in _names(node.output)}
        self._consumers = defaultdict(list)
        for node in graph.node:
            for name in _names(node.input):
                self._consumers[name].append(node)
        declared = [_declared(value) for value in (*graph.input, *graph.value_info, *graph.output)]
        self.tensors = {tensor.name: tensor for tensor in declared}
        self.tensors |= {name: _constant(name, each) for name, each in self._initializers.items()}
        for node in graph.node:
            self._add_node(node)

    def input(self, name: str) -> TensorInfo:
        """A float input that is only ever quantized, always alike, is described by its codes."""
        nodes = [node for node in self._consumers[name] if node.op_type != "Shape"]
        if not nodes or any(node.op_type != _QUANTIZE or _text(node.input[0]) != name for node in nodes):
            return self.tensors[name]
        choices = {self._as_codes(name, node) for node in nodes}
        return choices.pop() if len(choices) == 1 else self.tensors[name]

    def output(self, name: str) -> TensorInfo:
        """A float output that was just dequantized is described by its codes."""
        node = self._producers.get(name)
        return self._as_codes(name, node) if node and node.op_type == _DEQUANTIZE else self.tensors[name]

    def _as_codes(self, name: str, node: Any) -> TensorInfo:
        real = self.tensors[name]
        (use,) = _uses(node)
        codes = TensorInfo(name, real.shape, self.tensors[use.codes].dtype, constant=real.constant)
        return self._quantized(replace(codes, float_dtype=real.dtype), use)

    def _add_node(self, node: Any) -> None:
        outputs = [name for name in _names(node.output) if name]
        for name in outputs:
            if node.op_type == "Constant" and (value := _attribute(node, "value")):
                self.tensors[name] = _constant(name, value.t)
            self.tensors.setdefault(name, TensorInfo(name, None, "unknown"))
        uses = list(_uses(node))
        for use in uses:
            self.tensors.setdefault(use.codes, TensorInfo(use.codes, None, "unknown"))
        if node.op_type in (_QUANTIZE, _DEQUANTIZE):
            self._describe_result(node, outputs[0])
        for use in uses:
            if self.tensors[use.codes].quantization == "none":  # the node that makes the codes comes first
                self.tensors[use.codes] = self._quantized(self.tensors[use.codes], use)

    def _describe_result(self, node: Any, name: str) -> None:
        """Exporters seldom declare inner tensors, but these nodes keep the shape and fix the type."""
        result = self.tensors[name]
        source, scale, zero_point = (self.tensors.get(each) for each in [*_names(node.input), ""][:3])
        if source is not None:
            shape = source.shape if result.shape is None else result.shape
            result = replace(result, shape=shape, constant=source.constant)
        if result.dtype == "unknown":
            if code := _integer(node, "output_dtype", 0):
                result = replace(result, dtype=_type_name(code))
            elif node.op_type == _DEQUANTIZE and scale is not None:
                result = replace(result, dtype=scale.dtype)
            elif node.op_type == _QUANTIZE:
                result = replace(result, dtype="uint8" if zero_point is None else zero_point.dtype)
        self.tensors[name] = result

    def _quantized(self, tensor: TensorInfo, use: _Use) -> TensorInfo:
        if use.blocked:
            return without_parameters(tensor, "it is quantized in blocks")
        scales = self._values(use.scale)
        zero_points = self._values(use.zero_point) if use.zero_point else np.zeros(1)
        if use.zero_point and zero_points is not None:
            tensor = replace(tensor, dtype=zero_points.dtype.name)
        if scales is None or zero_points is None:
            return without_parameters(tensor, "the model computes its parameters at run time")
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
        node = self._producers.get(name)
        if node is None or depth > _MAX_ALIASES:
            return None
        if node.op_type == "Constant":
            if value := _attribute(node, "value"):
                return self._array(name, value.t)
            if value := _attribute(node, "value_float") or _attribute(node, "value_floats"):
                return np.array(value.floats or value.f, np.float32)
        if node.op_type in ("Identity", "Cast") and node.input:
            values = self._values(_text(node.input[0]), depth + 1)
            if values is None or node.op_type == "Identity":
                return values
            if (dtype := _numeric_type(_integer(node, "to", 0))) is not None:
                with np.errstate(all="ignore"):
                    return values.astype(np.float64).astype(dtype)
        return None

    def _array(self, name: str, tensor: Any) -> np.ndarray:
        if _numeric_type(tensor.data_type) is None:
            raise FileFormatError(f"the file is damaged: the parameter {name!r} does not hold real numbers")
        try:
            values = onnx.numpy_helper.to_array(tensor, str(self._folder))
        except (ValueError, TypeError, IndexError, OSError, onnx.checker.ValidationError) as error:
            raise FileFormatError(f"the parameter {name!r} cannot be read: {error}") from None
        self._parameter_count += values.size
        if self._parameter_count > _MAX_PARAMETERS:
            raise FileFormatError(f"its nodes use more than {_MAX_PARAMETERS:,} scales and zero points")
        return values


def _uses(node: Any) -> Iterator[_Use]:
    if node.op_type not in (_QUANTIZE, _DEQUANTIZE, *_INTEGER_OPERATORS):
        return
    if len(node.input) < 2 or not node.output or not all((*node.input[:2], node.output[0])):
        raise FileFormatError(f"the file is damaged: a {node.op_type} node lacks an input or its output")
    inputs, output = [*_names(node.input), *[""] * 6], _text(node.output[0])
    if node.op_type in _INTEGER_OPERATORS:
        yield _Use(inputs[0], inputs[1], inputs[2], None)
        yield _Use(inputs[3], inputs[4], inputs[5], _INTEGER_OPERATORS[node.op_type])
        yield _Use(output, inputs[6], inputs[7], None)
    else:
        codes = output if node.op_type == _QUANTIZE else inputs[0]
        yield _Use(
            codes, inputs[1], inputs[2], _integer(node, "axis", 1), _integer(node, "block_size", 0) > 0
        )


def _declared(value: Any) -> TensorInfo:
    declared = value.type.tensor_type
    sizes = [each.dim_value if each.HasField("dim_value") else -1 for each in declared.shape.dim]
    shape = _shape(sizes) if declared.HasField("shape") else None
    return TensorInfo(_text(value.name), shape, _type_name(declared.elem_type))


def _constant(name: str, tensor: Any) -> TensorInfo:
    return TensorInfo(name, _shape(list(tensor.dims)), _type_name(tensor.data_type), constant=True)


def _shape(sizes: list[int]) -> tuple[int, ...]:
    if len(sizes) > MAX_RANK:
        raise FileFormatError(f"the file is damaged: a tensor has more than {MAX_RANK} dimensions")
    return tuple(sizes)


def _numeric_type(code: int) -> np.dtype[Any] | None:
    if code not in onnx.helper.get_all_tensor_dtypes():
        return None
    dtype = onnx.helper.tensor_dtype_to_np_dtype(code)
    return None if dtype.kind in "Oc" else dtype


def _type_name(code: int) -> str:
    if code not in onnx.helper.get_all_tensor_dtypes():
        return "unknown"
    return "string" if code == onnx.TensorProto.STRING else onnx.helper.tensor_dtype_to_np_dtype(code).name


def _attribute(node: Any, name: str) -> Any:
    return next((each for each in node.attribute if each.name == name), None)


def _integer(node: Any, name: str, default: int) -> int:
    attribute = _attribute(node, name)
    return default if attribute is None else attribute.i


def _names(names: Iterable[str | bytes]) -> list[str]:
    return [_text(name) for name in names]


def _text(name: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="replace")
