"""PAD and PADV2."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from quantkit.errors import InvalidValueError
from quantkit.graph import Node
from quantkit.jit.steps import Step
from quantkit.ops.checks import integers, only_input
from quantkit.ops.copying import copy_steps, fill_steps
from quantkit.ops.plan import Plan, Shaped, Spec, per_tensor, require_type
from quantkit.runtimes import Runtime


@dataclass(frozen=True, kw_only=True, eq=False)
class PadPlan(Plan):
    """Surrounds the input with one value."""

    #: For each axis, how many elements come before and after.
    padding: tuple[tuple[int, int], ...]
    #: A code, if the tensor is quantized.
    value: int | float

    def results(self, *inputs: Shaped) -> tuple[Spec, ...]:
        x = only_input(inputs)
        if len(self.padding) != len(x.shape) or any(min(sides) < 0 for sides in self.padding):
            raise InvalidValueError(f"shape {x.shape} cannot be padded by {self.padding}")
        if x.dtype.kind in "iu" and not np.iinfo(x.dtype).min <= self.value <= np.iinfo(x.dtype).max:
            raise InvalidValueError(f"padding value {self.value} is not a code of {x.dtype}")
        return (
            Spec(
                tuple(size + sum(sides) for size, sides in zip(x.shape, self.padding, strict=True)), x.dtype
            ),
        )

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        return np.pad(inputs[0], self.padding, constant_values=self.value) if self.padding else inputs[0]

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        inside, steps = outputs[0], []
        for axis, (before, _) in enumerate(self.padding):
            first, inside, last = np.split(inside, [before, before + inputs[0].shape[axis]], axis)
            steps += fill_steps(first, self.value) + fill_steps(last, self.value)
        return steps + copy_steps(inside, inputs[0])


def prepare(node: Node, runtime: Runtime) -> PadPlan:
    sides, given = integers(node, 1, 2 * len(node.input(0).shape)), node.optional_input(2)
    if given is None:
        value = 0 if node.output.encoding is None else per_tensor(node.output)[1]
    else:
        require_type(given, node.output.dtype.name, what="its padding value")
        if given.values.size != 1:
            raise InvalidValueError(f"it has {given.values.size} padding values, and must have one")
        value = given.values.item()
    return PadPlan(padding=tuple(zip(sides[::2], sides[1::2], strict=True)), value=value)
