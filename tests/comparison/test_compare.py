import json
import math

import numpy as np
import pytest

import quantkit as qk

UINT8 = qk.Affine("uint8", 0.02, 128)


def test_two_codes_off_by_one():
    report = qk.compare([4, -7, 90, 0], [4, -6, 89, 0])
    assert (report.count, report.differing, report.max_code_error, report.first_index) == (4, 2, 1, 1)
    assert not report.passed and report.causes == ()
    assert qk.compare([4, -7, 90, 0], [4, -6, 89, 0], tolerance=1).passed
    assert str(report).startswith("2 of 4 differ (50%), worst 1 code, first at index 1")


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "float32"])
@pytest.mark.parametrize("shape", [(7,), (3, 2048), (5, 41, 199)])
def test_statistics_agree_with_numpy(dtype, shape):
    rng = np.random.default_rng(len(shape))
    expected = rng.uniform(20, 200, shape).astype(dtype)
    actual = (expected + rng.normal(0, 3, shape) * (rng.random(shape) < 0.6)).astype(dtype)
    report = qk.compare(expected, actual, tolerance=2)

    e, a = expected.ravel().astype(float), actual.ravel().astype(float)
    errors = a - e
    assert report.differing == np.count_nonzero(errors)
    assert report.beyond_tolerance == np.count_nonzero(abs(errors) > 2)
    assert report.first_index == np.flatnonzero(errors)[0]
    worst = abs(errors).argmax()
    assert report.worst == (worst, np.unravel_index(worst, shape), e[worst], a[worst])
    assert (report.max_error if dtype == "float32" else report.max_code_error) == abs(errors).max()
    assert report.bias == pytest.approx(errors.mean())
    assert report.rmse == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert report.sqnr_db == pytest.approx(10 * np.log10((e @ e) / (errors @ errors)))
    assert report.cosine == pytest.approx(e @ a / np.linalg.norm(e) / np.linalg.norm(a), abs=1e-12)
    assert list(report.expected.top) == np.argsort(-e, kind="stable")[:5].tolist()
    assert list(report.actual.top) == np.argsort(-a, kind="stable")[:5].tolist()
    assert sum(bin.elements for bin in report.histogram) == e.size
    for low, high, elements in report.histogram:
        inside = (low <= errors) & (errors <= high) & ((errors != 0) | (low == high))
        assert elements == np.count_nonzero(inside)


def test_either_side_may_be_codes_or_real_values():
    x = np.linspace(-3, 3, 50, dtype=np.float32)
    codes = qk.quantize(x, UINT8)
    for expected, actual in (x, codes), (codes, x), (x, qk.dequantize(codes, UINT8)), (x, x):
        assert qk.compare(expected, actual, UINT8).passed
    assert qk.compare(x, codes, UINT8).expected.clipped == np.count_nonzero((x < -2.57) | (x > 2.55))


def test_similarity_is_taken_about_the_zero_point():
    report = qk.compare([138, 128], [128, 138], UINT8)
    assert (report.cosine, report.max_error) == (0, pytest.approx(0.2))


def test_per_channel_figures_are_in_real_values():
    encoding = qk.Affine("int8", [1, 0.01], [0, 10], axis=1)
    report = qk.compare([[5, 110], [2, 10]], [[5, 100], [3, 10]], encoding, top=2)
    assert (report.max_code_error, report.max_error, report.expected.top) == (10, 1, (0, 2))
    assert report.sqnr_db == pytest.approx(10 * math.log10(30 / 1.01))


def test_saturation_hides_no_difference_between_real_values():
    assert qk.compare([0.0, 10.0], [0.0, 50.0], UINT8).max_code_error == 2000


def test_a_range_that_is_too_narrow_is_pointed_out_though_the_codes_agree():
    report = qk.compare([-1.0, 0.5, 9.0], [78, 153, 255], qk.Affine("uint8", 0.02, 128))
    assert report.passed and not report.causes
    assert "it would need -1 to 9" in str(report) and "wider range" in str(report)


def test_unexplained_codes_point_to_the_inputs():
    expected, actual = np.random.default_rng(0).integers(0, 256, (2, 1000), np.uint8)
    assert "compare its inputs too" in str(qk.compare(expected, actual, UINT8))


def test_hints_when_real_values_have_no_cause():
    x = np.random.default_rng(0).normal(size=100).astype(np.float32)
    assert "six decimals" in str(qk.compare(x, x.round(6)))
    assert "give its encoding" in str(qk.compare(x, x + x[::-1] / 9))


def test_the_zeros_of_a_relu_are_not_saturated():
    report = qk.compare([0, 0, 255, 3], [0, 255, 255, 3], qk.Affine("uint8", 0.1, 0))
    assert (report.expected.at_limit, report.actual.at_limit) == (1, 2)


@pytest.mark.parametrize(
    ("expected", "actual", "cosine", "sqnr"),
    [([0, 0], [0, 0], 1, math.inf), ([0, 0], [0, 1], 0, -math.inf), ([0, 1], [0, 0], 0, 0)],
)
def test_zero_tensors(expected, actual, cosine, sqnr):
    report = qk.compare(expected, actual)
    assert (report.cosine, report.sqnr_db) == (cosine, sqnr)


@pytest.mark.parametrize("encoding", [None, UINT8])
def test_nan_agrees_only_with_nan(encoding):
    report = qk.compare([1.0, np.nan, -2.56, 2.0], [1.0, np.nan, np.nan, 2.0], encoding, tolerance=1000)
    assert (report.differing, report.first_index, report.passed) == (1, 2, False)
    assert (report.expected.nan, report.actual.nan, report.rmse) == (1, 2, 0)
    assert "2 in actual" in str(report)


def test_nan_against_codes_is_the_runtimes_code():
    assert qk.compare([np.nan], [128], UINT8, runtime="tflite").passed
    assert "the code that vnn gives NaN" in str(qk.compare([np.nan], [128], UINT8))


def test_infinities():
    report = qk.compare([np.inf, np.inf, 1.0, 2.0], [np.inf, -np.inf, np.inf, 2.5], tolerance=1)
    assert (report.differing, report.beyond_tolerance, report.max_error) == (3, 2, 0.5)


def test_storage_does_not_matter():
    values = np.arange(24, dtype=np.int16).reshape(4, 6)
    assert qk.compare(values.astype(">i2"), np.asfortranarray(values)).passed
    assert qk.compare(np.float64([0.1]), np.float32([0.1])).passed
    assert qk.compare([0.1], np.float16([0.1]), qk.Plain("float16")).passed
    assert not qk.compare([2**31 - 1], [2**31 - 2]).passed


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (([1, 2, 3], [1, 2]), {}, "expected has 3 elements and actual has 2, and the first 2 agree"),
        (([1, 2, 3], [9, 7, 5, 8]), {}, "expected has 3 elements and actual has 4"),
        (([], []), {}, "expected is empty"),
        (([1], ["a"]), {}, "real numbers"),
        (([2**60], [1]), {}, "the limit is 2"),
        (([1], [1], "uint8"), {}, "encoding"),
        (([1, 2], [1, 2], qk.Affine("int8", [1, 2, 3], axis=0)), {}, "3 scales"),
        (([1], [1]), {"tolerance": -1}, "tolerance"),
        (([1], [1]), {"tolerance": math.nan}, "tolerance"),
        (([1], [1]), {"runtime": "nope"}, "runtime"),
        (([1], [1]), {"top": 0}, "top"),
    ],
)
def test_refusals(arguments, options, message):
    with pytest.raises(qk.QuantkitError, match=message):
        qk.compare(*arguments, **options)


def test_report_as_data_and_html():
    codes = np.random.default_rng(0).integers(100, size=(8, 9))
    report = qk.compare(codes, codes + 3)
    assert json.loads(json.dumps(report.to_dict()))["causes"][0]["kind"] == "zero-point"
    object.__setattr__(report.causes[0], "detail", "<script>&")
    html = report._repr_html_()
    assert "&lt;script&gt;&amp;" in html and "<script>" not in html and "72 of 72 differ" in html


def test_plot_shows_where_the_error_is():
    pytest.importorskip("matplotlib")
    expected = np.zeros((1, 600, 20, 3), np.uint8)
    actual = expected.copy()
    actual[0, 301, 7, 1] = 9
    histogram, _, places, _ = qk.compare(expected, actual).plot().axes
    assert [bar.get_height() for bar in histogram.patches] == [expected.size - 1, 0, 0, 0, 1]
    cells = places.images[0].get_array()
    assert np.argwhere(cells == 9).tolist() == [[100, 7]] and cells.sum() == 9
