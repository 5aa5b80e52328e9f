"""Runs command lines, written as a user types them, in an empty folder."""

import re
import shlex
from pathlib import Path

import numpy as np


class Shell:
    def __init__(self, cli):
        self._cli = cli

    def run(self, line):
        """A command that must succeed. The result has `out` and `err`."""
        result = self._cli(*shlex.split(line))
        assert result.status == 0, result.err
        return result

    def numbers(self, line):
        return [float(word) for word in self.run(line).out.split()]

    def refuses(self, line, message):
        """A command that must fail in at most two lines, print no data and change no file."""
        before = _files()
        result = self._cli(*shlex.split(line))
        assert (result.status, result.out) == (2, "")
        error = result.err[result.err.index("error: ") :]
        assert re.search(message, error), error
        assert len(error.splitlines()) <= 2
        assert "fault in quantkit" not in error
        assert _files() == before


def write_numbers(name, values):
    Path(name).write_text("".join(f"{value}\n" for value in np.ravel(values).tolist()))


def _files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
