"""Vivante NPUs, as the vendor's emulator computes single layers. docs/vivante.md has the measurements."""

from quantkit.ops.columns import tflite
from quantkit.ops.columns.common import WITHOUT_ROUNDING
from quantkit.ops.table import Cell, approximate, borrowed, verified

_FROM_TFLITE = {
    operator: borrowed(cell.function, "TFLite's arithmetic, as the NPU's was not fitted for such a layer")
    for operator, cell in tflite.CELLS.items()
}
_WITHIN_A_CODE = "within 1 code of the emulator"
_OTHER_ADDS = f"{_WITHIN_A_CODE}, but for 5 dimensions or 65,536 channels, which it garbles on 0x1000003B"
_UNUSUAL = (
    "the driver has other ways for such a shape or multiplier; of 2,359 such layers, 89% equalled the "
    "emulator, 3% were 1 code off, and it garbled the rest"
)
_UNMEASURED = "the chip's rule for other layers, as no layer of this kind was compared with the emulator"


def _matrix(operator: str) -> Cell:
    unmeasured = borrowed("vivante.matrix.of_8_bits", _UNMEASURED, otherwise=_FROM_TFLITE[operator])
    if operator == "TRANSPOSE_CONV":
        return unmeasured
    note = "the rule of 0xBA, as the vendor's emulator of this chip crashes or hangs on such a layer"
    cell = borrowed("vivante.matrix.of_a_usual_kind", note, otherwise=unmeasured)
    cell = approximate("vivante.matrix.measured", _UNUSUAL, otherwise=cell)
    note = f"{_WITHIN_A_CODE}, and equal to it wherever the sum is below 2^24"
    cell = approximate("vivante.matrix.of_a_usual_shape", note, otherwise=cell)
    return verified("vivante.matrix.exact", otherwise=cell)


def _cell(operator: str, *exact: str, close: str | None = None, error: str = _WITHIN_A_CODE) -> Cell:
    """Each `exact` function for the layers that it takes, then the `close` one, and then TFLite's."""
    cell = _FROM_TFLITE[operator]
    if close:
        cell = approximate(f"vivante.{close}", error, otherwise=cell)
    for function in reversed(exact):
        cell = verified(f"vivante.{function}", otherwise=cell)
    return cell


def _function(operator: str, *exact: str, error: str = _WITHIN_A_CODE) -> Cell:
    return _cell(operator, *exact, close="activations.function", error=error)


CELLS = {
    **_FROM_TFLITE,
    **WITHOUT_ROUNDING,
    **{name: _matrix(name) for name in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")},
    **{
        name: _cell(name, "arithmetic.measured_add", close="arithmetic.add", error=_OTHER_ADDS)
        for name in ("ADD", "SUB")
    },
    **{name: _function(name, "activations.without_rescaling") for name in ("QUANTIZE", "RELU")},
    **{name: _function(name) for name in ("LEAKY_RELU", "LOGISTIC", "RELU6", "RELU_N1_TO_1", "TANH")},
    "AVERAGE_POOL_2D": _cell(
        "AVERAGE_POOL_2D",
        "images.average_pool_on_the_engine",
        "images.average_pool_without_ties",
        close="images.average_pool",
    ),
    "CONCATENATION": _cell(
        "CONCATENATION", "activations.plain_concatenation", close="activations.rescaling_concatenation"
    ),
    "DEQUANTIZE": approximate("conversion.dequantize", "within 3 parts in 100,000 of the emulator"),
    "HARD_SWISH": _function(
        "HARD_SWISH", error=f"{_WITHIN_A_CODE}, but for int8 on 0x9F, 0x88 and 0x15, which the driver garbles"
    ),
    "MAX_POOL_2D": _cell("MAX_POOL_2D", "images.max_pool"),
    "MUL": _cell("MUL", close="arithmetic.mul"),
    "RESIZE_BILINEAR": _cell(
        "RESIZE_BILINEAR",
        "images.bilinear_doubling",
        close="images.bilinear",
        error=f"{_WITHIN_A_CODE}, but for the edges of uint8 with half pixels, which the driver garbles",
    ),
    "RESIZE_NEAREST_NEIGHBOR": _cell("RESIZE_NEAREST_NEIGHBOR", "images.nearest_doubling"),
    "SOFTMAX": _cell("SOFTMAX", close="activations.real_softmax"),
}
