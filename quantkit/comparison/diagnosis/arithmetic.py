"""Faults in the act of quantizing. Each needs the encoding."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from quantkit.arrays import as_reals
from quantkit.comparison.diagnosis.case import Case, Hypothesis, nearer
from quantkit.comparison.diagnosis.storage import wrapped
from quantkit.comparison.pair import Side, in_shape
from quantkit.convert import dequantize, quantize
from quantkit.encodings import Affine, Encoding
from quantkit.runtimes import RUNTIMES

_FAR = 16  # codes
_VARIED = 5  # distinct codes
_PINNED = "; any other fault that pins every code at that limit would look the same"
# Roundings that no runtime has but hand-written code does, of t = x / scale and the zero point z.
_CASTS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "(int)(x / scale + zero_point)": lambda t, z: np.trunc(t + z),
    "(int)(x / scale) + zero_point": lambda t, z: np.trunc(t) + z,
    "floor(x / scale) + zero_point": lambda t, z: np.floor(t) + z,
    "(int)(x / scale + zero_point + 0.5)": lambda t, z: np.trunc(t + z + np.float32(0.5)),
}


def rounding(case: Case) -> Iterator[Hypothesis]:
    """The same real values, rounded by another runtime or by a cast."""
    pair = case.pair
    source, victim = (case.expected, case.actual) if case.expected.is_real else (case.actual, case.expected)
    if pair.encoding is None or not source.is_real:
        return
    if pair.encoding.dtype == np.float16:
        yield from _other_runtimes(case, source, victim, pair.encoding)
    elif pair.affine is not None:
        if _differs_at_ties(case, source):
            yield from _other_runtimes(case, source, victim, pair.affine)
        for formula, cast in _CASTS.items():
            yield Hypothesis(
                "rounding",
                victim,
                partial(_cast_residual, case, source, victim, cast),
                f"{victim.name} was quantized as {formula}, which does not round to nearest",
                "round before converting to an integer, with lroundf() for example",
                {"runtimes": [], "formula": formula},
                bits=4,
                freedom=2,
            )


def _differs_at_ties(case: Case, source: Side) -> bool:
    """Whether most differences lie halfway between two codes, the only place where runtimes disagree.

    Trying a runtime means loading its kernel, so they are tried only then.
    """
    indices = case.sample[case.sampled_difference != 0]
    t = case.unrounded(source, indices)
    return bool(np.mean(np.abs(t - np.floor(t) - 0.5) < 0.01 + np.abs(t) * 2.0**-22) > 0.5)


def _other_runtimes(case: Case, source: Side, victim: Side, encoding: Encoding) -> Iterator[Hypothesis]:
    per_channel = isinstance(encoding, Affine) and encoding.axis is not None

    def results(runtime: str, indices: np.ndarray | slice) -> np.ndarray:
        x = in_shape(source.given, case.pair.shape) if per_channel else source.given[indices]
        stored = quantize(x, encoding, runtime=runtime).reshape(-1)[indices if per_channel else slice(None)]
        return stored if case.pair.affine else dequantize(stored, encoding, runtime=runtime)

    def misses(runtime: str, indices: np.ndarray | slice) -> int:
        return int(np.count_nonzero(results(runtime, indices) != victim.compared[indices]))

    missed = {runtime: misses(runtime, case.sample) for runtime in RUNTIMES}
    missed = {runtime: count for runtime, count in missed.items() if count == min(missed.values())}
    if case.sample.size < victim.size:
        missed = {runtime: misses(runtime, slice(case.pair.count)) for runtime in missed}
    fewest = min(missed.values())
    names = [runtime for runtime, count in missed.items() if count == fewest]
    if case.pair.runtime not in names:
        yield Hypothesis(
            "rounding",
            victim,
            lambda indices: case.at(victim, indices) - case.in_steps(results(names[0], indices)),
            f"{victim.name} matches the rounding of {', '.join(names)}, not that of {case.pair.runtime}",
            f"quantize with the runtime that the board uses: --runtime {names[0]}",
            {"runtimes": names},
            bits=2,
            proven=fewest == 0,
        )


def _cast_residual(
    case: Case, source: Side, victim: Side, cast: Callable[..., np.ndarray], indices: np.ndarray
) -> np.ndarray:
    scales, zero_points = (values.astype(np.float32) for values in case.pair.parameters_at(indices))
    codes = case.in_steps(cast(as_reals(source.given[indices]) / scales, zero_points))
    return case.at(victim, indices) - np.clip(codes, *case.limits(victim))


def wrapping(case: Case) -> Iterator[Hypothesis]:
    """Values beyond the range wrapped around, where they should have saturated."""
    dtype, source, victim = case.pair.code_type, case.expected, case.actual
    if dtype is None or not source.clipped:
        return

    def residual(indices: np.ndarray) -> np.ndarray:
        return case.at(victim, indices) - wrapped(case.unlimited(source, indices), dtype)

    low, high = case.limits(source)
    yield Hypothesis(
        "saturation",
        victim,
        residual,
        f"values beyond the range of {dtype} wrapped around in actual instead of saturating",
        f"clamp to [{low}, {high}] before narrowing to {dtype}",
        {"wraps": True},
    )


def _far_moved(case: Case) -> Iterator[tuple[Side, Side]]:
    """Each (source, victim) in which many different codes of the source are far from the victim's.

    A fault that saturates needs this evidence, since mere noise near a limit would fit it too.
    """
    far = case.sample[np.abs(case.sampled_difference) > _FAR]
    for source, victim in case.both_ways():
        is_varied = np.unique(case.at(source, far)).size >= min(_VARIED, max(3, case.sample.size // 2))
        if is_varied and not victim.clipped:  # what saturated holds nothing beyond the range
            yield source, victim


def unsigned_zero_point(case: Case) -> Iterator[Hypothesis]:
    """nbg-benchmark's int8 encoder, which reads a zero point of -20 as 236."""
    affine = case.pair.affine
    if affine is None or affine.dtype != np.int8 or np.min(affine.zero_point) >= 0:
        return

    def residual(source: Side, victim: Side, indices: np.ndarray) -> np.ndarray:
        added = 256 * (case.pair.parameters_at(indices)[1] < 0)
        codes = np.clip(np.rint(case.unrounded(source, indices)) + added, -128, 127)
        left = case.at(victim, indices) - codes
        # The lowest code may stand for a value so low that even this does not saturate it.
        return np.where((case.unrounded(source, indices) == -128) & (left < -1), np.nan, left)

    zero_point = int(np.min(affine.zero_point))
    for source, victim in _far_moved(case):
        yield Hypothesis(
            "unsigned-zero-point",
            victim,
            partial(residual, source, victim),
            f"{victim.name} is stuck at 127, as when nbg-benchmark reads the int8 zero point {zero_point} "
            f"as {zero_point % 256}{_PINNED}",
            "keep the zero point signed in the board's float-to-int8 code, or give it ready-made codes",
            {"zero_point": zero_point % 256},
            pins_codes=True,
        )


def quantized_twice(case: Case) -> Iterator[Hypothesis]:
    """Codes were taken for real values."""
    if case.pair.affine is None:
        return

    def residual(source: Side, victim: Side, indices: np.ndarray) -> np.ndarray:
        def left(noise: int) -> np.ndarray:
            again = case.positions(case.at(source, indices) + noise, indices)
            return np.rint(case.at(victim, indices) - np.clip(again, *case.limits(victim)))

        # One code of noise before the second quantization comes out of it many codes wide.
        return nearer(left(0), np.where((left(-1) == 0) | (left(1) == 0), 1, np.inf))

    def unscaled(source: Side, victim: Side, indices: np.ndarray) -> np.ndarray:
        return case.in_steps(victim.given[indices]) - case.at(source, indices)

    for source, victim in case.both_ways():
        if victim.is_real and not (as_reals(victim.given[case.sample]) % 1).any():
            yield Hypothesis(
                "quantized-twice",
                source,
                partial(unscaled, source, victim),
                f"{victim.name} holds codes, which were taken for real values and quantized again",
                f"read it as codes: --{victim.name}-dtype {case.pair.code_type}, or integers in Python",
            )
    for source, victim in _far_moved(case):
        values = case.at(victim, case.sample)
        yield Hypothesis(
            "quantized-twice",
            victim,
            partial(residual, source, victim),
            f"{victim.name} is {source.name}'s codes quantized a second time, as if they were real values"
            + (_PINNED if np.ptp(values) <= 1 else ""),
            "quantize once: give the board real values, or give it the codes as a .qtensor or raw file",
            bits=8,
            pins_codes=True,
        )
