"""LiteRT as it runs on a PC by default: XNNPACK, and LiteRT's own kernel where XNNPACK declines."""

from quantkit.ops.table import Cell, approximate, verified


def _matrix(module: str) -> Cell:
    note = "XNNPACK declines this layer, and LiteRT's own kernel may differ by one code"
    own = verified(f"{module}.litert", otherwise=approximate(f"{module}.tflite", note))
    return verified(f"{module}.xnnpack", otherwise=own)


CELLS = {
    "ADD": verified("addition.xnnpack"),
    "MUL": verified("multiplication.xnnpack"),
    "QUANTIZE": verified("requantization.xnnpack"),
    "SUB": verified("addition.xnnpack"),
    "CONV_2D": _matrix("convolution"),
    "DEPTHWISE_CONV_2D": _matrix("depthwise"),
    "FULLY_CONNECTED": _matrix("dense"),
    "TRANSPOSE_CONV": _matrix("transposed_convolution"),
}
