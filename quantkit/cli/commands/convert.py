"""`quantkit convert`: tensor files from one type, encoding, layout or format to another."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

import numpy as np
import typer

from quantkit.cli._console import note, progress, warn
from quantkit.cli._convert_options import SourceOptions, describe_sides, source_encoding
from quantkit.cli._files import (
    FloatFormat,
    ImageInputOptions,
    OutputOptions,
    float_style,
    real_batches,
    refuse_overwriting,
    stored_encoding,
)
from quantkit.cli._folder import output_folder, outputs_in
from quantkit.cli._images import check_image_layout, saturation_hint
from quantkit.cli._options import (
    TYPE_NAMES,
    EncodingOptions,
    Rounding,
    TensorDescription,
    encoding_flags,
    option,
    parse_layout,
    refuse_unused,
    rounding_for,
)
from quantkit.element_types import code_range
from quantkit.encodings import Encoding
from quantkit.errors import InvalidValueError
from quantkit.files.conversion import REALS, Conversion, is_plain_integer
from quantkit.files.formats.image import ImageReader
from quantkit.files.names import is_stream

EXAMPLES = (
    "quantkit convert in.txt --to uint8 --scale 0.0078125 --zero-point 128 -o in.bin",
    "quantkit convert photo.jpg --like model.nb --mean 127.5 --std 127.5 -o in.bin",
    "quantkit convert out.bin --from int16 --fixed-point 8 --to float32 -o out.npy",
    "quantkit convert in.npy --to float16 --layout nhwc:nchw -o in.bin",
    "quantkit convert a.bin --from uint8 --from-scale 0.5 --to int8 --scale 0.25 --runtime tflite -o b.bin",
    "quantkit convert frames/*.txt --to int8 --calibrate mse -o inputs/",
)


def command(
    files: Annotated[
        list[str], typer.Argument(metavar="IN...", help="Tensor files, or - for standard input.")
    ],
    encoding: EncodingOptions,
    source: SourceOptions,
    reading: ImageInputOptions,
    writing: OutputOptions,
    to: Annotated[str | None, option("--to", "TYPE", help=f"The output's type: {TYPE_NAMES}.")] = None,
    layout: Annotated[str | None, option("--layout", "FROM:TO", help="Transpose, as in nhwc:nchw.")] = None,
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
    permutation = None if layout is None else parse_layout(layout)
    if calibrate is None:
        refuse_unused("needs --calibrate METHOD", symmetric=symmetric)
        sides = describe_sides(to, encoding, source, permutation)
    else:
        chosen = {name: getattr(encoding, name) for name in ("scale", "zero_point", "fixed_point", "like")}
        refuse_unused("gives parameters, which --calibrate would choose; give one", **chosen, cast=cast)
        sides = describe_sides(to, replace(encoding, axis=None), source, permutation)
    target, runtime = sides.target.encoding(), sides.target.runtime
    if not is_plain_integer(target):
        refuse_unused("is for an integer type with no parameters", cast=cast)
    if not (sides.source.has_parameters and (sides.target.has_parameters or calibrate)):
        refuse_unused("is for converting between two sets of parameters", rounding=rounding)
    rounding = rounding_for(runtime, rounding)

    if layout is not None and encoding.shape is None:
        check_image_layout(files, reading.in_format, layout, sides)

    folder = output_folder(writing, len(files))
    outputs = [writing] if folder is None else outputs_in(folder, files, writing)
    style = float_style(float_format, "exact", outputs[0].format_for(target), target)
    refuse_overwriting([*files, encoding.like], [output.path for output in outputs])
    if calibrate is not None:
        batches = _batches(files, reading, sides.source, permutation, whole=encoding.axis is not None)
        target = _calibrated(batches, target, calibrate, symmetric, encoding.axis)
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)

    with progress(f"{len(files)} files", len(files)) as advance:
        for file, output in zip(files, outputs, strict=True):
            with reading.open_tensor(file, sides.source) as reader:
                stored = source_encoding(reader, sides, target, is_calibrated=calibrate is not None)
                conversion = Conversion(reader, stored, target, runtime, rounding, permutation, cast)
                output.stream(conversion, style)
            _report_losses(conversion, sides.target)
            if len(files) > 1:
                advance(1)


def _batches(
    files: list[str],
    reading: ImageInputOptions,
    source: TensorDescription,
    permutation: tuple[int, ...] | None,
    *,
    whole: bool,
) -> Iterator[np.ndarray]:
    """The inputs' real values; with `whole`, as one array a file, in the output's layout."""
    with progress("calibrating", len(files)) as advance:
        for file in files:
            if is_stream(file):
                raise InvalidValueError(
                    "--calibrate reads its input twice, so save what comes from a pipe to a file"
                )
            with reading.open(file, source.shape) as reader:
                stored = stored_encoding(reader, source, type_flag="--from")
                reals = Conversion(
                    reader, stored, REALS, source.runtime, permutation=permutation if whole else None
                )
                yield from real_batches(reals, whole=whole)
            advance(1)


def _calibrated(
    batches: Iterator[np.ndarray], target: Encoding, method: str, symmetric: bool, axis: int | None
) -> Encoding:
    from quantkit.calibration.calibrate import calibrate

    chosen = calibrate(batches, target.dtype, method=method, symmetric=symmetric, axis=axis)
    note(f"{method} chose {encoding_flags(chosen)}")
    return chosen


def _report_losses(conversion: Conversion, described: TensorDescription) -> None:
    target, losses = conversion.target, []
    if conversion.saturated:
        loss = f"{conversion.saturated} of {conversion.count} values saturated"
        if target.dtype.kind in "iu" and (affine := target.as_affine()).axis is None:
            low, high = (
                (code - np.array(affine.zero_point)) * affine.scale for code in code_range(target.dtype)
            )
            loss += f" (the range is {low:.7g} to {high:.7g})"
            if conversion.saturated * 10 > conversion.count and isinstance(conversion.reader, ImageReader):
                loss += f"; {saturation_hint(conversion.reader, affine, described.parameters)}"
        losses.append(loss)
    if conversion.nan:
        losses.append(
            f"{conversion.nan} of {conversion.count} values {'was' if conversion.nan == 1 else 'were'} NaN"
        )
    if losses:
        warn(f"{conversion.reader.name}: {'; '.join(losses)}")
