"""`quantkit export`: a model's constants, weights and golden outputs as a C header."""

from typing import Annotated

from quantkit.cli._files import ImageInputOptions
from quantkit.cli._model_inputs import Inputs
from quantkit.cli._options import argument, option
from quantkit.errors import InvalidValueError
from quantkit.files.destination import refuse_overwriting

EXAMPLES = (
    "quantkit export vww.tflite -o vww.h",
    "quantkit export vww.tflite -i in.bin -o vww.h",
    "quantkit export vww.tflite -i photo.jpg --mean 0 --std 255 --runtime tflite:single -o vww.h",
)


def command(
    model: Annotated[str, argument("MODEL", help="A .tflite or .onnx model.")],
    inputs: Inputs,
    reading: ImageInputOptions,
    output: Annotated[
        str, option("-o", "--output", "OUT", help="The header, or - for standard output.")
    ] = "-",
    name: Annotated[
        str | None, option("--name", "NAME", help="What its names start with. [default: from OUT]")
    ] = None,
    runtime: Annotated[
        str | None,
        option("--runtime", "NAME", help="tflite, tflite:single, xnnpack... [default: the format's own]"),
    ] = None,
) -> None:
    """Write each layer's constants and weights as C, named as CMSIS-NN's calls want them.

    Given inputs, the header also holds their codes and each layer's golden output.
    """
    from quantkit.firmware import export
    from quantkit.interpreter import Interpreter

    inputs.check(reading)
    if not output:  # as from a shell variable that was never set
        raise InvalidValueError("the name after -o is empty")
    refuse_overwriting(inputs.paths or (), [output])
    interpreter = Interpreter(model, runtime)
    has_inputs = inputs.paths or inputs.random
    elements = inputs.elements(model, interpreter.inputs, interpreter.runtime, reading) if has_inputs else []
    export(interpreter, output, *elements, raw=True, name=name)
