import os
import subprocess
import sys

import pytest

SCRIPT = """
import sys, quantkit as qk
print(*qk.quantize([0.25, 0.75, -0.25, -1.25], qk.Affine("uint8", 0.5, 3)), "numba" in sys.modules)
"""
COMPILED, LOADED = "4 5 3 1 True\n", "4 5 3 1 False\n"


def start(cache, stderr=subprocess.PIPE, **variables):
    environment = {**os.environ, "QUANTKIT_CACHE_DIR": str(cache), **variables}
    command = [sys.executable, "-c", SCRIPT]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=stderr, text=True)


def run(cache, **variables):
    out, err = start(cache, **variables).communicate()
    assert not err
    return out


def test_a_kernel_is_compiled_once_and_again_when_damaged(tmp_path):
    assert [run(tmp_path), run(tmp_path)] == [COMPILED, LOADED]
    (kernel,) = (tmp_path / "kernels").iterdir()
    stored = kernel.read_bytes()
    kernel.write_bytes(stored[:500] + bytes(byte ^ 1 for byte in stored[500:510]) + stored[510:])
    assert [run(tmp_path), run(tmp_path)] == [COMPILED, LOADED]
    assert (
        run(tmp_path, NUMBA_CPU_NAME="x86-64" if os.uname().machine == "x86_64" else "cortex-a53") == COMPILED
    )


def test_eight_processes_start_on_a_cold_cache(tmp_path):
    results = [process.communicate() for process in [start(tmp_path) for _ in range(8)]]
    assert sorted(results) == [(LOADED, "")] * 7 + [(COMPILED, "")]
    assert run(tmp_path) == LOADED
    assert len(list((tmp_path / "kernels").iterdir())) == 1


def test_a_cache_that_others_can_write_is_not_used(tmp_path):
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels").chmod(0o777)
    assert run(tmp_path) == COMPILED
    assert not any((tmp_path / "kernels").iterdir())


def test_a_cache_that_cannot_be_made_only_costs_time(tmp_path):
    (tmp_path / "file").touch()
    assert run(tmp_path / "file") == COMPILED


def test_a_terminal_is_told_about_compiling(tmp_path):
    reader, terminal = pytest.importorskip("pty").openpty()
    assert start(tmp_path, stderr=terminal).communicate()[0] == COMPILED
    os.close(terminal)
    assert b"compiling" in os.read(reader, 1000)
    os.close(reader)


def test_a_failed_bounds_check_is_an_exception(tmp_path):
    script = """
import numpy as np, pytest
from quantkit.jit.cache import load_kernel
with pytest.raises(TypeError):
    load_kernel("text.printing.integers")(np.arange(9), np.zeros(9, "u1"))
"""
    environment = {**os.environ, "QUANTKIT_CACHE_DIR": str(tmp_path), "NUMBA_BOUNDSCHECK": "1"}
    assert subprocess.run([sys.executable, "-c", script], env=environment).returncode == 0
