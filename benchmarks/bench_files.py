"""Reading and writing text, beside Polars."""

import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import quantkit as qk
from quantkit import files

from .race import Peer, Race

SIZES = 150_528, 1 << 22
# As boards, Acuity and numpy.savetxt write them.
STYLES = "%f", "%r", "%.18e"


def _values(size: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(size, np.float32)


def _write_text(path: Path, style: str, size: int) -> Path:
    lines = "".join(f"{style}\n" % value for value in _values(SIZES[0]).tolist()).splitlines(keepends=True)
    repeats, rest = divmod(size, len(lines))
    path.write_text("".join(lines) * repeats + "".join(lines[:rest]))
    return path


class _InFolder:
    def setup(self, *_: object) -> None:
        self.folder = tempfile.TemporaryDirectory()
        self.path = Path(self.folder.name, "tensor.txt")

    def teardown(self, *_: object) -> None:
        self.folder.cleanup()


class ReadText(_InFolder):
    params = STYLES, SIZES
    param_names = "style", "size"

    def setup(self, style: str, size: int) -> None:
        super().setup()
        qk.load(_write_text(self.path, style, size))

    def time_load(self, *_: object) -> None:
        qk.load(self.path)

    def time_chunks(self, *_: object) -> None:
        with files.open_reader(self.path) as reader:
            for _ in reader.chunks():
                pass


class WriteText(_InFolder):
    params = files.FLOAT_FORMATS, SIZES
    param_names = "float_format", "size"

    def setup(self, float_format: str, size: int) -> None:
        super().setup()
        self.values = _values(size)
        self.time_save(float_format)

    def time_save(self, float_format: str, *_: object) -> None:
        qk.save(self.path, self.values, float_format=float_format)


def races() -> Iterator[Race]:
    # Polars fixes its thread count as it is imported; POLARS_MAX_THREADS chooses another for both sides.
    os.environ.setdefault("POLARS_MAX_THREADS", "1")
    import polars

    threads = polars.thread_pool_size()

    def read_csv(path: Path) -> np.ndarray:
        return polars.read_csv(path, has_header=False, schema={"x": polars.Float32})["x"]

    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "ours.txt"), Path(folder, "theirs.txt")

        def same_files(*_: object) -> bool:
            return ours.read_bytes() == theirs.read_bytes()

        def afresh(path: Path, write: partial[None]) -> None:
            path.unlink(missing_ok=True)  # over an earlier file, ext4 would start a flush to the disk
            write(path)

        for size in SIZES:
            for style in STYLES:
                path = _write_text(ours, style, size)
                peer = Peer("Polars", partial(read_csv, path), floor=2)
                yield Race(f"parse `{style}` text", size, partial(qk.load, path), [peer], threads)
            values = _values(size)
            save = partial(qk.save, data=values, float_format="fixed")
            write_csv = partial(
                polars.DataFrame({"x": values}).write_csv, include_header=False, float_precision=6
            )
            peer = Peer("Polars", partial(afresh, theirs, write_csv), floor=6, agrees=same_files)
            yield Race("write `%f` text", size, partial(afresh, ours, save), [peer], threads)
