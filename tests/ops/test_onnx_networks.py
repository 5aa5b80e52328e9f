"""Whole ONNX models, layer by layer, against the live ONNX Runtime."""

import platform
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

import quantkit as qk
from quantkit.errors import QuantkitWarning
from quantkit.models import read_graph
from tests.onnx_models import Net, every_tensor, layers_unlike_live, onnx, optimized, session
from tests.random_layers import small_network

pytestmark = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="the rules are x86's")
f32 = np.float32


def convolved(net, x, inputs, filters, size=1, stride=1, group=1):
    weights = net.rng.normal(0, (inputs / group * size**2) ** -0.5, (filters, inputs // group, size, size))
    window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
    return net.op("Conv", x, f32(weights), f32(net.rng.normal(0, 0.2, filters)), group=group, **window)


def classified(net, x, channels):
    weights, bias = net.rng.normal(0, channels**-0.5, (10, channels)), net.rng.normal(0, 0.2, 10)
    return net.op("Gemm", x, f32(weights), f32(bias), transB=1)


def resnet(net, x, widths=(16, 16, 40)):
    x = net.op("Relu", convolved(net, x, 3, widths[0], 7, 2))
    x = net.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for before, width in pairwise(widths):
        stride = 1 + (width != before)
        y = convolved(net, net.op("Relu", convolved(net, x, before, width, 3, stride)), width, width, 3)
        x = net.op("Relu", net.op("Add", y, x if stride == 1 else convolved(net, x, before, width, 1, 2)))
    return classified(net, net.op("Flatten", net.op("GlobalAveragePool", x)), widths[-1])


def mobilenet(net, x):
    """With blocks of versions 2 and 3, and the shape arithmetic that `x.view(len(x), -1)` gives."""
    x = convolved(net, net.op("Clip", convolved(net, x, 3, 16, 3, 2), f32(0), f32(6)), 16, 12)
    y = net.op("Clip", convolved(net, x, 12, 48), f32(0), f32(6))
    y = net.op("Clip", convolved(net, y, 48, 48, 3, group=48), f32(0), f32(6))
    x = net.op("Add", x, convolved(net, y, 48, 12))
    x = net.op("HardSwish", convolved(net, x, 12, 40))
    x = net.op("HardSwish", convolved(net, x, 40, 40, 5, 2, group=40))
    gate = net.op("Relu", convolved(net, net.op("GlobalAveragePool", x), 40, 10))
    x = net.op("Mul", net.op("HardSigmoid", convolved(net, gate, 10, 40), alpha=1 / 6), x)
    x = net.op("GlobalAveragePool", convolved(net, x, 40, 24))
    batch = net.op("Unsqueeze", net.op("Gather", net.op("Shape", x), 0), [0])
    return net.op("Softmax", classified(net, net.op("Reshape", x, net.op("Concat", batch, [-1], axis=0)), 24))


def detector(net, x):
    """What YOLO and U-Net have: SiLU, splits, upsampling and joins."""

    def silu(y):
        return net.op("Mul", y, net.op("Sigmoid", y))

    fine = silu(convolved(net, x, 3, 16, 3, 2))
    a, b = net.op("Split", silu(convolved(net, fine, 16, 24, 3, 2)), [12, 12], outputs=2, axis=1)
    b = net.op("Add", b, net.op("LeakyRelu", convolved(net, b, 12, 12, 3), alpha=0.1))
    x = net.op("Concat", a, b, net.op("MaxPool", b, kernel_shape=[5, 5], pads=[2] * 4), axis=1)
    x = net.op("AveragePool", convolved(net, x, 36, 8), kernel_shape=[3, 3], pads=[1] * 4)
    x = net.op("Concat", net.op("Resize", x, None, f32([1, 1, 2, 2]), mode="nearest"), fine, axis=1)
    x = net.op("Pad", convolved(net, x, 24, 6), [0, 0, 1, 0, 0, 0, 0, 1])
    x = net.op("Transpose", net.op("Reshape", convolved(net, x, 6, 6, 3), [0, 6, -1]), perm=[0, 2, 1])
    x = net.op("Add", net.op("MatMul", x, f32(net.rng.normal(0, 0.4, (6, 5)))), f32(net.rng.normal(size=5)))
    return net.op("Sigmoid", x)


def quantized(network, folder, form, activations, per_channel, size=32):
    """What `quantize_static` makes of a float network with a symbolic batch, and an input for it."""
    from onnxruntime import quantization

    net = Net(opset=17)
    model = onnx.load_from_string(net.model(network(net, net.input((1, 3, size, size), "float32"))))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    batches, path = iter([net.feed]), folder / "quantized.onnx"
    quantization.quantize_static(
        model,
        path,
        type("Reader", (), {"get_next": lambda _: next(batches, None)})(),
        quantization.QuantFormat[form],
        per_channel=per_channel,
        reduce_range=True,
        activation_type=quantization.QuantType[activations],
        weight_type=quantization.QuantType.QInt8,
    )
    return path.read_bytes(), net.feed


def assert_fused_as_live(model):
    """A wrong guess of what is fused changes few codes, so the guess itself is checked too."""
    nodes = read_graph(model).nodes
    kinds = "Conv", "Gemm", "MatMul", "Add", "Mul", "AveragePool", "GlobalAveragePool", "Softmax"
    ours = Counter(node.label for node in nodes if node.attributes.get("in_float") and node.label in kinds)
    live = Counter(node.op_type.removeprefix("Fused") for node in optimized(model).graph.node)
    live["Mul"] -= sum(node.label == "HardSwish" for node in nodes)  # it runs as HardSigmoid and Mul
    assert ours == Counter({kind: live[kind] for kind in kinds})


FORMS = [
    ("QDQ", "QInt8", True),
    ("QDQ", "QUInt8", False),
    ("QOperator", "QUInt8", True),
    ("QOperator", "QInt8", False),
]


@pytest.mark.parametrize("network", [resnet, mobilenet, detector])
@pytest.mark.parametrize(("form", "activations", "per_channel"), FORMS)
def test_what_quantize_static_makes(tmp_path, network, form, activations, per_channel):
    model, feed = quantized(network, tmp_path, form, activations, per_channel)
    assert_fused_as_live(model)
    unlike, count = layers_unlike_live(model, feed)
    assert (unlike, count > 10) == ([], True)


@pytest.mark.parametrize("name", ["mobilenet_v1_0.5_128_quant", "ssd_mobilenet_v2_fpnlite_10_256_int8"])
@pytest.mark.filterwarnings("ignore:not verified")
def test_shared_models(shared, name):
    model = (shared / "models" / f"{name}.onnx").read_bytes()
    interpreter = qk.Interpreter(model)
    (source,) = interpreter.inputs
    feed = {source.name: np.random.default_rng(0).integers(0, 256, source.shape, np.uint8)}
    assert_fused_as_live(model)
    unlike, count = layers_unlike_live(model, feed, full_range=True)
    assert (unlike, count > 30) == ([], True)
    outputs = interpreter.run(*feed.values(), raw=True)
    np.testing.assert_equal(outputs, every_tensor(model, feed, full_range=True)[: len(outputs)])


@pytest.mark.parametrize(("network", "form"), [(resnet, "QOperator"), (detector, "QDQ")])
def test_an_onnx_model_runs_under_another_runtime(tmp_path, network, form):
    model, feed = quantized(network, tmp_path, form, "QInt8", per_channel=True)
    (ours,), (live,) = qk.Interpreter(model, "tflite").run(*feed.values()), session(model).run(None, feed)
    assert abs(ours - live).max() < 0.05 * np.ptp(live)


def test_a_tflite_model_runs_under_onnx():
    model = small_network()
    x = np.random.default_rng(0).normal(size=qk.Interpreter(model).inputs[0].shape)
    ours, theirs = (qk.Interpreter(model, runtime).trace(x) for runtime in ("onnx", "tflite"))
    for layer, expected in zip(ours, theirs, strict=True):
        assert abs(layer.outputs[0] - expected.outputs[0]).max() <= 0.05 * np.ptp(expected.outputs[0])


def test_two_round_trips_in_a_row_are_named_as_approximate():
    net = Net()
    model = net.model(net.round_trip(net.round_trip(net.input((100,), "float32"))))
    assert len(optimized(model).graph.node) == 2
    with pytest.warns(QuantkitWarning, match="QuantizeLinear is approximate: .* merges two round trips"):
        qk.Interpreter(model).run(*net.feed.values())
