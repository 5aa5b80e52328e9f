"""What TFLite Micro's Xtensa Vision P6 add hands to the DSP."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from quantkit.encodings import as_integer
from quantkit.errors import InvalidTypeError, InvalidValueError

_RANK = 4


class XtensaContext(NamedTuple):
    """The fields in the DSP's order. Zero points are not negated, and the left shift is not passed."""

    a_dims: tuple[int, ...]
    b_dims: tuple[int, ...]
    out_dims: tuple[int, ...]
    a_zero_point: int
    b_zero_point: int
    out_zero_point: int
    a_multiplier: int
    b_multiplier: int
    out_multiplier: int
    a_shift: int
    b_shift: int
    out_shift: int
    activation_min: int
    activation_max: int


def xtensa_dims(shape: Sequence[int]) -> tuple[int, ...]:
    """A NumPy shape reversed and padded to four dims, each at least 1."""
    if not np.iterable(shape):
        raise InvalidTypeError(f"a shape is a sequence of sizes, not {shape!r}")
    sizes = [as_integer("a size", size) for size in shape]
    if len(sizes) > _RANK:
        raise InvalidValueError(f"the Xtensa add takes rank {_RANK} at most, not shape {tuple(sizes)}")
    if not all(0 <= size < 1 << 31 for size in sizes):
        raise InvalidValueError(f"shape {tuple(sizes)} has a size that is negative or beyond int32")
    return (*(max(size, 1) for size in reversed(sizes)), *(1,) * (_RANK - len(sizes)))
