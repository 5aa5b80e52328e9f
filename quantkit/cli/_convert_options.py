"""The options that describe the input of `convert` and `calibrate`, and the files for what they choose."""

from typing import TYPE_CHECKING, Annotated, Any

from quantkit.cli._options import option, parse_parameters
from quantkit.cli._parameters import option_group
from quantkit.files.description import TensorDescription, describe

if TYPE_CHECKING:
    from quantkit.files.parameter_files import ParameterFiles


def _source_option(flag: str, metavar: str, help: str) -> Any:
    return option(flag, metavar, help=help, group="Source")


@option_group
class SavingOptions:
    """Where parameters that were chosen go."""

    save_scales: Annotated[
        str | None, option("--save-scales", "FILE", help="Write the chosen scales here.", group="Files")
    ] = None
    save_zero_points: Annotated[
        str | None, option("--save-zero-points", "FILE", help="Write the zero points here.", group="Files")
    ] = None

    def resolve(self) -> "ParameterFiles":
        from quantkit.files.parameter_files import ParameterFiles

        return ParameterFiles(self.save_scales, self.save_zero_points, self.save_zero_points is not None)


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
    from_block_size: Annotated[int | None, _source_option("--from-block-size", "N", "Its block size.")] = None
    from_scale_dtype: Annotated[
        str | None, _source_option("--from-scale-dtype", "TYPE", "The type of its scales.")
    ] = None
    from_fixed_point: Annotated[
        int | None, _source_option("--from-fixed-point", "N", "Its fixed-point position.")
    ] = None

    def resolve(self) -> TensorDescription:
        typed = self.from_scale, self.from_zero_point, self.from_axis, self.from_fixed_point
        return describe(
            self.from_type, parse_parameters(*typed, "--from-", self.from_block_size, self.from_scale_dtype)
        )
