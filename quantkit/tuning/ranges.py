"""New ranges for the activations, within what the format and the runtimes allow."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from quantkit.calibration.calibrate import calibrate
from quantkit.calibration.statistics import Statistics
from quantkit.element_types import code_range
from quantkit.encodings import Affine
from quantkit.errors import QuantkitWarning
from quantkit.graph import Graph, Node
from quantkit.interpreter.operations import Operation, prepare_each
from quantkit.runtimes import find_runtime
from quantkit.tuning.draft import BIAS_HEADROOM, Draft
from quantkit.tuning.groups import Group
from quantkit.tuning.layers import bias_position, bias_scales, input_position, real_bias
from quantkit.tuning.profile import Profile

# A written model must still load wherever it loaded before.
_RUNTIMES_OF = {"tflite": ("tflite", "xnnpack"), "onnx": ("onnx",)}


def is_symmetric(groups: Sequence[Group], dtype: np.dtype[Any]) -> bool:
    """Whether zero points must be 0: int16 kernels need that, and so may an NPU whose model has no other."""
    free = [each.encoding for each in groups if not each.fixed and each.encoding.dtype.kind == "i"]
    return dtype.kind == "i" and (dtype.itemsize == 2 or not any(each.zero_point for each in free))


def calibrated(group: Group, profiles: Mapping[int, Profile], symmetric: bool) -> Affine:
    """The encoding with the least squared error, on the reference's values and on those still to come."""
    own, dtype = [profiles[source.id] for source in group.sources], group.encoding.dtype
    if not any(profile.peaks.any() for profile in own):
        return group.encoding  # these samples say nothing of it
    statistics = reduce(Statistics.merge, (profile.statistics for profile in own), Statistics())
    with warnings.catch_warnings(action="ignore", category=QuantkitWarning):
        best = calibrate(statistics, dtype, method="mse", symmetric=symmetric).as_affine()
        ends = abs(np.subtract(code_range(dtype), best.zero_point)) * best.scale
        wanted = np.max(
            [ends, *(_reach(profile, np.float64(best.scale), ends.sum()) for profile in own)], axis=0
        )
        if np.array_equal(wanted, ends):
            return best
        return calibrate(wanted * [-1, 1], dtype, method="minmax", symmetric=symmetric).as_affine()


def _reach(profile: Profile, step: float, span: float) -> np.ndarray:
    """How far below and above zero a range should go, if that is further than any sample went.

    The next sample may be more extreme than all so far. That hardly matters among millions of values, but
    a tensor as small as the logits would often clip. Taking the samples' peaks to have an exponential tail,
    this is where more range costs as much in rounding as it saves in clipping.
    """
    peaks = profile.peaks
    tail = np.mean(np.diff(peaks) * np.arange(peaks.shape[1] - 1, 0, -1), axis=1)
    odds = 12 * tail * span / (profile.statistics.count * step**2)
    return np.where(odds > 1, peaks[:, -1] + tail * np.log(np.maximum(odds, 1)), 0)


def rescaled(encoding: Affine, factor: float) -> Affine:
    return Affine(encoding.dtype, np.multiply(encoding.scale, factor), encoding.zero_point)


class Limits:
    """What a model's operators allow of its ranges."""

    def __init__(self, graph: Graph, groups: Sequence[Group], runtime: str) -> None:
        self._graph, self._runtimes = graph, list(map(find_runtime, {runtime, *_RUNTIMES_OF[graph.format]}))
        self._group_of = {tensor.id: group for group in groups for tensor in group.tensors}
        self._kernels = list(self._kernels_of(graph))
        self._smallest = dict.fromkeys(groups, 0.0)
        for node in graph.nodes:
            if bias_position(node) is not None and (
                group := self._group_of.get(node.input(input_position(node)).id)
            ):
                self._smallest[group] = max(self._smallest[group], _smallest_input_scale(node))

    def draft(self, wanted: Mapping[Group, Affine]) -> Draft:
        """The model with these encodings, widened if a bias would overflow, less any that break a limit."""
        chosen = {group: self._widened(group, encoding) for group, encoding in wanted.items()}
        while True:
            draft = Draft(
                self._graph,
                {
                    each.id: new
                    for group, new in chosen.items()
                    for each in group.tensors
                    if new != group.encoding
                },
            )
            blamed = {
                self._group_of.get(each.id)
                for node in self.broken(draft)
                for each in (*node.inputs, *node.outputs)
                if each
            }
            if not blamed & chosen.keys():
                return draft
            chosen = {group: encoding for group, encoding in chosen.items() if group not in blamed}

    def broken(self, draft: Draft) -> list[Node]:
        """The nodes that some runtime would now refuse, or would give to another kernel."""
        now = zip(self._kernels, self._kernels_of(draft.graph), strict=True)
        return [node for (_, before), (node, after) in now if before is not None and after != before]

    def _widened(self, group: Group, encoding: Affine) -> Affine:
        smallest = min(self._smallest[group], float(np.asarray(group.encoding.scale)))
        return (
            encoding
            if np.asarray(encoding.scale) >= smallest
            else Affine(encoding.dtype, smallest, encoding.zero_point)
        )

    def _kernels_of(self, graph: Graph) -> Iterator[tuple[Node, object]]:
        for runtime in self._runtimes:
            for node, result in prepare_each(graph, runtime):
                yield node, result.cell if isinstance(result, Operation) else None


def _smallest_input_scale(node: Node) -> float:
    """Below this, the layer's bias would not fit its type."""
    x, bias = node.input(input_position(node)).encoding, node.input(bias_position(node) or 0)
    assert x is not None
    codes = real_bias(node) / bias_scales(node)
    if node.attributes.get("activation", "none") in ("relu", "relu6"):
        codes = codes.clip(0)  # a channel that a huge bias holds at zero stays there with a smaller one
    return float(
        abs(codes).max()
        / (code_range(bias.dtype)[1] - BIAS_HEADROOM * (bias.dtype.itemsize > 2))
        * np.asarray(x.scale)
    )
