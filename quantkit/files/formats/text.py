"""Numbers as text: real values, or integer codes. Decides here what concerns the whole file.

Plain text goes straight to the scanner. A log is first reduced to the plain text of one tensor, by
`quantkit.files.logs`, which is imported only then.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import numpy as np

from quantkit.arrays import FLOAT32
from quantkit.errors import FileFormatError, Hint, Message
from quantkit.files.names import plain_name
from quantkit.files.pipeline import pipeline, useful_threads
from quantkit.files.reader import INT64, Reader
from quantkit.files.source import format_hint
from quantkit.files.text import forms as text_forms
from quantkit.files.text import numbering, tokens
from quantkit.files.text.blocks import Block, Lookahead, read_blocks
from quantkit.files.text.forms import Commas, Line
from quantkit.files.text.scan import Allowance, Scan, Syntax, scan_block
from quantkit.kernels.text import report as field

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from quantkit.files.logs.tensor import Tensor

_MANY_TITLES, _MOST_TITLE_LINES = 64, 10_000
_MOST_TITLE_BLOCKS = 16
_LINE = re.compile(rb"([^\r\n]*)(\r\n?|\n)?")
_ZEROS = b"0xX \t\r\n,;[]"
_HEAD_BYTES, _HEAD_LINES = 2048, 12
# What a table of plain numbers does not start with: a word or a mark, a padded address, an index in
# brackets, or a shape above an array.
_SIGN_OF_LOG = rb"""[^-+\d\s.,;eE\[\]"]|(?:\A|[\n ])0\d|\] +[-+.\d]|\A\[[\d, ]+\]\s|\de\d{6}|\A\w{60}\s"""
_INDEXED_HEADER = Message(
    "the unnamed first column is an index; save with index=False, header=False, or leave it out with ",
    Hint("columns"),
)


def _may_be_log(titles: list[bytes], head: bytes) -> bool:
    """A quick test, which spares the usual file the time that the table of line forms takes to load."""
    if any(re.search(rb"[\d\[]|ff", title) for title in titles):
        return True
    is_one_column = not head.translate(None, b"+-.e0123456789\r\n") and not head.startswith(b"00")
    is_one_column = is_one_column and not re.match(rb"\de\d{6}|\w{60}\s", head)
    return not is_one_column and bool(re.search(_SIGN_OF_LOG, head))


def _scan_some(syntax: Syntax, blocks: Lookahead) -> list[Scan]:
    scans: list[Scan] = []
    threads = useful_threads()
    pipeline(blocks, partial(scan_block, syntax), scans.append, 2 * threads + 4 if threads > 1 else 1)
    return scans


class TextReader(Reader):
    takes = ("member", "match", "columns")
    _said: tuple[str, ...] = ()  # a log may be gone through twice, and its notes are given once

    def _open(self) -> None:
        self.holds_codes = True if self.format == "qtensor" else None
        self._blocks = Lookahead(read_blocks(self._source), self._source.cleanup)
        if self._options.given(self.takes) or not self._open_plain():
            self._take(self._from_log(self._blocks), is_counted=self.shape is not None)

    def _open_plain(self) -> bool:
        """Move past the titles, unless this is a log. Then it is left unread, and the result is False."""
        self._tensor: Tensor | None = None
        self._first_line, self._titles, self._comments = 1, list[bytes](), list[bytes]()
        found = self._find_data()
        if found is None:
            return False
        passed, block = found
        sample = block.sample(block.start)
        head = sample[:_HEAD_BYTES]
        if self._is_log(head):
            return False
        for _ in range(passed + 1):
            next(self._blocks)
        self._blocks.put_back([block])
        if self._titles:
            if numbering.is_named_row(self._titles[-1]):
                from quantkit.files.logs.tensor import PICK

                cause = f"{tokens.shown(self._titles[-1])} may be a header, or a row of values with a name"
                raise self._source.error(Message(cause, PICK), self._title_line)
            more = f" and {len(self._titles) - 1} more" if len(self._titles) > 1 else ""
            self._note(
                f"skipped the title or header line {tokens.shown(self._titles[0].strip())}{more}",
                *self._lost_row(),
            )
        if doubt := text_forms.find_wrapping(head):
            self._note(doubt)
        self._study(sample, self._titles[-1] if self._titles else b"")
        return True

    def _is_log(self, head: bytes) -> bool:
        """Whether the titles so far, and the text `head` after them, are more than plain numbers."""
        if not _may_be_log(self._titles, head):
            return False
        from quantkit.files.logs.choosing import looks_like_log

        lines = [*self._titles, *head.splitlines()[:_HEAD_LINES], b""]
        return looks_like_log(b"\n".join(lines), len(self._titles))

    def _find_data(self) -> tuple[int, Block] | None:
        """How many whole blocks stand before the first line of data, and the block from that line on."""
        in_title = False  # as when a header is longer than a block
        for passed, block in enumerate(self._blocks.ahead()):
            at = block.start
            while at < block.stop:
                match = _LINE.match(block.data, at, block.stop)
                assert match
                line = bytes(block.data[at : min(match.end(1), at + tokens.MAX_TOKEN)])
                kind = Line.BLANK if in_title else text_forms.classify(line)
                if kind is Line.DATA:
                    return passed, block._replace(start=at)
                if kind is Line.INDEXED_HEADER:
                    raise self._source.error(_INDEXED_HEADER, self._first_line)
                if kind is Line.TITLE:
                    self._titles.append(line)
                    self._title_line = self._first_line
                    if len(self._titles) == _MANY_TITLES and self._is_log(b""):
                        return None
                elif line.startswith(b"#"):
                    self._comments = [*self._comments[-3:], line]
                if len(self._titles) == _MOST_TITLE_LINES or (self._titles and passed == _MOST_TITLE_BLOCKS):
                    return None
                in_title = (in_title or kind is Line.TITLE) and not match[2]
                at, self._first_line = match.end(), self._first_line + bool(match[2])
        return None

    def _lost_row(self) -> tuple[object, ...]:
        """The end of the note on titles, if the last of them may be a row of values with a name."""
        if not re.search(
            rb"[\s,;:=][-+]?\d[\d.]*(?:[\s,;]+[-+]?\d[\d.]*|\.\d+|(?<=[:=] \d)\d*)[\s,;]*$",
            self._titles[-1][-256:],
        ):
            return ()
        return "; if it has values, ", Hint("match"), " or ", Hint("columns"), " can pick them out"

    def _study(self, sample: bytes, header: bytes, decimal: str | None = None) -> None:
        """Settle how the values are written, from the first of them."""
        name, decimal = plain_name(self._source.path).lower(), decimal or self._options.decimal
        self._header, is_picked = header, self._options.columns is not None
        if not is_picked:
            rows = numbering.first_rows(self._blocks.ahead())
            for doubt in numbering.find_numbering(rows, header, is_csv=name.endswith(".csv")):
                self._note(doubt)
        self._tabs_separate = not is_picked and (name.endswith(".tsv") or text_forms.is_tab_table(sample))
        self._long_numbers = text_forms.has_long_numbers(sample)
        self._hex_digits = text_forms.hex_digits(self._past_zeros(sample))
        self.holds_bits = self._hex_digits > 0
        self._commas = Commas.SEPARATE if decimal == "point" else None
        if decimal == "comma":
            self._commas = (
                Commas.DECIMAL_IN_QUOTES if text_forms.separates_quoted_cells(sample) else Commas.DECIMAL
            )

    def _past_zeros(self, sample: bytes) -> bytes:
        """A sample that shows how values are written, which a run of zeros, as after a ReLU, does not."""
        if sample[:_HEAD_BYTES].lstrip(_ZEROS):
            return sample
        for block in islice(self._blocks.ahead(), _MOST_TITLE_BLOCKS):
            text = block.text()
            if rest := text.lstrip(_ZEROS):
                start = len(text[: -len(rest)].rstrip(b"0xX"))
                return text[start : start + len(sample)]
        return sample

    def _from_log(self, blocks: Iterator[Block], begun_on: int = 0) -> Tensor:
        from quantkit.files.logs.choosing import chosen_tensor

        return chosen_tensor(self._source, blocks, self._options, begun_on, self._titles if begun_on else [])

    def _accept(self, tensor: Tensor, is_counted: bool) -> None:
        """Refuse a damaged tensor. If its count will be checked, a crash after it is only worth a note."""
        if fault := tensor.fault or (None if is_counted else tensor.crash):
            raise self._source.error(*fault)
        for doubt in tensor.doubts + ([tensor.crash[0]] if tensor.crash else []):
            if str(doubt) not in self._said:
                self._said += (str(doubt),)
                self._note(doubt)

    def _take(self, tensor: Tensor, is_counted: bool) -> None:
        """Read this tensor of a log, in place of the file."""
        self._accept(tensor, is_counted)
        self._tensor, self._first_line, self._titles, self._comments = tensor, tensor.line, [], []
        self._blocks = Lookahead(tensor.blocks(), self._source.cleanup)
        if tensor.word_size:
            self.needs_type = True
            return
        blocks = (block for block in self._blocks.ahead() if not block.text().isspace())
        block = next(blocks, Block.of(b""))
        start = block.stop - len(block.text().lstrip())
        is_under_text = tensor.above and not tensor.label and self._options.match is None
        self._study(block.sample(start), tensor.above[-1] if is_under_text else b"", tensor.decimal)

    def _default_type(self) -> np.dtype[Any]:
        return INT64 if self.holds_codes else FLOAT32

    def _chosen_type(self, dtype: DTypeLike | None) -> np.dtype[Any]:
        if self.holds_bits and dtype is None and self._hex_digits in (4, 8) and not self.holds_codes:
            self._note("its hexadecimal words are read as numbers; if they are a type's bits, name the type")
        self.holds_bits &= dtype is not None
        return super()._chosen_type(dtype)

    def written_as_integers(self) -> bool:
        if self.needs_type:
            return True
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
        count = 0
        if self._tensor and self._tensor.word_size:
            from quantkit.files.logs.memory import memory_chunks

            chunks = memory_chunks(self._source, self._tensor, dtype, self._note)
        else:
            chunks = self._scanned_chunks(dtype)
        for chunk in chunks:
            count += chunk.size
            yield chunk
        self._take_printed_shape(count, dtype)

    def _scanned_chunks(self, dtype: np.dtype[Any]) -> Iterator[np.ndarray]:
        scanned, are_bits = dtype if dtype.kind in "iu" else FLOAT32, False
        if self.holds_bits and dtype.kind not in "iu":
            if are_bits := self._hex_digits == 2 * dtype.itemsize < 16:
                scanned = np.dtype(f"u{dtype.itemsize}")
            elif dtype != FLOAT32 or self._hex_digits in (2, 4):
                self._note(f"its hexadecimal words are not as wide as {dtype}, so they are numbers, not bits")
        size = self._tensor.element_size if self._tensor else 0
        if size and size != dtype.itemsize and dtype.kind in "iu" and dtype != INT64:
            self._note(f"its addresses show values of {8 * size} bits, which are read as {dtype}")
        has_warned, may_be_small = False, are_bits and dtype == FLOAT32
        for scan, line in self._scans(self._blocks, scanned):
            if (
                (at := scan.report[field.SHORT_ROW_AT]) >= 0
                and not has_warned
                and b"]" not in scan.block.data
            ):
                has_warned, line = True, line + scan.block.lines_before(at)
                self._note(f"line {line} ends in a separator and may lack its last value")
            if may_be_small and scan.values.any():
                may_be_small = False
                if scan.values.max() < 1 << 23:
                    self._note(
                        "its hexadecimal words are read as float32 bits, and so are tiny; check the type"
                    )
            with np.errstate(over="ignore"):
                values = scan.values.astype(scanned if are_bits else dtype, copy=False)
            yield values.view(dtype)

    def _take_printed_shape(self, count: int, dtype: np.dtype[Any]) -> None:
        """A shape in a title or a heading is the tensor's if the values fill it."""
        lines = [line for line in self._comments + self._titles[-4:] if re.search(rb"\d", line)]
        if not lines and not self._tensor:
            return
        from quantkit.files.logs.headings import printed_shape

        shape = self._tensor.shape if self._tensor else printed_shape(lines)
        if shape is None or self._options.columns is not None:
            return
        needed = math.prod(shape.sizes)
        if needed == count:
            self._declare(None, shape.sizes if len(shape.sizes) > 1 else None)
        elif shape.is_stated and shape.sizes != (count * dtype.itemsize,):
            self._note(f"it holds {count} values, but the shape or size printed with them needs {needed}")

    def _scans(self, blocks: Lookahead, dtype: np.dtype[Any]) -> Iterator[tuple[Scan, int]]:
        """Each block's scan, and the number of its first line."""
        syntax = Syntax(dtype, self._commas, self._tabs_separate, self._long_numbers, Allowance())
        line, count, may_be_log = self._first_line, 0, self._tensor is None
        depth = sum(title.rstrip().endswith(b"[") for title in self._titles)
        while batch := _scan_some(syntax, blocks):
            for index, scan in enumerate(batch):
                rest = [later.block for later in batch[index:]]
                if may_be_log and scan.fault and isinstance(scan.fault[1], tokens.WordError):
                    blocks, may_be_log = self._rest_as_log(chain(rest, blocks), line), False
                    break
                if syntax.commas is None and scan.report[field.COMMA_AT] >= 0:
                    blocks.put_back(rest)
                    syntax = syntax._replace(commas=self._settle_commas(scan, line, count, blocks, syntax))
                    break
                if scan.fault:
                    raise self._error_at(scan.block, line, *scan.fault)
                yield scan, line
                line, count = line + scan.report[field.LINES], count + scan.values.size
                depth += scan.report[field.DEPTH]
            batch.clear()  # before the next is read
            rest.clear()
        if depth > 0:
            raise self._source.error("a '[' is never closed, so the list is cut short; save it again")
        if depth < 0:
            raise self._source.error("a ']' closes no '['; the start of the list is missing")
        if not count:
            from quantkit.files.logs.tensor import PICK

            raise self._source.error(Message("it is empty, but for any text: it holds no numbers", PICK))

    def _rest_as_log(self, blocks: Iterator[Block], line: int) -> Lookahead:
        """What began as plain numbers has a word, such as a closing "done". `blocks` start on `line`."""
        tensor = self._from_log(blocks, begun_on=line)
        if tensor.word_size:
            tensor.refuse(
                line, "decimal numbers turn into hexadecimal words from here on; put 0x before each"
            )
        self._accept(tensor, is_counted=self.shape is not None)
        return Lookahead(tensor.blocks(), self._source.cleanup)

    def _error_at(self, block: Block, first_line: int, at: int, cause: str | Exception) -> FileFormatError:
        if isinstance(cause, tokens.WordError):
            from quantkit.files.logs.tensor import PICK

            cause = Message(cause, PICK)
        return self._source.error(cause, first_line + block.lines_before(at))

    def _settle_commas(self, scan: Scan, line: int, count: int, blocks: Lookahead, syntax: Syntax) -> Commas:
        """What commas between digits mean, from the first of them. `count` values came before `scan`."""
        at = scan.report[field.COMMA_AT]
        sample = scan.block.sample(at)
        commas: Commas | None = text_forms.judge_commas(sample)
        if commas is Commas.EITHER:
            has_two_columns = text_forms.names_two_columns(self._header)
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
