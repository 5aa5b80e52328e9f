"""The delegate's predicates on tensors, and the rules by which it refuses an operator."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

import numpy as np

from quantkit.errors import InvalidTypeError, InvalidValueError
from quantkit.models.model import Model, Operator, TensorInfo

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

_FLOAT = ("float32",)
_QUANTIZED = ("uint8", "int8")


def is_float(dtype: DTypeLike) -> bool:
    """Whether `dtype`, a name or a NumPy type, is float32, the only float that the delegate takes.

    >>> is_float("float32"), is_float("float16")
    (True, False)
    """
    return _type_name(dtype) in _FLOAT


def is_quantized(dtype: DTypeLike) -> bool:
    """Whether `dtype`, a name or a NumPy type, is uint8 or int8.

    >>> is_quantized("int8"), is_quantized("int16")
    (True, False)
    """
    return _type_name(dtype) in _QUANTIZED


def is_float_or_uint8(dtype: DTypeLike) -> bool:
    """Whether `dtype`, a name or a NumPy type, is float32 or uint8.

    >>> is_float_or_uint8("uint8"), is_float_or_uint8("int8")
    (True, False)
    """
    return _type_name(dtype) in (*_FLOAT, "uint8")


def is_int64(dtype: DTypeLike) -> bool:
    """Whether `dtype`, a name or a NumPy type, is int64.

    >>> is_int64("int64"), is_int64("int32")
    (True, False)
    """
    return _type_name(dtype) == "int64"


def has_zeroes(shape: Iterable[int]) -> bool:
    """Whether a dimension of `shape` is 0.

    >>> has_zeroes((1, 0, 3))
    True
    """
    return 0 in shape


def is_constant(tensor: TensorInfo) -> bool:
    """Whether the values of `tensor` are read from the model file, and not computed.

    >>> is_constant(qk.read_model("model.tflite").find("weights_0"))
    True
    """
    return tensor.constant


def _type_name(dtype: DTypeLike) -> str:
    try:
        return dtype if isinstance(dtype, str) else np.dtype(dtype).name
    except TypeError:
        raise InvalidTypeError(f"{dtype!r} is not an element type, such as 'uint8'") from None


class Verdict(NamedTuple):
    """`passed` means that the rules here found nothing; the delegate and the device have more."""

    operator: Operator
    status: Literal["passed", "refused", "unchecked"]
    reasons: tuple[str, ...] = ()


def check_operators(model: Model) -> list[Verdict]:
    """A verdict on each operator of a TFLite `model`, as `read_model` gives it.

    >>> verdict = check_operators(qk.read_model("model.tflite"))[0]
    >>> verdict.operator.name, verdict.status
    ('CONV_2D', 'passed')
    """
    if model.format != "tflite":
        raise InvalidValueError(f"Neuron's rules are for .tflite models, and this one is {model.format}")
    return [_verdict(operator) for operator in model.operators]


def _verdict(operator: Operator) -> Verdict:
    if operator.custom or operator.name not in _RULES:
        return Verdict(operator, "unchecked")
    reasons = [reason for rule in _RULES[operator.name] for reason in rule(operator)]
    if not (operator.inputs and operator.inputs[0] and operator.outputs and operator.outputs[0]):
        reasons.append("it lacks its first input or its output")
    return Verdict(operator, "refused" if reasons else "passed", tuple(reasons))


# A rule gives its reasons for refusing an operator. Slices let it pass over a tensor that is absent.
_Rule: TypeAlias = Callable[[Operator], Iterator[str]]


def _present(tensors: Iterable[TensorInfo | None]) -> list[TensorInfo]:
    return [tensor for tensor in tensors if tensor is not None]


def _typed(side: Literal["input", "output"], *types: str) -> _Rule:
    def rule(operator: Operator) -> Iterator[str]:
        for tensor in _present((operator.inputs if side == "input" else operator.outputs)[:1]):
            if tensor.dtype not in types:
                yield f"its {side} is {tensor.dtype}, not {' or '.join(types)}"

    return rule


def _not_int64(role: str, index: int) -> _Rule:
    def rule(operator: Operator) -> Iterator[str]:
        if any(is_int64(tensor.dtype) for tensor in _present(operator.inputs[index : index + 1])):
            yield f"its {role} is int64"

    return rule


def _constant(role: str, index: int) -> _Rule:
    def rule(operator: Operator) -> Iterator[str]:
        if not all(map(is_constant, _present(operator.inputs[index : index + 1]))):
            yield f"its {role} is computed, not a constant"

    return rule


def _version_at_most(limit: int) -> _Rule:
    def rule(operator: Operator) -> Iterator[str]:
        if operator.version > limit:
            yield f"its version is {operator.version}, above {limit}"

    return rule


def _rank_at_most_4(operator: Operator) -> Iterator[str]:
    rank = max((len(tensor.shape or ()) for tensor in _present(operator.inputs)), default=0)
    if rank > 4:
        yield f"an input has rank {rank}, above 4"


def _not_empty(operator: Operator) -> Iterator[str]:
    if any(has_zeroes(tensor.shape or ()) for tensor in _present(operator.inputs[:1])):
        yield "its input has no elements"


def _scale(tensor: TensorInfo) -> np.float32:
    """TFLite's single scale, which is 0 for a tensor with none or with one a channel."""
    return np.float32(tensor.scale if isinstance(tensor.scale, float) else 0)


def _restricted_scales(operator: Operator) -> Iterator[str]:
    tensors = _present(operator.inputs[:2] + operator.outputs[:1])
    if len(tensors) == 3 and tensors[0].dtype == "uint8":
        source, weights, output = map(_scale, tensors)
        with np.errstate(all="ignore"):
            product = source * weights
        if not product < output:
            yield f"input scale x filter scale is {product!s}, not below the output scale {output!s}"


def _positive_scales(operator: Operator) -> Iterator[str]:
    for side, tensors in (("input", operator.inputs), ("output", operator.outputs)):
        for tensor in _present(tensors[:1]):
            if tensor.dtype in (*_QUANTIZED, "int16") and not _scale(tensor) > 0:
                yield f"its {side} has no single positive scale"


_float_or_quantized = _typed("input", *_FLOAT, *_QUANTIZED)

_RULES: dict[str, tuple[_Rule, ...]] = {
    **dict.fromkeys(("ADD", "MUL"), (_float_or_quantized, _version_at_most(2))),
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D", "MEAN"), (_float_or_quantized,)),
    **dict.fromkeys(("RELU", "RELU6", "RELU_N1_TO_1", "HARD_SWISH"), (_float_or_quantized,)),
    **dict.fromkeys(("LOGISTIC", "TANH", "SPACE_TO_DEPTH"), (_float_or_quantized,)),
    **dict.fromkeys(("PAD", "PADV2"), (_float_or_quantized, _not_empty)),
    "CONV_2D": (_restricted_scales,),
    "DEPTHWISE_CONV_2D": (_float_or_quantized, _restricted_scales),
    "FULLY_CONNECTED": (_not_int64("bias", 2), _restricted_scales),
    "QUANTIZE": (
        _typed("input", *_FLOAT, *_QUANTIZED, "int16"),
        _typed("output", *_QUANTIZED, "int16"),
        _positive_scales,
    ),
    "RESHAPE": (_typed("input", *_FLOAT, *_QUANTIZED, "int32"), _constant("shape", 1)),
    "RESIZE_BILINEAR": (_constant("size", 1),),
    "REVERSE_V2": (_not_int64("input", 0),),
    "SOFTMAX": (_float_or_quantized, _typed("output", *_FLOAT)),
    "SPLIT": (_constant("axis", 0),),
    "SUB": (_version_at_most(3), _rank_at_most_4),
    "TOPK_V2": (_constant("k", 1),),
    "TRANSPOSE": (_constant("permutation", 1),),
}
