import numba
import numpy as np
import pytest

import quantkit as qk
from quantkit import scalar
from tests.golden_cases import assert_same_bits, case_id, golden_cases


def each(function, values, like, *arguments):
    return np.array([function(value, *arguments) for value in values], like.dtype)


@pytest.mark.parametrize("case", golden_cases("quantize", "quantize"), ids=case_id)
def test_quantize(case):
    arguments = case.scale, case.zero_point, case.dtype, case.runtime
    assert_same_bits(each(scalar.quantize, case.x, case.y, *arguments), case.y)


def test_dequantize():
    for case in golden_cases("dequantize", "dequantize"):
        assert_same_bits(
            each(scalar.dequantize, case.q[:300], case.y, case.scale, case.zero_point), case.y[:300]
        )


def test_cast():
    for case in golden_cases("quantize", "cast"):
        assert_same_bits(each(scalar.cast, case.x, case.y, case.dtype), case.y)


def test_fixed_point():
    for case in golden_cases("fixed_point", "fixed_point_quantize"):
        arguments = case.fixed_point_pos, case.dtype, case.runtime
        assert_same_bits(each(scalar.quantize_fixed_point, case.x, case.y, *arguments), case.y)
    for case in golden_cases("fixed_point", "fixed_point_dequantize"):
        assert_same_bits(each(scalar.dequantize_fixed_point, case.q, case.y, case.fixed_point_pos), case.y)


def test_float16():
    for case in golden_cases("float16", "float16_encode"):
        assert_same_bits(each(scalar.encode_float16, case.x, case.y, case.runtime), case.y)
    for case in golden_cases("float16", "float16_decode"):
        assert_same_bits(each(scalar.decode_float16, case.q, case.y, case.runtime), case.y)


def test_multipliers():
    for case in golden_cases("requantize", "quantize_multiplier"):
        assert_same_bits(each(scalar.quantize_multiplier, case.real, case.y, case.rounding), case.y)
    for case in golden_cases("requantize", "multiply_by_quantized_multiplier"):
        triples = zip(case.x, case.multiplier, case.shift, strict=True)
        assert [
            scalar.multiply_by_quantized_multiplier(*t, case.rounding) for t in triples
        ] == case.y.tolist()


def test_every_function_works_in_a_users_njit_code():
    @numba.njit
    def mine(x, codes):
        multiplier, shift = scalar.quantize_multiplier(0.25)
        return (
            scalar.quantize(x, 0.5, 3, "uint8"),
            scalar.quantize(x, 0.5, 3, np.uint8, "tflite"),
            scalar.quantize(x, 0.5, 3, dtype=codes.dtype, runtime="onnx"),
            scalar.dequantize(codes[0], 0.5, 3),
            scalar.quantize_fixed_point(x, 2, "int16"),
            scalar.dequantize_fixed_point(-5, -1),
            scalar.cast(x, "int8"),
            scalar.encode_float16(x),
            scalar.decode_float16(0x7C00),
            scalar.decode_float16(0x7C00, "onnx"),
            scalar.encode_bfloat16(x),
            scalar.decode_bfloat16(0x3FC0),
            scalar.multiply_by_quantized_multiplier(-6, multiplier, shift),
            scalar.multiply_by_quantized_multiplier(-6, multiplier, shift, rounding="single"),
        )

    expected = 1, 0, 1, -1.5, -5, -10, -1, 0xBD00, 65536, np.inf, 0xBFA0, 1.5, -2, -1
    assert mine(-1.25, np.zeros(1, np.uint8)) == expected


def test_a_float64_is_rounded_to_float32_first():
    just_over_a_tie = 1 + 2.0**-11 + 2.0**-30
    expected = np.float32(just_over_a_tie).astype(np.float16).view(np.uint16)
    assert (
        scalar.encode_float16(just_over_a_tie, "onnx") == scalar.encode_float16(just_over_a_tie) == expected
    )


def test_a_users_fast_math_does_not_reach_our_arithmetic():
    @numba.njit(fastmath=True)
    def mine(x, scale, zero_point, out):
        for index in range(x.size):
            out[index] = scalar.quantize(x[index], scale, zero_point, out.dtype, "vx-delegate")
        return out

    cases = [
        c for c in golden_cases("quantize", "quantize") if (c.runtime, c.dtype) == ("vx-delegate", "uint8")
    ]
    assert cases
    for case in cases:
        assert_same_bits(mine(case.x, case.scale, case.zero_point, np.empty_like(case.y)), case.y)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: scalar.quantize(1, 0, 0, "uint8"), "scale"),
        (lambda: scalar.dequantize(1, np.nan, 0), "scale"),
        (lambda: scalar.quantize(1, 1, 256, "uint8"), "zero point"),
        (lambda: scalar.quantize(1, 1, 0.5, "uint8"), "zero point"),
        (lambda: scalar.quantize(1, 1, 0, "uint8", "tensorrt"), "unknown runtime"),
        (lambda: scalar.quantize_fixed_point(1, 31, "int8"), "position"),
        (lambda: scalar.quantize_multiplier(-1.0), "negative"),
        (lambda: scalar.multiply_by_quantized_multiplier(1, 1, 31), "shift"),
        (lambda: scalar.multiply_by_quantized_multiplier(2**31, 1, 0), "int32"),
        (lambda: scalar.multiply_by_quantized_multiplier(100, 0.25, 0), "multiplier must be whole"),
        (lambda: scalar.quantize_fixed_point(10, 1.5, "int8"), "position must be whole"),
        (lambda: scalar.dequantize(1.7, 1, 0), "code"),
        (lambda: scalar.dequantize(1, 1, 0.9), "zero point"),
        (lambda: scalar.dequantize_fixed_point(np.nan, 0), "code"),
        (lambda: scalar.decode_float16(1.5), "bits"),
        (lambda: scalar.decode_bfloat16(0x13FC0), "bits"),
        (lambda: scalar.quantize(np.ones(2), 1, 0, "uint8"), "single"),
        (lambda: scalar.encode_float16(np.ones(0)), "single"),
        (lambda: scalar.decode_float16(np.float16(1)), "not float16"),
        (lambda: scalar.cast("1", "int8"), "numbers"),
        (lambda: scalar.cast(2**70, "int8"), "64 bits"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(qk.QuantkitError, match=message):
        call()


def test_whole_floats_and_0d_arrays_are_numbers():
    assert scalar.dequantize(np.array(9, np.uint8), 0.5, 3.0) == 3
    assert scalar.quantize(np.array(3.0), 0.5, 3.0, "uint8") == 9


def test_a_name_must_be_a_known_constant_in_njit_code():
    with pytest.raises(numba.TypingError, match="must be a constant"):
        numba.njit(lambda runtime: scalar.encode_float16(1.0, runtime))("vnn")
    with pytest.raises(numba.TypingError, match="unknown runtime 'nope'"):
        numba.njit(lambda: scalar.encode_float16(1.0, "nope"))()
