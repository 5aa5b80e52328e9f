import itertools

import numpy as np
import pytest

import quantkit as qk
from quantkit import layout
from tests.golden_cases import assert_same_bits, layout_cases


@pytest.mark.parametrize(
    ("op", "compute"),
    [
        ("convert_axis", lambda case: layout.convert_axis(case.axis, case.rank)),
        ("ovx_transpose_perm", lambda case: list(layout.convert_permutation(case.perm))),
        ("transpose_channel_dim", lambda case: layout.transpose_channel_dim(case.perm, case.channel_dim)),
        ("bilinear_kernel_size", lambda case: layout.resize_kernel_size(case.scale)),
        ("bilinear_pad", lambda case: layout.resize_pad(case.scale)),
    ],
)
def test_golden(op, compute):
    for case in layout_cases(op):
        assert compute(case) == case.y, case.id


def test_reorder_refuses_what_the_delegate_answers_with_nothing():
    for case in layout_cases("transpose_vec"):
        if case.y:
            assert list(layout.reorder(case.values, case.perm)) == case.y
        else:
            with pytest.raises(ValueError, match="5 values, but the permutation has 4"):
                layout.reorder(case.values, case.perm)


@pytest.mark.parametrize("method", ["bilinear", "nearest"])
def test_golden_weights(method):
    for case in layout_cases(f"{method}_weights"):
        weights = layout.resize_weights((case.scale_h, case.scale_w), case.channels, method=method)
        assert_same_bits(weights, np.array(case.y, np.float32).reshape(case.shape))


def test_converted_permutation_moves_the_same_bytes():
    x = np.arange(120).reshape(2, 3, 4, 5)
    for permutation in itertools.permutations(range(4)):
        in_openvx = x.T.transpose(layout.convert_permutation(np.array(permutation)))
        np.testing.assert_array_equal(in_openvx.T, x.transpose(permutation))


@pytest.mark.parametrize("method", ["bilinear", "nearest"])
@pytest.mark.parametrize("factor", range(1, 7))
def test_transposed_convolution_resizes(method, factor):
    row = np.random.default_rng(factor).random(9)
    taps = layout.resize_weights((1, factor), 1, method=method)[0, 0, 0]
    spread = np.zeros((row.size - 1) * factor + 1)
    spread[::factor] = row
    pad, size = layout.resize_pad(factor, method=method), row.size * factor
    resized = np.convolve(spread, taps)[pad : pad + size]
    half_pixel = np.interp((np.arange(size) + 0.5) / factor - 0.5, np.arange(row.size), row)
    expected = half_pixel if method == "bilinear" else row.repeat(factor)
    np.testing.assert_allclose(resized[pad : size - pad], expected[pad : size - pad], atol=4e-7)


def test_quantized_weights_round_as_the_delegate_does():
    # 1/16, 3/16 and 9/16 are all ties at this scale, and the zero point is added before rounding.
    codes = layout.resize_weights(2, 2, encoding=qk.Affine("int8", 0.125, -3))
    assert codes.dtype == np.int8
    assert codes[1, 1, :2].tolist() == [[-3, -2, -2, -3], [-2, 2, 2, -2]]
    assert (codes[0, 1] == -3).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: layout.convert_axis(4, 4), "axis 4 does not exist"),
        (lambda: layout.convert_axis(-5, 4), "axis -5 does not exist"),
        (lambda: layout.convert_axis(0, 0), "rank 0"),
        (lambda: layout.convert_axis(1.0, 4), "must be an integer"),
        (lambda: layout.convert_permutation([0, 0]), "not a permutation"),
        (lambda: layout.convert_permutation([0, -1]), "not a permutation"),
        (lambda: layout.convert_permutation(3), "must be a sequence"),
        (lambda: layout.transpose_channel_dim([1, 2], 1), "not a permutation"),
        (lambda: layout.reorder([5, 6], [0, 2]), "not a permutation"),
        (lambda: layout.resize_pad(0), "at least 1"),
        (lambda: layout.resize_kernel_size(2, method="cubic"), "choose from bilinear, nearest"),
        (lambda: layout.resize_weights(1.5, 1), "must be an integer"),
        (lambda: layout.resize_weights((2, 2, 2), 1), "height, width"),
        (lambda: layout.resize_weights(2, 0), "channels must be at least 1"),
        (lambda: layout.resize_weights(10**6, 10**6), "limit"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(qk.QuantkitError, match=message):
        call()
