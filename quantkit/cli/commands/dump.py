"""`quantkit dump`: a tensor file as real values, its largest values, or its statistics."""

from typing import TYPE_CHECKING, Annotated

import numpy as np
import typer

from quantkit.cli._console import note, print_json, print_table, say
from quantkit.cli._files import (
    FloatFormat,
    InputOptions,
    OutputOptions,
    float_style,
    refuse_overwriting,
    stored_encoding,
    warn_of_blurred_codes,
)
from quantkit.cli._options import Dtype, EncodingOptions, Json, Labels, Top, option, refuse_unused
from quantkit.cli._top import print_top, ranked, read_labels
from quantkit.convert import dequantize
from quantkit.encodings import Encoding, Plain
from quantkit.errors import InvalidValueError
from quantkit.files.conversion import REALS, Conversion, is_plain_integer

if TYPE_CHECKING:
    from quantkit.comparison.summary import TensorSummary

EXAMPLES = (
    "quantkit dump out.bin --dtype uint8 --scale 0.0078125 --zero-point 128",
    "quantkit dump out.bin --like model.nb --top 5 --labels labels.txt",
    "quantkit dump out.bin --like model.tflite --tensor output:1 --stats",
    "quantkit dump out.dat --dtype int16 --fixed-point 8 -o out.txt",
    "quantkit dump out.bin --dtype int8 --raw",
)
_BAR_WIDTH = 40


def command(
    file: Annotated[str, typer.Argument(metavar="IN", help="A tensor file, or - for standard input.")],
    encoding: EncodingOptions,
    reading: InputOptions,
    writing: OutputOptions,
    dtype: Dtype = None,
    raw: Annotated[bool, option("--raw", help="Print codes, or the bits of a 16-bit float type.")] = False,
    top: Top = None,
    labels: Labels = None,
    stats: Annotated[bool, option("--stats", help="Print range, mean, saturation and a histogram.")] = False,
    json: Json = False,
    float_format: FloatFormat = None,
) -> None:
    """Print a tensor's real values as the boards' tools do, with %f.

    --top and --stats print a report in place of the values, which -o still writes. --like means the
    model's first output unless --tensor chooses another.
    """
    tensor = encoding.resolve(dtype, side="output")
    reports = top is not None or stats
    if top is None:
        refuse_unused("names the results of --top, so it needs --top K", labels=labels)
    if not reports:
        refuse_unused("is for a report, so it needs --top K or --stats", json=json)
    elif writing.output is None:
        unused = {"out_format": writing.out_format, "name": writing.name, "float_format": float_format}
        refuse_unused("is for the values, which a report replaces unless -o is given", **unused)
    elif writing.output == "-":
        raise InvalidValueError("the values and the report cannot both go to standard output; give -o FILE")
    refuse_overwriting([file, labels, encoding.like], [writing.path])
    names = None if labels is None else read_labels(labels)

    with reading.open_tensor(file, tensor) as reader:
        stored = stored_encoding(reader, tensor)
        shown = _codes_of(stored, reader.name, ranking=top is not None) if raw else REALS
        if is_plain_integer(stored) and not raw and tensor.model_tensor is None:
            note(f"{reader.name}: with no --scale or --like, the values printed are the codes")
        style = float_style(float_format, "fixed", writing.format_for(shown), shown)
        if style == "fixed" and not raw and (writing.output or not reports) and stored.dtype.kind in "iu":
            warn_of_blurred_codes(reader.name, np.min(stored.as_affine().scale))
        if not reports and shown in (REALS, stored):
            writing.stream(Conversion(reader, stored, shown, tensor.runtime), style)
            return
        codes = reader.read(stored.dtype)

    values = codes.view(shown.dtype) if raw else dequantize(codes, stored, runtime=tensor.runtime)
    if writing.output or not reports:
        writing.save(values, shown, style)
    report: dict[str, object] = {"shape": codes.shape, "dtype": codes.dtype.name}
    if stats:
        from quantkit.comparison.summary import summarize

        summary = summarize(codes, stored, runtime=tensor.runtime)
        report |= _as_json(summary)
        if not json:
            _print_summary(summary, codes)
    if top is not None:
        if json:
            report["top"] = ranked(values, top, names)
        else:
            print_top(values, top, names)
    if json:
        print_json(report)


def _codes_of(stored: Encoding, name: str, *, ranking: bool) -> Encoding:
    if stored.dtype.kind in "iu":
        return stored
    if stored == REALS:
        raise InvalidValueError(
            f"{name} is taken to hold real values, so --raw has no codes to print; "
            "if it holds codes, give their type with --dtype"
        )
    if ranking:
        raise InvalidValueError(f"the bits of {stored.dtype} do not rank as its values do; leave out --raw")
    return Plain("uint16")


def _as_json(summary: "TensorSummary") -> dict[str, object]:
    figures = summary._asdict()
    return {
        "count": figures.pop("size"),
        **figures,
        "saturation": summary.saturation and summary.saturation._asdict(),
        "histogram": [{"low": low, "high": high, "count": size} for low, high, size in summary.histogram],
    }


def _print_summary(summary: "TensorSummary", codes: np.ndarray) -> None:
    def share(count: int) -> str:
        return f"{count} ({count / max(summary.size, 1):.2%})"

    rows = [("values", f"{summary.size} {codes.dtype}, shape {codes.shape}")]
    if summary.histogram:
        rows += [
            ("range", f"{summary.minimum:.7g} to {summary.maximum:.7g}"),
            ("mean", f"{summary.mean:.7g}"),
            ("std", f"{summary.standard_deviation:.7g}"),
        ]
    rows.append(("zero", share(summary.zero)))
    rows += [(what, share(n)) for what, n in (("NaN", summary.nan), ("infinite", summary.infinite)) if n]
    if ends := summary.saturation:
        low = f"{share(ends.at_lowest)} at code {ends.lowest_code}"
        rows.append(("saturation", f"{low}, {share(ends.at_highest)} at code {ends.highest_code}"))
    print_table(None, rows)
    if summary.histogram:
        tallest = max(size for *_, size in summary.histogram)
        bars = [
            (f"{low:.6g}", f"{high:.6g}", size, "#" * -(-size * _BAR_WIDTH // tallest))
            for low, high, size in summary.histogram
        ]
        say()
        print_table(("from", "to", "count", ""), bars, align=">>>")
