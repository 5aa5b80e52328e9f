"""Arm's own kernels, given nothing but an exported header, must reproduce its golden layers."""

import numpy as np
import pytest

import quantkit as qk
from tests.cmsis_board import build_board
from tests.tflite_models import Operator, Tensor, tflite_model, with_shapes

RUNTIMES = ["tflite", "tflite:single"]


def random_codes(model):
    return np.random.default_rng(0).integers(-128, 128, qk.read_model(model).inputs[0].shape, np.int8)


@pytest.fixture
def resnet(shared):
    return shared / "models" / "pretrainedResnet_quant.tflite"


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_every_layer_of_the_resnet(shared, tmp_path, resnet, runtime):
    codes = random_codes(resnet)
    run = build_board(shared, tmp_path, resnet, codes, runtime).run()
    assert run.matches_golden
    layers = qk.Interpreter(resnet, runtime).trace(codes, raw=True)
    assert [each.tolist() for each in run.layers] == [layer.outputs[0].ravel().tolist() for layer in layers]
    assert len(layers) == 16


def test_the_other_rounding_is_noticed(shared, tmp_path, resnet):
    board = build_board(shared, tmp_path, resnet, random_codes(resnet), rounding_of="tflite:single")
    assert not board.run().matches_golden


def test_a_bug_shows_first_in_its_own_layer(shared, tmp_path, resnet):
    board = build_board(shared, tmp_path, resnet, random_codes(resnet))
    right = board.run().layers
    for layer, bug in (
        (1, "no_bias"),
        (3, "swapped_inputs"),
        (4, "padding_off_by_one"),
        (14, "input_offset_sign"),
    ):
        run = board.run(layer, bug)
        assert not run.matches_golden
        assert list(map(np.array_equal, run.layers, right)).index(False) == layer


def odd_model():
    """Every call that the ResNet lacks, with heights and widths that differ in every way."""
    rng, tensors, operators = np.random.default_rng(1), [Tensor("x", (1, 13, 10, 3), "int8", 0.05, 7)], []

    def add(*new):
        tensors.extend(new)
        return list(range(len(tensors) - len(new), len(tensors)))

    def layer(name, inputs, scale=0.05, zero_point=-9, **options):
        outputs = add(Tensor(name, None, "int8", scale, zero_point))
        operators.append(Operator(name, inputs, outputs, options=options))
        return outputs

    def weights(*shape, axis=0, per_channel=True):
        count = shape[axis]
        scales = rng.uniform(1, 3, count if per_channel else 1) / 1000
        return add(
            Tensor("weights", shape, "int8", scales, axis=axis, data=rng.integers(-127, 128, shape)),
            Tensor("bias", (count,), "int32", scales * 0.05, data=rng.integers(-999, 999, count)),
        )

    def integers(values):
        return add(Tensor("sizes", np.shape(values), "int32", data=values))

    x = layer("PAD", [0, *integers([[0, 0], [1, 2], [3, 0], [0, 1]])], zero_point=7)
    x = layer("CONV_2D", x + weights(5, 3, 4, 4), stride_w=1, stride_h=1, dilation_h_factor=3)
    x = layer(
        "CONV_2D", x + weights(4, 5, 2, 5, per_channel=False), stride_w=1, stride_h=2, activation="relu6"
    )
    x = layer(
        "DEPTHWISE_CONV_2D", x + weights(1, 3, 5, 8, axis=3), stride_w=2, stride_h=1, depth_multiplier=2
    )
    filters, bias = weights(6, 3, 4, 8)
    x = layer("TRANSPOSE_CONV", [*integers([1, 16, 14, 6]), filters, *x, bias], stride_w=2, stride_h=2)
    window = {"filter_height": 5, "filter_width": 3, "stride_h": 2, "stride_w": 3}
    x = layer("MUL", layer("MAX_POOL_2D", x, **window) + layer("AVERAGE_POOL_2D", x, **window), 0.01, 3)
    x = layer("RESHAPE", x + integers([4, 60]), 0.01, 3)
    filters, bias = weights(7, 60)
    tensors[bias].scale = tensors[filters].scale * 0.01
    x = layer("SOFTMAX", layer("FULLY_CONNECTED", [*x, filters, bias], 0.02), 1 / 256, -128, beta=1.0)
    return tflite_model(with_shapes(tensors, operators, [0]), operators, [0], x)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_the_other_calls(shared, tmp_path, runtime):
    pytest.importorskip("ai_edge_litert")
    model = odd_model()
    run = build_board(shared, tmp_path, model, random_codes(model), runtime).run()
    assert run.matches_golden
    assert min(np.unique(codes).size for codes in run.layers) > 8  # no layer is saturated
