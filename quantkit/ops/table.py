"""The one table from an operator and a runtime to the function that prepares its plan.

Each runtime's record names its column, a module in `columns/`. An empty cell is an error: no runtime gets
another's arithmetic unless its column says so.
"""

from __future__ import annotations

from collections.abc import Mapping
from enum import StrEnum, auto
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from quantkit.errors import InvalidValueError, check_choice
from quantkit.runtimes import RUNTIMES, VARIANTS, Runtime, find_runtime

if TYPE_CHECKING:
    from quantkit.graph import Node
    from quantkit.ops.plan import Plan


class Evidence(StrEnum):
    """What is known of a cell."""

    VERIFIED = auto()  # tests compare it with the real runtime, bit for bit
    APPROXIMATE = auto()  # it is close to the real runtime, and the note says how close
    BORROWED = auto()  # it is another runtime's arithmetic, and the note says whose


class Declined(InvalidValueError):
    """A runtime's kernel does not take this node, which leaves it to the cell's `otherwise`."""


class Cell(NamedTuple):
    """How a runtime computes an operator."""

    #: "module.function" in this package, imported when needed. It takes the node and the runtime's record.
    function: str
    evidence: Evidence
    note: str = ""
    #: What the runtime does with a node that `function` declines.
    otherwise: Cell | None = None


def verified(function: str, *, otherwise: Cell | None = None) -> Cell:
    return Cell(function, Evidence.VERIFIED, "", otherwise)


def approximate(function: str, note: str, *, otherwise: Cell | None = None) -> Cell:
    return Cell(function, Evidence.APPROXIMATE, note, otherwise)


def borrowed(function: str, note: str, *, otherwise: Cell | None = None) -> Cell:
    return Cell(function, Evidence.BORROWED, note, otherwise)


class Prepared(NamedTuple):
    """A plan, and the cell that made it."""

    plan: Plan
    cell: Cell


def column(runtime: Runtime) -> Mapping[str, Cell]:
    """A runtime's cells by operator. One that only converts tensors has none."""
    if runtime.operators is None:
        return {}
    return import_module(f"{__package__}.columns.{runtime.operators}").CELLS


def runtimes_with(operator: str) -> list[str]:
    """The names of the runtimes that compute an operator."""
    return [name for name, runtime in {**RUNTIMES, **VARIANTS}.items() if operator in column(runtime)]


def runtime_for(operator: str, name: str, rounding: str = "double") -> Runtime:
    """The record of the named runtime, which must compute this operator."""
    if not isinstance(name, str) or ":" not in name or operator not in column(find_runtime(name)):
        check_choice(f"runtime for {operator.lower()}", name, runtimes_with(operator))
    return find_runtime(name, rounding)


def prepare(node: Node, runtime: Runtime, *, falls_back: bool = True) -> Prepared:
    """The plan with which `runtime` computes `node`. Unless it `falls_back`, `otherwise` is not tried."""
    cell = column(runtime).get(node.operator)
    if cell is None:
        raise InvalidValueError(f"{node.operator} is not supported under this runtime")
    while True:
        module, function = cell.function.rsplit(".", 1)
        try:
            return Prepared(getattr(import_module(f"{__package__}.{module}"), function)(node, runtime), cell)
        except Declined:
            if cell.otherwise is None or not falls_back:
                raise
            cell = cell.otherwise
