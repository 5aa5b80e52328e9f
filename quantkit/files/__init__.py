"""Tensor files: text, raw, `.npy`, C arrays, `$readmemh` words and images.

`load` and `save` move a whole array. `open_reader` and `open_writer` do so in bounded memory:

    with open_reader("in.txt") as reader, open_writer("out.bin", "uint8", shape=reader.shape) as writer:
        for chunk in reader.chunks("float32"):
            writer.write(quantize(chunk, encoding))
        writer.shape = reader.shape  # by now it is known

Everywhere, "-" is standard input or output, and a name that ends in `.gz` is compressed. A file's
faults raise `FileFormatError`, which names the file; the system's raise `OSError` with `filename` set.
What deserves a note, such as a skipped title, is a `QuantkitWarning`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from quantkit.arrays import as_codes, as_numbers
from quantkit.encodings import Encoding, check_encoding
from quantkit.errors import InvalidValueError
from quantkit.files.converter import convert_files
from quantkit.files.description import describe
from quantkit.files.formats import find_format as find_format
from quantkit.files.formats import format_of as format_of
from quantkit.files.labels import read_labels
from quantkit.files.names import FilePath
from quantkit.files.opening import create_with, open_with
from quantkit.files.options import ReadOptions
from quantkit.files.output import atomic_output as atomic_output
from quantkit.files.reader import Reader, file_type
from quantkit.files.source import read_text as read_text
from quantkit.files.writer import FLOAT_FORMATS as FLOAT_FORMATS
from quantkit.files.writer import WriteOptions, Writer

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

# Names imported `as` themselves serve quantkit's own commands, and are not for users.
__all__ = [
    "Reader",
    "Writer",
    "convert_files",
    "describe",
    "load",
    "open_reader",
    "open_writer",
    "read_labels",
    "save",
]


@contextmanager
def open_reader(
    path: FilePath,
    *,
    shape: Sequence[int] | None = None,
    format: str | None = None,
    decimal: str | None = None,
    mean: ArrayLike | None = None,
    std: ArrayLike | None = None,
    bgr: bool = False,
    fit: str | None = None,
    match: str | None = None,
    columns: str | Sequence[int] | None = None,
) -> Iterator[Reader]:
    """A `Reader`, which tells what the file says of itself before any type is chosen. See `load`."""
    keywords: Any = shape, format, decimal, mean, std, bgr, fit, match, columns
    with open_with(path, ReadOptions(*keywords)) as reader:
        yield reader


@contextmanager
def open_writer(
    path: FilePath,
    dtype: DTypeLike,
    *,
    shape: Sequence[int] | None = None,
    format: str | None = None,
    float_format: str = "exact",
    encoding: Encoding | None = None,
    name: str | None = None,
) -> Iterator[Writer]:
    """A `Writer` of `dtype` elements. The file appears only if the block ends well. See `save`."""
    options = WriteOptions(path, format, float_format, encoding, name)
    with create_with(
        options, np.dtype(file_type(dtype) if isinstance(dtype, str) else dtype), shape
    ) as writer:
        yield writer


@contextmanager
def _naming_keywords() -> Iterator[None]:
    """Errors name the commands' flags. For a caller in Python, `--in-format raw` becomes `format="raw"`."""
    try:
        yield
    except InvalidValueError as error:
        message = re.sub(r" --(?:in-|out-)?(format|decimal) ([a-z|]+)", r' \1="\2"', str(error))
        error.args = (re.sub(r"(?<!\S)--(decimal|mean|std|bgr)\b", r"\1", message),)
        raise


def load(
    path: FilePath,
    dtype: DTypeLike | None = None,
    *,
    shape: Sequence[int] | None = None,
    format: str | None = None,
    decimal: str | None = None,
    mean: ArrayLike | None = None,
    std: ArrayLike | None = None,
    bgr: bool = False,
    fit: str | None = None,
    match: str | None = None,
    columns: str | Sequence[int] | None = None,
) -> np.ndarray:
    """The tensor in a file. Nothing is scaled: codes stay codes.

    Args:
        path: The file, whose extension gives the format, or "-" for standard input.
        dtype: The element type. Raw and hex files need it. Text is float32 without it, and is read
            as exact codes with an integer type.
        shape: What the elements must fill. Without it, the shape comes from the file or from a dump's
            name, or else the result is flat. An image is resized to it.
        format: "text", "qtensor", "raw", "npy", "c", "hex" or "image", whatever the extension.
        decimal: "point" or "comma", for text in which a comma could be either.
        mean, std: An image becomes `(pixel - mean) / std`. One number, or one a channel.
        bgr: Give an image's channels as blue, green, red. `mean` and `std` are then in that order too.
    """
    with (
        _naming_keywords(),
        open_reader(
            path,
            shape=shape,
            format=format,
            decimal=decimal,
            mean=mean,
            std=std,
            bgr=bgr,
            fit=fit,
            match=match,
            columns=columns,
        ) as reader,
    ):
        return reader.read(dtype)


def save(
    path: FilePath,
    data: ArrayLike,
    *,
    format: str | None = None,
    float_format: str = "exact",
    encoding: Encoding | None = None,
    name: str | None = None,
) -> None:
    """Write a tensor in C order, whole or not at all. Nothing is scaled: quantize first.

    Only `.npy` keeps float64; elsewhere it is rounded to float32.

    Args:
        path: The file, whose extension gives the format, or "-" for standard output.
        format: "text", "qtensor", "raw", "npy", "c" or "hex", whatever the extension.
        float_format: For text, "exact" reads back as the same float32, and "fixed" is C's `%f`.
        encoding: The encoding that `data` is in. It gives the element type, and a C array's macros.
        name: A C array's name. By default it follows the file's.
    """
    array = as_numbers(data)
    if encoding is not None:
        check_encoding(encoding)
        array = as_codes(array, encoding.dtype)
    with (
        _naming_keywords(),
        open_writer(
            path,
            array.dtype,
            shape=array.shape,
            format=format,
            float_format=float_format,
            encoding=encoding,
            name=name,
        ) as writer,
    ):
        writer.write(array)
