"""TFLite Micro as it was until August 2026, which is what most firmware has."""

from quantkit.ops.columns import tflite
from quantkit.ops.table import verified

CHANGED = {
    "LEAKY_RELU": verified("leaky_relu.in_float32"),
    "RELU": verified("relu.in_float32"),
    "RESIZE_NEAREST_NEIGHBOR": verified("resize.nearest_without_half_pixels"),
    "SUB": verified("addition.in_float32"),
    "TRANSPOSE_CONV": verified("transposed_convolution.without_activation"),
}
CELLS = tflite.CELLS | CHANGED
