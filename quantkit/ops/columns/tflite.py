"""TFLite Micro's reference kernels; for a type or operator that Micro lacks, LiteRT's reference kernels."""

from quantkit.ops.columns.common import WITHOUT_ROUNDING
from quantkit.ops.table import verified

CELLS = {
    **WITHOUT_ROUNDING,
    "ADD": verified("addition.tflite"),
    "AVERAGE_POOL_2D": verified("pooling.tflite"),
    "CONCATENATION": verified("concatenation.concatenation"),
    "CONV_2D": verified("convolution.tflite"),
    "DEPTHWISE_CONV_2D": verified("depthwise.tflite"),
    "DEQUANTIZE": verified("conversion.dequantize"),
    "FULLY_CONNECTED": verified("dense.tflite"),
    "HARD_SWISH": verified("hard_swish.tflite"),
    "LEAKY_RELU": verified("leaky_relu.tflite"),
    "LOGISTIC": verified("sigmoids.tflite"),
    "MAXIMUM": verified("extremes.prepare"),
    "MAX_POOL_2D": verified("pooling.tflite"),
    "MEAN": verified("reduction.tflite"),
    "MINIMUM": verified("extremes.prepare"),
    "MUL": verified("multiplication.tflite"),
    "PRELU": verified("prelu.tflite"),
    "QUANTIZE": verified("requantization.tflite"),
    "RELU": verified("relu.tflite"),
    "RELU6": verified("relu.tflite"),
    "RELU_0_TO_1": verified("relu.tflite"),
    "RELU_N1_TO_1": verified("relu.tflite"),
    "RESIZE_BILINEAR": verified("resize.tflite"),
    "RESIZE_NEAREST_NEIGHBOR": verified("resize.nearest"),
    "SOFTMAX": verified("softmax.tflite"),
    "SUB": verified("addition.tflite"),
    "SUM": verified("reduction.tflite"),
    "TANH": verified("sigmoids.tflite"),
    "TRANSPOSE_CONV": verified("transposed_convolution.tflite"),
}
