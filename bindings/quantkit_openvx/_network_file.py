"""What the bindings must read from a compiled network (.nb) themselves, as the driver does not."""

import struct
from typing import Any, Literal

from quantkit_openvx.errors import DriverError, UsageError
from quantkit_openvx.formats import Affine, FixedPoint, PerChannel, Quantization, Spec

# The file numbers its element types in its own way.
_ELEMENT_TYPES = {
    **dict(enumerate(("float32", "float16", "uint8", "int8", "uint16", "int16", "char", "bfloat16"))),
    **dict(enumerate(("int32", "uint32", "int64", "uint64", "float64"), 8)),
    16: "bool8",
}
_TENSOR = 0


def check(network: bytes, emulated_target: int | None) -> None:
    """The driver is not told the length, so it reads past a cut; and it never says why it refuses a file."""
    if not network.startswith(b"VPMN"):
        raise UsageError("this is not a compiled network: it does not start with VPMN")
    try:
        version, target, stated_size = struct.unpack_from("<II4xQ", network, 4)
        complete = len(network) >= (stated_size if version >> 16 > 1 else _end_of_sections(network, version))
    except struct.error:
        complete = False
    if not complete:
        raise UsageError(f"the network is truncated: its header calls for more than {len(network):,} bytes")
    if emulated_target not in (None, target):
        raise UsageError(
            f"the network was compiled for target 0x{target:X}, and this process emulates "
            f"0x{emulated_target:X}; make its first context with Context(target=0x{target:X})"
        )


def _end_of_sections(network: bytes, version: int) -> int:
    """Version 1 states no size. It lists up to 27 (offset, size) pairs, ending at the first section."""
    start = _first_section(version)
    first, end = len(network) + start + 8, 0
    for position in range(start, start + 8 * 27, 8):
        if position + 8 > first:
            break
        offset, size = struct.unpack_from("<II", network, position)
        if size:
            first, end = min(first, offset), max(end, offset + size)
    return end


def _first_section(version: int) -> int:
    return 112 if version < 0x10003 else 368 if version < 0x10008 else 376


def parameters(network: bytes) -> list[tuple[Literal["input", "output"], Spec]]:
    """The inputs and then the outputs, for a driver that cannot be asked about them."""
    (version,) = struct.unpack_from("<I", network, 4)
    rank, name = 4 if version < 0x1000B else 6, 0 if version < 0x10004 else 64
    entry = struct.Struct(f"<I{rank}I3I{12 if version >> 16 == 1 else 8}s{name}x")
    sides: tuple[Literal["input", "output"], ...] = "input", "output"
    try:
        return [
            (side, _spec(*fields))
            for side, (offset, size) in zip(sides, _tables(network, version), strict=True)
            for fields in entry.iter_unpack(network[offset : offset + size])
        ]
    except struct.error:
        raise UsageError("the network's list of inputs and outputs is damaged") from None


def _tables(network: bytes, version: int) -> list[tuple[int, ...]]:
    """The offset and size of the inputs' table and of the outputs'."""
    if version >> 16 == 1:
        return [struct.unpack_from("<II", network, _first_section(version) + 8 * side) for side in (0, 1)]
    start, step, count = struct.unpack_from("<III", network, *struct.unpack_from("<I", network, 24))
    records = (
        struct.unpack_from("<IQQ", network, at) for at in range(start, start + step * count, step or 1)
    )
    sections = {kind: (offset, size) for kind, offset, size in records}
    return [sections.get(kind, (0, 0)) for kind in (1, 2)]


def _spec(rank: int, *fields: Any) -> Spec:
    *dims, element_type, kind, scheme, numbers = fields
    # Only the numbers of the entry's own scheme mean anything.
    schemes: list[Quantization] = [
        None,
        FixedPoint(*struct.unpack("<i", numbers[:4])),
        Affine(*struct.unpack("<fi", numbers[-8:])),
        PerChannel(),
    ]
    if kind != _TENSOR or element_type not in _ELEMENT_TYPES or scheme >= len(schemes):
        raise DriverError(
            "this driver cannot describe a network's parameters, and the file has one that is not a tensor "
            "of a supported type; a newer Vivante driver is needed"
        )
    if not 1 <= rank <= len(dims):
        raise UsageError(f"the network is damaged: it lists a tensor of {rank} dimensions")
    return Spec("tensor", tuple(reversed(dims[:rank])), _ELEMENT_TYPES[element_type], schemes[scheme])
