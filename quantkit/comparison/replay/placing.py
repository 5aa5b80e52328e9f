"""Puts each dump in its place in the model, as the codes of that tensor."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from quantkit.comparison.layer_names import PAIRINGS, Slot, match_names
from quantkit.comparison.replay.dumps import BOARD_DTYPE, Board, Dump
from quantkit.convert import quantize
from quantkit.element_types import code_range
from quantkit.encodings import Affine
from quantkit.errors import FileFormatError, Hint, InvalidValueError, QuantkitError, note, warn
from quantkit.graph import Graph, Tensor
from quantkit.node_trace import TraceNode

_MOST_NAMES_LISTED = 4
_SAMPLE = 4096


class Placed(NamedTuple):
    """A dump of a known tensor."""

    label: str
    tensor: Tensor
    #: Flat, in our order of axes. There may be too many or too few, and codes outside the tensor's type.
    values: np.ndarray
    #: What messages call the tensor.
    title: str

    @property
    def is_whole(self) -> bool:
        return self.values.size == math.prod(self.tensor.shape)

    def as_input(self) -> np.ndarray:
        """The array that the board's next operator read."""
        return self.values.astype(self.tensor.dtype, copy=False).reshape(self.tensor.shape)


class Placement(NamedTuple):
    #: By tensor id.
    dumps: dict[int, Placed]
    #: The end of the sentence "Paired ...".
    how: str


def place_dumps(
    board: Board,
    graph: Graph,
    run: Callable[[], Mapping[int, np.ndarray]],
    *,
    nodes: Sequence[TraceNode],
    pair_by: str | None,
    partial: bool,
) -> Placement:
    """Pair the dumps with tensors. `run` gives the host's tensors by id, to settle doubt about the names."""
    tensors = {
        tensor.id: tensor for tensor in (*graph.inputs, *(t for node in graph.nodes for t in node.outputs))
    }
    has_scalars = any(math.prod(tensor.shape) == 1 for tensor in tensors.values())
    dumps = [each for each in board.dumps if has_scalars or not each.is_scalar]
    failures = dict[int, QuantkitError]()

    @cache
    def read(at: int, dtype: str) -> np.ndarray | None:
        try:
            return dumps[at].read(dtype)
        except FileFormatError as error:
            failures[at] = error
            return None

    def fits(at: int, slot: Slot) -> bool:
        tensor = tensors[slot.tensor]
        values, size = read(at, tensor.dtype.name), math.prod(tensor.shape)
        may_be_cut = partial and not dumps[at].is_scalar
        return values is not None and (values.size == size or (may_be_cut and 0 < values.size < size))

    def resembles(at: int, slot: Slot) -> bool:
        tensor = tensors[slot.tensor]
        values, right = read(at, tensor.dtype.name), run().get(slot.tensor)
        return values is not None and right is not None and _resembles(_as_codes(values, tensor), right)

    names, slots = [dump.name for dump in dumps], _slots(graph)
    matched, by = match_names(
        names, slots, fits, resembles=resembles, nodes=nodes, in_order=board.in_order, pair_by=pair_by
    )
    placed: dict[int, Placed] = {}
    left_out = []
    # Those that fit come first, so that a stray line with a layer's number in it takes nobody's place.
    for at in sorted(range(len(dumps)), key=lambda at: not ((slot := matched[at]) and fits(at, slot))):
        slot = matched[at]
        if dumps[at].is_scalar and not (slot and fits(at, slot)):
            continue
        values = None if slot is None else read(at, tensors[slot.tensor].dtype.name)
        if values is None and at in failures and (slot or len(dumps) == 1):
            if not board.is_log:
                raise failures[at]
            warn(failures[at], f"; so {dumps[at].label} was left out")
        elif slot is None or values is None or (slot.tensor in placed and not fits(at, slot)):
            left_out.append(dumps[at].label)
        else:
            tensor = tensors[slot.tensor]
            _add(placed, Placed(dumps[at].label, tensor, _as_codes(values, tensor), slot.title))
    if not placed:
        raise _nothing_fits(dumps, graph, read)
    if left_out:
        more = f" and {len(left_out) - _MOST_NAMES_LISTED} more" * (len(left_out) > _MOST_NAMES_LISTED)
        warn(f"left out what is no operator's output: {', '.join(left_out[:_MOST_NAMES_LISTED])}{more}")
    return Placement(_with_bytes_as_signed(placed), PAIRINGS[by or "name"])


def _slots(graph: Graph) -> list[Slot]:
    outputs = {tensor.id: at for at, tensor in enumerate(graph.outputs)}
    slots = [
        Slot(each.id, each.name, input=at, output=outputs.get(each.id))
        for at, each in enumerate(graph.inputs)
    ]
    for node in graph.nodes:
        name = node.label or node.operator
        slots += [
            Slot(each.id, each.name, node.index, name, output=outputs.get(each.id)) for each in node.outputs
        ]
    return slots


def _as_codes(values: np.ndarray, tensor: Tensor) -> np.ndarray:
    """Flat, in our order of axes, and quantized if the board dumped real values."""
    if values.size == math.prod(tensor.shape):
        axes = tensor.declared_axes or tuple(range(len(tensor.shape)))
        values = values.reshape([tensor.shape[axis] for axis in axes]).transpose(np.argsort(axes))
    encoding = tensor.encoding
    if tensor.dtype.kind not in "iu":
        return values.astype(tensor.dtype).reshape(-1)
    if values.dtype.kind not in "biu":
        # Values beyond the range, and NaN, must not pass for codes that are within it.
        wide = (
            Affine("int32", 1)
            if encoding is None
            else Affine("int32", encoding.scale, encoding.zero_point, encoding.axis)
        )
        values = quantize(np.nan_to_num(values, nan=np.inf), wide, runtime="tflite")
    low, high = code_range(tensor.dtype)
    is_inside = values.size and low <= values.min() and values.max() <= high
    return values.astype(tensor.dtype if is_inside else np.int64, copy=False).reshape(-1)


def _resembles(codes: np.ndarray, right: np.ndarray) -> bool:
    """Whether the codes are far closer to the right ones than those are to their own mean."""
    codes, right = (
        each.reshape(-1)[: min(codes.size, _SAMPLE)].astype(np.float64) for each in (codes, right)
    )
    return bool(np.square(codes - right).mean() <= right.var() / 16)


def _add(placed: dict[int, Placed], new: Placed) -> None:
    old = placed.setdefault(new.tensor.id, new)
    if not np.array_equal(old.values, new.values):
        raise InvalidValueError(
            f"{old.label} and {new.label} differ, and both are {new.title}; give the dumps of one run, "
            "and cut a log of several runs where the second begins"
        )


def _with_bytes_as_signed(placed: dict[int, Placed]) -> dict[int, Placed]:
    """A board that prints every int8 as an unsigned byte is not wrong. One that does so only once may be."""
    of_int8 = {id: each for id, each in placed.items() if each.tensor.dtype == np.int8 and each.values.size}
    are_bytes = all(each.values.min() >= 0 and each.values.max() < 256 for each in of_int8.values())
    if not (are_bytes and any(each.values.max() > 127 for each in of_int8.values())):
        return placed
    note("the board's int8 codes run from 0 to 255, so they are read as bytes: 128 to 255 are -128 to -1")
    return placed | {id: each._replace(values=each.values.astype(np.int8)) for id, each in of_int8.items()}


def _nothing_fits(
    dumps: list[Dump], graph: Graph, read: Callable[[int, str], np.ndarray | None]
) -> InvalidValueError:
    if not dumps:
        return InvalidValueError("the board's log holds no tensor")
    output = graph.outputs[0]
    values = read(0, output.dtype.name)
    holds = "" if values is None else f" holds {values.size:,} values, and"
    return InvalidValueError(
        f"no dump fits this model: {dumps[0].label}{holds} is not named after a layer of its size; "
        f"the model's output has {math.prod(output.shape):,} values\n"
        "Name each dump by its operator's index, as in L05.bin or 'Layer 5:'. "
        "For dumps that were cut short, give ",
        *(Hint("partial", True), "; for raw real values, ", BOARD_DTYPE._replace(value="float32")),
        *("; for a log whose lines have other numbers too, ", Hint("match"), "."),
    )
