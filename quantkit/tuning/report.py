"""The result of `tune`, as fields, text, HTML and JSON."""

from __future__ import annotations

from dataclasses import dataclass, replace
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

from quantkit.calibration.calibrate import calibrate
from quantkit.calibration.statistics import Statistics
from quantkit.encodings import Affine
from quantkit.errors import InvalidValueError
from quantkit.files.formats import format_of
from quantkit.files.output import atomic_output
from quantkit.tuning.groups import Group
from quantkit.tuning.harm import TensorHarm
from quantkit.tuning.logits import Score
from quantkit.tuning.ranges import is_symmetric
from quantkit.tuning.tuner import Candidate, Step, Tuner

if TYPE_CHECKING:
    from quantkit.files.names import FilePath

COLUMNS = ("Operator", "SQNR dB", "Clipped", "Unused codes", "Dead", "Wiped out", "Tensor")
ROWS_SHOWN = 10
_LONGEST_NAME = 48


@dataclass(frozen=True, eq=False, repr=False)
class Tuning:
    """What `tune` found. Scores measure agreement with the reference on the samples set aside, not accuracy.

    Attributes:
        ranking: A `TensorHarm` for each of the original model's tensors, the most harmful first.
        before, after: The original's and the tuned model's `sqnr_db` at the logits, and `top1_agreement`.
        steps: What was tried: each has a `name`, the `sqnr_db` that it gave, and whether it was `kept`.
        changed: Whether the tuned model differs from the original.
        model: The tuned model's bytes.
    """

    ranking: tuple[TensorHarm, ...]
    steps: tuple[Step, ...]
    #: The float model's name, or None for the model's own weights.
    reference: str | None
    _tuner: Tuner
    _chosen: Candidate

    @property
    def before(self) -> Score:
        return self._tuner.original.errors.score

    @property
    def after(self) -> Score:
        return self._chosen.errors.score

    @property
    def changed(self) -> bool:
        return self._chosen is not self._tuner.original

    @property
    def model(self) -> bytes:
        return self._chosen.model

    def save(self, path: FilePath) -> None:
        """Write the tuned model to `path`, in the original's format. If nothing helped, it is a copy."""
        check_destination(path, self._tuner.interpreter.file.format)
        with atomic_output(path) as stream:
            stream.write(self.model)

    def encoding(self, name: str) -> Affine:
        """The parameters that the tuned model has for the tensor with this `name` in the ranking."""
        group = self._group(name)
        return self._chosen.draft.encodings.get(group.tensors[0].id, group.encoding)

    def statistics(self, name: str) -> Statistics:
        """The values that the reference gives that tensor, for `calibrate` or `plots.distribution`."""
        statistics = Statistics()
        for source in self._group(name).sources:
            statistics.merge(self._tuner.profiles[source.id].statistics)
        return statistics

    def with_range(self, name: str, low: float, high: float) -> Tuning:
        """A report on the tuned model with that tensor's range moved to run from `low` to `high`.

        The range is widened to hold zero, and to be symmetric if the model's ranges are.
        """
        group, tuner = self._group(name), self._tuner
        if group.fixed:
            raise InvalidValueError(f"the range of {name!r} must stay, since {group.fixed}")
        if not -np.inf < low < high < np.inf:
            raise InvalidValueError(f"a range needs finite ends in rising order, not {low} and {high}")
        dtype = group.encoding.dtype
        encoding = calibrate([low, high], dtype, method="minmax", symmetric=is_symmetric(tuner.groups, dtype))
        moved = dict.fromkeys((tensor.id for tensor in group.tensors), encoding.as_affine())
        draft = replace(self._chosen.draft, encodings={**self._chosen.draft.encodings, **moved})
        if broken := tuner.limits.broken(draft):
            raise InvalidValueError(f"that range is beyond what {broken[0]} allows")
        chosen = tuner.tried(draft)
        step = Step(f"{name} from {low:g} to {high:g}", chosen.errors.score.sqnr_db, True)
        return replace(self, steps=(*self.steps, step), _chosen=chosen)

    def _group(self, name: str) -> Group:
        found = [each for each in self._tuner.groups if any(tensor.name == name for tensor in each.tensors)]
        if len(found) != 1:
            raise InvalidValueError(f"{len(found)} of the ranked tensors are named {name!r}")
        return found[0]

    def as_json(self) -> dict[str, Any]:
        """What `quantkit tune --json` prints."""
        tuner = self._tuner
        return {
            "runtime": tuner.interpreter.runtime,
            "reference": self.reference,
            "samples": {"fitted": len(tuner.fitted), "set_aside": len(tuner.set_aside)},
            "before": self.before._asdict(),
            "after": self.after._asdict(),
            "changed": self.changed,
            "steps": [step._asdict() for step in self.steps],
            "ranking": [
                {key: value for key, value in row._asdict().items() if key != "encoding"}
                | {"scale": row.encoding.scale, "zero_point": row.encoding.zero_point}
                for row in self.ranking
            ],
        }

    def rows(self, count: int = ROWS_SHOWN) -> list[tuple[str, ...]]:
        """The first `count` of the ranking as text, under `COLUMNS`."""
        return [
            (
                "input"
                if row.operator is None
                else f"{'' if row.operator_index is None else row.operator_index} {row.operator}".strip(),
                f"{row.sqnr_db:.1f}",
                f"{row.clipped:.2%}",
                f"{row.unused_codes:.0%}",
                str(row.dead_channels),
                str(row.wiped_out_channels),
                _shortened(row.name) + f" (kept: {row.fixed})" * bool(row.fixed),
            )
            for row in self.ranking[:count]
        ]

    def verdict(self) -> list[str]:
        """The scores, the steps, and what they do and do not mean."""
        tuner = self._tuner
        lines = [
            f"Against {self.reference or 'its own weights in float'}, under {tuner.interpreter.runtime}, "
            f"on {len(tuner.set_aside)} samples set aside ({len(tuner.fitted)} were fitted to):",
            f"  before  {_described(self.before)}",
            *(
                f"  {'kept' if step.kept else 'dropped':<8}{step.name}: {step.sqnr_db:.1f} dB"
                for step in self.steps
            ),
        ]
        if self.changed:
            lines.append(f"  after   {_described(self.after)}")
        elif self.steps:
            lines.append("Nothing clearly helped, so the parameters stay as they are.")
        return [*lines, "This measures agreement with the reference on these samples, and not accuracy."]

    def __str__(self) -> str:
        rows = [COLUMNS, *self.rows()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([*table, "", *self.verdict()])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        rows = [("th", COLUMNS), *(("td", row) for row in self.rows())]
        body = "".join(
            f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in row)}</tr>" for tag, row in rows
        )
        verdict = escape("\n".join(self.verdict()))
        return f"<table>{body}</table><pre>{verdict}</pre>"


def check_destination(path: FilePath, format: str) -> None:
    """Refuse a name that promises another kind of file."""
    other = {"tflite": ".onnx", "onnx": ".tflite"}[format]
    if str(path).lower().endswith(other) or format_of(path) not in (None, format_of(".bin")):
        raise InvalidValueError(f"{path}: the tuned model is a .{format} file, so name it that")


def _shortened(name: str) -> str:
    """Converters join the names of all that they fuse."""
    return name if len(name) <= _LONGEST_NAME else f"...{name[3 - _LONGEST_NAME :]}"


def _described(score: Score) -> str:
    agreement = "" if score.top1_agreement is None else f", top-1 agreement {score.top1_agreement:.0%}"
    return f"SQNR {score.sqnr_db:.1f} dB at the logits{agreement}"
