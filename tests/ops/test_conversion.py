"""`prepare_quantize` and `prepare_dequantize`."""

import pickle

import numpy as np
import pytest

import quantkit as qk
from quantkit.graph import Node, Tensor
from quantkit.jit.steps import run_steps
from quantkit.ops import conversion
from quantkit.ops.conversion import prepare_dequantize, prepare_quantize
from quantkit.runtimes import find_runtime
from tests.golden_cases import assert_same_bits
from tests.test_convert_properties import UINT8, awkward_values


@pytest.mark.parametrize("runtime", [*qk.RUNTIMES, "tflite:single"])
def test_plans_equal_their_references_and_the_functions(runtime):
    x = awkward_values(np.random.default_rng(1), UINT8, spacing=1)
    for encoding in UINT8, qk.Plain("float16"), qk.Plain("bfloat16"), qk.Plain("int8"):
        forth, back = prepare_quantize(encoding, runtime), prepare_dequantize(encoding, runtime)
        codes = forth(x)
        assert_same_bits(codes, forth.reference(x))
        assert_same_bits(codes, qk.quantize(x, encoding, runtime=runtime))
        assert_same_bits(back(codes), back.reference(codes))


def test_a_repeated_call_still_looks_at_its_arguments():
    x = np.random.default_rng(8).normal(0, 1, (20, 20)).astype(np.float32)
    plan = prepare_quantize(qk.Affine("uint8", np.linspace(0.01, 0.1, 20), 100, axis=0))
    out = np.empty(x.shape, np.uint8)
    for given in x, x + 1, x.T, x.astype(">f4"), x.astype(np.int32), x.tolist():
        assert plan(given, out=out) is out
        assert_same_bits(out, plan.reference(np.array(given, np.float32)))
    assert_same_bits(plan(x.T), plan.reference(x.T))
    assert_same_bits(plan(x, out=out.T), plan.reference(x))
    assert_same_bits(plan(x[:, :5]), plan.reference(x[:, :5]))
    for wrong in out.view(np.int8), out.ravel(), out[:10], np.broadcast_to(out, out.shape), out.tolist():
        with pytest.raises(qk.QuantkitError):
            plan(x, out=wrong)
    expected = plan.reference(x)
    assert_same_bits(plan(x, out=x.ravel().view(np.uint8)[:400].reshape(20, 20)), expected)


def test_a_plan_that_has_run_can_be_pickled():
    for plan, given in (prepare_quantize(UINT8, "onnx"), [0.5, 1]), (prepare_dequantize(UINT8), [3, 4]):
        expected = plan(given, out=plan(given))
        copy = pickle.loads(pickle.dumps(plan))
        assert copy == plan
        assert_same_bits(copy(given), expected)


def test_a_cast_of_integers_keeps_every_digit():
    assert prepare_quantize(qk.Plain("int32"))([2**24 + 1, 2**40]).tolist() == [2**24 + 1, 2**31 - 1]


def test_as_operators():
    x, q = np.zeros(3, np.float32), np.zeros(3, np.uint8)
    reals, codes = Tensor(0, "x", (3,), x.dtype), Tensor(1, "q", (3,), q.dtype, qk.Affine("uint8", 0.5, 3))
    runtime = find_runtime("tflite")
    steps = conversion.quantize(Node("QUANTIZE", (reals,), (codes,)), runtime).bind([x], [q])
    back = conversion.dequantize(Node("DEQUANTIZE", (codes,), (reals,)), runtime)
    x[:] = 0.25, -9, 1
    run_steps([*steps, *back.bind([q], [x])])
    assert (q.tolist(), x.tolist()) == ([4, 0, 5], [0.5, -1.5, 1])
    with pytest.raises(qk.QuantkitError, match="must be uint8"):
        back.results(x)
