"""LiteRT as it runs on a PC by default: XNNPACK, and LiteRT's own kernel where XNNPACK declines."""

from quantkit.ops.table import verified

CELLS = {
    "ADD": verified("addition.xnnpack"),
    "MUL": verified("multiplication.xnnpack"),
    "QUANTIZE": verified("requantization.xnnpack"),
    "SUB": verified("addition.xnnpack"),
}
