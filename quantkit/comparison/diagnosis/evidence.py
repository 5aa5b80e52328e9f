"""Whether a hypothesis explains a difference, and whether chance could have done as well.

Evidence is measured in bits: how much shorter one side is to write down with the hypothesis than
without. Constant, sparse, smooth and tiny tensors are short anyway, so they cannot supply much.
"""

from __future__ import annotations

import numpy as np

from quantkit.comparison.diagnosis.case import Case, Hypothesis, commonest

# Chance saves this many bits once in 2^12 tries.
_CONVINCING_BITS = 12
# The length of one side by itself is only an estimate. It is discounted, because over many elements a small
# overestimate would add up to enough bits to pass for evidence.
_WORTH_ALONE = 0.9
# The share of the error that a hypothesis may leave, and the same if all that it leaves is one-code noise.
_LEFTOVER = 0.1
_LEFTOVER_OF_NOISE = 0.3
_STRAYS_WHEN_PINNED = 0.05


def judge(case: Case, hypothesis: Hypothesis) -> float | None:
    """The bits that a hypothesis leaves unexplained; None if that is too much, or if it may be chance."""
    residual = np.rint(hypothesis.residual(case.sample))
    covered = ~np.isnan(residual)
    before, after = np.abs(case.sampled_difference[covered]), np.abs(residual[covered])
    if hypothesis.proven:
        return 0.0
    if not _explains(before, after, hypothesis.freedom):
        return None
    without, leftover = _error_bits(before), _error_bits(after)
    if not _is_pinned(case, hypothesis, before, after):
        without = min(without, _bits_by_itself(case, hypothesis, case.sample[covered], before))
    if without - leftover - hypothesis.bits < _CONVINCING_BITS:
        return None
    return leftover * covered.size / after.size  # so that saying nothing of some elements gains nothing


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


def _is_pinned(case: Case, hypothesis: Hypothesis, before: np.ndarray, after: np.ndarray) -> bool:
    """Whether actual sits at a limit, as the hypothesis predicts. All zeros is a dead output instead."""
    if not hypothesis.pins_codes or hypothesis.predicted is not case.actual:
        return False
    code = commonest(case.at(case.actual, case.sample))
    is_zero = code == 0 or code in case.pair.parameters_at(case.sample)[1]
    was_driven = np.mean(before > 1) > 0.5 and np.mean(after > 1) <= _STRAYS_WHEN_PINNED
    return code in case.limits(case.actual) and not is_zero and bool(was_driven)


def _bits_by_itself(case: Case, hypothesis: Hypothesis, indices: np.ndarray, before: np.ndarray) -> float:
    """The predicted side's length in the shortest of its descriptions that need no fault."""
    read = case.unrounded if hypothesis.unlimited else case.at
    places = indices + hypothesis.lag
    values, previous, in_place = (
        np.rint(read(hypothesis.predicted, at)) for at in (places, np.maximum(places - 1, 0), indices)
    )
    distinct, counts = np.unique(values, return_counts=True)
    usual = distinct[counts.argmax()]
    from_table = _entropy_bits(counts) + float(_size_classes(distinct - usual).sum())
    alone = min(from_table, _error_bits(values - usual), _error_bits(values - previous))

    from_usual = np.abs(in_place - usual)
    choices = np.array([np.sum(from_usual < before), np.sum(from_usual > before)])
    usual_or_other_side = _entropy_bits(choices) + _error_bits(np.minimum(from_usual, before))
    return min(_WORTH_ALONE * alone, usual_or_other_side)


def _error_bits(errors: np.ndarray) -> float:
    """The length of whole errors, each written as its power of two, then its sign and lower bits."""
    classes = _size_classes(errors)
    # Naming an error's power of two costs a bit or more even if all have the same, as noise seldom does.
    return max(_entropy_bits(np.bincount(classes)), float(np.count_nonzero(classes))) + float(classes.sum())


def _size_classes(errors: np.ndarray) -> np.ndarray:
    return np.frexp(errors)[1]


def _entropy_bits(counts: np.ndarray) -> float:
    counts = counts[counts > 0]
    return float(-(counts * np.log2(counts / counts.sum())).sum())
