"""Opening a model: its bytes, and which format they are in."""

from __future__ import annotations

import mmap
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

from quantkit.errors import FileFormatError, InvalidTypeError, check_choice
from quantkit.files.names import file_of, split_member

Contents: TypeAlias = bytes | mmap.mmap


class _Format(NamedTuple):
    #: It has `read(contents, folder)`, and `read_graph` if such a model can be run.
    module: str
    description: str
    suffixes: tuple[str, ...]
    #: A pattern for the start of such a file.
    signature: bytes | None = None
    #: Whether every such file matches it. If not, the suffix is enough.
    always_signed: bool = False


_FORMATS = {
    "nb": _Format("nb", "a compiled Vivante network", (".nb", ".nbg"), rb"VPMN", always_signed=True),
    "tflite": _Format("tflite", "a TFLite model", (".tflite", ".lite"), rb"....TFL3", always_signed=True),
    "onnx": _Format(
        "onnx", "an ONNX model", (".onnx",), rb"\x08[\x03-\x20][\x12\x3a]"
    ),  # IR version; producer or graph
    "nbg_meta": _Format("nbg_meta", "Acuity's nbg_meta.json", (".json",), rb'\s*\{\s*"Inputs"'),
    "aimet": _Format(
        "aimet",
        "AIMET's encodings",
        (".encodings",),
        rb'(\xef\xbb\xbf)?\s*\{[^\0]*"(activation_encodings|param_encodings|encodings)"\s*:',
    ),
    "quantize": _Format(
        "acuity_quantize",
        "Acuity's .quantize file",
        (".quantize", ".quantilize", ".yaml", ".yml"),
        rb"([^\0]*\n)?quantize_parameters:",
    ),
}

# What turns up under a model's name by mistake.
_FOREIGN_SIGNATURES = {
    rb"\Z": "empty",
    rb"version https://git-lfs": "a Git LFS pointer (run git lfs pull)",
    rb"(?i)\s*<(!doctype html|html)": "a web page (download the raw file)",
    rb"PK\x03\x04": "a zip archive, such as a PyTorch or Keras file",
    rb"\x1f\x8b": "compressed with gzip",
    rb"\x89HDF": "an HDF5 file",
    rb"\x93NUMPY": "a NumPy array",
    rb"RKNN": "a Rockchip model",
    rb"\x7fELF": "a program or shared library",
}
_HEAD_SIZE = 4096
_C_SUFFIXES = (".h", ".hh", ".hpp", ".c", ".cc", ".cpp", ".cxx", ".inc", ".ino")


class ModelFile(NamedTuple):
    """An opened model. It pickles as its bytes, so another machine needs only any external weights."""

    contents: Contents
    format: str
    #: None for a model that was given as bytes.
    path: Path | None = None

    @property
    def folder(self) -> Path | None:
        """Where companion files, such as external weights, lie."""
        return None if self.path is None else self.path.parent

    @property
    def description(self) -> str:
        return _FORMATS[self.format].description

    @property
    def reader(self) -> ModuleType:
        return import_module(f"{__package__}.{_FORMATS[self.format].module}")

    def __reduce__(self) -> tuple[Any, ...]:
        return ModelFile, (bytes(self.contents), self.format, self.path and self.path.absolute())

    def __repr__(self) -> str:
        return f"<{self.description} of {len(self.contents):,} bytes>"


ModelSource: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | ModelFile


def open_model(source: ModelSource, *, format: str | None = None) -> ModelFile:
    """A model's bytes and format, from its path or from the bytes themselves. Nothing is parsed yet.

    The format is told from the first bytes, or else from the suffix. With `format`, the model is taken to be
    that whatever its name, and any other kind is refused.

    A C or C++ file that holds the model as an array of bytes opens as that model. `FILE::NAME` chooses
    among several arrays.

    >>> open_model(b"\\x18\\0\\0\\0TFL3").format
    'tflite'
    """
    if format is not None:
        check_choice("model format", format, _FORMATS)
    if isinstance(source, ModelFile):
        return source
    if isinstance(source, bytes | bytearray | memoryview):
        contents = bytes(source)
        return ModelFile(contents, _identify(contents[:_HEAD_SIZE], "", format))
    if not isinstance(source, str | os.PathLike):
        raise InvalidTypeError(
            f"expected the path of a model file, or its bytes, not {type(source).__name__}"
        )
    name, member = split_member(source)
    if member is not None and Path(name).suffix.lower() in _C_SUFFIXES:
        return _from_c_array(source, format)
    path = Path(source)
    with path.open("rb") as file:
        head = file.read(_HEAD_SIZE)
        if format in (None, "tflite") and _is_c_source(path, head):
            return _from_c_array(path, format)
        with naming(path):
            format = _identify(head, path.suffix.lower(), format)
        # Mapped, because the weights are most of a model and are often never looked at.
        if path.is_file():
            return ModelFile(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), format, path)
        return ModelFile(head + file.read(), format, path)


def format_by_suffix(suffix: str) -> str | None:
    """The model format that a suffix such as ".tflite" stands for, if any."""
    return next((name for name, format in _FORMATS.items() if suffix.lower() in format.suffixes), None)


def _is_c_source(path: Path, head: bytes) -> bool:
    return path.suffix.lower() in _C_SUFFIXES and _signed_format(head) is None


def _from_c_array(source: str | os.PathLike[str], format: str | None) -> ModelFile:
    """A model as firmware holds it: an array of its bytes, such as `xxd -i` writes."""
    from quantkit import files

    path = Path(file_of(source))
    with files.open_reader(source, format="c") as reader:
        # Whether a plain `char` is signed depends on the compiler, and its bits are the same either way.
        contents = (reader.read("int64").astype("uint8") if reader.needs_type else reader.read()).tobytes()
    try:
        return ModelFile(contents, _identify(contents[:_HEAD_SIZE], "", format), path)
    except FileFormatError as error:
        raise FileFormatError(f"{path}: its array is ", error) from None


@contextmanager
def naming(path: Path | None) -> Iterator[None]:
    """A block whose complaints about a file start with its path."""
    try:
        yield
    except FileFormatError as error:
        if path is None:
            raise
        raise FileFormatError(f"{path}: ", error) from None


def _starts_with(head: bytes, signature: bytes | None) -> bool:
    return signature is not None and re.match(signature, head, re.DOTALL) is not None


def _signed_format(head: bytes) -> str | None:
    return next((name for name, format in _FORMATS.items() if _starts_with(head, format.signature)), None)


def _identify(head: bytes, suffix: str, wanted: str | None) -> str:
    found = _signed_format(head)
    if found is not None and wanted in (None, found):
        return found
    claimed = wanted or format_by_suffix(suffix)
    foreign = next((what for start, what in _FOREIGN_SIGNATURES.items() if _starts_with(head, start)), None)
    actual = _FORMATS[found].description if found else foreign
    if claimed is None:
        suffixes = ", ".join(format.suffixes[0] for format in _FORMATS.values())
        raise FileFormatError(
            f"not a model that quantkit reads ({suffixes})" + (f": it is {actual}" * bool(actual))
        )
    if actual is None and not _FORMATS[claimed].always_signed:
        return claimed
    cause = f"it is {actual}" if actual else f"it starts with {head[:8]!r}"
    raise FileFormatError(f"not {_FORMATS[claimed].description}: {cause}")
