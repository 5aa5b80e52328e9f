import numpy as np
import pytest

import quantkit as qk
from quantkit.calibration.calibrate import METHODS, TYPES
from tests.calibration_data import SHAPES, least_squared_error, sample, squared_error

pytestmark = pytest.mark.filterwarnings("error")
KEPT, BINNED = 3_000, 400_000


def test_minmax_skips_nan_with_a_warning():
    with pytest.warns(qk.QuantkitWarning, match="skipped 1 value that") as caught:
        encoding = qk.calibrate([np.nan, -1, 4.1], "uint8", method="minmax")
    assert encoding == qk.Affine("uint8", 0.02, 50)
    assert caught[0].filename == __file__


@pytest.mark.parametrize("count", [KEPT, BINNED])
def test_infinities_are_skipped_too(count):
    x = sample("normal", count)
    with pytest.warns(qk.QuantkitWarning, match="skipped 3 values"):
        assert qk.calibrate(np.append(x, [np.inf, -np.inf, -np.nan]), "int8") == qk.calibrate(x, "int8")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("count", [1, 2, BINNED])
def test_the_range_of_a_constant_reaches_zero(method, count):
    assert qk.calibrate(np.full(count, 5.1), "uint8", method=method) == qk.Affine("uint8", 0.02, 0)
    assert qk.calibrate(np.full(count, -5.1), "uint8", method=method) == qk.Affine("uint8", 0.02, 255)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("count", [3, BINNED])
def test_all_zeros_give_a_usable_scale(method, count):
    with pytest.warns(qk.QuantkitWarning, match="every value is zero"):
        assert qk.calibrate(np.zeros(count), "int8", method=method).scale == 1


def test_a_dead_channel_is_counted():
    with pytest.warns(qk.QuantkitWarning, match="in 1 of 2 channels"):
        encoding = qk.calibrate([[0, 0], [0, 5.1]], "uint8", axis=0)
    assert encoding == qk.Affine("uint8", [1, 0.02], 0, axis=0)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([], {}, "no values"),
        (iter([]), {}, "no values"),
        (np.empty((3, 0)), {"axis": 0}, "no values"),
        ([np.nan, np.inf], {}, "every value is NaN"),
        (np.full(BINNED, np.nan), {}, "every value is NaN"),
        ([[1, 2], [np.nan, np.nan]], {"axis": 0}, "of channel 1"),
        ([1, 2], {"axis": 1}, "axis 1 does not exist"),
        ([np.ones((2, 3)), np.ones((2, 4))], {"axis": 1}, "4 channels, but earlier batches had 3"),
        ([1], {"method": "kl"}, "choose from minmax"),
        ([1], {"percentile": 99}, "only for the percentile method"),
        ([1], {"method": "percentile", "percentile": 0.999}, "from 50 to 100"),
        ([1], {"method": "percentile", "percentile": np.nan}, "from 50 to 100"),
        ([1], {"dtype": "int32"}, "choose from uint8"),
        ([1], {"dtype": "float16"}, "choose from uint8"),
        ([1], {"fixed_point": True, "symmetric": True}, "unsigned fixed point"),
        ([1], {"fixed_point": 8}, "fixed_point is True or False"),
        ("weights.npy", {}, "real numbers"),
        ([1j], {}, "real numbers"),
    ],
)
def test_refusals(data, options, message):
    with pytest.raises(qk.QuantkitError, match=message):
        qk.calibrate(data, **{"dtype": "uint8", **options})


@pytest.mark.filterwarnings("ignore:the narrow range")
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("method", METHODS)
def test_zero_is_exact_in_every_scheme(dtype, method):
    x = sample("skewed", 500) + 3
    for options in {}, {"symmetric": True}, {"narrow_range": True}, {"fixed_point": True}:
        encoding = qk.calibrate(x, dtype, method=method, **options)
        assert encoding.dtype == dtype
        assert qk.dequantize(qk.quantize(0, encoding), encoding) == 0


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("peak", [1e-44, 1e-37, 1e-20, 1e20, 3.4e38])
def test_extreme_magnitudes(method, peak):
    x = np.linspace(-1, 1, 1001) * peak
    for options in {}, {"symmetric": True}:
        scale = qk.calibrate(x, "int8", method=method, **options).scale
        assert scale == pytest.approx(max(peak / 127.5, 2.0**-126), rel=0.3, abs=0)


def test_symmetric_schemes():
    x = [-1.0, 2.55]
    assert qk.calibrate(x, "int8", method="minmax", symmetric=True) == qk.Affine("int8", 0.02, 0)
    assert qk.calibrate(x, "uint8", method="minmax", symmetric=True) == qk.Affine("uint8", 0.02, 128)
    narrow = qk.calibrate([-2.54, 1], "int8", method="minmax", symmetric=True, narrow_range=True)
    assert narrow == qk.Affine("int8", 0.02, 0)
    assert qk.quantize(-2.54, narrow) == -127


def test_a_narrow_range_that_clips_says_what_quantize_will_do():
    x = np.append(sample("normal", 100_000), -50)
    with pytest.warns(qk.QuantkitWarning, match="code -128; raise such codes to -127"):
        encoding = qk.calibrate(x, "int8", symmetric=True, narrow_range=True)
    assert qk.quantize(x, encoding).min() == -128
    assert squared_error(x, encoding.scale, 0, -127, 127) <= 1.01 * least_squared_error(x, 127, steps=254)


@pytest.mark.parametrize(
    ("x", "dtype", "position"),
    [
        ([-1, 0.99], "int8", 7),
        ([1], "int8", 6),
        ([0.999], "int8", 6),
        ([3.9], "int16", 13),
        ([1000], "int8", -3),
        ([0.99], "uint8", 8),
        ([1e-20], "int8", 30),
        ([1e20], "int8", -30),
    ],
)
def test_minmax_fixed_point_is_the_finest_that_does_not_saturate(x, dtype, position):
    assert qk.calibrate(x, dtype, method="minmax", fixed_point=True) == qk.FixedPoint(dtype, position)


def test_mse_fixed_point_is_the_best_position():
    x = np.append(sample("normal", 50_000), 4.5)
    best = min(range(-30, 31), key=lambda position: squared_error(x, 2.0**-position, 0, -128, 127))
    assert qk.calibrate(x, "int8", fixed_point=True).position == best
    assert qk.calibrate(x, "int8", method="minmax", fixed_point=True).position < best


def test_fixed_point_per_channel_has_power_of_two_scales():
    encoding = qk.calibrate([[0.9, 0.1], [7, 3]], "int8", method="minmax", fixed_point=True, axis=0)
    assert encoding == qk.Affine("int8", [2**-7, 2**-4], 0, axis=0)


def test_unsigned_fixed_point_warns_of_negative_values():
    with pytest.warns(qk.QuantkitWarning, match="negative values"):
        assert qk.calibrate([-5, 0.9], "uint8", method="minmax", fixed_point=True).position == 8


@pytest.mark.parametrize("method", METHODS)
def test_per_channel_is_each_channel_alone(method):
    x = sample("laplace", 2400).reshape(20, 3, 40) * np.float32([0.1, 1, 30])[:, None]
    alone = [qk.calibrate(x[:, channel], "int8", method=method) for channel in range(3)]
    expected = qk.Affine("int8", [e.scale for e in alone], [e.zero_point for e in alone], axis=-2)
    assert qk.calibrate(x, "int8", method=method, axis=-2) == expected


@pytest.mark.parametrize("count", [60, KEPT, BINNED])
@pytest.mark.parametrize("name", SHAPES)
def test_mse_is_within_one_percent_of_brute_force(name, count):
    x = sample(name, count)
    for symmetric, zero_point in (False, None), (True, 128):
        encoding = qk.calibrate(x, "uint8", symmetric=symmetric)
        assert squared_error(x, encoding.scale, encoding.zero_point) <= 1.01 * least_squared_error(
            x, zero_point
        )


def test_mse_holds_with_the_coarser_bins_of_many_channels():
    x = sample("heavy-tailed relu", 70 * 30_000).reshape(70, -1)
    encoding = qk.calibrate(x, "uint8", axis=0)
    for row, scale, zero_point in zip(x[:3], encoding.scale, encoding.zero_point, strict=False):
        assert squared_error(row, scale, zero_point) <= 1.01 * least_squared_error(row)


@pytest.mark.parametrize("count", [KEPT, BINNED])
def test_mse_at_16_bits(count):
    x = sample("laplace", count)
    scales = np.ptp(x) / 65535 * np.linspace(0.999, 1.01, 40)
    least = min(squared_error(x, scale, round(-x.min() / scale), 0, 65535) for scale in scales)
    encoding = qk.calibrate(x, "uint16")
    assert squared_error(x, encoding.scale, encoding.zero_point, 0, 65535) <= 1.01 * least


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("count", [KEPT, BINNED])
def test_mse_finds_the_scale_of_values_that_were_quantized_before(dtype, count):
    x = np.random.default_rng(0).integers(-37, 60, count) * 0.0123
    encoding = qk.calibrate(x, dtype)
    np.testing.assert_allclose(qk.dequantize(qk.quantize(x, encoding), encoding), x, atol=3e-7)


@pytest.mark.parametrize(("count", "tolerance"), [(KEPT, 1e-6), (BINNED, 1e-3)])
@pytest.mark.parametrize("outlier", [0, 1e30])
def test_percentile_agrees_with_numpy_whatever_the_outlier(count, tolerance, outlier):
    x = np.append(sample("skewed", count), outlier)
    low, high = np.percentile(x, [0.5, 99.5])
    encoding = qk.calibrate(x, "uint8", method="percentile", percentile=99)
    assert encoding.scale == pytest.approx((high - low) / 255, rel=tolerance)
    assert encoding.zero_point == round(-low / encoding.scale)
    symmetric = qk.calibrate(x, "int8", method="percentile", percentile=99, symmetric=True)
    assert symmetric.scale == pytest.approx(np.percentile(np.abs(x), 99) / 127.5, rel=tolerance)


def test_percentile_of_mostly_zeros_covers_the_rest():
    assert qk.calibrate(np.append(np.zeros(100_000), 5.1), "uint8", method="percentile").scale == np.float32(
        0.02
    )


@pytest.mark.parametrize("count", [KEPT, BINNED])
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_entropy_keeps_the_bulk_and_drops_a_far_outlier(count, dtype):
    encoding = qk.calibrate(np.append(sample("normal", count), 1e6), dtype, method="entropy", symmetric=True)
    assert 2.5 < encoding.scale * np.iinfo(dtype).max < (6 if dtype == "int8" else 200)


def test_entropy_is_not_drawn_to_the_tiny_weights_of_dead_channels():
    x = sample("laplace", 30_000)
    dead = np.append(x, 1e-7 * x[:6000])
    assert (
        qk.calibrate(dead, "int8", method="entropy").scale
        > 0.8 * qk.calibrate(x, "int8", method="entropy").scale
    )


def test_entropy_clips_nothing_of_a_flat_distribution_and_ignores_zeros():
    x = np.random.default_rng(0).uniform(0, 5.1, BINNED)
    encoding = qk.calibrate(x, "uint8", method="entropy")
    assert encoding.scale == pytest.approx(0.02, rel=0.005)
    assert qk.calibrate(np.append(x, np.zeros(BINNED)), "uint8", method="entropy") == encoding
