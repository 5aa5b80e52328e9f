"""TRANSPOSE, and SPACE_TO_DEPTH and DEPTH_TO_SPACE, which are transposes between two reshapes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from quantkit.errors import InvalidValueError
from quantkit.graph import Node
from quantkit.jit.steps import Step
from quantkit.ops.checks import axis_of, integers, only_input
from quantkit.ops.copying import copy_steps
from quantkit.ops.plan import Plan, Shaped, Spec
from quantkit.runtimes import Runtime


@dataclass(frozen=True, kw_only=True, eq=False)
class TransposePlan(Plan):
    """Axis i of the output is axis `permutation[i]` of the input."""

    permutation: tuple[int, ...]

    def results(self, *inputs: Shaped) -> tuple[Spec, ...]:
        x = only_input(inputs)
        if sorted(self.permutation) != list(range(len(x.shape))):
            raise InvalidValueError(f"{self.permutation} is no order of the axes of shape {x.shape}")
        return (Spec(tuple(x.shape[axis] for axis in self.permutation), x.dtype),)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        return inputs[0].transpose(self.permutation)

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        return copy_steps(outputs[0], self.reference(*inputs))


@dataclass(frozen=True, kw_only=True, eq=False)
class BlockTransposePlan(Plan):
    """Moves each square block of NHWC pixels into the channels of one pixel, or back."""

    block_size: int
    to_depth: bool

    def results(self, *inputs: Shaped) -> tuple[Spec, ...]:
        x, block = only_input(inputs, rank=4), self.block_size
        batches, height, width, depth = x.shape
        if block < 1 or (height % block or width % block if self.to_depth else depth % block**2):
            raise InvalidValueError(f"shape {x.shape} is no whole number of blocks of size {block}")
        if self.to_depth:
            return (Spec((batches, height // block, width // block, depth * block**2), x.dtype),)
        return (Spec((batches, height * block, width * block, depth // block**2), x.dtype),)

    def _swapped(self, x: np.ndarray) -> np.ndarray:
        (batches, height, width, depth), block = x.shape, self.block_size
        if self.to_depth:
            return x.reshape(batches, height // block, block, width // block, block * depth).swapaxes(2, 3)
        return x.reshape(batches, height, width, block, depth // block).swapaxes(2, 3)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        return self._swapped(inputs[0]).reshape(self.results(*inputs)[0].shape)

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        swapped = self._swapped(inputs[0])
        return copy_steps(outputs[0].reshape(swapped.shape), swapped)


def transpose(node: Node, runtime: Runtime) -> TransposePlan:
    rank = len(node.input(0).shape)
    return TransposePlan(permutation=tuple(axis_of(axis, rank) for axis in integers(node, 1, rank)))


def blocks(node: Node, runtime: Runtime) -> BlockTransposePlan:
    return BlockTransposePlan(
        block_size=node.attributes.get("block_size", 0), to_depth=node.operator == "SPACE_TO_DEPTH"
    )
