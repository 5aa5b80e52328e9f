"""Every layer of other people's models, against the live runtimes."""

import warnings

import numpy as np
import pytest

import quantkit as qk
from tests.live_runtimes import Refused, every_tensor, litert_interpreter
from tests.random_layers import random_codes

pytest.importorskip("ai_edge_litert")
pytest.importorskip("tflite_micro")

MODELS = [
    *("ad01_int8", "kws_ref_model", "micro_speech_quantized", "mobilenet_v2_quantized_1x3x224x224"),
    *("person_detect", "pretrainedResnet_quant", "ssd_mobilenet_v2_fpnlite_10_256_int8", "vww_96_int8"),
    *("blazeface_128x128_quant", "mobilenet_v1_0.5_128_quant"),
]


@pytest.mark.parametrize("runtime", ["tflite", "xnnpack"])
@pytest.mark.parametrize("name", MODELS)
def test_every_layer_equals_the_runtime(shared, name, runtime):
    (path,) = shared.rglob(f"{name}.tflite")
    interpreter = qk.Interpreter(path, runtime)
    assert not interpreter.unverified
    x = random_codes(np.random.default_rng(0), interpreter.inputs[0].shape, interpreter.inputs[0].dtype)
    try:
        expected = every_tensor(path.read_bytes(), x, kernels=runtime)
    except Refused:
        assert (name, runtime) == ("person_detect", "xnnpack")
        pytest.skip("LiteRT refuses this model's biases")
    layers = interpreter.trace(x, raw=True)
    assert [layer.index for layer in layers] == [each.index for each in qk.read_model(path).operators]
    for layer, (node, *_) in zip(layers, interpreter.operations, strict=True):
        for tensor, codes in zip(node.outputs, layer.outputs, strict=True):
            np.testing.assert_array_equal(codes, expected[tensor.id], err_msg=str(node), strict=True)
    for threads in 1, 2, 3:
        qk.set_num_threads(threads)
        for tensor, codes in zip(interpreter.graph.outputs, interpreter.run(x, raw=True), strict=True):
            np.testing.assert_array_equal(codes, expected[tensor.id], strict=True)


@pytest.mark.parametrize("name", [name for name in MODELS if name != "person_detect"])
def test_xnnpack_is_litert_as_users_run_it(shared, name):
    """Keeping every tensor stops XNNPACK from fusing operators, so this run keeps none."""
    (path,) = shared.rglob(f"{name}.tflite")
    live, ours = litert_interpreter(path.read_bytes()), qk.Interpreter(path, "xnnpack")
    x = random_codes(np.random.default_rng(1), ours.inputs[0].shape, ours.inputs[0].dtype)
    live.set_tensor(live.get_input_details()[0]["index"], x)
    live.invoke()
    for details, codes in zip(live.get_output_details(), ours.run(x, raw=True), strict=True):
        np.testing.assert_array_equal(codes, live.get_tensor(details["index"]), strict=True)


def test_micros_own_golden_outputs(shared):
    paths = sorted((shared / "seanet").glob("*.tflite"))
    assert len(paths) > 60
    for path in paths:
        golden, interpreter = np.load(path.with_suffix(".npz")), qk.Interpreter(path)
        with warnings.catch_warnings(action="error"):
            inputs = [golden[f"input{index}"] for index in range(len(interpreter.inputs))]
            (codes,) = interpreter.run(*inputs, raw=True)
        np.testing.assert_array_equal(codes.ravel(), golden["output"].ravel(), err_msg=path.name)
