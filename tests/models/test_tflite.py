import struct

import flatbuffers
import numpy as np
import pytest
import tflite

import quantkit as qk
from quantkit.errors import FileFormatError
from quantkit.models import find_problems, operator_plan
from tests import tflite_models
from tests.example_models import typical_tflite
from tests.tflite_models import Operator, Tensor, one_operator_model, tflite_model

REAL_MODELS = ["mobilenet_v1/mobilenet_v1_0.5_128_quant.tflite", "blazeface/blazeface_128x128_quant.tflite"]


def litert(contents):
    module = pytest.importorskip("ai_edge_litert.interpreter")
    resolver = module.OpResolverType.BUILTIN_REF
    return module.Interpreter(model_content=contents, experimental_op_resolver_type=resolver)


def assert_agrees_with_litert(model, contents):
    interpreter = litert(contents)
    for tensors, details in [
        (model.inputs, interpreter.get_input_details()),
        (model.outputs, interpreter.get_output_details()),
        (model.tensors, interpreter.get_tensor_details()),
    ]:
        for tensor, detail in zip(tensors, details, strict=True):
            assert (tensor.name, tensor.dtype) == (detail["name"], np.dtype(detail["dtype"]).name)
            assert list(tensor.shape) == detail["shape"].tolist()
            assert list(tensor.shape_signature or tensor.shape) == detail["shape_signature"].tolist()
            stored = detail["quantization_parameters"]
            for ours, theirs in [(tensor.scale, "scales"), (tensor.zero_point, "zero_points")]:
                assert ([] if ours is None else np.ravel(ours).tolist()) == stored[theirs].tolist()
            assert tensor.axis == (stored["quantized_dimension"] if stored["scales"].size > 1 else None)
    for operator, detail in zip(model.operators, interpreter._get_ops_details(), strict=True):
        assert operator.name == detail["op_name"]
        assert list(operator.inputs) == [None if i < 0 else model.tensors[i] for i in detail["inputs"]]


def test_agrees_with_litert(read):
    assert_agrees_with_litert(read(typical_tflite()), typical_tflite())


@pytest.mark.parametrize("file", REAL_MODELS)
def test_real_models_agree_with_litert(shared, file):
    path = shared / "networks" / file
    model = qk.read_model(path)
    assert_agrees_with_litert(model, path.read_bytes())
    assert find_problems(model) == []


@pytest.mark.parametrize("file", REAL_MODELS)
def test_real_models_cut_short(shared, read, file):
    whole = (shared / "networks" / file).read_bytes()
    for length in (100, len(whole) // 2, len(whole) - 10):
        with pytest.raises(FileFormatError, match="truncated"):
            read(whole[:length])


def test_what_litert_does_not_report(read):
    model = read(typical_tflite())
    assert [tensor.constant for tensor in model.tensors] == [False, False, True, False, False]
    assert model.find("x_codes").calibrated_range == (-62.5, 65)
    assert model.find("weights").encoding == qk.Affine("int8", [0.1, 0.2, 0.3], axis=0)
    assert [(each.version, each.activation) for each in model.operators] == [
        (1, None),
        (1, None),
        (2, "relu6"),
    ]


@pytest.mark.parametrize("name", ["ADD", "SUB", "MUL"])
@pytest.mark.parametrize("activation", ["none", "relu", "relu6", "relu_n1_to_1"])
def test_an_operator_plan_gives_the_result_of_litert(read, name, activation):
    encodings = [qk.Affine("int8", 0.03, -7), qk.Affine("int8", 0.05, 20)]
    a, b = np.random.default_rng(0).integers(-128, 128, (2, 500), np.int8)
    contents = one_operator_model(
        name, encodings, qk.Affine("int8", 0.07, 3), shapes=[a.shape, b.shape], activation=activation
    )
    interpreter = litert(contents)
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, a)
    interpreter.set_tensor(1, b)
    interpreter.invoke()
    np.testing.assert_array_equal(operator_plan(read(contents).operators[0])(a, b), interpreter.get_tensor(2))


def test_subgraphs_and_custom_operators(read):
    def graph(prefix, operator):
        return (
            [Tensor(prefix + end, (), "int32") for end in ("_in", "_out")],
            [Operator(operator, [0], [1])],
            [0],
            [1],
        )

    model = read(tflite_model(*graph("main", "ethos-u"), more_subgraphs=[graph("body", "GELU")]))
    assert [tensor.name for tensor in model.tensors] == ["main_in", "main_out", "body_in", "body_out"]
    assert (model.inputs[0].name, model.inputs[0].size) == ("main_in", 1)
    assert [(str(each), each.custom, each.inputs[0].name) for each in model.operators] == [
        ("operator 0 (ethos-u)", True, "main_in"),
        ("operator 0 of subgraph 1 (GELU)", False, "body_in"),
    ]


@pytest.mark.parametrize("omitted", ["BuiltinCode", "DeprecatedBuiltinCode"])
def test_either_field_may_hold_the_operator_code(read, monkeypatch, omitted):
    monkeypatch.setattr(tflite, f"OperatorCodeAdd{omitted}", lambda *_: None)
    contents = typical_tflite()
    assert_agrees_with_litert(read(contents), contents)


def test_a_float_tensor_ignores_a_leftover_scale(read):
    model = read(tflite_model([Tensor("x", (1,), "float32", 0.0)], [], [0], [0]))
    assert (model.inputs[0].encoding, find_problems(model)) == (qk.Plain("float32"), [])


def test_every_cut_is_refused(read):
    whole = typical_tflite()
    for length in range(8, len(whole), 5):
        with pytest.raises(FileFormatError, match="truncated"):
            read(whole[:length])


@pytest.mark.parametrize(
    "stored",
    [b"\x07\0\0\0weights", struct.pack("<I3f", 3, 0.1, 0.2, 0.3), b"\x09\0\0\0\x01\0\0\0\x01"],
    ids=["name", "scales", "weights"],
)
def test_huge_lengths(read, stored):
    with pytest.raises(FileFormatError, match="describes more than"):
        read(typical_tflite().replace(stored, b"\xff\xff\xff\x7f" + stored[4:]))


def test_indices_are_checked(read):
    with pytest.raises(FileFormatError, match="refers to tensor -2, and has 1"):
        read(tflite_model([Tensor("x", (1,), "int8")], [Operator("RELU", [-2], [0])], [0], [0]))


@pytest.mark.parametrize(("count", "message"), [(2000, "describes more than"), (2**31, "limit is 1,000,000")])
def test_a_small_file_cannot_describe_an_enormous_model(read, count, message):
    builder = flatbuffers.Builder()
    tensor = tflite_models.table(builder, "Tensor", Name=builder.CreateString("x" * 50_000))
    graph = tflite_models.table(builder, "SubGraph", Tensors=tflite_models.tables(builder, [tensor] * 2000))
    model = tflite_models.table(builder, "Model", Subgraphs=tflite_models.tables(builder, [graph]))
    builder.Finish(model, file_identifier=b"TFL3")
    with pytest.raises(FileFormatError, match=message):
        read(bytes(builder.Output()).replace(struct.pack("<I", 2000), struct.pack("<I", count), 1))
