"""New parameters for an ONNX model in QDQ form. Only initializers change, and references to them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np

from quantkit.models.onnx.lowering import lower
from quantkit.models.onnx.nodes import DEQUANTIZE, QUANTIZE
from quantkit.models.onnx.protobuf import onnx, parse

if TYPE_CHECKING:
    from pathlib import Path

    from quantkit.graph import Tensor
    from quantkit.models.rewriting import Change
    from quantkit.models.source import Contents

_CODES, _SCALE, _ZERO_POINT = range(3)  # the inputs of QuantizeLinear and DequantizeLinear
Slot = tuple[int, int]  # a node, and one of its inputs


class Rewriter:
    def __init__(self, contents: Contents, folder: Path | None) -> None:
        self._model = parse(contents)
        if folder is not None:  # the result may be saved anywhere, so it holds its weights itself
            onnx.load_external_data_for_model(self._model, str(folder))
        graph, self._stored = lower(contents, folder)
        self._tensors = {
            each.id: each for node in graph.nodes for each in (*node.inputs, *node.outputs) if each
        }
        self._tensors |= {each.id: each for each in graph.inputs}
        self._layers = {each.id: node.index for node in graph.nodes for each in node.inputs if each}

    def _nodes(self, id: int) -> list[int]:
        """Those that quantize or dequantize the tensor."""
        return [index for index, _ in self._stored[id].uses] if id in self._stored else []

    def can_change_parameters(self, tensor: Tensor) -> bool:
        return all(
            self._model.graph.node[at].op_type in (QUANTIZE, DEQUANTIZE) for at in self._nodes(tensor.id)
        )

    def can_change_codes(self, tensor: Tensor) -> bool:
        is_stored = tensor.id in self._stored and self._stored[tensor.id].values is not None
        return is_stored and self.can_change_parameters(tensor)

    def written(self, changes: Mapping[int, Change]) -> bytes:
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        nodes, initializers = model.graph.node, {each.name: each for each in model.graph.initializer}
        readers = Counter(name for node in nodes for name in node.input)
        taken = {*initializers, *readers, *(name for node in nodes for name in node.output)}
        # Inputs that had one name, and get one value, go on sharing it.
        sharing: dict[tuple[str, str, bytes], dict[Slot, np.ndarray]] = defaultdict(dict)
        for id, change in changes.items():
            for (index, position), values in self._edits(id, change):
                nodes[index].input.extend([""] * (position + 1 - len(nodes[index].input)))
                sharing[nodes[index].input[position], values.dtype.name, values.tobytes()][
                    index, position
                ] = values
        for (name, *_), slots in sharing.items():
            values, old = next(iter(slots.values())), initializers.get(name)
            if old is not None and np.prod(old.dims) == values.size:
                values = values.reshape(old.dims)
            if old is not None and readers[name] == len(slots):
                old.CopyFrom(onnx.numpy_helper.from_array(values, name))
                continue
            readers[name] -= len(slots)
            names = (f"{name or 'zero_point'}_tuned_{number}" for number in count())
            taken.add(name := next(each for each in names if each not in taken))
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
            for index, position in slots:
                nodes[index].input[position] = name
        return model.SerializeToString()

    def _edits(self, id: int, change: Change) -> Iterator[tuple[Slot, Any]]:
        tensor, nodes = self._tensors[id], self._nodes(id)
        scale = np.squeeze(change.scale).astype(np.float32)
        for index in nodes:
            yield (index, _SCALE), scale
            has_zero_point = any(self._model.graph.node[index].input[_ZERO_POINT:])
            if not tensor.is_constant and (has_zero_point or change.zero_point):
                yield (index, _ZERO_POINT), np.array(change.zero_point, tensor.dtype)
            if change.codes is not None:
                yield (index, _CODES), change.codes
        if change.codes is not None and not nodes:  # a float bias, which ONNX Runtime quantizes as it loads
            yield (int(self._layers[id] or 0), 2), (change.codes * scale).astype(np.float32)
