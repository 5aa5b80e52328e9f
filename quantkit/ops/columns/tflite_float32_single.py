"""Both of TFLite Micro's variants at once."""

from quantkit.ops.columns import tflite_float32, tflite_single

CELLS = tflite_single.CELLS | tflite_float32.CHANGED
