"""Sums that are kept in too few bits."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import numpy as np

from quantkit.comparison.replay.faults.rescaling import Summed
from quantkit.comparison.replay.faults.subject import COMMON, PLAUSIBLE, RARE, Fault, Rows
from quantkit.ops.convolution import ConvolutionPlan
from quantkit.ops.dense import DensePlan
from quantkit.ops.matrix import MatrixPlan

_WIDTH_FIX = "accumulate in {} bits"
_CODES_AT_ONCE = 1 << 16  # their running sums stay in the cache


def at_the_end(summed: Summed) -> Iterator[Fault]:
    """The whole sum is narrowed. A sum that wraps at every step comes to the same."""
    plan, stage = summed.subject.plan, summed.stage
    fix = _WIDTH_FIX.format(stage.sums_dtype.removeprefix("int"))
    # What may be added only after the accumulator has been widened.
    late = {"": np.zeros(1, np.int64)}
    if isinstance(plan, MatrixPlan):
        late[", before the bias is added"] = plan.bias.astype(np.int64)
        offsets = plan.input_zero_point * summed.weight_totals[0]
        late[", before the bias and the input's offset are added"] = plan.bias - offsets
    elif count := getattr(plan, "count", 0):
        late[", before the input's offset is added"] = np.array(
            [-count * getattr(plan, "input_zero_point", 0)]
        )

    def narrowed(narrow: Callable[[np.ndarray], np.ndarray], after: np.ndarray, rows: Rows) -> np.ndarray:
        return stage(narrow(summed.sums[rows] - after) + after)

    for bits in (16, 24, 32)[: 2 + (stage.sums_dtype == "int64")]:
        half = 1 << bits - 1
        for verb, narrow in ("wraps", partial(_wrapped, half)), ("saturates", partial(_saturated, half)):
            for at, (when, after) in enumerate(late.items()):
                price = (COMMON if bits != 24 else RARE) + 2 * at
                detail = f"has a {bits}-bit accumulator, which {verb}{when}"
                yield Fault(
                    "accumulator", detail, fix, price, partial(narrowed, narrow, after), {"bits": bits}
                )


def on_the_way(summed: Summed) -> Iterator[Fault]:
    """The running sum saturates, so that the order of the products matters."""
    subject, plan = summed.subject, summed.subject.plan
    if not isinstance(plan, ConvolutionPlan | DensePlan) or subject.dump is None:
        return
    depth, taps = plan.weights.size // plan.bias.size, math.prod(plan.weights.shape[1:-1])
    by_tap = np.arange(depth)
    by_channel = by_tap.reshape(taps, -1).T.ravel()
    loops = {f"every {count} products": (by_tap, count) for count in (2, 4, 8, 16, 32) if count < depth}
    loops = {"every product": (by_tap, 1)} | loops
    if taps > 1:
        loops["every row of the kernel"] = by_tap, depth // plan.weights.shape[1]
    if depth > taps > 1:
        loops["every tap of the kernel"] = by_tap, depth // taps
        loops["every input channel"] = by_channel, taps
        loops["every product, taken channel by channel"] = by_channel, 1
    errors = np.abs(subject.board.astype(np.int64) - subject.as_rows(subject.expected))
    worst = np.array([errors.max(axis=1).argmax()])
    for (when, (order, count)), bias_first in product(loops.items(), (True, False)):
        predict = partial(_saturating, summed, plan, order, count, bias_first)
        # These are slow, so the worst row must come close before the usual probe is worth its time.
        left = predict(worst).astype(np.int64) - subject.board[worst]
        if np.abs(left[subject.wrong[worst]]).max() <= 1:
            detail = f"has a 16-bit accumulator, which saturates after {when}"
            yield Fault("accumulator", detail, _WIDTH_FIX.format(32), PLAUSIBLE + 2, predict, {"bits": 16})


def _wrapped(half: int, sums: np.ndarray) -> np.ndarray:
    return (sums + half) % (2 * half) - half


def _saturated(half: int, sums: np.ndarray) -> np.ndarray:
    return np.clip(sums, -half, half - 1)


def _saturating(
    summed: Summed,
    plan: ConvolutionPlan | DensePlan,
    order: np.ndarray,
    count: int,
    bias_first: bool,
    rows: Rows,
) -> np.ndarray:
    """The products are added in this `order`, `count` at a time."""
    weights = plan.centred_weights().reshape(plan.bias.size, -1)[:, order].astype(np.int64)
    x = summed.subject.inputs[0].astype(np.int32) - plan.input_zero_point
    if isinstance(plan, ConvolutionPlan):
        x = np.pad(x, [(0, 0), plan.padding[:2], plan.padding[2:], (0, 0)])
    indices, parts = np.arange(len(summed.sums))[rows], []
    for some in np.array_split(indices, indices.size * len(weights) // _CODES_AT_ONCE + 1):
        patches = _patches(plan, x, summed.subject.expected.shape, some)[..., order]
        by_group = weights.reshape(patches.shape[1], -1, order.size)
        sums = np.zeros((some.size, *by_group.shape[:2]), np.int64)
        sums += (plan.bias * bias_first).reshape(by_group.shape[:2])
        for step in (slice(at, at + count) for at in range(0, order.size, count)):
            sums += np.einsum("rgp,gcp->rgc", patches[..., step], by_group[..., step])
            np.minimum(np.maximum(sums, -(1 << 15), out=sums), (1 << 15) - 1, out=sums)
        parts.append(sums.reshape(some.size, -1))
    return summed.stage(np.concatenate(parts) + plan.bias * (not bias_first))


def _patches(
    plan: ConvolutionPlan | DensePlan, x: np.ndarray, shape: tuple[int, ...], rows: np.ndarray
) -> np.ndarray:
    """What each of some outputs multiplies, as (row, group, product). `x` is padded already."""
    if isinstance(plan, DensePlan):
        return x.reshape(-1, 1, plan.weights.shape[1])[rows]
    image, row, column = (each[:, None, None] for each in np.unravel_index(rows, shape[:3]))
    down, across = (
        np.arange(taps) * gap for taps, gap in zip(plan.weights.shape[1:3], plan.dilation, strict=True)
    )
    windows = x[image, row * plan.stride[0] + down[:, None], column * plan.stride[1] + across]
    group = plan.weights.shape[3] if plan.channel_axis == 0 else 1
    grouped = windows.reshape(len(windows), down.size * across.size, -1, group)
    return grouped.swapaxes(1, 2).reshape(len(windows), grouped.shape[2], -1)
