"""How real values are stored: `Affine`, `FixedPoint` and `Plain`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from quantkit.arrays import keeps_subnormals
from quantkit.element_types import FLOAT_TYPES, INTEGER_TYPES, code_range, element_type
from quantkit.errors import InvalidTypeError, InvalidValueError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

MAX_POSITION = 30  # the vendors' code shifts an int32 by the position


def as_integer(what: str, value: object) -> int:
    """`value` as an int, if it is a Python or NumPy integer."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise InvalidTypeError(f"{what} must be an integer, not {value!r}")
    return int(value)


def resolve_axis(axis: int, rank: int) -> int:
    """The non-negative form of an axis of a tensor with `rank` dimensions."""
    if not -rank <= as_integer("the axis", axis) < rank:
        raise InvalidValueError(f"axis {axis} does not exist in a tensor of rank {rank}")
    return int(axis) % rank


def along_axis(values: np.ndarray, axis: int, shape: tuple[int, ...], what: str) -> np.ndarray:
    """One value a channel, or one for all, shaped to broadcast along this axis of `shape`."""
    resolved = resolve_axis(axis, len(shape))
    if values.ndim and shape[resolved] != values.size:
        raise InvalidValueError(
            f"there are {values.size} {what}, but axis {axis} of shape {shape} has {shape[resolved]} channels"
        )
    return values.reshape(-1, *(1,) * (len(shape) - 1 - resolved))


def _numbers(what: str, values: ArrayLike) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in "iuf" or array.ndim > 1:
        raise InvalidTypeError(f"the {what} must be a number or a flat sequence of numbers")
    if array.size == 0:
        raise InvalidValueError(f"the {what} is an empty sequence")
    return array


def _checked_scales(scale: ArrayLike) -> np.ndarray:
    given = _numbers("scale", scale)
    with np.errstate(over="ignore"):
        scales = given.astype(np.float32)
    bad = ~(np.isfinite(scales) & (scales > 0))
    if bad.any():
        raise InvalidValueError(f"the scale must be positive and finite in float32, not {given[bad][0]}")
    return scales


def _checked_zero_points(zero_point: ArrayLike, dtype: np.dtype[Any]) -> np.ndarray:
    given = _numbers("zero point", zero_point)
    low, high = code_range(dtype)
    exact = given.astype(np.float64)
    bad = ~((exact >= low) & (exact <= high) & (exact == np.floor(exact)))
    if bad.any():
        raise InvalidValueError(
            f"zero point {given[bad][0]} is not a code of {dtype}: it must be whole, from {low} to {high}"
        )
    return given.astype(np.int64)


@dataclass(frozen=True, init=False, repr=False)
class Affine:
    """Integer codes with `real = (code - zero_point) * scale`.

    The scale is rounded to float32, as every runtime stores it. For one pair a channel, give
    sequences and the NumPy `axis` that they run along; `scale` and `zero_point` are then tuples.
    """

    dtype: np.dtype[Any]
    scale: float | tuple[float, ...]
    zero_point: int | tuple[int, ...]
    axis: int | None

    @keeps_subnormals
    def __init__(
        self, dtype: DTypeLike, scale: ArrayLike, zero_point: ArrayLike = 0, axis: int | None = None
    ) -> None:
        dtype = element_type(dtype, INTEGER_TYPES).dtype
        scales, zero_points = _checked_scales(scale), _checked_zero_points(zero_point, dtype)
        if scales.ndim and zero_points.ndim and scales.size != zero_points.size:
            raise InvalidValueError(f"there are {scales.size} scales but {zero_points.size} zero points")
        scales, zero_points = np.broadcast_arrays(scales, zero_points)
        if axis is not None:
            axis = as_integer("the axis", axis)
        elif scales.size > 1:
            raise InvalidValueError(f"parameters for {scales.size} channels need the axis they run along")
        if axis is None or scales.ndim == 0:
            vars(self).update(dtype=dtype, scale=scales.item(), zero_point=zero_points.item(), axis=None)
        else:
            scale, zero_point = tuple(scales.tolist()), tuple(zero_points.tolist())
            vars(self).update(dtype=dtype, scale=scale, zero_point=zero_point, axis=axis)

    @keeps_subnormals
    def parameters(self, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """The scales (float32) and zero points (int64), shaped to broadcast against `shape`."""
        scales, zero_points = np.array(self.scale, np.float32), np.array(self.zero_point, np.int64)
        if self.axis is None:
            return scales, zero_points
        scales = along_axis(scales, self.axis, shape, "scales")
        return scales, zero_points.reshape(scales.shape)

    def as_affine(self) -> Affine:
        """This encoding itself; `FixedPoint` and integer `Plain` have the same method."""
        return self

    @cached_property
    def _hash(self) -> int:
        # Every conversion looks its encoding up, and there may be thousands of channels.
        return hash((self.dtype, self.scale, self.zero_point, self.axis))

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Affine, (self.dtype.name, self.scale, self.zero_point, self.axis)

    def __repr__(self) -> str:
        scales = ", ".join(map(str, np.array(self.scale, np.float32, ndmin=1)))
        if isinstance(self.zero_point, int):
            return f"Affine('{self.dtype}', scale={scales}, zero_point={self.zero_point})"
        zero_points = list(self.zero_point)
        return f"Affine('{self.dtype}', scale=[{scales}], zero_point={zero_points}, axis={self.axis})"

    def _repr_html_(self) -> str:
        channels = "" if self.axis is None else f", {np.size(self.scale):,} channels along axis {self.axis}"
        return _levels_as_html(f"Affine {self.dtype}{channels}", self)


@dataclass(frozen=True, init=False, repr=False)
class FixedPoint:
    """Dynamic fixed point: integer codes with `real = code * 2**-position`."""

    dtype: np.dtype[Any]
    position: int

    def __init__(self, dtype: DTypeLike, position: int) -> None:
        position = as_integer("the fixed-point position", position)
        if abs(position) > MAX_POSITION:
            raise InvalidValueError(
                f"the fixed-point position must be from -{MAX_POSITION} to {MAX_POSITION}, not {position}"
            )
        vars(self).update(dtype=element_type(dtype, INTEGER_TYPES).dtype, position=position)

    def as_affine(self) -> Affine:
        """The affine encoding with the same codes."""
        return Affine(self.dtype, 2.0**-self.position)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return FixedPoint, (self.dtype.name, self.position)

    def __repr__(self) -> str:
        return f"FixedPoint('{self.dtype}', position={self.position})"

    def _repr_html_(self) -> str:
        return _levels_as_html(f"Fixed-point {self.dtype}, position {self.position}", self.as_affine())


@dataclass(frozen=True, init=False, repr=False)
class Plain:
    """No scaling: a float type, or an integer type that real values are truncated to."""

    dtype: np.dtype[Any]

    def __init__(self, dtype: DTypeLike) -> None:
        vars(self).update(dtype=element_type(dtype).dtype)

    def as_affine(self) -> Affine:
        """The affine encoding whose codes mean the same. Float types have none."""
        if self.dtype.name in FLOAT_TYPES:
            raise InvalidTypeError(f"{self.dtype} is not an integer type, so it has no codes")
        return Affine(self.dtype, 1.0)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Plain, (self.dtype.name,)

    def __repr__(self) -> str:
        return f"Plain('{self.dtype}')"

    def _repr_html_(self) -> str:
        return f"<b>Plain {self.dtype}</b>, with no scaling"


def _levels_as_html(title: str, affine: Affine, most_rows: int = 8) -> str:
    """Jupyter's view of an integer encoding: each channel's parameters, and the real values they reach."""
    scales, zero_points = np.array(affine.scale, np.float32, ndmin=1), np.ravel(affine.zero_point)
    rows = [["channel", "scale", "zero point", "lowest value", "highest value"]]
    for channel, (scale, zero_point) in enumerate(zip(scales[:most_rows], zero_points, strict=False)):
        ends = [f"{(code - zero_point) * float(scale):.6g}" for code in code_range(affine.dtype)]
        rows.append([str(channel), str(scale), str(zero_point), *ends])
    body = ""
    for index, row in enumerate(rows):
        tag = "td" if index else "th"
        body += f"<tr>{''.join(f'<{tag}>{cell}</{tag}>' for cell in row[affine.axis is None :])}</tr>"
    if scales.size > most_rows:
        body += f'<tr><td colspan="5">and {scales.size - most_rows:,} more</td></tr>'
    return f"<b>{title}</b><table>{body}</table>"


Encoding: TypeAlias = Affine | FixedPoint | Plain


def check_encoding(encoding: object) -> None:
    """Refuse anything but an encoding."""
    if not isinstance(encoding, Encoding):
        raise InvalidTypeError(f"expected an Affine, FixedPoint or Plain encoding, not {encoding!r}")
