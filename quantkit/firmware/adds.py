"""The integers of each quantized ADD in a TFLite model, even one that cannot be run as a whole."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from quantkit.errors import QuantkitError
from quantkit.models import Model, Operator, operator_plan
from quantkit.models.problems import is_quantized_arithmetic


def add_constants(model: Model) -> Iterator[tuple[Operator, dict[str, Any]]]:
    """Each quantized ADD, with its "activation" and its plan's fields, or else the "error"."""
    for operator in model.operators:
        if operator.name == "ADD" and is_quantized_arithmetic(operator):
            try:
                constants = asdict(operator_plan(operator))
            except QuantkitError as error:
                constants = {"error": str(error)}
            for setting in "rounding", "subtract":  # the constants are the same for both roundings
                constants.pop(setting, None)
            yield operator, {"activation": operator.activation, **constants}
