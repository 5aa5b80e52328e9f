"""`quantkit multiplier`: a real factor as an int32 multiplier and a shift."""

from typing import Annotated

from quantkit.cli._console import print_json, print_table, warn
from quantkit.cli._options import Json, Rounding, argument, parse_number, rounding_for
from quantkit.ops.multipliers import MAX_SHIFT, quantize_multiplier

EXAMPLES = (
    "quantkit multiplier 0.3",
    "quantkit multiplier 0.02/0.047 --json",
    "quantkit multiplier '0.5*0.25/0.75'",
    "quantkit multiplier 0.0012 0.0009 0.0031",
)
CONTEXT_SETTINGS = {"ignore_unknown_options": True}  # so that -0.5 is a number, and is refused as one


def command(
    reals: Annotated[list[str], argument("REAL...", help="A number, or such as 'a*b/c'; or one a channel.")],
    rounding: Rounding = None,
    json: Json = False,
) -> None:
    """Print a real factor as TFLite's multiplier and shift.

    REAL is multiplier * 2^(shift - 31), so a negative shift goes right.
    """
    values = [float(parse_number("REAL", text)) for text in reals]
    multipliers, shifts = quantize_multiplier(values, rounding=rounding_for("tflite", rounding))
    rows = list(zip(values, multipliers.tolist(), shifts.tolist(), strict=True))
    for real, multiplier, shift in rows:
        if real and not multiplier:
            warn(f"{real:g} is too small for a shift, so it scales everything to 0")
        elif real >= 2**MAX_SHIFT or shift > MAX_SHIFT:
            warn(f"{real:g} is too large: scaling an int32 takes factors below 2^{MAX_SHIFT}")

    columns = "real", "multiplier", "shift"
    if json:
        print_json(dict(zip(columns, rows[0] if len(rows) == 1 else zip(*rows, strict=True), strict=True)))
    elif len(rows) == 1:
        print_table(None, zip(columns[1:], rows[0][1:], strict=True))
    else:
        print_table(columns, rows, align=">>>")
