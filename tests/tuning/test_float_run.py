"""The float reference, against LiteRT and against the quantized operators that it stands for."""

import numpy as np
import pytest

import quantkit as qk
from quantkit.models import open_model
from quantkit.tuning.reference import FloatModel
from tests.live_runtimes import every_tensor, outputs
from tests.random_layers import MATRIX_OPERATORS, matrix_layer
from tests.random_operators import random_operator

pytest.importorskip("ai_edge_litert")

OTHERS = [
    *(
        "ADD",
        "SUB",
        "MUL",
        "AVERAGE_POOL_2D",
        "MAX_POOL_2D",
        "MEAN",
        "SOFTMAX",
        "LOGISTIC",
        "TANH",
        "RELU",
        "RELU6",
    ),
    *("LEAKY_RELU", "PRELU", "HARD_SWISH", "MINIMUM", "MAXIMUM", "CONCATENATION", "PAD", "TRANSPOSE"),
    *("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "STRIDED_SLICE", "SPLIT"),
]


@pytest.mark.parametrize("operator", [*MATRIX_OPERATORS, *OTHERS])
def test_an_operator_on_reals_is_within_rounding_of_the_runtimes_codes(operator):
    for seed in range(6):
        if operator in MATRIX_OPERATORS:
            model, *inputs = matrix_layer(np.random.default_rng(seed), operator, "int8")
        else:
            model, inputs = random_operator(operator, "int8", seed)
        described, floats = qk.read_model(model), FloatModel(open_model(model))
        values = floats.run(
            [qk.dequantize(x, info.encoding) for x, info in zip(inputs, described.inputs, strict=True)]
        )
        live = outputs(model, *inputs, kernels="reference")
        for tensor, info, codes in zip(floats.graph.outputs, described.outputs, live, strict=True):
            assert abs(qk.quantize(values[tensor.id], info.encoding).astype(int) - codes).max() <= 2


@pytest.mark.parametrize("name", ["pretrainedResnet", "vww_96_float"])
def test_a_real_float_model_equals_litert(shared, name):
    path = shared / "models" / f"{name}.tflite"
    floats = FloatModel(open_model(path))
    x = np.random.default_rng(0).random(floats.graph.inputs[0].shape, np.float32)
    values, live = floats.run([x]), every_tensor(path.read_bytes(), x, kernels="own")
    for node in floats.graph.nodes:
        np.testing.assert_allclose(values[node.output.id], live[node.output.id], rtol=1e-3, atol=1e-3)
