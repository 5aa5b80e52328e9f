"""TFLite Micro's reference kernels; for a type or operator that Micro lacks, LiteRT's reference kernels."""

from quantkit.ops.table import verified

CELLS = {
    "ADD": verified("addition.tflite"),
    "MUL": verified("multiplication.tflite"),
    "QUANTIZE": verified("requantization.tflite"),
    "SUB": verified("addition.tflite"),
    "CONV_2D": verified("convolution.tflite"),
    "DEPTHWISE_CONV_2D": verified("depthwise.tflite"),
    "FULLY_CONNECTED": verified("dense.tflite"),
    "TRANSPOSE_CONV": verified("transposed_convolution.tflite"),
}
