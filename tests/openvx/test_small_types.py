"""4-bit and float8 tensors. The driver's own conversion node says what their bytes mean."""

import ml_dtypes
import numpy as np
import pytest

import quantkit_openvx as vx
from quantkit.npu import objects
from tests.openvx_networks import needs_driver

pytestmark = needs_driver


def converted(context, source, dtype, quantization=None):
    graph, result = vx.Graph(context), vx.Tensor(context, source.shape, dtype, quantization)
    graph.convert(source, result)
    graph.process()
    return result


@pytest.mark.parametrize(("name", "wide", "low"), [("int4", "int8", -8), ("uint4", "uint8", 0)])
@pytest.mark.parametrize("shape", [(1,), (7,), (2, 4), (3, 5), (3, 1), (2, 3, 2, 3)])
def test_the_driver_reads_and_writes_4_bit_codes_as_we_do(context, name, wide, low, shape):
    codes, unit = np.random.default_rng(0).integers(low, low + 16, shape, wide), vx.Affine(1.0)
    ours, bytewise = vx.Tensor(context, shape, name, unit), vx.Tensor(context, shape, wide, unit)
    ours.write(codes.astype(getattr(ml_dtypes, name)))
    bytewise.write(codes)
    np.testing.assert_array_equal(converted(context, ours, wide, unit).read(), codes, strict=True)
    np.testing.assert_array_equal(converted(context, bytewise, name, unit).read(), codes, strict=True)


def test_what_4_bits_cannot_hold_is_refused(context):
    tensor = vx.Tensor(context, (2, 3), "int4")
    tensor.write([-8, 7, 0, 1, 2, 3])
    with pytest.raises(vx.UsageError, match="8 is not a value of int4"):
        tensor.write(np.full(6, 8, np.int8))
    assert (tensor.read().ravel().tolist(), tensor.nbytes) == ([-8, 7, 0, 1, 2, 3], 4)
    with pytest.raises(vx.UsageError, match="from 0 to 15"):
        vx.Tensor(context, (2,), "uint4", vx.Affine(1.0, 16))
    for create in (lambda: vx.Array(context, 4, "int4")), (lambda: vx.Scalar(context, "int4")):
        with pytest.raises(vx.StatusError):
            create()


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_the_drivers_normal_float8_values_are_those_of_ml_dtypes(context, dtype):
    codes = np.arange(256, dtype=np.uint8).view(dtype)
    values = codes.astype(np.float32)
    is_normal = np.isfinite(values) & (abs(values) >= float(ml_dtypes.finfo(dtype).smallest_normal))
    tensor = vx.Tensor(context, (256,), dtype, vx.Affine(0.5))
    tensor.write(codes)
    assert np.array_equal(converted(context, tensor, "float32").read()[is_normal], values[is_normal] / 2)


@pytest.mark.parametrize("dtype", ["int4", "float8_e4m3fn", "float8_e5m2"])
@pytest.mark.parametrize("name", ["a.bin", "a.txt", "a.npy", "a.h"])
def test_real_values_and_files(context, tmp_path, dtype, name):
    values = [[-4.0, 0.5, 3.5], [1.0, -0.5, 0.0], [2.0, -1.5, 3.0]]
    tensor, again = (vx.Tensor(context, (3, 3), dtype, vx.Affine(0.5)) for _ in range(2))
    objects.write_real(tensor, values)
    assert converted(context, tensor, "float32").read().tolist() == values
    objects.save(tensor, tmp_path / name)
    objects.load(again, tmp_path / name)
    assert objects.read_real(again).tolist() == values
    if (dtype, name) == ("int4", "a.bin"):
        assert (tmp_path / name).read_bytes().hex() == "18270fd406"
