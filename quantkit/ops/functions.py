"""add, sub and mul as users call them: from encodings, through the operator table, to a plan."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from quantkit.encodings import Encoding
from quantkit.graph import Node
from quantkit.ops.binary import operand_parameters
from quantkit.ops.table import prepare, runtime_for

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from quantkit.ops.addition import AddPlan, XnnpackAddPlan
    from quantkit.ops.multiplication import MulPlan


def prepare_add(
    a_encoding: Encoding,
    b_encoding: Encoding,
    out_encoding: Encoding,
    *,
    activation: str = "none",
    runtime: str = "tflite",
    rounding: str = "double",
) -> AddPlan | XnnpackAddPlan:
    """The integers with which `runtime` adds. Call the result as `plan(a, b, out=None)`.

    The encodings are per tensor and share one type: int8, uint8 or int16. `rounding` is "double", or
    "single" for TFLite built with TFLITE_SINGLE_ROUNDING; it does not affect xnnpack.
    """
    return prepare_binary("ADD", a_encoding, b_encoding, out_encoding, activation, runtime, rounding)


def prepare_sub(
    a_encoding: Encoding,
    b_encoding: Encoding,
    out_encoding: Encoding,
    *,
    activation: str = "none",
    runtime: str = "tflite",
    rounding: str = "double",
) -> AddPlan | XnnpackAddPlan:
    """As `prepare_add`, for `a - b`."""
    return prepare_binary("SUB", a_encoding, b_encoding, out_encoding, activation, runtime, rounding)


def prepare_mul(
    a_encoding: Encoding,
    b_encoding: Encoding,
    out_encoding: Encoding,
    *,
    activation: str = "none",
    runtime: str = "tflite",
    rounding: str = "double",
) -> MulPlan:
    """As `prepare_add`, for `a * b`."""
    return prepare_binary("MUL", a_encoding, b_encoding, out_encoding, activation, runtime, rounding)


def add(
    a: ArrayLike,
    b: ArrayLike,
    a_encoding: Encoding,
    b_encoding: Encoding,
    out_encoding: Encoding,
    *,
    activation: str = "none",
    runtime: str = "tflite",
    rounding: str = "double",
    out: np.ndarray | None = None,
) -> np.ndarray:
    """The codes of `a + b`, which broadcast as in NumPy. `prepare_add` explains the other arguments."""
    return prepare_binary("ADD", a_encoding, b_encoding, out_encoding, activation, runtime, rounding)(
        a, b, out
    )


def sub(
    a: ArrayLike,
    b: ArrayLike,
    a_encoding: Encoding,
    b_encoding: Encoding,
    out_encoding: Encoding,
    *,
    activation: str = "none",
    runtime: str = "tflite",
    rounding: str = "double",
    out: np.ndarray | None = None,
) -> np.ndarray:
    """As `add`, for `a - b`."""
    return prepare_binary("SUB", a_encoding, b_encoding, out_encoding, activation, runtime, rounding)(
        a, b, out
    )


def mul(
    a: ArrayLike,
    b: ArrayLike,
    a_encoding: Encoding,
    b_encoding: Encoding,
    out_encoding: Encoding,
    *,
    activation: str = "none",
    runtime: str = "tflite",
    rounding: str = "double",
    out: np.ndarray | None = None,
) -> np.ndarray:
    """As `add`, for `a * b`."""
    return prepare_binary("MUL", a_encoding, b_encoding, out_encoding, activation, runtime, rounding)(
        a, b, out
    )


def prepare_binary(*arguments: Any) -> Any:
    """The plan of "ADD", "SUB" or "MUL". The other arguments are those of `prepare_add`, by position."""
    try:
        return _prepared(*arguments)
    except TypeError:
        return _prepared.__wrapped__(*arguments)  # an unhashable argument, which the checks will name


@lru_cache(maxsize=256)
def _prepared(
    operator: str, a: Encoding, b: Encoding, out: Encoding, activation: str, runtime: str, rounding: str
) -> Any:
    record = runtime_for(operator, runtime, rounding)
    node = Node.between(operator, [a, b], out, activation=activation)
    operand_parameters(node)  # a model may add unquantized tensors, but these functions are for codes
    return prepare(node, record, falls_back=False).plan
