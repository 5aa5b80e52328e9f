"""Calibration: gathering statistics, each method's search, and `mse` beside torch's HistogramObserver."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import quantkit as qk
from quantkit.calibration.calibrate import METHODS, Statistics

from .race import Peer, Race

COUNT = 4_000_000
DISTRIBUTIONS = ("normal", "heavy-tailed ReLU")


def _sample(distribution: str) -> np.ndarray:
    rng = np.random.default_rng(0)
    values = rng.normal(size=COUNT) if distribution == "normal" else np.maximum(rng.standard_t(3, COUNT), 0)
    return values.astype(np.float32)


class Gather:
    params = (DISTRIBUTIONS,)
    param_names = ("distribution",)

    def setup(self, distribution: str) -> None:
        qk.set_num_threads(1)
        self.x = _sample(distribution)
        Statistics().update(self.x)

    def time_update(self, _: str) -> None:
        Statistics().update(self.x)

    def peakmem_twenty_batches(self, _: str) -> None:
        qk.calibrate([self.x] * 20, "uint8")


class Search:
    params = (METHODS,)
    param_names = ("method",)

    def setup(self, method: str) -> None:
        qk.set_num_threads(1)
        x = _sample("normal")
        self.statistics, self.weights = Statistics().update(x), x[: 64 * 576].reshape(64, 576)
        qk.calibrate(self.statistics, "uint8", method=method)

    def time_per_tensor(self, method: str) -> None:
        qk.calibrate(self.statistics, "uint8", method=method)

    def time_per_channel(self, method: str) -> None:
        qk.calibrate(self.weights, "int8", method=method, symmetric=True, axis=0)


def _histogram_observer(x: np.ndarray) -> qk.Affine:
    import torch

    torch.set_num_threads(1)
    observer = torch.ao.quantization.HistogramObserver()
    observer(torch.from_numpy(x))
    scale, zero_point = observer.calculate_qparams()
    return qk.Affine("uint8", scale.item(), zero_point.item())


def _is_no_worse(x: np.ndarray, ours: qk.Affine, theirs: qk.Affine) -> bool:
    errors = [
        np.square(qk.dequantize(qk.quantize(x, each), each) - x).sum(dtype=float) for each in (ours, theirs)
    ]
    return errors[0] <= 1.005 * errors[1]


def races() -> Iterator[Race]:
    for distribution in DISTRIBUTIONS:
        x = _sample(distribution)
        peer = Peer("torch HistogramObserver", partial(_histogram_observer, x), 3, partial(_is_no_worse, x))
        yield Race(f"calibrate mse, {distribution}", COUNT, partial(qk.calibrate, x, "uint8"), [peer])
