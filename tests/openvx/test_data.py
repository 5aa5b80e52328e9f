import ml_dtypes
import numpy as np
import pytest

import quantkit_openvx as vx
from tests.openvx_networks import needs_driver

pytestmark = needs_driver


def pattern(shape, dtype):
    return (np.arange(np.prod(shape)) * 7 % 113).astype(dtype).reshape(shape)


@pytest.mark.parametrize(
    "dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "float16", "float32"]
)
@pytest.mark.parametrize("shape", [(5,), (2, 1, 3), (2, 3, 1, 2, 3, 2)])
def test_tensor_round_trip_and_queries(context, dtype, shape):
    values = pattern(shape, dtype)
    with vx.Tensor(context, shape, dtype) as tensor:
        assert (tensor.shape, tensor.dtype, tensor.quantization) == (shape, dtype, None)
        assert (tensor.element_size, tensor.nbytes) == (values.itemsize, values.nbytes)
        tensor.write(values)
        np.testing.assert_array_equal(tensor.read(), values, strict=True)


@pytest.mark.parametrize(
    ("given", "reported"),
    [
        (vx.Affine(0.1, -3), vx.Affine(float(np.float32(0.1)), -3)),
        (vx.FixedPoint(-2), vx.FixedPoint(-2)),
        (vx.PerChannel((0.5, 0.25), (1, 2), axis=0), vx.PerChannel()),
    ],
)
def test_only_a_tensors_own_quantization_is_reported(context, given, reported):
    assert vx.Tensor(context, (2, 3), np.int8, given).quantization == reported


def test_bfloat16_is_held_as_bits(context):
    tensor = vx.Tensor(context, (2,), "bfloat16")
    tensor.write(np.array([1, -2], ml_dtypes.bfloat16))
    assert tensor.read().tolist() == [0x3F80, 0xC000]
    with pytest.raises(vx.UsageError, match="takes uint16"):
        tensor.write([1.0, 2.0])


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:, ::2],
        lambda x: x[:, :3].T.copy().T,
        lambda x: x[::-1, :3],
        lambda x: x[:, :3].astype(">i2"),
    ],
)
def test_any_strides_and_byte_order_are_written(context, view):
    values = view(pattern((4, 6), "int16"))
    tensor = vx.Tensor(context, (4, 3), "int16")
    tensor.write(values)
    np.testing.assert_array_equal(tensor.read(), values)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (np.zeros((2, 3), np.int16), "type int16"),
        (np.zeros((3, 2), np.uint8), r"shape \(3, 2\)"),
        (np.zeros(5, np.uint8), r"shape \(5,\)"),
        ([1, 2, 3, 4, 5, 256], "256 is not a uint8"),
        ([1, 2, 3, 4, 5, 0.5], "0.5 is not a uint8"),
        ([[1], [2, 3]], "do not make an array"),
        ("abcdef", "takes uint8"),
    ],
)
def test_a_refused_write_changes_nothing(context, values, cause):
    tensor = vx.Tensor(context, (2, 3), "uint8")
    tensor.write([9] * 6)
    with pytest.raises(vx.UsageError, match=cause):
        tensor.write(values)
    assert (tensor.read() == 9).all()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        *(
            (((2,), "uint8", vx.Affine(scale)), "scale must be")
            for scale in (0, -1, np.nan, 1e39, 1e-50, "1")
        ),
        (((2,), "uint8", vx.Affine(1, 256)), "zero point"),
        (((2,), "int8", vx.FixedPoint(128)), "position"),
        (((2,), "int8", vx.PerChannel((1.0,))), "2 channels"),
        (((2,), "int8", "affine"), "quantization must be"),
        (((), "uint8"), "1 to 6"),
        (((1,) * 7, "uint8"), "1 to 6"),
        (((2, 0), "uint8"), "a size"),
        (((2**32 + 1,), "uint8"), "a size"),
        (((2**16, 2**16), "uint8"), "4 GiB"),
        (((2,), "complex64"), "unknown element type"),
    ],
)
def test_tensors_that_the_driver_would_accept_or_misread_are_refused(context, arguments, cause):
    with pytest.raises(vx.UsageError, match=cause):
        vx.Tensor(context, *arguments)


def test_statuses_name_the_call_and_the_cause(context):
    with pytest.raises(vx.StatusError, match=r"vxCreateTensor2 failed with VX_ERROR_NO_RESOURCES \(-7\)"):
        vx.Tensor(context, (2,), "float64")  # NULL
    with pytest.raises(vx.StatusError, match="vxCreateScalar failed with VX_ERROR_INVALID_TYPE"):
        vx.Scalar(context, "bfloat16")  # an error object
    with pytest.raises(vx.StatusError) as caught:
        vx.Scalar(context, "float16", 1.0)
    assert (caught.value.call, caught.value.status_name) == ("vxCopyScalar", "VX_ERROR_NOT_SUPPORTED")


def test_what_was_never_written_cannot_be_read(context):
    for data in vx.Tensor(context, (2,), "uint8"), vx.Image(context, 2, 2), vx.Scalar(context, "int32"):
        with pytest.raises(vx.UsageError, match="not been written"):
            data.read()


@pytest.mark.parametrize(
    ("format", "dtype", "channels"),
    [
        ("U008", "uint8", ()),
        ("U016", "uint16", ()),
        ("S016", "int16", ()),
        ("U032", "uint32", ()),
        ("S032", "int32", ()),
        ("F032", "float32", ()),
        ("RGB2", "uint8", (3,)),
        ("RGBA", "uint8", (4,)),
    ],
)
def test_images_honour_row_strides(context, format, dtype, channels):
    pixels = pattern((6, 17, *channels), dtype)
    image = vx.Image(context, 17, 6, format)
    image.write(pixels)
    assert (image.format, image.shape, image.nbytes) == (format, pixels.shape, pixels.nbytes)
    # The emulator never pads rows, but a region's rows are as far apart as its parent's.
    region = image.region(3, 1, 5, 4)
    np.testing.assert_array_equal(region.read(), pixels[1:5, 3:8], strict=True)
    pixels[1:5, 3:8] += 1
    region.write(pixels[1:5, 3:8])
    np.testing.assert_array_equal(image.read(), pixels, strict=True)


def test_an_array_holds_what_was_last_written(context):
    array = vx.Array(context, 4, "int16")
    assert (array.length, array.read().size, array.nbytes) == (0, 0, 8)
    array.write([1, -2, 3, 4])
    array.write([5, -6])
    with pytest.raises(vx.UsageError, match="holds 4 items"):
        array.write([0] * 5)
    assert (array.length, array.read().tolist()) == (2, [5, -6])


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("int8", -5),
        ("uint32", 2**32 - 1),
        ("int64", -(2**62) - 1),
        ("uint64", 2**64 - 1),
        ("float64", 0.1),
        ("bool", 1),
    ],
)
def test_scalars_keep_every_byte(context, dtype, value):
    assert vx.Scalar(context, dtype, value).read().item() == value


def test_numpy_truth_values_fill_a_bool_tensor(context):
    tensor = vx.Tensor(context, (2,), "bool8")
    tensor.write(np.array([True, False]))
    assert tensor.read().tolist() == [1, 0]
