"""Reads the outputs of the real runtimes in tests/golden."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np

GOLDEN = Path(__file__).parent / "golden"


def golden_cases(file, *ops):
    """The cases of these operations that quantkit must match, with their arrays as attributes."""
    with np.load(GOLDEN / f"{file}.npz") as archive:
        arrays = dict(archive)
    cases = [
        SimpleNamespace(**{**case, **{role: arrays[key] for role, key in case["arrays"].items()}})
        for case in json.loads(str(arrays["cases"]))
        if case["op"] in ops and "exempt" not in case
    ]
    assert cases
    return cases


def layout_cases(op):
    cases = [case for case in json.loads((GOLDEN / "layout.json").read_text())["cases"] if case["op"] == op]
    assert cases
    return [SimpleNamespace(**case) for case in cases]


def case_id(case):
    return case.id


def assert_same_bits(actual, expected):
    """Equal in type, shape and bits, so -0.0 is not 0.0. All NaNs count as equal."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    bits = f"u{actual.itemsize}"
    with np.errstate(invalid="ignore"):
        both_nan = (actual != actual) & (expected != expected)
    np.testing.assert_array_equal(actual.view(bits)[~both_nan], expected.view(bits)[~both_nan])
