"""`convert`, `dump` and `calibrate` on small types and blocks."""

import json
import shlex
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import quantkit as qk
from quantkit import files
from quantkit.element_types import MX_FORMATS
from tests.command_lines import write_numbers

CODES = [1, -2, 7, 3, -8]
WEIGHTS = np.random.default_rng(0).normal(0, 0.05, (7, 71)).astype(np.float32)


def chosen_flags(result):
    return result.err.split(" chose ")[1].splitlines()[0]


def dequantized_by_onnx_runtime(packed, dtype, shape, scales, zero_points, **attributes):
    from tests.onnx_models import Net, onnx, session

    net = Net()
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    net.constants.append(onnx.helper.make_tensor("w", code, shape, packed, raw=True))
    output = net.op("DequantizeLinear", "w", scales, zero_points.astype(dtype), **attributes)
    return session(net.model(output)).run(None, {})[0]


def test_codes_are_packed_in_raw_c_and_hex_files(shell):
    write_numbers("a.txt", CODES)
    for name in "a.bin", "a.h", "a.hex", "a.npy", "a.qtensor":
        shell.run(f"convert a.txt --to int4 -o {name}")
        assert shell.numbers(f"dump {name} --dtype int4 --shape 5 --scale 2") == [2 * code for code in CODES]
    assert Path("a.bin").read_bytes() == b"\xe1\x37\x08"
    assert Path("a.hex").read_text().split() == ["e1", "37", "08"]
    assert "0xe1, 0x37, 0x08," in Path("a.h").read_text()
    assert np.load("a.npy").tolist() == CODES


def test_an_odd_count_needs_the_shape(shell):
    Path("a.bin").write_bytes(b"\xe1\x37\x08")
    assert "an odd count needs --shape" in shell.run("dump a.bin --dtype int4 --raw").err
    shell.refuses("dump a.bin --dtype int4 --raw --shape 7", "3 bytes, but .* packed into 4.*--shape")


def test_a_raw_file_with_a_code_in_each_byte_is_pointed_out(shell):
    np.int8(CODES * 2).tofile("a.bin")
    assert "look unpacked" in shell.run("dump a.bin --dtype int4 --raw").err
    shell.refuses("dump a.bin --dtype int4 --raw --shape 10", "read it as int8")


@pytest.mark.parametrize(
    "array",
    [
        "int8_t w[] = {1, -2, 7, 3, -8, 1, 1, 1};",
        "uint8_t w[4] = {0xe1, 0x37, 0x18, 0x11};",
        "int8_t w[] = {-31, 55, 24, 17};",
        "uint32_t w[] = {0x111837e1};",
    ],
)
@pytest.mark.parametrize("shape", ["", "--shape 2,4"])
def test_c_arrays_packed_or_not(shell, array, shape):
    Path("w.h").write_text(array)
    assert shell.numbers(f"dump w.h --dtype int4 --raw {shape}") == [*CODES, 1, 1, 1]


@pytest.mark.parametrize("words", [np.uint8([[0xE1, 0x37], [0x18, 0x11]]), np.int32([0x111837E1])])
def test_packed_words_in_an_array_need_the_shape(shell, words):
    np.save("w.npy", words)
    assert shell.numbers("dump w.npy --dtype int4 --raw --shape 2,4") == [*CODES, 1, 1, 1]
    shell.refuses("dump w.npy --dtype int4 --raw", "if these are packed codes, give the --shape")


@pytest.mark.parametrize("name", ["int4", "uint2", "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn"])
def test_what_numpy_and_onnx_save(shell, name):
    onnx = pytest.importorskip("onnx")
    codes = np.array([[1, 0, 3], [2, 3, 1], [0, 0, 1]]).astype(getattr(ml_dtypes, name))
    np.save("w.npy", codes)
    onnx.save_tensor(onnx.numpy_helper.from_array(codes), "w.pb")
    for loaded in qk.load("w.npy", name), qk.load("w.pb"):
        np.testing.assert_array_equal(loaded, codes, strict=True)
    assert shell.numbers("dump w.pb --scale 2") == [2, 0, 6, 4, 6, 2, 0, 0, 2]


def test_float8_weights_and_their_scales_in_safetensors(shell):
    torch, saving = pytest.importorskip("torch"), pytest.importorskip("safetensors.torch")
    codes, scales = (100 * torch.from_numpy(WEIGHTS)).to(torch.float8_e4m3fn), torch.rand(7, 1).bfloat16()
    saving.save_file({"w": codes, "s": scales}, "m.safetensors")
    shell.run("dump m.safetensors::w --scale m.safetensors::s --axis 0 -o real.npy")
    np.testing.assert_array_equal(np.load("real.npy"), (codes.float() * scales.float()).numpy())


def test_overflow_of_a_float8(shell):
    write_numbers("a.txt", [0.3, 1e6])
    assert shell.numbers("convert a.txt --to float8_e5m2") == [0.3125, 57344]
    assert shell.numbers("convert a.txt --to float8_e5m2 --no-saturate") == [0.3125, np.inf]
    assert shell.numbers("convert a.txt --to float8_e5m2 --runtime torch --saturate") == [0.3125, 57344]
    with pytest.warns(qk.QuantkitWarning, match="1 of 2 values overflowed"):
        files.convert_files("a.txt", "a.bin", qk.Affine("float8_e4m3fn", 2), saturate=False)
    assert Path("a.bin").read_bytes()[1] == 0x7F


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("to", ["int4", "uint4"])
def test_onnx_runtime_reads_the_blocks_that_one_command_makes(shell, to, axis):
    pytest.importorskip("safetensors.numpy").save_file({"w": WEIGHTS, "b": WEIGHTS[0]}, "m.safetensors")
    made = shell.run(
        f"convert m.safetensors::w --to {to} --block-size 4 --axis {axis} --calibrate mse -o w.bin"
    )
    parameters = np.load("w.scales.npy"), np.load("w.zero_points.npy")
    theirs = dequantized_by_onnx_runtime(
        Path("w.bin").read_bytes(),
        getattr(ml_dtypes, to),
        WEIGHTS.shape,
        *parameters,
        axis=axis,
        block_size=4,
    )
    assert abs(theirs - WEIGHTS).max() < 0.02
    shell.run(f"dump w.bin --dtype {to} --shape 7,71 {chosen_flags(made)} -o ours.npy")
    np.testing.assert_array_equal(np.load("ours.npy"), theirs)


@pytest.mark.parametrize("axis", [0, 1])
def test_blocks_across_the_chunks_of_a_large_file(shell, axis):
    x = np.random.default_rng(0).normal(size=(1101, 1001)).astype(np.float32)
    x.tofile("x.bin")
    scheme = f"--to int4 --block-size 32 --axis {axis} --calibrate minmax"
    flags = chosen_flags(shell.run(f"convert x.bin --from float32 --shape 1101,1001 {scheme} -o q.bin"))
    encoding = qk.calibrate(x, "int4", method="minmax", block_size=32, axis=axis)
    codes = qk.quantize(x, encoding)
    assert Path("q.bin").read_bytes() == qk.pack(codes).tobytes()
    shell.run(f"convert q.bin --from int4 --shape 1101,1001 {flags} --to float32 -o back.npy")
    assert np.array_equal(np.load("back.npy"), qk.dequantize(codes, encoding))


def test_blocks_run_along_an_axis_of_the_transposed_result(shell):
    np.save("w.npy", WEIGHTS)
    shell.run("convert w.npy --layout io:oi --to int4 --block-size 4 --calibrate minmax -o q.npy")
    encoding = qk.calibrate(WEIGHTS.T, "int4", method="minmax", block_size=4)
    assert np.load("q.npy").tolist() == qk.quantize(WEIGHTS.T, encoding).tolist()


@pytest.mark.parametrize("name", MX_FORMATS)
@pytest.mark.parametrize("scales", ["s.npy", "s.bin", "s.txt"])
def test_mx_formats(shell, name, scales):
    np.save("w.npy", WEIGHTS)
    shell.run(f"convert w.npy --to {name} -o w.bin --save-scales {scales}")
    scale_type = "--scale-dtype float32" * (name == "mxint8")
    shell.run(f"dump w.bin --dtype {name} --scale {scales} {scale_type} --shape 7,71 -o back.npy")
    encoding = qk.calibrate(WEIGHTS, name)
    assert np.array_equal(
        np.load("back.npy"), qk.dequantize(qk.quantize(WEIGHTS, encoding, runtime="onnx"), encoding)
    )


@pytest.mark.parametrize(
    "scheme",
    [
        "--to int4 --block-size 16 --compare --save-scales s.npy --save-zero-points z.bin",
        "--to uint4 --block-size 16 --axis 0 --scale-dtype bfloat16 --save-scales s.bin",
        "--to mxfp4_e2m1 --save-scales s.hex",
        "--to int4 --axis 0 --symmetric --save-scales s.txt",
        "--to int2",
        "--to float8_e4m3fn --compare",
        "--to float4_e2m1fn --axis 0",
    ],
)
def test_calibrates_flags_give_the_quality_that_it_reports(shell, scheme):
    np.save("w.npy", WEIGHTS)
    report = json.loads(shell.run(f"calibrate w.npy {scheme} --json").out)
    shell.run(f"convert w.npy {report['flags']} -o w.bin")
    shell.run(f"dump w.bin --shape 7,71 --dtype {shlex.join(shlex.split(report['flags'])[1:])} -o back.npy")
    assert np.mean((np.load("back.npy") - WEIGHTS) ** 2) == pytest.approx(report["mse"], rel=1e-4)
    assert all(report["mse"] <= other["mse"] for other in report.get("methods", ()))


def test_mxint8_with_the_formats_own_scales(shell):
    np.int8([64, -32]).tofile("w.bin")
    np.uint8([129]).tofile("s.bin")
    assert shell.numbers("dump w.bin --dtype mxint8 --scale s.bin --scale-dtype float8_e8m0fnu") == [4, -2]


def test_the_scale_of_a_float8():
    assert qk.calibrate([-896, 3], "float8_e4m3fn", method="minmax") == qk.Affine("float8_e4m3fn", 2)
    x = np.random.default_rng(0).normal(size=300_000).astype(np.float32)  # enough to be binned

    def error(scale):
        return np.mean(
            ((x / scale).clip(-6, 6).astype(ml_dtypes.float4_e2m1fn).astype(float) * scale - x) ** 2
        )

    assert error(qk.calibrate(x, "float4_e2m1fn").scale) < 1.001 * min(map(error, np.geomspace(0.2, 1.5, 40)))


def test_a_narrow_range_that_clips_is_pointed_out():
    with pytest.warns(qk.QuantkitWarning, match="the code -8"):
        encoding = qk.calibrate(WEIGHTS, "int4", block_size=71, symmetric=True, narrow_range=True)
    assert qk.quantize(WEIGHTS, encoding).min() == -8


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("convert w.npy --to int4 --block-size 32 -o w.bin", "--scale FILE, or --calibrate"),
        ("convert w.npy --to int4 --block-size 32 --calibrate mse", "--save-scales FILE"),
        ("convert w.npy --to int4 --block-size 32 --calibrate entropy -o w.bin", "minmax, mse"),
        ("convert w.npy --to int4 --block-size 32 --calibrate mse -o w.bin --save-scales w.npy", "input"),
        ("convert w.npy --to int4 --block-size 32 --calibrate mse -o w.bin --save-scales w.bin", "two of"),
        (
            "convert w.npy --to int4 --block-size 32 --calibrate mse -o no/w.bin --save-scales s.npy",
            "no/w.bin",
        ),
        ("convert w.npy --to int4 --scale s.npy -o w.bin", "add --block-size"),
        ("convert w.npy --to int4 --scale s.npy --block-size 16 -o w.bin", r"scales of shape \(7, 5\)"),
        ("convert w.npy --to int4 --scale s.npy --block-size 32 -o s.npy", "input"),
        ("convert w.npy --to int4 --scale s.bin --block-size 32 -o w.bin", "--scale-dtype"),
        ("convert w.npy --to int8 --scale 1 --no-saturate", "8-bit floats"),
        ("calibrate w.npy s.npy --to int4 --block-size 32", "one file"),
        ("calibrate w.npy --to float8_e4m3fn --method entropy", "choose from minmax"),
        ("dump s.bin --dtype mxfp4_e2m1", "--scale FILE"),
        ("dump s.bin --dtype mxfp4_e2m1 --scale 3", "3 is no power of two"),
    ],
)
def test_refusals(shell, line, message):
    np.save("w.npy", WEIGHTS)
    for name in "s.npy", "s.bin":
        qk.save(name, np.ones((7, 3), np.float32))
    shell.refuses(line, message)
