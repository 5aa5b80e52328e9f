"""One record for each type that a tensor's elements can have."""

from __future__ import annotations

from collections.abc import Collection
from enum import StrEnum, auto
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from quantkit.errors import InvalidTypeError, check_choice

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


class Specials(StrEnum):
    """Which codes of a small float are not finite numbers."""

    IEEE = auto()  # the highest exponent is for infinity and NaN
    NAN_ONLY = auto()  # every exponent and mantissa bit set is NaN, and there is no infinity
    NAN_FOR_NEGATIVE_ZERO = auto()  # the sign bit alone is NaN, and there is no infinity
    NONE = auto()


class ElementType(NamedTuple):
    """What code asks of a type, so that none has to read it from the type's name."""

    name: str
    bits: int
    is_signed: bool
    is_float: bool = False
    #: Whether NumPy has it. The others come from ml_dtypes, under the same name.
    is_in_numpy: bool = True
    #: These three describe a float of 8 bits or fewer. The bits between sign and mantissa are the exponent.
    mantissa_bits: int = 0
    bias: int = 0
    specials: Specials = Specials.NONE

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of arrays that hold it, in native byte order."""
        if self.is_in_numpy:
            return np.dtype(self.name)
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, self.name))

    @property
    def range(self) -> tuple[int, int]:
        """The lowest and highest code of an integer type."""
        lowest = -(1 << self.bits - 1) if self.is_signed else 0
        return lowest, lowest + (1 << self.bits) - 1

    @property
    def limits(self) -> tuple[float, float]:
        """The lowest and highest finite value of an integer type or a small float."""
        return (
            (-self.size_of(self.largest_code), self.size_of(self.largest_code))
            if self.is_float
            else self.range
        )

    @property
    def sign_bit(self) -> int:
        return 1 << self.bits - 1

    @property
    def largest_code(self) -> int:
        """The code of a small float's largest finite value."""
        reserved = {Specials.IEEE: 1 << self.mantissa_bits, Specials.NAN_ONLY: 1}.get(self.specials, 0)
        return self.sign_bit - 1 - reserved

    def size_of(self, code: int) -> float:
        """The value of a small float's code with no sign bit. Past `largest_code`, the series goes on."""
        exponent, mantissa = divmod(code, 1 << self.mantissa_bits)
        fraction = mantissa / (1 << self.mantissa_bits)
        return (
            (1 + fraction) * 2.0 ** (exponent - self.bias) if exponent else fraction * 2.0 ** (1 - self.bias)
        )

    def packed_size(self, count: int) -> int:
        """How many bytes `count` elements take in a file or on a device."""
        return -(-count * self.bits // 8)


def _by_name(*records: ElementType) -> dict[str, ElementType]:
    return {record.name: record for record in records}


def _small_float(name: str, bits: int, mantissa_bits: int, bias: int, specials: Specials) -> ElementType:
    return ElementType(
        name,
        bits,
        is_signed=True,
        is_float=True,
        is_in_numpy=False,
        mantissa_bits=mantissa_bits,
        bias=bias,
        specials=specials,
    )


INTEGER_TYPES = _by_name(
    ElementType("uint8", 8, is_signed=False),
    ElementType("int8", 8, is_signed=True),
    ElementType("uint16", 16, is_signed=False),
    ElementType("int16", 16, is_signed=True),
    ElementType("uint32", 32, is_signed=False),
    ElementType("int32", 32, is_signed=True),
)
FLOAT_TYPES = _by_name(
    ElementType("float16", 16, is_signed=True, is_float=True),
    ElementType("bfloat16", 16, is_signed=True, is_float=True, is_in_numpy=False),
    ElementType("float32", 32, is_signed=True, is_float=True),
)

# In an array, each element of a small type has a byte to itself, and is in that byte's low bits.
SMALL_INTEGER_TYPES = _by_name(
    ElementType("uint4", 4, is_signed=False, is_in_numpy=False),
    ElementType("int4", 4, is_signed=True, is_in_numpy=False),
    ElementType("uint2", 2, is_signed=False, is_in_numpy=False),
    ElementType("int2", 2, is_signed=True, is_in_numpy=False),
)
SMALL_FLOAT_TYPES = _by_name(
    _small_float("float8_e4m3fn", 8, 3, 7, Specials.NAN_ONLY),
    _small_float("float8_e5m2", 8, 2, 15, Specials.IEEE),
    _small_float("float8_e4m3fnuz", 8, 3, 8, Specials.NAN_FOR_NEGATIVE_ZERO),
    _small_float("float8_e5m2fnuz", 8, 2, 16, Specials.NAN_FOR_NEGATIVE_ZERO),
    _small_float("float6_e2m3fn", 6, 3, 1, Specials.NONE),
    _small_float("float6_e3m2fn", 6, 2, 3, Specials.NONE),
    _small_float("float4_e2m1fn", 4, 1, 1, Specials.NONE),
)
SMALL_TYPES = SMALL_INTEGER_TYPES | SMALL_FLOAT_TYPES
#: The types that an encoding can have.
ELEMENT_TYPES = INTEGER_TYPES | FLOAT_TYPES | SMALL_TYPES

#: A bare exponent, which only a scale can be: the powers of two from 2**-127 to 2**127, and NaN.
POWER_OF_TWO = ElementType("float8_e8m0fnu", 8, is_signed=False, is_float=True, is_in_numpy=False)
#: The types that the scales of blocks are stored in.
SCALE_TYPES = FLOAT_TYPES | _by_name(POWER_OF_TWO)

#: Files and arrays also come in these, which no runtime quantizes to.
WIDE_TYPES = _by_name(
    ElementType("int64", 64, is_signed=True),
    ElementType("uint64", 64, is_signed=False),
    ElementType("float64", 64, is_signed=True, is_float=True),
)
_ALL_TYPES = ELEMENT_TYPES | SCALE_TYPES | WIDE_TYPES


class MxFormat(NamedTuple):
    """One of the OCP Microscaling formats: each block of elements shares a scale that is a power of two."""

    element: ElementType
    #: An integer element is a fixed-point number with this many bits after the point.
    fraction_bits: int = 0
    block_size: int = 32


MX_FORMATS = {
    "mxfp8_e4m3": MxFormat(SMALL_FLOAT_TYPES["float8_e4m3fn"]),
    "mxfp8_e5m2": MxFormat(SMALL_FLOAT_TYPES["float8_e5m2"]),
    "mxfp6_e2m3": MxFormat(SMALL_FLOAT_TYPES["float6_e2m3fn"]),
    "mxfp6_e3m2": MxFormat(SMALL_FLOAT_TYPES["float6_e3m2fn"]),
    "mxfp4_e2m1": MxFormat(SMALL_FLOAT_TYPES["float4_e2m1fn"]),
    "mxint8": MxFormat(INTEGER_TYPES["int8"], fraction_bits=6),
}


@lru_cache(maxsize=64)
def type_name(dtype: np.dtype[Any]) -> str:
    """`dtype.name`, which NumPy takes microseconds to work out each time."""
    return dtype.name


def element_type(dtype: DTypeLike, choices: Collection[str] = ELEMENT_TYPES) -> ElementType:
    """The record for a name or a NumPy type, which must be one of `choices`."""
    try:
        name = dtype if isinstance(dtype, str) or dtype is None else type_name(np.dtype(dtype))
    except (TypeError, ValueError):
        raise InvalidTypeError(f"{dtype!r} is not an element type, such as 'uint8'") from None
    check_choice("type", name, choices)
    return _ALL_TYPES[str(name)]


def is_integer(dtype: np.dtype[Any]) -> bool:
    """Whether an array's type is an integer type. NumPy does not count those of 2 and 4 bits as such."""
    return dtype.kind in "iu" or dtype.name in SMALL_INTEGER_TYPES


def widened_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """For a small type, the narrowest of NumPy's own that holds its values. Any other type stays as it is."""
    if (kind := SMALL_TYPES.get(dtype.name)) is None:
        return dtype
    return np.dtype(np.float32 if kind.is_float else np.int8 if kind.is_signed else np.uint8)


def code_range(dtype: DTypeLike) -> tuple[int, int]:
    """The lowest and highest code of an integer type of any width."""
    return element_type(dtype, _ALL_TYPES).range
