"""Output that appears whole or not at all."""

import errno
import io
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from quantkit.files.names import FilePath, as_text, is_stream


@contextmanager
def atomic_output(path: FilePath) -> Iterator[BinaryIO]:
    """A binary stream that replaces `path` when the block ends well, and otherwise leaves no trace.

    So `path` may be a file that is still being read. A symbolic link is followed, and an earlier file's
    permissions are kept. "-", pipes and devices are written directly; a closed pipe raises
    `BrokenPipeError`. An `OSError` from a named output has `path` as its `filename`.
    """
    name = as_text(path)
    if name == "-":
        sys.stdout.flush()
        if isinstance(sys.stdout.buffer, io.RawIOBase):  # under `python -u`, where writes may fall short
            with _buffered(os.dup(sys.stdout.fileno()), "standard output") as stream:
                yield stream
        else:
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
    elif is_stream(name):
        # Appending respects a shell's >> behind /dev/stdout.
        flags = os.O_WRONLY | getattr(os, "O_BINARY", 0) | (os.O_APPEND if Path(name).is_file() else 0)
        with _buffered(os.open(name, flags), name) as stream:
            yield stream
    else:
        with _replacement(name) as stream:
            yield stream


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, name) from None


class _NamedFile(io.FileIO):
    def write(self, data: Any) -> int:
        with _blaming(str(self.name)):
            return super().write(data)


@contextmanager
def _buffered(descriptor: int, name: str) -> Iterator[BinaryIO]:
    with _NamedFile(descriptor, "w") as file:
        file.name = name
        stream = io.BufferedWriter(file)
        yield stream
        stream.flush()  # after an error, what is still buffered is dropped


def _open_unnamed(folder: Path) -> int | None:
    """A file that has no name until it is given one, so that not even SIGKILL leaves a draft behind."""
    if hasattr(os, "O_TMPFILE") and Path("/proc/self/fd").is_dir():
        with suppress(OSError):  # not every file system has them
            return os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666)
    return None


def _give_name(descriptor: int, path: Path) -> None:
    descriptors = os.open("/proc/self/fd", os.O_RDONLY)
    try:
        os.link(str(descriptor), path, src_dir_fd=descriptors, follow_symlinks=True)
    finally:
        os.close(descriptors)


def _earlier_status(target: Path) -> os.stat_result | None:
    try:
        status = target.stat()
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(status.st_mode):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    if not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    return status


@contextmanager
def _replacement(name: str) -> Iterator[BinaryIO]:
    target = Path(os.path.realpath(name))
    draft = target.parent / f".quantkit-{os.urandom(8).hex()}.part"
    try:
        with _blaming(name):
            earlier = _earlier_status(target)
            descriptor = unnamed = _open_unnamed(target.parent)
            if descriptor is None:
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
                descriptor = os.open(draft, flags, 0o666)
        with _buffered(descriptor, name) as stream:
            if earlier and hasattr(os, "fchown"):
                with suppress(OSError):
                    os.fchmod(descriptor, earlier.st_mode & 0o777)
                    os.fchown(descriptor, earlier.st_uid, earlier.st_gid)
            yield stream
            stream.flush()
            if unnamed is not None:
                with _blaming(name):
                    _give_name(descriptor, draft)
        with _blaming(name):
            draft.replace(target)
    finally:
        with suppress(OSError):
            draft.unlink()
