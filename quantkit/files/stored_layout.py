"""How a device stores a tensor: with its axes in another order, padded, or with channels in blocks."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

import numpy as np

from quantkit.errors import Hint, InvalidValueError

Shape = tuple[int, ...]

_LAYOUT = Hint("layout")
_AXIS = r"([a-z])([1-9][0-9]{0,5})?"
# c1 counts the blocks and c2 the channels within one, as Rockchip and Huawei write it. Some write c0 for c2.
_BLOCKED = r"([^c]*)c1([^c]*)c[02](?:=([1-9][0-9]{0,5}))?"


class StoredLayout(NamedTuple):
    """One layout, such as `nhwc`, `nchw16` or `nc1hwc2=8`.

    Each letter is an axis. A number after a letter pads that axis to a multiple of it, so `nchw16` has
    rows that start every 16 elements. `nc1hwc2=8` splits the channels into blocks of 8, pads the last
    block, and stores the channels of one block side by side.

    >>> layout = StoredLayout.parse("hw4")
    >>> layout.pack(np.array([[1, 2, 3], [4, 5, 6]]))
    array([[1, 2, 3, 0],
           [4, 5, 6, 0]])
    >>> StoredLayout.parse("nc1hwc2=4").stored_shape((1, 6, 3, 3))
    (1, 2, 3, 3, 4)
    """

    letters: str
    #: For each axis, what its size is padded to a multiple of.
    multiples: Shape
    #: How many channels make a block, if the axis `c` is split.
    block: int | None = None

    @classmethod
    def parse(cls, text: str) -> StoredLayout:
        """The layout that `text` spells, in either letter case."""
        spelling, block = text.lower(), None
        if blocked := re.fullmatch(_BLOCKED, spelling):
            if blocked[3] is None:
                raise InvalidValueError(_LAYOUT, f" needs the channels in a block, as in {spelling}=16")
            spelling, block = f"{blocked[1]}c{blocked[2]}", int(blocked[3])
        axes = re.findall(_AXIS, spelling)
        letters = "".join(letter for letter, _ in axes)
        if not re.fullmatch(f"(?:{_AXIS})+", spelling) or len(set(letters)) < len(letters):
            raise InvalidValueError(
                _LAYOUT, f" takes one letter an axis, such as nhwc, nchw16 or nc1hwc2=8; not {text!r}"
            )
        return cls(letters, tuple(int(multiple or 1) for _, multiple in axes), block)

    @property
    def is_dense(self) -> bool:
        """Whether this only names the axes, with no padding and no blocks."""
        return self.block is None and max(self.multiples) == 1

    def stored_shape(self, shape: Shape) -> Shape:
        """The shape in memory, padding included, of a tensor whose `shape` follows the letters."""
        padded = list(self._padded_shape(shape))
        if self.block is not None:
            padded[self.letters.index("c")] //= self.block
            padded.append(self.block)
        return tuple(padded)

    def pack(self, tensor: np.ndarray, fill: float = 0) -> np.ndarray:
        """`tensor`, whose axes follow the letters, as it is stored. The padding holds `fill`."""
        padded = np.full(self._padded_shape(tensor.shape), fill, tensor.dtype)
        padded[tuple(map(slice, tensor.shape))] = tensor
        if self.block is None:
            return padded
        axis = self.letters.index("c")
        split = padded.reshape(*padded.shape[:axis], -1, self.block, *padded.shape[axis + 1 :])
        return np.ascontiguousarray(np.moveaxis(split, axis + 1, -1))

    def unpack(self, stored: np.ndarray, shape: Shape) -> np.ndarray:
        """The tensor of `shape` out of its `stored` elements, which may be flat. The inverse of `pack`."""
        stored_shape = self.stored_shape(shape)
        if stored.size != math.prod(stored_shape):
            raise InvalidValueError(
                f"shape {shape} is stored as {stored_shape}, which needs {math.prod(stored_shape)} values, "
                f"and there are {stored.size}"
            )
        padded = stored.reshape(stored_shape)
        if self.block is not None:
            padded = np.moveaxis(padded, -1, self.letters.index("c") + 1).reshape(self._padded_shape(shape))
        return padded[tuple(map(slice, shape))]

    def _padded_shape(self, shape: Shape) -> Shape:
        if len(shape) != len(self.letters):
            raise InvalidValueError(
                _LAYOUT, f" names {len(self.letters)} axes, but the shape is {shape}; give ", Hint("shape")
            )
        multiples = list(self.multiples)
        if self.block is not None:
            multiples[self.letters.index("c")] = self.block
        return tuple(-(-size // multiple) * multiple for size, multiple in zip(shape, multiples, strict=True))


class LayoutChange(NamedTuple):
    """From one layout to another, written FROM:TO.

    >>> change = LayoutChange.parse("hw4:wh")
    >>> change.apply(np.array([1, 2, 3, 0, 4, 5, 6, 0]), shape=(2, 3))
    array([[1, 4],
           [2, 5],
           [3, 6]])
    """

    source: StoredLayout
    target: StoredLayout

    @classmethod
    def parse(cls, text: str) -> LayoutChange:
        """The change that `text` spells, such as `nhwc:nchw` or `nc1hwc2=16:nhwc`."""
        sides = [StoredLayout.parse(side) for side in text.split(":") if side]
        if len(sides) != 2 or text.count(":") != 1 or sorted(sides[0].letters) != sorted(sides[1].letters):
            raise InvalidValueError(
                _LAYOUT, f" takes the same letters twice, one an axis, such as nhwc:nchw; not {text!r}"
            )
        return cls(*sides)

    @property
    def permutation(self) -> Shape:
        """What NumPy's `transpose` takes to go from the source's order of axes to the target's."""
        return tuple(map(self.source.letters.index, self.target.letters))

    def apply(self, stored: np.ndarray, shape: Shape, fill: float = 0) -> np.ndarray:
        """Elements in the source layout, in the target's. `shape` is the source's, without padding."""
        return self.target.pack(self.source.unpack(stored, shape).transpose(self.permutation), fill)
