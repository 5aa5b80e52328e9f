"""What a caller knows of the tensor in a file: a type, parameters and a shape, given or from a model."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from quantkit.element_types import (
    ELEMENT_TYPES,
    FLOAT_TYPES,
    MX_FORMATS,
    POWER_OF_TWO,
    SCALE_TYPES,
    SMALL_FLOAT_TYPES,
    code_range,
    element_type,
)
from quantkit.encodings import Affine, Encoding, FixedPoint, Plain, scale_shape
from quantkit.errors import Hint, InvalidValueError, Message
from quantkit.files.names import FilePath, Shape
from quantkit.files.options import checked_shape
from quantkit.runtimes import find_runtime

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

    from quantkit.models import Model, TensorInfo

DEFAULT_RUNTIME = "vnn"
_PARAMETER_NAMES = ("scale", "zero_point", "axis", "block_size", "scale_dtype", "fixed_point")


class Parameters(NamedTuple):
    """Quantization parameters that wait for their element type, which may come from a file."""

    #: Numbers, or the name of a tensor file that holds them.
    scale: ArrayLike | FilePath | None = None
    zero_point: ArrayLike | FilePath | None = None
    axis: int | None = None
    fixed_point: int | None = None
    #: How the arguments that gave them start, as "from_" does in `from_scale`.
    prefix: str = ""
    block_size: int | None = None
    #: The type in which the scales are stored.
    scale_dtype: str | None = None

    @classmethod
    def of(cls, encoding: Encoding) -> Parameters:
        if isinstance(encoding, Affine):
            return cls(encoding.scale, encoding.zero_point, encoding.axis, block_size=encoding.block_size)
        return cls(fixed_point=encoding.position) if isinstance(encoding, FixedPoint) else cls()

    @property
    def given(self) -> list[Hint]:
        """The arguments that were used."""
        return [self._hint(name) for name in _PARAMETER_NAMES if getattr(self, name) is not None]

    @property
    def files(self) -> list[FilePath]:
        """The files that hold some of them."""
        return [each for each in (self.scale, self.zero_point) if isinstance(each, str | PurePath)]

    def for_mx(self, name: str) -> Parameters:
        """With what an MX format fixes."""
        mx = MX_FORMATS[name]
        scale_dtype = None if mx.fraction_bits else POWER_OF_TWO.name
        block_size = mx.block_size if self.block_size is None else self.block_size
        return self._replace(block_size=block_size, scale_dtype=self.scale_dtype or scale_dtype)

    def encoding(self, dtype: str, shape: Shape | None = None) -> Encoding:
        """The encoding of `dtype` with these parameters, which is `Plain` if there are none.

        A flat list of the scales of blocks needs the tensor's `shape`.
        """
        if not (given := self.given):
            return Plain(dtype)
        if dtype in FLOAT_TYPES:
            raise InvalidValueError(given[0], f" describes integer codes, but the type is {dtype}")
        if self.fixed_point is not None:
            if len(given) > 1:
                raise InvalidValueError(given[0], " and ", given[-1], " contradict each other; give one")
            return FixedPoint(dtype, self.fixed_point)
        if self.scale is None:
            raise InvalidValueError(given[0], " needs ", self._hint("scale"))
        axis = -1 if self.axis is None and self.block_size is not None else self.axis
        scale, zero_point = self._arrays(dtype, axis, shape)
        for name, values in ("scale", scale), ("zero_point", zero_point):
            if np.ndim(values) > 1 and self.block_size is None:
                raise InvalidValueError(
                    self._hint(name),
                    f" has shape {np.shape(values)}: for blocks, add ",
                    self._hint("block_size"),
                )
            if np.size(values) > 1 and axis is None:
                raise InvalidValueError(
                    *(self._hint(name), f" has {np.size(values)} values: add ", self._hint("axis")),
                    " if that is one a channel, or write a single number with a decimal point",
                )
        try:
            return Affine(dtype, scale, zero_point, axis, self.block_size)
        except InvalidValueError as error:
            names = [part for hint in given for part in (" and ", hint)][1:]
            whose = (*names, ": ") if self.prefix else ()
            raise InvalidValueError(*whose, error, self._zero_point_advice(dtype, zero_point)) from None

    def _arrays(self, dtype: str, axis: int | None, shape: Shape | None) -> tuple[Any, Any]:
        """The scales and zero points, out of any files, and in the shape that `Affine` takes."""
        scale: Any = self.scale
        zero_point: Any = 0 if self.zero_point is None else self.zero_point
        scale_type = None if self.scale_dtype is None else element_type(self.scale_dtype, SCALE_TYPES)
        if self.files:
            from quantkit.files.parameter_files import load_scales, load_zero_points
        if isinstance(scale, str | PurePath):
            scale = load_scales(scale, self.scale_dtype, self._hint("scale_dtype"))
        elif scale_type is not None:
            given, scale = np.asarray(scale), np.asarray(scale).astype(scale_type.dtype)
            if scale_type is POWER_OF_TWO and (changed := scale.astype(float) != given).any():
                raise InvalidValueError(self._hint("scale"), f": {given[changed][0]:g} is no power of two")
        if isinstance(zero_point, str | PurePath):
            zero_point = load_zero_points(zero_point, dtype, np.shape(scale) if np.size(scale) > 1 else None)
        if self.block_size is None or axis is None:
            # Checkpoints keep the scales of channels as a column.
            return tuple(np.squeeze(each) if np.ndim(each) > 1 else each for each in (scale, zero_point))
        if np.ndim(scale) > 1 or self.block_size < 1:
            return scale, zero_point
        if shape is None or not -len(shape) <= axis < len(shape):
            if axis not in (0, -1):
                raise InvalidValueError(
                    self._hint("axis", axis), " with a flat list of scales needs the tensor's ", Hint("shape")
                )
            return scale, zero_point
        needed = scale_shape(shape, axis, self.block_size)
        if np.size(scale) != math.prod(needed):
            raise InvalidValueError(
                self._hint("scale"),
                f" has {np.size(scale)} values, but blocks of {self.block_size} along axis {axis} of shape "
                f"{shape} need {math.prod(needed)}",
            )
        is_listed = np.size(zero_point) == np.size(scale)
        return np.reshape(scale, needed), np.reshape(zero_point, needed) if is_listed else zero_point

    def _hint(self, name: str, value: object = None) -> Hint:
        return Hint(self.prefix + name, value)

    def _zero_point_advice(self, dtype: str, zero_point: Any) -> Message:
        """What a zero point that is no code of `dtype` is likely to be."""
        if dtype in SMALL_FLOAT_TYPES or self.block_size is not None or self.files:
            return Message()
        given, (low, high) = np.array(zero_point, float, ndmin=1), code_range(dtype)

        def are_codes(values: np.ndarray) -> bool:
            return bool(((values >= low) & (values <= high) & (values == np.floor(values))).all())

        def hint(values: np.ndarray) -> Hint:
            return self._hint(
                "zero_point", int(values[0]) if values.size == 1 else values.astype(int).tolist()
            )

        if are_codes(given):
            return Message()
        twin, half = f"u{dtype}" if low else dtype[1:], (high - low + 1) // 2
        guesses: list[object] = []
        if not low and are_codes(-given):
            guesses += " If it is Qualcomm's offset, which is negated, give ", hint(-given), "."
        if are_codes(shifted := given + (-half if low else half)):
            guesses += f" If it is {twin}'s, give that type, or for {dtype} codes ", hint(shifted), "."
        return Message("\n" + str(guesses[0]).lstrip(), *guesses[1:]) if guesses else Message()


class TensorDescription(NamedTuple):
    """What is known of a tensor before its file is opened. `describe` makes one."""

    dtype: str | None = None
    shape: Shape | None = None
    #: The runtime that the caller named. `runtime` is the one to use.
    named_runtime: str | None = None
    parameters: Parameters = Parameters()
    model_tensor: TensorInfo | None = None
    #: Whether the caller gave `dtype`, and not only a model.
    dtype_was_given: bool = False
    #: Whether `shape` is a model's, and not the caller's.
    shape_is_models: bool = False
    #: The runtime that the model's format belongs to, if it has one.
    models_runtime: str | None = None
    #: The model's other inputs and outputs by their selectors, if the caller chose no tensor and no shape.
    alternatives: tuple[tuple[str, TensorInfo], ...] = ()
    #: The MX format that the caller gave as the type. `dtype` is then that of its elements.
    mx_format: str | None = None

    @property
    def runtime(self) -> str:
        return self.named_runtime or ("onnx" if self.mx_format else DEFAULT_RUNTIME)  # MX rounds ties to even

    @property
    def type_name(self) -> str | None:
        """What to give `with_type`, for another description of the same type."""
        return self.mx_format or self.dtype

    @property
    def has_parameters(self) -> bool:
        """Whether a scale or a fixed-point position was given or comes from the model."""
        tensor = self.model_tensor
        if tensor is None:
            return bool(self.parameters.given)
        return tensor.quantization != "none" and tensor.dtype not in FLOAT_TYPES

    def with_model_tensor(self, tensor: TensorInfo) -> TensorDescription:
        """The same, with the type, parameters and shape of a model's tensor."""
        shape = tensor.shape if _has_fixed_shape(tensor) else None
        return self._replace(dtype=tensor.dtype, shape=shape, model_tensor=tensor, shape_is_models=True)

    def with_type(self, dtype: DTypeLike | None) -> TensorDescription:
        """The same, once the caller's `dtype` is known to suit the rest."""
        if dtype is None:
            return self
        mx_format = dtype if isinstance(dtype, str) and dtype in MX_FORMATS else None
        name = (
            MX_FORMATS[mx_format].element if mx_format else element_type(dtype, (*ELEMENT_TYPES, *MX_FORMATS))
        ).name
        if self.model_tensor is None:
            # Bad parameters are refused before any tensor is read. Those of blocks wait for its shape.
            if mx_format is None and self.parameters.block_size is None:
                self.parameters.encoding(name)
        elif name != self.model_tensor.dtype:
            raise InvalidValueError(
                f"the model's tensor {self.model_tensor.name!r} is {self.model_tensor.dtype}, not {name}; "
                "leave out the type, or choose another tensor with ",
                Hint("tensor"),
            )
        return self._replace(dtype=name, dtype_was_given=True, mx_format=mx_format)

    def encoding(self, stored_dtype: str | None = None, stored_shape: Shape | None = None) -> Encoding:
        """The encoding. A type and a shape that the file itself records serve if none was given."""
        if self.model_tensor is not None:
            return self.model_tensor.encoding
        dtype = self.dtype or stored_dtype
        if dtype is None:
            needs = (self.parameters.given[0], " needs") if self.has_parameters else ("give",)
            raise InvalidValueError(
                *needs, " the type of the elements: add ", Hint("dtype"), ", such as ", Hint("dtype", "uint8")
            )
        if self.mx_format is None:
            return self.parameters.encoding(dtype, self.shape or stored_shape)
        if self.parameters.scale is None:
            scale = Hint(f"{self.parameters.prefix}scale", "FILE")
            raise InvalidValueError(f"{self.mx_format} has a scale for each block; give them with ", scale)
        mx = self.parameters.for_mx(self.mx_format).encoding(dtype, self.shape or stored_shape).as_affine()
        if (
            fraction_bits := MX_FORMATS[self.mx_format].fraction_bits
        ) and mx.scale.dtype.name == POWER_OF_TWO.name:
            # The format's own scales are those of 1.0, and an encoding's are those of one step.
            return Affine(dtype, mx.scale.astype(np.float32) / 2**fraction_bits, 0, mx.axis, mx.block_size)
        return mx

    def tensors_that_fit(self, count: float, size: int | None = None) -> Message:
        """A line that names the alternatives that have `count` elements, or as raw codes `size` bytes."""
        parts: list[object] = []
        for selector, tensor in self.alternatives:
            if size is not None and self.model_tensor is not None:
                fits = size == element_type(tensor.dtype).packed_size(tensor.size)
            else:
                fits = count == tensor.size
            if fits:
                parts += " or " if parts else "\nIt fits ", Hint("tensor", selector)
        return Message(*parts, "." if parts else "")


def describe(
    dtype: DTypeLike | Encoding | None = None,
    parameters: Parameters = Parameters(),  # noqa: B008 (a tuple)
    *,
    like: FilePath | None = None,
    tensor: str | None = None,
    side: Literal["input", "output"] = "output",
    shape: Sequence[int] | None = None,
    runtime: str | None = None,
) -> TensorDescription:
    """Gather what is known of a tensor, and refuse arguments that contradict each other.

    Args:
        dtype: An element type, an MX format, or a whole encoding.
        parameters: The parameters, if `dtype` is not an encoding.
        like: A model file, which gives the type, parameters and shape.
        tensor: Which of its tensors: a name, "input:N" or "output:N". By default the first of `side`.
        shape: The shape, in place of the model's.
        runtime: Whose arithmetic turns codes into real values and back. By default "vnn".

    >>> describe("uint8", Parameters(scale=0.5, zero_point=3)).encoding()
    Affine('uint8', scale=0.5, zero_point=3)
    """
    if runtime is not None:
        find_runtime(runtime)
    if isinstance(dtype, Affine | FixedPoint | Plain):
        parameters, dtype = Parameters.of(dtype), dtype.dtype
    described = TensorDescription(None, checked_shape(shape), runtime, parameters)
    if like is None:
        if tensor is not None:
            raise InvalidValueError(
                Hint("tensor"), " chooses a model's tensor, so it needs ", Hint("like", "MODEL")
            )
        return described.with_type(dtype)

    if parameters.given:
        raise InvalidValueError(Hint("like"), " supplies the parameters, so leave out ", parameters.given[0])
    model, chosen = _model_tensor(like, f"{side}:0" if tensor is None else tensor)
    described = described.with_model_tensor(chosen)._replace(
        models_runtime=model.format if model.format in ("tflite", "onnx") else None,
        alternatives=_others(model, chosen) if tensor is None and shape is None else (),
    )
    if shape is not None:
        described = described._replace(shape=checked_shape(shape), shape_is_models=False)
    return described.with_type(dtype)


def _has_fixed_shape(tensor: TensorInfo) -> bool:
    return tensor.shape is not None and min(tensor.shape, default=0) >= 0


def _others(model: Model, chosen: TensorInfo) -> tuple[tuple[str, TensorInfo], ...]:
    return tuple(
        (f"{side}:{index}", tensor)
        for side, tensors in (("input", model.inputs), ("output", model.outputs))
        for index, tensor in enumerate(tensors)
        if tensor is not chosen and tensor.dtype in ELEMENT_TYPES and _has_fixed_shape(tensor)
    )


def _model_tensor(path: FilePath, selector: str) -> tuple[Model, TensorInfo]:
    from quantkit.models import read_model

    model = read_model(path)
    try:
        tensor = model.find(selector)
        _ = tensor.encoding  # which says why, if there is none
    except InvalidValueError as error:
        raise InvalidValueError(f"{path}: ", error) from None
    return model, tensor
