"""`quantkit convert`: tensor files from one type, encoding, layout or format to another."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

import numpy as np

from quantkit.cli._console import note, progress
from quantkit.cli._convert_options import SourceOptions
from quantkit.cli._files import FloatFormat, ImageInputOptions, OutputOptions, float_style, with_progress
from quantkit.cli._options import (
    TYPE_NAMES,
    EncodingOptions,
    Rounding,
    argument,
    encoding_flags,
    option,
    refuse_unused,
    rounding_for,
)
from quantkit.files.converter import Converter
from quantkit.files.destination import checked_format, output_folder

EXAMPLES = (
    "quantkit convert in.txt --to uint8 --scale 0.0078125 --zero-point 128 -o in.bin",
    "quantkit convert photo.jpg --like model.nb --mean 127.5 --std 127.5 -o in.bin",
    "quantkit convert out.bin --from int16 --fixed-point 8 --to float32 -o out.npy",
    "quantkit convert in.npy --to float16 --layout nhwc:nchw -o in.bin",
    "quantkit convert a.bin --from uint8 --from-scale 0.5 --to int8 --scale 0.25 --runtime tflite -o b.bin",
    "quantkit convert frames/*.txt --to int8 --calibrate mse -o inputs/",
)


def command(
    files: Annotated[list[str], argument("IN...", help="Tensor files, or - for standard input.")],
    encoding: EncodingOptions,
    source: SourceOptions,
    reading: ImageInputOptions,
    writing: OutputOptions,
    to: Annotated[str | None, option("--to", "TYPE", help=f"The output's type: {TYPE_NAMES}.")] = None,
    layout: Annotated[
        str | None,
        option("--layout", "FROM:TO", help="Transpose, as in nhwc:nchw, or unpad, as in nchw16:nchw."),
    ] = None,
    cast: Annotated[
        bool, option("--cast", help="Truncate to an integer type that has no parameters.")
    ] = False,
    calibrate: Annotated[
        str | None,
        option("--calibrate", "METHOD", help="Choose the parameters: minmax, percentile, mse or entropy."),
    ] = None,
    symmetric: Annotated[
        bool, option("--symmetric", help="With --calibrate, centre the range on zero.")
    ] = False,
    rounding: Rounding = None,
    float_format: FloatFormat = None,
) -> None:
    """Quantize, dequantize or requantize tensor files.

    The Encoding options describe whichever side is an integer type, and the output if both are. --like
    means the model's first input unless --tensor chooses another. Several inputs go to the folder -o,
    as .bin files unless --out-format says otherwise.
    """
    if calibrate is None:
        refuse_unused("needs --calibrate METHOD", symmetric=symmetric)
        tensor = encoding.resolve(None, side="input")
    else:
        chosen = {name: getattr(encoding, name) for name in ("scale", "zero_point", "fixed_point", "like")}
        refuse_unused("gives parameters, which --calibrate would choose; give one", **chosen, cast=cast)
        tensor = replace(encoding, axis=None).resolve(None, side="input")
    converter = Converter.between(source.resolve(), tensor, to, reading.options(), layout=layout, cast=cast)
    if not (converter.source.has_parameters and (converter.target.has_parameters or calibrate)):
        refuse_unused("is for converting between two sets of parameters", rounding=rounding)
    converter = converter._replace(rounding=rounding_for(tensor.runtime, rounding))

    outputs = converter.plan_outputs(files, writing.options(), encoding.like)
    style = float_style(float_format, "exact", checked_format(outputs[0]), converter.encoding)
    if calibrate is not None:
        converter = _calibrated(converter, files, calibrate, symmetric, encoding.axis)
    if (folder := output_folder(writing.path, len(files))) is not None:
        folder.mkdir(parents=True, exist_ok=True)
    with progress(f"{len(files)} files", len(files)) as advance:
        for file, output in zip(files, outputs, strict=True):
            converter.convert(file, output._replace(float_format=style), writing.watch)
            if len(files) > 1:
                advance(1)


def _calibrated(
    converter: Converter, files: list[str], method: str, symmetric: bool, axis: int | None
) -> Converter:
    from quantkit.calibration.calibrate import calibrate

    def samples() -> Iterator[np.ndarray]:
        with progress("calibrating", len(files)) as advance:
            for file in files:
                yield from converter.samples(file, whole=axis is not None, watch=with_progress)
                advance(1)

    chosen = calibrate(samples(), converter.encoding.dtype, method=method, symmetric=symmetric, axis=axis)
    note(f"{method} chose {encoding_flags(chosen)}")
    return converter._replace(calibrated=chosen)
