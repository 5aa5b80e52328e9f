"""Faults that leave the right values in the wrong places."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import permutations
from typing import NamedTuple

import numpy as np

from quantkit.comparison.diagnosis.case import Case, Hypothesis, Residual, commonest
from quantkit.comparison.diagnosis.storage import wrapped
from quantkit.comparison.pair import Side
from quantkit.element_types import SMALL_INTEGER_TYPES

Shape = tuple[int, ...]

_MAX_OFFSET, _MAX_ODD_OFFSET = 4096, 256  # elements
_MOST_PERMUTED_AXES = 5  # axes longer than 1
_MAX_GUESSED_BATCH = 8
_MAX_GUESSED_CHANNELS = 4  # beside a batch; any number without one
# Thousands of candidates are tried on a few telling elements, and only the best on the whole sample.
_PROBES = 32
_SEMIFINALISTS = 1024
_FINALISTS = 4
_KNOWN_MOVES = {(0, 3, 1, 2): "NHWC to NCHW", (0, 2, 3, 1): "NCHW to NHWC"}


class Move(NamedTuple):
    """actual is `expected.reshape(shape)`, with red and blue swapped along `channels`, then transposed."""

    shape: Shape
    permutation: Shape
    channels: int | None = None
    guessed: bool = False

    @property
    def result(self) -> Shape:
        return tuple(self.shape[axis] for axis in self.permutation)

    def sources(self, indices: np.ndarray) -> np.ndarray:
        """The index in expected of each of these elements of actual."""
        moved = np.unravel_index(indices, self.result)
        coordinates = [moved[self.permutation.index(axis)] for axis in range(len(self.shape))]
        if self.channels is not None:
            coordinates[self.channels] = np.array([2, 1, 0, 3])[coordinates[self.channels]]
        return np.ravel_multi_index(coordinates, self.shape)


def channel_order(case: Case) -> Iterator[Hypothesis]:
    """RGB against BGR, with or without alpha."""
    count = case.pair.count
    guesses: list[Shape] = [
        shape for c in (3, 4) if count % c == 0 for shape in ((count // c, c), (c, count // c))
    ]
    guesses += [(n, 3, count // n // 3) for n in range(2, _MAX_GUESSED_BATCH + 1) if count % (3 * n) == 0]
    for shape in (*_known_shapes(case), *guesses):
        for axis in _colour_axes(shape):
            move = Move(shape, tuple(range(len(shape))), axis, shape not in _known_shapes(case))
            yield Hypothesis(
                "channel-order",
                case.actual,
                partial(_move_residual, case, move),
                f"channels 0 and 2 are swapped, RGB against BGR, along axis {axis} of {_name_shape(move)}",
                "swap red and blue on one side, as convert --bgr does; OpenCV reads images as BGR",
                {"shape": list(shape), "axis": axis},
                bits=4 if move.guessed else 1,
                freedom=2,
            )


def layout(case: Case) -> Iterator[Hypothesis]:
    """The axes are in another order. Without a shape, the usual ways to split the length are tried."""
    probes = telling_indices(case, case.actual)

    def finalists(shapes: np.ndarray, orders: np.ndarray) -> np.ndarray:
        chosen = np.arange(len(shapes))
        for some, keep in (probes[: _PROBES // 8], _SEMIFINALISTS), (probes, _FINALISTS):
            found = case.at(case.expected, _all_sources(shapes[chosen], orders[chosen], some))
            errors = np.abs(found - case.at(case.actual, some)).sum(axis=1)
            chosen = np.sort(chosen[np.argsort(errors, kind="stable")[:keep]])
        return chosen

    def hypotheses(moves: list[Move], usual: list[Move], bits: float) -> Iterator[Hypothesis]:
        for move in moves:
            yield _layout_hypothesis(case, move, bits)
        # A reader that gives the other layout often gives the other channel order too.
        for move in usual:
            for axis in (axis for axis, size in enumerate(move.shape) if size == 3):
                yield _layout_hypothesis(case, move._replace(channels=axis), bits + 2)

    for shape in _known_shapes(case):
        if moves := _transpositions(case, shape):
            best = finalists(np.array([m.shape for m in moves]), np.array([m.permutation for m in moves]))
            usual = [move for move in moves if move.permutation in _KNOWN_MOVES]
            yield from hypotheses([moves[index] for index in best], usual, math.log2(len(moves)))
    count, guesses = case.pair.count, _guessed_shapes(case.pair.count)
    if guesses.size:
        best = guesses[finalists(guesses, np.broadcast_to([0, 2, 1, 3], guesses.shape))]
        planes = [(count // 3, 3), (3, count // 3)] if count % 3 == 0 else []
        usual = [Move(plane, (1, 0), guessed=True) for plane in planes]
        yield from hypotheses([_swap(*shape) for shape in best.tolist()], usual, math.log2(len(guesses)) + 4)


def _layout_hypothesis(case: Case, move: Move, bits: float) -> Hypothesis:
    detail = f"actual is expected, of {_name_shape(move)}, transposed by {move.permutation}"
    if move.permutation in _KNOWN_MOVES:
        detail += f": {_KNOWN_MOVES[move.permutation]}"
    elif move.guessed and len(move.shape) == 2:
        channels_last = move.shape[1] <= move.shape[0]
        detail += f", as in {'NHWC to NCHW, (0, 3, 1, 2)' if channels_last else 'NCHW to NHWC, (0, 2, 3, 1)'}"
    back = tuple(np.argsort(move.permutation).tolist())
    fix = f"transpose one side: actual.reshape{move.result}.transpose{back} gives expected"
    if move.channels is not None:
        detail += "; red and blue are swapped as well"
        fix += f" once channels 0 and 2 of axis {move.channels} are swapped"
    fitted = {"shape": list(move.shape), "permutation": list(move.permutation)}
    return Hypothesis(
        "layout", case.actual, partial(_move_residual, case, move), detail, fix, fitted, bits, 2
    )


def _move_residual(case: Case, move: Move, indices: np.ndarray) -> np.ndarray:
    return case.at(case.actual, indices) - case.at(case.expected, move.sources(indices))


def _name_shape(move: Move) -> str:
    return f"{'guessed ' if move.guessed else ''}shape {move.shape}"


def _known_shapes(case: Case) -> list[Shape]:
    whole = [side for side in case.pair.sides if side.size == case.expected.size]  # not one that is cut short
    return list(dict.fromkeys(side.shape for side in whole if len(side.shape) > 1))


def _colour_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size in (3, 4)]


def _transpositions(case: Case, shape: Shape) -> list[Move]:
    """Every order of the axes. The shape may describe either side, whichever of them it came with."""
    forward, backward = [], []
    long_axes = [axis for axis, size in enumerate(shape) if size > 1]
    for order in list(permutations(long_axes))[1:] if len(long_axes) <= _MOST_PERMUTED_AXES else []:
        placed = dict(zip(long_axes, order, strict=True))
        move = Move(shape, tuple(placed.get(axis, axis) for axis in range(len(shape))))
        forward.append(move)
        backward.append(Move(move.result, tuple(np.argsort(move.permutation).tolist())))
    # Several moves can give the same order, and then the first is named.
    moves = list(dict.fromkeys(forward + backward))
    shapes = case.expected.shape, case.actual.shape
    return sorted(moves, key=lambda m: ((m.shape, m.result) != shapes, m.permutation not in _KNOWN_MOVES))


def divisors(count: int) -> np.ndarray:
    """Every number that divides `count`, rising."""
    small = np.flatnonzero(count % np.arange(1, math.isqrt(count) + 1) == 0) + 1
    return np.union1d(small, count // small)


def _guessed_shapes(count: int) -> np.ndarray:
    """The ways to split a length as (batch, rows, columns, channels), to swap the rows and columns."""
    sizes, shapes = divisors(count), []
    for batch in sizes[sizes <= _MAX_GUESSED_BATCH]:
        inner = sizes if batch == 1 else sizes[sizes <= _MAX_GUESSED_CHANNELS]
        channels, rows = np.meshgrid(inner, sizes[1:], indexing="ij")
        columns, spare = np.divmod(count // batch // channels, rows)
        fits = (count // batch % channels == 0) & (spare == 0) & (columns > 1)
        shapes.append(np.stack([np.full_like(rows, batch), rows, columns, channels], axis=-1)[fits])
    return np.concatenate(shapes)


def _swap(batch: int, rows: int, columns: int, channels: int) -> Move:
    before, after = [batch] * (batch > 1), [channels] * (channels > 1)
    shape, first = (*before, rows, columns, *after), len(before)
    return Move(shape, (*range(first), first + 1, first, *range(first + 2, len(shape))), guessed=True)


def _all_sources(shapes: np.ndarray, orders: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """`Move.sources` for many transpositions, with one row each in the arguments and the result."""
    strides = shapes.prod(axis=1, keepdims=True) // shapes.cumprod(axis=1)
    sizes, strides = np.take_along_axis(shapes, orders, 1), np.take_along_axis(strides, orders, 1)
    sources, rest = np.zeros((len(shapes), indices.size), np.int64), indices
    for axis in reversed(range(shapes.shape[1])):
        rest, coordinate = np.divmod(rest, sizes[:, axis, None])
        sources += coordinate * strides[:, axis, None]
    return sources


def offset(case: Case) -> Iterator[Hypothesis]:
    """One side's data starts late, after a header."""

    def whole(plain: Side, late: Side, shift: int | np.ndarray, indices: np.ndarray) -> np.ndarray:
        moved = indices + shift
        left = case.at(late, np.minimum(moved, late.size - 1)) - case.at(plain, indices)
        return np.where(moved < late.size, left, np.nan)

    def straddling(plain: Side, late: Side, shift: int | np.ndarray, indices: np.ndarray) -> np.ndarray:
        """After an odd number of bytes, a 16-bit code lies half in one element and half in the next."""
        moved = indices + shift
        first, second = (case.at(late, np.minimum(moved, late.size - 1) - back) for back in (1, 0))
        left = wrapped(first // 256 % 256 + second * 256 - case.at(plain, indices), np.dtype(np.int16))
        return np.where(moved < late.size, left, np.nan)

    def likeliest(residual: Callable[..., np.ndarray], probes: np.ndarray, most: int) -> dict[int, float]:
        """The few shifts that fit best, and the bits that it takes to name one."""
        errors = np.abs(residual(np.arange(1, most + 1)[:, None], probes))
        means = np.nansum(errors, axis=1) / np.count_nonzero(~np.isnan(errors), axis=1)
        return {int(at) + 1: 2 + math.log2(most) for at in np.argsort(means, kind="stable")[:_FINALISTS]}

    for plain, late in case.both_ways():
        extra, size, probes = late.size - plain.size, _element_size(case, late), telling_indices(case, plain)
        room = late.size - (plain.size + 1) // 2  # at least half of the data must be there to compare
        residual = partial(whole, plain, late)
        shifts = likeliest(residual, probes, min(_MAX_OFFSET, room)) | ({extra: 0.0} if extra > 0 else {})
        for shift, bits in shifts.items():
            yield _offset_hypothesis(case, late, partial(residual, shift), shift, size and shift * size, bits)
        if size == 2 and case.pair.in_codes:
            residual = partial(straddling, plain, late)
            for shift, bits in likeliest(residual, probes, min(_MAX_ODD_OFFSET, room)).items():
                yield _offset_hypothesis(case, late, partial(residual, shift), shift, 2 * shift - 1, bits)


def _offset_hypothesis(
    case: Case, late: Side, residual: Residual, shift: int, length: int | None, bits: float
) -> Hypothesis:
    """`length` is the header's, in bytes."""
    elements = None if length and length < shift * (_element_size(case, late) or 1) else shift
    in_elements, in_bytes = f"{shift} element{'s' * (shift > 1)}", f"{length} byte{'s' * (length != 1)}"
    amount = in_bytes if elements is None else in_elements + (f" ({in_bytes})" if length else "")
    return Hypothesis(
        "offset",
        case.actual,
        residual,
        f"the data in {late.name} starts {amount} late, as after a header",
        f"skip the first {amount} of {late.name}, or write it without the header",
        {"side": late.name, "elements": elements, "bytes": length},
        bits,
        freedom=2 if bits else 0,
        lag=shift if late is case.actual else 0,
    )


def _element_size(case: Case, side: Side) -> int | None:
    if side.is_real:
        return None
    dtype = case.pair.encoding.dtype if case.pair.encoding else side.stored_type
    return dtype.itemsize if dtype.itemsize <= 4 and dtype.name not in SMALL_INTEGER_TYPES else None


def telling_indices(case: Case, side: Side) -> np.ndarray:
    """A few indices that can tell one rearrangement from another.

    An element that agrees already, or that holds the commonest value, would fit almost any of them.
    """
    values = case.at(side, case.sample)
    unusual = np.abs(values - commonest(values))
    telling = np.minimum(unusual, 2) + np.minimum(np.abs(case.sampled_difference), 2)
    shuffled = np.random.default_rng(0).permutation(values.size)
    return case.sample[shuffled[np.argsort(-telling[shuffled], kind="stable")[:_PROBES]]]
