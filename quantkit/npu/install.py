"""Puts the vendor's OpenVX driver and NPU emulator into the user's cache."""

import hashlib
import io
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import IO, TypeAlias, cast

import quantkit_openvx as vx
from quantkit.errors import Hint
from quantkit.npu.errors import DriverError
from quantkit.npu.worker import describe_driver
from quantkit_openvx.driver import EMULATOR_LIBRARIES, EMULATOR_RELEASE, emulator_folder

#: Takes a label and a total, and gives a function that adds to the work done.
Progress: TypeAlias = Callable[[str, float | None], AbstractContextManager[Callable[[float], None]]]

REQUIREMENT = f"acuitylite=={EMULATOR_RELEASE}"
WHEEL_SIZE = 247_000_000
# The wheel is for Python 3.10, which does not matter: no Python in it is used.
_PIP_DOWNLOAD = (
    *("download", REQUIREMENT, "--no-deps", "--only-binary=:all:", "--python-version=3.10"),
    *("--implementation=cp", "--abi=cp310", "--platform=manylinux2010_x86_64"),
)
_ARCHIVE = "acuitylib/vsi_sdk.tar.gz"
_ARCHIVE_SHA256 = "d4eec02950797aaf49824ccb1e4ce1243a02a817c0e0d4ed34b97dbfa3286be3"
_ARCHIVE_SIZE_LIMIT = 64 << 20
_SDK_ROOT = Path("vsi_sdk/prebuilt-sdk/x86_64_linux")
# Only these are unpacked, under these names, so no path or link in an archive is ever followed on disk.
_FILES = (*(f"lib/{name}" for name in (*EMULATOR_LIBRARIES, "libOpenVX.so")), "include/CL/cl_viv_vx_ext.h")


def no_progress(label: str, total: float | None) -> AbstractContextManager[Callable[[float], None]]:
    return nullcontext(lambda amount: None)


def is_installed() -> bool:
    return all((emulator_folder() / name).is_file() for name in _FILES)


def check_platform() -> None:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise DriverError(
            f"the vendor's emulator exists only for x86-64 Linux, and this is {platform.machine()} "
            f"{platform.system()}; a board needs none, as its own libOpenVX is used"
        )


def install(source: Path | None = None, *, progress: Progress = no_progress) -> bool:
    """Install from the vendor's wheel, its SDK archive or an SDK folder; by default, have pip fetch it.

    An earlier installation is replaced only once the new one has been seen to load. Returns whether the
    files were checked against the known checksum, which those of a folder cannot be.
    """
    check_platform()
    patchelf = _find_patchelf()
    folder = emulator_folder().absolute()
    with _workspace(folder) as workspace:
        source = _locate(source) if source else _download(workspace, progress)
        staged, from_archive = workspace / "new", source.is_file()
        with _opener(source) as open_file, progress("unpacking", len(_FILES)) as advance:
            for name in _FILES:
                (staged / name).parent.mkdir(parents=True, exist_ok=True)
                with open_file(name) as packed, (staged / name).open("wb") as unpacked:
                    shutil.copyfileobj(packed, unpacked)
                    unpacked.flush()
                    os.fsync(unpacked.fileno())
                advance(1)
        # Without a SONAME, libEmulator does not recognise this library as already loaded.
        _set_soname(patchelf, staged / "lib/libvdtproxy.so")
        describe_driver(vx.Driver(staged / "lib/libOpenVX.so", "installed"))
        if folder.exists():
            folder.rename(workspace / "old")
        staged.rename(folder)
    return from_archive


@contextmanager
def _workspace(folder: Path) -> Iterator[Path]:
    """An empty folder on the same file system, which one installation at a time may use."""
    import fcntl  # Windows has none

    workspace = folder.with_name(f"{folder.name}.partial")
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with folder.with_name(f"{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(workspace, ignore_errors=True)  # left by one that was killed
        workspace.mkdir()
        try:
            yield workspace
        finally:
            shutil.rmtree(workspace, ignore_errors=True)


def _download(workspace: Path, progress: Progress) -> Path:
    command = [sys.executable, "-P", "-m", "pip", *_PIP_DOWNLOAD, "--no-input", "--dest", str(workspace)]
    environment = {**os.environ, "TMPDIR": str(workspace)}  # where the growing file can be watched
    output = workspace / "pip.log"
    with output.open("wb") as errors, progress("downloading", WHEEL_SIZE) as advance:
        pip = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors, env=environment)
        try:
            shown = 0
            while not _has_ended(pip):
                arrived = max(shown, _largest_wheel(workspace))
                advance(arrived - shown)
                shown = arrived
        finally:
            pip.kill()
    wheel = next(workspace.glob("*.whl"), None)
    if pip.returncode or not wheel:
        lines = output.read_text(errors="replace").splitlines()
        cause = next((line for line in reversed(lines) if line.startswith("ERROR")), "".join(lines[-1:]))
        raise DriverError(
            f"pip could not fetch {REQUIREMENT} ({cause.removeprefix('ERROR: ')})\n"
            f"run `pip {' '.join(_PIP_DOWNLOAD)}` where it works, and pass the wheel with ",
            Hint("source", flag="--from"),
        )
    return wheel


def _has_ended(process: subprocess.Popen[bytes]) -> bool:
    try:
        process.wait(timeout=0.1)
    except subprocess.TimeoutExpired:
        return False
    return True


def _largest_wheel(folder: Path) -> int:
    try:
        return max((wheel.stat().st_size for wheel in folder.glob("*/*.whl")), default=0)
    except OSError:  # pip has just moved it
        return 0


def _locate(source: Path) -> Path:
    """The wheel, archive or SDK root that `source` is, or that it holds."""
    if source.is_file():
        return source
    if not source.is_dir():
        raise DriverError(f"{source}: no such file or folder")
    for depth in range(len(_SDK_ROOT.parts) + 1):
        root = source.joinpath(*_SDK_ROOT.parts[depth:])
        if (root / "lib/libEmulator.so").is_file():
            return root
    for pattern in (f"acuitylite-{EMULATOR_RELEASE}-*.whl", _ARCHIVE, Path(_ARCHIVE).name):
        if found := next(source.glob(pattern), None):
            return found
    raise DriverError(f"{source}: holds neither the {REQUIREMENT} wheel nor an SDK with lib/libEmulator.so")


@contextmanager
def _opener(source: Path) -> Iterator[Callable[[str], IO[bytes]]]:
    """A function that opens a file of the SDK by its name under the root."""
    if source.is_dir():
        if missing := [name for name in _FILES if not (source / name).is_file()]:
            raise DriverError(f"{source}: the SDK lacks {', '.join(missing)}")
        yield lambda name: (source / name).open("rb")
        return
    # Inflated once, because a compressed stream starts over for each file that lies behind the last.
    archive = zlib.decompress(_verified_archive(source), wbits=31)
    with tarfile.open(fileobj=io.BytesIO(archive)) as sdk:
        yield lambda name: cast(IO[bytes], sdk.extractfile(f"{_SDK_ROOT}/{name}"))


def _verified_archive(source: Path) -> bytes:
    try:
        if source.suffix in (".gz", ".tgz"):
            with source.open("rb") as file:
                archive = file.read(_ARCHIVE_SIZE_LIMIT)
        else:
            with zipfile.ZipFile(source) as wheel, wheel.open(_ARCHIVE) as file:
                archive = file.read(_ARCHIVE_SIZE_LIMIT)
    except KeyError:
        raise DriverError(f"{source}: has no {_ARCHIVE}, so it is not the {REQUIREMENT} wheel") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise DriverError(f"{source}: not a whole wheel ({error}); download it again") from None
    if (digest := hashlib.sha256(archive).hexdigest()) != _ARCHIVE_SHA256:
        raise DriverError(
            f"{source}: the SDK archive's SHA-256 checksum starts {digest[:12]}, not {_ARCHIVE_SHA256[:12]}; "
            f"it is damaged or not from {REQUIREMENT}, and nothing was installed"
        )
    return archive


def _find_patchelf() -> str:
    # pip puts it beside the interpreter's other scripts, which an inactive environment leaves off PATH.
    folders = sysconfig.get_path("scripts"), sysconfig.get_path("scripts", "posix_user"), *os.get_exec_path()
    if patchelf := shutil.which("patchelf", path=os.pathsep.join(folders)):
        return patchelf
    raise DriverError("installing the driver needs patchelf: run pip install patchelf")


def _set_soname(patchelf: str, library: Path) -> None:
    result = subprocess.run([patchelf, "--set-soname", library.name, library], capture_output=True, text=True)
    if result.returncode:
        raise DriverError(f"patchelf could not mend {library.name}: {result.stderr.strip()}")
