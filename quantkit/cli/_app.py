"""Finds the command that was asked for, and runs it.

Importing Typer and its validation takes longer than converting a typical tensor. So a line that is plainly
right is read here, and every other goes to Typer: help, mistakes and the rarer spellings.
"""

import re
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from quantkit.cli._parameters import REQUIRED, Parameter, call, parameters_of

_LISTS = (list[str], list[str] | None)


def dispatch(arguments: list[str]) -> int:
    """Run the command that `arguments` name, and return its status."""
    names = sorted(path.stem for path in Path(__file__).with_name("commands").glob("[a-z]*.py"))
    asked = [name for name in names if name in arguments[:1]]
    modules: dict[str, ModuleType] = {
        name: import_module(f"{__package__}.commands.{name}") for name in asked or names
    }
    if asked and hasattr(command := modules[asked[0]].command, "__code__"):  # and is not a group of commands
        parameters = parameters_of(command)
        if (values := read_plain_line(parameters, arguments[1:])) is not None:
            return call(command, parameters, values)
    from quantkit.cli import _typer

    return _typer.dispatch(modules, arguments)


def read_plain_line(parameters: list[Parameter], words: list[str]) -> dict[str, Any] | None:
    """Each parameter's value, if the words are only `--switch`, `--flag VALUE` and the arguments."""
    by_flag = {flag: each for each in parameters for flag in each.declaration.flags}
    given: dict[str, list[str]] = {}
    places: list[str] = []
    remaining = iter(words)
    for word in remaining:
        if not word.startswith("-") or word.partition("::")[0] == "-":
            places.append(word)
        elif (
            word not in by_flag
            or (value := "" if by_flag[word].kind is bool else next(remaining, None)) is None
        ):
            return None
        else:
            given.setdefault(by_flag[word].name, []).append(value)
    for each in parameters:
        if places and not each.declaration.flags:
            count = len(places) if each.kind in _LISTS else 1
            given[each.name], places = places[:count], places[count:]
    values = {
        each.name: _value(each, given[each.name]) if each.name in given else each.default
        for each in parameters
    }
    return None if places or REQUIRED in values.values() else values


def _value(parameter: Parameter, texts: list[str]) -> Any:
    """The value that was typed last, or REQUIRED if it is for Typer to judge."""
    kind, text, lowest = parameter.kind, texts[-1], parameter.declaration.min
    if kind is bool:
        return True
    if kind in _LISTS:
        return texts
    if kind in (str, str | None):
        return text
    number: float
    if kind in (int, int | None) and re.fullmatch(r"-?[0-9]{1,18}", text):
        number = int(text)
    elif kind in (float, float | None) and re.fullmatch(r"-?[0-9]{1,18}(\.[0-9]+)?", text):
        number = float(text)
    else:
        return REQUIRED
    return number if lowest is None or number >= lowest else REQUIRED
