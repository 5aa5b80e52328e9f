"""NumPy and OpenVX axes, permutations and resize weights, as the vx-delegate computes them.

OpenVX lists dimensions in the reverse of NumPy's order, over the same bytes.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TypeVar

import numpy as np

from quantkit.encodings import Encoding, as_integer, resolve_axis
from quantkit.errors import InvalidTypeError, InvalidValueError, check_choice
from quantkit.node_trace import TraceNode, find_node, format_node_trace, read_node_trace, write_node_trace

__all__ = [
    "TraceNode",
    "convert_axis",
    "convert_permutation",
    "find_node",
    "format_node_trace",
    "read_node_trace",
    "reorder",
    "resize_kernel_size",
    "resize_pad",
    "resize_weights",
    "transpose_channel_dim",
    "write_node_trace",
]

_T = TypeVar("_T")
_RESIZE_METHODS = ("bilinear", "nearest")
_MAX_WEIGHTS = 2**30


def convert_axis(axis: int, rank: int) -> int:
    """The OpenVX axis for a NumPy `axis` of a tensor with `rank` dimensions, or the reverse.

    A negative axis counts from the end.

    >>> convert_axis(-1, rank=4)  # the channels of NHWC
    0
    """
    rank = as_integer("the rank", rank)
    return rank - 1 - resolve_axis(axis, rank)


def convert_permutation(permutation: Iterable[int]) -> tuple[int, ...]:
    """The OpenVX permutation that moves the same bytes as this NumPy `permutation`, or the reverse.

    >>> convert_permutation((0, 3, 1, 2))  # NHWC to NCHW
    (1, 2, 0, 3)
    """
    axes = _checked_permutation(permutation)
    return tuple(len(axes) - 1 - axis for axis in reversed(axes))


def transpose_channel_dim(permutation: Iterable[int], channel_dim: int) -> int:
    """Where the axis `channel_dim`, which has one scale a channel, lies after a transpose by `permutation`.

    As in the delegate, -1 means "no channel dimension", not the last one. It is the result for a
    `channel_dim` that is negative or beyond the rank.

    >>> transpose_channel_dim((0, 3, 1, 2), channel_dim=3)
    1
    """
    axes = _checked_permutation(permutation)
    channel_dim = as_integer("the channel dimension", channel_dim)
    return axes.index(channel_dim) if channel_dim in axes else -1


def reorder(values: Iterable[_T], permutation: Iterable[int]) -> tuple[_T, ...]:
    """`values`, which has one item an axis (a shape, strides, paddings), after a transpose by `permutation`.

    >>> reorder((1, 224, 200, 3), (0, 3, 1, 2))
    (1, 3, 224, 200)
    """
    items, axes = _as_tuple("the values", values), _checked_permutation(permutation)
    if len(items) != len(axes):
        raise InvalidValueError(f"there are {len(items)} values, but the permutation has {len(axes)} axes")
    return tuple(items[axis] for axis in axes)


def resize_kernel_size(factor: int, *, method: str = "bilinear") -> int:
    """The kernel size of the transposed convolution that enlarges one axis `factor` times.

    `method` is "bilinear" or "nearest".

    >>> resize_kernel_size(2), resize_kernel_size(2, method="nearest")
    (4, 2)
    """
    check_choice("resize method", method, _RESIZE_METHODS)
    factor = _positive("the resize factor", factor)
    return 2 * factor - factor % 2 if method == "bilinear" else factor


def resize_pad(factor: int, *, method: str = "bilinear") -> int:
    """What that transposed convolution crops from each end of the axis. The arguments are the same.

    >>> resize_pad(2), resize_pad(2, method="nearest")
    (1, 0)
    """
    return (resize_kernel_size(factor, method=method) - int(factor)) // 2


def resize_weights(
    factor: int | tuple[int, int],
    channels: int,
    *,
    method: str = "bilinear",
    encoding: Encoding | None = None,
    runtime: str = "vx-delegate",
) -> np.ndarray:
    """The weights, shaped (channels, channels, H, W), of a transposed convolution that resizes.

    `factor` is the convolution's stride: one number, or (height, width). `method` is "bilinear" or "nearest".
    Each of the `channels` is resized alone, so weights between different channels are zero. The weights are
    float32, or codes of `encoding` as `runtime` quantizes them.

    >>> resize_weights((1, 2), channels=1)
    array([[[[0.25, 0.75, 0.75, 0.25]]]], dtype=float32)
    """
    factors = tuple(factor) if isinstance(factor, tuple | list) else (factor, factor)
    if len(factors) != 2:
        raise InvalidValueError(f"the resize factor must be one number or (height, width), not {factor}")
    channels = _positive("the number of channels", channels)
    shape = (channels, channels, *(resize_kernel_size(each, method=method) for each in factors))
    if math.prod(shape) > _MAX_WEIGHTS:
        raise InvalidValueError(f"weights of shape {shape} exceed the limit of {_MAX_WEIGHTS:,} elements")
    weights = np.zeros(shape, np.float32)
    same_channel = np.diag_indices(channels)
    weights[same_channel] = np.outer(*map(_bilinear_taps, factors)) if method == "bilinear" else 1
    if encoding is None:
        return weights
    from quantkit.convert import quantize

    return quantize(weights, encoding, runtime=runtime)


def _bilinear_taps(factor: int) -> np.ndarray:
    size = resize_kernel_size(factor)
    distances = np.abs(np.arange(size, dtype=np.float32) - np.float32((size - 1) / 2))
    return 1 - distances / np.float32(factor)


def _positive(what: str, value: int) -> int:
    if as_integer(what, value) < 1:
        raise InvalidValueError(f"{what} must be at least 1, not {value}")
    return int(value)


def _as_tuple(what: str, values: Iterable[_T]) -> tuple[_T, ...]:
    try:
        return tuple(values)
    except TypeError:
        raise InvalidTypeError(f"{what} must be a sequence, not {values!r}") from None


def _checked_permutation(permutation: Iterable[int]) -> tuple[int, ...]:
    axes = tuple(as_integer("an axis", axis) for axis in _as_tuple("the permutation", permutation))
    if sorted(axes) != list(range(len(axes))):
        raise InvalidValueError(f"{axes} is not a permutation: it needs each of 0 to {len(axes) - 1} once")
    return axes
