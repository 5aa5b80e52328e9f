"""`compare`: how two tensors differ, and why."""

from __future__ import annotations

import math
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np

from quantkit.comparison.diagnosis import Cause, diagnose
from quantkit.comparison.differences import Differences, measure
from quantkit.comparison.pair import Pair, make_pair, unequal_lengths
from quantkit.comparison.report import Comparison, Element, Summary
from quantkit.element_types import code_range
from quantkit.encodings import Encoding, as_integer, check_encoding
from quantkit.errors import InvalidTypeError, InvalidValueError
from quantkit.runtimes import find_runtime

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

__all__ = ["Cause", "Comparison", "compare"]


def compare(
    expected: ArrayLike,
    actual: ArrayLike,
    encoding: Encoding | None = None,
    *,
    runtime: str = "vnn",
    tolerance: float = 0,
    top: int = 5,
    partial: bool = False,
    strict: bool = False,
) -> Comparison:
    """Measure how `actual` differs from `expected`, and look for the cause.

    Integer elements are codes, and float elements are real values. Elements pair up in C order, whatever
    the shapes. NaN agrees only with NaN or, against codes that vary, with the code that `runtime` gives it.
    Elements of an encoding's own small float type are its codes, and are compared by their real values.

    Args:
        expected: What the host computed.
        actual: What the board computed. Its length must be the same, unless a cause, such as a header or
            padded rows, accounts for that too.
        encoding: How codes relate to real values. With it, real values are quantized first, and differences
            are in codes. Without it, they are in the values' own unit.
        runtime: Whose arithmetic quantizes the real values.
        tolerance: The largest difference that still passes.
        top: How many of each side's largest values to compare the places of.
        partial: Compare only as many elements as the shorter side has, for a dump that was cut short.
        strict: Do not pass if there is a warning.

    >>> host = np.array([12, 200, 31, 97, 140, 66, 5, 181, 77, 120], np.uint8)
    >>> report = qk.compare(host, host + 3, qk.Affine("uint8", 0.02, 128))
    >>> report.passed, report.max_code_error
    (False, 3)
    >>> report.causes[0].kind, report.causes[0].parameters["zero_point"]
    ('zero-point', 131)
    """
    if encoding is not None:
        check_encoding(encoding, small_types=True, blocks=True)
    find_runtime(runtime)
    check_tolerance(tolerance)
    if as_integer("top", top) < 1:
        raise InvalidValueError(f"top must be at least 1, but is {top}")

    with np.errstate(all="ignore"):  # faults make garbage of floats
        return _report(
            make_pair(expected, actual, encoding, runtime, bool(partial)), float(tolerance), top, bool(strict)
        )


def check_tolerance(tolerance: float) -> None:
    if not isinstance(tolerance, Real):
        raise InvalidTypeError(f"the tolerance must be a number, not {tolerance!r}")
    if not 0 <= tolerance < math.inf:
        raise InvalidValueError(f"the tolerance must be finite and not negative, but is {tolerance}")


def _report(pair: Pair, tolerance: float, top: int, strict: bool) -> Comparison:
    found, in_reals = _measure(pair, tolerance)
    differing, worst = int(found.total("differing")), found.worst_indices()
    causes = diagnose(pair, worst) if differing else ()
    if not (pair.lengths_agree or causes):
        raise unequal_lengths(pair.expected, pair.actual, start_agrees=not differing)

    largest = float(found.blocks["worst"].max())
    expected_summary, actual_summary = (
        Summary(
            shape=side.shape,
            holds="values" if side.is_real else "codes",
            at_limit=int(found.total(f"{side.name}_at_limit")),
            clipped=side.clipped,
            nan=side.nans,
            top=tuple(indices),
        )
        for side, indices in zip((pair.expected, pair.actual), in_reals.top_indices(top), strict=True)
    )
    return Comparison(
        count=pair.count,
        differing=differing,
        beyond_tolerance=int(found.total("beyond_tolerance")),
        tolerance=tolerance,
        max_code_error=int(largest) if pair.in_codes else None,
        max_error=_largest_real_error(pair, in_reals),
        first=_element(pair, found.first_index()),
        worst=_element(pair, int(worst[0]) if worst.size else None),
        bias=found.mean("total"),
        rmse=math.sqrt(found.mean("squares")),
        sqnr_db=in_reals.sqnr(),
        cosine=in_reals.cosine(),
        histogram=found.histogram(pair.in_codes),
        expected=expected_summary,
        actual=actual_summary,
        causes=causes,
        strict=strict,
        _pair=pair,
    )


def _measure(pair: Pair, tolerance: float) -> tuple[Differences, Differences]:
    """The differences twice: in the unit that is compared, and in one that SQNR and the ranking can use.

    They are the same unless each channel has its own scale, when codes do not rank as their values do.
    """
    affine = pair.affine
    zero = affine.zero_point if affine and isinstance(affine.zero_point, int) else 0
    low, high = (math.nan, math.nan) if pair.code_type is None else code_range(pair.code_type)
    found = measure(
        pair.expected.compared[: pair.count],
        pair.actual.compared[: pair.count],
        tolerance=tolerance,
        limits=(math.nan if low == zero else low, high),  # a ReLU's zeros are not saturated
        zero=zero,
    )
    if affine is None or affine.axis is None:
        return found, found
    return found, measure(pair.real_values(pair.expected), pair.real_values(pair.actual))


def _largest_real_error(pair: Pair, in_reals: Differences) -> float | None:
    largest = float(in_reals.blocks["worst"].max())
    if pair.affine is None:
        return None if pair.in_codes else largest
    return largest * pair.affine.scale if isinstance(pair.affine.scale, float) else largest


def _element(pair: Pair, index: int | None) -> Element | None:
    if index is None:
        return None
    values = (float(side.compared[index]) for side in (pair.expected, pair.actual))
    expected, actual = (int(value) if pair.in_codes and math.isfinite(value) else value for value in values)
    return Element(index, tuple(map(int, np.unravel_index(index, pair.shape))), expected, actual)
