"""The result of `compare`, as fields, text, HTML and JSON."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, field
from functools import cached_property
from html import escape
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from quantkit.comparison.regions import Region, find_regions, live_elements
from quantkit.comparison.verdict import Verdict, find_warnings, give_verdict

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from quantkit.comparison.diagnosis import Cause
    from quantkit.comparison.differences import Bin
    from quantkit.comparison.pair import Pair
    from quantkit.errors import QuantkitWarning

_TEXT_BAR = 30  # characters
_HTML_BAR = 200  # pixels
_LEFT = 'style="text-align:left"'


class Element(NamedTuple):
    """One element: its flat index, its coordinates, and each side's code or value."""

    flat_index: int
    coordinates: tuple[int, ...]
    expected: float
    actual: float

    def __str__(self) -> str:
        place = f" {self.coordinates}" if len(self.coordinates) > 1 else ""
        return f"index {self.flat_index}{place}: expected {self.expected:.9g}, actual {self.actual:.9g}"


class Summary(NamedTuple):
    """What one side is like by itself."""

    shape: tuple[int, ...]
    holds: Literal["codes", "values"]
    #: Codes at an end of their type's range, unless that end is the zero point.
    at_limit: int
    #: Real values beyond the encoding's range.
    clipped: int
    nan: int
    #: The flat indices of the largest values, largest first.
    top: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """How actual differs from expected. Differences are actual - expected, in codes if there are codes.

    A NaN or infinity on one side only counts as differing and as beyond any tolerance, and is left out
    of the sizes, the histogram, SQNR and cosine.

    Read `verdict` first, then `causes` and `where`. Printed, a report is the text of `quantkit diff`.

    >>> host = np.arange(144, dtype=np.uint8).reshape(1, 6, 6, 4)
    >>> board = host.copy()
    >>> board[..., 2] = 0
    >>> report = qk.compare(host, board)
    >>> report.differing, report.worst.coordinates
    (36, (0, 5, 5, 2))
    >>> report.verdict.kind, report.where[0].detail
    ('confined', 'channel 2 of 4 (axis 3)')
    """

    count: int
    differing: int
    beyond_tolerance: int
    tolerance: float
    #: None when real values are compared without an encoding.
    max_code_error: int | None
    #: In real units; None when codes are compared without an encoding.
    max_error: float | None
    first: Element | None
    worst: Element | None
    bias: float
    rmse: float
    sqnr_db: float
    cosine: float
    histogram: tuple[Bin, ...]
    expected: Summary
    actual: Summary
    #: Best first, and empty when nothing explains the difference.
    causes: tuple[Cause, ...]
    #: Whether a warning keeps the comparison from passing.
    strict: bool = False
    _pair: Pair = field(kw_only=True)
    _file_warnings: tuple[QuantkitWarning, ...] = field(default=(), kw_only=True)

    @property
    def passed(self) -> bool:
        """Whether the lengths agree, no difference exceeds the tolerance, and not everything is NaN."""
        all_nan = 1 < self.count == self.expected.nan == self.actual.nan
        agrees = self.beyond_tolerance == 0 and self._pair.lengths_agree and not all_nan
        return agrees and not (self.strict and self.warnings)

    @cached_property
    def verdict(self) -> Verdict:
        """What kind of difference this is: noise, a constant output, a known fault and so on."""
        with np.errstate(all="ignore"):
            return give_verdict(self, self._pair)

    @cached_property
    def where(self) -> tuple[Region, ...]:
        """The channels, rows or border that the errors keep to. Empty if they are spread out."""
        pair = self._pair
        if not (self.differing and pair.lengths_agree):
            return ()
        shape = pair.shape if math.prod(pair.shape) == pair.count else (pair.count,)
        expected, actual = (side.compared[: pair.count].reshape(shape) for side in pair.sides)
        live, wrong = live_elements(expected, actual), expected != actual
        if regions := find_regions(wrong, live, pair.channels_last):
            return regions
        # Noise may lie everywhere, and still the large errors keep to one part.
        worst = abs(self.worst.actual - self.worst.expected) if self.worst else 0
        noise = max(self.tolerance, 1 if pair.in_codes else worst / 32)
        with np.errstate(all="ignore"):
            wrong &= ~(np.abs(np.subtract(actual, expected, dtype=np.float64)) <= noise)
        beyond = f", for errors above {self._amount(noise)}"
        return tuple(
            each._replace(detail=each.detail + beyond)
            for each in find_regions(wrong, live, pair.channels_last)
        )

    @cached_property
    def warnings(self) -> tuple[QuantkitWarning, ...]:
        """Why an agreement may mean little, as when the scale wipes out whole channels."""
        return (*self._file_warnings, *find_warnings(self, self._pair))

    @property
    def assumed_zero_point(self) -> int | None:
        """0 if SQNR and cosine are of codes with no encoding. Another zero point would change both."""
        return 0 if self.max_error is None else None

    @property
    def first_index(self) -> int | None:
        """The flat index of the first element that differs."""
        return None if self.first is None else self.first.flat_index

    @property
    def top_k_shared(self) -> int:
        """How many of expected's largest values are also among actual's."""
        return len(set(self.expected.top) & set(self.actual.top))

    def to_dict(self) -> dict[str, Any]:
        """The report as plain data, with the keys of `quantkit diff --json`."""
        names = "passed count differing beyond_tolerance tolerance max_code_error max_error first_index"
        return {
            **{name: getattr(self, name) for name in names.split()},
            "first": self.first and self.first._asdict(),
            "worst": self.worst and self.worst._asdict(),
            **{name: getattr(self, name) for name in ("bias", "rmse", "sqnr_db", "cosine", "top_k_shared")},
            "histogram": [bin._asdict() for bin in self.histogram],
            "expected": self.expected._asdict(),
            "actual": self.actual._asdict(),
            "assumed_zero_point": self.assumed_zero_point,
            "verdict": self.verdict._asdict(),
            "where": [region._asdict() for region in self.where],
            "causes": [asdict(cause) for cause in self.causes],
            "warnings": [warning.for_command() for warning in self.warnings],
        }

    def plot(self) -> Figure:
        """A figure of the histogram and of where the errors lie. Needs matplotlib."""
        from quantkit.comparison.plot import draw

        return draw(self._pair, self.histogram, self._headline())

    def __repr__(self) -> str:
        return "\n".join([*self.text(), *(f"{'warning':<12}{warning}" for warning in self.warnings)])

    def text(self) -> list[str]:
        """The lines that the command prints, which are without the warnings."""
        sections = [[self._headline()], [f"{name:<12}{text}" for name, text in self._facts()]]
        if bars := self._bars():
            width, digits = max(len(bar[0]) for bar in bars), max(len(str(bar[1])) for bar in bars)
            rows = [
                f"  {label:>{width}}  {elements:>{digits}}  {'#' * math.ceil(share * _TEXT_BAR)}".rstrip()
                for label, elements, share in bars
            ]
            sections.append([self._difference_label(), *rows])
        sections.append([f"{name:<12}{text}" for name, text in self._findings()])
        return [line for lines in sections if lines for line in ("", *lines)][1:]

    def _repr_html_(self) -> str:
        warnings = [("warning", str(warning)) for warning in self.warnings]
        rows = [(name, escape(text)) for name, text in (*self._findings(), *warnings, *self._facts())]
        bars = "".join(
            f'<tr><td>{escape(label)}</td><td>{elements}</td><td {_LEFT}><div style="background:#4878a8;'
            f'height:0.8em;width:{math.ceil(share * _HTML_BAR)}px"></div></td></tr>'
            for label, elements, share in self._bars()
        )
        if bars:
            rows.append((self._difference_label(), f'<table style="margin:0">{bars}</table>'))
        body = "".join(f"<tr><th {_LEFT}>{name}</th><td {_LEFT}>{html}</td></tr>" for name, html in rows)
        return f"<div><p><strong>{escape(self._headline())}</strong></p><table>{body}</table></div>"

    def _amount(self, size: float) -> str:
        if self.max_code_error is None:
            return f"{size:.4g}"
        return f"{size:.10g} code{'' if size == 1 else 's'}"

    def _headline(self) -> str:
        share = f" ({100 * self.differing / self.count:.3g}%)" if self.differing else ""
        line = f"{self.differing} of {self.count} differ{share}"
        if self.worst:
            line += f", worst {self._amount(abs(self.worst.actual - self.worst.expected))}"
        if self.first:
            line += f", first at index {self.first_index}"
        if self.tolerance and self.differing:
            line += f"; {self.beyond_tolerance or 'none'} beyond the tolerance of {self.tolerance:g}"
        return line

    def _difference_label(self) -> str:
        return "actual - expected" + ("" if self.max_code_error is None else ", in codes")

    def _facts(self) -> list[tuple[str, str]]:
        expected, actual = self.expected, self.actual
        facts = []
        if expected.size != actual.size and self._pair.partial:
            whole = max(expected.size, actual.size)
            facts.append(("partial", f"only the first {self.count} of {whole} elements were compared"))
        elif expected.size != actual.size:
            facts.append(("lengths", f"expected has {expected.size} elements and actual has {actual.size}"))
        elif expected.shape != actual.shape and min(len(expected.shape), len(actual.shape)) > 1:
            facts.append(("shapes", f"expected {expected.shape}, actual {actual.shape}; compared as stored"))
        for name, side in (("expected", expected), ("actual", actual)):
            if side.nan:
                facts.append(("NaN", f"{side.nan} in {name}{self._fate_of_nan()}"))
        if self.first:
            facts.append(("first", str(self.first)))
        if self.worst:
            unit = "" if self.max_code_error is None else " codes"
            assumed = "" if self.assumed_zero_point is None else "; both assume zero point 0"
            facts += [
                ("worst", str(self.worst)),
                ("error", f"bias {self.bias:+.3g}, RMS {self.rmse:.3g}{unit}"),
                ("similarity", f"SQNR {self.sqnr_db:.1f} dB, cosine {self.cosine:.6f}{assumed}"),
                (f"top {len(expected.top)}", self._ranking()),
            ]
        if expected.at_limit or actual.at_limit:
            text = (
                f"{expected.at_limit} expected and {actual.at_limit} actual codes are at their type's limit"
            )
            facts.append(("saturation", text))
        for tensor in (self._pair.expected, self._pair.actual):
            if tensor.clipped:
                text = f"{tensor.clipped} {tensor.name} values ({100 * tensor.clipped / tensor.size:.3g}%)"
                span = f"{float(np.nanmin(tensor.given)):.4g} to {float(np.nanmax(tensor.given)):.4g}"
                facts.append(("clipped", f"{text} lie beyond the encoding's range; it would need {span}"))
        return facts

    def _fate_of_nan(self) -> str:
        if all(side.compared.dtype.kind in "iu" for side in self._pair.sides):
            return f", compared as the code that {self._pair.runtime} gives NaN"
        return ", left out of the statistics; a NaN agrees only with a NaN"

    def _ranking(self) -> str:
        expected, actual = list(self.expected.top), list(self.actual.top)
        if expected == actual:
            return f"the same indices, {expected}"
        return f"{self.top_k_shared} shared: expected {expected}, actual {actual}"

    def _bars(self) -> list[tuple[str, int, float]]:
        """Each bin's label, count and share of the largest."""
        if self.worst is None:
            return []
        largest = max(bin.elements for bin in self.histogram)
        return [(str(bin), bin.elements, bin.elements / largest) for bin in self.histogram if bin.elements]

    def _findings(self) -> list[tuple[str, str]]:
        findings = [("verdict", self.verdict.detail)] * (self.verdict.kind not in ("identical", "fault"))
        findings += [("where", f"only in {region.detail}") for region in self.where]
        for rank, cause in enumerate(self.causes):
            findings += [
                ("or" if rank else "cause", f"{cause.kind}: {cause.detail}"),
                ("  evidence", self._evidence(cause)),
                ("  fix", cause.fix),
            ]
        if not self.causes and (hint := self._hint()):
            findings.append(("  hint", hint))
        all_but_agree = self.passed or self.max_code_error == 1
        if all_but_agree and self.expected.clipped and not (self.actual.clipped or self.causes):
            text = "the clipped values were compared as saturated codes, so their loss is not counted above"
            findings += [("note", text), ("  fix", "to keep them, calibrate this tensor on a wider range")]
        return findings

    def _hint(self) -> str | None:
        if self.verdict.kind not in ("unexplained", "rounding-noise"):
            return None
        if self._pair.encoding is None and self.worst and self.max_code_error is None:
            return "if the tensor is quantized, give its encoding to compare in codes and test more causes"
        if self.max_code_error == 1 and not (self._pair.affine and self.expected.holds == "values"):
            return "to test rounding, give expected as real values with the encoding"
        if self.max_code_error and self.max_code_error > 1:
            return "if these are a network's outputs, compare its inputs too, and then replay its layers"
        return None

    def _evidence(self, cause: Cause) -> str:
        sample = f" in a sample of {cause.examined}" if cause.examined < self.count else ""
        left = f"{cause.remaining}, of up to {self._amount(cause.remaining_error)}"
        if new := cause.remaining - (cause.differing - cause.explained):
            left += f" ({new} of them where the sides agreed)"
        return (
            f"applying it explains {cause.explained} of {cause.differing} differences{sample}, "
            f"and leaves {left if cause.remaining else 'none'}"
        )
