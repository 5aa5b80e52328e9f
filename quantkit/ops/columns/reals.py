"""No runtime's column: the same operators on real values, which `tune` takes as its reference."""

from quantkit.ops import reals
from quantkit.ops.columns.common import WITHOUT_ROUNDING
from quantkit.ops.table import approximate

_FUNCTIONS = {
    **dict.fromkeys(reals.UNARY, "reals.unary"),
    **dict.fromkeys(reals.BINARY, "reals.binary"),
    **dict.fromkeys(reals.REDUCTIONS, "reals.reduction"),
    "AVERAGE_POOL_2D": "reals.pool",
    "CONCATENATION": "concatenation.concatenation",
    "CONV_2D": "reals.convolve",
    "DEPTHWISE_CONV_2D": "reals.depthwise",
    "FULLY_CONNECTED": "reals.dense",
    "MAX_POOL_2D": "reals.pool",
    "RESIZE_BILINEAR": "reals.bilinear",
    "RESIZE_NEAREST_NEIGHBOR": "resize.nearest",
    "TRANSPOSE_CONV": "reals.transposed",
}
CELLS = WITHOUT_ROUNDING | {
    operator: approximate(function, "it is computed in float32") for operator, function in _FUNCTIONS.items()
}
