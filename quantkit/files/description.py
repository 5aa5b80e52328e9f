"""What a caller knows of the tensor in a file: a type, parameters and a shape, given or from a model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from quantkit.element_types import ELEMENT_TYPES, FLOAT_TYPES, code_range, element_type
from quantkit.encodings import Affine, Encoding, FixedPoint, Plain
from quantkit.errors import Hint, InvalidValueError, Message
from quantkit.files.names import FilePath, Shape
from quantkit.files.options import checked_shape
from quantkit.runtimes import find_runtime

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

    from quantkit.models import Model, TensorInfo

DEFAULT_RUNTIME = "vnn"
_PARAMETER_NAMES = ("scale", "zero_point", "axis", "fixed_point")


class Parameters(NamedTuple):
    """Quantization parameters that wait for their element type, which may come from a file."""

    scale: ArrayLike | None = None
    zero_point: ArrayLike | None = None
    axis: int | None = None
    fixed_point: int | None = None
    #: How the arguments that gave them start, as "from_" does in `from_scale`.
    prefix: str = ""

    @classmethod
    def of(cls, encoding: Encoding) -> Parameters:
        if isinstance(encoding, Affine):
            return cls(encoding.scale, encoding.zero_point, encoding.axis)
        return cls(fixed_point=encoding.position) if isinstance(encoding, FixedPoint) else cls()

    @property
    def given(self) -> list[Hint]:
        """The arguments that were used."""
        return [self._hint(name) for name in _PARAMETER_NAMES if getattr(self, name) is not None]

    def encoding(self, dtype: str) -> Encoding:
        """The encoding of `dtype` with these parameters, which is `Plain` if there are none."""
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
        zero_point = 0 if self.zero_point is None else self.zero_point
        for name, values in ("scale", self.scale), ("zero_point", zero_point):
            if np.size(values) > 1 and self.axis is None:
                raise InvalidValueError(
                    *(self._hint(name), f" has {np.size(values)} values: add ", self._hint("axis")),
                    " if that is one a channel, or write a single number with a decimal point",
                )
        try:
            return Affine(dtype, self.scale, zero_point, self.axis)
        except InvalidValueError as error:
            names = [part for hint in given for part in (" and ", hint)][1:]
            whose = (*names, ": ") if self.prefix else ()
            raise InvalidValueError(*whose, error, self._zero_point_advice(dtype)) from None

    def _hint(self, name: str, value: object = None) -> Hint:
        return Hint(self.prefix + name, value)

    def _zero_point_advice(self, dtype: str) -> Message:
        """What a zero point that is no code of `dtype` is likely to be."""
        given, (low, high) = np.array(self.zero_point or 0, float, ndmin=1), code_range(dtype)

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

    @property
    def runtime(self) -> str:
        return self.named_runtime or DEFAULT_RUNTIME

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
        name = element_type(dtype, ELEMENT_TYPES).name
        if self.model_tensor is None:
            self.parameters.encoding(name)  # so that bad parameters are refused before any file is read
        elif name != self.model_tensor.dtype:
            raise InvalidValueError(
                f"the model's tensor {self.model_tensor.name!r} is {self.model_tensor.dtype}, not {name}; "
                "leave out the type, or choose another tensor with ",
                Hint("tensor"),
            )
        return self._replace(dtype=name, dtype_was_given=True)

    def encoding(self, stored_dtype: str | None = None) -> Encoding:
        """The encoding. `stored_dtype`, a type that the file itself records, serves if none was given."""
        if self.model_tensor is not None:
            return self.model_tensor.encoding
        dtype = self.dtype or stored_dtype
        if dtype is None:
            needs = (self.parameters.given[0], " needs") if self.has_parameters else ("give",)
            raise InvalidValueError(
                *needs, " the type of the elements: add ", Hint("dtype"), ", such as ", Hint("dtype", "uint8")
            )
        return self.parameters.encoding(dtype)

    def tensors_that_fit(self, count: float, size: int | None = None) -> Message:
        """A line that names the alternatives that have `count` elements, or as raw codes `size` bytes."""
        parts: list[object] = []
        for selector, tensor in self.alternatives:
            if size is not None and self.model_tensor is not None:
                fits = size == tensor.size * element_type(tensor.dtype).dtype.itemsize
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
        dtype: An element type, or a whole encoding.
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
        _refuse_unsupported(dtype)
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


def _refuse_unsupported(encoding: Encoding) -> None:
    if encoding.dtype.name not in ELEMENT_TYPES:
        raise InvalidValueError(f"files of {encoding.dtype} elements cannot be converted")
    if isinstance(encoding, Affine) and encoding.block_size is not None:
        raise InvalidValueError("files cannot be converted with parameters for blocks")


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
        _refuse_unsupported(tensor.encoding)
    except InvalidValueError as error:
        raise InvalidValueError(f"{path}: ", error) from None
    return model, tensor
