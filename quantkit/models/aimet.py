"""AIMET's encodings, which Qualcomm's converters also take: parameters by tensor name, and no shapes."""

from __future__ import annotations

import reprlib
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from quantkit.errors import FileFormatError
from quantkit.models import entries
from quantkit.models.model import Model, TensorInfo, with_affine, without_parameters

if TYPE_CHECKING:
    from pathlib import Path

    from quantkit.models.source import Contents

_SECTIONS = ("activation_encodings", "param_encodings", "encodings")
_IN_BLOCKS = "it is quantized in blocks"


def read(data: Contents, folder: Path | None) -> Model:
    document = entries.load_json(data)
    if not isinstance(document, dict) or not document.keys() & _SECTIONS:
        raise FileFormatError("not AIMET's encodings, which have activation_encodings at their top level")
    tensors = []
    for section in _SECTIONS:
        for name, channels in _entries(section, document.get(section)):
            tensor = TensorInfo(name, None, "unknown", constant=section == "param_encodings")
            with entries.naming_tensor(name):
                is_onnx_style = "y_scale" in channels[0] or "output_dtype" in channels[0]
                tensors.append(
                    _onnx_style(tensor, channels[0]) if is_onnx_style else _offsets(tensor, channels)
                )
    return Model("aimet", "", (), (), tuple(tensors))


def _entries(section: str, listed: Any) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    """Each tensor's name and fields. Before version 1.0, each channel has fields of its own."""
    if isinstance(listed, list):
        for entry in listed:
            fields = entries.as_mapping(f"an entry of {section}", entry)
            if not isinstance(name := fields.get("name"), str):
                raise FileFormatError(f"an entry of {section} has no name")
            yield name, [fields]
        return
    for name, entry in entries.as_mapping(section, listed).items():
        if isinstance(entry, dict) and entry.keys() <= {"input", "output"}:  # by layer, from aimet_torch
            for side, ports in entry.items():
                for port, channels in entries.as_mapping(repr(name), ports).items():
                    yield f"{name}/{side}/{port}", _channels(name, channels)
        else:
            yield name, _channels(name, entry)


def _channels(name: str, entry: Any) -> list[dict[str, Any]]:
    listed = entry if isinstance(entry, list) else [entry]
    return [entries.as_mapping(repr(name), channel) for channel in listed] or [{}]


def _offsets(tensor: TensorInfo, channels: list[dict[str, Any]]) -> TensorInfo:
    """Up to version 1.0: `real = (code + offset) * scale`, with unsigned codes even if it is symmetric."""
    first = channels[0]
    widths = entries.integers(first, "bitwidth" if "bitwidth" in first else "bw")
    if len(widths) != 1 or not 1 <= widths[0] <= 64:
        raise FileFormatError(f"its bit width should be one number from 1 to 64, not {reprlib.repr(widths)}")
    if entries.word(first, "dtype") == "float":
        return replace(tensor, dtype=f"float{widths[0]}")
    tensor = replace(tensor, dtype=f"uint{widths[0]}")
    if entries.word(first, "enc_type") in ("per_block", "lpbq"):
        return without_parameters(tensor, _IN_BLOCKS)
    if any(entries.numbers(first, "zero_point_shift")):
        return without_parameters(tensor, "its zero point is not a whole number")
    lows, highs, scales = (
        [number for fields in channels for number in entries.numbers(fields, key)]
        for key in ("min", "max", "scale")
    )
    if lows and highs:
        tensor = replace(tensor, calibrated_range=(min(lows), max(highs)))
    zero_points = [-offset for fields in channels for offset in entries.integers(fields, "offset")]
    return with_affine(tensor, scales, zero_points, None)


def _onnx_style(tensor: TensorInfo, fields: dict[str, Any]) -> TensorInfo:
    """Version 2.0, whose fields are those of ONNX's QuantizeLinear."""
    tensor = replace(tensor, dtype=entries.word(fields, "output_dtype") or "unknown")
    if fields.get("block_size"):
        return without_parameters(tensor, _IN_BLOCKS)
    zero_points = entries.numbers(fields, "y_zero_point")
    if np.any(np.isfinite(zero_points) & (np.floor(zero_points) != zero_points)):
        return without_parameters(tensor, "its zero point is not a whole number")
    axis = next(iter(entries.integers(fields, "axis")), None)
    return with_affine(
        tensor, entries.numbers(fields, "y_scale"), entries.integers(fields, "y_zero_point") or [0], axis
    )
