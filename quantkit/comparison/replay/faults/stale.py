"""Output that was never written: a loop stopped early, and left what the buffer held before."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from quantkit.comparison.pair import is_constant
from quantkit.comparison.regions import axis_names, live_elements
from quantkit.element_types import code_range

_USUAL_FILLS = (0x00, 0xFF, 0xAA, 0x55, 0xA5, 0xCC, 0xCD)
_MOST_RECOGNISED, _MOST_UNRECOGNISED = 0.97, 0.55  # shares of the tensor
_TELLING_CODES = 6


def find_unwritten(
    expected: np.ndarray,
    board: np.ndarray,
    zero_point: int | None,
    others: Mapping[str, np.ndarray],
    padded: int,
) -> str | None:
    """What was left unwritten, as the end of a sentence, if all the errors are at the end of some loop.

    `others` are tensors that the same memory may have held before, by their description. `padded` is the
    most rows or columns at an edge that the operator's padding touches.
    """
    if is_constant(board.reshape(-1)):
        return None  # nothing shows that the operator ran at all
    wrong = expected != board
    tails = sorted(_tails(wrong), key=lambda tail: np.count_nonzero(tail[1]))
    for name, inside, _ in tails:
        if inside.mean() <= _MOST_RECOGNISED and (
            held := _recognised(expected, board, inside, zero_point, others)
        ):
            return f"leaves {name} unwritten, holding {held}"
    for name, inside, is_whole in tails:
        if is_whole and inside.mean() <= _MOST_UNRECOGNISED and _is_unrelated(expected, board, inside):
            return f"leaves {name} unwritten, or overwritten: what is there is unrelated"
    # An earlier run's output is much like the right one. But a kernel computes every pixel alike, so only a
    # loop that stopped early spoils whole rows or columns that are further in than the padding reaches.
    for name, inside, is_whole in tails if wrong.ndim == 4 else ():
        lines = min(np.count_nonzero(inside.any(axis=axes)) for axes in ((0, 2, 3), (0, 1, 3)))
        is_of_pixels = is_whole and inside.any(axis=(0, 1, 2)).all() and inside.mean() <= _MOST_UNRECOGNISED
        if is_of_pixels and lines > padded and _is_wrong_throughout(expected, board, inside):
            return f"leaves {name} unwritten: what is there may be from an earlier run"
    return None


def _tails(wrong: np.ndarray) -> Iterator[tuple[str, np.ndarray, bool]]:
    """Each end of the tensor that holds every error: its name, its mask, and whether it is whole slices."""
    names = axis_names(wrong.shape, channels_last=True) if wrong.ndim > 1 else ("element",)
    for axis, (size, name) in enumerate(zip(wrong.shape, names, strict=False)):
        others = tuple(other for other in range(wrong.ndim) if other != axis)
        if first := int(wrong.any(axis=others).argmax()):
            inside = np.zeros(wrong.shape, bool)
            np.moveaxis(inside, axis, 0)[first:] = True
            count = size - first
            yield (
                f"the last {name} of {size}" if count == 1 else f"the last {count} {name}s of {size}",
                inside,
                True,
            )
    first = int(wrong.argmax())
    yield (
        f"the last {wrong.size - first:,} elements",
        (np.arange(wrong.size) >= first).reshape(wrong.shape),
        False,
    )


def _recognised(
    expected: np.ndarray,
    board: np.ndarray,
    inside: np.ndarray,
    zero_point: int | None,
    others: Mapping[str, np.ndarray],
) -> str | None:
    held, errors = board[inside], np.count_nonzero(expected != board)
    if (held == held[0]).all():
        is_usual = held[0] == zero_point or set(held[:1].tobytes()) <= set(_USUAL_FILLS)
        is_limit = held[0] in code_range(board.dtype)  # where many faults put a code or two
        # A dead channel is constant anyway, and many faults move it to another code.
        is_telling = errors >= 3 and (is_usual or not is_constant(expected[inside]))
        return f"{held[0]}" if is_telling or (is_usual and not is_limit) else None
    if errors < _TELLING_CODES // 2:
        return None
    places = np.flatnonzero(inside)
    for name, other in others.items():
        memory = np.frombuffer(other.tobytes(), board.dtype, other.nbytes // board.itemsize)
        if memory.size and np.array_equal(memory[places % memory.size], held):
            return f"what {name} left there"
    period = max(4 // board.itemsize, 1)
    phases = [held[places % period == phase] for phase in range(period)]
    if held.size >= 2 * _TELLING_CODES and all((each == each[:1]).all() for each in phases):
        return "a repeating pattern"
    if held.size == places[-1] - places[0] + 1 and np.unique(held).size >= _TELLING_CODES:
        return next(
            (f"a part of {name}" for name, other in others.items() if held.tobytes() in other.tobytes()), None
        )
    return None


def _is_wrong_throughout(expected: np.ndarray, board: np.ndarray, inside: np.ndarray) -> bool:
    errors = np.abs(board.astype(np.int64) - expected)
    pixels = errors.any(axis=-1)[inside.any(axis=-1)]
    return bool(pixels.mean() >= 0.9 and np.count_nonzero(errors > 1) >= 2 * _TELLING_CODES)


def _is_unrelated(expected: np.ndarray, board: np.ndarray, inside: np.ndarray) -> bool:
    """Whether the codes there are neither near the right ones, nor follow them, nor are them out of order."""
    right, held = expected[inside].astype(np.float64), board[inside].astype(np.float64)
    errors = np.abs(held - right)[live_elements(expected, board)[inside]]
    wrong = np.count_nonzero(errors)
    is_throughout = wrong >= max(0.9 * errors.size, 0.25 * held.size, min(held.size, 12), 3)
    if not is_throughout or np.mean(errors > 1) < 0.6 or np.array_equal(np.sort(right), np.sort(held)):
        return False
    # Each channel has a level of its own, which stale data from an earlier run would share.
    channels = np.nonzero(inside)[-1]
    counts = np.maximum(np.bincount(channels), 1)
    right, held = (each - (np.bincount(channels, each) / counts)[channels] for each in (right, held))
    is_flat = (np.bincount(channels, right**2) * np.bincount(channels, held**2) == 0)[np.unique(channels)]
    if is_flat.any() and wrong < 0.9 * held.size:
        return False  # a channel that a ReLU cut off on one side may well be related
    return bool(right @ held <= 0.6 * np.sqrt((right @ right) * (held @ held)))
