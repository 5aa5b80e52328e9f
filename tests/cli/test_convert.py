import json
import re
from pathlib import Path

import numpy as np
import pytest

import quantkit as qk
from quantkit.files import open_reader
from quantkit.models.element_files import read_elements
from tests.command_lines import write_numbers
from tests.example_models import typical_tflite
from tests.golden_cases import assert_same_bits, case_id, golden_cases
from tests.nb_files import nb_file

TIES = [0.25, 0.75, -0.25, -1.25]
AFFINE = "--scale 0.5 --zero-point 3"


@pytest.fixture(autouse=True)
def files(shell):
    write_numbers("ties.txt", TIES)
    write_numbers("codes.qtensor", [4, 5, 3, 1])
    Path("codes.bin").write_bytes(bytes([4, 5, 3, 1]))
    Path("out.bin").write_bytes(b"earlier")
    inputs = [
        {"name": "image", "shape": (1, 2, 1, 2), "dtype": "uint8", "scale": 0.5, "zero_point": 3},
        {"name": "half", "shape": (4,), "dtype": "float16"},
    ]
    outputs = [{"name": "scores", "shape": (4,), "dtype": "int8", "position": 2}]
    Path("model.nb").write_bytes(nb_file(inputs, outputs))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [("", [4, 5, 3, 1]), ("--runtime ovxlib", [3, 5, 3, 1]), ("--runtime tflite", [4, 5, 2, 0])],
)
def test_ties_follow_the_runtime(shell, flags, expected):
    result = shell.run(f"convert ties.txt --to uint8 {AFFINE} {flags} -o out.bin")
    assert (list(Path("out.bin").read_bytes()), result.out, result.err) == (expected, "", "")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("ties.txt --to int8 --fixed-point 2", [1, 3, -1, -5]),
        ("ties.txt --to int8 --scale 1/4 --zero-point -100", [-99, -97, -101, -105]),
        ("ties.txt --to float16", TIES),
        ("ties.txt --to int8 --cast", [0, 0, 0, -1]),
        (
            "ties.txt --to int8 --scale '[0.25, 0.125]' --zero-point -1,1 --axis -1 --shape 2x2",
            [0, 7, -2, -9],
        ),
        ("ties.txt --to int8 --scale 0.25 --zero-point 0,10 --axis 0 --shape 2,2", [1, 3, 9, 5]),
        (f"codes.bin --from uint8 {AFFINE} --to float32", [0.5, 1, 0, -1]),
        ("codes.bin --from uint8 --from-scale 0.5 --from-zero-point 3 --to float32", [0.5, 1, 0, -1]),
        ("codes.bin --from uint8 --from-fixed-point -1 --to int8", [8, 10, 6, 2]),
        ("codes.bin --from uint8 --to int8", [4, 5, 3, 1]),
        (f"codes.qtensor {AFFINE} --to float32", [0.5, 1, 0, -1]),
        ("codes.qtensor --to uint8", [4, 5, 3, 1]),
        ("ties.txt --like model.nb", [4, 5, 3, 1]),
        ("ties.txt --like model.nb --to uint8 --shape 4", [4, 5, 3, 1]),
        ("ties.txt --like model.nb --tensor half", TIES),
        ("ties.txt --like model.nb --tensor output:0", [1, 3, -1, -5]),
        ("codes.bin --like model.nb --tensor scores --to float32", [1, 1.25, 0.75, 0.25]),
        ("ties.txt --like model.nb --layout nhwc:nchw", [4, 3, 5, 1]),
    ],
)
def test_conversions(shell, line, expected):
    assert shell.numbers(f"convert {line}") == expected


def test_like_a_per_channel_tensor(shell):
    Path("model.tflite").write_bytes(typical_tflite())  # its weights have the scales 0.1, 0.2 and 0.3
    write_numbers("weights.txt", [0.6] * 9)
    assert (
        shell.numbers("convert weights.txt --like model.tflite --tensor weights")
        == [6] * 3 + [3] * 3 + [2] * 3
    )


@pytest.mark.parametrize("source", ["codes.qtensor", "codes.bin --from uint8"])
@pytest.mark.parametrize("target", [f"--to uint8 {AFFINE}", "--like model.nb"])
def test_codes_are_not_quantized_twice(shell, source, target):
    result = shell.run(f"convert {source} {target}")
    assert result.out.split() == ["4", "5", "3", "1"]
    assert "not quantized again" in result.err


def test_integers_of_another_type_are_real_values(shell):
    result = shell.run("convert codes.bin --from uint8 --to int8 --scale 0.5")
    assert result.out.split() == ["8", "10", "6", "2"]
    assert "--from-scale" in result.err
    np.save("list.npy", np.array([4, 5]))
    assert shell.numbers("convert list.npy --to int32 --scale 0.5") == [8, 10]


def test_whole_numbers_keep_every_digit(shell):
    values = [2**24 + 1, 2**32 - 1]
    write_numbers("big.txt", values)
    np.save("big.npy", np.array(values))
    np.save("real.npy", np.array(values, float))
    for name in "big.txt", "big.npy", "real.npy":
        assert shell.numbers(f"convert {name} --to uint32") == values
        shell.refuses(f"convert {name} --to int32", "4294967295.*\n.*--scale")
    assert shell.numbers("convert big.txt --from uint32 --to int32 --cast") == [2**24 + 1, 2**31 - 1]


def _first_of_each(cases, *keys):
    return list({tuple(getattr(case, key, None) for key in keys): case for case in cases}.values())


@pytest.mark.parametrize(
    "case",
    _first_of_each(
        [case for case in golden_cases("requantize", "requantize") if case.dtype == case.in_dtype == "int8"],
        "runtime",
        "rounding",
    ),
    ids=case_id,
)
def test_between_integers_is_the_runtimes_requantize(shell, case):
    np.save("q.npy", case.q)
    rounding = f"--rounding {case.rounding}" if case.runtime == "tflite" else ""
    shell.run(
        f"convert q.npy --from-scale {case.in_scale} --from-zero-point {case.in_zero_point} --to int8 "
        f"--scale {case.scale} --zero-point {case.zero_point} --runtime {case.runtime} {rounding} -o y.npy"
    )
    assert_same_bits(np.load("y.npy"), case.y)


def test_between_integers_goes_through_float32_by_default(shell):
    # 5 / 4 is 1 when rounded once, and 2 in TFLite, which rounds 5 / 2 and then 3 / 2.
    line = "convert codes.bin --from int8 --from-scale 1 --to int8 --scale 4"
    assert shell.numbers(line) == [1, 1, 1, 0]
    assert shell.numbers(f"{line} --runtime tflite") == [1, 2, 1, 1]


def test_losses_are_reported(shell):
    Path("wild.txt").write_text("1000\n-inf\nnan\n126\n")
    assert shell.run(f"convert wild.txt --to uint8 {AFFINE}").err == (
        "warning: wild.txt: 2 of 4 values saturated (the range is -1.5 to 126); 1 of 4 values was NaN\n"
    )


@pytest.mark.parametrize("axis", [0, 1, 2, 3])
@pytest.mark.parametrize("layout", ["abcd", "adbc"])
def test_channels_and_layout_wherever_a_chunk_ends(shell, monkeypatch, axis, layout):
    monkeypatch.setattr("quantkit.files.formats.raw.CHUNK_ELEMENTS", 7)
    codes = np.random.default_rng(0).integers(-9, 9, (2, 3, 4, 5))
    source_scales = 2.0 ** np.arange(4)  # along axis 2
    codes.astype(np.int16).tofile("in.bin")
    reals = (codes * source_scales[:, None]).transpose(["abcd".index(letter) for letter in layout])
    scales = 2.0 ** -np.arange(reals.shape[axis])
    shell.run(
        f"convert in.bin --from int16 --from-scale 1,2,4,8 --from-axis 2 --shape 2,3,4,5 "
        f"--layout abcd:{layout} --to int16 --scale {','.join(map(str, scales))} --axis {axis} -o out.npy"
    )
    expected = reals / scales.reshape(-1, *(1,) * (3 - axis))
    assert_same_bits(np.load("out.npy"), expected.astype(np.int16))


def test_a_dumps_name_gives_the_shape(shell):
    write_numbers("x_out0_2_3.tensor", range(6))
    shell.run("convert x_out0_2_3.tensor --to int8 --layout hw:wh --scale 1,0.5 --axis 1 -o out.npy")
    assert np.load("out.npy").tolist() == [[0, 6], [1, 8], [2, 10]]


def test_many_inputs_go_to_a_folder(shell):
    write_numbers("more.QNT.tensor", [7])
    shell.run(f"convert ties.txt more.QNT.tensor --to uint8 {AFFINE} -o new/folder")
    shell.run(f"convert ties.txt --to uint8 {AFFINE} -o new/folder --out-format csv")
    assert {path.name: path.read_bytes() for path in Path("new/folder").iterdir()} == {
        "ties.bin": bytes([4, 5, 3, 1]),
        "more.bin": bytes([7]),
        "ties.csv": b"4\n5\n3\n1\n",
    }


def test_calibration_covers_all_inputs_and_says_what_it_chose(shell):
    write_numbers("low.txt", [-1, 0])
    write_numbers("high.txt", [4.1])
    result = shell.run("convert low.txt high.txt --to uint8 --calibrate minmax -o new/")
    assert result.err == "note: minmax chose --scale 0.02 --zero-point 50\n"
    assert Path("new/low.bin").read_bytes() + Path("new/high.bin").read_bytes() == bytes([0, 50, 255])


def test_calibration_per_channel_of_the_new_layout(shell):
    np.save("w.npy", np.float32([[0, 0], [255, 510], [51, 51.2]]))
    result = shell.run("convert w.npy --to uint8 --calibrate minmax --layout hc:ch --axis 0")
    assert "--scale 1.0,2.0 --zero-point 0,0 --axis 0" in result.err
    assert result.out.split() == ["0", "255", "51", "0", "255", "26"]


def test_a_photo_becomes_the_models_input(shell):
    pillow = pytest.importorskip("PIL.Image")
    pillow.new("RGB", (5, 4), (0, 128, 255)).save("photo.png")
    line = "convert photo.png --to uint8 --scale 1/128 --zero-point 128 --shape 1,1,2,3 --layout nhwc:nchw"
    assert shell.numbers(f"{line} --mean 128 --std 128") == [0, 0, 128, 128, 255, 255]
    assert shell.numbers(f"{line} --bgr --mean 128,128,0 --std 128") == [255, 255, 128, 128, 128, 128]


@pytest.fixture
def photo():
    pytest.importorskip("PIL.Image").new("RGB", (5, 4), (0, 128, 255)).save("photo.png")
    image = {"name": "in", "shape": (1, 2, 5, 3), "dtype": "uint8", "scale": 1 / 128, "zero_point": 128}
    Path("photo.nb").write_bytes(nb_file([image], [{**image, "dtype": "int8", "zero_point": 0}]))


def test_a_model_takes_unscaled_pixels_as_run_does(shell, photo):
    result = shell.run("convert photo.png --like photo.nb -o in.bin")
    tensor = qk.read_model("photo.nb").inputs[0]
    with open_reader("photo.png", shape=tensor.shape) as reader, pytest.warns(qk.QuantkitWarning) as caught:
        fed = read_elements(tensor, reader, "vnn")
    assert list(Path("in.bin").read_bytes()) == [0, 128, 255] * 10 == fed.ravel().tolist()
    assert result.err == f"warning: {caught[0].message}\n"
    assert shell.numbers("convert photo.png --like photo.nb --std 255")[:3] == [128, 192, 255]
    assert shell.numbers("convert photo.png --to uint8 --scale 1/128 --zero-point 128")[:3] == [128, 255, 255]


@pytest.mark.parametrize(
    ("options", "hint"),
    [
        ("--to uint8 --scale 1/128 --zero-point 128", "--mean 128 --std 128 would map"),
        ("--like photo.nb --tensor output:0", "--mean 128 --std 128 would map"),
        ("--to uint8 --scale 1/255", "--mean 0 --std 255 would map"),
        ("--to int8 --scale 1", "0 to 255, which needs --zero-point -128"),
        ("--to uint8 --scale 1/128 --mean 127.5 --std 127.5", "-1 to 1, which needs --zero-point 128"),
        ("--to uint8 --scale 1/128 --mean 128 --std 64", "negative values need a --zero-point"),
        ("--like photo.nb --mean 128 --std 64", "--mean and --std give -2 to 1.984\n"),
        ("--like photo.nb --mean 0.485,0.456,0.406 --std 0.2", "mean 123.675,116.28,103.53 and std 51\n"),
        ("--to float32 --mean 0.5 --std 0.5", "mean 127.5 and std 127.5\n"),
    ],
)
def test_an_image_out_of_range_is_told_why(shell, photo, options, hint):
    assert hint in shell.run(f"convert photo.png {options}").err


def test_a_layout_that_the_models_image_cannot_have(shell, photo):
    line = "convert photo.png --like photo.nb --mean 128 --std 128 --layout"
    assert shell.numbers(f"{line} nchw:nhwc") == [0, 128, 255] * 10
    shell.refuses(f"{line} nhwc:nchw", r"\(1, 2, 5, 3\)\n.*Leave out --layout")


@pytest.mark.parametrize(
    ("line", "ending"),
    [
        ("dump 6.bin --top 2", "It fits --tensor input:0."),
        ("dump 6.txt", "It fits --tensor input:0."),
        ("yolo 10.bin --classes 1", "It fits --tensor output:1."),
        ("convert 10.bin --to float32", "It fits --tensor output:1."),
        ("convert 10.bin --from int16", "It fits --tensor output:1."),
        ("dump 6.bin --tensor output:0", "check both"),
        ("dump 5.bin", "check both"),
    ],
)
def test_a_file_of_another_tensor_is_told_which(shell, line, ending):
    def tensor(size, dtype):
        return {"name": f"t{size}", "shape": (size,), "dtype": dtype, "position": 2}

    Path("m.nb").write_bytes(nb_file([tensor(6, "int8")], [tensor(4, "int8"), tensor(5, "int16")]))
    write_numbers("6.txt", [0.5] * 6)
    for size in 5, 6, 10:
        Path(f"{size}.bin").write_bytes(bytes(size))
    shell.refuses(f"{line} --like m.nb", f"{ending}$")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        *[
            (f"ties.txt --to uint8 --scale {bad}", "scale must be")
            for bad in ("0", "-1", "nan", "inf", "1e-60")
        ],
        ("ties.txt --to uint8 --scale half", "--scale takes a number"),
        ("ties.txt --to uint8 --scale 1/0", "--scale takes a number"),
        ("ties.txt --to uint8 --scale 0,5", "decimal point"),
        ("ties.txt --to uint8 --scale 1 --zero-point 256", "zero point 256"),
        ("ties.txt --to uint8 --scale 1 --zero-point 1.5", "zero point 1.5"),
        ("ties.txt --to uint8 --zero-point 3", "needs --scale"),
        ("ties.txt --to int8 --fixed-point 31", "-30 to 30"),
        ("ties.txt --to int8 --fixed-point 1 --scale 1", "contradict"),
        ("ties.txt --to int8 --scale 1,2 --axis 0", "ties.txt: there are 2 scales"),
        ("ties.txt --to int8 --scale 1,2 --axis 1", "axis 1 does not exist"),
        ("ties.txt --to int3", "choose from uint8"),
        ("ties.txt --to int8 --scale 1 --runtime cuda", "choose from vnn"),
        ("ties.txt", "--to"),
        ("ties.txt --to uint8", "0.25.*\n.*--scale.*--cast"),
        ("ties.txt --to int32", "line 1.*\n.*--scale.*--cast"),
        ("codes.bin --from uint8 --from-scale 100 --to int8", "400.*\n.*--scale"),
        ("ties.txt --to float32 --scale 2", "real values.*--from"),
        ("ties.txt --to int8 --from-scale 2 --scale 1", "--from-scale has nothing.*--from"),
        ("ties.txt --to float32 --from float16 --scale 2", "integer codes"),
        ("ties.txt --to int8 --scale 1 --cast", "--cast"),
        ("ties.txt --to int8 --scale 1 --runtime tflite --rounding single", "--rounding"),
        ("ties.txt --to int8 --scale 1 --symmetric", "--calibrate"),
        ("ties.txt --to int8 --scale 1 --calibrate mse", "--scale gives parameters"),
        ("ties.txt --to int8 --calibrate best", "choose from minmax"),
        ("ties.txt --to int8 --calibrate mse --axis 0", "needs --shape"),
        ("ties.txt --to float16 --calibrate mse", "float16"),
        ("codes.qtensor --to int8 --calibrate mse", "holds codes"),
        ("codes.qtensor --from uint8 --to int8 --scale 1", "holds codes.*--from-scale"),
        ("ties.txt --to float32 --float-format fixed", "--float-format"),
        ("ties.txt --to float32 --name x", "--name"),
        ("ties.txt --to float32 --mean 1", "not an image"),
        ("ties.txt --to float32 --tensor x", "--like"),
        ("ties.txt --like model.nb --scale 1", "leave out --scale"),
        ("ties.txt --like model.nb --to int8", "is uint8, not int8"),
        ("ties.txt --like model.nb --tensor input:2", "model.nb: .*input:0 to input:1"),
        ("ties.txt --like model.nb --layout hw:wh", "model's shape"),
        ("ties.txt --like ties.txt", "not a model"),
        ("ties.txt --to float32 --shape 3", r"4 values.*\(3,\)"),
        ("ties.txt --to float32 --shape 99999,99999,99999 --layout abc:cba", "4 values"),
        ("ties.txt --to float32 --shape 99999999999,99999999999", "more than any file"),
        ("ties.txt --to float32 --shape 2,-2", "positive sizes"),
        ("ties.txt --to float32 --layout nhwc:nchw", "--shape"),
        ("ties.txt --to float32 --layout nhwc:nchh", "one letter an axis"),
        ("codes.bin --to float32", "codes.bin.*--from"),
        ("codes.bin --from int16 --shape 3 --to float32", "4 bytes.*6"),
        ("absent.txt --to float32", "absent.txt: No such file"),
        ("out.bin --from uint8 --to int16", "both an input and the output"),
        ("ties.txt codes.qtensor --to float32", "folder"),
    ],
)
def test_refusals_leave_earlier_output(shell, line, message):
    shell.refuses(f"convert {line} -o out.bin", message)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("ties.txt codes.qtensor --to float32", "folder"),
        ("ties.txt absent.txt --to float32 -o new", "absent.txt"),
        ("codes.bin codes.qtensor --from uint8 --to uint8 -o new", "both become"),
        ("ties.txt codes.bin --from float32 --to float16 -o .", "codes.bin is both"),
        ("ties.txt --to float32 -o absent/out.bin", "absent/out.bin: No such"),
        ("ties.txt --to float32 -o ''", "empty"),
        ("ties.txt --to float32 -o out.qtensor", "codes"),
        ("ties.txt --to float32 --shape 5", "4 values"),
    ],
)
def test_other_refusals(shell, line, message):
    shell.refuses(f"convert {line}", message)


def test_files_as_users_save_them(shell, shared):
    for case in json.loads((shared / "input-cases.json").read_text()):
        Path(case["file"]).write_bytes(case["text"].encode(case.get("encoding", "utf-8")))
        line = f"convert {case['file']} --to float32 {' '.join(case.get('args', []))}"
        if "error" in case:
            shell.refuses(line, re.compile(case["error"]))
        else:
            assert_same_bits(np.float32(shell.numbers(line)), np.float32(case["values"]))


def test_a_real_networks_input(shell, shared):
    folder = shared / "networks/mobilenet_v1"
    for model in folder.glob("mobilenet*"):
        shell.run(f"convert {folder}/cat.input_0.txt.gz --like {model} -o in.npy")
        info, codes = qk.read_model(model).inputs[0], np.load("in.npy")
        reals = np.loadtxt(folder / "cat.input_0.txt.gz").reshape(1, 128, 128, 3)
        assert np.abs((codes.astype(int) - info.zero_point) * info.scale - reals).max() < info.scale * 0.501
