import json
from pathlib import Path

import numpy as np
import pytest

import quantkit as qk
from tests.comparison.test_replay import MODEL, X, layers_of


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.tflite").write_bytes(MODEL)
    X.tofile("in.bin")


def test_a_folder(cli):
    Path("dumps").mkdir()
    for index, codes in layers_of({2: {"shift": -1}}).items():
        qk.save(f"dumps/L{index:02}{['.bin', '.txt', '.npy'][index % 3]}", codes)
    result = cli("replay", "model.tflite", "dumps", "-i", "in.bin", "--json")
    report = json.loads(result.out)
    assert (result.status, report["passed"], report["runtimes"], report["first_bad"]) == (1, False, [], 2)
    assert report["causes"][0]["kind"] == "multiplier"
    assert [layer["passed"] for layer in report["layers"]] == [True, True, False, True, True]
    pytest.importorskip("matplotlib")
    assert (
        "by operator index" in cli("replay", "model.tflite", "dumps", "-i", "in.bin", "--plot", "a.png").out
    )
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")


def test_one_output_file(cli):
    output = layers_of()[4]
    output.tofile("scores.bin")
    assert "The board is right" in cli("replay", "model.tflite", "scores.bin", "-i", "in.bin").out
    np.float32((output - 3) * 0.05).tofile("run2.bin")
    arguments = "replay", "model.tflite", "run2.bin", "-i", "in.bin"
    refused = cli(*arguments)
    assert refused.status == 2 and "--board-dtype float32" in refused.err
    assert cli(*arguments, "--board-dtype", "float32").status == 0
