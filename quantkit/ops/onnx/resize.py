"""RESIZE_BILINEAR."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from quantkit.errors import InvalidValueError
from quantkit.graph import Node
from quantkit.jit.steps import Step
from quantkit.ops.checks import integers, only_input
from quantkit.ops.onnx.coding import FLOAT, Coding, RealPlan, codings, in_turn
from quantkit.ops.onnx.coordinates import positions
from quantkit.ops.onnx.taps import check_tap_count, grid, under, window_steps
from quantkit.ops.plan import Plan
from quantkit.ops.table import Declined
from quantkit.runtimes import Runtime

Shape = tuple[int, ...]
_ONE = 1 << 10  # in the fixed point of the integer kernel


@dataclass(frozen=True, kw_only=True, eq=False)
class RealBilinearPlan(RealPlan):
    """Blends the four neighbours of each position, row by row."""

    #: For each row and each column of the output, its position in the input.
    rows: np.ndarray
    columns: np.ndarray

    def _shape(self, shape: Shape) -> Shape:
        if len(shape) != 4 or 0 in shape:
            raise InvalidValueError(f"its input has shape {shape}, which is not that of an image")
        check_tap_count(
            max(4 * shape[0] * len(self.rows) * len(self.columns), shape[0] * shape[1] * shape[2])
        )
        return shape[0], len(self.rows), len(self.columns), shape[3]

    def _neighbours(self, at: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
        """Along one axis, the two inputs for each output, and their weights."""
        at = np.clip(at, 0, length - 1)[:, None]
        pairs = np.minimum(at.astype(np.int64) + np.arange(2), length - 1)
        return pairs, np.where(
            pairs[:, :1] == pairs[:, 1:], np.float32(0.5), self._distances(at, pairs)[:, ::-1]
        )

    def _distances(self, at: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        return abs(at - pairs.astype(FLOAT))

    def _taps(self, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
        (rows, down), (columns, across) = map(self._neighbours, (self.rows, self.columns), shape[1:3])
        weights = (down[:, None, :, None] * across[:, None, :]).reshape(-1, 4, 1)
        return grid(shape, rows, columns), np.tile(weights, (shape[0], 1, 1))

    def _real(self, x: np.ndarray) -> np.ndarray:
        taps, weights = self._taps(x.shape)
        return in_turn(under(x, taps) * weights, 1).reshape(self._shape(x.shape))

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        taps, weights = self._taps(inputs[0].shape)
        return window_steps(self, "blend", taps, [4], weights, *inputs, *outputs)


@dataclass(frozen=True, kw_only=True, eq=False)
class CodeBilinearPlan(RealBilinearPlan):
    """Blends the codes themselves, and drops the fraction."""

    #: Whether positions have 10 fraction bits and sums are exact, as when ONNX Runtime has the image as NHWC.
    in_integers: bool

    def _distances(self, at: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        return super()._distances(np.floor(at * _ONE) / _ONE if self.in_integers else at, pairs)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        return self._real(inputs[0].astype(np.float64 if self.in_integers else FLOAT)).astype(
            self.result.dtype
        )

    def _steps(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> list[Step]:
        return RealPlan._steps(self, inputs, outputs)


def _fields(node: Node) -> dict[str, Any]:
    attribute, lengths = node.attributes.get, only_input((node.input(0),), rank=4).shape[1:3]
    sizes = integers(node, 1, count=2)
    if min(*sizes, *lengths) < 1 or sizes != node.output.shape[1:3]:
        raise InvalidValueError(
            f"it cannot resize {lengths} to {sizes}, with an output of shape {node.output.shape}"
        )
    check_tap_count(sizes[0] * sizes[1])
    usual = "half_pixel" if attribute("half_pixel_centers") else "asymmetric"
    transformation = attribute(
        "coordinate_transformation_mode", "align_corners" if attribute("align_corners") else usual
    )
    scales = attribute("scales") or np.array(sizes, FLOAT) / np.array(lengths, FLOAT)
    rows, columns = (positions(*axis, transformation) for axis in zip(lengths, sizes, scales, strict=True))
    return {"rows": rows, "columns": columns}


def in_float(node: Node, runtime: Runtime) -> Plan:
    if node.attributes.get("on_codes"):
        raise Declined("the model blends codes, not real values")
    return RealBilinearPlan(**_fields(node), **codings(node))


def on_codes(node: Node, runtime: Runtime) -> Plan:
    codes, is_nhwc = Coding(node.input(0).dtype), node.attributes["on_codes"] == "nhwc"
    return CodeBilinearPlan(source=codes, result=codes, in_integers=is_nhwc, **_fields(node))
