"""Bit-exact quantization arithmetic and tensor tools for edge NPUs and DSPs."""

from importlib import import_module
from typing import Any

from quantkit import _released  # noqa: F401 (it lets old pickles open)
from quantkit.jit import sources as _sources  # noqa: F401 (it notes which source this process runs)

__version__ = "0.1.0"

# Imported on first use, so that a command pays only for what it needs. __init__.pyi lists them for editors.
_NAMES_BY_MODULE = {
    "calibration.calibrate": ("calibrate",),
    "comparison.tensors": ("Comparison", "compare"),
    "calibration.sample_files": ("calibrate_files",),
    "comparison.folders": ("compare_folders",),
    "comparison.tensor_files": ("compare_files",),
    "comparison.replay": ("Replay", "replay"),
    "comparison.ranking": ("top_k",),
    "calibration.statistics": ("Statistics",),
    "convert": ("count_losses", "dequantize", "quantize", "requantize"),
    "convert.packing": ("pack", "unpack"),
    "encodings": ("Affine", "Encoding", "FixedPoint", "Plain"),
    "errors": ("QuantkitError", "QuantkitWarning"),
    "files": ("load", "save"),
    "firmware.model_header": ("export",),
    "jit.threads": ("get_num_threads", "set_num_threads"),
    "interpreter": ("Interpreter",),
    "models": ("read_model",),
    "npu": ("Network",),
    "ops.addition": ("AddPlan", "ShiftAddPlan", "XnnpackAddPlan"),
    "ops.conversion": ("prepare_dequantize", "prepare_quantize"),
    "ops.functions": ("add", "mul", "prepare_add", "prepare_mul", "prepare_sub", "sub"),
    "ops.multiplication": ("MulPlan",),
    "ops.multipliers": ("multiply_by_quantized_multiplier", "quantize_multiplier"),
    "ops.yolo_layer": ("yolo",),
    "runtimes": ("RUNTIMES",),
    "tuning": ("Tuning", "tune"),
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
_SUBMODULES = {"firmware": "firmware", "layout": "layout", "plots": "calibration.plots", "scalar": "scalar"}

__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{_SUBMODULES[name]}")
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]
