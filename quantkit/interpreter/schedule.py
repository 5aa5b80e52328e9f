"""What a run must do when only the outputs are wanted. No step here changes a single code."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from quantkit.graph import Graph, Node, Tensor
from quantkit.interpreter.operations import Operation
from quantkit.ops.convolution import ConvolutionPlan
from quantkit.ops.plan import Plan


class Task(NamedTuple):
    plan: Plan
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]


def schedule(graph: Graph, operations: Sequence[Operation]) -> list[Task]:
    """The tasks that the outputs depend on, in order."""
    makers = {tensor.id: each.node for each in operations for tensor in each.node.outputs}
    needed, tasks = {tensor.id for tensor in graph.outputs}, []
    for operation in reversed(operations):
        if operation.is_constant or not any(tensor.id in needed for tensor in operation.node.outputs):
            continue
        task = Task(operation.plan, operation.operands, operation.node.outputs)
        task = _with_padding_absorbed(task, makers.get(task.inputs[0].id))
        needed |= {tensor.id for tensor in task.inputs}
        tasks.append(task)
    return tasks[::-1]


def _with_padding_absorbed(task: Task, before: Node | None) -> Task:
    """A convolution pads as it reads, which saves the copy that a PAD in front of it would make."""
    plan = task.plan
    if not isinstance(plan, ConvolutionPlan) or before is None or before.operator != "PAD":
        return task
    source, sizes = before.input(0), before.input(1).values.tolist()
    pads_with_zero_point = before.optional_input(2) is None and source.encoding == before.output.encoding
    if not pads_with_zero_point or any(sizes[0] + sizes[3]) or 0 in source.shape:
        return task
    top, bottom, left, right = (
        own + more for own, more in zip(plan.padding, sizes[1] + sizes[2], strict=True)
    )
    return Task(replace(plan, padding=(top, bottom, left, right)), [source], task.outputs)
