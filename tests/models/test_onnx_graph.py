"""The graph that is read from an ONNX model. tests/ops has what it computes."""

import numpy as np
import pytest

import quantkit as qk
from quantkit.errors import FileFormatError
from quantkit.models import read_graph
from tests.onnx_models import Net, assert_as_live, onnx

S, Z = np.float32(0.05), np.uint8(120)


def small_model(net=None, **attributes):
    """An NHWC input, transposed for a convolution, as converters from TensorFlow write it."""
    net = net or Net()
    x = net.op("DequantizeLinear", net.op("Transpose", net.input((1, 6, 5, 3)), perm=[0, 3, 1, 2]), S, Z)
    y = net.layer("Conv", x, S, (4, 3, 3, 2), axis=0, filters=4, **{"pads": [1, 0, 2, 1], **attributes})
    return net.model(net.op("QuantizeLinear", net.op("Relu", y), S, np.uint8(0)))


def test_a_group_is_one_node_in_tflites_terms():
    model = small_model()
    stored, graph = onnx.load_from_string(model).graph, read_graph(model)
    convolution, transposition = graph.nodes
    assert (convolution.operator, convolution.label) == ("CONV_2D", stored.node[convolution.index].op_type)
    assert (convolution.attributes["padding"], convolution.attributes["activation"]) == ((1, 2, 0, 1), "relu")
    x, weights, _ = convolution.inputs
    assert (x, x.encoding) == (graph.inputs[0], qk.Affine("uint8", S, Z))
    (oihw,) = [onnx.numpy_helper.to_array(each) for each in stored.initializer if len(each.dims) == 4]
    np.testing.assert_array_equal(weights.values, oihw.transpose(0, 2, 3, 1))
    out = convolution.output
    assert (out.name, out.shape, out.declared_axes) == (stored.output[0].name, (1, 7, 5, 4), (0, 3, 1, 2))
    assert (transposition.index, graph.outputs[0].shape) == (None, (1, 4, 7, 5))


def test_it_is_noted_where_the_file_keeps_each_tensors_parameters():
    from quantkit.models.onnx.lowering import lower

    model = small_model()
    stored, (graph, places) = onnx.load_from_string(model).graph, lower(model, None)
    values = {each.name: onnx.numpy_helper.to_array(each) for each in stored.initializer}
    node = graph.nodes[0]
    for tensor in (*node.inputs, node.output):
        ((index, use),) = places[tensor.id].uses
        assert use.scale == stored.node[index].input[1]
        np.testing.assert_array_equal(values[use.scale], np.float32(tensor.encoding.scale))
    np.testing.assert_array_equal(values[places[node.inputs[2].id].values], node.inputs[2].values)


def test_float_weights_and_bias_as_training_exports_them():
    net = Net()
    x = net.round_trip(net.input((1, 20, 9, 9), "float32"))
    weights = net.round_trip(np.float32(net.rng.uniform(-0.12, 0.12, (8, 20, 3, 3))), (S / 25, np.int8(0)))
    y = net.op("Conv", x, weights, np.float32(net.rng.normal(size=8)))
    assert_as_live(net.model(net.round_trip(net.op("Reshape", y, [8, -1]))), net.feed)


def test_shape_arithmetic_is_folded_and_nodes_may_come_in_any_order():
    net = Net()
    x = net.input((2, 3, 8))
    half = net.op("Div", net.op("Slice", net.op("Shape", x), [2], [3]), [2])
    size = net.op("Cast", net.op("Floor", net.op("Mul", net.op("Cast", half, to=1), np.float32(0.6))), to=7)
    model = onnx.load_from_string(net.model(net.op("Reshape", x, net.op("Concat", [-1], size, half, axis=0))))
    model.graph.node.reverse()
    (node,) = read_graph(model.SerializeToString()).nodes
    assert (node.operator, node.output.shape) == ("RESHAPE", (6, 2, 4))


def test_every_operator_that_cannot_run_is_listed():
    net = Net()
    x = net.op("Erf", net.input((1, 2, 4, 4), "float32"))
    x = net.op("Resize", x, None, np.float32([1, 1, 2, 2]), mode="cubic")
    x = net.op("Sin", net.op("Relu", net.op("Transpose", net.op("NonZero", x))))
    with pytest.raises(qk.QuantkitError, match=r"under onnx: Erf, Resize in cubic mode .*, NonZero, Sin$"):
        qk.Interpreter(net.model(x))


def _shorten_weights(graph):
    weights = next(each for each in graph.initializer if len(each.dims) == 4)
    weights.raw_data = weights.raw_data[:-1]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (_shorten_weights, "'constant2' cannot be read"),
        (lambda graph: graph.node[0].input.__setitem__(0, graph.output[0].name), "form a cycle"),
        (
            lambda graph: graph.node[4].input.__setitem__(1, "lost"),
            r"4 \(Conv\).* nothing gives its input 'lost'",
        ),
        (lambda graph: graph.node[1].output.__setitem__(0, graph.node[0].output[0]), "write the same tensor"),
        (
            lambda graph: setattr(graph.input[0].type.tensor_type.shape.dim[1], "dim_value", 2**40),
            "would have shape",
        ),
        (
            lambda graph: setattr(graph.input[0].type.tensor_type.shape.dim[3], "dim_value", 4),
            "do not fit 4 channels",
        ),
        (
            lambda graph: setattr(graph.input[0].type.tensor_type.shape.dim[1], "dim_param", "h"),
            "no fixed shape",
        ),
        (lambda graph: setattr(graph.initializer[0], "raw_data", bytes(4)), "scale must be positive"),
    ],
)
def test_damage(damage, message):
    model = onnx.load_from_string(small_model())
    damage(model.graph)
    with pytest.raises(qk.QuantkitError, match=message):
        qk.Interpreter(model.SerializeToString())


@pytest.mark.parametrize(
    "attributes", [{"strides": [0, 1]}, {"strides": [1]}, {"pads": [2**31] * 4}, {"group": "a"}]
)
def test_attributes_that_make_no_sense(attributes):
    with pytest.raises(FileFormatError, match=r"operator 4 \(Conv\)"):
        read_graph(small_model(**attributes))


def test_any_changed_byte_gives_a_model_or_a_clear_error():
    model, rng, refused = small_model(), np.random.default_rng(0), 0
    for position in rng.integers(len(model), size=300):
        try:
            qk.Interpreter(model[:position] + rng.bytes(1) + model[position + 1 :])
        except qk.QuantkitError:
            refused += 1
    assert 100 < refused < 300
