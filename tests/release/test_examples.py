"""Every `sh` and `python` example in the release's docs still runs, however the docs have changed since."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.openvx_networks import needs_driver
from tests.release.cases import STORED

ROOT = Path(__file__).parents[2]
PAGES = sorted((STORED / "examples").glob("*.txt"))


def blocks(page):
    text = page.read_text(encoding="utf-8")
    return re.findall(r"^```(sh|python)\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)


def stands_in_the_docs(examples):
    """Whether a page of today begins with these very examples. Earlier ones could change what they do."""
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    return any(blocks(page)[: len(examples)] == examples for page in pages)


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=[needs_driver] * (page.stem == "openvx"), id=page.stem) for page in PAGES],
)
def test_the_released_examples_run(page, tmp_path, monkeypatch):
    examples = blocks(page)
    assert examples
    if stands_in_the_docs(examples):
        pytest.skip("today's docs have the same examples, and their own test runs them")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("MPLBACKEND", "agg")
    # The Python blocks of a page share one scope, and the shell blocks run between them.
    script = ["import subprocess"]
    for language, code in examples:
        shell = f"subprocess.run(['bash', '-eo', 'pipefail', '-c', {code!r}], check=True)"
        script.append(code if language == "python" else shell)
    command = [sys.executable, "-c", "\n".join(script)]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert result.returncode == 0, result.stderr
