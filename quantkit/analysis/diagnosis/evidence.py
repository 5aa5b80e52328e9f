"""Whether a hypothesis explains a difference, and whether chance could have done as well.

Evidence is measured in bits: how much shorter one side is to write down with the hypothesis than
without. Constant, sparse, smooth and tiny tensors are short anyway, so they cannot supply much.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from quantkit.analysis.diagnosis.case import Case, Hypothesis, commonest

# Chance saves this many bits once in 2^12 tries.
_CONVINCING_BITS = 12
_LEFTOVER = 0.1
_LEFTOVER_OF_NOISE = 0.3
_STRAYS_WHEN_PINNED = 0.05


class Verdict(NamedTuple):
    """The bits that an accepted hypothesis saves, without and with the cost of its parameters."""

    fit: float
    score: float


def judge(case: Case, hypothesis: Hypothesis) -> Verdict | None:
    """None, unless the hypothesis explains nearly everything and is no coincidence."""
    residual = np.rint(hypothesis.residual(case.sample))
    covered = ~np.isnan(residual)
    before, after = np.abs(case.sampled_difference[covered]), np.abs(residual[covered])
    if not (hypothesis.proven or _explains(before, after, hypothesis.freedom)):
        return None
    without, leftover = _error_bits(before), _error_bits(after)
    verdict = Verdict(without - leftover, without - leftover - hypothesis.bits)
    if hypothesis.proven:
        return verdict
    if not _is_pinned(case, hypothesis, after):
        without = min(without, _own_bits(case, hypothesis, case.sample[covered]))
    return verdict if without - leftover - hypothesis.bits >= _CONVINCING_BITS else None


def _explains(before: np.ndarray, after: np.ndarray, freedom: int) -> bool:
    if np.count_nonzero(before) <= freedom:
        return False
    if np.count_nonzero(after) <= _LEFTOVER * (np.count_nonzero(before) - freedom):
        return True
    # With noise on top, the size of the error must go instead, and not only at a few fitted outliers.
    squares = np.square(before)
    power = np.sort(squares)[: squares.size - freedom].sum()
    only_noise_is_left = np.count_nonzero(after > 1) <= 0.01 * np.count_nonzero(after)
    return bool(np.square(after).sum() <= (_LEFTOVER_OF_NOISE if only_noise_is_left else _LEFTOVER) * power)


def _is_pinned(case: Case, hypothesis: Hypothesis, after: np.ndarray) -> bool:
    """Whether actual sits at a limit, as the hypothesis predicts. All zeros is a dead output instead."""
    if not hypothesis.pins_codes or hypothesis.predicted is not case.actual:
        return False
    code = commonest(case.at(case.actual, case.sample))
    is_zero = code == 0 or code in case.pair.parameters_at(case.sample)[1]
    return code in case.limits(case.actual) and not is_zero and np.mean(after > 1) <= _STRAYS_WHEN_PINNED


def _own_bits(case: Case, hypothesis: Hypothesis, indices: np.ndarray) -> float:
    """The predicted side's length in its shortest description that makes no use of the other side."""
    read = case.unrounded if hypothesis.unlimited else case.at
    values = np.rint(read(hypothesis.predicted, indices))
    previous = np.rint(read(hypothesis.predicted, np.maximum(indices - 1, 0)))
    distinct, counts = np.unique(values, return_counts=True)
    from_commonest = np.abs(distinct - distinct[counts.argmax()])
    as_table = _entropy_bits(counts) + float(_size_classes(from_commonest).sum())
    as_errors = _error_bits(np.repeat(from_commonest, counts))
    return min(as_table, as_errors, _error_bits(np.abs(values - previous)))


def _error_bits(sizes: np.ndarray) -> float:
    """The length of whole errors, each written as its power of two, then its sign and lower bits."""
    classes = _size_classes(sizes)
    return _entropy_bits(np.bincount(classes)) + float(classes.sum())


def _size_classes(sizes: np.ndarray) -> np.ndarray:
    return np.frexp(sizes)[1]


def _entropy_bits(counts: np.ndarray) -> float:
    counts = counts[counts > 0]
    return float(-(counts * np.log2(counts / counts.sum())).sum())
