"""How a tensor file is to be read."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from quantkit.arrays import MAX_RANK
from quantkit.encodings import as_integer
from quantkit.errors import Hint, InvalidTypeError, InvalidValueError, check_choice
from quantkit.files.names import Shape

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

DECIMAL_MARKS = ("point", "comma")
FITS = ("stretch", "crop", "letterbox")
IMAGE_OPTIONS = ("mean", "std", "bgr", "fit", "pad")
TEXT_OPTIONS = ("match", "columns")
_MOST_COLUMNS = 1 << 24


class ReadOptions(NamedTuple):
    """The keywords of `load`, as one value. A reader is given them once they are `checked`."""

    shape: Shape | None = None
    format: str | None = None
    decimal: str | None = None
    mean: ArrayLike | None = None
    std: ArrayLike | None = None
    bgr: bool = False
    fit: str | None = None
    pad: int | None = None
    #: A regular expression that is known to compile.
    match: str | None = None
    #: Counted from 0, in the order asked for.
    columns: tuple[int, ...] | None = None
    #: The NAME of `FILE::NAME`.
    member: str | None = None

    def checked(self) -> ReadOptions:
        """The same options in their usual types, or an error that names the unusable one."""
        if self.decimal is not None:
            check_choice("decimal mark", self.decimal, DECIMAL_MARKS)
        if self.fit is not None:
            check_choice("fit", self.fit, FITS)
        if self.pad is not None and self.fit != "letterbox":
            raise InvalidValueError(Hint("pad"), " is for ", Hint("fit", "letterbox"))
        if self.pad is not None and not 0 <= as_integer("pad", self.pad) <= 255:
            raise InvalidValueError(Hint("pad"), f" is a pixel from 0 to 255, not {self.pad}")
        if self.match is not None:
            _check_pattern(self.match)
        columns = None if self.columns is None else _checked_columns(self.columns)
        return self._replace(shape=checked_shape(self.shape), columns=columns)

    def given(self, names: Iterable[str]) -> list[str]:
        """Those of the options `names` that are not at their defaults."""
        return [name for name in names if getattr(self, name) is not self._field_defaults[name]]

    def without(self, names: Iterable[str]) -> ReadOptions:
        """The same, with the options `names` back at their defaults."""
        return self._replace(**{name: self._field_defaults[name] for name in names})


def checked_shape(shape: Sequence[int] | None) -> Shape | None:
    if shape is None:
        return None
    sizes = tuple(as_integer("a shape's size", size) for size in (shape if np.iterable(shape) else [shape]))
    if len(sizes) > MAX_RANK or any(size < 0 for size in sizes):
        raise InvalidValueError(f"a shape is at most {MAX_RANK} sizes, none negative; {sizes} is not")
    return sizes


def _check_pattern(pattern: object) -> None:
    if not isinstance(pattern, str):
        raise InvalidTypeError(Hint("match"), f" takes a pattern as text, not {type(pattern).__name__}")
    try:
        re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise InvalidValueError(Hint("match"), f" is not a regular expression: {error}") from None


def _checked_columns(given: str | int | Iterable[int]) -> tuple[int, ...]:
    """Column numbers from one number, from several, or from text such as "1,3-5"."""
    if isinstance(given, str):
        items = [re.fullmatch(r" *([0-9]{1,9})(?: *- *([0-9]{1,9}))? *", item) for item in given.split(",")]
        spans = [range(int(item[1]), int(item[2] or item[1]) + 1) if item else range(0) for item in items]
        is_usable = all(spans) and sum(map(len, spans)) <= _MOST_COLUMNS
        columns = [column for span in spans for column in span] if is_usable else []
    else:
        columns = [
            as_integer("a column", each) for each in (given if isinstance(given, Iterable) else [given])
        ]
    if not columns or min(columns) < 0:
        raise InvalidValueError(
            Hint("columns"), f" takes numbers that count from 0, and ranges, such as 1,3-5; not {given!r}"
        )
    return tuple(columns)
