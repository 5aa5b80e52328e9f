"""The `quantkit` command.

Each module here without a leading underscore is the command of that name. It defines `command`, a
function or a `typer.Typer` group, and may define `EXAMPLES`, the command lines that `--help` shows.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

import quantkit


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


def _build_app(arguments: Sequence[str]) -> typer.Typer:
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(_root)
    names = sorted(path.stem for path in Path(__file__).parent.glob("[a-z]*.py"))
    # Start-up is most of a typical run, so only the command that was asked for is imported.
    for name in [name for name in names if name in arguments[:1]] or names:
        module = import_module(f"{__name__}.{name}")
        examples = "\n\n".join(getattr(module, "EXAMPLES", ()))
        epilog = f"Examples:\n\n{examples}" if examples else None
        if isinstance(module.command, typer.Typer):
            app.add_typer(module.command, name=name, epilog=epilog)
        else:
            app.command(name, epilog=epilog)(module.command)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command, and exit with its status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        _build_app(arguments)(args=arguments, prog_name="quantkit")
    except (quantkit.QuantkitError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
