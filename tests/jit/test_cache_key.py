"""Stored machine code must never outlive its source. Each test edits a copy of the package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import quantkit

KERNEL = """
from quantkit.jit.compiler import Kernel
from quantkit.kernels.trial.number import (
    NUMBER,
)

def answer():
    return Kernel(lambda: NUMBER + {offset}, ())
"""
ASK = """
from quantkit.jit.cache import load_kernel
import sys
print(load_kernel("trial.answer")(), "numba" in sys.modules)
"""


@pytest.fixture
def copy(tmp_path):
    shutil.copytree(Path(quantkit.__file__).parent, tmp_path / "quantkit", ignore=lambda *_: ["__pycache__"])
    trial = tmp_path / "quantkit/kernels/trial"
    trial.mkdir()
    (trial / "__init__.py").write_text(KERNEL.format(offset=0))
    (trial / "number.py").write_text("NUMBER = 1")
    return trial


def ask(trial, before=""):
    root = trial.parents[2]
    environment = {**os.environ, "QUANTKIT_CACHE_DIR": str(root / "cache")}
    command = [sys.executable, "-B", "-c", before + ASK]
    return subprocess.check_output(command, cwd=root, env=environment, text=True).strip()


def test_any_edit_or_another_numpy_compiles_again(copy):
    assert [ask(copy), ask(copy)] == ["1 True", "1 False"]
    (copy / "__init__.py").write_text(KERNEL.format(offset=5))
    assert ask(copy) == "6 True"
    (copy / "number.py").write_text("NUMBER = 2")
    assert ask(copy) == "7 True"
    assert ask(copy, "import numpy; numpy.__version__ += '+other'") == "7 True"


@pytest.mark.parametrize(("first", "result"), [("quantkit.kernels.trial", 1), ("quantkit", 2)])
def test_an_upgrade_beneath_a_process_stores_nothing_under_the_wrong_key(copy, first, result):
    number = copy / "number.py"
    assert ask(copy, f"import {first}; open({str(number)!r}, 'w').write('NUMBER = 2')") == f"{result} True"
    assert not any((copy.parents[2] / "cache/kernels").iterdir())
