"""Firmware with bugs in it, in plain NumPy. It shares no arithmetic with quantkit's plans or faults.

Each operator takes a node, its inputs, and `bug`: a dict of the things to do wrongly.
"""

import math
from itertools import product

import numpy as np


def split(real):
    """TFLite's multiplier and shift."""
    fraction, shift = np.frexp(np.asarray(real, np.float64))
    multiplier = np.floor(fraction * 2**31 + 0.5).astype(np.int64)
    carried = multiplier == 2**31
    multiplier, shift = np.where(carried, multiplier // 2, multiplier), shift.astype(np.int64) + carried
    return np.where(shift < -31, 0, multiplier), np.where(shift < -31, 0, shift)


def rescale(x, real, bug, *, is_last=True):
    multiplier, shift = split(real)
    if is_last:
        shift = shift + bug.get("shift", 0)
    if bits := bug.get("bits"):
        dropped = 31 - bits
        multiplier = (multiplier + bug["bits_round"] * (1 << dropped - 1)) >> dropped << dropped
        multiplier = np.minimum(multiplier, 2**31 - 1)
    how, total = bug["rounding"], 31 - shift
    if how == "single":
        return x * multiplier + (1 << total - 1) >> total
    if how == "floor":
        return x * multiplier >> total
    if how == "toward zero":
        return np.sign(x) * (abs(x) * multiplier >> total)
    if how == "float":
        return np.rint(np.float32(x) * np.float32(real)).astype(np.int64)
    high, right = (x << np.maximum(shift, 0)) * multiplier + 2**30 >> 31, np.maximum(-shift, 0)
    if how == "plain shift":
        return high >> right
    half = (1 << right) >> 1
    return high + half >> right if how == "ties up" else np.sign(high) * (abs(high) + half >> right)


def finish(node, codes, bug):
    encoding, limits = node.output.encoding, np.iinfo(node.output.dtype)
    activation = bug.get("activation", node.attributes.get("activation", "none"))
    low, high = limits.min, limits.max
    if activation in ("relu", "relu6"):
        low = encoding.zero_point
    if activation == "relu6":
        high = min(high, encoding.zero_point + math.floor(np.float32(6) / np.float32(encoding.scale) + 0.5))
    return (
        np.clip(codes, *bug.get("limits", (low, high))).astype(node.output.dtype).reshape(node.output.shape)
    )


def windows(node, x, size, fill, bug):
    """What each tap of a window sees, as (tap, image, row, column, channel)."""
    attribute, (_, height, width, _) = node.attributes.get, node.output.shape
    strides = attribute("stride_h"), attribute("stride_w")
    gaps = attribute("dilation_h_factor", 1), attribute("dilation_w_factor", 1)
    before = []
    for length, out, taps, stride, gap in zip(
        x.shape[1:3], (height, width), size, strides, gaps, strict=True
    ):
        span = (taps - 1) * gap + 1
        total = max(0, (out - 1) * stride + span - length)
        choices = {
            None: total // 2,
            "swapped": total - total // 2,
            "after": 0,
            "centred": span // 2 * (total > 0),
        }
        before.append(choices[bug.get("side")])
    if bug.get("stride"):
        strides = 1, 1
    extra = size[0] * gaps[0] + size[1] * gaps[1]
    widths = (0, 0), (before[0], extra), (before[1], extra), (0, 0)
    x = np.pad(x, widths, "edge") if fill == "edge" else np.pad(x, widths, constant_values=fill)
    taps = product(range(size[0]), range(size[1]))
    return np.stack(
        [x[:, r * gaps[0] :: strides[0], c * gaps[1] :: strides[1]][:, :height, :width] for r, c in taps]
    )


def matrix(node, inputs, bug):
    x, weights, bias = inputs[0].astype(np.int64), node.inputs[1], node.optional_input(2)
    zero_point = bug.get("zero_point", lambda z: z)(node.inputs[0].encoding.zero_point)
    w = bug.get("weights", lambda w: w)(weights.values).reshape(weights.shape).astype(np.float64)
    w -= np.ravel(weights.encoding.zero_point)[0]
    if node.operator == "FULLY_CONNECTED":
        sums = (x.reshape(-1, w.shape[1]) - zero_point) @ w.T
    else:
        fill = node.inputs[0].encoding.zero_point if bug.get("keeps_padding") else zero_point
        taps = np.float64(windows(node, x, w.shape[1:3], bug.get("fill", fill), bug) - zero_point)
        if node.operator == "CONV_2D":
            sums = np.tensordot(taps, w.reshape(len(w), len(taps), -1), ([0, 4], [1, 2]))
        else:
            sums = np.einsum(
                "tnhwc,tc->nhwc", taps.repeat(w.shape[3] // x.shape[3], 4), w.reshape(len(taps), -1)
            )
    scales = np.ravel(np.float64(weights.encoding.scale))
    real = node.inputs[0].encoding.scale * bug.get("scales", lambda s: s)(scales)
    if node.operator == "FULLY_CONNECTED" and scales.size == 1:
        real = np.float64(np.float32(real))
    offsets = bug.get("bias", lambda b: b)(bias.values.astype(np.int64)) if bias else 0
    sums, narrow = sums.astype(np.int64), bug.get("narrow", lambda s: s)
    sums = narrow(sums) + offsets if bug.get("bias_last") else narrow(sums + offsets)
    codes = rescale(sums, real / node.output.encoding.scale, bug) + node.output.encoding.zero_point
    return finish(node, codes, bug)


def _centred(node, inputs, bug):
    change = bug.get("zero_point", lambda z: z)
    return [
        x.astype(np.int64)
        - (change if at in bug.get("operands", (0, 1)) else int)(tensor.encoding.zero_point)
        for at, (x, tensor) in enumerate(zip(inputs, node.inputs, strict=False))
    ]


def add(node, inputs, bug):
    scales, out = [tensor.encoding.scale for tensor in node.inputs], node.output.encoding
    twice = 2 * max(scales)
    terms = zip(_centred(node, inputs, bug), scales, strict=True)
    total = sum(rescale(x << 20, scale / twice, bug, is_last=False) for x, scale in terms)
    return finish(node, rescale(total, twice / (2**20 * out.scale), bug) + out.zero_point, bug)


def mul(node, inputs, bug):
    (a, b), out = _centred(node, inputs, bug), node.output.encoding
    real = node.inputs[0].encoding.scale * node.inputs[1].encoding.scale / out.scale
    return finish(node, rescale(bug.get("narrow", lambda s: s)(a * b), real, bug) + out.zero_point, bug)


def pool(node, inputs, bug):
    x, size = inputs[0].astype(np.int64), (node.attributes["filter_height"], node.attributes["filter_width"])
    if node.operator == "MAX_POOL_2D":
        return finish(node, windows(node, x, size, bug.get("fill", -999), bug).max(axis=0), bug)
    total = windows(node, x, size, bug.get("fill", 0), bug).sum(axis=0)
    count = np.maximum(windows(node, np.ones_like(x), size, int("fill" in bug), bug).sum(axis=0), 1)
    codes = {
        "floor": total // count,
        "toward zero": np.sign(total) * (abs(total) // count),
        "ties up": (2 * total + count) // (2 * count),
        "float": np.rint(total / count),
    }.get(bug["rounding"], np.sign(total) * ((abs(total) + count // 2) // count))
    return finish(node, codes, bug)


def pad(node, inputs, bug):
    sides = node.inputs[1].values
    sides = {None: sides, "swapped": sides[:, ::-1]}.get(bug.get("side"), sides @ [[0, 1], [0, 1]])
    return np.pad(inputs[0], sides, constant_values=bug.get("fill", node.output.encoding.zero_point))


MATRIX = "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"
POOLS = "AVERAGE_POOL_2D", "MAX_POOL_2D"
OPERATORS = dict.fromkeys(MATRIX, matrix) | dict.fromkeys(POOLS, pool) | {"ADD": add, "MUL": mul, "PAD": pad}
