"""A model with some of its parameters changed, before it is written."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import numpy as np

from quantkit.element_types import code_range
from quantkit.encodings import Affine
from quantkit.graph import Graph, Node, Tensor
from quantkit.models.rewriting import Change
from quantkit.tuning.layers import bias_position, bias_scales, input_position, real_bias

#: Room is left for the products that are added to a bias.
BIAS_HEADROOM = 1 << 26


@dataclass(frozen=True)
class Draft:
    original: Graph
    #: By tensor id.
    encodings: Mapping[int, Affine] = field(default_factory=dict)
    #: What is added to a bias, in real values, by the bias's id.
    corrections: Mapping[int, np.ndarray] = field(default_factory=dict)

    @cached_property
    def graph(self) -> Graph:
        """The original with these changes. Each bias follows its layer's input scale."""

        @cache
        def changed(tensor: Tensor) -> Tensor:
            return (
                replace(tensor, encoding=self.encodings[tensor.id]) if tensor.id in self.encodings else tensor
            )

        def rebuilt(old: Node) -> Node:
            inputs = tuple(tensor and changed(tensor) for tensor in old.inputs)
            node = replace(old, inputs=inputs, outputs=tuple(map(changed, old.outputs)))
            if (position := self._changed_bias(old)) is None:
                return node
            return with_bias(node, real_bias(old) + self.corrections.get(old.input(position).id, 0))

        graph = self.original
        inputs, outputs = tuple(map(changed, graph.inputs)), tuple(map(changed, graph.outputs))
        return Graph(graph.format, inputs, outputs, tuple(map(rebuilt, graph.nodes)))

    def _changed_bias(self, node: Node) -> int | None:
        position = bias_position(node)
        if position is None:
            return None
        is_changed = (
            node.input(input_position(node)).id in self.encodings
            or node.input(position).id in self.corrections
        )
        return position if is_changed else None

    def changes(self) -> Iterator[tuple[int, Change]]:
        """What a `Rewriter` must write."""
        for id, encoding in self.encodings.items():
            yield id, Change(np.asarray(encoding.scale), int(np.asarray(encoding.zero_point)))
        for old, node in zip(self.original.nodes, self.graph.nodes, strict=True):
            if (position := self._changed_bias(old)) is not None:
                bias = node.input(position)
                is_same = np.array_equal(bias.values, old.input(position).values) and not bias.values.any()
                yield bias.id, Change(bias_scales(node), 0, None if is_same else bias.values)


def with_bias(node: Node, real: np.ndarray) -> Node:
    """The layer with this bias, in the scales that its input and weights give it."""
    position = bias_position(node)
    assert position is not None
    old = node.input(position)
    limit = min(code_range(old.dtype)[1], 1 << 47)  # TFLite's 64-bit sums have 48 bits
    limit -= BIAS_HEADROOM * (old.dtype.itemsize > 2)
    codes = np.rint(real / bias_scales(node)).clip(-limit, limit).astype(old.dtype).reshape(old.shape)
    bias = replace(old, encoding=None, read=lambda: codes)
    return replace(node, inputs=(*node.inputs[:position], bias, *node.inputs[position + 1 :]))
