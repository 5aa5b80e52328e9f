"""Faults in how the board prepared the model's input, which show in the first operator that reads it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from quantkit.comparison.replay.faults.subject import PLAUSIBLE, Fault, Subject

_FIX = "give the board the same codes as the host; dump its input to confirm"


def preparation(subject: Subject) -> Iterator[Fault]:
    for position in subject.given_inputs:
        for kind, detail, wrong in _misprepared(subject.inputs[position]):
            inputs = [wrong if at == position else each for at, each in enumerate(subject.inputs)]
            yield Fault(
                kind, f"was given {detail}", _FIX, PLAUSIBLE + 1, subject.evaluating(subject.plan, *inputs)
            )


def _misprepared(x: np.ndarray) -> Iterator[tuple[str, str, np.ndarray]]:
    if x.dtype.itemsize == 1 and x.dtype.kind in "iu":
        flipped = (x.view(np.uint8) ^ 0x80).view(x.dtype)
        yield "signedness", "an input whose codes are 128 apart, as uint8 is from int8", flipped
    if x.dtype.itemsize > 1 and x.dtype.kind in "iu":
        yield "byte-order", "an input with the bytes of each element in reverse order", x.byteswap()
    if x.ndim == 4:
        planes = x.transpose(0, 3, 1, 2)
        yield "layout", "an input in NCHW, not NHWC", planes.reshape(x.shape)
        yield "layout", "an input with its rows and columns swapped", x.swapaxes(1, 2).reshape(x.shape)
        if x.shape[3] == 3:
            yield "channel-order", "an input with red and blue swapped", x[..., ::-1]
