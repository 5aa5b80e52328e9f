"""Vivante's compiled network (.nb, "network binary graph"): the header and the input and output tables.

Major versions 1 and 2 share the first twelve bytes and little else. Everything is little-endian.
"""

from __future__ import annotations

import struct
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from quantkit.errors import FileFormatError
from quantkit.models.model import Model, TensorInfo, without_parameters

if TYPE_CHECKING:
    from pathlib import Path

    from quantkit.models.source import Contents

# These numberings are the file's own; OpenVX's enums differ.
_ELEMENT_TYPES = (
    *("float32", "float16", "uint8", "int8", "uint16", "int16", "char", "bfloat16"),
    *("int32", "uint32", "int64", "uint64", "float64", "int4", "uint4", None, "bool8"),
)
_KINDS = ("tensor", "image", "array", "scalar")
_QUANTIZATIONS = ("none", "fixed_point", "affine", "per_channel")

_NAME_SIZE = 64
_V1_KNOWN_SECTIONS = 27  # as of 0x1001E; what later headers add may not be an offset and a size
_V2_INPUTS, _V2_OUTPUTS, _V2_NETWORK = 1, 2, 0x23
_V2_RECORD = "<IQQ12xI"
_MAX_ENTRIES = 65536


class _Section(NamedTuple):
    offset: int
    size: int


class _EntryLayout(NamedTuple):
    max_rank: int
    name_size: int
    position_shares_scale: bool = False

    @property
    def fields(self) -> str:
        """Rank, dims, element type, kind, quantization, its parameters, name."""
        return f"<I{self.max_rank}I3I{8 if self.position_shares_scale else 12}s{self.name_size}s"


def read(data: Contents, folder: Path | None) -> Model:
    version, target = _unpack("<II", data, 4)
    if version >> 16 not in (1, 2):
        raise FileFormatError(f"format version 0x{version:08X} is unknown; major versions 1 and 2 are read")
    name, inputs, outputs = _read_v1(data, version) if version >> 16 == 1 else _read_v2(data)
    if not outputs:
        raise FileFormatError("the file is damaged: it lists no output")
    return Model("nb", name, inputs, outputs, inputs + outputs, version=version, target=target)


_Network = tuple[str, tuple[TensorInfo, ...], tuple[TensorInfo, ...]]


def _read_v1(data: Contents, version: int) -> _Network:
    name, input_count, output_count = _unpack(f"<{_NAME_SIZE}s8xII", data, 12)
    sections = _v1_sections(data, 112 if version < 0x10003 else 368 if version < 0x10008 else 376)
    _check_length(data, max(offset + size for offset, size in sections if size))
    layout = _EntryLayout(4 if version < 0x1000B else 6, 0 if version < 0x10004 else _NAME_SIZE)
    inputs = _read_table(data, sections[0], layout, "input")
    outputs = _read_table(data, sections[1], layout, "output")
    if (len(inputs), len(outputs)) != (input_count, output_count):
        raise FileFormatError(
            f"the file is damaged: its header counts {input_count} inputs and {output_count} outputs, "
            f"but its tables hold {len(inputs)} and {len(outputs)}"
        )
    return _text(name), inputs, outputs


def _v1_sections(data: Contents, start: int) -> list[_Section]:
    """The header's list of sections, which has no count: it ends where the first section begins."""
    sections = [_Section(*_unpack("<II", data, start + 8 * index)) for index in range(2)]
    if not sections[1].size:
        raise FileFormatError("the file is damaged: it lists no output")
    while len(sections) < _V1_KNOWN_SECTIONS:
        position = start + 8 * len(sections)
        if position + 8 > min(offset for offset, size in sections if size):
            break
        sections.append(_Section(*_unpack("<II", data, position)))
    return sections


def _read_v2(data: Contents) -> _Network:
    file_size, directory = _unpack("<QI", data, 16)
    _check_length(data, file_size)
    start, record_size, count = _unpack("<III", data, directory)
    if record_size < struct.calcsize(_V2_RECORD) or count > _MAX_ENTRIES:
        raise FileFormatError(f"the file is damaged: it lists {count} sections of {record_size} bytes")
    layout = _EntryLayout(6, _NAME_SIZE, position_shares_scale=True)
    sections = {}
    for index in range(count):
        section_type, offset, size, entry_size = _unpack(_V2_RECORD, data, start + index * record_size)
        _check_length(data, offset + size)
        if section_type in (_V2_INPUTS, _V2_OUTPUTS) and entry_size != struct.calcsize(layout.fields):
            raise FileFormatError(f"the file is damaged or too new: a tensor entry has {entry_size} bytes")
        sections[section_type] = _Section(offset, size)
    if _V2_NETWORK not in sections:
        raise FileFormatError("the file is damaged: it has no network section")
    (name,) = _unpack(f"{_NAME_SIZE}s", data, sections[_V2_NETWORK].offset)
    inputs = _read_table(data, sections.get(_V2_INPUTS, _Section(0, 0)), layout, "input")
    outputs = _read_table(data, sections.get(_V2_OUTPUTS, _Section(0, 0)), layout, "output")
    return _text(name), inputs, outputs


def _read_table(data: Contents, table: _Section, layout: _EntryLayout, side: str) -> tuple[TensorInfo, ...]:
    entry_size = struct.calcsize(layout.fields)
    count, remainder = divmod(table.size, entry_size)
    if remainder or count > _MAX_ENTRIES:
        raise FileFormatError(
            f"the file is damaged or too new: its {side} table has {table.size} bytes, "
            f"and an entry has {entry_size}"
        )
    return tuple(
        _read_entry(data, table.offset + index * entry_size, layout, f"{side}:{index}")
        for index in range(count)
    )


def _read_entry(data: Contents, offset: int, layout: _EntryLayout, place: str) -> TensorInfo:
    rank, *dims, element_type, kind, quantization, parameters, name = _unpack(layout.fields, data, offset)

    def named(what: str, code: int, names: tuple[str | None, ...]) -> Any:
        if code >= len(names) or names[code] is None:
            raise FileFormatError(f"the file is damaged or too new: {place} has the unknown {what} {code}")
        return names[code]

    if rank > layout.max_rank or 0 in dims[:rank]:
        raise FileFormatError(f"the file is damaged: {place} has rank {rank} and dimensions {dims}")
    tensor = TensorInfo(
        name=_text(name) or place,
        shape=tuple(reversed(dims[:rank])),
        dtype=named("element type", element_type, _ELEMENT_TYPES),
        kind=named("object kind", kind, _KINDS),
    )
    # Only the fields of the entry's own quantization mean anything; the others hold junk.
    match named("quantization", quantization, _QUANTIZATIONS):
        case "fixed_point":
            return replace(
                tensor, quantization="fixed_point", position=struct.unpack("<i", parameters[:4])[0]
            )
        case "affine":
            scale, zero_point = struct.unpack("<fi", parameters[-8:])
            return replace(tensor, quantization="affine", scale=scale, zero_point=zero_point)
        case "per_channel":
            reason = "it is quantized per channel, and a compiled network does not record those scales"
            return without_parameters(tensor, reason)
    return tensor


def _unpack(fields: str, data: Contents, offset: int) -> tuple[Any, ...]:
    _check_length(data, offset + struct.calcsize(fields))
    return struct.unpack_from(fields, data, offset)


def _check_length(data: Contents, needed: int) -> None:
    if len(data) < needed:
        raise FileFormatError(
            f"the file is truncated or damaged: it has {len(data):,} bytes, and its header calls for "
            f"at least {needed:,}; copy or compile it again"
        )


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="replace")
