"""A tensor's harm: the error at the logits when it alone is quantized, and all else is float."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from itertools import islice
from typing import NamedTuple

import numpy as np

from quantkit.element_types import code_range
from quantkit.encodings import Affine
from quantkit.tuning.groups import Group
from quantkit.tuning.logits import decibels, energy, relative_noise
from quantkit.tuning.profile import Profile
from quantkit.tuning.reference import Reference
from quantkit.tuning.samples import Sample, Spool
from quantkit.tuning.work import Work

_DUST = 1e-4  # of a step: no range would show a channel that moves less


class TensorHarm(NamedTuple):
    """One row of the ranking. Tensors that must share their parameters have one row between them."""

    name: str
    #: The operator that writes it, and its index. None for an input.
    operator: str | None
    operator_index: int | None
    #: Signal to noise at the logits, with only this tensor quantized. The lowest does most harm.
    sqnr_db: float
    #: The share of its values beyond its range.
    clipped: float
    #: The share of its type's codes that no value took.
    unused_codes: float
    #: Channels that hardly changed, and those that did change but always got the same code.
    dead_channels: int
    wiped_out_channels: int
    encoding: Affine
    #: Why its parameters must stay, if they must.
    fixed: str | None

    @classmethod
    def of(cls, group: Group, noise: float, profiles: Sequence[Profile]) -> TensorHarm:
        encoding, maker, (low, high) = group.encoding, group.maker, code_range(group.encoding.dtype)
        counts = [profile.statistics.count for profile in profiles]
        clipped = np.average(
            [profile.statistics.quality(encoding).clipped for profile in profiles], weights=counts
        )
        used = np.count_nonzero(reduce(np.logical_or, (profile.used for profile in profiles)))
        ends = np.hstack([np.array([profile.lowest, profile.highest]) for profile in profiles])
        codes = (np.rint(ends / encoding.scale) + encoding.zero_point).clip(low, high)
        dead = ends[1] - ends[0] < _DUST * np.asarray(encoding.scale)
        return cls(
            group.sources[0].name,
            (maker.label or maker.operator) if maker else None,
            maker.index if maker else None,
            decibels(noise),
            float(clipped),
            1 - int(used) / (high - low + 1),
            int(dead.sum()),
            int(np.sum((codes[0] == codes[1]) & ~dead)),
            encoding,
            group.fixed,
        )


class Noise(NamedTuple):
    """Each trial's noise at the logits, as a share of the signal."""

    whole: np.ndarray
    #: Without each channel's mean error, which corrected biases take away.
    varying: np.ndarray


class _Sums(NamedTuple):
    """One output's sums over some samples."""

    signal: float
    #: For each trial: the squared errors, and each channel's errors.
    squares: np.ndarray
    errors: np.ndarray
    #: How many values each channel has had.
    rows: int

    def plus(self, other: _Sums) -> _Sums:
        return _Sums(*map(operator.add, self, other))

    @property
    def varying_squares(self) -> np.ndarray:
        return (self.squares - np.square(self.errors).sum(1) / self.rows).clip(0)


def _added(first: list[_Sums], second: list[_Sums]) -> list[_Sums]:
    return list(map(_Sums.plus, first, second))


def _sample_sums(reference: Reference, trials: list[dict[int, Affine]], sample: Sample) -> list[_Sums]:
    values = reference.model.run(sample)
    outputs = {id: values[id].reshape(-1, (values[id].shape or (1,))[-1]) for id in reference.logits}
    sums = [
        _Sums(energy(rows), np.zeros(len(trials)), np.zeros((len(trials), rows.shape[1])), len(rows))
        for rows in outputs.values()
    ]
    for trial, encodings in enumerate(trials):
        after = reference.model.rerun(values, encodings)
        for total, (id, rows) in zip(sums, outputs.items(), strict=True):
            errors = after[id].reshape(rows.shape) - rows
            total.squares[trial], total.errors[trial] = energy(errors), errors.sum(0, np.float64)
    return sums


def _sums(job: tuple[Reference, list[dict[int, Affine]]], samples: list[Sample]) -> list[_Sums]:
    return reduce(_added, (_sample_sums(*job, sample) for sample in samples))


def harms(
    stage: str,
    reference: Reference,
    trials: Sequence[tuple[Group, Affine]],
    samples: Spool,
    most: int,
    work: Work,
) -> Noise:
    """Each group's noise under an encoding. That takes many float runs, so at `most` samples."""
    known = reference.counterparts
    by_id = [
        {known[each.id]: encoding for each in (*group.sources, *group.averages) if each.id in known}
        for group, encoding in trials
    ]
    count = min(len(samples), most)
    spread = islice(samples, 0, len(samples) // count * count, len(samples) // count)
    sums = reduce(_added, work.map(stage, _sums, (reference, by_id), spread, count))
    signal = np.array([each.signal for each in sums])
    return Noise(
        relative_noise(np.column_stack([each.squares for each in sums]), signal),
        relative_noise(np.column_stack([each.varying_squares for each in sums]), signal),
    )
