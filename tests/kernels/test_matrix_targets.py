"""The matrix kernel's portable twins, which a CPU with the real instructions would otherwise never run."""

import os
import pickle
import platform
import subprocess
import sys

import numpy as np
import pytest

from tests.live_runtimes import outputs
from tests.random_layers import matrix_layer

SCRIPT = """
import pickle, sys, numpy as np, quantkit as qk
from quantkit.kernels.matrix import packing
cpu = packing.target()._replace(has_byte_dot=sys.argv[1] == "bytes")
packing.target = lambda: cpu
for model, x, expected in pickle.load(sys.stdin.buffer):
    np.testing.assert_array_equal(qk.Interpreter(model).run(x, raw=True)[0], expected)
"""


@pytest.mark.parametrize("products", ["bytes", "pairs"])
def test_a_cpu_without_the_instructions_gives_the_same_codes(products):
    pytest.importorskip("ai_edge_litert")
    rng = np.random.default_rng(0)
    layers = [matrix_layer(rng, operator, "int8") for operator in ["CONV_2D", "DEPTHWISE_CONV_2D"] * 3]
    cases = [(model, x, *outputs(model, x, kernels="tflite")) for model, x in layers]
    cpu = "x86-64" if platform.machine() == "x86_64" else "generic"
    environment = {**os.environ, "NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": ""}
    command = [sys.executable, "-c", SCRIPT, products]
    result = subprocess.run(command, input=pickle.dumps(cases), env=environment, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
