"""Builds .nb files from the documented layout. They hold tables only, so no driver can run them."""

import struct

TYPES = {"float32": 0, "float16": 1, "uint8": 2, "int8": 3, "int16": 5, "bfloat16": 7, "int32": 8}
KINDS = {"tensor": 0, "image": 1, "array": 2, "scalar": 3}
JUNK = b"\xa5" * 4


def _entry(
    version, name, shape, dtype, *, kind="tensor", scale=None, zero_point=0, position=None, scheme=None
):
    dims = [*reversed(shape), *[0] * 6][: 4 if version < 0x1000B else 6]
    if scheme is None:
        scheme = 2 if scale is not None else 1 if position is not None else 0
    head = struct.pack(f"<{len(dims) + 4}I", len(shape), *dims, TYPES[dtype], KINDS[kind], scheme)
    fixed = JUNK if position is None else struct.pack("<i", position)
    affine = JUNK * 2 if scale is None else struct.pack("<fi", scale, zero_point)
    parameters = fixed + affine if version < 0x20000 else fixed + JUNK if scale is None else affine
    return head + parameters + (b"" if version < 0x10004 else struct.pack("64s", name.encode()))


def nb_file(inputs, outputs, *, version=0x20005, target=0xBA, name="net"):
    """Each input and output is a dict: name, shape, dtype, and optionally kind and parameters."""
    tables = [b"".join(_entry(version, **tensor) for tensor in side) for side in (inputs, outputs)]
    start, name, weights = struct.pack("<4sII", b"VPMN", version, target), name.encode(), b"w" * 100
    if version < 0x20000:
        list_offset = 112 if version < 0x10003 else 368 if version < 0x10008 else 376
        sections = [*tables, *[b""] * (24 if version >= 0x1001E else 9), weights]
        header = (start + struct.pack("<64s4I", name, 1, 1, len(inputs), len(outputs))).ljust(
            list_offset, b"\0"
        )
        offset = list_offset + 8 * len(sections)
        for section in sections:
            header += struct.pack("<II", offset, len(section))
            offset += len(section)
        return header + b"".join(sections)
    sections = {0x23: name.ljust(220, b"\0"), 2: tables[1], 1: tables[0], 24: weights}
    records, offset = b"", 60 + 44 * len(sections)
    for section_type, section in sections.items():
        records += struct.pack("<IQQ12xI8x", section_type, offset, len(section), 112)
        offset += len(section)
    header = start + struct.pack("<4xQI20x3I", offset, 48, 60, 44, len(sections))
    return header + records + b"".join(sections.values())
