"""The options for reading and writing tensor files."""

import sys
from collections.abc import Generator
from contextlib import AbstractContextManager
from typing import Annotated, Any

import numpy as np

from quantkit.cli._console import progress
from quantkit.cli._options import option, parse_numbers, refuse_unused
from quantkit.cli._parameters import option_group
from quantkit.element_types import is_integer
from quantkit.encodings import Encoding
from quantkit.errors import InvalidValueError, check_choice
from quantkit.files import Reader
from quantkit.files.conversion import Conversion
from quantkit.files.description import TensorDescription
from quantkit.files.destination import checked_format, create_for
from quantkit.files.formats import FORMATS
from quantkit.files.opening import open_tensor, open_with, suited_to
from quantkit.files.options import ReadOptions
from quantkit.files.writer import FLOAT_FORMATS, WriteOptions

_WRITABLE = [name for name, format in FORMATS.items() if format.writer_class]


def _file_option(*flags_and_metavar: str, help: str) -> Any:
    return option(*flags_and_metavar, help=help, group="Files")


@option_group
class InputOptions:
    """How to read tensor files."""

    in_format: Annotated[
        str | None,
        _file_option("--in-format", "FORMAT", help=f"Whatever the extension: {', '.join(FORMATS)}."),
    ] = None
    decimal: Annotated[
        str | None, _file_option("--decimal", "MARK", help="point or comma, for text such as 1,5.")
    ] = None
    match: Annotated[
        str | None,
        _file_option("--match", "REGEX", help="Read only what this matches in each line, or its (groups)."),
    ] = None
    columns: Annotated[
        str | None, _file_option("--columns", "LIST", help="Read only these columns, from 0: 1,3-5.")
    ] = None

    def options(self) -> ReadOptions:
        """These flags, as the library takes them."""
        columns: Any = self.columns
        return ReadOptions(
            format=self.in_format, decimal=self.decimal, match=self.match, columns=columns
        ).checked()

    def open_one_of_several(self, path: str, shape: tuple[int, ...] | None) -> AbstractContextManager[Reader]:
        """Open a file with only the options that suit its format."""
        return open_with(path, suited_to(path, self.options()._replace(shape=shape)))

    def open_tensor(self, path: str, tensor: TensorDescription) -> AbstractContextManager[Reader]:
        return open_tensor(path, tensor, self.options())


@option_group
class ImageInputOptions(InputOptions):
    """How to read tensor files that may be images."""

    mean: Annotated[
        str | None,
        _file_option(
            "--mean", "M", help="An image becomes (pixel - M) / D, with pixels from 0 to 255. One, or R,G,B."
        ),
    ] = None
    std: Annotated[str | None, _file_option("--std", "D", help="See --mean.")] = None
    bgr: Annotated[
        bool,
        _file_option("--bgr", help="Read an image as B,G,R, which is then --mean's and --std's order too."),
    ] = False
    fit: Annotated[
        str | None,
        _file_option(
            "--fit", "HOW", help="Resize an image by stretch, crop or letterbox. [default: stretch]"
        ),
    ] = None
    pad: Annotated[
        int | None, _file_option("--pad", "PIXEL", help="The grey of a letterbox's borders. [default: 114]")
    ] = None

    def options(self) -> ReadOptions:
        mean = None if self.mean is None else parse_numbers("--mean", self.mean)
        std = None if self.std is None else parse_numbers("--std", self.std)
        return (
            super().options()._replace(mean=mean, std=std, bgr=self.bgr, fit=self.fit, pad=self.pad).checked()
        )


@option_group
class OutputOptions:
    """Where and how to write a tensor."""

    output: Annotated[
        str | None, _file_option("-o", "--output", "OUT", help="Write here, in place of standard output.")
    ] = None
    out_format: Annotated[
        str | None,
        _file_option("--out-format", "FORMAT", help=f"Whatever the extension: {', '.join(_WRITABLE)}."),
    ] = None
    name: Annotated[str | None, _file_option("--name", "NAME", help="The name in generated C.")] = None

    @property
    def path(self) -> str:
        if self.output == "":  # as from a shell variable that was never set
            raise InvalidValueError("the name after -o is empty")
        return "-" if self.output is None else self.output

    def options(self, float_format: str = "exact") -> WriteOptions:
        """These flags, as the library takes them."""
        return WriteOptions(self.path, self.out_format, float_format, name=self.name)

    def format_for(self, encoding: Encoding | None = None) -> str:
        """The output's format, once it is known to suit the options and `encoding`."""
        return checked_format(self.options(), encoding)

    def save(self, codes: np.ndarray, encoding: Encoding, float_format: str = "exact") -> None:
        with create_for(self.options(float_format), encoding, codes.shape) as writer:
            writer.write(codes)

    def watch(self, conversion: Conversion) -> Generator[np.ndarray, None, None]:
        """`with_progress`, but numbers that scroll past are their own sign of progress."""
        return with_progress(conversion, shown=not (self.path == "-" and sys.stdout.isatty()))


def with_progress(conversion: Conversion, *, shown: bool = True) -> Generator[np.ndarray, None, None]:
    """A conversion's blocks, with the share of its file that has been read."""
    reader, before = conversion.reader, 0.0
    with progress(reader.name, None if reader.progress() is None else 1) as advance:
        for block in conversion:
            share = reader.progress()
            if shown:
                advance(block.size if share is None else share - before)
            before = share or 0.0
            yield block


FloatFormat = Annotated[
    str | None,
    _file_option("--float-format", "STYLE", help="exact reads back as the same float32; fixed is C's %f."),
]


def float_style(given: str | None, default: str, format: str, encoding: Encoding) -> str:
    """The value of --float-format, which only real values in text have a use for."""
    if format not in ("text", "c") or is_integer(encoding.dtype):
        refuse_unused("is for real values written as text", float_format=given)
    style = (default if format == "text" else "exact") if given is None else given
    check_choice("float format", style, FLOAT_FORMATS)
    return style
