"""TFLite built for single rounding. It has no wheel, so CMSIS-NN's build of that kind is the check."""

from quantkit.ops.columns import tflite
from quantkit.ops.table import approximate

_NOTE = "with single rounding it follows TFLite's source, and no such build of it was run"
# These round otherwise in that build, and CMSIS-NN has no kernel for them.
_UNCHECKED = (
    *("LEAKY_RELU", "LOGISTIC", "MEAN", "PRELU", "RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1"),
    *("RESIZE_BILINEAR", "SUM", "TANH"),
)

CELLS = tflite.CELLS | {name: approximate(tflite.CELLS[name].function, _NOTE) for name in _UNCHECKED}
