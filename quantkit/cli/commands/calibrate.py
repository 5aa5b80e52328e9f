"""`quantkit calibrate`: quantization parameters from sample files."""

from functools import partial
from typing import Annotated, Any

import numpy as np

from quantkit.calibration.calibrate import METHODS, TYPES
from quantkit.calibration.sample_files import FileCalibrator
from quantkit.cli._console import note, print_json, print_table, progress, say
from quantkit.cli._convert_options import SavingOptions, SourceOptions
from quantkit.cli._files import ImageInputOptions, with_progress
from quantkit.cli._options import Json, argument, option, parse_shape, refuse_unused, saved_flags
from quantkit.cli._picture import check_picture, save_picture
from quantkit.element_types import MX_FORMATS

EXAMPLES = (
    "quantkit calibrate samples/ --to uint8",
    "quantkit calibrate a.npy b.npy --to int8 --compare --plot range.png",
    "quantkit calibrate weights.npy --to int8 --method minmax --symmetric --narrow-range --axis 0",
    "quantkit calibrate weights.npy --to int4 --block-size 32 --compare --save-scales scales.npy",
    "quantkit calibrate dump.bin --from float32 --to int16 --power-of-two --json",
    "quantkit calibrate photos/ --mean 127.5 --std 127.5 --to uint8 --method percentile --percentile 99.9",
)
_scheme_option = partial(option, group="Scheme")


def command(
    inputs: Annotated[
        list[str],
        argument("IN...", help="Tensor files, folders of them, or - for standard input."),
    ],
    to: Annotated[
        str,
        option(
            "--to", "TYPE", help=f"The type of the codes: {', '.join(TYPES)}, a small float or an MX format."
        ),
    ],
    source: SourceOptions,
    reading: ImageInputOptions,
    saving: SavingOptions,
    method: Annotated[str, option("--method", "M", help=f"{', '.join(METHODS)}.")] = "mse",
    percentile: Annotated[
        float | None, option("--percentile", "P", help="The percent that percentile keeps. [default: 99.99]")
    ] = None,
    compare: Annotated[bool, option("--compare", help="Show all the methods side by side.")] = False,
    plot: Annotated[
        str | None, option("--plot", "FILE", help="Draw the histogram and the range: .png, .svg or .pdf.")
    ] = None,
    json: Json = False,
    symmetric: Annotated[bool, _scheme_option("--symmetric", help="Centre the range on zero.")] = False,
    narrow_range: Annotated[
        bool, _scheme_option("--narrow-range", help="Plan without the lowest code: -127 to 127 for int8.")
    ] = False,
    power_of_two: Annotated[
        bool, _scheme_option("--power-of-two", "--fixed-point", help="Choose a fixed-point position.")
    ] = False,
    axis: Annotated[
        int | None, _scheme_option("--axis", "A", help="Choose for each channel along this NumPy axis.")
    ] = None,
    block_size: Annotated[
        int | None,
        _scheme_option("--block-size", "N", help="Choose for every N values along --axis, or the last."),
    ] = None,
    scale_dtype: Annotated[
        str, _scheme_option("--scale-dtype", "TYPE", help="For blocks: float32, float16 or bfloat16.")
    ] = "float32",
    shape: Annotated[
        str | None, option("--shape", "DIMS", help="Each file's shape, such as 1,224,224,3.", group="Files")
    ] = None,
) -> None:
    """Choose quantization parameters from sample data.

    All the files are samples of one tensor. Prints the parameters, their signal to quantization noise,
    the share of values that they clip, and the flags that give them to convert.
    """
    described = source.resolve()._replace(shape=None if shape is None else parse_shape(shape))
    calibrator = FileCalibrator(
        *(to, described, reading.options(), method, percentile, compare, axis),
        *(symmetric, narrow_range, power_of_two, block_size, scale_dtype),
    )
    files = calibrator.find_files(inputs)
    saved = saving.resolve().completed()
    saved.check([*files, *described.parameters.files], [plot] if plot else [])
    if calibrator.in_blocks:
        refuse_unused("draws the range of a tensor or its channels, and not of blocks", plot=plot)
    if plot is not None:
        check_picture(plot, files)
    with progress(_counted(len(files), "file"), len(files)) as advance:
        found = calibrator.calibrate(files, partial(with_progress, shown=len(files) == 1), lambda: advance(1))
    if plot is not None:
        save_picture(found.plot(), plot)

    saved.save(found.encoding.as_affine())

    statistics, results = found.statistics, {}
    for name, encoding in found.encodings.items():
        flags = saved_flags(encoding, saved if name == method else None)
        results[name] = found.result(name) | {"flags": f"--to {to} {flags}"}
    if json:
        totals = {"files": len(files), "count": statistics.count, "skipped": statistics.skipped, "dtype": to}
        print_json(totals | results[method] | ({"methods": list(results.values())} if compare else {}))
    else:
        say(f"{_counted(statistics.count, 'value')} in {_counted(len(files), 'file')}")
        chooser = to if to in MX_FORMATS else method  # such a format has one rule of its own
        results[method]["method"] = chooser
        _print_results(list(results.values()))
        say(f"Flags for convert, from {chooser}:")
        say(f"  {results[method]['flags']}")
        if calibrator.in_blocks and saved.scales is None:
            note("--save-scales FILE writes the files that these flags need")


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _print_results(results: list[dict[str, Any]]) -> None:
    second = "zero_point" if results[0]["position"] is None else "position"
    rows = [
        (
            result["method"],
            _span(result["scale"], ".6g"),
            _span(result[second], "d"),
            _span(result["range"], ".5g"),
            f"{result['sqnr_db']:.2f} dB" if result["mse"] else "exact",
            f"{100 * result['clipped']:.3g}%",
        )
        for result in results
    ]
    say()
    print_table(
        ("method", "scale", second.replace("_", " "), "range", "SQNR", "clipped"), rows, align="<>>>>>"
    )
    say()


def _span(values: Any, style: str) -> str:
    """One number, or the least and greatest of several."""
    return " to ".join(format(end, style) for end in np.unique([np.min(values), np.max(values)]))
