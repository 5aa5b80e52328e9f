"""MediaTek's Neuron delegate for TFLite: result codes, predicates, and the operators that it refuses.

The rules were read from the delegate's source. No MediaTek device was run.
"""

from quantkit.models.model import element_count
from quantkit.models.neuron.android import system_property
from quantkit.models.neuron.results import NeuronError, ResultCode, check_result, error_description
from quantkit.models.neuron.rules import (
    Verdict,
    check_operators,
    has_zeroes,
    is_constant,
    is_float,
    is_float_or_uint8,
    is_int64,
    is_quantized,
)

__all__ = [
    "NeuronError",
    "ResultCode",
    "Verdict",
    "check_operators",
    "check_result",
    "element_count",
    "error_description",
    "has_zeroes",
    "is_constant",
    "is_float",
    "is_float_or_uint8",
    "is_int64",
    "is_quantized",
    "system_property",
]
