"""The command as a process: how it starts, and how it ends when its surroundings fail."""

import os
import re
import select
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import quantkit
from quantkit import cli as cli_package
from quantkit.files.reader import CHUNK_ELEMENTS

QUANTKIT = [sys.executable, "-m", "quantkit"]
QUANTIZE = ["--to", "uint8", "--scale", "0.5", "--zero-point", "3"]
FROM_A_PIPE = [*QUANTKIT, "convert", "-", "--in-format", "raw", "--from", "uint8", "--to", "uint8"]
COMMANDS = sorted(path.stem for path in Path(cli_package.__file__).parent.glob("commands/[a-z]*.py"))
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's devices and unnamed files")


@pytest.fixture(autouse=True)
def files(shell):
    Path("in.txt").write_text("0.25\n0.75\n")
    Path("out.bin").write_bytes(b"earlier")


def assert_nothing_changed():
    assert sorted(path.name for path in Path().iterdir()) == ["in.txt", "out.bin"]
    assert (Path("in.txt").read_text(), Path("out.bin").read_bytes()) == ("0.25\n0.75\n", b"earlier")


def test_version(shell):
    assert shell.run("--version").out == f"quantkit {quantkit.__version__}\n"


@pytest.mark.parametrize("name", ["", *COMMANDS])
def test_help_has_examples_whose_flags_exist(shell, name):
    text, _, examples = shell.run(f"{name} --help").out.partition("\nExamples:\n")
    assert examples.startswith(f"  quantkit {name}")
    if "\nCommands:" not in text:
        assert set(re.findall(r" (--?[a-z][\w-]*)", examples)) <= set(re.findall(r"--?[a-z][\w-]*", text))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("convrt", "No such command.*\nSee 'quantkit --help'"),
        ("convert", "Missing argument.*\nSee 'quantkit convert --help'"),
        ("convert in.txt --scal 1", "--scale"),
        ("convert in.txt --to", "requires an argument"),
        ("convert in.txt --to int8 --fixed-point two", "--fixed-point"),
        ("dump in.txt out.bin", "extra argument"),
        ("dump '\x1b[2J.txt'", r"\\x1b\[2J.txt: No such file"),
    ],
)
def test_usage_errors(shell, line, message):
    shell.refuses(line, message)


@pytest.mark.parametrize(
    ("failure", "status", "message"),
    [(MemoryError(), 2, "error: out of memory\n"), (KeyError("x"), 2, "error: unexpected KeyError: 'x'\n")],
)
def test_no_failure_prints_a_traceback(cli, monkeypatch, failure, status, message):
    def fail(*_, **__):
        raise failure

    monkeypatch.setattr("quantkit.files.conversion.quantize", fail)
    result = cli("convert", "in.txt", *QUANTIZE, "-o", "out.bin")
    assert result.status == status
    assert result.err.startswith(message)
    assert_nothing_changed()


def test_a_warm_convert_loads_nothing_heavy(shell):
    shell.run(f"convert in.txt {' '.join(QUANTIZE)}")
    line = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "quantkit",
        "convert",
        "-",
        *QUANTIZE,
        "--out-format",
        "raw",
    ]
    result = subprocess.run(line, input=b"0.25\n0.75\n", capture_output=True, check=True)
    assert result.stdout == bytes([4, 5])
    packages = set(re.findall(r"\| +(\w+)", result.stderr.decode()))
    assert "numpy" in packages
    assert not packages & {"numba", "typer", "pydantic", "rich", "yaml", "chardet", "ml_dtypes", "PIL"}


@linux_only
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGKILL", -9)])
def test_killed_while_writing(name, status):
    def allow_ctrl_c():  # which a shell's background jobs ignore
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    line = [*FROM_A_PIPE, "-o", "out.bin"]
    with subprocess.Popen(
        line, stdin=subprocess.PIPE, stderr=subprocess.PIPE, preexec_fn=allow_ctrl_c
    ) as process:
        process.stdin.write(bytes(5 * CHUNK_ELEMENTS))
        process.stdin.flush()
        written = int(re.search(r"wchar: (\d+)", Path(f"/proc/{process.pid}/io").read_text())[1])
        assert written >= 2 * CHUNK_ELEMENTS
        process.send_signal(getattr(signal, name))
        assert (process.communicate()[1], process.returncode) == (b"", status)
    assert_nothing_changed()


@linux_only
def test_the_file_cannot_grow():
    import resource

    def limit():  # the same failure as a full disk, which only root could make
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    line = [*FROM_A_PIPE, "-o", "out.bin"]
    result = subprocess.run(line, input=bytes(1 << 16), capture_output=True, preexec_fn=limit)
    assert (result.returncode, result.stderr) == (2, b"error: out.bin: File too large\n")
    assert_nothing_changed()


@linux_only
@pytest.mark.parametrize("buffered", [True, False])
@pytest.mark.parametrize("line", ["convert in.txt --to float32", "dump in.txt --top 1"])
def test_standard_output_is_full(monkeypatch, line, buffered):
    monkeypatch.setenv("PYTHONUNBUFFERED", "" if buffered else "1")
    with Path("/dev/full").open("wb") as full:
        result = subprocess.run([*QUANTKIT, *line.split()], stdout=full, stderr=subprocess.PIPE)
    assert result.returncode == 2
    assert re.fullmatch(rb"error: standard output: No space left on device\n", result.stderr)


@pytest.mark.parametrize("line", ["convert in.txt --to float32", "dump in.txt --top 1", "--help"])
def test_a_closed_pipe_ends_it_quietly(monkeypatch, line):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    reading, writing = os.pipe()
    os.close(reading)
    result = subprocess.run([*QUANTKIT, *line.split()], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (result.returncode, result.stderr) == (0, b"")


def test_the_input_is_never_the_output(shell):
    Path("soft.txt").symlink_to("in.txt")
    Path("hard.txt").hardlink_to("in.txt")
    for name in "in.txt", "soft.txt", "hard.txt":
        shell.refuses(f"convert in.txt {' '.join(QUANTIZE)} -o {name}", "both an input and the output")
    Path("soft.txt").unlink()
    Path("hard.txt").unlink()
    with Path("in.txt").open("ab") as appended, Path("in.txt").open("rb") as redirected:
        result = subprocess.run([*QUANTKIT, "convert", "-", *QUANTIZE], stdin=redirected, stdout=appended)
    assert result.returncode == 2
    assert_nothing_changed()


@linux_only
def test_progress_shows_on_a_terminal_and_is_erased(shell, monkeypatch):
    np.zeros(2 * CHUNK_ELEMENTS, np.uint8).tofile("long.bin")
    line = "convert long.bin --from uint8 --to uint8 -o out.bin"
    monkeypatch.setattr("quantkit.cli._console._PROGRESS_DELAY", 0)
    monkeypatch.setenv("TERM", "xterm")
    assert shell.run(line).err == ""
    screen, terminal = os.openpty()
    with open(terminal, "w") as stream, monkeypatch.context() as patch:  # noqa: PTH123
        patch.setattr(sys, "stderr", stream)
        shell.run(line)
        shown = b""
        while not shown.endswith(b"\r\x1b[K") and select.select([screen], [], [], 5)[0]:
            shown += os.read(screen, 4096)
    os.close(screen)
    assert shown.startswith(b"[############------------]  50% long.bin")
    assert shown.endswith(b"\r\x1b[K")


def test_a_clock_shows_progress_during_one_long_step():
    script = """
import sys
from quantkit.cli._console import progress
with progress("running", 1, clock=True):
    sys.stdin.read()
"""
    reader, terminal = os.openpty()
    command, environment = [sys.executable, "-c", script], {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=terminal, env=environment):
        assert select.select([reader], [], [], 60)[0]
        assert b"0% running, " in os.read(reader, 1000)
    os.close(reader)
    os.close(terminal)
