"""Numbers as text: real values, or integer codes. Decides here what concerns the whole file."""

import math
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from quantkit.arrays import FLOAT32
from quantkit.errors import FileFormatError, Hint, Message
from quantkit.files.names import plain_name
from quantkit.files.pipeline import pipeline, useful_threads
from quantkit.files.reader import INT64, Reader
from quantkit.files.source import format_hint
from quantkit.files.text import forms as text_forms
from quantkit.files.text import tokens
from quantkit.files.text.blocks import Block, Lookahead, read_blocks
from quantkit.files.text.forms import Commas, Line
from quantkit.files.text.scan import Scan, Syntax, scan_block
from quantkit.kernels.text import report as field

_MOST_TITLE_LINES = 10_000
_LINE = re.compile(rb"([^\r\n]*)(\r\n?|\n)?")
_REFUSED_LINES = {
    Line.INDEXED_HEADER: "the unnamed first column is an index; save with index=False, header=False",
    Line.LABELLED: "the number in brackets is an index or a time, not a value; remove it from each line",
}


def _scan_some(syntax: Syntax, blocks: Lookahead) -> list[Scan]:
    scans: list[Scan] = []
    threads = useful_threads()
    pipeline(blocks, partial(scan_block, syntax), scans.append, 2 * threads + 4 if threads > 1 else 1)
    return scans


class TextReader(Reader):
    def _open(self) -> None:
        self.holds_codes = True if self.format == "qtensor" else None
        self._blocks = Lookahead(read_blocks(self._source), self._source.cleanup)
        self._first_line, self._titles = 1, list[bytes]()
        sample = self._skip_titles()
        if self._titles:
            more = f" and {len(self._titles) - 1} more" if len(self._titles) > 1 else ""
            skipped = f"the title or header line {tokens.shown(self._titles[0].strip())}{more}"
        if sample is None:
            cause = (
                f"it holds no numbers, only {skipped}" if self._titles else "it is empty: it holds no numbers"
            )
            raise self._source.error(cause)
        if self._titles:
            self._note(f"skipped {skipped}")
        if doubt := text_forms.find_numbering(sample, bool(self._titles)):
            self._note(doubt)
        is_tsv = plain_name(self._source.path).lower().endswith(".tsv")
        self._tabs_separate = is_tsv or text_forms.is_tab_table(sample)
        self._long_numbers = text_forms.has_long_numbers(sample)
        self._commas = Commas.SEPARATE if self._options.decimal == "point" else None
        if self._options.decimal == "comma":
            self._commas = (
                Commas.DECIMAL_IN_QUOTES if text_forms.separates_quoted_cells(sample) else Commas.DECIMAL
            )

    def _skip_titles(self) -> bytes | None:
        """Move to the first line of data, and return a sample of what follows."""
        in_title = False  # as when a header is longer than a block
        for block in self._blocks:
            at = block.start
            while at < block.stop:
                match = _LINE.match(block.data, at, block.stop)
                assert match
                line = bytes(block.data[at : min(match.end(1), at + tokens.MAX_TOKEN)])
                kind = Line.BLANK if in_title else text_forms.classify(line)
                if kind is Line.DATA or len(self._titles) == _MOST_TITLE_LINES:
                    self._blocks.put_back([block := block._replace(start=at)])
                    return block.sample(at)
                if kind in _REFUSED_LINES:
                    raise self._source.error(_REFUSED_LINES[kind], self._first_line)
                if kind is Line.TITLE:
                    self._titles.append(line)
                in_title = (in_title or kind is Line.TITLE) and not match[2]
                at, self._first_line = match.end(), self._first_line + bool(match[2])
        return None

    def _default_type(self) -> np.dtype[Any]:
        return INT64 if self.holds_codes else FLOAT32

    def written_as_integers(self) -> bool:
        scans = self._scans(Lookahead(self._blocks.ahead(), self._source.cleanup), FLOAT32)
        return not any(scan.report[field.NOT_INTEGERS] for scan, _ in scans)

    def _chunks(self, dtype: np.dtype[Any]) -> Iterator[np.ndarray]:
        codes = dtype.kind in "iu"
        if self.holds_codes and not codes:
            raise self._source.error(
                Message(
                    f"by its name it holds codes, not {dtype}; give their integer type, or ",
                    format_hint("text"),
                )
            )
        has_warned = False
        for scan, line in self._scans(self._blocks, dtype if codes else FLOAT32):
            if (at := scan.report[field.SHORT_ROW_AT]) >= 0 and not has_warned:
                has_warned, line = True, line + scan.block.lines_before(at)
                self._note(f"line {line} ends in a separator and may lack its last value")
            with np.errstate(over="ignore"):
                values = scan.values.astype(dtype, copy=False)
            yield values

    def _scans(self, blocks: Lookahead, dtype: np.dtype[Any]) -> Iterator[tuple[Scan, int]]:
        """Each block's scan, and the number of its first line."""
        syntax = Syntax(dtype, self._commas, self._tabs_separate, self._long_numbers)
        line, count = self._first_line, 0
        depth = sum(title.rstrip().endswith(b"[") for title in self._titles)
        while batch := _scan_some(syntax, blocks):
            for index, scan in enumerate(batch):
                if syntax.commas is None and scan.report[field.COMMA_AT] >= 0:
                    blocks.put_back([later.block for later in batch[index:]])
                    syntax = syntax._replace(commas=self._settle_commas(scan, line, count, blocks, syntax))
                    break
                if scan.fault:
                    raise self._error_at(scan.block, line, *scan.fault)
                yield scan, line
                line, count = line + scan.report[field.LINES], count + scan.values.size
                depth += scan.report[field.DEPTH]
            batch.clear()  # before the next is read
        if depth > 0:
            raise self._source.error("a '[' is never closed, so the list is cut short; save it again")
        if depth < 0:
            raise self._source.error("a ']' closes no '['; the list must start on its own line, with no name")
        if not count:
            raise self._source.error("it is empty: it holds no numbers")

    def _error_at(self, block: Block, first_line: int, at: int, cause: str | Exception) -> FileFormatError:
        return self._source.error(cause, first_line + block.lines_before(at))

    def _settle_commas(self, scan: Scan, line: int, count: int, blocks: Lookahead, syntax: Syntax) -> Commas:
        """What commas between digits mean, from the first of them. `count` values came before `scan`."""
        at = scan.report[field.COMMA_AT]
        sample = scan.block.sample(at)
        commas: Commas | None = text_forms.judge_commas(sample)
        if commas is Commas.EITHER:
            has_two_columns = bool(self._titles) and text_forms.names_two_columns(self._titles[-1])
            # No one writes a code as 000000, as in 12,000000.
            are_codes = syntax.dtype.kind in "iu" and not re.search(rb",0\d", sample)
            commas = (
                Commas.SEPARATE if has_two_columns or are_codes else self._try_both(count, blocks, syntax)
            )
        if commas is None or commas is Commas.THOUSANDS:
            shown = tokens.shown(text_forms.cell_at(scan.block.data, at))
            cause = Message(
                f"{shown} may be one value or two; give ",
                Hint("decimal", "comma"),
                " or ",
                Hint("decimal", "point"),
            )
            if commas:
                if grouped := text_forms.find_thousands(sample):
                    shown, at = tokens.shown(grouped), scan.block.data.find(grouped, scan.block.start)
                cause = Message(
                    f"{shown} may have a thousands separator; save without them, or give ", Hint("decimal")
                )
            raise self._error_at(scan.block, line, at, cause)
        return commas

    def _try_both(self, count: int, blocks: Lookahead, syntax: Syntax) -> Commas | None:
        """The reading that a later line or the shape calls for."""
        counts = {Commas.DECIMAL: count, Commas.SEPARATE: count}
        for block in blocks.ahead():
            for commas in counts:
                scan = scan_block(syntax._replace(dtype=FLOAT32, commas=commas), block)
                if scan.fault:
                    is_list = text_forms.judge_commas(scan.block.sample(scan.fault[0])) is Commas.SEPARATE
                    # What is no number under either reading is reported as such.
                    is_broken = scan_block(
                        syntax._replace(dtype=FLOAT32, commas=Commas.SEPARATE), block
                    ).fault
                    return Commas.SEPARATE if is_list or is_broken else None
                counts[commas] += scan.values.size
        needed = None if self.shape is None else math.prod(self.shape)
        return next((commas for commas, total in counts.items() if total == needed), None)
