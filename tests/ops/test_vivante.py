"""The `vivante` kernels against their NumPy references. tests/npu compares those with the emulator."""

import pickle
from fractions import Fraction

import numpy as np
import pytest

import quantkit as qk
from quantkit.errors import InvalidValueError
from quantkit.graph import Node
from quantkit.models import read_graph
from quantkit.npu import probe_layers
from quantkit.ops.table import Evidence, prepare
from quantkit.ops.vivante.stages import EngineStage
from quantkit.runtimes import find_runtime
from tests.random_layers import MATRIX_OPERATORS, matrix_layer, small_network
from tests.random_operators import random_operator


def check_kernel(runtime, node, inputs):
    plan, cell = prepare(node, find_runtime(runtime))
    assert np.array_equal(plan.evaluate(*inputs)[0], plan.reference(*inputs))
    return cell.evidence


@pytest.mark.parametrize("runtime", ["vivante:0xBA", "vivante:0x15"])
@pytest.mark.parametrize("operator", probe_layers.MATRIX_OPERATORS)
def test_sums_on_and_beside_ties(runtime, operator):
    rng = np.random.default_rng(1)
    for aim in probe_layers.MULTIPLIERS:
        check_kernel(runtime, *probe_layers.matrix_case(rng, operator, "int8 per channel", aim)[1:])


@pytest.mark.parametrize("operator", MATRIX_OPERATORS[:2])
def test_odd_shapes_on_an_older_chip(operator):
    rng = np.random.default_rng(2)
    for _ in range(12):
        model, x = matrix_layer(rng, operator, "int8")
        check_kernel("vivante:imx8mp", read_graph(model).nodes[0], [x])


def test_a_float_depthwise_layer_near_many_ties():
    rng = np.random.default_rng(3)
    geometry = (1, 40, 40, 96), (1, 3, 3, 96), [], {"stride_h": 1, "stride_w": 1, "depth_multiplier": 1}
    for ties in [False] * 12 + [True] * 4:
        model, x = matrix_layer(rng, "DEPTHWISE_CONV_2D", "int8", ties=ties, geometry=geometry)
        check_kernel("vivante:0x15", read_graph(model).nodes[0], [x])


def test_the_engine_rounds_the_exact_product():
    rng = np.random.default_rng(0)
    multipliers = np.float32([0, 1e-30, 2**-32, 3e-8, 0.25, 1 / 6, 7.5, *2 ** rng.uniform(-31, -20, 200)])
    ties = np.clip(
        (rng.integers(-100, 100, multipliers.size) + 0.5) / np.maximum(multipliers, 1e-20), -2e9, 2e9
    )
    sums = ties.astype(np.int32) + np.arange(-2, 3, dtype=np.int32)[:, None]
    stage = EngineStage(
        dtype=np.dtype("int8"), zero_point=0, activation_min=-128, activation_max=127, multiplier=multipliers
    )
    expected = [
        [round(s * Fraction(m)) for s, m in zip(row, multipliers.tolist(), strict=True)]
        for row in sums.tolist()
    ]
    assert stage.scaled(sums).tolist() == expected


@pytest.mark.parametrize("runtime", ["vivante:0xBA", "vivante:0x1000003B"])
@pytest.mark.parametrize("operator", ["ADD", "SUB", "MUL"])
def test_add_sub_and_mul(runtime, operator):
    a, b = np.indices((256, 256), np.uint8).view(np.int8)
    for scales in (0.01, 0.07, 0.06), (0.43, 0.17, 0.1):
        encodings = [
            qk.Affine("int8", scale, point) for scale, point in zip(scales, (11, -28, -7), strict=True)
        ]
        plan = getattr(qk, f"prepare_{operator.lower()}")(*encodings, runtime=runtime, activation="relu")
        for operands in (a, b), (a[:9], b[:1]):
            assert np.array_equal(pickle.loads(pickle.dumps(plan))(*operands), plan.reference(*operands))


@pytest.mark.parametrize("operator", ["AVERAGE_POOL_2D", "RESIZE_BILINEAR"])
def test_images(operator):
    for seed in range(8):
        model, inputs = random_operator(operator, "int8", seed)
        check_kernel("vivante:0x15", read_graph(model).nodes[0], inputs)


def test_a_chip_has_several_names():
    assert find_runtime("vivante:imx8mp") is find_runtime("vivante:0x009f") is find_runtime("vivante:0x9F")
    assert [find_runtime(f"vivante:{name}").chip.target for name in ("a311d", "STM32MP2")] == [0x88, 0x15]


@pytest.mark.parametrize("name", ["vivante:0x99", "vivante:9F", "vivante:", "vivante"])
def test_an_unknown_chip_lists_the_known_ones(name):
    with pytest.raises(InvalidValueError, match=r"vivante:0xBA, .*imx8mp.*vivante:0x1000003B"):
        qk.Interpreter(small_network(), name)


def test_what_was_not_measured_is_said():
    assert qk.Interpreter(small_network(), "vivante:stm32mp2").unverified == ()
    with pytest.warns(qk.QuantkitWarning, match="CONV_2D is borrowed: the rule of 0xBA"):
        qk.Interpreter(small_network(), "vivante:0x19").run(np.zeros((1, 8, 8, 3)))
    with pytest.warns(qk.QuantkitWarning, match="mul is approximate: within 1 code"):
        qk.prepare_mul(*[qk.Affine("int8", 0.37)] * 3, runtime="vivante:0xBA")
    wide = qk.Affine("int16", 0.5)
    assert (
        prepare(Node.between("ADD", [wide] * 2, wide), find_runtime("vivante:0xBA")).cell.evidence
        is Evidence.BORROWED
    )
    with pytest.raises(InvalidValueError, match="known for int8 and uint8"):
        qk.prepare_add(wide, wide, wide, runtime="vivante:0xBA")
