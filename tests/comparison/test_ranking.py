import ml_dtypes
import numpy as np
import pytest

import quantkit as qk
from tests.golden_cases import case_id, layout_cases


def sorted_indices(values):
    """Python's stable sort, on exact values."""
    items = np.ravel(values).tolist()
    return sorted(range(len(items)), key=lambda i: (1, 0) if items[i] != items[i] else (0, -items[i]))


@pytest.mark.parametrize("case", layout_cases("top_k"), ids=case_id)
def test_matches_the_boards_except_for_their_defects(case):
    indices, values = qk.top_k(np.float32(case.values), case.k)
    if case.shows_defect:
        assert indices.tolist() == sorted_indices(case.values)[: case.k] != case.y["indices"]
    else:
        assert (indices.tolist(), values.tolist()) == (case.y["indices"], case.y["values"])


@pytest.mark.parametrize("dtype", ["uint8", "int8", "float16", "float32", ml_dtypes.bfloat16])
def test_every_k_ranks_as_a_stable_sort(dtype):
    pool = [0, 1, 2, 127, -128, -1]
    if np.dtype(dtype).kind not in "iu":
        pool += [np.nan, np.inf, -np.inf, -0.0]
    values = np.random.default_rng(0).choice(pool, (5, 8)).astype(dtype).T
    before = values.tobytes()
    for k in range(values.size + 2):
        top = qk.top_k(values, k)
        assert top.indices.tolist() == sorted_indices(values)[:k]
        assert top.values.tobytes() == values.ravel()[top.indices].tobytes()
    assert values.tobytes() == before


def test_empty_and_scalar():
    assert qk.top_k([], 3).indices.tolist() == []
    assert qk.top_k(-2.5).values.tolist() == [-2.5]


@pytest.mark.parametrize(("values", "k"), [([1], -1), ([1], 1.5), (["a"], 1)])
def test_bad_arguments(values, k):
    with pytest.raises(qk.QuantkitError):
        qk.top_k(values, k)
