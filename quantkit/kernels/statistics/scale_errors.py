"""The squared error that candidate scales would give a `Distribution`, and the best zero point for each.

`bins` is its means, radii and counts. A candidate has `steps` + 1 levels, `below` of them under zero.
"""

from collections.abc import Callable, Sequence
from typing import Any

from numba import types
from numba.extending import intrinsic

from quantkit.jit.compiler import INTEGER, Kernel, inlined, outlined, writes
from quantkit.jit.control import Buffer, Index, Variable, loop, unpacked
from quantkit.jit.lanes import Lanes
from quantkit.jit.target import REGISTER_BYTES

BINS = types.Tuple([writes("float64")] * 3)
#: Scales, `below` and errors. Each has room to be padded to whole vectors.
CANDIDATES = types.Tuple([writes("float64")] * 3)
#: Running totals of the counts and of the values. Each has room for one more than there are bins.
TOTALS = types.Tuple([writes("float64")] * 2)
#: `steps`, then the least and the most that `below` may be.
SCHEME = types.Tuple([INTEGER] * 3)
_AT_ONCE, _ROUGH_AT_ONCE = 8, REGISTER_BYTES // 2  # candidates


def _over_candidates(emit: Callable[..., None]) -> Any:
    """Lets Numba call `emit(bins, size, candidates, count, steps)`, with tuples of `Buffer` and `Index`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        emit(*unpacked(context, builder, signature, values))

    @intrinsic
    def typed(_: Any, bins: Any, size: Any, candidates: Any, count: Any, steps: Any) -> Any:
        return types.none(bins, INTEGER, candidates, INTEGER, INTEGER), generate

    return typed


def _load_levels(candidates: Sequence[Buffer], first: Index, steps: Index, lanes: int) -> tuple[Lanes, ...]:
    """Some candidates' scales, and their lowest and highest levels."""
    scales, below = ((each + first).load(lanes) for each in candidates[:2])
    return scales, -below, steps.in_lanes("int64", lanes).astype("float64") - below


def _nearest(t: Lanes, lowest: Lanes, highest: Lanes) -> Lanes:
    return t.function("rint").at_least(lowest).at_most(highest)


@_over_candidates
def _sum_errors(
    bins: Sequence[Buffer], size: Index, candidates: Sequence[Buffer], count: Index, steps: Index
) -> None:
    """Each lane is a candidate, so no sum's order depends on the CPU."""
    with loop(0, count, _AT_ONCE) as first:
        scales, *limits = _load_levels(candidates, first, steps, _AT_ONCE)
        reciprocals, total = 1 / scales, Variable(scales.like(0))
        with loop(0, size) as index:
            mean, radius, weight = ((each + index).load(1) for each in bins)
            everywhere = [0] * _AT_ONCE
            with size.builder.if_else(radius.equals(0).first()) as (at_a_point, spread_evenly):
                with at_a_point:
                    t = mean.pick(everywhere) * reciprocals
                    miss = t - _nearest(t, *limits)
                    total.set(total.get() + weight.pick(everywhere) * miss * miss)
                with spread_evenly:
                    start, stop = (
                        end.pick(everywhere) * reciprocals for end in (mean - radius, mean + radius)
                    )
                    low, high = _nearest(start, *limits), _nearest(stop, *limits)
                    before, after = start - low, stop - high
                    # Three times the integral of the squared error; a whole step holds 1/12.
                    integral = (high - low) * 0.25 + (after * after * after - before * before * before)
                    total.set(total.get() + (weight / (radius * 6)).pick(everywhere) * integral * scales)
        (candidates[2] + first).store(total.get() * (scales * scales))


@_over_candidates
def _sum_rough_errors(
    points: Sequence[Buffer], size: Index, candidates: Sequence[Buffer], count: Index, steps: Index
) -> None:
    unit = candidates[0].load(1).pick([0] * _ROUGH_AT_ONCE)
    with loop(0, count, _ROUGH_AT_ONCE) as first:
        scales, *wide_limits = _load_levels(candidates, first, steps, _ROUGH_AT_ONCE)
        reciprocals, *limits = (each.astype("float32") for each in (unit / scales, *wide_limits))
        total = Variable(reciprocals.like(0))
        with loop(0, size) as index:
            mean, weight = ((each + index).load(1).pick([0] * _ROUGH_AT_ONCE) for each in points)
            miss = mean * reciprocals - _nearest(mean * reciprocals, *limits)
            total.set(total.get() + weight * miss * miss)
        growth = scales / unit
        (candidates[2] + first).store(total.get().astype("float64") * (growth * growth))


@inlined
def _pad(candidates: Any, count: int, multiple: int) -> None:
    while count % multiple:
        candidates[0][count], candidates[1][count] = candidates[0][0], 0
        count += 1


@outlined
def fill_errors(bins: Any, size: int, candidates: Any, count: int, steps: int) -> None:
    """The total squared error of the first `size` bins, for each of the first `count` candidates."""
    _pad(candidates, count, _AT_ONCE)
    _sum_errors(bins, size, candidates, count, steps)


@inlined
def fill_rough_errors(bins: Any, size: int, candidates: Any, count: int, steps: int, points: Any) -> None:
    """Like `fill_errors`, in float32 and with every bin's values at its mean: several times as fast.

    Lengths are in units of the first scale, which keeps them far from the ends of float32's range.
    `points` is two float32 buffers of scratch.
    """
    unit = candidates[0][0]
    for index in range(size):
        points[0][index], points[1][index] = bins[0][index] / unit, bins[2][index]
    _pad(candidates, count, _ROUGH_AT_ONCE)
    _sum_rough_errors(points, size, candidates, count, steps)


@outlined
def fill_totals(bins: Any, size: int, totals: Any) -> None:
    means, _, counts = bins
    ranks, sums = totals
    rank = total = ranks[0] = sums[0] = 0.0
    for index in range(size):
        rank, total = rank + counts[index], total + counts[index] * means[index]
        ranks[index + 1], sums[index + 1] = rank, total


@inlined
def _how_many_under(means: Any, size: int, limit: float) -> int:
    first = 0
    while size > 1:
        half = size >> 1
        first += half * (means[first + half - 1] < limit)
        size -= half
    return first + (means[first] < limit)


@outlined
def fill_below(bins: Any, size: int, totals: Any, candidates: Any, count: int, scheme: Any) -> None:
    """For each candidate, the `below` that has the least error of those that `scheme` allows.

    One more level lowers the error in proportion to the total distance by which values pass its
    threshold. That falls with each level, so the best split is where the two sides' gains meet.
    """
    means, (ranks, sums), (scales, below, _) = bins[0], totals, candidates
    for at in range(count):
        steps, fewest, most = scheme
        # Neighbouring scales mostly have the same answer, so the search looks there first.
        guess = int(below[at - 1]) if at else -1
        while fewest < most:
            middle = (fewest + most) >> 1
            if fewest <= guess <= most:
                middle = min(guess, most - 1)
            low, high = -(middle + 0.5) * scales[at], (steps - middle - 0.5) * scales[at]
            under, not_over = _how_many_under(means, size, low), _how_many_under(means, size, high)
            gain_below = low * ranks[under] - sums[under]
            gain_above = (sums[size] - sums[not_over]) - high * (ranks[size] - ranks[not_over])
            if gain_below > gain_above:
                fewest = middle + 1
            else:
                most = middle
        below[at] = fewest


def try_scales() -> Kernel:
    """Fills in `below` and the error of the first `count` candidates. `totals` is scratch."""

    def try_all(bins: Any, totals: Any, candidates: Any, count: int, scheme: Any) -> int:
        if scheme[1] < scheme[2]:
            fill_totals(bins, bins[0].size, totals)
        fill_below(bins, bins[0].size, totals, candidates, count, scheme)
        fill_errors(bins, bins[0].size, candidates, count, scheme[0])
        return 0

    return Kernel(try_all, (BINS, TOTALS, CANDIDATES, INTEGER, SCHEME))
