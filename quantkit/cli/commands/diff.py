"""`quantkit diff`: how two tensor files, or two folders of them, differ, and why."""

import math
from pathlib import Path
from typing import Annotated

import typer

from quantkit.cli._console import note, print_json
from quantkit.cli._diff_files import FileComparer
from quantkit.cli._diff_folders import FolderOptions, compare_folders, print_comparison, print_folders
from quantkit.cli._files import ImageInputOptions
from quantkit.cli._options import Dtype, EncodingOptions, Json, option, parse_number, refuse_unused
from quantkit.cli._picture import check_picture, save_picture
from quantkit.element_types import ELEMENT_TYPES
from quantkit.errors import InvalidValueError, check_choice
from quantkit.files import format_of

EXAMPLES = (
    "quantkit diff host.txt board.bin --dtype uint8 --scale 0.02 --zero-point 128",
    "quantkit diff host.npy board.txt --like model.nb --tolerance 1 --plot diff.png",
    "quantkit diff host.bin board.bin --like model.tflite --expected-dtype float32 --json",
    "quantkit diff host/ board/ --map layers.txt --trace vx_node_trace_db.json --like model.tflite",
)


def _own_type(side: str) -> typer.models.OptionInfo:
    help = f"The type of {side.upper()} alone: an integer type for codes, a float type for real values."
    return option(f"--{side}-dtype", "TYPE", help=help, group="Files")


def command(
    expected: Annotated[str, typer.Argument(metavar="EXPECTED", help="The host's file or folder, or -.")],
    actual: Annotated[str, typer.Argument(metavar="ACTUAL", help="The board's file or folder, or -.")],
    encoding: EncodingOptions,
    reading: ImageInputOptions,
    pairing: FolderOptions,
    dtype: Dtype = None,
    expected_dtype: Annotated[str | None, _own_type("expected")] = None,
    actual_dtype: Annotated[str | None, _own_type("actual")] = None,
    tolerance: Annotated[
        str, option("--tolerance", "N", help="Pass differences up to N codes, or N if there are no codes.")
    ] = "0",
    top: Annotated[int, option("--top", "K", help="Compare where the K largest values are.", min=1)] = 5,
    plot: Annotated[str | None, option("--plot", "FILE", help="Draw the errors' sizes and places.")] = None,
    json: Json = False,
) -> None:
    """Compare two tensor files, or two folders of layer dumps, and name the likely cause.

    Text holds codes if its name says so or all its numbers are written as integers. --like means the
    model's first output unless --tensor chooses another. The exit status is 1 if they differ.
    """
    tensor = encoding.resolve(dtype, side="output")
    for own_type in (expected_dtype, actual_dtype):
        if own_type is not None:
            check_choice("type", own_type, ELEMENT_TYPES)
    if not 0 <= (allowed := parse_number("--tolerance", tolerance)) < math.inf:
        raise InvalidValueError(f"--tolerance must be finite and not negative, but is {tolerance}")
    if plot is not None:
        check_picture(plot, [expected, actual])
    comparer = FileComparer(reading, (expected_dtype, actual_dtype), allowed, top)

    if _are_folders(expected, actual):
        like = encoding.like if encoding.tensor is None else None
        layers = compare_folders((Path(expected), Path(actual)), comparer, tensor, pairing, like)
        print_folders(layers, json=json)
        report, status = layers.first_report, layers.status
    else:
        refuse_unused("is for comparing two folders", map=pairing.map, trace=pairing.trace)
        formats = [reading.in_format or getattr(format_of(path), "name", None) for path in (expected, actual)]
        if "image" not in formats:
            refuse_unused(
                "is for images, and neither file is one", mean=reading.mean, std=reading.std, bgr=reading.bgr
            )
        report = comparer.compare((expected, actual), tensor, say_how=True)
        status = 0 if report.passed else 1
        if json:
            print_json(report.to_dict())
        else:
            print_comparison(report)
    if plot is not None and report is None:
        note(f"no layer is beyond tolerance, so {plot} was not drawn")
    elif plot is not None and report is not None:
        save_picture(report.plot(), plot)
    raise typer.Exit(status)


def _are_folders(expected: str, actual: str) -> bool:
    if expected == actual == "-":
        raise InvalidValueError("standard input can be only one of the two")
    folders = [path != "-" and Path(path).is_dir() for path in (expected, actual)]
    if folders[0] != folders[1]:
        folder, other = (expected, actual) if folders[0] else (actual, expected)
        if other != "-":
            Path(other).stat()  # a missing one is reported as missing
        raise InvalidValueError(f"{folder} is a folder and {other} is not; give two files or two folders")
    return folders[0]
