"""Boards have older and stricter drivers than the emulator. `old_driver.c` makes it one of those."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

import quantkit as qk
import quantkit_openvx as vx
from quantkit_openvx import _api, _network_file
from quantkit_openvx.driver import EMULATOR_LIBRARIES
from tests.nb_files import nb_file
from tests.openvx_networks import REAL_A, REAL_B, add_network, edited, needs_driver, run_python

pytestmark = needs_driver


def old_driver(folder, tensor_params_size, *, is_oldest=False):
    """The oldest cannot describe a network's parameters, nor import one from memory."""
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    emulator = vx.find_driver().library
    (folder / "lib").mkdir()
    (folder / "include").symlink_to(emulator.parents[1] / "include")
    for name in EMULATOR_LIBRARIES:
        (folder / "lib" / name).symlink_to(emulator.with_name(name))
    names = {*_api._RETURN_OBJECT, *_api._RETURN_STATUS} - {"vxCreateTensor2", "vxImportKernelFromURL"}
    names -= {"vxQueryMetaFormatAttribute"} if is_oldest else set()
    settings = {
        "EMULATOR": f'"{emulator}"',
        "TENSOR_PARAMS_SIZE": tensor_params_size,
        "FILES_ONLY": int(is_oldest),
        "FORWARDED": " ".join(f"FORWARD({name})" for name in names),
    }
    source, library = Path(__file__).with_name("old_driver.c"), folder / "lib/libOpenVX.so"
    defines = [f"-D{name}={value}" for name, value in settings.items()]
    subprocess.run(["cc", "-shared", "-fPIC", *defines, source, "-o", library, "-ldl"], check=True)
    return str(library)


@pytest.mark.parametrize(("size", "is_oldest"), [(56, True), (56, False), (72, False)])
def test_a_network_runs_whatever_the_driver_lacks(size, is_oldest, tmp_path, monkeypatch):
    (path := tmp_path / "add.nb").write_bytes(add_network("int8_negative_zero_point"))
    monkeypatch.setenv("QUANTKIT_OPENVX", old_driver(tmp_path, size, is_oldest=is_oldest))
    with qk.Network(path) as network:
        assert network.inputs[1].encoding == qk.Affine("int8", 0.25, -100)
        assert (network.run(REAL_A, REAL_B)[0] == REAL_A + REAL_B).all()


def test_the_copy_for_a_driver_that_takes_only_files_goes_with_its_kernel(tmp_path):
    (path := tmp_path / "add.nb").write_bytes(add_network())
    (temporary := tmp_path / "temporary").mkdir()
    settings = {"QUANTKIT_OPENVX": old_driver(tmp_path, 56, is_oldest=True), "TMPDIR": str(temporary)}
    result = run_python(
        """
        import os, quantkit_openvx as vx

        with vx.Kernel(vx.Context(), open(sys.argv[1], "rb").read()):
            print(len(os.listdir(os.environ["TMPDIR"])))
        print(len(os.listdir(os.environ["TMPDIR"])))
        """,
        path,
        env={**os.environ, **settings},
    )
    assert (result.stdout, result.stderr) == ("1\n0\n", "")


def test_a_driver_that_takes_no_known_size_is_an_error(tmp_path, monkeypatch):
    (path := tmp_path / "add.nb").write_bytes(add_network())
    monkeypatch.setenv("QUANTKIT_OPENVX", old_driver(tmp_path, 80))
    with pytest.raises(qk.npu.DriverError, match="vxCreateTensor2 failed"):
        qk.Network(path)


def as_the_driver_lists(context, network):
    return [(each.direction, each.spec) for each in vx.Kernel(context, network).parameters]


@pytest.mark.parametrize("name", ["uint8", "int16_affine", "int8_fixed_point", "float16"])
def test_the_header_says_what_the_driver_does(context, name):
    assert _network_file.parameters(add_network(name)) == as_the_driver_lists(context, add_network(name))


def test_so_does_the_header_of_a_real_network_of_version_1(context, shared):
    network = (shared / "networks/conv2d.nbg").read_bytes()
    assert _network_file.parameters(network) == as_the_driver_lists(context, network)


@pytest.mark.parametrize("version", [0x10002, 0x10003, 0x10007, 0x10009, 0x1001E, 0x20005])
def test_every_layout_of_the_header_is_read(version):
    x = {"name": "x", "shape": (1, 5, 3), "dtype": "int8", "scale": 0.25, "zero_point": -7}
    y = {"name": "y", "shape": (4, 2), "dtype": "int16", "position": -3}
    assert _network_file.parameters(nb_file([x], [y], version=version)) == [
        ("input", vx.Spec("tensor", (1, 5, 3), "int8", vx.Affine(0.25, -7))),
        ("output", vx.Spec("tensor", (4, 2), "int16", vx.FixedPoint(-3))),
    ]


def test_a_header_is_not_guessed_at():
    with pytest.raises(vx.DriverError, match="not a tensor"):
        _network_file.parameters(edited(add_network(), "input", kind=1))
    with pytest.raises(vx.UsageError, match="damaged"):
        _network_file.parameters(add_network()[:100])
