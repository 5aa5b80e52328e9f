"""add, sub and mul as users call them: from encodings, through the operator table, to a plan."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from quantkit.encodings import Encoding
from quantkit.errors import warn
from quantkit.graph import Node
from quantkit.ops.addition import AddPlan, ShiftAddPlan, XnnpackAddPlan, shifting_plan
from quantkit.ops.binary import operand_parameters
from quantkit.ops.table import Evidence, prepare, runtime_for

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from quantkit.ops.multiplication import MulPlan


def prepare_add(
    a_encoding: Encoding,
    b_encoding: Encoding,
    out_encoding: Encoding,
    *,
    activation: str = "none",
    runtime: str = "tflite",
    rounding: str = "double",
    pot_scale_int16: bool = False,
) -> AddPlan | XnnpackAddPlan | ShiftAddPlan:
    """The integers with which `runtime` adds two quantized tensors. Call the plan as `plan(a, b, out=None)`.

    The encodings of the two inputs and of the result have one scale each, and share one type: int8, uint8 or
    int16. `activation` limits the result: "none", "relu", "relu6" or "relu_n1_to_1".

    `runtime` is "tflite", one of its variants, or "xnnpack", which takes only 8-bit types. `rounding` is
    "double", or "single" for TFLite built with TFLITE_SINGLE_ROUNDING; it does not affect xnnpack. With
    `pot_scale_int16`, int16 tensors whose scales are all powers of two are only shifted, as LiteRT does when
    a model has that option. TFLite Micro never does.

    >>> encodings = qk.Affine("int8", 0.5), qk.Affine("int8", 0.25), qk.Affine("int8", 1.0, -10)
    >>> plan = qk.prepare_add(*encodings)
    >>> plan.left_shift, plan.a_multiplier, plan.a_shift
    (20, 1073741824, 0)
    >>> plan([4, 8], [4, 4])  # 2 + 1 and 4 + 1
    array([-7, -5], dtype=int8)
    """
    return prepare_binary(
        "ADD", a_encoding, b_encoding, out_encoding, activation, runtime, rounding, pot_scale_int16
    )


def prepare_sub(
    a_encoding: Encoding,
    b_encoding: Encoding,
    out_encoding: Encoding,
    *,
    activation: str = "none",
    runtime: str = "tflite",
    rounding: str = "double",
    pot_scale_int16: bool = False,
) -> AddPlan | XnnpackAddPlan | ShiftAddPlan:
    """The integers with which `runtime` computes `a - b`. `prepare_add` explains the arguments.

    The runtime "tflite:legacy" works them out in float32, as TFLite Micro did until August 2026.

    >>> encodings = qk.Affine("int8", 0.5), qk.Affine("int8", 0.25), qk.Affine("int8", 1.0, -10)
    >>> qk.prepare_sub(*encodings)([4, 8], [4, 4])  # 2 - 1 and 4 - 1
    array([-9, -7], dtype=int8)
    """
    return prepare_binary(
        "SUB", a_encoding, b_encoding, out_encoding, activation, runtime, rounding, pot_scale_int16
    )


def prepare_mul(
    a_encoding: Encoding,
    b_encoding: Encoding,
    out_encoding: Encoding,
    *,
    activation: str = "none",
    runtime: str = "tflite",
    rounding: str = "double",
) -> MulPlan:
    """The integers with which `runtime` computes `a * b`. `prepare_add` explains the arguments.

    For int16, every zero point must be 0.

    >>> encodings = qk.Affine("int8", 0.5), qk.Affine("int8", 0.25), qk.Affine("int8", 1.0, -10)
    >>> plan = qk.prepare_mul(*encodings)
    >>> plan.out_multiplier, plan.out_shift  # 0.5 * 0.25 / 1
    (1073741824, -2)
    """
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
    pot_scale_int16: bool = False,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """The codes of `a + b`, bit for bit as `runtime` computes them.

    `a` and `b` are codes of `a_encoding` and `b_encoding`, and broadcast as in NumPy. The result has
    `out_encoding`. It is written to `out` if that is given, which may be one of the inputs. `prepare_add`
    explains the other arguments.

    >>> encodings = qk.Affine("int8", 0.5), qk.Affine("int8", 0.25), qk.Affine("int8", 1.0, -10)
    >>> qk.add([4, 8, -20], [4], *encodings, activation="relu")  # 2 + 1, 4 + 1, and -10 + 1 limited to 0
    array([ -7,  -5, -10], dtype=int8)
    """
    plan = prepare_binary(
        "ADD", a_encoding, b_encoding, out_encoding, activation, runtime, rounding, pot_scale_int16
    )
    return plan(a, b, out)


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
    pot_scale_int16: bool = False,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """The codes of `a - b`. `add` explains the arguments.

    >>> encodings = qk.Affine("int8", 0.5), qk.Affine("int8", 0.25), qk.Affine("int8", 1.0, -10)
    >>> qk.sub([4, 8], [4], *encodings)  # 2 - 1 and 4 - 1
    array([-9, -7], dtype=int8)
    """
    plan = prepare_binary(
        "SUB", a_encoding, b_encoding, out_encoding, activation, runtime, rounding, pot_scale_int16
    )
    return plan(a, b, out)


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
    """The codes of `a * b`, element by element. `add` explains the arguments.

    >>> encodings = qk.Affine("int8", 0.5), qk.Affine("int8", 0.25), qk.Affine("int8", 1.0, -10)
    >>> qk.mul([4, 8], [12], *encodings)  # 2 * 3 and 4 * 3
    array([-4,  2], dtype=int8)
    """
    return prepare_binary("MUL", a_encoding, b_encoding, out_encoding, activation, runtime, rounding)(
        a, b, out
    )


def prepare_binary(*arguments: Any) -> Any:
    """The plan of "ADD", "SUB" or "MUL". The other arguments are those of `prepare_add`, by position."""
    try:
        return _prepared(*arguments)
    except TypeError:
        # The cache cannot hash an argument. The checks will say which.
        return _prepared.__wrapped__(*arguments)


@lru_cache(maxsize=256)
def _prepared(
    operator: str,
    a: Encoding,
    b: Encoding,
    out: Encoding,
    activation: str,
    runtime: str,
    rounding: str,
    pot_scale_int16: bool = False,
) -> Any:
    find = _known_runtime_for if isinstance(runtime, str) and isinstance(rounding, str) else runtime_for
    record = find(operator, runtime, rounding)
    node = Node.between(operator, [a, b], out, activation=activation, pot_scale_int16=pot_scale_int16)
    if node.output.encoding is None:
        # This refuses it: a model may add unquantized tensors, but these functions take codes.
        operand_parameters(node)
    if shifting := shifting_plan(node):
        return shifting
    plan, cell = prepare(node, record, falls_back=False)
    if cell.evidence is not Evidence.VERIFIED:
        warn(f"under {runtime}, {operator.lower()} is {cell.evidence}: {cell.note}")
    return plan


_known_runtime_for = lru_cache(runtime_for)
