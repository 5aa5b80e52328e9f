"""`quantkit run`: run and time a model or a compiled network, with nbg-benchmark's flags and output files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import numpy as np

from quantkit.cli._console import print_json, progress, say
from quantkit.cli._files import FloatFormat, ImageInputOptions
from quantkit.cli._model_inputs import Inputs
from quantkit.cli._options import Json, Labels, Top, option, refuse_unused
from quantkit.cli._run_report import (
    TimingOptions,
    interpreter_report,
    npu_report,
    print_interpreter_report,
    print_npu_report,
)
from quantkit.cli._top import print_top
from quantkit.comparison.ranking import ranked
from quantkit.errors import Hint, InvalidValueError, check_choice
from quantkit.files import FLOAT_FORMATS, find_format
from quantkit.files.description import DEFAULT_RUNTIME
from quantkit.files.destination import refuse_overwriting, warn_of_blurred_codes
from quantkit.files.labels import read_labels
from quantkit.models import ModelFile, TensorInfo, open_model, values
from quantkit.models.element_files import ELEMENT_FORMATS, write_elements

if TYPE_CHECKING:
    from quantkit.files.formats import Format

EXAMPLES = (
    "quantkit run -m vww.tflite -i photo.jpg --mean 0 --std 255 --top 2 --layers golden/",
    "quantkit run -m model.tflite -i in.bin --runtime xnnpack --out-format npy",
    "quantkit run -m model.nb -i input_0.txt -i input_1.txt",
    "quantkit run -m model.nb -l 100 -c 569",
    "quantkit run -m mobilenet.nb -i bird.png --mean 128 --std 128 --top 5 --labels labels.txt",
    "quantkit run -m model.nb --random --output-dir out --out-format bin --json",
)


@dataclass(frozen=True)
class Outputs:
    """Where and how the model's outputs are written."""

    folder: Annotated[str, option("--output-dir", "DIR", help="For output_N.txt.", group="Outputs")] = "."
    raw: Annotated[bool, option("--raw", help="Codes, not real values.", group="Outputs")] = False
    out_format: Annotated[
        str,
        option(
            *("--out-format", "FORMAT"),
            help="text or npy; or, which hold codes, bin, qtensor, hex or c.",
            group="Outputs",
        ),
    ] = "text"
    float_format: FloatFormat = None
    layers: Annotated[
        str | None,
        option(
            "--layers", "DIR", help="Write every operator's codes, as in 005_CONV_2D.npy.", group="Outputs"
        ),
    ] = None

    @property
    def format(self) -> "Format":
        return find_format("--out-format", self.out_format, writing=True)

    @property
    def are_real(self) -> bool:
        return not self.raw and self.format.name not in ELEMENT_FORMATS

    def check(self) -> None:
        if self.layers == "":  # as from a shell variable that was never set
            raise InvalidValueError("the name after --layers is empty")
        if self.format.name != "text":
            refuse_unused("is for real values written as text", float_format=self.float_format)
        check_choice("float format", self.float_format or "fixed", FLOAT_FORMATS)

    def path(self, index: int) -> Path:
        return Path(self.folder, f"output_{index}{self.format.extensions[0]}")

    def write(
        self, info: TensorInfo, index: int, codes: np.ndarray, runtime: str, *, is_default: bool
    ) -> Path:
        style = self.float_format or "fixed"
        path = self.path(index)
        write_elements(info, codes, path, runtime, raw=self.raw, float_format=style, is_default=is_default)
        if self.are_real and (self.format.name, style) == ("text", "fixed"):
            warn_of_blurred_codes(path, values.step(info))
        return path


def command(
    model: Annotated[
        str,
        option(
            *("-m", "--nb_file", "--nb-file", "MODEL"),
            help="A .tflite or .onnx model, or a compiled network (.nb).",
        ),
    ],
    inputs: Inputs,
    outputs: Outputs,
    reading: ImageInputOptions,
    timing: TimingOptions,
    top: Top = None,
    labels: Labels = None,
    runtime: Annotated[
        str | None,
        option(
            *("--runtime", "NAME"),
            help="Whose arithmetic. A model takes tflite, tflite:single, tflite:legacy, xnnpack, onnx or "
            "vivante:CHIP, and otherwise its format's own. For a .nb, it turns real values into codes "
            f"and back. [default: {DEFAULT_RUNTIME}]",
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Run a model, time it, and write output_N.txt as nbg-benchmark does.

    A .tflite or .onnx model is computed here, as --runtime computes it. A compiled network runs through
    OpenVX: on a PC, on the vendor's emulator, which `quantkit driver install` fetches.
    """
    inputs.check(reading)
    outputs.check()
    timing.check()
    if top is None:
        refuse_unused("names the results of --top, so it needs --top K", labels=labels)
    names = None if labels is None else read_labels(labels)
    ranks_real = top is not None and not outputs.raw

    file = open_model(model)
    if file.format == "nb":
        run = _on_npu(
            model, runtime, inputs, reading, outputs, timing, needs_real=outputs.are_real or ranks_real
        )
    else:
        run = _interpreted(file, runtime, inputs, reading, outputs, timing)

    written: list[dict[str, Any]] = []
    to_rank = []
    for index, (info, codes) in enumerate(zip(run.infos, run.outputs, strict=True)):
        path = outputs.write(
            info, index, codes, run.runtime, is_default=runtime is None and file.format == "nb"
        )
        written.append({"name": info.name, "shape": info.shape, "dtype": info.dtype, "file": path})
        to_rank.append(values.decode(info, codes, run.runtime) if ranks_real else codes)
        if top and json:
            written[-1]["top"] = ranked(to_rank[-1], top, names)
    report = {**run.report, "outputs": written}
    if json:
        print_json(report)
        return
    (print_npu_report if file.format == "nb" else print_interpreter_report)(report)
    if top:
        for index, scores in enumerate(to_rank):
            if len(to_rank) > 1:
                say(f"Output {index}")
            print_top(scores, top, names)


class _Run(NamedTuple):
    infos: Sequence[TensorInfo]
    outputs: Sequence[np.ndarray]
    runtime: str
    report: dict[str, Any]


def _interpreted(
    file: ModelFile,
    runtime: str | None,
    inputs: Inputs,
    reading: ImageInputOptions,
    outputs: Outputs,
    timing: TimingOptions,
) -> _Run:
    from quantkit.firmware.golden import save_layers
    from quantkit.interpreter import Interpreter

    refuse_unused(
        "is for an NPU's utilization, so it needs a compiled network", case_mmac=timing.million_macs
    )
    interpreter = Interpreter(file, runtime)
    written = map(outputs.path, range(len(interpreter.outputs)))
    refuse_overwriting(inputs.paths or (), written, Hint("output_dir"))
    elements = inputs.elements(str(file.path), interpreter.inputs, interpreter.runtime, reading)
    Path(outputs.folder).mkdir(parents=True, exist_ok=True)
    warmup = 1 if timing.warmup is None else timing.warmup  # the first run loads or compiles the kernels
    seconds = []
    with progress("running", warmup + timing.loops, clock=True) as advance:
        for _ in range(warmup + timing.loops):
            start = perf_counter()
            results = interpreter.run(*elements, raw=True)
            seconds.append(perf_counter() - start)
            advance(1)
    report = interpreter_report(interpreter, seconds[warmup:])
    if outputs.layers is not None:
        report["layers"] = save_layers(interpreter.trace(*elements, raw=True), outputs.layers)
    return _Run(interpreter.outputs, results, interpreter.runtime, report)


def _on_npu(
    model: str,
    runtime: str | None,
    inputs: Inputs,
    reading: ImageInputOptions,
    outputs: Outputs,
    timing: TimingOptions,
    *,
    needs_real: bool,
) -> _Run:
    from quantkit.npu import Network

    refuse_unused(
        "needs the .tflite or .onnx model: a compiled network hides its layers", layers=outputs.layers
    )
    if not Path(model).is_file():  # it has been read once already
        raise InvalidValueError(f"{model}: the driver cannot load a network from a pipe; save it first")
    with Network(model, runtime=DEFAULT_RUNTIME if runtime is None else runtime) as network:
        elements = inputs.elements(
            str(network.path), network.inputs, network.runtime, reading, is_default=runtime is None
        )
        for index, info in enumerate(network.outputs if needs_real else ()):
            try:
                values.check_real(info)
            except InvalidValueError as error:
                raise InvalidValueError(f"{network.path}, output {index}: ", error, ", with --raw") from None
        Path(outputs.folder).mkdir(parents=True, exist_ok=True)
        warmup = int(not network.emulated) if timing.warmup is None else timing.warmup
        with progress("running", warmup + timing.loops, clock=True) as advance:
            result = network.measure(*elements, raw=True, loops=timing.loops, warmup=warmup, progress=advance)
    return _Run(network.outputs, result.outputs, network.runtime, npu_report(network, result, timing))
