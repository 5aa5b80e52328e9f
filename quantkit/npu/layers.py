"""One operator of a model, run by the driver as a graph of its own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

import quantkit_openvx as vx
from quantkit.encodings import Affine
from quantkit.errors import InvalidValueError
from quantkit.graph import Node, Tensor
from quantkit.npu.errors import DriverError
from quantkit.npu.worker import Worker, find_driver
from quantkit.ops.convolution import window_fields
from quantkit.ops.fused_activation import xnnpack_range
from quantkit.ops.matrix import Operands
from quantkit.ops.plan import per_tensor
from quantkit.ops.pooling import pool_fields

_TO_PLANES, _TO_PIXELS = (0, 3, 1, 2), (0, 2, 3, 1)
_MATRIX = {"CONV_2D": "convolution", "DEPTHWISE_CONV_2D": "depthwise", "FULLY_CONNECTED": "dense"}
_POOLS = {"AVERAGE_POOL_2D": "average_pool", "MAX_POOL_2D": "max_pool"}
_RESIZES = {"RESIZE_BILINEAR": "bilinear", "RESIZE_NEAREST_NEIGHBOR": "nearest"}
_ACTIVATIONS = ("HARD_SWISH", "LOGISTIC", "RELU", "RELU6", "RELU_N1_TO_1", "TANH")
_OTHERS = {
    "ADD": "add",
    "SUB": "sub",
    "MUL": "mul",
    "CONCATENATION": "concatenate",
    "QUANTIZE": "convert",
    "DEQUANTIZE": "convert",
    "LEAKY_RELU": "leaky_relu",
    "SOFTMAX": "softmax",
}
#: The operators that the driver has a layer for.
OPERATORS = frozenset((*_MATRIX, *_POOLS, *_RESIZES, *_ACTIVATIONS, *_OTHERS))

_Operand = tuple[np.ndarray, vx.Quantization]


class LayerRunner:
    """The driver in a process of its own, which is started again whenever a layer ends it.

    A layer that takes more than `patience` seconds is an error: the emulator never finishes some.
    """

    def __init__(self, target: int | None, patience: float | None = None) -> None:
        self.driver, self._target, self._patience = find_driver(), target, patience
        self._start()

    def _start(self) -> None:
        self._worker = Worker(self.driver, self._patience)
        try:
            self.implementation, self.target = self._worker.call("start", self._target)
        except DriverError:
            self._worker.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._worker.close()

    def run(self, node: Node, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """The node's output, given the inputs that its plan takes. Both have the model's layout."""
        if node.operator not in OPERATORS:
            raise InvalidValueError(f"the driver has no layer for {node.operator}")
        operands = [(array, _quantization(node.input(position))) for position, array in enumerate(inputs)]
        if node.operator in _MATRIX:
            result = self._matrix(node, operands[0])
        elif node.operator in _POOLS:
            fields = pool_fields(node)
            options = {
                "size": fields["window"],
                "stride": fields["stride"],
                "padding": _padding_pairs(fields),
            }
            result = self._on_planes(_POOLS[node.operator], operands, node.output, options)
        elif node.operator in _RESIZES:
            options = {
                name: bool(node.attributes.get(name)) for name in ("align_corners", "half_pixel_centers")
            }
            result = self._on_planes(
                "resize", operands, node.output, {"method": _RESIZES[node.operator], **options}
            )
        elif node.operator == "SOFTMAX":
            result = self._softmax(node, inputs[0])
        elif node.operator in _ACTIVATIONS:
            result = self._call("activation", operands, node.output, {"function": node.operator.lower()})
        else:
            attribute = node.attributes.get
            known = {
                "CONCATENATION": {"axis": attribute("axis", 0)},
                "LEAKY_RELU": {"slope": attribute("alpha", 0)},
            }
            result = self._call(_OTHERS[node.operator], operands, node.output, known.get(node.operator, {}))
        if node.attributes.get("activation", "none") != "none":
            # The driver has no fused activation. It is a limit on the codes, so it is applied here.
            limits = xnnpack_range(node)
            result = np.clip(result, limits["activation_min"], limits["activation_max"])
        return result

    def _call(
        self, method: str, operands: Sequence[_Operand], out: Tensor, options: dict[str, Any]
    ) -> np.ndarray:
        if not self._worker.usable:
            self._start()
        arrays = [(np.ascontiguousarray(array), quantization) for array, quantization in operands]
        spec = vx.Spec("tensor", out.shape or (1,), out.dtype.name, _quantization(out))
        return self._worker.call("layer", method, arrays, spec, options).reshape(out.shape)

    def _on_planes(
        self, method: str, operands: Sequence[_Operand], out: Tensor, options: dict[str, Any]
    ) -> np.ndarray:
        """The driver has the channels of images and of weights before their rows."""
        planes = [
            (array.transpose(_TO_PLANES) if array.ndim == 4 else array, rest) for array, rest in operands
        ]
        out = replace(out, shape=tuple(out.shape[axis] for axis in _TO_PLANES))
        return self._call(method, planes, out, options).transpose(_TO_PIXELS)

    def _matrix(self, node: Node, x: _Operand) -> np.ndarray:
        found, method = Operands(node), _MATRIX[node.operator]
        weights = found.weights.values
        bias = (
            np.zeros(weights.shape[found.channel_axis], np.int32) if found.bias is None else found.bias.values
        )
        constants = [
            (weights, _affine(found.weight_scales, found.weight_zero_points, int(method == "depthwise"))),
            (bias, _affine(np.float32(found.input_scale) * found.weight_scales, 0, 0)),
        ]
        if method == "dense":
            rows = x[0].reshape(-1, weights.shape[1])
            out = replace(node.output, shape=(len(rows), len(weights)))
            return self._call(method, [(rows, x[1]), *constants], out, {}).reshape(node.output.shape)
        fields = window_fields(node)
        options = {
            "stride": fields["stride"],
            "dilation": fields["dilation"],
            "padding": _padding_pairs(fields),
        }
        return self._on_planes(method, [x, *constants], node.output, options)

    def _softmax(self, node: Node, x: np.ndarray) -> np.ndarray:
        """Most chips' softmax garbles int8, so it is given the same values as uint8."""
        source, out = (_as_uint8(tensor) for tensor in (node.input(0), node.output))
        rows = (x.view(np.uint8) ^ 0x80 if x.dtype == np.int8 else x).reshape(-1, x.shape[-1])
        options = {"beta": node.attributes.get("beta", 1.0)}
        result = self._call(
            "softmax", [(rows, _quantization(source))], replace(out, shape=rows.shape), options
        )
        return ((result ^ 0x80).view(np.int8) if node.output.dtype == np.int8 else result).reshape(x.shape)


def _as_uint8(tensor: Tensor) -> Tensor:
    if tensor.dtype != np.int8:
        return tensor
    scale, zero_point = per_tensor(tensor)
    return replace(tensor, dtype=np.dtype(np.uint8), encoding=Affine("uint8", scale, zero_point + 128))


def _padding_pairs(fields: dict[str, Any]) -> tuple[Sequence[int], Sequence[int]]:
    return fields["padding"][:2], fields["padding"][2:]


def _quantization(tensor: Tensor) -> vx.Quantization:
    return None if tensor.encoding is None else vx.Affine(*per_tensor(tensor))


def _affine(scales: np.ndarray, zero_points: Any, axis: int) -> vx.Quantization:
    zero_points = np.broadcast_to(zero_points, scales.shape).tolist()
    if scales.size == 1:
        return vx.Affine(scales.item(), zero_points[0])
    return vx.PerChannel(tuple(scales.tolist()), tuple(zero_points), axis)
