"""Numbers as text, one a line."""

from typing import Any

import numpy as np

from quantkit.arrays import FLOAT32
from quantkit.element_types import is_integer, widened_type
from quantkit.errors import InvalidTypeError
from quantkit.files.pipeline import pipeline
from quantkit.files.reader import INT64
from quantkit.files.writer import Writer
from quantkit.jit.cache import load_kernel

_PIECE = 1 << 15  # values that one thread prints at a time, so that the text stays in its cache
_LONGEST_LINE = 48  # -FLT_MAX under %f
_OVERRUN = 32


def print_numbers(values: np.ndarray, float_format: str = "exact") -> memoryview:
    """The lines of a flat array of integers, or of contiguous float32."""
    out = np.empty(values.size * _LONGEST_LINE + _OVERRUN, np.uint8)
    if values.dtype == FLOAT32:
        return out.data[: load_kernel("text.printing.floats", float_format)(values, values, out)]
    return out.data[: load_kernel("text.printing.integers")(values.astype(INT64, copy=False), out)]


class TextWriter(Writer):
    packs = False

    def _stored_type(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        path = self._options.path
        if dtype.kind == "b" or is_integer(dtype):
            dtype = widened_type(dtype)
            if not np.can_cast(dtype, INT64):
                raise InvalidTypeError(f"{path}: {dtype} cannot be written as text; cast it to int64")
            return dtype
        if self._options.format == "qtensor":
            raise InvalidTypeError(f"{path}: a qtensor file holds integer codes, not {dtype}; write .tensor")
        return FLOAT32

    def _write(self, chunk: np.ndarray) -> None:
        pieces = [chunk[start : start + _PIECE] for start in range(0, chunk.size, _PIECE)]
        pipeline(pieces, self._lines, self._stream.write, len(pieces))

    def _lines(self, values: np.ndarray) -> bytes | memoryview:
        style = self._options.float_format
        if not self._options.integers_as_reals:
            return print_numbers(values, style)
        if ((reals := values.astype(FLOAT32)) == values).all():
            return print_numbers(reals, style)
        return bytes(print_numbers(values)).replace(b"\n", b".000000\n" if style == "fixed" else b".0\n")
