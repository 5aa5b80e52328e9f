"""Whole models through `qk.Interpreter`. The races take the real models that docs/performance.md lists."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import quantkit as qk
from tests.live_runtimes import litert_interpreter, outputs
from tests.random_layers import random_codes, small_network

from .race import Peer, Race

FOLDER = Path(os.environ.get("QUANTKIT_MODELS", Path(__file__).parents[2] / "shared"))
MOBILENET = "mobilenet_v2_quantized_1x3x224x224.tflite"
TFLITE_MODELS = {
    "kws_ref_model.tflite": "Keyword spotting",
    "pretrainedResnet_quant.tflite": "ResNet-8",
    "vww_96_int8.tflite": "Visual wake words",
    "blazeface_128x128_quant.tflite": "BlazeFace",
    "mobilenet_v1_0.5_128_quant.tflite": "MobileNet v1",
    MOBILENET: "MobileNet v2",
    "ssd_mobilenet_v2_fpnlite_10_256_int8.tflite": "SSD MobileNet v2",
}
ONNX_MODELS = {
    "mobilenet_v1_0.5_128_quant.onnx": "MobileNet v1",
    "ssd_mobilenet_v2_fpnlite_10_256_int8.onnx": "SSD MobileNet v2",
}


class SmallModel:
    def setup(self) -> None:
        self.model = small_network()
        self.interpreter, self.x = qk.Interpreter(self.model), np.zeros((1, 8, 8, 3), np.int8)
        self.time_run()
        self.time_trace()

    def time_open_and_run(self) -> None:
        qk.Interpreter(self.model).run(self.x, raw=True)

    def time_run(self) -> None:
        self.interpreter.run(self.x, raw=True)

    def time_trace(self) -> None:
        self.interpreter.trace(self.x, raw=True)


def _found(names: Iterable[str]) -> list[Path]:
    return [path for name in names for path in FOLDER.rglob(name)]


def _input(interpreter: qk.Interpreter) -> np.ndarray:
    (info,), rng = interpreter.inputs, np.random.default_rng(0)
    return (
        rng.random(info.shape, np.float32)
        if info.dtype == "float32"
        else random_codes(rng, info.shape, info.dtype)
    )


def _litert(path: Path, x: np.ndarray, threads: int) -> Callable[[], list[np.ndarray]]:
    live = litert_interpreter(path.read_bytes(), "xnnpack", threads)
    (given,), taken = live.get_input_details(), live.get_output_details()

    def run() -> list[np.ndarray]:
        live.set_tensor(given["index"], x)
        live.invoke()
        return [live.get_tensor(each["index"]) for each in taken]

    return run


def _onnx_runtime(path: Path, x: np.ndarray) -> Callable[[], list[np.ndarray]]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return partial(session.run, None, {session.get_inputs()[0].name: x})


def _all_equal(ours: Any, theirs: Any) -> bool:
    return all(map(np.array_equal, ours, theirs))


def _with_threads(count: int, work: Callable[[], Any]) -> Any:
    before = qk.get_num_threads()
    qk.set_num_threads(count)
    result = work()
    qk.set_num_threads(before)
    return result


def races() -> Iterator[Race]:
    for path in _found(TFLITE_MODELS):
        interpreter = qk.Interpreter(path)
        x = _input(interpreter)
        work, run = f"{TFLITE_MODELS[path.name]}, `tflite`", partial(interpreter.run, x, raw=True)
        # XNNPACK rounds otherwise, so our result is checked against TFLite's own kernels.
        is_exact = partial(_all_equal, theirs=outputs(path.read_bytes(), x, kernels="tflite"))
        peer = Peer(
            "LiteRT with XNNPACK", _litert(path, x, 1), 0.75, lambda ours, _, check=is_exact: check(ours)
        )
        yield Race(work, x.size, run, [peer])
        if path.name == MOBILENET:
            alone = partial(_with_threads, 1, partial(qk.Interpreter(path).run, x, raw=True))
            yield Race(work, x.size, run, [Peer("one thread", alone, 1.5, _all_equal)], 2)
    for path in _found(ONNX_MODELS):
        interpreter = qk.Interpreter(path)
        x = _input(interpreter)
        # Without VNNI, ONNX Runtime's products can saturate, so tests/ compares the results.
        peer = Peer("ONNX Runtime", _onnx_runtime(path, x), 0.8, None)
        yield Race(f"{ONNX_MODELS[path.name]}, `onnx`", x.size, partial(interpreter.run, x, raw=True), [peer])


def main() -> None:
    """Times `quantkit run` from an empty kernel cache: MobileNet v2 twice, and then a second model."""
    with tempfile.TemporaryDirectory() as folder:
        environment = {
            **os.environ,
            "QUANTKIT_CACHE_DIR": folder,
            "PYTHONPYCACHEPREFIX": f"{folder}/bytecode",
        }
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        subprocess.run([sys.executable, "-c", _IMPORTS], env=environment, check=True)
        paths = _found((MOBILENET, MOBILENET, "vww_96_int8.tflite"))
        for path, state in zip(paths, ("cold", "warm", "after MobileNet"), strict=True):
            command = [
                sys.executable,
                "-m",
                "quantkit",
                "run",
                "-m",
                path,
                "--random",
                "--output-dir",
                folder,
            ]
            start = time.perf_counter()
            subprocess.run(command, env=environment, check=True, capture_output=True)
            print(f"{path.name}, {state}: {time.perf_counter() - start:.2f} s")


_IMPORTS = "import quantkit.cli.commands.run, quantkit.jit.compiler"  # leaves bytecode, as an install does

if __name__ == "__main__":
    main()
