"""The options and the printing that `diff` and `replay` share."""

import math
from typing import Annotated, Any

from quantkit.cli._console import print_json, say, warn
from quantkit.cli._options import option, parse_number
from quantkit.errors import InvalidValueError

Partial = Annotated[bool, option("--partial", help="Compare as far as a dump goes, if it was cut short.")]
Strict = Annotated[bool, option("--strict", help="Exit with status 1 on a warning too.")]
Trace = Annotated[
    str | None,
    option("--trace", "FILE", help="vx_node_trace_db.json, to name each TFLite node.", group="Layers"),
]
PairBy = Annotated[
    str | None,
    option(
        "--pair-by",
        "WAY",
        help="What an ambiguous name gives: operator, operator-from-1, tensor, name or order.",
        group="Layers",
    ),
]


def parse_tolerance(text: str) -> float:
    if not 0 <= (tolerance := parse_number("--tolerance", text)) < math.inf:
        raise InvalidValueError(f"--tolerance must be finite and not negative, but is {text}")
    return tolerance


def print_report(report: Any, *, json: bool) -> None:
    """Print a comparison of two files or two folders, or a replay, and then its warnings."""
    if json:
        print_json(report.to_dict())
    else:
        for line in report.text():
            say(line)
    for warning in report.warnings:
        warn(warning)
