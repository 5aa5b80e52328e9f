"""Writes a tensor as a C array, with its shape and parameters as macros."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from quantkit.arrays import FLOAT32
from quantkit.encodings import Affine, Encoding, FixedPoint
from quantkit.errors import InvalidValueError
from quantkit.files.c_syntax import c_identifier, name_of_file
from quantkit.files.formats.text_writer import print_numbers
from quantkit.files.names import is_stream, plain_name
from quantkit.files.reader import PACKED_TYPES
from quantkit.files.writer import Writer


def _braces(items: Iterable[object]) -> str:
    return f"{{{', '.join(map(str, items))}}}"


def _parameters(encoding: Encoding | None) -> dict[str, object]:
    if isinstance(encoding, FixedPoint):
        return {"FIXED_POINT": f"({encoding.position})", "SCALE": f"{2.0**-encoding.position}f"}
    if not isinstance(encoding, Affine):
        return {}
    scales = [literal.decode() for literal in _literals(np.array(encoding.scale, FLOAT32).ravel())]
    if isinstance(encoding.zero_point, int):
        return {"SCALE": scales[0], "ZERO_POINT": f"({encoding.zero_point})"}
    counts: dict[str, object] = {"CHANNELS": len(scales)}
    if encoding.block_size is not None:
        counts = {"BLOCK_SIZE": encoding.block_size, "BLOCKS": len(scales)}
    macros = {"AXIS": f"({encoding.axis})", **counts, "SCALES": _braces(scales)}
    zero_points = np.ravel(encoding.zero_point).astype(np.int64)
    if encoding.block_size is not None and not np.ptp(zero_points):
        return macros | {"ZERO_POINT": f"({zero_points[0]})"}
    return macros | {"ZERO_POINTS": _braces(zero_points.tolist())}


def _is_half(dtype: np.dtype[Any]) -> bool:
    """C has no portable 16-bit float, so these are written as their bits."""
    return dtype.name in ("float16", "bfloat16")


def _literals(values: np.ndarray) -> list[bytes]:
    if _is_half(values.dtype):
        return [b"0x%04x" % bits for bits in values.view(np.uint16).tolist()]
    text = bytes(print_numbers(values))
    if values.dtype == FLOAT32:
        text = text.replace(b"\n", b"f\n").replace(b"nanf", b"NAN").replace(b"inff", b"INFINITY")
    return text.split()


def _byte_literals(values: np.ndarray) -> list[bytes]:
    return [b"0x%02x" % byte for byte in values.tobytes()]


class CWriter(Writer):
    needs_shape = True
    _PIECE = 1 << 16

    def _begin(self) -> None:
        assert self.shape is not None
        path, dtype = self._options.path, self._dtype
        if not (size := math.prod(self.shape)):
            raise InvalidValueError(f"{path}: a C array cannot be empty")
        name = c_identifier(self._options.name or name_of_file(path))
        prefix = name.upper()
        macros = {
            "DTYPE": f'"{dtype.name}"',
            "SIZE": size,
            "RANK": len(self.shape),
            "SHAPE": _braces(self.shape),
        }
        if packed := PACKED_TYPES.get(dtype.name):
            macros["BYTES"] = packed.packed_size(size)
        macros |= _parameters(self._options.encoding)
        # A source file's array is for others to link to; a header's is private to each that includes it.
        extension = "" if is_stream(path) else plain_name(path).rpartition(".")[2].lower()
        storage = {"c": "const", "cc": "extern const", "cpp": "extern const"}.get(extension, "static const")
        self._is_header = storage == "static const"
        element = "float" if dtype == FLOAT32 else "uint16_t" if _is_half(dtype) else f"{dtype}_t"
        element, length = ("uint8_t", "BYTES") if packed else (element, "SIZE")
        lines = [
            "/* Written by quantkit. The shape is in NumPy order: its last axis varies fastest. */",
            *([f"#ifndef QUANTKIT_{prefix}_H", f"#define QUANTKIT_{prefix}_H"] if self._is_header else []),
            "",
            f"#include <{'math.h' if dtype == FLOAT32 else 'stdint.h'}>",
            "",
            *(f"#define {prefix}_{key} {value}" for key, value in macros.items()),
            "",
            f"{storage} {element} {name}[{prefix}_{length}] = {{\n",
        ]
        self._stream.write("\n".join(lines).encode())
        self._row: list[bytes] = []

    def _write(self, chunk: np.ndarray) -> None:
        columns = {1: 16, 2: 12, 4: 6}[chunk.itemsize]
        spell = _byte_literals if self._dtype.name in PACKED_TYPES else _literals
        for start in range(0, chunk.size, self._PIECE):
            literals = self._row + spell(chunk[start : start + self._PIECE])
            whole = len(literals) - len(literals) % columns
            self._write_rows(literals[at : at + columns] for at in range(0, whole, columns))
            self._row = literals[whole:]

    def _write_rows(self, rows: Iterable[list[bytes]]) -> None:
        self._stream.write(b"".join(b"    %s,\n" % b", ".join(row) for row in rows if row))

    def _end(self) -> None:
        self._write_rows([self._row])
        self._stream.write(b"};\n\n#endif\n" if self._is_header else b"};\n")
