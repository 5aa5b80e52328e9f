"""Where results go: one file, or one file an input in a folder, and never over an input."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from quantkit.element_types import is_integer
from quantkit.encodings import Encoding
from quantkit.errors import Hint, InvalidValueError, warn
from quantkit.files.formats import FORMATS, find_format, format_of
from quantkit.files.names import FilePath, as_text, file_of, plain_name, split_member
from quantkit.files.opening import create_with
from quantkit.files.writer import WriteOptions, Writer

_OUTPUT = Hint("output", flag="-o")


def checked_format(options: WriteOptions, encoding: Encoding | None = None) -> str:
    """The output's format, once it is known to suit the other options and `encoding`."""
    format = find_format(options.path, options.format, writing=True).name
    if format != "c" and options.name is not None:
        raise InvalidValueError(Hint("name"), " names a C array, and the output is not C")
    if format == "raw" and options.path == "-" and sys.stdout.isatty():
        raise InvalidValueError(
            "raw bytes would garble the terminal; give ",
            _OUTPUT._replace(value="FILE"),
            ", or redirect the output",
        )
    if format == "qtensor" and encoding is not None and not is_integer(encoding.dtype):
        raise InvalidValueError(f"{options.path}: a .qtensor file holds codes, not {encoding.dtype} values")
    return format


@contextmanager
def create_for(options: WriteOptions, encoding: Encoding, shape: Sequence[int] | None) -> Iterator[Writer]:
    """A writer for a tensor in `encoding`."""
    checked_format(options, encoding)
    with create_with(options._replace(encoding=encoding), encoding.dtype, shape) as writer:
        yield writer


def warn_of_blurred_codes(name: object, step: float) -> None:
    """For values written with %f, whose codes lie `step` apart."""
    if np.float32(step) < np.float32(1e-6):
        warn(
            f"{name}: six decimals cannot tell neighbouring codes apart at scale {step:g}; give ",
            *(Hint("float_format", "exact"), " or ", Hint("raw", True)),
        )


def output_folder(output: FilePath, input_count: int) -> Path | None:
    """The folder that `output` names, which need not exist yet; None if it names a file."""
    text = as_text(output)
    if text != "-" and (text.endswith(("/", os.sep)) or Path(text).is_dir()):
        return Path(text)
    if input_count == 1:
        return None
    if text == "-" or Path(text).exists() or format_of(text):
        raise InvalidValueError(
            f"{input_count} inputs need a folder for their results: give ", _OUTPUT._replace(value="FOLDER/")
        )
    return Path(text)


def outputs_in(folder: Path, inputs: Iterable[FilePath], format: str | None) -> list[Path]:
    """Each input's name with the output format's extension. Clashes and missing inputs are refused now."""
    asked = format or "raw"
    extensions = find_format(folder, asked, writing=True).extensions
    extension = f".{asked}" if f".{asked}" in extensions and asked not in FORMATS else extensions[0]
    sources: dict[Path, FilePath] = {}
    for file in inputs:
        if file_of(file) == "-":
            raise InvalidValueError(
                "standard input has no name for its result in a folder; give ", _OUTPUT._replace(value="FILE")
            )
        Path(file_of(file)).stat()
        result = folder / (_stem(file) + extension)
        if result in sources:
            raise InvalidValueError(f"{sources[result]} and {file} would both become {result}; rename one")
        sources[result] = file
    return list(sources)


def _stem(file: FilePath) -> str:
    """The file's name without its extension, and then any `::NAME`, which must not lead out of the folder."""
    name, format, member = plain_name(file), format_of(file), split_member(file)[1]
    extensions = format.extensions if format else (Path(name).suffix.lower(),) * (member is not None)
    stem = next((name[: len(name) - len(end)] for end in extensions if name.lower().endswith(end)), name)
    if member is None:
        return stem
    return stem + "_" + "".join(each if each.isalnum() or each in ".-" else "_" for each in member)


def refuse_overwriting(
    inputs: Iterable[FilePath | None], outputs: Iterable[FilePath], option: Hint = _OUTPUT
) -> None:
    """Refuse an output that is also an input, under any name. A conversion can seldom be undone."""
    files = [file_of(path) for path in inputs if path is not None]
    read = {_identity(file, sys.stdin): file for file in files}
    for path in outputs:
        if (identity := _identity(as_text(path), sys.stdout)) is not None and identity in read:
            name = "standard input" if read[identity] == "-" else read[identity]
            raise InvalidValueError(f"{name} is both an input and the output; give ", option, " another name")


def _identity(path: str, standard_stream: Any) -> tuple[int, int] | None:
    if path == "-" and standard_stream is None:
        raise InvalidValueError("standard input or output is closed; name a file")
    try:
        status = os.fstat(standard_stream.fileno()) if path == "-" else Path(path).stat()
    except OSError:
        return None  # whoever opens it reports that
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
