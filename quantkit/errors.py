"""The exceptions and the warning that quantkit raises."""

import warnings
from collections.abc import Callable, Collection
from importlib import import_module
from types import ModuleType
from typing import NamedTuple


class Hint(NamedTuple):
    """An argument that a message points to. Python shows it as a keyword, and the command as a flag."""

    keyword: str
    #: The value to give, if the message knows it. True makes the flag a switch.
    value: object = None
    #: The flag, where it is not the keyword with dashes.
    flag: str | None = None

    def as_keyword(self) -> str:
        if isinstance(self.value, str) and self.value.isprintable() and not set(self.value) & set('"\\'):
            return f'{self.keyword}="{self.value}"'
        return f"{self.keyword}=" + ("" if self.value is None else repr(self.value))

    def as_flag(self) -> str:
        flag = self.flag or f"--{self.keyword.replace('_', '-')}"
        if self.value is None or self.value is True:
            return flag
        values = self.value if isinstance(self.value, tuple | list) else [self.value]
        return f"{flag} {','.join(map(str, values))}"


class Message(Exception):
    """Text in parts: strings, `Hint`s, and other errors, which keep their own hints.

    `InvalidValueError(f"{path}: ", error, "; give ", Hint("shape"))` ends "give shape=" in Python, and
    "give --shape" in the command.
    """

    def __init__(self, *parts: object) -> None:
        self.parts: tuple[object, ...] = tuple(
            each for part in parts for each in (part.parts if isinstance(part, Message) else [part])
        )
        super().__init__(self._text(Hint.as_keyword))

    def for_command(self) -> str:
        """The text, with each hint as a flag."""
        return self._text(Hint.as_flag)

    def _text(self, spell: Callable[[Hint], str]) -> str:
        return "".join(spell(part) if isinstance(part, Hint) else str(part) for part in self.parts)


class QuantkitError(Message):
    """Base of every error that quantkit raises on purpose."""


class InvalidValueError(QuantkitError, ValueError):
    """An argument has the right type and an unusable value."""


class InvalidTypeError(QuantkitError, TypeError):
    """An argument, or an array's elements, has the wrong type."""


class FileFormatError(InvalidValueError):
    """A file does not hold what its name or the arguments promise."""


class MissingExtraError(QuantkitError, ImportError):
    """An optional dependency is not installed."""


class QuantkitWarning(Message, UserWarning):
    """The work was done, but something about it deserves a look."""


class QuantkitNote(QuantkitWarning):
    """The work was done on a guess that is usually right. The command prints it as a note."""


def warn(*parts: object) -> None:
    """Issue a `QuantkitWarning`, from the parts of a `Message`."""
    warnings.warn(QuantkitWarning(*parts), stacklevel=2)


def note(*parts: object) -> None:
    """Issue a `QuantkitNote`, from the parts of a `Message`."""
    warnings.warn(QuantkitNote(*parts), stacklevel=2)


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
