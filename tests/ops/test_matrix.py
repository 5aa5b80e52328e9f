"""Convolutions and dense layers against the live runtimes."""

import numpy as np
import pytest

import quantkit as qk
from tests.live_runtimes import outputs
from tests.random_layers import MATRIX_OPERATORS, matrix_layer

pytest.importorskip("ai_edge_litert")
pytest.importorskip("tflite_micro")


def check(model, x, runtime):
    """Returns whether the result is claimed to be exact."""
    interpreter = qk.Interpreter(model, runtime)
    (expected,), plan = outputs(model, x, kernels=runtime), interpreter.operations[0].plan
    np.testing.assert_array_equal(plan.evaluate(x)[0], plan.reference(x), strict=True)
    if interpreter.unverified:
        assert abs(plan.reference(x).astype(int) - expected).max() <= 1
        return False
    np.testing.assert_array_equal(interpreter.run(x, raw=True)[0], expected, strict=True)
    return True


@pytest.mark.parametrize("runtime", ["tflite", "xnnpack"])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("operator", MATRIX_OPERATORS)
def test_random_layers_equal_the_runtime(operator, dtype, runtime):
    rng = np.random.default_rng(1)
    exact = [check(*matrix_layer(rng, operator, dtype, ties=case % 3 == 0), runtime) for case in range(40)]
    assert all(exact) or ((operator, runtime) == ("TRANSPOSE_CONV", "xnnpack") and sum(exact) > 20)


@pytest.mark.parametrize("operator", ["CONV_2D", "FULLY_CONNECTED"])
def test_int16_with_an_int32_bias_sums_in_32_bits(operator):
    rng = np.random.default_rng(2)
    assert all(check(*matrix_layer(rng, operator, "int16", bias_type="int32"), "tflite") for _ in range(12))


@pytest.mark.parametrize("runtime", ["tflite", "xnnpack"])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("operator", MATRIX_OPERATORS)
def test_the_multiplier_is_right_to_its_last_bits(operator, dtype, runtime):
    """It takes many outputs to show whether the scales are multiplied in float32 or float64."""
    image, unit = (1, 96, 96), {"padding": "valid", "stride_h": 1, "stride_w": 1}
    geometry = {
        "CONV_2D": ((*image, 4), (32, 1, 1, 4), [], unit),
        "DEPTHWISE_CONV_2D": ((*image, 32), (1, 1, 3, 32), [], {**unit, "depth_multiplier": 1}),
        "FULLY_CONNECTED": ((96 * 96, 4), (32, 4), [], {}),
        "TRANSPOSE_CONV": ((*image, 4), (32, 1, 1, 4), [[*image, 32]], unit),
    }[operator]
    rng = np.random.default_rng(3)
    assert all(check(*matrix_layer(rng, operator, dtype, geometry=geometry), runtime) for _ in range(4))
