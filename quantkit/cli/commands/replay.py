"""`quantkit replay`: a board's layers against the model, with the first wrong one and its cause."""

from typing import Annotated

from quantkit.cli._comparing import PairBy, Partial, Strict, Trace, parse_tolerance, print_report
from quantkit.cli._files import ImageInputOptions
from quantkit.cli._options import Json, argument, option
from quantkit.cli._picture import check_picture, save_picture

EXAMPLES = (
    "quantkit replay model.tflite uart.log -i in.bin",
    "quantkit replay model.tflite dumps/ -i in.bin --plot replay.png",
    "quantkit replay model.tflite out.bin -i in.bin --runtime tflite:single --json",
    "quantkit replay model.tflite dumps/ -i in.bin --trace vx_node_trace_db.json --tolerance 1",
)


def command(
    model: Annotated[str, argument("MODEL", help="A quantized .tflite or .onnx model.")],
    board: Annotated[str, argument("BOARD", help="A folder of layer dumps, a log, or one output file.")],
    reading: ImageInputOptions,
    inputs: Annotated[
        list[str] | None,
        option("-i", "--input-file", "IN", help="What the board was given; one for each input."),
    ] = None,
    runtime: Annotated[
        str | None, option("--runtime", "NAME", help="Compare with this runtime, not with all that suit.")
    ] = None,
    tolerance: Annotated[str, option("--tolerance", "N", help="Pass layers that are within N codes.")] = "0",
    partial: Partial = False,
    strict: Strict = False,
    plot: Annotated[
        str | None, option("--plot", "FILE", help="Draw the error by layer, and a map of the first bad one.")
    ] = None,
    json: Json = False,
    board_dtype: Annotated[
        str | None,
        option("--board-dtype", "TYPE", help="The dumps' type, if it is not their tensors'.", group="Files"),
    ] = None,
    trace: Trace = None,
    pair_by: PairBy = None,
) -> int:
    """Check a board's layers against the model, and name the first wrong operator and its bug.

    Each layer is computed from the board's own inputs to it. A dump's name or heading tells its layer:
    L05.bin, out_5.txt, "Layer 5:", or the tensor's name. The exit status is 1 if a layer is wrong.
    """
    from quantkit.comparison.replay import replay

    if plot is not None:
        check_picture(plot, [model, board, *(inputs or ())])
    report = replay(
        *(model, board, *(inputs or ())),
        runtime=runtime,
        tolerance=parse_tolerance(tolerance),
        partial=partial,
        strict=strict,
        trace=trace,
        pair_by=pair_by,
        board_dtype=board_dtype,
        **reading.options()._asdict(),
    )
    print_report(report, json=json)
    if plot is not None:
        save_picture(report.plot(), plot)
    return int(not report.passed)
