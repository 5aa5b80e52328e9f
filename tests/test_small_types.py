"""4-bit and 2-bit integers, small floats, blocks and packing, against ml_dtypes, ONNX and torch."""

import pickle
import warnings

import ml_dtypes
import numba
import numpy as np
import pytest

import quantkit as qk
from quantkit import scalar
from quantkit.element_types import SMALL_FLOAT_TYPES, SMALL_INTEGER_TYPES, SMALL_TYPES, element_type
from tests.golden_cases import assert_same_bits
from tests.onnx_conversions import round_trip
from tests.test_convert_properties import SPECIAL, awkward_values

FLOAT8 = [name for name, kind in SMALL_FLOAT_TYPES.items() if kind.bits == 8]
INT4_BLOCKS = qk.Affine("int4", [[1.0, 2.0]], axis=1, block_size=2)


def every_code(name):
    kind = element_type(name)
    return np.arange(1 << kind.bits, dtype=np.uint8).view(kind.dtype)


def around_every_midpoint(name):
    values = every_code(name).astype(np.float32)
    values = np.unique(abs(values[np.isfinite(values)]))
    values = np.append(values, values[-1] + (values[-1] - values[-2]) * np.float32([1, 2]))  # past the end
    points = np.concatenate([values[1:], values[:-1] / 2 + values[1:] / 2]).view(np.int32)
    x = np.concatenate([*((points + step).view(np.float32) for step in (-1, 0, 1)), SPECIAL])
    return np.concatenate([x, -x])


def assert_same_bytes(actual, expected):
    """Stricter than `assert_same_bits`: one NaN is not another."""
    np.testing.assert_array_equal(actual.view(np.uint8), np.asarray(expected).view(np.uint8))


@pytest.mark.parametrize("name", SMALL_FLOAT_TYPES)
def test_small_floats_equal_ml_dtypes(name):
    x, encoding, codes = around_every_midpoint(name), qk.Plain(name), every_code(name)
    saturate = False if name in FLOAT8 else None
    with np.errstate(all="ignore"):
        expected = x.astype(getattr(ml_dtypes, name))
    for part in np.s_[:], np.s_[-20:], np.s_[-10:]:  # each width of vector
        assert_same_bytes(qk.quantize(x[part], encoding, saturate=saturate), expected[part])
        assert_same_bits(qk.dequantize(codes[part], encoding), codes[part].astype(np.float32))
    assert_same_bits(
        qk.dequantize(np.tile(codes.view(np.uint8), 8), encoding), np.tile(codes, 8).astype("f4")
    )


@pytest.mark.parametrize("name", FLOAT8)
def test_float8_equals_torch(name):
    torch = pytest.importorskip("torch")
    x = around_every_midpoint(name)
    expected = torch.from_numpy(x).to(getattr(torch, name))
    assert_same_bytes(qk.quantize(x, qk.Plain(name), runtime="torch"), expected.view(torch.uint8))
    assert_same_bits(qk.dequantize(expected, qk.Plain(name)), expected.float().numpy())


@pytest.mark.parametrize("saturate", [None, False])
@pytest.mark.parametrize("name", FLOAT8)
def test_float8_equals_onnx_runtime(name, saturate):
    pytest.importorskip("onnxruntime")
    for scale in np.float32([1, 0.3]):
        with np.errstate(all="ignore"):
            x, encoding = around_every_midpoint(name) * scale, qk.Affine(name, scale)
        stored, values = round_trip(x, encoding, saturate=None if saturate is None else int(saturate))
        plan = qk.prepare_quantize(encoding, "onnx", saturate=saturate)
        assert_same_bytes(plan(x), stored)
        assert_same_bits(plan(x), plan.reference(x))
        assert_same_bits(qk.dequantize(plan(x), encoding), values)


@pytest.mark.parametrize("name", SMALL_INTEGER_TYPES)
def test_small_integers_equal_onnx_runtime(name):
    pytest.importorskip("onnxruntime")
    rng = np.random.default_rng(1)
    for zero_point in {*element_type(name).range, 1}:
        encoding = qk.Affine(name, 10 ** rng.uniform(-3, 0), zero_point)
        x = awkward_values(rng, encoding)
        stored, values = round_trip(x, encoding)
        codes = qk.quantize(x, encoding, runtime="onnx")
        assert_same_bytes(qk.pack(codes), stored)
        assert_same_bytes(
            codes, codes.astype(np.int8).astype(codes.dtype)
        )  # the spare bits are ml_dtypes' too
        assert_same_bits(qk.dequantize(codes, encoding), values)


@pytest.mark.parametrize("runtime", ["vnn", "tflite", "xnnpack", "torch"])
def test_int4_under_other_rules(runtime):
    encoding = qk.Affine("int4", 0.3, -3)
    x, plan = awkward_values(np.random.default_rng(2), encoding), qk.prepare_quantize(encoding, runtime)
    assert_same_bits(plan(x), plan.reference(x))


def random_blocks(rng, name, shape, axis, block_size, scale_type=np.float32):
    kind, counts = element_type(name), list(shape)
    counts[axis] = -(-shape[axis] // block_size)
    scales = (rng.uniform(0.1, 1, counts) * rng.choice([-1, 1, 1], counts)).astype(scale_type)
    zero_points = 0 if kind.is_float else rng.integers(*kind.range, counts, endpoint=True)
    encoding = qk.Affine(name, scales, zero_points, axis, block_size)
    # Half are ties, and one in fifty is not an ordinary number.
    x = (rng.integers(-40, 40, shape) / 4 * encoding.parameters(shape)[0]).astype(np.float32)
    x.flat[::50] = np.resize(SPECIAL, x.flat[::50].size)
    return x, encoding


@pytest.mark.parametrize(
    ("shape", "axis", "block_size"),
    [
        ((300, 128), 1, 32),
        ((300, 101), -1, 32),
        ((70, 1000), 1, 300),
        ((9, 5), 1, 2),
        ((3, 403), 1, 4),
        ((3, 403), 1, 5),
        ((9, 5), 1, 99),
        ((20_001,), 0, 32),
        ((101, 70), 0, 32),
        ((128, 3), 0, 16),
        ((5, 100, 9), 1, 32),
        ((5, 33, 70), 1, 16),
        ((7, 6), 1, 1),
    ],
)
def test_int4_blocks_equal_onnx_runtime(shape, axis, block_size):
    pytest.importorskip("onnxruntime")
    x, encoding = random_blocks(np.random.default_rng(3), "int4", shape, axis, block_size)
    stored, values = round_trip(x, encoding)
    room = np.full(x.size + 64, 0xA5, np.uint8)
    codes = qk.quantize(x, encoding, runtime="onnx", out=room[: x.size].view(encoding.dtype).reshape(shape))
    assert (room[x.size :] == 0xA5).all()
    assert_same_bytes(qk.pack(codes), stored)
    assert_same_bits(qk.dequantize(qk.unpack(stored, "int4", shape), encoding), values)


@pytest.mark.parametrize("name", ["uint2", "uint8", "int16", "float8_e4m3fn"])
def test_blocks_of_other_types_equal_onnx_runtime(name):
    pytest.importorskip("onnxruntime")
    x, encoding = random_blocks(np.random.default_rng(4), name, (40, 100), 1, 32)
    stored, values = round_trip(x, encoding)
    codes = qk.quantize(x, encoding, runtime="onnx")
    assert_same_bytes(qk.pack(codes) if name in SMALL_TYPES else codes.ravel(), stored)
    assert_same_bits(qk.dequantize(codes, encoding), values)


@pytest.mark.parametrize("name", ["int4", "float8_e4m3fn"])
def test_float16_values_and_scales_equal_onnx_runtime(name):
    pytest.importorskip("onnxruntime")
    x, encoding = random_blocks(np.random.default_rng(5), name, (40, 100), 1, 32, np.float16)
    with np.errstate(over="ignore"):
        x = x.astype(np.float16)
    stored, values = round_trip(x, encoding)
    codes = qk.quantize(x, encoding, runtime="onnx")
    plan = qk.prepare_quantize(encoding, "onnx")
    assert_same_bits(plan(x), codes)
    assert_same_bits(plan.reference(x), codes)
    assert (plan(x.astype(np.float32)) != codes).sum() > 100  # which is divided in float32
    assert_same_bytes(qk.pack(codes), stored)
    assert_same_bits(qk.dequantize(codes, encoding).astype(np.float16), values)


def test_blocks_shared_among_threads():
    x, encoding = random_blocks(np.random.default_rng(6), "int4", (1601, 1001), 1, 32, ml_dtypes.bfloat16)
    qk.set_num_threads(3)
    forth, back = qk.prepare_quantize(encoding, "onnx"), qk.prepare_dequantize(encoding)
    codes = forth(x)
    assert_same_bits(codes, forth.reference(x))
    assert_same_bits(back(codes), back.reference(codes))


def test_a_large_result_in_blocks():
    x, encoding = random_blocks(np.random.default_rng(4), "int4", (4099, 1024), 1, 32)
    codes = qk.quantize(x, encoding)
    assert_same_bits(qk.dequantize(codes, encoding), qk.dequantize(codes, encoding, out=np.empty_like(x)))


def test_the_cases_that_onnx_ships():
    onnx = pytest.importorskip("onnx")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from onnx.backend.test.case import node
        from onnx.backend.test.case.node import dequantizelinear, quantizelinear  # noqa: F401 (they add cases)
    cases = [
        case for case in node._NodeTestCases if "quantizelinear" in case.name and "expanded" not in case.name
    ]
    assert len(cases) >= 25
    for case in cases:
        (x, scale, *zero_point), (expected,) = (
            [
                onnx.numpy_helper.to_array(a) if isinstance(a, onnx.TensorProto) else np.asarray(a)
                for a in arrays
            ]
            for arrays in case.data_sets[0]
        )
        (operator,) = case.model.graph.node
        options = {each.name: onnx.helper.get_attribute_value(each) for each in operator.attribute}
        quantizes = operator.op_type == "QuantizeLinear"
        axis = options.get("axis", 1) if scale.size > 1 else None
        dtype = (expected if quantizes else x).dtype
        encoding = qk.Affine(dtype, scale, *zero_point, axis=axis, block_size=options.get("block_size"))
        actual = (qk.quantize if quantizes else qk.dequantize)(x, encoding, runtime="onnx")
        np.testing.assert_array_equal(actual.astype(np.float32), expected.astype(np.float32), case.name)


@pytest.mark.parametrize("name", [name for name, kind in SMALL_TYPES.items() if kind.bits < 8] + FLOAT8[:1])
def test_packing_equals_onnx(name):
    numpy_helper = pytest.importorskip("onnx.numpy_helper")
    for shape in (0,), (), (2,), (3,), (7, 9), (2, 1001), (4096,):
        codes = np.asarray(np.random.default_rng(7).choice(every_code(name), shape), element_type(name).dtype)
        stored = numpy_helper.from_array(codes).raw_data
        assert qk.pack(codes).tobytes() == stored
        assert_same_bits(qk.unpack(stored, name, shape), codes)


def test_packing_takes_any_array():
    codes = np.int8([[1, -2, 3], [-8, 7, 0]])
    assert qk.pack(codes.T, "int4").tolist() == [0x81, 0x7E, 0x03]
    assert qk.pack(codes.view(ml_dtypes.int4)).tolist() == [0xE1, 0x83, 0x07]  # whose spare bits are not 0
    assert qk.unpack(np.uint8([0xE1, 0, 0x83])[::2], "int4").tolist() == [1, -2, 3, -8]


def test_scalar_functions_equal_the_bulk_ones():
    @numba.njit
    def loop(x):
        bits = [scalar.encode_small_float(value, "float8_e5m2", "onnx", False) for value in x]
        saturated = [scalar.encode_small_float(value, "float8_e5m2") for value in x]
        values = [scalar.decode_small_float(each, "float8_e5m2") for each in bits]
        return bits, saturated, values, [scalar.quantize(value, 0.5, -3, "int4", "onnx") for value in x]

    x, encoding = around_every_midpoint("float8_e5m2"), qk.Plain("float8_e5m2")
    bits, saturated, values, codes = loop(x)
    assert_same_bytes(np.uint8(bits), qk.quantize(x, encoding, runtime="onnx", saturate=False))
    assert_same_bytes(np.uint8(saturated), qk.quantize(x, encoding))
    assert_same_bits(np.float32(values), qk.dequantize(np.uint8(bits), encoding))
    assert codes == qk.quantize(x, qk.Affine("int4", 0.5, -3), runtime="onnx").tolist()


def test_losses_and_requantizing():
    assert qk.count_losses([464, 465, -np.inf, np.nan], qk.Plain("float8_e4m3fn")) == (2, 1)
    assert qk.count_losses([1e6, np.inf], qk.Plain("float8_e5m2"), runtime="torch") == (1, 0)
    assert qk.count_losses([[7, 8, 14, -18]], INT4_BLOCKS) == (2, 0)
    assert qk.requantize([[1, -8, 3, 7]], INT4_BLOCKS, qk.Affine("int8", 0.5)).tolist() == [[2, -16, 12, 28]]


def test_an_encoding_in_blocks_is_a_value():
    scales = np.float16([[1, 2], [0, -4]])
    encoding = qk.Affine("uint4", scales, [[1, 2], [3, 4]], axis=1, block_size=8)
    copy = pickle.loads(pickle.dumps(encoding))
    scales[0, 0] = 9
    assert copy == encoding and hash(copy) == hash(encoding)
    assert encoding != qk.Affine("uint4", scales, encoding.zero_point, axis=1, block_size=8)
    assert not encoding.scale.flags.writeable and not encoding.zero_point.flags.writeable
    assert "4 blocks of 8" in encoding._repr_html_()


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("must be 0", lambda: qk.Affine("float8_e5m2", 1, 3)),
        ("from -8 to 7", lambda: qk.Affine("int4", 1, 8)),
        ("block_size=", lambda: qk.Affine("int4", [[1, 2]], axis=1)),
        ("axis=", lambda: qk.Affine("int4", [[1, 2]], block_size=2)),
        ("1 or more", lambda: qk.Affine("int4", [1], axis=0, block_size=0)),
        ("finite", lambda: qk.Affine("int4", [np.nan], axis=0, block_size=2)),
        (r"zero points \(2,\)", lambda: qk.Affine("int4", [[1, 2]], [0, 1], axis=1, block_size=2)),
        (r"need scales of shape \(1, 3\)", lambda: qk.quantize(np.zeros((1, 5)), INT4_BLOCKS)),
        ("8-bit floats", lambda: qk.quantize([1], qk.Affine("int8", 1), saturate=False)),
        ("8-bit floats", lambda: qk.quantize([1], qk.Plain("float4_e2m1fn"), saturate=False)),
        ("True, False or None", lambda: qk.quantize([1], qk.Plain("float8_e5m2"), saturate="no")),
        ("225 .* not a value of uint4", lambda: qk.dequantize(np.uint8([225]), qk.Affine("uint4", 1))),
        ("need unpack", lambda: qk.dequantize(np.uint8([225]), qk.Plain("float4_e2m1fn"))),
        ("dtype=", lambda: qk.pack(np.int8([1, 2]))),
        ("5 values of int4 take 3 bytes.*shape=", lambda: qk.unpack(b"ab", "int4", 5)),
        ("not of int4", lambda: qk.unpack(every_code("int4"), "int4")),
    ],
)
def test_bad_arguments(message, call):
    with pytest.raises(qk.QuantkitError, match=message):
        call()


def test_what_cannot_take_them_says_so():
    with pytest.raises(qk.QuantkitError, match="not supported here"):
        qk.add([1], [1], *[qk.Affine("int4", 1)] * 3)
