"""The layers that a graph can be given. Each checks its shapes, which the driver takes on trust."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np

from quantkit_openvx import _api
from quantkit_openvx._reference import Reference
from quantkit_openvx._windows import Padding, Pair, Window, check_shape, images
from quantkit_openvx.data import Scalar, Tensor
from quantkit_openvx.errors import UsageError
from quantkit_openvx.formats import PerChannel, whole_number

if TYPE_CHECKING:
    from quantkit_openvx.graph import Node

#: Each function's vx_nn_activation_function_e. Leaky ReLU has a call of its own.
ACTIVATIONS = {
    "logistic": 0x1D000,
    "tanh": 0x1D001,
    "relu": 0x1D002,
    "relu6": 0x71D001,
    "relu_n1_to_1": 0x71D002,
    "hard_swish": 0x71D006,
}


class Layers(Reference):
    """The methods of `Graph` that add one operator.

    Images are (batch, channels, height, width). Every method takes its output tensor, `out`, which must have
    the result's shape, and whose type and quantization the result is rounded and saturated to.
    """

    def _operator(
        self,
        inputs: Sequence[Tensor],
        out: Tensor,
        create: Callable[..., int],
        constants: Sequence[Tensor | None] = (),
    ) -> Node:
        """Add the node that `create` makes from the C handles of the graph, inputs, constants and output."""
        raise NotImplementedError

    def add(self, a: Tensor, b: Tensor, out: Tensor) -> Node:
        """Add a node that computes `out = a + b`, with NumPy's broadcasting.

        >>> import quantkit_openvx as vx
        >>> context = vx.Context()
        >>> a, b, out = (vx.Tensor(context, (2,), "uint8", vx.Affine(0.5, 100)) for _ in range(3))
        >>> graph = vx.Graph(context)
        >>> node = graph.add(a, b, out)
        >>> a.write([101, 250]); b.write([102, 250]); graph.process()
        >>> out.read().tolist()
        [103, 255]
        """
        self._check_broadcast(a, b, out)
        call = self._api.vxTensorAddNode
        return self._operator([a, b], out, lambda graph, a, b, out: call(graph, a, b, _api.SATURATE, out))

    def sub(self, a: Tensor, b: Tensor, out: Tensor) -> Node:
        """Add a node that computes `out = a - b`, with NumPy's broadcasting.

        >>> import quantkit_openvx as vx
        >>> graph = vx.Graph(context := vx.Context())
        >>> node = graph.sub(*(vx.Tensor(context, shape, "float16") for shape in [(2, 3), (3,), (2, 3)]))
        """
        self._check_broadcast(a, b, out)
        call = self._api.vxTensorSubtractNode
        return self._operator([a, b], out, lambda graph, a, b, out: call(graph, a, b, _api.SATURATE, out))

    def mul(self, a: Tensor, b: Tensor, out: Tensor) -> Node:
        """Add a node that computes `out = a * b`, with NumPy's broadcasting.

        >>> import quantkit_openvx as vx
        >>> graph = vx.Graph(context := vx.Context())
        >>> node = graph.mul(*(vx.Tensor(context, shape, "float16") for shape in [(2, 3), (3,), (2, 3)]))
        """
        self._check_broadcast(a, b, out)
        call, policies = self._api.vxTensorMultiplyNode, (_api.SATURATE, _api.ROUND_TO_EVEN)
        with self._using(), Scalar(self._root(), "float32", 1.0) as factor:  # type: ignore[arg-type]
            one = factor._handle
            node = self._operator([a, b], out, lambda g, a, b, out: call(g, a, b, one.value, *policies, out))
            self._handle.hold(one)
        return node

    def convolution(
        self,
        x: Tensor,
        weights: Tensor,
        bias: Tensor | None,
        out: Tensor,
        *,
        stride: Pair = 1,
        padding: Padding = 0,
        dilation: Pair = 1,
    ) -> Node:
        """Add a convolution.

        Args:
            weights: (output channels, input channels, height, width), quantized per tensor or along axis 0.
            bias: One for each output channel, or None. For quantized layers it is int32, and its scale is
                the input's times the weights'. Write both first: they become constants.
            stride, dilation: One number, or (vertical, horizontal).
            padding: One number, or ((top, bottom), (left, right)). It is filled with real zeros.

        >>> import quantkit_openvx as vx
        >>> graph = vx.Graph(context := vx.Context())
        >>> shapes = (1, 1, 3, 3), (1, 1, 2, 2), (1, 1, 2, 2)
        >>> x, weights, out = (vx.Tensor(context, shape, "uint8", vx.Affine(1.0)) for shape in shapes)
        >>> weights.write([1, 0, 0, 1])
        >>> node = graph.convolution(x, weights, None, out)
        >>> x.write(list(range(9))); graph.process()
        >>> out.read()[0, 0].tolist()
        [[4, 6], [10, 12]]
        """
        self._check_tensors(x, weights, out)
        channels, depth, *size = images("the weights", weights)
        if depth != images("the input", x)[1]:
            raise UsageError(f"weights of shape {weights.shape} do not fit an input of shape {x.shape}")
        self._check_weights(weights, 0, bias)
        window = Window.checked(tuple(size), stride, padding, dilation)
        return self._convolution(x, weights, bias, out, window, channels, 0)

    def depthwise(
        self,
        x: Tensor,
        weights: Tensor,
        bias: Tensor | None,
        out: Tensor,
        *,
        stride: Pair = 1,
        padding: Padding = 0,
        dilation: Pair = 1,
    ) -> Node:
        """Add a convolution in which each output channel reads one input channel.

        The `weights` are (1, output channels, height, width), quantized per tensor or along axis 1. The
        output channels are a multiple of the input's. The other arguments are as for `convolution`.

        >>> import quantkit_openvx as vx
        >>> graph = vx.Graph(context := vx.Context())
        >>> shapes = (1, 2, 8, 8), (1, 2, 3, 3), (1, 2, 4, 4)
        >>> x, weights, out = (vx.Tensor(context, shape, "uint8", vx.Affine(1.0)) for shape in shapes)
        >>> weights.write([1] * 18)
        >>> node = graph.depthwise(x, weights, None, out, stride=2, padding=((0, 1), (0, 1)))
        """
        self._check_tensors(x, weights, out)
        one, channels, *size = images("the weights", weights)
        multiplier, rest = divmod(channels, images("the input", x)[1])
        if one != 1 or rest:
            raise UsageError(
                f"depthwise weights of shape {weights.shape} do not fit an input of shape {x.shape}"
            )
        self._check_weights(weights, 1, bias)
        window = Window.checked(tuple(size), stride, padding, dilation)
        return self._convolution(x, weights, bias, out, window, channels, multiplier)

    def dense(self, x: Tensor, weights: Tensor, bias: Tensor | None, out: Tensor) -> Node:
        """Add a node that computes `out = x @ weights.T + bias`.

        `x` is (batch, inputs) and `weights` is (outputs, inputs). The rest is as for `convolution`.

        >>> import quantkit_openvx as vx
        >>> graph = vx.Graph(context := vx.Context())
        >>> shapes = (1, 3), (2, 3), (1, 2)
        >>> x, weights, out = (vx.Tensor(context, shape, "uint8", vx.Affine(1.0)) for shape in shapes)
        >>> weights.write([[1, 1, 1], [0, 0, 2]])
        >>> node = graph.dense(x, weights, None, out)
        >>> x.write([1, 2, 4]); graph.process()
        >>> out.read().tolist()
        [[7, 8]]
        """
        self._check_tensors(x, weights, out)
        if not len(x.shape) == len(weights.shape) == 2 or x.shape[1] != weights.shape[1]:
            raise UsageError(
                "a dense layer takes (batch, inputs) and weights of (outputs, inputs), "
                f"not {x.shape} and {weights.shape}"
            )
        self._check_weights(weights, 0, bias)
        check_shape(out, (x.shape[0], weights.shape[0]))
        call, policies = self._api.vxFullyConnectedLayer, (_api.SATURATE, _api.ROUND_TO_EVEN)
        return self._operator([x], out, lambda *all: call(*all[:-1], *policies, all[-1]), [weights, bias])

    def max_pool(
        self, x: Tensor, out: Tensor, size: Pair, *, stride: Pair | None = None, padding: Padding = 0
    ) -> Node:
        """Add a node that takes the largest value in each window.

        The window's `size` and `stride` are one number, or (vertical, horizontal); the stride is the size
        unless given. `padding` is one number, or ((top, bottom), (left, right)).

        >>> import quantkit_openvx as vx
        >>> graph = vx.Graph(context := vx.Context())
        >>> x, out = (vx.Tensor(context, (1, 1, n, n), "uint8", vx.Affine(1.0)) for n in (4, 2))
        >>> node = graph.max_pool(x, out, 2)
        """
        return self._pool(_api.MAX_POOL, x, out, size, stride, padding)

    def average_pool(
        self,
        x: Tensor,
        out: Tensor,
        size: Pair,
        *,
        stride: Pair | None = None,
        padding: Padding = 0,
        count_padding: bool = False,
    ) -> Node:
        """Add a node that takes the mean of each window. The arguments are as for `max_pool`.

        The padding is left out of each mean, as in TFLite, unless `count_padding` makes it count as zeros.

        >>> import quantkit_openvx as vx
        >>> graph = vx.Graph(context := vx.Context())
        >>> x, out = (vx.Tensor(context, (1, 8, n, n), "uint8", vx.Affine(1.0)) for n in (7, 1))
        >>> node = graph.average_pool(x, out, 7)
        """
        kind = _api.AVERAGE_POOL if count_padding else _api.AVERAGE_POOL_WITHOUT_PADDING
        return self._pool(kind, x, out, size, stride, padding)

    def activation(self, x: Tensor, out: Tensor, function: str) -> Node:
        """Add a node that applies a `function` to each element.

        The functions are "relu", "relu6", "relu_n1_to_1", "logistic", "tanh" and "hard_swish".

        >>> import quantkit_openvx as vx
        >>> graph = vx.Graph(context := vx.Context())
        >>> x, out = (vx.Tensor(context, (3,), "uint8", vx.Affine(0.5, 100)) for _ in range(2))
        >>> node = graph.activation(x, out, "relu6")
        >>> x.write([0, 105, 255]); graph.process()
        >>> out.read().tolist()
        [100, 105, 112]
        """
        if not isinstance(function, str) or function not in ACTIVATIONS:
            raise UsageError(f"unknown activation {function!r}; choose from {', '.join(ACTIVATIONS)}")
        self._check_same_shape(x, out)
        call, code = self._api.vxActivationLayer, ACTIVATIONS[function]
        # The two ones are the factors of tanh's result and of its argument.
        return self._operator([x], out, lambda graph, x, out: call(graph, x, code, 1.0, 1.0, out))

    def leaky_relu(self, x: Tensor, out: Tensor, slope: float) -> Node:
        """Add a node that multiplies the negative elements by `slope`.

        >>> import quantkit_openvx as vx
        >>> graph = vx.Graph(context := vx.Context())
        >>> node = graph.leaky_relu(*(vx.Tensor(context, (8,), "float16") for _ in range(2)), 0.1)
        """
        self._check_same_shape(x, out)
        call, slope = self._api.vxLeakyReluLayer, _finite("the slope", slope)
        return self._operator([x], out, lambda graph, x, out: call(graph, x, slope, out))

    def convert(self, x: Tensor, out: Tensor) -> Node:
        """Add a node that gives `out` the real values of `x`: it quantizes, dequantizes or requantizes.

        >>> import quantkit_openvx as vx
        >>> graph = vx.Graph(context := vx.Context())
        >>> x, out = (vx.Tensor(context, (2,), "uint8", vx.Affine(scale)) for scale in (1.0, 0.25))
        >>> node = graph.convert(x, out)
        >>> x.write([3, 100]); graph.process()
        >>> out.read().tolist()
        [12, 255]
        """
        self._check_same_shape(x, out)
        return self._operator([x], out, self._api.vxTensorCopyNode)

    def softmax(self, x: Tensor, out: Tensor, *, axis: int = -1, beta: float = 1.0) -> Node:
        """Add a node that computes `exp(beta * x)`, divided by its sum along `axis`.

        >>> import quantkit_openvx as vx
        >>> graph = vx.Graph(context := vx.Context())
        >>> node = graph.softmax(*(vx.Tensor(context, (1, 10), "float16") for _ in range(2)))
        """
        self._check_same_shape(x, out)
        if (beta := _finite("beta", beta)) <= 0:
            raise UsageError(f"beta must be positive, not {beta}")
        params = _api.SoftmaxParams(beta, len(x.shape) - 1 - _axis(axis, x))
        return self._operator([x], out, _with_params(self._api.vxSoftmaxLayer2, params))

    def resize(
        self,
        x: Tensor,
        out: Tensor,
        method: Literal["bilinear", "nearest"] = "bilinear",
        *,
        align_corners: bool = False,
        half_pixel_centers: bool = False,
    ) -> Node:
        """Add a node that resizes images to the height and width of `out`, by a `method` of interpolation.

        `align_corners` and `half_pixel_centers` place the samples as in TFLite. Older drivers have neither.

        >>> import quantkit_openvx as vx
        >>> graph = vx.Graph(context := vx.Context())
        >>> x, out = (vx.Tensor(context, (1, 3, n, n), "uint8", vx.Affine(1.0)) for n in (4, 8))
        >>> node = graph.resize(x, out, "nearest")
        """
        self._check_tensors(x, out)
        if method not in ("bilinear", "nearest"):
            raise UsageError(f"unknown method {method!r}; choose from bilinear, nearest")
        if align_corners and half_pixel_centers:
            raise UsageError("align_corners and half_pixel_centers exclude each other")
        check_shape(out, (*images("the input", x)[:2], *images("the output", out)[2:]))
        code = _api.BILINEAR if method == "bilinear" else _api.NEAREST
        params: ctypes.Structure | ctypes.c_int32 = ctypes.c_int32(code)
        if align_corners or half_pixel_centers:
            params = _api.ResizeParams(code, bool(align_corners), bool(half_pixel_centers))
        return self._operator([x], out, _with_params(self._api.vxTensorScaleNode, params))

    def concatenate(self, parts: Sequence[Tensor], out: Tensor, *, axis: int = 0) -> Node:
        """Add a node that joins the tensors in `parts` along `axis`.

        >>> import quantkit_openvx as vx
        >>> graph = vx.Graph(context := vx.Context())
        >>> a, b, out = (vx.Tensor(context, (4, n), "uint8", vx.Affine(1.0)) for n in (2, 3, 5))
        >>> node = graph.concatenate([a, b], out, axis=1)
        """
        if not isinstance(parts, Sequence) or not parts:
            raise UsageError("the parts must be a sequence of at least one tensor")
        self._check_tensors(*parts, out)
        axis = _axis(axis, out)
        rest = {(len(t.shape), t.shape[:axis], t.shape[axis + 1 :]) for t in (*parts, out)}
        if len(rest) > 1 or sum(part.shape[axis] for part in parts) != out.shape[axis]:
            shapes = ", ".join(str(part.shape) for part in parts)
            raise UsageError(f"shapes {shapes} do not join along axis {axis} to make {out.shape}")
        join = _with_params(self._api.vxConcatIndefiniteLayer, ctypes.c_uint32(len(out.shape) - 1 - axis))

        def create(graph: int, *tensors: int) -> int:
            context, handles = self._root(), (ctypes.c_void_p * len(parts))(*tensors[:-1])
            array = self._api.vxCreateTensorObjectArray(context._handle.value, len(parts), handles)
            with Reference(self._api, array, "ObjectArray", context) as listed:
                for part in parts:
                    listed._handle.hold(part._handle)
                self._handle.hold(listed._handle)
            return join(graph, array, tensors[-1])

        return self._operator(parts, out, create)

    def _convolution(
        self,
        x: Tensor,
        weights: Tensor,
        bias: Tensor | None,
        out: Tensor,
        window: Window,
        channels: int,
        depth_multiplier: int,
    ) -> Node:
        check_shape(out, (x.shape[0], channels, *window.places(x.shape[2:])))
        (top, bottom), (left, right) = window.padding
        policies = _api.SATURATE, _api.ROUND_TO_EVEN, _api.ROUND_SIZES_DOWN
        khronos = left, top, *policies, window.dilation[1] - 1, window.dilation[0] - 1
        padded = khronos, right, bottom, _api.PAD_WITH_CONSTANT, None
        params = _api.ConvolutionParams(padded, *window.stride[::-1], depth_multiplier)
        return self._operator([x], out, _with_params(self._api.vxConvolutionLayer, params), [weights, bias])

    def _pool(
        self, kind: int, x: Tensor, out: Tensor, size: Pair, stride: Pair | None, padding: Padding
    ) -> Node:
        self._check_tensors(x, out)
        window = Window.checked(size, size if stride is None else stride, padding, 1)
        if any(max(sides) >= length for sides, length in zip(window.padding, window.size, strict=True)):
            raise UsageError(f"padding {window.padding} leaves a window of size {window.size} with no input")
        check_shape(out, (*images("the input", x)[:2], *window.places(x.shape[2:])))
        vertical, horizontal = window.padding
        params = _api.PoolingParams(
            kind, *window.size[::-1], *horizontal, *vertical, _api.ROUND_SIZES_DOWN, *window.stride[::-1]
        )
        return self._operator([x], out, _with_params(self._api.vxPoolingLayer2, params))

    def _check_tensors(self, *tensors: Tensor) -> None:
        with self._using():
            for tensor in tensors:
                self._argument(tensor, Tensor)

    def _check_same_shape(self, x: Tensor, out: Tensor) -> None:
        self._check_tensors(x, out)
        check_shape(out, x.shape)

    def _check_broadcast(self, a: Tensor, b: Tensor, out: Tensor) -> None:
        self._check_tensors(a, b, out)
        try:
            fits = np.broadcast_shapes(a.shape, b.shape) == out.shape
        except ValueError:
            fits = False
        if not fits:
            raise UsageError(f"shapes {a.shape} and {b.shape} do not broadcast to {out.shape}")

    def _check_weights(self, weights: Tensor, axis: int, bias: Tensor | None) -> None:
        if isinstance(weights.quantization, PerChannel) and weights._channel_axis != axis:
            raise UsageError(f"these weights must have their scales along axis {axis}")
        if bias is not None:
            self._check_tensors(bias)
            if bias.shape != (channels := weights.shape[axis],):
                raise UsageError(f"the bias has shape {bias.shape}, and there are {channels} output channels")
            if weights.dtype.kind in "iu" and weights.element_size == 1 and bias.element_type != "int32":
                raise UsageError(f"the bias of 8-bit weights must be int32, not {bias.element_type}")


def _with_params(call: Callable[..., int], params: ctypes._CData) -> Callable[..., int]:
    """Most layers take a structure and its size just before their output."""
    return lambda *handles: call(*handles[:-1], ctypes.byref(params), ctypes.sizeof(params), handles[-1])


def _axis(axis: int, tensor: Tensor) -> int:
    rank = len(tensor.shape)
    return whole_number("the axis", axis, -rank, rank - 1) % rank


def _finite(what: str, value: object) -> float:
    is_real = isinstance(value, int | float | np.integer | np.floating)
    if not is_real or not math.isfinite(stored := ctypes.c_float(value).value):  # type: ignore[arg-type]
        raise UsageError(f"{what} must be a finite float32, not {value!r}")
    return stored
