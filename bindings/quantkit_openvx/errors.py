"""The exceptions that the bindings raise."""

# Indexed by the negated vx_status.
_STATUS_NAMES = (
    *("SUCCESS", "FAILURE", "ERROR_NOT_IMPLEMENTED", "ERROR_NOT_SUPPORTED", "ERROR_NOT_SUFFICIENT"),
    *("ERROR_NOT_ALLOCATED", "ERROR_NOT_COMPATIBLE", "ERROR_NO_RESOURCES", "ERROR_NO_MEMORY"),
    *("ERROR_OPTIMIZED_AWAY", "ERROR_INVALID_PARAMETERS", "ERROR_INVALID_MODULE", "ERROR_INVALID_REFERENCE"),
    *("ERROR_INVALID_LINK", "ERROR_INVALID_FORMAT", "ERROR_INVALID_DIMENSION", "ERROR_INVALID_VALUE"),
    *("ERROR_INVALID_TYPE", "ERROR_INVALID_GRAPH", "ERROR_INVALID_NODE", "ERROR_INVALID_SCOPE"),
    *("ERROR_GRAPH_SCHEDULED", "ERROR_GRAPH_ABANDONED", "ERROR_MULTIPLE_WRITERS", "ERROR_REFERENCE_NONZERO"),
)


class OpenVXError(Exception):
    """Base of every error that the bindings raise on purpose."""


class DriverError(OpenVXError):
    """There is no driver, or it cannot be loaded, or it lacks something."""


class UsageError(OpenVXError, ValueError):
    """A call was stopped before it reached the driver, which would have crashed or given wrong data."""


class StatusError(OpenVXError):
    """The driver refused a call. `call` is the C function's name, and `status` its vx_status."""

    def __init__(self, call: str, status: int) -> None:
        super().__init__(call, status)
        self.call = call
        self.status = status

    @property
    def status_name(self) -> str:
        """The status as the headers spell it, such as VX_ERROR_NO_MEMORY."""
        known = 0 <= -self.status < len(_STATUS_NAMES)
        return f"VX_{_STATUS_NAMES[-self.status]}" if known else "a vendor's own status"

    def __str__(self) -> str:
        return f"{self.call} failed with {self.status_name} ({self.status})"
