"""For tests on the real driver: the skip mark, and networks that the driver generates."""

import functools
import struct
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import quantkit_openvx as vx

SHAPE = (1, 2, 3, 4)

# Element type, then the quantization of a, b and the sum. Every scale is a power of two and the sum's is the
# finest, so that exact results follow from plain arithmetic.
ADDS = {
    "uint8": ("uint8", vx.Affine(0.5, 128), vx.Affine(0.25, 100), vx.Affine(0.25, 120)),
    "int8_negative_zero_point": ("int8", vx.Affine(0.5, -20), vx.Affine(0.25, -100), vx.Affine(0.25, -7)),
    "int16_affine": ("int16", vx.Affine(2**-8, 30), vx.Affine(2**-7, -11), vx.Affine(2**-8, 5)),
    "int8_fixed_point": ("int8", vx.FixedPoint(1), vx.FixedPoint(2), vx.FixedPoint(2)),
    "int16_fixed_point": ("int16", vx.FixedPoint(8), vx.FixedPoint(7), vx.FixedPoint(8)),
    "float16": ("float16", None, None, None),
    "bfloat16": ("bfloat16", None, None, None),
    "float32": ("float32", None, None, None),
}
# Real values that each of those holds exactly, as it does their sum.
REAL_A = np.arange(-12, 12, dtype=np.float32).reshape(SHAPE) / 2
REAL_B = np.arange(19, -5, -1, dtype=np.float32).reshape(SHAPE) / 4


def _why_no_emulator():
    try:
        return "" if vx.find_driver().emulated else "these tests are for the emulator, and this is hardware"
    except vx.DriverError as error:
        return str(error)


needs_driver = pytest.mark.skipif(bool(_why_no_emulator()), reason=_why_no_emulator())


def add_graph(context, name="uint8", shape=SHAPE):
    dtype, *quantizations = ADDS[name]
    tensors = [vx.Tensor(context, shape, dtype, quantization) for quantization in quantizations]
    graph = vx.Graph(context)
    graph.add(*tensors)
    return graph, *tensors


@functools.cache
def add_network(name="uint8", shape=SHAPE):
    """The bytes of a network for target 0xBA that adds two tensors."""
    with vx.Context(target=0xBA) as context:
        graph, a, b, out = add_graph(context, name, shape)
        return graph.generate([a, b], [out])


def edited(network, side, *, kind=0, scheme=0, dims=SHAPE[::-1]):
    """The uint8 add with its first input or its output redeclared, as the driver cannot generate."""
    quantization = ADDS["uint8"][1 if side == "input" else 3]
    entry = struct.pack("<3Ifi", 2, 0, 2, quantization.scale, quantization.zero_point)
    start = network.index(entry) - 28
    head = struct.pack("<10I", len(dims), *dims, *[0] * (6 - len(dims)), 2, kind, scheme)
    return network[:start] + head + network[start + len(head) :]


def run_python(code, *arguments, **options):
    """Run `code` in a new interpreter that can import the tests' helpers."""
    prelude = f"import sys; sys.path[:0] = {sys.path!r}\n"
    command = [sys.executable, "-c", prelude + textwrap.dedent(code), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
