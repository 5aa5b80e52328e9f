"""The range, mean, saturation and histogram of one tensor."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from quantkit.convert import dequantize
from quantkit.element_types import code_range
from quantkit.encodings import Affine, Encoding

_MOST_BINS = 16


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
    """Describe the real values of a tensor that is stored in `encoding`."""
    values = dequantize(codes, encoding, runtime=runtime).reshape(-1)
    nan, infinite = int(np.count_nonzero(np.isnan(values))), int(np.count_nonzero(np.isinf(values)))
    finite = values[np.isfinite(values)] if nan or infinite else values
    counts = values.size, nan, infinite, int(np.count_nonzero(values == 0))
    is_integer = codes.dtype.kind in "iu"
    saturation = _saturation(codes) if is_integer else None
    if not finite.size:
        return TensorSummary(*counts, math.nan, math.nan, math.nan, math.nan, saturation, [])

    low, high = float(finite.min()), float(finite.max())
    is_per_channel = isinstance(encoding, Affine) and encoding.axis is not None
    on_one_grid = is_integer and not is_per_channel
    histogram = _code_histogram(codes, encoding) if on_one_grid else _real_histogram(finite, low, high)
    mean, deviation = float(finite.mean(dtype=np.float64)), float(finite.astype(np.float64).std())
    return TensorSummary(*counts, low, high, mean, deviation, saturation, histogram)


def _saturation(codes: np.ndarray) -> Saturation:
    low, high = code_range(codes.dtype)
    return Saturation(low, int(np.count_nonzero(codes == low)), high, int(np.count_nonzero(codes == high)))


def _real_histogram(values: np.ndarray, low: float, high: float) -> list[Bin]:
    if low == high:
        return [Bin(low, high, values.size)]
    # In float64, where the widest range does not overflow and the narrowest still has distinct edges.
    sizes, edges = np.histogram(values, _MOST_BINS, (np.float64(low), np.float64(high)))
    return list(map(Bin, edges[:-1].tolist(), edges[1:].tolist(), sizes.tolist()))


def _code_histogram(codes: np.ndarray, encoding: Encoding) -> list[Bin]:
    """Bins of equally many codes. Equal real widths would draw a comb that is not in the data."""
    low, high = int(codes.min()), int(codes.max())
    width = (high - low) // _MOST_BINS + 1
    firsts = np.arange(low, high + 1, width)
    sizes, _ = np.histogram(codes, firsts.size, (low - 0.5, firsts[-1] + width - 0.5))
    lasts = np.minimum(firsts + width - 1, high)
    return list(
        map(Bin, dequantize(firsts, encoding).tolist(), dequantize(lasts, encoding).tolist(), sizes.tolist())
    )
