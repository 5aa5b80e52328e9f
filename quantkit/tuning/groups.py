"""Which tensors must share their parameters, and which must keep them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from quantkit.encodings import Affine
from quantkit.graph import Graph, Node, Tensor
from quantkit.models.rewriting import Rewriter
from quantkit.tuning.layers import WEIGHTED, bias_position, input_position

IS_AN_INPUT = "it is an input"
# These rescale, so their output's parameters are its own. Every other operator passes codes on as they are.
_RESCALING = (
    *(*WEIGHTED, "ADD", "SUB", "MUL", "DIV", "MEAN", "SUM", "QUANTIZE", "HARD_SWISH", "HARD_SIGMOID"),
    *("LEAKY_RELU", "PRELU", "SOFTMAX", "LOGISTIC", "TANH"),
)
_FIXED_OUTPUT = ("SOFTMAX", "LOGISTIC", "TANH")
_AVERAGING = ("AVERAGE_POOL_2D", "RESIZE_BILINEAR")
_AT_THE_EDGE = ("QUANTIZE", "DEQUANTIZE", "RESHAPE", "TRANSPOSE")


@dataclass(eq=False)
class Group:
    """Tensors with one scale and zero point between them, in the order in which they are computed."""

    tensors: list[Tensor]
    #: Those whose values are new, rather than moved or picked from another member's.
    sources: list[Tensor]
    #: The node that writes the first. None for an input.
    maker: Node | None
    #: Members that are averages of another's codes, and so are rounded a second time.
    averages: list[Tensor] = field(default_factory=list)
    #: Why its parameters must stay, if they must.
    fixed: str | None = None

    @property
    def encoding(self) -> Affine:
        assert self.tensors[0].encoding is not None
        return self.tensors[0].encoding


def find_groups(graph: Graph, rewriter: Rewriter, *, tune_ends: bool) -> list[Group]:
    """Every quantized tensor that is computed at run time is in one."""
    by_id: dict[int, Group] = {}
    written = [(None, graph.inputs), *((node, node.outputs) for node in graph.nodes)]
    for node, tensors in written:
        for tensor in filter(_has_one_range, tensors):
            sharing = [by_id[each.id] for each in _passed_on(node, tensor) if each.id in by_id]
            group, *others = dict.fromkeys(sharing or [Group([], [tensor], node)])
            for other in others:
                group.tensors += other.tensors
                group.sources += other.sources
                group.averages += other.averages
            if sharing and node and node.operator in _AVERAGING:
                group.averages.append(tensor)
            group.tensors.append(tensor)
            by_id |= dict.fromkeys((each.id for each in group.tensors), group)
    for tensor, reason in _constraints(graph, rewriter, tune_ends):
        if tensor.id in by_id:
            by_id[tensor.id].fixed = by_id[tensor.id].fixed or reason
    return list(dict.fromkeys(by_id.values()))


def _has_one_range(tensor: Tensor) -> bool:
    encoding = tensor.encoding
    return (
        encoding is not None
        and encoding.axis is None
        and not tensor.is_constant
        and tensor.dtype.itemsize <= 2
    )


def _passed_on(node: Node | None, output: Tensor) -> list[Tensor]:
    """The inputs whose codes the node passes on to this output."""
    if node is None or node.operator in _RESCALING:
        return []
    return [tensor for tensor in node.inputs if tensor and tensor.encoding == output.encoding]


def _constraints(graph: Graph, rewriter: Rewriter, tune_ends: bool) -> Iterator[tuple[Tensor, str]]:
    if not tune_ends:
        yield from _ends(graph)
    readers = Counter(tensor.id for node in graph.nodes for tensor in node.inputs if tensor)
    for node in graph.nodes:
        for tensor in filter(_has_one_range, node.outputs):
            if node.operator in _FIXED_OUTPUT:
                yield tensor, f"the format fixes the output of {node.operator}"
            if any(each.is_constant for each in _passed_on(node, tensor)):
                yield tensor, "it shares its parameters with a constant"
        if (position := bias_position(node)) is not None:
            bias = node.input(position)
            can_follow = rewriter.can_change_codes(bias) or not bias.values.any()
            if readers[bias.id] > 1 or not (can_follow and rewriter.can_change_parameters(bias)):
                yield node.input(input_position(node)), f"the bias of {node} could not follow"
        for tensor in filter(_has_one_range, filter(None, (*node.inputs, *node.outputs))):
            assert tensor.encoding is not None
            if not rewriter.can_change_parameters(tensor):
                yield tensor, "the file does not hold its parameters apart from others"
            if tensor.dtype.itemsize == 2 and np.frexp(tensor.encoding.scale)[0] == 0.5:
                yield tensor, "int16 kernels may rely on a scale that is a power of two"


def _ends(graph: Graph) -> Iterator[tuple[Tensor, str]]:
    """The inputs and outputs, and the codes that float ones are converted to or from."""
    inputs, outputs = set(graph.inputs), set(graph.outputs)
    for node in graph.nodes:
        if node.operator in _AT_THE_EDGE and node.input(0) in inputs and node.input(0).encoding is None:
            inputs.add(node.output)
    for node in reversed(graph.nodes):
        if node.operator in _AT_THE_EDGE and node.output in outputs and node.output.encoding is None:
            outputs.add(node.input(0))
    yield from ((tensor, IS_AN_INPUT) for tensor in inputs)
    yield from ((tensor, "it is an output") for tensor in outputs)
