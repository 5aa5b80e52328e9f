"""Compiled networks on Vivante's OpenVX driver, and real values and files for the bindings' objects."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from quantkit.npu.errors import DriverCrashError, DriverError
from quantkit.npu.network import Measurement, Network
from quantkit.npu.objects import encoding_of, load, read_real, save, write_real

if TYPE_CHECKING:
    from quantkit.npu.probing import ProbeReport, probe

__all__ = [
    "DriverCrashError",
    "DriverError",
    "Measurement",
    "Network",
    "ProbeReport",
    "encoding_of",
    "load",
    "probe",
    "read_real",
    "save",
    "write_real",
]


def __getattr__(name: str) -> Any:
    # Probing needs every operator, which would slow the start of a program that only runs a network.
    if name in ("ProbeReport", "probe"):
        return getattr(import_module("quantkit.npu.probing"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
