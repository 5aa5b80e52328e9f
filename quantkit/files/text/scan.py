"""One block of text through the scanner, and the tokens that it leaves through the exact slow path."""

import re
from typing import Any, NamedTuple

import numpy as np

from quantkit.arrays import FLOAT32
from quantkit.element_types import code_range
from quantkit.errors import Hint, Message
from quantkit.files.reader import INT64
from quantkit.files.source import format_hint
from quantkit.files.text import forms as text_forms
from quantkit.files.text import tokens
from quantkit.files.text.blocks import Block
from quantkit.files.text.forms import Commas
from quantkit.jit.cache import load_kernel
from quantkit.kernels.text import report as field

MOST_LEFT_BY_PLAIN = 32
_BARE_NUMBER = rb"[-+]?(?:[\d.]+(?:[eE][-+]?\d+)?|nan|inf)"
_GROUPED = "may have a thousands separator; save without them"
_POINT = Hint("decimal", "point")
Fault = tuple[int, str | Message]  # the position and the cause


class Scan(NamedTuple):
    block: Block
    values: np.ndarray
    report: list[int]
    fault: Fault | None


class Allowance:
    """How many more tokens the plain scanner may leave to Python, before the whole one takes over a file."""

    def __init__(self) -> None:
        self.tokens = MOST_LEFT_BY_PLAIN


class Syntax(NamedTuple):
    dtype: np.dtype[Any]
    commas: Commas | None  # None until a comma has been seen between two digits
    tabs_separate: bool
    long_numbers: bool  # chooses the quicker kernel; both give the same values
    allowance: Allowance


def scan_block(syntax: Syntax, block: Block) -> Scan:
    if syntax.allowance.tokens > 0 and syntax.commas is None:
        if plain := _scan_plain(syntax, block):
            return plain
        syntax.allowance.tokens = 0
    scan = _scan_as_it_is(syntax, block)
    if scan.fault and (tidied := text_forms.tidy(block.text())) != block.text():
        return _scan_as_it_is(syntax, Block.of(tidied))
    return scan


def run_plain_kernel(
    block: Block, dtype: np.dtype[Any], most_deferred: int, *, long_numbers: bool, in_c: bool = False
) -> tuple[np.ndarray, np.ndarray, list[int]] | None:
    """The values, the tokens that are still to be converted, and the report; None if the kernel gave up."""
    codes = dtype.kind in "iu"
    values = np.empty((block.stop - block.start) // 2 + 1 + field.GROUP, INT64 if codes else FLOAT32)
    deferred, scratch = np.empty((most_deferred, 3), np.int32), np.empty(field.SCRATCH_SIZE, np.int32)
    report = _new_report()
    kernel = load_kernel("text.plain.plain", codes, long_numbers and not codes, in_c)
    count = kernel(*block, values, deferred, report, scratch, *(code_range(dtype) if codes else (0, 0)))
    if count < 0:
        return None
    values.resize(count, refcheck=False)
    return values, deferred[: report[field.DEFERRED]], report.tolist()


def _scan_plain(syntax: Syntax, block: Block) -> Scan | None:
    """The scan of a block of nothing but numbers and blanks. Every fault is left to the whole scanner."""
    if block.data[block.start : min(block.start + 256, block.stop)].translate(
        None, b"+-.0123456789eEnaif \r\n"
    ):
        return None  # which spares a table the compilation of both kernels
    found = run_plain_kernel(block, syntax.dtype, MOST_LEFT_BY_PLAIN, long_numbers=syntax.long_numbers)
    if found is None:
        return None
    values, deferred, report = found
    if deferred.size:
        syntax.allowance.tokens -= len(deferred)
        are_bare = all(
            re.fullmatch(_BARE_NUMBER, block.data[start:end]) for _, start, end in deferred.tolist()
        )
        if not are_bare or _settle(syntax, block, deferred, values, report):
            return None
    return Scan(block, values, report, None)


def _new_report() -> np.ndarray:
    report = np.zeros(field.REPORT_SIZE, INT64)
    report[field.COMMENT_AT :] = -1
    return report


def _run_kernel(syntax: Syntax, block: Block, most_deferred: int) -> tuple[np.ndarray, np.ndarray, list[int]]:
    codes = syntax.dtype.kind in "iu"
    values = np.empty((block.stop - block.start) // 2 + 1, INT64 if codes else FLOAT32)
    deferred, scratch = np.empty((most_deferred, 3), np.int32), np.empty(field.SCRATCH_SIZE, np.int32)
    report, mark = _new_report(), ord("," if syntax.commas is Commas.DECIMAL else ".")
    limits = code_range(syntax.dtype) if codes else (0, 0)
    kernel = load_kernel("text.scan.scan", codes, syntax.long_numbers and not codes)
    count = kernel(*block, values, deferred, report, scratch, mark, syntax.tabs_separate, *limits)
    if report[field.DEFERRED] > most_deferred:
        return _run_kernel(syntax, block, int(report[field.DEFERRED]))
    values.resize(count, refcheck=False)
    return values, deferred[: report[field.DEFERRED]], report.tolist()


def _scan_as_it_is(syntax: Syntax, block: Block) -> Scan:
    values, deferred, report = _run_kernel(syntax, block, most_deferred=1024)
    faults = [_settle(syntax, block, deferred, values, report) if deferred.size else None]
    if report[field.EMPTY_CELL_AT] >= 0:
        faults.append((report[field.EMPTY_CELL_AT], "a cell is empty; fill it, or remove its separator"))
    if report[field.COMMENT_AT] >= 0 and (bad := text_forms.find_bad_value(block.text())):
        faults.append((block.start + bad.start(), f"{tokens.shown(bad[0])} stands where a value should"))
    if report[field.COMMA_AT] >= 0 and syntax.commas is Commas.DECIMAL:
        cause = Message("a number has a second decimal comma; if commas separate the values, give ", _POINT)
        faults.append((report[field.COMMA_AT], cause))
    has_cells = (syntax.tabs_separate or syntax.commas is Commas.DECIMAL) and (
        b";" in block.data or b"\t" in block.data
    )
    if has_cells and (grouped := text_forms.find_spaced_thousands(block.data, block.start, block.stop)):
        faults.append((grouped[0], f"{tokens.shown(grouped[1])} {_GROUPED}"))
    return Scan(block, values, report, min(filter(None, faults), key=lambda fault: fault[0], default=None))


def _settle(
    syntax: Syntax, block: Block, deferred: np.ndarray, values: np.ndarray, report: list[int]
) -> Fault | None:
    """Convert the tokens that the scanner left, up to the first that is no number."""
    settled: list[float] = []
    for _, start, end in deferred.tolist():
        token = bytes(block.data[start:end])
        if b"," in token and syntax.commas is None and not 0 <= report[field.COMMA_AT] < start:
            report[field.COMMA_AT] = start
        if block.data[start - 1] == ord("(") and block.data[end] == ord(")") and not token[:1].isalpha():
            return start, f"{tokens.shown(token)} in parentheses may be negative; write it without them"
        try:
            token = _plain_number(token, syntax.commas)
            settled.append(tokens.code(token, syntax.dtype) if values.dtype == INT64 else tokens.real(token))
        except tokens.TokenError as error:
            return start, error
        report[field.NOT_INTEGERS] = report[field.NOT_INTEGERS] or not tokens.is_integer(token)
    with np.errstate(over="ignore"):
        values[deferred[:, 0]] = settled
    return None


def _plain_number(token: bytes, commas: Commas | None) -> bytes:
    """The token without quotes and with a decimal point."""
    tokens.check_length(token)
    if len(token) > 1 and token[0] == token[-1] and token[0] in b"\"'":
        token = token[1:-1].strip()
    if not token:
        raise tokens.TokenError("a cell is empty; fill it, or remove it")
    if b"..." in token or "…".encode() in token:
        raise tokens.TokenError(
            "'...' marks a shortened printout, so values are missing; save the whole array"
        )
    if text_forms.is_grouped(token):
        raise tokens.TokenError(f"{tokens.shown(token)} {_GROUPED}")
    if text_forms.is_binary(token):
        raise tokens.TokenError(
            "these bytes are not text; remove them, or for raw elements give ", format_hint("raw")
        )
    if commas is Commas.DECIMAL and re.fullmatch(rb"[-+\d,]*\.[-+\d.,eE]+", token):
        raise tokens.TokenError(
            f"{tokens.shown(token)} has a point, among decimal commas; use one mark, or give ", _POINT
        )
    if commas in (Commas.DECIMAL, Commas.DECIMAL_IN_QUOTES) and re.fullmatch(rb"[-+]?\d+,[-+\deE]+", token):
        return token.replace(b",", b".")
    return token
