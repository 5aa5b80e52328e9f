"""Parameters for each block, against gfloat and ONNX Runtime's own 4-bit quantizer."""

import numpy as np
import pytest

import quantkit as qk
from quantkit.calibration.blocks import calibrate_blocks
from quantkit.element_types import MX_FORMATS


def weights(shape, seed=0):
    return (0.05 * np.random.default_rng(seed).standard_t(5, shape)).astype(np.float32)


def there_and_back(x, encoding):
    return qk.dequantize(qk.quantize(x, encoding, runtime="onnx"), encoding)


def error_of_each_block(x, encoding):
    squares = (there_and_back(x, encoding).astype(float) - x) ** 2
    return np.add.reduceat(squares, range(0, x.shape[encoding.axis], encoding.block_size), encoding.axis)


@pytest.mark.parametrize("name", MX_FORMATS)
def test_mx_equals_gfloat(name):
    gfloat = pytest.importorskip("gfloat")
    record = getattr(pytest.importorskip("gfloat.formats"), f"format_info_{name}")
    rng = np.random.default_rng(1)
    x = (weights((40, 32)) * 2.0 ** rng.integers(-140, 125, (40, 1))).astype(np.float32)
    x[0], x[1], x[2], x[3] = (
        0,
        np.arange(-16, 16) / 4,
        np.arange(32) * 3.5 + 16,
        np.linspace(-1.999, 1.999, 32),
    )
    expected = [gfloat.quantize_block(record, block.astype(float), gfloat.compute_scale_amax) for block in x]
    encoding = calibrate_blocks(x, name)
    np.testing.assert_array_equal(there_and_back(x, encoding), np.float32(expected))
    if name != "mxint8":
        scales = [gfloat.compute_scale_amax(record.etype.emax, block.astype(float)) for block in x]
        assert encoding.scale.dtype.name == "float8_e8m0fnu"
        assert encoding.scale.astype(float).ravel().tolist() == scales


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("block_size", [32, 128])
def test_mse_beats_onnx_runtimes_quantizer(block_size, symmetric):
    quantizer = pytest.importorskip("onnxruntime.capi._pybind_state").quantize_matmul_4bits
    x = weights((256, 96))
    rows, columns = x.shape
    packed, scales = (
        np.zeros((columns, rows // 2), np.uint8),
        np.zeros((columns, rows // block_size), np.float32),
    )
    zero_points = np.zeros((columns, scales.shape[1] // 2), np.uint8)
    quantizer(packed, x, scales, zero_points, block_size, columns, rows, symmetric)
    theirs = qk.Affine(
        "uint4", scales, 8 if symmetric else qk.unpack(zero_points, "uint4", scales.shape), 1, block_size
    )
    their_error = ((qk.dequantize(qk.unpack(packed, "uint4", (columns, rows)), theirs).T - x) ** 2).sum()

    ours = calibrate_blocks(x, "uint4", block_size=block_size, axis=0, symmetric=symmetric)
    assert 0.7 < error_of_each_block(x, ours).sum() / their_error < 0.95
    if not symmetric:
        covering = calibrate_blocks(x, "uint4", block_size=block_size, axis=0, method="minmax")
        np.testing.assert_allclose(covering.scale.T, scales, rtol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("int4", {}),
        ("uint2", {"scale_dtype": "bfloat16"}),
        ("int4", {"symmetric": True, "narrow_range": True, "scale_dtype": "float16"}),
        ("int8", {"symmetric": True}),
        ("float4_e2m1fn", {}),
        ("float8_e4m3fn", {"scale_dtype": "float16"}),
    ],
)
@pytest.mark.filterwarnings("ignore:the narrow range")
def test_minmax_covers_and_mse_improves_on_it(dtype, options):
    x = weights((30, 100, 70))  # several batches, and a short last block
    x[0], x[1], x[2] = 0, abs(x[1]), -abs(x[2])
    covering, searched = (
        calibrate_blocks(x, dtype, block_size=32, axis=1, method=method, **options)
        for method in ("minmax", "mse")
    )
    assert covering.scale.shape == (30, 4, 70)
    assert searched.scale.dtype.name == options.get("scale_dtype", "float32")
    if "float" in dtype:
        assert qk.count_losses(x, covering) == (0, 0)
    else:
        assert (abs(there_and_back(x, covering) - x) <= 0.5001 * covering.parameters(x.shape)[0]).all()
    before, after = error_of_each_block(x, covering), error_of_each_block(x, searched)
    assert (after <= before * 1.001).all()
    assert after.sum() < 0.95 * before.sum()
    assert not options.get("narrow_range") or (searched.scale > 0).all()


def test_values_that_are_not_finite_are_skipped():
    with pytest.warns(qk.QuantkitWarning, match="skipped 2 values"):
        encoding = calibrate_blocks([np.nan, 15, np.inf, 30], "uint4", block_size=2, method="minmax")
    assert encoding.scale.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("message", "arguments"),
    [
        ("block_size=", {}),
        ("1 or more", {"block_size": 0}),
        ("minmax, mse", {"block_size": 2, "method": "entropy"}),
        ("axis 2", {"block_size": 2, "axis": 2}),
        ("too large for float16", {"block_size": 2, "scale_dtype": "float16"}),
    ],
)
def test_bad_arguments(message, arguments):
    with pytest.raises(qk.QuantkitError, match=message):
        calibrate_blocks([1e9, 2.0], "int4", **arguments)
