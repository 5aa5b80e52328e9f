"""`quantkit convert`: tensor files from one type, encoding, layout or format to another."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any

import numpy as np

from quantkit.cli._console import note, progress
from quantkit.cli._convert_options import SavingOptions, SourceOptions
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
    saved_flags,
)
from quantkit.element_types import MX_FORMATS
from quantkit.encodings import Affine, has_blocks
from quantkit.files.converter import Converter
from quantkit.files.destination import checked_format, output_folder
from quantkit.files.writer import WriteOptions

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
        tensor = encoding.resolve(None, side="input")
    else:
        chosen = {name: getattr(encoding, name) for name in ("scale", "zero_point", "fixed_point", "like")}
        refuse_unused("gives parameters, which --calibrate would choose; give one", **chosen, cast=cast)
        tensor = replace(encoding, axis=None, block_size=None, scale_dtype=None).resolve(None, side="input")
    converter = Converter.between(source.resolve(), tensor, to, reading.options(), layout=layout, cast=cast)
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
    if calibrate is not None and not in_blocks:
        converter = _calibrated(converter, files, scheme, saving, outputs, in_blocks=False)
    if (folder := output_folder(writing.path, len(files))) is not None:
        folder.mkdir(parents=True, exist_ok=True)
    with progress(f"{len(files)} files", len(files)) as advance:
        for file, output in zip(files, outputs, strict=True):
            if in_blocks:
                converter = _calibrated(converter, [file], scheme, saving, [output], in_blocks=True)
            converter.convert(file, output._replace(float_format=style), writing.watch)
            if len(files) > 1:
                advance(1)


def _calibrated(
    converter: Converter,
    files: list[str],
    scheme: dict[str, Any],
    saving: SavingOptions,
    outputs: list[WriteOptions],
    *,
    in_blocks: bool,
) -> Converter:
    """Choose the parameters, save them, and say how to give them again."""
    from quantkit.calibration.calibrate import calibrate

    saved = asked = saving.resolve()
    if in_blocks:
        saved = asked.beside(outputs[0].path)
    saved.check([*files, *converter.source.parameters.files], [output.path for output in outputs])
    whole = in_blocks or scheme["axis"] is not None

    def samples() -> Iterator[np.ndarray]:
        with progress("calibrating", len(files)) as advance:
            for file in files:
                may_be_flat = scheme["axis"] is None
                yield from converter.samples(file, whole=whole, may_be_flat=may_be_flat, watch=with_progress)
                advance(1)

    data = next(iter([*samples()]), np.empty(0)) if in_blocks else samples()
    chosen = calibrate(data, str(converter.target.type_name), **scheme)
    assert isinstance(chosen, Affine)
    saved = saved.needed_by(chosen, asked)
    saved.save(chosen)
    is_in_files = has_blocks(chosen) or (saved.scales is not None and saved.zero_points is not None)
    chooser = converter.target.mx_format or scheme["method"]
    note(f"{chooser} chose {saved_flags(chosen, saved) if is_in_files else encoding_flags(chosen)}")
    return converter._replace(calibrated=chosen)
