"""quantize, dequantize and the 16-bit floats.

A row says which call it times: a "plan" from `prepare_quantize` or `prepare_dequantize`, or the function.
"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np

import quantkit as qk
from quantkit.jit.threads import run_ranges
from tests.live_runtimes import litert, onnx_runtime

from .race import Peer, Race
from .workloads import IMAGE, LARGE, SIZES, codes, only_filling, only_reading, reals, within_one_code

UINT8 = qk.Affine("uint8", 0.0235, 121)
FLOAT16 = qk.Plain("float16")
LAYOUTS = {IMAGE: (224, 224, 3), LARGE: (4096, 2731, 3)}


def quantizing(x: np.ndarray, encoding: qk.Encoding, runtime: str = "vnn") -> Callable[[], np.ndarray]:
    """A call of a prepared plan, into an array that exists already, as the peers' calls are."""
    return partial(qk.prepare_quantize(encoding, runtime), x, np.empty(x.shape, encoding.dtype))


def dequantizing(q: np.ndarray, encoding: qk.Encoding, runtime: str = "vnn") -> Callable[[], np.ndarray]:
    return partial(qk.prepare_dequantize(encoding, runtime), q, np.empty(q.shape, np.float32))


def per_axis(shape: tuple[int, ...], axis: int) -> qk.Affine:
    channels = shape[axis]
    return qk.Affine("uint8", np.linspace(0.02, 0.03, channels), 100 + np.arange(channels) % 50, axis)


class Runtimes:
    params = list(qk.RUNTIMES), SIZES
    param_names = "runtime", "elements"

    def setup(self, runtime: str, size: int) -> None:
        qk.set_num_threads(1)
        self.quantize = quantizing(reals(size), UINT8, runtime)
        self.quantize()

    def time_quantize(self, *_: Any) -> None:
        self.quantize()


class Encodings:
    encodings = {  # noqa: RUF012
        "uint8": UINT8,
        "int16": qk.Affine("int16", 1e-4),
        "int32": qk.Affine("int32", 1e-7),
        "fixed point": qk.FixedPoint("int16", 12),
        "last axis": per_axis(LAYOUTS[IMAGE], -1),
        "float16": FLOAT16,
        "bfloat16": qk.Plain("bfloat16"),
    }
    params = (list(encodings),)
    param_names = ("encoding",)

    def setup(self, name: str) -> None:
        self.quantize = quantizing(reals(LAYOUTS[IMAGE]), self.encodings[name])
        self.dequantize = dequantizing(self.quantize(), self.encodings[name])
        self.dequantize()

    def time_quantize(self, _: str) -> None:
        self.quantize()

    def time_dequantize(self, _: str) -> None:
        self.dequantize()


def races() -> Iterator[Race]:
    for group in (_quantize, _dequantize, _float16, _per_axis, _threads):
        for size in SIZES:
            yield from (replace(race, work=f"plan: {race.work}") for race in group(size))
    x = reals((200_000, 3))
    per_tensor = Peer("per tensor", quantizing(x, UINT8), 0.3, agrees=None)
    ours = quantizing(x, per_axis(x.shape, 0))
    yield Race("plan: quantize 200,000 channels of 3 values", x.size, ours, [per_tensor])
    for size in SIZES:
        yield from _functions(size)


def _functions(size: int) -> Iterator[Race]:
    x, q = reals(size), codes(size, "uint8")
    peer = Peer("XNNPACK", litert("QUANTIZE", ["float32"], UINT8, x), agrees=within_one_code)
    for runtime in "xnnpack", "vnn":
        ours = partial(qk.quantize, x, UINT8, runtime=runtime, out=np.empty_like(q))
        yield Race(f"`qk.quantize` to uint8 with `out`, `{runtime}`", size, ours, [peer])
    yield Race("`qk.quantize` to a new uint8 array, `vnn`", size, partial(qk.quantize, x, UINT8), [peer])
    peer = Peer("XNNPACK", litert("DEQUANTIZE", [UINT8], "float32", q))
    ours = partial(qk.dequantize, q, UINT8, out=np.empty_like(x))
    yield Race("`qk.dequantize` from uint8 with `out`", size, ours, [peer])
    if size == IMAGE:
        yield from _small_calls()


def _small_calls() -> Iterator[Race]:
    x = reals(16)
    numpy_add = Peer("one `numpy.add`", lambda: np.add(x, x), 1 / 5, agrees=None)
    yield Race("`qk.quantize`, one small call", 16, lambda: qk.quantize(x, UINT8), [numpy_add])
    q = codes(16, "uint8")
    yield Race("`qk.dequantize`, one small call", 16, lambda: qk.dequantize(q, UINT8), [numpy_add])
    scales = count(0.01, 1e-6)
    yield Race(
        "`qk.quantize`, one small call with a new encoding",
        16,
        lambda: qk.quantize(x, qk.Affine("uint8", next(scales))),
        [replace(numpy_add, floor=None)],
    )


def _torch() -> Any:
    import torch

    torch.set_num_threads(1)
    return torch


def _quantize(size: int) -> Iterator[Race]:
    x, spare, out = reals(size), np.empty(size, np.float32), np.empty(size, np.uint8)
    xnnpack = litert("QUANTIZE", ["float32"], UINT8, x)
    peers = [Peer("XNNPACK", xnnpack, 1.0), only_reading(x)]
    yield Race("quantize to uint8, `xnnpack`", size, quantizing(x, UINT8, "xnnpack"), peers)

    def numpy() -> np.ndarray:
        np.rint(np.divide(x, np.float32(UINT8.scale), out=spare), out=spare)
        return np.clip(np.add(spare, UINT8.zero_point, out=spare), 0, 255, out=out, casting="unsafe")

    dividing = Peer("XNNPACK", xnnpack, 0.85 if size == IMAGE else 0.95, within_one_code)
    session = onnx_runtime("QuantizeLinear", UINT8, x)
    for runtime in ("vnn", "onnx", "tflite", "ovxlib", "vx-delegate", "acl"):
        peers = [dividing]
        if runtime in ("vnn", "onnx"):
            agrees = np.array_equal if runtime == "onnx" else within_one_code
            peers.append(
                Peer("ONNX Runtime", session, 1.8 if size == IMAGE or runtime == "onnx" else None, agrees)
            )
            peers.append(Peer("NumPy", numpy, 4 if size == IMAGE else None, agrees))
        yield Race(f"quantize to uint8, `{runtime}`", size, quantizing(x, UINT8, runtime), peers)

    ties = (np.rint(x / UINT8.scale) + 0.5).astype(np.float32) * np.float32(UINT8.scale)
    peer = Peer("XNNPACK", litert("QUANTIZE", ["float32"], UINT8, ties), None, within_one_code)
    yield Race("quantize to uint8, `vnn`, every value at a tie", size, quantizing(ties, UINT8), [peer])

    torch = _torch()
    warnings.filterwarnings("ignore", "torch.quantize_per_tensor")
    theirs = partial(
        torch.quantize_per_tensor, torch.from_numpy(x), UINT8.scale, UINT8.zero_point, torch.quint8
    )
    peer = Peer("torch", theirs, 1.0, lambda ours, tensor: np.array_equal(ours, tensor.int_repr()))
    yield Race("quantize to uint8, `torch`", size, quantizing(x, UINT8, "torch"), [peer])


def _dequantize(size: int) -> Iterator[Race]:
    q, out = codes(size, "uint8"), np.empty(size, np.float32)

    def numpy() -> np.ndarray:
        return np.multiply(
            np.subtract(q, np.float32(UINT8.zero_point), out=out), np.float32(UINT8.scale), out=out
        )

    peers = [
        Peer("XNNPACK", litert("DEQUANTIZE", [UINT8], "float32", q), 0.9 if size == IMAGE else 1.0),
        Peer("ONNX Runtime", onnx_runtime("DequantizeLinear", UINT8, q)),
        Peer("NumPy", numpy, 3 if size == IMAGE else None),
        only_filling(out),
    ]
    yield Race("dequantize from uint8", size, dequantizing(q, UINT8), peers)


def _float16(size: int) -> Iterator[Race]:
    torch, x = _torch(), reals(size)
    x[np.abs(x) < 2.0**-14] = 0  # vnn has no subnormals, and the results must agree
    halves = x.astype(np.float16)
    for verb, ours, source, dtype in (
        ("encode", quantizing, x, np.float16),
        ("decode", dequantizing, halves, np.float32),
    ):
        out = np.empty(size, dtype)
        copy = Peer("torch", partial(torch.from_numpy(out).copy_, torch.from_numpy(source)), 0.9)
        yield Race(f"{verb} IEEE float16", size, ours(source, FLOAT16, "onnx"), [copy])
        cast = partial(_copied, out, source)
        yield Race(f"{verb} `vnn` float16", size, ours(source, FLOAT16), [Peer("NumPy", cast, 10)])


def _copied(out: np.ndarray, source: np.ndarray) -> np.ndarray:
    out[...] = source
    return out


def _per_axis(size: int) -> Iterator[Race]:
    shape = LAYOUTS[size]
    for verb, ours, source in (
        ("quantize", quantizing, reals(shape)),
        ("dequantize", dequantizing, codes(shape, "uint8")),
    ):
        per_tensor = Peer("per tensor", ours(source, UINT8), 0.5, agrees=None)
        for axis, name in enumerate(("first axis", "middle axis", "last axis of 3")):
            yield Race(
                f"{verb} along the {name}", source.size, ours(source, per_axis(shape, axis)), [per_tensor]
            )


def _on_threads(threads: int, work: Callable[[], np.ndarray]) -> np.ndarray:
    qk.set_num_threads(threads)
    return work()


def _threads(size: int) -> Iterator[Race]:
    x, q, spare = reals(size), codes(size, "uint8"), np.empty(4 * size, np.uint8)
    works = {"quantize": quantizing(x, UINT8), "dequantize": dequantizing(q, UINT8)}
    if size == LARGE:
        # The memory's own gain from a second thread, which no kernel can exceed.
        works["only reading"] = lambda: max(
            run_ranges(lambda *ends: x[slice(*ends)].view(np.uint32).max(), size)
        )
        works["only filling"] = lambda: run_ranges(lambda *ends: spare[slice(*ends)].fill(1), spare.size)
    for name, work in works.items():
        floor = 1.5 if size == LARGE and "only" not in name else None
        one = Peer("one thread", partial(_on_threads, 1, work), floor, agrees=None)
        yield Race(f"{name}, two threads", size, partial(_on_threads, 2, work), [one], threads=2)
