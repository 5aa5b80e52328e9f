"""Installs from a small wheel that is packed here from the driver in use; nothing is downloaded."""

import hashlib
import io
import json
import platform
import tarfile
import zipfile

import pytest

import quantkit_openvx as vx
from quantkit.npu import install
from quantkit_openvx.driver import emulator_folder
from tests.openvx_networks import needs_driver

WHEEL = "acuitylite-6.57.1-cp310-cp310-manylinux2010_x86_64.whl"


@pytest.fixture(scope="module")
def sdk():
    return vx.find_driver().library.parents[1]


@pytest.fixture(scope="module")
def packed(sdk, tmp_path_factory):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=0, dereference=True) as tar:
        for name in install._FILES:
            tar.add(sdk / name, f"vsi_sdk/prebuilt-sdk/x86_64_linux/{name}")
        tar.add(__file__, "../stray")
    path = tmp_path_factory.mktemp("wheel") / WHEEL
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("acuitylib/vsi_sdk.tar.gz", archive.getvalue())
        wheel.writestr(
            "acuitylite-6.57.1.dist-info/METADATA",
            "Metadata-Version: 2.1\nName: acuitylite\nVersion: 6.57.1\n",
        )
        wheel.writestr("acuitylite-6.57.1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: false\n")
    return path, hashlib.sha256(archive.getvalue()).hexdigest()


@pytest.fixture
def wheel(packed, monkeypatch):
    monkeypatch.setattr(install, "_ARCHIVE_SHA256", packed[1])
    return packed[0]


@pytest.fixture
def cache(monkeypatch, tmp_path):
    """An empty cache, on a machine with no other driver and no package index."""
    monkeypatch.setenv("QUANTKIT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    for name in "QUANTKIT_OPENVX", "LD_LIBRARY_PATH":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("quantkit_openvx.driver._SYSTEM_FOLDERS", ())
    return tmp_path / "cache"


def contents(cache):
    return sorted(path.name for path in cache.iterdir() if path.suffix != ".lock")


def test_status_says_how_to_get_a_missing_driver(cli, cache):
    result = cli("driver", "status")
    assert result.status == 2 and "quantkit driver install" in result.err


def test_other_platforms_are_told_why(cli, cache, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    result = cli("driver", "install")
    assert result.status == 2 and "only for x86-64 Linux" in result.err


@needs_driver
def test_pip_fetches_it_once(cli, wheel, cache, monkeypatch):
    pytest.importorskip("pip")
    failed = cli("driver", "install")
    assert failed.status == 2 and "pip could not fetch" in failed.err and "--from" in failed.err
    assert contents(cache) == []

    monkeypatch.setenv("PIP_FIND_LINKS", str(wheel.parent))
    monkeypatch.setenv("PATH", "")  # as in an environment that was never activated
    installed = cli("driver", "install")
    assert installed.status == 0 and "VeriSilicon's proprietary software" in installed.err
    assert contents(cache) == ["openvx-6.57.1"]
    assert not list(cache.parent.rglob("stray"))
    assert json.loads(cli("driver", "status", "--json").out) == {
        "library": str(emulator_folder() / "lib/libOpenVX.so"),
        "origin": "installed",
        "emulated": True,
        "implementation": "Vivante 1.3",
    }
    assert "already installed" in cli("driver", "install").out


@needs_driver
def test_a_folder_installs_and_a_bad_source_leaves_that_alone(cli, sdk, packed, cache, tmp_path):
    result = cli("driver", "install", "--from", sdk)
    assert result.status == 0 and "no checksum" in result.err
    (tmp_path / "cut.whl").write_bytes(b"PK\x03\x04")
    zipfile.ZipFile(tmp_path / "other.whl", "w").close()
    for name in install._FILES:
        (tmp_path / "hollow" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "hollow" / name).symlink_to(sdk / name if "OpenVX" not in name else __file__)
    for source, cause in [
        (packed[0], "checksum"),
        (tmp_path / "cut.whl", "not a whole wheel"),
        (tmp_path / "other.whl", "has no acuitylib/vsi_sdk.tar.gz"),
        (tmp_path / "absent", "no such file"),
        (tmp_path, "holds neither"),
        (tmp_path / "hollow", "cannot load"),
    ]:
        result = cli("driver", "install", "--from", source)
        assert result.status == 2 and cause in result.err
        assert contents(cache) == ["openvx-6.57.1"]
    assert "the vendor's emulator" in cli("driver", "status").out
