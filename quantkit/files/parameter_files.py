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
from quantkit.files import save
from quantkit.files.destination import checked_format, refuse_overwriting
from quantkit.files.formats import format_of
from quantkit.files.names import FilePath, Shape, as_text, is_stream, plain_name
from quantkit.files.opening import open_with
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
    #: Zero points that are all the same need no file. With this they get one nonetheless.
    always_zero_points: bool = False

    def completed(self, output: FilePath | None = None) -> ParameterFiles:
        """With any missing names: `w.scales.npy` for `output` w.bin, and `w.zero_points.npy` beside that."""
        scales = self.scales
        if scales is None and output is not None:
            if is_stream(output):
                raise InvalidValueError(
                    "the scales of blocks need a file; give ", Hint("save_scales", "FILE")
                )
            scales = _beside(output, "scales")
        if any(path is not None and is_stream(path) for path in (scales, self.zero_points)):
            raise InvalidValueError("scales and zero points go to files of their own, not to standard output")
        zero_points = self.zero_points or (None if scales is None else _beside(scales, "zero_points"))
        return self._replace(scales=scales, zero_points=zero_points)

    def check(self, inputs: Iterable[FilePath | None], outputs: Iterable[FilePath] = ()) -> None:
        """Refuse, before any work, a name that cannot be written or that another file of the job has."""
        own = [path for path in (self.scales, self.zero_points) if path is not None]
        for path in own:
            checked_format(WriteOptions(path))
        refuse_overwriting(inputs, own)
        places = [os.path.realpath(path) for path in (*own, *outputs)]
        for path, place in zip(own, places, strict=False):
            if places.count(place) > 1:
                raise InvalidValueError(f"{path} is named for two of the results; give each its own file")

    def save(self, encoding: Affine) -> None:
        if self.scales is not None:
            save(self.scales, np.asarray(encoding.scale, None if encoding.block_size else FLOAT32))
        if self.zero_points is not None and (self.always_zero_points or shared_zero_point(encoding) is None):
            save(self.zero_points, np.asarray(encoding.zero_point).astype(encoding.dtype))


def _beside(path: FilePath, what: str) -> Path:
    named = Path(as_text(path))
    stem = plain_name(named).rpartition(".")[0] if format_of(named) else named.name
    return named.with_name(f"{stem.removesuffix('.scales')}.{what}.npy")


def shared_zero_point(encoding: Affine) -> int | None:
    """The zero point, if every channel or block has the same."""
    zero_points = np.ravel(encoding.zero_point)
    return int(zero_points[0]) if (zero_points == zero_points[0]).all() else None
