import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import quantkit as qk
from tests.comparison.test_replay import MODEL, X, layers_of


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.tflite").write_bytes(MODEL)
    X.tofile("in.bin")


def test_a_folder(cli):
    Path("dumps").mkdir()
    for index, codes in layers_of({2: lambda k: {"shift": k.shift - 1}}).items():
        qk.save(f"dumps/L{index:02}{['.bin', '.txt', '.npy'][index % 3]}", codes)
    result = cli("replay", "model.tflite", "dumps", "-i", "in.bin", "--json")
    report = json.loads(result.out)
    assert (result.status, report["passed"], report["runtimes"], report["first_bad"]) == (1, False, [], 2)
    assert report["causes"][0]["kind"] == "multiplier"
    assert [layer["passed"] for layer in report["layers"]] == [True, True, False, True, True]
    pytest.importorskip("matplotlib")
    assert (
        "by operator index" in cli("replay", "model.tflite", "dumps", "-i", "in.bin", "--plot", "a.png").out
    )
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")


def test_one_output_file(cli):
    output = layers_of()[4]
    output.tofile("scores.bin")
    assert "The board is right" in cli("replay", "model.tflite", "scores.bin", "-i", "in.bin").out
    np.float32((output - 3) * 0.05).tofile("run2.bin")
    arguments = "replay", "model.tflite", "run2.bin", "-i", "in.bin"
    refused = cli(*arguments)
    assert refused.status == 2 and "--board-dtype float32" in refused.err
    assert cli(*arguments, "--board-dtype", "float32").status == 0


def rows(codes, form="{}"):
    words = [form.format(code) for code in codes.ravel().tolist()]
    return "".join(" ".join(words[at : at + 16]) + "\n" for at in range(0, len(words), 16))


LOGS = {
    "plain": lambda node, codes: f"Layer {node.index}:\n{rows(codes)}",
    "one line": lambda node, codes: f"out_{node.index} = {codes.ravel().tolist()}\n",
    "from 1": lambda node, codes: f"=== Layer {node.index + 1}/5 done in 1.5 ms ===\n{rows(codes)}",
    "bytes": lambda node, codes: f"L{node.index:02}\n{rows(codes.view(np.uint8), '0x{:02X},')}",
    "real values": lambda node, codes: (
        f"op {node.index}\n{rows(qk.dequantize(codes, node.output.encoding), '{:f}')}"
    ),
    "facts between": lambda node, codes: f"Layer {node.index}\ncycles: 812\nscale: 0.5\ndata:\n{rows(codes)}",
    "inputs too": lambda node, codes: f"Layer {node.index}\ninput:\n1 2 3\noutput:\n{rows(codes)}",
    "shapes": lambda node, codes: f"Layer {node.index} in=1x8x8x3 out=1x4x4x8:\n{rows(codes)}",
    "tensor index": lambda node, codes: f"tensor[{node.output.id}]:\n{rows(codes)}",
    "tensor name": lambda node, codes: f"{node.output.name}:\n{rows(codes)}",
    "only the order": lambda node, codes: f"{node.operator}\n{rows(codes)}",
}


def write_log(form, layers):
    nodes = qk.Interpreter(MODEL).graph.nodes
    text = "".join(LOGS[form](nodes[index], codes) for index, codes in layers.items())
    Path("uart.log").write_text(f"Boot v1.2\nheap: 1024\n{text}done\n")
    return "replay", "model.tflite", "uart.log", "-i", "in.bin", "--runtime", "tflite"


@pytest.mark.parametrize("form", LOGS)
def test_a_log(cli, form):
    result = cli(*write_log(form, layers_of({0: {"fill": -128}})))
    assert result.status == 1 and "Paired 5 dumps" in result.out
    assert result.out.splitlines()[0] == (
        "Operator 0 (CONV_2D) pads with -128, not with the zero point 0; "
        "with that fault we reproduce all 128 codes."
    )


def test_a_right_board_is_told_why_the_pc_differs(cli):
    result = cli(*write_log("plain", layers_of())[:-2], "--strict")
    assert result.status == 0 and result.out.splitlines()[0] == (
        "The board is right: it equals tflite on all 5 layers, and your PC differs because it runs XNNPACK."
    )
    assert "your PC" not in cli(*write_log("plain", layers_of(runtime="xnnpack"))[:-2]).out


def test_a_log_that_stops_early(cli):
    layers = layers_of()
    arguments = write_log("plain", {0: layers[0], 1: layers[1].ravel()[:40]})
    refused = cli(*arguments)
    assert refused.status == 2 and "'Layer 1' on line 13 holds 40 values" in refused.err
    result = cli(*arguments, "--partial")
    assert result.status == 0 and "layers are missing" in result.err
    assert cli(*arguments, "--partial", "--strict").status == 1


def test_a_log_of_two_runs(cli):
    arguments = write_log("plain", layers_of())
    once = Path("uart.log").read_text()
    Path("uart.log").write_text(once * 2)
    assert cli(*arguments).status == 0
    write_log("plain", layers_of(x=-X))
    Path("uart.log").write_text(once + Path("uart.log").read_text())
    result = cli(*arguments)
    assert result.status == 2 and "give the dumps of one run" in result.err


def test_what_run_writes(cli):
    cli("run", "-m", "model.tflite", "-i", "in.bin", "--runtime", "xnnpack", "--layers", "layers")
    report = json.loads(cli("replay", "model.tflite", "layers", "-i", "in.bin", "--json").out)
    assert report["passed"] and "xnnpack" in report["runtimes"] and "tflite" not in report["runtimes"]
    assert (report["first_bad"], report["causes"], len(report["layers"])) == (None, [], 5)


def test_the_example_board(cli):
    run_board = runpy.run_path(Path(__file__).parents[2] / "examples" / "buggy_board.py")["run_board"]
    for has_bug, says in (True, "Operator 2 (CONV_2D) pads with 0"), (False, "it equals tflite on all 5"):
        run_board(Path(), has_bug)
        result = cli("replay", "model.tflite", "uart.log", "-i", "in.bin")
        assert result.status == has_bug and says in result.out


def test_real_inputs_are_rounded_as_the_board_had_them(cli):
    interpreter = qk.Interpreter(MODEL)
    encoding = interpreter.inputs[0].encoding
    ties = np.float32((X.clip(-100, 100) - float(encoding.zero_point) + 0.5) * encoding.scale)
    np.save("ties.npy", ties)
    qk.firmware.save_layers(interpreter.trace(qk.quantize(ties, encoding, runtime="onnx"), raw=True), "dumps")
    result = cli("replay", "model.tflite", "dumps", "-i", "ties.npy")
    assert (result.status, "rounded to codes as onnx rounds them" in result.out) == (0, True)
    (~X).tofile("other.bin")
    assert (
        "check that the board had this same input"
        in cli("replay", "model.tflite", "dumps", "-i", "other.bin").out
    )
    assert cli("replay", "model.tflite", "dumps").out.startswith("No fault was found, but see the warnings")
