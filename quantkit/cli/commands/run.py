"""`quantkit run`: run and time a compiled network, with nbg-benchmark's flags and output files."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from quantkit.cli._console import note, print_json, progress, say
from quantkit.cli._files import FloatFormat, ImageInputOptions, warn_of_blurred_codes
from quantkit.cli._options import DEFAULT_RUNTIME, Json, Labels, Top, option, refuse_unused
from quantkit.cli._run_report import TimingOptions, print_report, timing_report
from quantkit.cli._top import print_top, ranked, read_labels
from quantkit.errors import InvalidValueError, check_choice
from quantkit.files import FLOAT_FORMATS, find_format
from quantkit.models import values
from quantkit.models.values import check_input_count
from quantkit.npu import Network
from quantkit.npu.transfer import ELEMENT_FORMATS, read_elements, shape_to_ask, write_elements

if TYPE_CHECKING:
    from quantkit.files.formats import Format

EXAMPLES = (
    "quantkit run -m model.nb -i input_0.txt -i input_1.txt",
    "quantkit run -m model.nb -l 100 -c 569",
    "quantkit run -m mobilenet.nb -i bird.png --mean 128 --std 128 --top 5 --labels labels.txt",
    "quantkit run -m model.nb --random --output-dir out --out-format bin --json",
)


@dataclass(frozen=True)
class Inputs:
    """Where the network's inputs come from."""

    paths: Annotated[
        list[str] | None,
        option(
            *("-i", "--input_file", "--input-file", "FILE"),
            help="Once for each input. Text holds real values; .bin and .qtensor hold codes.",
            group="Inputs",
        ),
    ] = None
    random: Annotated[bool, option("--random", help="Feed random codes, not zeros.", group="Inputs")] = False
    seed: Annotated[
        int | None, option("--seed", "N", help="For --random. [default: 0]", group="Inputs", min=0)
    ] = None

    def check(self, reading: ImageInputOptions) -> None:
        if self.paths:
            refuse_unused("makes the inputs, so leave out -i", random=self.random)
        else:
            refuse_unused("describes an input file, so it needs -i", **vars(reading))
        if not self.random:
            refuse_unused("needs --random", seed=self.seed)

    def elements(self, network: Network, reading: ImageInputOptions) -> list[np.ndarray]:
        if self.random:
            generator = np.random.default_rng(self.seed or 0)
            return [values.random_elements(info, generator) for info in network.inputs]
        if not self.paths:
            note("no input was given, so the inputs are filled with zeros")
            return [np.zeros(info.size, values.stored_type(info)) for info in network.inputs]
        check_input_count(network.path, len(network.inputs), len(self.paths))
        formats = [find_format(path, reading.in_format, writing=False).name for path in self.paths]
        plain = replace(reading, mean=None, std=None, bgr=False) if "image" in formats else reading
        elements = []
        for info, path, format in zip(network.inputs, self.paths, formats, strict=True):
            with (reading if format == "image" else plain).open(path, shape_to_ask(info, format)) as reader:
                elements.append(read_elements(info, reader, network.runtime))
        return elements


@dataclass(frozen=True)
class Outputs:
    """Where and how the network's outputs are written."""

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

    @property
    def format(self) -> "Format":
        return find_format("--out-format", self.out_format, writing=True)

    @property
    def are_real(self) -> bool:
        return not self.raw and self.format.name not in ELEMENT_FORMATS

    def check(self) -> None:
        if self.format.name != "text":
            refuse_unused("is for real values written as text", float_format=self.float_format)
        check_choice("float format", self.float_format or "fixed", FLOAT_FORMATS)

    def write(self, network: Network, index: int, codes: np.ndarray) -> Path:
        info, style = network.outputs[index], self.float_format or "fixed"
        path = Path(self.folder, f"output_{index}{self.format.extensions[0]}")
        write_elements(info, codes, path, network.runtime, raw=self.raw, float_format=style)
        if self.are_real and (self.format.name, style) == ("text", "fixed"):
            warn_of_blurred_codes(path, values.step(info))
        return path


def command(
    model: Annotated[
        str, option("-m", "--nb_file", "--nb-file", "MODEL", help="The compiled network (.nb).")
    ],
    inputs: Inputs,
    outputs: Outputs,
    reading: ImageInputOptions,
    timing: TimingOptions,
    top: Top = None,
    labels: Labels = None,
    runtime: Annotated[
        str, option("--runtime", "NAME", help="Whose arithmetic turns real values into codes and back.")
    ] = DEFAULT_RUNTIME,
    json: Json = False,
) -> None:
    """Run a compiled network through OpenVX, time it, and write output_N.txt as nbg-benchmark does.

    On a PC it runs on the vendor's emulator, which `quantkit driver install` fetches.
    """
    inputs.check(reading)
    outputs.check()
    timing.check()
    if top is None:
        refuse_unused("names the results of --top, so it needs --top K", labels=labels)
    names = None if labels is None else read_labels(labels)
    ranks_real = top is not None and not outputs.raw

    with Network(model, runtime=runtime) as network:
        elements = inputs.elements(network, reading)
        if outputs.are_real or ranks_real:
            _check_real_outputs(network)
        Path(outputs.folder).mkdir(parents=True, exist_ok=True)
        warmup = int(not network.emulated) if timing.warmup is None else timing.warmup
        with progress("running", warmup + timing.loops, clock=True) as advance:
            result = network.measure(*elements, raw=True, loops=timing.loops, warmup=warmup, progress=advance)

    written: list[dict[str, Any]] = []
    to_rank = []
    for index, (info, codes) in enumerate(zip(network.outputs, result.outputs, strict=True)):
        path = outputs.write(network, index, codes)
        written.append({"name": info.name, "shape": info.shape, "dtype": info.dtype, "file": path})
        to_rank.append(values.decode(info, codes, runtime) if ranks_real else codes)
        if top and json:
            written[-1]["top"] = ranked(to_rank[-1], top, names)
    report = {**timing_report(network, result, timing), "outputs": written}
    if json:
        print_json(report)
        return
    print_report(report)
    if top:
        for index, scores in enumerate(to_rank):
            if len(to_rank) > 1:
                say(f"Output {index}")
            print_top(scores, top, names)


def _check_real_outputs(network: Network) -> None:
    for index, info in enumerate(network.outputs):
        try:
            values.check_real(info)
        except InvalidValueError as error:
            raise InvalidValueError(f"{network.path}, output {index}: {error}, with --raw") from None
