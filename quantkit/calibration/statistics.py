"""`Statistics`: what calibration needs to know of a tensor, gathered a batch at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from quantkit.arrays import as_numbers, as_reals, keeps_subnormals
from quantkit.calibration import float_scales
from quantkit.calibration.distribution import Distribution
from quantkit.calibration.histogram import MAX_VALUES_AT_ONCE, Histogram
from quantkit.element_types import element_type
from quantkit.encodings import Encoding, as_integer, check_encoding, resolve_axis
from quantkit.errors import InvalidTypeError, InvalidValueError
from quantkit.jit.threads import map_on_threads, run_ranges

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from quantkit.calibration.lost_channels import ChannelPeaks

__all__ = ["Quality", "Statistics"]

Result = TypeVar("Result")

_MAX_VALUES = 1 << 38  # more could overflow a bin's sum of squares
_MANY_CHANNELS = 64
_MERGES_PER_TASK = 8
_VALUES_WORTH_A_THREAD = 1 << 12  # in a channel. With fewer, threads mostly wait for the GIL


class _Detail(NamedTuple):
    """How finely values are recorded. Many channels get less each, so that memory stays bounded."""

    kept_values: int  # a channel with no more than this is not binned at all
    offset_bits: int  # values that differ only in this many low bits share a bin


_FINE, _COARSE = _Detail(1 << 18, 13), _Detail(1 << 14, 16)


class Quality(NamedTuple):
    """How well an encoding holds some values."""

    sqnr_db: float  # signal to quantization noise; infinite when there is no error
    mse: float  # mean squared error, from rounding and clipping together
    clipped: float  # the share of values, from 0 to 1, whose code saturates


class Statistics:
    """A summary of any number of batches, in bounded memory, to give to `calibrate`.

    With `axis`, each channel along that axis of every batch has a summary of its own. The result is the
    same to the bit however the values are batched, ordered or merged. NaN and infinities are skipped.

    Gather once to try several methods, or gather in several processes and `merge`. It can be pickled.

    >>> statistics = qk.Statistics()
    >>> for batch in ([-1.0, 0.5], [4.1, np.nan]):
    ...     _ = statistics.update(batch)
    >>> statistics
    <Statistics of 3 values, 1 skipped>
    >>> qk.calibrate(statistics, "uint8", method="minmax").zero_point
    50
    """

    def __init__(self, *, axis: int | None = None) -> None:
        self._axis = None if axis is None else as_integer("the axis", axis)
        self._channels = 0
        self._seen = 0
        # Values wait, one row a channel, until there are too many to keep.
        self._waiting = np.empty((0, 0), np.float32)
        self._waiting_width = 0
        self._histograms: list[Histogram] = []

    @property
    def axis(self) -> int | None:
        """The axis that channels run along, or None for one summary of the whole tensor."""
        return self._axis

    @property
    def count(self) -> int:
        """How many finite values were seen."""
        return int(self._finite_counts().sum())

    @property
    def skipped(self) -> int:
        """How many values were NaN or infinite."""
        return self._seen - self.count

    def update(self, batch: ArrayLike) -> Statistics:
        """Add `batch`, one array of real values, and return these statistics.

        Batches may differ in shape, except along `axis`. A Dask array is summarised where its chunks are.

        >>> qk.Statistics(axis=-1).update(np.ones((4, 3))).update(np.ones((2, 5, 3)))
        <Statistics of 42 values in 3 channels along axis -1, 0 skipped>
        """
        if _is_dask_array(batch):
            return self.merge(_summarise_with_dask(batch, self._axis))
        array = as_numbers(batch)
        array = (
            array[None] if self._axis is None else np.moveaxis(array, resolve_axis(self._axis, array.ndim), 0)
        )
        if array.size:
            self._admit(len(array), array.size)
            for rows in _in_pieces(array):
                self._add_rows(rows)
        return self

    def merge(self, other: Statistics) -> Statistics:
        """Add everything that `other`, which has the same `axis`, has seen, and return these statistics.

        >>> qk.Statistics().update([1.0, 2.0]).merge(qk.Statistics().update([3.0])).count
        3
        """
        if not isinstance(other, Statistics):
            raise InvalidTypeError(f"can only merge Statistics, not {type(other).__name__}; use update")
        if other._axis != self._axis:
            raise InvalidValueError(f"cannot merge statistics with axis={other._axis} into axis={self._axis}")
        if other._seen:
            self._admit(other._channels, other._seen)
            rows = other._waiting_rows()
            if other._histograms:
                self._add_histograms(other._histograms)
            self._add_rows(rows)
        return self

    def quality(self, encoding: Encoding, *, narrow_range: bool = False) -> Quality:
        """What quantizing these values would lose. Exact until they are binned, then a close estimate.

        Args:
            encoding: Any encoding but blocks. If it is per channel, these statistics must have its axis.
            narrow_range: Count values that would get the lowest code as clipped.

        >>> quality = qk.Statistics().update([0.5, 1.0, 2.0, 300.0]).quality(qk.Affine("uint8", 1.0, 0))
        >>> quality.clipped, round(quality.sqnr_db, 1)
        (0.25, 16.5)
        """
        signal, noise, clipped = channel_losses(self, encoding, narrow_range).sum(axis=1).tolist()
        return Quality(float(decibels(signal, noise)), noise / self.count, clipped / self.count)

    def __repr__(self) -> str:
        channels = "" if self._axis is None else f" in {self._channels:,} channels along axis {self._axis}"
        return f"<Statistics of {self.count:,} values{channels}, {self.skipped:,} skipped>"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_waiting": self._waiting_rows().copy()}

    @property
    def _detail(self) -> _Detail:
        return _COARSE if self._channels > _MANY_CHANNELS else _FINE

    def _waiting_rows(self) -> np.ndarray:
        return self._waiting[:, : self._waiting_width]

    def _finite_counts(self) -> np.ndarray:
        binned = [int(histogram.moments[0].sum()) for histogram in self._histograms]
        return np.isfinite(self._waiting_rows()).sum(axis=1) + (binned or 0)

    def _admit(self, channels: int, count: int) -> None:
        if self._seen and channels != self._channels:
            raise InvalidValueError(
                f"axis {self._axis} has {channels} channels, but earlier batches had {self._channels}"
            )
        if self._seen + count > _MAX_VALUES:
            raise InvalidValueError(
                f"statistics hold at most {_MAX_VALUES:,} values; use a sample of the data"
            )
        if not self._seen:
            self._channels, self._waiting = channels, np.empty((channels, 0), np.float32)
        self._seen += count

    def _add_rows(self, rows: np.ndarray) -> None:
        start, stop = self._waiting_width, self._waiting_width + rows.shape[1]
        if stop > self._detail.kept_values:
            self._bin(rows)
            self._bin_waiting()
            return
        if stop > self._waiting.shape[1]:
            room = np.empty((self._channels, min(max(stop, 2 * start), self._detail.kept_values)), np.float32)
            room[:, :start] = self._waiting_rows()
            self._waiting = room
        self._waiting[:, start:stop], self._waiting_width = rows, stop

    def _bin_waiting(self) -> None:
        if self._waiting_width:
            self._bin(self._waiting_rows())
            self._waiting_width = 0

    def _bin(self, rows: np.ndarray) -> None:
        self._add_histograms([_histogram(row, self._detail.offset_bits) for row in rows])

    def _add_histograms(self, new: list[Histogram]) -> None:
        pairs = zip(self._histograms, new, strict=True)
        self._histograms = [Histogram.total(pair) for pair in pairs] if self._histograms else new


@dataclass(frozen=True)
class Channels:
    """Each channel's values. A `Distribution` is large, so it is made only when it is wanted."""

    make: Callable[[Any], Distribution]
    sources: Sequence[Any] | np.ndarray
    are_long: bool

    def __iter__(self) -> Iterator[Distribution]:
        return map(self.make, self.sources)

    def map(self, work: Callable[[int, Distribution], Result]) -> list[Result]:
        """`work` on each channel's index and values. Long channels are shared among threads."""

        @keeps_subnormals  # each thread has a mode of its own
        def work_on(channel: int) -> Result:
            return work(channel, self.make(self.sources[channel]))

        channels = range(len(self.sources))
        is_shared = self.are_long and len(channels) > 1
        return map_on_threads(work_on, channels) if is_shared else list(map(work_on, channels))


def distributions(statistics: Statistics) -> Channels:
    """The values of each channel. Refuses statistics in which one has none."""
    counts = statistics._finite_counts()
    if not counts.size:
        raise InvalidValueError("there are no values to calibrate on")
    if not counts.all():
        where = f" of channel {counts.argmin()}" if counts.any() else ""
        raise InvalidValueError(
            f"every value{where} is NaN or infinite, so there is no range to calibrate on"
        )
    are_long = statistics._seen >= _VALUES_WORTH_A_THREAD * counts.size
    if not statistics._histograms:
        return Channels(Distribution.of_values, statistics._waiting_rows(), are_long)
    statistics._bin_waiting()
    return Channels(Histogram.distribution, statistics._histograms, are_long)


def channel_losses(statistics: Statistics, encoding: Encoding, narrow_range: bool = False) -> np.ndarray:
    """Three rows, with a column a channel: energy, total squared error, and how many values saturate."""
    check_encoding(encoding, small_types=True)
    channels, affine = distributions(statistics), encoding.as_affine()
    scales, zero_points = np.ravel(affine.scale), np.ravel(affine.zero_point)
    if affine.axis is not None and (affine.axis, scales.size) != (statistics.axis, statistics._channels):
        raise InvalidValueError(
            f"an encoding for {scales.size} channels needs statistics of as many, with axis={affine.axis}"
        )
    kind = element_type(affine.dtype)
    lowest, highest = kind.range
    lowest += bool(narrow_range)
    limit = float_scales.overflow_limit(kind) if kind.is_float else None
    ends = np.array([-limit, limit] if limit else [lowest - 0.5, highest + 0.5])

    def losses(channel: int, values: Distribution) -> tuple[float, float, float]:
        scale, zero_point = scales[channel % scales.size], zero_points[channel % zero_points.size]
        if kind.is_float:
            noise = float_scales.squared_errors(values, kind, scale).item()
        else:
            noise = values.try_scales(scale, highest - lowest, int(zero_point) - lowest)[1].item()
        under, not_over = values.count_up_to((ends - zero_point) * scale)
        return values.energy, noise, under + (values.count - not_over)

    return np.transpose(channels.map(losses))


def describe_skipped(count: int) -> str:
    return f"skipped {count:,} {'value that is' if count == 1 else 'values that are'} NaN or infinite"


def describe_narrow_clipping(lowest: int) -> str:
    return (
        f"the narrow range clips some values, and quantizing gives those the code {lowest - 1}; "
        f"raise such codes to {lowest}, or use the minmax method"
    )


def decibels(signal: ArrayLike, noise: ArrayLike) -> np.ndarray:
    """The ratio of two energies, which is infinite wherever there is no noise."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(np.greater(noise, 0), 10 * np.log10(np.divide(signal, noise)), np.inf)


def gather(data: Any, axis: int | None, peaks: ChannelPeaks | None = None) -> Statistics:
    """The statistics of whatever `calibrate` takes as data. `peaks` sees each batch that is in memory."""
    if isinstance(data, Statistics):
        if axis not in (None, data.axis):
            raise InvalidValueError(f"axis={axis} was asked for, but the statistics have axis={data.axis}")
        return data
    statistics = Statistics(axis=axis)
    for batch in data if _holds_batches(data) else [data]:
        statistics.update(batch)
        if peaks is not None and not _is_dask_array(batch):
            peaks.update(as_numbers(batch))
    return statistics


def _holds_batches(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return bool(data) and all(getattr(item, "ndim", 0) for item in data)
    is_one_value = hasattr(data, "__array__") or isinstance(data, str | bytes | dict | memoryview | range)
    return isinstance(data, Iterable) and not is_one_value


def _in_pieces(array: np.ndarray) -> Iterator[np.ndarray]:
    """A channels-first array as float32 rows, in pieces, so that a memory map is never copied whole."""
    if array.size <= max(MAX_VALUES_AT_ONCE, len(array)):
        yield as_reals(array).reshape(len(array), -1)
        return
    outermost = next(axis for axis in range(1, array.ndim) if array.shape[axis] > 1)
    for half in np.array_split(array, 2, outermost):
        yield from _in_pieces(half)


def _histogram(row: np.ndarray, offset_bits: int) -> Histogram:
    parts = run_ranges(lambda start, stop: Histogram.of_values(row[start:stop], offset_bits), row.size)
    return Histogram.total(parts)


def _is_dask_array(data: object) -> bool:
    return hasattr(data, "to_delayed") and hasattr(data, "rechunk")


def _summarise_with_dask(array: Any, axis: int | None) -> Statistics:
    from dask import delayed

    if axis is not None and array.numblocks[along := resolve_axis(axis, array.ndim)] > 1:
        array = array.rechunk(dict.fromkeys(range(array.ndim), "auto") | {along: -1})
    parts = [delayed(gather)(chunk, axis) for chunk in array.to_delayed().ravel()]
    while len(parts) > 1:
        starts = range(0, len(parts), _MERGES_PER_TASK)
        parts = [delayed(_merged)(parts[start : start + _MERGES_PER_TASK]) for start in starts]
    return parts[0].compute()


def _merged(parts: list[Statistics]) -> Statistics:
    """A new object, since a Dask task may not change its inputs."""
    total = Statistics(axis=parts[0].axis)
    for part in parts:
        total.merge(part)
    return total
