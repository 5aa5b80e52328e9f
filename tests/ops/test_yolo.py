import numpy as np
import pytest

import quantkit as qk
from tests.golden_cases import assert_same_bits, golden_cases

EXACT = [
    case for case in golden_cases("yolo", "yolo") if case.activation == "leaky_relu" and case.x.ndim == 4
]


@pytest.mark.parametrize("case", EXACT, ids=lambda case: case.dtype)
def test_channels_last_on_several_threads(case):
    encoding = qk.Affine(case.dtype, case.scale, case.zero_point) if case.dtype == "uint8" else None
    x, y = (np.tile(each.transpose(0, 2, 3, 1), (2000, 1, 1, 1)) for each in (case.x, case.y))
    qk.set_num_threads(3)
    assert_same_bits(
        qk.yolo(x, case.num_classes, activation="leaky_relu", a=case.a, encoding=encoding, axis=-1), y
    )


@pytest.mark.parametrize("encoding", [qk.Affine("int8", 0.05, -9), qk.FixedPoint("int16", 10)])
def test_other_codes_go_through_float32(encoding):
    codes = qk.quantize(np.random.default_rng(1).normal(0, 2, (14, 9, 9)), encoding)
    expected = qk.quantize(qk.yolo(qk.dequantize(codes, encoding), 2), encoding, runtime="acl")
    assert_same_bits(qk.yolo(codes, 2, encoding=encoding), expected)


def test_32_bit_widths_and_heights_keep_every_digit():
    codes = np.full((5, 1, 1), -(2**24) - 1, np.int32)
    qk.yolo(codes, 0, activation="relu", encoding=qk.Affine("int32", 0.1), out=codes)
    assert codes.ravel().tolist() == [0, 0, -(2**24) - 1, -(2**24) - 1, 0]


def test_a_parameter_of_minus_zero_is_not_taken_for_an_earlier_zero():
    slopes = 0.0, -0.0
    assert [np.signbit(qk.yolo(-1.0, 0, activation="leaky_relu", a=a)) for a in slopes] == [True, False]


def test_the_number_of_classes_may_be_a_narrow_numpy_integer():
    y = qk.yolo(np.zeros((260, 1, 1), np.float32), np.uint8(255))
    assert np.flatnonzero(y != 0.5).tolist() == [2, 3]


def test_exp_is_rounded_correctly_nearly_always():
    x = np.linspace(-110, 95, 200_001, dtype=np.float32)
    with np.errstate(over="ignore"):
        expected = 1 / (1 + np.exp(-x.astype(np.float64)).astype(np.float32))
    assert np.count_nonzero(qk.yolo(x, 1) != expected) < 100
    np.testing.assert_array_max_ulp(qk.yolo(x, 1), expected, maxulp=2)


def test_channels_that_do_not_fit_the_classes_give_a_warning():
    with pytest.warns(qk.QuantkitWarning, match="13 channels"):
        qk.yolo(np.zeros((13, 13, 255), np.float32), 80)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_classes": -5}, "classes"),
        ({"activation": "gelu"}, "unknown activation"),
        ({"axis": 3}, "axis 3"),
        ({"a": "1"}, "real numbers"),
        ({"x": np.zeros((6, 1, 1), np.uint8)}, "encoding"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(qk.QuantkitError, match=message):
        qk.yolo(**{"x": np.zeros((6, 1, 1)), "num_classes": 1, **options})


def test_relu_sends_a_signalling_nan_to_zero():
    x = np.full(100, 0x7F800001, np.uint32).view(np.float32)
    assert_same_bits(qk.yolo(x, 1, activation="relu"), np.zeros(100, np.float32))
