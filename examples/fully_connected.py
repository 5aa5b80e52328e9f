"""A bit-exact int8 fully connected layer of your own, in Numba, with quantkit's scalar arithmetic."""

import numba
import numpy as np

import quantkit as qk
from quantkit import scalar


@numba.njit
def fully_connected(
    x: np.ndarray, weights: np.ndarray, zero_points: tuple[int, int], ratios: np.ndarray
) -> np.ndarray:
    out = np.empty(len(weights), np.int8)
    for channel in range(len(weights)):
        total = np.sum((x.astype(np.int32) - zero_points[0]) * weights[channel])
        multiplier, shift = scalar.quantize_multiplier(ratios[channel])
        code = scalar.multiply_by_quantized_multiplier(total, multiplier, shift) + zero_points[1]
        out[channel] = min(max(code, -128), 127)
    return out


rng = np.random.default_rng(0)
x, weights = rng.uniform(0, 6, 64), rng.normal(0, 0.1, (8, 64))
x_encoding = qk.calibrate(x, "int8", method="minmax")
weight_encoding = qk.calibrate(weights, "int8", method="minmax", symmetric=True, narrow_range=True, axis=0)
out_encoding = qk.calibrate(weights @ x, "int8", method="minmax")

codes = fully_connected(
    qk.quantize(x, x_encoding, runtime="tflite"),
    qk.quantize(weights, weight_encoding, runtime="tflite"),
    (x_encoding.zero_point, out_encoding.zero_point),
    x_encoding.scale * np.array(weight_encoding.scale) / out_encoding.scale,
)
print("codes:    ", codes)
print("as reals: ", qk.dequantize(codes, out_encoding).round(2))
print("in floats:", (weights @ x).round(2))
