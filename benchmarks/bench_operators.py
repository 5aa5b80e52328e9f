"""add, mul, requantize and the YOLO layer."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

import quantkit as qk
from tests.live_runtimes import litert

from .race import Peer, Race
from .workloads import IMAGE, LARGE, SIZES, codes, only_reading, reals, within_one_code


def int8(*pairs: tuple[float, int]) -> list[qk.Affine]:
    return [qk.Affine("int8", *pair) for pair in pairs]


# "The slowest" have no linear shortcut, and take the one for small ratios.
SCALES = {
    "typical scales": int8((0.0213, -7), (0.0347, 12), (0.0461, 3)),
    "tie-heavy scales": int8((0.5, -3), (0.25, 5), (1.0, -10)),
    "the slowest scales": int8((0.09375, 87), (0.0625, 81), (0.25, 1)),
}
SHAPES = {IMAGE: (1, 28, 28, 192), LARGE: (1, 512, 512, 128)}
YOLO_SHAPE, YOLO_CLASSES, YOLO_ENCODING = (255, 80, 80), 80, qk.Affine("uint8", 0.05, 128)


def operating(operator: Any, a: np.ndarray, b: np.ndarray, scales: list[qk.Affine]) -> Callable[[], Any]:
    a_encoding, b_encoding, out_encoding, out = *scales, np.empty_like(a)
    return lambda: operator(a, b, a_encoding, b_encoding, out_encoding, out=out)


class Operators:
    params = ["add", "mul"], list(SCALES)
    param_names = "operator", "scales"

    def setup(self, operator: str, scales: str) -> None:
        self.run = operating(
            getattr(qk, operator), codes(IMAGE, "int8"), codes(IMAGE, "int8", 1), SCALES[scales]
        )
        self.run()

    def time_int8(self, *_: str) -> None:
        self.run()


class Requantize:
    def setup(self) -> None:
        self.codes = codes(IMAGE, "int8")
        self.time_int8()

    def time_int8(self) -> None:
        qk.requantize(self.codes, *SCALES["typical scales"][:2])


class Yolo:
    params = ["float32", "float16", "uint8"], ["logistic", "tanh"]
    param_names = "type", "activation"

    def setup(self, dtype: str, activation: str) -> None:
        qk.set_num_threads(1)
        encoding = YOLO_ENCODING if dtype == "uint8" else qk.Plain(dtype)
        x = qk.quantize(reals(YOLO_SHAPE), encoding)
        self.run = partial(qk.yolo, x, YOLO_CLASSES, activation=activation, encoding=encoding)
        self.run()

    def time_layer(self, *_: str) -> None:
        self.run()


def races() -> Iterator[Race]:
    for size in SIZES:
        yield from _add(size)
    yield _add_with_new_scales()
    yield from _yolo()
    a, scales = codes(16, "int8"), SCALES["typical scales"]
    numpy_add = Peer("one `numpy.add`", lambda: np.add(a, a), 1 / 5, agrees=None)
    yield Race("int8 add, one small call", 16, lambda: qk.add(a, a, *scales), [numpy_add])


def _add(size: int) -> Iterator[Race]:
    a, b = codes(SHAPES[size], "int8"), codes(SHAPES[size], "int8", 1)
    targets = {"typical scales": 1.0, "tie-heavy scales": None, "the slowest scales": 0.7}
    for name, scales in SCALES.items():
        is_typical = name == "typical scales"
        # On ties that its multipliers blur, LiteRT's optimized kernel departs from its own reference.
        own_agrees = within_one_code if name == "the slowest scales" else np.array_equal
        for other, broadcast in (b, ""), (b[0, 0, 0], ", per-channel broadcast"):
            theirs = partial(litert, "ADD", scales[:2], scales[2], a, other)
            is_headline = is_typical and not broadcast
            peers = [
                Peer("XNNPACK", theirs(), targets[name] if not broadcast else None, within_one_code),
                Peer("LiteRT's own", theirs(kernels="own"), 10 if is_headline else 2.5, own_agrees),
            ]
            peers += [only_reading(a, b)] * is_headline
            yield Race(f"int8 add, {name}{broadcast}", size, operating(qk.add, a, other, scales), peers)


def _add_with_new_scales() -> Race:
    """Every call prepares a plan, as one add for each layer of a model would."""
    a, b, scales = codes(SHAPES[IMAGE], "int8"), codes(SHAPES[IMAGE], "int8", 1), SCALES["typical scales"]
    # More sets than any cache holds, and so close together that the results barely differ.
    sets, out = cycle(int8(*((scales[0].scale + step * 4e-9, -7) for step in range(4096)))), np.empty_like(a)
    peer = Peer(
        "LiteRT's own", litert("ADD", scales[:2], scales[2], a, b, kernels="own"), 1.2, within_one_code
    )
    return Race(
        "int8 add, new scales", a.size, lambda: qk.add(a, b, next(sets), *scales[1:], out=out), [peer]
    )


def _yolo() -> Iterator[Race]:
    import torch

    torch.set_num_threads(1)
    activated = ~np.isin(np.arange(YOLO_SHAPE[0]) % (YOLO_CLASSES + 5), (2, 3))
    x = reals(YOLO_SHAPE)
    sigmoid = partial(torch.sigmoid, torch.from_numpy(x), out=torch.empty(YOLO_SHAPE))
    peer = Peer(
        "torch.sigmoid",
        sigmoid,
        1.0,
        lambda ours, y: np.allclose(ours[activated], y.numpy()[activated], 1e-6),
    )
    yield Race(
        "YOLO logistic, float32", x.size, partial(qk.yolo, x, YOLO_CLASSES, out=np.empty_like(x)), [peer]
    )

    q, scale, zero_point = (
        qk.quantize(x, YOLO_ENCODING),
        np.float32(YOLO_ENCODING.scale),
        np.float32(YOLO_ENCODING.zero_point),
    )

    def formula(codes: np.ndarray) -> np.ndarray:
        logistic = 1 / (1 + np.exp((zero_point - codes) * scale))
        return np.clip(np.trunc(logistic / scale + 0.5) + zero_point, 0, 255).astype(np.uint8)

    table, out = formula(np.arange(256, dtype=np.uint8)), np.empty_like(q)

    def agrees(ours: np.ndarray, theirs: np.ndarray) -> bool:
        return within_one_code(ours[activated], theirs[activated])

    peers = [
        Peer("NumPy", partial(formula, q), 5, agrees),
        Peer("NumPy with a table", partial(table.take, q, out=out, mode="clip"), None, agrees),
    ]
    ours = partial(qk.yolo, q, YOLO_CLASSES, encoding=YOLO_ENCODING, out=np.empty_like(q))
    yield Race("YOLO logistic, uint8", q.size, ours, peers)
