"""What a file's name tells."""

import os
import re
from pathlib import Path
from typing import TypeAlias

from quantkit.errors import InvalidTypeError

FilePath: TypeAlias = str | os.PathLike[str]
Shape: TypeAlias = tuple[int, ...]

_DIMENSIONS = r"((?:_[0-9]+)+)(?:\.[a-z]+)*"
_ACUITY = rf".*_out[0-9]+{_DIMENSIONS}"
_BOARD = rf"(?:(?:.*_)?output[0-9]+|.*_uid_[0-9]+(?:_sub_[0-9]+)?_t_[0-9]+_s){_DIMENSIONS}"


def as_text(path: FilePath) -> str:
    if not isinstance(path, str | os.PathLike):
        raise InvalidTypeError(f"expected a file's path, not {type(path).__name__}")
    return os.fspath(path)


def split_member(path: FilePath) -> tuple[str, str | None]:
    """`FILE::NAME` as its two parts. The name may hold anything, as "onnx::Conv_7/weight" does."""
    text = as_text(path)
    if "::" not in text or os.path.lexists(text):
        return text, None
    cuts = [match.start() for match in re.finditer("::", text)]
    cut = next((cut for cut in cuts if os.path.isfile(text[:cut])), cuts[0])  # noqa: PTH113
    return text[:cut], text[cut + 2 :]


def file_of(path: FilePath) -> str:
    """The path without a `::NAME`."""
    return split_member(path)[0]


def is_compressed(path: FilePath) -> bool:
    return file_of(path).lower().endswith(".gz")


def plain_name(path: FilePath) -> str:
    """The file's name without its folder, `.gz` or `::NAME`."""
    name = Path(file_of(path)).name
    return name[: -len(".gz")] if is_compressed(name) else name


def is_stream(path: FilePath) -> bool:
    """Whether this is "-", a pipe, a device or a name for an open descriptor, rather than a file."""
    text = file_of(path)
    if text in ("-", "/dev/stdin", "/dev/stdout", "/dev/stderr"):
        return True
    file = Path(text)
    is_special = file.exists() and not (file.is_file() or file.is_dir())
    return is_special or text.startswith(("/dev/fd/", "/proc/self/fd/"))


def shape_from_name(path: FilePath) -> Shape | None:
    """The shape, in NumPy order, that a dump's name carries. Trust it only if the count agrees."""
    for pattern, step in (_BOARD, -1), (_ACUITY, 1):
        if match := re.fullmatch(pattern, plain_name(path).lower()):
            return tuple(int(size) for size in match[1].split("_")[1:])[::step]
    return None
