"""`quantkit convert`: tensor files from one type, encoding, layout or format to another."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from quantkit.cli._console import note, progress
from quantkit.cli._convert_options import SavingOptions, SourceOptions
from quantkit.cli._files import FloatFormat, ImageInputOptions, OutputOptions, float_style, with_progress
from quantkit.cli._options import (
    TYPE_NAMES,
    EncodingOptions,
    Rounding,
    argument,
    option,
    refuse_unused,
    rounding_for,
    saved_flags,
)
from quantkit.element_types import MX_FORMATS
from quantkit.files.converter import Converter
from quantkit.files.destination import checked_format, output_folder
from quantkit.files.writer import WriteOptions

if TYPE_CHECKING:
    from quantkit.files.parameter_files import ParameterFiles

EXAMPLES = (
    "quantkit convert in.txt --to uint8 --scale 0.0078125 --zero-point 128 -o in.bin",
    "quantkit convert photo.jpg --like model.nb --mean 127.5 --std 127.5 -o in.bin",
    "quantkit convert out.bin --from int16 --fixed-point 8 --to float32 -o out.npy",
    "quantkit convert in.npy --to float16 --layout nhwc:nchw -o in.bin",
    "quantkit convert a.bin --from uint8 --from-scale 0.5 --to int8 --scale 0.25 --runtime tflite -o b.bin",
    "quantkit convert frames/*.txt --to int8 --calibrate mse -o inputs/",
    "quantkit convert model.safetensors::NAME --to int4 --block-size 32 --calibrate mse -o weights.bin",
)


def command(
    files: Annotated[list[str], argument("IN...", help="Tensor files, or - for standard input.")],
    encoding: EncodingOptions,
    source: SourceOptions,
    reading: ImageInputOptions,
    writing: OutputOptions,
    saving: SavingOptions,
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
    narrow_range: Annotated[
        bool, option("--narrow-range", help="With --calibrate, plan without the lowest code.")
    ] = False,
    saturate: Annotated[
        bool, option("--saturate", help="Give an 8-bit float its largest value where it overflows.")
    ] = False,
    no_saturate: Annotated[bool, option("--no-saturate", help="Give it infinity or NaN there.")] = False,
    rounding: Rounding = None,
    float_format: FloatFormat = None,
) -> None:
    """Quantize, dequantize or requantize tensor files.

    The Encoding options describe whichever side is an integer type, and the output if both are. --like
    means the model's first input unless --tensor chooses another. Several inputs go to the folder -o,
    as .bin files unless --out-format says otherwise. The scales that --calibrate chooses for blocks go
    beside the output, as NAME.scales.npy, unless --save-scales names a file.
    """
    if to in MX_FORMATS and calibrate is None and encoding.scale is None and encoding.like is None:
        calibrate = "minmax"  # the format itself says how its scales are chosen
    if calibrate is None:
        refuse_unused(
            "needs --calibrate METHOD", symmetric=symmetric, narrow_range=narrow_range, **vars(saving)
        )
        if encoding.scale is None and encoding.like is None:
            refuse_unused(
                "needs --scale FILE, or --calibrate mse to choose scales", block_size=encoding.block_size
            )
        tensor = encoding.resolve(None, side="input")
    else:
        chosen = {name: getattr(encoding, name) for name in ("scale", "zero_point", "fixed_point", "like")}
        refuse_unused("gives parameters, which --calibrate would choose; give one", **chosen, cast=cast)
        tensor = replace(encoding, axis=None, block_size=None, scale_dtype=None).resolve(None, side="input")
    if saturate:
        refuse_unused("contradicts --saturate", no_saturate=no_saturate)
    overflow = saturate if saturate or no_saturate else None
    converter = Converter.between(
        source.resolve(), tensor, to, reading.options(), layout=layout, cast=cast, saturate=overflow
    )
    if not (converter.source.has_parameters and (converter.target.has_parameters or calibrate)):
        refuse_unused("is for converting between two sets of parameters", rounding=rounding)
    converter = converter._replace(rounding=rounding_for(tensor.runtime, rounding))

    outputs = converter.plan_outputs(files, writing.options(), encoding.like)
    style = float_style(float_format, "exact", checked_format(outputs[0]), converter.result_type)
    scheme: dict[str, Any] = {"method": calibrate, "symmetric": symmetric, "narrow_range": narrow_range}
    scheme |= {"axis": encoding.axis, "block_size": encoding.block_size}
    scheme["scale_dtype"] = encoding.scale_dtype or "float32"
    # Files share the parameters of a tensor or of its channels. Those of blocks belong to one file.
    in_blocks = calibrate is not None and (encoding.block_size is not None or to in MX_FORMATS)
    if in_blocks and len(files) > 1:
        refuse_unused("names one file, and each input has scales of its own", **vars(saving))
    saved = [] if calibrate is None else _parameter_files(saving, converter, files, outputs, in_blocks)
    if saved and not in_blocks:
        converter = _calibrated(converter, files, scheme, saved[0])
    if (folder := output_folder(writing.path, len(files))) is not None:
        folder.mkdir(parents=True, exist_ok=True)
    with progress(f"{len(files)} files", len(files)) as advance:
        for index, (file, output) in enumerate(zip(files, outputs, strict=True)):
            if in_blocks:
                converter = _calibrated(converter, [file], scheme, saved[index])
            converter.convert(file, output._replace(float_format=style), writing.watch)
            # Only now, so that a failure leaves earlier codes with their own scales.
            if converter.calibrated is not None and index < len(saved):
                saved[index].save(converter.calibrated.as_affine())
            if len(files) > 1:
                advance(1)


def _parameter_files(
    saving: SavingOptions,
    converter: Converter,
    files: list[str],
    outputs: list[WriteOptions],
    in_blocks: bool,
) -> "list[ParameterFiles]":
    """Where the chosen parameters go: those of each input's blocks, or else the one set for all."""
    paths = [output.path for output in outputs]
    saved = [saving.resolve().completed(path) for path in (paths if in_blocks else [None])]
    for each in saved:
        each.check([*files, *converter.source.parameters.files], paths)
    return saved


def _calibrated(
    converter: Converter, files: list[str], scheme: dict[str, Any], saved: "ParameterFiles"
) -> Converter:
    """Choose the parameters, and say how to give them again."""
    from quantkit.calibration.calibrate import calibrate, is_in_blocks

    dtype, has_axis = str(converter.target.type_name), scheme["axis"] is not None
    in_blocks = is_in_blocks(dtype, scheme["block_size"])

    def samples() -> Iterator[np.ndarray]:
        with progress("calibrating", len(files)) as advance:
            for file in files:
                whole = in_blocks or has_axis
                yield from converter.samples(file, whole=whole, may_be_flat=not has_axis, watch=with_progress)
                advance(1)

    chosen = calibrate((list(samples()) or [np.empty(0)])[0] if in_blocks else samples(), dtype, **scheme)
    note(f"{converter.target.mx_format or scheme['method']} chose {saved_flags(chosen, saved)}")
    return converter._replace(calibrated=chosen)
