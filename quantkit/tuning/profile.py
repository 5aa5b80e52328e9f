"""The values that the float reference gives each tensor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from quantkit.calibration.statistics import Statistics
from quantkit.convert import quantize
from quantkit.encodings import Affine
from quantkit.tuning.groups import Group
from quantkit.tuning.reference import Reference
from quantkit.tuning.samples import Sample, Spool
from quantkit.tuning.work import Work

_EXTREMES_KEPT = 8


@dataclass
class Profile:
    """One tensor over many samples. Channels are its last axis."""

    statistics: Statistics = field(default_factory=Statistics)
    #: Whether each code of the model's own encoding was met.
    used: np.ndarray | bool = False
    lowest: np.ndarray | float = np.inf
    highest: np.ndarray | float = -np.inf
    total: np.ndarray | float = 0.0
    count: int = 0
    #: How far below zero, and above it, the few most extreme samples went, in rising order.
    peaks: np.ndarray = field(default_factory=lambda: np.zeros((2, 0)))

    @classmethod
    def of(cls, values: np.ndarray, encoding: Affine) -> Profile:
        rows, codes = values.reshape(-1, (values.shape or (1,))[-1]), quantize(values, encoding)
        used = np.zeros(1 << 8 * codes.itemsize, bool)
        used[codes.view(f"u{codes.itemsize}")] = True
        lowest, highest = rows.min(0), rows.max(0)
        peaks = np.array([[-lowest.min()], [highest.max()]]).clip(0)
        return cls(
            Statistics().update(values), used, lowest, highest, rows.sum(0, np.float64), len(rows), peaks
        )

    def merge(self, other: Profile) -> Profile:
        self.statistics.merge(other.statistics)
        self.used, self.total, self.count = (
            self.used | other.used,
            self.total + other.total,
            self.count + other.count,
        )
        self.lowest, self.highest = (
            np.minimum(self.lowest, other.lowest),
            np.maximum(self.highest, other.highest),
        )
        self.peaks = np.sort(np.hstack([self.peaks, other.peaks]))[:, -_EXTREMES_KEPT:]
        return self

    @property
    def means(self) -> np.ndarray:
        return np.asarray(self.total) / self.count


class _Job(NamedTuple):
    """What a worker needs."""

    reference: Reference
    #: For each group: its encoding, and the id and shape of each of its sources.
    groups: list[tuple[Affine, dict[int, tuple[int, ...]]]]


def _profiles(job: _Job, samples: list[Sample]) -> tuple[dict[int, Profile], list[Sample]]:
    profiles = {id: Profile() for _, sources in job.groups for id in sources}
    logits: list[Sample] = []
    for sample in samples:
        values = job.reference.model.run(sample)
        logits.append([values[id] for id in job.reference.logits])
        for encoding, sources in job.groups:
            for id, shape in sources.items():
                profiles[id].merge(
                    Profile.of(values[job.reference.counterparts[id]].reshape(shape), encoding)
                )
    return profiles, logits


def observe(
    reference: Reference, groups: Sequence[Group], samples: Spool, work: Work
) -> tuple[dict[int, Profile], Spool]:
    """A profile of each group's sources by their ids, and the reference's logits for each sample."""
    profiles: dict[int, Profile] = {}
    job = _Job(reference, [(each.encoding, {one.id: one.shape for one in each.sources}) for each in groups])
    logits = None
    for found, some in work.map("running the reference", _profiles, job, samples, len(samples)):
        profiles = {id: profiles.get(id, Profile()).merge(profile) for id, profile in found.items()}
        logits = Spool([array.shape for array in some[0]]) if logits is None else logits
        for sample in some:
            logits.append(sample)
    assert logits is not None
    return profiles, logits
