"""Shapes, types and quantization parameters from model files, with no runtime or driver."""

from __future__ import annotations

import mmap
import os
import re
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import NamedTuple, TypeAlias

from quantkit.errors import FileFormatError, InvalidTypeError, check_choice
from quantkit.models.model import Model, Operator, TensorInfo
from quantkit.models.problems import Problem, find_problems, operator_plan

__all__ = ["Model", "Operator", "Problem", "TensorInfo", "find_problems", "operator_plan", "read_model"]

Contents: TypeAlias = bytes | mmap.mmap


class _Format(NamedTuple):
    #: Its `read(contents, folder)` reads such a file. Companion files lie in `folder`.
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


def read_model(path: str | os.PathLike[str], *, format: str | None = None) -> Model:
    """Read the tensors and quantization parameters of a model file.

    The format is told from the first bytes, or else from the suffix. With `format`, the file is read as
    that whatever its name, and any other kind of file is refused.
    """
    if not isinstance(path, str | os.PathLike):
        raise InvalidTypeError(f"expected the path of a model file, not {type(path).__name__}")
    if format is not None:
        check_choice("model format", format, _FORMATS)
    path = Path(path)
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_SIZE)
            format = _identify(head, path.suffix.lower(), format)
            # Mapped, because the weights are most of a model and are never looked at.
            mapped = path.is_file()
            contents = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if mapped else head + file.read()
        model: Model = import_module(f"{__name__}.{_FORMATS[format].module}").read(contents, path.parent)
    except FileFormatError as error:
        raise FileFormatError(f"{path}: {error}") from None
    return model if model.name else replace(model, name=path.stem)


def _identify(head: bytes, suffix: str, wanted: str | None) -> str:
    def starts_with(signature: bytes | None) -> bool:
        return signature is not None and re.match(signature, head, re.DOTALL) is not None

    found = next((name for name, format in _FORMATS.items() if starts_with(format.signature)), None)
    if found is not None and wanted in (None, found):
        return found
    claimed = wanted or next((name for name, format in _FORMATS.items() if suffix in format.suffixes), None)
    foreign = next((what for start, what in _FOREIGN_SIGNATURES.items() if starts_with(start)), None)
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
