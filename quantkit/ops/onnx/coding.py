"""What plans that work on real values share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from quantkit.element_types import code_range
from quantkit.errors import InvalidValueError, check_choice
from quantkit.graph import Node, Tensor
from quantkit.jit.steps import Step
from quantkit.ops.fused_activation import ACTIVATIONS
from quantkit.ops.plan import Plan, Shaped, Spec, per_tensor, require_type

FLOAT = np.dtype(np.float32)
BYTES = ("int8", "uint8")


@dataclass(frozen=True)
class Coding:
    """How a tensor holds real values: as codes, or as float32 with a scale of 1."""

    dtype: np.dtype[Any]
    scale: float = 1.0
    zero_point: int = 0
    activation: str = "none"
    #: What ONNX Runtime has added to the codes and their zero point: 128 where it takes int8 as uint8.
    offset: int = 0

    @classmethod
    def of(cls, node: Node, tensor: Tensor) -> Coding:
        """For one of a node's inputs, or for its output."""
        scale, zero_point = (1.0, 0) if tensor.dtype == FLOAT else per_tensor(tensor)
        activation = node.attributes.get("activation", "none") if tensor in node.outputs else "none"
        offset = 128 if node.attributes.get("as_uint8") and tensor.dtype == np.int8 else 0
        return cls(tensor.dtype, scale, zero_point, activation, offset)

    @property
    def zero(self) -> np.float32:
        """The zero point as ONNX Runtime has it."""
        return np.float32(self.zero_point + self.offset)

    def __post_init__(self) -> None:
        require_type(Spec((), self.dtype), *BYTES, "int16", "uint16", "float32", what="a tensor's type")
        check_choice("activation", self.activation, ACTIVATIONS)

    @property
    def limits(self) -> np.ndarray:
        """The lowest and the highest value that the tensor may hold."""
        limits = np.array(ACTIVATIONS[self.activation], FLOAT)
        return limits if self.dtype == FLOAT else np.clip(self._codes(limits), *code_range(self.dtype))

    @property
    def code_limits(self) -> dict[str, int]:
        """The same as a plan's fields."""
        return dict(zip(("activation_min", "activation_max"), map(int, self.limits), strict=True))

    def real(self, held: np.ndarray) -> np.ndarray:
        """DequantizeLinear."""
        return np.asarray((held.astype(FLOAT) - np.float32(self.zero_point)) * np.float32(self.scale))

    def held(self, real: np.ndarray) -> np.ndarray:
        """The activation, and then QuantizeLinear."""
        return (
            np.asarray(np.clip(real, *self.limits))
            if self.dtype == FLOAT
            else self.nearest(self._codes(real) + self.offset)
        )

    def nearest(self, codes: np.ndarray) -> np.ndarray:
        """Codes that may have a fraction and include `offset`, rounded to even and limited."""
        low, high = self.limits
        return np.asarray(np.fmin(np.fmax(np.rint(codes) - self.offset, low), high), self.dtype)

    def _codes(self, real: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.rint(real / np.float32(self.scale)) + np.float32(self.zero_point)


def numbers(*codings: Coding) -> np.ndarray:
    """Codings as `kernels.onnx.codings.Coding` reads them."""
    rows = [(each.scale, each.zero_point, *(each.limits - each.zero_point), each.offset) for each in codings]
    return np.array(rows, FLOAT).ravel()


def real_constant(tensor: Tensor) -> np.ndarray:
    """The real values of weights or of a bias, which may have a scale for each channel."""
    if tensor.dtype == FLOAT:
        return tensor.values
    if tensor.encoding is None:
        raise InvalidValueError(f"tensor {tensor.name!r} ({tensor.dtype}) is not quantized")
    scale, zero_point = tensor.encoding.parameters(tensor.shape)
    return (tensor.values - zero_point if zero_point.any() else tensor.values).astype(FLOAT) * scale


def is_fused(node: Node, *tensors: Tensor) -> bool:
    """Whether ONNX Runtime has an integer kernel for a node with these tensors, and uses it."""
    return all(tensor.dtype.name in BYTES for tensor in tensors) and not node.attributes.get("in_float")


def fma(a: Any, b: Any, c: Any) -> np.ndarray:
    """`a * b + c` of float32, with one rounding."""
    a, b, c = (np.asarray(each, FLOAT).astype(np.float64) for each in (a, b, c))
    product = a * b  # exact
    total = np.asarray(product + c)
    # Rounding twice goes wrong only from a tie, so a sum that was not exact is made odd, which no tie is.
    with np.errstate(invalid="ignore"):
        error = (product - (total - (total - product))) + (c - (total - product))
    is_moved = (error != 0) & (total.view(np.int64) & 1 == 0) & np.isfinite(total)
    return np.where(is_moved, np.nextafter(total, np.copysign(np.inf, error)), total).astype(FLOAT)


def polynomial(x: np.ndarray, coefficients: Sequence[float]) -> np.ndarray:
    """Horner's rule with fused steps, from the highest power down."""
    total = np.full_like(x, coefficients[0])
    for coefficient in coefficients[1:]:
        total = fma(total, x, coefficient)
    return total


def in_turn(terms: np.ndarray, axis: int) -> np.ndarray:
    """The sum along an axis from first to last. `np.sum` has an order of its own."""
    return np.add.accumulate(terms, axis).take(-1, axis)


@dataclass(frozen=True, kw_only=True, eq=False)
class RealPlan(Plan):
    """Dequantizes one input, computes in float32, and quantizes. A subclass defines `_shape` and `_real`."""

    source: Coding
    result: Coding

    def _shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The output's shape. It refuses an input's that does not fit."""
        return shape

    def _real(self, x: np.ndarray) -> np.ndarray:
        """The heart of `reference`, from real values to real values."""
        raise NotImplementedError

    def results(self, *inputs: Shaped) -> tuple[Spec, ...]:
        (x,) = inputs
        require_type(x, self.source.dtype.name)
        return (Spec(self._shape(x.shape), self.result.dtype),)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            return self.result.held(self._real(self.source.real(inputs[0])))

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        """A subclass with no kernel runs its reference."""
        return [lambda: np.copyto(outputs[0], self.reference(*inputs))]

    @property
    def _types(self) -> tuple[str, str]:
        return self.source.dtype.name, self.result.dtype.name


def codings(node: Node, position: int = 0) -> dict[str, Any]:
    """The fields of `RealPlan`."""
    return {"source": Coding.of(node, node.input(position)), "result": Coding.of(node, node.output)}
