"""TFLite Micro as its source was until August 2026, which divides some scales in float32."""

from quantkit.ops.columns import tflite
from quantkit.ops.table import approximate

_NOTE = "its constants follow TFLite Micro's source, and no build of that source was run"

CHANGED = {
    "LEAKY_RELU": approximate("leaky_relu.in_float32", _NOTE),
    "SUB": approximate("addition.in_float32", _NOTE),
}
CELLS = tflite.CELLS | CHANGED
