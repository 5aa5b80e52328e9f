"""Output appears whole or not at all, and large files need little memory."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import quantkit as qk
from quantkit import files
from quantkit.files import output

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's devices")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def python(code, *arguments, **options):
    command = [sys.executable, "-c", f"import sys, numpy as np, quantkit as qk\n{code}", *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)


@pytest.fixture(params=["unnamed draft", "named draft"])
def draft(request, monkeypatch):
    if request.param == "named draft":
        monkeypatch.setattr(output, "_open_unnamed", lambda folder: None)


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_error_leaves_the_earlier_file(write, tmp_path, draft, error):
    for path in write("earlier"), tmp_path / "new.txt":
        with pytest.raises(error), files.atomic_output(path) as stream:
            stream.write(b"x" * 100_000)
            raise error
    assert contents(tmp_path) == {"a.txt": b"earlier"}


def test_links_and_permissions_are_kept(write, tmp_path, draft):
    target, link = write("earlier"), tmp_path / "link.txt"
    target.chmod(0o640)
    link.symlink_to(target.name)
    qk.save(link, [1])
    assert (link.is_symlink(), target.stat().st_mode & 0o777) == (True, 0o640)
    assert contents(tmp_path) == {"a.txt": b"1\n", "link.txt": b"1\n"}


def test_the_input_may_be_the_output(tmp_path, draft):
    path, values = tmp_path / "a.bin", np.arange(2_500_000, dtype=np.int32)
    qk.save(path, values)
    with files.open_reader(path) as reader, files.open_writer(path, "int32") as writer:
        for chunk in reader.chunks("int32"):
            writer.write(-chunk)
    np.testing.assert_array_equal(np.fromfile(path, np.int32), -values)


def test_too_few_values_leave_nothing(tmp_path):
    with (
        pytest.raises(ValueError, match="do not fill"),
        files.open_writer(tmp_path / "a.npy", "int8", shape=[3]) as writer,
    ):
        writer.write(np.int8([1]))
    assert not contents(tmp_path)


def test_errors_name_the_output_and_not_its_draft(tmp_path, draft):
    (tmp_path / "folder.bin").mkdir()
    for path in tmp_path / "absent" / "a.bin", tmp_path / "folder.bin":
        with pytest.raises(OSError) as caught:
            qk.save(path, [1.0])
        assert caught.value.filename == str(path)


@on_linux
def test_a_killed_process_leaves_nothing(write, tmp_path):
    code = """from quantkit import files
with files.atomic_output(sys.argv[1]) as stream:
    stream.write(bytes(100_000))
    print(flush=True)
    input()"""
    with python(code, write("earlier"), stdin=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"\n"
        process.kill()
        process.wait()
    assert contents(tmp_path) == {"a.txt": b"earlier"}


@on_linux
def test_running_out_of_room_leaves_the_earlier_file(write, tmp_path):
    code = """import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (3_000_000, 3_000_000))
qk.set_num_threads(3)
qk.save(sys.argv[1], np.zeros(500_000))
qk.save(sys.argv[2], np.zeros(2_000_000))"""
    _, errors = python(code, "/dev/null", write("earlier")).communicate()
    assert errors.decode().endswith(f"File too large: '{tmp_path / 'a.txt'}'\n")
    assert contents(tmp_path) == {"a.txt": b"earlier"}


@on_linux
def test_pipes_and_devices_are_written_directly(tmp_path):
    pipe, received = tmp_path / "pipe", []
    os.mkfifo(pipe)
    thread = threading.Thread(target=lambda: received.extend(qk.load(pipe)))
    thread.start()
    qk.save(pipe, [1, 2])
    thread.join()
    assert (received, pipe.is_fifo()) == ([1, 2], True)
    with pytest.raises(OSError, match=r"No space.*/dev/full"):
        qk.save("/dev/full", [1])


@on_linux
def test_a_redirect_that_appends_is_respected(write):
    path = write("1\n")
    with path.open("ab") as file:
        qk.save(f"/dev/fd/{file.fileno()}", [2])
    assert path.read_text() == "1\n2\n"


@on_linux
def test_a_closed_pipe_is_reported_as_such():
    reading, writing = os.pipe()
    thread = threading.Thread(target=lambda: (os.read(reading, 1), os.close(reading)))
    thread.start()
    with pytest.raises(BrokenPipeError):
        qk.save(f"/dev/fd/{writing}", np.zeros(1_000_000))
    thread.join()
    os.close(writing)


@on_linux
@pytest.mark.parametrize("separator", ["\n", ", "])
def test_memory_does_not_grow_with_the_text(write, separator):
    qk.load(write("1"))  # so that compiling is not what is measured
    code = """from quantkit import files
with files.open_reader("-") as reader:
    print(sum(chunk.size for chunk in reader.chunks()))
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])"""
    with python(code, stdin=subprocess.PIPE) as process:
        for _ in range(250):
            process.stdin.write(f"-0.30000001192092896{separator}".encode() * 50_000)
        count, kilobytes = map(int, process.communicate()[0].split())
    assert count == 250 * 50_000
    assert kilobytes < 200_000  # the text is over 250 MB


def test_plain_text_to_raw_imports_little(write, tmp_path):
    path = write("0.123456\n" * 150_528)
    qk.load(path)
    code = "qk.save(sys.argv[2], qk.load(sys.argv[1])); print(*sys.modules)"
    modules = python(code, path, tmp_path / "a.bin").communicate()[0].decode().split()
    assert (tmp_path / "a.bin").stat().st_size == 4 * 150_528
    assert not {"numba", "chardet", "concurrent.futures", "ml_dtypes", "gzip"} & set(modules)
