import numpy as np
import pytest

import quantkit as qk
from quantkit.comparison.summary import summarize


def test_figures_skip_what_is_not_finite():
    summary = summarize(np.float32([np.nan, -np.inf, 0, 1, 5]), qk.Plain("float32"))
    assert summary[:7] == (5, 1, 1, 1, 0, 5, 2)
    assert summary.standard_deviation == pytest.approx((14 / 3) ** 0.5)
    assert sum(each.size for each in summary.histogram) == 3


@pytest.mark.parametrize("values", [[3e38, -3e38], [1, 1.0000001], [1e-45, 0], [2, 2]])
def test_any_range_has_a_histogram(values):
    histogram = summarize(np.float32(values), qk.Plain("float32")).histogram
    assert (histogram[0].low, histogram[-1].high) == tuple(np.sort(np.float32(values)))
    assert sum(each.size for each in histogram) == 2


@pytest.mark.parametrize("count", [1, 5, 16, 24, 255, 256])
def test_evenly_spread_codes_draw_no_comb(count):
    summary = summarize(np.arange(-128, count - 128).astype(np.int8), qk.Affine("int8", 0.1, 3))
    sizes = [each.size for each in summary.histogram]
    assert sum(sizes) == count
    assert len(set(sizes[:-1])) <= 1
    assert summary.saturation == (-128, 1, 127, count // 256)


def test_the_whole_of_int32():
    histogram = summarize(np.int32([-(2**31), 2**31 - 1]), qk.Plain("int32")).histogram
    assert [each.size for each in histogram] == [1, *[0] * 14, 1]


def test_per_channel():
    summary = summarize(np.int8([[1, 1], [2, 2]]), qk.Affine("int8", [1, 10], axis=1))
    assert (summary.minimum, summary.maximum, summary.mean) == (1, 20, 8.25)
