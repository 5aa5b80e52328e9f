"""Finds the OpenVX library, and loads it once for the process."""

import ctypes
import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from quantkit_openvx._api import Api
from quantkit_openvx.errors import DriverError

VARIABLE = "QUANTKIT_OPENVX"
#: Without this setting, verifying a graph takes an image parameter for a tensor, and writes far past its end.
#: The driver reads it once, for the first context, and it may change how layers are compiled.
SAFE_FOR_IMAGES = {"VIV_VX_ENABLE_NN_TRANSPOSE": "0"}
EMULATOR_RELEASE = "6.57.1"
#: What the emulator's libOpenVX needs, in loading order. It opens libCLC by name when it compiles a shader.
EMULATOR_LIBRARIES = tuple(
    f"lib{name}.so" for name in ("vdtproxy", "Emulator", "GAL", "VSC", "NNArchPerf", "ArchModelSw", "CLC")
)

_LIBRARY_NAMES = ("libOpenVX.so", "libOpenVX.so.1")
_SYSTEM_FOLDERS = (
    *("/usr/local/lib", "/usr/lib/{multiarch}", "/usr/lib64", "/usr/lib", "/lib"),
    "/vendor/lib64" if sys.maxsize > 2**32 else "/vendor/lib",  # Android has both, and only one can load
)
_VIVANTE_EXTENSIONS = ("vxCreateTensor2", "vxImportKernelFromURL")
_DEFAULT_TARGET = 0xBA
_LONGEST_NAME = 80
# Left to itself the emulator clears 4 GB at load. A pool of a given size costs only what is used of it.
_EMULATOR_MEMORY = 1 << 30


@dataclass(frozen=True)
class Driver:
    """An OpenVX library, and how it was found."""

    library: Path
    origin: Literal["variable", "installed", "system"]

    @property
    def emulated(self) -> bool:
        """Whether the library runs networks on the vendor's emulator instead of an NPU."""
        return self.library.with_name("libEmulator.so").is_file()

    def configurations(self, target: int) -> list[str]:
        """The emulator's names for the NPU with this id, best first. An id may also belong to a GPU."""
        strings = self.library.with_name("libEmulator.so").read_bytes()
        ends = (suffix.end() for suffix in re.finditer(rb"_PID0X0*%X\0" % target, strings))
        names = {re.findall(rb"(\w+)\0", strings[end - _LONGEST_NAME : end])[-1].decode() for end in ends}
        return sorted(names, key=lambda name: ("VIP" not in name, name))


def emulator_folder() -> Path:
    """Where `quantkit driver install` puts the SDK. The emulator exists only for Linux."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME", "").strip() or "~/.cache").expanduser()
    return Path(os.environ.get("QUANTKIT_CACHE_DIR") or user_cache / "quantkit", f"openvx-{EMULATOR_RELEASE}")


def find_driver() -> Driver:
    """What QUANTKIT_OPENVX names, else the installed emulator, else the system's library. Loads nothing.

    >>> find_driver().library.name
    'libOpenVX.so'
    """
    if named := os.environ.get(VARIABLE):
        path = Path(named).expanduser().absolute()
        if library := path if path.is_file() else _library_in(path / "lib", path):
            return Driver(library, "variable")
        raise DriverError(f"{VARIABLE} is {named}, which is no library and no folder with libOpenVX.so")
    if library := _library_in(emulator_folder() / "lib"):
        return Driver(library, "installed")
    multiarch = sysconfig.get_config_var("MULTIARCH") or ""
    folders = [folder for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]
    folders += [folder.format(multiarch=multiarch) for folder in _SYSTEM_FOLDERS]
    if library := _library_in(*map(Path, folders)):
        return Driver(library, "system")
    raise DriverError(
        "no OpenVX driver found: on x86-64 Linux, `quantkit driver install` fetches the vendor's emulator; "
        f"on a board, install the NPU's libOpenVX.so or set {VARIABLE} to it"
    )


def _library_in(*folders: Path) -> Path | None:
    paths = (folder.absolute() / name for folder in folders for name in _LIBRARY_NAMES)
    return next(filter(os.path.isfile, paths), None)


class Loaded(NamedTuple):
    driver: Driver
    api: Api
    #: The id of the emulated NPU, or None on hardware.
    target: int | None


_loaded: Loaded | None = None


def load(target: int | None) -> Loaded:
    """The process's driver. The emulator settles on its target as it loads, and cannot be loaded again."""
    global _loaded
    if _loaded is None:
        driver = find_driver()
        _loaded = _load_emulator(driver, target) if driver.emulated else Loaded(driver, _open(driver), None)
    if target is not None and _loaded.target not in (None, target):
        raise DriverError(
            f"this process already emulates target 0x{_loaded.target:X}; 0x{target:X} needs another process"
        )
    return _loaded


def _load_emulator(driver: Driver, target: int | None) -> Loaded:
    chosen = os.environ.get("VSIMULATOR_CONFIG", "")
    if target is None and chosen:
        # The emulator would answer an unknown name by emulating something else.
        suffix = re.search(r"_PID0X([0-9A-F]+)\Z", chosen)
        if not suffix or chosen not in driver.configurations(target := int(suffix[1], 16)):
            raise DriverError(f"VSIMULATOR_CONFIG is {chosen!r}, which is not one of the emulator's names")
    target = _DEFAULT_TARGET if target is None else target
    if not (names := driver.configurations(target)):
        raise DriverError(f"the emulator does not know target 0x{target:X}")
    memory = os.environ.get("VSIMULATOR_CONTIGUOUS_SIZE") or str(_EMULATOR_MEMORY)
    name = chosen if chosen in names else names[0]
    with _environment(VSIMULATOR_CONFIG=name, VSIMULATOR_CONTIGUOUS_SIZE=memory):
        api = _open(driver, *EMULATOR_LIBRARIES)
    os.environ["VIVANTE_SDK_DIR"] = str(driver.library.parents[1])  # read whenever a shader is compiled
    return Loaded(driver, api, target)


def _open(driver: Driver, *neighbours: str) -> Api:
    try:
        for name in neighbours:
            ctypes.CDLL(str(driver.library.with_name(name)))
        library = ctypes.CDLL(str(driver.library))
    except OSError as error:
        raise DriverError(
            f"cannot load {driver.library}: {error}; the libraries that it needs must be on LD_LIBRARY_PATH"
        ) from None
    if missing := [name for name in _VIVANTE_EXTENSIONS if not hasattr(library, name)]:
        raise DriverError(
            f"{driver.library} lacks Vivante's extensions ({', '.join(missing)}), so it cannot run compiled "
            f"networks; set {VARIABLE} to the NPU's driver, or run `quantkit driver install`"
        )
    return Api(library)


@contextmanager
def _environment(**settings: str) -> Iterator[None]:
    """Set variables for a while, so that child processes do not inherit this process's target."""
    previous = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            del os.environ[name]
        os.environ.update(previous)
