import sys

import numpy as np
import pytest

import quantkit as qk
from quantkit.errors import FileFormatError, MissingExtraError
from quantkit.models import find_problems
from tests.example_models import onnx_model, typical_onnx

onnx = pytest.importorskip("onnx")

X, CODES = {"x": ("float32", [2, 3])}, {"q": ("uint8", [2, 3])}
S, Z = np.float32(0.25), np.uint8(9)


@pytest.fixture
def build(read):
    return lambda *arguments, **constants: read(onnx_model(*arguments, **constants).SerializeToString())


def test_float_ends_are_described_by_their_codes(read):
    model = read(typical_onnx(), "model.onnx")
    (x,), (y,) = model.inputs, model.outputs
    assert (x.name, x.shape, x.float_dtype, x.encoding) == (
        "x",
        (-1, 3),
        "float32",
        qk.Affine("int8", 0.02, -5),
    )
    assert (y.name, y.shape, y.float_dtype, y.encoding) == ("y", (-1, 2), "float32", qk.Affine("uint8", 0.5))
    assert (model.find("x"), model.find("x_codes").shape) == (x, (-1, 3))
    assert (model.find("w").encoding, model.find("w").constant) == (
        qk.Affine("int8", [0.1, 0.2], [0, 1], 1),
        True,
    )
    assert model.find("x_real").encoding == qk.Plain("float32")
    assert find_problems(model) == []


def test_integer_ends(build):
    nodes = [("DequantizeLinear", "q s z", "x"), ("QuantizeLinear", "x t", "y", {"output_dtype": 5})]
    model = build(nodes, CODES, {"y": ("int16", [2, 3])}, s=S, z=Z, t=np.float32(2))
    ends = model.inputs + model.outputs
    assert [each.encoding for each in ends] == [qk.Affine("uint8", 0.25, 9), qk.Affine("int16", 2)]
    assert [each.float_dtype for each in ends] == [None, None]


@pytest.mark.parametrize("second", [("Relu", "x", "y"), ("QuantizeLinear", "x t", "y")])
def test_an_input_with_other_uses_stays_float(build, second):
    model = build([("QuantizeLinear", "x s z", "q"), second], X, CODES, s=S, z=Z, t=2 * S)
    assert model.inputs[0].encoding == qk.Plain("float32")


def test_parameters_from_constant_nodes(build):
    nodes = [
        ("Constant", "", "s0", {"value_float": 0.25}),
        ("Identity", "s0", "s"),
        ("Constant", "", "z0", {"value": onnx.numpy_helper.from_array(np.array(-9))}),
        ("Cast", "z0", "z", {"to": onnx.TensorProto.INT8}),
        ("QuantizeLinear", "x s z", "inner"),
    ]
    assert build(nodes, X, X).inputs[0].encoding == qk.Affine("int8", 0.25, -9)


@pytest.mark.parametrize(
    ("nodes", "constants", "reason"),
    [
        ([("ReduceMax", "x", "s"), ("QuantizeLinear", "x s", "q")], {}, "at run time"),
        ([("Identity", "s", "s"), ("QuantizeLinear", "x s", "q")], {}, "at run time"),
        ([("Abs", "x", "s"), ("QuantizeLinear", "x s", "q", {"block_size": 3})], {}, "at run time"),
    ],
)
def test_parameters_that_cannot_be_given(build, nodes, constants, reason):
    with pytest.raises(qk.QuantkitError, match=reason):
        _ = build(nodes, X, CODES, **constants).outputs[0].encoding


def test_external_data(tmp_path):
    model = onnx_model([("QuantizeLinear", "x s", "q")], X, CODES, s=np.float32([1, 2, 4]))
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    assert qk.read_model(path).outputs[0].encoding == qk.Affine("uint8", [1, 2, 4], axis=1)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(FileFormatError, match=r"'s' cannot be read: .*weights\.bin"):
        qk.read_model(path)


@pytest.mark.parametrize("style", ["QDQ", "QOperator"])
def test_models_that_onnx_runtime_quantized(tmp_path, style):
    ort = pytest.importorskip("onnxruntime")
    from onnxruntime import quantization

    rng = np.random.default_rng(0)
    x, weights = rng.normal(1, 1, (1, 2, 5, 5)).astype("f"), rng.normal(size=(4, 2, 3, 3)).astype("f")
    ends = {"x": ("float32", x.shape)}, {"y": ("float32", [1, 4, 3, 3])}
    batches = iter([{"x": x}])
    reader = type("Reader", (), {"get_next": lambda _: next(batches, None)})()
    path = tmp_path / "model.onnx"
    real = onnx_model([("Conv", "x w", "y")], *ends, w=weights)
    quantization.quantize_static(real, path, reader, quantization.QuantFormat[style], per_channel=True)

    model = qk.read_model(path)
    (source,), (result,) = model.inputs, model.outputs
    (stored,) = [tensor for tensor in model.tensors if tensor.axis is not None]
    assert (stored.axis, stored.shape) == (0, weights.shape)
    np.testing.assert_allclose(stored.scale, np.abs(weights).max((1, 2, 3)) / 127, rtol=1e-6)
    assert source.scale == pytest.approx(np.ptp(x) / 255)
    (y,) = ort.InferenceSession(path).run(None, {"x": x})
    np.testing.assert_array_equal(qk.dequantize(qk.quantize(y, result.encoding), result.encoding), y)


def test_every_cut_is_refused(read):
    whole = typical_onnx()
    for length in [*range(1, len(whole), 7), *range(len(whole) - 8, len(whole))]:
        with pytest.raises(FileFormatError, match="truncated"):
            read(whole[:length], "model.onnx")


def test_huge_dimensions_allocate_nothing(read):
    model = onnx_model([("QuantizeLinear", "x s", "q")], X, CODES, s=np.float32([1, 2, 4]))
    model.graph.initializer[0].dims[0] = 2**60
    with pytest.raises(FileFormatError, match="'s' cannot be read"):
        read(model.SerializeToString())


def test_a_small_file_cannot_describe_an_enormous_model(build):
    nodes = [("QuantizeLinear", "x s z", f"q{number}") for number in range(5000)]
    with pytest.raises(FileFormatError, match="more than 16,777,216 scales"):
        build(nodes, X, X, s=np.ones((2, 50_000), np.float32), z=np.zeros((2, 50_000), np.int8))


def test_without_the_extra(read, monkeypatch):
    contents = typical_onnx()
    monkeypatch.setitem(sys.modules, "onnx", None)
    for name in [name for name in sys.modules if name.startswith("quantkit.models.onnx")]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(MissingExtraError, match=r"pip install '\.\[onnx\]'"):
        read(contents)


def test_float_ends_behind_moves_are_described_by_their_codes(build):
    nodes = [
        ("Transpose", "x", "t", {"perm": [2, 0, 1]}),
        ("QuantizeLinear", "t scales", "q", {"axis": 0}),
        ("DequantizeLinear", "codes s z", "real"),
        ("Flatten", "real", "y"),
    ]
    ends = {"x": ("float32", [4, 5, 2]), "codes": ("uint8", [2, 3])}, {"y": ("float32", [2, 3])}
    model = build(nodes, *ends, s=S, z=Z, scales=np.float32([1, 2]))
    x, y = model.inputs[0], model.outputs[0]
    assert (x.shape, x.encoding) == ((4, 5, 2), qk.Affine("uint8", [1, 2], axis=2))
    assert (y.float_dtype, y.encoding) == ("float32", qk.Affine("uint8", S, Z))


def test_integer_ends_behind_moves(build):
    nodes = [
        ("Reshape", "q shape", "flat"),
        ("QLinearSigmoid", "flat s z t z", "inner"),
        ("MaxPool", "inner", "pooled"),
        ("Concat", "pooled inner", "y", {"axis": 0}),
    ]
    model = build(nodes, CODES, {"y": ("uint8", [12])}, shape=[6], s=S, z=Z, t=S / 2)
    assert [each.encoding for each in model.inputs + model.outputs] == [
        qk.Affine("uint8", s, Z) for s in (S, S / 2)
    ]


def test_qgemm(build):
    constants = {
        "w": np.zeros((2, 3), np.int8),
        "ws": np.float32([1, 2]),
        "wz": np.int8([0, 0]),
        "b": np.int32([1, 2]),
    }
    nodes = [("QGemm", "q s z w ws wz b t z", "y", {"transB": 1})]
    model = build(nodes, CODES, {"y": ("uint8", [2, 2])}, s=S, z=Z, t=2 * S, **constants)
    assert [model.find(name).encoding for name in "qwby"] == [
        qk.Affine("uint8", S, Z),
        qk.Affine("int8", [1, 2], axis=0),
        qk.Affine("int32", [S, 2 * S], axis=0),
        qk.Affine("uint8", 2 * S, Z),
    ]


@pytest.mark.parametrize(
    ("nodes", "name", "reason"),
    [
        ([("MatMulNBits", "x w s", "y")], "w", "in blocks"),
        ([("DynamicQuantizeLinear", "x", "y")], "y", "at run time"),
        ([("MatMulInteger", "q w", "y")], "w", "in a later step"),
        ([("QLinearGelu", "q s z s z", "y")], "q", "does not know QLinearGelu"),
        ([("QuantizeLinear", "x s z", "a"), ("BitwiseNot", "a", "y")], "y", "from BitwiseNot on codes"),
        (
            [("QuantizeLinear", "x s z", "a"), ("QuantizeLinear", "x s", "b"), ("Concat", "a b", "y")],
            "y",
            "Concat",
        ),
    ],
)
def test_what_cannot_be_known_is_not_called_unquantized(build, nodes, name, reason):
    model = build(nodes, X | CODES, {"y": ("uint8", [2, 3])}, w=np.zeros((3, 3), np.uint8), s=S, z=Z)
    assert model.find(name).quantization != "none"
    with pytest.raises(qk.QuantkitError, match=reason):
        _ = model.find(name).encoding
