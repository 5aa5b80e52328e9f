import numpy as np
import pytest

import quantkit as qk
from quantkit.ops.columns import tflite_legacy
from tests.golden_cases import assert_same_bits, case_id, golden_cases, layout_cases


def encodings_of(case):
    return (
        qk.Affine(case.dtype, case.a_scale, case.a_zero_point),
        qk.Affine(case.dtype, case.b_scale, case.b_zero_point),
        qk.Affine(case.dtype, case.scale, case.zero_point),
    )


def options_of(case):
    return {"runtime": case.runtime, "rounding": getattr(case, "rounding", "double")}


@pytest.mark.parametrize("case", golden_cases("requantize", "quantize_multiplier"), ids=case_id)
def test_quantize_multiplier(case):
    assert_same_bits(np.stack(qk.quantize_multiplier(case.real, rounding=case.rounding), axis=1), case.y)
    assert qk.quantize_multiplier(case.real[-1], rounding=case.rounding) == tuple(case.y[-1])


@pytest.mark.parametrize("case", golden_cases("requantize", "multiply_by_quantized_multiplier"), ids=case_id)
def test_multiply_by_quantized_multiplier(case):
    def scaled(x, **options):
        return qk.multiply_by_quantized_multiplier(
            x, case.multiplier, case.shift, rounding=case.rounding, **options
        )

    assert_same_bits(scaled(case.x), case.y)
    assert_same_bits(scaled(np.stack([case.x] * 3, axis=1), axis=0), np.stack([case.y] * 3, axis=1))


@pytest.mark.parametrize("case", golden_cases("requantize", "requantize"), ids=case_id)
def test_requantize(case):
    source = qk.Affine(case.in_dtype, case.in_scale, case.in_zero_point)
    target = qk.Affine(case.dtype, case.scale, case.zero_point)
    assert_same_bits(qk.requantize(case.q, source, target, **options_of(case)), case.y)


@pytest.mark.parametrize("case", golden_cases("add", "add", "sub", "mul"), ids=case_id)
def test_operator(case):
    def result(a, b):
        return getattr(qk, case.op)(a, b, *encodings_of(case), activation=case.activation, **options_of(case))

    assert_same_bits(result(case.a, case.b), case.y)
    # Small tensors take the reference kernel, and large ones a shortcut.
    for length in (100, 70_000):
        a, b, y = (np.resize(each, length) for each in np.broadcast_arrays(case.a, case.b, case.y))
        assert_same_bits(result(a, b), y)


@pytest.mark.parametrize("case", golden_cases("add", "add_parameters"), ids=case_id)
def test_add_parameters(case):
    plan = qk.prepare_add(*encodings_of(case), activation=case.activation, **options_of(case))
    pairs = [
        getattr(plan, f"{name}_{part}") for name in ("a", "b", "out") for part in ("multiplier", "shift")
    ]
    assert [plan.left_shift, *pairs, plan.activation_min, plan.activation_max] == case.y.tolist()


@pytest.mark.parametrize("case", layout_cases("xtensa_dims"), ids=case_id)
def test_xtensa_dims(case):
    context = qk.prepare_add(*[qk.Affine("int8", 1.0)] * 3).xtensa_context(case.shape, [])
    assert context[:3] == (tuple(case.y), (1, 1, 1, 1), tuple(case.y))


@pytest.mark.filterwarnings("ignore:.*not a multiple")
@pytest.mark.parametrize("case", golden_cases("yolo", "yolo"), ids=case_id)
def test_yolo(case):
    encoding = qk.Affine(case.dtype, case.scale, case.zero_point) if case.dtype == "uint8" else None
    y = qk.yolo(case.x, case.num_classes, activation=case.activation, a=case.a, b=case.b, encoding=encoding)
    if not case.uses_libm:
        assert_same_bits(y, case.y)
    elif case.dtype == "float32":
        np.testing.assert_allclose(y, case.y, rtol=1e-6, atol=1e-6, strict=True)
    elif case.dtype == "float16":
        np.testing.assert_array_equal(np.isnan(y), np.isnan(case.y))
        np.testing.assert_array_max_ulp(y[~np.isnan(y)], case.y[~np.isnan(y)], maxulp=1)
    else:
        assert np.abs(y.astype(int) - case.y).max() <= 1


@pytest.mark.parametrize("case", golden_cases("legacy_micro", *tflite_legacy.CHANGED), ids=case_id)
def test_what_older_tflite_micro_computes_otherwise(case):
    inputs = [getattr(case, role) for role in "ab" if role in case.arrays]
    older, newer = (
        qk.Interpreter(case.model.tobytes(), runtime).run(*inputs, raw=True)[0]
        for runtime in (case.runtime, "tflite")
    )
    assert_same_bits(older, case.y)
    assert not np.array_equal(newer, case.y)
