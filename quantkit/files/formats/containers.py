"""Files that other libraries define, and read: `.npz`, `.safetensors`, ONNX `.pb`, `.wav` and models."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from quantkit.element_types import ElementType
from quantkit.errors import InvalidValueError, import_extra
from quantkit.files.formats.npy import NpyReader
from quantkit.files.reader import CHUNK_ELEMENTS, PACKED_TYPES, Reader

_MOST_LISTED = 20
#: The types of safetensors that its library cannot give to NumPy.
_SMALL_SAFETENSORS = {
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F4": "float4_e2m1fn",
}


def _chosen(reader: Reader, names: Sequence[str]) -> str:
    """The tensor that `FILE::NAME` asks for, or the only one. Otherwise the error lists them."""
    source, member = reader._source, reader._options.member
    if member in names or (member is None and len(names) == 1):
        return names[0] if member is None else member
    if not names:
        raise source.error("it holds no tensors")
    shown = list(names)
    if member is not None and len(names) > _MOST_LISTED:
        from difflib import get_close_matches

        shown = list(dict.fromkeys([*get_close_matches(member, names), *names]))
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    fault = f"it holds {len(names)} tensors" if member is None else "there is no such tensor"
    listed = ", ".join(shown[:_MOST_LISTED])
    raise source.error(f"{fault}; choose one, as in {source.path}::{shown[0]}\nIt has {listed}{more}.")


class NpzReader(NpyReader):
    """A zip archive of `.npy` files, of which one is unpacked as it is read."""

    takes = ("member",)

    def _open(self) -> None:
        import zipfile
        import zlib

        source = self._source
        damage = zipfile.BadZipFile, zlib.error, EOFError
        try:
            archive = source.cleanup.enter_context(zipfile.ZipFile(source.as_file()))
            names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
            entry = archive.getinfo(f"{_chosen(self, names)}.npy")
            stream = source.cleanup.enter_context(archive.open(entry))
        except (*damage, RuntimeError) as error:  # RuntimeError: encrypted, or packed by an unknown method
            raise source.error(f"cannot be read as .npz: {error}") from None
        source.unpack(stream, entry.file_size, "zip", damage)
        super()._open()


class _ArrayReader(Reader):
    """A format whose library gives the tensor as an array."""

    is_ieee = True

    def _hold(self, array: np.ndarray, shape: tuple[int, ...] | None = None) -> None:
        """`array` is the tensor, or the first rows of one that has this `shape`."""
        dtype = array.dtype
        if dtype.kind not in "biuf" and dtype.name not in ("bfloat16", *PACKED_TYPES):
            raise self._source.error(f"it holds {dtype} elements, and not real numbers")
        self._array = array
        self._declare(dtype, shape or array.shape)

    def _chunks(self, dtype: np.dtype[Any]) -> Iterator[np.ndarray]:
        flat = self._array.reshape(-1)
        for start in range(0, flat.size, CHUNK_ELEMENTS):
            yield flat[start : start + CHUNK_ELEMENTS].copy()  # the array may be a read-only view of the file


class SafetensorsReader(_ArrayReader):
    takes = ("member",)

    def _open(self) -> None:
        library = import_extra("safetensors", extra="safetensors", purpose="reading .safetensors")
        import ml_dtypes  # noqa: F401 (it teaches NumPy the name "bfloat16")

        self._path = self._source.as_file()
        try:
            file = self._source.cleanup.enter_context(library.safe_open(self._path, "numpy"))
        except library.SafetensorError as error:
            raise self._source.error(f"cannot be read as .safetensors: {error}") from None
        name = _chosen(self, file.keys())
        self._rows = rows = file.get_slice(name)
        shape = tuple(rows.get_shape())
        if rows.get_dtype() in _SMALL_SAFETENSORS:
            self._is_sliced = False
            self._hold_bytes(name, PACKED_TYPES[_SMALL_SAFETENSORS[rows.get_dtype()]], shape)
            return
        self._is_sliced = math.prod(shape) > CHUNK_ELEMENTS
        try:
            first = rows[:1] if self._is_sliced else file.get_tensor(name)
        except (library.SafetensorError, TypeError, AttributeError):
            raise self._source.error(
                f"safetensors cannot give NumPy its {rows.get_dtype()} elements; save them in a wider type"
            ) from None
        self._hold(first, shape)

    def _hold_bytes(self, name: str, kind: ElementType, shape: tuple[int, ...]) -> None:
        """Map the tensor's bytes, from a header that the library has checked."""
        import json

        from quantkit.convert.packing import unpack

        data = np.memmap(self._path, np.uint8, "r")
        body = 8 + int.from_bytes(data[:8], "little")
        start, stop = json.loads(data[8:body].tobytes())[name]["data_offsets"]
        stored = np.asarray(data[body + start : body + stop])
        self._hold(
            stored.view(kind.dtype).reshape(shape) if kind.bits == 8 else unpack(stored, kind.dtype, shape)
        )

    def _chunks(self, dtype: np.dtype[Any]) -> Iterator[np.ndarray]:
        if not self._is_sliced:
            yield from super()._chunks(dtype)
            return
        count, step = self._rows.get_shape()[0], max(CHUNK_ELEMENTS // self._array.size, 1)
        for start in range(0, count, step):
            self._array = self._rows[start : min(start + step, count)]
            yield from super()._chunks(dtype)


class TensorProtoReader(_ArrayReader):
    """One tensor, as in the test data that comes with ONNX models."""

    def _open(self) -> None:
        onnx = import_extra("onnx", extra="onnx", purpose="reading an ONNX tensor")
        from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

        try:
            tensor = onnx.load_tensor_from_string(self._source.readall())
            if tensor.data_location == tensor.EXTERNAL:
                raise ValueError("its values are in another file")
            array = onnx.numpy_helper.to_array(tensor)
        except (DecodeError, ValueError, TypeError, KeyError) as error:
            raise self._source.error(
                f"cannot be read as one ONNX tensor ({error}); a TensorFlow graph or an ONNX model is not one"
            ) from None
        self._hold(array)


class WeightsReader(_ArrayReader):
    """A constant of a model, which brings its own encoding."""

    takes = ("member",)

    def _open(self) -> None:
        from quantkit.models import read_constant, read_model

        path, name = self._source.as_file(), self._options.member
        if name is None:
            constants = [tensor.name for tensor in read_model(path).tensors if tensor.constant]
            name = _chosen(self, constants)
        array, tensor = read_constant(path, name)
        self._hold(array.astype(PACKED_TYPES[tensor.dtype].dtype) if tensor.dtype in PACKED_TYPES else array)
        if tensor.quantization != "none":
            try:
                self.encoding = tensor.encoding
            except InvalidValueError as error:
                self._note("its codes are read without their parameters: ", error)


_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_WAV_TYPES = {
    (_PCM, 1): "u1",
    (_PCM, 2): "i2",
    (_PCM, 3): "i4",
    (_PCM, 4): "i4",
    (_FLOAT, 4): "f4",
    (_FLOAT, 8): "f8",
}


def _as_plain_pcm(head: bytes) -> tuple[int, bytes]:
    """The kind of sample, and the header with the one format tag that Python's `wave` accepts."""
    found = re.search(rb"fmt [\x10\x12\x28]\0\0\0", head)
    if not found:
        return _PCM, head
    at = found.end()
    kind = int.from_bytes(head[at : at + 2], "little")
    if kind == _EXTENSIBLE:  # the real tag starts its subformat
        kind = int.from_bytes(head[at + 24 : at + 26], "little")
    return kind, head[:at] + _PCM.to_bytes(2, "little") + head[at + 2 :] if kind in (_PCM, _FLOAT) else head


class WavReader(Reader):
    """Samples as they are stored, one row a moment and one column a channel."""

    def _open(self) -> None:
        import io
        import wave

        source = self._source
        kind, source.head = _as_plain_pcm(source.head)
        try:
            self._sound = sound = source.cleanup.enter_context(wave.open(io.BufferedReader(source)))  # noqa: SIM115
        except (wave.Error, EOFError, RuntimeError) as error:
            raise source.error(
                f"cannot be read as a WAV file of integer or float samples ({error or 'it is cut short'}); "
                "save it as 16-bit PCM"
            ) from None
        if (dtype := _WAV_TYPES.get((kind, sound.getsampwidth()))) is None:
            raise source.error(f"its samples have {8 * sound.getsampwidth()} bits; save it as 16-bit PCM")
        frames, channels = sound.getnframes(), sound.getnchannels()
        self._declare(np.dtype(dtype), (frames, channels)[: 1 + (channels > 1)])

    def _chunks(self, dtype: np.dtype[Any]) -> Iterator[np.ndarray]:
        width, channels = self._sound.getsampwidth(), self._sound.getnchannels()
        while data := self._sound.readframes(CHUNK_ELEMENTS // channels):
            samples = np.frombuffer(data, np.uint8, len(data) - len(data) % width).reshape(-1, width)
            if width == 3:  # a byte below makes int32s, and shifting it out again keeps the sign
                yield np.pad(samples, ((0, 0), (1, 0))).view(np.int32).ravel() >> 8
            else:
                yield samples.view(self._default_type()).ravel().copy()
