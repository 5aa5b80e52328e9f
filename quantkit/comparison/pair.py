"""Two tensors brought to one unit: codes where there is an encoding, and otherwise their own values."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from quantkit.arrays import as_codes, as_numbers, as_reals
from quantkit.convert import count_losses, dequantize, quantize
from quantkit.element_types import (
    FLOAT_TYPES,
    SMALL_FLOAT_TYPES,
    SMALL_INTEGER_TYPES,
    code_range,
    element_type,
    is_integer,
    widened_type,
)
from quantkit.encodings import Affine, Encoding, Plain
from quantkit.errors import Hint, InvalidValueError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_EXACT_IN_FLOAT64 = 2**53


@dataclass(frozen=True)
class Side:
    """One tensor, flat: as it was `given`, and in the unit in which it is `compared`."""

    name: str
    shape: tuple[int, ...]
    given: np.ndarray
    compared: np.ndarray
    nans: int
    #: How many real values lay beyond the encoding's range.
    clipped: int = 0
    #: The type of 8 bits or fewer that the elements came in. `given` has them in a type of NumPy's own.
    small_type: np.dtype | None = None

    @property
    def stored_type(self) -> np.dtype:
        return self.given.dtype if self.small_type is None else self.small_type

    @property
    def size(self) -> int:
        return self.given.size

    @property
    def is_real(self) -> bool:
        return self.given.dtype.kind not in "iu"


@dataclass(frozen=True)
class Pair:
    """The sides may differ in length. `shape` is the one in which coordinates are reported."""

    expected: Side
    actual: Side
    shape: tuple[int, ...]
    encoding: Encoding | None
    #: The encoding's scale and zero point, if it has any.
    affine: Affine | None
    runtime: str
    #: Whether one side may stop early, as a dump that was cut short does.
    partial: bool = False
    #: Whether the last axis is known to be the channels, so that the shape need not suggest it.
    channels_last: bool = False

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.expected, self.actual

    @property
    def lengths_agree(self) -> bool:
        return self.partial or self.expected.size == self.actual.size

    @property
    def count(self) -> int:
        """How many elements both sides have."""
        return min(self.expected.size, self.actual.size)

    @property
    def in_codes(self) -> bool:
        return self.affine is not None or not (self.expected.is_real or self.actual.is_real)

    @property
    def code_type(self) -> np.dtype | None:
        """The integer type of the codes, if the encoding or the expected array tells it."""
        dtype = self.encoding.dtype if self.encoding else self.expected.stored_type
        return dtype if self.in_codes and is_integer(dtype) and dtype.itemsize <= 4 else None

    def parameters_at(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The scale and zero point of the elements at these flat indices; 1 and 0 without an encoding."""
        if self.affine is None:
            return np.array(1.0), np.array(0.0)
        if self.affine.block_size is not None:
            return _of_blocks(self.affine, indices, self.shape)
        scales, zero_points = np.array(self.affine.scale), np.array(self.affine.zero_point, float)
        if self.affine.axis is None:
            return scales, zero_points
        channels = np.unravel_index(indices, self.shape)[self.affine.axis]
        return scales[channels], zero_points[channels]

    def real_values(self, side: Side) -> np.ndarray:
        """What the compared values stand for."""
        if self.affine is None:
            return side.compared
        scales, zero_points = self.affine.parameters(self.shape)
        codes = side.compared if self.affine.axis is None else in_shape(side.compared, self.shape)
        return ((codes - zero_points.astype(np.float32)) * scales).reshape(-1)[: self.count]


def _of_blocks(affine: Affine, indices: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    assert affine.axis is not None and affine.block_size is not None
    places = list(np.unravel_index(indices, shape))
    places[affine.axis] = places[affine.axis] // min(affine.block_size, shape[affine.axis])
    return affine.scale[tuple(places)].astype(float), affine.zero_point[tuple(places)].astype(float)


def make_pair(
    expected: ArrayLike, actual: ArrayLike, encoding: Encoding | None, runtime: str, partial: bool = False
) -> Pair:
    """Integer elements are codes and float elements are real values, unless they are the encoding's own."""
    sides = _side("expected", expected, encoding), _side("actual", actual, encoding)
    follows_actual = len(sides[0].shape) < 2 <= len(sides[1].shape) and sides[1].size <= sides[0].size
    shape = sides[1].shape if follows_actual else sides[0].shape
    if partial:
        shape = max(sides, key=lambda side: (side.size, len(side.shape) > 1)).shape
    affine = None if encoding is None or isinstance(encoding, Plain) else encoding.as_affine()
    if affine is not None and affine.axis is not None and sides[0].size != sides[1].size and not partial:
        raise unequal_lengths(*sides)

    if encoding is not None and encoding.dtype.name in SMALL_FLOAT_TYPES:
        sides, affine = _on_float_levels(sides, encoding, runtime, shape), None
    elif affine is not None:
        sides = _in_codes(sides, affine, runtime, shape)
    elif encoding is not None and encoding.dtype.name in FLOAT_TYPES:
        sides = _rounded_to(sides[0], encoding, runtime), _rounded_to(sides[1], encoding, runtime)
    elif any(side.is_real and side.given.itemsize <= 4 for side in sides):
        # A float64 reference would otherwise differ from every float32 that was made from it.
        single = Plain("float32")
        sides = _rounded_to(sides[0], single, runtime), _rounded_to(sides[1], single, runtime)
    return Pair(*sides, shape, encoding, affine, runtime, partial)


def in_shape(flat: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A flat array in `shape`, with zeros in place of any elements that it lacks at its end."""
    missing = math.prod(shape) - flat.size
    return (np.pad(flat, (0, missing)) if missing else flat).reshape(shape)


def is_constant(flat: np.ndarray) -> bool:
    """Whether there are several elements, and all are the same."""
    return flat.size > 1 and bool((flat[:64] == flat[0]).all() and (flat == flat[0]).all())


def unequal_lengths(expected: Side, actual: Side, *, start_agrees: bool = False) -> InvalidValueError:
    advice: tuple[object, ...] = ("; check the type and shape of each",)
    if start_agrees:
        count = min(expected.size, actual.size)
        advice = f", and the first {count} agree; if a dump was cut short, give ", Hint("partial", True)
    return InvalidValueError(
        f"the lengths differ: expected has {expected.size} elements and actual has {actual.size}", *advice
    )


def _side(name: str, values: ArrayLike, encoding: Encoding | None) -> Side:
    stored = as_numbers(values, small_types=True)
    array = stored.astype(widened_type(stored.dtype), copy=False)
    small_type = None if array.dtype == stored.dtype else stored.dtype
    if array.size == 0:
        raise InvalidValueError(f"{name} is empty, so there is nothing to compare")
    dtype = np.dtype(np.uint8 if array.dtype.kind == "b" else float if array.itemsize > 8 else array.dtype)
    flat = np.asarray(array, dtype if dtype.isnative else dtype.newbyteorder(), order="C").reshape(-1)
    if dtype.kind in "iu" and dtype.itemsize == 8:
        largest = max(int(flat.max()), -int(flat.min()))
        if largest > _EXACT_IN_FLOAT64:
            raise InvalidValueError(f"{name} holds an integer of size {largest}, and the limit is 2^53")
    has_nan = dtype.kind not in "iu" and np.isnan(flat.max())  # quicker than counting
    nans = int(np.count_nonzero(np.isnan(flat))) if has_nan else 0
    if small_type is None and dtype.kind in "iu" and encoding and encoding.dtype.name in SMALL_INTEGER_TYPES:
        low, high = code_range(encoding.dtype)
        small_type = encoding.dtype if low <= flat.min() and flat.max() <= high else None
    return Side(name, array.shape, flat, flat, nans, small_type=small_type)


def _on_float_levels(
    sides: tuple[Side, Side], encoding: Encoding, runtime: str, shape: tuple[int, ...]
) -> tuple[Side, Side]:
    """A small float's steps are uneven, so its codes are compared by the values that they stand for."""
    kind, by_place = element_type(encoding.dtype), getattr(encoding, "axis", None) is not None

    def shaped(flat: np.ndarray) -> np.ndarray:
        return in_shape(flat, shape) if by_place else flat

    def values_of(codes: np.ndarray, side: Side) -> np.ndarray:
        return dequantize(codes, encoding, runtime=runtime).reshape(-1)[: side.size]

    reals = [side for side in sides if side.is_real and side.stored_type != encoding.dtype]

    def on_levels(side: Side) -> Side:
        if not any(side is each for each in reals):
            codes = side.given.astype(kind.dtype) if side.is_real else as_codes(side.given, kind.dtype)
            values = values_of(shaped(codes), side)
            return Side(side.name, side.shape, values, values, int(np.isnan(values).sum()), 0, kind.dtype)
        x = shaped(as_reals(side.given))
        values = values_of(quantize(x, encoding, runtime=runtime), side)
        clipped = count_losses(x, encoding, runtime=runtime).saturated
        if len(reals) == 2 and (clipped or side.nans):  # they must not agree just because both are lost
            largest = abs(values_of(np.full(x.shape, kind.largest_code, np.uint8), side))
            values = np.where(abs(side.given) <= largest, values, as_reals(side.given))
        return replace(side, compared=values, clipped=clipped)

    return on_levels(sides[0]), on_levels(sides[1])


def _rounded_to(side: Side, encoding: Encoding, runtime: str) -> Side:
    if not side.is_real or side.given.dtype == encoding.dtype:
        return side
    if encoding.dtype == np.float32:
        return replace(side, compared=as_reals(side.given))
    stored = quantize(side.given, encoding, runtime=runtime)
    return replace(side, compared=dequantize(stored, encoding, runtime=runtime))


def _in_codes(
    sides: tuple[Side, Side], affine: Affine, runtime: str, shape: tuple[int, ...]
) -> tuple[Side, Side]:
    affine.check_shape(shape)
    reals = {side.name: as_reals(side.given) for side in sides if side.is_real}
    if affine.axis is not None:
        reals = {name: in_shape(x, shape) for name, x in reals.items()}
    clipped = {name: count_losses(x, affine, runtime=runtime).saturated for name, x in reals.items()}
    # Two real tensors must not agree just because both saturate, or because NaN has a code.
    both_real = len(reals) == 2
    if both_real and all(clipped.values()) and affine.dtype.itemsize < 4:
        affine = Affine("int32", affine.scale, affine.zero_point, affine.axis, affine.block_size)

    def encoded(side: Side) -> Side:
        if not side.is_real:
            return side
        codes = quantize(reals[side.name], affine, runtime=runtime).reshape(-1)[: side.size]
        codes = codes.astype(widened_type(codes.dtype), copy=False)
        # Nor may NaN agree with a board that gives one code for everything, though NaN has that code.
        if side.nans and (both_real or any(is_constant(each.given) for each in sides if not each.is_real)):
            codes = np.where(np.isnan(side.given), np.nan, codes)
        return replace(side, compared=codes, clipped=clipped[side.name])

    return encoded(sides[0]), encoded(sides[1])
