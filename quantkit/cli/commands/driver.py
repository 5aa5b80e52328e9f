"""`quantkit driver`: install the vendor's emulator, say which driver is in use, and check its arithmetic."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from quantkit.cli import _console

if TYPE_CHECKING:
    from quantkit.npu import ProbeReport

EXAMPLES = (
    "quantkit driver install",
    "quantkit driver install --from acuitylite-6.57.1-cp310-cp310-manylinux2010_x86_64.whl",
    "quantkit driver status --json",
    "quantkit driver probe",
    "quantkit driver probe -m model.tflite --target stm32mp2",
)

command = typer.Typer(help="Install the NPU vendor's OpenVX emulator, or show or probe the driver in use.")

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
    from quantkit.npu.worker import describe_driver, find_driver

    driver = find_driver()
    implementation = describe_driver(driver)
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


@command.command()
def probe(
    model: Annotated[
        Path | None,
        typer.Option(
            "--model", "-m", metavar="MODEL", help="Probe with this .tflite or .onnx model's layers."
        ),
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(
            "--target", metavar="ID", help="The NPU to emulate, such as 0x9F or imx8mp. [default: 0xBA]"
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Report as JSON.")] = False,
) -> None:
    """Run single layers on the driver, and say which vivante runtime gives the same codes.

    The exit status is 1 if none does.
    """
    from quantkit import npu

    with _console.progress("probing", None, clock=True) as advance:
        report = npu.probe(model, target=target, progress=advance)
    if as_json:
        _console.print_json(report.as_dict())
    else:
        _print_probe(report)
    raise typer.Exit(0 if report.matches else 1)


def _print_probe(report: "ProbeReport") -> None:
    ran = [layer for layer in report.layers if not layer.failure]
    rows = [
        ("OpenVX", report.implementation),
        ("Runs on", "hardware" if report.target is None else f"the vendor's emulator of 0x{report.target:X}"),
        ("Compared", f"{sum(layer.size for layer in ran):,} values of {len(ran)} layers"),
        ("Matches", ", ".join(report.matches) or "no record"),
    ]
    _console.print_table(None, rows)
    if departures := report.departures():
        _console.say()
        _console.print_table(
            (f"Where it departs from {report.closest}", "Differing", "Of", "By up to", "The record is"),
            [
                (each.layer, f"{each.differing:,}", f"{each.size:,}", f"{each.largest:.3g}", each.evidence)
                for each in departures
            ],
            align="<>>><",
        )
    if report.failures:
        _console.say()
        _console.print_table(
            ("The driver gave no output for", "Because"),
            [(each.name, each.failure) for each in report.failures],
        )
