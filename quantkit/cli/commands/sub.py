"""`quantkit sub`."""

from quantkit.cli._operators import examples, make_command

EXAMPLES = examples("sub")
command = make_command("sub", "Subtract quantized B from A, or print the sub's parameters.")
