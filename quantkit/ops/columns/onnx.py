"""ONNX Runtime's default CPU session, on x86. docs/onnx.md says what it fuses."""

from quantkit.ops.columns.common import WITHOUT_ROUNDING
from quantkit.ops.table import approximate, verified

_FUNCTIONS = ("HARD_SIGMOID", "HARD_SWISH", "LEAKY_RELU", "LOGISTIC", "RELU", "RELU6", "RELU_N1_TO_1", "TANH")
_PRODUCT = verified(
    "onnx.products.prepare",
    otherwise=approximate(
        "onnx.products.with_float_weights",
        "its weights are floats, whose sums may differ in the last bits",
        otherwise=approximate(
            "onnx.products.in_float",
            "ONNX Runtime cuts its input to 8 bits, which moves results by about 1% of their spread",
        ),
    ),
)

CELLS = {
    **WITHOUT_ROUNDING,
    **dict.fromkeys(_FUNCTIONS, verified("onnx.activations.function")),
    **dict.fromkeys(
        ("ADD", "DIV", "MAXIMUM", "MINIMUM", "MUL", "PRELU", "SUB"), verified("onnx.pairs.prepare")
    ),
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"), _PRODUCT),
    "AVERAGE_POOL_2D": verified(
        "onnx.pools.average",
        otherwise=approximate(
            "onnx.pools.average_of_codes",
            "a global pool between int8 and uint8 may round a tie the other way",
        ),
    ),
    "CONCATENATION": verified("onnx.activations.join"),
    "DEQUANTIZE": verified("conversion.dequantize"),
    "MAX_POOL_2D": verified("onnx.pools.maximum"),
    "MEAN": approximate(
        "onnx.pools.mean",
        "the order of its float sum depends on the layout, which can move a tie by one code",
    ),
    "QUANTIZE": verified(
        "onnx.activations.quantize",
        otherwise=approximate(
            "onnx.activations.function",
            "ONNX Runtime merges two round trips in a row into one, with a scale of its own",
        ),
    ),
    "RESIZE_BILINEAR": verified(
        "onnx.resize.in_float",
        otherwise=approximate(
            "onnx.resize.on_codes", "ONNX Runtime has a kernel for each layout, and they differ by one code"
        ),
    ),
    "RESIZE_NEAREST_NEIGHBOR": verified("resize.nearest"),
    "SOFTMAX": verified(
        "onnx.softmax.on_codes",
        otherwise=approximate(
            "onnx.softmax.in_float",
            "it stays in float, where the last bit depends on the CPU; on x86 it is this CPU's",
        ),
    ),
}
