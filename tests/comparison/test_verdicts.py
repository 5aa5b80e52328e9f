"""Where errors lie, what they come to, and the passes that would mean nothing."""

import numpy as np
import pytest

import quantkit as qk
from quantkit.calibration.lost_channels import ChannelPeaks

INT8 = qk.Affine("int8", 0.05, -3)


def codes(*shape, seed=0):
    return np.random.default_rng(seed).integers(-100, 100, shape).astype(np.int8)


def spoiled(expected, *places):
    actual = expected.copy()
    for place in places:
        actual[place] = codes(*expected.shape, seed=1)[place]
    return actual


@pytest.mark.parametrize(
    ("shape", "places", "details"),
    [
        ((1, 9, 9, 16), [np.s_[..., [3, 9]]], ["channels 3, 9 of 16 (axis 3)"]),
        ((1, 16, 9, 9), [np.s_[:, 12:]], ["the last 4 channels of 16 (axis 1)"]),
        ((1, 9, 9, 16), [np.s_[:, -1]], ["the last row of 9 (axis 1)"]),
        ((9, 9, 16), [np.s_[2:6, :, 5]], ["rows 2 to 5 of 9 (axis 0)", "channel 5 of 16 (axis 2)"]),
        (
            (1, 9, 9, 4),
            [np.s_[:, [0, -1]], np.s_[:, :, [0, -1]]],
            ["the border: 1 wide, all round (axes 1 and 2)"],
        ),
        (
            (1, 3, 8, 8),
            [np.s_[:, :, -1], np.s_[..., -2:]],
            ["the border: the last row and the last 2 columns (axes 2 and 3)"],
        ),
        ((500,), [np.s_[400:]], ["the last 100 elements of 500"]),
    ],
)
@pytest.mark.parametrize("noisy", [False, True])
def test_where_the_errors_lie(shape, places, details, noisy):
    expected = codes(*shape)
    actual = spoiled(expected, *places) + noisy * (codes(*shape, seed=2) > 80)
    report = qk.compare(expected, actual.astype(np.int8))
    assert [region.detail.removesuffix(", for errors above 1 code") for region in report.where] == details
    assert report.verdict.kind == "confined" and details[0] in str(report)


def test_scattered_errors_are_not_called_confined():
    rng = np.random.default_rng(0)
    for seed in range(200):
        expected = np.maximum(codes(1, *rng.integers(2, 12, 3), seed=seed), 0)
        expected[..., ::2] = 0  # dead channels, which errors cannot reach
        wrong = (rng.random(expected.shape) < rng.choice([0.01, 0.1, 0.5])) & (expected > 0)
        assert not qk.compare(expected, expected + np.int8(9) * wrong).where


@pytest.mark.parametrize(("value", "meaning"), [(0, "never written"), (-3, "zero point"), (127, "limit")])
def test_a_constant_output(value, meaning):
    verdict = qk.compare(codes(99), np.full(99, value, np.int8), INT8).verdict
    assert verdict.kind == "constant" and meaning in verdict.detail


@pytest.mark.parametrize(("count", "step"), [(10, 0.0371), (300, 0.0213), (50_000, 0.000173)])
def test_quantization_noise_and_its_step(count, step):
    x = np.random.default_rng(0).normal(size=count).astype(np.float32)
    on_grid = np.float32(np.rint(x / step) * step)
    for pair in (x, on_grid), (on_grid, x):
        verdict = qk.compare(*pair).verdict
        assert verdict.kind == "quantization-noise" and f"step of {step}" in verdict.detail
    noisy = x + np.random.default_rng(1).uniform(-step, step, count).astype(np.float32) / 2
    assert qk.compare(x, noisy).verdict.kind == "unexplained"


def test_kinds_of_noise():
    expected, x = codes(500), np.random.default_rng(0).normal(size=500).astype(np.float32)
    assert qk.compare(expected, expected + codes(500, seed=1) // 90 % 2).verdict.kind == "rounding-noise"
    assert "float32" in qk.compare(x, np.nextafter(x, x[::-1])).verdict.detail
    assert "float16" in qk.compare(x, x.astype(np.float16).astype(np.float32)).verdict.detail
    assert qk.compare(x, x).verdict.kind == "identical"


def test_nan_does_not_pass_against_a_dead_board():
    nan, dead = np.float32([np.nan, 0] * 4), np.full(8, -3, np.int8)
    for report in qk.compare(nan, dead, INT8, runtime="tflite"), qk.compare(nan[::2], nan[::2]):
        assert not report.passed and report.verdict.kind == "nan"


def test_agreement_between_constants_is_a_warning_and_strict_fails_it():
    assert "constant" in str(qk.compare([0] * 9, [0] * 9).warnings[0])
    assert qk.compare([0] * 9, [0] * 9).passed and not qk.compare([0] * 9, [0] * 9, strict=True).passed
    assert qk.compare(codes(9), codes(9), strict=True).passed


@pytest.mark.parametrize("axis", [1, 2])
def test_scores_that_share_a_scale_with_boxes(axis):
    x = np.random.default_rng(0).random((1, 84, 500)).astype(np.float32)
    x[:, :4] *= 640
    x = np.moveaxis(x, 1, axis)
    with pytest.warns(qk.QuantkitWarning, match=f"80 of the 84 channels along axis {axis} .4 to 83."):
        encoding = qk.calibrate([x, x], "int8")
    report = qk.compare(x, qk.quantize(x, encoding), encoding)
    assert report.passed and f"along axis {axis}" in str(report.warnings[0])
    peaks = ChannelPeaks()
    assert sum(map(len, peaks.watch(np.array_split(x.ravel(), 11), x.shape))) == x.size
    assert str(peaks.warning(encoding.scale)) == str(report.warnings[0])


@pytest.mark.filterwarnings("error")
def test_ordinary_tensors_lose_no_channel():
    x = np.random.default_rng(0).normal(size=(4, 3000)).astype(np.float32)
    dead = np.maximum(x, 0).reshape(1, 10, 12, 100) * (np.arange(100) % 3 > 0)
    for tensor in x, np.maximum(x, 0), dead, np.exp(3 * x[:1]):
        encoding = qk.calibrate(tensor, "int8")
        assert not qk.compare(tensor, qk.quantize(tensor, encoding), encoding).warnings


def test_an_assumed_zero_point_is_stated():
    assert "assume zero point 0" in str(qk.compare(codes(50), codes(50, seed=1)))
    assert qk.compare(codes(50), codes(50, seed=1), INT8).assumed_zero_point is None


@pytest.mark.parametrize("end", [None, -4, 2 * 5 * 12])
@pytest.mark.parametrize("swap", [False, True])
def test_padded_rows(end, swap):
    dense = codes(1, 2, 5, 12)
    buffer = np.pad(dense, [(0, 0)] * 3 + [(0, 4)], constant_values=77).ravel()[:end]
    swap &= buffer.size != dense.size
    report = qk.compare(*(dense, buffer)[:: -1 if swap else 1])
    assert report.causes[0].parameters == {
        "side": "expected" if swap else "actual",
        "length": 12,
        "stride": 16,
    }
    assert not report.passed


@pytest.mark.parametrize(("channels", "block", "stride"), [(6, 4, 5), (32, 16, 5), (20, 8, 8)])
@pytest.mark.parametrize("order", ["nchw", "nhwc"])
def test_channel_blocks(channels, block, stride, order):
    x = codes(1, channels, 3, 5)
    buffer = np.zeros((-(-channels // block), 3, stride, block), np.int8)
    for channel in range(channels):
        buffer[channel // block, :, :5, channel % block] = x[0, channel]
    cause = qk.compare(x if order == "nchw" else x.transpose(0, 2, 3, 1), buffer.ravel()).causes[0]
    assert (cause.kind, cause.remaining) == ("channel-blocks", 0)
    assert [cause.parameters[key] for key in ("block", "order", "stride")] == [block, order, stride]


def test_a_dump_that_was_cut_short():
    whole = codes(1, 8, 8, 3)
    start = whole.ravel()[:70]
    with pytest.raises(qk.QuantkitError, match=r"the first 70 agree.*partial=True"):
        qk.compare(whole, start)
    for report in qk.compare(whole, start, partial=True), qk.compare(start, whole, partial=True):
        assert report.passed and "first 70 of 192" in str(report)
    assert qk.compare(whole, start + 5, partial=True).causes[0].kind == "zero-point"
    assert (
        qk.compare(whole, whole.transpose(0, 3, 1, 2).ravel()[:70], partial=True).causes[0].kind == "layout"
    )
    per_channel = qk.Affine("int8", [0.1, 0.2, 0.3], axis=3)
    reals = qk.dequantize(whole, per_channel)
    assert qk.compare(reals, start, per_channel, partial=True).passed
    assert qk.compare(whole, reals.ravel()[:70] + 1, per_channel, partial=True).max_code_error == 10
