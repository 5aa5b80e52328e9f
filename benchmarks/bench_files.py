"""Reading and writing text, beside Polars; C arrays beside text; logs; and the first call.

`python -m benchmarks.bench_files` prints the speed and memory of 100 MB logs, and the time on a cold cache.
"""

import os
import subprocess
import sys
import tempfile
import time
import warnings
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
# A line's form, how many values it has, and the options that read it.
LOGS = {
    "ESP-IDF in colour": ("\x1b[0;32mI ({n}) net: {row}\x1b[0m\r\n", 16, {}),
    "Arduino timestamps": ("09:12:03.{milliseconds:03} -> {row}\r\n", 1, {}),
    "Zephyr, with indices": ("[00:00:01.{milliseconds:03},000] <inf> app: out[{n}] = {row}\n", 1, {}),
    "two indices": ("out[{thousands}][{milliseconds}] = {row}\n", 1, {}),
    "gdb's x/": ("{address:#x} <buffer+{offset}>:\t{row}\n", 8, {}),
    "--match": ("sample {n} out=[{row}] (41 ms)\n", 8, {"match": r"out=\[(.*?)\]"}),
    "--columns": ("{n} {row}\n", 8, {"columns": "1-3"}),
}


def _values(size: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(size, np.float32)


def _write_text(path: Path, style: str, size: int) -> Path:
    lines = "".join(f"{style}\n" % value for value in _values(SIZES[0]).tolist()).splitlines(keepends=True)
    repeats, rest = divmod(size, len(lines))
    path.write_text("".join(lines) * repeats + "".join(lines[:rest]))
    return path


def _codes(size: int) -> np.ndarray:
    return np.random.default_rng(0).integers(-128, 128, size, np.int8)


def _write_log(path: Path, form: str, size: int) -> Path:
    line, count, _ = LOGS[form]
    rows = [" ".join(map(str, row)) for row in _codes(1000 * count).reshape(1000, count).tolist()]
    with path.open("w", newline="") as file:
        thousands = 0
        while file.tell() < size:
            for place, row in enumerate(rows):
                n = 1000 * thousands + place
                places = {"thousands": thousands, "milliseconds": place, "address": 0x20000000 + 8 * n}
                file.write(line.format(n=n, row=row, offset=8 * n, **places))
            thousands += 1
    return path


def _read_log(path: Path, form: str) -> None:
    with warnings.catch_warnings(action="ignore"), files.open_reader(path, **LOGS[form][2]) as reader:
        for _ in reader.chunks("int8"):
            pass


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


class ReadLog(_InFolder):
    params = (tuple(LOGS),)
    param_names = ("form",)

    def setup(self, form: str) -> None:
        super().setup()
        _read_log(_write_log(self.path, form, 4 << 20), form)

    def time_chunks(self, form: str) -> None:
        _read_log(self.path, form)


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

        header = Path(folder, "ours.h")
        for values in _codes(SIZES[1]), _values(SIZES[1]):
            qk.save(ours, values)
            qk.save(header, values)
            peer = Peer("the same as text", partial(qk.load, ours, values.dtype), floor=0.4)
            yield Race(f"read a C array of {values.dtype}", values.size, partial(qk.load, header), [peer])


def _first_convert(path: Path) -> float:
    """The seconds that `convert` takes with no kernel compiled yet."""
    command = ["convert", path, "--to", "int8", "--scale", "0.05", "-o", path.with_suffix(".bin")]
    with tempfile.TemporaryDirectory() as cache:
        start, environment = time.perf_counter(), os.environ | {"QUANTKIT_CACHE_DIR": cache}
        subprocess.run([sys.executable, "-m", "quantkit", *command], env=environment, check=True)
        return time.perf_counter() - start


def main() -> None:
    import resource

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tensor.txt")
        print(f"first convert of text: {_first_convert(_write_text(path, '%f', SIZES[0])):.2f} s")
        for form in sys.argv[1:] or LOGS:
            _read_log(_write_log(path, form, 1 << 20), form)
            size, start = _write_log(path, form, 100_000_000).stat().st_size, time.perf_counter()
            _read_log(path, form)
            speed, peak = (
                size / (time.perf_counter() - start),
                resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
            )
            print(f"{form}: {speed / 1e6:.0f} MB/s; the process has had {peak >> 10} MB resident at most")


if __name__ == "__main__":
    main()
