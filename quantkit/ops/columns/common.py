"""Cells that round nothing, so any runtime can share them: they move or compare codes, or give shapes."""

from quantkit.ops.table import verified

WITHOUT_ROUNDING = {
    "ARG_MAX": verified("argmax.prepare"),
    "ARG_MIN": verified("argmax.prepare"),
    "CAST": verified("unquantized.cast"),
    "DEPTH_TO_SPACE": verified("transpose.blocks"),
    "DIV": verified("unquantized.arithmetic"),
    "EXPAND_DIMS": verified("reshape.expand_dims"),
    "FLOOR_DIV": verified("unquantized.arithmetic"),
    "FLOOR_MOD": verified("unquantized.arithmetic"),
    "GATHER": verified("gather.gather"),
    "MIRROR_PAD": verified("gather.mirror_pad"),
    "PACK": verified("concatenation.pack"),
    "PAD": verified("pad.prepare"),
    "PADV2": verified("pad.prepare"),
    "REDUCE_MAX": verified("reduction.maximum"),
    "REDUCE_PROD": verified("unquantized.product"),
    "RESHAPE": verified("reshape.reshape"),
    "SHAPE": verified("unquantized.shape"),
    "SLICE": verified("slices.plain"),
    "SPACE_TO_DEPTH": verified("transpose.blocks"),
    "SPLIT": verified("split.even"),
    "SPLIT_V": verified("split.by_sizes"),
    "SQUEEZE": verified("reshape.squeeze"),
    "STRIDED_SLICE": verified("slices.strided"),
    "TILE": verified("tile.prepare"),
    "TRANSPOSE": verified("transpose.transpose"),
    "UNPACK": verified("split.unpack"),
}
