"""Large outputs are written past the cache. LLVM may drop that hint, and only the speed would show it."""

import os
import platform
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import quantkit as qk
from tests.golden_cases import assert_same_bits

LIST_KERNELS_WITHOUT_THEM = """
from quantkit.kernels.elementwise import affine
from quantkit.kernels.elementwise import halves
from quantkit.jit.compiler import optimized_module
from quantkit.kernels.elementwise.rows import Access
from quantkit.runtimes import Float16, find_runtime

def access(parameters=0):
    return Access(1, (True, *[False] * parameters), short_rows=False, bypasses_cache=True)

kernels = {
    "quantize": affine.quantize(find_runtime("vnn").rule, "uint8", "float32", access(3)),
    "dequantize": affine.dequantize("uint8", "int32", access(2)),
    "encode": halves.encode(Float16.IEEE, access()),
    "decode": halves.decode(Float16.IEEE, access()),
}
for name, kernel in kernels.items():
    module, machine = optimized_module(kernel, name)
    if "movnt" not in machine.emit_assembly(module):
        print(name)
"""
AVX2 = "+avx,+avx2,+fma,+f16c"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86 assembly")
@pytest.mark.parametrize(
    ("cpu", "features"), [("haswell", AVX2), ("skylake-avx512", f"{AVX2},+avx512f,+avx512bw")]
)
def test_the_assembly_has_them(cpu, features):
    environment = {**os.environ, "NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
    command = [sys.executable, "-c", LIST_KERNELS_WITHOUT_THEM]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, ""), result.stderr


def large_out(like):
    """Room for 16 MB of `like`, repeated. It starts off a cache line."""
    repeats = (1 << 24) // like.nbytes + 1
    return np.zeros(repeats * like.size + 1, like.dtype)[1:], repeats


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_they_keep_every_bit_of_a_half(dtype):
    # Pairs of these codes include float32's subnormals and signalling NaNs, as which they are stored.
    codes = np.random.default_rng(0).integers(0, 1 << 16, 100_003, np.uint16).view(dtype)
    codes = codes[~np.isnan(codes.astype(np.float32))]
    out, repeats = large_out(codes)
    qk.quantize(np.tile(codes.astype(np.float32), repeats), qk.Plain(dtype), runtime="onnx", out=out)
    assert_same_bits(out, np.tile(codes, repeats))


def test_they_keep_every_bit_of_a_byte():
    codes = np.random.default_rng(1).integers(0, 256, 100_003, np.uint8)
    out, repeats = large_out(codes)
    qk.quantize(np.tile(codes / np.float32(4), repeats), qk.Affine("uint8", 0.25, 0), out=out)
    assert_same_bits(out, np.tile(codes, repeats))
