"""Pickles name a class by its module. This keeps the ones that releases stored opening after a move."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

# Each module that is gone, and the one that has its classes now.
_MOVED = {
    "analysis": "comparison",
    "analysis.diagnosis": "comparison.diagnosis",
    "analysis.differences": "comparison.differences",
    "analysis.histogram": "calibration.histogram",
    "analysis.pair": "comparison.pair",
    "analysis.report": "comparison.report",
    "analysis.statistics": "calibration.statistics",
    "ops.plans": "ops",
}


class _FormerModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if not name[:1].isupper():  # tools that look through every module must not cause imports
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"quantkit.{_MOVED[self.__name__.removeprefix('quantkit.')]}"), name)


sys.modules.update({f"quantkit.{name}": _FormerModule(f"quantkit.{name}") for name in _MOVED})
