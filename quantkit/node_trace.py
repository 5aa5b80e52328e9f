"""The vx-delegate's `vx_node_trace_db.json`: which OpenVX operations each TFLite node became.

The public names are exported by `quantkit.layout`.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from quantkit.encodings import as_integer
from quantkit.errors import FileFormatError, InvalidTypeError, InvalidValueError

# JsonCpp, which the delegate writes with, indents by three and wraps a list at this width.
_INDENT = "   "
_RIGHT_MARGIN = 74


@dataclass(frozen=True, init=False)
class TraceNode:
    """A TFLite node, known by its operator and tensor indices, and the uids of its OpenVX operations."""

    builtin_code: int
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    op_uids: tuple[int, ...]

    def __init__(
        self, builtin_code: int, inputs: Iterable[int], outputs: Iterable[int], op_uids: Iterable[int]
    ) -> None:
        vars(self).update(
            builtin_code=as_integer("the builtin code", builtin_code),
            inputs=_integers("the inputs", inputs),
            outputs=_integers("the outputs", outputs),
            op_uids=_integers("the uids", op_uids),
        )

    @property
    def operator(self) -> str:
        """The name of the TFLite operator, such as CONV_2D."""
        return operator_name(self.builtin_code)


def operator_name(builtin_code: int) -> str:
    """TFLite's name for a builtin code. One newer than the installed schema is BUILTIN_<code>."""
    from tflite.utils import BUILTIN_OPCODE2NAME

    return BUILTIN_OPCODE2NAME.get(builtin_code, f"BUILTIN_{builtin_code}")


def find_node(nodes: Iterable[TraceNode], uid: int) -> TraceNode | None:
    """Which of `nodes` became the OpenVX operation `uid`, or None if the trace does not list it.

    >>> find_node([TraceNode(3, [0, 1, 2], [3], [7, 8])], 8).operator
    'CONV_2D'
    """
    uid = as_integer("the uid", uid)
    found = [node for node in _checked_nodes(nodes) if uid in node.op_uids]
    if len(set(found)) > 1:
        raise InvalidValueError(f"uid {uid} belongs to {len(found)} nodes; use a trace of one graph")
    return found[0] if found else None


def read_node_trace(path: str | os.PathLike[str]) -> list[TraceNode]:
    """The nodes of the trace file at `path`, in the order that the delegate mapped them.

    >>> write_node_trace("trace.json", [TraceNode(0, [0, 1], [2], [5])])
    >>> read_node_trace("trace.json")[0].op_uids
    (5,)
    """
    try:
        entries = json.loads(_checked_path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise FileFormatError(f"{path}: not a node trace, which is JSON: {error}") from None
    if not isinstance(entries, list | None):
        raise FileFormatError(f"{path}: not a node trace, which is a JSON list with one entry a node")
    nodes = []
    for index, entry in enumerate(entries or ()):
        try:
            nodes.append(_parse_node(entry))
        except KeyError as error:
            raise FileFormatError(f"{path}: entry {index} of the node trace has no {error}") from None
        except InvalidTypeError as error:
            raise FileFormatError(f"{path}: entry {index} of the node trace: {error}") from None
    return nodes


def format_node_trace(nodes: Iterable[TraceNode]) -> str:
    """The text of a trace file of `nodes`, byte for byte as the delegate writes it.

    >>> json.loads(format_node_trace([TraceNode(0, [0, 1], [2], [5])]))[0]["tim_vx_uid"]
    [5]
    """
    entries = [
        {
            "tflite_node_id": {
                "builtin_code": node.builtin_code,
                "inputs": node.inputs,
                "outputs": node.outputs,
            },
            "tim_vx_uid": node.op_uids,
        }
        for node in _checked_nodes(nodes)
    ]
    return _styled(entries) + "\n"


def write_node_trace(path: str | os.PathLike[str], nodes: Iterable[TraceNode]) -> None:
    """Write the text that `format_node_trace` makes of `nodes` to `path`.

    >>> write_node_trace("trace.json", [TraceNode(0, [0, 1], [2], [5])])
    >>> len(read_node_trace("trace.json"))
    1
    """
    _checked_path(path).write_bytes(format_node_trace(nodes).encode())


def _parse_node(entry: Any) -> TraceNode:
    if not isinstance(entry, dict) or not isinstance(node := entry["tflite_node_id"], dict):
        raise InvalidTypeError("it is not an object with the object 'tflite_node_id'")
    lists = node["inputs"], node["outputs"], entry["tim_vx_uid"]
    return TraceNode(node["builtin_code"], *(() if each is None else each for each in lists))


def _styled(value: Any) -> str:
    if isinstance(value, int):
        return str(value)
    if not value:
        return "null"
    if isinstance(value, dict):
        return _block("{", [f'"{key}" : {_styled(item)}' for key, item in value.items()], "}")
    items = [_styled(item) for item in value]
    line = f"[ {', '.join(items)} ]"
    return line if isinstance(value[0], int) and len(line) < _RIGHT_MARGIN else _block("[", items, "]")


def _block(opening: str, items: list[str], closing: str) -> str:
    body = ("\n" + ",\n".join(items)).replace("\n", "\n" + _INDENT)
    return f"{opening}{body}\n{closing}"


def _integers(what: str, values: Iterable[int]) -> tuple[int, ...]:
    if not isinstance(values, Iterable) or isinstance(values, str | dict):
        raise InvalidTypeError(f"{what} must be a list of integers, not {values!r}")
    return tuple(as_integer(f"each of {what}", value) for value in values)


def _checked_nodes(nodes: Iterable[TraceNode]) -> list[TraceNode]:
    if isinstance(nodes, Iterable):
        nodes = list(nodes)
        if all(isinstance(node, TraceNode) for node in nodes):
            return nodes
    raise InvalidTypeError("expected a list of TraceNode, such as read_node_trace returns")


def _checked_path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InvalidTypeError(f"expected the path of a node trace, not {type(path).__name__}")
    return Path(path)
