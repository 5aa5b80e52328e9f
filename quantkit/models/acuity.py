"""One tensor's entry in Acuity's files, which nbg_meta.json and the .quantize YAML share."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from quantkit.errors import FileFormatError
from quantkit.models.model import NO_POSITION, NO_SCALE, TensorInfo, with_affine, without_parameters

if TYPE_CHECKING:
    from quantkit.models import Contents

_MAX_FILE_SIZE = 64 * 2**20
_SCHEMES = {
    "asymmetric_affine": "asymmetric",
    "asymmetric_quantized": "asymmetric",
    "perchannel_asymmetric_affine": "asymmetric",
    "symmetric_affine": "symmetric",
    "perchannel_symmetric_affine": "symmetric",
    "dynamic_fixed_point": "fixed_point",
}
_TYPE_PREFIXES = {"u": "uint", "i": "int", "f": "float", "fp": "float", "bf": "bfloat"}


def contents(data: Contents) -> bytes:
    """The whole of a text file, if it is of a size that Acuity might write."""
    if len(data) > _MAX_FILE_SIZE:
        raise FileFormatError(f"it has {len(data):,} bytes, and the limit for Acuity's files is 64 MiB")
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


def read_entry(tensor: TensorInfo, fields: dict[str, Any]) -> TensorInfo:
    """`tensor` with the type and parameters in `fields`."""
    try:
        return _read_entry(tensor, fields)
    except FileFormatError as error:
        raise FileFormatError(f"tensor {tensor.name!r}: {error}") from None


def _read_entry(tensor: TensorInfo, fields: dict[str, Any]) -> TensorInfo:
    # Older files name the scheme under dtype, which is also where an unquantized type goes.
    words = [_word(fields, key) for key in ("qtype", "quantizer", "dtype")]
    dtype = next(filter(None, map(_element_type, words)), "unknown")
    scheme = next((word for word in words[1:] + words[:1] if word and not _element_type(word)), None)
    tensor = replace(tensor, dtype=dtype)
    lows, highs = _numbers(fields, "min_value"), _numbers(fields, "max_value")
    if lows and highs:
        tensor = replace(tensor, calibrated_range=(min(lows), max(highs)))
    scales, positions = _numbers(fields, "scale"), _integers(fields, "fl")
    if scheme is None and not (scales or positions):
        return replace(tensor, missing_parameters=NO_SCALE) if dtype == "unknown" else tensor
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
    zero_points = _integers(fields, "zero_point") or ([0] if kind == "symmetric" else [])
    return with_affine(tensor, scales, zero_points, next(iter(_integers(fields, "channel_dim")), None))


def _integers(fields: dict[str, Any], key: str) -> list[int]:
    """The whole numbers under `key`, which holds none, one or a list."""
    numbers = _numbers(fields, key)
    for number in numbers:
        if not number.is_integer() or abs(number) > 2**53:
            raise FileFormatError(f"{key} should be a whole number below 2^53, not {number}")
    return [int(number) for number in numbers]


def _numbers(fields: dict[str, Any], key: str) -> list[float]:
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


def _word(fields: dict[str, Any], key: str) -> str:
    value = fields.get(key)
    if not isinstance(value, str | None):
        raise FileFormatError(f"{key} should be a name, not {reprlib.repr(value)}")
    return (value or "").strip().lower()


def _element_type(word: str) -> str | None:
    """NumPy's name for a type that Acuity spells either way: u8 or uint8."""
    if word in ("float", "bool", "bool8"):
        return "float32" if word == "float" else word
    parts = re.fullmatch(r"(u|i|f|fp|bf|uint|int|float|bfloat)(4|8|16|32|64)", word)
    return _TYPE_PREFIXES.get(parts[1], parts[1]) + parts[2] if parts else None
