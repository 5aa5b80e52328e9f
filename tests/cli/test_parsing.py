"""The quick reading of plain command lines gives what Typer's would."""

import pkgutil
import random
import shlex
from importlib import import_module

import pytest

from quantkit.cli import _typer, commands
from quantkit.cli._app import read_plain_line
from quantkit.cli._parameters import parameters_of

ODD_WORDS = [
    "-",
    "--",
    "-5",
    "0",
    "1.5",
    "007",
    "",
    "a b",
    "--top",
    "--top=2",
    "-ox",
    "--json",
    "--axis",
    "-o",
]


@pytest.mark.parametrize("name", [each.name for each in pkgutil.iter_modules(commands.__path__)])
def test_examples_and_shuffled_lines_are_read_as_typer_reads_them(name, monkeypatch):
    module = import_module(f"{commands.__name__}.{name}")
    if not hasattr(module.command, "__code__"):
        pytest.skip("a group of commands is always Typer's")
    parameters, seen, generator = parameters_of(module.command), [], random.Random(0)
    monkeypatch.setattr(_typer, "call", lambda _command, _parameters, values: seen.append(values) or 0)

    examples = [shlex.split(line)[2:] for line in module.EXAMPLES]
    lines = [list(words) for words in generator.choices(examples, k=40)]
    for words in lines:
        words.insert(generator.randrange(len(words) + 1), generator.choice(ODD_WORDS + words))
        del words[generator.randrange(2 * len(words)) :]
    for words in examples + lines:
        if (values := read_plain_line(parameters, words)) is not None:
            _typer.dispatch({name: module}, [name, *words])
            assert seen[-1] == values
    assert seen or name not in ("convert", "dump", "yolo")
