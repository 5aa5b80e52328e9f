"""CONCATENATION and PACK."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from quantkit.errors import InvalidValueError
from quantkit.graph import Node, Tensor
from quantkit.jit.steps import Step
from quantkit.ops.checks import (
    axis_of,
)
from quantkit.ops.copying import copy_steps
from quantkit.ops.fixed_point import (
    rounded,
)
from quantkit.ops.look_up import LookUpPlan, every_code
from quantkit.ops.plan import Plan, Shaped, Spec, per_tensor, require_type
from quantkit.runtimes import Runtime


@dataclass(frozen=True, kw_only=True, eq=False)
class ConcatenationPlan(Plan):
    """Joins its inputs along an axis of the output."""

    operands = slice(None)

    axis: int
    #: Whether that axis is new, so that each input is one position along it.
    adds_axis: bool = False
    #: If given, for each input a plan that takes it to the output's encoding, or None to copy its codes.
    rescalers: tuple[Plan | None, ...] = ()

    def _rescalers(self, count: int) -> Sequence[Plan | None]:
        if not count or len(self.rescalers) not in (0, count):
            raise InvalidValueError(f"it cannot join {count} inputs")
        return self.rescalers or [None] * count

    def results(self, *inputs: Shaped) -> tuple[Spec, ...]:
        pairs = zip(self._rescalers(len(inputs)), inputs, strict=True)
        parts = [x if plan is None else plan.results(x)[0] for plan, x in pairs]
        shapes, axis = [part.shape for part in parts], self.axis
        for part in parts:
            require_type(part, parts[0].dtype.name)
        others = {(shape[:axis], shape[axis + (not self.adds_axis) :]) for shape in shapes}
        if len(others) > 1 or not all(0 <= axis < len(shape) + self.adds_axis for shape in shapes):
            raise InvalidValueError(
                f"shapes {', '.join(map(str, shapes))} cannot be joined along axis {axis}"
            )
        size = len(shapes) if self.adds_axis else sum(shape[axis] for shape in shapes)
        ((before, after),) = others
        return (Spec((*before, size, *after), parts[0].dtype),)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        pairs = zip(self._rescalers(len(inputs)), inputs, strict=True)
        parts = [x if plan is None else plan.reference(x) for plan, x in pairs]
        return np.stack(parts, self.axis) if self.adds_axis else np.concatenate(parts, self.axis)

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        parts = [np.expand_dims(x, self.axis) if self.adds_axis else x for x in inputs]
        places = np.split(outputs[0], list(accumulate(x.shape[self.axis] for x in parts[:-1])), self.axis)
        steps: list[Step] = []
        for plan, x, place in zip(self._rescalers(len(inputs)), inputs, places, strict=True):
            if plan is not None:
                rescaled = np.empty(*plan.results(x)[0])
                steps += plan.bind([x], [rescaled])
                x = rescaled
            steps += copy_steps(place, x.reshape(place.shape))
        return steps


def _uint8_rescaler(source: Tensor, target: Tensor) -> LookUpPlan | None:
    (input_scale, input_zero_point), (scale, zero_point) = per_tensor(source), per_tensor(target)
    if (input_scale, input_zero_point) == (scale, zero_point):
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        ratio = np.float32(input_scale) * (1 / np.float32(scale))
        steps = every_code(np.uint8) * ratio + -input_zero_point * ratio
    return LookUpPlan(
        input_dtype=np.dtype(np.uint8), table=np.clip(rounded(steps) + zero_point, 0, 255).astype(np.uint8)
    )


def concatenation(node: Node, runtime: Runtime) -> ConcatenationPlan:
    if node.attributes.get("activation", "none") != "none":
        raise InvalidValueError("it has a fused activation, which TFLite refuses here")
    axis = axis_of(node.attributes.get("axis", 0), len(node.output.shape))
    # Only uint8 is ever rescaled. TFLite Micro copies other codes, whatever their scales.
    if node.output.dtype != np.uint8 or node.output.encoding is None:
        return ConcatenationPlan(axis=axis)
    rescalers = tuple(
        _uint8_rescaler(node.input(position), node.output) for position in range(len(node.inputs))
    )
    return ConcatenationPlan(axis=axis, rescalers=rescalers if any(rescalers) else ())


def pack(node: Node, runtime: Runtime) -> ConcatenationPlan:
    return ConcatenationPlan(
        axis=axis_of(node.attributes.get("axis", 0), len(node.input(0).shape) + 1), adds_axis=True
    )
