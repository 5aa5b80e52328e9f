"""Faults in the order of the weights."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations

import numpy as np

from quantkit.comparison.diagnosis.order import divisors
from quantkit.comparison.replay.faults.subject import COMMON, PLAUSIBLE, RARE, Fault, Subject
from quantkit.ops.dense import DensePlan
from quantkit.ops.matrix import MatrixPlan

# The layouts of the frameworks and libraries, which are the likeliest to be confused.
_USUAL = ("OIHW", "HWIO", "IHWO", "IO", "1CHW", "1WHC", "OWHI")


def layout(subject: Subject) -> Iterator[Fault]:
    plan = subject.plan
    if not isinstance(plan, MatrixPlan):
        return
    letters = "OI" if plan.weights.ndim == 2 else "1HWC" if plan.channel_axis else "OHWI"
    fix = f"store the weights as the kernel reads them; the model has them as {letters}"
    seen = {plan.weights.tobytes()}
    for detail, price, weights in _rearranged(plan.weights, letters, subject.inputs[0].shape[-1]):
        weights = np.ascontiguousarray(weights).reshape(plan.weights.shape)
        if (key := weights.tobytes()) not in seen:
            seen.add(key)
            yield Fault(
                "weight-layout", detail, fix, price, subject.evaluating(replace(plan, weights=weights))
            )
    if isinstance(plan, DensePlan):
        # Reordering the input gives the same as reordering the weights' columns, and is far less work.
        x, depth = subject.inputs[0], plan.weights.shape[1]
        for size in divisors(depth)[1:-1].tolist():
            moved = x.reshape(-1, depth // size, size).swapaxes(1, 2).reshape(x.shape)
            detail = (
                f"has weights for an input that was flattened in another order, as NCHW against NHWC: "
                f"({size}, {depth // size}) against ({depth // size}, {size})"
            )
            fix = "reorder the weights' columns, or transpose the input before it is flattened"
            yield Fault("weight-layout", detail, fix, RARE, subject.evaluating(plan, moved))


def _rearranged(
    weights: np.ndarray, letters: str, input_channels: int
) -> Iterator[tuple[str, float, np.ndarray]]:
    def name(order: tuple[int, ...]) -> str:
        return "".join(letters[axis] for axis in order)

    for order in sorted(permutations(range(weights.ndim)), key=lambda order: name(order) not in _USUAL):
        price = COMMON if name(order) in _USUAL else PLAUSIBLE
        as_other = weights.reshape([weights.shape[axis] for axis in order]).transpose(np.argsort(order))
        yield f"reads its {letters} weights as {name(order)}", price, as_other
        yield (
            f"has its weights stored as {name(order)}, and reads them as {letters}",
            price,
            weights.transpose(order),
        )
    if weights.ndim == 4:
        yield (
            "has its kernel turned by 180 degrees, as a true convolution has",
            COMMON,
            weights[:, ::-1, ::-1],
        )
        yield "has its kernel upside down", PLAUSIBLE, weights[:, ::-1]
        yield "has its kernel mirrored from left to right", PLAUSIBLE, weights[:, :, ::-1]
    if letters == "1HWC":
        for count in (input_channels, weights.shape[3] // input_channels):
            swapped = weights.reshape(*weights.shape[:3], count, -1).swapaxes(3, 4)
            yield "has its weights' channel and depth multiplier in the wrong order", PLAUSIBLE, swapped
