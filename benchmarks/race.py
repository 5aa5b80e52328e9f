"""One piece of work, timed beside its peers. `compare.py` runs every module's `races()`."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import quantkit as qk

_SHORTEST_SAMPLE = 10e-3  # seconds; quicker work is repeated to fill a sample
_FEWEST_ROUNDS = 3


def same_values(ours: Any, theirs: Any) -> bool:
    return np.array_equal(np.ravel(ours), np.ravel(theirs))


@dataclass(frozen=True)
class Peer:
    """Someone else's way to do the work.

    `floor` is the least acceptable ratio of their time to ours. `agrees(ours, theirs)` must hold for the
    two results before anything is timed; None is for a yardstick that does different work.
    """

    name: str
    run: Callable[[], Any]
    floor: float | None = None
    agrees: Callable[[Any, Any], bool] | None = same_values


@dataclass(frozen=True)
class Race:
    """`ours` and each peer do `work` on `elements` values. Peers must be set to the same `threads`."""

    work: str
    elements: int
    ours: Callable[[], Any]
    peers: Sequence[Peer]
    threads: int = 1


def _sample(run: Callable[[], Any], repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        run()
    return (time.perf_counter() - start) / repeats


def measure(race: Race, seconds: float) -> list[float]:
    """The median seconds a call: ours, then each peer's. They take turns, so noise falls on all alike."""
    qk.set_num_threads(race.threads)
    for peer in race.peers:
        theirs, ours = peer.run(), race.ours()
        if peer.agrees and not peer.agrees(ours, theirs):
            raise AssertionError(f"{race.work}: quantkit and {peer.name} give different results")
    runners = [race.ours, *(peer.run for peer in race.peers)]
    repeats = [math.ceil(_SHORTEST_SAMPLE / _sample(run, 1)) for run in runners]
    samples: list[list[float]] = [[] for _ in runners]
    deadline = time.perf_counter() + seconds
    while len(samples[0]) < _FEWEST_ROUNDS or time.perf_counter() < deadline:
        for run, count, times in zip(runners, repeats, samples, strict=True):
            if count > 1:
                run()  # brings its data back into the cache
            times.append(_sample(run, count))
    return [statistics.median(times) for times in samples]
