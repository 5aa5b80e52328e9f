"""From a graph to the plans that run it. Everything that can be wrong with a model is found here."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from quantkit.errors import InvalidValueError, QuantkitError
from quantkit.graph import Graph, Node, Tensor
from quantkit.ops.plan import Plan
from quantkit.ops.table import Cell, column, prepare
from quantkit.runtimes import Runtime

_MOST_FAULTS_LISTED = 8


class Operation(NamedTuple):
    """A node, its plan, and the cell of the operator table that made the plan."""

    node: Node
    plan: Plan
    cell: Cell

    @property
    def operands(self) -> list[Tensor]:
        """The tensors that `plan.evaluate` takes."""
        return self.plan.operands_of(self.node)

    @property
    def is_constant(self) -> bool:
        """Whether it was computed beforehand, as shape arithmetic is. Its outputs are then constants."""
        return all(tensor.is_constant for tensor in self.node.outputs)


def prepare_graph(graph: Graph, runtime: Runtime, runtime_name: str) -> tuple[Graph, tuple[Operation, ...]]:
    """The graph with what is known beforehand made constant, and an operation for each node."""
    if graph.format == "onnx" and runtime.operators != "onnx":
        from quantkit.models.onnx.fixed_encodings import with_fixed_encodings

        graph = with_fixed_encodings(graph)
    _refuse_unsupported(graph, runtime, runtime_name)
    _check_order(graph)
    prepared = list(prepare_each(graph, runtime))
    operations = [result for _, result in prepared if isinstance(result, Operation)]
    if faults := [(f"{node}: ", result) for node, result in prepared if not isinstance(result, Operation)]:
        if runtime.operators != "reals" and not any(
            each.encoding for node in graph.nodes for each in node.outputs
        ):
            raise InvalidValueError("it computes in floats; give the model with quantized activations")
        listed = [part for fault in faults[:_MOST_FAULTS_LISTED] for part in ("\n  ", *fault)]
        more = len(faults) - _MOST_FAULTS_LISTED
        raise InvalidValueError(
            f"it cannot run under {runtime_name}:", *listed, f"\n  and {more} more" * (more > 0)
        )
    made = {tensor.id: tensor for each in operations for tensor in each.node.outputs}
    outputs = tuple(made.get(tensor.id, tensor) for tensor in graph.outputs)
    return replace(graph, outputs=outputs, nodes=tuple(each.node for each in operations)), tuple(operations)


def prepare_each(graph: Graph, runtime: Runtime) -> Iterator[tuple[Node, Operation | QuantkitError]]:
    """Each node with its operation, or with the reason why it has none."""
    made: dict[int, Tensor] = {}  # the outputs so far, some of which have become constants
    for node in graph.nodes:
        node = replace(node, inputs=tuple(each and made.get(each.id, each) for each in node.inputs))
        try:
            operation = _prepared(node, runtime)
        except QuantkitError as error:
            yield node, error
        else:
            made |= {tensor.id: tensor for tensor in operation.node.outputs}
            yield operation.node, operation


def _prepared(node: Node, runtime: Runtime) -> Operation:
    plan, cell = prepare(node, runtime)
    operands = plan.operands_of(node)
    plan.check(operands, node.outputs)
    if node.operator == "SHAPE":  # it reads no element
        arrays = [np.broadcast_to(np.zeros((), each.dtype), each.shape) for each in operands]
    elif all(tensor.is_constant for tensor in operands):
        arrays = [tensor.values for tensor in operands]
    else:
        return Operation(node, plan, cell)
    results = plan.reference(*arrays)
    constants = map(_as_constant, node.outputs, results if isinstance(results, tuple) else [results])
    return Operation(replace(node, outputs=tuple(constants)), plan, cell)


def _as_constant(tensor: Tensor, values: np.ndarray) -> Tensor:
    return replace(tensor, read=lambda: np.asarray(values, tensor.dtype, order="C"))


def _refuse_unsupported(graph: Graph, runtime: Runtime, runtime_name: str) -> None:
    cells = column(runtime)
    missing = Counter(node.label or node.operator for node in graph.nodes if node.operator not in cells)
    if not missing:
        return
    names = ", ".join(name + f" ({count} times)" * (count > 1) for name, count in missing.items())
    has_custom = any(node.operator == "CUSTOM" for node in graph.nodes) and graph.format == "tflite"
    advice = "; if a compiler such as Vela made this model, run the one that it was given" * has_custom
    raise InvalidValueError(
        f"it has operators that quantkit cannot run under {runtime_name}: {names}{advice}"
    )


def _check_order(graph: Graph) -> None:
    """Every tensor must be written once, and before it is read. That also rules out a cycle."""
    written: set[int] = set()

    def write(writer: object, tensor: Tensor) -> None:
        if tensor.id in written or tensor.is_constant:
            raise InvalidValueError(f"{writer} writes tensor {tensor.name!r}, which already has a value")
        written.add(tensor.id)

    def read(reader: object, tensor: Tensor) -> None:
        if tensor.id not in written and not tensor.is_constant:
            raise InvalidValueError(
                f"{reader} reads tensor {tensor.name!r} before anything writes it: "
                "the graph has a cycle, is out of order, or lacks that tensor's data"
            )

    for tensor in graph.inputs:
        write("an input", tensor)
    for node in graph.nodes:
        if not node.outputs:
            raise InvalidValueError(f"{node} has no output")
        for tensor in filter(None, node.inputs):
            read(node, tensor)
        for tensor in node.outputs:
            write(node, tensor)
    for tensor in graph.outputs:
        read("an output", tensor)
