"""Scales and zero points that are too many to type, and so have files of their own."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from quantkit.arrays import FLOAT32
from quantkit.element_types import FLOAT_TYPES, POWER_OF_TWO, SCALE_TYPES, element_type
from quantkit.encodings import Affine
from quantkit.errors import Hint, InvalidValueError
from quantkit.files.destination import checked_format, refuse_overwriting
from quantkit.files.formats import format_of
from quantkit.files.names import FilePath, Shape, as_text, is_stream, plain_name
from quantkit.files.opening import create_with, open_with
from quantkit.files.options import ReadOptions
from quantkit.files.writer import WriteOptions


def load_scales(path: FilePath, dtype: str | None, type_hint: Hint) -> np.ndarray:
    """The scales in any tensor file. `dtype` is the type that they are stored in, which raw files need."""
    with open_with(path, ReadOptions()) as reader:
        holds_bits = reader.needs_type or reader.holds_bits
        if dtype is None and (holds_bits or (reader.dtype is not None and reader.dtype.kind in "iu")):
            raise InvalidValueError(
                *(f"{reader.name} does not say what type its scales have; give it with ", type_hint),
                f", which is one of {', '.join(SCALE_TYPES)}",
            )
        if reader.format == "text" and not holds_bits and dtype == POWER_OF_TWO.name:
            return reader.read(FLOAT32)
        return reader.read(dtype)


def load_zero_points(path: FilePath, dtype: str, shape: Shape | None) -> np.ndarray:
    """The zero points in any tensor file, one for each scale. They have the codes' type, packed alike."""
    with open_with(path, ReadOptions(shape)) as reader:
        is_packed = reader.dtype is None or element_type(dtype).bits < 8
        return reader.read(dtype if is_packed and dtype not in FLOAT_TYPES else None)


class ParameterFiles(NamedTuple):
    """Where to write an encoding's scales and its zero points."""

    scales: FilePath | None = None
    zero_points: FilePath | None = None

    def beside(self, output: FilePath) -> ParameterFiles:
        """With a name for each that has none: `w.scales.npy` and `w.zero_points.npy` for `w.bin`."""
        if self.scales is None and is_stream(output):
            raise InvalidValueError("the scales of blocks need a file; give ", Hint("save_scales", "FILE"))
        named = Path(as_text(self.scales if self.scales is not None and is_stream(output) else output))
        stem = plain_name(named).rpartition(".")[0] if format_of(named) else named.name
        return ParameterFiles(
            self.scales or named.with_name(f"{stem}.scales.npy"),
            self.zero_points or named.with_name(f"{stem}.zero_points.npy"),
        )

    def needed_by(self, encoding: Affine, asked: ParameterFiles) -> ParameterFiles:
        """Zero points that are all the same need no file, unless one was `asked` for."""
        is_one = shared_zero_point(encoding) is not None and asked.zero_points is None
        return self._replace(zero_points=None) if is_one else self

    def check(self, inputs: Iterable[FilePath | None], outputs: Iterable[FilePath] = ()) -> None:
        """Refuse, before any work, a name that cannot be written or that another file of the job has."""
        own = [path for path in self if path is not None]
        for path in own:
            checked_format(WriteOptions(path))
        refuse_overwriting(inputs, own)
        places = [os.path.realpath(path) for path in (*own, *outputs)]
        for path, place in zip(own, places, strict=False):
            if places.count(place) > 1:
                raise InvalidValueError(f"{path} is named for two of the results; give each its own file")

    def save(self, encoding: Affine) -> None:
        scales = np.asarray(encoding.scale, None if encoding.block_size else FLOAT32)
        zero_points = np.asarray(encoding.zero_point).astype(encoding.dtype)
        for path, array in zip(self, (scales, zero_points), strict=True):
            if path is not None:
                with create_with(WriteOptions(path), array.dtype, array.shape) as writer:
                    writer.write(array)


def shared_zero_point(encoding: Affine) -> int | None:
    """The zero point, if every channel or block has the same."""
    zero_points = np.ravel(encoding.zero_point)
    return int(zero_points[0]) if (zero_points == zero_points[0]).all() else None
