"""Every operator but the matrix ones, against the live runtimes."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import quantkit as qk
from quantkit.graph import Tensor as GraphTensor
from quantkit.jit.cache import load_kernel
from quantkit.models import read_graph
from quantkit.ops.columns import tflite, xnnpack
from quantkit.ops.copying import copy_steps
from quantkit.ops.look_up import LookUpPlan, every_code
from quantkit.ops.table import Evidence, prepare
from quantkit.runtimes import find_runtime
from tests.live_runtimes import outputs
from tests.random_layers import MATRIX_OPERATORS
from tests.random_operators import MAKERS, TYPES, Draw, like, prepared, random_operator
from tests.tflite_models import Operator, Tensor, layer_model, tflite_model, with_shapes

pytest.importorskip("ai_edge_litert")
pytest.importorskip("tflite_micro")

# Their kernels compile once for each way of broadcasting, which test_add_sub_mul.py goes through.
SLOW_TO_COMPILE = "ADD", "SUB", "MUL", "MINIMUM", "MAXIMUM", "PRELU", "QUANTIZE"


def assert_all_equal(ours, expected):
    for pair in zip(ours if isinstance(ours, tuple | list) else [ours], expected, strict=True):
        assert_array_equal(*pair, strict=True)


def assert_as_the_runtimes(model, *arrays):
    for runtime in "tflite", "xnnpack":
        ours = qk.Interpreter(model, runtime).run(*arrays, raw=True)
        assert_all_equal(ours, outputs(model, *arrays, kernels=runtime))


def test_every_cell_is_tested():
    assert set(tflite.CELLS) == set(xnnpack.CELLS) == {*MAKERS, *MATRIX_OPERATORS}


@pytest.mark.parametrize(("operator", "dtype"), [(name, dtype) for name in MAKERS for dtype in TYPES[name]])
def test_random_operators_equal_the_runtimes(operator, dtype):
    compared = 0
    for seed in range(12):
        model, arrays = random_operator(operator, dtype, seed)
        for runtime in "tflite", "xnnpack":
            plan, cell, operands = prepared(model, arrays, runtime)
            if cell.evidence != Evidence.VERIFIED:
                continue
            expected, compared = outputs(model, *arrays, kernels=runtime), compared + 1
            assert_all_equal(pickle.loads(pickle.dumps(plan)).reference(*operands), expected)
            is_bytes = {operand.itemsize for operand in operands} == {1}
            if operator not in SLOW_TO_COMPILE or (operator == "QUANTIZE" and is_bytes and operands):
                assert_all_equal(plan.evaluate(*operands), expected)
    assert compared >= 12


@pytest.mark.parametrize(
    ("operator", "dtype"), [("MINIMUM", "int8"), ("MAXIMUM", "uint8"), ("PRELU", "int8")]
)
def test_kernels_of_two_inputs(operator, dtype):
    draw = Draw(operator, dtype, 1)
    x, other = draw.tensor((2, 9, 37)), draw.tensor((37,), size=0.1)
    other = replace(other if operator == "PRELU" else like(x, (37,)), data=draw.values(other))
    assert_as_the_runtimes(layer_model(operator, [x, other], like(x)), draw.values(x))


@pytest.mark.parametrize(
    ("operator", "dtype", "most"),
    [
        ("ADD", "int16", 1),
        ("SUB", "int16", 1),
        ("SUM", "int16", 1),
        ("QUANTIZE", "float32", 1),
        ("TANH", "int16", 12),
    ],
)
def test_what_is_approximate_is_as_close_as_its_note_says(operator, dtype, most):
    differences = []
    for seed in range(60):
        model, arrays = random_operator(operator, dtype, seed)
        plan, cell, operands = prepared(model, arrays, "xnnpack")
        if cell.evidence == Evidence.APPROXIMATE:
            (expected,) = outputs(model, *arrays, kernels="xnnpack")
            differences.append(abs(plan.reference(*operands).astype(int) - expected).max())
    assert max(differences) <= most


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_means_that_are_nearly_ties(dtype):
    """With an even count and one scale many means are ties, which XNNPACK's float steps move either way."""
    draw = Draw("MEAN", dtype, 0)
    for count in 6, 14, 28, 196:
        x = draw.tensor((20, count, 200))
        assert_as_the_runtimes(layer_model("MEAN", [x, [1]], like(x), keep_dims=False), draw.values(x))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_a_softmax_of_many_rows(dtype):
    draw = Draw("SOFTMAX", dtype, 0)
    (x,), y, options = MAKERS["SOFTMAX"](draw)
    x = like(x, (3000, 81))
    assert_as_the_runtimes(layer_model("SOFTMAX", [x], y, **options), draw.values(x))


def test_a_softmax_of_many_equal_scores_is_still_right():
    """From a sum of 512 up, TFLite shifts by more than 31 bits, and aborts."""
    x, y = Tensor("x", (1, 5000), "int8", 0.1), Tensor("y", (1, 5000), "int8", 1 / 256, -128)
    plan, _, (codes,) = prepared(
        layer_model("SOFTMAX", [x], y, beta=1.0), [np.zeros(x.shape, np.int8)], "tflite"
    )
    assert set(plan.reference(codes).ravel()) == set(plan.evaluate(codes)[0].ravel()) == {-128}


@pytest.mark.parametrize(
    ("begin", "end", "masks"),
    [
        ([0, 1], [0, 3], {"ellipsis_mask": 1}),
        ([1, 0, 2], [2, 0, 3], {"ellipsis_mask": 2, "shrink_axis_mask": 4}),
        ([0, 1, 0], [0, 3, 0], {"new_axis_mask": 5}),
        ([1], [3], {"end_mask": 0}),
        ([1, 1, 2], [2, 2, 3], {"offset": True}),
    ],
)
def test_strided_slices_that_micro_lacks(begin, end, masks):
    x = Tensor("x", (3, 4, 5), "int8", 1)
    model = layer_model("STRIDED_SLICE", [x, begin, end, [1] * len(begin)], like(x), **masks)
    codes = np.arange(60, dtype=np.int8).reshape(x.shape)
    assert_all_equal(qk.Interpreter(model).run(codes, raw=True), outputs(model, codes, kernels="reference"))


def test_a_mul_from_int16_to_int8():
    draw, x = Draw("MUL", "int16", 0), Tensor("x", (999,), "int16", 2**-15)
    model = layer_model("MUL", [x, x], Tensor("y", None, "int8", 2**-7, 3), activation="none")
    arrays = draw.values(x), draw.values(x)
    for runtime, kernels in ("tflite", "reference"), ("xnnpack", "xnnpack"):
        ours = qk.Interpreter(model, runtime).run(*arrays, raw=True)
        assert_all_equal(ours, outputs(model, *arrays, kernels=kernels))


def test_shapes_are_worked_out_beforehand():
    def constant(values):
        return Tensor("constant", np.shape(values), "int32", data=values)

    x = Tensor("x", (2, 6, 5), "int8", 0.5)
    tensors = [
        x,
        constant([1]),
        constant([2]),
        constant(2),
        constant(-1),
        *[Tensor("n", None, "int32")] * 4,
        like(x),
    ]
    operators = [
        Operator("SHAPE", [0], [5], options={"out_type": "int32"}),
        Operator("STRIDED_SLICE", [5, 1, 2, 1], [6], options={"shrink_axis_mask": 1}),
        Operator("MUL", [6, 3], [7]),
        Operator("PACK", [4, 7], [8], options={"values_count": 2}),
        Operator("RESHAPE", [0, 8], [9]),
    ]
    model = tflite_model(with_shapes(tensors, operators, [0]), operators, [0], [9])
    assert [each.is_constant for each in qk.Interpreter(model).operations] == [True] * 4 + [False]
    assert_as_the_runtimes(model, np.arange(60, dtype=np.int8).reshape(x.shape))


def test_copies_between_any_views_and_from_any_unit():
    """A step is cut at random places, as threads would cut it."""
    rng = np.random.default_rng(0)
    for _ in range(300):
        shape = rng.choice([1, 2, 3, 3, 16, 17, 40], rng.integers(1, 4))
        source = rng.integers(0, 100, shape).astype(rng.choice(["i1", "i1", "i2", "f4"]))
        source = source[tuple(slice(None, None, rng.choice([1, 1, 1, 2, -1])) for _ in shape)]
        source = source.transpose(rng.permutation(len(shape)))
        margin = rng.integers(0, 2)
        whole = np.full(np.add(source.shape, 2 * margin), -1, source.dtype)
        for step in copy_steps(whole[tuple(slice(margin, margin + size) for size in source.shape)], source):
            cut, kernel = int(rng.integers(0, step.size + 1)), load_kernel(*step.kernel)
            assert kernel(cut, step.size, *step.arguments) == kernel(0, cut, *step.arguments) == 0
        assert_array_equal(whole, np.pad(source, margin, constant_values=-1))


@pytest.mark.parametrize(("source", "target"), [("int8", "uint8"), ("uint8", "float32"), ("int16", "int8")])
def test_a_table_for_any_function(source, target):
    def function(codes):
        return (codes.astype(int) * 37 % 101).astype(target)

    plan = LookUpPlan.of(function, source)
    for x in every_code(source)[::-1], every_code(source)[-5:]:
        assert_all_equal([plan.reference(x), *plan.evaluate(x)], [function(x)] * 2)


@pytest.mark.parametrize("operator", MAKERS)
def test_a_damaged_node_is_refused_or_consistent(operator):
    """Whatever passes `check` must be what the reference then gives, since kernels trust those shapes."""
    rng, numbers = np.random.default_rng(0), [-(2**31), -5, -1, 0, 1, 2, 7, 2**31 - 1]

    def damaged(tensor):
        if tensor.is_constant and tensor.dtype == np.int32 and rng.random() < 0.7:
            values = np.where(rng.random(tensor.shape) < 0.5, rng.choice(numbers), tensor.values).astype(
                np.int32
            )
            return replace(tensor, read=lambda: values)
        shape = (
            tuple(rng.choice([0, 1, 3], rng.integers(0, 5)).tolist()) if rng.random() < 0.5 else tensor.shape
        )
        dtype = np.dtype(rng.choice([tensor.dtype.name, "int8", "int16", "int32", "float32", "bool"]))
        encoding = tensor.encoding if dtype == tensor.dtype else None
        if encoding is not None:
            encoding = qk.Affine(dtype.name, rng.choice([1e-30, 1, 1e30]))
        return GraphTensor(
            tensor.id, "damaged", shape, dtype, encoding, tensor.read and (lambda: np.ones(shape, dtype))
        )

    (whole,), refusals = read_graph(random_operator(operator, TYPES[operator][0], 0)[0]).nodes, 0
    for _ in range(60):
        inputs, results = (
            [damaged(each) if rng.random() < 0.3 else each for each in side]
            for side in (whole.inputs, whole.outputs)
        )
        attributes = {
            name: type(value)(rng.choice(numbers))
            if isinstance(value, int | float) and rng.random() < 0.2
            else value
            for name, value in whole.attributes.items()
        }
        node = replace(
            whole,
            inputs=tuple(inputs[: rng.choice([0, 1, *[9] * 18])]),
            outputs=tuple(results),
            attributes=attributes,
        )
        try:
            plan = prepare(node, find_runtime(rng.choice(["tflite", "xnnpack"]))).plan
            plan.check(plan.operands_of(node), node.outputs)
        except qk.QuantkitError:
            refusals += 1
            continue
        found = plan.reference(*(np.ones(each.shape, each.dtype) for each in plan.operands_of(node)))
        specs = [(each.shape, each.dtype) for each in (found if isinstance(found, tuple) else [found])]
        assert specs == [(each.shape, each.dtype) for each in node.outputs]
    assert refusals
