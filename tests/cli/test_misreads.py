"""Files that could be read wrongly without a word: shapes, float16, rounding and 32-bit codes."""

import json
from pathlib import Path

import numpy as np
import pytest

import quantkit as qk
from quantkit import files
from quantkit.files.options import ReadOptions
from quantkit.models import TensorInfo
from quantkit.models.element_files import load_elements, write_elements
from tests.command_lines import write_numbers

NHWC, NCHW = (1, 32, 24, 3), (1, 3, 32, 24)


@pytest.fixture
def model(shell):
    """An ONNX model whose input and output are uint8 images, with scale 0.5."""
    onnx = pytest.importorskip("onnx")
    text = """<ir_version: 8, opset_import: ["" : 13]>
    net (uint8[1,32,24,3] x) => (uint8[1,32,24,3] y) <float s = {0.5}, uint8 z = {0}> {
        real = DequantizeLinear(x, s, z)
        y = QuantizeLinear(real, s, z)
    }"""
    onnx.save(onnx.parser.parse_model(text), "m.onnx")
    return qk.read_model("m.onnx")


def save_in_shape(name, shape):
    name = name.format(forwards="_".join(map(str, shape)), backwards="_".join(map(str, shape[::-1])))
    values = np.ones(shape, np.uint8)
    np.savez(name, values) if name.endswith(".npz") else qk.save(name, values)
    return name


@pytest.mark.parametrize(
    "name", ["a.npy", "a.npz", "a.h", "iter_0_input_0_out0_{forwards}.qtensor", "output0_{backwards}.txt"]
)
def test_a_shape_that_contradicts_the_models_is_noticed_by_every_command(shell, model, name):
    wrong, commands = save_in_shape(name, NCHW), ("convert {} --like m.onnx", "dump {} --like m.onnx")
    for command in commands:
        assert "contradicts the model's (1, 32, 24, 3)" in shell.run(command.format(wrong)).err
    assert "--layout nchw:nhwc" in shell.run(commands[0].format(wrong)).err
    assert "contradicts" not in shell.run(commands[0].format(wrong) + " --layout nchw:nhwc").err
    with pytest.raises(ValueError, match=r'contradicts.*layout="nchw:nhwc"'):
        load_elements(model.inputs[0], wrong, "vnn", ReadOptions())

    for shape in NHWC, NHWC[1:], (768, 3), (2304,):
        assert "contradicts" not in shell.run(commands[1].format(save_in_shape(name, shape))).err
    assert "contradicts" in shell.run(commands[1].format(save_in_shape(name, (3, 768)))).err


HALVES = np.array([np.nan, -np.inf, 2**-24, 0.5], np.float16)


def test_numpys_float16_is_ieees(shell):
    np.save("a.npy", HALVES)
    for command in "dump a.npy -o b.npy", "convert a.npy --to float32 -o b.npy":
        assert "IEEE" not in shell.run(command).err
        assert np.array_equal(np.load("b.npy"), HALVES, equal_nan=True)
    report = json.loads(shell.run("dump a.npy --stats --top 1 --json").out)
    assert (report["nan"], report["infinite"], report["top"][0]["index"]) == (1, 1, 3)
    assert shell.numbers("convert a.npy --to int8 --scale 0.5") == [0, -128, 0, 1]
    assert "IEEE" in shell.run("dump a.npy --runtime vnn").err


@pytest.mark.parametrize(
    "command",
    [
        "dump a.bin --dtype float16",
        "dump a.bin --dtype float16 --stats",
        "convert a.txt --to float16 -o b.bin",
    ],
)
def test_the_default_float16_says_where_it_is_not_ieees(shell, command):
    values = np.full(1_100_000 if "dump" in command else 9, 0.5, np.float16)
    command += " -o out.npy" * ("dump" in command)
    for last, warns in (0.25, False), (2**-24, True):
        values[-1] = last
        values.tofile("a.bin")
        write_numbers("a.txt", values[-9:])
        assert ("1 float16 value was" in shell.run(command).err) == warns
    assert not shell.run(f"{command} --runtime vnn").err


def test_a_networks_float16_files_say_so_too(shell):
    info = TensorInfo("x", (2,), "float16")
    np.save("a.npy", np.array([2**-24, 0.5]))
    with pytest.warns(qk.QuantkitWarning, match="1 float16 value was written"):
        assert load_elements(info, "a.npy", "vnn", ReadOptions(), is_default=True).tolist() == [0, 0.5]
    with pytest.warns(qk.QuantkitWarning, match="1 float16 value was read"):
        write_elements(info, HALVES[2:], "b.npy", "vnn", is_default=True)


def test_rounding_otherwise_than_the_models_runtime_is_pointed_out(shell, model):
    values = np.ones(NHWC, np.float32)
    np.save("a.npy", values)
    assert not shell.run("convert a.npy --like m.onnx").err
    values.flat[:2] = 0.25, 1.25  # ties, which ONNX sends to even codes
    np.save("a.npy", values)
    warning = shell.run("convert a.npy --like m.onnx").err
    assert "2 codes were" in warning
    assert "--runtime onnx" in warning
    assert not shell.run("convert a.npy --like m.onnx --runtime vnn").err


def test_32_bit_codes_keep_every_digit(shell):
    np.save("a.npy", np.array([2**30, 2**30 + 1, -7], np.int32))
    assert shell.run("dump a.npy").out.split() == ["1073741824.000000", "1073741825.000000", "-7.000000"]
    assert shell.numbers("dump a.npy --float-format exact") == [2**30, 2**30 + 1, -7]
    report = shell.run("dump a.npy --top 1 --stats").out
    assert "1: 1073741825.000000" in report
    assert "-7 to 1073741825" in report
    write_numbers("a.txt", np.load("a.npy"))
    assert "--dtype int32" in shell.run("dump a.txt").err
    assert shell.numbers("dump a.txt --dtype int32")[1] == 2**30 + 1
    assert "rounded 1 of" in shell.run("dump a.npy -o b.npy").err


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ("uint8 --zero-point -200", r"Qualcomm.*--zero-point 200\.$"),
        ("uint8 --zero-point -23", r"--zero-point 23\. .*int8's.*--zero-point 105"),
        ("uint16 --zero-point -40000", r"--zero-point 40000"),
        ("int8 --zero-point 200", r"uint8's.*--zero-point 72"),
        ("uint8 --zero-point -3,-4 --axis 0", r"--zero-point 3,4.*--zero-point 125,124"),
    ],
)
def test_a_zero_point_of_another_convention(shell, options, advice):
    shell.refuses(f"dump a.bin --scale 0.1 --dtype {options}", advice)


@pytest.mark.parametrize("kind", ["uint8", "int32", "float32", "channels"])
def test_reports_over_many_blocks_are_numpys(shell, kind):
    dtype = "uint8" if kind == "channels" else kind
    codes = np.random.default_rng(2).uniform(0, 200, (700_000, 3)).astype(dtype)
    codes[-1, -1] = codes[400_000, 2] = 250
    codes.tofile("a.bin")
    scales, flags = 0.5, "--scale 0.5"
    if kind in ("float32", "channels"):
        scales, flags = ([0.5, 1, 2], "--scale 0.5,1,2 --axis 1") if kind == "channels" else (1, "")
    values = (codes * np.array(scales, float)).ravel()
    command = f"dump a.bin --dtype {dtype} --shape 700000,3 {flags} --stats --top 4 --json"
    report = json.loads(shell.run(command).out)

    assert [row["index"] for row in report["top"]] == np.argsort(-values, kind="stable")[:4].tolist()
    figures = [report[key] for key in ("minimum", "maximum", "mean", "standard_deviation", "zero")]
    assert figures == pytest.approx(
        [values.min(), values.max(), values.mean(), values.std(), (values == 0).sum()]
    )
    edges = [*(each["low"] for each in report["histogram"]), values.max()]
    assert [each["count"] for each in report["histogram"]] == np.histogram(values, edges)[0].tolist()


@pytest.mark.parametrize("shape", [(2, 3, 1_100_001), (2, 1500, 701)])
def test_channels_that_are_longer_than_a_block(shell, shape):
    codes = np.random.default_rng(3).integers(-128, 128, shape, np.int8)
    codes.tofile("a.bin")
    steps = np.arange(shape[1]) % 100
    scales, zero_points, sizes = (",".join(map(str, each)) for each in (steps + 1, steps, shape))
    flags = f"--scale {scales} --zero-point {zero_points} --axis 1 --shape {sizes}"
    report = json.loads(shell.run(f"dump a.bin --dtype int8 {flags} --stats --json -o b.npy").out)
    values = (codes - steps[:, None]) * (steps[:, None] + 1)
    assert np.array_equal(np.load("b.npy"), values)
    assert report["mean"] == pytest.approx(values.mean())


def test_padded_rows_and_channel_blocks(shell):
    np.array([[1, 2, 3, 99], [4, 5, 6, 99]], np.int8).tofile("a.bin")
    assert shell.numbers("convert a.bin --from int8 --to int8 --shape 2,3 --layout hw4:wh") == [
        1,
        4,
        2,
        5,
        3,
        6,
    ]
    shell.refuses("convert a.bin --from int8 --to int8 --layout hw4:hw", "without its padding; give --shape")
    write_numbers("a.txt", range(6))
    blocks = "convert a.txt --shape 3,2 --layout cw:c1wc2=2 --to int8 --scale 1 --zero-point 10"
    assert shell.numbers(blocks) == [10, 12, 11, 13, 14, 10, 15, 10]


def test_python_converts_files_and_never_shows_a_flag(shell, model):
    np.savez("in.npz", **{"../a": np.full(NCHW, 1.5), "b": np.full(NCHW, 2.0)})
    written = files.convert_files(["in.npz::../a", "in.npz::b"], "out/", like="m.onnx", layout="nchw:nhwc")
    assert written == [Path("out/in_.._a.bin"), Path("out/in_b.bin")]
    assert [set(path.read_bytes()) for path in written] == [{3}, {4}]
    files.convert_files(written[0], "back.npy", "float32", source=qk.Affine("uint8", 0.5))
    assert set(np.load("back.npy")) == {1.5}

    for arguments, keywords, message in [
        (("in.npz::b", "in.npz"), {"to": "int8", "out_format": "raw"}, "both an input.*output="),
        (("back.npy", "x.bin"), {"to": "int8"}, "cast=True"),
        ((written[0], "x.npy"), {"to": "float32"}, 'source="uint8"'),
        (("back.npy", "x.bin"), {"to": "int8", "columns": "1"}, "columns="),
        (("back.npy", "x.bin"), {}, "like="),
    ]:
        with pytest.raises(ValueError, match=message) as caught:
            files.convert_files(*arguments, **keywords)
        assert "--" not in str(caught.value)
