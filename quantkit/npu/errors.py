"""What goes wrong between quantkit and a driver."""

from quantkit.errors import QuantkitError


class DriverError(QuantkitError, RuntimeError):
    """The OpenVX driver is missing, could not be installed, or refused or failed a request."""


class DriverCrashError(DriverError):
    """The driver ended the process that it was loaded in."""


class DriverTimeoutError(DriverError):
    """The driver deadlocked, or took longer over a request than it was given, and its process was ended."""
