"""Checks that many operators share. A model may be damaged, so nothing is taken on trust."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from quantkit.element_types import code_range
from quantkit.encodings import as_integer
from quantkit.errors import InvalidValueError, check_choice
from quantkit.ops.multipliers import MAX_MULTIPLIER, MAX_SHIFT, MIN_SHIFT
from quantkit.ops.plan import Shaped, Spec, require_type
from quantkit.runtimes import MULTIPLIER_ROUNDINGS

if TYPE_CHECKING:
    from quantkit.graph import Node

CODE_TYPES = ("int8", "uint8", "int16")


def require_range(plan: Any, low: int, high: int, *names: str) -> None:
    """Refuse a plan unless these fields are integers from `low` to `high`, and make them Python's own."""
    for name in names:
        value = vars(plan)[name] = as_integer(name, getattr(plan, name))
        if not low <= value <= high:
            negated = name.endswith("zero_point") and low <= -value <= high
            hint = "; an offset is the zero point negated" if negated else ""
            raise InvalidValueError(f"{name} must be from {low} to {high}, not {value}{hint}")


def require_codes(plan: Any, *names: str) -> None:
    """Refuse a plan unless these fields are codes of its `dtype`, which is one of `CODE_TYPES`."""
    vars(plan)["dtype"] = np.dtype(plan.dtype)
    require_type(Spec((), plan.dtype), *CODE_TYPES)
    require_range(plan, *code_range(plan.dtype), *names)


def only_input(
    inputs: tuple[Shaped, ...], dtype: np.dtype[Any] | None = None, rank: int | None = None
) -> Shaped:
    """The one input of a call, which must have this type and rank if they are given."""
    if len(inputs) != 1:
        raise InvalidValueError(f"it takes one input, not {len(inputs)}")
    if dtype is not None:
        require_type(inputs[0], dtype.name)
    if rank is not None and len(inputs[0].shape) != rank:
        raise InvalidValueError(f"its input has shape {inputs[0].shape}, and must have {rank} dimensions")
    return inputs[0]


def code_type(node: Node) -> np.dtype[Any]:
    """The type of a node's first input and of its output, which must be the same one of `CODE_TYPES`."""
    require_type(node.input(0), *CODE_TYPES)
    require_type(node.output, node.input(0).dtype.name, what="its output")
    return node.output.dtype


def integers(node: Node, position: int, count: int | None = None) -> tuple[int, ...]:
    """The elements of a constant input, such as axes or sizes. There must be `count`, if that is given."""
    tensor = node.input(position)
    require_type(tensor, "int32", "int64", "int16", "int8", what=f"input {position}")
    if count is not None and tensor.values.size != count:
        raise InvalidValueError(f"input {position} has {tensor.values.size} elements, and must have {count}")
    return tuple(tensor.values.ravel().tolist())


def axis_of(axis: int, rank: int) -> int:
    """An axis counted from 0. A negative one counts from the end."""
    if not -rank <= axis < rank:
        raise InvalidValueError(f"axis {axis} does not exist in {rank} dimensions")
    return axis % rank


def require_factors(plan: Any, *prefixes: str) -> None:
    """Refuse a plan unless its `rounding`, and its `multiplier` and `shift` with each prefix, are valid."""
    check_choice("rounding", plan.rounding, MULTIPLIER_ROUNDINGS)
    for prefix in prefixes:
        require_range(plan, -MAX_MULTIPLIER - 1, MAX_MULTIPLIER, f"{prefix}multiplier")
        require_range(plan, MIN_SHIFT, MAX_SHIFT, f"{prefix}shift")
