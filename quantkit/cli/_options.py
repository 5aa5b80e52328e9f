"""Options that several commands share, each declared once.

A command takes a single option by annotating a parameter with one of the aliases here. It takes a
whole group by annotating a parameter with the group's dataclass:

    def command(file: str, options: EncodingOptions, dtype: Dtype = None, json: Json = False) -> None:
        tensor = options.resolve(dtype, side="output")
        ...  # tensor.dtype, tensor.shape, tensor.runtime, tensor.encoding()
"""

import math
import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np

from quantkit.arrays import MAX_RANK
from quantkit.cli._parameters import argument as argument
from quantkit.cli._parameters import option as option
from quantkit.cli._parameters import option_group
from quantkit.element_types import ELEMENT_TYPES, MX_FORMATS
from quantkit.encodings import Affine, FixedPoint
from quantkit.errors import InvalidValueError, check_choice
from quantkit.files import description
from quantkit.files.description import DEFAULT_RUNTIME, TensorDescription
from quantkit.files.formats import format_of
from quantkit.files.names import file_of
from quantkit.runtimes import MULTIPLIER_ROUNDINGS, RUNTIMES, find_runtime

if TYPE_CHECKING:
    from quantkit.files.parameter_files import ParameterFiles

_MAX_ELEMENTS = 2**60  # the size in bytes must fit 64 bits


TYPE_NAMES = ", ".join((*ELEMENT_TYPES, *MX_FORMATS))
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
    if runtime.partition(":")[0] != "tflite" or (own == "single" and given != own):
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


def encoding_flags(encoding: Affine | FixedPoint) -> str:
    """The flags that give these parameters again, to the last bit."""
    if isinstance(encoding, FixedPoint):
        return f"--fixed-point {encoding.position}"
    scales = ",".join(map(str, np.array(encoding.scale, np.float32, ndmin=1)))
    zero_points = ",".join(map(str, np.ravel(encoding.zero_point)))
    axis = "" if encoding.axis is None else f" --axis {encoding.axis}"
    return f"--scale {scales} --zero-point {zero_points}{axis}"


def saved_flags(encoding: Affine | FixedPoint, files: "ParameterFiles | None") -> str:
    """`encoding_flags`, with any `files` that hold the parameters. Those of blocks are never spelled out."""
    from quantkit.files.parameter_files import ParameterFiles, shared_zero_point

    scales, zero_points, _ = files or ParameterFiles()
    if isinstance(encoding, FixedPoint) or (scales is None and encoding.block_size is None):
        return encoding_flags(encoding)
    flags: list[object] = ["--scale", scales or "FILE"]
    if (zero_point := shared_zero_point(encoding)) != 0:
        flags += "--zero-point", (zero_points or "FILE") if zero_point is None else zero_point
    if encoding.axis is not None:
        flags += "--axis", encoding.axis
    if encoding.block_size is not None:
        flags += "--block-size", encoding.block_size
    flags += "--scale-dtype", getattr(encoding.scale, "dtype", "float32")
    return shlex.join(map(str, flags))


def _numbers_or_file(flag: str, text: str | None) -> list[float] | str | None:
    if text is None:
        return None
    try:
        return parse_numbers(flag, text)
    except InvalidValueError:
        if format_of(text) or Path(file_of(text)).is_file():
            return text
        raise


def _items(text: str, separator: str) -> list[str]:
    return re.split(separator, text.strip().strip("[]()").strip().removesuffix(","))


def _number(text: str) -> float:
    """A number, or a product and quotient of several, such as 0.5*0.25/0.75."""
    if re.fullmatch(r"[-+]?[0-9]{1,18}", text):
        return int(text)
    first, *rest = re.split(r"([*/])", text)
    value = float(first)
    for sign, operand in zip(rest[::2], rest[1::2], strict=True):
        value = value * float(operand) if sign == "*" else value / float(operand)
    return value


def parse_parameters(
    scale: str | None = None,
    zero_point: str | None = None,
    axis: int | None = None,
    fixed_point: int | None = None,
    prefix: str = "--",
    block_size: int | None = None,
    scale_dtype: str | None = None,
) -> description.Parameters:
    """Quantization parameters as typed, under flags that start with `prefix`."""
    scales = _numbers_or_file(f"{prefix}scale", scale)
    zero_points = _numbers_or_file(f"{prefix}zero-point", zero_point)
    # One zero point serves every channel, and so does one scale beside many zero points.
    many_zero_points = zero_points is not None and len(zero_points) > 1
    return description.Parameters(
        scales[0] if scales and len(scales) == 1 and many_zero_points else scales,
        zero_points if zero_points is None or many_zero_points else zero_points[0],
        axis,
        fixed_point,
        prefix.removeprefix("--").replace("-", "_"),
        block_size,
        scale_dtype,
    )


def _encoding_option(flag: str, metavar: str, help: str) -> Any:
    return option(flag, metavar, help=help, group="Encoding")


@option_group
class EncodingOptions:
    """The ENCODING group: parameters typed or taken from a model, with the shape and the runtime."""

    scale: Annotated[
        str | None,
        _encoding_option(
            "--scale", "S", "real = (code - Z) * S. With --axis, a list (0.1,0.2,0.4) or a file."
        ),
    ] = None
    zero_point: Annotated[
        str | None,
        _encoding_option("--zero-point", "Z", "The code of real zero, 0 unless given; a list, or a file."),
    ] = None
    axis: Annotated[
        int | None, _encoding_option("--axis", "A", "The NumPy axis that channels or blocks run along.")
    ] = None
    block_size: Annotated[
        int | None,
        _encoding_option("--block-size", "N", "A scale for every N values along --axis, or the last axis."),
    ] = None
    scale_dtype: Annotated[
        str | None, _encoding_option("--scale-dtype", "TYPE", "float32, float16, bfloat16 or float8_e8m0fnu.")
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
        return description.describe(
            dtype,
            parse_parameters(
                self.scale,
                self.zero_point,
                self.axis,
                self.fixed_point,
                "--",
                self.block_size,
                self.scale_dtype,
            ),
            like=self.like,
            tensor=self.tensor,
            side=side,
            shape=None if self.shape is None else parse_shape(self.shape),
            runtime=self.runtime,
        )
