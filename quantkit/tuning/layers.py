"""The biases of convolutions and dense layers."""

import numpy as np

from quantkit.graph import Node

WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")


def input_position(node: Node) -> int:
    """Which input of a weighted node is its data."""
    return 2 if node.operator == "TRANSPOSE_CONV" else 0


def bias_position(node: Node) -> int | None:
    """Which input is its bias, if it is a quantized layer with a bias in integers."""
    position = 3 if node.operator == "TRANSPOSE_CONV" else 2
    bias = node.optional_input(position) if node.operator in WEIGHTED else None
    if bias is None or bias.dtype.kind != "i" or not bias.is_constant:
        return None
    return position if node.input(input_position(node)).encoding and node.input(1).encoding else None


def bias_scales(node: Node) -> np.ndarray:
    """What every runtime takes a bias's scales to be: the input's times the weights'."""
    x, weights = node.input(input_position(node)).encoding, node.input(1).encoding
    assert x and weights
    return np.multiply(x.scale, weights.scale)


def real_bias(node: Node) -> np.ndarray:
    """The bias that the converter meant, in float64. Its own scales tell that, where it has them."""
    bias = node.input(bias_position(node) or 0)
    return bias.values.ravel() * (np.asarray(bias.encoding.scale) if bias.encoding else bias_scales(node))
