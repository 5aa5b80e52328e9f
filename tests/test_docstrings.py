"""Runs the example in every docstring, in an empty folder, with `np` and `qk` at hand.

The folder holds a small `model.tflite` for the examples that name it.
"""

import doctest
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import quantkit as qk
from tests.openvx_networks import needs_driver
from tests.random_layers import small_network

ROOT = Path(__file__).parents[1]
MODULES = [
    ".".join(path.relative_to(folder).with_suffix("").parts).removesuffix(".__init__")
    for folder, package in ((ROOT, "quantkit"), (ROOT / "bindings", "quantkit_openvx"))
    for path in sorted((folder / package).rglob("*.py"))
    if ">>> " in path.read_text()
]


def uses_driver(name):
    return name.startswith(("quantkit.npu", "quantkit_openvx"))


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[needs_driver] * uses_driver(name)) for name in MODULES]
)
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    if '"model.tflite"' in Path(import_module(name).__file__).read_text():
        pytest.importorskip("ai_edge_litert")
        Path("model.tflite").write_bytes(small_network())
    options = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    result = doctest.testmod(import_module(name), extraglobs={"np": np, "qk": qk}, optionflags=options)
    assert result.attempted
    assert not result.failed
