"""Functions of one code, and softmax. Each is its real function, quantized as the chip usually does."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from quantkit.element_types import code_range
from quantkit.graph import Node, Tensor
from quantkit.ops import conversion, softmax
from quantkit.ops.concatenation import ConcatenationPlan, concatenation
from quantkit.ops.look_up import LookUpPlan
from quantkit.ops.plan import Plan, per_tensor
from quantkit.ops.table import Declined
from quantkit.runtimes import FloatRounding, NanCode, Rule, Runtime, Scaling, ZeroPoint

_FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "HARD_SWISH": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "LOGISTIC": lambda x: 1 / (1 + np.exp(-x)),
    "QUANTIZE": lambda x: x,
    "RELU": lambda x: np.maximum(x, 0),
    "RELU6": lambda x: np.clip(x, 0, 6),
    "RELU_N1_TO_1": lambda x: np.clip(x, -1, 1),
    "TANH": np.tanh,
}
_FROM_FLOATS = Rule(Scaling.RECIPROCAL, ZeroPoint.BEFORE, FloatRounding.EVEN, NanCode.ZERO)


def require_8_bits(*tensors: Tensor) -> None:
    if any(tensor.dtype.name not in ("int8", "uint8") for tensor in tensors):
        raise Declined("only 8-bit layers were fitted")


def require_one_encoding(node: Node, *inputs: Tensor) -> None:
    """Decline a node that rescales. One that does not has nothing to round."""
    if any(tensor.encoding != node.output.encoding for tensor in inputs):
        raise Declined("it rescales")


def _table(
    function: Callable[[np.ndarray], np.ndarray], source: Tensor, target: Tensor, runtime: Runtime
) -> LookUpPlan:
    require_8_bits(source, target)
    (input_scale, input_zero_point), (scale, zero_point) = per_tensor(source), per_tensor(target)

    @np.errstate(over="ignore", invalid="ignore")
    def results(codes: np.ndarray) -> np.ndarray:
        steps = function((codes.astype(np.float32) - input_zero_point) * input_scale) / scale
        rounded = (
            np.rint(steps) + zero_point if runtime.npu.has_stream_processor else np.rint(steps + zero_point)
        )
        return np.clip(np.nan_to_num(rounded), *code_range(target.dtype)).astype(target.dtype)

    return LookUpPlan.of(results, source.dtype)


def function(node: Node, runtime: Runtime) -> Plan:
    if node.operator == "QUANTIZE" and node.input(0).dtype == np.float32:
        require_8_bits(node.output)
        return conversion.quantize(node, runtime._replace(rule=_FROM_FLOATS))
    slope = np.float32(node.attributes.get("alpha", 0))
    real = _FUNCTIONS.get(node.operator, lambda x: np.where(x < 0, x * slope, x))  # or LEAKY_RELU
    return _table(real, node.input(0), node.output, runtime)


def without_rescaling(node: Node, runtime: Runtime) -> Plan:
    """A RELU or QUANTIZE that keeps the scale, so that it only limits the codes or moves their zero point."""
    require_8_bits(node.input(0), node.output)
    if per_tensor(node.input(0))[0] != per_tensor(node.output)[0]:
        raise Declined("it rescales")
    return function(node, runtime)


def real_softmax(node: Node, runtime: Runtime) -> Plan:
    require_8_bits(node.input(0), node.output)
    return softmax.litert(node, runtime)


def plain_concatenation(node: Node, runtime: Runtime) -> Plan:
    require_one_encoding(node, *map(node.input, range(len(node.inputs))))
    return _concatenation(node, runtime)


def _concatenation(node: Node, runtime: Runtime) -> ConcatenationPlan:
    if runtime.npu.has_stream_processor and len(node.output.shape) == 1:
        raise Declined("the driver garbles a concatenation of one dimension")
    return concatenation(node, runtime)


def rescaling_concatenation(node: Node, runtime: Runtime) -> Plan:
    rescalers = tuple(
        None
        if part.encoding == node.output.encoding
        else _table(_FUNCTIONS["QUANTIZE"], part, node.output, runtime)
        for part in map(node.input, range(len(node.inputs)))
    )
    return ConcatenationPlan(axis=_concatenation(node, runtime).axis, rescalers=rescalers)
