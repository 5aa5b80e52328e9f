"""Careful access to a TFLite flatbuffer, since the `flatbuffers` package verifies nothing."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import tflite
from flatbuffers.number_types import Int32Flags, Uint32Flags, Uint64Flags
from flatbuffers.table import Table

from quantkit.errors import FileFormatError
from quantkit.node_trace import operator_name

if TYPE_CHECKING:
    from quantkit.models.source import Contents

Item = TypeVar("Item")

#: By their numbers in LiteRT's schema, which has more types than the `tflite` package knows.
TYPE_NAMES = dict(
    enumerate(
        (
            *("float32", "float16", "int32", "uint8", "int64", "string", "bool", "int16", "complex64"),
            *("int8", "float64", "complex128", "uint64", "resource", "variant", "uint32", "uint16"),
            *("int4", "bfloat16", "int2", "uint4", "float8_e4m3fn", "float8_e5m2"),
        )
    )
)
_MAX_LIST_LENGTH = 1_000_000
_BLOCKWISE = 2  # among the kinds of quantization details
_SMALLEST_TABLE = 8  # bytes: the offset to it, and its own offset to its vtable


class OperatorCode(NamedTuple):
    name: str
    version: int
    custom: bool


class ExternalBuffer(NamedTuple):
    """A constant's bytes in another file."""

    file: str
    offset: int
    length: int
    #: Empty or "unpacked" for plain elements. Anything else is some accelerator's own layout.
    packing: str


class StoredBlocks(NamedTuple):
    """A tensor's BlockwiseQuantization. It names the tensors of parameters by index, with -1 for none."""

    scales: int
    zero_points: int
    size: int
    #: A block's length along every axis. If it is not empty, it overrides `size`.
    shape: tuple[int, ...]


def damaged(cause: str) -> FileFormatError:
    return FileFormatError(f"the file is damaged: {cause}")


def pick(what: str, items: Sequence[Item], index: int) -> Item:
    """The item that the file refers to, which must exist."""
    if not 0 <= index < len(items):
        raise damaged(f"it refers to {what} {index}, and has {len(items)}")
    return items[index]


def _slot(field: int) -> int:
    """Where a table's vtable has this field, for those that the `tflite` package does not know."""
    return 4 + 2 * field


@contextmanager
def opened(data: Contents) -> Iterator[Flatbuffer]:
    """The flatbuffer, in a block in which a bad offset gives a clear error."""
    try:
        yield Flatbuffer(data)
    except FileFormatError:
        raise
    except (struct.error, TypeError, ValueError):  # these are how the package meets one
        raise _overrun(data) from None


def _overrun(data: Contents) -> FileFormatError:
    return FileFormatError(
        f"the file is truncated or damaged: it describes more than its {len(data):,} bytes hold; "
        "copy or convert it again"
    )


class Flatbuffer:
    """What a model's subgraphs share, and the means to read lists and strings from them."""

    def __init__(self, data: Contents) -> None:
        self._data = data
        # Offsets may all point at one long list, so a small file could describe an enormous model.
        self._bytes_left = 4 * len(data)
        self.root = root = tflite.Model.GetRootAs(data)
        self._buffers = [self._buffer(each) for each in self.tables(root.Buffers, root.BuffersLength())]
        self._codes = [
            self._code(each) for each in self.tables(root.OperatorCodes, root.OperatorCodesLength())
        ]
        self._external = self._external_buffers()
        self.subgraphs = self.tables(root.Subgraphs, root.SubgraphsLength())
        if not self.subgraphs:
            raise damaged("it has no graph")

    def code_of(self, operator: Any) -> OperatorCode:
        return pick("operator code", self._codes, operator.OpcodeIndex())

    def storage_of(self, tensor: Any) -> memoryview | ExternalBuffer | None:
        """A constant's bytes, or where they are. None for a tensor that is computed."""
        if external := tensor._tab.GetSlot(_slot(10), 0, Uint32Flags):
            if external not in self._external:
                raise damaged(f"it refers to external buffer {external}, and does not list it")
            return self._external[external]
        index = tensor.Buffer()
        return pick("buffer", self._buffers, index) if index else None

    def blocks_of(self, tensor: Any) -> StoredBlocks | None:
        """The table is newer than the `tflite` package, so its fields are read by number."""
        stored = tensor.Quantization()
        if stored is None or stored.DetailsType() != _BLOCKWISE or (table := stored.Details()) is None:
            return None
        scales, zero_points, size = (table.GetSlot(_slot(field), 0, Int32Flags) for field in range(3))
        offset = table.Offset(_slot(3))
        shape = self.numbers(table.GetVectorAsNumpy(Int32Flags, offset)) if offset else ()
        return StoredBlocks(scales, zero_points, size, shape)

    def _buffer(self, entry: Any) -> memoryview | None:
        if (start := entry.Offset()) > 1:  # a model over 2 GB keeps its weights after the flatbuffer
            end = start + entry.Size()
            if end > len(self._data):
                raise _overrun(self._data)
            return memoryview(self._data)[start:end]
        return entry.DataAsNumpy().data if entry.DataLength() else None

    def _code(self, entry: Any) -> OperatorCode:
        # The runtimes take the larger of the two fields; the package's BuiltinCode() does not.
        code = max(entry.DeprecatedBuiltinCode(), entry._tab.GetSlot(_slot(3), 0, Int32Flags))
        custom = code == tflite.BuiltinOperator.CUSTOM
        name = self.text(entry.CustomCode()) if custom else operator_name(code)
        return OperatorCode(name, entry.Version(), custom)

    def _external_buffers(self) -> dict[int, ExternalBuffer]:
        """By id. They are newer than the `tflite` package, so their fields are read by number."""
        files = [self._text_field(group, 0) for group in self._table_field(self.root._tab, 8)]
        return {
            entry.GetSlot(_slot(0), 0, Uint32Flags): ExternalBuffer(
                pick("external file", files, entry.GetSlot(_slot(1), 0, Uint32Flags)),
                entry.GetSlot(_slot(2), 0, Uint64Flags),
                entry.GetSlot(_slot(3), 0, Uint64Flags),
                self._text_field(entry, 4),
            )
            for entry in self._table_field(self.root._tab, 9)
        }

    def _table_field(self, table: Any, field: int) -> list[Any]:
        if not (offset := table.Offset(_slot(field))):
            return []
        start = table.Vector(offset)
        return self.tables(
            lambda i: Table(self._data, table.Indirect(start + 4 * i)), table.VectorLen(offset)
        )

    def _text_field(self, table: Any, field: int) -> str:
        offset = table.Offset(_slot(field))
        return self.text(table.String(table.Pos + offset)) if offset else ""

    def tables(self, table_at: Callable[[int], Any], count: int) -> list[Any]:
        if count > _MAX_LIST_LENGTH:
            raise damaged(f"a list in it has {count:,} entries, and the limit is {_MAX_LIST_LENGTH:,}")
        self._spend(count * _SMALLEST_TABLE)
        return [table_at(index) for index in range(count)]

    def numbers(self, vector: Any) -> tuple[Any, ...]:
        if isinstance(vector, int):  # the package gives 0 for an absent vector
            return ()
        self._spend(vector.nbytes)
        return tuple(vector.tolist())

    def text(self, text: bytes | None) -> str:
        if not text:
            return ""
        self._spend(len(text))
        if self._data[-len(text) :] == text:  # a whole string has a NUL after it; a cut one comes silently
            raise _overrun(self._data)
        return text.decode(errors="replace")

    def _spend(self, size: int) -> None:
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise _overrun(self._data)
