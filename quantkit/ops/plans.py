"""Prepared operators: only the integers that firmware holds, and a call that evaluates them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from quantkit.arrays import as_codes
from quantkit.element_types import code_range, element_type
from quantkit.encodings import as_integer
from quantkit.errors import InvalidTypeError, InvalidValueError, check_choice
from quantkit.kernels.elementwise.broadcast import Loop, broadcast_shape
from quantkit.kernels.elementwise.rows import Shape
from quantkit.ops.multipliers import MAX_SHIFT, MIN_SHIFT
from quantkit.ops.shortcuts import Binary, exact_shortcut, linear
from quantkit.ops.xtensa import XtensaContext, xtensa_dims
from quantkit.runtimes import ROUNDINGS

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

OPERAND_TYPES = ("int8", "uint8", "int16")
_INT32_MAX = (1 << 31) - 1
# Finding a shortcut evaluates all 65,536 pairs, which a much smaller tensor would not repay.
_WORTH_A_SHORTCUT = 1 << 12


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What every plan has. Zero points are the tensors' own, not the negated offsets of TFLite's structs.

    The activation range is in codes, and defaults to the whole type.
    """

    dtype: Any
    a_zero_point: int
    b_zero_point: int
    out_zero_point: int
    activation_min: int = None  # type: ignore[assignment]
    activation_max: int = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        vars(self)["dtype"] = element_type(self.dtype, OPERAND_TYPES).dtype
        low, high = code_range(self.dtype)
        for name, default in ("activation_min", low), ("activation_max", high):
            if getattr(self, name) is None:
                vars(self)[name] = default
        self._require(low, high, "a_zero_point", "b_zero_point", "out_zero_point", "activation_min")
        self._require(self.activation_min, high, "activation_max")
        if (subtract := getattr(self, "subtract", False)) not in (False, True):
            raise InvalidTypeError(f"subtract must be True or False, not {subtract!r}")

    def _require(self, low: int, high: int, *names: str) -> None:
        for name in names:
            value = vars(self)[name] = as_integer(name, getattr(self, name))
            if not low <= value <= high:
                negated = name.endswith("zero_point") and low <= -value <= high
                hint = "; an offset is the zero point negated" if negated else ""
                raise InvalidValueError(f"{name} must be from {low} to {high}, not {value}{hint}")

    def __call__(self, a: ArrayLike, b: ArrayLike, out: np.ndarray | None = None) -> np.ndarray:
        """The result's codes. `a` and `b` broadcast as in NumPy."""
        a, b = as_codes(a, self.dtype), as_codes(b, self.dtype)
        return self._loop(a.shape, b.shape).run(out, a, b)

    def _reference(self) -> Binary:
        raise NotImplementedError

    def _slopes(self) -> tuple[float, float] | None:
        """Output codes for each code of a and of b, if the operator is linear."""
        return None

    def _codes(self) -> tuple[int, ...]:
        return (
            self.a_zero_point,
            self.b_zero_point,
            self.out_zero_point,
            self.activation_min,
            self.activation_max,
        )

    @cached_property
    def _fastest(self) -> Binary:
        return exact_shortcut(self._reference(), self._slopes(), *self._codes())

    @cached_property
    def _loop(self) -> Callable[[Shape, Shape], Loop]:
        @lru_cache(maxsize=64)
        def loop(*shapes: Shape) -> Loop:
            is_large = prod(broadcast_shape(*shapes)) >= _WORTH_A_SHORTCUT
            return (self._fastest if is_large and self.dtype.itemsize == 1 else self._reference()).loop(
                *shapes
            )

        return loop

    def __getstate__(self) -> dict[str, Any]:
        state = {field.name: getattr(self, field.name) for field in fields(self)}
        return {**state, "dtype": self.dtype.name}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, dtype=np.dtype(state["dtype"]))


@dataclass(frozen=True, kw_only=True)
class AddPlan(Plan):
    """TFLite's add, or with `subtract` its sub. Shifts are exponents: zero or negative, for a right shift."""

    left_shift: int
    a_multiplier: int
    a_shift: int
    b_multiplier: int
    b_shift: int
    out_multiplier: int
    out_shift: int
    rounding: str = "double"
    subtract: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("rounding", self.rounding, ROUNDINGS)
        self._require(0, 31 - 8 * self.dtype.itemsize, "left_shift")
        self._require(0, _INT32_MAX, "a_multiplier", "b_multiplier", "out_multiplier")
        self._require(MIN_SHIFT, 0, "a_shift", "b_shift", "out_shift")

    def xtensa_context(self, a_shape: Sequence[int], b_shape: Sequence[int]) -> XtensaContext:
        """The Xtensa Vision DSP's context for inputs of these NumPy shapes: int8, up to rank 4."""
        if self.dtype != np.int8:
            raise InvalidTypeError(f"the Xtensa add takes int8 only, not {self.dtype}")
        if self.subtract:
            raise InvalidValueError("the Xtensa context is for add, not sub")
        a_dims, b_dims = xtensa_dims(a_shape), xtensa_dims(b_shape)
        out_dims = xtensa_dims(broadcast_shape(tuple(a_shape), tuple(b_shape)))
        return XtensaContext(
            a_dims, b_dims, out_dims, *(getattr(self, name) for name in XtensaContext._fields[3:])
        )

    def _reference(self) -> Binary:
        pairs = (
            self.a_multiplier,
            self.a_shift,
            self.b_multiplier,
            self.b_shift,
            self.out_multiplier,
            self.out_shift,
        )
        constants = *self._codes(), self.left_shift, -1 if self.subtract else 1, *pairs
        return Binary(("elementwise.integers.add", self.rounding), self.dtype, constants)

    def _slopes(self) -> tuple[float, float]:
        common = self.out_multiplier * 2.0 ** (self.out_shift + self.left_shift - 62)
        a, b = self.a_multiplier * 2.0**self.a_shift, self.b_multiplier * 2.0**self.b_shift
        return a * common, (-b if self.subtract else b) * common


@dataclass(frozen=True, kw_only=True)
class MulPlan(Plan):
    """TFLite's mul. XNNPACK's on aarch64 is the same with single rounding."""

    out_multiplier: int
    out_shift: int
    rounding: str = "double"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("rounding", self.rounding, ROUNDINGS)
        self._require(0, _INT32_MAX, "out_multiplier")
        self._require(MIN_SHIFT, MAX_SHIFT, "out_shift")
        if self.dtype.itemsize == 2 and (self.a_zero_point or self.b_zero_point or self.out_zero_point):
            raise InvalidValueError("int16 mul needs zero points of 0, as it does in TFLite")

    def _reference(self) -> Binary:
        constants = *self._codes(), self.out_multiplier, self.out_shift
        return Binary(("elementwise.integers.mul", self.rounding), self.dtype, constants)


@dataclass(frozen=True, kw_only=True)
class XnnpackAddPlan(Plan):
    """XNNPACK's add, or with `subtract` its sub: one multiplier an input, and one rounding shift."""

    a_multiplier: int
    b_multiplier: int
    right_shift: int
    subtract: bool = False

    def __post_init__(self) -> None:
        element_type(self.dtype, OPERAND_TYPES[:2])
        super().__post_init__()
        self._require(0, 1 << 21, "a_multiplier", "b_multiplier")
        self._require(1, 30, "right_shift")

    def _reference(self) -> Binary:
        a, b = self.a_multiplier, -self.b_multiplier if self.subtract else self.b_multiplier
        bias = (1 << self.right_shift - 1) - a * self.a_zero_point - b * self.b_zero_point
        return linear(self.dtype, a, b, bias, 0, self.right_shift, *self._codes()[2:])

    @property
    def _fastest(self) -> Binary:
        return self._reference()
