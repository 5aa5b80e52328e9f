"""Whole commands in a new process, with warm caches. `python -m benchmarks.bench_commands` tries 1 GB."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import quantkit as qk

from .race import Peer, Race
from .workloads import IMAGE, reals

MANY = 20_000_000
_ENCODING = ("--scale", "0.03125", "--zero-point", "128")
_NUMPY_SCRIPT = """
import sys
import numpy as np
x = np.loadtxt(sys.argv[1], dtype=np.float32)
np.clip(np.rint(x / np.float32(0.03125)) + 128, 0, 255).astype(np.uint8).tofile(sys.argv[2])
"""
_REPORTING_MEMORY = """
import atexit, pathlib, quantkit.cli
atexit.register(lambda: pathlib.Path("status").write_text(pathlib.Path("/proc/self/status").read_text()))
quantkit.cli.main()
"""


class Workspace:
    """A temporary folder with `count` values as text."""

    def __init__(self, count: int) -> None:
        self._temporary = tempfile.TemporaryDirectory()
        self.folder = Path(self._temporary.name)
        qk.save(self.folder / "part.txt", reals(min(count, 1_000_000)), float_format="fixed")
        part = (self.folder / "part.txt").read_bytes()
        with (self.folder / "in.txt").open("wb") as text:
            text.writelines([part] * max(count // 1_000_000, 1))
        # Both sides keep bytecode, as installed packages have it.
        self._environment = {**os.environ, "PYTHONPYCACHEPREFIX": str(self.folder / "bytecode")}
        self._environment.pop("PYTHONDONTWRITEBYTECODE", None)

    def python(self, *arguments: str) -> None:
        line = [sys.executable, *arguments]
        subprocess.run(line, cwd=self.folder, env=self._environment, check=True, capture_output=True)

    def convert(self, launcher: tuple[str, ...] = ("-m", "quantkit")) -> Path:
        # ONNX's rounding is that of `rint`, so the results can be compared.
        options = "--to", "uint8", *_ENCODING, "--runtime", "onnx", "-o", "ours.bin"
        self.python(*launcher, "convert", "in.txt", *options)
        return self.folder / "ours.bin"

    def convert_with_numpy(self) -> Path:
        self.python("-c", _NUMPY_SCRIPT, "in.txt", "theirs.bin")
        return self.folder / "theirs.bin"

    def report(self, launcher: tuple[str, ...]) -> None:
        """Statistics and the top 5 of the text file's own bytes, which are as good as any codes."""
        options = "--in-format", "raw", "--dtype", "uint8", *_ENCODING, "--stats", "--top", "5"
        self.python(*launcher, "dump", "in.txt", *options)

    def peak_megabytes(self, command: Callable[[tuple[str, ...]], object]) -> float:
        """The most that a command holds resident. The process reads its own figure, which Linux keeps."""
        command(("-m", "quantkit"))  # compiling would count too
        command(("-c", _REPORTING_MEMORY))
        return int((self.folder / "status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    def close(self) -> None:
        self._temporary.cleanup()


class Convert:
    params = IMAGE, 2_000_000
    param_names = ("values",)

    def setup(self, count: int) -> None:
        self.workspace = Workspace(count)
        self.workspace.convert()

    def teardown(self, count: int) -> None:
        self.workspace.close()

    def time_convert(self, count: int) -> None:
        self.workspace.convert()

    def time_dump_top(self, count: int) -> None:
        self.workspace.python(
            "-m", "quantkit", "dump", "ours.bin", "--dtype", "uint8", *_ENCODING, "--top", "5"
        )

    def track_peak_memory(self, count: int) -> float:
        return self.workspace.peak_megabytes(self.workspace.convert)

    def track_dump_stats_peak_memory(self, count: int) -> float:
        return self.workspace.peak_megabytes(self.workspace.report)

    track_peak_memory.unit = track_dump_stats_peak_memory.unit = "MB"


def _same_bytes(ours: Path, theirs: Path) -> bool:
    return np.array_equal(np.fromfile(ours, np.uint8), np.fromfile(theirs, np.uint8))


def races() -> Iterator[Race]:
    for count, floor in (IMAGE, 0.9), (MANY, 8.0):
        workspace = Workspace(count)
        script = Peer("a NumPy script", workspace.convert_with_numpy, floor, _same_bytes)
        # The command uses every core, as it does for its users; `loadtxt` can use only one.
        yield Race("whole convert command", count, workspace.convert, [script], threads=os.cpu_count() or 1)
        workspace.close()


def main() -> None:
    print("| Text | Seconds | Peak resident | The same for dump --stats --top 5 |\n|--:|--:|--:|--:|")
    for count in 11_000_000, 110_000_000:
        workspace = Workspace(count)
        workspace.convert()
        start = time.perf_counter()
        workspace.convert()
        seconds, size = time.perf_counter() - start, (workspace.folder / "in.txt").stat().st_size
        peaks = [workspace.peak_megabytes(command) for command in (workspace.convert, workspace.report)]
        print(f"| {size / 1e6:.0f} MB | {seconds:.2f} | {peaks[0]:.0f} MB | {peaks[1]:.0f} MB |")
        workspace.close()


if __name__ == "__main__":
    main()
