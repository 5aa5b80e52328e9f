"""What firmware needs of a model: its constants, by name and as C, and each layer's right output."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from quantkit.firmware.golden import save_layers
    from quantkit.firmware.layers import LayerConstants, layer_constants
    from quantkit.firmware.model_header import export
    from quantkit.firmware.model_operator import find_operator
    from quantkit.firmware.plan_report import PlanReport

__all__ = ["LayerConstants", "PlanReport", "export", "find_operator", "layer_constants", "save_layers"]

# Imported on first use, so that a command that prints one plan does not load the interpreter.
_MODULES = {
    "LayerConstants": "layers",
    "PlanReport": "plan_report",
    "export": "model_header",
    "find_operator": "model_operator",
    "layer_constants": "layers",
    "save_layers": "golden",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
