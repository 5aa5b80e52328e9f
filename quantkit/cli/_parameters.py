"""How a command declares its arguments and options, and is called with their values."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, is_dataclass
from typing import Any, NamedTuple, TypeVar, dataclass_transform, get_args

#: It returns its exit status, or None for 0.
Command = Callable[..., int | None]
_Group = TypeVar("_Group")


class Declaration(NamedTuple):
    """The annotation of a command's parameter. An argument has no flags, and a switch no metavar."""

    flags: tuple[str, ...]
    metavar: str | None
    help: str
    #: The heading that it stands under in the help.
    group: str | None = None
    min: int | None = None


def option(
    *flags_and_metavar: str, help: str, group: str | None = None, min: int | None = None
) -> Declaration:
    """An option from its flags, then the name of its value unless it is a switch."""
    flags = tuple(word for word in flags_and_metavar if word.startswith("-"))
    metavar = next((word for word in flags_and_metavar if not word.startswith("-")), None)
    return Declaration(flags, metavar, help, group, min)


def argument(metavar: str, help: str) -> Declaration:
    """A value that is known by its place."""
    return Declaration((), metavar, help)


@dataclass_transform(frozen_default=True)
def option_group(options: type[_Group]) -> type[_Group]:
    """A frozen dataclass whose fields are options. Each method that is left out would slow every start."""
    return dataclass(frozen=True, eq=False, repr=False)(options)


class Parameter(NamedTuple):
    name: str
    kind: Any
    declaration: Declaration
    #: `REQUIRED` if there is none.
    default: Any
    #: The command's own parameter and its dataclass, if this is a field of one.
    within: tuple[str, type] | None


REQUIRED = inspect.Parameter.empty


def parameters_of(command: Callable[..., Any], within: tuple[str, type] | None = None) -> list[Parameter]:
    """A command's parameters, with each dataclass replaced by the options that are its fields."""
    found = []
    for name, parameter in inspect.signature(command, eval_str=True).parameters.items():
        annotation = parameter.annotation
        if isinstance(annotation, type) and is_dataclass(annotation):
            found += parameters_of(annotation, (name, annotation))
        else:
            kind, declaration = get_args(annotation)
            found.append(Parameter(name, kind, declaration, parameter.default, within))
    return found


def call(command: Command, parameters: list[Parameter], values: Mapping[str, Any]) -> int:
    """Run a command with a value for each of its `parameters`, and return its status."""
    groups: dict[tuple[str, type] | None, dict[str, Any]] = {}
    for parameter in parameters:
        groups.setdefault(parameter.within, {})[parameter.name] = values[parameter.name]
    built = {within[0]: within[1](**fields) for within, fields in groups.items() if within is not None}
    return command(**groups.get(None, {}), **built) or 0
