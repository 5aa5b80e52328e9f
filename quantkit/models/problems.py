"""What in a model's stored parameters will go wrong on the device."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from quantkit.encodings import MAX_POSITION
from quantkit.errors import InvalidValueError, QuantkitError
from quantkit.models.model import NO_POSITION, NO_SCALE, NO_ZERO_POINT, Model, Operator, TensorInfo

if TYPE_CHECKING:
    from quantkit.ops import AddPlan, MulPlan

_FLOAT32_MAX = float(np.finfo(np.float32).max)
# TensorFlow's converter widens an empty range to at most 1e-6 on each side of zero.
_PLACEHOLDER_SPAN = 2.1e-6
_INT16_ZERO_POINT = "LiteRT refuses int16 with a zero point other than 0"
_ARITHMETIC = ("ADD", "SUB", "MUL")


class Problem(NamedTuple):
    """`kind` is scale, zero-point, position, channels, uncalibrated or operator."""

    kind: str
    subject: TensorInfo | Operator
    detail: str

    def __str__(self) -> str:
        subject = self.subject
        return f"{subject if isinstance(subject, Operator) else f'tensor {subject.name!r}'}: {self.detail}"


def find_problems(model: Model) -> list[Problem]:
    """The problems of every tensor, then those of every operator."""
    problems = [
        Problem(kind, tensor, detail) for tensor in model.tensors for kind, detail in _of_tensor(tensor)
    ]
    reported = {id(problem.subject) for problem in problems if problem.kind != "uncalibrated"}
    for operator in model.operators:
        if not any(id(tensor) in reported for tensor in operator.inputs + operator.outputs):
            problems += [Problem("operator", operator, detail) for detail in _of_operator(operator)]
    return problems


def is_quantized_arithmetic(operator: Operator) -> bool:
    """Whether this is an ADD, SUB or MUL of quantized codes."""
    output = operator.outputs[0] if operator.outputs else None
    if operator.custom or operator.name not in _ARITHMETIC or output is None:
        return False
    return output.dtype in ("int8", "uint8") or (output.dtype == "int16" and output.quantization != "none")


def operator_plan(operator: Operator) -> AddPlan | MulPlan:
    """TFLite's multipliers and shifts for a quantized ADD, SUB or MUL. Calling the plan runs the operator."""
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
