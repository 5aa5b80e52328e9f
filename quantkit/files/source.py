"""Bytes on their way in, from a file, a pipe or a gzip stream, and their decoding as text."""

import io
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from quantkit.errors import FileFormatError, Hint, Message
from quantkit.files.names import FilePath, is_compressed, is_stream, plain_name, split_member
from quantkit.files.signatures import identify
from quantkit.files.text.tokens import CodeError

_HEAD_BYTES = 1 << 16
_MOST_SMALL_FILE = 1 << 26
# Unicode, and the code pages in which Windows most often saves. Each further one makes short lists less sure.
_ENCODINGS = "utf-8 utf-8-sig utf-16 utf-16-le utf-32 cp1252 cp1251 gb18030 big5 cp932 cp949"


def format_hint(name: str) -> Hint:
    """The argument that reads a file in the format `name`, whatever its extension."""
    return Hint("format", name, "--in-format")


class SizeError(FileFormatError):
    """A file that does not fill its shape. It has `count` elements, and if they are raw, `size` bytes."""

    count: float
    size: int | None


class Source(io.RawIOBase):
    """A stream whose first bytes, `head`, can be looked at without being used up."""

    def __init__(self, path: FilePath, stack: ExitStack) -> None:
        self.path, member = split_member(path)
        self.name = "standard input" if self.path == "-" else self.path
        self.name += "" if member is None else f"::{member}"
        self.cleanup = stack
        self._file: Any = (
            sys.stdin.buffer if self.path == "-" else stack.enter_context(Path(self.path).open("rb"))  # noqa: SIM115
        )
        self._stream: Any = self._file
        self._file_size = _remaining_size(self._file)
        self._damage: tuple[type[Exception], ...] = ()
        self._packing = ""
        self.size = self._file_size  # of the content, if known
        if is_compressed(path):
            import gzip
            import zlib

            stream = stack.enter_context(gzip.GzipFile(fileobj=self._file))
            self.unpack(stream, None, "gzip", (EOFError, gzip.BadGzipFile, zlib.error))
        else:
            self._read_head()

    def unpack(
        self, stream: Any, size: int | None, packing: str, damage: tuple[type[Exception], ...]
    ) -> None:
        """From now on read `stream`, which unpacks this file, and raises `damage` if it cannot."""
        self._stream, self.size, self._packing, self._damage = stream, size, packing, damage
        self._read_head()

    def as_file(self) -> str:
        """A path to the content, for a library that opens files itself. A pipe or gzip is copied first."""
        if self.size is not None and not is_stream(self.path):
            return self.path
        import shutil
        import tempfile

        copy = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory()), plain_name(self.path))
        with copy.open("wb") as file:
            shutil.copyfileobj(self, file)
        return str(copy)

    def _read_head(self) -> None:
        self.head, self._position = b"", 0
        self.head = self.read(_HEAD_BYTES)
        self._position = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        """Fill `buffer`. Less is read only at the end."""
        view = memoryview(buffer).cast("B")
        start = self.head[self._position : self._position + len(view)]
        count = len(start)
        view[:count] = start
        # A terminal would wait for a second Ctrl-D if it were read again after its end.
        if count < len(view) and not 0 < len(self.head) < _HEAD_BYTES:
            try:
                count += self._stream.readinto(view[count:])
            except self._damage as error:
                raise self.error(f"cannot be unpacked as {self._packing}: {error}") from None
        self._position += count
        return count

    def progress(self) -> float | None:
        """The share that has been read, from 0 to 1, if the size is known."""
        if self.size:
            return min(1, self._position / self.size)
        return self._file.tell() / self._file_size if self._file_size else None

    def error(self, cause: str | Exception, line: int | None = None) -> FileFormatError:
        """An error that names this file. A `cause` with hints is given as a `Message`."""
        kind = CodeError if isinstance(cause, CodeError) else FileFormatError
        return kind(f"{self.name}{'' if line is None else f', line {line}'}: ", cause)

    def size_error(self, cause: str | Message, count: float, size: int | None = None) -> SizeError:
        error = SizeError(f"{self.name}: ", cause)
        error.count, error.size = count, size
        return error

    def refuse_container(self) -> None:
        """For a reader of bare elements or of text, which would take a known format's header for values."""
        if (found := identify(self.head, self.size)) is None:
            return
        if found.format is None:
            raise self.error(f"this is {found.description}")
        way_out = (
            "name its weights as FILE::NAME, with " if found.format == "model" else "rename it, or give "
        )
        raise self.error(Message(f"this is {found.description}; {way_out}", format_hint(found.format)))


def _remaining_size(file: Any) -> int | None:
    try:
        status = os.fstat(file.fileno())
    except io.UnsupportedOperation:
        return None
    # The files of /proc and /sys claim to be empty.
    return status.st_size - file.tell() if stat.S_ISREG(status.st_mode) and status.st_size else None


@contextmanager
def open_source(path: FilePath) -> Iterator[Source]:
    with ExitStack() as stack:
        yield Source(path, stack)


def is_wide(source: Source) -> bool:
    """Whether digits may take several bytes here, as in UTF-16. In any other encoding they are ASCII."""
    return b"\0" in source.head


def text_stream(source: Source, newline: str | None) -> io.TextIOWrapper:
    """A file of numbers as text. Only its ASCII matters, so telling UTF-8, -16 and -32 apart is enough."""
    from json import detect_encoding

    if not source.head.isascii() or is_wide(source):
        source.refuse_container()
    encoding = detect_encoding(source.head)
    # With no byte-order mark, that went by a NUL at the start. Wide digits would have one each.
    if encoding.endswith(("-be", "-le")) and 3 * source.head.count(0) < len(source.head):
        raise source.error(
            Message(
                "a NUL byte is not text; remove those of a serial log with tr -d '\\000', "
                "or for raw elements give ",
                format_hint("raw"),
            ),
            line=1,
        )
    return io.TextIOWrapper(io.BufferedReader(source), encoding, errors="replace", newline=newline)


def _encoding_of(data: bytes) -> str | None:
    from chardet import detect

    return detect(data, max_bytes=len(data), include_encodings=_ENCODINGS.split())["encoding"]


def read_text(path: FilePath) -> str:
    """A small file of names that a user saved, such as labels. Every line end becomes "\\n"."""
    with open_source(path) as source:
        data = io.BufferedReader(source).read(_MOST_SMALL_FILE + 1)
    if len(data) > _MOST_SMALL_FILE:
        raise source.error(f"expected a text file of at most {_MOST_SMALL_FILE >> 20} MiB")
    encoding = "ascii" if data.isascii() and not is_wide(source) else _encoding_of(data)
    if encoding is None:
        raise source.error("this is not text; save it as UTF-8")
    return io.TextIOWrapper(io.BytesIO(data), encoding, errors="replace").read()
