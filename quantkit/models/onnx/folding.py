"""Shape arithmetic, which is done while the model is read. `moves` folds the operators that move elements."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from quantkit.errors import InvalidValueError
from quantkit.models.onnx.builder import FLOAT, Builder, Stored, Unsupported, Value
from quantkit.models.onnx.nodes import Op
from quantkit.models.onnx.protobuf import numeric_type, stored_values

_MAX_ELEMENTS = 2**26  # these are made at once, and not when they are first needed


def _checked(*shape: Any) -> tuple[int, ...]:
    sizes = tuple(map(int, shape))
    if np.prod(sizes, dtype=np.float64) > _MAX_ELEMENTS:
        raise InvalidValueError(f"it would make a constant of shape {sizes}")
    return sizes


def _elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply(op: Op, *arrays: np.ndarray) -> Any:
        _checked(*np.broadcast_shapes(*(array.shape for array in arrays)))
        return function(*arrays)

    return apply


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b  # integers round toward zero


def _cast(op: Op, x: np.ndarray) -> np.ndarray:
    if (dtype := numeric_type(op.integer("to", 0))) is None:
        raise Unsupported("to what is not a number")
    return x.astype(dtype)


def _range(op: Op, start: np.ndarray, stop: np.ndarray, step: np.ndarray) -> np.ndarray:
    _checked((stop.item() - start.item()) / step.item())
    return np.arange(start.item(), stop.item(), step.item(), dtype=start.dtype)


def _constant_of_shape(op: Op, shape: np.ndarray) -> np.ndarray:
    fill = (
        stored_values("its value", op.attributes["value"], None)
        if "value" in op.attributes
        else FLOAT.type(0)
    )
    return np.full(_checked(*shape), fill.item(), fill.dtype)


def _product(op: Op, x: np.ndarray, axes: Any = None) -> np.ndarray:
    axes = op.attributes.get("axes", axes)
    return x.prod(None if axes is None else tuple(axes), x.dtype, keepdims=bool(op.integer("keepdims", 1)))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": _divide,
    "Neg": np.negative,
    "Abs": np.abs,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Round": np.rint,
    "Sqrt": np.sqrt,
    "Min": lambda *arrays: reduce(np.minimum, arrays),
    "Max": lambda *arrays: reduce(np.maximum, arrays),
    "Equal": np.equal,
    "Less": np.less,
    "Greater": np.greater,
    "Not": np.logical_not,
    "Where": np.where,
}
#: Each takes the node, and the elements of its inputs.
FOLDS: dict[str, Callable[..., Any]] = {
    **{name: _elementwise(function) for name, function in _FUNCTIONS.items()},
    "Mod": lambda op, a, b: _elementwise(np.fmod if op.integer("fmod", 0) else np.mod)(op, a, b),
    "Cast": _cast,
    "Range": _range,
    "ConstantOfShape": _constant_of_shape,
    "ReduceProd": _product,
}


def _define(builder: Builder, op: Op, values: Any) -> None:
    array = np.asarray(values)
    builder.values[op.outputs[0]] = Value.of(builder.literal(op.outputs[0], array, array.dtype))


def fold(builder: Builder, op: Op) -> None:
    """One of `FOLDS`, whose inputs are all constants."""
    with np.errstate(all="ignore"):
        _define(builder, op, FOLDS[op.label](op, *map(builder.constant, filter(None, op.inputs))))


def shape(builder: Builder, op: Op) -> None:
    """Shape and Size."""
    sizes = builder.value(op.input(0)).shape
    sizes = sizes[op.integer("start", 0) : op.integer("end", len(sizes))]
    _define(builder, op, np.array(sizes, np.int64) if op.type == "Shape" else np.prod(sizes, dtype=np.int64))


def define_stored(builder: Builder, name: str, stored: Any, folder: Path | None) -> None:
    """A TensorProto as a constant, which is read when it is first needed."""
    dtype = numeric_type(stored.data_type)
    dtype = np.dtype("V1") if dtype is None else dtype
    tensor = builder.tensor(
        name, stored.dims, dtype, read=lambda: stored_values(f"tensor {name!r}", stored, folder)
    )
    builder.values[name], builder.stored[tensor.id] = Value.of(tensor), Stored(name, ())


def constant(builder: Builder, op: Op, folder: Path | None) -> None:
    if len(op.attributes) != 1:
        raise InvalidValueError("it must have exactly one value")
    ((kind, value),) = op.attributes.items()
    if kind == "value":
        define_stored(builder, op.outputs[0], value, folder)
    elif kind.startswith(("value_float", "value_int")):
        _define(builder, op, np.array(value, FLOAT if "float" in kind else np.int64))
    else:
        raise Unsupported(f"with a {kind}")
