"""Runs a model from the board's own dumps, so that each layer's errors are its own."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from quantkit.comparison.replay.placing import Placed
from quantkit.graph import Graph
from quantkit.interpreter.operations import Operation

#: Arrays by tensor id.
Tensors = Mapping[int, np.ndarray]

# Real values have usually been through printf, which keeps six digits or six decimals.
_PRINTED = {"rtol": 5e-6, "atol": 5.1e-7}


class Prepared(NamedTuple):
    """A model as one runtime computes it."""

    runtime: str
    graph: Graph
    operations: Sequence[Operation]


class Walk(NamedTuple):
    """One runtime's pass over the dumps."""

    model: Prepared
    #: What each operator gives from the board's inputs to it.
    computed: dict[int, np.ndarray]
    #: What the next operators read: the board's dump where there is a whole one, and otherwise `computed`.
    fed: dict[int, np.ndarray]
    #: The ids of the dumped tensors that differ from `computed`, and those that are beyond the tolerance.
    differing: list[int]
    beyond: list[int]
    #: The tensors that are not computed but taken as known: the model's inputs, and what a fault gave.
    given: Tensors

    @property
    def mismatch(self) -> tuple[int, int]:
        """Less is better."""
        return len(self.beyond), len(self.differing)


def best_walks(
    models: Iterable[Prepared], inputs: Tensors, dumps: Mapping[int, Placed], tolerance: float
) -> list[Walk]:
    """The passes of the runtimes under which the fewest dumps differ."""
    best: list[Walk] = []
    for model in models:
        least = best[0].mismatch if best else (math.inf, math.inf)
        found = _walk(model, inputs, dumps, tolerance, least)
        if found.mismatch <= least:
            best = [found] if found.mismatch < least else [*best, found]
    return best


def walk_again(walk: Walk, known: Tensors, dumps: Mapping[int, Placed]) -> Walk:
    """The same pass, but with more tensors taken as `known`."""
    return _walk(walk.model, {**walk.given, **known}, dumps, 0, (math.inf, math.inf))


def _walk(
    model: Prepared, inputs: Tensors, dumps: Mapping[int, Placed], tolerance: float, most: tuple[float, float]
) -> Walk:
    """Compute every tensor that can be. It stops early once the mismatch is more than `most`."""
    result = Walk(model, {}, dict(inputs), [], [], inputs)
    for operation in model.operations:
        result.computed.update(evaluate(operation, result.fed))
        for id in (tensor.id for tensor in operation.node.outputs):
            dump, codes = dumps.get(id), result.computed.get(id)
            if dump is not None and codes is not None:
                if not agrees(codes, dump.values):
                    result.differing.append(id)
                    result.beyond.extend(
                        [id] * (not tolerance or largest_error(codes, dump.values) > tolerance)
                    )
                elif dump.is_whole and codes.dtype.kind in "iu":
                    result.computed[id] = dump.as_input()  # so that a dozen runtimes share one copy
            if dump is not None and dump.is_whole:
                result.fed[id] = dump.as_input()
            elif codes is not None:
                result.fed.setdefault(id, codes)
        if result.mismatch > most:
            break
    return result


def largest_error(computed: np.ndarray, dumped: np.ndarray) -> float:
    """The largest difference of a flat dump from a tensor, as far as both go."""
    errors = computed.reshape(-1)[: dumped.size].astype(np.float64) - dumped[: computed.size]
    return float(np.abs(errors).max(initial=0))


def operands(operation: Operation, known: Tensors) -> list[np.ndarray]:
    return [each.values if each.is_constant else known[each.id] for each in operation.operands]


def evaluate(operation: Operation, known: Tensors) -> dict[int, np.ndarray]:
    """An operation's outputs by id; none if one of its inputs is not known."""
    outputs = operation.node.outputs
    if operation.is_constant:
        return {tensor.id: tensor.values for tensor in outputs}
    if not all(each.is_constant or each.id in known for each in operation.operands):
        return {}
    return dict(
        zip((each.id for each in outputs), operation.plan.evaluate(*operands(operation, known)), strict=True)
    )


def run_through(operations: Iterable[Operation], known: Tensors) -> dict[int, np.ndarray]:
    """The `known` tensors, and all that `operations` compute from them."""
    tensors = dict(known)
    for operation in operations:
        tensors |= evaluate(operation, tensors)
    return tensors


def agrees(computed: np.ndarray, dumped: np.ndarray) -> bool:
    """Whether a flat dump equals a tensor, as far as the dump goes."""
    start = computed.reshape(-1)[: dumped.size]
    if start.size != dumped.size:
        return False
    if computed.dtype.kind in "iub":
        return bool((start == dumped).all())
    return bool(np.allclose(dumped, start, _PRINTED["rtol"], _PRINTED["atol"]))


def stretch(operations: Sequence[Operation], tensor: int, dumps: Mapping[int, Placed]) -> list[Operation]:
    """The operations, in order, that lead to a tensor from the nearest whole dumps before it."""
    needed, found = {tensor}, []
    for operation in reversed(operations):
        if any(each.id in needed for each in operation.node.outputs):
            found.append(operation)
            unseen = (
                each for each in operation.operands if not (each.id in dumps and dumps[each.id].is_whole)
            )
            needed |= {each.id for each in unseen if not each.is_constant}
    return found[::-1]
