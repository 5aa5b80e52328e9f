"""What `add`, `sub` and `mul` share, which is all but their names."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from quantkit.cli._console import json_text
from quantkit.cli._files import InputOptions, OutputOptions, refuse_overwriting
from quantkit.cli._options import (
    Json,
    Parameters,
    Rounding,
    option,
    parse_number,
    parse_shape,
    refuse_unused,
    rounding_for,
)
from quantkit.cli._plan_report import plan_table
from quantkit.encodings import Encoding
from quantkit.errors import InvalidValueError, check_choice
from quantkit.files import atomic_output, format_of
from quantkit.files.c_syntax import name_of_file
from quantkit.files.names import Shape
from quantkit.firmware.plan_report import PlanReport
from quantkit.ops.binary import OPERAND_TYPES
from quantkit.ops.functions import prepare_binary
from quantkit.ops.fused_activation import ACTIVATIONS
from quantkit.ops.table import runtime_for

_HELP = """{summary}

With the files A and B, which hold codes and broadcast as in NumPy, write the result's codes. With no
files, print the integers that firmware needs: as a table, as JSON or as a C header.
"""
_XTENSA_HELP = "Given shapes, an int8 add's report also has the Xtensa Vision DSP's context."


def _operand_option(flag: str, metavar: str, help: str) -> Any:
    return option(flag, metavar, help=help, group="Operands")


@dataclass(frozen=True, kw_only=True)
class _Operands:
    a_scale: Annotated[str, _operand_option("--a-scale", "S", "The scale of A.")]
    a_zero_point: Annotated[str, _operand_option("--a-zero-point", "Z", "The zero point of A.")] = "0"
    b_scale: Annotated[str, _operand_option("--b-scale", "S", "The scale of B.")]
    b_zero_point: Annotated[str, _operand_option("--b-zero-point", "Z", "The zero point of B.")] = "0"
    scale: Annotated[str, _operand_option("--scale", "S", "The scale of the result.")]
    zero_point: Annotated[str, _operand_option("--zero-point", "Z", "The zero point of the result.")] = "0"
    shape: Annotated[str | None, _operand_option("--shape", "DIMS", "The NumPy shape of both inputs.")] = None
    a_shape: Annotated[str | None, _operand_option("--a-shape", "DIMS", "The shape of A alone.")] = None
    b_shape: Annotated[str | None, _operand_option("--b-shape", "DIMS", "The shape of B alone.")] = None

    def encodings(self, dtype: str) -> tuple[Encoding, ...]:
        """Those of a, b and the result."""
        check_choice("type", dtype, OPERAND_TYPES)
        operands = (
            Parameters(self.a_scale, self.a_zero_point, prefix="--a-"),
            Parameters(self.b_scale, self.b_zero_point, prefix="--b-"),
            Parameters(self.scale, self.zero_point),
        )
        for operand in operands:  # these operators have no per-channel form
            parse_number(f"{operand.prefix}scale", str(operand.scale))
            parse_number(f"{operand.prefix}zero-point", str(operand.zero_point))
        return tuple(operand.encoding(dtype) for operand in operands)

    def shapes(self) -> tuple[Shape | None, Shape | None]:
        """Those of a and b."""
        if self.a_shape is not None and self.b_shape is not None:
            refuse_unused("has no input left to describe beside --a-shape and --b-shape", shape=self.shape)
        both = None if self.shape is None else parse_shape(self.shape)
        return (
            both if self.a_shape is None else parse_shape(self.a_shape, "--a-shape"),
            both if self.b_shape is None else parse_shape(self.b_shape, "--b-shape"),
        )


def examples(operator: str) -> tuple[str, ...]:
    scales = "--a-scale 0.5 --b-scale 0.25 --scale 1"
    return (
        f"quantkit {operator} a.bin b.bin --dtype int8 {scales} --zero-point -10 -o out.bin",
        f"quantkit {operator} map.npy bias.npy {scales} --activation relu6 -o out.npy",
        f"quantkit {operator} --dtype int8 {scales} --a-zero-point -3 --b-zero-point 5",
        f"quantkit {operator} --dtype int8 {scales} -o {operator}.h",
    )


def make_command(operator: str, summary: str) -> Callable[..., None]:
    def command(
        operands: _Operands,
        reading: InputOptions,
        writing: OutputOptions,
        a: Annotated[str | None, typer.Argument(metavar="A", help="A file of codes.")] = None,
        b: Annotated[str | None, typer.Argument(metavar="B", help="Another.")] = None,
        dtype: Annotated[
            str | None,
            option(
                "--dtype",
                "TYPE",
                help=f"{', '.join(OPERAND_TYPES)}. [default: the files' own; int8 with no files]",
            ),
        ] = None,
        activation: Annotated[
            str, option("--activation", "NAME", help=f"{', '.join(ACTIVATIONS)}.")
        ] = "none",
        runtime: Annotated[
            str, option("--runtime", "NAME", help="tflite, tflite:single, xnnpack...")
        ] = "tflite",
        rounding: Rounding = None,
        json: Json = False,
        header: Annotated[bool, option("--header", help="Print the report as a C header.")] = False,
    ) -> None:
        runtime_for(operator.upper(), runtime)
        settings = activation, runtime, rounding_for(runtime, rounding)
        a_shape, b_shape = operands.shapes()

        if a is None:
            refuse_unused(
                "is for tensor files, and none was given", out_format=writing.out_format, **vars(reading)
            )
            encodings = operands.encodings(dtype or "int8")
            plan = prepare_binary(operator.upper(), *encodings, *settings)
            report = PlanReport(operator, runtime, activation, encodings, plan)
            if a_shape is not None and b_shape is not None:
                report = report.with_xtensa_context(a_shape, b_shape)
            elif a_shape is not None or b_shape is not None:
                raise InvalidValueError(
                    "the Xtensa context needs both shapes: give --shape, or --a-shape and --b-shape"
                )
            _write_report(report, writing, json=json, header=header)
            return

        if b is None:
            raise InvalidValueError(f"{operator} takes two files, or none to print its parameters")
        if a == b == "-":
            raise InvalidValueError("only one of the two inputs can be standard input")
        refuse_unused(
            "is for the parameters, which are printed when no files are given", json=json, header=header
        )
        refuse_overwriting([a, b], [writing.path])
        with reading.open(a, a_shape) as a_reader, reading.open(b, b_shape) as b_reader:
            declared = [reader.dtype.name for reader in (a_reader, b_reader) if reader.dtype is not None]
            dtype = dtype or next((name for name in declared if name in OPERAND_TYPES), None)
            if dtype is None:
                raise InvalidValueError(
                    f"give the type of the codes with --dtype: {', '.join(OPERAND_TYPES)}"
                )
            encodings = operands.encodings(dtype)
            plan = prepare_binary(operator.upper(), *encodings, *settings)
            codes = a_reader.read(dtype), b_reader.read(dtype)
        try:
            result = plan(*codes)
        except InvalidValueError as error:
            raise InvalidValueError(
                f"{a_reader.name} and {b_reader.name}: ", error, "; see --a-shape and --b-shape"
            ) from None
        writing.save(result, encodings[-1])

    command.__doc__ = _HELP.format(summary=summary) + (_XTENSA_HELP if operator == "add" else "")
    return command


def _write_report(report: PlanReport, writing: OutputOptions, *, json: bool, header: bool) -> None:
    if json:
        refuse_unused("and --json contradict each other; give one", header=header)
    format = format_of(writing.path)
    if header or (not json and format is not None and format.name == "c"):
        text = report.c_header(writing.name or name_of_file(writing.path))
    else:
        refuse_unused("is for a C header, so it needs --header", name=writing.name)
        if format is not None and format.name not in ("text", "c"):
            raise InvalidValueError(f"{writing.path} is named as a tensor, but the files A and B are missing")
        as_json = json or Path(writing.path).suffix.lower() == ".json"
        text = (json_text(report.as_json()) if as_json else "\n".join(plan_table(report))) + "\n"
    with atomic_output(writing.path) as stream:
        stream.write(text.encode())
