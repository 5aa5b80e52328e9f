"""Layers whose weights are packed two to a byte, against the live runtimes."""

import re

import numpy as np
import pytest

import quantkit as qk
from tests.live_runtimes import Refused, is_delegated, outputs
from tests.tflite_models import Tensor, layer_model

pytest.importorskip("tflite_micro")

#: The operator, the shapes of its input and weights, and the axis of the weights' scales.
IN_MICRO = [
    ("CONV_2D", (1, 20, 21, 3), (5, 3, 3, 3), 0),
    ("CONV_2D", (1, 20, 20, 8), (4, 1, 1, 8), None),
    ("DEPTHWISE_CONV_2D", (1, 20, 21, 5), (1, 3, 3, 5), 3),
    ("DEPTHWISE_CONV_2D", (1, 20, 21, 3), (1, 2, 2, 6), 3),
    ("FULLY_CONNECTED", (300, 37), (7, 37), None),
    ("FULLY_CONNECTED", (300, 32), (8, 32), None),
]
DENSE_PER_CHANNEL = [("FULLY_CONNECTED", (300, depth), (7, depth), 0) for depth in (34, 37)]


def int4_layer(operator, input_shape, shape, axis, dtype="int8"):
    """A model, an input and the weights. The scales are round, since runtimes differ at ties."""
    rng, filters, is_wide = np.random.default_rng(0), shape[axis or 0], dtype == "int16"
    scales, codes = (
        rng.choice([1 / 64, 1 / 32, 0.025], 1 if axis is None else filters),
        rng.integers(-8, 8, shape),
    )
    weights = Tensor("w", shape, "int4", scales, 0, axis or 0, data=codes)
    biases = rng.integers(-500, 500, filters)
    bias = Tensor("b", (filters,), "int64" if is_wide else "int32", 0.5 * scales, data=biases)
    x = Tensor("x", input_shape, dtype, 0.5, 0 if is_wide else 3)
    y = Tensor("y", (*input_shape[:-1], filters), dtype, 0.25, 0 if is_wide else -5)
    options = {"padding": "same", "stride_h": 1, "stride_w": 1} if len(shape) == 4 else {"activation": "none"}
    if operator == "DEPTHWISE_CONV_2D":
        options["depth_multiplier"] = filters // input_shape[-1]
    inputs = [list(y.shape), weights, x, bias] if operator == "TRANSPOSE_CONV" else [x, weights, bias]
    return layer_model(operator, inputs, y, **options), rng.integers(-128, 128, input_shape, dtype), codes


def assert_runs_as(kernels, model, x):
    (expected,) = outputs(model, x, kernels=kernels)
    assert np.unique(expected).size > 50
    np.testing.assert_array_equal(qk.Interpreter(model).run(x, raw=True)[0], expected, strict=True)


@pytest.mark.parametrize("layer", IN_MICRO)
def test_as_tflite_micro(layer):
    assert_runs_as("micro", *int4_layer(*layer)[:2])


@pytest.mark.parametrize("layer", [*DENSE_PER_CHANNEL, (*IN_MICRO[0], "int16"), (*IN_MICRO[4], "int16")])
def test_what_micro_lacks_runs_as_in_litert(layer):
    model, x, _ = int4_layer(*layer)
    with pytest.raises(Refused):
        outputs(model, x, kernels="micro")
    assert_runs_as("reference", model, x)


@pytest.mark.filterwarnings("ignore::quantkit.QuantkitWarning")
@pytest.mark.parametrize("layer", IN_MICRO + DENSE_PER_CHANNEL)
def test_xnnpack_is_exact_or_says_that_it_is_not(layer):
    model, x, _ = int4_layer(*layer)
    interpreter, (expected,) = qk.Interpreter(model, "xnnpack"), outputs(model, x, kernels="xnnpack")
    assert bool(interpreter.unverified) != is_delegated(model)
    assert abs(interpreter.run(x, raw=True)[0] - expected.astype(int)).max() <= bool(interpreter.unverified)


@pytest.mark.parametrize("layer", [(*IN_MICRO[2], "int16"), ("TRANSPOSE_CONV", *IN_MICRO[0][1:])])
def test_what_no_runtime_computes_is_refused(layer):
    with pytest.raises(qk.QuantkitError, match="int4 weights are not supported"):
        qk.Interpreter(int4_layer(*layer)[0])


@pytest.mark.parametrize("layer", IN_MICRO[::2])
def test_an_export_has_the_weights_one_to_a_byte(tmp_path, layer):
    model, x, codes = int4_layer(*layer)
    qk.export(model, header := tmp_path / "m.h", x, raw=True)
    for name, expected in ("filter_data", codes), ("golden", outputs(model, x, kernels="micro")[0]):
        (array,) = re.findall(rf"int8_t \w+_{name}\[.*?\{{(.*?)\}}", header.read_text(), re.DOTALL)
        assert list(map(int, array.replace(",", " ").split())) == expected.ravel().tolist()
