"""Faults that any operator can have, whatever its plan: a wrong number in one of its tensors' encodings."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from quantkit.comparison.replay.faults.factors import SHIFT_FIX, describe_shift
from quantkit.comparison.replay.faults.rescaling import ROUNDING_FIX, ZERO_POINT_FIX
from quantkit.comparison.replay.faults.rounding import MODES, rounded
from quantkit.comparison.replay.faults.subject import COMMON, PLAUSIBLE, Fault, Subject
from quantkit.comparison.replay.faults.sums import OFFSET_FIX
from quantkit.element_types import code_range
from quantkit.encodings import Affine
from quantkit.errors import QuantkitError
from quantkit.graph import Node, Tensor
from quantkit.ops.matrix import MatrixPlan
from quantkit.ops.plan import per_tensor


def signedness(subject: Subject) -> Iterator[Fault]:
    dtype = subject.expected.dtype
    if dtype.itemsize == 1 and dtype.kind in "iu":
        other = "uint8" if dtype.kind == "i" else "int8"
        detail = f"writes {other} codes, which are 128 apart from those of {dtype}"
        flipped = subject.whole(lambda: (subject.expected.view(np.uint8) ^ 0x80).view(dtype))
        yield Fault("signedness", detail, "flip the top bit of each code", PLAUSIBLE - 1, flipped)


def quantizing(subject: Subject) -> Iterator[Fault]:
    """The rounding of an operator that turns real values into codes."""
    x, encoding = subject.inputs[0], subject.node.output.encoding
    if (
        subject.node.operator != "QUANTIZE"
        or x.dtype.kind != "f"
        or not encoding
        or encoding.axis is not None
    ):
        return
    scale, zero_point = per_tensor(subject.node.output)

    def codes(mode: str, early: int) -> np.ndarray:
        steps = rounded(x / np.float32(scale) + np.float32(early), mode)
        return np.clip(np.nan_to_num(steps) + zero_point - early, *code_range(subject.expected.dtype))

    for (mode, detail), early in product(MODES.items(), (0, zero_point)):
        detail = "adds the zero point first, and then " * bool(early) + detail
        yield Fault("rounding", detail, ROUNDING_FIX, COMMON + 1, subject.whole(codes, mode, early))


def faults(subject: Subject) -> Iterator[Fault]:
    if isinstance(subject.plan, MatrixPlan) or subject.prepare is None:
        return
    for fault, node, tensors in _changes(subject.node, subject.plan.operands_of(subject.node)):
        try:
            plan = subject.prepare(_with_encodings(node, tensors))
        except QuantkitError:
            continue  # the runtime, or the type, has no room for such a number
        yield fault(subject.evaluating(plan))


Changes = dict[Tensor, tuple[float, int]]


def _changes(node: Node, operands: list[Tensor]) -> Iterator[tuple[partial[Fault], Node, Changes]]:
    """Each fault but for its `predict`, the node, and wrong parameters for some of its tensors."""
    right = {
        each: per_tensor(each)
        for each in (*operands, node.output)
        if each.encoding and each.encoding.axis is None
    }
    inputs = [each for each in operands if each in right and right[each][1]]
    for chosen in ([inputs] if inputs else []) + [[each] for each in inputs if len(inputs) > 1]:
        what = f"the zero point {' and '.join(str(right[each][1]) for each in chosen)} of its input"
        for verb, times in ("does not subtract", 0), ("adds, and should subtract,", -1):
            fault = partial(Fault, "input-offset", f"{verb} {what}", OFFSET_FIX, COMMON + 2)
            yield fault, node, {each: (right[each][0], times * right[each][1]) for each in chosen}
    if node.output not in right:
        return
    scale, zero_point = right[node.output]
    for power in (1, -1):
        fault = partial(Fault, "multiplier", describe_shift(power), SHIFT_FIX, COMMON + 2)
        yield fault, node, {node.output: (scale / 2.0**power, zero_point)}
    if zero_point:
        detail = f"adds 0 to its result, not the output's zero point {zero_point}"
        yield (
            partial(Fault, "zero-point", detail, ZERO_POINT_FIX, PLAUSIBLE + 1),
            node,
            {node.output: (scale, 0)},
        )
    if (activation := node.attributes.get("activation", "none")) != "none":
        fault = partial(Fault, "activation", "leaves out its activation", f"apply {activation}", COMMON + 2)
        yield fault, replace(node, attributes={**node.attributes, "activation": "none"}), {}


def _with_encodings(node: Node, changes: Changes) -> Node:
    new = {each: replace(each, encoding=Affine(each.dtype, *numbers)) for each, numbers in changes.items()}
    inputs = tuple(each and new.get(each, each) for each in node.inputs)
    return replace(node, inputs=inputs, outputs=(new.get(node.output, node.output),))
