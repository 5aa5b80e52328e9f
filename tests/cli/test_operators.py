import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.command_lines import write_numbers
from tests.golden_cases import assert_same_bits, golden_cases
from tests.nb_files import nb_file

HALVES = "--dtype int8 --a-scale 0.5 --b-scale 0.5 --scale 1"
WORKED = (
    "--dtype int8 --a-scale 0.5 --a-zero-point -3 --b-scale 0.25 --b-zero-point 5 --scale 1 --zero-point -10"
)


@pytest.fixture(autouse=True)
def files(shell):
    write_numbers("a.txt", [2, -2, 3, -3])
    np.int8([3, -3, 4, -4]).tofile("b.bin")
    write_numbers("pair.txt", [0, 20])
    np.save("unsigned.npy", np.uint8([1]))


def test_both_roundings(shell):
    assert shell.numbers(f"add a.txt b.bin {HALVES}") == [3, -3, 4, -4]
    assert shell.numbers(f"add a.txt b.bin {HALVES} --rounding single") == [3, -2, 4, -3]


def test_broadcasting_and_activation(shell):
    shell.run(f"sub a.txt pair.txt {HALVES} --a-shape 4 --b-shape 2,1 --activation relu_n1_to_1 -o y.npy")
    assert np.load("y.npy").tolist() == [[1, -1, 1, -1], [-1, -1, -1, -1]]


@pytest.mark.parametrize("operator", ["add", "sub", "mul"])
@pytest.mark.parametrize("runtime", ["tflite", "xnnpack"])
def test_golden(shell, operator, runtime):
    cases = [
        case for case in golden_cases("add", operator) if (case.runtime, case.dtype) == (runtime, "int8")
    ]
    case = cases[-1]
    np.save("a.npy", case.a)
    np.save("b.npy", case.b)
    names = [
        "a_scale",
        "a_zero_point",
        "b_scale",
        "b_zero_point",
        "scale",
        "zero_point",
        "activation",
        "runtime",
    ]
    names += ["rounding"] if runtime == "tflite" else []
    flags = " ".join(f"--{name.replace('_', '-')} {getattr(case, name)}" for name in names)
    shell.run(f"{operator} a.npy b.npy {flags} -o y.npy")
    assert_same_bits(np.load("y.npy"), case.y)


def test_parameters_as_a_table(shell):
    rows = [line.split() for line in shell.run(f"add {WORKED}").out.splitlines()]
    assert ["zero", "point", "-3", "5", "-10"] in rows
    assert ["offset", "3", "-5", "-10"] in rows
    assert ["multiplier", *[str(2**30)] * 3] in rows
    assert ["shift", "0", "-1", "-19"] in rows
    assert ["left", "shift", "20"] in rows


def test_parameters_as_json(shell):
    report = json.loads(shell.run(f"add {WORKED} --a-shape 2,3,4 --b-shape 4 --json").out)
    assert [report[key] for key in ("a_zero_point", "a_offset", "out_offset", "out_shift")] == [
        -3,
        3,
        -10,
        -19,
    ]
    assert list(report["xtensa_context"].values())[:4] == [[4, 3, 2, 1], [4, 1, 1, 1], [4, 3, 2, 1], -3]
    shell.run(f"add {WORKED} --runtime xnnpack -o add.json")
    report = json.loads(Path("add.json").read_text())
    assert [report[key] for key in ("a_multiplier", "b_multiplier", "right_shift")] == [2**20, 2**19, 21]


@pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")
def test_headers_compile_whatever_the_name(shell):
    shell.run(f"add {WORKED} --shape 2,3,4 --name '2nd */ add\n#error' -o add.h")
    shell.run(f"add {WORKED} -o add2.h")
    shell.run(f"add {HALVES} -o add3.h")
    Path("mul.h").write_text(shell.run("mul --a-scale 1e-5 --b-scale 1 --scale 1e-5 --header").out)
    Path("main.c").write_text("""
        #include <stdint.h>
        #include "add.h"
        #include "add2.h"
        #include "add3.h"
        #include "mul.h"
        const int32_t context[] = TENSOR_2ND_ADD_ERROR_XTENSA_CONTEXT;
        int main(void) {
            return !(context[0] == 4 && context[12] == -3 && context[20] == -19 && context[22] == 127
                && sizeof context == 23 * 4 && ADD2_B_SCALE == 0.25f && ADD3_B_SCALE == 0.5f
                && -TENSOR_2ND_ADD_ERROR_B_OFFSET == 5 && MUL_A_SCALE == 1e-5f && MUL_OUT_SHIFT == 1);
        }
    """)
    subprocess.run(["cc", "-std=c99", "-Wall", "-Werror", "-pedantic", "main.c", "-o", "main"], check=True)
    subprocess.run(["./main"], check=True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--a-scale 0.5 --b-scale 0.25 --scale 1e-9", r"1e-09 is too small.*0\.5 and 0\.25.*9\.5\d*e-07"),
        (f"a.txt pair.txt {HALVES}", r"a.txt and pair.txt: .*\(4,\).*\(2,\)"),
        (f"a.txt unsigned.npy {HALVES}", "uint8 elements, not int8"),
        (f"a.txt b.bin {HALVES} --activation gelu", "choose from none, relu"),
        (f"a.txt b.bin {HALVES} --runtime vnn", "choose from tflite, xnnpack"),
        (f"a.txt b.bin {HALVES} --runtime xnnpack --rounding single", "--rounding"),
        (f"a.txt b.bin {HALVES} --json", "no files"),
        (f"a.txt b.bin {HALVES} -o b.bin", "both an input and the output"),
        (f"a.txt {HALVES}", "two files"),
        (f"- - {HALVES}", "only one"),
        ("a.txt b.bin --a-scale 1 --b-scale 1 --scale 1", "--dtype"),
        ("--a-scale 1 --scale 1", "--b-scale"),
        ("--a-scale 0,5 --b-scale 1 --scale 1", "--a-scale takes one number"),
        ("--a-scale 1 --b-scale 1 --scale 1 --dtype int32", "choose from int8"),
        (f"{HALVES} --b-zero-point 128", "--b-zero-point: zero point 128"),
        (f"{HALVES} --shape 1,1,1,1,1", "rank 4"),
        (f"{HALVES} --a-shape 4", "both shapes"),
        (f"{HALVES} --shape 4 --runtime xnnpack", "Xtensa"),
        (f"{HALVES} --json --header", "contradict"),
        (f"{HALVES} -o y.bin", "A and B are missing"),
    ],
)
def test_refusals(shell, line, message):
    shell.refuses(f"add {line}", message)


def test_multiplier(shell):
    assert shell.run("multiplier 0.375").out.split() == ["multiplier", str(3 << 29), "shift", "-1"]
    assert json.loads(shell.run("multiplier 1/4 --json").out) == {
        "real": 0.25,
        "multiplier": 2**30,
        "shift": -1,
    }
    assert "too small" in shell.run("multiplier 1e-12").err
    assert "too large" in shell.run("multiplier 1e12").err
    shell.refuses("multiplier -0.5", "not negative")
    shell.refuses("multiplier 0,5", "one number")


def test_multipliers_golden(shell):
    for case in golden_cases("requantize", "quantize_multiplier"):
        reals = " ".join(map(repr, case.real[case.real >= 0].tolist()))
        report = json.loads(shell.run(f"multiplier {reals} --rounding {case.rounding} --json").out)
        assert [report["multiplier"], report["shift"]] == case.y[case.real >= 0].T.tolist()


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
def test_yolo_golden(shell, dtype):
    cases = golden_cases("yolo", "yolo")
    case = next(case for case in cases if (case.dtype, case.activation) == (dtype, "linear"))
    np.save("x.npy", case.x)
    encoding = f"--scale {case.scale} --zero-point {case.zero_point}" if dtype == "uint8" else ""
    layer = f"--classes {case.num_classes} --activation linear --a {case.a} --b {case.b}"
    shell.run(f"yolo x.npy --dtype {dtype} {layer} {encoding} -o y.npy")
    assert_same_bits(np.load("y.npy").view(case.y.dtype), case.y)


def test_yolo_like_a_channels_last_model(shell):
    head = {"name": "head", "shape": (1, 1, 2, 6), "dtype": "uint8", "scale": 0.25, "zero_point": 8}
    Path("model.nb").write_bytes(nb_file([head], [head]))
    Path("head.bin").write_bytes(bytes([8] * 12))
    line = "yolo head.bin --classes 1 --like model.nb"
    assert shell.numbers(f"{line} --axis -1") == [10, 10, 8, 8, 10, 10] * 2
    assert shell.numbers(f"{line} --axis -1 --real") == [0.5, 0.5, 0, 0, 0.5, 0.5] * 2
    assert "check the axis" in shell.run(line).err


def test_yolo_warns_of_a_flat_file(shell):
    assert "--shape" in shell.run("yolo a.txt --classes 1").err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a.txt --classes -5", "number of classes"),
        ("a.txt --classes 1 --activation gelu", "choose from logistic"),
        ("a.txt --classes 1 --a 2", "--a is not a parameter of logistic"),
        ("a.txt --classes 1 --runtime tflite", "acl"),
        ("a.txt --classes 1 --axis 1", "axis 1"),
        ("b.bin --classes 1 --dtype int8", "--scale"),
    ],
)
def test_yolo_refusals(shell, line, message):
    shell.refuses(f"yolo {line}", message)


def test_multiplier_takes_a_product(shell):
    assert shell.run("multiplier '0.5 * 0.25/0.75'").out.split() == [
        "multiplier",
        "1431655765",
        "shift",
        "-2",
    ]
    shell.refuses("multiplier 2**3", "takes one number")
