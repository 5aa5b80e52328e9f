"""Which of `convert`'s options describe its input, and which its output."""

from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

from quantkit.cli._console import note
from quantkit.cli._files import stored_encoding
from quantkit.cli._options import EncodingOptions, Parameters, TensorDescription, option
from quantkit.element_types import ELEMENT_TYPES, FLOAT_TYPES
from quantkit.encodings import Encoding, Plain
from quantkit.errors import InvalidValueError
from quantkit.files import Reader
from quantkit.files.conversion import is_plain_integer
from quantkit.files.formats.image import ImageReader


def _source_option(flag: str, metavar: str, help: str) -> Any:
    return option(flag, metavar, help=help, group="Source")


@dataclass(frozen=True)
class SourceOptions:
    """The input's type, and its parameters for when ENCODING describes the output."""

    from_type: Annotated[
        str | None,
        _source_option(
            "--from", "TYPE", "The input's type. Raw and hex files need it, and so do codes in text."
        ),
    ] = None
    from_scale: Annotated[
        str | None, _source_option("--from-scale", "S", "The input's scale, if it holds codes.")
    ] = None
    from_zero_point: Annotated[str | None, _source_option("--from-zero-point", "Z", "Its zero point.")] = None
    from_axis: Annotated[int | None, _source_option("--from-axis", "A", "Its channel axis.")] = None
    from_fixed_point: Annotated[
        int | None, _source_option("--from-fixed-point", "N", "Its fixed-point position.")
    ] = None


class Sides(NamedTuple):
    """What the options say of each side. The shape to read is the source's."""

    source: TensorDescription
    target: TensorDescription


def describe_sides(
    to: str | None, encoding: EncodingOptions, source: SourceOptions, permutation: tuple[int, ...] | None
) -> Sides:
    """ENCODING describes the output, unless that is a float type."""
    tensor = encoding.resolve(None, side="input")
    if to is None and tensor.dtype is None:
        raise InvalidValueError(
            f"give the type to convert to, with --like MODEL or --to {'|'.join(ELEMENT_TYPES)}"
        )
    parameters = Parameters(
        source.from_scale, source.from_zero_point, source.from_axis, source.from_fixed_point, "--from-"
    )
    bare = tensor._replace(dtype=None, parameters=Parameters(), model_tensor=None)
    if to in FLOAT_TYPES and to != tensor.dtype and not parameters.given:
        return Sides(tensor.with_type(source.from_type), bare.with_type(to))

    shape = tensor.shape
    if encoding.shape is None and shape is not None and permutation is not None:
        # The model's shape is that of the result.
        if len(shape) != len(permutation):
            raise InvalidValueError(
                f"--layout names {len(permutation)} axes, but the model's shape is {shape}"
            )
        shape = tuple(shape[permutation.index(axis)] for axis in range(len(shape)))
    return Sides(
        bare._replace(shape=shape, parameters=parameters).with_type(source.from_type), tensor.with_type(to)
    )


def source_encoding(reader: Reader, sides: Sides, target: Encoding, *, is_calibrated: bool) -> Encoding:
    """The encoding to read a file in. Integers with no parameters of their own take a decision."""
    described = sides.source
    only_model_speaks = (
        sides.target.model_tensor is not None and described.dtype is None and not described.has_parameters
    )
    if (
        only_model_speaks
        and isinstance(reader, ImageReader)
        and reader.pixels_are_codes(target.dtype.name, is_quantized=sides.target.has_parameters)
    ):
        return target
    source = stored_encoding(reader, described, type_flag="--from")
    declared = described.dtype or (None if reader.dtype is None else reader.dtype.name)
    if is_plain_integer(target) or not is_plain_integer(source) or reader.holds_codes is False:
        return source
    if isinstance(target, Plain):
        if reader.format == "qtensor" or described.dtype is not None:
            note(f"{reader.name}: no parameters were given, so the codes become numbers unscaled")
        return source
    if not is_calibrated and declared in (None, target.dtype.name):
        note(
            f"{reader.name}: taken to hold {target.dtype} codes already, which are not quantized again; "
            "--from-scale describes other codes"
        )
        return target
    if reader.format == "qtensor":
        raise InvalidValueError(
            f"{reader.name} holds codes: give their parameters with --from-scale and --from-zero-point, "
            "or --from-fixed-point"
        )
    if declared in ELEMENT_TYPES:
        note(
            f"{reader.name}: its {declared} elements are taken as real values; "
            "if they are codes, give --from-scale"
        )
    return source
