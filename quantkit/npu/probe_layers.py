"""Small layers whose results tell one way of rounding from its neighbours."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from quantkit.element_types import code_range
from quantkit.encodings import Affine
from quantkit.graph import Node, Tensor

MATRIX_OPERATORS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
#: The type of the input and the output, that of the weights, and whether they have a scale for each channel.
TYPES = {
    "uint8": ("uint8", "uint8", False),
    "int8": ("int8", "int8", False),
    "int8 per channel": ("int8", "int8", True),
    "uint8 with int8 weights per channel": ("uint8", "int8", True),
}
#: What a layer is after, and its multiplier.
MULTIPLIERS = {
    "exact ties": 1 / 4,  # shows which way ties go, and whether the zero point is added before rounding
    "near ties": 1 / 6,  # not a float32, so the result depends on the last bit of every step
    "large multiplier": 13 / 10,
    "sums beyond 2^24": 2**-21 / 3,
}
#: The scales of a, b and the output.
ADD_SCALES = {
    "exact ties": (0.5, 0.5, 1.0),
    "near ties": (0.01, 0.07, 0.06),
    "reciprocal": (0.02, 0.09, 0.02),  # dividing by the output's scale would give other factors
    "no ties": (0.3776, 0.5521, 0.6074),
}


class Case(NamedTuple):
    """A layer, and the inputs that its plan takes."""

    name: str
    node: Node
    inputs: list[np.ndarray]


def cases(seed: int = 0) -> Iterator[Case]:
    """Every kind of convolution, depthwise and dense layer, and then adds and subs of all 65,536 pairs."""
    generator = np.random.default_rng(seed)
    for operator, types, aim in product(MATRIX_OPERATORS, TYPES, MULTIPLIERS):
        yield matrix_case(generator, operator, types, aim)
    for operator, dtype, aim in product(("ADD", "SUB"), ("uint8", "int8"), ADD_SCALES):
        yield pairs_case(generator, operator, dtype, aim, ADD_SCALES[aim])


def pairs_case(
    generator: np.random.Generator, operator: str, dtype: str, aim: str, scales: tuple[float, ...]
) -> Case:
    """An element-wise operator on every pair of codes."""
    pairs = list(np.indices((256, 256), np.uint8).reshape(2, 1, 16, 64, 64).view(dtype))
    *inputs, output = (Affine(dtype, scale, _odd_zero_point(generator, dtype)) for scale in scales)
    return Case(f"{operator}, {dtype}, {aim}", Node.between(operator, inputs, output, pairs[0].shape), pairs)


def matrix_case(generator: np.random.Generator, operator: str, types: str, aim: str) -> Case:
    """A layer of a random shape, with many of its sums on or beside a tie."""
    (dtype, weight_type, is_per_channel), multiplier = TYPES[types], MULTIPLIERS[aim]
    shape, weight_shape, out_shape, attributes = _geometry(generator, operator)
    channels = out_shape[-1]
    zero_point, out_zero_point = _odd_zero_point(generator, dtype), _odd_zero_point(generator, dtype)
    weight_zero_point = _odd_zero_point(generator, "uint8") if weight_type == "uint8" else 0

    scale, out_scale = np.array(
        [1 / 8, 1 / 2] if aim == "exact ties" else generator.uniform(0.01, 0.1, 2), np.float32
    )
    last_bits = 1 + generator.uniform(-1, 1, channels if is_per_channel else 1) * 2**-23 * (
        aim != "exact ties"
    )
    weight_scales = (multiplier * float(out_scale) / float(scale) * last_bits).astype(np.float32)
    # The bias puts each channel on a tie, and the products move its sums only a little way from there.
    ties = generator.integers(-60, 60, channels) + 0.5
    bias = np.rint(ties * float(out_scale) / float(scale) / weight_scales).astype(np.int32)
    weights = (weight_zero_point + generator.integers(-2, 3, weight_shape)).astype(weight_type)
    reach = int(np.clip(30 / max(multiplier, 0.5) / np.sqrt(weights.size / channels), 1, 60))
    x = np.clip(zero_point + generator.integers(-reach, reach + 1, shape), *code_range(dtype)).astype(dtype)

    axis = 3 if operator == "DEPTHWISE_CONV_2D" else 0
    if is_per_channel:
        weight_encoding = Affine(weight_type, weight_scales, weight_zero_point, axis=axis)
    else:
        weight_encoding = Affine(weight_type, weight_scales.item(), weight_zero_point)
    inputs = (
        Tensor(0, "input", shape, x.dtype, Affine(dtype, float(scale), zero_point)),
        Tensor(1, "weights", weight_shape, weights.dtype, weight_encoding, lambda: weights),
        Tensor(2, "bias", bias.shape, bias.dtype, None, lambda: bias),
    )
    output = Tensor(3, "output", out_shape, x.dtype, Affine(dtype, float(out_scale), out_zero_point))
    return Case(f"{operator}, {types}, {aim}", Node(operator, inputs, (output,), attributes), [x])


def _odd_zero_point(generator: np.random.Generator, dtype: str) -> int:
    return int(generator.integers(-40, 40) | 1) + 128 * (dtype == "uint8")


def _geometry(generator: np.random.Generator, operator: str) -> tuple[Any, ...]:
    """The shapes of the input, the weights and the output, and the attributes."""

    def one_of(*choices: int) -> int:
        return int(generator.choice(choices))

    if operator == "FULLY_CONNECTED":
        rows, depth, channels = one_of(1, 2, 5), one_of(5, 16, 37, 96), one_of(200, 256)
        return (rows, depth), (channels, depth), (rows, channels), {}
    depth, size, stride, height, width = (
        one_of(3, 8, 13, 32),
        one_of(1, 3, 3),
        one_of(1, 2),
        one_of(9, 12),
        one_of(10, 11),
    )
    weights = (
        (1, 3, 3, depth + 16) if operator == "DEPTHWISE_CONV_2D" else (one_of(16, 23), size, size, depth)
    )
    channels = weights[3] if operator == "DEPTHWISE_CONV_2D" else weights[0]
    out_shape = 1, -(-height // stride), -(-width // stride), channels
    return (
        (1, height, width, weights[3]),
        weights,
        out_shape,
        {"stride_h": stride, "stride_w": stride, "padding": "same"},
    )
