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
) -> Comparison:
    """Measure how `actual` differs from `expected`, and look for the cause.

    Integer elements are codes. Float elements are real values, which `runtime` first quantizes if there
    is an `encoding`. Differences and `tolerance` are then in codes, and otherwise in the values' own
    unit. Elements pair up in C order, whatever the shapes. NaN agrees only with NaN.

    Tensors of unequal length are an error, unless a cause accounts for the lengths too.
    """
    if encoding is not None:
        check_encoding(encoding)
    find_runtime(runtime)
    if not isinstance(tolerance, Real):
        raise InvalidTypeError(f"the tolerance must be a number, not {tolerance!r}")
    if not 0 <= tolerance < math.inf:
        raise InvalidValueError(f"the tolerance must be finite and not negative, but is {tolerance}")
    if as_integer("top", top) < 1:
        raise InvalidValueError(f"top must be at least 1, but is {top}")

    with np.errstate(all="ignore"):  # faults make garbage of floats
        return _report(make_pair(expected, actual, encoding, runtime), float(tolerance), top)


def _report(pair: Pair, tolerance: float, top: int) -> Comparison:
    found, in_reals = _measure(pair, tolerance)
    differing, worst = int(found.total("differing")), found.worst_indices()
    same_length = pair.expected.size == pair.actual.size
    causes = diagnose(pair, worst) if differing or not same_length else ()
    if not (same_length or causes):
        remark = "" if differing else f", and the first {pair.count} agree"
        raise unequal_lengths(pair.expected, pair.actual, remark)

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
        _pair=pair,
    )


def _measure(pair: Pair, tolerance: float) -> tuple[Differences, Differences]:
    """The differences in the compared unit, and in one that is proportional to the real values."""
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
