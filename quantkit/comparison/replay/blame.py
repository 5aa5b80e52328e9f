"""From a dump that differs to the operator at fault, and the cause."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from quantkit.comparison.diagnosis import Cause
from quantkit.comparison.replay.faults import (
    Fault,
    Subject,
    evidence,
    families,
    find_clues,
    find_faults,
    predicted,
)
from quantkit.comparison.replay.faults.stale import find_unwritten
from quantkit.comparison.replay.faults.subject import EVERY_ROW, PLAUSIBLE, Rows
from quantkit.comparison.replay.placing import Placed
from quantkit.comparison.replay.walk import (
    Tensors,
    Walk,
    agrees,
    operands,
    run_through,
    stretch,
    walk_again,
)
from quantkit.comparison.report import Comparison
from quantkit.comparison.tensors import compare
from quantkit.errors import Hint, InvalidValueError, QuantkitError
from quantkit.graph import Node
from quantkit.interpreter.operations import Operation
from quantkit.ops.plan import Plan
from quantkit.ops.table import prepare
from quantkit.runtimes import find_runtime

# Causes that may lie in how a tensor was dumped, when the board itself went on with the right one.
_OF_STORAGE = (
    "layout",
    "channel-blocks",
    "padded-rows",
    "signedness",
    "byte-order",
    "offset",
    "int16-as-int8",
)
# Trying one fault in every operator of a stretch computes at most this many codes, or the search is left out.
_MOST_CODES_IN_A_STRETCH = 3_000_000
# A stretch has thousands of faults, and later layers blur them, so each needs more evidence.
_STRETCH_BITS = 10
_MOST_FRUITLESS_SEARCHES = 3
_FEWEST_MOVED = 8  # codes, to blame the layout: some order of the axes fits any few
_UNWRITTEN_FIX = (
    "check the loop's bounds and its tail, the size of the copy or DMA, and that caches are flushed"
)


class Finding(NamedTuple):
    """What is known of one dump that differs."""

    comparison: Comparison
    causes: tuple[Cause, ...]
    #: The operator at fault, if it is known, and otherwise the one that wrote the dump.
    node: Node
    #: The operators that may be at fault. More than one if layers were not dumped and no cause tells.
    in_doubt: tuple[Node, ...]
    #: Whether the causes are faults of the operator, and not just descriptions of the tensor.
    is_inside: bool = False
    #: Whether later layers show that the board held the right tensor, so that only its dump is wrong.
    only_the_dump: bool = False
    clues: tuple[str, ...] = ()
    #: With a fault inside `node`, gives the whole output that the board must have had.
    predict: Callable[[Rows], np.ndarray] | None = None


@dataclass
class Investigation:
    """Looks into the dumps that differ, in the order of the network."""

    #: The best pass, and then those of other runtimes that match as many dumps.
    walks: Sequence[Walk]
    dumps: Mapping[int, Placed]
    #: All the runtimes that suit the model, whether or not they were tried.
    runtimes: Sequence[str]
    partial: bool
    tolerance: float
    findings: dict[int, Finding] = field(default_factory=dict)
    _computed: dict[int, np.ndarray] = field(default_factory=dict)
    _fruitless: int = 0

    def run(self) -> None:
        """Fill `findings`."""
        for operation in self.walks[0].model.operations:
            # An add of two dumps that are in the wrong layout agrees with its own dump, which is so too.
            sources = [self.findings.get(each.id) for each in operation.operands]
            inherits = any(each and each.only_the_dump and each.causes for each in sources)
            for id in (each.id for each in operation.node.outputs):
                best = self.walks[0]
                if id in best.differing or (inherits and id in self.dumps and id in best.computed):
                    self._look_into(id)
                    self._go_on_with_fault(self.findings.get(id))

    def _go_on_with_fault(self, finding: Finding | None) -> None:
        """What the board did not dump in full follows from the fault, so that later layers are not blamed."""
        if finding is None or finding.predict is None:
            return
        tensor = finding.node.output
        if not (tensor.id in self.dumps and self.dumps[tensor.id].is_whole):
            codes = predicted(finding.predict, EVERY_ROW).astype(tensor.dtype).reshape(tensor.shape)
            self.walks = [walk_again(each, {tensor.id: codes}, self.dumps) for each in self.walks]

    def _look_into(self, tensor: int) -> None:
        """Add the finding for the tensor with this id, unless an earlier dump alone is to blame."""
        best, dump = self.walks[0], self.dumps[tensor]
        operations = stretch(best.model.operations, tensor, self.dumps)
        computed = self._computed[tensor] = best.computed[tensor]
        comparison = None
        # If this layer follows from what an earlier one should have been, that one was merely dumped wrongly.
        doubted = {each.id for operation in operations for each in operation.operands} & self.findings.keys()
        if doubted := {id for id in doubted if self.dumps[id].is_whole}:
            retried = run_through(operations, best.fed | {id: self._computed[id] for id in doubted})[tensor]
            kinds = {cause.kind for id in doubted for cause in self.findings[id].causes} & set(_OF_STORAGE)
            again = compare_dump(retried, dump, self.partial, self.tolerance) if kinds else None
            if agrees(retried, dump.values) or (again and kinds & {cause.kind for cause in exact(again)}):
                self.findings |= {id: self.findings[id]._replace(only_the_dump=True) for id in doubted}
                if agrees(retried, dump.values):
                    return
                self._computed[tensor], comparison = retried, again
        is_settled = comparison is not None
        if not (is_settled or tensor in best.differing):
            return
        comparison = comparison or compare_dump(computed, dump, self.partial, self.tolerance)
        nodes = tuple(each.node for each in operations if not each.is_constant) or (operations[-1].node,)
        finding = Finding(comparison, exact(comparison), nodes[-1], nodes)
        can_search = dump.values.dtype.kind in "iu" and dump.values.size <= computed.size
        if (
            can_search
            and not (is_settled or comparison.passed)
            and self._fruitless < _MOST_FRUITLESS_SEARCHES
        ):
            finding = self._searched(finding, tensor)
            self._fruitless += not finding.causes
        self.findings[tensor] = finding

    def _searched(self, finding: Finding, tensor: int) -> Finding:
        dump, of_tensor, walks = self.dumps[tensor], finding.causes, self._distinct_walks(tensor)
        stretches = [stretch(walk.model.operations, tensor, self.dumps) for walk in walks]
        last, subject = stretches[0][-1], None
        if len(last.node.outputs) == 1 and not last.is_constant:
            subjects = [
                self._subject(walk, each[-1], dump.values)
                for walk, each in zip(walks, stretches, strict=True)
            ]
            if faults := _faults_in(subjects):
                return _blaming(finding, last.node, faults, also=of_tensor)
            subject = subjects[0]
        if of_tensor:
            return finding._replace(in_doubt=finding.in_doubt[-1:])
        if dump.is_whole and (detail := self._unwritten(last, dump)):
            fault = Fault("unwritten", detail, _UNWRITTEN_FIX, 0, np.asarray)
            return _blaming(finding, finding.node, [fault])._replace(predict=None)
        for walk, operations in zip(walks[:2], stretches, strict=False):
            if found := self._fault_in_stretch(walk, operations, dump):
                return _blaming(finding, found[0], [found[1]])
        return finding._replace(clues=tuple(find_clues(subject)) if subject and subject.wrong.any() else ())

    def _distinct_walks(self, tensor: int) -> list[Walk]:
        """Runtimes that the other dumps cannot tell apart may still compute this one differently."""
        walks: dict[object, Walk] = {}
        for walk in self.walks:
            plan = stretch(walk.model.operations, tensor, self.dumps)[-1].plan
            walks.setdefault((_arithmetic(plan), walk.computed[tensor].tobytes()), walk)
        return list(walks.values())

    def _subject(self, walk: Walk, operation: Operation, dump: np.ndarray | None) -> Subject:
        node, given = operation.node, {each.id for each in walk.model.graph.inputs} - self.dumps.keys()
        others = dict(self._other_plans(node, walk.model.runtime))
        positions = [at for at, each in enumerate(operation.operands) if each.id in given]
        expected = walk.computed[node.output.id]
        runtime = find_runtime(walk.model.runtime)
        return Subject(
            node,
            operation.plan,
            operands(operation, walk.fed),
            expected,
            dump,
            prepare=lambda changed: prepare(changed, runtime).plan,
            other_plans=others,
            given_inputs=positions,
        )

    def _other_plans(self, node: Node, own: str) -> Iterator[tuple[str, Plan]]:
        for name in self.runtimes:
            try:
                if name != own:
                    yield name, prepare(node, find_runtime(name)).plan
            except QuantkitError:
                pass  # that runtime lacks the operator

    def _unwritten(self, operation: Operation, dump: Placed) -> str | None:
        graph, fed = self.walks[0].model.graph, self.walks[0].fed
        others = {
            f"the model's input {at}": fed[each.id] for at, each in enumerate(graph.inputs) if each.id in fed
        }
        for node in graph.nodes:
            if dump.tensor.id in (each.id for each in node.outputs):
                break
            others |= {str(node): fed[each.id] for each in node.outputs if each.id in fed}
        encoding = dump.tensor.encoding
        zero_point = encoding.zero_point if encoding and isinstance(encoding.zero_point, int) else None
        computed, recent_first = self.walks[0].computed[dump.tensor.id], dict(reversed(others.items()))
        padded = max(np.ravel(getattr(operation.plan, "padding", 0)))
        return find_unwritten(computed, dump.as_input(), zero_point, recent_first, padded)

    def _fault_in_stretch(
        self, walk: Walk, operations: list[Operation], dump: Placed
    ) -> tuple[Node, Fault] | None:
        """The one fault in an operator that was not dumped that reproduces the dump, if there is just one."""
        sizes = [math.prod(each.node.outputs[0].shape) for each in operations]
        if sum(size * (at + 1) for at, size in enumerate(sizes)) > _MOST_CODES_IN_A_STRETCH:
            return None
        bits = (
            evidence(walk.computed[dump.tensor.id].reshape(-1)[: dump.values.size], dump.values)
            - _STRETCH_BITS
        )
        found: dict[tuple[Node, str], Fault] = {}
        for at, operation in enumerate(operations[:-1]):
            tensor = operation.node.outputs[0]
            if len(operation.node.outputs) > 1 or operation.is_constant or tensor.dtype.kind not in "iu":
                continue
            subject, start = self._subject(walk, operation, None), self.dumps.get(tensor.id)
            for fault, output in _distinct_outputs(subject, min(bits, PLAUSIBLE + 1)):
                if start is None or agrees(output, start.values):
                    known: Tensors = walk.fed | {tensor.id: output}
                    if agrees(run_through(operations[at + 1 :], known)[dump.tensor.id], dump.values):
                        found.setdefault((operation.node, fault.kind), fault)
        return next(((node, fault) for (node, _), fault in found.items() if len(found) == 1), None)


def _arithmetic(plan: Plan) -> object:
    """What two plans of one operator share if they round alike."""
    stage = getattr(plan, "stage", plan)
    return type(stage), getattr(stage, "rounding", "")


def _faults_in(subjects: Sequence[Subject]) -> list[Fault]:
    """The faults of an operator, given as the subject of each runtime that fits the other dumps."""
    first, came_close = subjects[0], False
    for subject, suffix in chain(((each, "") for each in subjects), _with_other_roundings(subjects)):
        if not subject.wrong.any():
            continue
        # Runtimes differ by a code or so, so a slow fault that was far off under one is so under all.
        is_alike = subject is not first and all(map(np.array_equal, first.inputs, subject.inputs))
        search = find_faults(subject, quickly=is_alike and not came_close)
        came_close |= search.came_close
        if faults := [each for each in search.faults if not (suffix and each.kind == "rounding")]:
            return [each._replace(detail=each.detail + suffix) for each in faults]
    return []


def _with_other_roundings(subjects: Sequence[Subject]) -> Iterator[tuple[Subject, str]]:
    """A kernel that somebody wrote anew may have its own rounding, as well as its bug."""
    first, tried = subjects[0], {_arithmetic(each.plan) for each in subjects}
    for name, plan in first.other_plans.items() if first.largest_error > 1 else ():
        if _arithmetic(plan) not in tried and find_runtime(name).chip is None:
            tried.add(_arithmetic(plan))
            subject = replace(first, plan=plan, expected=plan.evaluate(*first.inputs)[0], other_plans={})
            yield replace(subject, prepare=None), f", and rounds as {name} does"


def _distinct_outputs(subject: Subject, most_price: float) -> Iterator[tuple[Fault, np.ndarray]]:
    seen = {subject.expected.tobytes()}
    faults = (fault for family in families(subject) for fault in family if fault.price <= most_price)
    for fault in sorted(faults, key=lambda fault: fault.price):
        codes = predicted(fault.predict, EVERY_ROW).astype(subject.expected.dtype)
        if (key := codes.tobytes()) not in seen:
            seen.add(key)
            yield fault, codes.reshape(subject.expected.shape)


def _blaming(finding: Finding, node: Node, faults: list[Fault], also: Sequence[Cause] = ()) -> Finding:
    report = finding.comparison
    counts: Any = report.count, report.differing, report.differing, 0, 0.0
    causes = [Cause(fault.kind, fault.detail, fault.fix, dict(fault.parameters), *counts) for fault in faults]
    causes += [cause for cause in also if all(cause.kind != fault.kind for fault in faults)]
    return finding._replace(
        causes=tuple(causes), node=node, in_doubt=(node,), is_inside=True, predict=faults[0].predict
    )


def exact(comparison: Comparison) -> tuple[Cause, ...]:
    """The causes of a comparison that leave no difference."""
    if comparison.verdict.kind == "constant":
        return ()  # many faults flatten an output
    return tuple(cause for cause in comparison.causes if cause.remaining == 0 and _is_proven(cause))


def _is_proven(cause: Cause) -> bool:
    if cause.kind == "offset":  # what it pushes out of the tensor is not compared, so that must be little
        return 8 * (cause.parameters["elements"] or 0) <= cause.examined
    return cause.kind != "layout" or cause.differing >= _FEWEST_MOVED


def compare_dump(computed: np.ndarray, dump: Placed, partial: bool, tolerance: float) -> Comparison:
    """A tensor against its dump. A dump of another size is refused, unless a cause accounts for that."""
    is_cut = partial and dump.values.size < computed.size
    values = dump.values.reshape(computed.shape) if dump.is_whole else dump.values
    try:
        report = compare(
            computed, values, dump.tensor.encoding, runtime="tflite", tolerance=tolerance, partial=is_cut
        )
    except InvalidValueError:
        if dump.is_whole:
            raise
        raise wrong_size(dump) from None
    return replace(report, _pair=replace(report._pair, channels_last=True))


def wrong_size(dump: Placed) -> InvalidValueError:
    size = math.prod(dump.tensor.shape)
    advice = ("; if it was cut short, give ", Hint("partial", True)) if 0 < dump.values.size < size else ()
    return InvalidValueError(
        f"{dump.label} holds {dump.values.size:,} values, but {dump.title} has shape "
        f"{dump.tensor.shape}, which needs {size:,}",
        *advice,
    )
