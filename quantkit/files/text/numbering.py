"""Numbers in a table that are not data: a header that counts the columns, and an index or a time."""

import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice, pairwise, takewhile

from quantkit.errors import Hint, Message
from quantkit.files.text.blocks import Block

NUMBERED_HEADER = Message(
    "the first row counts 0, 1, ... like a header, but is read as values; if it is one, remove it"
)
_MOST_ROWS, _MOST_BLOCKS = 24, 16
_ROW_BYTES = 256
_NAMES_OF_COUNTERS = (
    rb"(?i)[\W_]*(?:t|time\w*|ms|us|millis|micros|ticks?|index|idx|id|i|n|no|step|frame|sample)\b"
)


def first_rows(blocks: Iterable[Block]) -> list[bytes]:
    """The start of each of the first rows, however long they are."""
    rows: list[bytes] = []
    is_within_row = False
    for data, at, stop in islice(blocks, _MOST_BLOCKS):
        line_end = b"\n" if data.find(b"\n", at, stop) >= 0 else b"\r"
        while at < stop and len(rows) < _MOST_ROWS:
            end = data.find(line_end, at, stop)
            row = bytes(data[at : min(stop if end < 0 else end, at + _ROW_BYTES)])
            if not is_within_row and row.strip(b" \t\r,;") and not row.startswith(b"#"):
                rows.append(row)
            at, is_within_row = stop if end < 0 else end + 1, end < 0
        if len(rows) >= _MOST_ROWS // 2:
            break
    return rows


def _table(rows: list[bytes]) -> list[list[bytes]]:
    """The cells, with decimal points. A row that may have been cut loses its last."""
    rows = [row[:_ROW_BYTES] for row in rows if row.strip()]
    has_decimal_commas = all(re.search(rb'\d"?[;\t]"?[-\d]', row) for row in rows[:3])
    table = []
    for row in rows:
        pointed = (
            row.replace(b",", b".") if has_decimal_commas else re.sub(rb'("-?\d+),(\d+")', rb"\1.\2", row)
        )
        cells = re.findall(rb'[^\s,;"]+', pointed)
        table.append(cells[:-1] if len(row) == _ROW_BYTES else cells)
    return table


def _counts_up(cells: list[bytes], first: int) -> bool:
    return cells == [b"%d" % number for number in range(first, first + len(cells))]


def _has_points(table: list[list[bytes]]) -> bool:
    return any(b"." in cell for row in table for cell in row[1:])


def has_numbered_header(rows: list[bytes]) -> bool:
    """Whether the first row is 0, 1, 2..., as pandas writes it, and the others are nothing like it."""
    if len(rows) < 2 or not re.match(rb'[\s"]*0\W+1\b', rows[0]):
        return False
    header, *table = _table(rows[:4])
    is_as_wide = bool(table) and (
        len(table[0]) - len(header) in (0, table[0][0] == b"0") or len(rows[1]) >= _ROW_BYTES
    )
    if not (is_as_wide and _counts_up(header, 0)):
        return False
    # Whole numbers that count up are common in test data, so only those that stand out are doubted.
    counts_too = table[0][0].isdigit() and _counts_up(table[0], int(table[0][0]))
    return _has_points(table) or (len(header) >= 4 and not counts_too)


def is_named_row(title: bytes) -> bool:
    """Whether a title is one cell of text, and then too many numbers for anything but data."""
    cells = [cell.strip(b' "') for cell in re.split(rb"[,;\t]", title[:_ROW_BYTES])[1:-1]]
    if len(cells) < 7 or not all(re.fullmatch(rb"[-+.\d]+(?:[eE][-+]?\d+)?", cell) for cell in cells):
        return False
    return not _rises(cells)


def _rises(cells: Iterable[bytes]) -> list[float] | None:
    """The steps between numbers that never fall and mostly rise, or else None."""
    with suppress(ValueError):
        steps = [later - earlier for earlier, later in pairwise(map(float, cells))]
        if min(steps) >= 0 and 2 * steps.count(0) < len(steps):
            return steps
    return None


def _has_counting_column(table: list[list[bytes]], header: bytes) -> bool:
    if len(table) < 2 or min(map(len, table)) < 2 or not (steps := _rises(row[0] for row in table)):
        return False
    if re.match(_NAMES_OF_COUNTERS, header):
        return True
    column = [row[0] for row in table]
    stands_out = all(map(bytes.isdigit, column)) and _has_points(table)
    is_long_enough = (stands_out and len(table) >= 3 - bool(header)) or (header and len(table) > 3)
    if is_long_enough and (_counts_up(column, 0) or _counts_up(column, 1)):
        return True
    # Sorted data rises in every column. A clock rises alone, in even steps or for many rows.
    rises_alone = not all(_rises(cells) for cells in islice(zip(*table, strict=False), 1, 4))
    is_even = max(steps) <= 2 * min(steps)
    return (stands_out or rises_alone) and len(table) >= ((3 if stands_out else 6) if is_even else 10)


def find_numbering(rows: list[bytes], header: bytes, is_csv: bool) -> list[Message]:
    """What looks like a table's numbering of its rows or columns, and not like values."""
    if len(rows) < 2 or not re.search(rb'[\d."][\s,;]+"?[-+.\dn]', rows[1]) or b"[" in rows[0]:
        is_lone_header = is_csv and not header and len(rows) > 3 and rows[0].strip() == b"0"
        return [NUMBERED_HEADER] if is_lone_header and all(b"." in row for row in rows[1:]) else []
    has_header = not header and has_numbered_header(rows)
    doubts = [NUMBERED_HEADER] * has_header
    table = _table(
        list(takewhile(lambda row: not re.match(rb"(?:dtype|Name|Length):", row), rows[has_header:]))
    )
    if _has_counting_column(table, header):
        others = (
            "1" if len(table[0]) == 2 else f"1-{len(table[0]) - 1}" if len(rows[-1]) < _ROW_BYTES else None
        )
        cause = (
            "the first column counts up like an index or a time, but is read as values; to leave it out give "
        )
        doubts.append(Message(cause, Hint("columns", others), "" if others else " with a range from 1"))
    return doubts
