"""Acuity's .quantize file: YAML with the parameters of each layer's outputs and weights, and no shapes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import yaml

from quantkit.errors import FileFormatError
from quantkit.models import acuity
from quantkit.models.model import Model, TensorInfo

if TYPE_CHECKING:
    from pathlib import Path

    from quantkit.models import Contents

# A tensor is "@<layer name>_<layer id>:<port>". Acuity attaches a layer to each output. It does not mark
# the inputs, so only those with a customary name are found.
_OUTPUT = re.compile(r"@attach_.*/out\d+_(\d{1,9}):out0")
_INPUT = re.compile(r"@(?:inputs?|images?|data)(?:[._]?\d+)?_(\d{1,9}):out0")
_CONSTANT_PORTS = (":weight", ":bias", ":data")

_MAX_DEPTH = 16
_MAX_REPEATED_VALUES = 1_000_000


def read(data: Contents, folder: Path) -> Model:
    document = _load(acuity.contents(data))
    if not isinstance(document, dict) or "quantize_parameters" not in document:
        raise FileFormatError("not Acuity's .quantize file, which has quantize_parameters at its top level")
    tensors = tuple(
        acuity.read_entry(
            TensorInfo(name, None, "unknown", constant=name.endswith(_CONSTANT_PORTS)),
            acuity.as_mapping(repr(name), entry),
        )
        for name, entry in acuity.as_mapping("quantize_parameters", document["quantize_parameters"]).items()
    )
    if not tensors:
        raise FileFormatError("its quantize_parameters are empty; quantize the model in Acuity first")
    return Model("quantize", "", _named_like(_INPUT, tensors), _named_like(_OUTPUT, tensors), tensors)


def _named_like(pattern: re.Pattern[str], tensors: tuple[TensorInfo, ...]) -> tuple[TensorInfo, ...]:
    """The tensors whose names match, in the order of their layer ids."""
    found = [(int(match[1]), tensor) for tensor in tensors if (match := pattern.fullmatch(tensor.name))]
    return tuple(tensor for _, tensor in sorted(found, key=lambda pair: pair[0]))


def _load(text: bytes) -> Any:
    events = yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    try:
        documents = [
            _Builder(events).value(next(events))
            for event in events
            if isinstance(event, yaml.DocumentStartEvent)
        ]
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        hint = "; indent with spaces, not tabs" if re.search(rb"(?m)^ *\t", text) else ""
        raise FileFormatError(f"{line}not valid YAML: {error.problem}{hint}") from None
    except (yaml.YAMLError, UnicodeError):
        raise FileFormatError("not YAML, which is Unicode text; if it was edited, save it as UTF-8") from None
    documents = [document for document in documents if document is not None]
    if len(documents) > 1:
        raise FileFormatError(f"it holds {len(documents)} YAML documents; keep one")
    return documents[0] if documents else None


class _Builder:
    """Makes dicts, lists, strings and None from the parser's events.

    PyYAML's own loaders put no limit on aliases, keep the last of two equal keys, and take 1e-05
    for text but 010 for eight.
    """

    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._count = self._repeated = 0

    def value(self, event: Any, depth: int = 0) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if depth > _MAX_DEPTH:
            raise _error(event, f"it is nested more than {_MAX_DEPTH} deep")
        before = self._count
        self._count += 1
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = None if event.value in ("", "~", "null") else event.value
        else:
            value = list(self._children(depth + 1))
            if isinstance(event, yaml.MappingStartEvent):
                if not all(isinstance(key, str) for key in value[::2]):
                    raise _error(event, "a key is not a name")
                value = acuity.unique_keys(zip(value[::2], value[1::2], strict=True))
        if event.anchor is not None:
            self._anchors[event.anchor] = value, self._count - before
        return value

    def _children(self, depth: int) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self.value(event, depth)

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise _error(event, f"the alias *{event.anchor} refers to no finished value")
        value, size = self._anchors[event.anchor]
        self._count += size
        self._repeated += size
        if self._repeated > _MAX_REPEATED_VALUES:
            raise _error(event, f"its aliases repeat more than {_MAX_REPEATED_VALUES:,} values")
        return value


def _error(event: Any, cause: str) -> FileFormatError:
    return FileFormatError(f"line {event.start_mark.line + 1}: {cause}")
