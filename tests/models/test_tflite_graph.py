import pickle

import flatbuffers
import numpy as np
import pytest

import quantkit as qk
from quantkit.errors import FileFormatError
from quantkit.models import find_problems, open_model, read_constant, read_graph
from tests.example_models import NBG_META, typical_tflite
from tests.tflite_models import Operator, Tensor, layer_model, tflite_model

schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
WEIGHTS = 2  # the index of that tensor in the typical model


def edited(change, contents=None):
    """A model after `change(model, tensors of its main graph)`, written by LiteRT's own schema."""
    model = schema.ModelT.InitFromPackedBuf(contents or typical_tflite())
    change(model, model.subgraphs[0].tensors)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def with_weights(**fields):
    return edited(lambda _, tensors: vars(tensors[WEIGHTS]).update(fields))


def test_nodes_tensors_and_constants():
    graph = read_graph(typical_tflite())
    quantize, dense, add = graph.nodes
    assert [(node.index, node.operator) for node in graph.nodes] == list(
        enumerate(["QUANTIZE", "FULLY_CONNECTED", "ADD"])
    )
    assert (graph.inputs, graph.outputs) == (quantize.inputs, add.outputs)
    assert add.inputs == (quantize.output, dense.output)
    assert (graph.inputs[0].encoding, add.output.encoding) == (None, qk.Affine("int8", 1, -10))
    assert dense.inputs[1].values.tolist() == np.eye(3).tolist()
    assert dense.inputs[1].encoding == qk.Affine("int8", [0.1, 0.2, 0.3], axis=0)
    assert dense.inputs[2] is None
    assert add.attributes == {"activation": "relu6", "pot_scale_int16": True}
    assert (dense.attributes["activation"], dense.attributes["keep_num_dims"]) == ("none", False)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("CONV_2D", {"padding": "valid", "stride_w": 2, "stride_h": 3, "dilation_h_factor": 4}),
        ("MAX_POOL_2D", {"filter_width": 2, "filter_height": 3, "activation": "relu_n1_to_1"}),
        ("MEAN", {"keep_dims": True}),
        ("RESHAPE", {"new_shape": (1, -1)}),
        ("ARG_MAX", {"output_type": "int64"}),
        ("LEAKY_RELU", {"alpha": 0.25}),
        ("SUB", {"pot_scale_int16": False}),
    ],
)
def test_options_become_attributes(name, options):
    x = Tensor("x", (1,), "int8", 1.0)
    (node,) = read_graph(layer_model(name, [x], x, **options)).nodes
    assert node.attributes.items() >= options.items()


def test_a_custom_operator_is_kept():
    x = Tensor("x", (1,), "int8", 1.0)
    (node,) = read_graph(layer_model("ethos-u", [x], x)).nodes
    assert (node.operator, str(node)) == ("CUSTOM", "operator 0 (ethos-u)")


def test_a_bias_needs_no_usable_parameters():
    x, bias = Tensor("x", (1, 2), "int8", 1.0), Tensor("bias", (2,), "int32", [1, 2], axis=3, data=[5, -6])
    tensor = read_graph(layer_model("FULLY_CONNECTED", [x, x, bias], x)).nodes[0].inputs[2]
    assert (tensor.encoding, tensor.values.tolist()) == (None, [5, -6])


def test_four_bit_weights_are_unpacked():
    def pack(model, tensors):
        tensors[WEIGHTS].type = schema.TensorType.INT4
        model.buffers[tensors[WEIGHTS].buffer].data = [0x21, 0x87, 0x0F, 0xE3, 0x09]

    weights = read_graph(edited(pack)).nodes[1].inputs[1]
    assert weights.values.tolist() == [[1, 2, 7], [-8, -1, 0], [3, -2, -7]]
    assert weights.values.dtype == weights.dtype == weights.encoding.dtype == np.int8


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"shape": [3, 4]}, r"operator 1 \(FULLY_CONNECTED\): .* needs 12 bytes, and its buffer has 9"),
        ({"shape": [3, 2**30, 2**30]}, "the limit is 2,147,483,647 elements"),
        ({"shape": [3, -3]}, "negative size"),
        ({"shape": [1, 9]}, "there are 3 scales"),
        ({"isVariable": True}, "is a variable"),
        ({"sparsity": schema.SparsityParametersT()}, "is sparse"),
        ({"buffer": 9}, "refers to buffer 9"),
        ({"externalBuffer": 9}, "refers to external buffer 9"),
    ],
)
def test_an_inconsistent_model_is_refused(fields, message):
    with pytest.raises(FileFormatError, match=message):
        read_graph(with_weights(**fields))


def test_a_file_without_operators_is_refused():
    with pytest.raises(FileFormatError, match="lists no operators"):
        read_graph(NBG_META.encode())


def test_an_opened_model_pickles_as_its_bytes(tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(typical_tflite())
    stored = pickle.dumps(open_model(path))
    path.unlink()
    assert len(read_graph(pickle.loads(stored)).nodes) == 3


def with_external_weights(file):
    def change(model, tensors):
        tensors[WEIGHTS].buffer, tensors[WEIGHTS].externalBuffer = 0, 7
        model.externalBufferGroups = [schema.ExternalBufferGroupT(), schema.ExternalBufferGroupT()]
        model.externalBufferGroups[1].name = file
        model.externalBuffers = [schema.ExternalBufferT()]
        vars(model.externalBuffers[0]).update(id=7, group=1, offset=3, length=9)

    return edited(change)


def test_external_weights(tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(with_external_weights("w.bin"))
    assert qk.read_model(path).find("weights").constant
    with pytest.raises(FileFormatError, match=r"'w\.bin', which is not beside it"):
        read_graph(path)
    (tmp_path / "w.bin").write_bytes(bytes(range(11)))
    with pytest.raises(FileFormatError, match="cut short"):
        read_graph(path)
    (tmp_path / "w.bin").write_bytes(bytes(range(12)))
    assert read_graph(path).nodes[1].inputs[1].values.ravel().tolist() == list(range(3, 12))
    path.write_bytes(with_external_weights("../w.bin"))
    with pytest.raises(FileFormatError, match="outside the model's folder"):
        read_graph(path)


def test_a_constant_by_name_or_number():
    for name in "weights", "tensor:2":
        values, tensor = read_constant(typical_tflite(), name)
        assert (values.tolist(), tensor.name) == (np.eye(3).tolist(), "weights")
    with pytest.raises(qk.QuantkitError, match="computed at run time"):
        read_constant(typical_tflite(), "sum")


def with_signature(subgraph):
    def graph(scale):
        tensors = [Tensor("a", (2,), "float32"), Tensor("b", (2,), "int8", scale)]
        return tensors, [Operator("QUANTIZE", [0], [1])], [0], [1]

    def sign(model, _):
        signature, output = schema.SignatureDefT(), schema.TensorMapT()
        vars(output).update(name="scores", tensorIndex=1)
        vars(signature).update(signatureKey="serve", subgraphIndex=subgraph, outputs=[output])
        model.signatureDefs = [signature]

    return edited(sign, tflite_model(*graph(0.5), more_subgraphs=[graph(0.25)]))


@pytest.mark.filterwarnings("error")
def test_a_signature_names_tensors():
    for subgraph, scale in enumerate([0.5, 0.25]):
        model = qk.read_model(with_signature(subgraph))
        assert model.find("scores").scale == model.find("serve/scores").scale == scale
    assert qk.read_model(with_signature(0)).find("output:0").scale == 0.5


def test_a_signature_on_another_subgraph_is_pointed_out(cli, tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(with_signature(1))
    assert "scale 0.25" in cli("inspect", path).out
    with pytest.warns(qk.QuantkitWarning, match="'serve/scores'"):
        assert qk.read_model(path).find("output:0").scale == 0.5
    with pytest.warns(qk.QuantkitWarning, match="not signature 'serve'"):
        read_graph(path)


def test_int16_times_int16_may_give_int8():
    x, y = Tensor("x", (4,), "int16", 2**-15), Tensor("y", (4,), "int8", 2**-7)
    assert find_problems(qk.read_model(layer_model("MUL", [x, x], y))) == []


@pytest.mark.parametrize(
    "declaration",
    [
        "unsigned char net[]",
        '#include "net.h"\n// A model.\nalignas(16) const uint8_t net[] DATA_ALIGN_ATTRIBUTE',
        "const char net[] __attribute__((aligned(8)))",
    ],
)
def test_a_model_in_a_c_array(tmp_path, declaration):
    weights = np.random.default_rng(0).integers(-128, 128, (300, 1000))
    x = Tensor("x", (1, 1000), "int8", 0.5, 3)
    contents = layer_model("FULLY_CONNECTED", [x, Tensor("w", weights.shape, "int8", 1.0, data=weights)], x)
    rows = (", ".join(f"0x{byte:02x}" for byte in contents[i : i + 12]) for i in range(0, len(contents), 12))
    body = ",\n  ".join(rows)
    (path := tmp_path / "net.cc").write_text(f"{declaration} = {{\n  {body}\n}};\nconst int net_len = 1;\n")
    assert qk.read_model(path).inputs[0].encoding == qk.Affine("int8", 0.5, 3)
    assert np.array_equal(read_graph(path).nodes[0].inputs[1].values, weights)


def test_a_c_array_that_is_no_model(tmp_path):
    (path := tmp_path / "image.h").write_text("const uint8_t image[] = {1, 2, 3};")
    with pytest.raises(FileFormatError, match=r"image\.h: its array is not a model"):
        qk.read_model(path)
