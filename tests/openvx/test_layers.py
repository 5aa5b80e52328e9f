"""With a scale of 1 throughout, each layer's result is plain integer arithmetic."""

import gc

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import quantkit_openvx as vx
from tests.openvx_networks import needs_driver

pytestmark = needs_driver

RNG = np.random.default_rng(0)
IMAGE = RNG.integers(-3, 4, (1, 2, 6, 9))


def holding(context, values, quantization=None, dtype="int8"):
    tensor = vx.Tensor(context, np.shape(values), dtype, quantization or vx.Affine(1.0))
    tensor.write(np.ascontiguousarray(values, dtype))
    return tensor


def empty(context, *shape):
    return vx.Tensor(context, shape, "int8", vx.Affine(1.0))


def check(context, expected, method, *operands, **options):
    """The graph alone keeps the operands alive."""
    graph, out = vx.Graph(context), empty(context, *expected.shape)
    getattr(graph, method)(*operands, out, **options).close()
    for tensor in operands[0] if method == "concatenate" else filter(None, operands):
        tensor.close()
    gc.collect(0)
    graph.process()
    assert out.read().tolist() == expected.tolist()


def windows(size, stride=(1, 1), padding=((0, 0), (0, 0)), fill=0):
    padded = np.pad(IMAGE, ((0, 0), (0, 0), *padding), constant_values=fill)
    return sliding_window_view(padded, size, (2, 3))[:, :, :: stride[0], :: stride[1]]


def test_a_convolution_keeps_rows_and_columns_apart(context):
    weights, bias = RNG.integers(-3, 4, (4, 2, 2, 3)), np.array([1, -2, 3, 0])
    options = {"stride": (1, 2), "padding": ((1, 0), (0, 2))}
    expected = np.einsum("nchwij,ocij->nohw", windows((2, 3), **options), weights) + bias[:, None, None]
    operands = holding(context, IMAGE), holding(context, weights), holding(context, bias, dtype="int32")
    check(context, expected, "convolution", *operands, **options)


def test_a_dilated_convolution_with_no_bias(context):
    weights = RNG.integers(-3, 4, (3, 2, 2, 2))
    expected = np.einsum("nchwij,ocij->nohw", windows((2, 4))[..., ::3], weights)
    check(
        context,
        expected,
        "convolution",
        holding(context, IMAGE),
        holding(context, weights),
        None,
        dilation=(1, 3),
    )


def test_depthwise_with_a_multiplier_and_a_scale_for_each_channel(context):
    weights, scales = RNG.integers(-1, 2, (1, 4, 3, 3)), (1.0, 2.0, 3.0, 4.0)
    sums = np.einsum("nchwij,cij->nchw", windows((3, 3)).repeat(2, axis=1), weights[0])
    expected = ((sums + 1) * np.reshape(scales, (4, 1, 1))).astype(int)
    constants = (
        holding(context, weights, vx.PerChannel(scales, axis=1)),
        holding(context, [1] * 4, vx.PerChannel(scales), "int32"),
    )
    check(context, expected, "depthwise", holding(context, IMAGE), *constants)


def test_dense(context):
    x, weights = RNG.integers(-3, 4, (2, 5)), RNG.integers(-3, 4, (3, 5))
    operands = holding(context, x), holding(context, weights), holding(context, [5, 6, 7], dtype="int32")
    check(context, x @ weights.T + [5, 6, 7], "dense", *operands)


def test_the_pools(context):
    options = {"stride": (2, 1), "padding": ((0, 1), (1, 1))}
    largest = windows((3, 3), **options, fill=-99).max(axis=(4, 5))
    check(context, largest, "max_pool", holding(context, IMAGE), size=3, **options)
    sums = windows((2, 3), (2, 3)).sum(axis=(4, 5))
    check(context, sums, "average_pool", holding(context, IMAGE * 6), size=(2, 3))


@pytest.mark.parametrize(("count_padding", "corner"), [(False, 36), (True, 16)])
def test_whether_padding_counts_in_a_mean(context, count_padding, corner):
    graph, out = vx.Graph(context), empty(context, 1, 1, 4, 4)
    x = holding(context, np.full((1, 1, 4, 4), 36))
    graph.average_pool(x, out, 3, stride=1, padding=1, count_padding=count_padding)
    graph.process()
    assert out.read()[0, 0].diagonal().tolist() == [corner, 36, 36, corner]


def test_element_wise_layers(context):
    row = np.arange(-4, 5)
    check(context, IMAGE * row, "mul", holding(context, IMAGE), holding(context, row))
    check(context, IMAGE - row, "sub", holding(context, IMAGE), holding(context, row))
    check(context, np.clip(3 * IMAGE, 0, 6), "activation", holding(context, 3 * IMAGE), function="relu6")
    check(context, np.maximum(4 * IMAGE, IMAGE), "leaky_relu", holding(context, 4 * IMAGE), slope=0.25)
    check(context, 2 * (IMAGE - 1), "convert", holding(context, IMAGE, vx.Affine(2.0, 1)))


@pytest.mark.parametrize("axis", [1, -1])
def test_concatenation(context, axis):
    parts = [IMAGE, IMAGE + 10, -IMAGE]
    check(
        context,
        np.concatenate(parts, axis),
        "concatenate",
        [holding(context, part) for part in parts],
        axis=axis,
    )


def test_resize(context):
    graph, out = vx.Graph(context), empty(context, 1, 2, 12, 18)
    graph.resize(holding(context, IMAGE), out, "nearest")
    graph.process()
    assert (out.read() == IMAGE.repeat(2, axis=2).repeat(2, axis=3)).all()


@pytest.mark.parametrize("axis", [0, -1])
def test_softmax(context, axis):
    x, out = (vx.Tensor(context, (6, 9), "float32") for _ in range(2))
    x.write(IMAGE[0, 0].astype(np.float32))
    graph = vx.Graph(context)
    graph.softmax(x, out, axis=axis, beta=0.5)
    graph.process()
    powers = np.exp(0.5 * IMAGE[0, 0])
    np.testing.assert_allclose(out.read(), powers / powers.sum(axis, keepdims=True), rtol=1e-3)


def test_weights_are_constants_and_no_inputs_of_a_generated_network(context):
    x, weights, out = empty(context, 1, 3), empty(context, 2, 3), empty(context, 1, 2)
    graph = vx.Graph(context)
    with pytest.raises(vx.UsageError, match="write the weights"):
        graph.dense(x, weights, None, out)
    weights.write([[1, 1, 1], [0, 0, 2]])
    graph.dense(x, weights, None, out)
    with pytest.raises(vx.UsageError, match="cannot be changed"):
        weights.write([0] * 6)
    runner = vx.Graph(context)
    runner.node(vx.Kernel(context, graph.generate([x], [out])), [x, out])
    x.write([1, 2, 4])
    runner.process()
    assert out.read().tolist() == [[7, 8]]


@pytest.mark.parametrize(
    ("method", "shapes", "options", "message"),
    [
        ("convolution", [(1, 2, 4, 4), (3, 1, 1, 1), (3,), (1, 3, 4, 4)], {}, "do not fit"),
        ("convolution", [(1, 2, 4, 4), (3, 2, 3, 3), (3,), (1, 3, 4, 4)], {}, r"gives shape \(1, 3, 2, 2\)"),
        ("convolution", [(1, 2, 4, 4), (3, 2, 5, 5), (3,), (1, 3, 1, 1)], {}, "does not fit an image"),
        ("convolution", [(1, 2, 4, 4), (3, 2, 1, 1), (2,), (1, 3, 4, 4)], {}, "3 output channels"),
        ("convolution", [(1, 2, 4, 4), (3, 2, 1, 1), (3,), (1, 3, 4, 4)], {"stride": 0}, "the stride"),
        ("convolution", [(2, 4, 4), (3, 2, 1, 1), (3,), (3, 4, 4)], {}, "4 dimensions"),
        ("depthwise", [(1, 2, 4, 4), (1, 3, 1, 1), (3,), (1, 3, 4, 4)], {}, "do not fit"),
        ("dense", [(1, 4), (3, 5), (3,), (1, 3)], {}, "a dense layer takes"),
        ("max_pool", [(1, 1, 4, 4), (1, 1, 4, 4)], {"size": 2, "padding": 2}, "no input"),
        ("max_pool", [(1, 1, 4, 4), (1, 1, 2, 2)], {"size": (2, 2, 2)}, "one number or a pair"),
        ("mul", [(2, 3), (2,), (2, 3)], {}, "do not broadcast"),
        ("activation", [(4,), (4,)], {"function": "gelu"}, "choose from logistic"),
        ("leaky_relu", [(4,), (4,)], {"slope": float("nan")}, "finite"),
        ("convert", [(4,), (5,)], {}, "gives shape"),
        ("softmax", [(4,), (4,)], {"axis": 1}, "the axis"),
        ("resize", [(1, 2, 4, 4), (1, 3, 8, 8)], {}, "gives shape"),
    ],
)
def test_what_the_driver_would_take_on_trust_is_refused(context, method, shapes, options, message):
    tensors = [holding(context, np.zeros(shape)) for shape in shapes]
    if len(tensors) == 4:
        tensors[2] = holding(context, np.zeros(shapes[2]), dtype="int32")
    with pytest.raises(vx.UsageError, match=message):
        getattr(vx.Graph(context), method)(*tensors, **options)


def test_more_refusals(context):
    graph, x, out = vx.Graph(context), empty(context, 1, 2), empty(context, 1, 2)
    with pytest.raises(vx.UsageError, match="along axis 0"):
        graph.dense(x, holding(context, np.ones((2, 2)), vx.PerChannel((1.0, 2.0))), None, out)
    with pytest.raises(vx.UsageError, match="must be int32"):
        graph.dense(x, holding(context, np.ones((2, 2))), holding(context, [1, 2]), out)
    with pytest.raises(vx.UsageError, match="do not join"):
        graph.concatenate([x, x], out)
    with vx.Context() as other, pytest.raises(vx.UsageError, match="another context"):
        graph.convert(empty(other, 1, 2), out)
    x.close()
    with pytest.raises(vx.UsageError, match="closed"):
        graph.softmax(x, out)
