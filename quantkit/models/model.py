"""What every reader returns: a `Model` and its `TensorInfo`s."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field
from typing import Literal

from quantkit.encodings import Affine, Encoding, FixedPoint, Plain
from quantkit.errors import InvalidTypeError, InvalidValueError, QuantkitError


@dataclass(frozen=True)
class TensorInfo:
    """One tensor as the file describes it. The parameters are the stored ones, valid or not.

    `shape` is in NumPy order, with -1 for a size chosen at run time, and None if the file has none.
    `dtype` is a name, because models hold types that NumPy lacks. Per-channel parameters are tuples.
    """

    name: str
    shape: tuple[int, ...] | None
    dtype: str
    kind: Literal["tensor", "image", "array", "scalar"] = "tensor"
    quantization: Literal["affine", "fixed_point", "none"] = "none"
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

    @property
    def size(self) -> int:
        """The number of elements: 1 for a scalar, and an error if the shape is not fixed."""
        if self.shape is None or min(self.shape, default=0) < 0:
            raise InvalidValueError(f"tensor {self.name!r} has no fixed shape, so no element count")
        return math.prod(self.shape)

    @property
    def encoding(self) -> Encoding:
        """The encoding that the stored parameters make, or an error that says why they make none."""
        try:
            return self._encoding()
        except QuantkitError as error:
            raise InvalidValueError(f"tensor {self.name!r} has no usable encoding: {error}") from None

    def _encoding(self) -> Encoding:
        if self.missing_parameters:
            raise InvalidValueError(self.missing_parameters)
        if self.position is not None:
            return FixedPoint(self.dtype, self.position)
        if self.scale is None:
            return Plain(self.dtype)
        encoding = Affine(self.dtype, self.scale, self.zero_point or 0, self.axis)
        if self.shape is not None and min(self.shape, default=0) >= 0:
            encoding.parameters(self.shape)  # refuses scales that do not fit their axis
        return encoding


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

    def find(self, selector: str) -> TensorInfo:
        """The tensor with this name, or the one at `input:N` or `output:N`, counting from 0."""
        if not isinstance(selector, str):
            raise InvalidTypeError(f"a tensor is chosen by name, input:N or output:N, not {selector!r}")
        # The position wins, so that it always works: TensorFlow may itself name a tensor "input:0".
        if by_position := re.fullmatch(r"(input|output):([0-9]{1,9})", selector):
            side, index = by_position[1], int(by_position[2])
            tensors = self.inputs if side == "input" else self.outputs
            if index < len(tensors):
                return tensors[index]
        named = [tensor for tensor in self.tensors if tensor.name == selector]
        if len(named) > 1:
            raise InvalidValueError(
                f"{len(named)} tensors are named {selector!r}; choose one with input:N or output:N"
            )
        if not named:
            raise InvalidValueError(f"the model has no tensor {selector!r}; {self._choices(selector)}")
        return named[0]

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
