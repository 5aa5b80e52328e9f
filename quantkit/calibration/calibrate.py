"""`calibrate`: quantization parameters from data."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any

from quantkit.calibration import float_scales, range_search
from quantkit.calibration.distribution import Distribution
from quantkit.calibration.lost_channels import ChannelPeaks
from quantkit.calibration.range_search import Levels, Scheme
from quantkit.calibration.statistics import (
    Statistics,
    describe_narrow_clipping,
    describe_skipped,
    distributions,
    gather,
)
from quantkit.element_types import (
    MX_FORMATS,
    SCALE_TYPES,
    SMALL_FLOAT_TYPES,
    SMALL_INTEGER_TYPES,
    ElementType,
    code_range,
    element_type,
)
from quantkit.encodings import Affine, FixedPoint
from quantkit.errors import Hint, InvalidTypeError, InvalidValueError, QuantkitWarning, check_choice

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

__all__ = ["METHODS", "TYPES", "Statistics", "calibrate"]

METHODS = ("minmax", "percentile", "mse", "entropy")
TYPES = ("uint8", "int8", "uint16", "int16", *SMALL_INTEGER_TYPES)
DEFAULT_PERCENTILE = 99.99


def calibrate(
    data: ArrayLike | Iterable[ArrayLike] | Statistics,
    dtype: DTypeLike,
    *,
    method: str = "mse",
    symmetric: bool = False,
    axis: int | None = None,
    narrow_range: bool = False,
    fixed_point: bool = False,
    percentile: float | None = None,
    block_size: int | None = None,
    scale_dtype: DTypeLike = "float32",
) -> Affine | FixedPoint:
    """The encoding of a type of up to 16 bits that suits `data`. Zero always has an exact code.

    NaN and infinities are skipped with a warning. There is a warning too if one scale for the whole
    tensor would wipe out some of its channels.

    Args:
        data: Samples of one tensor: an array, a Dask array, a list or iterator of arrays (batches), or
            `Statistics` that were gathered before.
        dtype: The type of the codes: "uint8", "int8", "uint16", "int16", or a smaller one such as "int4"
            or "float8_e4m3fn". A float type is always symmetric, and has no "entropy" method.
        method: How the range is chosen. "minmax" covers every value; "percentile" covers `percentile`
            percent of them; "mse" has the least squared error; "entropy" changes their histogram least.
        symmetric: Fix the zero point at 0, or at the middle code of an unsigned type.
        axis: Choose parameters for each channel along this axis.
        narrow_range: Plan without the lowest code, as for TFLite's weights of -127 to 127.
        fixed_point: Choose a power-of-two scale and zero point 0. The result is then a `FixedPoint`, or
            with `axis` an `Affine`.
        percentile: For the percentile method, the percent of the values to cover: 99.99 unless given.
        block_size: Choose parameters for each block of this many values along `axis`, the last by default.
            `data` is then one array, `method` is "minmax" or "mse", and `dtype` may also be an MX format,
            such as "mxfp4_e2m1".
        scale_dtype: For blocks, the type that their scales are stored in: "float32", "float16" or "bfloat16".

    >>> encoding = qk.calibrate([-1.0, 0.5, 4.1], "uint8", method="minmax")
    >>> round(encoding.scale, 6), encoding.zero_point
    (0.02, 50)
    >>> weights = [[-1.27, 0.3], [0.1, 2.54]]
    >>> each = qk.calibrate(weights, "int8", method="minmax", symmetric=True, narrow_range=True, axis=0)
    >>> np.round(each.scale, 6)
    array([0.01, 0.02])
    >>> np.shape(qk.calibrate(np.arange(128.0).reshape(2, 64), "int4", block_size=32).scale)
    (2, 2)
    """
    if is_in_blocks(dtype, block_size):
        from quantkit.calibration.blocks import calibrate_blocks

        if fixed_point or percentile is not None:
            raise InvalidValueError(
                Hint("fixed_point" if fixed_point else "percentile"), " is not for blocks"
            )
        if isinstance(data, Statistics | Iterator):
            raise InvalidTypeError(
                "blocks are calibrated on the one tensor that they belong to: give an array"
            )
        tensor: Any = data
        return calibrate_blocks(
            tensor,
            dtype,
            block_size=block_size,
            axis=-1 if axis is None else axis,
            method=method,
            symmetric=symmetric,
            narrow_range=narrow_range,
            scale_dtype=scale_dtype,
        )
    if element_type(scale_dtype, SCALE_TYPES).name != "float32":
        raise InvalidValueError(Hint("scale_dtype"), " is for blocks, so it needs ", Hint("block_size"))
    search, kind = find_method(method, percentile), element_type(dtype, (*TYPES, *SMALL_FLOAT_TYPES))
    if kind.is_float:
        if fixed_point or narrow_range:
            raise InvalidValueError(
                Hint("fixed_point" if fixed_point else "narrow_range", True), " is for integer types"
            )
        return _of_small_float(gather(data, axis), kind, method, percentile or DEFAULT_PERCENTILE)
    scheme = make_scheme(dtype, symmetric=symmetric, narrow_range=narrow_range, fixed_point=fixed_point)
    peaks = ChannelPeaks()
    statistics = gather(data, axis, peaks if axis is None else None)
    lowest = code_range(dtype)[1] - scheme.steps

    def choose(_: int, values: Distribution) -> tuple[Levels, float, bool]:
        is_zero = values.minimum == values.maximum == 0
        return Levels(1.0, scheme.below or 0) if is_zero else search(values, scheme), values.minimum, is_zero

    chosen, minima, are_zero = zip(*distributions(statistics).map(choose), strict=True)
    all_zero, negatives_lost = sum(are_zero), min(minima) < 0 and scheme.below == 0
    lowest_code_used = any(
        least <= -(levels.below + 0.5) * levels.scale for levels, least in zip(chosen, minima, strict=True)
    )

    if statistics.skipped:
        _warn(describe_skipped(statistics.skipped))
    if all_zero:
        where = "" if statistics.axis is None else f" in {all_zero:,} of {len(chosen):,} channels"
        _warn(f"every value{where} is zero, so any scale would do; chose 1")
    if negatives_lost:
        _warn("unsigned fixed point turns the negative values into 0; a signed type would keep them")
    if wiped_out := peaks.warning(chosen[0].scale):
        warnings.warn(wiped_out, stacklevel=2)
    if narrow_range and lowest_code_used:
        _warn(describe_narrow_clipping(lowest))

    scales, zero_points = [levels.scale for levels in chosen], [lowest + levels.below for levels in chosen]
    if fixed_point and statistics.axis is None:
        return FixedPoint(dtype, -round(math.log2(scales[0])))
    return Affine(dtype, scales, zero_points, statistics.axis)


def is_in_blocks(dtype: object, block_size: int | None) -> bool:
    return block_size is not None or (isinstance(dtype, str) and dtype in MX_FORMATS)


def _of_small_float(statistics: Statistics, kind: ElementType, method: str, percent: float) -> Affine:
    def choose(_: int, values: Distribution) -> float:
        is_zero = values.minimum == values.maximum == 0
        return 1.0 if is_zero else float_scales.choose_scale(values, kind, method, percent)

    scales = distributions(statistics).map(choose)
    if statistics.skipped:
        warnings.warn(describe_skipped(statistics.skipped), QuantkitWarning, stacklevel=3)
    return Affine(kind.dtype, scales, 0, statistics.axis)


def make_scheme(
    dtype: DTypeLike, *, symmetric: bool = False, narrow_range: bool = False, fixed_point: bool = False
) -> Scheme:
    """The levels that `calibrate` may choose from, given these of its options."""
    lowest, highest = code_range(element_type(dtype, TYPES).dtype)
    if fixed_point not in (False, True):
        raise InvalidValueError(f"fixed_point is True or False, not {fixed_point!r}: the position is chosen")
    if fixed_point and lowest == 0 and (symmetric or narrow_range):
        raise InvalidValueError(
            "unsigned fixed point has zero at code 0, so it cannot be symmetric or narrow"
        )
    zero_point = 0 if fixed_point else (lowest + highest + 1) // 2
    lowest += bool(narrow_range)
    return Scheme(highest - lowest, zero_point - lowest if symmetric or fixed_point else None, fixed_point)


def find_method(method: str, percentile: float | None = None) -> Callable[[Distribution, Scheme], Levels]:
    """The search that `calibrate` runs on each channel, given these of its options."""
    check_choice("method", method, METHODS)
    if method != "percentile":
        if percentile is not None:
            raise InvalidValueError(f"a percentile is only for the percentile method, not for {method}")
        return getattr(range_search, method)
    percent = DEFAULT_PERCENTILE if percentile is None else percentile
    if not (isinstance(percent, Real) and 50 <= percent <= 100):
        raise InvalidValueError(f"the percentile must be from 50 to 100, such as 99.9, not {percent!r}")
    return partial(range_search.percentile, percent=float(percent))


def _warn(message: str) -> None:
    warnings.warn(message, QuantkitWarning, stacklevel=3)
