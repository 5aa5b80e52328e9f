"""What quantkit asks of its dependencies, as far as tests/release does not ask it already.

.ci/check-lowest runs both folders on the lowest versions that pyproject.toml allows.
"""

import numpy as np
import pytest

import quantkit as qk


@pytest.mark.parametrize("mode", ["L", "P", "RGB", "RGBA"])
@pytest.mark.parametrize("extension", ["png", "bmp"])
def test_pillow_reads_an_image(tmp_path, mode, extension):
    pillow, path = pytest.importorskip("PIL.Image"), tmp_path / f"grey.{extension}"
    pillow.new("RGB", (3, 2), (102, 102, 102)).convert(mode).save(path)
    np.testing.assert_array_equal(qk.load(path, shape=(4, 6, 3)), np.full((4, 6, 3), 102))


def test_pillow_reads_16_bit_pixels(tmp_path):
    pytest.importorskip("PIL.Image").fromarray(np.uint16([[0, 2570, 65535]])).save(tmp_path / "deep.png")
    with pytest.warns(qk.QuantkitWarning, match="16-bit"):
        assert qk.load(tmp_path / "deep.png").ravel().tolist() == [0, 10, 255]


def dequantize_model(path, element_type, zero_point):
    """Saves one DequantizeLinear with a scale of 0.5. `zero_point` is the bytes that the file holds."""
    onnx = pytest.importorskip("onnx")
    code, make = getattr(onnx.TensorProto, element_type), onnx.helper
    graph = make.make_graph(
        [make.make_node("DequantizeLinear", ["q", "s", "z"], ["y"])],
        "graph",
        [make.make_tensor_value_info("q", code, [2])],
        [make.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [2])],
        [
            onnx.numpy_helper.from_array(np.array(0.5, np.float32), "s"),
            onnx.TensorProto(name="z", data_type=code, raw_data=zero_point),
        ],
    )
    onnx.save(make.make_model(graph, opset_imports=[make.make_opsetid("", 21)]), path)
    return path


@pytest.mark.parametrize(
    ("element_type", "stored", "dtype", "zero_point"),
    [
        ("INT4", b"\x0d", "int4", -3),
        ("UINT4", b"\x0d", "uint4", 13),
        ("FLOAT8E4M3FN", b"\x00", "float8_e4m3fn", 0),
        ("FLOAT8E5M2", b"\x00", "float8_e5m2", 0),
    ],
)
def test_onnx_knows_the_narrow_types(tmp_path, element_type, stored, dtype, zero_point):
    (codes,) = qk.read_model(dequantize_model(tmp_path / "model.onnx", element_type, stored)).inputs
    assert (codes.dtype, codes.scale, codes.zero_point) == (dtype, 0.5, zero_point)


@pytest.mark.parametrize(("code_page", "names"), [("cp1252", ["Käse", "Möwe"]), ("gbk", ["猫", "狗"])])
def test_chardet_knows_the_code_page_of_labels(cli, tmp_path, code_page, names):
    scores, labels = tmp_path / "scores.npy", tmp_path / "labels.txt"
    np.save(scores, np.float32([2, 1]))
    labels.write_bytes("\r\n".join(names).encode(code_page))
    printed = cli("dump", scores, "--top", 2, "--labels", labels).out
    assert [line.split()[-1] for line in printed.splitlines()[1:]] == names


def test_dask_calibrates_chunk_by_chunk():
    x = np.linspace(-1, 3, 600, dtype=np.float32).reshape(-1, 3)
    chunks = pytest.importorskip("dask.array").from_array(x, chunks=(50, 2))
    options = {"dtype": "int8", "method": "minmax", "axis": -1}
    assert qk.calibrate(chunks, **options) == qk.calibrate(x, **options)


def test_matplotlib_draws_a_distribution(tmp_path):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    axes = qk.plots.distribution(np.linspace(-1, 3, 600), qk.Affine("uint8", 0.02, 50), ax=figure.subplots())
    figure.savefig(tmp_path / "range.png")
    assert [line.get_xdata()[0] for line in axes.lines] == pytest.approx([-1, 4.1])


@pytest.mark.parametrize("dtype", ["int8", "bfloat16"])
def test_safetensors_gives_slices(tmp_path, dtype):
    weights = qk.quantize(
        np.arange(1_200_000).reshape(-1, 100) % 99,
        qk.Plain(dtype) if "f" in dtype else qk.Affine(dtype, 1, 0),
    )
    pytest.importorskip("safetensors.numpy").save_file({"w": weights}, tmp_path / "model.safetensors")
    np.testing.assert_array_equal(qk.load(tmp_path / "model.safetensors"), weights)
