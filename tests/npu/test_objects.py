import numpy as np
import pytest

import quantkit as qk
import quantkit_openvx as vx
from quantkit import npu
from tests.openvx_networks import needs_driver

pytestmark = [needs_driver, pytest.mark.filterwarnings("ignore:.*saturated")]

TEXT = "1.3\n-2.6\n300\n0\n"


@pytest.fixture
def context():
    with vx.Context(target=0xBA) as context:
        yield context


# How to make it, what it holds after loading TEXT, and those elements' real values.
OBJECTS = {
    "affine": (
        lambda c: vx.Tensor(c, (2, 2), "int8", vx.Affine(0.5, -3)),
        [0, -8, 127, -3],
        [1.5, -2.5, 65, 0],
    ),
    "fixed_point": (
        lambda c: vx.Tensor(c, (4,), "int16", vx.FixedPoint(2)),
        [5, -10, 1200, 0],
        [1.25, -2.5, 300, 0],
    ),
    "bfloat16": (
        lambda c: vx.Tensor(c, (4,), "bfloat16"),
        [0x3FA6, 0xC026, 0x4396, 0],
        [1.296875, -2.59375, 300, 0],
    ),
    "int64": (lambda c: vx.Tensor(c, (4,), "int64"), [1, -2, 300, 0], [1, -2, 300, 0]),
    "image": (lambda c: vx.Image(c, 2, 2), [1, 0, 255, 0], [1, 0, 255, 0]),
    "array": (lambda c: vx.Array(c, 4, "int16"), [1, -2, 300, 0], [1, -2, 300, 0]),
}


@pytest.mark.parametrize("name", OBJECTS)
def test_text_is_quantized_for_tensors_and_cast_for_the_rest(context, tmp_path, name):
    make, elements, reals = OBJECTS[name]
    (tmp_path / "in.txt").write_text(TEXT)
    npu.load(data := make(context), tmp_path / "in.txt")
    assert data.read().ravel().tolist() == elements
    assert npu.read_real(data).ravel().tolist() == reals
    npu.write_real(other := make(context), [1.3, -2.6, 300, 0])
    assert other.read().ravel().tolist() == elements

    npu.save(data, tmp_path / "out.txt")
    assert (tmp_path / "out.txt").read_text() == "".join(
        f"{x}\n" if name == "int64" else f"{x:f}\n" for x in reals
    )
    npu.save(data, tmp_path / "out.bin")
    assert (tmp_path / "out.bin").read_bytes() == np.array(elements, data.dtype).tobytes()
    npu.save(data, tmp_path / "out.npy")
    for saved in "out.txt", "out.bin", "out.npy":
        npu.load(copy := make(context), tmp_path / saved)
        assert copy.read().ravel().tolist() == elements


@pytest.mark.parametrize("suffix", [".txt", ".bin.gz", ".npy"])
@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("int8", -7),
        ("uint32", 2**32 - 1),
        ("int64", -(2**62) - 1),
        ("uint64", 2**63 - 1),
        ("float64", -0.125),
        ("float32", 0.5),
        ("bool", 1),
    ],
)
def test_scalars_lose_no_digit(context, tmp_path, suffix, dtype, value):
    npu.save(vx.Scalar(context, dtype, value), path := tmp_path / f"scalar{suffix}")
    npu.load(scalar := vx.Scalar(context, dtype), path)
    assert scalar.read().item() == value


@pytest.mark.parametrize("name", ["affine", "image", "array"])
@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("short.txt", b"1 2 3"),
        ("long.txt", b"1 2 3 4 5"),
        ("word.txt", b"1 2 x 4"),
        ("short.bin", b"123"),
        ("nodot", b"1 2 3 4"),
        ("absent.txt", None),
    ],
)
def test_a_failed_load_leaves_the_object_untouched(context, tmp_path, name, file, content):
    data = OBJECTS[name][0](context)
    data.write([9, 8, 7, 6])
    if content:
        (tmp_path / file).write_bytes(content)
    with pytest.raises((qk.QuantkitError, FileNotFoundError), match=file):
        npu.load(data, tmp_path / file)
    assert data.read().ravel().tolist() == [9, 8, 7, 6]


def test_per_channel_tensors_have_codes_and_no_real_values(context, tmp_path):
    tensor = vx.Tensor(context, (2,), "int8", vx.PerChannel((0.5, 0.25)))
    (tmp_path / "codes.qtensor").write_text("3\n-4\n")
    npu.load(tensor, tmp_path / "codes.qtensor")
    assert tensor.read().tolist() == [3, -4]
    for use in npu.read_real, npu.encoding_of, lambda tensor: npu.write_real(tensor, [1, 2]):
        with pytest.raises(ValueError, match="per channel"):
            use(tensor)


def test_an_npy_may_lack_axes_of_length_one_but_not_be_transposed(context, tmp_path):
    tensor, codes = vx.Tensor(context, (1, 2, 3), "uint8"), np.arange(6, dtype=np.uint8).reshape(2, 3)
    np.save(path := tmp_path / "in.npy", codes)
    npu.load(tensor, path)
    np.save(path, codes.T)
    with pytest.raises(ValueError, match=r"in\.npy: its shape \(3, 2\).*transpose"):
        npu.load(tensor, path)
    assert tensor.read().tolist() == [[[0, 1, 2], [3, 4, 5]]]
