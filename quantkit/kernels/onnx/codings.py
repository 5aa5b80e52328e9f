"""Between what a tensor holds and its real values, and a loop over the elements of a row."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from quantkit.jit.control import Buffer, Index, loop
from quantkit.jit.lanes import Lanes
from quantkit.jit.target import to_int32


class Coding(NamedTuple):
    """`ops.onnx.coding.Coding.numbers`, each in every lane."""

    scale: Lanes
    zero_point: Lanes
    #: The activation's limits: in steps from the zero point for codes, and as they are for floats.
    low: Lanes
    high: Lanes
    offset: Lanes

    @classmethod
    def load(cls, numbers: Buffer, position: int, count: int) -> Coding:
        """The coding at this position among several."""
        size = len(cls._fields)
        return cls(*(in_every_lane(numbers + size * position + index, count) for index in range(size)))

    def real(self, held: Lanes) -> Lanes:
        return held if held.dtype.kind == "f" else (held.astype("float32") - self.zero_point) * self.scale

    def held(self, real: Lanes, dtype: str) -> Lanes:
        if dtype == "float32":
            return self.high.at_most(self.low.at_least(real))  # in this order, NaN stays NaN
        steps = to_int32((real / self.scale).at_least(self.low).at_most(self.high), nearest=True)
        return (steps + self.zero_point.astype("int32")).astype(dtype)

    def nearest_code(self, code: Lanes, dtype: str) -> Lanes:
        """For a value that already includes `zero`, which changes where ties go."""
        limited = code.at_least(self.low + self.zero).at_most(self.high + self.zero)
        return (to_int32(limited, nearest=True) - self.offset.astype("int32")).astype(dtype)

    @property
    def zero(self) -> Lanes:
        """The zero point as ONNX Runtime has it."""
        return self.zero_point + self.offset


def in_every_lane(number: Buffer, count: int) -> Lanes:
    return number.load(1).pick([0] * count)


def along(length: Index, widths: Sequence[int], body: Callable[[Index, int], None]) -> None:
    """Emits `body(start, width)` over a row, at the first width that fits. The last may cover some again."""
    width, *narrower = widths
    if not narrower:
        with loop(0, length, width) as start:
            body(start.at_most(length - width), width)
        return
    with length.builder.if_else(length < width) as (short, long):
        with short:
            along(length, narrower, body)
        with long:
            along(length, [width], body)
