"""Bytes on their way in, from a file, a pipe or a gzip stream, and their decoding as text."""

import io
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from quantkit.errors import FileFormatError
from quantkit.files.names import FilePath, as_text, is_compressed

HEAD_BYTES = 1 << 16
MAX_SMALL_FILE = 1 << 26
NPY_MAGIC = b"\x93NUMPY"


class Source(io.RawIOBase):
    """A stream whose first bytes, `head`, can be looked at without being used up."""

    def __init__(self, path: FilePath, stack: ExitStack) -> None:
        self.path = as_text(path)
        self.name = "standard input" if self.path == "-" else self.path
        self.cleanup = stack
        self._file: Any = sys.stdin.buffer if self.path == "-" else stack.enter_context(Path(path).open("rb"))  # noqa: SIM115
        self._stream, self._file_size = self._file, _remaining_size(self._file)
        self._damage: tuple[type[Exception], ...] = ()
        self.size = self._file_size  # of the content, if known
        if is_compressed(path):
            import gzip
            import zlib

            self._stream, self.size = stack.enter_context(gzip.GzipFile(fileobj=self._file)), None
            self._damage = EOFError, gzip.BadGzipFile, zlib.error
        self.head, self._position = b"", 0
        self.head = self.read(HEAD_BYTES)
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
        if count < len(view) and not 0 < len(self.head) < HEAD_BYTES:
            try:
                count += self._stream.readinto(view[count:])
            except self._damage as error:
                raise self.error(f"cannot be unpacked as gzip: {error}") from None
        self._position += count
        return count

    def progress(self) -> float | None:
        """The share that has been read, from 0 to 1, if the size is known."""
        if self.size:
            return min(1, self._position / self.size)
        return self._file.tell() / self._file_size if self._file_size else None

    def error(self, cause: str, line: int | None = None) -> FileFormatError:
        return FileFormatError(f"{self.name}{'' if line is None else f', line {line}'}: {cause}")

    def refuse_npy(self) -> None:
        if self.head.startswith(NPY_MAGIC):
            raise self.error("this is a NumPy .npy file; rename it, or give --in-format npy")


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


def is_plain(data: bytes) -> bool:
    """Whether this is ASCII text, which needs no decoding."""
    return data.isascii() and b"\0" not in data


def _encoding_of(data: bytes) -> str | None:
    from charset_normalizer import from_bytes

    match = from_bytes(data).best()
    return match and match.encoding


def text_stream(source: Source) -> io.TextIOWrapper:
    """The source as text, with its line ends as they are. The head decides the encoding."""
    source.refuse_npy()
    sample = source.head
    while len(source.head) == HEAD_BYTES and len(sample) > 4 and not sample[-2:].isascii():
        sample = sample[:-4]  # so that it does not end within a character
    encoding = "utf-8" if is_plain(sample) else _encoding_of(sample)
    if encoding is None:
        raise source.error("this is not text; for raw elements, give --in-format raw")
    return io.TextIOWrapper(_Borrowed(source), encoding, errors="replace", newline="")


class _Borrowed(io.BufferedReader):
    """Leaves its source open."""

    def close(self) -> None:
        pass


def read_text(path: FilePath) -> str:
    """A small file that a user saved, such as labels, in any encoding. Every line end becomes "\\n"."""
    with open_source(path) as source:
        data = io.BufferedReader(source).read(MAX_SMALL_FILE + 1)
        if len(data) > MAX_SMALL_FILE:
            raise source.error(f"expected a text file of at most {MAX_SMALL_FILE >> 20} MiB")
        encoding = "ascii" if is_plain(data) else _encoding_of(data)
        if encoding is None:
            raise source.error("this is not text; save it as UTF-8")
    return io.TextIOWrapper(io.BytesIO(data), encoding).read().removeprefix("\ufeff")
