import json

import pytest

import quantkit as qk
from quantkit.errors import FileFormatError
from tests.example_models import AIMET

LOGITS = qk.Affine("uint8", 0.5, 200)
FIELDS = {"bitwidth": 8, "dtype": "int", "offset": -200, "scale": 0.5}
LISTED = {
    "name": "logits",
    "bw": 8,
    "dtype": "INT",
    "enc_type": "PER_TENSOR",
    "offset": [-200.0],
    "scale": [0.5],
}
ONNX_STYLE = {"name": "logits", "output_dtype": "uint8", "y_scale": 0.5, "y_zero_point": 200}


def test_a_list_for_each_name(read):
    model = read(AIMET, "any.json")
    assert (model.find("logits").encoding, model.find("logits").calibrated_range) == (LOGITS, (-100, 27.5))
    assert model.find("half").encoding == qk.Plain("float16")
    weight = model.find("weight")
    assert (weight.scale, weight.zero_point, weight.constant) == ((0.25, 2), (128, 128), True)


@pytest.mark.parametrize(
    ("document", "name"),
    [
        ({"activation_encodings": [LISTED], "version": "1.0.0"}, "logits"),
        ({"version": "2.0.0", "encodings": [ONNX_STYLE]}, "logits"),
        ({"activation_encodings": {"fc": {"output": {"0": FIELDS}}}}, "fc/output/0"),
    ],
)
@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_other_forms(read, document, name, codec):
    assert read(json.dumps(document).encode(codec), "net.encodings").find(name).encoding == LOGITS


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        (LISTED | {"enc_type": "PER_BLOCK"}, "in blocks"),
        (LISTED | {"zero_point_shift": [0.5]}, "not a whole number"),
        (LISTED | {"scale": [1, 2], "offset": [0, 0]}, "need the axis"),
        (ONNX_STYLE | {"block_size": 32, "y_scale": [[1, 2]]}, "in blocks"),
    ],
)
def test_nothing_is_made_up(read, entry, reason):
    with pytest.raises(qk.QuantkitError, match=reason):
        _ = read(json.dumps({"activation_encodings": [entry]})).find("logits").encoding


def test_a_bad_entry_is_named(read):
    with pytest.raises(FileFormatError, match="'logits': offset should be a whole number"):
        read(AIMET.replace("-200", "-200.5"))


def test_like(cli, tmp_path):
    (model := tmp_path / "net.encodings").write_text(AIMET)
    (codes := tmp_path / "out.bin").write_bytes(bytes([200, 203]))
    assert list(map(float, cli("dump", codes, "--like", model, "--tensor", "logits").out.split())) == [0, 1.5]
    assert "a name such as 'logits'" in cli("dump", codes, "--like", model).err
