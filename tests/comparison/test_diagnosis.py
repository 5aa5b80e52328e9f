import numpy as np
import pytest

import quantkit as qk
from tests.injected_faults import FAULTS, NO_FAULT, add_noise, mobilenet_tensors, trials

UINT8 = qk.Affine("uint8", 0.02, 128)


@pytest.fixture
def x():
    return np.random.default_rng(0).normal(0, 0.7, (1, 12, 10, 3)).astype(np.float32)


def cause_of(*arguments, **options):
    return qk.compare(*arguments, **options).causes[0]


def check_rates(cases, real_data, noisy):
    kinds = [kind for kind in FAULTS if not (noisy and kind == "rounding")]
    found = {kind: [named for named, _ in trials(kind, cases, 0, real_data, noisy=noisy)] for kind in kinds}
    right = {kind: found[kind].count(kind) / cases for kind in kinds}
    assert np.mean(list(right.values())) >= 0.95 and min(right.values()) >= 0.75, right


@pytest.mark.parametrize("noisy", [False, True])
def test_the_first_cause_is_right(noisy):
    check_rates(25, (), noisy)


@pytest.mark.parametrize("noisy", [False, True])
def test_the_first_cause_is_right_with_mobilenet(shared, noisy):
    check_rates(12, mobilenet_tensors(shared / "networks/mobilenet_v1"), noisy)


@pytest.mark.parametrize("name", NO_FAULT)
def test_no_fault_gets_no_cause(name):
    assert {named for named, _ in trials(name, 40, 0)} == {None}


def _spike(index, size=1001, floor=0):
    return np.where(np.arange(size) == index, 255, floor)


@pytest.mark.parametrize(
    ("expected", "actual"),
    [
        ([5], [8]),
        ([1, 2], [2, 1]),
        ([10, 20, 30, 40], [11, 21, 31, 41]),
        ([100] * 50, [103] * 50),
        (_spike(16), _spike(260)),
        (_spike(16), _spike(-1)),
        (_spike(3, floor=np.arange(1001) % 2), _spike(3)),
        (np.arange(200), [0] * 200),
        (np.arange(200), np.arange(200)[::-1]),
        (np.arange(200), np.arange(200) - np.arange(200) % 2),
    ],
)
@pytest.mark.parametrize("encoding", [None, UINT8, qk.Affine("uint8", 1 / 256, 0)])
def test_coincidences_get_no_cause(expected, actual, encoding):
    assert qk.compare(expected, actual, encoding).causes == ()


def test_rounding_names_exactly_the_runtimes_that_match():
    # The values and each runtime's codes, with scale 1 and zero point 3, come from the real runtimes.
    values, encoding = [0.49999997, -0.49999997, 0.5, -0.5, 1.5, 2.5, -2.5], qk.Affine("int8", 1, 3)
    for codes, runtimes in (
        ([3, 3, 4, 2, 5, 6, 0], ["tflite"]),
        ([3, 3, 3, 3, 5, 5, 1], ["xnnpack", "onnx"]),
        ([4, 2, 4, 2, 4, 6, 0], ["torch"]),
    ):
        cause = cause_of(values, codes, encoding)
        assert (cause.kind, cause.parameters["runtimes"]) == ("rounding", runtimes)


def test_one_tie_in_a_large_tensor_is_found():
    x = np.random.default_rng(0).integers(-100, 100, 1_200_000).astype(np.float32)
    x[777_777], encoding = 2.5, qk.Affine("int8", 1)
    cause = cause_of(x, np.rint(x).astype(np.int8), encoding)
    assert (cause.kind, cause.explained, cause.remaining) == ("rounding", 1, 0) and cause.examined < x.size


def test_rounding_to_even_is_not_taken_for_another_fault():
    x, encoding = np.append(np.arange(100) + 0.5, 127.4).astype(np.float32), qk.Affine("int8", 1)
    even = np.rint(x).astype(np.int8)
    assert [cause.kind for cause in qk.compare(even, x, encoding).causes] == ["rounding"]
    clipped = np.append(x, np.float32(-128.6)), np.append(even, np.int8(-128))
    assert [cause.kind for cause in qk.compare(*clipped, encoding).causes] == ["rounding"]


def test_ten_scores_are_enough_for_a_zero_point_off_by_one():
    scores = np.array([12, 200, 31, 97, 140, 66, 5, 181, 77, 120], np.uint8)
    assert cause_of(scores, scores + 1, UINT8).parameters["zero_point"] == 129


def test_no_impossible_zero_point_is_advised(x):
    codes = qk.quantize(x, qk.Affine("uint8", 0.04, 100))
    cause = cause_of(codes, codes + 9, qk.Affine("uint8", 0.04, 250))
    assert cause.kind == "zero-point" and "259" not in cause.fix


def test_truncation(x):
    cause = cause_of(x, (x / np.float32(0.02) + 128).clip(0, 255).astype(np.uint8), UINT8)
    assert (cause.kind, cause.parameters["runtimes"], cause.remaining) == ("rounding", [], 0)


def test_truncated_float16(x):
    truncated = (x.view(np.uint32) & 0xFFFFE000).view(np.float32).astype(np.float16)
    assert cause_of(x, truncated, qk.Plain("float16")).parameters["runtimes"] == ["ovxlib"]


def test_fitted_values(x):
    def fitted(encoding, given=UINT8):
        return cause_of(x, qk.quantize(x, encoding), given).parameters

    assert fitted(qk.Affine("uint8", 0.02, 121))["zero_point"] == 121
    assert fitted(qk.Affine("uint8", 0.025, 128))["scale"] == pytest.approx(0.025, rel=1e-6)
    both = fitted(qk.Affine("uint8", 0.03, 100))
    assert (both["scale"], both["zero_point"]) == (pytest.approx(0.03, rel=0.01), 100)
    assert fitted(qk.FixedPoint("int16", 7), qk.FixedPoint("int16", 8))["position"] == 7
    dump = qk.dequantize(qk.quantize(x, UINT8), qk.Affine("uint8", 0.027, 128))
    assert cause_of(x, dump, UINT8).parameters["scale"] == pytest.approx(0.027, rel=0.002)


def test_counts_come_from_applying_the_fault(x):
    codes = qk.quantize(x, UINT8)
    actual = codes + 5
    actual.flat[[3, 50]] += 1
    cause = cause_of(codes, actual)
    assert (cause.differing, cause.explained, cause.remaining, cause.remaining_error) == (360, 358, 2, 1)


@pytest.mark.filterwarnings("error")
def test_real_values_without_an_encoding(x):
    assert cause_of(x, x * 255).parameters["ratio"] == pytest.approx(255)
    assert cause_of(x, x + 0.25).parameters["shift"] == pytest.approx(0.25, rel=1e-3)
    assert cause_of(x, np.clip(x, 0, None)).parameters == {"low": 0}
    assert cause_of(x, x.byteswap()).kind == cause_of(x.byteswap(), x).kind == "byte-order"


@pytest.mark.parametrize("shapes", ["both", "expected", "actual", "neither"])
def test_the_printed_permutation_gives_actual(x, shapes):
    expected = qk.quantize(x, UINT8)
    actual = expected.transpose(0, 3, 1, 2)
    cause = cause_of(
        expected if shapes in ("both", "expected") else expected.ravel(),
        actual if shapes in ("both", "actual") else actual.ravel(),
    )
    shape, permutation = cause.parameters["shape"], cause.parameters["permutation"]
    assert np.array_equal(expected.reshape(shape).transpose(permutation).ravel(), actual.ravel())
    assert "(0, 3, 1, 2)" in cause.detail


def test_layout_and_channel_order_together(x):
    cause = cause_of(x, x[..., ::-1].transpose(0, 3, 1, 2))
    assert cause.kind == "layout" and "red and blue" in cause.detail and cause.remaining == 0


def test_layout_under_a_networks_own_noise(x):
    noisy = x + np.random.default_rng(1).normal(0, 0.06, x.shape)
    assert cause_of(x, qk.quantize(noisy, UINT8).transpose(0, 3, 1, 2), UINT8).kind == "layout"


@pytest.mark.parametrize("length", [3, 128, 5000])
def test_a_header_on_either_side(x, length):
    codes = qk.quantize(x, qk.FixedPoint("int16", 8)).ravel()
    longer = np.concatenate([np.zeros(length, np.int16), codes])
    for arguments, side in ((codes, longer), "actual"), ((longer, codes), "expected"):
        report = qk.compare(*arguments, tolerance=1e6)
        assert report.causes[0].parameters == {"side": side, "elements": length, "bytes": 2 * length}
        assert not report.passed


def test_a_header_before_a_noisy_sparse_tensor():
    rng = np.random.default_rng(0)
    codes = np.zeros(1001, np.uint8)
    codes[rng.choice(1001, 8)] = rng.integers(2, 200, 8)
    assert cause_of(codes, add_noise(rng, np.pad(codes, (16, 0)))).parameters["elements"] == 16


@pytest.mark.parametrize("dtype", ["int16", "uint16"])
@pytest.mark.parametrize("length", [1, 5, 17])
def test_a_header_of_an_odd_number_of_bytes(x, dtype, length):
    encoding = qk.Affine(dtype, 0.0002, 0 if dtype == "int16" else 32768)
    codes = qk.quantize(x, encoding)
    late = np.frombuffer((b"P" * length + codes.tobytes())[: codes.nbytes], dtype)
    cause = cause_of(x, late, encoding)
    assert (cause.kind, cause.parameters["bytes"], cause.remaining) == ("offset", length, 0)


def test_wrapping_instead_of_saturating(x):
    encoding = qk.Affine("int8", 0.01)
    cause = cause_of(x, np.rint(x / np.float32(0.01)).astype(np.int64).astype(np.int8), encoding)
    assert (cause.kind, cause.parameters) == ("saturation", {"wraps": True})


def test_codes_written_as_real_values(x):
    cause = cause_of(x, qk.quantize(x, UINT8).astype(np.float32), UINT8)
    assert cause.kind == "quantized-twice" and "--actual-dtype uint8" in cause.fix


def test_signedness_with_the_board_first(x):
    dump = (qk.quantize(x, UINT8).view(np.int8) - np.float32(128)) * np.float32(0.02)
    assert cause_of(dump, x, UINT8).parameters == {"expected_type": "int8", "actual_type": "uint8"}
    assert cause_of(qk.quantize(2 * x, UINT8) ^ 0x80, 2 * x, UINT8).kind == "signedness"


def test_one_misread_sign_is_enough():
    assert cause_of([4, -7, 90, 0], [4, 249, 90, 0]).kind == "signedness"


def test_per_channel_encoding(x):
    def encoding(factor=1, shift=0):
        return qk.Affine("int8", np.array([0.02, 0.03, 0.05]) * factor, np.array([0, 5, -9]) + shift, axis=3)

    assert cause_of(x, qk.quantize(x, encoding(shift=4)), encoding()).parameters == {"shift": 4}
    assert cause_of(x, qk.quantize(x, encoding(factor=2)), encoding()).parameters["ratio"] == 0.5
