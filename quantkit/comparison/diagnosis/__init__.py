"""Finds the cause of a difference, by applying each known fault and counting what it explains."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from quantkit.comparison.diagnosis import arithmetic, order, padding, parameters, storage
from quantkit.comparison.diagnosis.case import Case, Hypothesis
from quantkit.comparison.diagnosis.evidence import judge
from quantkit.comparison.pair import Pair

__all__ = ["Cause", "diagnose"]

# Where two explain the same, the earlier one is named first.
_FAULTS = (
    arithmetic.rounding,
    arithmetic.unsigned_zero_point,
    storage.signedness,
    storage.byte_order,
    storage.nibble_order,
    storage.int16_as_int8,
    arithmetic.quantized_twice,
    order.channel_order,
    padding.channel_blocks,
    order.layout,
    order.offset,
    padding.padded_rows,
    parameters.zero_point,
    parameters.saturation,
    arithmetic.wrapping,
    parameters.scale,
)
_FAULTS_THAT_CHANGE_LENGTH = (
    storage.int16_as_int8,
    order.offset,
    padding.channel_blocks,
    padding.padded_rows,
)
_COUNTED_IN_FULL = 1 << 20
_AS_GOOD_BITS = 4  # a second cause is listed if it leaves at most this much more unexplained


@dataclass(frozen=True)
class Cause:
    """A fault that explains the difference, and how to put it right.

    Of the `examined` elements (all of them, or a sample of a large tensor) `differing` differ. With the
    fault applied `explained` of those agree, and `remaining` elements differ, by up to `remaining_error`.
    """

    kind: str
    detail: str
    fix: str
    #: What was fitted, such as `zero_point`, `scale`, `permutation` or `runtimes`.
    parameters: Mapping[str, Any]
    examined: int
    differing: int
    explained: int
    remaining: int
    remaining_error: float


def diagnose(pair: Pair, suspects: np.ndarray) -> tuple[Cause, ...]:
    """The best cause, then any of another kind that fits as well. `suspects` are indices that differ."""
    case = Case(pair, suspects)
    if not case.sampled_difference.any():
        return ()
    faults = _FAULTS if pair.lengths_agree else _FAULTS_THAT_CHANGE_LENGTH
    hypotheses = [hypothesis for fault in faults for hypothesis in fault(case)]
    accepted = [(left, each) for each in hypotheses if (left := judge(case, each)) is not None]
    accepted.sort(key=lambda judged: judged[0] + judged[1].bits)
    best: dict[str, Hypothesis] = {}
    for left, hypothesis in accepted:
        if left <= accepted[0][0] + _AS_GOOD_BITS:
            best.setdefault(hypothesis.kind, hypothesis)
    return tuple(_counted(case, hypothesis) for hypothesis in best.values())


def _counted(case: Case, hypothesis: Hypothesis) -> Cause:
    indices = np.arange(case.pair.count) if case.pair.count <= _COUNTED_IN_FULL else case.sample
    differs = case.expected.compared[indices] != case.actual.compared[indices]
    left = np.abs(np.rint(np.nan_to_num(hypothesis.residual(indices))))
    return Cause(
        hypothesis.kind,
        hypothesis.detail,
        hypothesis.fix,
        hypothesis.parameters,
        examined=indices.size,
        differing=int(np.count_nonzero(differs)),
        explained=int(np.count_nonzero(differs & (left == 0))),
        remaining=int(np.count_nonzero(left)),
        remaining_error=float(left.max() * case.step),
    )
