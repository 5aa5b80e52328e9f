"""The values of a TFLite model's constants."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from quantkit.errors import FileFormatError
from quantkit.models.model import TensorInfo
from quantkit.models.tflite.flatbuffer import ExternalBuffer, damaged, opened

if TYPE_CHECKING:
    from quantkit.models.source import Contents

#: Several of these share a byte, the first in its low bits. Each has its width and the type it unpacks to.
_PACKED = {"int4": (4, "int8"), "uint4": (4, "uint8"), "int2": (2, "int8")}
_NOT_NUMBERS = ("string", "resource", "variant", "unknown")


def read_constant(contents: Contents, folder: Path | None, tensor: TensorInfo, position: int) -> np.ndarray:
    with opened(contents) as file:
        entries = [
            each for graph in file.subgraphs for each in file.tables(graph.Tensors, graph.TensorsLength())
        ]
        storage, is_sparse = file.storage_of(entries[position]), entries[position].Sparsity() is not None
    if is_sparse:
        raise FileFormatError(f"tensor {tensor.name!r} is sparse; convert the model without sparsity")
    assert storage is not None
    return constant_reader(tensor, storage, folder)()


def array_type(name: str) -> np.dtype[Any] | None:
    """The type of the array that holds elements of this type, if they are numbers."""
    if name in _NOT_NUMBERS:
        return None
    if name.startswith(("bfloat", "float8")):
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, name))
    return np.dtype(_PACKED[name][1] if name in _PACKED else name)


def constant_reader(
    tensor: TensorInfo, storage: memoryview | ExternalBuffer, folder: Path | None
) -> Callable[[], np.ndarray]:
    """A function that gives the tensor's values. Whether the storage holds them is checked now."""
    dtype, shape, count = array_type(tensor.dtype), tensor.shape or (), tensor.size
    if dtype is None:
        raise FileFormatError(f"tensor {tensor.name!r} is of type {tensor.dtype}, and holds no numbers")
    bits = _PACKED[tensor.dtype][0] if tensor.dtype in _PACKED else 8 * dtype.itemsize
    needed = -(-count * bits // 8)
    data = _mapped(storage, folder) if isinstance(storage, ExternalBuffer) else storage
    if len(data) < needed:
        raise damaged(
            f"tensor {tensor.name!r}, {tensor.dtype} of shape {shape}, needs {needed:,} bytes, "
            f"and its buffer has {len(data):,}"
        )

    def read() -> np.ndarray:
        stored = np.frombuffer(data[:needed], dtype)
        if bits < 8:
            # Each element moves to the top of a byte and back down, which extends its sign.
            to_top = np.arange(8 - bits, -1, -bits, dtype=dtype)
            stored = (stored[:, None] << to_top >> 8 - bits).ravel()[:count]
        return np.require(stored, requirements="A").reshape(shape)

    return read


def _mapped(buffer: ExternalBuffer, folder: Path | None) -> memoryview:
    where = f"its weights are in {buffer.file!r}"
    if buffer.packing not in ("", "unpacked"):
        raise FileFormatError(f"{where}, packed as {buffer.packing!r}, which quantkit does not read")
    if folder is None:
        raise FileFormatError(f"{where}, so give the model's path, and not its bytes")
    name = Path(buffer.file)
    if name.is_absolute() or ".." in name.parts:
        raise FileFormatError(f"{where}, which is outside the model's folder")
    path = folder / name
    if not path.is_file():
        raise FileFormatError(f"{where}, which is not beside it; copy that file too")
    size = path.stat().st_size
    if not size or buffer.offset + buffer.length > size:
        raise FileFormatError(f"{where}, which is cut short at {size:,} bytes; copy that file again")
    return np.memmap(path, np.uint8, "r").data[buffer.offset : buffer.offset + buffer.length]
