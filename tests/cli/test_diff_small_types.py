"""`diff` on packed codes, small floats and blocks."""

import json
import shlex

import ml_dtypes
import numpy as np
import pytest

import quantkit as qk
from quantkit.element_types import MX_FORMATS

WEIGHTS = np.random.default_rng(0).normal(0, 0.05, (9, 71)).astype(np.float32)


@pytest.fixture
def diff(shell, cli):
    def run(line):
        result = cli("diff", *shlex.split(line), "--json")
        assert result.status in (0, 1), result.err
        return json.loads(result.out)

    np.save("w.npy", WEIGHTS)
    return run


def kinds(report):
    return [cause["kind"] for cause in report["causes"]]


def swap_nibbles(source, target):
    data = np.fromfile(source, np.uint8)
    (data << 4 | data >> 4).tofile(target)


@pytest.mark.parametrize("to", ["int4", "uint4", "int8", "float8_e4m3fn", "mxfp4_e2m1", "mxfp6_e2m3"])
@pytest.mark.parametrize("axis", [0, 1])
def test_blocks_agree_with_the_values_that_they_came_from(shell, diff, to, axis):
    said = shell.run(f"convert w.npy --to {to} --block-size 8 --axis {axis} --calibrate mse -o w.bin").err
    flags = f"--dtype {to} --shape 9,71 {said.split(' chose ')[1].splitlines()[0]}"
    assert diff(f"w.npy w.bin {flags}")["passed"]
    codes = qk.load("w.bin", MX_FORMATS[to].element.name if to in MX_FORMATS else to, shape=(9, 71))
    codes.view(np.uint8)[3, 40] ^= 2
    qk.save("w.bin", codes)
    report = diff(f"w.npy w.bin {flags}")
    assert (report["differing"], report["worst"]["coordinates"], kinds(report)) == (1, [3, 40], [])


@pytest.mark.parametrize("to", ["int4", "uint4", "float4_e2m1fn"])
@pytest.mark.parametrize("host", ["w.npy", "w.bin"])
def test_swapped_nibbles_are_named(shell, diff, to, host):
    flags = f"--scale 0.02 --zero-point {8 * (to == 'uint4')} --shape 9,71"
    shell.run(f"convert w.npy --to {to} {flags} -o w.bin")
    swap_nibbles("w.bin", "board.bin")
    report = diff(f"{host} board.bin --dtype {to} {flags}")
    assert kinds(report) == ["nibble-order"]
    assert report["causes"][0]["remaining"] == 0
    assert kinds(diff("w.bin board.bin --dtype uint8")) == ["nibble-order"]


def test_swapped_nibbles_are_named_in_blocks(shell, diff):
    shell.run("convert w.npy --to int4 --block-size 32 --calibrate mse --symmetric -o w.bin")
    swap_nibbles("w.bin", "board.bin")
    flags = "--dtype int4 --scale w.scales.npy --block-size 32 --shape 9,71"
    assert kinds(diff(f"w.npy board.bin {flags}")) == ["nibble-order"]


def test_other_faults_of_small_codes():
    rng = np.random.default_rng(1)
    codes = rng.integers(-8, 8, 512)
    int4, pairs = codes.astype(ml_dtypes.int4), (codes // 4).astype(ml_dtypes.int2)
    assert qk.compare(pairs, pairs.reshape(-1, 4)[:, ::-1].ravel()).causes[0].parameters == {"bits": 2}
    assert qk.compare(int4, (codes ^ -8).astype(ml_dtypes.int4)).causes[0].kind == "signedness"
    assert qk.compare(int4, int4.view(ml_dtypes.uint4)).causes[0].kind == "signedness"
    assert qk.compare(int4, rng.permutation(int4)).causes == ()
    blocks = qk.Affine("int4", [1, 2], [0, 1], axis=0, block_size=256)
    assert "limit" in qk.compare(int4, np.full(512, 7), blocks).verdict.detail


def test_an_odd_count_needs_the_shape(shell):
    np.save("w.npy", WEIGHTS)
    shell.run("convert w.npy --to int4 --scale 0.02 -o w.bin")
    shell.refuses("diff w.npy w.bin --dtype int4 --scale 0.02", "last byte .* --shape")


def test_small_floats_are_compared_by_value():
    e4m3 = qk.Affine("float8_e4m3fn", 0.5)
    codes = np.array([2, 4, 448], ml_dtypes.float8_e4m3fn)
    assert qk.compare([1.01, 2.0, 224.0], codes, e4m3).passed
    assert qk.compare(codes.view(np.uint8), codes, e4m3).passed
    assert qk.compare([1.0, 2.5, 224.0], codes, e4m3).max_error == 0.5
    assert not qk.compare([1.0, 300.0], [1.0, 400.0], e4m3).passed


def test_int8_codes_are_not_compared_with_int4_codes(cli, tmp_path):
    np.save(tmp_path / "wide.npy", np.int8([-80, 3]))
    (tmp_path / "narrow.bin").write_bytes(b"\x1b")
    result = cli(
        "diff", tmp_path / "wide.npy", tmp_path / "narrow.bin", "--actual-dtype", "int4", "--shape", 2
    )
    assert (result.status, "int8 codes beyond int4" in result.err) == (2, True)
