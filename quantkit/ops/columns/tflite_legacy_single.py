"""Both of TFLite Micro's variants at once."""

from quantkit.ops.columns import tflite_legacy, tflite_single

# Single rounding decides how much is known of each cell.
CELLS = tflite_single.CELLS | {
    name: tflite_single.CELLS[name]._replace(function=cell.function)
    for name, cell in tflite_legacy.CHANGED.items()
}
