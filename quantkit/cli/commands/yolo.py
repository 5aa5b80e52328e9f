"""`quantkit yolo`: the YOLO layer on a tensor file."""

from dataclasses import replace
from typing import Annotated

from quantkit.cli._console import warn
from quantkit.cli._files import (
    FloatFormat,
    InputOptions,
    OutputOptions,
    float_style,
)
from quantkit.cli._options import Dtype, EncodingOptions, argument, option, parse_numbers, refuse_unused
from quantkit.cli._parameters import option_group
from quantkit.convert import dequantize, quantize
from quantkit.errors import InvalidValueError, check_choice
from quantkit.files.contents import REALS, is_plain_integer, stored_encoding
from quantkit.files.destination import refuse_overwriting
from quantkit.ops.yolo_layer import ACTIVATIONS, yolo

EXAMPLES = (
    "quantkit yolo head.npy --classes 80 -o activated.npy",
    "quantkit yolo out.bin --classes 80 --like model.nb --tensor output:1 --real -o activated.txt",
    "quantkit yolo out.bin --classes 80 --dtype int8 --scale 0.1 --shape 1,20,20,255 --axis -1",
)
_RUNTIME = "acl"
_CHANNEL_AXIS = -3
_TAKE_B = ("tanh", "lu_bounded_relu", "linear")
_TAKE_A = (*_TAKE_B, "bounded_relu", "leaky_relu", "elu")


@option_group
class _YoloEncodingOptions(EncodingOptions):
    axis: Annotated[
        int | None,
        option(
            "--axis", "A", help="The channel axis: -1 for NHWC. [default: -3, for NCHW]", group="Encoding"
        ),
    ] = None
    runtime: Annotated[
        str | None, option("--runtime", "NAME", help=f"Only {_RUNTIME} has this layer.", group="Encoding")
    ] = None


def command(
    file: Annotated[str, argument("IN", help="A tensor file, or - for standard input.")],
    classes: Annotated[
        int, option("--classes", "N", help="The number of classes; a box has N + 5 channels.")
    ],
    encoding: _YoloEncodingOptions,
    reading: InputOptions,
    writing: OutputOptions,
    dtype: Dtype = None,
    activation: Annotated[
        str, option("--activation", "NAME", help=f"{', '.join(ACTIVATIONS)}.")
    ] = "logistic",
    a: Annotated[float | None, option("--a", "A", help="The activation's a. [default: 1]")] = None,
    b: Annotated[float | None, option("--b", "B", help="The activation's b. [default: 1]")] = None,
    real: Annotated[bool, option("--real", help="Write the result's real values, not its codes.")] = False,
    float_format: FloatFormat = None,
) -> None:
    """Apply Arm Compute Library's YOLO layer.

    Every channel is activated but each box's width and height. The result has the input's type and
    parameters. --like means the model's first output unless --tensor chooses another.
    """
    check_choice("activation", activation, ACTIVATIONS)
    unused = {"a": None if activation in _TAKE_A else a, "b": None if activation in _TAKE_B else b}
    refuse_unused(f"is not a parameter of {activation}", **unused)
    if encoding.runtime not in (None, _RUNTIME):
        raise InvalidValueError(f"the YOLO layer is {_RUNTIME}'s, so leave out --runtime {encoding.runtime}")
    axis = _CHANNEL_AXIS if encoding.axis is None else encoding.axis
    is_per_channel = encoding.scale is not None and len(parse_numbers("--scale", encoding.scale)) > 1
    tensor = replace(encoding, axis=axis if is_per_channel else None).resolve(dtype, side="output")
    refuse_overwriting([file, encoding.like], [writing.path])

    with reading.open_tensor(file, tensor) as reader:
        stored = stored_encoding(reader, tensor)
        if is_plain_integer(stored):
            raise InvalidValueError(
                f"{reader.name}: {stored.dtype} codes need --scale and --zero-point, or --like"
            )
        codes = reader.read(stored.dtype)
    if stored == REALS and tensor.dtype in ("float16", "bfloat16"):  # text, which is read as float32
        stored = tensor.encoding()
        codes = quantize(codes, stored, runtime=_RUNTIME)
    if axis == _CHANNEL_AXIS and codes.ndim < -_CHANNEL_AXIS:
        warn(
            f"{reader.name}: shape {codes.shape} has no channel axis, so box sizes are activated too; "
            "give --shape, or --axis"
        )

    shown = REALS if real else stored
    style = float_style(float_format, "exact", writing.format_for(shown), shown)
    a, b = (1.0 if value is None else value for value in (a, b))
    result = yolo(codes, classes, activation=activation, a=a, b=b, encoding=stored, axis=axis)
    writing.save(dequantize(result, stored, runtime=_RUNTIME) if real else result, shown, style)
