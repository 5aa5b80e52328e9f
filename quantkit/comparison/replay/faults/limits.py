"""Faults in the range that an operator limits its result to."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from quantkit.comparison.diagnosis.storage import wrapped
from quantkit.comparison.replay.faults.subject import COMMON, FITTED, PLAUSIBLE, Fault, Rows, Subject
from quantkit.element_types import code_range
from quantkit.ops.fused_activation import ACTIVATIONS

_NAMES = {"relu": "ReLU", "relu6": "ReLU6", "relu_n1_to_1": "a ReLU from -1 to 1"}
_FEWEST_AT_A_LIMIT = 3


def faults(
    subject: Subject, unlimited: Callable[[Rows], np.ndarray], right: tuple[int, int]
) -> Iterator[Fault]:
    """`unlimited` gives the codes before the `right` range limits them."""
    dtype, encoding = subject.expected.dtype, subject.node.outputs[0].encoding
    if encoding is None or encoding.axis is not None:
        return
    lowest, highest = code_range(dtype)
    ranges: dict[tuple[int, int], tuple[str, float]] = {right: ("", 0)}
    for name, reals in ACTIVATIONS.items():
        codes = np.clip(np.rint(np.divide(reals, encoding.scale)) + encoding.zero_point, lowest, highest)
        what = f"applies {_NAMES[name]}" if name in _NAMES else "leaves out its activation"
        ranges.setdefault((int(codes[0]), int(codes[1])), (what, PLAUSIBLE if "n1" in name else COMMON))
    for high in (right[1], highest):
        ranges.setdefault((0, high), ("applies ReLU at code 0, not at the zero point", COMMON + 1))
    ranges.setdefault((lowest + 1, right[1]), ("has a symmetric range, as weights have", PLAUSIBLE))
    six = min(round(6 / float(np.ravel(encoding.scale)[0])), highest)
    for low in (0, right[0]):
        ranges.setdefault((low, six), ("applies ReLU6 without the zero point", PLAUSIBLE))
    ranges.setdefault((0, 6), ("applies ReLU6 to the codes, not to the real values", PLAUSIBLE))
    if subject.dump is not None and np.count_nonzero(subject.wrong) >= _FEWEST_AT_A_LIMIT:
        low, high = int(subject.dump.min()), int(subject.dump.max())
        expected = subject.expected.reshape(-1)[: subject.dump.size]
        # An end that the dump merely shares with the right output is no limit that was seen.
        ends = right[0] if low == expected.min() else low, right[1] if high == expected.max() else high
        if low < high:
            ranges.setdefault(ends, ("has the wrong activation range", FITTED))

    fix = f"set the activation range to [{right[0]}, {right[1]}]: it is in codes, with the zero point added"
    for (low, high), (what, price) in list(ranges.items())[1:]:
        detail = f"{what}: it limits codes to [{low}, {high}], not to [{right[0]}, {right[1]}]"
        predict = partial(_clipped, unlimited, low, high)
        yield Fault("activation", detail, fix, price, predict, {"low": low, "high": high})
    yield Fault(
        "saturation",
        f"does not limit its result, which wraps around in {dtype}",
        f"clamp to [{right[0]}, {right[1]}] before narrowing to {dtype}",
        PLAUSIBLE,
        lambda rows: wrapped(unlimited(rows).astype(np.int64), dtype),
        {"wraps": True},
    )


def _clipped(unlimited: Callable[[Rows], np.ndarray], low: int, high: int, rows: Rows) -> np.ndarray:
    return np.clip(unlimited(rows), low, high)
