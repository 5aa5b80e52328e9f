from dataclasses import replace

import numpy as np
import pytest

import quantkit as qk
from quantkit.comparison.layer_names import Slot, match_names
from tests import replay_rates
from tests.board_kernels import dot, kernel_for, run
from tests.random_layers import matrix_layer, random_codes, small_network
from tests.tflite_models import Tensor, layer_model, one_operator_model

MODEL = small_network()
X = random_codes(np.random.default_rng(0), (1, 8, 8, 3), "int8")
IMAGE = (1, 24, 24, 3), (8, 3, 3, 3), [], {"padding": "same", "stride_h": 1, "stride_w": 1}


def layers_of(bugs=(), runtime="tflite", x=X):
    """The small network's layers, from firmware that has `bugs`, by operator index.

    A bug is a dict of changes to the operator's `Kernel`, or a function from that to such a dict.
    """
    interpreter = qk.Interpreter(MODEL, runtime)
    tensors = {interpreter.graph.inputs[0].id: x}
    for operation in interpreter.operations:
        node, inputs = operation.node, [tensors[each.id] for each in operation.operands]
        if node.index in bugs:
            kernel, bug = kernel_for(node, "double"), bugs[node.index]
            tensors[node.output.id] = run(replace(kernel, **(bug(kernel) if callable(bug) else bug)), inputs)
        else:
            (tensors[node.output.id],) = operation.plan.evaluate(*inputs)
    return {node.index: tensors[node.output.id] for node in interpreter.graph.nodes}


def truncating(sums, multiplier, shift):
    return sums * multiplier >> 31 - shift


def kinds(report):
    return [(layer.blamed, layer.causes[0].kind if layer.causes else None) for layer in report.wrong]


@pytest.fixture(scope="module")
def boards():
    return replay_rates.boards(np.random.default_rng(0), [], 3)  # two of int8, and one of uint8


@pytest.mark.parametrize("kind", [*replay_rates.KINDS, None])
def test_seeded_bugs(boards, kind):
    rng = np.random.default_rng(list(str(kind).encode()))
    trials = list(replay_rates.trials(rng, boards, kind, 4 if kind else 12))
    causes = [trial.cause for trial in trials]
    assert all(trial.has_right_layer for trial in trials) and "wrong" not in causes
    assert causes.count("right") >= 3 or kind is None


@pytest.mark.parametrize(
    ("bug", "kind", "detail"),
    [
        (lambda k: {"offsets": [77]}, "input-offset", "takes -77 for its input's zero point, not 0"),
        (lambda k: {"fill": 41}, "padding-value", "pads with 41, not with the zero point 0"),
        (lambda k: {"bias": np.int64(np.rint(k.bias * 0.3))}, "bias", "scales its bias by 0.3"),
        (lambda k: {"multiplier": k.multiplier * 3 // 4}, "scale", "has a multiplier that is 0.75 times"),
        (
            lambda k: {"multiplier": 1_500_000_000, "shift": -8},
            "per-tensor-scale",
            "one multiplier, 0.002728",
        ),
        (lambda k: {"before": (-1, 0)}, "padding-side", "pads by -1 at the top"),
    ],
)
def test_a_fault_with_any_number_in_it(bug, kind, detail):
    (cause,) = qk.replay(MODEL, layers_of({0: bug}), X, runtime="tflite").causes
    assert cause.kind == kind and detail in cause.detail


@pytest.mark.parametrize("field", ["bias", "multiplier"])
def test_numbers_of_other_channels_get_a_clue_and_no_cause(field):
    model, x = matrix_layer(np.random.default_rng(0), "CONV_2D", "int8", geometry=IMAGE)
    kernel = kernel_for(qk.Interpreter(model).graph.nodes[0], "double")
    board = run(replace(kernel, **{field: getattr(kernel, field)[::-1]}), [x])
    report = qk.replay(model, board, x, runtime="tflite")
    assert kinds(report) == [(0, None)] and f"clue     another {field} for each channel" in str(report)


def test_a_kernel_with_a_rounding_of_its_own_and_a_bug():
    model, x = matrix_layer(np.random.default_rng(0), "CONV_2D", "int8", ties=True, geometry=IMAGE)
    kernel = kernel_for(qk.Interpreter(model).graph.nodes[0], "float")
    (cause,) = qk.replay(model, run(replace(kernel, bias=0), [x]), x, runtime="tflite").causes
    assert cause.detail == "leaves out its bias, and rounds as xnnpack does"


def test_int16():
    model, x = matrix_layer(np.random.default_rng(0), "CONV_2D", "int16", geometry=IMAGE)
    kernel = kernel_for(qk.Interpreter(model).graph.nodes[0], "double")
    assert qk.replay(model, run(kernel, [x]), x).passed
    assert kinds(qk.replay(model, run(replace(kernel, fill=1000), [x]), x)) == [(0, "padding-value")]


def test_an_onnx_model_against_onnx_runtime():
    pytest.importorskip("onnxruntime")
    from tests.onnx_models import Net, session

    def built(bias):
        net = Net(dtype="uint8")
        x, names = net.real_input((1, 3, 9, 9), encoding := net.encoding()), []
        for shape in (8, 3, 3, 3), (8, 8, 3, 3):
            filters = 8 if bias or not names else None
            x = net.layer("Conv", x, encoding[0], shape, filters=filters, pads=[1, 1, 1, 1])
            names.append(net.op("QuantizeLinear", x, *(encoding := (np.float32(0.02), np.uint8(120)))))
            x = net.op("DequantizeLinear", names[-1], *encoding)
        return net.model(*names), net.feed

    (model, feed), (without_a_bias, _) = built(True), built(False)
    first, second = (
        each.node.index for each in qk.Interpreter(model).operations if each.node.label == "Conv"
    )
    for numbers in (first, second), (0, 1), (1, 2):  # by ONNX's index, and as a board counts them
        right, wrong = (
            {f"L{at}": each for at, each in zip(numbers, session(run_as).run(None, feed), strict=True)}
            for run_as in (model, without_a_bias)
        )
        assert "onnx" in qk.replay(model, right, *feed.values()).runtimes
        assert kinds(qk.replay(model, wrong, *feed.values(), runtime="onnx")) == [(second, "bias")]


def test_an_operator_with_no_faults_of_its_own():
    def logistic(zero_point):
        x, y = Tensor("x", (1, 256), "int8", 0.05, zero_point), Tensor("y", (1, 256), "int8", 1 / 256, -128)
        return layer_model("LOGISTIC", [x], y)

    x = np.arange(-128, 128, dtype=np.int8)[None]
    board = qk.Interpreter(logistic(0)).trace(x, raw=True)
    assert kinds(qk.replay(logistic(20), board, x, runtime="tflite")) == [(0, "input-offset")]


def test_an_input_that_is_quantized_with_a_cast():
    model = one_operator_model("QUANTIZE", ["float32"], qk.Affine("int8", 0.1, 3), shapes=[(200,)])
    x = np.random.default_rng(0).normal(0, 2, 200).astype(np.float32)
    (cause,) = qk.replay(model, np.int8(x / np.float32(0.1)) + np.int8(3), x, runtime="tflite").causes
    assert cause.kind == "rounding" and "as a cast" in cause.detail


def test_rows_that_are_left_from_an_earlier_run():
    layers = layers_of()
    layers[2][:, -2:] = layers_of(x=X // 4 * 4)[2][:, -2:] + (X[:, :2, :4, :1] & 2)
    assert kinds(qk.replay(MODEL, layers, X, runtime="tflite")) == [(2, "unwritten")]


@pytest.mark.parametrize("runtime", ["tflite", "tflite:single", "xnnpack", "vivante:0x9F"])
def test_a_right_board_passes_under_its_runtime(runtime):
    report = qk.replay(MODEL, layers_of(runtime=runtime), X)
    assert report.passed and runtime in report.runtimes and report.first_bad is None and not report.warnings
    assert str(report).startswith("The board is right") and "on all 5 layers" in " ".join(report.text())


def test_a_second_bug_shows_as_well():
    report = qk.replay(MODEL, layers_of({1: {"fill": 0}, 4: {"bias": 0}}), X)
    assert kinds(report) == [(1, "padding-value"), (4, "bias")] and report.runtimes == []
    assert str(report).startswith(
        "Operator 1 (PAD) pads with 0, not with the zero point -128; with that fault"
    )


def test_a_fault_in_some_channels_only():
    (cause,) = qk.replay(MODEL, layers_of({0: lambda k: {"bias": k.bias * (np.arange(8) < 6)}}), X).causes
    assert (cause.kind, cause.parameters["channels"]) == ("bias", [6, 7])


@pytest.mark.parametrize(("count", "when"), [(1, "every product"), (3, "every tap")])
def test_an_accumulator_that_saturates_on_the_way(count, when):
    def accumulate(patches, filters, sums):
        for step in (slice(at, at + count) for at in range(0, 27, count)):
            sums = np.clip(sums + dot(patches[..., step], filters[:, step]), -32768, 32767)
        return sums

    report = qk.replay(MODEL, layers_of({0: {"accumulate": accumulate}}), X, runtime="tflite")
    assert f"saturates after {when}" in report.causes[0].detail


def test_a_fault_in_a_layer_that_was_not_dumped():
    layers = layers_of({2: {"offsets": [0]}})
    report = qk.replay(MODEL, {0: layers[0], 3: layers[3], 4: layers[4]}, X)
    assert (report.first_bad, report.in_doubt, report.causes[0].kind) == (2, [2], "input-offset")


def test_the_stretch_in_doubt():
    layers = layers_of({2: lambda k: {"weights": k.weights // 9 * 9}})
    report = qk.replay(MODEL, {0: layers[0], 3: layers[3]}, X)
    assert (report.first_bad, report.in_doubt, report.causes) == (3, [1, 2, 3], ())
    assert "somewhere in operators 1 to 3" in str(report) and "operator 4" in str(report.warnings[0])


def test_only_the_output():
    output = layers_of()[4]
    assert "tflite" in qk.replay(MODEL, output, X).runtimes
    assert qk.replay(MODEL, output[:, ::-1], X).in_doubt == [0, 1, 2, 3, 4]


def test_a_damaged_dump_does_not_blame_the_next_layer():
    layers = layers_of()
    layers[2].flat[40:60] = 7
    report = qk.replay(MODEL, layers, X)
    assert kinds(report) == [(2, None)] and report.wrong[0].only_the_dump


def test_dumps_in_another_layout():
    layers = {index: np.moveaxis(codes, -1, 1).ravel() for index, codes in layers_of().items()}
    assert kinds(qk.replay(MODEL, layers, X)) == [(index, "layout") for index in range(4)]


def test_an_input_that_the_board_prepared_wrongly():
    layers = layers_of(x=X[..., ::-1])
    assert kinds(qk.replay(MODEL, layers, X)) == [(0, "channel-order")]
    report = qk.replay(MODEL, layers | {"input": X[..., ::-1]}, X)
    assert not report.passed and not report.wrong and report.inputs[0].causes[0].kind == "channel-order"
    assert qk.replay(MODEL, layers | {"input": X[..., ::-1]}).passed


def test_real_values_and_unsigned_bytes_are_read_as_codes():
    nodes, layers = qk.Interpreter(MODEL).graph.nodes, layers_of()
    reals = {index: qk.dequantize(codes, nodes[index].output.encoding) for index, codes in layers.items()}
    assert qk.replay(MODEL, reals, X / np.float32(128)).passed
    reals[0][reals[0] == 0] = np.nan
    assert qk.replay(MODEL, reals, X).first_bad == 0
    with pytest.warns(qk.QuantkitWarning, match="read as bytes"):
        assert qk.replay(MODEL, {index: codes.view(np.uint8) for index, codes in layers.items()}, X).passed


def test_dumps_that_were_cut_short():
    layers = layers_of({0: lambda k: {"shift": k.shift + 1}, 3: {"offsets": [0, 0]}})
    starts = {index: codes.ravel()[:60] for index, codes in layers.items()}
    assert kinds(qk.replay(MODEL, starts, X, partial=True)) == [(0, "multiplier"), (3, "input-offset")]
    with pytest.raises(qk.QuantkitError, match=r"operator 2 holds 60 values.*needs 128.*partial=True"):
        qk.replay(MODEL, layers_of() | {2: layers_of()[2].ravel()[:60]}, X)


def test_tolerance_and_strict():
    layers = layers_of({2: {"requantize": truncating}})
    report = qk.replay(MODEL, layers, X, tolerance=1)
    assert report.passed and not report.runtimes and "within the tolerance" in str(report)
    report = qk.replay(MODEL, {0: layers[0]}, X)
    assert report.passed and not replace(report, strict=True).passed


@pytest.mark.parametrize(
    "name",
    [
        "L{op:02}",
        "out_{op}",
        "{op:03}_{kind}",
        "layer{number}",
        "t{id}",
        "{id}",
        "{tensor}",
        "run7/op{op}_int8",
    ],
)
@pytest.mark.parametrize("indices", [range(5), [2, 3]])
def test_names_tell_the_layer(name, indices):
    nodes, layers = qk.Interpreter(MODEL).graph.nodes, layers_of()
    board = {
        name.format(
            op=at, number=at + 1, kind=node.operator, id=node.output.id, tensor=node.output.name
        ): layers[at]
        for at in indices
        for node in [nodes[at]]
    }
    report = qk.replay(MODEL, board, X)
    assert report.passed and [layer.index for layer in report.layers] == list(indices)


def test_long_names_and_ambiguous_ones():
    start = "model/activation/Relu;model/batch_normalization/FusedBatchNormV3;model/conv2d"
    slots = [Slot(1, f"{start}/Conv2D", 0, "CONV_2D"), Slot(0, f"{start}_1/Conv2D", 1, "CONV_2D")]

    def match(*names, **options):
        return [slot.operator for slot in match_names(names, slots, lambda *_: True, **options).slots]

    plain = start.replace("/", "_").replace(";", "_")
    assert match(f"{plain}_1_Co", "model_conv2d_Conv2D", pair_by="name") == [1, 0]
    assert match(f"{plain}_1_9f3a", pair_by="name") == [1]
    with pytest.raises(qk.QuantkitError, match=r"could be .* operator 0 .* or .* operator 1"):
        match(plain[:30])
    with pytest.raises(qk.QuantkitError, match='pair_by="operator" or pair_by="tensor"'):
        match("0", "1")
    assert match("0", "1", pair_by="tensor") == [1, 0]


def test_a_node_trace(tmp_path):
    nodes, layers = qk.Interpreter(MODEL).graph.nodes, layers_of()
    trace = [qk.layout.TraceNode(3, [], [node.output.id], [20 + 2 * node.index]) for node in nodes]
    qk.layout.write_node_trace(tmp_path / "trace.json", trace)
    board = {f"OP_uid_{20 + 2 * index}_t_1_s_4": codes for index, codes in layers.items()}
    report = qk.replay(MODEL, board, X, trace=tmp_path / "trace.json")
    assert report.passed and len(report.layers) == 5 and "trace" in report.paired


@pytest.mark.parametrize(
    ("board", "inputs", "message"),
    [
        (np.zeros(7, np.int8), [X], "no dump fits this model: output holds 7 values"),
        ({"L4": np.int8([1, 2, 3, 4]), "op4": np.int8([4, 3, 2, 1])}, [X], "give the dumps of one run"),
        (np.zeros(4, np.int8), [], "without the model's input"),
        (np.zeros(4, np.int8), [X, X], "has 1 input, but 2 were given"),
    ],
)
def test_refusals(board, inputs, message):
    with pytest.raises(qk.QuantkitError, match=message):
        qk.replay(MODEL, board, *inputs)
