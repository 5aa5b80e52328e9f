"""A tensor's harm: the error at the logits when it alone is quantized, and all else is float."""

from __future__ import annotations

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


def _sums(job: tuple[Reference, list[dict[int, Affine]]], samples: list[Sample]) -> np.ndarray:
    """For each output: a row with the signal, and then a row with the noise of each trial."""
    reference, trials = job
    sums = np.zeros((1 + len(trials), len(reference.logits)))
    for sample in samples:
        values = reference.model.run(sample)
        sums[0] += [energy(values[id]) for id in reference.logits]
        for row, encodings in enumerate(trials, 1):
            after = reference.model.rerun(values, encodings)
            sums[row] += [energy(after[id] - values[id]) for id in reference.logits]
    return sums


def harms(
    stage: str,
    reference: Reference,
    trials: Sequence[tuple[Group, Affine]],
    samples: Spool,
    most: int,
    work: Work,
) -> np.ndarray:
    """Each group's relative noise under an encoding. That takes many float runs, so at `most` samples."""
    known = reference.counterparts
    by_id = [
        {known[each.id]: encoding for each in (*group.sources, *group.averages) if each.id in known}
        for group, encoding in trials
    ]
    count = min(len(samples), most)
    spread = islice(samples, 0, len(samples) // count * count, len(samples) // count)
    sums = reduce(np.add, work.map(stage, _sums, (reference, by_id), spread, count))
    return relative_noise(sums[1:], sums[0])
