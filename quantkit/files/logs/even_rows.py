"""Columns out of many rows at once, when all are alike and the chosen cells are plain numbers."""

import re
from collections.abc import Sequence

import numpy as np

_LINE_END = ord("\n")
_JOINTS = b" ; \n"
_LONGEST_CELL = 256  # bytes. Copying takes many times as much memory
# What `str.split` takes for blanks, besides those that are looked for here.
_OTHER_BLANK = re.compile(r"[^\S \t\r\n]")


def cut_columns(text: str, separator: str | None, width: int, columns: Sequence[int]) -> bytes | None:
    """The chosen cells of each line, with " ; " between. None unless every line has `width` cells.

    `text` ends with a line end. With no `separator`, cells are separated by blanks.
    """
    raw = text.encode(errors="surrogateescape")
    data = np.frombuffer(raw + _JOINTS, np.uint8)
    body = data[: len(raw)]
    line_ends = np.flatnonzero(body == _LINE_END)
    if separator:
        stops = np.flatnonzero((body == _LINE_END) | (body == ord(separator)))
        starts = np.append(0, stops[:-1] + 1)
    else:
        is_blank = (body == ord(" ")) | (body == ord("\t")) | (body == ord("\r")) | (body == _LINE_END)
        if (not raw.isascii() or (~is_blank & (body < ord(" "))).any()) and _OTHER_BLANK.search(text):
            return None
        edges = np.flatnonzero(np.diff(is_blank, prepend=True))
        starts, stops = edges[::2], edges[1::2]
    if stops.size != line_ends.size * width:
        return None
    cell_starts, cell_stops = starts.reshape(-1, width), stops.reshape(-1, width)
    if (cell_stops[:, -1] > line_ends).any() or (cell_starts[1:, 0] <= line_ends[:-1]).any():
        return None

    # Each cell is copied, and after it the joint or the line end from the end of `data`.
    firsts, sizes = np.empty((2, line_ends.size, len(columns), 2), np.intp)
    firsts[..., 0], firsts[..., 1], firsts[:, -1, 1] = cell_starts[:, columns], len(raw), data.size - 1
    sizes[..., 0], sizes[..., 1], sizes[:, -1, 1] = (
        cell_stops[:, columns] - firsts[..., 0],
        len(_JOINTS) - 1,
        1,
    )
    if sizes.max() > _LONGEST_CELL:
        return None
    rows = _spans(data, firsts.ravel(), sizes.ravel())
    # Text may have as many words as a row has cells, and an empty cell must not pass unnoticed.
    kept = b";" + rows.translate(bytes.maketrans(b"\n", b";"), b" \t")
    return None if b";;" in kept or kept.translate(None, b"0123456789+-.,;eE") else rows


def _spans(data: np.ndarray, firsts: np.ndarray, sizes: np.ndarray) -> bytes:
    """These stretches of `data`, one after another."""
    ends = sizes.cumsum()
    return data.take(np.arange(ends[-1]) + np.repeat(firsts - (ends - sizes), sizes)).tobytes()
