"""One record for each type that a tensor's elements can have."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from quantkit.errors import InvalidTypeError, check_choice

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


class ElementType(NamedTuple):
    """What code asks of a type, so that none has to read it from the type's name."""

    name: str
    bits: int
    is_signed: bool
    is_float: bool = False
    #: Whether NumPy has it. The others come from ml_dtypes, under the same name.
    is_in_numpy: bool = True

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

    def packed_size(self, count: int) -> int:
        """How many bytes `count` elements take in a file or on a device."""
        return -(-count * self.bits // 8)


def _by_name(*records: ElementType) -> dict[str, ElementType]:
    return {record.name: record for record in records}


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
#: The types that an encoding can have.
ELEMENT_TYPES = INTEGER_TYPES | FLOAT_TYPES
#: Files and arrays also come in these, which no runtime quantizes to.
WIDE_TYPES = _by_name(
    ElementType("int64", 64, is_signed=True),
    ElementType("uint64", 64, is_signed=False),
    ElementType("float64", 64, is_signed=True, is_float=True),
)
_ALL_TYPES = ELEMENT_TYPES | WIDE_TYPES


def element_type(dtype: DTypeLike, choices: Collection[str] = ELEMENT_TYPES) -> ElementType:
    """The record for a name or a NumPy type, which must be one of `choices`."""
    try:
        name = dtype if isinstance(dtype, str) or dtype is None else np.dtype(dtype).name
    except (TypeError, ValueError):
        raise InvalidTypeError(f"{dtype!r} is not an element type, such as 'uint8'") from None
    check_choice("type", name, choices)
    return _ALL_TYPES[str(name)]


def code_range(dtype: DTypeLike) -> tuple[int, int]:
    """The lowest and highest code of an integer type of any width."""
    return element_type(dtype, _ALL_TYPES).range
