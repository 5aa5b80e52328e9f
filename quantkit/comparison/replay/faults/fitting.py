"""Finds the one number that a fault needs in order to give the board's codes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from quantkit.comparison.replay.faults.subject import EVERY_ROW, Rows, Subject

_HALVINGS = 60
_MOST_REFINEMENTS, _ROWS_A_REFINEMENT = 8, 64
_FEWEST_WRONG_CHANNELS = 3  # a number can be fitted to any one channel, and often to two


def fit(
    subject: Subject,
    predict: Callable[[Any, Rows], np.ndarray],
    slopes: np.ndarray,
    limits: tuple[float, float],
    *,
    by_channel: bool = False,
) -> Any:
    """A number within the `limits` for which `predict(number, rows)` is the dump; None if there is none.

    Each code must move with the number in the direction of its slope, so that the range can be halved again
    and again. A wrong guess is over quickly, as soon as some codes ask for more and others for less.

    Args:
        slopes: One a channel, or one a code.
        limits: If both are integers, so is the number.
        by_channel: Find a number for each channel.
    """
    if subject.dump is None or subject.wrong_channels.size < _FEWEST_WRONG_CHANNELS:
        return None
    slopes, axis = np.broadcast_to(slopes, subject.board.shape), 0 if by_channel else None
    low, high = (np.full(subject.board.shape[1:] if by_channel else (), end) for end in limits)
    is_whole, rows = low.dtype.kind == "i", subject.probe

    def misses(number: np.ndarray, rows: Rows) -> np.ndarray:
        with np.errstate(all="ignore"):
            return (predict(number, rows) - subject.board[rows].astype(np.int64)) * subject.known[rows]

    for _ in range(_MOST_REFINEMENTS):
        for _ in range(_HALVINGS):
            middle = (low + high) // 2 if is_whole else _short_between(low, high)
            errors = misses(middle, rows)
            if not errors.any():
                break
            votes = np.sign(errors) * np.sign(slopes[rows])
            is_over, is_under = (votes > 0).any(axis), (votes < 0).any(axis)
            low, high = np.where(is_under, middle + is_whole, low), np.where(is_over, middle - is_whole, high)
            if (is_over & is_under).any() or (low > high).any() or errors[votes == 0].any():
                return None
        else:
            return None
        missed = np.flatnonzero(misses(middle, EVERY_ROW).any(axis=1))
        if not missed.size:
            return middle if by_channel else middle.item()
        rows = np.union1d(rows, missed[:: missed.size // _ROWS_A_REFINEMENT + 1])
    return None


def _short_between(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """A number near the middle that has few decimals, so that a factor of 0.3 is found as just that."""
    per_unit = 10.0 ** -np.floor(np.log10(np.maximum(high - low, 1e-15) / 2))
    return np.rint((low + high) / 2 * per_unit) / per_unit


def fitted(
    subject: Subject,
    predict: Callable[[Any, Rows], np.ndarray],
    slopes: np.ndarray,
    limits: tuple[float, float],
) -> list[tuple[Any, Callable[[Rows], np.ndarray]]]:
    """What `fit` finds and a fault's `predict` with it, as a list of one or none."""
    number = fit(subject, predict, slopes, limits)
    return [] if number is None else [(number, partial(predict, number))]
