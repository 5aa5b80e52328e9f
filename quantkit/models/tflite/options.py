"""An operator's options, as the attributes that graph.py describes."""

from __future__ import annotations

import re
from functools import cache
from typing import Any

import tflite

from quantkit.models.tflite.flatbuffer import TYPE_NAMES, Flatbuffer

#: The kernels treat any other code as none.
_ACTIVATIONS = {1: "relu", 2: "relu_n1_to_1", 3: "relu6"}
_CHOICES = {
    "padding": {0: "same", 1: "valid"},
    "weights_format": {0: "default", 1: "shuffled4x16int8"},
    "mode": {0: "reflect", 1: "symmetric"},
    **dict.fromkeys(
        ("output_type", "out_type", "idx_out_type", "in_data_type", "out_data_type", "quantized_bias_type"),
        TYPE_NAMES,
    ),
}
_CLASS_NAMES = {code: name for name, code in vars(tflite.BuiltinOptions).items() if isinstance(code, int)}
#: Operators whose options are not named after them.
_SHARED_OPTIONS = {
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"), "Pool2DOptions"),
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"), "ReducerOptions"),
}
_BY_LOWER_NAME = {name.lower(): name for name in _CLASS_NAMES.values()}
#: A table with no fields, at offset 4 behind its vtable. Every accessor gives its default.
_EMPTY_TABLE = (b"\x04\0\x04\0\x04\0\0\0", 4)


def attributes(file: Flatbuffer, operator: Any, name: str) -> dict[str, Any]:
    """Every option of the builtin operator `name`, with defaults for those that the file leaves out."""
    stored = _CLASS_NAMES.get(operator.BuiltinOptionsType())
    expected = _SHARED_OPTIONS.get(name) or _BY_LOWER_NAME.get(
        f"{name.replace('_', '').lower()}options", stored
    )
    if expected is None or not hasattr(tflite, expected):
        return {}
    # The runtimes ignore a table that is another operator's.
    table = operator.BuiltinOptions() if stored == expected else None
    options = getattr(tflite, expected)()
    options.Init(*(_EMPTY_TABLE if table is None else (table.Bytes, table.Pos)))
    found: dict[str, Any] = {}
    for field, accessor in _fields(expected).items():
        value = getattr(options, accessor)()
        if field == "fused_activation_function":
            found["activation"] = _ACTIVATIONS.get(value, "none")
        elif field in _CHOICES:
            found[field] = _CHOICES[field].get(value, "unknown")
        elif accessor.endswith("AsNumpy"):
            found[field] = file.numbers(value)
        else:
            found[field] = file.text(value) if isinstance(value, bytes) else value
    if table is None and "pot_scale_int16" in found:
        # It is true by default within a table. With no table at all, the runtimes leave it false.
        found["pot_scale_int16"] = False
    return found


@cache
def _fields(class_name: str) -> dict[str, str]:
    """Each field of an options class in snake case, with the name of the method that reads it whole."""
    methods = vars(getattr(tflite, class_name))
    return {
        re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower(): f"{name}AsNumpy"
        if f"{name}AsNumpy" in methods
        else name
        for name in methods
        if not re.match(r"_|Init$|GetRootAs|.*(AsNumpy|Length|IsNone|HasIdentifier)$", name)
    }
