"""`tflite:single` has no wheel, so it is compared with CMSIS-NN built for single rounding.

That library has an add, a mul and the softmaxes. For the other operators, the one step that changes is
checked, which is `arm_nn_requantize`, and each kernel is compared with its reference.
"""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from quantkit.ops.multipliers import scaled_in_numpy
from tests.random_operators import prepared, random_operator

SOURCES = "elementwise_add_s8 elementwise_add_s16 elementwise_mul_s8 elementwise_mul_s16 softmax_s16"
REQUANTIZE = """#include "arm_nnsupportfunctions.h"
int32_t requantize(int32_t x, int32_t m, int32_t shift) { return arm_nn_requantize(x, m, shift); }
"""


def pointer(array):
    return ctypes.c_void_p(array.ctypes.data)


def test_against_cmsis_nn(shared, tmp_path):
    folder = shared / "cmsis-nn"
    if not (shutil.which("gcc") and folder.is_dir()):
        pytest.skip("needs gcc and CMSIS-NN")
    (tmp_path / "requantize.c").write_text(REQUANTIZE)
    sources = [tmp_path / "requantize.c", *(next(folder.rglob(f"arm_{name}.c")) for name in SOURCES.split())]
    flags = "-shared", "-fPIC", "-DCMSIS_NN_USE_SINGLE_ROUNDING", "-I", folder / "Include"
    subprocess.run(["gcc", *flags, *sources, "-o", tmp_path / "cmsis.so"], check=True)
    cmsis, rng = ctypes.CDLL(tmp_path / "cmsis.so"), np.random.default_rng(0)

    xs, shifts = rng.integers(-70000, 70000, 3000), rng.integers(-20, 8, 3000)
    multipliers = np.where(xs % 3, rng.integers(2**30, 2**31, 3000), 2**30)
    expected = list(map(cmsis.requantize, xs.tolist(), multipliers.tolist(), shifts.tolist()))
    assert_array_equal(scaled_in_numpy(xs, multipliers, shifts, "single"), expected)

    for seed in range(20):
        for dtype, bits in ("int8", 8), ("int16", 16):
            for operator in "ADD", "MUL":
                p, _, operands = prepared(*random_operator(operator, dtype, seed), "tflite:single")
                a, b = (each.copy() for each in np.broadcast_arrays(*operands))
                before = -p.a_zero_point, -p.b_zero_point
                if operator == "ADD":
                    before = (
                        before[0],
                        p.a_multiplier,
                        p.a_shift,
                        before[1],
                        p.b_multiplier,
                        p.b_shift,
                        p.left_shift,
                    )
                after = p.out_zero_point, p.out_multiplier, p.out_shift, p.activation_min, p.activation_max
                out, call = np.empty_like(a), getattr(cmsis, f"arm_elementwise_{operator.lower()}_s{bits}")
                call(pointer(a), pointer(b), *before, pointer(out), *after, a.size)
                assert_array_equal(p.reference(a, b), out)

        p, _, (x,) = prepared(*random_operator("SOFTMAX", "int16", seed), "tflite:single")
        tables, out = (
            np.array([p.exp_table.ctypes.data, p.reciprocal_table.ctypes.data], np.intp),
            np.empty_like(x),
        )
        sizes = x.size // x.shape[-1], x.shape[-1]
        cmsis.arm_softmax_s16(
            pointer(x), *sizes, p.input_multiplier, p.input_shift, pointer(tables), pointer(out)
        )
        out[out == -32768] = 32767  # a probability of 1 wraps in CMSIS-NN, where TFLite limits it
        assert_array_equal(p.evaluate(x)[0], out)


@pytest.mark.parametrize("operator", ["MEAN", "RESIZE_BILINEAR", "LEAKY_RELU", "RELU"])
def test_kernels_equal_their_references_and_not_double_rounding(operator):
    differs = False
    for seed in range(20):
        model, (x,) = random_operator(operator, "int8", seed)
        single, double = (prepared(model, [x], runtime)[0] for runtime in ("tflite:single", "tflite"))
        assert_array_equal(single.evaluate(x)[0], single.reference(x), strict=True)
        differs |= not np.array_equal(single.reference(x), double.reference(x))
    assert differs
