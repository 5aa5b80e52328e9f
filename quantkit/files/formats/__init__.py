"""The table of formats. Each has a module here, which is imported only when a file needs it."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from quantkit.errors import Hint, InvalidValueError, check_choice
from quantkit.files.names import FilePath, is_stream, plain_name

if TYPE_CHECKING:
    from quantkit.files.reader import Reader
    from quantkit.files.writer import Writer


class Format(NamedTuple):
    """A format's name, its extensions (the usual one first) and its classes, as "module.Class"."""

    name: str
    extensions: tuple[str, ...]
    reader_class: str
    writer_class: str | None

    def reader(self) -> type[Reader]:
        return _imported(self.reader_class)

    def writer(self) -> type[Writer]:
        assert self.writer_class
        return _imported(self.writer_class)


def _imported(name: str) -> type:
    module, member = name.split(".")
    return getattr(import_module(f"{__package__}.{module}"), member)


# The first match wins, so `.qnt.tensor` stands above `.tensor`.
FORMATS = {
    entry.name: entry
    for entry in (
        Format("qtensor", (".qtensor", ".qnt.tensor"), "text.TextReader", "text_writer.TextWriter"),
        Format("text", (".txt", ".tensor", ".csv", ".tsv"), "text.TextReader", "text_writer.TextWriter"),
        Format("raw", (".bin", ".dat", ".raw"), "raw.RawReader", "raw.RawWriter"),
        Format("npy", (".npy",), "npy.NpyReader", "npy.NpyWriter"),
        Format("c", (".h", ".c", ".cc", ".cpp", ".hpp"), "c_array.CReader", "c_writer.CWriter"),
        Format("hex", (".hex", ".mem"), "memh.HexReader", "memh.HexWriter"),
        Format("image", (".png", ".jpg", ".jpeg", ".bmp"), "image.ImageReader", None),
        Format("npz", (".npz",), "containers.NpzReader", None),
        Format("safetensors", (".safetensors",), "containers.SafetensorsReader", None),
        Format("pb", (".pb",), "containers.TensorProtoReader", None),
        Format("wav", (".wav",), "containers.WavReader", None),
        Format("model", (), "containers.WeightsReader", None),
        Format("packed", (), "packed.PackedReader", None),
    )
}
# Read when they are named, but never taken for one of a folder's tensor files.
_OTHER_EXTENSIONS = {".log": "text", ".tflite": "model", ".lite": "model", ".onnx": "model"}


def format_of(path: FilePath) -> Format | None:
    """The format that a file's extension stands for, if any."""
    name = plain_name(path).lower()
    return next((entry for entry in FORMATS.values() if name.endswith(entry.extensions)), None)


def find_format(path: FilePath, name: str | None = None, *, writing: bool) -> Format:
    """The format called `name`, or else that of the file. An extension, such as "bin", is a name too."""
    if name is not None:
        chosen = format_of(f".{name}") if name not in FORMATS else FORMATS[name]
        if chosen is None:
            check_choice("format", name, FORMATS)
    else:
        chosen = format_of(path) or (FORMATS["text"] if is_stream(path) else None)
        if chosen is None and not writing:
            chosen = FORMATS.get(_OTHER_EXTENSIONS.get(Path(plain_name(path)).suffix.lower(), ""))
    if chosen is None:
        if Path(path).is_dir():
            raise InvalidValueError(f"{path} is a folder, not a file")
        usable = [
            entry for entry in FORMATS.values() if entry.extensions and (entry.writer_class or not writing)
        ]
        raise InvalidValueError(
            f"{path}: the extension is none of {' '.join(entry.extensions[0] for entry in usable)}; give ",
            Hint(
                "format",
                "|".join(entry.name for entry in usable),
                "--out-format" if writing else "--in-format",
            ),
        )
    if writing and not chosen.writer_class:
        raise InvalidValueError(f"{path}: {chosen.name} files can only be read; write .npy, .bin or .txt")
    return chosen
