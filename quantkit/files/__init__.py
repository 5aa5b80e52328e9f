"""Tensor files: text and logs, raw, NumPy's and others' containers, C arrays, hex words, images and sound.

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

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from quantkit.arrays import as_codes, as_numbers
from quantkit.encodings import Encoding, check_encoding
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

    from quantkit.files.converter import convert_files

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


def __getattr__(name: str) -> Any:
    if name != "convert_files":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from quantkit.files.converter import convert_files  # late, since it brings in the kernels' loader

    return convert_files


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
    pad: int | None = None,
    match: str | None = None,
    columns: str | Sequence[int] | None = None,
) -> Iterator[Reader]:
    """Open a tensor file, to learn what it says of itself and then read it in bounded memory.

    The arguments are those of `load`. The element type is chosen later, by `Reader.chunks` or `Reader.read`.

    >>> qk.save("codes.npy", np.arange(6, dtype=np.int8).reshape(2, 3))
    >>> with open_reader("codes.npy") as reader:
    ...     print(reader.dtype, reader.shape, sum(int(chunk.sum()) for chunk in reader.chunks()))
    int8 (2, 3) 15
    """
    keywords: Any = shape, format, decimal, mean, std, bgr, fit, pad, match, columns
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
    """Create a tensor file, to write a piece at a time. It appears only if the `with` block ends well.

    Args:
        path: The file, whose extension gives the format, or "-" for standard output.
        dtype: The type of the elements, which every piece must have.
        shape: What the pieces must fill. It may instead be set later, as `Writer.shape`, or be left flat.
        format, float_format, encoding, name: As for `save`.

    >>> with open_writer("rows.npy", "uint8", shape=(2, 3)) as writer:
    ...     for start in (0, 10):
    ...         writer.write(np.arange(start, start + 3, dtype=np.uint8))
    >>> qk.load("rows.npy").tolist()
    [[0, 1, 2], [10, 11, 12]]
    """
    options = WriteOptions(path, format, float_format, encoding, name)
    with create_with(
        options, np.dtype(file_type(dtype) if isinstance(dtype, str) else dtype), shape
    ) as writer:
        yield writer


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
    pad: int | None = None,
    match: str | None = None,
    columns: str | Sequence[int] | None = None,
) -> np.ndarray:
    """The tensor in a file. Nothing is scaled: codes stay codes.

    Args:
        path: The file, whose extension gives the format, or "-" for standard input. "FILE::NAME" is
            one tensor of an `.npz`, a `.safetensors`, a C file, a log or a model.
        dtype: The element type. Raw and hex files need it. Text is float32 without it, and is read
            as exact codes with an integer type. Packed codes, such as "int4", are unpacked.
        shape: What the elements must fill. Without it, the shape comes from the file or from a dump's
            name, or else the result is flat. An image is resized to it.
        format: "text", "qtensor", "raw", "npy", "c", "hex", "image", "npz", "safetensors", "pb", "wav",
            "model" or "packed", whatever the extension.
        decimal: "point" or "comma", for text in which a comma could be either.
        mean, std: An image becomes `(pixel - mean) / std`. One number, or one a channel.
        bgr: Give an image's channels as blue, green, red. `mean` and `std` are then in that order too.
        fit: How an image comes to `shape`: "stretch", which is the default, "crop" or "letterbox".
        pad: The pixel in a letterbox's borders, 114 by default.
        match: For a log, a regular expression. Only what it matches is read, or only its groups.
        columns: For a table, the columns to read, counting from 0: `[1, 3]` or "1,3-5".

    >>> qk.save("board.bin", np.array([3, -4, 5, 6], np.int8))
    >>> qk.load("board.bin", "int8", shape=(2, 2)).tolist()
    [[3, -4], [5, 6]]
    >>> np.savez("layer.npz", weights=[0.5, 1.5], bias=[2.0])
    >>> qk.load("layer.npz::weights")
    array([0.5, 1.5])
    """
    keywords: Any = shape, format, decimal, mean, std, bgr, fit, pad, match, columns
    with open_with(path, ReadOptions(*keywords)) as reader:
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

    Only `.npy` keeps float64; elsewhere it is rounded to float32. Raw files, C arrays and hex words hold
    codes of fewer than 8 bits packed, as `pack` gives them.

    Args:
        path: The file, whose extension gives the format, or "-" for standard output.
        data: The elements, of any shape.
        format: "text", "qtensor", "raw", "npy", "c" or "hex", whatever the extension.
        float_format: For text, "exact" reads back as the same float32, and "fixed" is C's `%f`.
        encoding: The encoding that `data` is in. It gives the element type, and a C array's macros.
        name: A C array's name. By default it follows the file's.

    >>> encoding = qk.Affine("int8", scale=0.5, zero_point=-1)
    >>> qk.save("input.h", qk.quantize([0.0, 1.0, 2.5], encoding), encoding=encoding)
    >>> qk.load("input.h")
    array([-1,  1,  4], dtype=int8)
    """
    array = as_numbers(data, small_types=True)
    if encoding is not None:
        check_encoding(encoding, small_types=True, blocks=True)
        array = as_codes(array, encoding.dtype)
    with create_with(
        WriteOptions(path, format, float_format, encoding, name), array.dtype, array.shape
    ) as writer:
        writer.write(array)
