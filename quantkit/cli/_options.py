"""Options that several commands share, each declared once.

A command takes a single option by annotating a parameter with one of the aliases here. It takes a
whole group by annotating a parameter with the group's dataclass:

    def command(file: str, options: EncodingOptions, dtype: Dtype = None, json: Json = False) -> None:
        tensor = options.resolve(dtype, side="output")
        ...  # tensor.dtype, tensor.shape, tensor.runtime, tensor.encoding()
"""

import math
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import numpy as np
import typer

from quantkit.arrays import MAX_RANK
from quantkit.element_types import ELEMENT_TYPES, FLOAT_TYPES, element_type
from quantkit.encodings import Affine, Encoding, FixedPoint, Plain
from quantkit.errors import InvalidValueError, check_choice
from quantkit.runtimes import MULTIPLIER_ROUNDINGS, RUNTIMES, find_runtime

if TYPE_CHECKING:
    from quantkit.models import Model, TensorInfo

DEFAULT_RUNTIME = "vnn"
_MAX_ELEMENTS = 2**60  # the size in bytes must fit 64 bits


def option(*flags_and_metavar: str, help: str, group: str | None = None, **settings: Any) -> Any:
    """A Typer option from its flags, then the name of its value unless it is a switch."""
    flags = [word for word in flags_and_metavar if word.startswith("-")]
    metavar = next((word for word in flags_and_metavar if not word.startswith("-")), None)
    return typer.Option(*flags, metavar=metavar, help=help, rich_help_panel=group, **settings)


TYPE_NAMES = ", ".join(ELEMENT_TYPES)
Dtype = Annotated[str | None, option("--dtype", "TYPE", help=f"The type of the elements: {TYPE_NAMES}.")]
Json = Annotated[bool, option("--json", help="Print the report as JSON.")]
Rounding = Annotated[
    str | None,
    option(
        "--rounding", "MODE", help="double, or single for TFLITE_SINGLE_ROUNDING builds. [default: double]"
    ),
]
Top = Annotated[int | None, option("--top", "K", help="Print the K largest values.", min=1)]
Labels = Annotated[str | None, option("--labels", "FILE", help="Names for --top, one a line.")]


def refuse_unused(reason: str, **flags: object) -> None:
    """Refuse the first of these flags that was given, as "--flag `reason`". Underscores become hyphens."""
    for name, value in flags.items():
        if value is not None and value is not False:
            raise InvalidValueError(f"--{name.replace('_', '-')} {reason}")


def rounding_for(runtime: str, given: str | None) -> str:
    """The value of --rounding, which only TFLite's arithmetic has a use for."""
    own = find_runtime(runtime).rounding
    if runtime != "tflite" and not (runtime == "tflite:single" and given == own):
        refuse_unused(f"is for --runtime tflite, not {runtime}", rounding=given)
    rounding = own if given is None else given
    check_choice("rounding", rounding, MULTIPLIER_ROUNDINGS)
    return rounding


def parse_numbers(flag: str, text: str) -> list[float]:
    """One number or a list of them, as typed or as pasted from a model's description. 1/255 is a number."""
    try:
        return [_number(item) for item in _items(text, r"\s*[,;]\s*|\s+")]
    except (ValueError, ZeroDivisionError):
        raise InvalidValueError(
            f"{flag} takes a number, or numbers with commas between, not {text!r}"
        ) from None


def parse_number(flag: str, text: str) -> float:
    """Exactly one number."""
    try:
        return _number(text)
    except (ValueError, ZeroDivisionError):
        raise InvalidValueError(f"{flag} takes one number, such as 0.5 or 1/255, not {text!r}") from None


def parse_shape(text: str, flag: str = "--shape") -> tuple[int, ...]:
    """A shape written as 1,224,224,3, as 1x224x224x3, or in brackets."""
    items = _items(text, r"\s*[,xX\xd7]\s*|\s+")
    if not all(re.fullmatch(r"0*[1-9][0-9]{0,29}", item) for item in items):
        raise InvalidValueError(f"{flag} takes positive sizes such as 1,224,224,3, not {text!r}")
    if len(items) > MAX_RANK:
        raise InvalidValueError(f"{flag} has {len(items)} dimensions, and the limit is {MAX_RANK}")
    shape = tuple(map(int, items))
    if math.prod(shape) > _MAX_ELEMENTS:
        raise InvalidValueError(f"{flag} {text} has {math.prod(shape)} elements, more than any file holds")
    return shape


def parse_layout(text: str) -> tuple[int, ...]:
    """The NumPy permutation that FROM:TO stands for, as (0, 3, 1, 2) does for nhwc:nchw."""
    before, _, after = text.lower().partition(":")
    if not before.isalpha() or sorted(before) != sorted(after) or len(set(before)) < len(before):
        raise InvalidValueError(
            f"--layout takes the same letters twice, one an axis, such as nhwc:nchw; not {text!r}"
        )
    return tuple(map(before.index, after))


def encoding_flags(encoding: Affine | FixedPoint) -> str:
    """The flags that give these parameters again, to the last bit."""
    if isinstance(encoding, FixedPoint):
        return f"--fixed-point {encoding.position}"
    scales = ",".join(map(str, np.array(encoding.scale, np.float32, ndmin=1)))
    zero_points = ",".join(map(str, np.ravel(encoding.zero_point)))
    axis = "" if encoding.axis is None else f" --axis {encoding.axis}"
    return f"--scale {scales} --zero-point {zero_points}{axis}"


def _items(text: str, separator: str) -> list[str]:
    return re.split(separator, text.strip().strip("[]()").strip().removesuffix(","))


def _number(text: str) -> float:
    numerator, slash, denominator = text.partition("/")
    if slash:
        return float(numerator) / float(denominator)
    return int(text) if re.fullmatch(r"[-+]?[0-9]{1,18}", text) else float(text)


class Parameters(NamedTuple):
    """Quantization parameters as typed, under flags that start with `prefix`."""

    scale: str | None = None
    zero_point: str | None = None
    axis: int | None = None
    fixed_point: int | None = None
    prefix: str = "--"

    @property
    def given(self) -> list[str]:
        """The flags that were used."""
        flags = zip(("scale", "zero-point", "axis", "fixed-point"), self, strict=False)
        return [self.prefix + flag for flag, value in flags if value is not None]

    def encoding(self, dtype: str) -> Encoding:
        """The encoding of `dtype` with these parameters, which is `Plain` if there are none."""
        if not (given := self.given):
            return Plain(dtype)
        if dtype in FLOAT_TYPES:
            raise InvalidValueError(f"{given[0]} describes integer codes, but the type is {dtype}")
        if self.fixed_point is not None:
            if len(given) > 1:
                raise InvalidValueError(f"{given[0]} and {given[-1]} contradict each other; give one")
            return FixedPoint(dtype, self.fixed_point)
        if self.scale is None:
            raise InvalidValueError(f"{given[0]} needs {self.prefix}scale")
        scales = self._per_channel("scale", self.scale)
        zero_points = self._per_channel("zero-point", "0" if self.zero_point is None else self.zero_point)
        try:
            # One zero point serves every channel, and so does one scale beside many zero points.
            scale = scales[0] if len(scales) == 1 < len(zero_points) else scales
            return Affine(dtype, scale, zero_points if len(zero_points) > 1 else zero_points[0], self.axis)
        except InvalidValueError as error:
            if self.prefix == "--":
                raise
            raise InvalidValueError(f"{' and '.join(given)}: {error}") from None

    def _per_channel(self, name: str, text: str) -> list[float]:
        numbers = parse_numbers(self.prefix + name, text)
        if len(numbers) > 1 and self.axis is None:
            raise InvalidValueError(
                f"{self.prefix}{name} has {len(numbers)} values: add {self.prefix}axis if that is one a "
                "channel, or write a single number with a decimal point"
            )
        return numbers


class TensorDescription(NamedTuple):
    """What the ENCODING options say about a tensor. `dtype` and `shape` are None if they do not say."""

    dtype: str | None
    shape: tuple[int, ...] | None
    runtime: str
    parameters: Parameters
    #: The tensor that --like names.
    model_tensor: "TensorInfo | None"
    #: Whether `dtype` was on the command line, rather than only in the model.
    dtype_was_typed: bool = False
    #: The model's other inputs and outputs by their --tensor, if neither that nor --shape was given.
    alternatives: "tuple[tuple[str, TensorInfo], ...]" = ()

    def tensor_hint(self, count: float, size: int | None = None) -> str:
        """A line that names the alternatives that have `count` elements, or as raw codes `size` bytes."""
        fitting = []
        for selector, tensor in self.alternatives:
            if size is not None and self.model_tensor is not None:
                fits = size == tensor.size * element_type(tensor.dtype).dtype.itemsize
            else:
                fits = count == tensor.size
            if fits:
                fitting.append(f"--tensor {selector}")
        return f"\nIt fits {' or '.join(fitting)}." if fitting else ""

    def with_type(self, dtype: str | None) -> "TensorDescription":
        """The same, once `dtype` from the command line is known to suit the other options."""
        if dtype is None:
            return self
        check_choice("type", dtype, ELEMENT_TYPES)
        if self.model_tensor is None:
            self.parameters.encoding(dtype)  # refused before any file is read
        elif dtype != self.model_tensor.dtype:
            raise InvalidValueError(
                f"the model's tensor {self.model_tensor.name!r} is {self.model_tensor.dtype}, not {dtype}; "
                "leave out the type, or choose another tensor with --tensor"
            )
        return self._replace(dtype=dtype, dtype_was_typed=True)

    @property
    def has_parameters(self) -> bool:
        """Whether a scale or a fixed-point position was typed or comes from the model."""
        if self.model_tensor is not None:
            return not isinstance(self.model_tensor.encoding, Plain)
        return bool(self.parameters.given)

    def encoding(self, stored_dtype: str | None = None) -> Encoding:
        """The encoding. `stored_dtype`, a type that the file itself records, serves if none was given."""
        if self.model_tensor is not None:
            return self.model_tensor.encoding
        dtype = self.dtype or stored_dtype
        if dtype is None:
            needs = f"{self.parameters.given[0]} needs" if self.has_parameters else "give"
            raise InvalidValueError(f"{needs} the type of the elements: add --dtype, such as --dtype uint8")
        return self.parameters.encoding(dtype)


def _encoding_option(flag: str, metavar: str, help: str) -> Any:
    return option(flag, metavar, help=help, group="Encoding")


@dataclass(frozen=True)
class EncodingOptions:
    """The ENCODING group: parameters typed or taken from a model, with the shape and the runtime."""

    scale: Annotated[
        str | None,
        _encoding_option("--scale", "S", "real = (code - Z) * S. With --axis, a list: 0.1,0.2,0.4."),
    ] = None
    zero_point: Annotated[
        str | None, _encoding_option("--zero-point", "Z", "The code of real zero, 0 unless given; or a list.")
    ] = None
    axis: Annotated[
        int | None, _encoding_option("--axis", "A", "The NumPy axis that per-channel lists run along.")
    ] = None
    fixed_point: Annotated[
        int | None, _encoding_option("--fixed-point", "N", "Dynamic fixed point: real = code * 2^-N.")
    ] = None
    like: Annotated[
        str | None, _encoding_option("--like", "MODEL", "Take the type, parameters and shape from a model.")
    ] = None
    tensor: Annotated[
        str | None,
        _encoding_option("--tensor", "NAME", "The tensor for --like: a name, input:N or output:N."),
    ] = None
    shape: Annotated[
        str | None, _encoding_option("--shape", "DIMS", "The shape in NumPy order, such as 1,224,224,3.")
    ] = None
    runtime: Annotated[
        str | None,
        _encoding_option(
            "--runtime", "NAME", f"Whose arithmetic: {', '.join(RUNTIMES)}. [default: {DEFAULT_RUNTIME}]"
        ),
    ] = None

    def resolve(self, dtype: str | None, *, side: Literal["input", "output"]) -> TensorDescription:
        """Check the options against each other and `dtype`. --like defaults to the first tensor of `side`."""
        runtime = DEFAULT_RUNTIME if self.runtime is None else self.runtime
        check_choice("runtime", runtime, RUNTIMES)
        shape = None if self.shape is None else parse_shape(self.shape)
        parameters = Parameters(self.scale, self.zero_point, self.axis, self.fixed_point)
        if self.like is None:
            refuse_unused("chooses a model's tensor, so it needs --like MODEL", tensor=self.tensor)
            return TensorDescription(None, shape, runtime, parameters, None).with_type(dtype)

        if parameters.given:
            raise InvalidValueError(f"--like supplies the parameters, so leave out {parameters.given[0]}")
        model, tensor = _model_tensor(self.like, f"{side}:0" if self.tensor is None else self.tensor)
        others = _others(model, tensor) if self.tensor is None and shape is None else ()
        if shape is None and _has_fixed_shape(tensor):
            shape = tensor.shape
        return TensorDescription(
            tensor.dtype, shape, runtime, parameters, tensor, alternatives=others
        ).with_type(dtype)


def _has_fixed_shape(tensor: "TensorInfo") -> bool:
    return tensor.shape is not None and min(tensor.shape, default=0) >= 0


def _others(model: "Model", chosen: "TensorInfo") -> "tuple[tuple[str, TensorInfo], ...]":
    return tuple(
        (f"{side}:{index}", tensor)
        for side, tensors in (("input", model.inputs), ("output", model.outputs))
        for index, tensor in enumerate(tensors)
        if tensor is not chosen and tensor.dtype in ELEMENT_TYPES and _has_fixed_shape(tensor)
    )


def _model_tensor(path: str, selector: str) -> "tuple[Model, TensorInfo]":
    from quantkit.models import read_model

    model = read_model(path)
    try:
        tensor = model.find(selector)
        _ = tensor.encoding
    except InvalidValueError as error:
        raise InvalidValueError(f"{path}: {error}") from None
    return model, tensor
