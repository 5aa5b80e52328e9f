"""Checked values from the JSON and YAML files in which quantizers list their parameters."""

from __future__ import annotations

import json
import reprlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from quantkit.errors import FileFormatError

if TYPE_CHECKING:
    from quantkit.models.source import Contents

_MAX_FILE_SIZE = 64 * 2**20


def contents(data: Contents) -> bytes:
    """The whole of a text file, if it is of a size that a quantizer might write."""
    if len(data) > _MAX_FILE_SIZE:
        raise FileFormatError(f"it has {len(data):,} bytes, and the limit for such a file is 64 MiB")
    return data[:]


def unique_keys(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A dict of the pairs. Parsers let a repeated key, left by an edit, hide the first without a word."""
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise FileFormatError(f"{key!r} appears twice; remove one")
        mapping[key] = value
    return mapping


def as_mapping(what: str, value: Any) -> dict[str, Any]:
    """`value` as a mapping, where an empty entry is an empty one."""
    if not isinstance(value, dict | None):
        raise FileFormatError(f"{what} should hold keys and values, not {reprlib.repr(value)}")
    return value or {}


def load_json(data: Contents) -> Any:
    try:
        return json.loads(contents(data), object_pairs_hook=unique_keys)
    except FileFormatError:
        raise
    except (ValueError, RecursionError) as error:
        raise FileFormatError(f"the file is truncated, damaged or not JSON: {error}") from None


@contextmanager
def naming_tensor(name: str) -> Iterator[None]:
    try:
        yield
    except FileFormatError as error:
        raise FileFormatError(f"tensor {name!r}: ", error) from None


def integers(fields: dict[str, Any], key: str) -> list[int]:
    """The whole numbers under `key`, which holds none, one or a list."""
    found = numbers(fields, key)
    for number in found:
        if not number.is_integer() or abs(number) > 2**53:
            raise FileFormatError(f"{key} should be a whole number below 2^53, not {number}")
    return [int(number) for number in found]


def numbers(fields: dict[str, Any], key: str) -> list[float]:
    """The numbers under `key`, which holds none, one or a list."""
    value = fields.get(key)
    items = value if isinstance(value, list) else [value]
    return [] if items == [None] else [_number(key, item) for item in items]


def _number(key: str, value: Any) -> float:
    if type(value) in (int, float, str):
        text = str(value).lower().replace(".inf", "inf").replace(".nan", "nan")  # as YAML spells them
        try:
            return float(text)
        except ValueError:
            pass
    raise FileFormatError(f"{key} should be a number, not {reprlib.repr(value)}")


def word(fields: dict[str, Any], key: str) -> str:
    """The name under `key` in lower case, or "" if there is none."""
    value = fields.get(key)
    if not isinstance(value, str | None):
        raise FileFormatError(f"{key} should be a name, not {reprlib.repr(value)}")
    return (value or "").strip().lower()
