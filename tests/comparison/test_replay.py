from dataclasses import replace

import numpy as np
import pytest

import quantkit as qk
from quantkit.comparison.layer_names import Slot, match_names
from tests import injected_bugs
from tests.buggy_firmware import OPERATORS
from tests.random_layers import random_codes, small_network

MODEL = small_network()
X = random_codes(np.random.default_rng(0), (1, 8, 8, 3), "int8")


def layers_of(bugs=(), runtime="tflite", x=X):
    """The small network's layers, from firmware that has `bugs`, by operator index."""
    interpreter = qk.Interpreter(MODEL, runtime)
    tensors = {interpreter.graph.inputs[0].id: x}
    for operation in interpreter.operations:
        node, inputs = operation.node, [tensors[each.id] for each in operation.operands]
        if node.index in bugs:
            tensors[node.output.id] = OPERATORS[node.operator](
                node, inputs, {"rounding": "double"} | bugs[node.index]
            )
        else:
            (tensors[node.output.id],) = operation.plan.evaluate(*inputs)
    return {node.index: tensors[node.output.id] for node in interpreter.graph.nodes}


def kinds(report):
    return [(layer.blamed, layer.causes[0].kind if layer.causes else None) for layer in report.wrong]


@pytest.fixture(scope="module")
def boards():
    return injected_bugs.boards(np.random.default_rng(0), [], 5)


@pytest.mark.parametrize("name", injected_bugs.KINDS + injected_bugs.OTHERS)
def test_seeded_bugs(boards, name):
    trials = injected_bugs.trials(np.random.default_rng(list(name.encode())), boards, name, 5)
    layers, causes = zip(*(injected_bugs.outcome(name, *trial) for trial in trials), strict=True)
    assert all(layers) and "wrong" not in causes
    assert causes.count("right") >= 4 or name in injected_bugs.OTHERS


@pytest.mark.parametrize("runtime", ["tflite", "tflite:single", "xnnpack"])
def test_a_right_board_passes_under_its_runtime(runtime):
    report = qk.replay(MODEL, layers_of(runtime=runtime), X)
    assert report.passed and runtime in report.runtimes and report.first_bad is None and not report.warnings
    assert str(report).startswith("The board is right") and "on all 5 layers" in " ".join(report.text())


def test_a_second_bug_shows_as_well():
    report = qk.replay(MODEL, layers_of({1: {"fill": 0}, 4: {"bias": lambda bias: 0 * bias}}), X)
    assert kinds(report) == [(1, "padding-value"), (4, "bias")] and report.runtimes == []
    assert str(report).startswith(
        "Operator 1 (PAD) pads with 0, not with the zero point -128; with that fault"
    )


def test_a_fault_in_some_channels_only():
    bug = {"bias": lambda bias: bias * (np.arange(8) < 6)}
    (cause,) = qk.replay(MODEL, layers_of({0: bug}), X).causes
    assert (cause.kind, cause.parameters["channels"]) == ("bias", [6, 7])


def test_an_accumulator_that_saturates_at_every_step():
    layers, node = layers_of(), qk.Interpreter(MODEL).graph.nodes[4]
    layers[3], sums = np.full_like(layers[3], 127), node.inputs[2].values.astype(int)
    for x, weights in zip(layers[3].ravel().astype(int) + 50, node.inputs[1].values.T, strict=True):
        sums = np.clip(sums + x * weights.astype(int), -32768, 32767)
    layers[4] = OPERATORS[node.operator](node, [layers[3]], {"rounding": "double", "narrow": lambda _: sums})
    assert "after every product" in qk.replay(MODEL, layers, X).layers[4].causes[0].detail


def test_a_fault_in_a_layer_that_was_not_dumped():
    layers = layers_of({2: {"zero_point": lambda _: 0}})
    report = qk.replay(MODEL, {0: layers[0], 3: layers[3], 4: layers[4]}, X)
    assert (report.first_bad, report.in_doubt, report.causes[0].kind) == (2, [2], "input-offset")


def test_the_stretch_in_doubt():
    layers = layers_of({2: {"weights": lambda w: w // 3 * 2}})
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
    layers = layers_of({0: {"shift": 1}})
    starts = {index: codes.ravel()[:60] for index, codes in layers.items()}
    assert kinds(qk.replay(MODEL, starts, X, partial=True))[0] == (0, "multiplier")
    with pytest.raises(qk.QuantkitError, match=r"operator 2 holds 60 values.*needs 128.*partial=True"):
        qk.replay(MODEL, layers_of() | {2: layers_of()[2].ravel()[:60]}, X)


def test_tolerance_and_strict():
    layers = layers_of({2: {"rounding": "floor"}})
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
    with pytest.raises(qk.QuantkitError, match=r"could be tensor 1 .* or tensor 0"):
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
