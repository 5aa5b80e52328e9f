"""The result of `replay`, as fields, text and JSON."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from html import escape
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from quantkit.calibration.lost_channels import list_indices
from quantkit.comparison.replay.faults.subject import list_runtimes
from quantkit.comparison.tables import table_lines

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from quantkit.comparison.diagnosis import Cause
    from quantkit.comparison.report import Comparison
    from quantkit.errors import QuantkitWarning

_WIDTH = 110
_MOST_DESCRIBED = 3  # wrong layers; the table has the rest
_MOST_RIGHT_ROWS = 16  # with more, right layers in a row share one line


@dataclass(frozen=True)
class ReplayedLayer:
    """One dump, against what its operator gives from the board's own inputs to it."""

    #: The operator's index and name. The index is None for the model's input.
    index: int | None
    operator: str
    tensor: str
    #: The file, or the log's heading.
    dump: str
    #: How many elements were compared. 0 if its inputs are not known.
    count: int
    #: The whole comparison, if they differ.
    comparison: Comparison | None = field(default=None, repr=False)
    #: Best first. Each reproduces every code of the dump.
    causes: tuple[Cause, ...] = ()
    #: The index and name of each operator that may be at fault. There are several if layers were not dumped.
    in_doubt: tuple[tuple[int | None, str], ...] = ()
    #: Whether the first cause is a fault inside the operator, and not just a description of its output.
    is_inside: bool = False
    #: Where no cause was found, what the errors have in common.
    clues: tuple[str, ...] = ()
    #: Whether later layers show that the board held the right tensor, so that only the dump is wrong.
    only_the_dump: bool = False

    @property
    def passed(self) -> bool:
        return self.comparison is None or self.comparison.passed

    @property
    def differing(self) -> int:
        return 0 if self.comparison is None else self.comparison.differing

    @property
    def worst(self) -> float:
        """The largest difference: in codes, or in real values for a float tensor."""
        report = self.comparison
        return 0 if report is None else report.max_code_error or report.max_error or 0

    @property
    def blamed(self) -> int | None:
        """The index of the operator at fault if that is known, and otherwise of this one."""
        return self.in_doubt[0][0] if len(self.in_doubt) == 1 else self.index

    def to_dict(self) -> dict[str, Any]:
        names = "index", "operator", "tensor", "dump", "passed", "count", "differing", "only_the_dump"
        report = self.comparison
        return {
            **{name: getattr(self, name) for name in names},
            "max_code_error": 0 if report is None else report.max_code_error,
            "in_doubt": [index for index, _ in self.in_doubt],
            "causes": [asdict(cause) for cause in self.causes],
            "clues": list(self.clues),
            "verdict": report and report.verdict._asdict(),
            "where": [region._asdict() for region in report.where] if report else [],
        }


@dataclass(frozen=True, repr=False)
class Replay:
    """Whether a board computed a model rightly and, if not, where it went wrong and why.

    Printed, it is the text of `quantkit replay`.

    >>> x = np.zeros((1, 8, 8, 3), np.int8)
    >>> report = qk.replay("model.tflite", qk.Interpreter("model.tflite").trace(x, raw=True), x)
    >>> report.passed, report.first_bad, len(report.layers), report.runtimes[0]
    (True, None, 5, 'tflite')
    """

    #: The runtimes that reproduce every dump exactly, of those that were `tried`.
    runtimes: list[str]
    tried: list[str]
    #: The runtime that `layers` are compared with: the one that reproduces the most of them.
    runtime: str
    layers: list[ReplayedLayer]
    #: The model's inputs, if the board dumped them, against those that were given.
    inputs: list[ReplayedLayer]
    #: How many operators the model has, and how the dumps were paired with them.
    operators: int
    paired: str
    #: If the board is right and LiteRT on a PC gives other codes, how they differ.
    pc_difference: str | None
    #: Sentences on the input, and on where quantkit's own arithmetic for `runtime` is not known to be exact.
    remarks: list[str]
    warnings: list[QuantkitWarning]
    strict: bool = False

    @property
    def wrong(self) -> list[ReplayedLayer]:
        """The layers that differ by more than the tolerance, in the order of the network."""
        return [layer for layer in self.layers if not layer.passed]

    @property
    def passed(self) -> bool:
        """Whether every dump is right. If `strict`, there must be no warning either."""
        agrees = all(layer.passed for layer in (*self.inputs, *self.layers))
        return agrees and not (self.strict and self.warnings)

    @property
    def first_bad(self) -> int | None:
        """The index of the first wrong operator. If several are `in_doubt`, it is the last of those."""
        return next((layer.blamed for layer in self.wrong), None)

    @property
    def in_doubt(self) -> list[int | None]:
        """The indices of the operators that may have made the first wrong dump wrong."""
        return [index for layer in self.wrong[:1] for index, _ in layer.in_doubt]

    @property
    def causes(self) -> tuple[Cause, ...]:
        """The causes for `first_bad`, best first. Each reproduces its dump; none is a mere guess."""
        return next((layer.causes for layer in self.wrong), ())

    def to_dict(self) -> dict[str, Any]:
        """The report as plain data, with the keys of `quantkit replay --json`."""
        return {
            **{name: getattr(self, name) for name in ("passed", "runtimes", "first_bad")},
            "causes": [asdict(cause) for cause in self.causes],
            **{name: getattr(self, name) for name in ("in_doubt", "runtime", "tried", "paired")},
            **{name: getattr(self, name) for name in ("pc_difference", "remarks")},
            "layers": [layer.to_dict() for layer in self.layers],
            "inputs": [layer.to_dict() for layer in self.inputs],
            "warnings": [warning.for_command() for warning in self.warnings],
        }

    def plot(self) -> Figure:
        """A figure of the error by layer, with a map of the first wrong one. Needs matplotlib."""
        from quantkit.comparison.replay.plot import draw

        return draw(self)

    def text(self) -> list[str]:
        """The lines that the command prints, which are without the warnings."""
        wrong = [layer for layer in (*self.inputs, *self.layers) if not layer.passed]
        lines = [] if wrong else self._right()
        for layer in wrong[:_MOST_DESCRIBED]:
            lines += [""] * bool(lines) + _described(layer)
        if more := wrong[_MOST_DESCRIBED:]:
            lines += [
                "",
                f"{len(more)} more {'layers are' if more[1:] else 'layer is'} wrong; see the table.",
            ]
        lines += [line for remark in self.remarks for line in _wrapped(remark)]
        dumps = f"{len(self.layers)} dump{'s' * (len(self.layers) != 1)}"
        method = f"Each layer was computed from the board's own inputs to it, under {self.runtime}"
        return [*lines, "", *self._table(), "", f"Paired {dumps} {self.paired}. {method}."]

    def __repr__(self) -> str:
        return "\n".join(self.text() + [f"warning: {warning}" for warning in self.warnings])

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"

    def _right(self) -> list[str]:
        compared = sorted({layer.index or 0 for layer in self.layers if layer.count})
        if len(compared) == self.operators:
            where = f"on all {self.operators} layers" if self.operators > 1 else "on the model's one layer"
        elif len(compared) == 1:
            where = f"at operator {compared[0]}, the one layer compared"
        else:
            where = f"on the {len(compared)} layers that were compared, of {self.operators}"
        if not self.runtimes:
            return [f"The board is within the tolerance of {self.runtime} {where}."]
        sentence, facts = f"The board is right: it equals {self.runtime} {where}", []
        is_doubtful = self.warnings and len(compared) < self.operators
        if is_doubtful:
            sentence = f"No fault was found, but see the warnings: the board equals {self.runtime} {where}"
        if others := self.runtimes[1:]:
            facts.append(("also", f"{list_runtimes(others)} give{'s' * (not others[1:])} the same codes"))
        if self.pc_difference:
            sentence += ", and your PC differs because it runs XNNPACK" * (not is_doubtful)
            facts.append(("PC", self.pc_difference))
        return _with_facts(f"{sentence}.", facts)

    def _table(self) -> list[str]:
        rows, is_long = (
            [["layer", "operator", "differing", "worst", "cause"]],
            len(self.layers) > _MOST_RIGHT_ROWS,
        )
        for is_right, run in groupby(
            self.layers, lambda layer: bool(layer.count) and layer.comparison is None
        ):
            layers = list(run)
            if is_right and is_long and len(layers) > 2:
                total = sum(layer.count for layer in layers)
                rows.append(
                    [
                        f"{layers[0].index} to {layers[-1].index}",
                        f"({len(layers)} layers)",
                        f"0 of {total:,}",
                        "",
                        "",
                    ]
                )
            else:
                rows += map(_cells, layers)
        return table_lines(rows, "><>>")


def _cells(layer: ReplayedLayer) -> list[str]:
    if not layer.count:
        return [str(layer.index), layer.operator, "", "", "not compared: its inputs are not known"]
    cause = layer.causes[0].kind if layer.causes else "" if layer.passed else "not found"
    cause += (
        f" in operator {layer.blamed}" * (layer.blamed != layer.index)
        + " (only the dump)" * layer.only_the_dump
    )
    worst = f"{layer.worst:.6g}" if layer.differing else ""
    return [str(layer.index), layer.operator, f"{layer.differing:,} of {layer.count:,}", worst, cause]


def _described(layer: ReplayedLayer) -> list[str]:
    """What is wrong with a layer: a sentence, and then the facts."""
    report = layer.comparison
    assert report is not None
    index, name = layer.in_doubt[0] if len(layer.in_doubt) == 1 else (layer.index, layer.operator)
    who = f"The board's {layer.operator}" if index is None else f"Operator {index} ({name})"
    unit = "values" if report.max_code_error is None else "codes"
    everything = f"all {layer.count:,} {unit}" + f" of operator {layer.index}" * (index != layer.index)
    size = f"{layer.differing:,} of {layer.count:,} {unit} differ, by up to {layer.worst:.6g}"
    facts = []
    if layer.causes and layer.causes[0].kind == "unwritten":
        sentence = f"{who} {layer.causes[0].detail}; every other code is right."
    elif layer.is_inside:
        sentence = f"{who} {layer.causes[0].detail}; with that fault we reproduce {everything}."
    elif layer.causes:
        sentence = f"{who} is wrong: {layer.causes[0].detail}; with that fault we reproduce {everything}."
    elif len(layer.in_doubt) > 1:
        indices = np.array([index for index, _ in layer.in_doubt if index is not None])
        sentence = f"The board goes wrong somewhere in operators {list_indices(indices)}."
        middle = indices[(indices.size - 1) // 2]
        facts.append(("next", f"dump the layers of that stretch; operator {middle} alone would halve it"))
    else:
        sentence = f"{who} is wrong, and no known fault reproduces it."
    facts += [("fix", cause.fix) for cause in layer.causes[:1]]
    facts += [("or", f"{cause.kind}: {cause.detail}") for cause in layer.causes[1:]]
    facts += [
        ("errors", f"{size}, in {layer.dump}"),
        *(("where", f"only in {each.detail}") for each in report.where),
    ]
    if not layer.causes and report.verdict.kind in ("constant", "rounding-noise", "nan", "float-noise"):
        facts.append(("verdict", report.verdict.detail))
    facts += [("clue", clue) for clue in layer.clues]
    for near in report.causes[:1] if not layer.causes else ():
        facts.append(
            ("nearly", f"{near.kind}: {near.detail}; but that leaves {near.remaining:,} differences")
        )
    if layer.only_the_dump:
        facts.append(
            ("note", "the next layer was computed from the right tensor, so only this dump is wrong")
        )
    return _with_facts(sentence, facts)


def _with_facts(sentence: str, facts: Sequence[tuple[str, str]]) -> list[str]:
    """The sentence is one line however long it is, so that it can be searched for and quoted."""
    return [sentence, *(line for name, text in facts for line in _wrapped(text, f"  {name:<9}"))]


def _wrapped(text: str, start: str = "") -> list[str]:
    indents = {"initial_indent": start, "subsequent_indent": " " * len(start)}
    return textwrap.wrap(text, _WIDTH, break_long_words=False, break_on_hyphens=False, **indents)  # type: ignore[arg-type]
