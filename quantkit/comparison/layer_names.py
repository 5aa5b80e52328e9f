"""Which of a model's tensors each dump is of, going by the dump's name and checked against its size.

A name can be read in several ways: `out_5` may be operator 5, the fifth operator or tensor 5. Each way is
tried on all the names together, and the one under which the most dumps fit is taken.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple
from urllib.parse import unquote

from quantkit.errors import Hint, InvalidValueError, check_choice
from quantkit.node_trace import TraceNode, find_node

#: Each way to read the names, and how a report puts it.
PAIRINGS = {
    "name": "by tensor name",
    "trace": "by the node trace",
    "operator": "by operator index",
    "operator-from-1": "by operator number, counted from 1",
    "tensor": "by tensor index",
    "output": "as the model's output",
    "order": "in the order of the operators",
}
_PAIR_BY = Hint("pair_by")
# These apply to names that have been made `_plain`.
_INPUT = re.compile(r"(?:model_|net_|network_)?(?:in|input)s?(?:_tensor|_data)?(?:_?([0-9]{1,4})(?:_.*)?)?")
_OUTPUT = re.compile(
    r"(?:model_|net_|network_|final_)?(?:out|output|result|logit|score|final)s?(?:_tensor|_data)?"
    r"(?:_?([0-9]{1,4})(?:_.*)?)?"
)
# "in 12 ms" is no input, and nor is a heading that goes on to tell of the output.
_NOT_AN_OUTPUT = re.compile(
    r"(?<![a-z])(?:in(?!_[0-9_]+(?:[mu]?s|cycles|ticks)(?![a-z]))|inputs?|weights?|bias|filter)(?![a-z])"
    r"(?!.*(?<![a-z])out(?:puts?)?(?![a-z]))"
)
_OPERATOR_LABEL = re.compile(r"(?<![a-z])(?:layer|l|op|operator|node)_?([0-9]{1,9})(?![0-9])")
_TENSOR_LABEL = re.compile(r"(?<![a-z])(?:tensor|t)(?:_?i(?:d|dx|ndex))?_?([0-9]{1,9})(?![0-9])")
# Digits that are no index: those of a type, a shape, a size or an operator's name.
_NOT_AN_INDEX = re.compile(
    r"(?<![a-z])(?:u?int|float|fp|[iuf])(?:8|16|32)(?![0-9])|[0-9]+(?:x[0-9]+)+|(?<![0-9])[123]d(?![a-z])"
    r"|(?<![a-z])(?:size|len|length|bytes|count)_?[0-9]+|relu6"
)
# A name that was cut to fit a file system must keep this much; one that ends in a hash, more.
_SHORTEST_CUT_NAME, _SHORTEST_HASHED_NAME = 8, 40


class Slot(NamedTuple):
    """A tensor of a model that a board could dump."""

    #: Its index in the model.
    tensor: int
    name: str
    #: The index and the name of the operator that writes it.
    operator: int | None = None
    operator_name: str = ""
    #: Its place among the model's inputs, and among its outputs.
    input: int | None = None
    output: int | None = None

    @property
    def title(self) -> str:
        """What messages call it, as its own name can run to hundreds of characters."""
        if self.operator is None:
            return f"tensor {self.tensor} ({self.name!r})"
        return f"the output of operator {self.operator} ({self.operator_name})"


class Matching(NamedTuple):
    #: For each name, its tensor, or None. A dump's size may still be wrong for its tensor.
    slots: list[Slot | None]
    #: A key of `PAIRINGS`, or None if no dump fits under any.
    by: str | None


class _Reading(NamedTuple):
    by: str
    #: Of two readings that fit equally well, the one of lower rank is the convention.
    rank: int
    #: For each name, the tensors that it could mean.
    candidates: list[list[Slot]]


def match_names(
    names: Sequence[str],
    slots: Sequence[Slot],
    fits: Callable[[int, Slot], bool],
    *,
    resembles: Callable[[int, Slot], bool] | None = None,
    nodes: Sequence[TraceNode] = (),
    in_order: bool = False,
    pair_by: str | None = None,
) -> Matching:
    """The tensor of each name, or an error if two readings fit equally well and disagree.

    Args:
        names: File names without their extensions, or a log's headings.
        slots: The model's tensors.
        fits: Whether the dump with this index has the size of that tensor.
        resembles: Whether it also has about the right values, which settles a tie.
        nodes: A node trace, for names with `uid_<n>` in them.
        in_order: Whether the names are in the order in which the board wrote them, as in a log.
        pair_by: The one key of `PAIRINGS` to try.
    """
    if pair_by is not None:
        check_choice("way of pairing", pair_by, PAIRINGS)
    plain = list(map(_plain, names))
    readings = [_narrowed(each, fits) for each in _readings(plain, slots, nodes, in_order or bool(pair_by))]

    def fitting(reading: _Reading) -> dict[Slot, int]:
        return {each[0]: at for at, each in enumerate(reading.candidates) if each and fits(at, each[0])}

    def mentions_operator(at: int, slot: Slot) -> bool:
        return bool(slot.operator_name) and _plain(slot.operator_name) in plain[at]

    best = [each for each in readings if fitting(each) and pair_by in (None, each.by)]
    for test in (fits, mentions_operator, resembles):
        if test is not None and len({repr(each.candidates) for each in best}) > 1:
            scores = [sum(test(at, slot) for slot, at in fitting(each).items()) for each in best]
            best = [each for each, score in zip(best, scores, strict=True) if score == max(scores)]
    best = [each for each in best if each.rank == min(other.rank for other in best)]
    for rival in best[1:]:
        _refuse_if_they_disagree(names, best[0], rival, fits)

    # Beside numbered layers there may be the model's input, its output, or a tensor under its own name.
    spares = [each for each in readings if each.by in ("name", "trace", "output")]
    spares.append(_Reading("name", 0, [_by_place(name, _INPUT, slots, "input") for name in plain]))
    matched: list[Slot | None] = []
    for at, name in enumerate(names):
        own = best[0].candidates[at] if best else []
        options = [own, *(each.candidates[at] for each in spares)]
        found = next((option for option in options if option and fits(at, option[0])), own)
        if len(found) > 1:
            raise InvalidValueError(
                f"{name!r} could be {found[0].title} or {found[1].title}; "
                "name the dumps by operator index, as in L05.bin"
            )
        matched.append(found[0] if found else None)
    return Matching(matched, best[0].by if best else "name" if any(matched) else None)


def index_in(name: str) -> int | None:
    """The number in a name that is most like a layer's index."""
    plain = _plain(name)
    labelled, numbers = _OPERATOR_LABEL.search(plain), _numbers(plain)
    if _NOT_AN_OUTPUT.search(plain) or not (labelled or numbers):
        return None
    return int(labelled[1]) if labelled else numbers[0]


def names_a_layer(text: str) -> bool:
    """Whether a line of a log has an index with a label, as "Layer 5" and "tensor[22]" do."""
    return any(label.search(_plain(text)) for label in (_OPERATOR_LABEL, _TENSOR_LABEL))


def layer_label(text: str) -> str:
    """That label and index alone."""
    found = _OPERATOR_LABEL.search(_plain(text)) or _TENSOR_LABEL.search(_plain(text))
    return found[0].replace("_", " ") if found else ""


def names_an_operand(text: str) -> bool:
    """Whether a name tells of what an operator reads, as "input" and "L05_weights" do."""
    return bool(_NOT_AN_OUTPUT.search(_plain(text)))


def uid_in(name: str) -> int | None:
    """The OpenVX operation that a Vivante board's name for a dump tells of."""
    found = re.search(r"(?:^|[_/])uid_([0-9]{1,10})(?![0-9])", name)
    return int(found[1]) if found else None


def _plain(name: str) -> str:
    """A name as it survives in a file's: in lower case, with one underscore for any other characters."""
    return re.sub(r"[\W_]+", "_", unquote(name).casefold()).strip("_")


def _numbers(plain: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"[0-9]{1,9}", _NOT_AN_INDEX.sub("_", plain))]


def _readings(
    names: list[str], slots: Sequence[Slot], nodes: Sequence[TraceNode], in_order: bool
) -> Iterator[_Reading]:
    spellings = [(slot, _plain(slot.name), set(map(_plain, slot.name.split(";")))) for slot in slots]
    named = [_by_name(name, spellings) for name in names]
    yield _Reading("name", 0, named)
    by_tensor = {slot.tensor: [slot] for slot in slots}
    by_operator: dict[int, list[Slot]] = {}
    for slot in slots:
        if slot.operator is not None:
            by_operator.setdefault(slot.operator, []).append(slot)
    if nodes:
        yield _Reading("trace", 0, [by_tensor.get(_traced_tensor(name, nodes), []) for name in names])
    outputs = [slot for slot in slots if slot.output is not None]
    placed = [_by_place(name, _OUTPUT, slots, "output") for name in names]
    yield _Reading("output", 2, [outputs] if len(names) == 1 and not placed[0] else placed)

    # A tensor's name and a uid have numbers too, and those are no index.
    numbered = [
        "" if _NOT_AN_OUTPUT.search(name) or uid_in(name) is not None or is_own_name else name
        for name in names
        for is_own_name in [not name.isdigit() and any(name == whole for _, whole, _ in spellings)]
    ]
    # An ONNX model's indices have gaps where nodes were fused, and a board counts only what it runs.
    in_turn = dict(enumerate(by_operator.values()))
    countings = [("operator", by_operator, 0, 0), ("operator-from-1", by_operator, 1, 2)]
    if list(by_operator) != list(in_turn):
        countings += [("order", in_turn, 0, 3), ("order", in_turn, 1, 4)]
    for rank, operators, tensors in _indices(numbered):
        for by, outputs_of, first, rarity in countings:
            found = [[] if index is None else outputs_of.get(index - first, []) for index in operators]
            yield _Reading(by, rank + rarity, list(map(_one_output, found, numbered)))
        yield _Reading(
            "tensor", rank, [[] if index is None else by_tensor.get(index, []) for index in tensors]
        )

    layers = [at for at, name in enumerate(names) if not _INPUT.fullmatch(name)]
    written = [slot for slot in slots if slot.operator is not None]
    for by, tensors_in_order in (
        ("order", written),
        ("output", sorted(outputs, key=lambda slot: slot.output or 0)),
    ):
        if in_order and len(layers) == len(tensors_in_order):
            places = dict(zip(layers, tensors_in_order, strict=True))
            yield _Reading(by, 7, [[places[at]] if at in places else [] for at in range(len(names))])


def _indices(names: list[str]) -> Iterator[tuple[int, list[int | None], list[int | None]]]:
    """For each way to pick a number out of a name: its rank, and the numbers as operators and as tensors."""
    operators, tensors = (
        [int(found[1]) if (found := label.search(name)) else None for name in names]
        for label in (_OPERATOR_LABEL, _TENSOR_LABEL)
    )
    yield 0, operators, tensors
    numbers = list(map(_numbers, names))
    for rank, place in (1, 0), (2, -1):
        picked = [each[place] if each else None for each in numbers]
        yield (
            rank,
            [number if label is None else None for number, label in zip(picked, tensors, strict=True)],
            [number if label is None else None for number, label in zip(picked, operators, strict=True)],
        )


def _one_output(outputs: list[Slot], name: str) -> list[Slot]:
    """Of an operator's several outputs, the one that a second number names, as in `007_SPLIT_1`."""
    if len(outputs) < 2:
        return outputs
    numbers = _numbers(name)
    position = numbers[-1] if len(numbers) > 1 else 0
    return outputs[position : position + 1]


def _by_name(name: str, spellings: list[tuple[Slot, str, set[str]]]) -> list[Slot]:
    """Tensors of that name; else with it as one of their `;` parts; else cut short to it, or within it."""
    exact = [slot for slot, whole, _ in spellings if whole == name]
    if not name or (exact := exact or [slot for slot, _, parts in spellings if name in parts]):
        return exact if name else []
    lengths = {}
    for slot, whole, _ in spellings:
        start = sum(takewhile(bool, map(str.__eq__, name, whole)))  # the length of their common start
        is_cut = len(name) >= _SHORTEST_CUT_NAME and (start == len(name) or whole.endswith(name))
        if len(whole) > 2 and not whole.isdigit() and f"_{whole}_" in f"_{name}_":
            lengths[slot] = len(whole)
        elif is_cut or start >= _SHORTEST_HASHED_NAME:
            lengths[slot] = len(name) if is_cut else start
    return [slot for slot, length in lengths.items() if length == max(lengths.values())]


def _by_place(name: str, pattern: re.Pattern[str], slots: Sequence[Slot], side: str) -> list[Slot]:
    found = pattern.fullmatch(name)
    places = [slot for slot in slots if getattr(slot, side) is not None] if found else []
    return [slot for slot in places if found and found[1] in (None, str(getattr(slot, side)))]


def _traced_tensor(name: str, nodes: Sequence[TraceNode]) -> int:
    """The tensor that the name's operation writes, or -1. A node's earlier operations write their own."""
    uid = uid_in(name)
    node = None if uid is None else find_node(nodes, uid)
    return node.outputs[0] if node and node.outputs and uid == max(node.op_uids) else -1


def _narrowed(reading: _Reading, fits: Callable[[int, Slot], bool]) -> _Reading:
    """Where a name could mean several tensors, only those of the right size."""
    candidates = [
        [slot for slot in each if fits(at, slot)] if len(each) > 1 else each
        for at, each in enumerate(reading.candidates)
    ]
    return reading._replace(candidates=candidates)


def _refuse_if_they_disagree(
    names: Sequence[str], one: _Reading, other: _Reading, fits: Callable[[int, Slot], bool]
) -> None:
    for at, pair in enumerate(zip(one.candidates, other.candidates, strict=True)):
        if all(pair) and pair[0][0] != pair[1][0] and all(fits(at, each[0]) for each in pair):
            meanings = [each[0].title for each in pair]
            raise InvalidValueError(
                f"{names[at]!r} could be {meanings[0]}, {PAIRINGS[one.by]}, or {meanings[1]}, "
                f"{PAIRINGS[other.by]}; give ",
                *(_PAIR_BY._replace(value=one.by), " or ", _PAIR_BY._replace(value=other.by)),
            )
