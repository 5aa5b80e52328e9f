"""Finds the fault inside an operator: a small change to its plan that reproduces the board, code for code."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from quantkit.calibration.lost_channels import list_indices
from quantkit.comparison.pair import is_constant
from quantkit.comparison.replay.faults import (
    accumulator,
    encodings,
    factors,
    fields,
    inputs,
    padding,
    pools,
    rescaling,
    sums,
    weights,
)
from quantkit.comparison.replay.faults.subject import EVERY_ROW, RARE, Fault, Subject

__all__ = ["Fault", "Subject", "evidence", "families", "find_clues", "find_faults"]

# With this much evidence no second fault fits by chance, so the search stops at the first.
_OVERWHELMING_BITS = 96
_AS_LIKELY_BITS = 6
_TELLING_CODES = 8  # in each channel, to blame a fault that is in some channels only
_LONGEST_TAIL = 7  # channels that a loop which is unrolled leaves over
_NEARLY_ALL = 0.75

_OF_SUMS = (
    rescaling.activation,
    rescaling.rounding,
    factors.multiplier,
    factors.per_tensor_scale,
    sums.bias,
    sums.input_offset,
    padding.value,
    rescaling.output_zero_point,
    accumulator.at_the_end,
)
_OF_OTHER_OPERATORS = (
    fields.activation,
    fields.numbers,
    pools.faults,
    padding.pad_operator,
    encodings.quantizing,
    encodings.faults,
)
_FITTED = sums.fitted_input_offset, sums.fitted_bias, factors.fitted_factor


class Search(NamedTuple):
    #: Those that reproduce the dump and are no coincidence: one of a kind, likeliest first.
    faults: list[Fault]
    #: Whether some fault left only rounding noise, so that it may fit under another runtime's arithmetic.
    came_close: bool


def families(subject: Subject, *, quickly: bool = False) -> Iterator[Iterable[Fault]]:
    """Every fault that this operator could have, in groups. The quickest to try come first."""
    summed = rescaling.Summed.of(subject)
    yield rescaling.other_runtimes(subject)
    yield encodings.signedness(subject)
    yield from (family(summed) for family in _OF_SUMS if summed)
    yield from (family(subject) for family in _OF_OTHER_OPERATORS)
    if subject.largest_error > 1 and not quickly:  # these are slow, and none of them is so gentle
        yield from (family(subject) for family in (padding.side, weights.layout, inputs.preparation))
    yield from (family(summed) for family in _FITTED if summed and subject.dump is not None)
    if summed and subject.largest_error > 1 and not quickly:
        yield accumulator.on_the_way(summed)


def find_faults(subject: Subject, *, quickly: bool = False) -> Search:
    """Try every fault on the subject's dump or, `quickly`, those that need no new pass over its inputs."""
    bits = evidence(subject.as_rows(subject.expected)[subject.known], subject.board[subject.known])
    found: list[Fault] = []
    trial = _Trial(subject, bits)
    for family in families(subject, quickly=quickly):
        for fault in family:
            is_new = all(each.kind != fault.kind or fault.price < each.price for each in found)
            if fault.price <= bits and is_new and (fitting := trial.reproduces(fault)):
                found.append(fitting)
        if bits > _OVERWHELMING_BITS and any(fault.price < RARE for fault in found):
            break
    found.sort(key=lambda fault: fault.price)
    best = {fault.kind: fault for fault in found[::-1] if fault.price <= found[0].price + _AS_LIKELY_BITS}
    dumped = subject.board[subject.known]
    if is_constant(dumped) and (len(best) > 1 or dumped[0] == 0):
        best = {}  # many faults flatten an output, and so does a board that computes nothing
    return Search(sorted(best.values(), key=lambda fault: fault.price), trial.came_close)


def find_clues(subject: Subject) -> Iterator[str]:
    """What narrows the search where no fault fits."""
    summed = rescaling.Summed.of(subject)
    if (
        summed is None
        or not subject.has_many_errors_a_channel
        or not _is_varied(subject, subject.wrong_channels)
    ):
        return
    if sums.has_other_biases(summed):
        yield "another bias for each channel would give these codes: check it, and what is folded into it"
    elif factors.has_other_factors(summed):
        yield "another multiplier for each channel would give these codes: check the multipliers and shifts"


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


def _is_varied(subject: Subject, channels: np.ndarray) -> bool:
    """Whether the board's codes in these channels tell faults apart. Any fault can flatten a channel."""
    codes = subject.board[:, channels]
    return np.count_nonzero(codes != np.median(codes, axis=0)) >= _TELLING_CODES * codes.shape[1]


class _Trial:
    """Holds faults against a dump."""

    def __init__(self, subject: Subject, bits: float) -> None:
        self.subject, self.bits, self.came_close = subject, bits, False
        self.suspects = self._suspect_channels()
        self._probed = subject.board[subject.probe].astype(np.int64)
        self._large_errors = np.count_nonzero(
            np.abs(self._probed - subject.as_rows(subject.expected)[subject.probe]) > 1
        )

    def _suspect_channels(self) -> np.ndarray | None:
        """The wrong channels, if they are few and hold enough to judge a fault by, as a loop's tail does."""
        subject, count = self.subject, self.subject.board.shape[1]
        channels = subject.wrong_channels
        if 2 * channels.size > count:
            return None
        if subject.has_many_errors_a_channel and _is_varied(subject, channels):
            return channels
        codes = subject.board[subject.wrong]
        inner = codes[(codes > subject.board.min()) & (codes < subject.board.max())]
        return channels if channels[0] >= count - _LONGEST_TAIL and np.unique(inner).size > 1 else None

    def reproduces(self, fault: Fault) -> Fault | None:
        """The fault if it gives every dumped code; or the same confined to the `suspects`, if that does."""
        subject, suspects = self.subject, self.suspects
        columns = EVERY_ROW if suspects is None else suspects
        errors = (predicted(fault.predict, subject.probe) - self._probed) * subject.known[subject.probe]
        if errors[:, columns].any():
            self._note(errors)
            return None
        misses = (predicted(fault.predict, EVERY_ROW) != subject.board) & subject.known
        if not misses.any():
            return fault
        if suspects is None or misses[:, suspects].any():
            self._note(errors)
            return None
        where = f", in channel{'s' * (suspects.size > 1)} {list_indices(suspects)} only"
        parameters = {**fault.parameters, "channels": suspects.tolist()}
        is_suspect, right = subject.wrong.any(axis=0), subject.as_rows(subject.expected)
        confined = fault._replace(
            predict=lambda rows: np.where(is_suspect, fault.predict(rows), right[rows]),
            detail=fault.detail + where,
            price=fault.price + RARE,
            parameters=parameters,
        )
        return confined if confined.price <= self.bits else None

    def _note(self, errors: np.ndarray) -> None:
        if self._large_errors and np.abs(errors).max() <= 1 and np.mean(errors == 0) >= _NEARLY_ALL:
            self.came_close = True


def predicted(predict: Callable[..., np.ndarray], rows: np.ndarray | slice) -> np.ndarray:
    """A fault's codes. Faults overflow, which is no reason for NumPy to warn."""
    with np.errstate(all="ignore"):
        return predict(rows)
