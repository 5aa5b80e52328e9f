"""Models whose weights are in blocks. What the weights mean comes from running the model."""

import json
import pickle
from pathlib import Path

import flatbuffers
import ml_dtypes
import numpy as np
import pytest

import quantkit as qk
from tests.command_lines import Shell
from tests.onnx_models import Net, session
from tests.tflite_models import Operator, Tensor, tflite_model

ROWS = 5


@pytest.fixture
def shell(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Shell(cli)


def check_commands(shell, path, name, expected, runtime="onnx"):
    """`dump` gives the weights, and `--like` turns them back into the model's own codes."""
    shell.run(f"dump {path}::{name} -o real.npy")
    np.testing.assert_array_equal(np.load("real.npy"), expected, strict=True)
    shell.run(f"convert real.npy --like {path} --tensor {name} --runtime {runtime} -o codes.bin")
    codes = qk.load(f"{path}::{name}")
    assert Path("codes.bin").read_bytes() == (codes if codes.dtype == np.uint8 else qk.pack(codes)).tobytes()
    shell.run(f"dump codes.bin --like {path} --tensor {name} -o again.npy")
    np.testing.assert_array_equal(np.load("again.npy"), expected, strict=True)
    model = qk.read_model(path)
    assert pickle.loads(pickle.dumps(model)).find(name).encoding == model.find(name).encoding
    listed = shell.run(f"inspect {path} --all")
    assert f"blocks of {model.find(name).block_size} along axis" in listed.out
    assert not listed.err


def saved(net, output):
    Path("m.onnx").write_bytes(net.model(output))
    return session("m.onnx").run(None, net.feed)[0]


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize(("axis", "blocks"), [(0, (2, 33)), (-1, (21, 3))])
@pytest.mark.parametrize("operator", ["DequantizeLinear", "GatherBlockQuantized"])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_onnx_blocks(shell, dtype, axis, blocks, operator, has_zero_points):
    net = Net()
    codes, zero_points = (net.rng.integers(0, 16, shape).astype(dtype) for shape in ((21, 33), blocks))
    parameters = np.float32(net.rng.normal(size=blocks)), *[zero_points] * has_zero_points
    if operator == "DequantizeLinear":
        output = net.op(operator, codes, *parameters, axis=axis, block_size=16)
    else:
        output = net.op(operator, codes, np.arange(21), *parameters, quantize_axis=axis, block_size=16)
    check_commands(shell, "m.onnx", "constant0", saved(net, output))


def matmul_nbits(bits, depth, has_zero_points, scales_shape=(ROWS, -1)):
    net, blocks = Net(), -(-depth // 32)
    x = net.input((depth, depth), "float32")
    net.feed[x] = np.eye(depth, dtype=np.float32)
    # Scales of few bits, so that the order of the kernel's steps does not matter.
    scales = np.float32(net.rng.integers(1, 99, ROWS * blocks) / -64).reshape(scales_shape)
    inputs = net.codes((ROWS, blocks, 4 * bits)), scales
    zero_points = [net.codes((ROWS, -(-blocks * bits // 8)))] * has_zero_points
    return net, net.op("MatMulNBits", x, *inputs, *zero_points, K=depth, N=ROWS, bits=bits, block_size=32)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("depth", [64, 71])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_matmul_nbits(shell, bits, depth, has_zero_points):
    weights = saved(*matmul_nbits(bits, depth, has_zero_points, -1 if depth == 64 else (ROWS, -1))).T
    check_commands(shell, "m.onnx", "constant0", weights)
    tensors = json.loads(shell.run("inspect m.onnx --all --json").out)["tensors"]
    (found,) = (each for each in tensors if "block_size" in each)
    assert (found["dtype"], found["shape"], found["axis"]) == (f"uint{bits}", [ROWS, depth], 1)
    assert (found["block_size"], found["scale_tensor"]) == (32, "constant1")


def test_scales_that_do_not_fit_are_a_warning_in_inspect_and_an_error_elsewhere(shell):
    net = Net()
    output = net.op("DequantizeLinear", net.codes((4, 64)), np.ones((4, 3), np.float32), block_size=32)
    Path("m.onnx").write_bytes(net.model(output))
    assert "need scales of shape (4, 2)" in shell.run("inspect m.onnx").err
    np.save("w.npy", np.ones((4, 64)))
    shell.refuses("convert w.npy --like m.onnx --tensor constant0 -o w.bin", r"need scales of shape \(4, 2\)")


def test_the_range_of_a_scaled_float8():
    net = Net()
    output = net.op("DequantizeLinear", np.ones(3, ml_dtypes.float8_e4m3fn), np.float32(0.5))
    assert qk.read_model(net.model(output)).find("constant0").real_range == (-224, 224)


def litert_blocks(codes, scales, **details):
    schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
    depth = codes.shape[1]
    tensors = [
        Tensor("x", (depth, depth), "float32"),
        Tensor("w", codes.shape, "int4", data=codes),
        Tensor("y", (depth, ROWS), "float32"),
        Tensor("w_scales", scales.shape, "float16", data=scales),
    ]
    dense = Operator("FULLY_CONNECTED", [0, 1, -1], [2], 12, {"activation": "none"})
    model = schema.ModelT.InitFromPackedBuf(tflite_model(tensors, [dense], [0], [2]), 0)
    model.subgraphs[0].tensors[1].quantization = schema.QuantizationParametersT(
        detailsType=schema.QuantizationDetails.BlockwiseQuantization,
        details=schema.BlockwiseQuantizationT(scales=3, zeroPoints=-1, **details),
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


@pytest.mark.parametrize("scales_shape", [(ROWS, 3), (-1,)])
def test_litert_blocks(shell, scales_shape):
    from tests.live_runtimes import outputs

    rng = np.random.default_rng(0)
    codes, scales = rng.integers(-8, 8, (ROWS, 96)), rng.integers(1, 99, (ROWS, 3)) / 64
    model = litert_blocks(codes, scales.reshape(scales_shape), blockSize=32)
    Path("m.tflite").write_bytes(model)
    weights = np.float32(codes * scales.repeat(32, axis=1))
    # LiteRT quantizes the input as it runs, which costs a few bits.
    (live,) = outputs(model, np.eye(96, dtype=np.float32), kernels="xnnpack")
    np.testing.assert_allclose(live.T, weights, rtol=1e-5, atol=1e-5)
    check_commands(shell, "m.tflite", "w", weights, "tflite")
    shell.refuses("export m.tflite -o m.h", "in blocks")


def test_litert_blocks_with_a_shape():
    codes = np.ones((ROWS, 96), int)
    along_one = qk.read_model(litert_blocks(codes, np.ones((ROWS, 3)), blockShape=[1, 32])).find("w")
    assert along_one.encoding == qk.Affine("int4", np.ones((ROWS, 3), np.float16), axis=1, block_size=32)
    along_two = qk.read_model(litert_blocks(codes, np.ones((1, 3)), blockShape=[5, 32])).find("w")
    assert "in blocks" in along_two.missing_parameters
