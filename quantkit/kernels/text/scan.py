"""The text scanner: separators, comments, brackets, and every number that it can convert with certainty.

Any other token, be it a word, a very long number or one next to a rounding boundary, gets its place in
the output and is listed for the caller, which converts it exactly or refuses it.
"""

from typing import Any

import numpy as np

from quantkit.jit.compiler import INTEGER, Kernel, inlined, outlined, reads, writes
from quantkit.kernels.text.byte_access import item, trailing_zeros
from quantkit.kernels.text.columns import GROUP, group_converter
from quantkit.kernels.text.edges import count_lines, find_edges
from quantkit.kernels.text.number import hex_word, is_digit, is_hex, number_converter, times_power_of_two
from quantkit.kernels.text.report import (
    COMMA_AT,
    COMMENT_AT,
    DEFERRED,
    DEPTH,
    EMPTY_CELL_AT,
    LINES,
    NOT_INTEGERS,
    SHORT_ROW_AT,
)

_TAB, _LF, _CR, _BLANK, _COMMA, _POINT = b"\t\n\r ,."
_SQUARE_OPEN, _SQUARE_CLOSE, _ROUND_OPEN, _ROUND_CLOSE = b"[]()"

# The kinds of byte. Those from _SPACE on end a token.
_TOKEN, _QUOTE, _OPEN, _SPACE, _LINE_END, _SEPARATOR, _CLOSE, _COMMENT = range(8)
_KINDS = np.zeros(256, np.int8)
for _kind, _members in enumerate((b"", b"\"'", b"[({", b" \t\v\f\x1a", b"\n\r", b",;", b"])}", b"#")):
    _KINDS[list(_members)] = _kind

_EXACT_IN_FLOAT32 = 1 << 24
_MOST_PATIENCE = 1024  # how many tokens are read singly, at most, before groups are tried again


@inlined
def _kind_at(text: Any, at: int) -> int:
    return item(_KINDS, item(text, at))


@inlined
def _is_blank(byte: int) -> bool:
    return (byte == _LF) | (byte == _CR) | (byte == _BLANK)


@outlined
def _token_end(text: Any, at: int, stop: int, mark: int) -> int:
    opening = item(text, at)
    if _kind_at(text, at) == _QUOTE:
        at += 1
        while at < stop and item(text, at) != opening and _kind_at(text, at) != _LINE_END:
            at += 1
    while at < stop and (_kind_at(text, at) < _SPACE or (item(text, at) == mark and is_digit(text, at + 1))):
        at += 1
    return at


def scan(codes: bool, long_numbers: bool) -> Kernel:
    """Fills `out` from `text[start:stop]` and returns the count. `low` and `high` limit codes.

    `deferred` gets the index, start and end of each token that is left to the caller. If it is too small,
    the report says so. `out` needs room for a token in every second byte.
    """
    number, convert_group = number_converter(codes), group_converter(codes, long_numbers)
    as_value = np.int64 if codes else np.float32

    @outlined
    def plain_run(
        text: Any, at: Any, stop: int, out: Any, count: int, edges: Any, low: int, high: int
    ) -> tuple[int, int, int]:
        """Go on from a token's end, a group at a time, while there are only numbers, spaces and line ends.

        This is the usual file. Returns the last token's end, the count, and 0 if all were integers.
        """
        not_integers = 0
        while True:
            found = find_edges(text, at, stop, edges) // (2 * GROUP) * (2 * GROUP)
            if not found:
                return at, count, not_integers
            for first in range(0, found, 2 * GROUP):
                doubtful, points = convert_group(text, edges, first, out, count, low, high)
                while doubtful:
                    index = trailing_zeros(doubtful)
                    start, end = item(edges, first + 2 * index), item(edges, first + 2 * index + 1)
                    value, sure, reached, extra = number(text, np.int64(start), _POINT, low, high)
                    if not sure or reached != end:
                        at = np.int64(item(edges, first + 2 * index - 1)) if index else at
                        return at, count + index, not_integers | points & (1 << index) - 1
                    out[np.uint64(count + index)] = value
                    doubtful, not_integers = doubtful & (doubtful - 1), not_integers | extra
                at, count = np.int64(item(edges, first + 2 * GROUP - 1)), count + GROUP
                not_integers |= points

    def function(
        text: Any,
        start: int,
        stop: int,
        out: Any,
        deferred: Any,
        report: Any,
        scratch: Any,
        mark: int,
        tabs_separate: int,
        low: int,
        high: int,
    ) -> int:
        at, count, not_integers, next_try, patience = start, 0, 0, 0, 0
        # How many values had been read when this line began and at its last separator, and how many
        # separators the line has had. A separator with no value since the one before marks an empty cell.
        line_count = cell_count = separators = 0
        gap = -1  # the position of this line's first empty cell
        # The same for the row before, to notice a row that lacks its last value. A row is "open" if it
        # ends in a separator.
        earlier_separators, earlier_is_open, earlier_end = 0, False, 0
        while at < stop:
            byte, kind = item(text, at), _kind_at(text, at)
            if kind <= _QUOTE:
                if kind == _TOKEN:
                    value, sure, end, extra = number(text, at, mark, low, high)
                    if _kind_at(text, end) == _TOKEN:
                        if is_hex(text, at):
                            word, sure, end = hex_word(text, at, low, high if codes else _EXACT_IN_FLOAT32)
                            value, extra = as_value(word), 0
                        elif not codes and extra:
                            value, end = times_power_of_two(text, end, value)
                    if item(text, end) == _ROUND_CLOSE and item(text, at - 1) == _ROUND_OPEN:
                        sure = False  # a spreadsheet's way to write a negative number
                else:
                    value, sure, end, extra = number(text, at + 1, mark, low, high)
                    sure, end = sure & (item(text, end) == byte), end + 1
                if sure and _kind_at(text, end) >= _SPACE:
                    out[np.uint64(count)] = value
                    not_integers |= extra
                else:
                    end = _token_end(text, at, stop, mark)
                    slot = 3 * report[DEFERRED]
                    if slot < deferred.size:
                        deferred[slot], deferred[slot + 1], deferred[slot + 2] = count, at, end
                    report[DEFERRED] += 1
                at, count = end, count + 1
                if count >= next_try and not separators and mark == _POINT and _is_blank(item(text, at)):
                    at, reached, extra = plain_run(text, at, stop, out, count, scratch, low, high)
                    # Where runs are short, as between the brackets of rows, trying costs more than it saves.
                    patience = 0 if reached - count > 4 * GROUP else min(2 * patience + 1, _MOST_PATIENCE)
                    count, next_try, not_integers = reached, reached + patience, not_integers | extra
                    line_count, cell_count, earlier_separators = count - 1, count - 1, 0
                continue
            if kind == _SEPARATOR or (byte == _TAB and tabs_separate):
                if count == cell_count and gap < 0:
                    gap = at
                if byte == _COMMA and is_digit(text, at - 1) and is_digit(text, at + 1):
                    report[COMMA_AT] = at if report[COMMA_AT] < 0 else report[COMMA_AT]
                cell_count, separators = count, separators + 1
            elif kind == _LINE_END:
                if count > line_count:
                    if gap >= 0:
                        break
                    is_open = count == cell_count
                    if separators == earlier_separators and separators and is_open != earlier_is_open:
                        report[SHORT_ROW_AT] = at if is_open else earlier_end
                    earlier_separators, earlier_is_open, earlier_end = separators, is_open, at
                line_count, cell_count, separators, gap = count, count, 0, -1
            elif kind == _COMMENT:
                report[COMMENT_AT] = at
                while at + 1 < stop and _kind_at(text, at + 1) != _LINE_END:
                    at += 1
            elif kind != _SPACE:
                report[DEPTH] += np.int64(byte == _SQUARE_OPEN) - np.int64(byte == _SQUARE_CLOSE)
                if kind == _CLOSE:
                    cell_count = -1  # a whole list fills its cell
            at += 1
        report[LINES], report[NOT_INTEGERS] = count_lines(text, start, stop), not_integers
        report[EMPTY_CELL_AT] = gap if count > line_count else -1
        return count

    results = writes("int64" if codes else "float32"), writes("int32"), writes("int64"), writes("int32")
    return Kernel(function, (reads("uint8"), INTEGER, INTEGER, *results, *[INTEGER] * 4))
