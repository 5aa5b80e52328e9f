"""SPLIT, SPLIT_V and UNPACK."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from quantkit.errors import InvalidValueError
from quantkit.graph import Node
from quantkit.jit.steps import Step
from quantkit.ops.checks import axis_of, integers, only_input
from quantkit.ops.copying import copy_steps
from quantkit.ops.plan import Plan, Shaped, Spec
from quantkit.runtimes import Runtime


@dataclass(frozen=True, kw_only=True, eq=False)
class SplitPlan(Plan):
    """Cuts the input along an axis, into one output for each of `sizes`."""

    axis: int
    sizes: tuple[int, ...]
    #: Whether the outputs lose that axis, along which each then has size 1.
    drops_axis: bool = False

    def results(self, *inputs: Shaped) -> tuple[Spec, ...]:
        x = only_input(inputs)
        fits = 0 <= self.axis < len(x.shape) and sum(self.sizes) == x.shape[self.axis]
        if not fits or min(self.sizes, default=-1) < 0 or (self.drops_axis and set(self.sizes) != {1}):
            raise InvalidValueError(f"axis {self.axis} of shape {x.shape} cannot be split into {self.sizes}")
        before, after = x.shape[: self.axis], x.shape[self.axis + 1 :]
        return tuple(
            Spec((*before, *([] if self.drops_axis else [size]), *after), x.dtype) for size in self.sizes
        )

    def _parts(self, x: np.ndarray) -> list[np.ndarray]:
        parts = np.split(x, list(accumulate(self.sizes[:-1])), self.axis)
        return [part.squeeze(self.axis) if self.drops_axis else part for part in parts]

    def reference(self, *inputs: np.ndarray) -> Any:
        parts = self._parts(inputs[0])
        return tuple(parts) if len(parts) > 1 else parts[0]

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        return [
            step for pair in zip(outputs, self._parts(inputs[0]), strict=True) for step in copy_steps(*pair)
        ]


@dataclass(frozen=True, kw_only=True, eq=False)
class EvenSplitPlan(SplitPlan):
    """SPLIT, whose first input is the axis."""

    operands = slice(1, 2)


def even(node: Node, runtime: Runtime) -> SplitPlan:
    shape, count = node.input(1).shape, len(node.outputs)
    axis = axis_of(integers(node, 0, count=1)[0], len(shape))
    return EvenSplitPlan(axis=axis, sizes=tuple(shape[axis] // count for _ in range(count)))


def by_sizes(node: Node, runtime: Runtime) -> SplitPlan:
    shape, sizes = node.input(0).shape, integers(node, 1, len(node.outputs))
    axis = axis_of(integers(node, 2, count=1)[0], len(shape))
    rest = shape[axis] - sum(size for size in sizes if size != -1)
    return SplitPlan(axis=axis, sizes=tuple(rest if size == -1 else size for size in sizes))


def unpack(node: Node, runtime: Runtime) -> SplitPlan:
    axis = axis_of(node.attributes.get("axis", 0), len(node.input(0).shape))
    return SplitPlan(axis=axis, sizes=(1,) * len(node.outputs), drops_axis=True)
