"""Bias correction: move each channel's bias until its mean is the reference's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from quantkit.convert import quantize
from quantkit.graph import Graph
from quantkit.interpreter.operations import Operation, prepare_graph
from quantkit.interpreter.workspace import Runner
from quantkit.models.rewriting import Rewriter
from quantkit.ops.fused_activation import tflite_range
from quantkit.ops.plan import per_tensor
from quantkit.ops.table import prepare
from quantkit.runtimes import find_runtime
from quantkit.tuning.draft import Draft, with_bias
from quantkit.tuning.layers import bias_position, real_bias
from quantkit.tuning.profile import Profile
from quantkit.tuning.samples import Spool
from quantkit.tuning.work import Work

# A bias moves only the outputs that are not at a limit. Where those are few, a full step would overshoot.
_FEWEST_MOVING = 0.5


def corrected(
    draft: Draft,
    profiles: Mapping[int, Profile],
    samples: Spool,
    rewriter: Rewriter,
    runtime: str,
    work: Work,
) -> Draft:
    """Layers go in order, each measured in the integer model with the earlier ones already corrected."""
    record = find_runtime(runtime)
    graph, prepared = prepare_graph(draft.graph, record, runtime)
    operations, corrections = list(prepared), {}
    readers = Counter(tensor.id for node in graph.nodes for tensor in node.inputs if tensor)
    places = {node.outputs[0].id: index for index, node in enumerate(graph.nodes)}
    layers = [
        (old, old.input(position))
        for old in draft.original.nodes
        if (position := bias_position(old)) is not None and old.output.id in profiles.keys() & places
    ]
    for done, (old, bias) in enumerate(layers, 1):
        if readers[bias.id] == 1 and rewriter.can_change_codes(bias):
            index = places[old.output.id]
            node = operations[index].node
            means, moving = _channel_means(
                replace(graph, outputs=node.outputs), operations[: index + 1], samples, runtime
            )
            corrections[bias.id] = (profiles[node.output.id].means - means) / np.maximum(
                moving, _FEWEST_MOVING
            )
            node = with_bias(node, real_bias(old) + corrections[bias.id])
            operations[index] = Operation(node, *prepare(node, record))
        work.progress("correcting biases", done, len(layers))
    return replace(draft, corrections=corrections)


def _channel_means(
    graph: Graph, operations: list[Operation], samples: Spool, runtime: str
) -> tuple[np.ndarray, np.ndarray]:
    """For each channel of the last operation: its mean, and the share of its codes within the limits."""
    node, run = operations[-1].node, Runner(graph, operations)
    lowest, highest = tflite_range(node).values()
    totals, moving, count = np.zeros(node.output.shape[-1]), np.zeros(node.output.shape[-1]), 0
    for sample in samples:
        pairs = zip(graph.inputs, sample, strict=True)
        (codes,) = run(
            [quantize(x, each.encoding, runtime=runtime) if each.encoding else x for each, x in pairs]
        )
        rows = codes.reshape(-1, codes.shape[-1])
        totals += rows.sum(0, np.int64)
        moving += ((rows > lowest) & (rows < highest)).sum(0, np.int32)
        count += len(rows)
    scale, zero_point = per_tensor(node.output)
    return (totals / count - zero_point) * scale, moving / count
