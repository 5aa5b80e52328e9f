"""Finds the commands, and hands them to Typer."""

import inspect
import math
import re
from collections.abc import Callable
from dataclasses import is_dataclass
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup

import quantkit
from quantkit.errors import InvalidValueError

_EXAMPLES = (
    "quantkit inspect model.nb",
    "quantkit convert in.txt --to uint8 --scale 0.0078125 --zero-point 128 -o in.bin",
    "quantkit dump out.bin --like model.nb --top 5",
    "quantkit diff host.txt board.bin --like model.nb",
)
_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 110}


def dispatch(arguments: list[str]) -> int:
    """Run the command that `arguments` name, and return its status."""
    root = typer.main.get_command(_build_app(arguments))
    try:
        with root.make_context("quantkit", arguments or ["--help"]) as context:
            root.invoke(context)
    except typer.Exit as stop:
        return stop.exit_code
    except typer.TyperException as error:
        path = getattr(getattr(error, "ctx", None), "command_path", "quantkit")
        message = error.format_message()
        if message.startswith("Usage:"):  # a group's help, which Typer raises when no command follows
            message = "Missing command."
        raise InvalidValueError(f"{' '.join(message.split())}\nSee '{path} --help'.") from None
    return 0


def _build_app(arguments: list[str]) -> typer.Typer:
    # Plain help loads no renderer, and never takes brackets for markup or cuts a flag short.
    app = typer.Typer(add_completion=False, rich_markup_mode=None, context_settings=_SETTINGS)
    app.callback(cls=_Group, epilog="\n".join(_EXAMPLES))(_root)
    names = sorted(path.stem for path in Path(__file__).parent.glob("commands/[a-z]*.py"))
    # Start-up is most of a typical run, so only the command that was asked for is imported.
    for name in [name for name in names if name in arguments[:1]] or names:
        module = import_module(f"{__package__}.commands.{name}")
        epilog = "\n".join(getattr(module, "EXAMPLES", ()))
        if isinstance(module.command, typer.Typer):
            app.add_typer(module.command, name=name, cls=_Group, epilog=epilog)
        else:
            settings = getattr(module, "CONTEXT_SETTINGS", None)
            register = app.command(name, cls=_Command, epilog=epilog, context_settings=settings)
            register(_with_groups_expanded(module.command))
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"quantkit {quantkit.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Bit-exact quantization arithmetic and tensor tools for edge NPUs and DSPs."""


class _Shared:
    """What commands and groups of commands both do."""

    epilog: str | None

    def make_parser(self: Any, ctx: Any) -> Any:
        annotations = getattr(self.callback, "__annotations__", {})
        for parameter in self.get_params(ctx):
            _accept_plain_values(parameter, annotations.get(parameter.name))
        return super().make_parser(ctx)  # type: ignore[misc]

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        """Examples, unwrapped so that each can be copied whole."""
        if self.epilog:
            with formatter.section("Examples"):
                formatter.write("".join(f"  {line}\n" for line in self.epilog.splitlines()))


class _Group(_Shared, TyperGroup):
    pass


class _Command(_Shared, TyperCommand):
    """Help with a heading for each group of options."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [each for each in self.get_params(ctx) if isinstance(each, TyperArgument)]
        return ["[OPTIONS]", *(_name(each) if each.required else f"[{_name(each)}]" for each in arguments)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, TyperArgument):
                sections["Arguments"].append((_name(parameter), parameter.help or ""))
            elif record := parameter.get_help_record(ctx):
                heading = getattr(parameter, "rich_help_panel", None) or "Options"
                sections.setdefault(heading, []).append(record)
        for heading, records in sections.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)


def _accept_plain_values(parameter: Any, annotation: Any) -> None:
    """Let text, switches, whole numbers and absent options bypass Typer's validation.

    It imports Pydantic, which takes longer than converting a typical tensor. All else still goes there.
    """
    kind = get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation
    is_text = kind in (str, str | None, list[str], list[str] | None)
    is_integer = kind in (int, int | None) and parameter.max is None
    lowest = -math.inf if parameter.min is None else parameter.min
    validate = parameter.process_value

    def process_value(context: Any, value: Any) -> Any:
        if is_integer and re.fullmatch(r"-?[0-9]{1,18}", str(value)) and int(value) >= lowest:
            value = int(value)
        elif not (
            (is_text and value) or isinstance(value, bool) or (value is None and not parameter.required)
        ):
            return validate(context, value)
        return value if parameter.callback is None else parameter.callback(context, parameter, value)

    parameter.process_value = process_value


def _name(argument: TyperArgument) -> str:
    return argument.metavar or str(argument.name).upper()


def _with_groups_expanded(command: Callable[..., None]) -> Callable[..., None]:
    """`command`, with each dataclass parameter replaced by the options that are the class's fields."""
    parameters: list[inspect.Parameter] = []
    groups: dict[str, tuple[type, list[str]]] = {}
    for name, parameter in inspect.signature(command, eval_str=True).parameters.items():
        group = parameter.annotation
        if isinstance(group, type) and is_dataclass(group):
            fields = inspect.signature(group, eval_str=True).parameters
            groups[name] = group, list(fields)
            parameters += fields.values()
        else:
            parameters.append(parameter)

    def expanded(**values: Any) -> None:
        built = {
            name: group(**{field: values.pop(field) for field in fields})
            for name, (group, fields) in groups.items()
        }
        command(**values, **built)

    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    vars(expanded)["__signature__"] = inspect.Signature(keywords)
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    expanded.__doc__ = command.__doc__
    return expanded
