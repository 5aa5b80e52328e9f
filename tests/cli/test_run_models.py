"""`run`, `export`, `inspect --operators` and `add --like`, on models that the interpreter computes."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from quantkit.ops.columns import tflite as column
from quantkit.ops.table import approximate
from tests.command_lines import write_numbers
from tests.live_runtimes import every_tensor
from tests.nb_files import nb_file
from tests.tflite_models import Operator, Tensor, tflite_model

SHAPE = 1, 6, 5, 3
CODES = np.random.default_rng(0).integers(-128, 128, SHAPE, np.int8)
CONVOLVED, SUM, RESULT = 3, 4, 6  # tensors


def small_model(last="SUB", name="sum"):
    """A convolution, a residual add, and a constant minus that."""
    rng = np.random.default_rng(1)
    tensors = [
        Tensor("x", SHAPE, "int8", 1 / 255, -128),
        Tensor("w", (3, 3, 3, 3), "int8", [0.001, 0.002, 0.004], data=rng.integers(-127, 128, (3, 3, 3, 3))),
        Tensor("b", (3,), "int32", np.float32([0.001, 0.002, 0.004]) / 255, data=[100, -200, 300]),
        Tensor("convolved", SHAPE, "int8", 0.02, 5),
        Tensor(name, SHAPE, "int8", 0.03, -10),
        Tensor("constant", (3,), "int8", 0.01, 1, data=[-50, 0, 90]),
        Tensor("y", SHAPE, "int8", 0.04, 3),
    ]
    operators = [
        Operator("CONV_2D", [0, 1, 2], [3], options={"stride_w": 1, "stride_h": 1}),
        Operator("ADD", [0, 3], [4], options={"activation": "relu"}),
        Operator(last, [5, 4], [6]),
    ]
    return tflite_model(tensors, operators, [0], [6])


@pytest.fixture(autouse=True)
def files(shell):
    Path("net.tflite").write_bytes(small_model())
    Path("custom.tflite").write_bytes(small_model("ethos-u"))
    CODES.tofile("in.bin")


def live(kernels="tflite"):
    return every_tensor(small_model(), CODES, kernels=kernels)


@pytest.mark.parametrize("runtime", ["tflite", "xnnpack"])
def test_run_writes_outputs_and_layers(shell, runtime):
    line = f"run -m net.tflite -i in.bin --runtime {runtime} --layers golden --raw --top 1 -l 3 --json"
    report, expected = json.loads(shell.run(line).out), live(runtime)
    assert np.loadtxt("output_0.txt").tolist() == expected[RESULT].ravel().tolist()
    assert report["layers"] == ["golden/000_CONV_2D.npy", "golden/001_ADD.npy", "golden/002_SUB.npy"]
    for path, tensor in zip(report["layers"], (CONVOLVED, SUM, RESULT), strict=True):
        np.testing.assert_array_equal(np.load(path), expected[tensor], strict=True)
    assert (report["runtime"], report["loops"], report["unverified"]) == (runtime, 3, [])
    assert 0 < report["min_ms"] <= report["max_ms"]
    assert report["outputs"][0]["top"][0]["value"] == expected[RESULT].max()


def test_run_takes_an_image_and_gives_real_values(shell):
    image = pytest.importorskip("PIL.Image")
    image.fromarray((CODES[0].astype(int) + 128).astype(np.uint8)).save("in.png")
    assert "as tflite computes it" in shell.run("run -m net.tflite -i in.png --mean 0 --std 255").out
    real = (live()[RESULT].ravel() - 3.0) * 0.04
    np.testing.assert_allclose(np.loadtxt("output_0.txt"), real, atol=1e-6)


def test_run_names_what_is_not_verified(shell, monkeypatch):
    monkeypatch.setitem(column.CELLS, "SUB", approximate(column.CELLS["SUB"].function, "within a code"))
    result = shell.run("run -m net.tflite --random --json")
    assert json.loads(result.out)["unverified"] == ["SUB is approximate: within a code"]
    assert result.err.count("SUB is approximate") == 1


def test_layers_of_another_model_are_pointed_out(shell):
    np.save("007_MEAN.npy", 0)
    assert "007_MEAN.npy" in shell.run("run -m net.tflite -i in.bin --layers .").err


def test_inspect_lists_constants_even_if_the_model_cannot_run(shell):
    for model in "net", "custom":
        convolution, add, last = json.loads(shell.run(f"inspect {model}.tflite --operators --json").out)[
            "operators"
        ]
        constants = convolution["constants"]
        reals = np.multiply(constants["multiplier"], np.exp2(np.subtract(constants["shift"], 31)))
        np.testing.assert_allclose(reals, np.divide([0.001, 0.002, 0.004], 255 * 0.02), rtol=1e-6)
        assert (constants["input_offset"], constants["padding_w"], constants["bias_data"][1]) == (
            128,
            1,
            -200,
        )
        assert (add["attributes"]["activation"], add["constants"]["out_activation_min"]) == ("relu", -10)
        assert ("error" in last) == (model == "custom")
    assert re.search(r"1 ADD: .*\n(.+\n)* +left_shift +20", shell.run("inspect net.tflite --operators").out)


def test_export_holds_the_golden_layers(shell):
    shell.run("export net.tflite -i in.bin -o net.h")
    arrays = dict(re.findall(r"(\w+)\[\d+\] = \{(.*?)\}", Path("net.h").read_text(), re.DOTALL))
    expected = live()
    for name, values in [
        ("input_data", CODES),
        ("000_golden", expected[CONVOLVED]),
        ("002_golden", expected[RESULT]),
        ("002_input_1_data", [-50, 0, 90]),
    ]:
        assert list(map(int, arrays[f"net_{name}"].replace(",", " ").split())) == np.ravel(values).tolist()
    assert "golden" not in shell.run("export net.tflite").out


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a compiler")
@pytest.mark.parametrize("runtime", ["tflite", "xnnpack"])
def test_the_header_is_strict_c_and_cpp(shell, runtime):
    Path("net.tflite").write_bytes(small_model(name="*/ #error\n\\"))
    shell.run(f"export net.tflite --random --runtime {runtime} -o net.h --name '2 nets'")
    Path("main.c").write_text('#include "net.h"\n#include "net.h"\nint main(void) { return 0; }\n')
    for language, standard in ("c", "c99"), ("c++", "c++11"):
        strict = "-Wall", "-Wextra", "-pedantic", "-Werror", "-fsyntax-only"
        subprocess.run(["gcc", "-x", language, f"-std={standard}", *strict, "main.c"], check=True)


def test_like_takes_parameters_shapes_and_constants(shell):
    expected = live()
    expected[CONVOLVED].tofile("b.bin")
    shell.run("add in.bin b.bin --like net.tflite --operator 1 -o sum.npy")
    np.testing.assert_array_equal(np.load("sum.npy"), expected[SUM], strict=True)
    assert shell.numbers("sub sum.npy --like net.tflite") == expected[RESULT].ravel().tolist()
    report = json.loads(shell.run("add --like net.tflite --rounding single --json").out)
    assert (report["activation_min"], report["b_zero_point"], report["rounding"]) == (-10, 5, "single")


def test_activation_limits(shell):
    write_numbers("a.txt", [-100, 0, 100])
    line = "add a.txt a.txt --dtype int8 --a-scale 1 --b-scale 1 --scale 2"
    assert shell.numbers(f"{line} --activation-min -7 --activation-max 9") == [-7, 0, 9]
    assert shell.numbers(f"{line} --activation relu --activation-max 9") == [0, 0, 9]
    shell.refuses(f"{line} --activation-min 5 --activation-max 4", "must be from 5 to 127, not 4")
    assert json.loads(shell.run("add --like net.tflite --activation-max 0 --json").out)["activation_max"] == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run -m custom.tflite", "cannot run under tflite: ethos-u"),
        ("run -m net.tflite --runtime vnn", "only converts tensors"),
        ("run -m net.tflite -i in.bin -i in.bin", "has 1 input, but 2 were given"),
        ("run -m net.tflite -c 5", "needs a compiled network"),
        ("run -m net.nb --layers golden", "hides its layers"),
        ("export custom.tflite -o net.h", "ethos-u"),
        ("export net.nb -o net.h", "lists no operators"),
        ("export net.tflite -o net.tflite", "both an input and the output"),
        ("export net.tflite -o net.npy", "writes a C header"),
        ("export net.tflite -o twice.tflite", "writes a C header"),
        (
            "run -m net.tflite -i output_0.bin --out-format bin",
            "both an input and the output; give --output-dir",
        ),
        ("add --like net.tflite --runtime tflite:legacy:single --rounding double", "--rounding is for"),
        ("inspect net.tflite --runtime xnnpack", "--operators"),
        ("add --like net.tflite --operator 0", r"\(CONV_2D\) is no ADD; for --operator choose from 1$"),
        ("add --like twice.tflite", "has 2 ADD operators; for --operator choose from 1, 2"),
        ("mul --like net.tflite", "has no MUL"),
        ("add --like net.tflite --scale 1", "--scale comes from the model"),
        ("add --like net.tflite --dtype uint8", "takes int8, not uint8"),
        ("add in.bin --like net.tflite", "takes two files"),
        ("add --a-scale 1 --scale 1", "--b-scale"),
    ],
)
def test_refusals(shell, line, message):
    end = {"name": "x", "shape": (2,), "dtype": "uint8"}
    Path("net.nb").write_bytes(nb_file([end], [end]))
    Path("twice.tflite").write_bytes(small_model("ADD"))
    CODES.tofile("output_0.bin")
    shell.refuses(line, message)
