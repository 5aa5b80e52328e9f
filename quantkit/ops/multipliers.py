"""Real factors as TFLite stores them: `multiplier * 2**(shift - 31)`, with an int32 multiplier."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from quantkit.arrays import as_codes, as_numbers
from quantkit.encodings import along_axis
from quantkit.errors import InvalidValueError, check_choice
from quantkit.kernels.elementwise.broadcast import Loop
from quantkit.runtimes import MULTIPLIER_ROUNDINGS

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

MIN_SHIFT, MAX_SHIFT = -31, 30
MAX_MULTIPLIER = (1 << 31) - 1
_INT32 = np.dtype(np.int32)


def split_real(real: float, single: bool) -> tuple[int, int]:
    """The multiplier and shift of a finite value. `quantkit.scalar` compiles this too."""
    fraction, shift = math.frexp(real)
    multiplier = int(fraction * 2.0**31 + math.copysign(0.5, fraction))
    if multiplier == 1 << 31:
        multiplier, shift = 1 << 30, shift + 1
    if shift < MIN_SHIFT:
        return 0, 0
    if single and shift > MAX_SHIFT:
        return MAX_MULTIPLIER, MAX_SHIFT
    return multiplier, shift


def quantize_multiplier(real: ArrayLike, *, rounding: str = "double") -> tuple[Any, Any]:
    """The `(multiplier, shift)` with which firmware scales integers by `real`, which must not be negative.

    They stand for `multiplier * 2**(shift - 31)`, so a negative shift goes right. One number gives two ints,
    and a sequence gives two int32 arrays. Values below 2**-32 give (0, 0). With "single" `rounding`, values
    from 2**30 up give the largest pair that such a build of TFLite can use.

    >>> qk.quantize_multiplier(0.3)
    (1288490189, -1)
    """
    check_choice("rounding", rounding, MULTIPLIER_ROUNDINGS)
    reals = as_numbers(real).astype(np.float64)
    bad = ~(np.isfinite(reals) & (reals >= 0))
    if bad.any():
        raise InvalidValueError(f"a real multiplier must be finite and not negative, not {reals[bad][0]}")
    pairs = [split_real(value, rounding == "single") for value in reals.ravel().tolist()]
    if reals.ndim == 0:
        return pairs[0]
    multipliers, shifts = np.array(pairs, _INT32).reshape(-1, 2).T.copy()
    return multipliers.reshape(reals.shape), shifts.reshape(reals.shape)


def multiply_by_quantized_multiplier(
    x: ArrayLike,
    multiplier: ArrayLike,
    shift: ArrayLike,
    *,
    rounding: str = "double",
    axis: int | None = None,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """The int32 values `x` scaled as TFLite scales an accumulator. Results beyond int32 saturate.

    `multiplier` and `shift` are as `quantize_multiplier` gives them. They broadcast against `x`, or hold one
    value a channel along `axis`. "double" `rounding` is TFLite's usual one, which rounds twice and sends the
    second step's ties away from zero. "single" rounds once, with ties going up. The result is written to
    `out` if that is given.

    >>> quarter = qk.quantize_multiplier(0.25)
    >>> qk.multiply_by_quantized_multiplier([-6, 5, 6], *quarter)
    array([-2,  2,  2], dtype=int32)
    >>> qk.multiply_by_quantized_multiplier([-6, 5, 6], *quarter, rounding="single")
    array([-1,  1,  2], dtype=int32)
    """
    check_choice("rounding", rounding, MULTIPLIER_ROUNDINGS)
    x, multipliers, shifts = (_as_int32(values) for values in (x, multiplier, shift))
    bad = (shifts < MIN_SHIFT) | (shifts > MAX_SHIFT)
    if bad.any():
        raise InvalidValueError(f"a shift must be from {MIN_SHIFT} to {MAX_SHIFT}, not {shifts[bad][0]}")
    if axis is not None:
        multipliers = along_axis(multipliers, axis, x.shape, "multipliers")
        shifts = along_axis(shifts, axis, x.shape, "shifts")
    inputs = x, multipliers, shifts
    return Loop(("elementwise.integers.scale", rounding), _INT32, [each.shape for each in inputs]).run(
        out, *inputs
    )


def scaled_in_numpy(x: np.ndarray, multiplier: Any, shift: Any, rounding: str) -> np.ndarray:
    """`multiply_by_quantized_multiplier` in plain int64, for references. It does not saturate."""
    product, shift = x.astype(np.int64) * multiplier, np.asarray(shift, np.int64)
    if rounding == "single":
        return (product >> 30 - shift) + 1 >> 1
    # First to 31 bits, with ties going up; then the right shift, with ties going away from zero.
    high, right = (product >> 30 - np.maximum(shift, 0)) + 1 >> 1, np.maximum(-shift, 0)
    return np.sign(high) * (abs(high) + (1 << right >> 1) >> right)


def _as_int32(values: ArrayLike) -> np.ndarray:
    array = as_numbers(values)
    return as_codes(
        array.astype(_INT32) if array.itemsize < 4 and array.dtype.kind in "iu" else array, _INT32
    )


def factor_fields(real: Any, rounding: str, prefix: str = "") -> dict[str, int]:
    """A plan's `multiplier` and `shift` for one real factor, which may be negative."""
    if not math.isfinite(real):
        raise InvalidValueError(f"its scales give a factor of {real}, which must be finite")
    multiplier, shift = split_real(float(real), rounding == "single")
    return {f"{prefix}multiplier": multiplier, f"{prefix}shift": shift}
