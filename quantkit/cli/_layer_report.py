"""An operator with its constants, as `inspect --operators` prints it."""

from typing import TYPE_CHECKING, Any

import numpy as np

from quantkit.cli._console import print_table, say

if TYPE_CHECKING:
    from quantkit.firmware import LayerConstants
    from quantkit.graph import Tensor

_VALUES_SHOWN = 6


def layer_report(layer: "LayerConstants") -> dict[str, Any]:
    """Under its JSON keys. Weights and other tensors' data are left to `export`."""
    node = layer.node
    report = {
        "index": node.index,
        "operator": node.label or node.operator,
        "inputs": [tensor and _tensor_report(tensor) for tensor in node.inputs],
        "outputs": [_tensor_report(tensor) for tensor in node.outputs],
        "attributes": dict(node.attributes),
    }
    if layer.cell is None:
        return report | {"error": layer.error}
    return report | {
        "evidence": layer.cell.evidence,
        "note": layer.cell.note or None,
        "constants": _shown(layer),
    }


def _shown(layer: "LayerConstants") -> dict[str, Any]:
    """Without the structs, which repeat the other numbers."""
    return {
        name: value
        for name, value in layer.constants.items()
        if name == "bias_data" or not name.endswith(("_data", "_params"))
    }


def _tensor_report(tensor: "Tensor") -> dict[str, Any]:
    encoding = tensor.encoding
    return {
        "id": tensor.id,
        "name": tensor.name,
        "shape": tensor.shape,
        "dtype": tensor.dtype.name,
        "scale": encoding and encoding.scale,
        "zero_point": encoding and encoding.zero_point,
        "constant": tensor.is_constant,
    }


def print_layer(layer: "LayerConstants", everything: bool) -> None:
    node = layer.node
    inputs, outputs = (", ".join(map(_tensor_text, side)) for side in (node.inputs, node.outputs))
    say(f"{'-' if node.index is None else node.index} {node.label or node.operator}: {inputs} -> {outputs}")
    rows = [("attributes", ", ".join(f"{name} {value}" for name, value in node.attributes.items()))]
    if layer.error:
        rows.append(("error", layer.error))
    elif layer.cell and layer.cell.note:
        rows.append((layer.cell.evidence, layer.cell.note))
    rows += [(name, _value_text(value, everything)) for name, value in _shown(layer).items()]
    print_table(None, [("", name, text) for name, text in rows if text])


def _tensor_text(tensor: "Tensor | None") -> str:
    return "none" if tensor is None else f"{tensor.dtype}[{','.join(map(str, tensor.shape))}]"


def _value_text(value: Any, everything: bool) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(str, value))
    if not isinstance(value, np.ndarray):
        return str(value)
    shown = value.ravel()[: None if everything else _VALUES_SHOWN]
    return ", ".join(map(str, shown)) + f", ... ({value.size:,} with --all)" * (shown.size < value.size)
