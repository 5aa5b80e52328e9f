import re
import sys

import numpy as np
import pytest

import quantkit as qk
from quantkit.calibration import plots
from quantkit.calibration.statistics import Statistics
from tests.calibration_data import sample, squared_error

figure = pytest.importorskip("matplotlib.figure", reason="matplotlib is in the plots extra")


@pytest.fixture
def ax():
    return figure.Figure().subplots()


@pytest.mark.parametrize("axis", [None, 0])
def test_distribution_shows_every_value_and_the_range(ax, axis):
    statistics = Statistics(axis=axis).update(sample("skewed", 1000).reshape(2, -1))
    plots.distribution(statistics, {"mine": qk.Affine("uint8", 0.02, 50)}, ax=ax)
    assert ax.patches[0].get_data().values.sum() == 1000
    assert [line.get_xdata()[0] for line in ax.lines] == pytest.approx([-1, 4.1])
    assert ax.get_legend().texts[0].get_text() == "mine: -1 to 4.1"


@pytest.mark.parametrize("value", [0, 5, -1e30])
def test_distribution_of_a_constant(ax, value):
    assert plots.distribution([value] * 3, ax=ax).patches[0].get_data().values.max() == 3


def test_error_against_scale_is_the_measured_error(ax):
    x = sample("normal", 2000)
    plots.error_against_scale(x, "int8", qk.FixedPoint("int8", 5), symmetric=True, ax=ax)
    total, rounding, clipping, mark = ax.lines
    scales = total.get_xdata()
    assert total.get_ydata() == pytest.approx([squared_error(x, s, 0, -128, 127) / x.size for s in scales])
    assert rounding.get_ydata() == pytest.approx([squared_error(x, s, 0, -1e9, 1e9) / x.size for s in scales])
    assert clipping.get_ydata()[0] > clipping.get_ydata()[-1] == 0
    assert mark.get_xdata()[0] == 1 / 32


def test_error_per_channel(ax):
    x = sample("normal", 200).reshape(100, 2)
    plots.error_per_channel(x, qk.Affine("int8", [0.1, 0.5], axis=1), ax=ax)
    ratios = [np.sum(c**2) / squared_error(c, s, 0, -128, 127) for c, s in zip(x.T, [0.1, 0.5], strict=True)]
    assert ax.lines[0].get_ydata() == pytest.approx(10 * np.log10(ratios), abs=1e-4)


def test_add_error_has_a_across_and_b_up(ax):
    plots.add_error(qk.Affine("uint8", 0.25), qk.Affine("uint8", 1), qk.Affine("uint8", 1), ax=ax)
    errors = ax.images[0].get_array()
    assert errors[0, :4].tolist() == [0, -0.25, 0.5, 0.25]
    assert errors[255, 255] == -63.75
    assert ax.images[0].get_extent() == [0, 63.75, 0, 255]


def test_refusals(ax):
    wide = qk.Affine("int16", 1)
    for action, message in [
        (lambda: plots.distribution([1], "uint8", ax=ax), "expected an Affine"),
        (lambda: plots.error_per_channel([1], wide, ax=ax), "give the axis"),
        (lambda: plots.error_against_scale([0], "int8", ax=ax), "every value is zero"),
        (lambda: plots.error_against_scale(Statistics(axis=0), "int8", ax=ax), "one scale a tensor"),
        (lambda: plots.add_error(wide, wide, wide, ax=ax), "8-bit"),
    ]:
        with pytest.raises(qk.QuantkitError, match=message):
            action()


def test_a_missing_matplotlib_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(qk.QuantkitError, match=r"\[plots\]"):
        plots.distribution([1])


def cells(encoding):
    return re.findall(r"<td[^>]*>(.*?)</td>", encoding._repr_html_())


def test_encodings_display_their_real_range():
    assert cells(qk.Affine("uint8", 0.02, 50)) == ["0.02", "50", "-1", "4.1"]
    assert cells(qk.FixedPoint("int8", 2)) == ["0.25", "0", "-32", "31.75"]
    assert "float16" in qk.Plain("float16")._repr_html_()
    many = cells(qk.Affine("int8", np.arange(1, 2001), axis=0))
    assert many[5:10] == ["1", "2.0", "0", "-256", "254"]
    assert many[-1] == "and 1,992 more"
