import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import quantkit as qk
from tests.random_layers import random_codes, small_network

UINT8 = qk.Affine("uint8", 0.02, 128)
FLAGS = "--dtype", "uint8", "--scale", "0.02", "--zero-point", "128"
X = np.random.default_rng(0).normal(0, 0.7, (1, 6, 5, 3)).astype(np.float32)
CODES = qk.quantize(X, UINT8)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("host.txt").write_text("4\n-7\n90\n0\n")
    Path("board.txt").write_text("4\n-6\n89\n0\n")
    np.savetxt("x.txt", X.ravel())
    CODES.tofile("codes.bin")


@pytest.fixture
def diff(cli):
    def run(*arguments, status):
        result = cli("diff", *arguments, "--json")
        assert result.status == status, result.err
        return json.loads(result.out)

    return run


def test_status_and_report(cli, diff):
    result = cli("diff", "host.txt", "board.txt")
    assert result.status == 1 and "2 of 4 differ (50%), worst 1 code, first at index 1" in result.out
    assert "host.txt: read as 4 codes" in result.err and "board.txt: read as 4 codes" in result.err
    report = diff("host.txt", "board.txt", "--tolerance", "1", status=0)
    keys = "count", "differing", "max_code_error", "first_index", "causes"
    assert [report[key] for key in keys] == [4, 2, 1, 1, []]
    assert diff("host.txt", "host.txt", status=0)["first_index"] is None


@pytest.mark.parametrize("name", ["q.txt", "q.qtensor", "q.npy", "q.h", "q.hex", "q.dat"])
def test_codes_in_every_format(diff, name):
    qk.save(name, CODES)
    assert diff("x.txt", name, *FLAGS, status=0)["actual"]["holds"] == "codes"
    assert diff(name, "codes.bin", "--dtype", "uint8", status=0)["count"] == 90


def test_a_flag_overrides_how_a_side_is_read(diff):
    Path("whole.txt").write_text("1 0 -1")
    Path("spelled.txt").write_text("178.000000 128.000000 78.000000")
    diff(
        "whole.txt", "spelled.txt", *FLAGS, "--expected-dtype", "float32", "--actual-dtype", "uint8", status=0
    )
    X.tofile("x.bin")
    diff("x.bin", "codes.bin", *FLAGS, "--expected-dtype", "float32", status=0)


def test_text_without_an_encoding(diff):
    Path("spelled.txt").write_text("4.0 -7.0 90.0 0.0")
    Path("reals.txt").write_text("4.0 -7.5 90.0 0.0")
    assert diff("host.txt", "spelled.txt", status=0)["max_code_error"] == 0
    report = diff("host.txt", "reals.txt", status=1)
    assert (report["max_code_error"], report["max_error"]) == (None, 0.5)


def test_an_image_against_codes(diff):
    pytest.importorskip("PIL.Image").fromarray(CODES[0]).save("in.png")
    CODES[..., ::-1].tofile("bgr.bin")
    assert diff("in.png", "bgr.bin", "--dtype", "uint8", status=1)["causes"][0]["kind"] == "channel-order"
    diff("in.png", "codes.bin", *FLAGS, "--mean", "128", "--std", "50", status=0)


def test_the_shape_gives_coordinates_and_allows_a_header(diff):
    Path("headed.bin").write_bytes(b"P6 5 6 255\n" + CODES.tobytes())
    cause = diff("x.txt", "headed.bin", *FLAGS, "--shape", "1,6,5,3", status=1)["causes"][0]
    assert (cause["kind"], cause["parameters"]["bytes"]) == ("offset", 11)
    (CODES + (np.arange(90) == 47).reshape(CODES.shape)).tofile("one.bin")
    assert diff("x.txt", "one.bin", *FLAGS, "--shape", "1,6,5,3", status=1)["worst"]["coordinates"] == [
        0,
        3,
        0,
        2,
    ]


def test_codes_of_the_other_signedness(diff):
    qk.save("signed.txt", CODES.view(np.int8))
    assert diff("x.txt", "signed.txt", *FLAGS, status=1)["causes"][0]["kind"] == "signedness"


def test_nan(cli):
    Path("nan.txt").write_text("4.0 nan 90.0 0.0")
    result = cli("diff", "host.txt", "nan.txt", "--tolerance", "5")
    assert result.status == 1 and "NaN         1 in actual" in result.out


@pytest.mark.parametrize(
    ("network", "kind"), [("add_int8_negzp", "unsigned-zero-point"), ("add_int16_affine", "int16-as-int8")]
)
def test_what_nbg_benchmark_really_wrote(diff, shared, network, kind):
    folder = shared / "networks" / network
    files = folder / "output_0.correct.txt", folder / "output_0.txt"
    assert diff(*files, "--like", folder / f"{network}.nb", status=1)["causes"][0]["kind"] == kind


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            "host.txt x.txt",
            "host.txt and x.txt: the lengths differ: expected has 4 elements and actual has 90",
        ),
        ("x.txt codes.bin", "codes.bin: a raw file does not say its element type"),
        ("x.txt codes.bin --dtype uint8", "codes.bin holds codes and x.txt holds real values"),
        ("x.txt x.txt --scale 0.1", "--dtype"),
        ("floats.bin codes.bin --dtype uint8", "--expected-dtype float32"),
        ("x.txt floats.bin --dtype int16 --scale 0.1", "4-byte elements"),
        ("x.txt codes.bin --dtype int16 --scale 0.1", "--actual-dtype int8"),
        ("host.txt board.txt --shape 2,3", "they hold 4 and 4 values, but shape (2, 3) needs 6"),
        ("wide.qtensor host.txt --dtype int8", "300 (at index 1) is not a code of int8"),
        ("host.txt missing.txt", "missing.txt: No such file"),
        ("host.txt board.txt --tolerance -1", "--tolerance"),
        ("host.txt board.txt --map x.txt", "two folders"),
        ("host.txt board.txt --mean 1", "images"),
        ("host.txt board.txt --plot out.txt", ".png"),
        ("host.txt board.txt --like codes.bin", "codes.bin"),
        (". host.txt", "two files or two folders"),
        ("- -", "standard input"),
    ],
)
def test_refusals(cli, arguments, message):
    X.tofile("floats.bin")
    Path("wide.qtensor").write_text("1 300 2 3")
    result = cli("diff", *arguments.split())
    assert (result.status, result.out) == (2, "") and message in result.err


def test_plot(cli):
    pytest.importorskip("matplotlib")
    assert cli("diff", "host.txt", "board.txt", "--plot", "diff.png").status == 1
    assert Path("diff.png").read_bytes().startswith(b"\x89PNG")


def test_a_warm_run_reads_a_pipe_and_imports_no_numba(cli):
    cli("diff", "host.txt", "board.txt")
    command = [sys.executable, "-X", "importtime", "-m", "quantkit", "diff", "host.txt", "-"]
    result = subprocess.run(command, input="4 -6 89 0", capture_output=True, text=True)
    assert result.stdout.startswith("2 of 4 differ") and "numba" not in result.stderr


def write_layers(layers):
    for folder in "host", "board":
        Path(folder).mkdir()
    for expected, actual, change in layers:
        if expected:
            np.save(Path("host", expected), CODES)
        if actual:
            (CODES + np.uint8(change)).tofile(Path("board", actual))


def test_folders(cli, diff):
    names = [("l10", 9), ("l2", 1), ("l3[red]\x1b", 4), ("l1", 0)]
    write_layers([(f"{name}.npy", f"{name}.bin", change) for name, change in names] + [("lone.npy", "", 0)])
    arguments = "host", "board", "--dtype", "uint8", "--tolerance", "1"
    report = diff(*arguments, status=1)
    assert [(row["name"], row["max_code_error"]) for row in report["layers"]] == sorted(
        names, key=lambda n: n[1]
    )
    assert report["first_beyond_tolerance"] == "l3[red]\x1b"
    assert report["unpaired"] == {"expected": ["lone.npy"], "actual": []}
    out = cli("diff", *arguments).out
    (marked,) = (line for line in out.splitlines() if "first beyond" in line)
    assert marked.startswith("l3[red]\\x1b ") and "zero-point" in marked and "\x1b" not in out
    assert "only in expected: lone.npy" in out
    diff("host", "board", "--dtype", "uint8", "--tolerance", "9", status=0)


def test_layers_with_another_extension_are_not_passed_over_in_silence(cli):
    for folder, last in ("host", "1"), ("board", "2"):
        Path(folder).mkdir()
        Path(folder, "a.txt").write_text("1")
        Path(folder, "b.out").write_text(last)
    assert "left out b.out" in cli("diff", "host", "board").err
    assert cli("diff", "host", "board", "--in-format", "text").status == 1


def test_a_bad_layer_does_not_stop_the_rest(diff):
    write_layers([("a.npy", "a.bin", 0), ("b.npy", "b.bin", 0)])
    Path("board/a.bin").write_bytes(b"\0")
    first, second = diff("host", "board", "--dtype", "uint8", status=2)["layers"]
    assert "lengths differ" in first["error"] and second["passed"]


def test_a_mapping_and_a_trace_name_the_node(cli):
    dump = "ADD_uid_8_t_5_s_3_5_6_1.dat"
    write_layers([("sum.npy", dump, 2)])
    assert "--map" in cli("diff", "host", "board", "--dtype", "uint8").err
    Path("map.txt").write_text(f"sum.npy {dump}\n")
    node = {"tflite_node_id": {"builtin_code": 0, "inputs": [1, 2], "outputs": [3]}, "tim_vx_uid": [7, 8]}
    Path("trace.json").write_text(json.dumps([node]))
    result = cli("diff", "host", "board", "--dtype", "uint8", "--map", "map.txt", "--trace", "trace.json")
    assert result.status == 1 and "ADD (outputs [3])" in result.out


def test_each_layer_takes_its_own_encoding_from_the_model(diff, shared):
    path = shared / "networks/mobilenet_v1/mobilenet_v1_0.5_128_quant.tflite"
    model = qk.read_model(path)
    by_trace, by_name = model.operators[27].outputs[0], model.operators[28].outputs[0]
    write_layers([])
    for tensor, name in (by_trace, "POOL_uid_40_t_1_s_9"), (by_name, by_name.name.replace("/", "_")):
        codes = np.random.default_rng(0).integers(256, size=tensor.shape, dtype=np.uint8)
        np.save(f"host/{name}.npy", qk.dequantize(codes, tensor.encoding))
        codes.tofile(f"board/{name}.bin")
    qk.layout.write_node_trace(
        "trace.json", [qk.layout.TraceNode(1, [], [model.tensors.index(by_trace)], [40])]
    )
    rows = diff("host", "board", "--like", path, "--trace", "trace.json", status=0)["layers"]
    assert [row["tensor"] for row in rows] == [by_trace.name, by_name.name]
    assert (rows[0]["node"]["operator"], rows[0]["node"]["index"]) == ("AVERAGE_POOL_2D", 27)


def test_a_missing_layer_is_a_warning_that_strict_fails(cli, diff):
    write_layers([("a.npy", "a.bin", 0), ("b.npy", "", 0)])
    arguments = "host", "board", "--dtype", "uint8"
    assert "warning: 1 layer is missing from actual" in cli("diff", *arguments).err
    assert diff(*arguments, status=0)["passed"] and not diff(*arguments, "--strict", status=1)["passed"]


@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("L{operator:02}", "operator index"),
        ("out_{operator}", "operator index"),
        ("layer{number}", "counted from 1"),
        ("tensor_{tensor}", "tensor index"),
        ("{name}", "tensor name"),
    ],
)
def test_the_model_pairs_layers_and_gives_each_its_encoding(diff, name, how):
    Path("model.tflite").write_bytes(small_network())
    interpreter = qk.Interpreter("model.tflite")
    write_layers([])
    for layer in interpreter.trace(random_codes(np.random.default_rng(0), (1, 8, 8, 3), "int8"), raw=True):
        tensor, codes = interpreter.graph.nodes[layer.index].output, layer.outputs[0]
        np.save(f"host/{layer.index:03}_{layer.operator}.npy", qk.dequantize(codes, tensor.encoding))
        fields = {
            "operator": layer.index,
            "number": layer.index + 1,
            "tensor": tensor.id,
            "name": tensor.name,
        }
        (codes // (1 + (layer.index == 3))).tofile(f"board/{name.format(**fields)}.bin")
    report = diff("host", "board", "--like", "model.tflite", status=1)
    assert [row["passed"] for row in report["layers"]] == [True, True, True, False, True]
    assert how in report["paired"] and not report["warnings"]


def test_unknown_layers_do_not_get_the_outputs_encoding(cli, diff):
    Path("model.tflite").write_bytes(small_network())
    write_layers([("stem.npy", "stem.bin", 0)])
    np.save("host/stem.npy", X)
    result = cli("diff", "host", "board", "--like", "model.tflite")
    assert result.status == 2 and "has no tensor for stem" in result.err
    for name in "stem", "img7":  # the model's output, for two inputs
        np.save(f"host/{name}.npy", [0.0, 0.5, 1.0, -1.0])
        np.int8([3, 13, 23, -17]).tofile(f"board/{name}.bin")
    diff("host", "board", "--like", "model.tflite", status=0)
