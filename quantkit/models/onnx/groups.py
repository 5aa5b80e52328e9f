"""Groups of DequantizeLinear, an operator and QuantizeLinear, and which of them ONNX Runtime fuses.

A fused group runs on integers. Any other is dequantized, computed in float32 and quantized again, which
now and then gives another code. docs/onnx.md states the rules, which are those of x86.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from quantkit.element_types import code_range
from quantkit.encodings import Affine
from quantkit.errors import InvalidValueError
from quantkit.models.onnx.builder import FLOAT, Builder, Result, Unsupported, Value
from quantkit.models.onnx.nodes import DEQUANTIZE, QUANTIZE, Op
from quantkit.models.onnx.protobuf import numeric_type, onnx
from quantkit.ops.fused_activation import ACTIVATIONS

# ONNX Runtime copies a DequantizeLinear forward over these, and a QuantizeLinear backward.
_SEEN_THROUGH = {"MaxPool", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Slice"}
_HAVE_ACTIVATIONS = {"Conv", "ConvTranspose", "Gemm", "MatMul", "Add", "Sub", "Mul"}
_FUSED_WITH_ONE_TYPE = {"Add", "Mul", "AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax"}
_BYTES = ("int8", "uint8")
_EPSILON = np.finfo(np.float32).eps


class Group(NamedTuple):
    """An operator with what it reads and writes."""

    op: Op
    operands: list[Value]
    result: Result
    #: Whether ONNX Runtime computes it on real values.
    in_float: bool
    #: Whether it computes on int8 codes as uint8, which moves a zero point that is added in float32.
    as_uint8: bool = False

    @property
    def attributes(self) -> dict[str, Any]:
        activation = {"activation": self.result.activation} if self.op.type in _HAVE_ACTIVATIONS else {}
        flags = {"in_float": self.in_float, "as_uint8": self.as_uint8}
        return activation | {name: True for name, is_set in flags.items() if is_set}


def group(builder: Builder, op: Op, operand_count: int = 1) -> Group:
    """The group around an operator that does arithmetic on its first inputs."""
    if op.integer_form:
        operands = [builder.dequantized(op, use) for use in op.operand_uses()]
        use = op.output_use()
        encoding = use and builder.encoding(use, operands[0].tensor.dtype)
        return Group(
            op, operands, Result(op.outputs[0], encoding.dtype if encoding else FLOAT, encoding), False
        )
    operands = [builder.value(op.input(position)) for position in range(operand_count)]
    if odd := [each.tensor.dtype for each in operands if not each.dequantized and each.tensor.dtype != FLOAT]:
        raise Unsupported(f"of {odd[0]}")
    result, result_type = _result(builder, op)
    types = [_operand_type(builder, name) for name in op.inputs[:operand_count]]
    is_fused, dtypes = (
        _is_fused(op, types, result_type),
        [result.dtype, *(each.tensor.dtype for each in operands)],
    )
    as_uint8 = (
        is_fused and op.type in ("Add", "Mul", "AveragePool") and result_type == "uint8" and np.int8 in dtypes
    )
    return Group(op, operands, result, not is_fused, as_uint8)


def quantizer_encoding(builder: Builder, op: Op) -> Affine:
    """What a QuantizeLinear gives."""
    use = op.output_use()
    assert use is not None
    return builder.encoding(
        use, np.dtype(numeric_type(op.integer("output_dtype", 0) or onnx.TensorProto.UINT8))
    )


def next_quantizer(builder: Builder, name: str) -> tuple[Op, Affine] | None:
    """The QuantizeLinear that alone reads a tensor, if it has one constant scale."""
    op = builder.wiring.only_consumer(name)
    if op is None or op.label != QUANTIZE or not all(map(builder.is_constant, filter(None, op.inputs[1:]))):
        return None
    try:
        encoding = quantizer_encoding(builder, op)
    except (Unsupported, InvalidValueError):  # it says so itself when its turn comes
        return None
    return (op, encoding) if encoding.axis is None else None


def clip_limits(builder: Builder, op: Op) -> tuple[float, float]:
    """The lowest and highest value that a Relu or Clip lets through."""
    if op.label == "Relu":
        return ACTIVATIONS["relu"]
    low, high = (
        float(builder.constant(name).item() if name else op.attributes.get(attribute, default))
        for name, attribute, default in ((op.input(1), "min", -math.inf), (op.input(2), "max", math.inf))
    )
    largest = float(np.finfo(np.float32).max)
    return (-math.inf if low <= -largest else low), (math.inf if high >= largest else high)


def activation_name(limits: tuple[float, float]) -> str | None:
    return next((name for name, known in ACTIVATIONS.items() if known == limits), None)


def _result(builder: Builder, op: Op) -> tuple[Result, str | None]:
    """What `op` is to write, and the type that ONNX Runtime quantizes that to at once, if it does."""
    name, wiring = op.outputs[0], builder.wiring
    clip = wiring.only_consumer(name)
    if (
        clip
        and clip.label in ("Relu", "Clip")
        and all(map(builder.is_constant, filter(None, clip.inputs[1:])))
    ):
        limits, found = clip_limits(builder, clip), next_quantizer(builder, clip.outputs[0])
        activation = activation_name(limits) if op.type in _HAVE_ACTIVATIONS else None
        is_dropped = found is not None and _is_needless(limits, *found)
        if found and (is_dropped or activation):
            quantizer, encoding = found
            builder.absorbed |= {clip, quantizer}
            result = Result(quantizer.outputs[0], encoding.dtype, encoding, activation=activation or "none")
            return result, _codes_type(
                builder, quantizer.outputs[0]
            ) or encoding.dtype.name if is_dropped else None
    if found := next_quantizer(builder, name):
        quantizer, encoding = found
        builder.absorbed.add(quantizer)
        codes = quantizer.outputs[0]
        return Result(codes, encoding.dtype, encoding), _codes_type(builder, codes) or encoding.dtype.name
    later = name
    while (move := wiring.only_consumer(later)) and move.label in _SEEN_THROUGH:
        later = move.outputs[0]
        if found := next_quantizer(builder, later):
            quantizer, encoding = found
            result = Result(name, encoding.dtype, encoding, dequantized=True)
            return result, _as_a_pair(encoding.dtype.name, quantizer)
    return Result(name), None


def _is_needless(limits: tuple[float, float], quantizer: Op, encoding: Affine) -> bool:
    """Whether ONNX Runtime drops a Relu or Clip, because the quantizer's range lies within its limits."""
    steps = np.subtract(code_range(encoding.dtype), encoding.zero_point).astype(FLOAT)
    (lowest, highest), (low, high) = np.array(encoding.scale, FLOAT) * steps, np.array(limits, FLOAT)
    return bool(quantizer.input(2) and low - lowest <= _EPSILON and highest - high <= _EPSILON)


def _as_a_pair(dtype: str, op: Op) -> str:
    """ONNX Runtime turns int8 into uint8 between a QuantizeLinear and the one DequantizeLinear after it."""
    return "uint8" if dtype == "int8" and op.input(2) else dtype


def _readers(builder: Builder, name: str) -> int:
    """How many DequantizeLinear nodes ONNX Runtime has for a tensor: it gives each reader its own."""
    users = [op for op in builder.wiring.consumers[name] if not _is_folded_shape(builder, op)]
    return len(users) + (name in builder.wiring.outputs)


def _is_folded_shape(builder: Builder, op: Op) -> bool:
    """ONNX Runtime drops a Shape if the batch is fixed, or if it only passes sizes on to a Reshape."""
    users = [op]
    for label in "Shape", "Gather", "Unsqueeze", "Concat", "Reshape":
        if any(user.label != label for user in users):
            return op.label == "Shape" and not builder.has_open_batch
        users = list(
            {each for user in users for name in user.outputs for each in builder.wiring.consumers[name]}
        )
    return True


def _codes_type(builder: Builder, name: str) -> str | None:
    """The type that ONNX Runtime gives these codes, if they lie within such a pair."""
    quantizer, reader = builder.wiring.producers.get(name), builder.wiring.only_consumer(name)
    if not (quantizer and quantizer.label == QUANTIZE and reader and reader.label == DEQUANTIZE):
        return None
    if _readers(builder, reader.outputs[0]) != 1 or builder.is_constant(name):
        return None
    if not (builder.is_constant(quantizer.input(2)) and builder.is_constant(reader.input(2))):
        return None
    before, after = builder.constant(quantizer.input(2)), builder.constant(reader.input(2))
    is_pair = before.size == after.size == 1 and before.item() == after.item()
    return _as_a_pair(before.dtype.name, quantizer) if is_pair else None


def _operand_type(builder: Builder, name: str) -> str | None:
    """The type of the codes that ONNX Runtime dequantizes right before an operator reads `name`."""
    value, source = builder.value(name), builder.wiring.producers.get(name)
    if not value.dequantized or source is None:
        return None
    if source.label == DEQUANTIZE:
        return _codes_type(builder, source.inputs[0]) or value.tensor.dtype.name
    while source and source.label in _SEEN_THROUGH:
        source = builder.wiring.producers.get(source.inputs[0])
    if source is None or source.label != DEQUANTIZE:
        return None
    is_pair = _readers(builder, name) == 1 and not value.tensor.is_constant
    return _as_a_pair(value.tensor.dtype.name, source) if is_pair else value.tensor.dtype.name


def _is_fused(op: Op, operands: list[str | None], result: str | None) -> bool:
    if not all(each in _BYTES for each in operands):
        return False
    first = operands[0]
    if op.type == "Conv":
        return first == result == "uint8"
    if op.type == "MatMul":
        return first == "uint8" and result in (first, None)
    if op.type == "Gemm":
        return first in ("uint8", operands[1]) and result in (first, None)
    return op.type in _FUSED_WITH_ONE_TYPE and all(each == result for each in operands)
