"""The commands as a Typer application, which prints help and explains a line that is wrong."""

import inspect
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Annotated, Any

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup

import quantkit
from quantkit.cli._parameters import Command, Declaration, call, parameters_of
from quantkit.errors import InvalidValueError

_EXAMPLES = (
    "quantkit inspect model.nb",
    "quantkit convert in.txt --to uint8 --scale 0.0078125 --zero-point 128 -o in.bin",
    "quantkit dump out.bin --like model.nb --top 5",
    "quantkit diff host.txt board.bin --like model.nb",
)
_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 110}


def dispatch(modules: Mapping[str, ModuleType], arguments: list[str]) -> int:
    """Run the command that `arguments` name, and return its status."""
    root = typer.main.get_command(_build_app(modules))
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


def _build_app(modules: Mapping[str, ModuleType]) -> typer.Typer:
    # Plain help loads no renderer, and never takes brackets for markup or cuts a flag short.
    app = typer.Typer(add_completion=False, rich_markup_mode=None, context_settings=_SETTINGS)
    app.callback(cls=_Group, epilog="\n".join(_EXAMPLES))(_root)
    for name, module in modules.items():
        epilog = "\n".join(getattr(module, "EXAMPLES", ()))
        if isinstance(module.command, typer.Typer):
            app.add_typer(module.command, name=name, cls=_Group, epilog=epilog)
        else:
            settings = getattr(module, "CONTEXT_SETTINGS", None)
            register = app.command(name, cls=_Command, epilog=epilog, context_settings=settings)
            register(_for_typer(module.command))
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


def _name(argument: TyperArgument) -> str:
    return argument.metavar or str(argument.name).upper()


def _for_typer(command: Command) -> Callable[..., None]:
    """`command`, with the signature from which Typer learns its options."""
    parameters = parameters_of(command)

    def run(**values: Any) -> None:
        raise typer.Exit(call(command, parameters, values))

    annotations = {each.name: Annotated[each.kind, _in_typers_terms(each.declaration)] for each in parameters}
    keyword = inspect.Parameter.KEYWORD_ONLY
    vars(run)["__signature__"] = inspect.Signature(
        [
            inspect.Parameter(each.name, keyword, default=each.default, annotation=annotations[each.name])
            for each in parameters
        ]
    )
    run.__annotations__, run.__doc__ = annotations, command.__doc__
    return run


def _in_typers_terms(declared: Declaration) -> Any:
    if not declared.flags:
        return typer.Argument(metavar=declared.metavar, help=declared.help)
    return typer.Option(
        *declared.flags,
        metavar=declared.metavar,
        help=declared.help,
        rich_help_panel=declared.group,
        min=declared.min,
    )
