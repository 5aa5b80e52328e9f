"""RESHAPE, SQUEEZE and EXPAND_DIMS."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from quantkit.errors import InvalidValueError
from quantkit.graph import Node
from quantkit.jit.steps import Step
from quantkit.ops.checks import axis_of, integers, only_input
from quantkit.ops.copying import copy_steps
from quantkit.ops.plan import Plan, Shaped, Spec
from quantkit.runtimes import Runtime


@dataclass(frozen=True, kw_only=True, eq=False)
class ReshapePlan(Plan):
    """The same bytes in another shape."""

    is_view = True

    shape: tuple[int, ...]

    def results(self, *inputs: Shaped) -> tuple[Spec, ...]:
        x = only_input(inputs)
        if min(self.shape, default=0) < 0 or prod(self.shape) != prod(x.shape):
            raise InvalidValueError(f"shape {x.shape} cannot become {self.shape}")
        return (Spec(self.shape, x.dtype),)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        return inputs[0].reshape(self.shape)

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        return copy_steps(outputs[0], self.reference(*inputs))


def reshape(node: Node, runtime: Runtime) -> ReshapePlan:
    given = node.optional_input(1)
    if given is None or not given.is_constant or len(given.shape) != 1:
        return ReshapePlan(shape=node.output.shape)  # which is all that TFLite Micro ever reads
    shape = integers(node, 1)
    rest = prod(node.input(0).shape) // max(1, prod(size for size in shape if size != -1))
    return ReshapePlan(shape=tuple(rest if size == -1 else size for size in shape))


def squeeze(node: Node, runtime: Runtime) -> ReshapePlan:
    shape = node.input(0).shape
    axes = [axis_of(axis, len(shape)) for axis in node.attributes.get("squeeze_dims", ())]
    return ReshapePlan(
        shape=tuple(size for axis, size in enumerate(shape) if (axis not in axes if axes else size != 1))
    )


def expand_dims(node: Node, runtime: Runtime) -> ReshapePlan:
    shape = node.input(0).shape
    axis = axis_of(integers(node, 1, count=1)[0], len(shape) + 1)
    return ReshapePlan(shape=(*shape[:axis], 1, *shape[axis:]))
