"""A model's operators, each with the constants that firmware needs for it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from quantkit.firmware.cmsis import Constants, constants_of, dims
from quantkit.graph import Node, Tensor
from quantkit.interpreter.operations import Operation, prepare_each
from quantkit.models import ModelSource, read_graph
from quantkit.ops.table import Cell, runtime_for


class LayerConstants(NamedTuple):
    """One operator. If it cannot be prepared, it has an `error` and no constants."""

    node: Node
    constants: Constants
    #: What is known of the runtime's arithmetic for it.
    cell: Cell | None = None
    error: str | None = None


def layer_constants(model: ModelSource, runtime: str | None = None) -> list[LayerConstants]:
    """Each operator of a .tflite or .onnx `model`, with the numbers that `runtime` computes it from.

    The `constants` are named as CMSIS-NN's arguments, and `export` writes the same as C. The default
    runtime is the format's own.

    >>> layer = layer_constants("model.tflite")[0]
    >>> layer.node.operator, layer.constants["stride_w"], layer.constants["multiplier"].shape
    ('CONV_2D', 2, (8,))
    """
    graph = read_graph(model)
    record = runtime_for("CONV_2D", graph.format if runtime is None else runtime)
    return [
        describe(result) if isinstance(result, Operation) else LayerConstants(node, {}, error=str(result))
        for node, result in prepare_each(graph, record)
    ]


def describe(operation: Operation) -> LayerConstants:
    """The operator's own constants, after the dimensions of its tensors and the data of constant operands."""
    node, constants = operation.node, Constants()
    for side, tensors in ("input", operation.operands), ("output", node.outputs):
        for name, tensor in named(side, tensors):
            constants[f"{name}_dims"] = dims(tensor.shape)
            if tensor.is_constant:
                constants[f"{name}_data"] = tensor.values
    return LayerConstants(node, constants | constants_of(node, operation.plan), operation.cell)


def named(side: str, tensors: Sequence[Tensor]) -> list[tuple[str, Tensor]]:
    """As CMSIS-NN names them: "input" if there is one, and otherwise "input_1", "input_2" and so on."""
    if len(tensors) == 1:
        return [(side, tensors[0])]
    return [(f"{side}_{number}", tensor) for number, tensor in enumerate(tensors, 1)]
