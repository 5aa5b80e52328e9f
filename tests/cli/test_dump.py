import json
from pathlib import Path

import numpy as np
import pytest

from tests.command_lines import write_numbers
from tests.nb_files import nb_file

CODES = "codes.bin --dtype uint8 --scale 0.5 --zero-point 128"
PRINTED = "-64.000000\n0.500000\n63.500000\n0.500000\n"


@pytest.fixture(autouse=True)
def files(shell):
    Path("codes.bin").write_bytes(bytes([0, 129, 255, 129]))
    write_numbers("codes.txt", [0, 129, 255, 129])
    write_numbers("codes.qtensor", [0, 129, 255, 129])
    Path("reals.txt").write_text(PRINTED)
    np.save("reals.npy", np.float32([-64, 0.5, 63.5, 0.5]))
    np.save("codes.npy", np.uint8([0, 129, 255, 129]))
    np.float16([1, -2]).tofile("half.bin")
    output = {"name": "scores", "shape": (1, 4), "dtype": "uint8", "scale": 0.5, "zero_point": 128}
    Path("model.nb").write_bytes(nb_file([{"name": "x", "shape": (1,), "dtype": "float32"}], [output]))


@pytest.mark.parametrize(
    "line",
    [
        CODES,
        "codes.txt --dtype uint8 --scale 0.5 --zero-point 128",
        "codes.qtensor --scale 0.5 --zero-point 128",
        "codes.npy --scale 0.5 --zero-point 128",
        "reals.txt",
        *[
            f"{name} --like model.nb"
            for name in ("codes.bin", "codes.txt", "codes.npy", "reals.txt", "reals.npy")
        ],
    ],
)
def test_prints_as_the_boards_do(shell, line):
    assert shell.run(f"dump {line}").out == PRINTED


def test_says_how_it_read_text_for_a_model(shell):
    assert "as uint8 codes" in shell.run("dump codes.txt --like model.nb").err
    assert "as real values" in shell.run("dump reals.txt --like model.nb").err


def test_says_when_codes_have_no_scale(shell):
    result = shell.run("dump codes.npy")
    assert result.out.startswith("0.000000\n129.000000\n")
    assert "--scale" in result.err


def test_raw(shell):
    assert shell.run(f"dump {CODES} --raw").out == "0\n129\n255\n129\n"
    assert shell.run(f"dump {CODES} --raw --top 1").out == " --- Top1 ---\n  2: 255\n"
    assert shell.numbers("dump half.bin --dtype float16 --raw") == [0x3C00, 0xC000]
    assert shell.numbers("dump half.bin --dtype float16") == [1, -2]


def test_top_ranks_negative_values_and_ties(shell):
    result = shell.run(f"dump {CODES} --top 5 -o values.txt")
    assert result.out == " --- Top5 ---\n  2: 63.500000\n  1: 0.500000\n  3: 0.500000\n  0: -64.000000\n"
    assert Path("values.txt").read_text() == PRINTED


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16"])
def test_labels_stay_text(shell, codec):
    Path("labels.txt").write_text(
        "café\r\n\r\n[bold]x\x1b[2J\u202e\r\ncrème brûlée\r\n\r\n", codec, newline=""
    )
    result = shell.run(f"dump {CODES} --top 3 --labels labels.txt")
    assert result.out.splitlines()[1:] == [
        "  2: 63.500000 [bold]x\\x1b[2J\\u202e",
        "  1: 0.500000",
        "  3: 0.500000 crème brûlée",
    ]
    assert result.err == ""


def test_labels_that_are_one_short(shell):
    Path("labels.txt").write_text("a\nb\nc\n")
    result = shell.run(f"dump {CODES} --top 3 --labels labels.txt --json")
    assert "3 labels for 4 values" in result.err
    assert json.loads(result.out)["top"] == [
        {"index": 2, "value": 63.5, "label": "c"},
        {"index": 1, "value": 0.5, "label": "b"},
        {"index": 3, "value": 0.5, "label": None},
    ]


def test_stats(shell):
    text = shell.run(f"dump {CODES} --stats").out
    assert "range       -64 to 63.5\nmean        0.125\n" in text
    assert "1 (25.00%) at code 0, 1 (25.00%) at code 255" in text
    assert [line.count("#") for line in text.splitlines() if "#" in line] == [20, 40, 20]


def test_stats_as_strict_json(shell):
    Path("wild.txt").write_text("nan\ninf\n")
    report = json.loads(shell.run("dump wild.txt --stats --top 1 --json").out, parse_constant=pytest.fail)
    assert [report[key] for key in ("count", "nan", "infinite", "mean")] == [2, 1, 1, None]


def test_warns_when_six_decimals_lose_codes(shell):
    assert "six decimals" in shell.run("dump codes.bin --dtype int8 --fixed-point 20").err
    assert shell.run("dump codes.bin --dtype int8 --fixed-point 19").err == ""
    exact = shell.run("dump codes.bin --dtype int8 --fixed-point 20 --float-format exact")
    assert (np.float32(exact.out.split()) * 2**20).tolist() == [0, -127, -1, -127]
    assert exact.err == ""


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("codes.bin", "codes.bin.*--dtype"),
        ("codes.txt --scale 0.5", "--dtype"),
        ("reals.txt --raw", "no codes"),
        ("reals.txt --dtype uint8 --scale 1", "line 1"),
        ("codes.npy --dtype int8 --scale 1", "uint8 elements"),
        ("half.bin --dtype float16 --raw --top 1", "do not rank"),
        ("reals.txt --top 0", "--top"),
        ("reals.txt --labels codes.txt", "--top"),
        ("reals.txt --top 1 --labels absent.txt", "absent.txt"),
        ("reals.txt --json", "--stats"),
        ("reals.txt --top 1 --float-format exact", "-o"),
        ("reals.txt --top 1 -o -", "both"),
        ("reals.txt --float-format g", "exact, fixed"),
        ("reals.txt -o ./reals.txt", "both an input and the output"),
    ],
)
def test_refusals(shell, line, message):
    shell.refuses(f"dump {line}", message)


def test_a_real_networks_output(shell, shared):
    folder = shared / "networks/mobilenet_v1"
    board, like = folder / "bird.output_0.txt", f"--like {folder}/mobilenet_v1_0.5_128_quant.nb"
    shell.run(f"convert {board} {like} --tensor output:0 -o out.bin")
    assert shell.run(f"dump out.bin {like}").out == board.read_text()
    best = shell.run(f"dump out.bin {like} --top 1 --labels {folder}/labels.txt").out.splitlines()[1].split()
    assert (best[0], best[2]) == ("16:", "robin")
