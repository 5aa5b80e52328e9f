"""GATHER with constant indices, and MIRROR_PAD, which gathers along each axis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from quantkit.errors import InvalidValueError, check_choice
from quantkit.graph import Node
from quantkit.jit.steps import Step
from quantkit.ops.checks import axis_of, integers, only_input
from quantkit.ops.copying import take_steps
from quantkit.ops.plan import Plan, Shaped, Spec
from quantkit.runtimes import Runtime


@dataclass(frozen=True, kw_only=True, eq=False)
class GatherPlan(Plan):
    """Picks positions along an axis, as `np.take` does."""

    axis: int
    indices: np.ndarray

    def results(self, *inputs: Shaped) -> tuple[Spec, ...]:
        x, axis = only_input(inputs), self.axis
        if not 0 <= axis < len(x.shape) or np.any((self.indices < 0) | (self.indices >= x.shape[axis])):
            raise InvalidValueError(f"its indices do not all lie within axis {axis} of shape {x.shape}")
        return (Spec((*x.shape[:axis], *self.indices.shape, *x.shape[axis + 1 :]), x.dtype),)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        return np.asarray(inputs[0].take(self.indices, self.axis))

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        return take_steps(outputs[0], inputs[0], self.indices, self.axis)


@dataclass(frozen=True, kw_only=True, eq=False)
class MirrorPadPlan(Plan):
    """Surrounds the input with its mirror image."""

    #: For each axis, how many elements come before and after.
    padding: tuple[tuple[int, int], ...]
    #: "reflect", or "symmetric", which repeats the edge.
    mode: Any

    def results(self, *inputs: Shaped) -> tuple[Spec, ...]:
        x = only_input(inputs)
        check_choice("mode", self.mode, ("reflect", "symmetric"))
        axes = list(zip(x.shape, self.padding, strict=False))
        fits = all(0 <= side <= size - (self.mode == "reflect") for size, sides in axes for side in sides)
        if not fits or not 0 < len(self.padding) == len(x.shape):
            raise InvalidValueError(f"shape {x.shape} cannot be mirrored by {self.padding}")
        return (Spec(tuple(size + sum(sides) for size, sides in axes), x.dtype),)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        return np.pad(inputs[0], self.padding, self.mode)

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        shape = inputs[0].shape
        padded = max((axis + 1 for axis, sides in enumerate(self.padding) if any(sides)), default=1)
        positions = np.arange(prod(shape[:padded])).reshape(shape[:padded])
        runs = inputs[0].reshape(positions.size, *shape[padded:])
        return take_steps(outputs[0], runs, np.pad(positions, self.padding[:padded], self.mode), 0)


def gather(node: Node, runtime: Runtime) -> GatherPlan:
    if node.attributes.get("batch_dims", 0):
        raise InvalidValueError("GATHER with batch dimensions is not supported")
    axis = axis_of(node.attributes.get("axis", 0), len(node.input(0).shape))
    return GatherPlan(axis=axis, indices=np.array(integers(node, 1), np.int64).reshape(node.input(1).shape))


def mirror_pad(node: Node, runtime: Runtime) -> MirrorPadPlan:
    sides = integers(node, 1, 2 * len(node.input(0).shape))
    return MirrorPadPlan(
        padding=tuple(zip(sides[::2], sides[1::2], strict=True)), mode=node.attributes.get("mode", "reflect")
    )
