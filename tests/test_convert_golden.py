import numpy as np
import pytest

import quantkit as qk
from tests.golden_cases import assert_same_bits, case_id, golden_cases


def encoding_of(case):
    if case.op == "cast":
        return qk.Plain(case.dtype)
    if case.op.startswith("fixed_point"):
        return qk.FixedPoint(case.dtype, case.fixed_point_pos)
    return qk.Affine(case.dtype, case.scale, case.zero_point, getattr(case, "axis", None))


ENCODE = [
    *golden_cases("quantize", "quantize", "quantize_per_axis", "cast"),
    *golden_cases("fixed_point", "fixed_point_quantize"),
]
DECODE = [
    *golden_cases("dequantize", "dequantize", "dequantize_per_axis", "cast"),
    *golden_cases("fixed_point", "fixed_point_dequantize"),
]


@pytest.mark.parametrize("case", ENCODE, ids=case_id)
def test_quantize(case):
    encoding = encoding_of(case)
    assert_same_bits(qk.quantize(case.x, encoding, runtime=case.runtime), case.y)
    if case.op != "quantize_per_axis":
        # Short cases, such as the NaNs, must meet the widest vectors as well as the tails.
        for length in (1, 20, 200):
            x, y = np.resize(case.x, length), np.resize(case.y, length)
            assert_same_bits(qk.quantize(x, encoding, runtime=case.runtime), y)


@pytest.mark.parametrize("case", DECODE, ids=case_id)
def test_dequantize(case):
    assert_same_bits(qk.dequantize(case.q, encoding_of(case), runtime=case.runtime), case.y)


@pytest.mark.parametrize("case", golden_cases("float16", "float16_encode"), ids=case_id)
def test_float16_encode(case):
    halves = qk.quantize(case.x, qk.Plain("float16"), runtime=case.runtime)
    assert halves.dtype == np.float16
    assert_same_bits(halves.view(np.uint16), case.y)


@pytest.mark.parametrize("case", golden_cases("float16", "float16_decode"), ids=case_id)
def test_float16_decode(case):
    for codes in (case.q, case.q.view(np.float16)):
        assert_same_bits(qk.dequantize(codes, qk.Plain("float16"), runtime=case.runtime), case.y)
