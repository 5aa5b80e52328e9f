import os
import sys
from pathlib import Path

import numpy as np
import pytest

import quantkit_openvx as vx
from quantkit.folders import cache_folder
from quantkit_openvx.driver import emulator_folder
from tests.openvx_networks import needs_driver, run_python

FIRST_CONTEXT = """
    import quantkit_openvx as vx
    try:
        print(hex(vx.Context().target))
    except vx.DriverError as error:
        print(error)
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the driver exists only for Linux")


def test_importing_loads_neither_a_driver_nor_quantkit():
    result = run_python(
        """
        import quantkit_openvx
        print("OpenVX" in open("/proc/self/maps").read(), "quantkit" in sys.modules)
        """
    )
    assert result.stdout == "False False\n"


@pytest.mark.parametrize("variable", [None, "XDG_CACHE_HOME", "QUANTKIT_CACHE_DIR"])
def test_the_bindings_and_quantkit_agree_on_the_cache(monkeypatch, tmp_path, variable):
    monkeypatch.delenv("QUANTKIT_CACHE_DIR", raising=False)
    if variable:
        monkeypatch.setenv(variable, str(tmp_path))
    assert emulator_folder().parent == cache_folder()


def test_the_variable_comes_first_then_the_installation_then_the_system(monkeypatch, tmp_path):
    monkeypatch.delenv("QUANTKIT_OPENVX", raising=False)
    monkeypatch.setenv("QUANTKIT_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "board/lib"))
    for origin, root in (
        ("system", tmp_path / "board"),
        ("installed", emulator_folder()),
        ("variable", tmp_path / "sdk"),
    ):
        (root / "lib").mkdir(parents=True)
        (root / "lib/libOpenVX.so").touch()
        if origin == "variable":
            monkeypatch.setenv("QUANTKIT_OPENVX", str(root))
        assert vx.find_driver() == vx.Driver(root / "lib/libOpenVX.so", origin)
        assert not vx.find_driver().emulated
    monkeypatch.setenv("QUANTKIT_OPENVX", str(tmp_path / "typo"))
    with pytest.raises(vx.DriverError, match=r"QUANTKIT_OPENVX is .*typo"):
        vx.find_driver()


@pytest.mark.parametrize(
    ("library", "cause"),
    [
        (np._core._multiarray_umath.__file__, "lacks Vivante's extensions (vxCreateTensor2"),
        (__file__, "cannot load"),
    ],
)
def test_other_libraries_are_explained(library, cause):
    assert cause in run_python(FIRST_CONTEXT, env={**os.environ, "QUANTKIT_OPENVX": library}).stdout


@needs_driver
@pytest.mark.parametrize(
    ("name", "expected"),
    [("VIPNANOQI_PID0X88", "0x88\n"), ("vipnanoqi_PID0X88", "not one of the emulator's")],
)
def test_the_vendors_variable_is_honoured_or_refused(name, expected):
    assert expected in run_python(FIRST_CONTEXT, env={**os.environ, "VSIMULATOR_CONFIG": name}).stdout


@needs_driver
def test_targets_are_matched_as_numbers_and_npus_come_before_gpus():
    driver = vx.find_driver()
    assert driver.configurations(0x15) == ["GCNANOULTRA31_VIP2_PID0X15"]
    assert driver.configurations(0x19)[0] == "GC8000NANOULTRA31_VIP1_PID0X19"
    assert driver.configurations(0x10000020) == ["VIP9000NANODI_PID0X10000020"]
    assert driver.configurations(0xDEADBEEF) == []


@needs_driver
def test_the_emulator_starts_small_with_no_variable_set(tmp_path):
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("VSIM", "VIVANTE"))
    }
    result = run_python(
        """
        import os, re
        import quantkit_openvx as vx
        print(vx.Context().implementation, "VSIMULATOR_CONFIG" in os.environ)
        print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
        """,
        env=environment,
        cwd=tmp_path,
    )
    description, kibibytes = result.stdout.splitlines()
    assert description == "Vivante 1.3 False"
    assert int(kibibytes) < 300_000
    assert not list(Path(tmp_path).iterdir())
