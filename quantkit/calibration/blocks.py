"""Parameters for each block of one tensor, such as a matrix of weights."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from quantkit.arrays import as_numbers, as_reals, keeps_subnormals
from quantkit.calibration.statistics import Quality, decibels, describe_narrow_clipping, describe_skipped
from quantkit.convert import count_losses, dequantize, quantize
from quantkit.element_types import (
    FLOAT_TYPES,
    MX_FORMATS,
    POWER_OF_TWO,
    SMALL_TYPES,
    ElementType,
    MxFormat,
    element_type,
)
from quantkit.encodings import Affine, as_integer, resolve_axis
from quantkit.errors import Hint, InvalidValueError, QuantkitWarning, check_choice
from quantkit.jit.cache import load_kernel

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

METHODS = ("minmax", "mse")
TYPES = ("uint8", "int8", "uint16", "int16", *SMALL_TYPES)

_BATCH_VALUES = 1 << 17  # so that a batch stays in the cache while every candidate is tried on it
_KERNEL_LANES = 16
# The candidates of `mse`. An integer type spreads a block's range over this many steps more than it has,
# which clips the ends. A float type's levels are uneven, so it tries a whole octave of scales.
_EXTRA_STEPS = np.linspace(-1.5, 4, 23)
_FLOAT_FACTORS = 2 ** np.linspace(-0.35, 0.65, 21)
_SMALLEST_SCALE = np.finfo(np.float32).tiny


class _Levels(NamedTuple):
    """What every block's levels must be like."""

    kind: ElementType
    lowest: float
    highest: float
    #: None if each block chooses its own.
    zero_point: int | None
    scale_type: ElementType


@keeps_subnormals
def calibrate_blocks(
    data: ArrayLike,
    dtype: DTypeLike,
    *,
    block_size: int | None = None,
    axis: int = -1,
    method: str = "mse",
    symmetric: bool = False,
    narrow_range: bool = False,
    scale_dtype: DTypeLike = "float32",
) -> Affine:
    """The encoding in blocks that suits one tensor. Zero always has an exact code.

    data: the tensor. NaN and infinities are skipped with a warning.
    dtype: the codes' type, of 16 bits or fewer. Or an MX format, such as "mxfp4_e2m1", whose scales follow
        the OCP's rule and so depend on none of `method`, `symmetric`, `narrow_range` and `scale_dtype`.
    block_size: how many elements along `axis` share a scale. For an MX format it is 32 unless given.
    method: "minmax" covers every value. "mse" searches for the least squared error, and is never worse.
    symmetric: fix the zero point at 0, or at the middle code of an unsigned type. Float types always do.
        `mse` then gives some blocks a negative scale, unless the range is narrow.
    narrow_range: plan without an integer type's lowest code, as for weights of -7 to 7.
    scale_dtype: "float32", "float16" or "bfloat16". Scales are chosen among the values that it has.

    >>> weights = [[0.0, 3.75, -6.0, 1.5], [3.0, 15.0, 0.0, 0.0]]
    >>> encoding = calibrate_blocks(weights, "uint4", block_size=2, method="minmax")
    >>> encoding.scale.tolist(), encoding.zero_point.tolist()
    ([[0.25, 0.5], [1.0, 1.0]], [[0, 12], [0, 0]])
    """
    check_choice("method for blocks", method, METHODS)
    mx = MX_FORMATS.get(dtype) if isinstance(dtype, str) else None
    kind = mx.element if mx else element_type(dtype, (*TYPES, *MX_FORMATS))
    if block_size is None and mx is None:
        raise InvalidValueError("give the ", Hint("block_size"))
    block_size = mx.block_size if mx and block_size is None else as_integer("the block size", block_size)
    if block_size < 1:
        raise InvalidValueError(f"the block size must be 1 or more, not {block_size}")
    array = as_numbers(data, small_types=True)
    rows = np.moveaxis(array, resolve_axis(axis, array.ndim), -1)
    if array.size == 0:
        raise InvalidValueError("there are no values to calibrate on")
    blocks = _one_block_a_row(rows, min(block_size, rows.shape[-1]))

    def in_place(parts: list[np.ndarray]) -> np.ndarray:
        """Each batch's parameters, together and shaped as `Affine` takes them."""
        return np.moveaxis(np.concatenate(parts)[: len(blocks)].reshape(*rows.shape[:-1], -1), -1, axis)

    if mx:
        scales = in_place([_mx_scales(batch, mx) for batch in _batches(blocks)])
        return Affine(kind.dtype, scales, 0, axis, block_size)
    levels = _levels(kind, symmetric, narrow_range, element_type(scale_dtype, FLOAT_TYPES))
    choose = _covering if method == "minmax" else _least_squared_error
    chosen = [choose(batch, levels) for batch in _batches(blocks)]
    scales, zero_points = (in_place(list(parts)) for parts in zip(*chosen, strict=True))
    if not np.isfinite(scales).all():
        raise InvalidValueError(f"a block needs a scale too large for {levels.scale_type.name}")
    if narrow_range and not kind.is_float and method == "mse":
        reached = in_place([blocks.min(axis=1).astype(np.float32)]) / scales + zero_points
        if (reached < levels.lowest - 0.5).any():
            warnings.warn(describe_narrow_clipping(int(levels.lowest)), QuantkitWarning, stacklevel=2)
    return Affine(kind.dtype, scales.astype(levels.scale_type.dtype), zero_points, axis, block_size)


def block_quality(tensor: np.ndarray, encoding: Affine) -> Quality:
    """What quantizing a float32 tensor in blocks loses, over its finite values."""
    is_finite = np.isfinite(tensor)
    values, count = np.where(is_finite, tensor, 0), max(int(np.count_nonzero(is_finite)), 1)
    errors = dequantize(quantize(values, encoding, runtime="onnx"), encoding)
    errors -= values
    signal, noise = (
        float(np.einsum("i,i", each.ravel(), each.ravel(), dtype=float)) for each in (values, errors)
    )
    clipped = count_losses(values, encoding, runtime="onnx").saturated
    return Quality(float(decibels(signal, noise)), noise / count, clipped / count)


def _levels(kind: ElementType, symmetric: bool, narrow_range: bool, scale_type: ElementType) -> _Levels:
    if kind.is_float:
        return _Levels(kind, *kind.limits, 0, scale_type)
    lowest, highest = kind.range
    middle = (lowest + highest + 1) // 2
    return _Levels(kind, lowest + bool(narrow_range), highest, middle if symmetric else None, scale_type)


def _one_block_a_row(rows: np.ndarray, block_size: int) -> np.ndarray:
    """Zeros fill up a short block. They change nothing, since zero has an exact code."""
    if missing := -rows.shape[-1] % block_size:
        rows = np.concatenate([rows, np.zeros((*rows.shape[:-1], missing), rows.dtype)], axis=-1)
    return rows.reshape(-1, block_size)


def _batches(blocks: np.ndarray) -> Iterator[np.ndarray]:
    """Finite float32 values with a block in each column, as the kernel takes them."""
    # An odd number of vectors, since rows that are a power of two apart would share places in the cache.
    count, skipped = (_BATCH_VALUES // blocks.shape[1] // _KERNEL_LANES | 1) * _KERNEL_LANES, 0
    for start in range(0, len(blocks), count):
        part = as_reals(blocks[start : start + count])
        batch = np.zeros((part.shape[1], len(part) + -len(part) % _KERNEL_LANES), np.float32)
        batch[:, : len(part)] = part.T
        if not (is_finite := np.isfinite(batch)).all():
            skipped += int(np.count_nonzero(~is_finite))
            batch[~is_finite] = 0
        yield batch
    if skipped:
        warnings.warn(describe_skipped(skipped), QuantkitWarning, stacklevel=2)


def _mx_scales(batch: np.ndarray, mx: MxFormat) -> np.ndarray:
    """The power of two that puts each block's largest size in the element type's highest octave."""
    kind, size = mx.element, abs(batch).max(axis=0)
    largest = kind.size_of(kind.largest_code) if kind.is_float else kind.range[1] / 2**mx.fraction_bits
    exponents = np.where(size > 0, np.frexp(size)[1] - np.frexp(largest)[1], -127).clip(-127, 127)
    scales = np.ldexp(np.float32(1), exponents - mx.fraction_bits)
    # The scale of an integer's step can be too small for the exponent's own type.
    return scales if mx.fraction_bits else (exponents + 127).astype(np.uint8).view(POWER_OF_TWO.dtype)


def _ends(batch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each block's range, which includes zero."""
    return batch.min(axis=0, initial=0).astype(float), batch.max(axis=0, initial=0).astype(float)


def _storable(scales: np.ndarray, kind: ElementType, *, upward: bool = False) -> np.ndarray:
    """As float32, the nearest scales that the type has, or the next ones up. None is 0."""
    with np.errstate(over="ignore"):
        wanted = scales.clip(_SMALLEST_SCALE).astype(np.float32)
        stored = wanted.astype(kind.dtype)
    bits = stored.view(f"uint{kind.bits}")
    bits += stored.astype(np.float32) < wanted if upward else bits == 0
    return stored.astype(np.float32)


def _covering(batch: np.ndarray, levels: _Levels) -> tuple[np.ndarray, np.ndarray]:
    """The scales and zero points of `minmax`. They follow `Scheme.covering`, which serves whole channels."""
    low, high = _ends(batch)
    span = high - low if levels.zero_point is None else 2 * np.maximum(-low, high)
    steps = levels.highest - levels.lowest
    scales = _storable(np.where(span > 0, span / steps, 1), levels.scale_type, upward=True)
    if levels.zero_point is None:
        return scales, (levels.lowest + np.rint(-low / scales).clip(0, steps)).astype(np.float32)
    return scales, np.full(scales.shape, levels.zero_point, np.float32)


def _candidates(batch: np.ndarray, levels: _Levels) -> Iterator[tuple[np.ndarray, np.ndarray | int]]:
    """Scales and zero points for `mse` to start from."""
    low, high = _ends(batch)
    size, steps = np.maximum(-low, high), levels.highest - levels.lowest
    if levels.kind.is_float:
        yield from ((size * factor / levels.highest, 0) for factor in _FLOAT_FACTORS)
    elif levels.zero_point is not None:
        # One more code lies below zero than above it. A negative scale gives that one to positive values.
        is_uneven = levels.zero_point - levels.lowest > levels.highest - levels.zero_point
        signed = np.where(is_uneven & (high > -low), -size, size)
        reach = levels.zero_point - levels.lowest
        yield from ((signed / (reach + extra / 2), levels.zero_point) for extra in _EXTRA_STEPS)
    else:
        centre = np.divide(high + low, 2 * (high - low), out=np.zeros_like(low), where=high > low)
        for extra in _EXTRA_STEPS:
            # The zero point that centres the range lies between two codes, so try both.
            below = np.floor((levels.lowest + levels.highest) / 2 - centre * (steps + extra))
            for zero_points in below, below + 1:
                yield (high - low) / (steps + extra), zero_points.clip(levels.lowest, levels.highest)


def _error_sums(
    batch: np.ndarray, levels: _Levels, scales: np.ndarray, zero_points: np.ndarray | int
) -> np.ndarray:
    sums = np.empty((3, scales.size), np.float32)
    limits = np.empty((2, scales.size), np.float32)
    limits[0], limits[1] = levels.lowest - zero_points, levels.highest - zero_points
    kernel = load_kernel("statistics.blocks.errors", levels.kind if levels.kind.is_float else None)
    kernel(len(batch), batch, scales.astype(np.float32), *limits, sums)
    return sums


@np.errstate(all="ignore")  # a block of zeros gives NaN, which loses every comparison
def _least_squared_error(batch: np.ndarray, levels: _Levels) -> tuple[np.ndarray, np.ndarray]:
    """Each candidate settles the codes, and least squares then gives the best scale for those codes."""
    covering = _covering(batch, levels)
    scales, zero_points = (each.astype(float) for each in covering)
    least = np.full(scales.shape, np.inf)
    for tried_scales, tried_zero_points in _candidates(batch, levels):
        squared_errors, products, squared_codes = _error_sums(batch, levels, tried_scales, tried_zero_points)
        change = products / squared_codes
        errors = (squared_errors - products * change) * tried_scales**2
        is_better = errors < least
        least = np.fmin(least, errors)
        scales = np.where(is_better, tried_scales * (1 + change), scales)
        zero_points = np.where(is_better, tried_zero_points, zero_points)

    # Rounding a scale to its type may undo the gain.
    found = np.copysign(_storable(abs(scales), levels.scale_type), scales), zero_points
    after, before = (
        _error_sums(batch, levels, *each)[0] * each[0].astype(float) ** 2 for each in (found, covering)
    )
    return np.where(after < before, found[0], covering[0]), np.where(after < before, found[1], covering[1])
