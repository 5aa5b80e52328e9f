"""Faults in the multiplier and the shift that scale an operator's sums."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from quantkit.comparison.replay.faults.fitting import fit, fitted
from quantkit.comparison.replay.faults.rescaling import Summed
from quantkit.comparison.replay.faults.rounding import MODES, in_floats, in_one_step
from quantkit.comparison.replay.faults.subject import COMMON, FITTED, PLAUSIBLE, RARE, Fault, Rows

SHIFT_FIX = "check the shift's sign and offset: real multiplier = multiplier * 2^(shift - 31)"
BITS_FIX = "keep all 31 bits of the multiplier, with a 64-bit product"
_SCALE_FIX = "the multiplier is input scale * weight scale / output scale; check each against the model"
_PER_CHANNEL_FIX = "index the multiplier and the shift by output channel: these weights have a scale each"
_MOST_LENDERS = 4
_RATIOS = (2.0**-10, 2.0**10)  # of a wrong multiplier to the right one
_NEAR_A_POWER = 0.02  # of two, as a difference of exponents


def multiplier(summed: Summed) -> Iterator[Fault]:
    """A shift that is off, or a multiplier with too few bits."""
    for power, price in (1, COMMON), (-1, COMMON), (2, PLAUSIBLE), (-2, PLAUSIBLE):
        yield Fault(
            "multiplier", describe_shift(power), SHIFT_FIX, price, summed.times(power), {"shift_error": power}
        )
    whole, shift = summed.fixed_point
    yield Fault("multiplier", "shifts the wrong way", SHIFT_FIX, RARE, summed.with_fixed_point(whole, -shift))
    detail = "has its multiplier in Q30, not Q31, which halves it"
    yield Fault("multiplier", detail, SHIFT_FIX, PLAUSIBLE, summed.with_fixed_point(whole >> 1, shift))
    for detail, factor in _coarse(summed.factor):
        yield Fault("multiplier", detail, BITS_FIX, PLAUSIBLE + 3, summed.with_factor(factor))
    for bits, price, verb, short in shortened(whole):
        detail, numbers = f"has its multiplier {verb} to {bits} bits", {"bits": bits}
        yield Fault("multiplier", detail, BITS_FIX, price, summed.with_fixed_point(short, shift), numbers)
        if summed.stage.sums_dtype == "int32":  # a short multiplier often comes with one plain shift
            for mode in ("up", "down"):
                predict = summed.scaling(partial(in_one_step, mode), short, shift)
                yield Fault("multiplier", f"{detail}, and {MODES[mode]}", BITS_FIX, RARE, predict, numbers)
    for bits in (8, 12, 14, 15, 16, 20, 24):
        for verb, to_whole in ("cut", np.floor), ("rounded", np.rint):
            short = to_whole(summed.factor * 2.0**bits) / 2.0**bits
            detail = f"has its multiplier {verb} to {bits} fractional bits, with no shift of its own"
            predictions = [summed.scaling(partial(in_floats, short, mode)) for mode in ("up", "away", "down")]
            if short.max() < 1 << 14:
                predictions.append(summed.with_factor(short))
            for predict in predictions:
                yield Fault("multiplier", detail, BITS_FIX, RARE, predict, {"fractional_bits": bits})


def _coarse(factor: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Other forms in which firmware holds a real multiplier, with too few bits."""
    with np.errstate(all="ignore"):
        in_float16, powers = factor.astype(np.float16).astype(np.float64), np.log2(factor)
    if np.isfinite(in_float16).all():
        yield "has its multiplier in float16", in_float16
    for exponents in (np.rint(powers), np.floor(powers), np.ceil(powers)):
        yield "has a power of two for its multiplier, so it only shifts", 2.0**exponents
    for bits, to_whole in product((7, 8, 15, 16), (np.floor, np.rint)) if factor.size > 1 else ():
        unit = 2.0 ** (np.frexp(factor.max())[1] - bits)
        yield (
            f"has multipliers of {bits} bits, with one shift for all channels",
            to_whole(factor / unit) * unit,
        )


def fitted_factor(summed: Summed) -> Iterator[Fault]:
    """The real multiplier is wrong in a way that has no name, but one number tells how."""
    subject, factor = summed.subject, summed.factor

    def times(base: Any, ratio: Any, rows: Rows) -> np.ndarray:
        return summed.with_factor(base * ratio)(rows)

    for ratio, predict in fitted(subject, partial(times, factor), summed.sums, _RATIOS):
        detail, power = f"has a multiplier that is {ratio:.6g} times the right one", math.log2(ratio)
        if abs(power - round(power)) < _NEAR_A_POWER and (round(power) or factor.size == 1):
            yield Fault("multiplier", detail, SHIFT_FIX if round(power) else BITS_FIX, FITTED, predict)
        else:
            yield Fault("scale", detail, _SCALE_FIX, FITTED, predict, {"ratio": ratio})
        return
    if factor.size == 1:
        return
    for ratio, predict in fitted(subject, partial(times, factor.max()), summed.sums, _RATIOS):
        detail = f"scales every channel by one multiplier, {ratio * factor.max():.6g}"
        yield Fault("per-tensor-scale", detail, _PER_CHANNEL_FIX, FITTED, predict)
    if subject.has_many_errors_a_channel:
        ratios = fit(subject, partial(times, factor), summed.sums, (15 / 16, 17 / 16), by_channel=True)
        if ratios is not None:
            percent = 100 * np.abs(ratios - 1).max()
            detail = f"has multipliers that are off by up to {percent:.1g}%, as with too few bits"
            price = FITTED + PLAUSIBLE * int(np.count_nonzero(ratios != 1))
            yield Fault("multiplier", detail, BITS_FIX, price, partial(times, factor, ratios))


def has_other_factors(summed: Summed) -> bool:
    """Whether some other multiplier for each channel would give the board's codes."""

    def predict(ratios: np.ndarray, rows: Rows) -> np.ndarray:
        return summed.with_factor(summed.factor * ratios)(rows)

    return fit(summed.subject, predict, summed.sums, _RATIOS, by_channel=True) is not None


def describe_shift(power: int, which: str = "shift") -> str:
    size = "large" if power > 0 else "small"
    return f"has its {which} off by {abs(power)}, which scales by {2 ** abs(power)} times too {size} a factor"


def shortened(multiplier: np.ndarray) -> Iterator[tuple[int, int, str, np.ndarray]]:
    """A 31-bit multiplier with only its leading bits: how many, the price, how they were made, and it."""
    whole = np.asarray(multiplier, np.int64)
    for bits in (15, 7, 16, 8, *range(2, 7), *range(9, 15), *range(17, 25)):
        unit, price = 1 << 31 - bits, COMMON + 2 if bits in (7, 8, 15, 16) else PLAUSIBLE + 1
        yield bits, price, "cut", whole // unit * unit
        nearest = (whole + unit // 2) // unit * unit
        yield bits, price + 1, "rounded", np.minimum(nearest, (1 << 31) - 1)
        if nearest.max() == 1 << 31:
            yield bits, price + 1, "rounded", np.minimum(nearest, (1 << 31) - unit)


def per_tensor_scale(summed: Summed) -> Iterator[Fault]:
    """One channel's multiplier serves them all."""
    factor, subject = summed.factor, summed.subject
    if factor.size == 1:
        return
    fix = _PER_CHANNEL_FIX
    lenders: dict[int, float] = {0: COMMON}
    for lender, price in (
        (factor.argmax(), COMMON + 2),
        (factor.size - 1, COMMON + 3),
        (factor.argmin(), PLAUSIBLE),
    ):
        lenders.setdefault(int(lender), price)
    if subject.dump is not None:  # the channel that lends its multiplier is itself right
        is_right = ~subject.wrong.any(axis=0) & (np.ptp(subject.board, axis=0) != 0)
        lenders = dict.fromkeys(np.flatnonzero(is_right)[:_MOST_LENDERS].tolist(), RARE) | lenders
    for channel, cost in lenders.items():
        detail = f"scales every channel with the multiplier of channel {channel}"
        yield Fault("per-tensor-scale", detail, fix, cost, summed.with_channel(channel), {"channel": channel})
    for name, average in ("mean", factor.mean()), ("median", np.median(factor)):
        predict = summed.with_factor(average)
        yield Fault(
            "per-tensor-scale", f"scales every channel by their {name} multiplier", fix, PLAUSIBLE, predict
        )
    whole, shift = summed.fixed_point
    for name, numbers in ("shift", (whole, shift[:1])), ("integer multiplier", (whole[:1], shift)):
        detail = f"uses the {name} of channel 0 for every channel"
        yield Fault(
            "per-tensor-scale", detail, fix, PLAUSIBLE, summed.with_fixed_point(*numbers), {"channel": 0}
        )
