"""The forms that people's text files take: titles, printouts, tab tables and decimal commas."""

import re
from enum import Enum

_LINE = rb"[^\r\n]*"
# What spreadsheets and old Windows C libraries write for a bad value. These are not comments.
_BAD_VALUE = rb"#(?:N/A|DIV/0!|VALUE!|NUM!|REF!|NAME\?|NULL!)|(?<=1\.)#(?:INF|IND|[QS]NAN)"
_PRINTED_SCALAR = r"\b(?:array|tensor|np\.\w+)\(([-+.\w]+)\)"
_PRINTOUT = (
    r"\b(?:array|tensor)(?=\()|\b(?:dtype|device|grad_fn|requires_grad)=[^\s,)]+,?"
    r"|(?<=[nN][aA][nN])\(\w*\)"
)
_VALUE_START = r"(?i)[+-]?(?:[.,]?\d|\.\.\.|…|(?:nan|inf|infinity|na|n/a|null|none|true|false)(?![\w-]))"
_DECIMAL_COMMA = rb"[+-]?\d+,\d+(?:[eE][+-]?\d+)?"
_THOUSANDS = rb"[+-]?[1-9]\d{0,2}(?:(?:\.\d{3})+,\d+|(?:,\d{3})+\.\d+)"


def tidy(text: bytes) -> bytes:
    """The text with plain spaces and minus signs, and without the words round a printed array."""
    # The last of these blanks is the no-break space of the one-byte encodings.
    decoded = re.sub(r"[^\S\t\r\n]|[\ufeff\u200b\udca0]", " ", text.decode(errors="surrogateescape"))
    decoded = re.sub(_PRINTED_SCALAR, r"\1", decoded.replace("\N{MINUS SIGN}", "-"))
    return re.sub(_PRINTOUT, "", decoded).encode(errors="surrogateescape")


def find_bad_value(text: bytes) -> re.Match[bytes] | None:
    """The first bad value that the scanner took for a comment."""
    for comment in re.finditer(b"#" + _LINE, text):
        if match := re.compile(_BAD_VALUE).match(text, comment.start()):
            return match
    return None


def is_binary(text: bytes) -> bool:
    return bool(re.search(rb"[\0-\x08\x0e-\x19]", text))


class Line(Enum):
    BLANK, TITLE, INDEXED_HEADER, DATA = range(4)


def classify(line: bytes) -> Line:
    """What a line above or at the start of the data is. What may be a damaged value counts as data."""
    if re.match(rb"[-+ ]?\d", line):
        return Line.DATA
    if find_bad_value(line) or is_binary(line.partition(b"#")[0]):
        return Line.DATA
    text = tidy(line.partition(b"#")[0]).decode(errors="replace").replace("\ufffd", "x").strip()
    if not text.strip(",;\"' \t\x1a"):
        return Line.BLANK
    start = text.lstrip(",;\"' \t[](){}")
    if not start or re.match(_VALUE_START, start) or re.match(r"\W*\d", start):
        return Line.DATA
    return Line.INDEXED_HEADER if re.match(r'(?:"")?[,;]', text) else Line.TITLE


def is_tab_table(sample: bytes) -> bool:
    """Whether single tabs make columns here, so that two in a row are an empty cell."""
    if b"\t" not in sample:
        return False
    rows = [row for row in sample.splitlines() if row.strip() and not row.startswith(b"#")]
    rows = rows if len(rows) < 100 else rows[:-1]  # the sample may end within a row
    is_even = len({row.count(b"\t") for row in rows}) == 1
    return is_even and any(re.fullmatch(rb"[^\s;]*[^\s,;](?:\t[^\s;]*[^\s,;])+", row) for row in rows)


def has_long_numbers(sample: bytes) -> bool:
    """Whether there are many numbers, and a good share have an exponent or more than 16 characters."""
    words = sample[:2048].split()
    return len(sample) > 2048 and 8 * sum(
        len(word) > 16 or word[-4:-3] in (b"e", b"E") for word in words
    ) > len(words)


class Commas(Enum):
    """What the commas between digits are."""

    SEPARATE, DECIMAL, DECIMAL_IN_QUOTES, THOUSANDS, EITHER = range(5)


def judge_commas(sample: bytes) -> Commas:
    sample = re.sub(b"#" + _LINE, b"", sample)
    cells = [cell.strip(b",") for cell in re.findall(rb'"[^"\r\n]*"|[^\s;"]+', sample)]
    cells = [cell for cell in cells if b"," in cell]
    quoted = [cell.strip(b'" ') for cell in cells if cell.startswith(b'"')]
    has_columns = re.search(rb'[\w"] *[;\t][ \t]*[-+\w"]', sample)
    if quoted and not has_columns:
        may_be_thousands = all(re.fullmatch(rb"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?", cell) for cell in quoted)
        return Commas.THOUSANDS if may_be_thousands else Commas.DECIMAL_IN_QUOTES
    others = [cell for cell in cells if not re.fullmatch(_DECIMAL_COMMA, cell.strip(b'" '))]
    if others and has_columns and all(re.fullmatch(_THOUSANDS, cell) for cell in others):
        return Commas.THOUSANDS
    if others or b"[" in sample or separates_quoted_cells(sample):
        return Commas.SEPARATE
    return Commas.DECIMAL if has_columns else Commas.EITHER


def separates_quoted_cells(sample: bytes) -> bool:
    return bool(re.search(rb'", *[^\s,]|, *"', sample))


def names_two_columns(header: bytes) -> bool:
    return bool(re.fullmatch(rb"[^,;\t]+,[^\s,;][^,;\t]*", header))


def cell_at(text: bytearray, at: int) -> bytes:
    """The digits, marks and signs on both sides of a comma, or after a quote."""
    start = len(text[:at].rstrip(b"0123456789.-")) if text[at] == ord(",") else at + 1
    return bytes(re.split(rb"[^-\d.,]", text[start : at + 40])[0])
