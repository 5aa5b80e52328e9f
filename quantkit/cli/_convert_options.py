"""The options that describe the input of `convert` and `calibrate`."""

from typing import Annotated, Any

from quantkit.cli._options import option, parse_parameters
from quantkit.cli._parameters import option_group
from quantkit.files.description import TensorDescription, describe


def _source_option(flag: str, metavar: str, help: str) -> Any:
    return option(flag, metavar, help=help, group="Source")


@option_group
class SourceOptions:
    """The input's type, and its parameters for when ENCODING describes the output."""

    from_type: Annotated[
        str | None,
        _source_option(
            "--from", "TYPE", "The input's type. Raw and hex files need it, and so do codes in text."
        ),
    ] = None
    from_scale: Annotated[
        str | None, _source_option("--from-scale", "S", "The input's scale, if it holds codes.")
    ] = None
    from_zero_point: Annotated[str | None, _source_option("--from-zero-point", "Z", "Its zero point.")] = None
    from_axis: Annotated[int | None, _source_option("--from-axis", "A", "Its channel axis.")] = None
    from_fixed_point: Annotated[
        int | None, _source_option("--from-fixed-point", "N", "Its fixed-point position.")
    ] = None

    def resolve(self) -> TensorDescription:
        typed = self.from_scale, self.from_zero_point, self.from_axis, self.from_fixed_point
        return describe(self.from_type, parse_parameters(*typed, "--from-"))
