"""Comparing and diagnosing, beside the three numbers that people compute with NumPy today; and replaying."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

import quantkit as qk
from tests.board_kernels import kernel_for, run
from tests.random_layers import random_codes

from .bench_models import FOLDER, MOBILENET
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
BUGGY_LAYER = 6  # of MobileNet v2: 112 x 112 x 96 codes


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


class ReplayMobileNet:
    """All 84 layers under every runtime, with a bug in the largest. The target is 5 s."""

    params = (["bias", "weight-layout", None],)
    param_names = ("cause",)
    number = 1

    def setup(self, cause: str | None) -> None:
        if not (found := list(FOLDER.rglob(MOBILENET))):
            raise NotImplementedError("the model is absent")  # which asv takes as a skip
        self.model = found[0]
        interpreter = qk.Interpreter(self.model)
        (tensor,), rng = interpreter.graph.inputs, np.random.default_rng(0)
        self.x = random_codes(rng, tensor.shape, tensor.dtype)
        tensors, self.layers = {tensor.id: self.x}, {}
        for operation in interpreter.operations:
            node = operation.node
            inputs = [each.values if each.is_constant else tensors[each.id] for each in operation.operands]
            if node.index == BUGGY_LAYER:
                kernel = kernel_for(node, "double")
                weights = kernel.weights.T.reshape(kernel.weights.shape) if cause else -kernel.weights
                bug = {"bias": 0} if cause == "bias" else {"weights": weights}
                output = run(replace(kernel, **bug), inputs)
            else:
                (output,) = operation.plan.evaluate(*inputs)
            tensors[node.output.id] = self.layers[node.index] = output
        report = qk.replay(self.model, self.layers, self.x)
        assert (report.first_bad, report.causes[0].kind if report.causes else None) == (BUGGY_LAYER, cause)

    def time_replay(self, cause: str | None) -> None:
        qk.replay(self.model, self.layers, self.x)

    def peakmem_replay(self, cause: str | None) -> None:
        qk.replay(self.model, self.layers, self.x)


def _race(name: str) -> Race:
    expected, actual, encoding = make_case(name)

    def names_the_cause(ours: Any, _: Any) -> bool:
        return (ours.causes[0].kind if ours.causes else None) == CASES[name]

    peer = Peer("NumPy: max, RMSE, cosine", lambda: numpy_metrics(expected, actual), 1 / 3, names_the_cause)
    return Race(f"compare {name}", expected.size, lambda: qk.compare(expected, actual, encoding), [peer])


def races() -> Iterator[Race]:
    return map(_race, CASES)
