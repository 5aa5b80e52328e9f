"""One pass over two tensors that gathers every statistic of a comparison."""

from typing import Any

import numpy as np

from quantkit.jit.compiler import INTEGER, REAL, Kernel, inlined, reads, writes

_FRACTION_BITS = np.uint64(52)


@inlined
def _count(expected: Any, actual: Any, tolerance: float, low: float, high: float, row: Any) -> None:
    """Apart from the sums, because counts vectorise and sums in a fixed order do not."""
    differing = beyond = expected_at_limit = actual_at_limit = 0
    for index in range(expected.size):
        e, a = expected[index], actual[index]
        differs = (e != a) & ((e == e) | (a == a))
        differing += differs
        beyond += differs & (not abs(a - e) <= tolerance)
        expected_at_limit += (e == low) | (e == high)
        actual_at_limit += (a == low) | (a == high)
    row[0], row[1], row[2], row[3] = differing, beyond, expected_at_limit, actual_at_limit


@inlined
def _sum(expected: Any, actual: Any, zero: float, histogram: Any, row: Any) -> None:
    total = squares = expected_power = actual_power = product = worst = 0.0
    worst_at, expected_top, actual_top = 0, -np.inf, -np.inf
    for index in range(expected.size):
        e, a = expected[index], actual[index]
        expected_top = e if e > expected_top else expected_top
        actual_top = a if a > actual_top else actual_top
        difference = a - e
        if not abs(difference) <= worst:
            if not np.isfinite(difference):
                continue
            worst, worst_at = abs(difference), index
        histogram[np.float64(difference).view(np.uint64) >> _FRACTION_BITS] += 1
        e, a = e - zero, a - zero
        total += difference
        squares += difference * difference
        expected_power += e * e
        actual_power += a * a
        product += e * a
    row[4], row[5], row[6], row[7], row[8] = total, squares, expected_power, actual_power, product
    row[9], row[10], row[11], row[12] = worst, worst_at, expected_top, actual_top


def scan(row_length: int) -> Kernel:
    """Fills one row of `rows`, an `analysis.differences.BLOCK`, for each `block` elements.

    `histogram` counts the finite differences by their float64 sign and exponent.
    """

    def loop(
        expected: Any,
        actual: Any,
        block: int,
        tolerance: float,
        low: float,
        high: float,
        zero: float,
        histogram: Any,
        rows: Any,
    ) -> int:
        for number in range((expected.size + block - 1) // block):
            start, row = number * block, rows[number * row_length :]
            e, a = expected[start : start + block], actual[start : start + block]
            _count(e, a, tolerance, low, high, row)
            _sum(e, a, zero, histogram, row)
        return 0

    values = reads("float64")
    return Kernel(loop, (values, values, INTEGER, REAL, REAL, REAL, REAL, writes("int64"), writes("float64")))
