"""The forms that people's text files take: titles, printouts, tab tables and decimal commas."""

import re
from enum import Enum
from itertools import takewhile

_LINE = rb"[^\r\n]*"
# What spreadsheets in any language, and old Windows C libraries, write for a bad value. Not comments.
_BAD_VALUE = (
    rb"#(?:[A-Z\x80-\xff][A-Z\d/\x80-\xff]*[!?]|[A-Z\x80-\xff]{1,2}/[A-Z\x80-\xff]{1,2}|NV)"
    rb"(?= *(?:[-,;#\d\t\r\n]|\Z))|(?<=1\.)#(?:INF|IND|[QS]NAN)"
)
_PRINTED_SCALAR = r"\b(?:array|tensor|np\.\w+)\(([-+.\w]+)\)"
_PRINTOUT = (
    r"\b(?:[aA]rray|tensor|tf\.Tensor)(?=\()|(?<=[nN][aA][nN])\(\w*\)"
    r"|\b(?:(?:dtype|device|grad_fn|requires_grad)=[^\s,)]+|(?:shape|size)=\([\d, ]*\)),?"
)
# Any space beyond ASCII; \udca0 is how the no-break space of a one-byte encoding is decoded. A space that
# may group thousands, as in 1 234, does not match, so that the number is refused and not split in two.
_WIDE_BLANK = r"(?:[^\S \t\r\n]|[\ufeff\u200b\udca0])(?!(?<=\d[\xa0\u2009\u202f\udca0])\d{3}(?!\d))"
_VALUE_START = r"(?i)[+-]?(?:[.,]?\d|\.\.\.|…|(?:nan|inf|infinity|na|n/a|null|none|true|false)(?![\w-]))"
_TERMINAL_WIDTHS = 80, 100, 120, 132
_DECIMAL_COMMA = rb"[+-]?\d+,\d+(?:[eE][+-]?\d+)?"
_THOUSANDS = rb"[+-]?[1-9]\d{0,2}(?:(?:\.\d{3})+,\d+|(?:,\d{3})+\.\d+)"


def tidy(text: bytes) -> bytes:
    """The text with plain spaces and minus signs, and without the words round a printed array."""
    decoded = re.sub(_WIDE_BLANK, " ", text.decode(errors="surrogateescape"))
    decoded = re.sub(_PRINTED_SCALAR, r"\1", decoded.replace("\N{MINUS SIGN}", "-"))
    return re.sub(_PRINTOUT, "", decoded).encode(errors="surrogateescape")


def find_bad_value(text: bytes) -> re.Match[bytes] | None:
    """The first bad value that the scanner took for a comment."""
    for comment in re.finditer(b"#" + _LINE, text):
        if match := re.compile(_BAD_VALUE).match(text, comment.start()):
            return match
    return None


def find_spaced_thousands(text: bytearray, start: int, stop: int) -> tuple[int, bytes] | None:
    """Where the first cell such as `1 234,5` is, and its text."""
    if text.find(b" ", start, stop) < 0:  # much quicker than the pattern
        return None
    for space in re.compile(rb" (?<=\d )\d{3}(?!\d)[\d.,]*").finditer(text, start, stop):
        line = re.split(rb"[\r\n]", text[max(start, space.start() - 256) : space.end()])[-1]
        cell = re.split(rb"[;\t]", line)[-1].strip()
        if b"#" not in line and re.fullmatch(rb"[-+]?[1-9]\d{0,2} [\d.,]+", cell):
            return space.start(), bytes(cell)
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
    if re.match(r"[,;]0(?:[,;]1(?:[,;]\d*)*)?\Z", text):
        return Line.INDEXED_HEADER
    start = text.lstrip(",;\"' \t[](){}")
    if not start or re.match(_VALUE_START, start) or re.match(r"\W*\d", start):
        return Line.DATA
    return Line.INDEXED_HEADER if re.match(r'(?:"")?[,;]', text) else Line.TITLE


def find_wrapping(sample: bytes) -> str | None:
    """A warning if a terminal seems to have broken one long line into several, perhaps within numbers."""
    rows = sample[:2048].splitlines()[:12]
    width = len(rows[0]) if rows else 0
    full = list(takewhile(lambda row: len(row) == width, rows))
    if width < 40 or len(rows) < 2 or len(full) < (1 if width in _TERMINAL_WIDTHS else 4):
        return None
    if not any(
        re.fullmatch(rb"[-.\d][.\d]", row[-1:] + after[:1])
        for row, after in zip(full, rows[1:], strict=False)
    ):
        return None
    # A table's rows may have one length too, but then they have as many values as each other.
    counts = {len(re.findall(rb"[^\s,;]+", row)) for row in (full if len(full) > 1 else rows[:2])}
    if len(counts) == 1 and not any(row.endswith((b"-", b" ", b",")) for row in full):
        return None
    return f"its lines seem wrapped at column {width}, which may have cut numbers in two; if so, join them"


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


def hex_digits(sample: bytes) -> int:
    """The most digits in a word, if all the first words are written like `0x3c00`; else 0."""
    if b"x" not in sample and b"X" not in sample:
        return 0
    words = re.findall(rb"[\w.+-]+", re.sub(b"#" + _LINE, b"", sample.lower()))[:1024]
    words = words[:-1] if len(sample) > 4096 else words  # the sample may end within one
    are_hex = all(re.fullmatch(rb"0x[\da-f]+|0", word) for word in words)
    return max(0, max(map(len, words), default=0) - 2) if are_hex else 0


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
    has_lone_reals = re.search(rb"(?m)^-?\d+\.\d+\r?\n", sample)  # so commas make no columns
    if others and (has_columns or has_lone_reals) and all(re.fullmatch(_THOUSANDS, cell) for cell in others):
        return Commas.THOUSANDS
    if others or b"[" in sample or separates_quoted_cells(sample):
        return Commas.SEPARATE
    return Commas.DECIMAL if has_columns else Commas.EITHER


def is_grouped(token: bytes) -> bool:
    """Whether a no-break space or an apostrophe groups the digits, as French and Swiss spreadsheets do."""
    return bool(re.match(rb"[-+]?\d{1,3}(?:\xc2?\xa0|\xe2\x80[\x89\x99\xaf]|')\d{3}", token))


def find_thousands(sample: bytes) -> bytes | None:
    """The first number that has both marks."""
    match = re.search(_THOUSANDS, sample)
    return match[0] if match else None


def separates_quoted_cells(sample: bytes) -> bool:
    return bool(re.search(rb'", *[^\s,]|, *"', sample))


def names_two_columns(header: bytes) -> bool:
    return bool(re.fullmatch(rb"[^,;\t]+,[^\s,;][^,;\t]*", header))


def cell_at(text: bytearray, at: int) -> bytes:
    """The digits, marks and signs on both sides of a comma, or after a quote."""
    start = len(text[:at].rstrip(b"0123456789.-")) if text[at] == ord(",") else at + 1
    return bytes(re.split(rb"[^-\d.,]", text[start : at + 40])[0])
