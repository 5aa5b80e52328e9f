"""The memory of one run, with every kernel bound to it. A tensor's place is reused once it is dead."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from quantkit.graph import Graph, Tensor
from quantkit.interpreter.operations import Operation
from quantkit.interpreter.schedule import Task, schedule
from quantkit.jit.steps import Program, aligned_empty
from quantkit.jit.threads import CACHE_LINE, get_num_threads


class Runner:
    """Computes a graph's outputs from inputs of its own types and shapes. Each caller gets a workspace."""

    def __init__(self, graph: Graph, operations: Sequence[Operation]) -> None:
        self._graph, self._tasks = graph, schedule(graph, operations)
        self._idle: list[Workspace] = []

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        threads = get_num_threads()
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = None
        if workspace is None or workspace.threads != threads:
            workspace = Workspace(self._graph, self._tasks, threads)
        outputs = workspace.run(inputs)
        self._idle.append(workspace)  # not after Ctrl-C, when a thread may still be writing to it
        return outputs


class Workspace:
    """Serves one caller at a time."""

    def __init__(self, graph: Graph, tasks: Sequence[Task], threads: int) -> None:
        self.threads = threads
        views = [task for task in tasks if task.plan.is_view]
        tasks = [task for task in tasks if not task.plan.is_view]
        owners: dict[int, int] = {}
        for view in views:
            owners[view.outputs[0].id] = owners.get(view.inputs[0].id, view.inputs[0].id)
        offsets, size = _places(graph, tasks, owners)
        arena = aligned_empty(size)

        def buffer(tensor: Tensor) -> np.ndarray:
            if tensor.is_constant:
                return tensor.values
            start = offsets[owners.get(tensor.id, tensor.id)]
            return arena[start : start + _size(tensor)].view(tensor.dtype).reshape(tensor.shape)

        self._inputs, self._outputs = list(map(buffer, graph.inputs)), list(map(buffer, graph.outputs))
        bound = (task.plan.bind([*map(buffer, task.inputs)], [*map(buffer, task.outputs)]) for task in tasks)
        self._program = Program([step for steps in bound for step in steps], threads)

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        for buffer, array in zip(self._inputs, inputs, strict=True):
            buffer[...] = array
        self._program()
        return [buffer.copy() for buffer in self._outputs]


def _size(tensor: Tensor) -> int:
    return prod(tensor.shape) * tensor.dtype.itemsize


def _places(graph: Graph, tasks: Sequence[Task], owners: dict[int, int]) -> tuple[dict[int, int], int]:
    """Each tensor's offset, in the first gap that holds it, and the bytes that they need in all."""
    readers = [*(task.inputs for task in tasks), graph.outputs]
    last_use = {
        owners.get(each.id, each.id): turn for turn, tensors in enumerate(readers) for each in tensors
    }
    offsets: dict[int, int] = {}
    live: list[tuple[int, int, int]] = []  # start, end and last use
    total = 0
    for turn, tensors in enumerate([graph.inputs, *(task.outputs for task in tasks)], -1):
        live = [place for place in live if place[2] >= turn]
        for tensor in tensors:
            start, size = 0, -(-_size(tensor) // CACHE_LINE) * CACHE_LINE
            for taken_from, taken_to, _ in sorted(live):
                if start + size <= taken_from:
                    break
                start = max(start, taken_to)
            live.append((start, start + size, last_use.get(tensor.id, turn)))
            offsets[tensor.id], total = start, max(total, start + size)
    return offsets, total
