"""The float model that a quantized one should agree with."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from quantkit.arrays import FLOAT32
from quantkit.convert import dequantize, quantize
from quantkit.element_types import code_range
from quantkit.encodings import Affine
from quantkit.errors import InvalidValueError, QuantkitError
from quantkit.graph import Graph, Node, Tensor
from quantkit.interpreter.operations import prepare_graph
from quantkit.models import ModelFile, read_graph
from quantkit.runtimes import RUNTIMES
from quantkit.tuning.layers import WEIGHTED, bias_position, real_bias
from quantkit.tuning.logits import energy, logits_of
from quantkit.tuning.samples import Sample

Values = dict[int, np.ndarray]  # by tensor id

_REALS = RUNTIMES["tflite"]._replace(operators="reals")
_CAN_HIDE_A_RELU = (*WEIGHTED, "ADD", "SUB", "MUL")
# Tensors are taken for the same if their difference has less than this share of their energy.
_SAME_TENSOR = 0.5


class FloatModel:
    """A graph on real values. It pickles as its file."""

    def __init__(self, file: ModelFile) -> None:
        self._file = file
        try:
            self.graph, operations = prepare_graph(_on_reals(read_graph(file)), _REALS, "float32")
        except QuantkitError as error:
            raise InvalidValueError(f"{file.path or 'the reference'}: ", error) from None
        self._steps = [
            (each.plan, each.operands, each.node.outputs) for each in operations if not each.is_constant
        ]

    def run(self, sample: Sample) -> Values:
        """Every tensor."""
        values = {tensor.id: x for tensor, x in zip(self.graph.inputs, sample, strict=True)}
        return self._update(values, set(values), {})

    def rerun(self, before: Values, encodings: Mapping[int, Affine]) -> Values:
        """An earlier run as it would be with these tensors quantized. Only what follows them is computed."""
        rounded = {id: _rounded(before[id], encoding) for id, encoding in encodings.items()}
        return self._update(before | rounded, set(rounded), encodings)

    def _update(self, values: Values, changed: set[int], encodings: Mapping[int, Affine]) -> Values:
        for plan, operands, outputs in self._steps:
            if any(tensor.id in changed for tensor in operands):
                results = plan.reference(
                    *(each.values if each.is_constant else values[each.id] for each in operands)
                )
                for tensor, result in zip(
                    outputs, results if isinstance(results, tuple) else [results], strict=True
                ):
                    values[tensor.id] = (
                        _rounded(result, encodings[tensor.id]) if tensor.id in encodings else result
                    )
                    changed.add(tensor.id)
        return values

    def __reduce__(self) -> tuple[Any, ...]:
        return FloatModel, (self._file,)


def _rounded(values: np.ndarray, encoding: Affine) -> np.ndarray:
    return dequantize(quantize(values, encoding, runtime="tflite"), encoding)


def _on_reals(graph: Graph) -> Graph:
    """The same graph with nothing quantized. A float model stays as it is."""

    @cache
    def real(tensor: Tensor) -> Tensor:
        if (encoding := tensor.encoding) is None:
            return tensor

        def read() -> np.ndarray:
            scale, zero_point = encoding.parameters(tensor.shape)
            return np.asarray((tensor.values - zero_point).astype(FLOAT32) * scale)

        return replace(tensor, dtype=FLOAT32, encoding=None, read=read if tensor.is_constant else None)

    def on_reals(node: Node) -> Node:
        inputs = [tensor and real(tensor) for tensor in node.inputs]
        if (position := bias_position(node)) is not None:
            inputs[position] = replace(
                node.input(position),
                dtype=FLOAT32,
                encoding=None,
                read=lambda: real_bias(node).astype(FLOAT32),
            )
        attributes = {**node.attributes, **_hidden_activation(node)}
        return replace(
            node, inputs=tuple(inputs), outputs=tuple(map(real, node.outputs)), attributes=attributes
        )

    inputs, outputs = tuple(map(real, graph.inputs)), tuple(map(real, graph.outputs))
    return Graph(graph.format, inputs, outputs, tuple(map(on_reals, graph.nodes)))


def _hidden_activation(node: Node) -> dict[str, str]:
    """Converters drop a ReLU where the output's range starts at zero anyway, and a ReLU6 if it ends at 6."""
    if node.operator not in _CAN_HIDE_A_RELU or node.attributes.get("activation", "none") != "none":
        return {}
    encoding = node.output.encoding
    if encoding is None or encoding.axis is not None or encoding.zero_point != code_range(encoding.dtype)[0]:
        return {}
    top = np.ptp(code_range(encoding.dtype)) * np.float64(encoding.scale)
    return {"activation": "relu6" if abs(top - 6) < 0.01 else "relu"}


class Reference:
    """A float model, and which of its tensors stands for each of the quantized model's.

    With the user's own float model, tensors are paired by their values, as converters rename and fuse them.
    """

    def __init__(self, quantized: ModelFile, given: ModelFile | None, samples: Sequence[Sample]) -> None:
        own = self.model = FloatModel(quantized)
        logits = [tensor.id for tensor in logits_of(own.graph)]
        self.counterparts = {id: id for id in own.run(samples[0])}
        if given is not None:
            self.model, name = FloatModel(given), given.path or "the reference"
            shapes = [[each.shape for each in model.graph.inputs] for model in (own, self.model)]
            if shapes[0] != shapes[1]:
                raise InvalidValueError(f"{name} takes shapes {shapes[1]}, and the model takes {shapes[0]}")
            self.counterparts = _paired(
                [own.run(each) for each in samples], [self.model.run(each) for each in samples]
            )
            if not all(id in self.counterparts for id in logits):
                raise InvalidValueError(
                    f"{name} gives quite other results than the model's own weights, so it is not the float "
                    "form of this model, or it scales its input otherwise"
                )
        self.logits = [self.counterparts[id] for id in logits]


def _paired(ours: Sequence[Values], theirs: Sequence[Values]) -> dict[int, int]:
    pairs = {}
    for id, first in ours[0].items():
        signal = sum(energy(run[id]) for run in ours)
        distances = {
            other: sum(energy(a[id].ravel() - b[other].ravel()) for a, b in zip(ours, theirs, strict=True))
            for other, values in theirs[0].items()
            if values.squeeze().shape == first.squeeze().shape
        }
        if distances and min(distances.values()) <= _SAME_TENSOR * signal:
            pairs[id] = min(distances, key=distances.__getitem__)
    return pairs
