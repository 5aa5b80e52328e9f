"""What XNNPACK accepts. LiteRT runs every other node on TFLite's own kernels."""

from typing import Any

import numpy as np

from quantkit.errors import InvalidTypeError
from quantkit.ops.table import Declined

_WAY_OUT = "LiteRT then runs its own kernel, so use the runtime tflite"


class _DeclinedType(Declined, InvalidTypeError):
    pass


def check_types(operator: str, *dtypes: np.dtype[Any]) -> None:
    if len(set(dtypes)) > 1 or dtypes[0].itemsize > 1:
        given = " and ".join(dict.fromkeys(map(str, dtypes)))
        raise _DeclinedType(f"XNNPACK's {operator} takes only int8 or only uint8, not {given}; {_WAY_OUT}")


def checked_ratio(what: str, above: Any, below: Any, lowest: int, highest: int, closed: bool = False) -> Any:
    """The float32 quotient, which must be from `2**lowest` up to `2**highest`, included if `closed`."""
    with np.errstate(over="ignore"):
        ratios = np.asarray(np.float32(above) / np.float32(below))
    bad = (ratios < 2.0**lowest) | (ratios > 2.0**highest if closed else ratios >= 2.0**highest)
    if bad.any():
        limits = f"2^{lowest} to {'' if closed else 'below '}2^{highest}"
        raise Declined(f"{what} is {ratios[bad][0]:g}, and XNNPACK takes {limits}; {_WAY_OUT}")
    return ratios
