"""The graph under construction, and what each of the model's tensors has become in it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count
from math import prod
from typing import Any, NamedTuple

import numpy as np

from quantkit.encodings import Affine
from quantkit.errors import InvalidValueError
from quantkit.graph import Node, Tensor
from quantkit.models.onnx.nodes import Op, Use, Wiring
from quantkit.models.onnx.protobuf import checked_shape

Axes = tuple[int, ...]
FLOAT = np.dtype(np.float32)
#: The `axes` of an NCHW image that is held as NHWC.
NHWC = (0, 3, 1, 2)
_MAX_ELEMENTS = 2**31 - 1
_CODE_TYPES = ("int8", "uint8", "int16", "uint16", "int32")


class Unsupported(Exception):
    """The node is valid ONNX that has no form here. The argument, if any, says what about it."""


class Value(NamedTuple):
    """One of the model's tensors. Neither a Transpose nor a DequantizeLinear costs anything until it must."""

    tensor: Tensor
    #: `array.transpose(axes)` is the model's tensor.
    axes: Axes
    #: Whether the model's tensor is the real values of these codes.
    dequantized: bool = False

    @classmethod
    def of(cls, tensor: Tensor, dequantized: bool = False) -> Value:
        return cls(tensor, tensor.declared_axes or in_order(len(tensor.shape)), dequantized)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape[axis] for axis in self.axes)

    @property
    def rank(self) -> int:
        return len(self.axes)

    def held_axis(self, axis: int) -> int:
        """Which of the tensor's axes is this axis of the model's."""
        if not -self.rank <= axis < self.rank:
            raise InvalidValueError(f"axis {axis} does not exist in shape {self.shape}")
        return self.axes[axis]

    def held_order(self, per_axis: Sequence[Any]) -> list[Any]:
        """One item for each of the model's axes, in the order of the tensor's."""
        if len(per_axis) != self.rank:
            raise InvalidValueError(f"{len(per_axis)} numbers do not fit shape {self.shape}")
        return [per_axis[self.axes.index(axis)] for axis in range(self.rank)]


class Result(NamedTuple):
    """What a node is to write. It may stand for the activation and the QuantizeLinear that follow too."""

    #: The model's tensor that it gives.
    name: str
    dtype: np.dtype[Any] = FLOAT
    encoding: Affine | None = None
    dequantized: bool = False
    activation: str = "none"

    @property
    def tensor_name(self) -> str:
        return f"{self.name} (codes)" if self.dequantized else self.name


class Stored(NamedTuple):
    """Where the file keeps what describes one tensor."""

    #: For a constant, the initializer or Constant node that holds it. It may have another layout there.
    values: str | None
    #: Each node that quantizes or dequantizes it, by its position, with the names of its parameters.
    uses: tuple[tuple[int, Use], ...]


def in_order(rank: int) -> Axes:
    return tuple(range(rank))


def check_size(name: str, shape: Sequence[int]) -> None:
    if min(shape, default=0) < 0 or prod(shape) > _MAX_ELEMENTS:
        raise InvalidValueError(f"tensor {name!r} would have shape {tuple(shape)}")


def real_values(tensor: Tensor) -> np.ndarray:
    """A constant's elements as DequantizeLinear gives them."""
    assert tensor.encoding is not None
    scale, zero_point = tensor.encoding.parameters(tensor.shape)
    return np.asarray((tensor.values - zero_point).astype(FLOAT) * scale)


class Builder:
    def __init__(self, wiring: Wiring, opset: int) -> None:
        self.wiring, self.opset = wiring, opset
        self.has_open_batch = False
        self.values: dict[str, Value] = {}
        self.nodes: list[Node] = []
        #: Nodes of the model that an earlier node already stands for.
        self.absorbed: set[Op] = set()
        #: By tensor id. A copy in another layout or shape has an entry of its own, with the same contents.
        self.stored: dict[int, Stored] = {}
        self._ids = count()
        self._arranged: dict[tuple[int, Axes], Tensor] = {}

    def tensor(
        self,
        name: str,
        shape: Sequence[int],
        dtype: np.dtype[Any],
        encoding: Affine | None = None,
        axes: Axes | None = None,
        read: Callable[[], np.ndarray] | None = None,
    ) -> Tensor:
        shape = checked_shape(map(int, shape))
        check_size(name, shape)
        if encoding is not None:
            encoding.parameters(shape)  # refuses scales that do not fit their axis
        axes = None if axes == in_order(len(shape)) else axes
        contiguous = read and (lambda: np.asarray(read(), dtype, order="C"))
        return Tensor(next(self._ids), name, shape, dtype, encoding, contiguous, axes)

    def literal(
        self, name: str, values: Any, dtype: Any = np.int32, encoding: Affine | None = None
    ) -> Tensor:
        array = np.asarray(values, dtype)
        return self.tensor(name, array.shape, array.dtype, encoding, read=lambda: array)

    def add(
        self,
        operator: str,
        inputs: Sequence[Tensor | None],
        outputs: Sequence[Tensor],
        op: Op | None = None,
        **attributes: Any,
    ) -> None:
        """Append a node, which stands for `op` or, without one, is of the reader's own making."""
        index, label = (op.index, op.label) if op else (None, None)
        self.nodes.append(Node(operator, tuple(inputs), tuple(outputs), attributes, index, label))

    def compute(
        self,
        operator: str,
        inputs: Sequence[Tensor | None],
        op: Op | None,
        result: Result,
        shape: Sequence[int],
        axes: Axes,
        **attributes: Any,
    ) -> Value:
        """Append a node that writes `result`. `shape` is the tensor's, which `axes` turn into the model's."""
        encoding = result.encoding
        if encoding is not None and encoding.axis is not None:
            encoding = _along(encoding, axes[encoding.axis])
        output = self.tensor(result.tensor_name, shape, result.dtype, encoding, axes)
        self.add(operator, inputs, [output], op, **attributes)
        self.values[result.name] = value = Value(output, axes, result.dequantized)
        return value

    def move(
        self,
        operator: str,
        inputs: Sequence[Tensor],
        op: Op | None,
        result: Result,
        shape: Sequence[int],
        axes: Axes,
        fold: Callable[[], np.ndarray],
        **attributes: Any,
    ) -> Value:
        """`compute` for an operator that does no arithmetic. Of constants, `fold` makes a constant."""
        if not all(tensor.is_constant for tensor in inputs):
            return self.compute(operator, inputs, op, result, shape, axes, **attributes)
        output = self.tensor(result.name, shape, result.dtype, result.encoding, axes, fold)
        if prod(output.shape) <= 64:
            _ = output.values  # now, so that a long chain of shape arithmetic is not one deep recursion
        self.values[result.name] = value = Value(output, axes, result.dequantized)
        return value

    def value(self, name: str) -> Value:
        if name not in self.values:
            raise InvalidValueError(f"nothing gives its input {name!r}" if name else "it lacks an input")
        return self.values[name]

    def is_constant(self, name: str) -> bool:
        return name in self.values and self.values[name].tensor.is_constant

    def constant(self, name: str) -> np.ndarray:
        """The elements of one of the model's tensors, which must be known before the run."""
        value = self.value(name)
        if not value.tensor.is_constant:
            raise Unsupported(f"with {name!r} computed at run time")
        return (real_values(value.tensor) if value.dequantized else value.tensor.values).transpose(value.axes)

    def integers(self, op: Op, position: int, attribute: str = "") -> list[int] | None:
        """A list that is an input or, in older operator sets, an attribute. None if it is left out."""
        found = self.constant(op.input(position)) if op.input(position) else op.attributes.get(attribute)
        return None if found is None else [int(each) for each in np.ravel(found)]

    def encoding(self, use: Use, dtype: np.dtype[Any]) -> Affine:
        """The parameters that a node names. Its zero point has the type of the codes, or else `dtype` is."""
        scale = self.constant(use.scale)
        zero_point = self.constant(use.zero_point) if use.zero_point else np.zeros((), dtype)
        if use.blocked:
            raise Unsupported("in blocks")
        if scale.dtype != FLOAT or zero_point.dtype.name not in _CODE_TYPES:
            raise Unsupported(f"of {zero_point.dtype} with a {scale.dtype} scale")
        if scale.squeeze().ndim > 1 or (scale.size > 1 and use.axis is None):
            raise Unsupported("with a scale for each row")
        return Affine(zero_point.dtype, scale.squeeze(), zero_point.squeeze(), use.axis)

    def dequantized(self, op: Op, use: Use) -> Value:
        """Codes as the real values that `op` takes them for."""
        value = self.value(use.codes)
        encoding = self.encoding(use, value.tensor.dtype)
        if value.dequantized or encoding.dtype != value.tensor.dtype:
            raise InvalidValueError(f"its zero point is {encoding.dtype}, and {use.codes!r} is not")
        if encoding.axis is not None:
            encoding = _along(encoding, value.held_axis(encoding.axis))
        tensor = self.with_encoding(value.tensor, encoding)
        self.note_use(tensor, op, use)
        return Value(tensor, value.axes, dequantized=True)

    def note_use(self, tensor: Tensor, op: Op, use: Use) -> None:
        values, uses = self.stored.get(tensor.id, (None, ()))
        self.stored[tensor.id] = Stored(values, (*uses, (op.index, use)))

    def with_encoding(self, tensor: Tensor, encoding: Affine) -> Tensor:
        """The same codes, with another meaning if that is what `encoding` is."""
        if tensor.encoding == encoding:
            return tensor
        encoding.parameters(tensor.shape)
        other = replace(tensor, id=next(self._ids), encoding=encoding)
        if not tensor.is_constant:
            other = replace(other, name=f"{tensor.name} (read with other parameters)")
            self.add("RESHAPE", [tensor, self.literal("shape", tensor.shape)], [other])
        elif tensor.id in self.stored:
            self.stored[other.id] = Stored(self.stored[tensor.id].values, ())
        return other

    def as_floats(self, value: Value, name: str = "", op: Op | None = None) -> Value:
        """A value that is held as what the model says it is, not as codes."""
        if not value.dequantized:
            return value
        codes = value.tensor
        read = (lambda: real_values(codes)) if codes.is_constant and op is None else None
        real = self.tensor(name or f"{codes.name} (real)", codes.shape, FLOAT, None, value.axes, read)
        if read is None:
            self.add("DEQUANTIZE", [codes], [real], op)
        return Value(real, value.axes)

    def per_tensor(self, value: Value) -> Value:
        """A value that does not depend on a scale for each channel."""
        encoding = value.tensor.encoding
        return self.as_floats(value) if encoding is not None and encoding.axis is not None else value

    def arranged(self, value: Value, axes: Axes | None = None, name: str = "") -> Tensor:
        """The value as a tensor that `axes` turn into the model's. By default it is in the model's layout."""
        axes = in_order(value.rank) if axes is None else axes
        if len(axes) != value.rank:
            raise InvalidValueError(f"its input has shape {value.shape}, and must have {len(axes)} axes")
        source = value.tensor
        order = tuple(value.axes[axes.index(axis)] for axis in range(value.rank))
        if order == in_order(value.rank):
            return source
        if name or (source.id, order) not in self._arranged:
            encoding, shape = source.encoding, [source.shape[axis] for axis in order]
            if encoding is not None and encoding.axis is not None:
                encoding = _along(encoding, order.index(encoding.axis))
            read = (lambda: source.values.transpose(order)) if source.is_constant else None
            name = name or (source.name if read else f"{source.name} (transposed)")
            result = self.copy_of(source, self.tensor(name, shape, source.dtype, encoding, axes, read))
            if read is None and _is_in_order(source.shape, order):
                self.add("RESHAPE", [source, self.literal("shape", shape)], [result])
            elif read is None:
                self.add("TRANSPOSE", [source, self.literal("order", order)], [result])
            self._arranged[source.id, order] = result
        return self._arranged[source.id, order]

    def flattened(self, value: Value) -> Tensor:
        """A tensor of any shape, whose elements are in the order of the model's."""
        return value.tensor if _is_in_order(value.tensor.shape, value.axes) else self.arranged(value)

    def reshaped(self, value: Value, shape: Sequence[int], name: str = "") -> Value:
        """The value in another shape, for the reader's own purposes."""
        if value.shape == tuple(shape) and not name:
            return value
        source = self.flattened(value)
        encoding = source.encoding
        if encoding is not None and encoding.axis is not None:  # the same axis has as many elements before it
            before, size = prod(source.shape[: encoding.axis]), source.shape[encoding.axis]
            fits = [at for at in range(len(shape)) if (prod(shape[:at]), shape[at]) == (before, size)]
            if not fits:
                raise Unsupported("of a tensor with a scale for each channel")
            encoding = _along(encoding, fits[0])
        read = (lambda: source.values.reshape(shape)) if source.is_constant else None
        name = name or (source.name if read else f"{source.name} (reshaped)")
        result = self.copy_of(source, self.tensor(name, shape, source.dtype, encoding, None, read))
        if read is None:
            self.add("RESHAPE", [source, self.literal("shape", shape)], [result])
        return Value.of(result, value.dequantized)

    def copy_of(self, source: Tensor, copy: Tensor) -> Tensor:
        """`copy`, once it is noted that the file keeps it where it keeps `source`."""
        if source.id in self.stored:
            self.stored[copy.id] = self.stored[source.id]
        return copy


def _along(encoding: Affine, axis: int) -> Affine:
    return (
        encoding
        if axis == encoding.axis
        else Affine(encoding.dtype, encoding.scale, encoding.zero_point, axis)
    )


def _is_in_order(shape: Sequence[int], order: Axes) -> bool:
    """Whether transposing by `order` leaves every element where it is, as it moves only axes of size 1."""
    long_axes = [axis for axis in order if shape[axis] != 1]
    return long_axes == sorted(long_axes)
