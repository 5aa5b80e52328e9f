"""`quantkit dump`: a tensor file as real values, its largest values, or its statistics."""

from typing import TYPE_CHECKING, Annotated

from quantkit.cli._console import print_json, print_table, say
from quantkit.cli._files import FloatFormat, InputOptions, OutputOptions, float_style, with_progress
from quantkit.cli._options import Dtype, EncodingOptions, Json, Labels, Top, argument, option, refuse_unused
from quantkit.cli._top import print_ranked
from quantkit.errors import InvalidValueError
from quantkit.files.destination import refuse_overwriting
from quantkit.files.dump import Dump
from quantkit.files.labels import read_labels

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
    file: Annotated[str, argument("IN", help="A tensor file, or - for standard input.")],
    encoding: EncodingOptions,
    reading: InputOptions,
    writing: OutputOptions,
    dtype: Dtype = None,
    raw: Annotated[bool, option("--raw", help="Print codes, or the bits of a narrow float type.")] = False,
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
    refuse_overwriting([file, labels, encoding.like, *tensor.parameters.files], [writing.path])
    names = None if labels is None else read_labels(labels)

    with reading.open_tensor(file, tensor) as reader:
        dump = Dump(reader, tensor, raw=raw)
        style = float_style(float_format, "fixed", writing.format_for(dump.shown), dump.shown)
        if not reports:
            dump.write(writing.options(style), writing.watch)
            return
        from quantkit.comparison.survey import survey

        output = writing.options(style) if writing.output else None
        found = survey(dump, top=top, stats=stats, labels=names, output=output, watch=with_progress)

    if json:
        report = {"shape": found.shape, "dtype": found.dtype} | (
            _as_json(found.summary) if found.summary else {}
        )
        print_json(report | ({} if top is None else {"top": found.top}))
        return
    if found.summary:
        _print_summary(found.summary, found.dtype, found.shape)
    if top is not None:
        print_ranked(found.top, top)


def _as_json(summary: "TensorSummary") -> dict[str, object]:
    figures = summary._asdict()
    return {
        "count": figures.pop("size"),
        **figures,
        "saturation": summary.saturation and summary.saturation._asdict(),
        "histogram": [{"low": low, "high": high, "count": size} for low, high, size in summary.histogram],
    }


def _print_summary(summary: "TensorSummary", dtype: str, shape: tuple[int, ...]) -> None:
    def share(count: int) -> str:
        return f"{count} ({count / max(summary.size, 1):.2%})"

    def digits(value: float, least: int) -> str:
        """Whole numbers are 32-bit codes as often as not, and keep every digit."""
        return f"{value:.0f}" if value.is_integer() and 0 < abs(value) <= 2**32 else f"{value:.{least}g}"

    rows = [("values", f"{summary.size} {dtype}, shape {shape}")]
    if summary.histogram:
        rows += [
            ("range", f"{digits(summary.minimum, 7)} to {digits(summary.maximum, 7)}"),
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
            (digits(low, 6), digits(high, 6), size, "#" * -(-size * _BAR_WIDTH // tallest))
            for low, high, size in summary.histogram
        ]
        say()
        print_table(("from", "to", "count", ""), bars, align=">>>")
