"""What in a model's stored parameters will go wrong on the device."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from quantkit.element_types import code_range
from quantkit.encodings import MAX_POSITION
from quantkit.errors import InvalidValueError, QuantkitError, QuantkitWarning
from quantkit.models.model import NO_POSITION, NO_SCALE, NO_ZERO_POINT, Model, Operator, TensorInfo

if TYPE_CHECKING:
    from quantkit.graph import Graph, Node
    from quantkit.models.source import ModelSource
    from quantkit.ops import AddPlan, MulPlan

_FLOAT32_MAX = float(np.finfo(np.float32).max)
# TensorFlow's converter widens an empty range to at most 1e-6 on each side of zero.
_PLACEHOLDER_SPAN = 2.1e-6
_INT16_ZERO_POINT = "LiteRT refuses int16 with a zero point other than 0"
#: Which of an operator's inputs are its data, weights and bias.
_WITH_BIAS = {
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"), (0, 1, 2)),
    "TRANSPOSE_CONV": (2, 1, 3),
}
_CUT_OFF_BIAS = 2**31 - 128  # the largest float32 that an int32 holds
_ARITHMETIC = ("ADD", "SUB", "MUL")


class Problem(NamedTuple):
    """`kind` is scale, zero-point, position, channels, blocks, uncalibrated, operator or bias."""

    kind: str
    subject: TensorInfo | Operator | Node
    detail: str

    def __str__(self) -> str:
        subject = self.subject
        return f"{f'tensor {subject.name!r}' if isinstance(subject, TensorInfo) else subject}: {self.detail}"


def find_problems(model: Model, source: ModelSource | None = None) -> list[Problem]:
    """The problems of every tensor of `model`, then those of every operator.

    Given the `source` that the model was read from, its biases are checked too.

    >>> bad = TensorInfo("x", (1,), "uint8", quantization="affine", scale=0.5, zero_point=-3)
    >>> print(*find_problems(Model("tflite", "example", (), (), (bad,))))
    tensor 'x': the zero point is -3, but uint8 holds 0 to 255
    """
    problems = [
        Problem(kind, tensor, detail) for tensor in model.tensors for kind, detail in _of_tensor(tensor)
    ]
    reported = {id(problem.subject) for problem in problems if problem.kind != "uncalibrated"}
    for operator in model.operators:
        if not any(id(tensor) in reported for tensor in operator.inputs + operator.outputs):
            problems += [Problem("operator", operator, detail) for detail in _of_operator(operator)]
    if source is not None and any(tensor.constant and tensor.dtype == "int32" for tensor in model.tensors):
        problems += _of_weights(source)
    return problems


def _of_weights(source: ModelSource) -> list[Problem]:
    from quantkit.models import read_graph

    try:
        with warnings.catch_warnings(action="ignore", category=QuantkitWarning):
            return list(_bias_problems(read_graph(source)))
    except QuantkitError:  # a model that gives no graph can still be described
        return []


def overflowing_biases(graph: Graph) -> list[str]:
    """A line for each operator of `graph` whose int32 bias was cut off, or lets some input wrap its sum.

    A bias is stored in steps of input scale * weight scale. A dead channel has tiny weights, and so a tiny
    scale, which makes an ordinary bias enormous.

    >>> from quantkit.models import read_graph
    >>> overflowing_biases(read_graph("model.tflite"))
    []
    """
    return list(map(str, _bias_problems(graph)))


def _bias_problems(graph: Graph) -> Iterator[Problem]:
    for node in graph.nodes:
        if node.operator not in _WITH_BIAS:
            continue
        x, weights, bias = map(node.optional_input, _WITH_BIAS[node.operator])
        if not (x and x.encoding and weights and weights.encoding and bias and bias.dtype == np.int32):
            continue
        axis = 3 if node.operator == "DEPTHWISE_CONV_2D" else 0
        if not (
            weights.is_constant and bias.is_constant and weights.shape[axis : axis + 1] == bias.shape != ()
        ):
            continue
        biases = bias.values.astype(np.int64)
        bad = abs(biases) >= _CUT_OFF_BIAS
        # Only a bias this large is the cause of an overflow, so other channels' weights stay unread.
        for channel in np.flatnonzero(abs(biases) > 2**30):
            zero_point = np.resize(weights.encoding.zero_point, biases.size)[channel]
            factors = weights.values.take(channel, axis).astype(np.int64).ravel() - zero_point
            products = np.outer(np.subtract(code_range(x.dtype), np.ravel(x.encoding.zero_point)[0]), factors)
            lowest, highest = products.min(axis=0).sum(), products.max(axis=0).sum()
            bad[channel] |= biases[channel] + lowest < -(2**31) or biases[channel] + highest >= 2**31
        if bad.any():
            scale = np.resize(weights.encoding.scale, biases.size)[bad.argmax()]
            yield Problem(
                "bias",
                node,
                f"the bias is {_first(biases, bad)}, so its int32 sum can overflow; the weights' scale "
                f"there is only {scale:.2g}, as in a dead channel: quantize with a larger one",
            )


def is_quantized_arithmetic(operator: Operator) -> bool:
    """Whether this is an ADD, SUB or MUL of quantized codes."""
    output = operator.outputs[0] if operator.outputs else None
    if operator.custom or operator.name not in _ARITHMETIC or output is None:
        return False
    return output.dtype in ("int8", "uint8") or (output.dtype == "int16" and output.quantization != "none")


def operator_plan(operator: Operator) -> AddPlan | MulPlan:
    """TFLite's multipliers and shifts for a quantized ADD, SUB or MUL. Calling the plan runs the operator.

    `operator` is one of a TFLite model's `operators`.

    >>> add = next(each for each in qk.read_model("model.tflite").operators if each.name == "ADD")
    >>> operator_plan(add).left_shift
    20
    """
    from quantkit.ops.functions import prepare_binary

    if not is_quantized_arithmetic(operator):
        raise InvalidValueError(f"{operator} is not a quantized ADD, SUB or MUL")
    tensors = [tensor for tensor in operator.inputs + operator.outputs if tensor is not None]
    if len(operator.inputs) != 2 or len(tensors) != 3:
        raise InvalidValueError("it does not have two inputs and one output")
    for tensor in tensors:
        if tensor.quantization == "none":
            raise InvalidValueError(_unscaled(tensor))
    encodings = [tensor.encoding for tensor in tensors]
    return prepare_binary(operator.name, *encodings, operator.activation, "tflite", "double")


def _of_operator(operator: Operator) -> Iterator[str]:
    tensors = [tensor for tensor in operator.inputs + operator.outputs if tensor is not None]
    if operator.name == "MUL" and [tensor.dtype for tensor in tensors] == ["int16", "int16", "int8"]:
        # The one mix of types that LiteRT multiplies.
        if tensors[0].zero_point or tensors[1].zero_point:
            yield _INT16_ZERO_POINT
    elif is_quantized_arithmetic(operator):
        try:
            operator_plan(operator)
        except QuantkitError as error:
            yield str(error)
        else:
            if any(tensor.dtype == "int16" and tensor.zero_point for tensor in tensors):
                yield _INT16_ZERO_POINT
    elif not operator.custom and operator.name != "CAST":
        scaled = {tensor.dtype for tensor in tensors if tensor.scale is not None} & {"int8", "uint8"}
        yield from (
            _unscaled(each) for each in tensors if each.dtype in scaled and each.quantization == "none"
        )


def _unscaled(tensor: TensorInfo) -> str:
    return f"tensor {tensor.name!r} was never given a scale, so the runtime takes 0"


def _of_tensor(tensor: TensorInfo) -> Iterator[tuple[str, str]]:
    if tensor.blocks is not None:
        try:
            _ = tensor.encoding
        except InvalidValueError as error:
            yield "blocks", str(error).partition("has no usable encoding: ")[2]
        return
    integer = re.fullmatch(r"(u?)int(\d+)", tensor.dtype)
    is_quantized = tensor.quantization != "none" or tensor.missing_parameters
    if not (is_quantized and (integer or tensor.dtype == "unknown")):
        return
    if tensor.missing_parameters == NO_ZERO_POINT:
        yield "zero-point", NO_ZERO_POINT
    if tensor.missing_parameters in (NO_SCALE, NO_POSITION) and not tensor.constant:  # biases are often empty
        yield "uncalibrated", f"{tensor.missing_parameters}: it was never calibrated"
    if tensor.position is not None and abs(tensor.position) > MAX_POSITION:
        yield "position", f"the fixed-point position {tensor.position} overflows the device's 32-bit shift"
    with np.errstate(over="ignore"):
        scales = np.array(() if tensor.scale is None else tensor.scale, np.float32, ndmin=1)
    zero_points = np.array(() if tensor.zero_point is None else tensor.zero_point, np.int64, ndmin=1)
    if (bad := ~(np.isfinite(scales) & (scales > 0))).any():
        yield "scale", f"the scale is {_first(scales, bad)}; quantizing needs a positive, finite one"
    if fault := _channel_fault(tensor, scales.size, zero_points.size):
        yield "channels", fault
    span = np.inf
    if integer:
        count = 2 ** int(integer[2])
        low = 0 if integer[1] else -count // 2
        high = low + count - 1
        if (bad := (zero_points < low) | (zero_points > high)).any():
            yield (
                "zero-point",
                f"the zero point is {_first(zero_points, bad)}, but {tensor.dtype} holds {low} to {high}",
            )
        span = float(scales.max()) * (count - 1) if scales.size else span
    if fault := _calibration_fault(tensor, span):
        yield "uncalibrated", f"{fault}: it was never calibrated, or never varied; calibrate with real inputs"


def _first(values: np.ndarray, bad: np.ndarray) -> str:
    channel, others = int(bad.argmax()), int(bad.sum()) - 1
    where = f" in channel {channel}" + (f" (and {others} more)" if others else "")
    return f"{values[channel]!s}{where if values.size > 1 else ''}"


def _channel_fault(tensor: TensorInfo, scales: int, zero_points: int) -> str | None:
    if scales != zero_points:
        return f"it has {scales} scales but {zero_points} zero points"
    if tensor.axis is None or tensor.shape is None:
        return None
    if -len(tensor.shape) <= tensor.axis < len(tensor.shape) and tensor.shape[tensor.axis] in (scales, -1):
        return None
    return f"its {scales} scales do not fit axis {tensor.axis} of shape {tensor.shape}"


def _calibration_fault(tensor: TensorInfo, span: float) -> str | None:
    """A constant may well hold one value, so less is asked of it."""
    if tensor.calibrated_range is not None:
        low, high = tensor.calibrated_range
        if not -_FLOAT32_MAX < low <= high < _FLOAT32_MAX or (low == high and not tensor.constant):
            return f"its recorded range is {low:g} to {high:g}"
    if 0 < span < _PLACEHOLDER_SPAN and not tensor.constant:
        return f"all its codes span only {span:.2g}"
    return None
