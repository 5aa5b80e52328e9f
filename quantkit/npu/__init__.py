"""Compiled networks on Vivante's OpenVX driver, and real values and files for the bindings' objects."""

from quantkit.npu.errors import DriverCrashError, DriverError
from quantkit.npu.network import Measurement, Network
from quantkit.npu.objects import encoding_of, load, read_real, save, write_real

__all__ = [
    "DriverCrashError",
    "DriverError",
    "Measurement",
    "Network",
    "encoding_of",
    "load",
    "read_real",
    "save",
    "write_real",
]
