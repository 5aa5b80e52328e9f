"""What `add`, `sub` and `mul` share, which is all but their names."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from quantkit.cli._console import json_text
from quantkit.cli._files import InputOptions, OutputOptions
from quantkit.cli._options import (
    Json,
    Rounding,
    argument,
    option,
    parse_number,
    parse_parameters,
    parse_shape,
    refuse_unused,
    rounding_for,
)
from quantkit.cli._plan_report import plan_table
from quantkit.encodings import Encoding
from quantkit.errors import InvalidValueError, check_choice
from quantkit.files import Reader, atomic_output, format_of
from quantkit.files.c_syntax import name_of_file
from quantkit.files.destination import refuse_overwriting
from quantkit.files.names import Shape
from quantkit.firmware.plan_report import PlanReport
from quantkit.ops.binary import OPERAND_TYPES
from quantkit.ops.functions import prepare_binary
from quantkit.ops.fused_activation import ACTIVATIONS
from quantkit.ops.table import runtime_for

if TYPE_CHECKING:
    from quantkit.firmware.model_operator import ModelOperator

_HELP = """{summary}

With the files A and B, which hold codes and broadcast as in NumPy, write the result's codes. With no
files, print the integers that firmware needs: as a table, as JSON or as a C header. With --like,
an operand that is a constant of the model needs no file.
"""
_FROM_THE_MODEL = "comes from the model that --like names, so leave it out"
_XTENSA_HELP = "Given shapes, an int8 add's report also has the Xtensa Vision DSP's context."


def _operand_option(flag: str, metavar: str, help: str) -> Any:
    return option(flag, metavar, help=help, group="Operands")


@dataclass(frozen=True, kw_only=True)
class _Operands:
    a_scale: Annotated[str | None, _operand_option("--a-scale", "S", "The scale of A.")] = None
    a_zero_point: Annotated[
        str | None, _operand_option("--a-zero-point", "Z", "Its zero point. [default: 0]")
    ] = None
    b_scale: Annotated[str | None, _operand_option("--b-scale", "S", "The scale of B.")] = None
    b_zero_point: Annotated[
        str | None, _operand_option("--b-zero-point", "Z", "Its zero point. [default: 0]")
    ] = None
    scale: Annotated[str | None, _operand_option("--scale", "S", "The scale of the result.")] = None
    zero_point: Annotated[
        str | None, _operand_option("--zero-point", "Z", "Its zero point. [default: 0]")
    ] = None
    like: Annotated[
        str | None, _operand_option("--like", "MODEL", "Take all of those, and the activation, from a model.")
    ] = None
    index: Annotated[
        int | None,
        option(
            *("--operator", "--index", "N"),
            help="The operator's index in that model, if it has several of this kind.",
            group="Operands",
            min=0,
        ),
    ] = None
    shape: Annotated[str | None, _operand_option("--shape", "DIMS", "The NumPy shape of both inputs.")] = None
    a_shape: Annotated[str | None, _operand_option("--a-shape", "DIMS", "The shape of A alone.")] = None
    b_shape: Annotated[str | None, _operand_option("--b-shape", "DIMS", "The shape of B alone.")] = None

    def check(self) -> None:
        scales = {"a_scale": self.a_scale, "b_scale": self.b_scale, "scale": self.scale}
        if self.like is not None:
            refuse_unused(
                _FROM_THE_MODEL,
                **scales,
                a_zero_point=self.a_zero_point,
                b_zero_point=self.b_zero_point,
                zero_point=self.zero_point,
            )
            return
        refuse_unused("chooses a model's operator, so it needs --like MODEL", operator=self.index)
        for name, scale in scales.items():
            if scale is None:
                flag = f"--{name.replace('_', '-')}"
                raise InvalidValueError(f"Missing option '{flag}'. Give all three scales, or --like MODEL.")

    def encodings(self, dtype: str) -> tuple[Encoding, ...]:
        """Those of a, b and the result."""
        check_choice("type", dtype, OPERAND_TYPES)
        operands = (
            ("--a-", self.a_scale, self.a_zero_point),
            ("--b-", self.b_scale, self.b_zero_point),
            ("--", self.scale, self.zero_point),
        )
        for prefix, scale, zero_point in operands:  # these operators have no per-channel form
            parse_number(f"{prefix}scale", str(scale))
            parse_number(f"{prefix}zero-point", "0" if zero_point is None else zero_point)
        return tuple(
            parse_parameters(scale, zero, prefix=prefix).encoding(dtype) for prefix, scale, zero in operands
        )

    def shapes(self) -> tuple[Shape | None, Shape | None]:
        """Those of a and b."""
        if self.a_shape is not None and self.b_shape is not None:
            refuse_unused("has no input left to describe beside --a-shape and --b-shape", shape=self.shape)
        both = None if self.shape is None else parse_shape(self.shape)
        return (
            both if self.a_shape is None else parse_shape(self.a_shape, "--a-shape"),
            both if self.b_shape is None else parse_shape(self.b_shape, "--b-shape"),
        )


@dataclass(frozen=True)
class _Arithmetic:
    activation: Annotated[
        str | None, option("--activation", "NAME", help=f"{', '.join(ACTIVATIONS)}. [default: none]")
    ] = None
    activation_min: Annotated[
        int | None, option("--activation-min", "CODE", help="The lowest code, in place of the activation's.")
    ] = None
    activation_max: Annotated[
        int | None, option("--activation-max", "CODE", help="The highest code, likewise.")
    ] = None
    runtime: Annotated[
        str | None,
        option(
            "--runtime",
            "NAME",
            help="tflite:single, xnnpack... With --like, the model's own. [default: tflite]",
        ),
    ] = None
    rounding: Rounding = None

    def typed(self, operator: str, encodings: tuple[Encoding, ...]) -> PlanReport:
        runtime, activation = self.runtime or "tflite", "none" if self.activation is None else self.activation
        plan = prepare_binary(
            operator.upper(), *encodings, activation, runtime, rounding_for(runtime, self.rounding)
        )
        report = PlanReport(operator, runtime, activation, encodings, plan)
        return report.limited(self.activation_min, self.activation_max)

    def of_model(self, operator: str, model: str, index: int | None) -> "ModelOperator":
        from quantkit.firmware.model_operator import find_operator

        refuse_unused(_FROM_THE_MODEL, activation=self.activation)
        runtime = self.runtime
        if self.rounding is not None:
            runtime = (
                "tflite:single" if rounding_for(runtime or "tflite", self.rounding) == "single" else "tflite"
            )
        found = find_operator(model, operator, index, runtime=runtime)
        return found._replace(report=found.report.limited(self.activation_min, self.activation_max))


def examples(operator: str) -> tuple[str, ...]:
    scales = "--a-scale 0.5 --b-scale 0.25 --scale 1"
    return (
        f"quantkit {operator} a.bin b.bin --dtype int8 {scales} --zero-point -10 -o out.bin",
        f"quantkit {operator} map.npy bias.npy {scales} --activation relu6 -o out.npy",
        f"quantkit {operator} --dtype int8 {scales} --a-zero-point -3 --b-zero-point 5",
        f"quantkit {operator} a.bin b.bin --like model.tflite --operator 3 -o out.bin",
        f"quantkit {operator} --dtype int8 {scales} -o {operator}.h",
    )


def make_command(operator: str, summary: str) -> Callable[..., None]:
    def command(
        operands: _Operands,
        arithmetic: _Arithmetic,
        reading: InputOptions,
        writing: OutputOptions,
        a: Annotated[str | None, argument("A", help="A file of codes.")] = None,
        b: Annotated[str | None, argument("B", help="Another.")] = None,
        dtype: Annotated[
            str | None,
            option(
                "--dtype",
                "TYPE",
                help=f"{', '.join(OPERAND_TYPES)}. [default: the files' own; int8 with no files]",
            ),
        ] = None,
        json: Json = False,
        header: Annotated[bool, option("--header", help="Print the report as a C header.")] = False,
    ) -> None:
        operands.check()
        if arithmetic.runtime is not None:
            runtime_for(operator.upper(), arithmetic.runtime)
        shapes = operands.shapes()
        like = None if operands.like is None else arithmetic.of_model(operator, operands.like, operands.index)
        if like and dtype not in (None, own := like.report.plan.dtype.name):
            raise InvalidValueError(f"the model's operator takes {own}, not {dtype}; leave out --dtype")

        if a is None:
            refuse_unused(
                "is for tensor files, and none was given", out_format=writing.out_format, **vars(reading)
            )
            report = like.report if like else arithmetic.typed(operator, operands.encodings(dtype or "int8"))
            refuse_overwriting([operands.like], [writing.path])
            _write_report(_with_context(report, *shapes), writing, json=json, header=header)
            return

        paths = [a, b]
        if b is None and like and like.constants[0] is not None:
            paths.reverse()
        elif b is None and not (like and like.constants[1] is not None):
            raise InvalidValueError(f"{operator} takes two files, or none to print its parameters")
        if a == b == "-":
            raise InvalidValueError("only one of the two inputs can be standard input")
        refuse_unused(
            "is for the parameters, which are printed when no files are given", json=json, header=header
        )
        refuse_overwriting([a, b, operands.like], [writing.path])
        if like:
            shapes = shapes[0] or like.shapes[0], shapes[1] or like.shapes[1]
        with ExitStack() as stack:
            readers = {
                side: stack.enter_context(reading.open_one_of_several(path, shapes[side]))
                for side, path in enumerate(paths)
                if path is not None
            }
            report = (
                like.report
                if like
                else arithmetic.typed(operator, operands.encodings(dtype or _declared_type(readers.values())))
            )
            codes: list[Any] = list(like.constants) if like else [None, None]
            for side, reader in readers.items():
                codes[side] = reader.read(report.plan.dtype.name)
        try:
            result = report.plan(*codes)
        except InvalidValueError as error:
            names = " and ".join(reader.name for reader in readers.values())
            raise InvalidValueError(f"{names}: ", error, "; see --a-shape and --b-shape") from None
        writing.save(result, report.encodings[-1])

    command.__doc__ = _HELP.format(summary=summary) + (_XTENSA_HELP if operator == "add" else "")
    return command


def _declared_type(readers: Iterable[Reader]) -> str:
    for reader in readers:
        if reader.dtype is not None and reader.dtype.name in OPERAND_TYPES:
            return reader.dtype.name
    raise InvalidValueError(f"give the type of the codes with --dtype: {', '.join(OPERAND_TYPES)}")


def _with_context(report: PlanReport, a_shape: Shape | None, b_shape: Shape | None) -> PlanReport:
    if a_shape is None and b_shape is None:
        return report
    if a_shape is None or b_shape is None:
        raise InvalidValueError(
            "the Xtensa context needs both shapes: give --shape, or --a-shape and --b-shape"
        )
    return report.with_xtensa_context(a_shape, b_shape)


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
