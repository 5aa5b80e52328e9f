"""Finds the fault inside an operator: a small change to its plan that reproduces the board, code for code."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from quantkit.calibration.lost_channels import list_indices
from quantkit.comparison.pair import is_constant
from quantkit.comparison.replay.faults import fields, inputs, padding, pools, rescaling, sums, weights
from quantkit.comparison.replay.faults.subject import EVERY_ROW, RARE, Fault, Subject

__all__ = ["Fault", "Subject", "evidence", "families", "find_faults"]

# With this much evidence no second fault fits by chance, so the search stops at the first.
_OVERWHELMING_BITS = 96
_AS_LIKELY_BITS = 6
_CODES_A_CHANNEL = 8  # that must be wrong, to blame a fault that is in some channels only


def families(subject: Subject) -> Iterator[Iterable[Fault]]:
    """Every fault that this operator could have, in groups. The quickest to try come first."""
    summed = rescaling.Summed.of(subject)
    yield rescaling.other_runtimes(subject)
    if summed is not None:
        for family in (
            *(rescaling.activation, rescaling.rounding, rescaling.multiplier, rescaling.per_tensor_scale),
            *(sums.bias, sums.input_offset, padding.value, rescaling.output_zero_point),
        ):
            yield family(summed)
    for whole_family in (fields.activation, fields.numbers, pools.faults, padding.side, padding.pad_operator):
        yield whole_family(subject)
    yield weights.layout(subject)
    yield inputs.preparation(subject)
    if summed is not None:
        yield sums.accumulator(summed)
        yield sums.fitted_bias(summed)


def find_faults(subject: Subject) -> list[Fault]:
    """The faults that reproduce the subject's dump and are no coincidence: one of a kind, likeliest first."""
    bits = evidence(subject.as_rows(subject.expected)[subject.known], subject.board[subject.known])
    found: list[Fault] = []
    reproduces = partial(_reproduces, subject, _suspect_channels(subject))
    for family in families(subject):
        for fault in family:
            is_new = all(each.kind != fault.kind or fault.price < each.price for each in found)
            if fault.price <= bits and is_new and (fitting := reproduces(fault)):
                found.append(fitting)
        if bits > _OVERWHELMING_BITS and any(fault.price < RARE for fault in found):
            break
    found.sort(key=lambda fault: fault.price)
    best = {fault.kind: fault for fault in found[::-1] if fault.price <= found[0].price + _AS_LIKELY_BITS}
    dumped = subject.board[subject.known]
    if is_constant(dumped) and (len(best) > 1 or dumped[0] == 0):
        return []  # many faults flatten an output, and so does a board that computes nothing
    return sorted(best.values(), key=lambda fault: fault.price)


def evidence(expected: np.ndarray, board: np.ndarray) -> float:
    """How unlikely it is, in bits, that a wrong guess would give exactly the board's codes.

    That is the shorter of two ways to write them down: as the places and sizes of their differences from
    `expected`, or by themselves. One code that is off by one proves little, and so does a constant output.
    """
    wrong = expected != board
    sizes = np.abs(board[wrong].astype(np.float64) - expected[wrong])
    places = (
        math.lgamma(board.size + 1) - math.lgamma(sizes.size + 1) - math.lgamma(board.size - sizes.size + 1)
    )
    counts = np.unique(board[:: board.size // 65536 + 1], return_counts=True)[1]
    shares = counts / counts.sum()
    alone = -board.size * float(shares @ np.log2(shares)) + 4 * counts.size
    return min(places / math.log(2) + float(np.log2(2 * sizes).sum()), alone)


def _suspect_channels(subject: Subject) -> np.ndarray | None:
    """The wrong channels, if they are few and hold enough to judge a fault by, as a loop's tail does."""
    counts = np.count_nonzero(subject.wrong, axis=0)
    channels = np.flatnonzero(counts)
    if 2 * channels.size > counts.size or counts.sum() < _CODES_A_CHANNEL * channels.size:
        return None
    codes = subject.board[:, channels]
    varied = np.count_nonzero(codes != np.median(codes, axis=0))  # any fault can flatten a channel
    return channels if varied >= _CODES_A_CHANNEL * channels.size else None


def _reproduces(subject: Subject, suspects: np.ndarray | None, fault: Fault) -> Fault | None:
    """The fault if it gives every dumped code; or the same confined to the `suspects`, if that does."""
    columns = EVERY_ROW if suspects is None else suspects
    for rows in (subject.probe, EVERY_ROW):
        misses = (predicted(fault.predict, rows) != subject.board[rows]) & subject.known[rows]
        if misses[:, columns].any():
            return None
    if suspects is None or not misses.any():
        return fault
    where = f", in channel{'s' * (suspects.size > 1)} {list_indices(suspects)} only"
    parameters = {**fault.parameters, "channels": suspects.tolist()}
    return fault._replace(detail=fault.detail + where, price=fault.price + RARE, parameters=parameters)


def predicted(predict: Callable[..., np.ndarray], rows: np.ndarray | slice) -> np.ndarray:
    """A fault's codes. Faults overflow, which is no reason for NumPy to warn."""
    with np.errstate(all="ignore"):
        return predict(rows)
