"""Faults in average and max pools."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial, reduce
from itertools import product

import numpy as np

from quantkit.comparison.diagnosis.storage import wrapped
from quantkit.comparison.replay.faults import limits
from quantkit.comparison.replay.faults.factors import BITS_FIX
from quantkit.comparison.replay.faults.fitting import fit
from quantkit.comparison.replay.faults.padding import SIDE_FIX, other_sides
from quantkit.comparison.replay.faults.rounding import MODES, divided
from quantkit.comparison.replay.faults.subject import COMMON, PLAUSIBLE, RARE, Fault, Rows, Subject
from quantkit.element_types import code_range
from quantkit.ops.pooling import AveragePoolPlan, PoolPlan

_BELOW_EVERY_CODE = -(1 << 20)
_PADDING_FIX = "padding is no part of a pool's window: windows at the edge are smaller"


class _Pool:
    """A pool in NumPy, with each of its steps open to change."""

    def __init__(self, subject: Subject, plan: PoolPlan) -> None:
        self.subject, self.plan, self.x = subject, plan, subject.inputs[0].astype(np.int64)
        self.is_average = isinstance(plan, AveragePoolPlan)
        self.corner = plan.padding[0], plan.padding[2]

    def over_windows(self, x: np.ndarray, fill: int, corner: tuple[int, int]) -> np.ndarray:
        """The sum or the maximum of each window, with `corner` rows and columns of `fill` before `x`."""
        (tall, wide), (down, across) = self.plan.window, self.plan.stride
        height, width = self.subject.expected.shape[1:3]
        widths = (0, 0), (corner[0] + 1, tall), (corner[1] + 1, wide), (0, 0)  # a corner may be -1
        x = np.pad(x, widths, constant_values=fill)[:, 1:, 1:]
        taps = (
            x[:, row::down, column::across][:, :height, :width]
            for row, column in product(range(tall), range(wide))
        )
        return reduce(np.add if self.is_average else np.maximum, taps)

    def counts(self, corner: tuple[int, int], fill: int = 0) -> np.ndarray:
        return np.maximum(self.over_windows(np.ones_like(self.x[..., :1]), fill, corner), 1)

    def pooled(self, corner: tuple[int, int], fill: int | None = None) -> np.ndarray:
        """The result before its limits. With a `fill`, padding counts as part of each window."""
        if not self.is_average:
            return self.over_windows(self.x, _BELOW_EVERY_CODE if fill is None else fill, corner)
        return divided(
            self.over_windows(self.x, fill or 0, corner), self.counts(corner, fill is not None), "away"
        )

    def fills(self, zero_point: int) -> dict[int, float]:
        """The codes that padding may have held, with their prices."""

        def predict(fill: np.ndarray, rows: Rows) -> np.ndarray:
            return self.subject.as_rows(self.limited(partial(self.pooled, self.corner, int(fill))))[rows]

        found = fit(self.subject, predict, np.ones(1), code_range(self.plan.dtype))
        return ({} if found is None else {found: RARE}) | {zero_point: COMMON, 0: COMMON}

    def limited(self, compute: partial[np.ndarray]) -> np.ndarray:
        return np.clip(compute(), self.plan.activation_min, self.plan.activation_max)

    def fault(self, kind: str, detail: str, fix: str, price: float, compute: partial[np.ndarray]) -> Fault:
        return Fault(kind, detail, fix, price, self.subject.whole(self.limited, compute))


def faults(subject: Subject) -> Iterator[Fault]:
    plan, encoding = subject.plan, subject.node.outputs[0].encoding
    if not isinstance(plan, PoolPlan) or encoding is None:
        return
    pool, zero_point = _Pool(subject, plan), int(np.ravel(encoding.zero_point)[0])
    unlimited = subject.whole(pool.pooled, pool.corner)
    yield from limits.faults(subject, unlimited, (plan.activation_min, plan.activation_max))
    for fill, price in pool.fills(zero_point).items() if any(plan.padding) else ():
        detail = f"counts padding, of code {fill}, as part of its windows"
        yield pool.fault(
            "padding-value", detail, _PADDING_FIX, price, partial(pool.pooled, pool.corner, fill)
        )
    for corner, detail, price in other_sides(plan.padding, plan.window):
        yield pool.fault("padding-side", detail, SIDE_FIX, price, partial(pool.pooled, corner))
    if pool.is_average:
        yield from _division(pool, zero_point)


def _division(pool: _Pool, zero_point: int) -> Iterator[Fault]:
    sums, counts = pool.over_windows(pool.x, 0, pool.corner), pool.counts(pool.corner)
    fix = "TFLite adds half the count to a positive sum of codes, or subtracts it, and then divides"

    def about(origin: int, mode: str) -> np.ndarray:
        return divided(sums - origin * counts, counts, mode) + origin

    for mode, detail in MODES.items():
        yield pool.fault("rounding", detail, fix, COMMON, partial(about, 0, mode))
        detail = f"subtracts the zero point before it divides, and {detail}"
        yield pool.fault("rounding", detail, fix, PLAUSIBLE, partial(about, zero_point, mode))
    detail = "adds half the count to negative sums too, and then truncates"
    yield pool.fault("rounding", detail, fix, COMMON, partial(divided, sums + counts // 2, counts, "zero"))
    for bits, mode in product((7, 8, 15, 16), ("down", "away")):
        for last in ("away", "up", "down"):
            product_of = sums * divided(np.int64(1 << bits) + 0 * counts, counts, mode)
            detail = f"divides by multiplying with a reciprocal of {bits} bits"
            yield pool.fault(
                "multiplier", detail, BITS_FIX, RARE, partial(divided, product_of, 1 << bits, last)
            )
    for verb, narrow in (
        ("wraps", wrapped(sums, np.dtype(np.int16))),
        ("saturates", sums.clip(-(2**15), 2**15 - 1)),
    ):
        detail = f"has a 16-bit accumulator, which {verb}"
        yield pool.fault(
            "accumulator", detail, "accumulate in 32 bits", COMMON, partial(divided, narrow, counts, "away")
        )
