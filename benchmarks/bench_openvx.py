"""quantkit against the driver's own time. Needs a driver, and MobileNet beside the checkout."""

import json
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import quantkit as qk
import quantkit_openvx as vx

from .race import Peer, Race

FOLDER = Path(__file__).resolve().parents[2] / "shared/networks/mobilenet_v1"
MODEL, BIRD = FOLDER / "mobilenet_v1_0.5_128_quant.nb", FOLDER / "bird.input_0.txt.gz"
ALLOWED_OVERHEAD = 0.5  # seconds


def _can_run() -> bool:
    try:
        vx.find_driver()
    except vx.DriverError:
        return False
    return MODEL.is_file()


def _run_command() -> tuple[np.ndarray, float]:
    """The values that `quantkit run` writes, and the seconds that it spent outside the driver's run."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "quantkit", "run", "-m", MODEL, "-i", BIRD, "--warmup=0", "--json"]
        start = time.perf_counter()
        report = subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout
        seconds = time.perf_counter() - start
        return np.loadtxt(Path(folder, "output_0.txt")), seconds - json.loads(report)["mean_ms"] / 1e3


class MobileNet:
    timeout = 300

    def setup(self) -> None:
        if not _can_run():
            raise NotImplementedError  # asv's way to skip

    def track_seconds_over_the_driver(self) -> float:
        return min(_run_command()[1] for _ in range(2))  # the first may compile kernels

    track_seconds_over_the_driver.unit = "seconds"  # type: ignore[attr-defined]


def races() -> Iterator[Race]:
    if not _can_run():
        return
    model = qk.read_model(MODEL)
    with vx.Context(target=model.target) as context:
        kernel, graph = vx.Kernel(context, MODEL), vx.Graph(context)
        image, scores = (parameter.create(context) for parameter in kernel.parameters)
        graph.node(kernel, [image, scores])
        image.write(qk.quantize(qk.load(BIRD), model.inputs[0].encoding))
        graph.verify()

        def driver_alone() -> np.ndarray:
            graph.process()
            return scores.read()

        def same_codes(values: np.ndarray, codes: np.ndarray) -> bool:
            return np.array_equal(qk.quantize(values, model.outputs[0].encoding), codes.ravel())

        start = time.perf_counter()
        driver_alone()
        seconds = time.perf_counter() - start
        floor = seconds / (seconds + ALLOWED_OVERHEAD)
        peer = Peer("vxProcessGraph alone", driver_alone, floor, same_codes)
        yield Race("`quantkit run` on MobileNet", image.spec.size, lambda: _run_command()[0], [peer])

        interpreter, codes = qk.Interpreter(MODEL.with_suffix(".tflite"), "vivante:0xBA"), image.read()
        with warnings.catch_warnings(action="ignore"):  # a first run says that softmax is approximate
            interpreter.run(codes, raw=True)
        peer = Peer("The vendor's emulator", driver_alone, 500)
        yield Race(
            "MobileNet v1 under `vivante:0xBA`",
            codes.size,
            lambda: interpreter.run(codes, raw=True)[0],
            [peer],
        )
