"""Small inputs of the kinds that users bring, each with what the command must make of it."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

INPUTS = Path(__file__).with_name("user_inputs")
CASES = json.loads((INPUTS / "cases.json").read_text())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(case, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(INPUTS, tmp_path / "inputs"))
    if "text" in case:
        Path(case.get("file", "a.txt")).write_bytes(case["text"].encode())
    result = cli(*shlex.split(case["command"]))
    printed = result.out + result.err

    assert result.status == case.get("status", 0), printed
    if "values" in case:
        assert [float(word) for word in result.out.split()] == case["values"]
    if "says" in case:
        assert re.search(case["says"], printed, re.IGNORECASE), printed
    if "never" in case:
        assert not re.search(case["never"], printed, re.IGNORECASE), printed
