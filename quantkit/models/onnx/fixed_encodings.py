"""ONNX lets any operator write any encoding. Some of TFLite's assume one, and must be given it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

import numpy as np

from quantkit.element_types import code_range
from quantkit.encodings import Affine
from quantkit.graph import Graph, Node, Tensor

_KEEP_THEIR_INPUTS = ("AVERAGE_POOL_2D", "RELU6", "RESIZE_BILINEAR")
#: The lowest real value of each. Their codes reach from there to 1.
_BOUNDED = {"LOGISTIC": 0, "SOFTMAX": 0, "TANH": -1}


def with_fixed_encodings(graph: Graph) -> Graph:
    """The graph for any runtime but ONNX Runtime: with a QUANTIZE wherever TFLite's converter puts one."""
    tensors = [*graph.inputs, *graph.outputs]
    tensors += [each for node in graph.nodes for each in (*node.inputs, *node.outputs) if each]
    ids = count(1 + max(each.id for each in tensors))
    return replace(graph, nodes=tuple(each for node in graph.nodes for each in _rewritten(node, ids)))


def _rewritten(node: Node, ids: Iterator[int]) -> Iterator[Node]:
    def recoded(tensor: Tensor, encoding: Affine) -> Tensor:
        name = f"{tensor.name} (in TFLite's encoding)"
        return replace(tensor, id=next(ids), name=name, dtype=encoding.dtype, encoding=encoding, read=None)

    x, out = node.optional_input(0), node.outputs[0]
    if x is None or x.encoding is None or out.encoding is None:
        yield node
    elif node.operator in ("MINIMUM", "MAXIMUM"):
        given = node.input(0), node.input(1)
        inputs = [each if each.encoding == out.encoding else recoded(each, out.encoding) for each in given]
        yield from (Node("QUANTIZE", (a,), (b,)) for a, b in zip(given, inputs, strict=True) if a is not b)
        yield replace(node, inputs=tuple(inputs))
    elif (assumed := _assumed_encoding(node.operator, x.encoding)) in (None, out.encoding):
        yield node
    elif _is_global_pool(node):  # MEAN does rescale, and rounds only once
        axes = Tensor(next(ids), "axes", (2,), np.dtype(np.int32), read=lambda: np.array([1, 2], np.int32))
        yield replace(node, operator="MEAN", inputs=(x, axes), attributes={"keep_dims": True})
    else:
        assert assumed is not None
        inner = recoded(out, assumed)
        yield Node(node.operator, node.inputs, (inner,), node.attributes)
        yield Node("QUANTIZE", (inner,), (out,), {}, node.index, node.label)


def _assumed_encoding(operator: str, source: Affine) -> Affine | None:
    if operator not in _BOUNDED:
        return source if operator in _KEEP_THEIR_INPUTS else None
    if source.dtype == np.int16:
        return Affine(source.dtype, 2.0**-15)
    low, high = code_range(source.dtype)
    scale = (1 - _BOUNDED[operator]) / (high - low + 1)
    return Affine(source.dtype, scale, low - _BOUNDED[operator] / scale)


def _is_global_pool(node: Node) -> bool:
    window = node.attributes.get("filter_height"), node.attributes.get("filter_width")
    return window == node.input(0).shape[1:3] and not any(node.attributes["padding"])
