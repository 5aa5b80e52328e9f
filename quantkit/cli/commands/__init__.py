"""One module a command, found by its file name.

It defines `command`, a function or a `typer.Typer` group, and `EXAMPLES`, the command lines that `--help`
shows. A function annotates its parameters with `argument` and `option`. It fails by raising, and returns
any other exit status than 0.
"""
