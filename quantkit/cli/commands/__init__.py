"""Each module here is the command of that name.

It defines `command`, a function or a `typer.Typer` group, and `EXAMPLES`, the command lines that `--help`
shows. A command fails by raising, and sets another status with `typer.Exit`.
"""
