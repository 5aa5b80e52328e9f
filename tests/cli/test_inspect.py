import json
import subprocess
import sys

import pytest

import quantkit as qk
from tests.example_models import NBG_META, QUANTIZE, typical_onnx, typical_tflite
from tests.nb_files import nb_file
from tests.tflite_models import Operator, Tensor, one_operator_model, tflite_model

KEYS = ["name", "shape", "dtype", "quantization", "scale", "zero_point", "position", "axis"]


@pytest.fixture
def inspect(cli, tmp_path):
    def inspect(contents, *flags, name="model.tflite"):
        (tmp_path / name).write_bytes(contents)
        return cli("inspect", tmp_path / name, *flags)

    return inspect


def words(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_table(inspect):
    result = inspect(typical_tflite())
    assert (result.status, result.err) == (0, "")
    assert words(result.out) == [
        "model: tflite format, 5 tensors, 3 operators",
        "",
        "type shape quantization real values name",
        "input:0 float32 1,3 (resizable: ?,3) none x",
        "output:0 int8 1,3 scale 1.0, zero point -10 -118 to 137 sum",
    ]


def test_all_lists_every_channel(inspect):
    lines = words(inspect(typical_tflite(), "--all").out)
    assert "constant int8 3,3 3 scales along axis 0 -38.4 to 38.1 weights" in lines
    assert lines[-3:] == ["weights", "scales 0.1,0.2,0.3", "zero points 0,0,0"]


def test_json(inspect):
    inputs = [{"name": "x", "shape": (1, 2), "dtype": "uint8", "scale": 0.25, "zero_point": 7}]
    outputs = [{"name": "y", "shape": (3,), "dtype": "int16", "position": -2}]
    report = json.loads(inspect(nb_file(inputs, outputs), "--json", name="net.nb").out)
    assert (report["format"], report["target"], report["warnings"]) == ("nb", 0xBA, [])
    assert [[tensor[key] for key in KEYS] for tensor in report["inputs"] + report["outputs"]] == [
        ["x", [1, 2], "uint8", "affine", 0.25, 7, None, None],
        ["y", [3], "int16", "fixed_point", None, None, -2, None],
    ]
    assert "tensors" not in report
    weights = json.loads(inspect(typical_tflite(), "--json", "--all").out)["tensors"][2]
    assert (weights["scale"], weights["zero_point"]) == (pytest.approx([0.1, 0.2, 0.3]), [0, 0, 0])


def test_adds(inspect):
    assert words(inspect(typical_tflite(), "--adds").out)[-5:] == [
        "ADD 2, giving sum: left shift 20, activation relu6 (-10 to -4)",
        "multiplier shift zero point",
        "a 1073741824 0 -3",
        "b 1073741824 -1 5",
        "out 1073741824 -19 -10",
    ]
    (add,) = json.loads(inspect(typical_tflite(), "--adds", "--json").out)["adds"]
    assert (add["index"], add["dtype"], add["out_multiplier"], add["out_shift"]) == (2, "int8", 2**30, -19)


def test_an_add_that_aborts_is_a_warning(inspect):
    model = one_operator_model("ADD", [qk.Affine("int8", 1)] * 2, qk.Affine("int8", 1e-6), shapes=[(1,)] * 2)
    result = inspect(model, "--json", "--adds")
    report = json.loads(result.out)
    assert result.status == 0
    assert result.err == f"warning: {report['warnings'][0]['detail']}\n"
    assert "too small" in result.err
    assert report["adds"][0]["error"] in result.err


def test_a_flood_of_warnings_is_cut(inspect):
    model = tflite_model([Tensor(f"t{n}", (1,), "int8", 0.0) for n in range(50)], [], [0], [1])
    assert inspect(model).err.splitlines()[20:] == ["warning: and 30 more, which --all shows"]
    assert len(inspect(model, "--all").err.splitlines()) == 50


def test_check_neuron(inspect):
    tensors = [Tensor(name, (1,), "int16", 1) for name in "abcd"]
    operators = [Operator("GELU", [0], [1]), Operator("TANH", [1], [2]), Operator("SUB", [1, 2], [3])]
    model = tflite_model(tensors, operators, [0], [3])
    result = inspect(model, "--check", "neuron")
    assert result.status == 0
    assert words(result.out)[-5:] == [
        "Neuron: 1 refused, 1 unchecked, 1 passed",
        "",
        "index operator reason output",
        "refused 1 TANH its input is int16, not float32 or uint8 or int8 c",
        "unchecked 0 GELU no rule b",
    ]
    report = json.loads(inspect(model, "--check", "neuron", "--json").out)["neuron"]
    assert {status: [each["operator"] for each in report[status]] for status in report} == {
        "refused": ["TANH"],
        "unchecked": ["GELU"],
        "passed": ["SUB"],
    }


def test_names_stay_text(inspect):
    name = "[bold red]x[/]\x1b[2J\nerror: forged"
    model = tflite_model([Tensor(name, (1,), "int8", 0.0)], [Operator(name, [0], [0])], [0], [0])
    result = inspect(model, "--check", "neuron")
    for text in (result.out, result.err):
        assert r"[bold red]x[/]\x1b[2J\nerror: forged" in text
        assert "\x1b" not in text
        assert "\nerror" not in text
    assert json.loads(inspect(model, "--json").out)["inputs"][0]["name"] == name


@pytest.mark.parametrize(
    ("contents", "name", "flags", "message"),
    [
        (typical_tflite()[:200], "m.tflite", [], "m.tflite: the file is truncated"),
        (b"", "m.onnx", [], "m.onnx: not an ONNX model: it is empty"),
        (b"1\n2\n", "in.txt", [], "in.txt: not a model that quantkit reads (.nb, .tflite, .onnx"),
        (NBG_META.encode(), "m.json", ["--check", "neuron"], "give the .tflite"),
        (QUANTIZE.encode(), "m.quantize", ["--adds"], "give the .tflite"),
        (typical_tflite(), "m.tflite", ["--check", "nnapi"], "choose from neuron"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(inspect, contents, name, flags, message):
    result = inspect(contents, *flags, name=name)
    assert (result.status, result.out, len(result.err.splitlines())) == (2, "", 1)
    assert message in result.err


def test_no_format_imports_numba_and_a_pipe_is_read(tmp_path):
    pytest.importorskip("onnx")
    files = {"a.onnx": typical_onnx(), "a.json": NBG_META.encode(), "a.quantize": QUANTIZE.encode()}
    files["a.nb"] = nb_file([], [{"name": "y", "shape": (3,), "dtype": "int8", "scale": 1}])
    for name, contents in files.items():
        (tmp_path / name).write_bytes(contents)
    script = f"""
import sys
from quantkit.cli import main
for arguments in [["-", "--adds", "--check", "neuron"], *([name] for name in {list(files)})]:
    try:
        main(["inspect", "--all", *arguments])
    except SystemExit as stop:
        assert stop.code == 0
assert "numba" not in sys.modules
"""
    result = subprocess.run(
        [sys.executable, "-c", script], input=typical_tflite(), cwd=tmp_path, capture_output=True
    )
    assert result.returncode == 0, result.stderr
    assert b"ADD 2, giving sum" in result.stdout
