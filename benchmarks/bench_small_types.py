"""4-bit blocks, small floats and packing. Each side makes a new array, unless a row says `out`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import quantkit as qk
from quantkit.calibration.blocks import calibrate_blocks
from quantkit.element_types import SMALL_FLOAT_TYPES
from tests.onnx_conversions import round_trip_session

from .race import Peer, Race
from .workloads import LARGE, reals

SIZES = 1 << 20, LARGE


def races() -> Iterator[Race]:
    for group in (_int4_blocks, _against_torch, _against_ml_dtypes, _packing):
        for size in SIZES:
            yield from group(size)


def _int4_blocks(size: int) -> Iterator[Race]:
    x = reals((size // 1024, 1024))
    for axis, name in enumerate(("first", "last")):
        encoding = calibrate_blocks(x, "int4", block_size=32, axis=axis, method="minmax")
        session = round_trip_session(encoding, x.shape, outputs=["values"])
        peer = Peer("ONNX Runtime", partial(session.run, None, {"x": x}), 6)
        work = f"`qk.quantize` and `qk.dequantize`: int4 in blocks of 32, {name} axis"
        yield Race(work, size, partial(_there_and_back, x, encoding), [peer])
        # ONNX Runtime reuses its memory from run to run, whereas a large new array costs page faults.
        buffers = np.empty(x.shape, encoding.dtype), np.empty_like(x)
        yield Race(f"{work}, with `out`", size, partial(_there_and_back, x, encoding, *buffers), [peer])


def _there_and_back(
    x: np.ndarray, encoding: qk.Affine, codes: np.ndarray | None = None, values: np.ndarray | None = None
) -> np.ndarray:
    return qk.dequantize(qk.quantize(x, encoding, runtime="onnx", out=codes), encoding, out=values)


def _same_bytes(ours: np.ndarray, theirs: Any) -> bool:
    import torch

    if isinstance(theirs, torch.Tensor):
        theirs = theirs.view(torch.uint8).numpy()
    return np.array_equal(ours.view(np.uint8), theirs.view(np.uint8))


def _against_torch(size: int) -> Iterator[Race]:
    import torch

    torch.set_num_threads(1)
    x, encoding = reals(size), qk.Plain("float8_e4m3fn")
    codes, their_codes = np.empty(size, encoding.dtype), torch.empty(size, dtype=torch.float8_e4m3fn)
    peer = Peer("torch", partial(their_codes.copy_, torch.from_numpy(x)), 2, _same_bytes)
    ours = partial(qk.quantize, x, encoding, runtime="torch", out=codes)
    yield Race("`qk.quantize` to float8_e4m3fn with `out`", size, ours, [peer])
    ours(), peer.run()
    peer = Peer("torch", partial(torch.empty(size).copy_, their_codes), 10)
    ours = partial(qk.dequantize, codes, encoding, out=np.empty_like(x))
    yield Race("`qk.dequantize` from float8_e4m3fn with `out`", size, ours, [peer])


def _against_ml_dtypes(size: int) -> Iterator[Race]:
    x = reals(size)
    for name in SMALL_FLOAT_TYPES:
        encoding = qk.Plain(name)
        peer = Peer("ml_dtypes", partial(x.astype, encoding.dtype), 8, _same_bytes)
        yield Race(f"`qk.quantize` to {name}", size, partial(qk.quantize, x, encoding), [peer])
        codes = x.astype(encoding.dtype)
        peer = Peer("ml_dtypes", partial(codes.astype, np.float32), 8)
        yield Race(f"`qk.dequantize` from {name}", size, partial(qk.dequantize, codes, encoding), [peer])


def _packing(size: int) -> Iterator[Race]:
    for name in "int4", "int2", "float6_e2m3fn":
        codes = qk.quantize(reals(size), qk.Affine(name, 0.5))
        copy = Peer("copying the unpacked array", codes.view(np.uint8).copy, 0.5, agrees=None)
        yield Race(f"`qk.pack` {name}", size, partial(qk.pack, codes), [copy])
        yield Race(f"`qk.unpack` {name}", size, partial(qk.unpack, qk.pack(codes), name, size), [copy])
