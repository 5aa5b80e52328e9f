import numpy as np
import pytest

import quantkit as qk
from quantkit.files.stored_layout import LayoutChange

X = np.arange(1, 1 + 2 * 6 * 3 * 5).reshape(2, 6, 3, 5)


def test_channel_blocks_are_where_a_driver_indexes_them():
    stored = LayoutChange.parse("nchw:NC1HW8C2=4").apply(X, X.shape, fill=-1)
    assert stored.shape == (2, 2, 3, 8, 4) and np.count_nonzero(stored != -1) == X.size
    for n, c, h, w in np.ndindex(X.shape):
        assert stored[n, c // 4, h, w, c % 4] == X[n, c, h, w]
    back = LayoutChange.parse("nc1hw8c0=4:nhwc").apply(stored.ravel(), X.shape)
    assert np.array_equal(back, X.transpose(0, 2, 3, 1))


def test_padded_axes():
    stored = np.pad(X, [(0, 0), (0, 2), (0, 0), (0, 11)])
    assert np.array_equal(LayoutChange.parse("nchw:nc4hw16").apply(X, X.shape), stored)
    assert np.array_equal(LayoutChange.parse("nc4hw16:nchw").apply(stored, X.shape), X)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nchw", "same letters twice"),
        ("nchw:nhw", "same letters twice"),
        ("nnhw:nnhw", "one letter an axis"),
        ("nchw0:nchw", "one letter an axis"),
        ("nc1hwc2:nchw", "nc1hwc2=16"),
        ("chw:hwc", "names 3 axes"),
        ("nchw8:nchw", "needs 288 values, and there are 180"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(qk.QuantkitError, match=message):
        LayoutChange.parse(text).apply(X, X.shape)
