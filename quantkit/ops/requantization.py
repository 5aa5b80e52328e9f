"""QUANTIZE between integer types (`conversion` has floats): codes of one encoding as another's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from quantkit.element_types import code_range
from quantkit.errors import InvalidValueError
from quantkit.graph import Node, Tensor
from quantkit.jit.steps import Step
from quantkit.kernels.elementwise.broadcast import Loop, broadcast_shape
from quantkit.kernels.elementwise.rows import Shape
from quantkit.ops import conversion
from quantkit.ops.look_up import every_code, look_up_steps
from quantkit.ops.multipliers import MAX_SHIFT, quantize_multiplier, scaled_in_numpy
from quantkit.ops.plan import Plan, Shaped, Spec, require_type
from quantkit.ops.table import Declined
from quantkit.ops.xnnpack_limits import check_types, checked_ratio
from quantkit.runtimes import RUNTIMES, Runtime


@dataclass(frozen=True, kw_only=True, eq=False)
class RequantizePlan(Plan):
    """Each array is one number, or broadcasts against the input to give one a channel."""

    input_dtype: np.dtype[Any]
    dtype: np.dtype[Any]
    input_zero_point: np.ndarray
    out_zero_point: np.ndarray
    multiplier: np.ndarray
    shift: np.ndarray
    rounding: str

    def results(self, *inputs: Shaped) -> tuple[Spec, ...]:
        (x,) = inputs
        require_type(x, self.input_dtype.name)
        if broadcast_shape(x.shape, *(each.shape for each in self._parameters())) != x.shape:
            raise InvalidValueError(f"its channels do not fit shape {x.shape}")
        return (Spec(x.shape, self.dtype),)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        centred = inputs[0].astype(np.int64) - self.input_zero_point
        codes = scaled_in_numpy(centred, self.multiplier, self.shift, self.rounding) + self.out_zero_point
        return np.clip(codes, *code_range(self.dtype)).astype(self.dtype)

    def _parameters(self) -> list[np.ndarray]:
        factors = [np.asarray(each, np.int32) for each in (self.multiplier, self.shift)]
        return factors + [np.asarray(each, np.int64) for each in (self.input_zero_point, self.out_zero_point)]

    def loop(self, shape: Shape) -> Loop:
        kernel = "elementwise.integers.requantize", self.rounding, self.input_dtype.name, self.dtype.name
        return Loop(kernel, self.dtype, [shape], self._parameters())

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        (x,), (out,) = inputs, outputs
        if x.itemsize == 1 and all(each.size == 1 for each in self._parameters()):
            return look_up_steps(out, x, self.reference(every_code(x.dtype)).ravel())
        return self.loop(x.shape).steps(out, x)


@dataclass(frozen=True, kw_only=True, eq=False)
class GroupedRequantizePlan(RequantizePlan):
    """LiteRT's optimized kernel between 8-bit types, with one scale a tensor.

    In whole groups of 16 elements, the right shift's ties go up. In the rest they go away from zero as usual.
    """

    def _in_groups(self, x: np.ndarray) -> np.ndarray:
        right = np.maximum(-self.shift, 0)
        high = scaled_in_numpy(
            x.astype(np.int64) - self.input_zero_point, self.multiplier, self.shift + right, "double"
        )
        codes = scaled_in_numpy(high, 1, 31 - right, "single") if right else high
        return np.clip(codes + self.out_zero_point, *code_range(self.dtype)).astype(self.dtype)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        groups, rest = np.split(inputs[0].ravel(), [inputs[0].size // 16 * 16])
        return np.append(self._in_groups(groups), super().reference(rest)).reshape(inputs[0].shape)

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        x, out, end = inputs[0].ravel(), outputs[0].ravel(), inputs[0].size // 16 * 16
        groups = look_up_steps(out[:end], x[:end], self._in_groups(every_code(x.dtype)).ravel())
        return groups + look_up_steps(out[end:], x[end:], super().reference(every_code(x.dtype)).ravel())


def _parameters(tensor: Tensor) -> tuple[np.ndarray, np.ndarray]:
    if tensor.encoding is None:
        raise InvalidValueError(f"tensor {tensor.name!r} ({tensor.dtype}) is not quantized")
    return tensor.encoding.parameters(tensor.shape)


def _plan(node: Node, multiplier: Any, shift: Any, rounding: str) -> RequantizePlan:
    return RequantizePlan(
        input_dtype=node.input(0).dtype,
        dtype=node.output.dtype,
        input_zero_point=_parameters(node.input(0))[1],
        out_zero_point=_parameters(node.output)[1],
        multiplier=np.asarray(multiplier, np.int32),
        shift=np.asarray(shift, np.int32),
        rounding=rounding,
    )


def _is_per_tensor(node: Node) -> bool:
    return all(
        tensor.encoding is None or np.size(tensor.encoding.scale) == 1
        for tensor in (node.input(0), node.output)
    )


def tflite(node: Node, runtime: Runtime) -> Plan:
    if node.input(0).dtype == np.float32:
        return conversion.quantize(node, runtime)
    ratios = _parameters(node.input(0))[0].astype(np.float64) / _parameters(node.output)[0]
    multipliers, shifts = quantize_multiplier(ratios, rounding=runtime.rounding)
    if np.max(shifts) > MAX_SHIFT:
        raise InvalidValueError(
            f"source scale / target scale is {ratios.max():g}; TFLite overflows from 2^{MAX_SHIFT} up"
        )
    return _plan(node, multipliers, shifts, runtime.rounding)


def litert(node: Node, runtime: Runtime) -> Plan:
    if node.input(0).dtype == np.float32 and _is_per_tensor(node):
        raise Declined("LiteRT's optimized kernel has two formulas")
    plan = tflite(node, RUNTIMES["tflite"])
    if _is_per_tensor(node) and node.input(0).dtype.itemsize == node.output.dtype.itemsize == 1:
        return GroupedRequantizePlan(**plan.__getstate__())
    return plan


def xnnpack(node: Node, runtime: Runtime) -> Plan:
    if node.input(0).dtype == np.float32:
        check_types("quantize", node.output.dtype)
        if not _is_per_tensor(node):
            raise Declined("XNNPACK's quantize takes one scale a tensor")
        return conversion.quantize(node, runtime)
    check_types("requantize", node.input(0).dtype, node.output.dtype)
    scales = _parameters(node.input(0))[0], _parameters(node.output)[0]
    ratios = checked_ratio("source scale / target scale", *scales, -8, 7, closed=True)
    # It computes (v * K + 128) >> 8, which is single rounding with the multiplier K and a shift of 23.
    return _plan(node, np.rint(256 * ratios), 23, "single")
