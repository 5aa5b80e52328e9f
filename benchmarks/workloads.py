"""The sizes and data that the kernel benchmarks share."""

from typing import Any

import numpy as np

from .race import Peer

IMAGE, LARGE = 224 * 224 * 3, 1 << 25
SIZES = IMAGE, LARGE


def reals(shape: int | tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def codes(shape: int | tuple[int, ...], dtype: str, seed: int = 0) -> np.ndarray:
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def within_one_code(ours: Any, theirs: Any) -> bool:
    """For a peer whose arithmetic is another runtime's."""
    return bool(np.abs(np.ravel(ours).astype(np.int16) - np.ravel(theirs)).max() <= 1)


def only_reading(*arrays: np.ndarray) -> Peer:
    words = [array.reshape(-1).view(np.uint32) for array in arrays]
    return Peer("only reading", lambda: [each.max() for each in words], agrees=None)


def only_filling(out: np.ndarray) -> Peer:
    spare = np.empty(out.nbytes, np.uint8)
    return Peer("only filling", lambda: spare.fill(1), agrees=None)
