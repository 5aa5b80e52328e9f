"""Finds the channels that one scale for a whole tensor wipes out, as when YOLO's scores share the boxes'."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import numpy as np

from quantkit.errors import Hint, QuantkitWarning

# In a channel of few values, all may be small by chance. Such channels count only if many are lost.
_ENOUGH_VALUES, _FEWEST_VALUES, _MANY_CHANNELS = 16, 4, 1 / 8
_DUST = 1e-4  # of a step: a channel that stays below this is dead, and no scale would save it
_MOST_FOLDED = 1 << 22  # values
_MOST_RUNS_LISTED = 6


class ChannelPeaks:
    """The largest magnitude in each channel, along every axis of the batches that were seen."""

    def __init__(self) -> None:
        # By axis, counted from the last. None for an axis whose size changes between batches.
        self._peaks: dict[int, np.ndarray | None] = {}
        self._rank = self._count = 0

    def update(self, batch: np.ndarray) -> ChannelPeaks:
        """Take in one array of real values, and return these peaks."""
        self._add(batch, batch.ndim, batch.size)
        return self

    def watch(self, blocks: Iterable[np.ndarray], shape: tuple[int, ...]) -> Iterator[np.ndarray]:
        """Pass on the flat `blocks` of one tensor, and take them in without holding the whole of it."""
        # Leading axes are folded onto the rest, until what is left is small.
        kept = next(shape[at:] for at in range(len(shape) + 1) if math.prod(shape[at:]) <= _MOST_FOLDED)
        folded, position = np.zeros(math.prod(kept), np.float32), 0
        for block in blocks:
            yield block
            rest = np.abs(block) if kept else block[:0]
            while rest.size:
                if position == 0 and (whole := rest.size // folded.size):
                    taken = whole * folded.size
                    np.fmax(folded, np.fmax.reduce(rest[:taken].reshape(whole, -1)), out=folded)
                else:
                    target = folded[position : position + rest.size]
                    taken = target.size
                    np.fmax(target, rest[:taken], out=target)
                rest, position = rest[taken:], (position + taken) % folded.size
        self._add(folded.reshape(kept), len(shape), math.prod(shape))

    def _add(self, batch: np.ndarray, rank: int, count: int) -> None:
        if rank < 2 or batch.size == 0:
            return
        self._rank, self._count = rank, self._count + count
        highs = lows = batch.astype(np.float32) if batch.dtype.name == "bfloat16" else batch
        for axis in range(-batch.ndim, 0):
            if len(highs) == 1:
                highs, lows, self._peaks[axis] = highs[0], lows[0], None
                continue
            others = tuple(range(1, highs.ndim))
            peaks = np.fmax(np.fmax.reduce(highs, others), -np.fmin.reduce(lows, others).astype(float))
            before = self._peaks.get(axis, peaks)
            self._peaks[axis] = (
                None if before is None or len(before) != len(peaks) else np.fmax(before, peaks)
            )
            highs, lows = np.fmax.reduce(highs), np.fmin.reduce(lows)

    def warning(self, scale: float) -> QuantkitWarning | None:
        """What to say if some channels hold values, and none of them reaches one step of `scale`."""
        found = []
        for axis, peaks in self._peaks.items():
            if peaks is None:
                continue
            is_lost, values_each = (peaks > 0) & (peaks < scale), self._count // len(peaks)
            needed = _FEWEST_VALUES if is_lost.mean() >= _MANY_CHANNELS else _ENOUGH_VALUES
            if values_each >= needed and (peaks[is_lost] > _DUST * scale).any():
                found.append((is_lost.mean(), axis, np.flatnonzero(is_lost), peaks))
        if not found:
            return None
        _, axis, lost, peaks = max(found, key=lambda each: each[:2])
        return QuantkitWarning(
            f"the scale {scale:.4g} wipes out {lost.size} of the {peaks.size} channels along axis "
            f"{axis % self._rank} ({list_indices(lost)}): their values reach only {peaks[lost].max():.3g}, "
            "less than one step; split the tensor, or give each channel its own scale with ",
            Hint("axis", axis % self._rank),
        )


def list_indices(indices: np.ndarray) -> str:
    """Rising indices as "0, 4 to 6, 9", cut short if that would be long."""
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
    shown = [
        f"{run[0]} to {run[-1]}" if run.size > 2 else ", ".join(map(str, run))
        for run in runs[:_MOST_RUNS_LISTED]
    ]
    return ", ".join(shown + ["..."] * (len(runs) > _MOST_RUNS_LISTED))
