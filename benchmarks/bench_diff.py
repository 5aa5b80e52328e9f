"""Comparing and diagnosing, beside the three numbers that people compute with NumPy today."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import quantkit as qk

from .race import Peer, Race

SHAPE = (1, 250, 400, 100)
ENCODING = qk.Affine("uint8", 0.03, 128)
# What differs, and the cause that must be named. With no cause, every hypothesis is tried in vain.
CASES = {
    "codes, one-code noise": None,
    "codes, transposed": "layout",
    "codes, unrelated, no shape": None,
    "values against codes, other rounding": "rounding",
    "values against values, wrong scale": "scale",
    "values, no encoding, unrelated": None,
}


def make_case(name: str) -> tuple[np.ndarray, np.ndarray, qk.Affine | None]:
    rng = np.random.default_rng(0)
    x = rng.standard_normal(SHAPE, np.float32)
    codes = qk.quantize(x, ENCODING)
    match name:
        case "codes, one-code noise":
            return codes, codes ^ (rng.random(SHAPE, np.float32) < 0.03), ENCODING
        case "codes, transposed":
            return codes, codes.transpose(0, 3, 1, 2).reshape(SHAPE), ENCODING
        case "codes, unrelated, no shape":
            return codes.ravel(), rng.integers(256, size=codes.size, dtype=np.uint8), ENCODING
        case "values against codes, other rounding":
            return x, qk.quantize(x, ENCODING, runtime="onnx"), ENCODING
        case "values against values, wrong scale":
            return x, qk.dequantize(codes, qk.Affine("uint8", 0.04, 128)), ENCODING
    return x, rng.standard_normal(SHAPE, np.float32), None


def numpy_metrics(expected: np.ndarray, actual: np.ndarray) -> tuple[float, float, float]:
    """Maximum error, RMSE and cosine, in float32 and with dot products: the quickest plain way."""
    e, a = (side.ravel().astype(np.float32, copy=False) for side in (expected, actual))
    difference = a - e
    rmse = np.sqrt(np.mean(difference * difference))
    return np.abs(difference).max(), rmse, e @ a / np.sqrt(e @ e) / np.sqrt(a @ a)


class Compare:
    params = (list(CASES),)
    param_names = ("case",)

    def setup(self, case: str) -> None:
        self.arguments = make_case(case)
        qk.compare(*self.arguments)

    def time_compare(self, case: str) -> None:
        qk.compare(*self.arguments)

    def peakmem_compare(self, case: str) -> None:
        qk.compare(*self.arguments)


def _race(name: str) -> Race:
    expected, actual, encoding = make_case(name)

    def names_the_cause(ours: Any, _: Any) -> bool:
        return (ours.causes[0].kind if ours.causes else None) == CASES[name]

    peer = Peer("NumPy: max, RMSE, cosine", lambda: numpy_metrics(expected, actual), 1 / 3, names_the_cause)
    return Race(f"compare {name}", expected.size, lambda: qk.compare(expected, actual, encoding), [peer])


def races() -> Iterator[Race]:
    return map(_race, CASES)
