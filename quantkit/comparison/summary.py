"""The range, mean, saturation and histogram of one tensor."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from quantkit.arrays import as_codes
from quantkit.convert import dequantize
from quantkit.element_types import code_range, is_integer
from quantkit.encodings import Affine, Encoding, Plain

_MOST_BINS = 16
_BLOCK = 1 << 16  # elements that are read back at a time, so that they stay in the cache


class Bin(NamedTuple):
    """How many real values lie from `low` to `high`. On an edge that two bins share, the upper one counts."""

    low: float
    high: float
    size: int


class Saturation(NamedTuple):
    """How many codes are at each end of their type."""

    lowest_code: int
    at_lowest: int
    highest_code: int
    at_highest: int


class TensorSummary(NamedTuple):
    """Figures of the finite values; NaN where there are none. `saturation` is None for a float type."""

    size: int
    nan: int
    infinite: int
    zero: int
    minimum: float
    maximum: float
    mean: float
    standard_deviation: float
    saturation: Saturation | None
    histogram: list[Bin]


def summarize(codes: np.ndarray, encoding: Encoding, *, runtime: str = "vnn") -> TensorSummary:
    """Describe the real values of a tensor.

    Args:
        codes: The tensor as it is stored.
        encoding: What its elements stand for.
        runtime: Whose float16 they are.

    >>> summary = summarize(np.array([0, 3, 3, 255], np.uint8), qk.Affine("uint8", 0.5, 3))
    >>> summary.minimum, summary.maximum, summary.zero, summary.saturation.at_highest
    (-1.5, 126.0, 2, 1)
    """
    with Summarizer(encoding, runtime) as summarizer:
        summarizer.add(codes, encoding)
        return summarizer.result()


class Summarizer:
    """`summarize` for a tensor that comes a block at a time, in bounded memory. Use it in a `with`.

    A histogram's edges are known only after the last block. Where there are few possible codes, each is
    counted. Otherwise the elements wait in a temporary file.
    """

    def __init__(self, encoding: Encoding, runtime: str) -> None:
        self._encoding, self._runtime = encoding, runtime
        is_per_channel = isinstance(encoding, Affine) and encoding.axis is not None
        self._is_integer = is_integer(encoding.dtype)
        self._is_on_one_grid = self._is_integer and not is_per_channel
        self._bits = np.dtype(f"u{encoding.dtype.itemsize}")
        is_countable = self._bits.itemsize <= 2 and not is_per_channel
        self._counts = np.zeros(1 << 8 * self._bits.itemsize, np.int64) if is_countable else None
        self._waiting = tempfile.SpooledTemporaryFile(4 * _BLOCK)  # noqa: SIM115
        self._at_lowest = self._at_highest = 0

    def __enter__(self) -> Summarizer:
        return self

    def __exit__(self, *_: object) -> None:
        self._waiting.close()

    def add(self, codes: np.ndarray, encoding: Encoding) -> None:
        """Take more elements. Their `encoding` is the tensor's, or that of just their channels."""
        codes = as_codes(codes, self._encoding.dtype)
        if self._is_integer:
            low, high = (codes.dtype.type(end) for end in code_range(codes.dtype))
            self._at_lowest += int(np.count_nonzero(codes == low))
            self._at_highest += int(np.count_nonzero(codes == high))
        if self._counts is not None:
            self._counts += np.bincount(codes.reshape(-1).view(self._bits), minlength=self._counts.size)
        else:
            kept = codes if self._is_on_one_grid else dequantize(codes, encoding, runtime=self._runtime)
            self._waiting.write(kept.reshape(-1).view(np.uint8).data)

    def result(self) -> TensorSummary:
        """The figures of all that was added."""
        size = nan = infinite = zero = 0
        total, low, high = 0.0, math.inf, -math.inf
        for _, values, counts in self._batches():
            size += _count(np.ones(values.size, bool), counts)
            nan += _count(np.isnan(values), counts)
            infinite += _count(np.isinf(values), counts)
            zero += _count(values == 0, counts)
            values, counts = _finite(values, counts)
            total += _sum(values, counts)
            low, high = float(values.min(initial=low)), float(values.max(initial=high))
        saturation = None
        if self._is_integer:
            lowest, highest = code_range(self._encoding.dtype)
            saturation = Saturation(lowest, self._at_lowest, highest, self._at_highest)
        if not (finite := size - nan - infinite):
            return TensorSummary(
                size, nan, infinite, zero, math.nan, math.nan, math.nan, math.nan, saturation, []
            )

        mean = total / finite
        squares = sum(_sum((values - mean) ** 2, counts) for values, counts in self._finite_batches())
        histogram = (
            self._code_histogram() if self._is_on_one_grid else self._real_histogram(low, high, finite)
        )
        deviation = math.sqrt(squares / finite)
        return TensorSummary(size, nan, infinite, zero, low, high, mean, deviation, saturation, histogram)

    def _reals(self, codes: np.ndarray) -> np.ndarray:
        if self._is_integer and isinstance(self._encoding, Plain):
            return codes.astype(np.float64)  # float32 would round 32-bit integers
        return dequantize(codes, self._encoding, runtime=self._runtime)

    def _batches(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray | None]]:
        """What was kept, its real values in float64, and how often each occurred, or None for once."""
        if self._counts is not None:
            seen = np.flatnonzero(self._counts)
            codes = seen.astype(self._bits).view(self._encoding.dtype)
            yield codes, _widened(self._reals(codes)), self._counts[seen]
            return
        self._waiting.seek(0)
        while data := self._waiting.read(4 * _BLOCK):
            kept = np.frombuffer(data, self._encoding.dtype if self._is_on_one_grid else np.float32)
            yield kept, _widened(self._reals(kept) if self._is_on_one_grid else kept), None

    def _finite_batches(self) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        return (_finite(values, counts) for _, values, counts in self._batches())

    def _real_histogram(self, low: float, high: float, size: int) -> list[Bin]:
        if low == high:
            return [Bin(low, high, size)]
        sizes = np.zeros(_MOST_BINS, np.int64)
        for values, counts in self._finite_batches():
            sizes += np.histogram(values, _MOST_BINS, (low, high), weights=counts)[0]
        edges = np.linspace(low, high, _MOST_BINS + 1)
        return list(map(Bin, edges[:-1].tolist(), edges[1:].tolist(), sizes.tolist()))

    def _code_histogram(self) -> list[Bin]:
        """Bins of equally many codes. Equal real widths would draw a comb that is not in the data."""
        ends = [int(end) for codes, *_ in self._batches() for end in (codes.min(), codes.max())]
        low, high = min(ends), max(ends)
        width = (high - low) // _MOST_BINS + 1
        firsts = np.arange(low, high + 1, width)
        sizes = np.zeros(firsts.size, np.int64)
        for codes, _, counts in self._batches():
            sizes += np.bincount((codes.astype(np.int64) - low) // width, counts, firsts.size).astype(
                np.int64
            )
        lasts = np.minimum(firsts + width - 1, high)
        return list(map(Bin, self._reals(firsts).tolist(), self._reals(lasts).tolist(), sizes.tolist()))


def _widened(values: np.ndarray) -> np.ndarray:
    """In float64, where the widest range does not overflow and the narrowest still has distinct edges."""
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return values.astype(np.float64, copy=False)


def _finite(values: np.ndarray, counts: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
    if (is_finite := np.isfinite(values)).all():
        return values, counts
    return values[is_finite], None if counts is None else counts[is_finite]


def _count(chosen: np.ndarray, counts: np.ndarray | None) -> int:
    return int(np.count_nonzero(chosen) if counts is None else counts[chosen].sum())


def _sum(values: np.ndarray, counts: np.ndarray | None) -> float:
    return float((values if counts is None else values * counts).sum())
