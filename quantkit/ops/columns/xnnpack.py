"""LiteRT as it runs on a PC by default: XNNPACK, and LiteRT's own kernel where XNNPACK declines."""

from quantkit.ops.table import verified

CELLS = {
    "ADD": verified("addition.xnnpack"),
    "MUL": verified("multiplication.xnnpack"),
    "QUANTIZE": verified("requantization.xnnpack"),
    "SUB": verified("addition.xnnpack"),
    "CONV_2D": verified("convolution.xnnpack", otherwise=verified("convolution.litert")),
    "DEPTHWISE_CONV_2D": verified("depthwise.xnnpack", otherwise=verified("depthwise.litert")),
    "FULLY_CONNECTED": verified("dense.xnnpack", otherwise=verified("dense.litert")),
    "TRANSPOSE_CONV": verified(
        "transposed_convolution.xnnpack", otherwise=verified("transposed_convolution.litert")
    ),
}
