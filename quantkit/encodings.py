"""How real values are stored: `Affine`, `FixedPoint` and `Plain`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from quantkit.arrays import as_numbers, keeps_subnormals
from quantkit.element_types import (
    INTEGER_TYPES,
    POWER_OF_TWO,
    SCALE_TYPES,
    SMALL_INTEGER_TYPES,
    SMALL_TYPES,
    ElementType,
    element_type,
    type_name,
    widened_type,
)
from quantkit.errors import Hint, InvalidTypeError, InvalidValueError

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


def scale_shape(shape: tuple[int, ...], axis: int, block_size: int) -> tuple[int, ...]:
    """The shape of the scales of a tensor in blocks."""
    axis = resolve_axis(axis, len(shape))
    return *shape[:axis], -(-shape[axis] // block_size), *shape[axis + 1 :]


def _numbers(what: str, values: ArrayLike, *, in_blocks: bool = False) -> np.ndarray:
    try:
        array = as_numbers(values, small_types=True)
    except InvalidTypeError:
        array = None
    if array is None or array.dtype.kind == "b":
        raise InvalidTypeError(f"the {what} must be a number or a flat sequence of numbers")
    if array.ndim > 1 and not in_blocks:
        raise InvalidTypeError(
            f"the {what} must be a number or a flat sequence of numbers; for blocks, give ",
            Hint("block_size"),
        )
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


def _checked_block_scales(scale: ArrayLike) -> np.ndarray:
    """A copy, in the narrow type that it came in or else in float32.

    Real models have blocks whose scale is zero or negative, and MX marks a block as invalid with NaN.
    """
    given = _numbers("scale", scale, in_blocks=True)
    kind = SCALE_TYPES.get(given.dtype.name, SCALE_TYPES["float32"])
    with np.errstate(over="ignore", invalid="ignore"):
        scales = given.astype(kind.dtype, order="C")
        if kind is not POWER_OF_TWO and not (is_finite := np.isfinite(scales)).all():
            raise InvalidValueError(
                f"each block's scale must be finite in {kind.name}, not {given[~is_finite][0]}"
            )
    return scales


def _checked_zero_points(zero_point: ArrayLike, kind: ElementType, *, in_blocks: bool = False) -> np.ndarray:
    given = _numbers("zero point", zero_point, in_blocks=in_blocks)
    if in_blocks and given.dtype == kind.dtype and not kind.is_float:  # which has no other values
        return given.astype(widened_type(given.dtype), copy=False)
    exact = given.astype(np.float64)
    if kind.is_float and exact.any():
        raise InvalidValueError(f"the zero point of {kind.name} must be 0, not {given[exact != 0][0]}")
    low, high = kind.range
    bad = ~((exact >= low) & (exact <= high) & (exact == np.floor(exact)))
    if bad.any():
        raise InvalidValueError(
            f"zero point {given[bad][0]} is not a code of {kind.name}: it must be whole, from {low} to {high}"
        )
    return exact.astype(np.int64)


def _channel_fields(
    kind: ElementType, scale: ArrayLike, zero_point: ArrayLike, axis: int | None
) -> dict[str, Any]:
    """The fields of an `Affine` that has one scale, or one for each channel."""
    scales, zero_points = _checked_scales(scale), _checked_zero_points(zero_point, kind)
    if scales.ndim and zero_points.ndim and scales.size != zero_points.size:
        raise InvalidValueError(f"there are {scales.size} scales but {zero_points.size} zero points")
    scales, zero_points = np.broadcast_arrays(scales, zero_points)
    if axis is None and scales.size > 1:
        raise InvalidValueError(f"parameters for {scales.size} channels need the axis they run along")
    if axis is None or scales.ndim == 0:
        return {"scale": scales.item(), "zero_point": zero_points.item(), "axis": None}
    return {"scale": tuple(scales.tolist()), "zero_point": tuple(zero_points.tolist()), "axis": axis}


def _block_fields(
    kind: ElementType, scale: ArrayLike, zero_point: ArrayLike, axis: int | None
) -> dict[str, Any]:
    """The fields of an `Affine` that has a scale for each block."""
    if axis is None:
        raise InvalidValueError("blocks need the ", Hint("axis"), " that they run along")
    scales, zero_points = _checked_block_scales(scale), _checked_zero_points(zero_point, kind, in_blocks=True)
    if scales.ndim == 0:
        raise InvalidValueError(
            "the scales of blocks are an array, with as many dimensions as the tensor has"
        )
    resolve_axis(axis, scales.ndim)
    if zero_points.ndim and zero_points.shape != scales.shape:
        raise InvalidValueError(
            f"the scales have shape {scales.shape}, but the zero points {zero_points.shape}"
        )
    if zero_points.min() == zero_points.max():
        zero_points = np.asarray(zero_points.flat[0])  # which is then stored, and read by kernels, only once
    scales.flags.writeable = False
    return {
        "scale": scales,
        "zero_point": np.broadcast_to(zero_points.astype(kind.dtype), scales.shape),
        "axis": axis,
    }


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Affine:
    """Codes with `real = (code - zero_point) * scale`.

    dtype: the codes' type, by name or as a NumPy type. It is an integer type of 2 to 32 bits, or a float of
        8 bits or fewer, such as "float8_e4m3fn".
    scale: the real value of one step. It must be positive, and is rounded to float32, as runtimes store it.
    zero_point: the code that means 0. For a float type it must be 0.
    axis: gives each channel along this NumPy axis parameters of its own. `scale` and `zero_point` may then be
        sequences, and both attributes are tuples.
    block_size: gives parameters of their own to every so many elements along `axis`. The last block may be
        short. As in ONNX, `scale` has the tensor's shape, but for the number of blocks along `axis`, and
        `zero_point` is one number or has that shape too. Both attributes are read-only arrays. These scales
        may be zero or negative, and they keep their type if it is float16, bfloat16 or float8_e8m0fnu.

    >>> qk.dequantize([0, 128, 255], qk.Affine("uint8", scale=0.5, zero_point=128))
    array([-64. ,   0. ,  63.5], dtype=float32)
    >>> by_row = qk.Affine("int8", [0.5, 0.25], axis=0)
    >>> qk.quantize([[1, 2], [1, 2]], by_row).tolist()
    [[2, 4], [4, 8]]
    >>> in_pairs = qk.Affine("int4", [[1, 10, 100]], axis=1, block_size=2)
    >>> qk.quantize([[3, -4, 30, -40, 300]], in_pairs).tolist()
    [[3, -4, 3, -4, 3]]
    """

    dtype: np.dtype[Any]
    #: A number, a tuple with `axis`, or an array with `block_size`. So is `zero_point`.
    scale: Any
    zero_point: Any
    axis: int | None
    block_size: int | None

    @keeps_subnormals
    def __init__(
        self,
        dtype: DTypeLike,
        scale: ArrayLike,
        zero_point: ArrayLike = 0,
        axis: int | None = None,
        block_size: int | None = None,
    ) -> None:
        kind = element_type(dtype, INTEGER_TYPES | SMALL_TYPES)
        if axis is not None:
            axis = as_integer("the axis", axis)
        if block_size is not None and (block_size := as_integer("the block size", block_size)) < 1:
            raise InvalidValueError(f"the block size must be 1 or more, not {block_size}")
        fields = (_channel_fields if block_size is None else _block_fields)(kind, scale, zero_point, axis)
        vars(self).update(dtype=kind.dtype, **fields, block_size=block_size)

    def check_shape(self, shape: tuple[int, ...]) -> None:
        """Refuse a tensor's shape that these channels or blocks do not fit.

        >>> qk.Affine("int8", [0.5, 0.25], axis=0).check_shape((3, 2))
        Traceback (most recent call last):
        quantkit.errors.InvalidValueError: there are 2 scales, but axis 0 of shape (3, 2) has 3 channels
        """
        if self.axis is None:
            return
        if self.block_size is None:
            along_axis(np.empty(len(self.scale), bool), self.axis, shape, "scales")
            return
        if self.scale.shape != (needed := scale_shape(shape, self.axis, self.block_size)):
            raise InvalidValueError(
                f"blocks of {self.block_size} along axis {self.axis} of shape {shape} need scales of shape "
                f"{needed}, not {self.scale.shape}"
            )

    @keeps_subnormals
    def parameters(self, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """The scales (float32) and zero points (int64), shaped to broadcast against a tensor of `shape`.

        For blocks they are as large as the tensor.

        >>> qk.Affine("int8", [0.5, 0.25], axis=0).parameters((2, 3))[0].tolist()
        [[0.5], [0.25]]
        """
        scales, zero_points = np.array(self.scale, np.float32), np.array(self.zero_point, np.int64)
        if self.axis is None:
            return scales, zero_points
        if self.block_size is None:
            scales = along_axis(scales, self.axis, shape, "scales")
            return scales, zero_points.reshape(scales.shape)
        self.check_shape(shape)
        blocks = np.arange(shape[self.axis]) // min(self.block_size, shape[self.axis])
        return scales.take(blocks, self.axis), zero_points.take(blocks, self.axis)

    def as_affine(self) -> Affine:
        """This encoding itself. `FixedPoint` and integer `Plain` have the same method.

        >>> qk.Affine("int8", 0.5).as_affine()
        Affine('int8', scale=0.5, zero_point=0)
        """
        return self

    def _value(self) -> tuple[object, ...]:
        """What decides whether two encodings are equal."""
        if self.block_size is None:
            return self.dtype, self.scale, self.zero_point, self.axis
        arrays = self.scale.dtype, self.scale.shape, self.scale.tobytes(), self.zero_point.tobytes()
        return self.dtype, *arrays, self.axis, self.block_size

    def __eq__(self, other: object) -> bool:
        return self._value() == other._value() if isinstance(other, Affine) else NotImplemented

    @cached_property
    def _hash(self) -> int:
        # Kept, since every conversion looks its encoding up and there may be millions of scales.
        return hash(self._value())

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        blocks = () if self.block_size is None else (self.block_size,)
        return Affine, (self.dtype.name, self.scale, self.zero_point, self.axis, *blocks)

    def __repr__(self) -> str:
        if self.block_size is not None:
            scales = f"<{self.scale.dtype} scales of shape {self.scale.shape}>"
            return f"Affine('{self.dtype}', {scales}, axis={self.axis}, block_size={self.block_size})"
        scales = ", ".join(map(str, np.array(self.scale, np.float32, ndmin=1)))
        if self.axis is None:
            return f"Affine('{self.dtype}', scale={scales}, zero_point={self.zero_point})"
        zero_points = list(self.zero_point)
        return f"Affine('{self.dtype}', scale=[{scales}], zero_point={zero_points}, axis={self.axis})"

    def _repr_html_(self) -> str:
        parts = "channels" if self.block_size is None else f"blocks of {self.block_size}"
        along = "" if self.axis is None else f", {np.size(self.scale):,} {parts} along axis {self.axis}"
        return _levels_as_html(f"Affine {self.dtype}{along}", self)


@dataclass(frozen=True, init=False, repr=False)
class FixedPoint:
    """Dynamic fixed point: integer codes with `real = code * 2**-position`.

    dtype: the codes' integer type, by name or as a NumPy type.
    position: how many bits follow the binary point, from -30 to 30. Vendors also call it `fl`.

    >>> qk.quantize([0.5, -1.25, 9.0], qk.FixedPoint("int8", position=4))
    array([  8, -20, 127], dtype=int8)
    """

    dtype: np.dtype[Any]
    position: int

    def __init__(self, dtype: DTypeLike, position: int) -> None:
        position = as_integer("the fixed-point position", position)
        if abs(position) > MAX_POSITION:
            raise InvalidValueError(
                f"the fixed-point position must be from -{MAX_POSITION} to {MAX_POSITION}, not {position}"
            )
        vars(self).update(
            dtype=element_type(dtype, INTEGER_TYPES | SMALL_INTEGER_TYPES).dtype, position=position
        )

    def as_affine(self) -> Affine:
        """The affine encoding with the same codes.

        >>> qk.FixedPoint("int8", 4).as_affine()
        Affine('int8', scale=0.0625, zero_point=0)
        """
        return Affine(self.dtype, 2.0**-self.position)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return FixedPoint, (self.dtype.name, self.position)

    def __repr__(self) -> str:
        return f"FixedPoint('{self.dtype}', position={self.position})"

    def _repr_html_(self) -> str:
        return _levels_as_html(f"Fixed-point {self.dtype}, position {self.position}", self.as_affine())


@dataclass(frozen=True, init=False, repr=False)
class Plain:
    """No scaling: a code is its own value.

    dtype: a float type, which real values are rounded to, or an integer type, which they are truncated to.
        Types that NumPy lacks have the names and arrays of ml_dtypes.

    >>> qk.quantize([0.3, 1000], qk.Plain("float8_e4m3fn")).tolist()
    [0.3125, 448.0]
    >>> qk.quantize([1.9, -1.9, 1000], qk.Plain("int8")).tolist()
    [1, -1, 127]
    """

    dtype: np.dtype[Any]

    def __init__(self, dtype: DTypeLike) -> None:
        vars(self).update(dtype=element_type(dtype).dtype)

    def as_affine(self) -> Affine:
        """The affine encoding whose codes mean the same. Float types have none.

        >>> qk.Plain("int8").as_affine()
        Affine('int8', scale=1.0, zero_point=0)
        """
        if element_type(self.dtype).is_float:
            raise InvalidTypeError(f"{self.dtype} is not an integer type, so it has no codes")
        return Affine(self.dtype, 1.0)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Plain, (self.dtype.name,)

    def __repr__(self) -> str:
        return f"Plain('{self.dtype}')"

    def _repr_html_(self) -> str:
        return f"<b>Plain {self.dtype}</b>, with no scaling"


def _levels_as_html(title: str, affine: Affine, most_rows: int = 8) -> str:
    """Jupyter's view of an encoding: each channel's or block's parameters, and the real values they reach."""
    kind, scales = element_type(affine.dtype), np.ravel(np.asarray(affine.scale, np.float32))
    zero_points = np.asarray(affine.zero_point).flat[:most_rows].astype(np.int64)
    part = "channel" if affine.block_size is None else "block"
    rows = [[part, "scale", "zero point", "lowest value", "highest value"]]
    for channel, (scale, zero_point) in enumerate(zip(scales, zero_points, strict=False)):
        ends = [f"{end:.6g}" for end in sorted((code - zero_point) * float(scale) for code in kind.limits)]
        rows.append([str(channel), str(scale), str(zero_point), *ends])
    body = ""
    for index, row in enumerate(rows):
        tag = "td" if index else "th"
        body += f"<tr>{''.join(f'<{tag}>{cell}</{tag}>' for cell in row[affine.axis is None :])}</tr>"
    if scales.size > most_rows:
        body += f'<tr><td colspan="5">and {scales.size - most_rows:,} more</td></tr>'
    return f"<b>{title}</b><table>{body}</table>"


Encoding: TypeAlias = Affine | FixedPoint | Plain


def has_blocks(encoding: object) -> bool:
    return isinstance(encoding, Affine) and encoding.block_size is not None


def check_encoding(encoding: object, *, small_types: bool = False, blocks: bool = False) -> None:
    """Refuse anything but an encoding. A caller that can handle `small_types` or `blocks` says so."""
    if not isinstance(encoding, Encoding):
        raise InvalidTypeError(f"expected an Affine, FixedPoint or Plain encoding, not {encoding!r}")
    if not small_types and type_name(encoding.dtype) in SMALL_TYPES:
        raise InvalidTypeError(f"{encoding.dtype} is not supported here; dequantize the codes first")
    if not blocks and has_blocks(encoding):
        raise InvalidTypeError("an encoding in blocks is not supported here; dequantize the codes first")
