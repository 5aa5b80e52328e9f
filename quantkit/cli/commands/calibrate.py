"""`quantkit calibrate`: quantization parameters from sample files."""

import warnings
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from quantkit.calibration.calibrate import METHODS, TYPES, calibrate, find_method, make_scheme
from quantkit.calibration.statistics import Statistics
from quantkit.cli._console import note, print_json, print_table, progress, say
from quantkit.cli._convert_options import SourceOptions, describe_sides
from quantkit.cli._files import ImageInputOptions, real_batches, stored_encoding
from quantkit.cli._options import (
    EncodingOptions,
    Json,
    TensorDescription,
    encoding_flags,
    option,
    refuse_unused,
)
from quantkit.cli._picture import check_picture, save_picture
from quantkit.element_types import code_range
from quantkit.encodings import Affine, FixedPoint
from quantkit.errors import InvalidValueError, QuantkitWarning
from quantkit.files import format_of
from quantkit.files.conversion import REALS, Conversion, is_plain_integer

EXAMPLES = (
    "quantkit calibrate samples/ --to uint8",
    "quantkit calibrate a.npy b.npy --to int8 --compare --plot range.png",
    "quantkit calibrate weights.npy --to int8 --method minmax --symmetric --narrow-range --axis 0",
    "quantkit calibrate dump.bin --from float32 --to int16 --power-of-two --json",
    "quantkit calibrate photos/ --mean 127.5 --std 127.5 --to uint8 --method percentile --percentile 99.9",
)
_scheme_option = partial(option, group="Scheme")


def command(
    inputs: Annotated[
        list[str],
        typer.Argument(metavar="IN...", help="Tensor files, folders of them, or - for standard input."),
    ],
    to: Annotated[str, option("--to", "TYPE", help=f"The type of the codes: {', '.join(TYPES)}.")],
    source: SourceOptions,
    reading: ImageInputOptions,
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
    shape: Annotated[
        str | None, option("--shape", "DIMS", help="Each file's shape, such as 1,224,224,3.", group="Files")
    ] = None,
) -> None:
    """Choose quantization parameters from sample data.

    All the files are samples of one tensor. Prints the parameters, their signal to quantization noise,
    the share of values that they clip, and the flags that give them to convert.
    """
    scheme = {"symmetric": symmetric, "narrow_range": narrow_range, "fixed_point": power_of_two}
    # Reading may take minutes, so every option is checked first.
    make_scheme(to, **scheme)
    find_method(method)
    find_method("percentile", percentile)
    if method != "percentile" and not compare:
        refuse_unused("is for --method percentile, or --compare", percentile=percentile)
    described = describe_sides(to, EncodingOptions(shape=shape), source, None).source
    files = [file for path in inputs for file in _files_in(path, reading.in_format)]
    if plot is not None:
        check_picture(plot, files)

    statistics = _read(files, reading, described, axis)
    encodings = {}
    for name in METHODS if compare else [method]:
        with warnings.catch_warnings(action=None if name == method else "ignore", category=QuantkitWarning):
            percent = percentile if name == "percentile" else None
            try:
                encodings[name] = calibrate(statistics, to, method=name, percentile=percent, **scheme)
            except InvalidValueError as error:
                raise InvalidValueError(
                    f"{inputs[0]}{' and the rest' * (len(inputs) > 1)}: {error}"
                ) from None
    if plot is not None:
        _draw(plot, statistics, encodings)

    results = {name: _result(name, each, statistics, narrow_range) for name, each in encodings.items()}
    if json:
        totals = {"files": len(files), "count": statistics.count, "skipped": statistics.skipped, "dtype": to}
        print_json(totals | results[method] | ({"methods": list(results.values())} if compare else {}))
    else:
        say(f"{_counted(statistics.count, 'value')} in {_counted(len(files), 'file')}")
        _print_results(list(results.values()))
        say(f"Flags for convert, from {method}:")
        say(f"  {results[method]['flags']}")


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _files_in(path: str, in_format: str | None) -> list[str]:
    """The path itself, or the tensor files directly inside a folder."""
    if path == "-":
        return [path]
    if not Path(path).is_dir():
        Path(path).stat()  # a missing input stops the work before it starts
        return [path]
    entries = sorted(entry for entry in Path(path).iterdir() if not entry.name.startswith("."))
    files = [entry for entry in entries if not entry.is_dir() and (in_format or format_of(entry))]
    if not files:
        raise InvalidValueError(
            f"{path}: there is no tensor file directly in this folder; for other extensions, give --in-format"
        )
    if others := sorted(set(entries) - set(files)):
        more = f" and {len(others) - 1} more" if len(others) > 1 else ""
        note(f"{path}: left out what is not a tensor file: {others[0].name}{more}")
    formats = Counter(format.name for format in map(format_of, files) if format)
    if len(formats) > 1 and in_format is None:
        kinds = ", ".join(f"{count} {name}" for name, count in formats.items())
        note(f"{path}: files of several formats are all taken as samples: {kinds}")
    return [str(file) for file in files]


def _read(
    files: list[str], reading: ImageInputOptions, described: TensorDescription, axis: int | None
) -> Statistics:
    statistics = Statistics(axis=axis)
    with progress(_counted(len(files), "file"), len(files)) as advance:
        for file in files:
            for batch in _batches(file, reading, described, whole=axis is not None, shown=len(files) == 1):
                try:
                    statistics.update(batch)
                except InvalidValueError as error:
                    raise InvalidValueError(f"{file}: {error}; check --axis and --shape") from None
            advance(1)
    return statistics


def _batches(
    file: str, reading: ImageInputOptions, described: TensorDescription, *, whole: bool, shown: bool
) -> Iterator[np.ndarray]:
    with reading.open(file, described.shape) as reader:
        stored = stored_encoding(reader, described, type_flag="--from")
        if is_plain_integer(stored):
            warning = "integers are taken as real values; if they are codes, give --from-scale"
            warnings.warn(warning, QuantkitWarning, stacklevel=1)  # shown once, however many files
        yield from real_batches(
            Conversion(reader, stored, REALS, described.runtime), whole=whole, shown=shown
        )


def _result(
    method: str, encoding: Affine | FixedPoint, statistics: Statistics, narrow_range: bool
) -> dict[str, Any]:
    affine, (lowest, highest) = encoding.as_affine(), code_range(encoding.dtype)
    ends = np.subtract.outer([lowest + narrow_range, highest], affine.zero_point) * affine.scale
    return {
        "method": method,
        "quantization": "affine" if encoding is affine else "fixed_point",
        "scale": affine.scale,
        "zero_point": affine.zero_point,
        "position": getattr(encoding, "position", None),
        "axis": affine.axis,
        "range": [ends.min(), ends.max()],
        **statistics.quality(encoding, narrow_range=narrow_range)._asdict(),
        "flags": f"--to {encoding.dtype} {encoding_flags(encoding)}",
    }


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


def _draw(path: str, statistics: Statistics, encodings: dict[str, Affine | FixedPoint]) -> None:
    from matplotlib.figure import Figure

    from quantkit.calibration import plots

    rows = 1 if statistics.axis is None else 2
    figure = Figure(figsize=(10, 4 * rows), layout="constrained")
    plots.distribution(statistics, encodings, ax=figure.add_subplot(rows, 1, 1))
    if statistics.axis is not None:
        plots.error_per_channel(statistics, encodings, ax=figure.add_subplot(rows, 1, 2))
    save_picture(figure, path)
