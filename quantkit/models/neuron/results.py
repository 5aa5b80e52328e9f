"""The result codes of the Neuron API, and the exception for them."""

from enum import IntEnum

from quantkit.encodings import as_integer
from quantkit.errors import QuantkitError


class ResultCode(IntEnum):
    """Every result code of the Neuron API. In C, each name starts with NEURON_."""

    NO_ERROR = 0
    OUT_OF_MEMORY = 1
    INCOMPLETE = 2
    UNEXPECTED_NULL = 3
    BAD_DATA = 4
    OP_FAILED = 5
    UNMAPPABLE = 6
    BAD_STATE = 7
    BAD_VERSION = 8
    OUTPUT_INSUFFICIENT_SIZE = 9
    UNAVAILABLE_DEVICE = 10
    MISSED_DEADLINE_TRANSIENT = 11
    MISSED_DEADLINE_PERSISTENT = 12
    RESOURCE_EXHAUSTED_TRANSIENT = 13
    RESOURCE_EXHAUSTED_PERSISTENT = 14
    DEAD_OBJECT = 15


_NAMED_BY_THE_DELEGATE = (*range(8), 9, 10)


def error_description(code: int, *, as_delegate: bool = False) -> str:
    """The C name of a result `code`. With `as_delegate`, the text that the delegate logs, which lacks six.

    >>> error_description(8), error_description(8, as_delegate=True)
    ('NEURON_BAD_VERSION', 'Unknown Neuron error code: 8')
    """
    code = as_integer("a result code", code)
    if code in (_NAMED_BY_THE_DELEGATE if as_delegate else tuple(ResultCode)):
        return f"NEURON_{ResultCode(code).name}"
    return f"Unknown Neuron error code: {code}"


class NeuronError(QuantkitError, RuntimeError):
    """A Neuron call returned `code` while `doing` something."""

    def __init__(self, code: int, doing: str = "") -> None:
        self.code = as_integer("a result code", code)
        self.doing = doing
        super().__init__(error_description(self.code) + (f" while {doing}" if doing else ""))
        self.args = self.code, doing  # what pickle passes back

    def __str__(self) -> str:
        return self.for_command()


def check_result(code: int, doing: str = "") -> None:
    """Raise `NeuronError` unless `code` is NO_ERROR. `doing` says what the call was for.

    >>> check_result(4, "adding an operand")
    Traceback (most recent call last):
    quantkit.models.neuron.results.NeuronError: NEURON_BAD_DATA while adding an operand
    """
    if as_integer("a result code", code) != ResultCode.NO_ERROR:
        raise NeuronError(code, doing)
