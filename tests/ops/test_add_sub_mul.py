import dataclasses
import pickle

import numpy as np
import pytest

import quantkit as qk
from tests.golden_cases import assert_same_bits
from tests.live_runtimes import litert, tflite_micro

ALL_PAIRS = tuple(np.indices((256, 256), np.uint8).reshape(2, -1).view(np.int8))
ACTIVATIONS = "none", "relu", "relu6", "relu_n1_to_1"


def int8(*pairs):
    return [qk.Affine("int8", *pair) for pair in pairs]


SMALL_RATIO = int8((0.09375, 87), (0.0625, 81), (0.25, 1))


def random_encodings(rng, dtype="int8"):
    """Half of the sets have scales in small whole ratios, which are full of ties."""
    unit = rng.choice([2.0**-5, 10 ** rng.uniform(-3, -1)])
    scales = unit * (rng.integers(1, 9, 3) if rng.random() < 0.5 else 10 ** rng.uniform(-1, 1, 3))
    zero_points = rng.integers(-128, 128, 3) * (dtype == "int8")
    return [qk.Affine(dtype, *pair) for pair in zip(scales, zero_points, strict=True)]


@pytest.mark.parametrize("operator", ["add", "sub", "mul"])
def test_all_int8_pairs_match_tflite_micro(operator):
    pytest.importorskip("tflite_micro")
    rng, kernels = np.random.default_rng(1), set()
    for _ in range(100):
        encodings, activation = random_encodings(rng), rng.choice(ACTIVATIONS, p=[0.7, 0.1, 0.1, 0.1])
        run = tflite_micro(operator.upper(), encodings[:2], encodings[2], *ALL_PAIRS, activation=activation)
        plan = getattr(qk, f"prepare_{operator}")(*encodings, activation=activation)
        assert_same_bits(plan(*ALL_PAIRS), run())  # the runtime's own steps
        assert_same_bits(plan.evaluate(*ALL_PAIRS)[0], run())  # the shortcut
        kernels.add(plan._fastest.kernel[0].split(".")[-1])
    formulas = {"linear", "small_ratio"} if operator != "mul" else set()
    assert kernels == {"look_up", *formulas}, "the sets must reach every shortcut"


@pytest.mark.parametrize("rounding", ["double", "single"])
def test_both_kernels_equal_the_reference_on_any_length(rounding):
    rng = np.random.default_rng(6)
    for encodings in SMALL_RATIO, *(random_encodings(rng) for _ in range(20)):
        plan = qk.prepare_sub(*encodings, rounding=rounding)
        for size in 3, 21, 5003:
            a, b = rng.integers(-128, 128, (2, size), np.int8)
            assert_same_bits(plan(a, b), plan.reference(a, b))
            assert_same_bits(plan._fastest.loop(a.shape, b.shape).run(None, a, b), plan.reference(a, b))


def test_a_shortcut_is_sought_only_once_it_would_have_paid():
    plan = dataclasses.replace(qk.prepare_add(*SMALL_RATIO))
    expected = plan(*ALL_PAIRS)
    assert "_fastest" not in vars(plan)
    for _ in range(100):
        assert_same_bits(plan(*ALL_PAIRS), expected)
    assert vars(plan)["_fastest"].kernel[0] == "elementwise.pairs.small_ratio"


@pytest.mark.parametrize("operator", ["add", "sub"])
def test_the_power_of_two_kernel_matches_litert(operator):
    pytest.importorskip("ai_edge_litert")
    a, b = np.random.default_rng(7).integers(-(2**15), 2**15, (2, 5000), np.int16)
    encodings = [qk.Affine("int16", scale) for scale in (2**-10, 2**-12, 2**-10)]
    expected = litert(
        operator.upper(), encodings[:2], encodings[2], a, b, kernels="own", pot_scale_int16=True
    )()
    assert_same_bits(getattr(qk, operator)(a, b, *encodings, pot_scale_int16=True), expected)
    assert not np.array_equal(getattr(qk, operator)(a, b, *encodings), expected)


@pytest.mark.parametrize("operator", ["add", "sub", "mul"])
def test_int16_matches_tflite_micro(operator):
    pytest.importorskip("tflite_micro")
    rng = np.random.default_rng(2)
    for _ in range(10):
        encodings, (a, b) = random_encodings(rng, "int16"), rng.integers(-(2**15), 2**15, (2, 5000), np.int16)
        if operator == "mul":
            encodings[2] = qk.Affine("int16", encodings[0].scale * encodings[1].scale * rng.uniform(1e4, 4e4))
        expected = tflite_micro(operator.upper(), encodings[:2], encodings[2], a, b)()
        assert_same_bits(getattr(qk, operator)(a, b, *encodings), expected)


@pytest.mark.parametrize("operator", ["add", "sub"])
def test_all_int8_pairs_match_xnnpack(operator):
    pytest.importorskip("ai_edge_litert")
    rng = np.random.default_rng(3)
    for _ in range(20):
        encodings, activation = random_encodings(rng), rng.choice(ACTIVATIONS)
        run = litert(operator.upper(), encodings[:2], encodings[2], *ALL_PAIRS, activation=activation)
        ours = getattr(qk, operator)(*ALL_PAIRS, *encodings, activation=activation, runtime="xnnpack")
        assert_same_bits(ours, run())


def test_broadcasting_equals_the_materialised_inputs():
    rng = np.random.default_rng(4)
    plan = qk.prepare_sub(*int8((0.0213, -7), (0.0347, 12), (0.0461, 3)))
    for _ in range(300):
        shape = rng.choice([1, 2, 3, 5, 17, 64, 70], rng.integers(0, 5))
        shapes = [np.where(rng.random(shape.size) < 0.4, 1, shape)[rng.integers(0, 2) :] for _ in "ab"]
        if shape.prod() < 200_000:
            a, b = (rng.integers(-128, 128, each, np.int8) for each in shapes)
            assert_same_bits(plan(a, b), plan(*(each.copy() for each in np.broadcast_arrays(a, b))))
    assert plan(np.zeros((0, 3), np.int8), [1, 2, 3]).shape == (0, 3)


def test_scales_that_are_powers_of_two_need_no_table():
    plan = qk.prepare_add(*int8((0.03125, 101), (0.25, -26), (0.0625, -27)))
    assert plan._fastest.kernel[0] == "elementwise.pairs.linear"


def test_the_output_may_be_an_input():
    a, b = (each[:5001].copy() for each in ALL_PAIRS)
    plan = qk.prepare_add(*int8((0.5, -3), (0.25, 5), (1, -10)))
    expected = plan(a, b)
    assert plan(a, b, out=b) is b
    assert_same_bits(b, expected)


@pytest.mark.parametrize(("rounding", "expected"), [("double", [3, -3, 4, -4]), ("single", [3, -2, 4, -3])])
def test_roundings_part_on_negative_ties(rounding, expected):
    encodings = int8((0.5, 0), (0.5, 0), (1, 0))
    assert qk.add([2, -2, 3, -3], [3, -3, 4, -4], *encodings, rounding=rounding).tolist() == expected


FIRMWARE = {
    "dtype": "int8",
    "left_shift": 20,
    "a_multiplier": 2**30,
    "a_shift": 0,
    "a_zero_point": -3,
    "b_multiplier": 2**30,
    "b_shift": -1,
    "b_zero_point": 5,
    "out_multiplier": 2**30,
    "out_shift": -19,
    "out_zero_point": -10,
}


def test_a_plan_from_firmware_integers():
    plan = qk.AddPlan(**FIRMWARE)
    assert plan(10, -20) == -10
    assert plan == qk.prepare_add(*int8((0.5, -3), (0.25, 5), (1, -10))) == pickle.loads(pickle.dumps(plan))
    assert dataclasses.replace(plan, activation_min=0)(10, -20) == 0


def test_the_xtensa_context_is_in_the_dsps_order():
    context = qk.AddPlan(**FIRMWARE).xtensa_context((2, 1, 4), (3, 1))
    dims = (4, 1, 2, 1), (1, 3, 1, 1), (4, 3, 2, 1)
    assert context == (*dims, -3, 5, -10, 2**30, 2**30, 2**30, 0, -1, -19, -128, 127)
    assert qk.AddPlan(**FIRMWARE).xtensa_context(np.array([2, 1, 4]), [3, 1]) == context


def test_requantize_per_channel_equals_each_channel_alone():
    rng = np.random.default_rng(5)
    sums, scales = rng.integers(-30000, 30000, (50, 4), np.int32), rng.uniform(1e-4, 1e-3, 4)
    target = qk.Affine("int8", 0.1, -5)
    alone = [qk.requantize(sums[:, i], qk.Affine("int32", scale), target) for i, scale in enumerate(scales)]
    assert_same_bits(qk.requantize(sums, qk.Affine("int32", scales, axis=1), target), np.stack(alone, axis=1))


def test_scaling_saturates_where_tflite_overflows():
    scaled = qk.multiply_by_quantized_multiplier([2**31 - 1, -(2**31)], 2**31 - 1, 30)
    assert scaled.tolist() == [2**31 - 1, -(2**31)]


ONE = qk.Affine("int8", 1)
REFUSED = [
    (
        ValueError,
        "1e-06 is too small.*0.5 and 1.*1.90735e-06",
        lambda: qk.prepare_add(*int8((0.5,), (1,), (1e-6,))),
    ),
    (ValueError, "too small", lambda: qk.prepare_sub(*int8((1,), (1,), (2.0**-19,)))),
    (ValueError, r"\(2,\) and \(3,\) do not broadcast", lambda: qk.add([1, 2], [1, 2, 3], ONE, ONE, ONE)),
    (TypeError, "b is uint8", lambda: qk.prepare_add(ONE, qk.Affine("uint8", 1), ONE)),
    (TypeError, "one type", lambda: qk.prepare_add(*[qk.Affine("int32", 1)] * 3)),
    (TypeError, "type uint8", lambda: qk.add(np.zeros(1, np.uint8), [1], ONE, ONE, ONE)),
    (TypeError, "encoding", lambda: qk.add([1], [1], [1, 0], ONE, ONE)),
    (ValueError, "unknown activation", lambda: qk.prepare_add(ONE, ONE, ONE, activation="tanh")),
    (ValueError, "unknown runtime", lambda: qk.prepare_mul(ONE, ONE, ONE, runtime="vnn")),
    (ValueError, "unknown rounding", lambda: qk.prepare_add(ONE, ONE, ONE, rounding="triple")),
    (ValueError, "one scale a tensor", lambda: qk.prepare_add(qk.Affine("int8", [1, 2], axis=0), ONE, ONE)),
    (ValueError, "beyond int32", lambda: qk.prepare_add(*int8(*[(1e-9,)] * 3), activation="relu6")),
    (ValueError, "zero points of 0", lambda: qk.prepare_mul(*[qk.Affine("int16", 1, 1)] * 3)),
    (ValueError, "XNNPACK takes", lambda: qk.prepare_add(*int8((256,), (1,), (1,)), runtime="xnnpack")),
    (TypeError, "XNNPACK", lambda: qk.prepare_add(*[qk.Affine("int16", 1)] * 3, runtime="xnnpack")),
    (
        ValueError,
        "output scale that equals",
        lambda: qk.prepare_add(*(qk.Affine("int16", scale) for scale in (1, 1, 2)), pot_scale_int16=True),
    ),
    (ValueError, "negated", lambda: qk.AddPlan(**{**FIRMWARE, "a_zero_point": 128})),
    (ValueError, "out_shift", lambda: qk.AddPlan(**{**FIRMWARE, "out_shift": 19})),
    (ValueError, "activation_max", lambda: qk.AddPlan(**FIRMWARE, activation_min=5, activation_max=4)),
    (TypeError, "subtract", lambda: qk.AddPlan(**FIRMWARE, subtract="false")),
    (ValueError, "rank 4", lambda: qk.AddPlan(**FIRMWARE).xtensa_context((1,) * 5, (1,))),
    (TypeError, "int8 only", lambda: qk.prepare_add(*[qk.Affine("uint8", 1)] * 3).xtensa_context((1,), (1,))),
    (ValueError, "not negative", lambda: qk.quantize_multiplier(-0.5)),
    (ValueError, "shift", lambda: qk.multiply_by_quantized_multiplier(1, 1, 31)),
]


@pytest.mark.parametrize(("kind", "message", "call"), REFUSED)
def test_bad_arguments(kind, message, call):
    with pytest.raises(kind, match=message) as caught:
        call()
    assert isinstance(caught.value, qk.QuantkitError)
