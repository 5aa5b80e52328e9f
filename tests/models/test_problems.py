import numpy as np
import pytest

import quantkit as qk
from quantkit.models import find_problems, operator_plan, read_graph
from quantkit.models.problems import overflowing_biases
from tests.example_models import QUANTIZE, typical_tflite
from tests.nb_files import nb_file
from tests.tflite_models import Operator, Tensor, layer_model, one_operator_model, tflite_model


def assert_one_problem(model, kind, text):
    (problem,) = find_problems(model)
    assert problem.kind == kind
    assert text in str(problem)


@pytest.mark.parametrize(
    ("tensor", "kind", "text"),
    [
        (Tensor("t", (3,), "int8", 0.0), "scale", "tensor 't': the scale is 0.0;"),
        (Tensor("t", (3,), "int8", -1.0), "scale", "is -1.0"),
        (Tensor("t", (3,), "int8", np.nan), "scale", "is nan"),
        (Tensor("t", (3,), "int8", [1, 0, np.inf]), "scale", "0.0 in channel 1 (and 1 more)"),
        (Tensor("t", (3,), "int8", 1, 128), "zero-point", "is 128, but int8 holds -128 to 127"),
        (Tensor("t", (3,), "uint8", 1, -1), "zero-point", "uint8 holds 0 to 255"),
        (Tensor("t", (3,), "int4", 1, 8), "zero-point", "int4 holds -8 to 7"),
        (Tensor("t", (3,), "int8", [1, 2]), "channels", "2 scales do not fit axis 0 of shape (3,)"),
        (Tensor("t", (3,), "int8", [1, 2, 3], axis=3), "channels", "axis 3"),
        (Tensor("t", (3,), "int8", [1, 2, 3], [0, 0]), "channels", "3 scales but 2 zero points"),
        (Tensor("t", (3,), "int8", 1, []), "zero-point", "no zero point"),
        (Tensor("t", (3,), "int8", 1, calibrated_range=(0, 0)), "uncalibrated", "range is 0 to 0"),
        (Tensor("t", (3,), "int8", 1, calibrated_range=(np.inf, -np.inf)), "uncalibrated", "inf to -inf"),
        (Tensor("t", (3,), "int8", 2e-6 / 255), "uncalibrated", "span only 2e-06"),
    ],
)
def test_tensors(read, tensor, kind, text):
    assert_one_problem(read(tflite_model([tensor], [], [0], [0])), kind, text)


def test_sound_models_have_none(read):
    tensors = [
        Tensor("edge", (3,), "uint8", 1e-7, 255),
        Tensor("zeros", (3,), "int8", 1e-9, -128, data=[0, 0, 0], calibrated_range=(0, 0)),
        Tensor("bias", (3,), "int64", 1e-12, data=[0, 0, 0]),
        Tensor("count", (3,), "int32"),
    ]
    assert find_problems(read(tflite_model(tensors, [Operator("ADD", [3, 3], [3])], [0], [0]))) == []
    assert find_problems(read(typical_tflite())) == []


def test_fixed_point_position(read):
    tensors = [{"name": "x", "shape": (1,), "dtype": "int8", "position": position} for position in (30, -31)]
    assert_one_problem(read(nb_file([], tensors)), "position", "-31")


def test_acuity_ranges(read):
    assert_one_problem(
        read(QUANTIZE.replace("min_value: -1.0", "min_value: .inf")), "uncalibrated", "inf to 6"
    )
    assert_one_problem(read(QUANTIZE.replace("Gemm_3:bias", "Gemm_3:out0")), "uncalibrated", "no scale")


@pytest.mark.parametrize("name", ["ADD", "SUB"])
@pytest.mark.parametrize(("dtype", "limit"), [("int8", 2.0**-19), ("int16", 2.0**-14)])
def test_output_multiplier_reaching_1(read, name, dtype, limit):
    def model(scale):
        inputs = [qk.Affine(dtype, 1), qk.Affine(dtype, 0.5)]
        return read(one_operator_model(name, inputs, qk.Affine(dtype, scale), shapes=[(1,), (1,)]))

    assert_one_problem(model(limit), "operator", f"operator 0 ({name}): output scale {limit:g} is too small")
    assert find_problems(model(np.nextafter(np.float32(limit), 1))) == []


@pytest.mark.parametrize(
    ("name", "dtype", "parameters", "kind", "text"),
    [
        ("ADD", "int8", (), "operator", "'b' was never given a scale"),
        ("CONCATENATION", "int8", (), "operator", "'b' was never given a scale"),
        ("ADD", "int16", (1, 5), "operator", "LiteRT refuses int16"),
        ("MUL", "int16", (1, 5), "operator", "int16"),
        ("ADD", "int8", (0,), "scale", "tensor 'b'"),  # and not again for the operator
    ],
)
def test_operators(read, name, dtype, parameters, kind, text):
    tensors = [
        Tensor("a", (1,), dtype, 1),
        Tensor("b", (1,), dtype, *parameters),
        Tensor("c", (1,), dtype, 1),
    ]
    assert_one_problem(read(tflite_model(tensors, [Operator(name, [0, 1], [2])], [0, 1], [2])), kind, text)


def test_only_arithmetic_has_a_plan(read):
    with pytest.raises(ValueError, match=r"operator 0 \(QUANTIZE\) is not a quantized ADD"):
        operator_plan(read(typical_tflite()).operators[0])


@pytest.mark.parametrize(
    ("bias", "weight", "overflows"),
    [
        (2**31 - 1 - 4 * 255 * 127, 127, False),  # the largest sum that the inputs can give just fits
        (2**31 - 4 * 255 * 127, 127, True),
        (2**31 - 200, -127, False),  # these weights only lower the sum
        (-(2**31) + 200, -1, True),
        (2**31 - 1, 0, True),  # it was cut off
    ],
)
def test_a_bias_that_overflows(cli, tmp_path, bias, weight, overflows):
    x, y = Tensor("x", (1, 4), "int8", 0.5, -128), Tensor("y", (1, 2), "int8", 1.0)
    weights = Tensor("w", (2, 4), "int8", [0.1, 1e-12], data=[[1] * 4, [weight] * 4])
    path = tmp_path / "model.tflite"
    path.write_bytes(
        layer_model("FULLY_CONNECTED", [x, weights, Tensor("b", (2,), "int32", data=[5, bias])], y)
    )
    assert len(overflowing_biases(read_graph(path))) == overflows
    assert (f"(FULLY_CONNECTED): the bias is {bias} in channel 1" in cli("inspect", path).err) == overflows
