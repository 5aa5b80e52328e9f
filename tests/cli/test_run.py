import json
from pathlib import Path

import numpy as np
import pytest

from quantkit.npu import utilization
from tests.nb_files import nb_file
from tests.openvx_networks import ADDS, REAL_A, REAL_B, add_network, edited, needs_driver, run_python

RUN = "run", "-m", "add.nb"
INPUTS = "-i", "a.txt", "-i", "b.txt"
SUM_TEXT = "".join(f"{value:f}\n" for value in (REAL_A + REAL_B).flat)
SUM_CODES = ((REAL_A + REAL_B) * 4 + 120).astype(np.uint8)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(utilization, "CLOCK_FILE", tmp_path / "clk")
    return tmp_path


@pytest.fixture
def add():
    Path("add.nb").write_bytes(add_network())
    np.savetxt("a.txt", REAL_A.ravel())
    np.savetxt("b.txt", REAL_B.ravel())


def test_a_missing_driver_and_a_cut_file_are_explained(cli, folder, monkeypatch):
    monkeypatch.setenv("QUANTKIT_CACHE_DIR", str(folder))
    monkeypatch.setattr("quantkit_openvx.driver._SYSTEM_FOLDERS", ())
    for name in "QUANTKIT_OPENVX", "LD_LIBRARY_PATH":
        monkeypatch.delenv(name, raising=False)
    tensor = {"name": "x", "shape": (2,), "dtype": "uint8"}
    network = nb_file([tensor], [tensor])
    for content, cause in (network, "quantkit driver install"), (network[:-10], "truncated"):
        Path("add.nb").write_bytes(content)
        result = cli(*RUN)
        assert result.status == 2 and cause in result.err


@needs_driver
@pytest.mark.usefixtures("add")
class TestGeneratedNetworks:
    @pytest.mark.parametrize("name", ADDS)
    def test_output_is_six_decimals_a_line(self, cli, folder, name):
        Path("add.nb").write_bytes(add_network(name))
        result = cli("run", "--nb_file", "add.nb", "--input_file=a.txt", "-i", "b.txt", "--loops", 2)
        assert (result.status, result.err) == (0, "")
        assert Path("output_0.txt").read_text() == SUM_TEXT
        assert sorted(path.name for path in folder.iterdir()) == ["a.txt", "add.nb", "b.txt", "output_0.txt"]
        assert all(
            word in result.out for word in ("Verify time", "mean", "median", "(emulated)", "Peak memory")
        )

    def test_codes_and_arrays_as_inputs_and_outputs(self, cli):
        (REAL_A * 2 + 128).astype(np.uint8).tofile("a.bin")
        np.savetxt("b.qtensor", REAL_B.ravel() * 4 + 100)
        assert (
            cli(*RUN, "-i", "a.bin", "-i", "b.qtensor", "--out-format", "bin", "--output-dir", "x/y").status
            == 0
        )
        assert Path("x/y/output_0.bin").read_bytes() == SUM_CODES.tobytes()
        np.save("a.npy", REAL_A.astype(float))
        np.save("b.npy", (REAL_B * 4 + 100).astype(np.uint8))
        cli(*RUN, "-i", "a.npy", "-i", "b.npy", "--out-format", "npy")
        np.testing.assert_array_equal(np.load("output_0.npy"), REAL_A + REAL_B, strict=True)
        cli(*RUN, *INPUTS, "--raw")
        assert Path("output_0.txt").read_text().split() == [str(code) for code in SUM_CODES.flat]

    def test_images(self, cli):
        pillow = pytest.importorskip("PIL.Image")
        Path("add.nb").write_bytes(add_network(shape=(1, 2, 4, 3)))
        pillow.fromarray((REAL_A * 2 + 128).astype(np.uint8).reshape(2, 4, 3)).save("a.png")
        for scaling in (), ("--mean", 128, "--std", 2):
            result = cli(*RUN, "-i", "a.png", "-i", "b.txt", *scaling)
            assert ("pixels are taken as the tensor's codes" in result.err) == (not scaling)
            assert Path("output_0.txt").read_text() == SUM_TEXT
            Path("output_0.txt").unlink()

    def test_zeros_and_seeded_random_inputs(self, cli):
        def output(*flags):
            assert cli(*RUN, *flags).status == 0
            return Path("output_0.txt").read_text()

        Path("add.nb").write_bytes(add_network("int8_negative_zero_point"))
        assert output() == "33.500000\n" * 24  # codes of 0 are 10 and 25, and their sum saturates
        assert output("--random") == output("--random", "--seed", 0) != output("--random", "--seed", 1)

    def test_top_and_labels(self, cli):
        Path("labels.txt").write_text("\n".join(f"class {index}" for index in range(24)))
        result = cli(*RUN, *INPUTS, "--top", 2, "--labels", "labels.txt")
        assert result.out.endswith(" 23: 4.500000 class 23\n 22: 4.250000 class 22\n")
        report = json.loads(cli(*RUN, *INPUTS, "--top", 1, "--raw", "--json").out)
        assert report["outputs"][0]["top"] == [{"index": 23, "value": 138}]

    def test_mac_utilization(self, cli):
        result = cli(*RUN, "-c", 3)
        assert result.status == 0 and "no clock" in result.out and "--clock" in result.err
        Path("clk").write_text("gpu0 mc clock: 800000000 HZ.\ngpu0 sh clock: 400000000 HZ.\n")
        for flags, capacity in ((), 768 * 800e6), (("--clock", "1e9", "--macs-per-cycle", 64), 64e9):
            report = json.loads(cli(*RUN, "--case_mmac", 3, "-l", 4, "--json", *flags).out)
            assert report["mac_utilization"] == pytest.approx(3e6 / (capacity * report["mean_ms"] / 1e3))
        assert (report["loops"], report["emulated"]) == (4, True)
        assert report["min_ms"] <= report["median_ms"] <= report["max_ms"]

    def test_per_channel_outputs_need_raw(self, cli):
        Path("add.nb").write_bytes(edited(add_network(), "output", scheme=3))
        result = cli(*RUN, *INPUTS)
        assert result.status == 2 and "per channel" in result.err and "--raw" in result.err
        assert cli(*RUN, *INPUTS, "--raw").status == 0
        assert np.loadtxt("output_0.txt").tolist() == SUM_CODES.ravel().tolist()

    def test_doubtful_inputs_get_warnings(self, cli):
        Path("a.txt").write_text("200\n" * 24)
        result = cli(*RUN, *INPUTS)
        assert "a.txt: 24 of 24 values saturated" in result.err and "if they are codes" in result.err

    @pytest.mark.parametrize(
        ("flags", "cause"),
        [
            (("-i", "a.txt"), "has 2 inputs, but 1 was given"),
            (("-i", "a.txt", "-i", "short.txt"), "short.txt: it holds 23 values"),
            (("-i", "long.txt", "-i", "b.txt"), "long.txt: it holds 25 values"),
            (("-i", "a.txt", "-i", "long.bin"), "long.bin: it has 96 bytes"),
            (("-i", "a.txt", "-i", "absent.txt"), "absent.txt: No such file"),
            ((*INPUTS, "--random"), "leave out -i"),
            ((*INPUTS, "--mean", 1), "not an image"),
            (("-l", 0), "--loops"),
            (("-c", "nan"), "--case_mmac"),
            (("--out-format", "png"), "can only be read"),
            (("--output-dir", "a.txt"), "a.txt"),
        ],
    )
    def test_refusals_are_short_and_keep_earlier_output(self, cli, flags, cause):
        Path("short.txt").write_text("1.0\n" * 23)
        Path("long.txt").write_text("1.0\n" * 25)
        REAL_A.tofile("long.bin")
        Path("output_0.txt").write_text("earlier")
        result = cli(*RUN, *flags)
        assert (result.status, result.out) == (2, "")
        assert cause in result.err and len(result.err.splitlines()) <= 2
        assert Path("output_0.txt").read_text() == "earlier"

    def test_vnn_debug_prints_parameters_and_a_warm_run_imports_nothing_heavy(self, cli, monkeypatch):
        cli(*RUN, *INPUTS)
        monkeypatch.setenv("VNN_DEBUG", "1")
        code = """
            import atexit
            from quantkit.cli import main
            atexit.register(lambda: print("numba" in sys.modules or "pydantic" in sys.modules))
            main()
        """
        result = run_python(code, *RUN, *INPUTS)
        assert result.stdout.endswith("\nFalse\n")
        assert [line.split(",")[0] for line in result.stderr.splitlines()] == [
            "input 0",
            "input 1",
            "output 0",
        ]


@needs_driver
class TestRecordedNetworks:
    @pytest.mark.parametrize(
        "name", ["uint8", "uint8_target15", "int8_negzp", "int8_dfp", "int16_affine", "int16_dfp", "float16"]
    )
    def test_adds_match_nbg_benchmark_where_it_is_right(self, cli, shared, name):
        case = shared / "networks" / f"add_{name}"
        assert (
            cli(
                "run", "-m", case / f"add_{name}.nb", "-i", case / "input_0.txt", "-i", case / "input_1.txt"
            ).status
            == 0
        )
        expected = next(filter(Path.exists, [case / "output_0.correct.txt", case / "output_0.txt"]))
        assert Path("output_0.txt").read_bytes() == expected.read_bytes()

    def test_mobilenet_sees_a_robin(self, cli, shared):
        case = shared / "networks/mobilenet_v1"
        model, bird = case / "mobilenet_v1_0.5_128_quant.nb", case / "bird.input_0.txt.gz"
        result = cli("run", "-m", model, "-i", bird, "--top", 1, "--labels", case / "labels.txt")
        assert result.out.endswith(" robin\n")
        assert Path("output_0.txt").read_bytes() == (case / "bird.output_0.txt").read_bytes()

    def test_blazeface_aborts_the_emulator(self, cli, shared, folder):
        result = cli("run", "-m", shared / "networks/blazeface/blazeface_128x128_quant.nb", "--random")
        assert result.status == 2 and len(result.err.splitlines()) == 3
        assert "the driver aborted" in result.err and "decompressKernel" in result.err
        assert "quant.tflite -i INPUT --runtime vivante:stm32mp2" in result.err
        assert not list(folder.iterdir())

    def test_the_nbg_benchmark_runtime_reproduces_its_zero_point_fault(self, cli, shared):
        case = shared / "networks/add_int8_negzp"
        inputs = "-i", case / "input_0.txt", "-i", case / "input_1.txt"
        cli("run", "-m", case / "add_int8_negzp.nb", *inputs, "--runtime", "nbg-benchmark")
        assert Path("output_0.txt").read_bytes() == (case / "output_0.txt").read_bytes()
