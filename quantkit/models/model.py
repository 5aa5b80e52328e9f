"""What every reader returns: a `Model`, with its `TensorInfo`s and `Operator`s."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from quantkit.element_types import FLOAT_TYPES, element_type
from quantkit.encodings import Affine, Encoding, FixedPoint, Plain
from quantkit.errors import InvalidTypeError, InvalidValueError, QuantkitError, warn

# The reasons for missing parameters that are the model's fault, and not a limit of its format.
NO_SCALE, NO_ZERO_POINT, NO_POSITION = (
    f"the file stores no {what} for it" for what in ("scale", "zero point", "position")
)


def element_count(shape: Sequence[int] | None) -> int:
    """The number of elements in `shape`: 1 for a scalar, and an error if the shape is not fixed.

    >>> element_count((2, 3)), element_count(())
    (6, 1)
    """
    if shape is None or min(shape, default=0) < 0:
        raise InvalidValueError(f"the shape {shape} is not fixed, so it has no element count")
    return math.prod(int(size) for size in shape)


@dataclass(frozen=True)
class Blocks:
    """The parameters of a tensor in blocks. A model may have billions, so they are read when asked for."""

    size: int
    #: The names of the model's constants that hold them.
    scales: str
    zero_points: str | None
    #: Gives the scales and the zero points, shaped as `Affine` takes them.
    read: Callable[[], tuple[Any, ...]] = field(compare=False, repr=False)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Blocks, (self.size, self.scales, self.zero_points, partial(tuple, self.read()))


@dataclass(frozen=True)
class TensorInfo:
    """One tensor as the file describes it. The parameters are the stored ones, valid or not.

    `shape` is in NumPy order, with -1 for a size chosen at run time, and None if the file has none.
    `dtype` is a name, because models hold types that NumPy lacks. Per-channel parameters are tuples.
    Those of blocks are only in `encoding`.
    """

    name: str
    shape: tuple[int, ...] | None
    dtype: str
    kind: Literal["tensor", "image", "array", "scalar"] = "tensor"
    #: "none" only if the tensor is known not to be quantized.
    quantization: Literal["affine", "fixed_point", "none", "unknown"] = "none"
    scale: float | tuple[float, ...] | None = None
    zero_point: int | tuple[int, ...] | None = None
    position: int | None = None
    axis: int | None = None
    #: The lowest and highest real value that calibration saw, where the file records them.
    calibrated_range: tuple[float, float] | None = None
    #: Whether the model holds the tensor's values, as it does for weights.
    constant: bool = False
    #: Why a quantized tensor has no parameters here, as the end of a sentence.
    missing_parameters: str | None = None
    #: TFLite: `shape` with -1 for each size that a program may change, where there is one.
    shape_signature: tuple[int, ...] | None = None
    #: ONNX: the float type of an input or output that the model itself converts to or from these codes.
    float_dtype: str | None = None
    #: Where the parameters are, if each block along `axis` has its own.
    blocks: Blocks | None = None

    @property
    def block_size(self) -> int | None:
        """How many elements along `axis` share a scale, for a tensor in blocks."""
        return None if self.blocks is None else self.blocks.size

    @property
    def size(self) -> int:
        """The number of elements: 1 for a scalar, and an error if the shape is not fixed."""
        return element_count(self.shape)

    @property
    def encoding(self) -> Encoding:
        """The encoding that the stored parameters make, or an error that says why they make none."""
        try:
            return self._encoding()
        except QuantkitError as error:
            raise InvalidValueError(f"tensor {self.name!r} has no usable encoding: ", error) from None

    @property
    def real_range(self) -> tuple[float, float] | None:
        """What the lowest and highest codes stand for, over all channels. None without usable parameters."""
        if self.quantization == "none":
            return None
        try:
            affine = self.encoding.as_affine()
        except QuantkitError:
            return None
        zero_points, scales = np.array(affine.zero_point, float), np.array(affine.scale, float)
        ends = np.array([(code - zero_points) * scales for code in element_type(affine.dtype).limits])
        return float(ends.min()), float(ends.max())

    def _encoding(self) -> Encoding:
        if self.missing_parameters:
            raise InvalidValueError(self.missing_parameters)
        if self.position is not None:
            return FixedPoint(self.dtype, self.position)
        if self.blocks is not None:
            scales, zero_points = self.blocks.read()
            encoding = Affine(self.dtype, scales, zero_points, self.axis, self.blocks.size)
        elif self.scale is None or self.dtype in FLOAT_TYPES:  # runtimes ignore a float tensor's scale
            return Plain(self.dtype)
        else:
            encoding = Affine(self.dtype, self.scale, self.zero_point or 0, self.axis)
        if self.shape is not None and min(self.shape, default=0) >= 0:
            encoding.check_shape(self.shape)
        return encoding


def with_affine(
    tensor: TensorInfo, scales: Sequence[float], zero_points: Sequence[int], axis: int | None
) -> TensorInfo:
    """`tensor` with these stored parameters. One pair is for the whole tensor, whatever the axis."""
    if not (scales and zero_points):
        return without_parameters(tensor, NO_ZERO_POINT if scales else NO_SCALE)
    tensor = replace(tensor, quantization="affine")
    if len(scales) == len(zero_points) == 1:
        return replace(tensor, scale=scales[0], zero_point=zero_points[0])
    repeats = len(scales) if len(zero_points) == 1 else 1
    return replace(tensor, scale=tuple(scales), zero_point=tuple(zero_points) * repeats, axis=axis)


def with_blocks(tensor: TensorInfo, blocks: Blocks, axis: int) -> TensorInfo:
    """`tensor` with a scale for each block along `axis`."""
    if tensor.shape and -len(tensor.shape) <= axis < 0:
        axis += len(tensor.shape)
    return replace(tensor, quantization="affine", missing_parameters=None, blocks=blocks, axis=axis)


def shaped_for_blocks(what: str, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Parameters that a file may store flat, in the `shape` that their blocks have."""
    if values.size != math.prod(shape):
        raise InvalidValueError(f"it has {values.size:,} {what} for {math.prod(shape):,} blocks")
    return values.reshape(shape)


def without_parameters(tensor: TensorInfo, reason: str) -> TensorInfo:
    """`tensor` as one that is quantized, with parameters that cannot be given."""
    return replace(tensor, quantization="affine", missing_parameters=reason)


@dataclass(frozen=True)
class Operator:
    """One node of a TFLite graph. An optional input that is left out is None."""

    index: int
    name: str
    version: int
    inputs: tuple[TensorInfo | None, ...]
    outputs: tuple[TensorInfo | None, ...]
    subgraph: int = 0
    #: Whether `name` is that of a custom operator, which may equal a builtin's.
    custom: bool = False
    #: The fused activation of an ADD, SUB or MUL.
    activation: str | None = None

    def __str__(self) -> str:
        where = f" of subgraph {self.subgraph}" if self.subgraph else ""
        return f"operator {self.index}{where} ({self.name})"


class Signature(NamedTuple):
    """One of a TFLite model's entry points, with its own names for a subgraph's inputs and outputs."""

    key: str
    subgraph: int
    inputs: tuple[tuple[str, TensorInfo], ...]
    outputs: tuple[tuple[str, TensorInfo], ...]


@dataclass(frozen=True)
class Model:
    """The tensors of a model file. `tensors` has all that the file lists, inputs and outputs included."""

    format: str
    name: str
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    tensors: tuple[TensorInfo, ...] = field(repr=False)
    #: The version of the file format.
    version: int | None = None
    #: The id of the NPU that a compiled network was built for.
    target: int | None = None
    #: The nodes of a TFLite model, in the order that they run. The other formats list none.
    operators: tuple[Operator, ...] = field(default=(), repr=False)
    signatures: tuple[Signature, ...] = field(default=(), repr=False)
    #: Why `inputs` and `outputs` may not be the ones that the user has in mind.
    caveat: str | None = field(default=None, repr=False)

    def find(self, selector: str) -> TensorInfo:
        """The tensor that `selector` chooses.

        That is its name, or `input:N`, `output:N` or `tensor:N`, counting from 0. A TFLite signature's name
        for it also serves, alone or as `KEY/NAME`.

        >>> x = TensorInfo("x", (1, 3), "int8")
        >>> model = Model("tflite", "example", inputs=(x,), outputs=(), tensors=(x,))
        >>> model.find("input:0") is model.find("x")
        True
        """
        if not isinstance(selector, str):
            raise InvalidTypeError(f"a tensor is chosen by name, input:N or output:N, not {selector!r}")
        # The position wins, so that it always works: TensorFlow may itself name a tensor "input:0".
        if by_position := re.fullmatch(r"(input|output|tensor):([0-9]{1,9})", selector):
            side, index = by_position[1], int(by_position[2])
            tensors = {"input": self.inputs, "output": self.outputs, "tensor": self.tensors}[side]
            is_a_name = side == "tensor" and any(tensor.name == selector for tensor in tensors)
            if index < len(tensors) and not is_a_name:
                if self.caveat and side != "tensor":
                    warn(f"{self.name or 'the model'}: {self.caveat}")
                return tensors[index]
        named = [tensor for tensor in self.tensors if tensor.name == selector] or self._in_signatures(
            selector
        )
        if len(named) > 1:
            raise InvalidValueError(
                f"{len(named)} tensors are named {selector!r}; choose one with input:N or output:N, "
                "or as tensor:N"
            )
        if not named:
            raise InvalidValueError(f"the model has no tensor {selector!r}; {self._choices(selector)}")
        return named[0]

    def _in_signatures(self, selector: str) -> list[TensorInfo]:
        found = {
            id(tensor): (tensor, f"{signature.key}/{name}")
            for signature in self.signatures
            for name, tensor in signature.inputs + signature.outputs
            if selector in (name, f"{signature.key}/{name}")
        }
        if len(choices := {choice for _, choice in found.values()}) > 1:
            raise InvalidValueError(
                f"several signatures have {selector!r}; give {' or '.join(sorted(choices))}"
            )
        return [tensor for tensor, _ in found.values()]

    def _choices(self, selector: str) -> str:
        from difflib import get_close_matches

        choices = [
            f"{side}:0" + (f" to {side}:{len(tensors) - 1}" if len(tensors) > 1 else "")
            for side, tensors in (("input", self.inputs), ("output", self.outputs))
            if tensors
        ]
        names = [tensor.name for tensor in self.tensors]
        similar = get_close_matches(selector, names, n=1) or names[:1]
        choices += [f"a name such as {name!r}" for name in similar]
        return f"give {', '.join(choices)}" if choices else "it lists none"
