"""Runs the examples of each page in an empty folder: `sh` blocks in bash, `python` ones in one scope."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests import operator_table
from tests.openvx_networks import needs_driver
from tests.random_layers import small_network

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("MPLBACKEND", "agg")


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=[needs_driver] * (page.stem == "openvx")) for page in filter(blocks, PAGES)],
    ids=lambda page: page.name,
)
def test_the_examples_run(page):
    if any('"model.tflite"' in code for _, code in blocks(page)):
        pytest.importorskip("ai_edge_litert")
        Path("model.tflite").write_bytes(small_network())
    script = ["import subprocess"]
    for language, code in blocks(page):
        shell = f"subprocess.run(['bash', '-eo', 'pipefail', '-c', {code!r}], check=True)"
        script.append(code if language == "python" else shell)
    run(sys.executable, "-c", "\n".join(script))


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name)
def test_the_example_programs_run(example):
    assert run(sys.executable, example)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_table_of_evidence_is_the_operator_tables():
    assert operator_table.TABLE.search(operator_table.PAGE.read_text())[0] == operator_table.table()
