"""`quantkit diff`: how two tensor files, or two folders of them, differ, and why."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from quantkit.cli._comparing import PairBy, Partial, Strict, Trace, parse_tolerance, print_report
from quantkit.cli._console import note, progress, report_error
from quantkit.cli._files import ImageInputOptions
from quantkit.cli._options import Dtype, EncodingOptions, Json, argument, option, refuse_unused
from quantkit.cli._picture import check_picture, save_picture
from quantkit.errors import InvalidValueError
from quantkit.files.names import file_of

if TYPE_CHECKING:
    from quantkit.comparison.folders import FolderLayer
    from quantkit.comparison.report import Comparison

EXAMPLES = (
    "quantkit diff host.txt board.bin --dtype uint8 --scale 0.02 --zero-point 128",
    "quantkit diff host.npy board.txt --like model.nb --tolerance 1 --plot diff.png",
    "quantkit diff host.bin board.bin --like model.tflite --expected-dtype float32 --json",
    "quantkit diff host/ board/ --map layers.txt --trace vx_node_trace_db.json --like model.tflite",
)


def _own_type(side: str) -> Any:
    help = f"The type of {side.upper()} alone: an integer type for codes, a float type for real values."
    return option(f"--{side}-dtype", "TYPE", help=help, group="Files")


def command(
    expected: Annotated[str, argument("EXPECTED", help="The host's file or folder, or -.")],
    actual: Annotated[str, argument("ACTUAL", help="The board's file or folder, or -.")],
    encoding: EncodingOptions,
    reading: ImageInputOptions,
    dtype: Dtype = None,
    expected_dtype: Annotated[str | None, _own_type("expected")] = None,
    actual_dtype: Annotated[str | None, _own_type("actual")] = None,
    tolerance: Annotated[
        str, option("--tolerance", "N", help="Pass differences up to N codes, or N if there are no codes.")
    ] = "0",
    partial: Partial = False,
    strict: Strict = False,
    top: Annotated[int, option("--top", "K", help="Compare where the K largest values are.", min=1)] = 5,
    plot: Annotated[str | None, option("--plot", "FILE", help="Draw the errors' sizes and places.")] = None,
    json: Json = False,
    map: Annotated[
        str | None,
        option(
            "--map", "FILE", help="Lines of EXPECTED ACTUAL [TENSOR] that pair the files.", group="Layers"
        ),
    ] = None,
    trace: Trace = None,
    pair_by: PairBy = None,
) -> int:
    """Compare two tensor files, or two folders of layer dumps, and name the likely cause.

    Text holds codes if its name says so or all its numbers are written as integers. --like means the
    model's first output unless --tensor chooses another. The exit status is 1 if they differ.
    """
    from quantkit.comparison.tensor_files import FileComparer

    tensor, dtypes = encoding.resolve(dtype, side="output"), (expected_dtype, actual_dtype)
    comparer = FileComparer.of(reading.options(), dtypes, parse_tolerance(tolerance), top, partial, strict)
    if plot is not None:
        check_picture(plot, [expected, actual])

    first: Comparison | None
    if _are_folders(expected, actual):
        from quantkit.comparison.folders import FolderComparer

        folders, like = (Path(expected), Path(actual)), encoding.like if encoding.tensor is None else None
        report = FolderComparer(folders, comparer, tensor, like, map, trace, pair_by).compare(_with_progress)
        for error in report.errors:
            report_error(error)
        print_report(report, json=json)
        first, status = report.first_report, 2 if report.errors else int(not report.passed)
    else:
        refuse_unused("is for comparing two folders", map=map, trace=trace, pair_by=pair_by)
        comparer.refuse_unused_options((expected, actual))
        first = comparer.compare((expected, actual), tensor, say_how=True)
        print_report(first, json=json)
        status = int(not first.passed)
    if plot is not None and first is None:
        note(f"no layer is beyond tolerance, so {plot} was not drawn")
    elif plot is not None and first is not None:
        save_picture(first.plot(), plot)
    return status


def _with_progress(layers: "list[FolderLayer]") -> "Iterator[FolderLayer]":
    with progress("layers", len(layers)) as advance:
        for layer in layers:
            yield layer
            advance(1)


def _are_folders(expected: str, actual: str) -> bool:
    if expected == actual == "-":
        raise InvalidValueError("standard input can be only one of the two")
    folders = [path != "-" and Path(path).is_dir() for path in (expected, actual)]
    if folders[0] != folders[1]:
        folder, other = (expected, actual) if folders[0] else (actual, expected)
        if other != "-":
            Path(file_of(other)).stat()  # a missing one is reported as missing
        raise InvalidValueError(f"{folder} is a folder and {other} is not; give two files or two folders")
    return folders[0]
