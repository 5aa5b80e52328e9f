"""The timing options of `quantkit run`, and its report."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from quantkit.cli._console import note, print_table
from quantkit.cli._options import option, parse_number, refuse_unused
from quantkit.errors import InvalidValueError

if TYPE_CHECKING:
    from quantkit.interpreter import Interpreter
    from quantkit.npu import Measurement, Network


def _timing_option(*flags_and_metavar: str, help: str, **settings: Any) -> Any:
    return option(*flags_and_metavar, help=help, group="Timing", **settings)


@dataclass(frozen=True)
class TimingOptions:
    """How often to run, and what the MAC utilization is computed from."""

    loops: Annotated[int, _timing_option("-l", "--loops", "N", help="The number of timed runs.", min=1)] = 1
    warmup: Annotated[
        int | None, _timing_option("--warmup", "N", help="Untimed runs first: 1, or 0 if emulated.", min=0)
    ] = None
    case_mmac: Annotated[
        str | None,
        _timing_option(
            *("-c", "--case_mmac", "--case-mmac", "MMAC"),
            help="The network's multiply-accumulates in millions, for the MAC utilization.",
        ),
    ] = None
    clock: Annotated[
        str | None, _timing_option("--clock", "HZ", help="The NPU's clock, in place of the board's figure.")
    ] = None
    macs_per_cycle: Annotated[
        int | None,
        _timing_option("--macs-per-cycle", "N", help="The NPU's capacity, in place of 768.", min=1),
    ] = None

    @property
    def million_macs(self) -> float | None:
        """None if unknown, which 0 means too, as it does to nbg-benchmark."""
        return _amount("--case_mmac", self.case_mmac, 0, "a count in millions") or None

    @property
    def hertz(self) -> float | None:
        return _amount("--clock", self.clock, 1, "a frequency in Hz, such as 800e6")

    def check(self) -> None:
        flags = {"clock": self.hertz, "macs_per_cycle": self.macs_per_cycle}
        if self.million_macs is None:
            refuse_unused("is for the MAC utilization, so it needs -c MMAC", **flags)


def _amount(flag: str, text: str | None, lowest: float, meaning: str) -> float | None:
    if text is None:
        return None
    if not lowest <= (number := parse_number(flag, text)) < math.inf:
        raise InvalidValueError(f"{flag} takes {meaning}, not {text}")
    return number


def _times(seconds: Sequence[float]) -> dict[str, Any]:
    times = np.array(seconds) * 1e3
    return {
        "loops": times.size,
        "mean_ms": times.mean(),
        "median_ms": np.median(times),
        "std_ms": times.std(),
        "min_ms": times.min(),
        "max_ms": times.max(),
    }


def interpreter_report(interpreter: "Interpreter", seconds: Sequence[float]) -> dict[str, Any]:
    """The figures, under their JSON keys."""
    from quantkit.jit.threads import get_num_threads

    return {
        "model": interpreter.file.path,
        "format": interpreter.file.format,
        "runtime": interpreter.runtime,
        "unverified": interpreter.unverified,
        "threads": get_num_threads(),
        **_times(seconds),
    }


def npu_report(network: "Network", result: "Measurement", timing: TimingOptions) -> dict[str, Any]:
    """The figures, under their JSON keys."""
    from quantkit.npu import utilization

    seconds = np.array(result.seconds)
    clock = timing.hertz or utilization.read_clock()
    capacity = timing.macs_per_cycle or utilization.DEFAULT_MACS_PER_CYCLE
    share = None
    if timing.million_macs and clock:
        share = utilization.mac_utilization(timing.million_macs, seconds.mean(), clock, capacity)
    elif timing.million_macs:
        note(
            f"no clock could be read from {utilization.CLOCK_FILE}; for the MAC utilization, give --clock HZ"
        )
    return {
        "model": network.path,
        "target": network.target,
        "emulated": network.emulated,
        "verify_ms": network.verify_seconds * 1e3,
        **_times(result.seconds),
        "peak_memory_bytes": result.peak_memory,
        "case_mmac": timing.million_macs,
        "clock_hz": clock,
        "macs_per_cycle": capacity,
        "mac_utilization": share,
    }


_TIME_ROWS = (
    ("Loops", "{loops}"),
    ("Run time", "mean {mean_ms:.3f} ms, median {median_ms:.3f} ms{label}"),
    ("Spread", "std {std_ms:.3f} ms, min {min_ms:.3f} ms, max {max_ms:.3f} ms"),
)


def _output_rows(report: dict[str, Any]) -> list[tuple[str, str]]:
    return [
        (f"Output {index}", "{file}, from {dtype} {shape}".format(**output))
        for index, output in enumerate(report["outputs"])
    ]


def print_interpreter_report(report: dict[str, Any]) -> None:
    templates = [("Model", "{model}, as {runtime} computes it"), ("Threads", "{threads}"), *_TIME_ROWS]
    rows = [(name, template.format(**report, label=" (on this CPU)")) for name, template in templates]
    if layers := report.get("layers"):
        rows.append(("Layers", f"{len(layers)} in {Path(layers[0]).parent}"))
    print_table(None, rows + _output_rows(report))


def print_npu_report(report: dict[str, Any]) -> None:
    where = "the emulator, whose times are not a board's" if report["emulated"] else "the NPU"
    rows = [
        ("Network", "{model}, for target 0x{target:X}, on {where}"),
        ("Verify time", "{verify_ms:.3f} ms{label}"),
        *_TIME_ROWS,
        ("Peak memory", f"{report['peak_memory_bytes'] / 1e6:.1f} MB in the driver's process"),
    ]
    if report["mac_utilization"] is not None:
        megahertz = f"{report['clock_hz'] / 1e6:g} MHz"
        rows.append(
            (
                "MAC utilization",
                "{mac_utilization:.2%} of {macs_per_cycle} a cycle at " + megahertz + "{label}",
            )
        )
    elif report["case_mmac"]:
        rows.append(("MAC utilization", "unknown, with no clock"))
    label = " (emulated)" if report["emulated"] else ""
    rows = [(name, template.format(**report, where=where, label=label)) for name, template in rows]
    print_table(None, rows + _output_rows(report))
