import json
import subprocess
import sys

import numpy as np
import pytest

import quantkit as qk
from quantkit.calibration.calibrate import METHODS
from tests.calibration_data import sample, squared_error

X = sample("skewed", 6000).reshape(2, 1000, 3)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    X.tofile("x.bin")
    (tmp_path / "empty").mkdir()
    (tmp_path / "photo.png").touch()
    (tmp_path / "nan.txt").write_text("nan\nnan\n")
    (tmp_path / "few.txt").write_text("nan\n-1\n4.1\n")
    np.save("other.npy", X[..., :2])
    return tmp_path


def report(cli, *arguments):
    result = cli("calibrate", *arguments, "--json")
    assert result.status == 0, result.err
    return json.loads(result.out)


def test_the_report(cli):
    result = cli("calibrate", "few.txt", "--to", "uint8", "--method", "minmax")
    assert result.err == "warning: skipped 1 value that is NaN or infinite\n"
    lines = result.out.splitlines()
    assert lines[0] == "2 values in 1 file"
    assert lines[3].split()[:6] == ["minmax", "0.02", "50", "-1", "to", "4.1"]
    assert lines[-1] == "  --to uint8 --scale 0.02 --zero-point 50"


def test_json_measures_the_choice(cli):
    found = report(cli, "x.npy", "--to", "uint8", "--method", "percentile", "--percentile", 99)
    error = squared_error(X, found["scale"], found["zero_point"])
    codes = np.rint(X / found["scale"]) + found["zero_point"]
    assert found["scale"] == pytest.approx(np.ptp(np.percentile(X, [0.5, 99.5])) / 255)
    assert found["sqnr_db"] == pytest.approx(10 * np.log10(np.sum(X.astype(float) ** 2) / error))
    assert found["clipped"] == pytest.approx(np.mean((codes < 0) | (codes > 255)))
    assert (found["count"], found["skipped"], found["quantization"]) == (6000, 0, "affine")


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("--symmetric --narrow-range", {"symmetric": True, "narrow_range": True}),
        ("--power-of-two", {"fixed_point": True}),
        ("--axis -1", {"axis": -1}),
        ("--axis 0 --power-of-two", {"axis": 0, "fixed_point": True}),
    ],
)
def test_the_flags_paste_into_convert(cli, flags, options):
    pasted = cli("calibrate", "x.npy", "--to", "int8", *flags.split()).out.splitlines()[-1]
    assert cli("convert", "x.npy", *pasted.split(), "-o", "q.npy").status == 0
    np.testing.assert_array_equal(np.load("q.npy"), qk.quantize(X, qk.calibrate(X, "int8", **options)))


def test_compare_lists_every_method_and_warns_once(cli):
    found = report(cli, "x.npy", "--to", "int8", "--compare", "--method", "entropy", "--percentile", 99)
    assert tuple(each["method"] for each in found["methods"]) == METHODS
    assert max(found["methods"], key=lambda each: each["sqnr_db"])["method"] == "mse"
    assert found["scale"] == qk.calibrate(X, "int8", method="entropy").scale
    result = cli("calibrate", "few.txt", "--to", "int8", "--compare")
    assert result.err.count("warning") == 1
    assert all(f"\n{method} " in result.out for method in METHODS)


def test_a_folder_is_its_tensor_files_together(cli, folder):
    (folder / "samples/inner").mkdir(parents=True)
    np.save("samples/a.npy", X[0])
    qk.save("samples/b.txt", X[1])
    (folder / "samples/README.md").write_text("9e9")
    (folder / "samples/._a.npy").write_text("left by macOS")
    result = cli("calibrate", "samples", "--to", "uint8", "--json")
    assert json.loads(result.out) == report(cli, "x.npy", "--to", "uint8") | {"files": 2}
    assert "README.md and 1 more" in result.err
    assert "1 npy, 1 text" in result.err


def test_raw_files_and_codes(cli):
    raw = report(cli, "x.bin", "--from", "float32", "--shape", "2,1000,3", "--axis", 2, "--to", "uint8")
    assert raw == report(cli, "x.npy", "--axis", 2, "--to", "uint8")
    np.int16([-100, 410]).tofile("codes.bin")
    arguments = "codes.bin", "--from", "int16", "--to", "uint8", "--method", "minmax"
    assert report(cli, *arguments, "--from-scale", 0.01)["scale"] == pytest.approx(0.02)
    assert "taken as real values" in cli("calibrate", *arguments).err


def test_standard_input_and_a_warm_run_without_numba(cli):
    cli("calibrate", "few.txt", "--to", "uint8")
    command = [sys.executable, "-X", "importtime", "-m", "quantkit", "calibrate", "-", "--to", "uint8"]
    result = subprocess.run(command, input="5.1\n5.1\n", capture_output=True, text=True, check=True)
    assert result.stdout.endswith("--scale 0.02 --zero-point 0\n")
    assert " numba\n" not in result.stderr


@pytest.mark.parametrize(
    ("name", "flags", "start"), [("p.PNG", "", b"\x89PNG"), ("p.svg", "--axis 2 --compare", b"<?xml")]
)
def test_plot(cli, folder, name, flags, start):
    pytest.importorskip("matplotlib", reason="matplotlib is in the plots extra")
    assert cli("calibrate", "x.npy", "--to", "uint8", "--plot", name, *flags.split()).status == 0
    assert (folder / name).read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("x.npy --to float16", "choose from uint8"),
        ("x.npy --to int8 --method best", "choose from minmax"),
        ("x.npy --to int8 --percentile 99", "is for --method percentile"),
        ("x.npy --to int8 --method percentile --percentile 101", "from 50 to 100"),
        ("x.npy --to int8 --plot p.gif", "must end in"),
        ("x.npy --to int8 --plot absent/p.png", "no folder absent"),
        ("photo.png --to int8 --plot ./photo.png", "is one of the inputs"),
        ("x.npy --to int8 --axis 3", "x.npy: axis 3 does not exist"),
        ("x.npy other.npy --to int8 --axis 2", "other.npy: axis 2 has 2 channels"),
        ("x.bin --to int8", "--from"),
        ("few.txt --to int8 --axis 0", "needs --shape"),
        ("x.npy absent.npy --to int8", "absent.npy: No such file"),
        ("empty --to int8", "empty: there is no tensor file"),
        ("nan.txt --to int8", "nan.txt: every value is NaN"),
    ],
)
def test_refusals(cli, arguments, message):
    result = cli("calibrate", *arguments.split())
    assert (result.status, result.out) == (2, "")
    assert message in result.err
    assert result.err.count("\n") <= 2
