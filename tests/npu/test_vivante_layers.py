"""The `vivante` runtimes against the live emulator, one layer at a time."""

import json
import warnings
from contextlib import ExitStack
from functools import cache

import numpy as np
import pytest

import quantkit as qk
from quantkit.chips import CHIPS
from quantkit.graph import Node, Tensor
from quantkit.models import read_graph
from quantkit.npu import probe_layers
from quantkit.npu.layers import LayerRunner
from quantkit.ops.table import Evidence, prepare
from quantkit.runtimes import find_runtime
from tests.openvx_networks import needs_driver
from tests.random_layers import small_network
from tests.random_operators import random_operator

pytestmark = needs_driver


@pytest.fixture(scope="module")
def emulator():
    """Gives a target's runner. Each is kept, as a new one takes seconds to compile its shaders."""
    with ExitStack() as runners:
        yield cache(lambda target: runners.enter_context(LayerRunner(target)))


def errors(runner, node, inputs):
    plan, cell = prepare(node, find_runtime(CHIPS[runner.target].runtime))
    return abs(plan.reference(*inputs).astype(float) - runner.run(node, inputs)), cell.evidence


def is_tried(target, case):
    """The chips share their shaders, which are slow to compile, so 0xBA and 0x15 stand for the others."""
    if case.node.operator in ("ADD", "SUB"):
        return target == 0x1000003B
    return target not in (0x9F, 0x88) or (
        ", uint8," in case.name and case.node.attributes.get("stride_h") != 2
    )


@pytest.mark.parametrize("target", [target for target in CHIPS if target not in (0xBA, 0x19)], ids=hex)
def test_no_code_differs_where_a_record_says_so(emulator, target):
    verified = 0
    for case in probe_layers.cases(seed=target):
        if is_tried(target, case):
            found, evidence = errors(emulator(target), case.node, case.inputs)
            assert found.max() <= (evidence is not Evidence.VERIFIED), case.name
            verified += evidence is Evidence.VERIFIED
    assert verified >= 4


@pytest.mark.parametrize(
    ("dtype", "scales", "shapes"),
    [
        ("uint8", (0.01, 0.13, 0.06), [(64, 64)] * 2),  # beyond the short floats' largest factor
        ("int8", (0.01, 0.13, 0.06), [(64, 64)] * 2),  # which is larger for int8
        ("int8", (0.43, 0.17, 0.1), [(64, 64)] * 2),
        ("uint8", (0.01, 0.07, 0.06), [(65536,)] * 2),
        ("int8", (0.01, 0.07, 0.06), [(1, 8, 16, 16), (1, 8, 1, 1)]),
    ],
)
def test_the_stream_processor_adds_by_several_programs(emulator, dtype, scales, shapes):
    rng = np.random.default_rng(0)
    zero_point = 128 * (dtype == "uint8") + 11
    encodings = [qk.Affine(dtype, scale, zero_point) for scale in scales]
    a, b = ((zero_point + rng.integers(-25, 25, shape)).astype(dtype) for shape in shapes)
    expected = emulator(0x1000003B).run(Node.between("ADD", encodings[:2], encodings[2], a.shape), [a, b])
    assert (qk.add(a, b, *encodings, runtime="vivante:0x1000003B") == expected).all()


@pytest.mark.parametrize(
    ("target", "operator", "dtype", "scales", "zero_points"),
    [
        # The shaders multiply by the reciprocal of the output's scale.
        (0xBA, "ADD", "uint8", (0.17421289, 0.087106444, 0.17421289), (255, 0, 0)),
        (0xBA, "ADD", "int8", (0.02, 0.09, 0.02), (119, 0, -59)),
        # The stream processor's terms cancel, its constant is a tie, and a's last code meets its limit.
        (0x1000003B, "SUB", "uint8", (0.05, 0.02, 0.12), (17, 255, 128)),
        (0x1000003B, "ADD", "uint8", (0.04, 0.07, 0.08), (92, 255, 165)),
        (0x1000003B, "SUB", "uint8", (0.03, 0.02, 0.02), (147, 255, 255)),
        (0x1000003B, "SUB", "uint8", (0.01, 0.06, 0.06), (0, 202, 133)),
    ],
)
def test_adds_that_depend_on_a_last_bit(emulator, target, operator, dtype, scales, zero_points):
    *inputs, output = (qk.Affine(dtype, *each) for each in zip(scales, zero_points, strict=True))
    a, b = np.indices((256, 256), np.uint8).view(dtype)
    expected = emulator(target).run(Node.between(operator, inputs, output, a.shape), [a, b])
    found = getattr(qk, operator.lower())(a, b, *inputs, output, runtime=CHIPS[target].runtime)
    assert (found == expected).all()


@pytest.mark.parametrize(
    ("operator", "shape", "window", "dilation", "is_verified"),
    [
        ("FULLY_CONNECTED", (1, 22), None, 1, True),
        ("FULLY_CONNECTED", (1, 26), None, 1, False),  # which the driver makes a window of 1 x 2
        ("FULLY_CONNECTED", (3, 26), None, 1, True),
        ("CONV_2D", (1, 6, 6, 3), (1, 2), 1, False),
        ("CONV_2D", (1, 6, 6, 3), (11, 11), 1, True),
        ("CONV_2D", (1, 6, 6, 3), (12, 1), 1, False),
        ("DEPTHWISE_CONV_2D", (1, 6, 6, 30), (3, 3), 5, True),
        ("DEPTHWISE_CONV_2D", (1, 6, 6, 30), (1, 12), 1, False),
    ],
)
def test_a_shape_decides_the_unit(emulator, operator, shape, window, dilation, is_verified):
    node, x = layer_with_ties(operator, shape, window, dilation)
    found, evidence = errors(emulator(0x15), node, [x])
    assert (found.max(), evidence is Evidence.VERIFIED) == (0, is_verified)


@pytest.mark.parametrize(("dilation", "multiplier"), [(6, 0.5), (1, 1e5)])
def test_what_the_emulator_garbles_is_not_called_verified(emulator, dilation, multiplier):
    node, x = layer_with_ties("DEPTHWISE_CONV_2D", (1, 16, 13, 30), (3, 3), dilation, multiplier)
    found, evidence = errors(emulator(0x15), node, [x])
    assert found.max() > 1 and evidence is Evidence.APPROXIMATE


def layer_with_ties(operator, shape, window, dilation, multiplier=0.5):
    """A uint8 layer with 30 output channels, and its input."""
    rng = np.random.default_rng(0)
    weight_shape = (1, *window, 30) if operator == "DEPTHWISE_CONV_2D" else (30, *(window or ()), shape[-1])
    x, weights = (rng.integers(99, 104, each, np.uint8) for each in (shape, weight_shape))
    one, scaled = qk.Affine("uint8", 1.0, 101), qk.Affine("uint8", multiplier, 101)
    inputs = (
        Tensor(0, "x", shape, x.dtype, one),
        Tensor(1, "w", weight_shape, x.dtype, scaled, lambda: weights),
    )
    options = {"padding": "same", "dilation_h_factor": dilation, "dilation_w_factor": dilation}
    return Node(operator, inputs, (Tensor(2, "y", (*shape[:-1], 30), x.dtype, one),), options), x


@pytest.mark.parametrize(
    "operator",
    [
        *("AVERAGE_POOL_2D", "CONCATENATION", "HARD_SWISH", "LEAKY_RELU", "LOGISTIC", "MAX_POOL_2D", "MUL"),
        *("RELU", "RELU6", "RESIZE_BILINEAR", "SOFTMAX", "TANH"),
    ],
)
def test_other_operators_are_as_close_as_the_table_says(emulator, operator):
    for seed in range(3):
        model, inputs = random_operator(operator, "int8", seed)
        (node,), given = read_graph(model).nodes, iter(inputs)
        operands = prepare(node, find_runtime("vivante:0xBA")).plan.operands_of(node)
        inputs = [tensor.values if tensor.is_constant else next(given) for tensor in operands]
        found, evidence = errors(emulator(0xBA), node, inputs)
        assert found.max() <= (evidence is not Evidence.VERIFIED)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_ties_in_an_average_pool_go_as_the_engines_multiplier_leans(emulator, dtype):
    encoding = qk.Affine(dtype, 0.0235, 7)
    x = np.random.default_rng(0).integers(0, 100, (1, 8, 8, 16)).astype(dtype)
    shapes = x.shape, (1, 4, 4, 16)
    source, result = (Tensor(0, "x", shape, x.dtype, encoding) for shape in shapes)
    options = dict.fromkeys(("filter_height", "filter_width", "stride_h", "stride_w"), 2)
    found, evidence = errors(emulator(0xBA), Node("AVERAGE_POOL_2D", (source,), (result,), options), [x])
    assert (found.max(), evidence) == (0, Evidence.VERIFIED)


def test_probe_names_the_records_that_match_and_tells_the_others_apart():
    report = qk.npu.probe(target="0xba")
    assert report.matches == ["vivante:0xBA", "vivante:0xC5", "vivante:0x19", "vivante:0x10000020"]
    assert (report.closest, report.departures(), report.failures) == ("vivante:0xBA", [], [])
    assert {each.layer[:3] for each in report.departures("vivante:0x1000003B")} == {"ADD", "SUB"}
    assert all("int8" in each.layer.replace("uint8", "") for each in report.departures("imx8mp"))
    assert any(", uint8," in each.layer for each in report.departures("stm32mp2"))


def test_the_command_says_where_a_driver_departs(cli, tmp_path, monkeypatch):
    (model := tmp_path / "model.tflite").write_bytes(small_network())
    result = cli("driver", "probe", "-m", model, "--json")
    assert (result.status, json.loads(result.out)["layers"], json.loads(result.out)["departures"]) == (
        0,
        4,
        [],
    )

    def one_code_off(self, node, inputs, run=LayerRunner.run):
        output = run(self, node, inputs)
        output.flat[0] ^= node.operator == "ADD"
        return output

    monkeypatch.setattr(LayerRunner, "run", one_code_off)
    result = cli("driver", "probe", "-m", model)
    assert result.status == 1
    assert "no record" in result.out
    assert result.out.splitlines()[-1].split() == ["operator", "3", "(ADD)", "1", "128", "1", "verified"]


def test_a_layer_that_crashes_the_driver_is_reported_and_the_next_one_runs(cli, monkeypatch):
    every = list(probe_layers.cases())
    monkeypatch.setattr("quantkit.npu.probing.cases", lambda: [every[0], every[-1]])
    result = cli("driver", "probe", "--target", "0x19")
    assert result.status == 1
    assert "crashed with SIGFPE" in result.out
    assert "65,536 values of 1 layers" in result.out


def test_an_operator_that_never_ends_is_waited_for_once(monkeypatch):
    class Impatient(LayerRunner):
        def run(self, node, inputs):
            self._worker._connection.settimeout(0.5)
            return super().run(node, inputs)

    depthwise = [case for case in probe_layers.cases() if case.name.startswith("DEPTHWISE")]
    monkeypatch.setattr("quantkit.npu.probing.cases", lambda: depthwise[:2])
    monkeypatch.setattr("quantkit.npu.probing.LayerRunner", Impatient)
    first, second = qk.npu.probe(target=0x19).failures
    assert "no answer in 0.5 seconds" in first.failure and "not tried" in second.failure


def test_mobilenet_gives_the_outputs_of_its_compiled_network(shared):
    folder = shared / "networks/mobilenet_v1"
    interpreter = qk.Interpreter(folder / "mobilenet_v1_0.5_128_quant.tflite", "vivante:0xBA")
    for photo in "cat", "bird":
        with warnings.catch_warnings(action="ignore"):  # that softmax is approximate
            (scores,) = interpreter.run(np.loadtxt(folder / f"{photo}.input_0.txt.gz"))
        assert np.allclose(scores.ravel(), np.loadtxt(folder / f"{photo}.output_0.txt"), rtol=0, atol=1e-6)
