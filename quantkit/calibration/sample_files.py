"""`calibrate_files`: parameters from files of samples, with what each method's choice would cost."""

from __future__ import annotations

import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from quantkit.calibration import blocks, float_scales
from quantkit.calibration.calibrate import METHODS, calibrate, find_method, is_in_blocks
from quantkit.calibration.lost_channels import ChannelPeaks
from quantkit.calibration.statistics import Quality, Statistics
from quantkit.element_types import MX_FORMATS, SMALL_FLOAT_TYPES, element_type
from quantkit.encodings import Affine, Encoding, FixedPoint, has_blocks
from quantkit.errors import Hint, InvalidValueError, QuantkitWarning, import_extra, note, warn
from quantkit.files.contents import REALS, is_plain_integer, stored_encoding
from quantkit.files.conversion import Conversion, Watcher, real_batches, unwatched
from quantkit.files.converter import SOURCE_TYPE
from quantkit.files.description import TensorDescription, describe
from quantkit.files.formats import format_of
from quantkit.files.names import FilePath, as_text, file_of
from quantkit.files.opening import open_with
from quantkit.files.options import ReadOptions

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from numpy.typing import DTypeLike

_FORMAT = Hint("format", flag="--in-format")


@dataclass(frozen=True)
class Calibration:
    """The parameters that were chosen from some files, and the statistics of those files."""

    files: list[str]
    statistics: Statistics
    method: str
    #: By method: only the chosen one, unless all were compared.
    encodings: dict[str, Affine | FixedPoint]
    narrow_range: bool = False
    #: By method, for blocks, whose quality the statistics cannot tell.
    qualities: dict[str, Quality] = field(default_factory=dict)

    @property
    def encoding(self) -> Affine | FixedPoint:
        """The chosen method's encoding."""
        return self.encodings[self.method]

    def result(self, method: str) -> dict[str, Any]:
        """One method's parameters as plain data, with the real `range` that they cover and their quality."""
        encoding = self.encodings[method]
        affine, kind = encoding.as_affine(), element_type(encoding.dtype)
        scale, zero_point, (lowest, highest) = affine.scale, affine.zero_point, kind.limits
        if has_blocks(affine):
            scale, zero_point = scale.astype(np.float32), zero_point.astype(np.int32)
        lowest += self.narrow_range and not kind.is_float
        ends = np.subtract.outer([lowest, highest], zero_point) * scale
        quality = self.qualities.get(method) or self.statistics.quality(
            encoding, narrow_range=self.narrow_range
        )
        return {
            "method": method,
            "quantization": "affine" if encoding is affine else "fixed_point",
            "scale": scale,
            "zero_point": zero_point,
            "position": getattr(encoding, "position", None),
            "axis": affine.axis,
            **({"block_size": affine.block_size} if has_blocks(affine) else {}),
            "range": [ends.min(), ends.max()],
            **quality._asdict(),
        }

    def plot(self) -> Figure:
        """A figure of the histogram with each method's range and, per channel, of each channel's SQNR."""
        from quantkit.calibration import plots

        rows = 1 if self.statistics.axis is None else 2
        figures = import_extra("matplotlib.figure", extra="plots", purpose="plotting")
        figure = figures.Figure(figsize=(10, 4 * rows), layout="constrained")
        plots.distribution(self.statistics, self.encodings, ax=figure.add_subplot(rows, 1, 1))
        if self.statistics.axis is not None:
            plots.error_per_channel(self.statistics, self.encodings, ax=figure.add_subplot(rows, 1, 2))
        return figure


class FileCalibrator(NamedTuple):
    """How to calibrate on files. See `calibrate_files`."""

    dtype: str
    source: TensorDescription
    reading: ReadOptions
    method: str = "mse"
    percentile: float | None = None
    compare: bool = False
    axis: int | None = None
    symmetric: bool = False
    narrow_range: bool = False
    fixed_point: bool = False
    block_size: int | None = None
    scale_dtype: DTypeLike = "float32"

    @property
    def in_blocks(self) -> bool:
        return is_in_blocks(self.dtype, self.block_size)

    @property
    def _methods(self) -> Sequence[str]:
        if not self.compare or self.dtype in MX_FORMATS:
            return [self.method]
        return (
            blocks.METHODS
            if self.in_blocks
            else float_scales.METHODS
            if self.dtype in SMALL_FLOAT_TYPES
            else METHODS
        )

    def _choose(self, data: Any, method: str, axis: int | None = None) -> Affine | FixedPoint:
        names = "symmetric", "narrow_range", "fixed_point", "block_size", "scale_dtype"
        scheme = {name: getattr(self, name) for name in names}
        percentile = self.percentile if method == "percentile" or self.in_blocks else None
        return calibrate(data, self.dtype, method=method, percentile=percentile, axis=axis, **scheme)

    def find_files(self, inputs: Iterable[FilePath]) -> list[str]:
        """The files, and those in the folders. Reading may take minutes, so every option is checked now."""
        with warnings.catch_warnings(action="ignore", category=QuantkitWarning):
            self._choose(np.zeros(1), self.method)
        find_method("percentile", self.percentile)
        if self.percentile is not None and self.method != "percentile" and not self.compare:
            raise InvalidValueError(
                Hint("percentile"), " is for ", Hint("method", "percentile"), ", or ", Hint("compare", True)
            )
        files = [file for path in inputs for file in files_in(as_text(path), self.reading.format)]
        if self.in_blocks and len(files) != 1:
            raise InvalidValueError(
                f"the scales of blocks belong to one tensor, so give one file, not {len(files)}"
            )
        return files

    def calibrate(
        self, files: list[str], watch: Watcher = unwatched, file_done: Callable[[], object] = lambda: None
    ) -> Calibration:
        """Read the files, and choose. `watch` and `file_done` may show progress."""
        statistics, peaks = Statistics(axis=None if self.in_blocks else self.axis), ChannelPeaks()
        tensor = np.empty(0)
        for file in files:
            for batch in self._batches(file, peaks, watch):
                try:
                    statistics.update(tensor := batch)
                except InvalidValueError as error:
                    advice = "; check ", Hint("axis"), " and ", Hint("shape")
                    raise InvalidValueError(f"{file}: ", error, *advice) from None
            file_done()
        encodings = {}
        for name in self._methods:
            with warnings.catch_warnings(
                action=None if name == self.method else "ignore", category=QuantkitWarning
            ):
                try:
                    encodings[name] = self._choose(tensor if self.in_blocks else statistics, name, self.axis)
                except InvalidValueError as error:
                    which = "".join(files[:1]) + " and the rest" * (len(files) > 1)
                    raise InvalidValueError(f"{which}: ", error) from None
        if self.in_blocks:
            qualities = {
                name: blocks.block_quality(tensor, each.as_affine()) for name, each in encodings.items()
            }
            return Calibration(files, statistics, self.method, encodings, self.narrow_range, qualities)
        step = float(np.min(encodings[self.method].as_affine().scale))
        if self.dtype not in SMALL_FLOAT_TYPES and (wiped_out := peaks.warning(step)):
            warn(wiped_out)
        return Calibration(files, statistics, self.method, encodings, self.narrow_range)

    def _batches(self, file: str, peaks: ChannelPeaks, watch: Watcher) -> Iterator[np.ndarray]:
        with open_with(file, self.reading._replace(shape=self.source.shape)) as reader:
            stored = stored_encoding(reader, self.source, type_hint=SOURCE_TYPE)
            if is_plain_integer(stored):  # with no file's name in it, this is shown once for them all
                advice = Hint("source", flag="--from-scale")
                warn("integers are taken as real values; if they are codes, give ", advice)
            reals = Conversion(reader, stored, REALS, self.source)
            whole = self.axis is not None or self.in_blocks
            batches = real_batches(reals, watch(reals), whole=whole, may_be_flat=self.axis is None)
            is_watched = not whole and len(reader.shape or ()) > 1
            yield from peaks.watch(batches, reader.shape or ()) if is_watched else batches


def calibrate_files(
    inputs: FilePath | Sequence[FilePath],
    dtype: DTypeLike,
    *,
    source: DTypeLike | Encoding | None = None,
    shape: Sequence[int] | None = None,
    method: str = "mse",
    percentile: float | None = None,
    compare: bool = False,
    axis: int | None = None,
    symmetric: bool = False,
    narrow_range: bool = False,
    fixed_point: bool = False,
    block_size: int | None = None,
    scale_dtype: DTypeLike = "float32",
    **reading: Any,
) -> Calibration:
    """`calibrate` on files that are all samples of one tensor, a few megabytes at a time.

    Args:
        inputs: Tensor files, or folders of them.
        source: The files' encoding if they hold codes, or the element type of raw files.
        shape: Each file's shape, if it has none of its own. `axis` needs one.
        compare: Try every method, so that `encodings` has them all.
        dtype, method, percentile, axis, symmetric, narrow_range, fixed_point: As for `calibrate`.
        block_size, scale_dtype: Also as for `calibrate`. Blocks take one file, and hold all of it.
        reading: The other keywords of `load`, such as `mean` or `columns`.

    >>> qk.save("a.npy", [-1.0, 0.5]), qk.save("b.txt", [4.1])
    (None, None)
    >>> found = qk.calibrate_files(["a.npy", "b.txt"], "uint8", method="minmax")
    >>> found.encoding.zero_point, found.statistics.count, found.result("minmax")["clipped"]
    (50, 3, 0.0)
    """
    described, options = describe(source, shape=shape), ReadOptions(**reading).checked()
    choices: Any = (
        method,
        percentile,
        compare,
        axis,
        symmetric,
        narrow_range,
        fixed_point,
        block_size,
        scale_dtype,
    )
    calibrator = FileCalibrator(str(describe(dtype).type_name), described, options, *choices)
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    return calibrator.calibrate(calibrator.find_files(paths))


def files_in(path: str, format: str | None) -> list[str]:
    """The path itself, or the tensor files directly inside a folder."""
    if path == "-":
        return [path]
    if not Path(path).is_dir():
        Path(file_of(path)).stat()  # a missing input stops the work before it starts
        return [path]
    entries = sorted(entry for entry in Path(path).iterdir() if not entry.name.startswith("."))
    files = [entry for entry in entries if not entry.is_dir() and (format or format_of(entry))]
    if not files:
        raise InvalidValueError(
            f"{path}: there is no tensor file directly in this folder; for other extensions, give ", _FORMAT
        )
    if others := sorted(set(entries) - set(files)):
        more = f" and {len(others) - 1} more" if len(others) > 1 else ""
        note(f"{path}: left out what is not a tensor file: {others[0].name}{more}")
    formats = Counter(each.name for each in map(format_of, files) if each)
    if len(formats) > 1 and format is None:
        kinds = ", ".join(f"{count} {name}" for name, count in formats.items())
        note(f"{path}: files of several formats are all taken as samples: {kinds}")
    return [str(file) for file in files]
