"""`quantkit mul`."""

from quantkit.cli._operators import examples, make_command

EXAMPLES = examples("mul")
command = make_command("mul", "Multiply two quantized tensors, or print the mul's parameters.")
