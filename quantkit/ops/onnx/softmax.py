"""Softmax along the last axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from quantkit.errors import InvalidValueError
from quantkit.graph import Node
from quantkit.jit.steps import Call, Scratch, Step
from quantkit.kernels.onnx import exponential
from quantkit.ops.onnx.coding import FLOAT, RealPlan, codings, fma, in_turn, is_fused, numbers, polynomial
from quantkit.ops.plan import Plan
from quantkit.ops.table import Declined
from quantkit.runtimes import Runtime

_ELEMENTS_IN_A_GRAIN = 1 << 12


@dataclass(frozen=True, kw_only=True, eq=False)
class _RowPlan(RealPlan):
    def _shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        if not shape or not shape[-1]:
            raise InvalidValueError(f"its input of shape {shape} has no rows")
        return shape

    def _call(
        self, kernel: tuple[object, ...], constants: Sequence[object], x: np.ndarray, out: np.ndarray
    ) -> list[Step]:
        length = x.shape[-1]
        return [
            Call(kernel, x.size // length, (length, *constants, x, out), 1 + _ELEMENTS_IN_A_GRAIN // length)
        ]


@dataclass(frozen=True, kw_only=True, eq=False)
class QLinearSoftmaxPlan(_RowPlan):
    """Looks up a power for each code's distance below the largest of its row."""

    def _table(self, length: int) -> np.ndarray:
        """The powers, as large as a row's sum allows, and then the number of codes from 0 to 1."""
        shift = max(0.0, math.log(np.finfo(FLOAT).max / np.float32(length)) - 5) / self.source.scale
        powers = [math.exp((shift - distance) * self.source.scale) for distance in range(256)]
        return np.array([*powers, np.floor(1 / np.float32(self.result.scale))], FLOAT)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        x, table = inputs[0].astype(np.int64), self._table(inputs[0].shape[-1])
        powers = table[x.max(axis=-1, keepdims=True) - x]
        with np.errstate(over="ignore"):
            steps = np.rint(powers * table[256] / in_turn(powers, -1)[..., None])
        return self.result.nearest(steps + self.result.zero_point)

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        constants = self.result.zero_point, int(self.result.limits[1]), self._table(inputs[0].shape[-1])
        return self._call(("onnx.softmax.of_codes", *self._types), constants, *inputs, *outputs)


@dataclass(frozen=True, kw_only=True, eq=False)
class RealSoftmaxPlan(_RowPlan):
    """Each power times the reciprocal of their sum."""

    #: How many sums it keeps, which is how many floats the CPU has in a register: 8 or 16.
    lanes: int

    def __post_init__(self) -> None:
        if self.lanes not in (8, 16):
            raise InvalidValueError(f"lanes must be 8 or 16, not {self.lanes}")

    def _real(self, x: np.ndarray) -> np.ndarray:
        powers = _exp(x - x.max(axis=-1, keepdims=True))
        padded = np.pad(powers, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % self.lanes)])
        sums = in_turn(padded.reshape(*x.shape[:-1], -1, self.lanes // 8, 8), -3).sum(axis=-2)
        while sums.shape[-1] > 1:
            sums = sums[..., ::2] + sums[..., 1::2]
        return powers * (1 / sums)

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        scratch = Scratch(FLOAT.itemsize * (inputs[0].shape[-1] + self.lanes))
        kernel = "onnx.softmax.in_float", self.lanes, *self._types
        return self._call(kernel, (numbers(self.source, self.result), scratch), *inputs, *outputs)


def _exp(x: np.ndarray) -> np.ndarray:
    x = np.maximum(x, np.float32(exponential.LOWEST_ARGUMENT))
    twos = fma(x, exponential.LOG2_E, exponential.ROUNDING_BIAS) - np.float32(exponential.ROUNDING_BIAS)
    for part in exponential.MINUS_LOG_2:
        x = fma(twos, part, x)
    return polynomial(x, exponential.POLYNOMIAL) * (twos.astype(np.int32) + 127 << 23).view(FLOAT)


@cache
def _lanes_of_this_cpu() -> int:
    extensions = np.show_config(mode="dicts")["SIMD Extensions"]
    present = [*extensions.get("baseline", ()), *extensions.get("found", ())]
    return 16 if any(name.startswith(("AVX512", "X86_V4")) for name in present) else 8


def _fields(node: Node) -> dict[str, Any]:
    fields = codings(node)  # ONNX has no beta, so a model that needs one has it in its scale
    source, beta = fields["source"], node.attributes.get("beta", 1.0)
    if not 0 < beta < math.inf or (beta != 1 and source.dtype == FLOAT):
        raise InvalidValueError(f"its beta is {beta}")
    return fields | {"source": replace(source, scale=float(np.float32(source.scale * beta)))}


def on_codes(node: Node, runtime: Runtime) -> Plan:
    if not is_fused(node, node.input(0), node.output):
        raise Declined("ONNX Runtime leaves it in float")
    return QLinearSoftmaxPlan(**_fields(node))


def in_float(node: Node, runtime: Runtime) -> Plan:
    return RealSoftmaxPlan(lanes=_lanes_of_this_cpu(), **_fields(node))
