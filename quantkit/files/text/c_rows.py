"""The inner braces of a C array. A compiler fills a row that is short with zeros."""

import math
import re
from collections.abc import Sequence

from quantkit.files.text.tokens import TokenError

_MOST_ZEROS = 1 << 26


class Rows:
    """Takes the braces out of an array's text, a piece at a time. `sizes` are its declared lengths."""

    def __init__(self, sizes: Sequence[int | None]) -> None:
        inner = [sizes[axis:] for axis in range(1, len(sizes))]
        #: How many elements a row has at each depth, where that is known.
        self._lengths = [None if None in each else math.prod(filter(None, each)) for each in inner]
        self._first_lengths: dict[int, int] = {}
        self._starts: list[int] = []
        self._after_row = False
        #: The elements so far, and how many of them are zeros that were not listed.
        self.count = self.zeros = 0

    def flattened(self, text: bytes) -> tuple[bytes, list[tuple[int, int]]]:
        """The literals with a comma after each, and how many zeros go in after how many of them.

        `text` ends at a comma or at the end of the array. The caller adds its literals to `count`.
        """
        if (
            b"{" not in text
            and b"}" not in text
            and text[-256:].rstrip().endswith(b",")
            and not self._after_row
        ):
            return text, []
        lists, gaps, listed, filled = [], [], 0, self.count
        parts = re.split(rb"([{}])", text)
        for part, brace in zip(parts[::2], [*parts[1::2], b""], strict=True):
            literals = part.strip()
            if self._after_row and literals:
                literals, self._after_row = literals.removeprefix(b","), False
            if literals:
                lists.append(literals if literals.endswith(b",") else literals + b",")
                listed += lists[-1].count(b",")
            if brace == b"{":
                self._open(filled + listed)
            elif brace and (zeros := self._close(filled + listed)):
                gaps.append((listed, zeros))
                filled += zeros
        self.count = filled
        return b"".join(lists), gaps

    def _length(self) -> int | None:
        depth = len(self._starts)
        return self._lengths[depth] if depth < len(self._lengths) else None

    def _open(self, count: int) -> None:
        if count % (self._length() or 1):
            raise TokenError("a '{' stands in the middle of a row")
        self._starts.append(count)
        self._after_row = False

    def _close(self, count: int) -> int:
        found, length, self._after_row = count - self._starts.pop(), self._length(), True
        if length is None:
            if found != (first := self._first_lengths.setdefault(len(self._starts), found)):
                raise TokenError(
                    f"a row has {found} values and another {first}, and their declared length is not known; "
                    "write it as a number"
                )
            return 0
        if found > length:
            raise TokenError(f"a row is declared with {length} elements, but lists {found}")
        self.zeros += length - found
        if self.zeros > _MOST_ZEROS:
            raise TokenError(f"its short rows stand for more than {_MOST_ZEROS} zeros, which is the limit")
        return length - found
