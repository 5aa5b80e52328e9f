"""The bulk kernels against `quantkit.scalar`, which follows each rule step by step and has no shortcuts."""

from functools import cache

import ml_dtypes
import numba
import numpy as np
import pytest

import quantkit as qk
from quantkit import scalar
from quantkit.element_types import INTEGER_TYPES, code_range
from tests.golden_cases import assert_same_bits
from tests.live_runtimes import litert, onnx_runtime
from tests.tflite_models import one_operator_model

UINT8 = qk.Affine("uint8", 0.0235, 121)
SPECIAL = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-45, 3e38, -3e38, 2.0**31, -(2.0**31)], np.float32)


@cache
def scalar_loop(runtime):
    @numba.njit
    def loop(x, scales, zero_points, out):
        for index in range(x.size):
            out[index] = scalar.quantize(x[index], scales[index], zero_points[index], out.dtype, runtime)

    return loop


def one_by_one(x, encoding, runtime="vnn"):
    out = np.empty(x.shape, encoding.dtype)
    operands = (np.broadcast_to(each, x.shape).flatten() for each in (x, *encoding.parameters(x.shape)))
    scalar_loop(runtime)(*operands, out.reshape(-1))
    return out


def awkward_values(rng, encoding, spacing=64):
    """Each value near a tie is alone in its vector, so that no neighbour sends it the careful way."""
    low, high = code_range(encoding.dtype)
    halves = rng.integers(low - 3, high + 3, 150) - encoding.zero_point + 0.5
    with np.errstate(over="ignore", invalid="ignore"):
        ties = (halves * encoding.scale).astype(np.float32)
        steps = (ties.view(np.int32)[:, None] + np.arange(-4, 5, dtype=np.int32)).view(np.float32)
        edges = (halves + rng.uniform(-20, 20, (9, 150)) / 2**16) * encoding.scale
        around_zero = np.float32([0.49999997, -0.49999997, 0.5, -0.5]) * np.float32(encoding.scale)
        noise = rng.integers(0, 2**32, 200, np.uint32).view(np.float32)
        values = np.concatenate([steps.ravel(), edges.ravel(), around_zero, SPECIAL, noise], dtype=np.float32)
    x = np.zeros((values.size, spacing), np.float32)
    x[np.arange(values.size), rng.integers(0, spacing, values.size)] = values
    return x


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16"])
@pytest.mark.parametrize("runtime", qk.RUNTIMES)
def test_bulk_equals_scalar_around_ties(runtime, dtype):
    rng = np.random.default_rng(1)
    low, high = code_range(dtype)
    scales = [1.0, 2.0**-7, 1 / 255, 1e-45, 1e-38, 1e-34, 3e38, *10 ** rng.uniform(-6, 3, 8)]
    for scale in scales:
        encoding = qk.Affine(dtype, scale, rng.choice([low, high, 0, rng.integers(low, high)]))
        x = awkward_values(rng, encoding)
        assert_same_bits(qk.quantize(x, encoding, runtime=runtime), one_by_one(x, encoding, runtime))


@pytest.mark.parametrize("dtype", INTEGER_TYPES)
def test_every_length_and_alignment(dtype):
    rng = np.random.default_rng(2)
    encoding = qk.Affine(dtype, 0.01, 7)
    x = rng.normal(0, 1, 700).astype(np.float32)
    x[::53] = np.resize(SPECIAL, x[::53].size)
    codes = one_by_one(x, encoding)
    reals = (codes.astype(np.int64) - 7).astype(np.float32) * np.float32(0.01)
    for length in [*range(140), *range(505, 580)]:
        start, byte = rng.integers(0, 64, 2)
        for convert, source, expected in (qk.quantize, x, codes), (qk.dequantize, codes, reals):
            room = np.full(4 * length + 128, 0xA5, np.uint8)
            end = byte + length * expected.itemsize
            out = room[byte:end].view(expected.dtype)
            assert convert(source[start : start + length], encoding, out=out) is out
            assert_same_bits(out, expected[start : start + length])
            assert (room[:byte] == 0xA5).all() and (room[end:] == 0xA5).all()


def test_any_axis_of_any_shape():
    rng = np.random.default_rng(3)
    shapes = [tuple(rng.choice([1, 2, 3, 7, 16, 33], rng.integers(1, 5))) for _ in range(40)]
    short_rows = (5000, 3), (3, 2731, 3), (2, 1500, 49), (30000, 3), (3, 90001, 2), (2, 9001, 31)
    for shape in [*shapes, *short_rows, (4, 0, 3)]:
        x = rng.normal(0, 1, shape).astype(np.float32)
        for axis in (axis for axis, size in enumerate(shape) if size):
            channels = shape[axis]
            encoding = qk.Affine(
                "int8", rng.uniform(0.01, 0.1, channels), rng.integers(-99, 99, channels), axis
            )
            codes = qk.quantize(x, encoding)
            assert_same_bits(codes, one_by_one(x, encoding))
            scales, zero_points = encoding.parameters(shape)
            assert_same_bits(
                qk.dequantize(codes, encoding), (codes - zero_points).astype(np.float32) * scales
            )


@pytest.mark.parametrize("threads", [1, 2, 3, 7])
def test_the_thread_count_changes_nothing(threads):
    # Large enough that a given float32 output is written past the cache.
    x = np.random.default_rng(4).standard_normal((1400, 1001, 3), np.float32)
    qk.set_num_threads(threads)
    for encoding in UINT8, qk.Affine("uint8", [0.01, 0.02, 0.03], [1, 100, 200], axis=-1):
        codes = qk.quantize(x, encoding)
        assert_same_bits(codes, one_by_one(x, encoding))
        scales, zero_points = encoding.parameters(x.shape)
        out = np.empty(x.size + 1, np.float32)[1:].reshape(x.shape)
        qk.dequantize(codes, encoding, out=out)
        assert_same_bits(out, (codes - zero_points.astype(np.float32)) * scales)


def test_inputs_of_every_kind(tmp_path):
    x = np.random.default_rng(5).normal(0, 1, (40, 50)).astype(np.float32)
    codes = one_by_one(x, UINT8)
    np.save(tmp_path / "x.npy", x)
    for given in (
        x.tolist(),
        x.astype(">f4"),
        x.astype(float),
        np.asfortranarray(x),
        np.load(tmp_path / "x.npy", "r"),
    ):
        assert_same_bits(qk.quantize(given, UINT8), codes)
    for view in np.s_[::-1, ::3], np.s_[:, 7], np.s_[3, 4], np.s_[:0]:
        assert_same_bits(qk.quantize(x[view], UINT8), codes[view])
        assert_same_bits(qk.dequantize(codes[view], UINT8), qk.dequantize(codes, UINT8)[view])
    assert_same_bits(qk.quantize(np.broadcast_to(x[0], x.shape), UINT8), np.broadcast_to(codes[0], x.shape))


def test_a_torch_tensor():
    torch = pytest.importorskip("torch")
    x = torch.linspace(-3, 3, 100).reshape(10, 10).T
    assert_same_bits(qk.quantize(x, UINT8), one_by_one(x.numpy(), UINT8))
    weights = torch.nn.Parameter(x.bfloat16())
    assert_same_bits(qk.quantize(weights, UINT8), one_by_one(x.bfloat16().float().numpy(), UINT8))
    assert_same_bits(qk.dequantize(weights, qk.Plain("bfloat16")), x.bfloat16().float().numpy())


def test_an_output_that_is_strided_or_overlaps_the_input():
    x = np.random.default_rng(6).normal(0, 1, 1000).astype(np.float32)
    codes = one_by_one(x, UINT8)
    room = np.zeros(2000, np.uint8)
    qk.quantize(x, UINT8, out=room[::2])
    assert_same_bits(room[::2], codes)
    assert not room[1::2].any()
    assert_same_bits(qk.quantize(x, UINT8, out=x.view(np.uint8)[3000:]), codes)


def test_a_fortran_ordered_output():
    x = np.random.default_rng(6).normal(0, 1, (30, 40)).astype(np.float32)
    assert_same_bits(qk.quantize(x, UINT8, out=np.empty(x.shape, np.uint8, order="F")), one_by_one(x, UINT8))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_ieee_halves_equal_numpys(dtype):
    halves = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        reals = halves.astype(np.float32)
        midpoints = (reals[:-1] / 2 + reals[1:] / 2).view(np.int32)
        x = np.concatenate([reals, *((midpoints + step).view(np.float32) for step in (-1, 0, 1)), SPECIAL])
        assert_same_bits(qk.quantize(x, qk.Plain(dtype), runtime="onnx"), x.astype(dtype))
    assert_same_bits(qk.dequantize(halves, qk.Plain(dtype), runtime="onnx"), reals)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_live_runtimes_agree(dtype):
    pytest.importorskip("ai_edge_litert")
    rng = np.random.default_rng(7)
    for _ in range(5):
        encoding = qk.Affine(dtype, 10 ** rng.uniform(-3, 0), rng.integers(*code_range(dtype)))
        x = awkward_values(rng, encoding)
        assert_same_bits(
            qk.quantize(x, encoding, runtime="onnx"), onnx_runtime("QuantizeLinear", encoding, x)()
        )
        x[~(np.abs(x) < 1e5)] = 0  # there LiteRT depends on the processor
        for runtime, kernels in ("xnnpack", "xnnpack"), ("tflite", "reference"):
            expected = litert("QUANTIZE", ["float32"], encoding, x, kernels=kernels)()
            assert_same_bits(qk.quantize(x, encoding, runtime=runtime), expected)


def channels_of_awkward_values(rng, dtype, channels):
    each = [qk.Affine("int8", 10 ** rng.uniform(-3, 0), rng.integers(100)) for _ in range(channels)]
    x = np.stack([awkward_values(rng, encoding, spacing=1)[:, 0] for encoding in each])
    return x, qk.Affine(dtype, [one.scale for one in each], [one.zero_point for one in each], axis=0)


@pytest.mark.filterwarnings("ignore:torch.quantize_per_tensor")
@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32"])
@pytest.mark.parametrize("channels", [1, 9])
def test_torch_per_channel(dtype, channels):
    torch = pytest.importorskip("torch")
    x, encoding = channels_of_awkward_values(np.random.default_rng(8), dtype, channels)
    parameters = torch.tensor(encoding.scale, dtype=torch.float64), torch.tensor(encoding.zero_point)
    expected = torch.quantize_per_channel(torch.from_numpy(x), *parameters, 0, getattr(torch, f"q{dtype}"))
    assert_same_bits(qk.quantize(x, encoding, runtime="torch"), expected.int_repr().numpy())


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("channels", [1, 2, 9])
def test_litert_per_axis_as_it_runs_by_default(dtype, channels):
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    x, encoding = channels_of_awkward_values(np.random.default_rng(9), dtype, channels)
    x[~(np.abs(x) < 1e5)] = 0  # there LiteRT depends on the processor
    model = one_operator_model("QUANTIZE", ["float32"], encoding, shapes=[x.shape])
    interpreter = litert.Interpreter(model_content=model)
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, x)
    interpreter.invoke()
    assert_same_bits(qk.quantize(x, encoding, runtime="xnnpack"), interpreter.get_tensor(1))


def test_flushing_subnormals_to_zero_changes_nothing():
    torch = pytest.importorskip("torch")
    x = np.linspace(-1e-38, 1e-38, 301)
    tiny, huge = x.astype(np.float32), (x * 3e76).astype(np.float32)

    def results(rows):  # another shape each time, so that nothing comes from a cache
        small, large = qk.Affine("int8", 1e-40), qk.Affine("int8", 1e38)
        codes = qk.quantize(np.tile(x, (rows, 1)), small)
        return [
            codes[0],
            qk.dequantize(codes, small)[0],
            qk.quantize(np.tile(tiny, (rows, 1)), small, runtime="onnx")[0],
            qk.quantize(np.tile(huge, (rows, 1)), large, runtime="xnnpack")[0],
        ]

    expected = results(1)
    if not torch.set_flush_denormal(True):
        pytest.skip("this CPU has no such mode")
    try:
        flushed = results(2)
        assert not (tiny * np.float32(1)).any()  # the caller's mode is as it was
    finally:
        torch.set_flush_denormal(False)
    for actual, wanted in zip(flushed, expected, strict=True):
        assert np.unique(wanted).size > 5
        assert_same_bits(actual, wanted)
