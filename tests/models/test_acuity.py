import json

import pytest
import yaml

import quantkit as qk
from quantkit.errors import FileFormatError
from quantkit.models import find_problems
from tests.example_models import NBG_META, QUANTIZE

FILES = {"nbg_meta.json": NBG_META, "net.quantize": QUANTIZE}


def test_nbg_meta(read):
    model = read(NBG_META, "nbg_meta.json")
    assert [(tensor.name, tensor.shape, tensor.encoding) for tensor in model.inputs] == [
        ("image", (1, 3, 4, 4), qk.Affine("uint8", 0.5, 7)),  # the range would give another scale
        ("older", (2,), qk.Affine("int8", 0.25, -3)),
    ]
    assert [tensor.encoding for tensor in model.outputs] == [qk.FixedPoint("int16", -2), qk.Plain("float16")]


def test_quantize(read):
    model = read(QUANTIZE, "any.name")
    assert [(each.encoding, each.shape, each.calibrated_range) for each in model.inputs] == [
        (qk.Affine("uint8", 0.5, 128), None, (-1, 6))
    ]
    assert [each.encoding for each in model.outputs] == [
        qk.Affine("uint8", 1e-5, 12),
        qk.FixedPoint("int16", 9),
    ]
    assert model.find("@Conv_2:weight").encoding == qk.Affine("int8", [0.1, 0.2], axis=3)
    assert model.find("@Softmax_5:out0").encoding == qk.Plain("float16")
    for name in ("@Conv_2:bias", "@Gemm_3:bias"):
        with pytest.raises(qk.QuantkitError, match="stores no scale"):
            _ = model.find(name).encoding
    assert find_problems(model) == []


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("    zero_point: 128\n", "", "stores no zero point"),
        ("    scale: 0.5\n", "", "stores no scale"),
        ("quantizer: asymmetric_affine", "quantizer: logarithmic", "'logarithmic', is not one"),
    ],
)
def test_nothing_is_made_up(read, old, new, reason):
    with pytest.raises(qk.QuantkitError, match=reason):
        _ = read(QUANTIZE.replace(old, new)).inputs[0].encoding


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16"])
def test_saved_on_windows(read, name, codec):
    assert read(FILES[name].replace("\n", "\r\n").encode(codec), name) == read(FILES[name], name)


def test_yaml_with_a_directive(read):
    assert read(b"%YAML 1.2\n---\n" + QUANTIZE.encode()) == read(QUANTIZE)


BOMB = "a0: &a0 [1, 1]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (QUANTIZE.replace("    fl", "\tfl"), "line 7: not valid YAML: .* not tabs"),
        (QUANTIZE.replace("0.5", "0,5"), "'@input_4:out0': scale should be a number, not '0,5'"),
        (QUANTIZE.replace("128", "12.5"), "zero_point should be a whole number"),
        (QUANTIZE.replace("qtype: i16", "qtype: [i16]"), "qtype should be a name"),
        (QUANTIZE.replace("Gemm_3", "Conv_2"), "'@Conv_2:bias' appears twice"),
        (QUANTIZE + "---\n" + QUANTIZE, "2 YAML documents"),
        ("quantize_parameters: {}", "are empty"),
        ("quantize_parameters: [1]", "should hold keys and values"),
        ("input_meta: {}", "not Acuity's .quantize file"),
        (BOMB + QUANTIZE, "aliases repeat more than"),
        ("quantize_parameters: &loop [*loop]", "no finished value"),
        ("quantize_parameters: " + "[" * 20 + "]" * 20, "nested more than 16"),
        ("quantize_parameters: " + "[" * 1_000_000, "nest"),
        (("# Größe\n" + QUANTIZE).encode("cp1252"), "save it as UTF-8"),
    ],
    ids=lambda value: value if len(value) < 60 else "file",
)
def test_bad_yaml(read, text, message):
    with pytest.raises(FileFormatError, match=message):
        read(text, "net.quantize")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NBG_META[:-5], r"not JSON: .* line \d+"),
        ("[" * 1_000_000, "not JSON"),
        ('{"Layers": {}}', "not Acuity's nbg_meta.json"),
        (NBG_META.replace('"older_8"', '"image_7"'), "'image_7' appears twice"),
        (NBG_META.replace('"shape"', '"dims"'), "shape of 'image_7'"),
        (NBG_META.replace("0.5", "true"), "scale should be a number"),
        (NBG_META.replace(": 7", ": 1" + "0" * 400), "zero_point should be a whole number"),
    ],
    ids=lambda value: value if len(value) < 60 else "",
)
def test_bad_json(read, text, message):
    with pytest.raises(FileFormatError, match=message):
        read(text, "nbg_meta.json")


def test_size_limit(tmp_path):
    with (tmp_path / "big.json").open("wb") as file:
        file.truncate(2**26 + 1)
    with pytest.raises(FileFormatError, match="64 MiB"):
        qk.read_model(tmp_path / "big.json")


@pytest.mark.parametrize("folder", ["acuity_mnist", "acuity_superpoint", "acuity_yolov5"])
def test_real_nbg_meta(shared, folder):
    path = shared / "samples" / folder / "nbg_meta.json"
    model, document = qk.read_model(path), json.loads(path.read_text())
    for tensors, side in [(model.inputs, "Inputs"), (model.outputs, "Outputs")]:
        for tensor, entry in zip(tensors, document[side].values(), strict=True):
            stored = entry["quantize"]
            assert (tensor.name, list(tensor.shape)) == (entry["name"], entry["shape"])
            assert (tensor.scale, tensor.zero_point) == (stored.get("scale"), stored.get("zero_point"))
            assert [tensor.position] == stored.get("fl", [None])
    assert find_problems(model) == []


@pytest.mark.parametrize("folder", ["acuity_mnist", "acuity_superpoint"])
def test_real_networks_agree_with_their_nbg_meta(shared, folder):
    def described(file):
        model = qk.read_model(shared / "samples" / folder / file)
        return [[(each.shape, each.encoding) for each in side] for side in (model.inputs, model.outputs)]

    assert described("network_binary.nb") == described("nbg_meta.json")


def test_real_quantize(shared):
    path = shared / "samples/acuity_mnist/mnist.quantilize"
    model, entries = qk.read_model(path), yaml.safe_load(path.read_text())["quantize_parameters"]
    assert [(each.name, each.scale, each.zero_point) for each in model.tensors] == [
        (name, entry["scale"], entry["zero_point"]) for name, entry in entries.items()
    ]
    ends = qk.read_model(path.with_name("nbg_meta.json")).tensors
    assert [each.encoding for each in model.inputs + model.outputs] == [each.encoding for each in ends]
    assert find_problems(model) == []


def quantize_file(*names):
    entries = "".join(f"  '@{name}': {{qtype: i16, fl: {n}}}\n" for n, name in enumerate(names))
    return f"quantize_parameters:\n{entries}"


@pytest.mark.parametrize("name", ["input", "input_1", "Placeholder", "net/image_tensor", "x"])
def test_an_attached_input_is_no_output(read, name):
    model = read(quantize_file(f"attach_{name}/out0_1:out0", "attach_Softmax/out0_0:out0", "Softmax_2:out0"))
    assert [[each.position for each in side] for side in (model.inputs, model.outputs)] == [[0], [1]]


def test_an_output_may_be_called_an_image(read):
    model = read(quantize_file("attach_final_image/out0_0:out0", "final_image_1:out0", "input_2:out0"))
    assert [[each.position for each in side] for side in (model.inputs, model.outputs)] == [[2], [0]]


def test_an_output_that_is_not_marked_is_the_last_layer_and_says_so(read):
    model = read(quantize_file("attach_input/out0_1:out0", "conv_12:out0", "head_4:weight", "head_4:out0"))
    with pytest.warns(qk.QuantkitWarning, match="marks no output, so its last layer, '@head_4:out0'"):
        assert model.find("output:0").position == 3
