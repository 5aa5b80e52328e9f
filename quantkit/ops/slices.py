"""SLICE and STRIDED_SLICE."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from quantkit.errors import InvalidValueError
from quantkit.graph import Node
from quantkit.jit.steps import Step
from quantkit.ops.checks import integers, only_input
from quantkit.ops.copying import copy_steps
from quantkit.ops.plan import Plan, Shaped, Spec
from quantkit.runtimes import Runtime


@dataclass(frozen=True, kw_only=True, eq=False)
class SlicePlan(Plan):
    """Along each axis, `count` elements from `begin`, `stride` apart, which may be negative."""

    begin: tuple[int, ...]
    count: tuple[int, ...]
    stride: tuple[int, ...]
    #: The output's, which is `count` with axes of size 1 dropped or added.
    shape: tuple[int, ...]

    @classmethod
    def of(cls, shape: tuple[int, ...], index: Sequence[Any]) -> SlicePlan:
        """The plan for `x[index]`, where x has this shape. An index has slices, integers, None and `...`."""
        try:
            result = np.broadcast_to(np.int8(0), shape)[tuple(index)].shape
        except (IndexError, ValueError) as error:
            raise InvalidValueError(f"it cannot slice shape {shape}: {error}") from None
        parts = [part for part in index if part is not None]
        at = parts.index(...) if ... in parts else len(parts)
        parts[at : at + 1] = [slice(None)] * (len(shape) - len(parts) + (... in parts))
        picked = [range(size)[part] for size, part in zip(shape, parts, strict=True)]
        ranges = [range(each, each + 1) if isinstance(each, int) else each for each in picked]
        begin, stride = tuple(each.start for each in ranges), tuple(each.step for each in ranges)
        return cls(begin=begin, count=tuple(map(len, ranges)), stride=stride, shape=result)

    def _view(self, x: np.ndarray) -> np.ndarray:
        for axis, (begin, count, step) in enumerate(zip(self.begin, self.count, self.stride, strict=True)):
            x = x.swapaxes(0, axis)[begin::step][:count].swapaxes(0, axis)
        return x

    def results(self, *inputs: Shaped) -> tuple[Spec, ...]:
        x = only_input(inputs)
        fits = len(self.begin) == len(self.stride) == len(self.count) == len(x.shape) and all(self.stride)
        if not fits or self._view(np.broadcast_to(np.int8(0), x.shape)).shape != self.count:
            raise InvalidValueError(f"its slice does not lie within shape {x.shape}")
        if prod(self.shape) != prod(self.count):
            raise InvalidValueError(f"a slice of shape {self.count} cannot become {self.shape}")
        return (Spec(self.shape, x.dtype),)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        return self._view(inputs[0]).reshape(self.shape)

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        return copy_steps(outputs[0].reshape(self.count), self._view(inputs[0]))


def plain(node: Node, runtime: Runtime) -> SlicePlan:
    shape = node.input(0).shape
    begin, sizes = integers(node, 1, len(shape)), integers(node, 2, len(shape))
    if min(begin, default=0) < 0:
        raise InvalidValueError(f"its slice begins at {begin}, which must not be negative")
    count = tuple(
        whole - first if size == -1 else size for whole, first, size in zip(shape, begin, sizes, strict=True)
    )
    return SlicePlan(begin=begin, count=count, stride=(1,) * len(shape), shape=count)


def strided(node: Node, runtime: Runtime) -> SlicePlan:
    begins = integers(node, 1)
    ends, strides = integers(node, 2, len(begins)), integers(node, 3, len(begins))

    def part(at: int) -> Any:
        """TensorFlow writes each part of a Python index as three numbers and a bit of each mask."""

        def has(mask: str) -> bool:
            return bool(node.attributes.get(f"{mask}_mask", 0) >> at & 1)

        if has("ellipsis"):
            return ...
        if has("new_axis"):
            return None
        if has("shrink_axis"):
            return 0 if has("begin") else begins[at]
        end = ends[at] + begins[at] if node.attributes.get("offset") else ends[at]
        return slice(None if has("begin") else begins[at], None if has("end") else end, strides[at])

    return SlicePlan.of(node.input(0).shape, [part(at) for at in range(len(begins))])
