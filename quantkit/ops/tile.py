"""TILE."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from quantkit.errors import InvalidValueError
from quantkit.graph import Node
from quantkit.jit.steps import Step
from quantkit.ops.checks import integers, only_input
from quantkit.ops.copying import copy_steps
from quantkit.ops.plan import Plan, Shaped, Spec
from quantkit.runtimes import Runtime


@dataclass(frozen=True, kw_only=True, eq=False)
class TilePlan(Plan):
    """Repeats the input this many times along each axis."""

    multiples: tuple[int, ...]

    def results(self, *inputs: Shaped) -> tuple[Spec, ...]:
        x = only_input(inputs)
        if len(self.multiples) != len(x.shape) or min(self.multiples, default=0) < 0:
            raise InvalidValueError(f"shape {x.shape} cannot be repeated {self.multiples} times")
        return (
            Spec(tuple(size * times for size, times in zip(x.shape, self.multiples, strict=True)), x.dtype),
        )

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        return np.tile(inputs[0], self.multiples)

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        # Each axis of the output is two: which copy, and where in it. The input broadcasts along the first.
        pairs = list(zip(self.multiples, inputs[0].shape, strict=True))
        copies = outputs[0].reshape([size for pair in pairs for size in pair])
        return copy_steps(copies, inputs[0].reshape([each for _, size in pairs for each in (1, size)]))


def prepare(node: Node, runtime: Runtime) -> TilePlan:
    return TilePlan(multiples=integers(node, 1))
