"""Packed codes in C arrays and hex words, as quantkit and others write them."""

import ml_dtypes
import numpy as np
import pytest

import quantkit as qk
from quantkit.element_types import SMALL_TYPES

CODES = [1, -2, 7, 3, -8, 0, 5, -1, 2]


@pytest.mark.parametrize("name", SMALL_TYPES)
def test_a_header_says_its_own_type_and_shape(tmp_path, name):
    codes = np.array([[0, 1, 1], [1, 0, 1], [1, 1, 0]]).astype(getattr(ml_dtypes, name))
    qk.save(tmp_path / "w.h", codes)
    np.testing.assert_array_equal(qk.load(tmp_path / "w.h"), codes, strict=True)


@pytest.mark.parametrize(
    "text",
    [
        "e1 37 08 f5 02",
        "// one code a word, deadbeef\n@0 1 e 7 3 8 0 5 f 2",
        "37e1\nf508\n0002\n",
        "f508_37e1 00000002",
        "00000002f50837e1",
    ],
)
def test_hex_words_of_any_width(write, text):
    assert qk.load(write(text, "w.hex"), "int4", shape=(9,)).tolist() == CODES


def test_hex_words_that_do_not_fit(write):
    with pytest.raises(qk.QuantkitError, match="7 is wider than uint2"):
        qk.load(write("1 7", "w.hex"), "uint2")
    with pytest.raises(qk.QuantkitError, match="3 digits"):
        qk.load(write("123", "w.hex"), "int4")
