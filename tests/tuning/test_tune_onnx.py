"""Tuning QDQ models that ONNX Runtime's own quantizer made, judged by ONNX Runtime."""

import numpy as np
import pytest

import quantkit as qk

onnx = pytest.importorskip("onnx")
quantization = pytest.importorskip("onnxruntime.quantization")

SAMPLES = np.random.default_rng(0).normal(0, 1, (128, 1, 3, 12, 12)).astype(np.float32)
SEEN, UNSEEN = SAMPLES[:64], SAMPLES[64:]


@pytest.fixture
def float_model(tmp_path):
    rng = np.random.default_rng(1)
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 17]>
        net (float[N, 3, 12, 12] x) => (float[N, 10] y) {
            a = Conv <pads = [1, 1, 1, 1]> (x, w1, b1)
            b = Relu (a)
            c = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (b)
            d = Conv <pads = [1, 1, 1, 1]> (c, w2, b2)
            e = Add (c, d)
            f = Relu (e)
            g = Flatten (f)
            y = Gemm <transB = 1> (g, w3, b3)
        }""")
    for number, shape in enumerate([(8, 3, 3, 3), (8, 8, 3, 3), (10, 288)], 1):
        arrays = {"w": rng.normal(0, np.prod(shape[1:]) ** -0.5, shape), "b": rng.normal(0, 0.3, shape[0])}
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(array.astype(np.float32), f"{name}{number}")
            for name, array in arrays.items()
        )
    onnx.save(model, tmp_path / "float.onnx")
    return tmp_path / "float.onnx"


def quantized(float_model, **options):
    """Calibrated on data five times too large."""

    class Reader(quantization.CalibrationDataReader):
        batches = iter({"x": 5 * x} for x in SEEN[:8])

        def get_next(self):
            return next(self.batches, None)

    path = float_model.with_name("quantized.onnx")
    quantization.quantize_static(float_model, path, Reader(), reduce_range=True, **options)
    return path


def live(path):
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return session.run(None, {"x": UNSEEN[:, 0]})[0]


@pytest.mark.parametrize(
    "options",
    [
        {"per_channel": True},
        {"activation_type": quantization.QuantType.QUInt8},
        {"extra_options": {"ActivationSymmetric": True, "QuantizeBias": False}},
    ],
)
def test_a_qdq_model_gets_better_and_keeps_its_nodes(float_model, options):
    source, tuned = quantized(float_model, **options), float_model.with_name("tuned.onnx")
    expected = live(float_model)
    for reference in float_model, None:
        qk.tune(source, SEEN, reference, tune_ends=True).save(tuned)
        onnx.checker.check_model(tuned, full_check=True)
        assert np.sum((live(tuned) - expected) ** 2) < np.sum((live(source) - expected) ** 2) / 4
    np.testing.assert_array_equal([qk.Interpreter(tuned).run(x)[0][0] for x in UNSEEN], live(tuned))
    before, after = (
        [(node.op_type, node.output) for node in onnx.load(path).graph.node] for path in (source, tuned)
    )
    assert before == after
    if "extra_options" in options:
        assert not any(np.any(each.zero_point) for each in qk.read_model(tuned).tensors)


def test_the_codes_behind_float_inputs_and_outputs_stay(float_model):
    source = quantized(float_model)
    report = qk.tune(source, SEEN, float_model)
    old, new = qk.read_model(source), qk.read_model(report.model)
    assert report.changed
    assert (old.inputs, old.outputs) == (new.inputs, new.outputs)


def test_the_qoperator_form_is_ranked_but_not_rewritten(float_model):
    source = quantized(
        float_model,
        quant_format=quantization.QuantFormat.QOperator,
        activation_type=quantization.QuantType.QUInt8,
    )
    assert len(qk.tune(source, SEEN, rank_only=True).ranking) > 3
    with pytest.raises(qk.QuantkitError, match="QDQ"):
        qk.tune(source, SEEN)
