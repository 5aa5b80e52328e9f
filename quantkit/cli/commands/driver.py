"""`quantkit driver`: install the vendor's emulator, and say which driver is in use."""

from pathlib import Path
from typing import Annotated

import typer

from quantkit.cli import _console

EXAMPLES = (
    "quantkit driver install",
    "quantkit driver install --from acuitylite-6.57.1-cp310-cp310-manylinux2010_x86_64.whl",
    "quantkit driver status --json",
)

command = typer.Typer(help="Install the NPU vendor's OpenVX emulator, or show the driver in use.")

_ORIGINS = {"variable": "QUANTKIT_OPENVX", "installed": "quantkit driver install", "system": "the system"}


@command.command()
def install(
    source: Annotated[
        Path | None,
        typer.Option("--from", metavar="PATH", help="The vendor's wheel or an SDK folder, instead of pip."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Fetch it even if it is installed.")] = False,
) -> None:
    """Fetch VeriSilicon's OpenVX driver and NPU emulator (x86-64 Linux) into your cache."""
    from quantkit.npu import install as installer
    from quantkit_openvx.driver import emulator_folder

    installer.check_platform()
    if installer.is_installed() and not (source or force):
        _console.say(f"VeriSilicon's OpenVX emulator is already installed in {emulator_folder()}")
        return
    _console.note(
        "the Vivante OpenVX driver and NPU emulator are VeriSilicon's proprietary software, from its "
        "acuitylite package; they are no part of quantkit, and their use is under VeriSilicon's terms"
    )
    if source is None:
        _console.note(f"fetching {installer.REQUIREMENT} ({installer.WHEEL_SIZE / 1e6:.0f} MB) with pip")
    if not installer.install(source, progress=_console.progress):
        _console.note("the files of a folder have no checksum to be checked against")
    _console.say(f"Installed VeriSilicon's OpenVX emulator in {emulator_folder()}")


@command.command()
def status(as_json: Annotated[bool, typer.Option("--json", help="Report as JSON.")] = False) -> None:
    """Load the driver that `run` would use, and describe it. Exits with 2 if there is none."""
    from quantkit.npu.worker import find_driver, probe

    driver = find_driver()
    implementation = probe(driver)
    if as_json:
        found = {"library": driver.library, "origin": driver.origin, "emulated": driver.emulated}
        _console.print_json({**found, "implementation": implementation})
        return
    rows = [
        ("Library", driver.library),
        ("From", _ORIGINS[driver.origin]),
        ("OpenVX", implementation),
        ("Runs on", "the vendor's emulator" if driver.emulated else "hardware"),
    ]
    _console.print_table(None, rows)
