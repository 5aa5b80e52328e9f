"""`match` and `columns`: the user says where the numbers are."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import itemgetter

from quantkit.errors import Hint, Message
from quantkit.files.logs import forms
from quantkit.files.logs.even_rows import cut_columns
from quantkit.files.logs.forms import Kind, Line
from quantkit.files.logs.tensor import Tensor
from quantkit.files.text import forms as text_forms
from quantkit.files.text import numbering
from quantkit.files.text.forms import Commas
from quantkit.files.text.tokens import shown

_BRACKETS = str.maketrans("[](){}", " " * 6)
# As accountants write a negative number. It keeps its parentheses, so that it is refused and not misread.
_PERHAPS_NEGATIVE = r'(?<![^\s,;"])(\(\d*[.{}]?\d+(?:[eE][-+]?\d+)?\))(?![^\s,;"])'


def whole_lines(texts: Iterable[bytes]) -> Iterator[list[str]]:
    """The lines, some at a time, however the text was cut."""
    waiting: list[bytes] = []
    for text in texts:
        whole, line_end, rest = text.rpartition(b"\n")
        if line_end:
            yield _decoded(b"".join([*waiting, whole])).split("\n")
            waiting.clear()
        waiting.append(rest)
    if any(waiting):
        yield [_decoded(b"".join(waiting))]


def _decoded(text: bytes) -> str:
    return text.decode(errors="surrogateescape")


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _is_value(cell: str) -> bool:
    """Whether a cell holds a number, or what a spreadsheet puts in place of one."""
    return bool(
        re.match(r"(?i)[\s'\"(]*(?:[-+\u2212]?(?:[.,]?\d|(?:nan|inf)\b)|#|(?:n/a|null|none)\b)", cell)
    )


def matcher(pattern: str) -> Callable[[Iterable[str]], list[str]]:
    """A function that gives, for each line, what the pattern or its groups match there.

    Python's own engine runs on the caller's thread, so Ctrl-C stops a pattern that backtracks for ever.
    """
    compiled = re.compile(pattern)
    if compiled.groups > 1:
        return lambda lines: [" ".join(map(" ".join, found)) for found in map(compiled.findall, lines)]
    return lambda lines: list(map(" ".join, map(compiled.findall, lines)))


def taking_matches(pattern: str) -> Callable[[bytes, object], Line]:
    """A way to take lines apart in which what matches is values, and any other line a heading."""
    match = matcher(pattern)

    def take_apart(raw: bytes, _: object) -> Line:
        line = forms.without_prefixes(raw)
        if found := match([_decoded(raw)])[0].strip():
            return Line(raw, Kind.VALUES, values=_encoded(found))
        line.kind = Kind.TEXT if line.body else Kind.BLANK
        return line

    return take_apart


class Columns:
    """Keeps some cells of each row. Lines of text above and below the rows are left out."""

    def __init__(self, columns: Sequence[int], tensor: Tensor, decimal: str | None) -> None:
        self._tensor, self._decimal, self._needed = tensor, decimal, max(columns) + 1
        self._pick = (
            itemgetter(*columns) if len(columns) > 1 else itemgetter(slice(columns[0], columns[0] + 1))
        )
        self._columns, self._number = list(columns), tensor.line - 1
        #: None for blanks. The first row settles it, with how many cells a row has.
        self._separator: str | None = None
        self._width = 0
        #: Matches a line end, and then the last row's prefixes with any digits.
        self._prefix, self._is_uneven = "", False
        self._closing: tuple[str, int] | None = None

    def of(self, lines: list[str]) -> list[str]:
        """Pieces of text that, joined by line ends, have a line for each line."""
        if self._width and not self._closing and (rows := self._even_rows(lines)):
            self._number += len(lines)
            return rows
        picked: list[str] = []
        for place, line in enumerate(lines):
            had_rows, self._number = self._width, self._number + 1
            picked.append(self._row(line) if had_rows else self._first_row(lines, place))
            if self._width and not had_rows:
                return picked + self.of(lines[place + 1 :])
        return picked

    def _even_rows(self, lines: list[str]) -> list[str] | None:
        """The usual case, quickly: nothing but rows like the first."""
        text = "\n".join(lines)
        if self._prefix:
            text, count = re.subn(self._prefix, "\n", f"\n{text}")
            if count != len(lines):
                return None
        if any(sign in text for sign in '"#[](){}\0') or not lines:
            return None
        body = text[1:] if self._prefix else text
        rows = cut_columns(f"{body}\n", self._separator, self._width, self._columns)
        return None if rows is None else [rows[:-1].decode()]

    def _body(self, line: str) -> str:
        """Without a logger's prefixes. A time on its own is a column like any other."""
        taken = forms.without_prefixes(_encoded(line))
        prefix = taken.raw[: taken.values_at].rstrip()
        if not taken.prefixes or (taken.prefixes == ("timestamps",) and prefix[-1:].isalnum()):
            return line
        self._prefix = r"\n" + re.sub(r"\d+", r"\\d+", re.escape(_decoded(prefix))) + " *"
        self._tensor.dropped.update(dict.fromkeys(taken.prefixes))
        return _decoded(taken.body)

    def _without_brackets(self, body: str) -> str:
        if "(" not in body:
            return body.translate(_BRACKETS)
        parts = re.split(_PERHAPS_NEGATIVE.format("" if self._separator == "," else ","), body)
        parts[::2] = [part.translate(_BRACKETS) for part in parts[::2]]
        return "".join(parts)

    def _cells(self, body: str) -> list[str]:
        body = self._without_brackets(body.partition(" #")[0])
        if body.lstrip().startswith("#") and not text_forms.find_bad_value(_encoded(body)):
            return []
        if '"' in body and self._separator and len(body) < csv.field_size_limit():
            return next(csv.reader([body], delimiter=self._separator, skipinitialspace=True))
        return body.split(self._separator) if body.strip(" \t,;\x1a") else []

    def _first_row(self, lines: list[str], place: int) -> str:
        body = self._body(lines[place])
        unquoted = re.sub(r'"[^"]*"', "", body)
        marks = ";\t" if self._decimal == "comma" and '"' not in body else ";\t,"
        self._separator = next((mark for mark in marks if mark in unquoted.strip().rstrip(";")), None)
        cells = self._cells(body)
        picked = self._pick(cells) if len(cells) >= self._needed else []
        below = [self._cells(self._body(line)) for line in lines[place + 1 : place + 3]]
        if not cells or self._is_heading(cells, picked, below):
            if cells:
                self._tensor.dropped["the lines above the first row"] = None
            return ""
        if not picked:
            self._refuse_short(len(cells))
            return ""
        self._width = len(cells)
        sample = _encoded("\n".join(lines[place : place + 32]))
        self._settle_commas(body, sample)
        if numbering.has_numbered_header(sample.split(b"\n")):
            self._tensor.doubts.append(numbering.NUMBERED_HEADER)
        return self._joined(picked)

    def _is_heading(self, cells: list[str], picked: Sequence[str], below: list[list[str]]) -> bool:
        if not cells[0].strip() and [cell.strip() for cell in cells[1:3]] in (["0"], ["0", "1"]):
            return True  # pandas' header, above its index
        if all(_is_value(cell) or not cell.strip() for cell in cells):
            return False
        if not any(map(_is_value, picked)):
            return True
        # Words and numbers, as in `Run 7`, are a row only if the next lines have the same columns.
        is_like_below = any(len(row) == len(cells) and any(map(_is_value, self._pick(row))) for row in below)
        return not _is_value(cells[0]) and any(below) and not is_like_below

    def _settle_commas(self, row: str, sample: bytes) -> None:
        """The whole rows show what a comma is better than the chosen cells can."""
        if self._decimal:
            return
        if self._separator == "," and re.fullmatch(r"(?:\s*[-+]?\d+(?:,\d+)?(?=\s|$)){2,}\s*", row):
            cause = "its commas may be decimal marks or may separate the columns; give "
            self._tensor.refuse(self._number, cause, Hint("decimal"))
            return
        sample = re.sub(rb'"[^"\n]*[A-DF-Za-df-z][^"\n]*"', b"name", sample)  # its commas are not marks
        if b"," in sample and text_forms.judge_commas(sample) in (Commas.DECIMAL, Commas.DECIMAL_IN_QUOTES):
            self._tensor.decimal = "comma"

    def _row(self, line: str) -> str:
        body = self._body(line)
        if not (cells := self._cells(body)) or body.startswith("```"):
            return ""
        picked = self._pick(cells) if len(cells) >= self._needed else []
        is_text = re.match(r"\s*[A-Za-z]", body) and not any(
            re.search(r"(?i)\d|nan|inf", cell) for cell in picked
        )
        if is_text and (len(cells) != self._width or not self._separator):
            self._closing = self._closing or (body, self._number)
            self._tensor.dropped["the lines below the last row"] = None
            return ""
        if self._closing:
            cause = f"{shown(_encoded(self._closing[0]))} stands among the rows; "
            self._tensor.refuse(self._closing[1], cause, Hint("match"), " can choose the rows")
        if not picked:
            self._refuse_short(len(cells))
            return ""
        if len(cells) != self._width and not self._is_uneven:
            self._is_uneven = True
            doubt = f"line {self._number} has {len(cells)} columns, and the first row {self._width}"
            self._tensor.doubts.append(Message(doubt))
        return self._joined(picked)

    def _refuse_short(self, count: int) -> None:
        cause = f"this row has {count} columns, so none is number {self._needed - 1}; "
        self._tensor.refuse(self._number, cause, Hint("columns"), " counts from 0")

    @staticmethod
    def _joined(cells: Sequence[str]) -> str:
        return " ; ".join(cell.strip() or '""' for cell in cells)


def pick(texts: Iterable[bytes], tensor: Tensor, match: str | None, columns: Columns | None) -> bool:
    """Write what `match` and then `columns` leave of each line as the tensor's values. False if nothing."""
    find, has_values = matcher(match) if match is not None else None, False
    for lines in whole_lines(texts):
        found = find(lines) if find else lines
        text = _encoded("\n".join(columns.of(found) if columns else found) + "\n")
        has_values = has_values or not text.isspace()
        tensor.store.seek(tensor.stop)
        tensor.stop += tensor.store.write(text)
        if tensor.fault:
            break
    return has_values
