"""The options for reading and writing tensor files, and what a file is taken to hold."""

import os
import stat
import sys
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from quantkit.cli._console import note, progress, warn
from quantkit.cli._options import TensorDescription, option, parse_numbers, refuse_unused
from quantkit.element_types import ELEMENT_TYPES, FLOAT_TYPES
from quantkit.encodings import Encoding, Plain
from quantkit.errors import InvalidValueError, check_choice
from quantkit.files import Reader, Writer, open_writer
from quantkit.files.conversion import REALS, Conversion
from quantkit.files.formats import FORMATS, find_format
from quantkit.files.names import file_of
from quantkit.files.opening import open_with, suited_to
from quantkit.files.options import ReadOptions
from quantkit.files.source import SizeError
from quantkit.files.writer import FLOAT_FORMATS

_WRITABLE = [name for name, format in FORMATS.items() if format.writer_class]


def _file_option(*flags_and_metavar: str, help: str) -> Any:
    return option(*flags_and_metavar, help=help, group="Files")


@dataclass(frozen=True)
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

    def open(self, path: str, shape: tuple[int, ...] | None) -> AbstractContextManager[Reader]:
        return open_with(path, self.options()._replace(shape=shape))

    def open_one_of_several(self, path: str, shape: tuple[int, ...] | None) -> AbstractContextManager[Reader]:
        """`open`, with only the options that suit this file's format."""
        return open_with(path, suited_to(path, self.options()._replace(shape=shape)))

    @contextmanager
    def open_tensor(self, path: str, tensor: TensorDescription) -> Iterator[Reader]:
        """`open` in the tensor's shape. A file of another size is told which of the model's tensors fit."""
        try:
            with self.open(path, tensor.shape) as reader:
                yield reader
        except SizeError as error:
            raise InvalidValueError(f"{error}{tensor.tensor_hint(error.count, error.size)}") from None


@dataclass(frozen=True)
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

    def options(self) -> ReadOptions:
        mean = None if self.mean is None else parse_numbers("--mean", self.mean)
        std = None if self.std is None else parse_numbers("--std", self.std)
        return super().options()._replace(mean=mean, std=std, bgr=self.bgr)


@dataclass(frozen=True)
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

    def format_for(self, encoding: Encoding | None = None) -> str:
        """The output's format, once it is known to suit the options and `encoding`."""
        format = find_format(self.path, self.out_format, writing=True).name
        if format != "c":
            refuse_unused("names a C array, and the output is not C", name=self.name)
        if format == "raw" and self.path == "-" and sys.stdout.isatty():
            raise InvalidValueError(
                "raw bytes would garble the terminal; give -o FILE, or redirect the output"
            )
        if format == "qtensor" and encoding is not None and encoding.dtype.name in FLOAT_TYPES:
            raise InvalidValueError(f"{self.path}: a .qtensor file holds codes, not {encoding.dtype} values")
        return format

    def open(
        self, encoding: Encoding, shape: Sequence[int] | None, float_format: str = "exact"
    ) -> AbstractContextManager[Writer]:
        return open_writer(
            self.path,
            encoding.dtype,
            shape=shape,
            format=self.format_for(encoding),
            float_format=float_format,
            encoding=encoding,
            name=self.name,
        )

    def save(self, codes: np.ndarray, encoding: Encoding, float_format: str = "exact") -> None:
        with self.open(encoding, codes.shape, float_format) as writer:
            writer.write(codes)

    def stream(self, conversion: Conversion, float_format: str) -> None:
        """Write a conversion's result as it comes."""
        # Numbers that scroll past are their own sign of progress.
        scrolls = self.path == "-" and sys.stdout.isatty()
        with closing(with_progress(conversion, shown=not scrolls)) as blocks:
            # A pipe cannot take back what it was sent, so a small file is checked to its end first.
            first = list(islice(blocks, 2))
            with self.open(conversion.target, conversion.shape, float_format) as writer:
                for block in chain(first, blocks):
                    writer.write(block)
                writer.shape = conversion.shape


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


def real_batches(reals: Conversion, *, whole: bool, shown: bool = True) -> Iterator[np.ndarray]:
    """A file's real values, for calibration: flat blocks, or with `whole` one array in its shape."""
    blocks = (block.ravel() for block in with_progress(reals, shown=shown))
    if not whole:
        yield from blocks
    elif parts := list(blocks):
        if reals.reader.shape == (reals.count,):
            raise InvalidValueError(f"{reals.reader.name} is a flat list of values, so --axis needs --shape")
        yield np.concatenate(parts).reshape(reals.shape)


FloatFormat = Annotated[
    str | None,
    _file_option("--float-format", "STYLE", help="exact reads back as the same float32; fixed is C's %f."),
]


def float_style(given: str | None, default: str, format: str, encoding: Encoding) -> str:
    """The value of --float-format, which only real values in text have a use for."""
    if format not in ("text", "c") or encoding.dtype.name not in FLOAT_TYPES:
        refuse_unused("is for real values written as text", float_format=given)
    style = (default if format == "text" else "exact") if given is None else given
    check_choice("float format", style, FLOAT_FORMATS)
    return style


def warn_of_blurred_codes(name: object, step: float) -> None:
    """For values written with %f, whose codes lie `step` apart."""
    if np.float32(step) < np.float32(1e-6):
        warn(
            f"{name}: six decimals cannot tell neighbouring codes apart at scale {step:g}; "
            "give --float-format exact or --raw"
        )


def refuse_overwriting(inputs: Iterable[str | None], outputs: Iterable[str]) -> None:
    """Refuse an output that is also an input, under any name. A conversion can seldom be undone."""
    read = {_identity(file_of(path), sys.stdin): path for path in inputs if path is not None}
    for path in outputs:
        if (identity := _identity(path, sys.stdout)) is not None and identity in read:
            name = "standard input" if read[identity] == "-" else read[identity]
            raise InvalidValueError(f"{name} is both an input and the output; give -o another name")


def _identity(path: str, standard_stream: Any) -> tuple[int, int] | None:
    if path == "-" and standard_stream is None:
        raise InvalidValueError("standard input or output is closed; name a file")
    try:
        status = os.fstat(standard_stream.fileno()) if path == "-" else Path(path).stat()
    except OSError:
        return None  # whoever opens it reports that
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def stored_encoding(reader: Reader, tensor: TensorDescription, *, type_flag: str = "--dtype") -> Encoding:
    """The encoding of the elements in a file, given what the options say of its tensor.

    A type that was typed makes text hold codes. One from --like does so only if the text looks it,
    since the boards' tools dump real values under the same names.
    """
    if reader.needs_type and tensor.dtype is None:
        raise InvalidValueError(
            f"{reader.name}: a {reader.format} file does not say its element type; "
            f"give it with {type_flag}, such as {type_flag} uint8"
        )
    if tensor.dtype in FLOAT_TYPES:
        holds_reals = reader.format == "text" or reader.dtype in (np.float32, np.float64)
        return REALS if holds_reals else tensor.encoding()
    if tensor.dtype is not None:
        if tensor.dtype_was_typed or reader.needs_type or reader.holds_codes:
            return tensor.encoding()
        if reader.holds_codes is None and reader.written_as_integers():
            note(f"{reader.name}: read as {tensor.dtype} codes, since its numbers are all integers")
            return tensor.encoding()
        note(f"{reader.name}: read as real values; if they are codes, give {type_flag} {tensor.dtype}")
        return Plain(_own_type(reader))
    if tensor.has_parameters and not reader.holds_codes:
        raise InvalidValueError(
            f"{reader.name} is taken to hold real values, so {tensor.parameters.given[0]} has nothing to "
            f"describe; if it holds codes, give their type with {type_flag}"
        )
    return tensor.encoding(_own_type(reader))


def _own_type(reader: Reader) -> str:
    """The element type nearest to what the file says of itself."""
    if reader.dtype is not None and reader.dtype.name in ELEMENT_TYPES:
        return reader.dtype.name
    return "int32" if reader.holds_codes and reader.dtype != np.bool_ else "float32"
