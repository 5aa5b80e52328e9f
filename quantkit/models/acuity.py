"""One tensor's entry in Acuity's files, which nbg_meta.json and the .quantize YAML share."""

from __future__ import annotations

import re
import reprlib
from dataclasses import replace
from typing import Any

from quantkit.models import entries
from quantkit.models.model import NO_POSITION, NO_SCALE, TensorInfo, with_affine, without_parameters

_SCHEMES = {
    "asymmetric_affine": "asymmetric",
    "asymmetric_quantized": "asymmetric",
    "perchannel_asymmetric_affine": "asymmetric",
    "symmetric_affine": "symmetric",
    "perchannel_symmetric_affine": "symmetric",
    "dynamic_fixed_point": "fixed_point",
}
_TYPE_PREFIXES = {"u": "uint", "i": "int", "f": "float", "fp": "float", "bf": "bfloat"}


def read_entry(tensor: TensorInfo, fields: dict[str, Any]) -> TensorInfo:
    """`tensor` with the type and parameters in `fields`."""
    with entries.naming_tensor(tensor.name):
        return _read_entry(tensor, fields)


def _read_entry(tensor: TensorInfo, fields: dict[str, Any]) -> TensorInfo:
    # Older files name the scheme under dtype, which is also where an unquantized type goes.
    words = [entries.word(fields, key) for key in ("qtype", "quantizer", "dtype")]
    dtype = next(filter(None, map(_element_type, words)), "unknown")
    scheme = next((word for word in words[1:] + words[:1] if word and not _element_type(word)), None)
    tensor = replace(tensor, dtype=dtype)
    lows, highs = entries.numbers(fields, "min_value"), entries.numbers(fields, "max_value")
    if lows and highs:
        tensor = replace(tensor, calibrated_range=(min(lows), max(highs)))
    scales, positions = entries.numbers(fields, "scale"), entries.integers(fields, "fl")
    if scheme is None and not (scales or positions):
        if dtype == "unknown":
            return replace(tensor, quantization="unknown", missing_parameters=NO_SCALE)
        return tensor
    if scheme is not None and scheme not in _SCHEMES:
        return without_parameters(
            tensor, f"its scheme, {reprlib.repr(scheme)}, is not one that quantkit knows"
        )
    kind = _SCHEMES[scheme] if scheme else "fixed_point" if positions else "asymmetric"
    if kind == "fixed_point":
        tensor = replace(tensor, quantization="fixed_point")
        if len(positions) == 1:
            return replace(tensor, position=positions[0])
        reason = "it has one position a channel" if positions else NO_POSITION
        return replace(tensor, missing_parameters=reason)
    zero_points = entries.integers(fields, "zero_point") or ([0] if kind == "symmetric" else [])
    return with_affine(tensor, scales, zero_points, next(iter(entries.integers(fields, "channel_dim")), None))


def _element_type(word: str) -> str | None:
    """NumPy's name for a type that Acuity spells either way: u8 or uint8."""
    if word in ("float", "bool", "bool8"):
        return "float32" if word == "float" else word
    parts = re.fullmatch(r"(u|i|f|fp|bf|uint|int|float|bfloat)(4|8|16|32|64)", word)
    return _TYPE_PREFIXES.get(parts[1], parts[1]) + parts[2] if parts else None
