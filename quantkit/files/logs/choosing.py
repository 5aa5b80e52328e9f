"""From a log to the one tensor that a reader is to give."""

import io
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence

from quantkit.errors import FileFormatError, Hint, Message
from quantkit.files.logs import forms, picking
from quantkit.files.logs.splitting import Splitter
from quantkit.files.logs.tensor import PICK, Tensor
from quantkit.files.options import ReadOptions
from quantkit.files.source import Source, format_hint
from quantkit.files.text.blocks import Block
from quantkit.files.text.tokens import shown

_KEPT_IN_MEMORY = 1 << 24
_MOST_LISTED = 12


def looks_like_log(head: bytes, titles: int) -> bool:
    """Whether the plain reader would refuse or misread a file that starts with these lines.

    It would skip the first `titles` of them.
    """
    splitter = Splitter(io.BytesIO())
    for place, tensor in enumerate(splitter.split([Block.of(head)])):
        if not place and (splitter.dropped or tensor.line > titles + 1) and not tensor.fault:
            return True
        if not tensor.is_plain and not (tensor.is_scalar and not tensor.dropped.keys() - {"labels"}):
            return True
    # Words such as `00 05` are hexadecimal if a letter turns up anywhere below.
    last = head.rstrip().rpartition(b"\n")[2]
    return bool(forms.hex_digits(last) and re.search(rb"\b0\d", last))


def chosen_tensor(
    source: Source,
    blocks: Iterable[Block],
    options: ReadOptions,
    begun_on: int = 0,
    titles: Sequence[bytes] = (),
) -> Tensor:
    """The tensor that the options choose, with a note of all that was left out in its `doubts`.

    `begun_on` is the number of the first line, if the lines before it were read as plain numbers,
    below `titles`.
    """
    store = source.cleanup.enter_context(tempfile.SpooledTemporaryFile(_KEPT_IN_MEMORY))  # noqa: SIM115
    splitter = Splitter(store, comments_are_headings=options.member is not None)
    if begun_on:
        splitter.begin(begun_on, titles)
    match, is_picked = options.match, options.match is not None or options.columns is not None
    if options.member is None and is_picked:
        tensor = _picked(source, splitter.cleaned(blocks), Tensor(store, 0, 0, 1), match, options)
    else:
        if match is not None:
            splitter.take_apart = picking.taking_matches(match)
        tensors = _as_text(source, splitter, splitter.split(blocks))
        tensor = (
            _only(source, splitter, tensors)
            if options.member is None
            else _named(source, tensors, options.member)
        )
        splitter.settle_radix(tensor)
        if options.columns is not None and not tensor.fault:
            if tensor.word_size:
                raise source.error(Message("a dump of memory has no columns; leave out ", Hint("columns")))
            end = store.seek(0, io.SEEK_END)
            rows = Tensor(store, end, end, tensor.line, dropped=tensor.dropped, crash=tensor.crash)
            tensor = _picked(source, map(Block.text, tensor.blocks()), rows, None, options)
    dropped = [*splitter.dropped, *tensor.dropped]
    if splitter.text_lines and options.member is None:
        more = f" and {splitter.text_lines - 1} more" if splitter.text_lines > 1 else ""
        dropped.append(f"the line {shown(splitter.first_text[0])}{more}")
    if dropped:
        label = f" ({shown(tensor.label)})" if tensor.label else ""
        what = ", ".join(name + label * name.endswith("labels") for name in dropped)
        tensor.doubts.insert(0, Message(f"read as a log, and skipped {what}"))
    return tensor


def _picked(
    source: Source, texts: Iterable[bytes], tensor: Tensor, match: str | None, options: ReadOptions
) -> Tensor:
    columns = None if options.columns is None else picking.Columns(options.columns, tensor, options.decimal)
    if not picking.pick(texts, tensor, match, columns) and not tensor.fault:
        hints = [Hint(name) for name in ("match", "columns") if getattr(options, name) is not None]
        raise source.error(
            Message(hints[0], *((" with ", hints[1]) if hints[1:] else ()), " finds no numbers in it")
        )
    return tensor


def _as_text(source: Source, splitter: Splitter, tensors: Iterator[Tensor]) -> Iterator[Tensor]:
    yield from tensors
    if splitter.binary_excess > 0:
        raise source.error(Message("these bytes are not text; for raw elements give ", format_hint("raw")))


def _shown_heading(tensor: Tensor) -> str:
    return tensor.heading() and shown(tensor.heading().encode())


class _Listing:
    """The first few of many tensors, for a message."""

    def __init__(self) -> None:
        self.tensors: list[tuple[int, Tensor]] = []
        self.count = 0

    def add(self, tensor: Tensor) -> None:
        self.count += 1
        if self.count <= _MOST_LISTED:
            self.tensors.append((self.count, tensor))

    def error(self, source: Source, cause: str, name: str = "", line: int | None = None) -> FileFormatError:
        rows = [
            f"\n  ::{name}#{place}  {_shown_heading(tensor) or 'no heading'}, values from line {tensor.line}"
            for place, tensor in self.tensors
        ]
        more = f"\n  and {self.count - _MOST_LISTED} more" if self.count > _MOST_LISTED else ""
        return source.error(Message(cause, PICK, ":" * bool(rows), *rows, more), line)


def _only(source: Source, splitter: Splitter, tensors: Iterable[Tensor]) -> Tensor:
    """A log's only tensor. Lines such as `heap: 1024` do not count, unless there is nothing else."""
    lists, scalars, labels = _Listing(), _Listing(), set[bytes]()
    for tensor in tensors:
        if tensor.is_scalar and (tensor.label or tensor.tag) not in labels:
            scalars.add(tensor)
            splitter.first_text = (
                splitter.first_text if splitter.text_lines else (tensor.label or tensor.tag, tensor.line)
            )
            splitter.text_lines += 1
        else:
            lists.add(tensor)
            labels.update([tensor.label or tensor.tag] if lists.count == 1 else [])
    found = lists if lists.count else scalars
    if found.count == 1:
        tensor = found.tensors[0][1]
        splitter.text_lines -= found is scalars
        # A value with the tensor's own label belongs to it, though something came between them.
        for _, scalar in scalars.tensors if found is lists else []:
            if scalar.label and scalar.label == tensor.label:
                tensor.refuse(
                    scalar.line, f"this {shown(scalar.label)} is parted from the others by text", PICK
                )
        return tensor
    if not found.count:
        only = f", only the title or text {shown(splitter.first_text[0])}" if splitter.text_lines else ""
        raise source.error(
            Message(f"it holds no numbers{only}" if only else "it is empty: it holds no numbers", PICK)
        )
    first, second = found.tensors[0][1], found.tensors[1][1]
    if first.fault and first.is_plain:
        raise source.error(*first.fault)
    starts = f"{_shown_heading(second) or 'here'} starts"
    if second.lone_word and second.is_plain:
        starts = f"{shown(second.lone_word)} is not a number; if it is a heading, it starts"
    cause = f"{starts} the second of {found.count} tensors; choose one with FILE::NAME or FILE::#2"
    raise found.error(source, cause, line=second.heading_line)


def _named(source: Source, tensors: Iterable[Tensor], member: str) -> Tensor:
    """The tensor whose heading has the words `member`. After them, `#2` chooses the second such tensor."""
    numbered = re.fullmatch(r"(.*?) *#([1-9]\d{0,17})", member)
    name, place = (numbered[1], int(numbered[2])) if numbered else (member, 0)
    pattern, literally = _words_pattern(name), _words_pattern(member)
    everything, best, best_rank = _Listing(), _Listing(), 0
    chosen: Tensor | None = None
    for tensor in tensors:
        if not tensor.is_scalar:
            everything.add(tensor)
        rank = _rank(tensor, pattern) if name else int(not tensor.is_scalar)
        is_literal = bool(place and name) and _rank(tensor, literally) > 0  # the heading itself has `#2`
        rank += 100 * is_literal
        if rank > best_rank:
            best, best_rank, chosen = _Listing(), rank, None
        if rank and rank == best_rank:
            best.add(tensor)
            chosen = tensor if best.count == (1 if is_literal else place or 1) else chosen
    if not best.count:
        raise everything.error(source, f"no tensor has {name!r} in its heading")
    if best.count > 1 and (not place or best_rank > 100):
        raise best.error(source, f"{best.count} tensors have this heading; choose one by its number", member)
    if chosen is None:
        raise best.error(source, f"there are only {best.count} such tensors", name)
    return chosen


def _words_pattern(name: str) -> re.Pattern[str]:
    """Matches whole words, so that `layer 1` is not found in `layer 12`."""
    words = r"\s+".join(map(re.escape, name.strip().rstrip(":").split()))
    return re.compile(rf"(?i)(?<![^\W_])(?<!\d\.){words}(?![^\W_]|\.\d)")


def _rank(tensor: Tensor, pattern: re.Pattern[str]) -> int:
    """How well a name fits; 0 if not at all. A whole heading beats a part, and a near line a far one."""
    lines = [
        text.decode(errors="replace").strip(" :=-*")
        for text in (tensor.label, *reversed(tensor.above), tensor.tag)
    ]
    near = [*lines[:2], tensor.heading()]
    if any(map(pattern.fullmatch, near)):
        rank = 3
    else:
        rank = 2 if any(map(pattern.search, near)) else int(any(map(pattern.search, lines)))
    return rank and rank + 3 * (not tensor.is_scalar)
