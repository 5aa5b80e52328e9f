"""`quantkit add`."""

from quantkit.cli._operators import examples, make_command

EXAMPLES = examples("add")
command = make_command("add", "Add two quantized tensors, or print the add's parameters.")
