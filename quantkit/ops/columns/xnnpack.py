"""LiteRT as it runs on a PC by default: XNNPACK, and LiteRT's own kernel where XNNPACK declines.

A function named `tflite` is here where LiteRT's own kernel gives TFLite Micro's result.
"""

from quantkit.ops.columns.common import WITHOUT_ROUNDING
from quantkit.ops.table import Cell, approximate, verified

_OVERFLOWS = "XNNPACK declines these scales, and LiteRT's own kernel may overflow where quantkit saturates"
_ADDITION = approximate(
    "addition.tflite",
    "XNNPACK declines this node. LiteRT's own kernel differs by one code on rare pairs, "
    "and with extreme scales may overflow where quantkit saturates",
)
_SIGMOID = verified(
    "sigmoids.litert",
    otherwise=approximate(
        "sigmoids.tflite", "for int16 at scale 2^-12 or 2^-11, LiteRT differs by up to 12 codes"
    ),
)
_INT16_FROM_FLOATS = approximate(
    "conversion.quantize",
    "to int16, LiteRT rounds the last few elements of a tensor otherwise, by at most one code",
)


def _matrix(module: str) -> Cell:
    note = "XNNPACK declines this layer, and LiteRT's own kernel may differ by one code"
    own = verified(f"{module}.litert", otherwise=approximate(f"{module}.tflite", note))
    return verified(f"{module}.xnnpack", otherwise=own)


CELLS = {
    **WITHOUT_ROUNDING,
    "ADD": verified("addition.xnnpack", otherwise=_ADDITION),
    "AVERAGE_POOL_2D": verified("pooling.tflite"),
    "CONCATENATION": verified("concatenation.concatenation"),
    "CONV_2D": _matrix("convolution"),
    "DEPTHWISE_CONV_2D": _matrix("depthwise"),
    "DEQUANTIZE": verified("conversion.dequantize"),
    "FULLY_CONNECTED": _matrix("dense"),
    "HARD_SWISH": verified("hard_swish.tflite"),
    "LEAKY_RELU": verified("leaky_relu.xnnpack", otherwise=verified("leaky_relu.tflite")),
    "LOGISTIC": verified("sigmoids.xnnpack", otherwise=_SIGMOID),
    "MAXIMUM": verified("extremes.prepare"),
    "MAX_POOL_2D": verified("pooling.xnnpack", otherwise=verified("pooling.tflite")),
    "MEAN": verified("reduction.xnnpack", otherwise=verified("reduction.tflite")),
    "MINIMUM": verified("extremes.prepare"),
    "MUL": verified(
        "multiplication.xnnpack",
        otherwise=verified(
            "multiplication.litert", otherwise=approximate("multiplication.tflite", _OVERFLOWS)
        ),
    ),
    "PRELU": verified("prelu.tflite"),
    "QUANTIZE": verified(
        "requantization.xnnpack", otherwise=verified("requantization.litert", otherwise=_INT16_FROM_FLOATS)
    ),
    "RELU": verified("relu.litert"),
    "RELU6": verified("relu.litert"),
    "RELU_0_TO_1": verified("relu.litert"),
    "RELU_N1_TO_1": verified("relu.litert"),
    "RESIZE_BILINEAR": verified("resize.xnnpack", otherwise=verified("resize.tflite")),
    "RESIZE_NEAREST_NEIGHBOR": verified("resize.nearest"),
    "SOFTMAX": verified("softmax.litert"),
    "SUB": verified("addition.xnnpack", otherwise=_ADDITION),
    "SUM": verified(
        "reduction.xnnpack",
        otherwise=approximate(
            "reduction.tflite", "for int16, LiteRT scales in floats, and may differ by one code"
        ),
    ),
    "TANH": verified("sigmoids.xnnpack", otherwise=_SIGMOID),
    "TRANSPOSE_CONV": _matrix("transposed_convolution"),
}
