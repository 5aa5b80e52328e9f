import multiprocessing
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import quantkit as qk
from tests.live_runtimes import every_tensor, outputs
from tests.random_layers import random_codes, small_network
from tests.tflite_models import Operator, Tensor, layer_model, tflite_model

pytest.importorskip("ai_edge_litert")

SAMPLES = random_codes(np.random.default_rng(0), (40, 1, 8, 8, 3), "int8")


@pytest.fixture(scope="module")
def model():
    return small_network()


@pytest.fixture(scope="module")
def expected(model):
    return np.array([outputs(model, x, kernels="tflite") for x in SAMPLES])


def chain_of_convolutions(length, shape):
    """Large enough for two threads."""
    rng, channels = np.random.default_rng(0), shape[3]
    tensors = [Tensor(f"t{index}", shape, "int8", 0.05, 3) for index in range(length + 1)]
    weights = random_codes(rng, (channels, 3, 3, channels), "int8").clip(-127)
    tensors.append(Tensor("w", weights.shape, "int8", 0.001, 0, 0, weights))
    tensors.append(Tensor("b", (channels,), "int32", 0.05 * 0.001, 0, 0, np.arange(channels)))
    options = {"padding": "same", "stride_h": 1, "stride_w": 1}
    nodes = [
        Operator("CONV_2D", [at, length + 1, length + 2], [at + 1], options=options) for at in range(length)
    ]
    return tflite_model(tensors, nodes, [0], [length]), random_codes(rng, shape, "int8")


@pytest.mark.parametrize("runtime", ["tflite", "xnnpack"])
def test_trace_and_run_equal_the_runtime(model, runtime):
    interpreter, live = qk.Interpreter(model, runtime), every_tensor(model, SAMPLES[0], kernels=runtime)
    layers = interpreter.trace(SAMPLES[0], raw=True)
    names = ["CONV_2D", "PAD", "DEPTHWISE_CONV_2D", "ADD", "FULLY_CONNECTED"]
    assert [(layer.index, layer.operator) for layer in layers] == list(enumerate(names))
    for layer, operation in zip(layers, interpreter.operations, strict=True):
        np.testing.assert_array_equal(layer.outputs[0], live[operation.node.output.id], strict=True)
    np.testing.assert_array_equal(
        interpreter.run(SAMPLES[0], raw=True)[0], layers[-1].outputs[0], strict=True
    )


def test_real_values_go_in_and_come_out(model, expected):
    interpreter = qk.Interpreter(model)
    assert (interpreter.inputs[0].shape, interpreter.outputs[0].encoding) == (
        (1, 8, 8, 3),
        qk.Affine("int8", 0.05, 3),
    )
    reals = (expected[0, 0].astype(np.float32) - 3) * np.float32(0.05)
    for x in SAMPLES[0] / 128, SAMPLES[0, 0] / 128, SAMPLES[0].ravel() / 128:
        np.testing.assert_array_equal(interpreter.run(x)[0], reals, strict=True)
    np.testing.assert_array_equal(interpreter.trace(SAMPLES[0] / 128)[-1].outputs[0], reals, strict=True)
    with pytest.warns(qk.QuantkitWarning, match="raw=True"):
        interpreter.run(SAMPLES[0])


@pytest.mark.parametrize(
    ("inputs", "says"),
    [
        ([], "has 1 input, but 0"),
        ([SAMPLES[0].transpose(0, 3, 1, 2)], "transpose"),
        ([SAMPLES[:2, 0]], r"shape \(2, 8, 8, 3\).*run_batch"),
        ([SAMPLES[0].view(np.uint8)], "uint8"),
        ([SAMPLES[0] / 7], "not a value of int8"),
    ],
)
def test_unfit_inputs_are_refused(model, inputs, says):
    with pytest.raises(qk.QuantkitError, match=says):
        qk.Interpreter(model).run(*inputs, raw=True)


def test_a_pickle_holds_the_model(model, expected, tmp_path):
    (tmp_path / "model.tflite").write_bytes(model)
    interpreter = qk.Interpreter(tmp_path / "model.tflite")
    interpreter.run(SAMPLES[1], raw=True)
    stored = pickle.dumps(interpreter)
    (tmp_path / "model.tflite").unlink()
    np.testing.assert_array_equal(pickle.loads(stored).run(SAMPLES[0], raw=True), expected[0])


def test_batches_keep_their_order(model, expected):
    interpreter = qk.Interpreter(model)
    qk.set_num_threads(3)
    np.testing.assert_array_equal(interpreter.run_batch(iter(SAMPLES), raw=True), expected)
    with ThreadPoolExecutor(2) as executor:
        np.testing.assert_array_equal(interpreter.run_batch(SAMPLES, raw=True, executor=executor), expected)
    with pytest.raises(qk.QuantkitError, match=r"sample 40: .*shape"):
        interpreter.run_batch([*SAMPLES, SAMPLES[0, 0, 0]], raw=True)


def test_a_batch_may_come_through_one_buffer(model, expected):
    def camera():
        frame = np.empty_like(SAMPLES[0])
        for sample in SAMPLES:
            frame[...] = sample
            yield frame

    with ThreadPoolExecutor(2) as executor:
        results = qk.Interpreter(model).run_batch(camera(), raw=True, executor=executor)
    np.testing.assert_array_equal(results, expected)


def test_overwriting_the_file_leaves_the_interpreter_as_it_was(model, expected, tmp_path):
    (tmp_path / "model.tflite").write_bytes(model)
    interpreter = qk.Interpreter(tmp_path / "model.tflite")
    (tmp_path / "model.tflite").write_bytes(small_network(seed=1))
    for each in interpreter, pickle.loads(pickle.dumps(interpreter)):
        np.testing.assert_array_equal(each.run(SAMPLES[0], raw=True), expected[0])


@pytest.mark.parametrize("values", [np.full((1, 8, 8, 3), 1e4), np.full(192, np.nan)])
def test_an_input_on_another_scale_is_warned_of(model, values):
    with pytest.warns(qk.QuantkitWarning, match="192 of 192 values are beyond its range"):
        qk.Interpreter(model).run(values)


@pytest.mark.parametrize("declared", ["char", "signed char", "unsigned char"])
def test_one_of_a_c_files_arrays_is_the_model(model, expected, tmp_path, declared):
    listed = ", ".join(map(str, np.frombuffer(model, "u1" if "unsigned" in declared else "i1")))
    (tmp_path / "net.ino").write_text(
        f"const int sizes[] = {{1, 2}};\nconst {declared} net[] = {{{listed}}};"
    )
    interpreter = qk.Interpreter(f"{tmp_path}/net.ino::net")
    np.testing.assert_array_equal(interpreter.run(SAMPLES[0], raw=True), expected[0])


def test_a_float_model_is_called_one():
    x, y = (Tensor(name, (1, 4), "float32") for name in "xy")
    with pytest.raises(qk.QuantkitError, match="it computes in floats"):
        qk.Interpreter(layer_model("SOFTMAX", [x], y, beta=1.0))


def test_export_never_replaces_the_model(model, tmp_path):
    (tmp_path / "net.h").write_text(f"const unsigned char net[] = {{{str(list(model))[1:-1]}}};")
    with pytest.raises(qk.QuantkitError, match="both an input and the output"):
        qk.export(tmp_path / "net.h", tmp_path / "net.h")


def test_a_batch_runs_on_a_dask_cluster(model, expected):
    distributed = pytest.importorskip("distributed")
    with distributed.Client(n_workers=1, threads_per_worker=2, dashboard_address=None) as client:
        np.testing.assert_array_equal(
            qk.Interpreter(model).run_batch(SAMPLES, raw=True, executor=client), expected
        )


def test_threads_and_forked_children_get_the_same_codes():
    model, x = chain_of_convolutions(6, (1, 40, 40, 32))
    interpreter, (expected,) = qk.Interpreter(model, "xnnpack"), outputs(model, x, kernels="xnnpack")

    def is_right(_=None):
        return np.array_equal(interpreter.run(x, raw=True)[0], expected)

    for threads in 2, 7:
        qk.set_num_threads(threads)
        assert all(is_right() for _ in range(50))
        with ThreadPoolExecutor(4) as callers:
            assert all(callers.map(is_right, range(100)))
    child = multiprocessing.get_context("fork").Process(target=lambda: exit(not is_right()))
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_run_holds_only_the_live_tensors():
    model, x = chain_of_convolutions(30, (1, 256, 256, 16))
    qk.Interpreter(model).run(x, raw=True)  # compiling is not what is measured
    interpreter = qk.Interpreter(model)
    tracemalloc.start()
    interpreter.run(x, raw=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 2 * x.nbytes < peak < 5 * x.nbytes


def codes(name, shape=(1, 4), **more):
    return Tensor(name, shape, "int8", 0.5, **more)


def test_operators_that_cannot_run_are_all_listed():
    nodes = [Operator(name, [at], [at + 1]) for at, name in enumerate(["ethos-u", "RELU", "SIN", "SIN"])]
    with pytest.raises(qk.QuantkitError, match=r"ethos-u, SIN \(2 times\).*Vela"):
        qk.Interpreter(tflite_model([codes(f"t{index}") for index in range(5)], nodes, [0], [4]))


@pytest.mark.parametrize(
    ("nodes", "says"),
    [
        (
            [Operator("ADD", [0, 2], [1]), Operator("RELU", [1], [2])],
            "operator 0 .ADD. reads tensor 'c'.*cycle",
        ),
        ([Operator("RELU", [0], [2]), Operator("RELU", [0], [2])], "already has a value"),
        ([Operator("RELU", [0], [1])], "an output reads tensor 'c'"),
        ([Operator("ADD", [0], [2])], "input 1 is missing"),
    ],
)
def test_an_inconsistent_graph_is_refused(nodes, says):
    with pytest.raises(qk.QuantkitError, match=says):
        qk.Interpreter(tflite_model([codes("a"), codes("b"), codes("c")], nodes, [0], [2]))


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"y": codes("y", (1, 9, 9, 2))}, r"gives int8 of shape \(1, 4, 4, 2\)"),
        ({"x": codes("x", (1, 4, 4, 5))}, "do not fit"),
        ({"x": codes("x", (1, 1 << 20, 1 << 20, 3))}, "large|huge|limit"),
        ({"w": codes("w", (2, 1, 1, 3), data=np.ones(5))}, "bytes|short"),
        ({"w": Tensor("w", (2, 1, 1, 3), "float32", data=np.ones(6))}, "not quantized"),
        ({"b": np.zeros(7, np.int32)}, "bias of shape"),
        ({"stride_h": 0}, "positive"),
    ],
)
def test_an_inconsistent_layer_is_refused(change, says):
    parts = {"x": codes("x", (1, 4, 4, 3)), "w": codes("w", (2, 1, 1, 3), data=np.ones(6)), "b": [0, 0]}
    parts |= {"y": codes("y", (1, 4, 4, 2)), "padding": "same", "stride_h": 1, "stride_w": 1} | change
    with pytest.raises(qk.QuantkitError, match=says):
        qk.Interpreter(layer_model("CONV_2D", [parts.pop(name) for name in "xwb"], parts.pop("y"), **parts))


def test_a_runtime_without_operators_is_refused(model):
    with pytest.raises(qk.QuantkitError, match=r"vnn only converts.*tflite:single"):
        qk.Interpreter(model, "vnn")
