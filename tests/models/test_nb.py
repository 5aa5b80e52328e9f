import json

import pytest

import quantkit as qk
from quantkit.errors import FileFormatError
from tests.nb_files import nb_file

VERSIONS = [0x10002, 0x10003, 0x10004, 0x10007, 0x10008, 0x1000A, 0x1000B, 0x10014, 0x1001E, 0x20005]
INPUTS = [
    {"name": "image", "shape": (1, 2, 3, 4), "dtype": "int8", "scale": 0.25, "zero_point": -7},
    {"name": "gain", "shape": (5,), "dtype": "int16", "position": -3},
]
OUTPUTS = [{"name": "scores", "shape": (1, 10), "dtype": "float16"}]


@pytest.mark.parametrize("version", VERSIONS, ids=hex)
def test_every_layout(read, version):
    model = read(nb_file(INPUTS, OUTPUTS, version=version, target=0x1000003B, name="demo"))
    assert (model.format, model.name, model.version, model.target) == ("nb", "demo", version, 0x1000003B)
    assert model.tensors == model.inputs + model.outputs
    assert [tensor.shape for tensor in model.tensors] == [(1, 2, 3, 4), (5,), (1, 10)]
    names = ["image", "gain", "scores"] if version >= 0x10004 else ["input:0", "input:1", "output:0"]
    assert [tensor.name for tensor in model.tensors] == names
    encodings = [qk.Affine("int8", 0.25, -7), qk.FixedPoint("int16", -3), qk.Plain("float16")]
    assert [tensor.encoding for tensor in model.tensors] == encodings


@pytest.mark.parametrize("version", [0x10002, 0x10009, 0x1001E, 0x20005], ids=hex)
def test_every_cut_is_named(read, version):
    whole = nb_file(INPUTS, OUTPUTS, version=version)
    for length in [*range(4, len(whole), 13), len(whole) - 10, len(whole) - 1]:
        with pytest.raises(FileFormatError, match=r"net\.nb: the file is truncated"):
            read(whole[:length])


@pytest.mark.parametrize("kind", ["image", "array", "scalar"])
def test_object_kinds(read, kind):
    model = read(nb_file([{"name": "x", "shape": (1,), "dtype": "uint8", "kind": kind}], OUTPUTS))
    assert (model.inputs[0].kind, model.outputs[0].kind) == (kind, "tensor")


def test_per_channel_entry_has_no_encoding(read):
    (tensor,) = read(nb_file([{"name": "x", "shape": (4,), "dtype": "int8", "scheme": 3}], OUTPUTS)).inputs
    assert (tensor.quantization, tensor.scale) == ("affine", None)
    with pytest.raises(qk.QuantkitError, match=r"'x' has no usable encoding: .* per channel"):
        _ = tensor.encoding


def test_invalid_parameters_are_kept_as_stored(read):
    (tensor,) = read(nb_file([{**INPUTS[0], "scale": 0.0, "zero_point": 300}], OUTPUTS)).inputs
    assert (tensor.scale, tensor.zero_point) == (0.0, 300)
    with pytest.raises(qk.QuantkitError, match="scale must be positive"):
        _ = tensor.encoding


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "not a compiled Vivante network: it is empty"),
        (b"hello, world", "not a compiled Vivante network: it starts with b'hello"),
        (b"\x1c\0\0\0TFL3" + bytes(40), "it is a TFLite model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\n\n<!DOCTYPE html>", "web page"),
        (nb_file(INPUTS, OUTPUTS, version=0x30000), "version 0x00030000 is unknown"),
        (nb_file(INPUTS, []), "no output"),
        (nb_file([{**INPUTS[0], "scheme": 9}], OUTPUTS), "input:0 has the unknown quantization 9"),
        (nb_file([{**INPUTS[0], "shape": (2, 0)}], OUTPUTS), "damaged: input:0 has rank 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_foreign_and_damaged_files_are_named(read, contents, message):
    with pytest.raises(FileFormatError, match=message):
        read(contents, format="nb")


def test_contents_win_over_the_name(read):
    assert read(nb_file(INPUTS, OUTPUTS), "network_binary.bin").format == "nb"


def test_find(read):
    model = read(nb_file(INPUTS, [*OUTPUTS, {**OUTPUTS[0], "name": "gain"}]))
    assert model.find("input:1") is model.inputs[1]
    assert model.find("output:0") is model.find("scores") is model.outputs[0]
    with pytest.raises(ValueError, match="2 tensors are named 'gain'"):
        model.find("gain")
    with pytest.raises(ValueError, match="input:0 to input:1, output:0 to output:1"):
        model.find("input:2")
    with pytest.raises(ValueError, match="such as 'scores'"):
        model.find("score")


def test_agrees_with_the_driver(shared):
    schemes = {"affine": "affine", "dynamic_fixed_point": "fixed_point", "none": "none"}
    networks = json.loads((shared / "networks/expected.json").read_text())
    assert len(networks) == 10
    for file, expected in networks.items():
        model = qk.read_model(shared / "networks" / file)
        assert model.name == expected["name"]
        assert (model.version, model.target) == (
            int(expected["format_version"], 0),
            int(expected["target"], 0),
        )
        assert len(model.inputs) == len(expected["inputs"])
        for tensor, entry in zip(model.tensors, expected["inputs"] + expected["outputs"], strict=True):
            assert (tensor.name, tensor.kind, tensor.dtype) == (entry["name"], entry["kind"], entry["dtype"])
            assert (list(tensor.shape), tensor.quantization) == (
                entry["shape"],
                schemes[entry["quant_format"]],
            )
            assert (tensor.scale, tensor.zero_point) == (entry.get("scale"), entry.get("zero_point"))
            assert tensor.position == entry.get("fixed_point_position")


@pytest.mark.parametrize(
    ("file", "cut"),
    [
        ("networks/add_uint8/add_uint8.nb", 1),
        ("networks/conv2d.nbg", 1),
        ("networks/blazeface/blazeface_128x128_quant.nb", 1),
        ("samples/acuity_mnist/network_binary.nb", 1),
        ("samples/acuity_superpoint/network_binary.nb", 122),  # 121 bytes of text follow its last section
    ],
)
def test_real_files_cut_short(shared, read, file, cut):
    with pytest.raises(FileFormatError, match="truncated"):
        read((shared / file).read_bytes()[:-cut])
