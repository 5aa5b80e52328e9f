"""SOFTMAX, along the last axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from quantkit.element_types import code_range
from quantkit.errors import InvalidValueError, check_choice
from quantkit.graph import Node
from quantkit.jit.steps import Call, Scratch, Step
from quantkit.ops.checks import (
    CODE_TYPES,
    only_input,
    require_codes,
    require_factors,
    require_range,
)
from quantkit.ops.fixed_point import (
    exp_of_negative,
    halved,
    one_over_one_plus,
    product,
    rounded,
)
from quantkit.ops.multipliers import (
    MAX_MULTIPLIER,
    factor_fields,
    scaled_in_numpy,
    split_real,
)
from quantkit.ops.plan import Plan, Shaped, Spec, per_tensor, require_type
from quantkit.runtimes import MULTIPLIER_ROUNDINGS, Runtime

_ELEMENTS_IN_A_GRAIN = 1 << 11


@dataclass(frozen=True, kw_only=True, eq=False)
class RowSoftmaxPlan(Plan):
    """What every runtime's softmax shares: it looks up each code's distance below the largest of its row."""

    input_dtype: np.dtype[Any]
    dtype: np.dtype[Any]

    def exponentials(self) -> np.ndarray:
        """The table, with an entry for each distance."""
        raise NotImplementedError

    def _normalised(self, exponentials: np.ndarray) -> np.ndarray:
        """The codes, not yet limited, of rows of table entries."""
        raise NotImplementedError

    def _kernel(self) -> tuple[tuple[Any, ...], np.ndarray]:
        """The kernel's name and variant, and its constants."""
        raise NotImplementedError

    def results(self, *inputs: Shaped) -> tuple[Spec, ...]:
        x = only_input(inputs, self.input_dtype)
        if not x.shape or not x.shape[-1]:
            raise InvalidValueError(
                f"its input has shape {x.shape}, and must have a last axis that is not empty"
            )
        return (Spec(x.shape, self.dtype),)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        x = inputs[0].astype(np.int64)
        codes = self._normalised(self.exponentials()[x.max(axis=-1, keepdims=True) - x])
        return np.clip(codes, *code_range(self.dtype)).astype(self.dtype)

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        (x,), (kernel, constants) = inputs, self._kernel()
        length, table = x.shape[-1], self.exponentials().astype(constants.dtype)
        arguments = length, table, constants, Scratch(4 * length), x, outputs[0]
        return [Call(kernel, x.size // length, arguments, 1 + _ELEMENTS_IN_A_GRAIN // (length + 32))]

    def _require_8_bit_input(self) -> None:
        require_type(Spec((), self.input_dtype), "int8", "uint8")
        require_type(Spec((), self.dtype), self.input_dtype.name, "int16", what="its output")


def _bit_length(sums: np.ndarray) -> np.ndarray:
    return np.frexp(sums)[1].astype(np.int64)


@dataclass(frozen=True, kw_only=True, eq=False)
class SoftmaxPlan(RowSoftmaxPlan):
    """TFLite's for 8-bit inputs. The output covers 0 to 1 with all of its type."""

    #: From a difference of codes to beta times its value, in fixed point with 5 integer bits.
    input_multiplier: int
    input_shift: int
    #: A code that is further below the largest than this counts for nothing.
    diff_min: int
    rounding: str

    def __post_init__(self) -> None:
        self._require_8_bit_input()
        check_choice("rounding", self.rounding, MULTIPLIER_ROUNDINGS)
        require_range(self, 0, MAX_MULTIPLIER, "input_multiplier")
        require_range(self, 0, 31, "input_shift")
        require_range(self, -(MAX_MULTIPLIER >> self.input_shift), 0, "diff_min")

    def exponentials(self) -> np.ndarray:
        differences = -np.arange(256)
        counts = differences >= self.diff_min
        # With no right shift to follow, both roundings are this one product.
        fixed = product(differences * counts << self.input_shift, self.input_multiplier)
        return exp_of_negative(fixed, 5) * counts

    def _normalised(self, exponentials: np.ndarray) -> np.ndarray:
        total = halved(exponentials, 12).sum(axis=-1, keepdims=True)  # with 19 fraction bits
        bits = _bit_length(total)
        # The sum is first shifted into [1, 2).
        reciprocal = one_over_one_plus((total << 62 - bits >> 30) - (1 << 31))
        shift = bits + 11 - 8 * self.dtype.itemsize
        return halved(product(exponentials, reciprocal), shift) + code_range(self.dtype)[0]

    def _kernel(self) -> tuple[tuple[Any, ...], np.ndarray]:
        return ("tensor.softmax.fixed_point", self.input_dtype.name, self.dtype.name), np.zeros(1, np.int32)


@dataclass(frozen=True, kw_only=True, eq=False)
class Softmax16Plan(RowSoftmaxPlan):
    """TFLite's for int16, which interpolates in two tables of 513 int16."""

    #: From a difference of codes to beta times its value, on a scale where -10 is -65535.
    input_multiplier: int
    input_shift: int
    rounding: str
    #: exp(x) from -10 to 0, and 1 / (1 + x) from 0 to 1.
    exp_table: np.ndarray
    reciprocal_table: np.ndarray

    def __post_init__(self) -> None:
        require_type(Spec((), self.input_dtype), "int16")
        require_type(Spec((), self.dtype), "int16", what="its output")
        require_factors(self, "input_")
        for table in self.exp_table, self.reciprocal_table:
            if table.shape != (513,) or table.dtype != np.int16 or table.min() < 0 or table.max() < 2:
                raise InvalidValueError("each of its tables must be 513 int16 that are not negative")

    def exponentials(self) -> np.ndarray:
        scaled = scaled_in_numpy(-np.arange(65536), self.input_multiplier, self.input_shift, self.rounding)
        return _interpolated(self.exp_table, scaled + 65535)

    def _normalised(self, exponentials: np.ndarray) -> np.ndarray:
        total = exponentials.sum(axis=-1, keepdims=True)
        bits = _bit_length(total)
        fraction = halved(total << 62 - bits, 45) - 65536  # of the sum, shifted into [1, 2)
        return halved(exponentials * _interpolated(self.reciprocal_table, fraction), bits - 1)

    def _kernel(self) -> tuple[tuple[Any, ...], np.ndarray]:
        return ("tensor.softmax.interpolated",), self.reciprocal_table.astype(np.int32)


def _interpolated(table: np.ndarray, position: np.ndarray) -> np.ndarray:
    entry, fraction = np.divmod(np.clip(position, 0, 65535), 128)
    return table[entry] + (np.diff(table)[entry] * fraction + 64 >> 7)


@dataclass(frozen=True, kw_only=True, eq=False)
class FloatSoftmaxPlan(RowSoftmaxPlan):
    """LiteRT's optimized kernel for 8-bit inputs, as it is on x86."""

    #: Beta times the input's scale.
    input_scale: float
    out_scale: float
    out_zero_point: int

    def __post_init__(self) -> None:
        self._require_8_bit_input()
        require_codes(self, "out_zero_point")
        if not (0 <= self.input_scale < math.inf and 2.0**-64 < self.out_scale < 2.0**64):
            raise InvalidValueError("its beta must not be negative, and its scales must be of ordinary size")

    @np.errstate(over="ignore")
    def exponentials(self) -> np.ndarray:
        x = np.float32(-self.input_scale) * np.arange(256, dtype=np.float32)
        return np.exp(x.astype(np.float64)).astype(np.float32)

    def _normalised(self, exponentials: np.ndarray) -> np.ndarray:
        total = exponentials.cumsum(axis=-1)[..., -1:]  # in order, since float addition depends on it
        steps = exponentials * (1 / (total * np.float32(self.out_scale)))
        return rounded(np.trunc(steps + 0.5) if self.dtype == np.uint8 else steps) + self.out_zero_point

    def _kernel(self) -> tuple[tuple[Any, ...], np.ndarray]:
        kernel = "tensor.softmax.floating_point", self.input_dtype.name, self.dtype.name
        return kernel, np.array([self.out_scale, self.out_zero_point], np.float32)


def _table(function: Callable[[Any], Any], width: int, zero_point: int, real: Any) -> np.ndarray:
    """TFLite's table of a function over an interval of this `width`, in the float type `real`.

    Each entry is lowered by half of the error that interpolation would make midway to the next.
    """
    scale = real(width) / real(65535)
    first, last = scale * real(-32768 - zero_point), scale * real(32767 - zero_point)
    step, out_scale = (last - first) / 512, real(2) / real(65535)
    to_codes = real(65536) / (out_scale * 32767 - out_scale * -32768)
    x = first + np.arange(513, dtype=real) * step
    ends, middles = function(x) * to_codes, function(x[:-1] + step / 2) * to_codes
    error = rounded((ends[1:] + rounded(ends[:-1]).astype(real)) / 2) - rounded(middles)
    entries = np.append(rounded(ends[:-1]) - rounded(error / 2), rounded(function(last) * to_codes))
    return np.clip(entries, -32768, 32767).astype(np.int16)


def _for_int16(node: Node, factor: float, rounding: str, real: Any) -> Softmax16Plan:
    return Softmax16Plan(
        input_dtype=node.input(0).dtype,
        dtype=node.output.dtype,
        rounding=rounding,
        exp_table=_table(lambda x: real(np.exp(np.float64(x))), 10, 32767, real),
        reciprocal_table=_table(lambda x: 1 / (1 + x), 1, -32768, real),
        **factor_fields(factor / (10 / 65535), rounding, "input_"),
    )


def _scale_and_beta(node: Node) -> tuple[float, float]:
    require_type(node.input(0), *CODE_TYPES)
    require_type(node.output, *CODE_TYPES, what="its output")
    beta = float(np.float32(node.attributes.get("beta", 1.0)))
    if not 0 <= beta < math.inf:
        raise InvalidValueError(f"its beta is {beta}, and must be finite and not negative")
    return per_tensor(node.input(0))[0], beta


def tflite(node: Node, runtime: Runtime) -> Plan:
    (scale, beta), dtypes = (
        _scale_and_beta(node),
        {"input_dtype": node.input(0).dtype, "dtype": node.output.dtype},
    )
    if node.input(0).dtype == np.int16:
        return _for_int16(node, scale * beta, runtime.rounding, np.float32)
    real = min(scale * beta * 2**26, 2 ** (30 if runtime.rounding == "single" else 31) - 1)
    if real <= 1:
        raise InvalidValueError(
            f"beta * input scale is {scale * beta:g}, and must exceed 2^-26. TFLite aborts here"
        )
    multiplier, shift = split_real(real, runtime.rounding == "single")
    diff_min = -(31 << 26 >> shift)
    return SoftmaxPlan(
        input_multiplier=multiplier, input_shift=shift, diff_min=diff_min, rounding=runtime.rounding, **dtypes
    )


@np.errstate(over="ignore")
def litert(node: Node, runtime: Runtime) -> Plan:
    scale, beta = _scale_and_beta(node)
    factor = float(np.float32(scale) * np.float32(beta))
    if node.input(0).dtype == np.int16:
        return _for_int16(node, factor, runtime.rounding, np.float64)
    out_scale, zero_point = per_tensor(node.output)
    return FloatSoftmaxPlan(
        input_dtype=node.input(0).dtype,
        dtype=node.output.dtype,
        input_scale=factor,
        out_scale=out_scale,
        out_zero_point=zero_point,
    )
