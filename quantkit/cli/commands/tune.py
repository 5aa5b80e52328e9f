"""`quantkit tune`: a model's tensors ranked by harm, and the model with better parameters."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Annotated

from quantkit.cli._console import note, print_json, print_table, progress, say
from quantkit.cli._files import ImageInputOptions
from quantkit.cli._options import Json, argument, option
from quantkit.errors import InvalidValueError
from quantkit.files.destination import refuse_overwriting

EXAMPLES = (
    "quantkit tune model.tflite photos/ --mean 127.5 --std 127.5",
    "quantkit tune model.tflite photos/ --mean 127.5 --std 127.5 --reference float.tflite -o tuned.tflite",
    "quantkit tune model.onnx samples.npy -o tuned.onnx --json",
)


def command(
    model: Annotated[str, argument("MODEL", help="A quantized .tflite, or an .onnx in QDQ form.")],
    samples: Annotated[list[str], argument("SAMPLES...", help="Images or tensor files, or folders of them.")],
    reading: ImageInputOptions,
    reference: Annotated[
        str | None,
        option("--reference", "FLOAT_MODEL", help="What it was converted from. [default: its own weights]"),
    ] = None,
    output: Annotated[str | None, option("-o", "--output", "OUT", help="Write the tuned model here.")] = None,
    runtime: Annotated[
        str | None,
        option("--runtime", "NAME", help="The arithmetic to tune for. [default: the format's own]"),
    ] = None,
    tune_ends: Annotated[
        bool, option("--tune-ends", help="Also change the inputs' and outputs' parameters.")
    ] = False,
    top: Annotated[int, option("--top", "K", help="How many tensors to list.", min=1)] = 10,
    json: Json = False,
) -> None:
    """Rank a quantized model's tensors by the harm that they do. With -o, write it with better parameters.

    Give about 100 samples of the data that the model will see. For a model with several inputs, give a
    folder for each.
    """
    from quantkit.interpreter import Interpreter
    from quantkit.tuning import tune
    from quantkit.tuning.report import COLUMNS, check_destination

    interpreter = Interpreter(model, runtime)
    if output is not None:
        if output in ("", "-"):
            raise InvalidValueError("-o needs a file's name, since the report goes to standard output")
        refuse_overwriting([model, reference, *samples], [output])
        check_destination(output, interpreter.file.format)
    with _stages() as report_progress:
        report = tune(
            interpreter.file,
            samples,
            reference,
            runtime=runtime,
            tune_ends=tune_ends,
            rank_only=output is None,
            progress=report_progress,
            **reading.options()._asdict(),
        )
    if output is not None:
        report.save(output)
    if json:
        print_json(report.as_json())
        return
    say("The tensors that do most harm, by the SQNR at the logits when only that one is quantized:")
    print_table(COLUMNS, report.rows(top), align="<>>>>><")
    for line in ("", *report.verdict()):
        say(line)
    note("-o OUT chooses better parameters" if output is None else f"wrote {output}")


@contextmanager
def _stages() -> Iterator[Callable[[str, int, int | None], None]]:
    """One progress line after another."""
    current, counted = None, 0
    advance: Callable[[float], None]

    def report(stage: str, done: int, total: int | None) -> None:
        nonlocal current, counted, advance
        if stage != current or done <= counted:
            shown.close()
            current, counted, advance = stage, 0, shown.enter_context(progress(stage, total))
        advance(done - counted)
        counted = done

    with ExitStack() as shown:
        yield report
