"""Acuity's nbg_meta.json, which describes the inputs and outputs of the .nb file beside it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from quantkit.arrays import MAX_RANK
from quantkit.errors import FileFormatError
from quantkit.models import acuity, entries
from quantkit.models.model import Model, TensorInfo

if TYPE_CHECKING:
    from pathlib import Path

    from quantkit.models.source import Contents


def read(data: Contents, folder: Path | None) -> Model:
    document = entries.load_json(data)
    if not isinstance(document, dict) or not {"Inputs", "Outputs"} <= document.keys():
        raise FileFormatError(
            'not Acuity\'s nbg_meta.json, which has "Inputs" and "Outputs" at its top level'
        )
    inputs, outputs = (
        tuple(_tensor(key, entry) for key, entry in entries.as_mapping(side, document[side]).items())
        for side in ("Inputs", "Outputs")
    )
    return Model("nbg_meta", "", inputs, outputs, inputs + outputs)


def _tensor(key: str, entry: Any) -> TensorInfo:
    fields = entries.as_mapping(repr(key), entry)
    name, shape = fields.get("name", key), fields.get("shape")
    if not isinstance(name, str):
        raise FileFormatError(f"the name of {key!r} should be text")
    if not isinstance(shape, list) or len(shape) > MAX_RANK or any(type(size) is not int for size in shape):
        raise FileFormatError(f"the shape of {key!r} should be a list of whole numbers")
    parameters = entries.as_mapping(f'"quantize" of {key!r}', fields.get("quantize"))
    return acuity.read_entry(TensorInfo(name, tuple(shape), "unknown"), fields | parameters)
