"""Files that are written here by the libraries that define them."""

import gzip
import struct
import wave
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import quantkit as qk
from quantkit import files
from quantkit.errors import FileFormatError
from quantkit.files.dump import Dump
from quantkit.files.writer import WriteOptions

pytestmark = pytest.mark.filterwarnings("error")
CODES = np.arange(-6, 6, dtype=np.int8).reshape(3, 4)
LARGE = np.random.default_rng(0).integers(-99, 99, (1500, 784)).astype(np.int16)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_npz(path, tensors):
    np.savez_compressed(path, **tensors)


def save_safetensors(path, tensors):
    pytest.importorskip("safetensors.numpy").save_file(tensors, path)


def save_pb(path, tensors):
    onnx = pytest.importorskip("onnx")
    ((name, array),) = tensors.items()
    onnx.save_tensor(onnx.numpy_helper.from_array(array, name), path)


def save_wav(path, frames, width=2, channels=1):
    with wave.open(path, "wb") as sound:
        sound.setparams((channels, width, 16000, 0, "NONE", ""))
        sound.writeframes(frames)


SAVERS = {"a.npz": save_npz, "a.safetensors": save_safetensors, "a.pb": save_pb}


def assert_same(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert found.tobytes() == expected.tobytes()


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize(
    "array",
    [
        CODES,
        LARGE,
        np.array(2.5),
        np.array([np.nan, np.inf, 1e-7], np.float16),
        CODES.astype(ml_dtypes.bfloat16),
    ],
    ids=["small", "large", "scalar", "float16", "bfloat16"],
)
def test_the_only_tensor_needs_no_name(name, array):
    SAVERS[name](name, {"Just": array})
    assert_same(qk.load(name), array)


@pytest.mark.parametrize("name", ["a.npz", "a.safetensors"])
def test_one_of_several(name):
    SAVERS[name](name, {"onnx::Conv/w": CODES, "bias": CODES[0] + 1})
    assert_same(qk.load(f"{name}::onnx::Conv/w"), CODES)
    Path(f"{name}.gz").write_bytes(gzip.compress(Path(name).read_bytes()))
    assert_same(qk.load(f"{name}.gz::bias"), CODES[0] + 1)
    with pytest.raises(FileFormatError, match=rf"(?s)2 tensors.*{name}::.*bias"):
        qk.load(name)
    with pytest.raises(FileFormatError, match=r"(?s)::bais: there is no such tensor.*bias"):
        qk.load(f"{name}::bais")


def test_a_name_is_refused_where_there_is_one_tensor_but_may_be_part_of_a_files_name():
    np.save("a.npy", CODES)
    with pytest.raises(ValueError, match="leave out ::x"):
        qk.load("a.npy::x")
    np.save("a::b.npy", CODES)
    assert_same(qk.load("a::b.npy"), CODES)


@pytest.mark.parametrize("name", [*SAVERS, "a.wav"])
def test_a_file_that_is_cut_short_is_refused(name):
    SAVERS[name](name, {"x": LARGE[:9]}) if name in SAVERS else save_wav(name, LARGE[:9].tobytes())
    whole = Path(name).read_bytes()
    for size in (0, 5, 30, len(whole) // 2, len(whole) - 30):
        Path(name).write_bytes(whole[:size])
        with pytest.raises(FileFormatError, match=name):
            qk.load(name)


def test_pickles_in_an_npz_are_never_loaded():
    np.savez("a.npz", x=np.array([{}]))
    with pytest.raises(FileFormatError, match="pickled"):
        qk.load("a.npz")


def test_sound_of_each_width():
    save_wav("a.wav", LARGE.tobytes(), channels=2)
    assert_same(qk.load("a.wav"), LARGE.reshape(-1, 2))
    save_wav("a.wav", bytes([0, 128, 255]), width=1)
    assert qk.load("a.wav").tolist() == [0, 128, 255]
    samples = [-(2**23), -1, 5, 2**23 - 1]
    save_wav("a.wav", b"".join(each.to_bytes(3, "little", signed=True) for each in samples), width=3)
    assert qk.load("a.wav").tolist() == samples


def test_weights_are_litert_s_and_bring_their_parameters(shared, cli):
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    path = next((shared / "models").rglob("kws*.tflite"))
    interpreter = litert.Interpreter(str(path))
    weights = next(
        each
        for each in interpreter.get_tensor_details()
        if len(each["quantization_parameters"]["scales"]) > 1 and len(each["shape"]) == 4
    )
    codes, parameters = interpreter.get_tensor(weights["index"]), weights["quantization_parameters"]
    member = f"{path}::{weights['name']}"
    assert_same(qk.load(member), codes)

    assert cli("dump", member, "-o", "real.npy").status == 0
    scales = np.expand_dims(parameters["scales"], tuple(set(range(4)) - {parameters["quantized_dimension"]}))
    assert_same(np.load("real.npy"), codes * scales)
    assert cli("convert", member, "--to", "int8", "-o", "codes.npy").status == 0
    assert_same(np.load("codes.npy"), codes)
    with pytest.raises(FileFormatError, match=r"tensors; choose one, as in .*tflite::"):
        qk.load(path)


def test_4_bit_weights_are_dumped_as_onnx_runtime_dequantizes_them(cli):
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    text = """<ir_version: 10, opset_import: ["" : 21]>
    net () => (float[3,4] y) <float[3] s = {1, 2, 3}> {
        y = DequantizeLinear <axis = 0> (w, s)
    }"""
    model = onnx.parser.parse_model(text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(CODES.astype(ml_dtypes.int4), "w"))
    onnx.save(model, "m.onnx")
    assert_same(qk.load("m.onnx::w"), CODES.astype(ml_dtypes.int4))
    assert cli("dump", "m.onnx::w", "-o", "real.npy").status == 0
    assert_same(np.load("real.npy"), runtime.InferenceSession("m.onnx").run(None, {})[0])


def test_weights_in_blocks_are_dequantized_whole():
    np.save("a.npy", LARGE)
    scales = np.arange(1500 * 49, dtype=np.float32).reshape(1500, 49) % 7
    with files.open_reader("a.npy") as reader:
        reader.encoding = qk.Affine("int16", scales, axis=1, block_size=16)
        Dump(reader, files.describe()).write(WriteOptions("real.npy"))
    assert np.array_equal(np.load("real.npy"), LARGE * scales.repeat(16, axis=1))


@pytest.mark.parametrize("name", [*SAVERS, "a.wav", "a.npy", "a.png", "a.jpg", "a.bmp", "a.bin.gz"])
def test_a_known_container_is_not_read_as_raw(name):
    if name in SAVERS:
        SAVERS[name](name, {"Just": LARGE[:99]})
    elif name == "a.wav":
        save_wav(name, LARGE.tobytes())
    elif name in ("a.npy", "a.bin.gz"):
        qk.save(name, LARGE[:99])
    else:
        pytest.importorskip("PIL.Image").fromarray(CODES.view(np.uint8)).save(name)
    Path(name).rename("b.bin")
    for format in (None, "raw"):
        with pytest.raises(FileFormatError, match=r"b\.bin: this is an? "):
            qk.load("b.bin", "uint8", format=format)


def test_elements_that_only_start_like_a_container_are_read():
    for start in (
        b"PK\x03\x04",
        b"\x1f\x8b\x08",
        b"\xff\xd8\xff",
        b"BM",
        b"RIFF",
        b"\x08\x03\x10\x02\x4a\x03",
    ):
        Path("a.bin").write_bytes(content := start + bytes(range(1, 200)))
        assert qk.load("a.bin", "uint8").tobytes() == content


def test_a_models_own_bytes_are_read_only_when_asked_for_as_bytes():
    Path("a.bin").write_bytes(content := b"\x1c\0\0\0TFL3" + bytes(24))
    for keywords in {"dtype": "uint8"}, {"dtype": "int16", "format": "raw"}:
        with pytest.raises(FileFormatError, match="TFLite model"):
            qk.load("a.bin", **keywords)
    with pytest.warns(qk.QuantkitWarning, match="whole model"):
        assert qk.load("a.bin", "uint8", format="raw").tobytes() == content


@pytest.mark.parametrize("columns", [1, 784, 20_000])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"delimiter": ","},
        {"comments": ""},
        {"encoding": "utf-16"},
        {"encoding": "utf-8-sig", "newline": "\r\n"},
    ],
)
def test_text_under_a_raw_name_is_noticed_behind_its_header(columns, options):
    if columns > 784 and "comments" in options:
        columns = 3
    header = " ".join(f"température{index}" for index in range(columns))
    np.savetxt("a.dat", np.ones((3, columns)), header=header, **{"encoding": "utf-8", **options})
    with pytest.warns(qk.QuantkitWarning, match='looks like text.*format="text"'):
        qk.load("a.dat", "uint8")


@pytest.mark.parametrize("is_extensible", [False, True])
@pytest.mark.parametrize(("tag", "dtype"), [(1, "int16"), (3, "float32"), (3, "float64"), (7, "uint8")])
def test_wav_files_with_other_format_tags(write, tag, dtype, is_extensible):
    samples = np.arange(90_000).astype(dtype).reshape(-1, 3)
    frame, bits = 3 * samples.itemsize, 8 * samples.itemsize
    form = struct.pack("<HHIIHH", 0xFFFE if is_extensible else tag, 3, 16000, 16000 * frame, frame, bits)
    if is_extensible:
        form += struct.pack("<HHIH", 22, bits, 7, tag) + bytes.fromhex("000000001000800000aa00389b71")
    chunks = {
        b"JUNK": bytes(28),
        b"fmt ": form,
        b"fact": struct.pack("<I", 30_000),
        b"data": samples.tobytes(),
    }
    body = b"WAVE" + b"".join(name + struct.pack("<I", len(data)) + data for name, data in chunks.items())
    path = write(b"RIFF" + struct.pack("<I", len(body)) + body, "a.wav")
    if tag == 7:  # mu-law
        with pytest.raises(qk.QuantkitError, match="16-bit PCM"):
            qk.load(path)
    else:
        assert_same(qk.load(path), samples)
