"""Acuity's .quantize file: YAML with the parameters of each layer's outputs and weights, and no shapes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import yaml

from quantkit.errors import FileFormatError
from quantkit.models import acuity, entries
from quantkit.models.model import Model, TensorInfo

if TYPE_CHECKING:
    from pathlib import Path

    from quantkit.models.source import Contents

# A tensor is "@<layer name>_<layer id>:<port>". Acuity attaches a layer to each output, and for some
# frameworks to each input. Nothing marks the inputs, so they are told by their customary names.
_TENSOR = re.compile(r"@(?P<layer>.*)_(?P<id>\d{1,9}):(?P<port>\w+)")
_ATTACHED = re.compile(r"attach_(?P<to>.*)/out\d+")
_INPUT = re.compile(r"(?:inputs?|images?|data)(?:[._]?\d+)?")
_ATTACHED_INPUT = re.compile(r"(?i)(?:.*/)?[^/]*(?:input|image|placeholder)[^/]*|data|x")
_CONSTANT_PORTS = (":weight", ":bias", ":data")

_Tensors = tuple[TensorInfo, ...]

_MAX_DEPTH = 16
_MAX_REPEATED_VALUES = 1_000_000


def read(data: Contents, folder: Path | None) -> Model:
    document = _load(entries.contents(data))
    if not isinstance(document, dict) or "quantize_parameters" not in document:
        raise FileFormatError("not Acuity's .quantize file, which has quantize_parameters at its top level")
    tensors = tuple(
        acuity.read_entry(
            TensorInfo(name, None, "unknown", constant=name.endswith(_CONSTANT_PORTS)),
            entries.as_mapping(repr(name), entry),
        )
        for name, entry in entries.as_mapping("quantize_parameters", document["quantize_parameters"]).items()
    )
    if not tensors:
        raise FileFormatError("its quantize_parameters are empty; quantize the model in Acuity first")
    inputs, outputs, caveat = _ends(tensors)
    return Model("quantize", "", inputs, outputs, tensors, caveat=caveat)


def _ends(tensors: _Tensors) -> tuple[_Tensors, _Tensors, str | None]:
    """The inputs and outputs in the order of their layer ids, and the doubt about them, if there is one."""
    named = [(match, tensor) for tensor in tensors if (match := _TENSOR.fullmatch(tensor.name))]
    layers = {match["layer"] for match, _ in named}
    inputs: list[TensorInfo] = []
    outputs: list[TensorInfo] = []
    inner: list[TensorInfo] = []
    for match, tensor in sorted(named, key=lambda pair: int(pair[0]["id"])):
        if match["port"] != "out0":
            continue
        if attached := _ATTACHED.fullmatch(match["layer"]):
            # What an output is attached to is a layer of the file. An input has no other layer.
            is_input = attached["to"] not in layers and _ATTACHED_INPUT.fullmatch(attached["to"])
            (inputs if is_input else outputs).append(tensor)
        else:
            (inputs if _INPUT.fullmatch(match["layer"]) else inner).append(tensor)
    if outputs or not inner or not any(tensor.name.startswith("@attach_") for tensor in inputs):
        return tuple(inputs), tuple(outputs), None
    # Older files that attach the input may leave the outputs out. They number layers from the output back.
    caveat = f"the file marks no output, so its last layer, {inner[0].name!r}, is taken to be one"
    return tuple(inputs), (inner[0],), caveat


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
                value = entries.unique_keys(zip(value[::2], value[1::2], strict=True))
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
