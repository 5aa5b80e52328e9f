"""The exceptions and the warning that quantkit raises."""

from collections.abc import Collection
from importlib import import_module
from types import ModuleType


class QuantkitError(Exception):
    """Base of every error that quantkit raises on purpose."""


class InvalidValueError(QuantkitError, ValueError):
    """An argument has the right type and an unusable value."""


class InvalidTypeError(QuantkitError, TypeError):
    """An argument, or an array's elements, has the wrong type."""


class FileFormatError(InvalidValueError):
    """A file does not hold what its name or the arguments promise."""


class MissingExtraError(QuantkitError, ImportError):
    """An optional dependency is not installed."""


class QuantkitWarning(UserWarning):
    """The work was done, but something about it deserves a look."""


def check_choice(what: str, value: object, choices: Collection[str]) -> None:
    """Refuse a name that is not one of `choices`, and list those that are."""
    if not isinstance(value, str) or value not in choices:
        raise InvalidValueError(f"unknown {what} {value!r}; choose from {', '.join(choices)}")


def import_extra(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say in one line how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{purpose} needs the '{extra}' extra: in quantkit's checkout, run pip install '.[{extra}]'"
        ) from error
