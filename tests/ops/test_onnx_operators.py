"""One operator at a time, against the live ONNX Runtime."""

import platform

import numpy as np
import pytest

from tests.onnx_models import Net, assert_as_live

pytestmark = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="the rules are x86's")
f32 = np.float32

# Between the model's own integer ends, ONNX Runtime fuses uint8 and leaves the others in float.
TYPES = ["uint8", "int8", "int16"]


def check(net, *outputs, tolerance=0):
    return assert_as_live(net.model(*outputs), net.feed, tolerance)


def check_quantized(net, y, span=8.0):
    return check(net, net.op("QuantizeLinear", y, *net.encoding(span)))


CONVOLUTIONS = [
    ((1, 5, 9, 11), (7, 5, 3, 3), {"pads": [1, 0, 2, 1]}),
    ((2, 3, 12, 9), (40, 3, 3, 2), {"strides": [2, 1], "auto_pad": "SAME_LOWER"}),
    ((1, 6, 11, 10), (4, 3, 3, 3), {"group": 2, "dilations": [2, 3], "strides": [1, 2]}),
    ((1, 37, 8, 7), (37, 1, 3, 3), {"group": 37, "auto_pad": "SAME_UPPER", "strides": [2, 2]}),
    ((1, 5, 8, 7), (5, 1, 5, 3), {"group": 5, "pads": [2, 1, 2, 1]}),
    ((1, 3, 6, 7), (6, 1, 2, 3), {"group": 3}),
    ((1, 6, 5, 5), (6, 1, 5, 5), {"group": 6}),
    ((1, 300, 9, 9), (9, 300, 1, 1), {}),
    ((1, 70, 7, 7), (9, 70, 3, 3), {"pads": [1] * 4}),
    ((1, 130, 4, 4), (20, 130, 3, 3), {"pads": [1] * 4}),
    ((1, 45, 1, 1), (11, 45, 1, 1), {}),
    ((1, 15, 6, 5), (1, 15, 3, 3), {}),
    ((2, 4, 19), (6, 4, 3), {"pads": [2, 1], "strides": [2]}),
]


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("seed", "case"), list(enumerate(CONVOLUTIONS)))
def test_convolution(seed, case, dtype):
    net, (shape, weights, attributes) = Net(seed, dtype), case
    encoding = net.encoding()
    options = {
        "axis": [0, None][seed % 2],
        "dtype": "uint8" if seed % 4 == 1 else "int8",
        "filters": weights[0],
    }
    y = net.layer("Conv", net.real_input(shape, encoding), encoding[0], weights, **options, **attributes)
    # With no quantizer after it, every bit of the float sum shows.
    check(net, y) if dtype == "int16" else check_quantized(net, y)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize(("seed", "case"), list(enumerate(CONVOLUTIONS[:6])))
def test_qlinear_convolution(seed, case, dtype):
    net, (shape, weights, attributes) = Net(seed, dtype), case
    bias = net.rng.integers(-3000, 3000, weights[0], np.int32)
    inputs = net.input(shape), *net.encoding(), *net.weights(weights, [0, None][seed % 2]), *net.encoding()
    check(net, net.op("QLinearConv", *inputs, bias, **attributes))


@pytest.mark.parametrize("activation", [("Relu",), ("Clip", f32(0), f32(6)), ("Clip", f32(-0.7), f32(1.1))])
@pytest.mark.parametrize("encoding", [(f32(6 / 255), np.uint8(0)), (f32(0.05), np.uint8(100))])
def test_an_activation_after_a_convolution(activation, encoding):
    net = Net()
    y = net.layer("Conv", net.real_input((1, 9, 9, 9), encoding), encoding[0], (8, 9, 3, 3), filters=8)
    check(net, net.op("QuantizeLinear", net.op(activation[0], y, *activation[1:]), *encoding))


@pytest.mark.parametrize(
    "attributes",
    [
        {"strides": [2, 2]},
        {"strides": [2, 3], "pads": [1, 0, 0, 1], "output_padding": [1, 2]},
        {"strides": [2, 2], "auto_pad": "SAME_UPPER"},
        {"strides": [2, 2], "auto_pad": "SAME_LOWER"},
        {"strides": [2, 2], "output_shape": [10, 9]},
    ],
)
def test_transposed_convolution(attributes):
    net = Net()
    encoding = net.encoding()
    x = net.real_input((2, 140, 5, 4), encoding)
    y = net.layer("ConvTranspose", x, encoding[0], (140, 3, 3, 4), axis=1, filters=3, **attributes)
    check(net, y, net.op("QuantizeLinear", y, *net.encoding()))


@pytest.mark.parametrize("quantized", [True, False])
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("form", ["Gemm", "Gemm transposed", "MatMul"])
def test_dense(form, rows, dtype, quantized):
    net = Net(rows, dtype)
    encoding = net.encoding()
    x = net.real_input((1, rows, 301) if form == "MatMul" else (rows, 301), encoding)
    if form == "Gemm transposed":
        y = net.layer("Gemm", x, encoding[0], (43, 301), axis=0, filters=43, transB=1)
    else:
        y = net.layer(
            form, x, encoding[0], (301, 43), axis=[1, None][rows // 2], filters=43 * (form == "Gemm")
        )
    encoding = net.encoding(30)
    output, step = (net.op("QuantizeLinear", y, *encoding), encoding[0]) if quantized else (y, 1)
    is_cut_to_8_bits = dtype == "int16" and form != "Gemm transposed"
    interpreter = check(net, output, tolerance=0.07 / step * is_cut_to_8_bits)
    assert bool(interpreter.unverified) == is_cut_to_8_bits


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_qlinear_dense(dtype):
    net = Net(0, dtype)
    x, bias = (net.input((5, 33)), *net.encoding()), net.rng.integers(-3000, 3000, 20, np.int32)
    check(
        net,
        net.op("QLinearMatMul", *x, *net.weights((33, 20), 1), *net.encoding()),
        net.op("QGemm", *x, *net.weights((20, 33), 0), bias, *net.encoding(), transB=1),
        net.op("QGemm", *x, *net.weights((33, 20)), bias),
    )


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Min", "Max", "PRelu"])
def test_pairs(op, dtype):
    for seed, other in enumerate([(3, 40, 90), (40, 1)]):
        net = Net(seed, dtype)
        check_quantized(net, net.op(op, net.real_input((3, 40, 90)), net.real_input(other)))


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("op", ["QLinearAdd", "QLinearMul"])
def test_every_pair_of_codes(op, dtype):
    net = Net(0, dtype)
    a, b, column = net.input((256, 256)), net.input((256, 256)), net.input((256, 1))
    net.feed[a], net.feed[b] = np.indices((256, 256), np.uint8).view(dtype)
    pairs = [(a, b), (column, b), (b, column)] * 8
    check(net, *[net.op(op, x, *net.encoding(), y, *net.encoding(), *net.encoding()) for x, y in pairs])


def test_int8_between_float_ends_is_computed_as_uint8():
    net = Net(0, "int8")
    pool = {"kernel_shape": [2, 3], "pads": [1, 1, 0, 0]}
    cases = [("Add", 2, {}), ("Mul", 2, {}), ("AveragePool", 1, pool), ("Softmax", 1, {})] * 6
    outputs = []
    for op, count, attributes in cases:
        inputs = [net.round_trip(net.input((1, 8, 60, 60), "float32")) for _ in range(count)]
        outputs.append(net.round_trip(net.op(op, *inputs, **attributes)))
    assert not any(each.node.attributes.get("in_float") for each in check(net, *outputs).operations)


FUNCTIONS = [
    ("Sigmoid", (), {}),
    ("Tanh", (), {}),
    ("HardSwish", (), {}),
    ("HardSigmoid", (), {"alpha": 1 / 6}),
    ("LeakyRelu", (), {"alpha": 0.1}),
    ("Relu", (), {}),
    ("Clip", (f32(0), f32(6)), {}),
    ("Clip", (None, f32(0.3)), {}),
    ("Identity", (), {}),
]


@pytest.mark.parametrize("dtype", [*TYPES, "uint16"])
def test_functions(dtype):
    net = Net(0, dtype)
    results = [net.op(op, net.real_input((5000,)), *more, **attributes) for op, more, attributes in FUNCTIONS]
    check(net, *[net.op("QuantizeLinear", y, *net.encoding(3)) for y in results])


def test_functions_of_floats():
    net = Net()
    x = net.input((5000,), "float32")
    check(net, *[net.op(op, x, *more, **attributes) for op, more, attributes in FUNCTIONS])


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_qlinear_functions(dtype):
    net = Net(0, dtype)
    x = net.input((2, 5, 9, 30))
    parts = [part for _ in range(3) for part in (x, *net.encoding())]
    check(
        net,
        net.op("QLinearSigmoid", x, *net.encoding(), *net.encoding(1)),
        net.op("QLinearLeakyRelu", x, *net.encoding(), *net.encoding(), alpha=0.3),
        net.op("QLinearConcat", *net.encoding(), *parts, axis=1),
        net.op("QLinearGlobalAveragePool", x, *net.encoding(), *net.encoding(1), channels_last=1),
        net.op("QLinearAveragePool", x, *net.encoding(), *net.encoding(), kernel_shape=[2, 2]),
        net.op(
            "QLinearAveragePool", x, *net.encoding(), *net.encoding(), kernel_shape=[2, 3], channels_last=1
        ),
    )


POOLS = [
    {"kernel_shape": [2, 2], "strides": [2, 2]},
    {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]},
    {"kernel_shape": [3, 2], "strides": [2, 3], "auto_pad": "SAME_UPPER"},
    {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1},
    {"kernel_shape": [10, 13]},
]
COUNTED = [
    {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1], "count_include_pad": 1},
    {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1], "strides": [2, 2], "ceil_mode": 1, "count_include_pad": 1},
]


@pytest.mark.parametrize(("dtype", "opset"), [("uint8", 21), ("int8", 19), ("int8", 17), ("uint16", 21)])
def test_pools(dtype, opset):
    cases = [("MaxPool", each) for each in POOLS] + [("AveragePool", each) for each in POOLS + COUNTED]
    for seed, (op, attributes) in enumerate([*cases, ("GlobalAveragePool", {}), ("GlobalMaxPool", {})]):
        net = Net(seed, dtype, opset)
        encoding = net.encoding()
        pooled = [net.op(op, net.real_input((2, 35, 10, 13), encoding), **attributes) for _ in range(3)]
        codes = [
            net.op("QuantizeLinear", y, *each)
            for y, each in zip(pooled, (encoding, net.encoding()), strict=False)
        ]
        check(net, *codes, pooled[2])


@pytest.mark.parametrize("dtype", TYPES)
def test_mean_is_within_one_code(dtype):
    net = Net(0, dtype)
    options = [([2, 3], 1), ([1, 2], 0), ([-1], 0)]
    means = [
        net.op("ReduceMean", net.real_input((2, 9, 6, 7)), axes, keepdims=keeps) for axes, keeps in options
    ]
    interpreter = check(net, *[net.op("QuantizeLinear", y, *net.encoding(2)) for y in means], tolerance=1)
    assert [line.split(":")[0] for line in interpreter.unverified] == ["ReduceMean is approximate"]


@pytest.mark.parametrize(("dtype", "opset"), [("uint8", 21), ("uint8", 12), ("int8", 21), ("int16", 21)])
def test_softmax(dtype, opset):
    for seed, (shape, axis) in enumerate([((50, 81), -1), ((40, 2), 1), ((2, 10, 5, 3), 1), ((1, 1001), 1)]):
        net, whole = Net(seed, dtype, opset), np.iinfo(dtype)
        first, second = (
            net.op("Softmax", net.real_input(shape, net.encoding(30)), axis=axis) for _ in range(2)
        )
        scale = f32(1 / (whole.max - whole.min + seed % 2))
        check(net, net.op("QuantizeLinear", first, scale, net.dtype.type(whole.min)), second)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_qlinear_softmax(dtype):
    net, lowest = Net(0, dtype), np.dtype(dtype).type(np.iinfo(dtype).min)
    x = net.input((300, 7))
    check(
        net,
        *[net.op("QLinearSoftmax", x, *net.encoding(60), f32(1 / n), lowest, opset=13) for n in (255, 256)],
    )


@pytest.mark.parametrize("coordinates", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
@pytest.mark.parametrize("mode", ["linear", "nearest"])
def test_resize(mode, coordinates):
    net = Net()
    outputs, encoding = [], net.encoding()
    for rounding in "round_prefer_floor", "round_prefer_ceil", "floor", "ceil":
        for size in (
            (f32([1, 1, 2, 2]),),
            (f32([1, 1, 1.7, 0.6]),),
            (None, [2, 5, 9, 1]),
            (None, [2, 5, 4, 21]),
        ):
            attributes = {
                "mode": mode,
                "coordinate_transformation_mode": coordinates,
                "nearest_mode": rounding,
            }
            outputs.append(
                net.op("Resize", net.real_input((2, 5, 6, 7), encoding), None, *size, **attributes)
            )
    check(net, *outputs[:4], *[net.op("QuantizeLinear", y, *encoding) for y in outputs[4:]])


def test_linear_resize_of_codes():
    net = Net()
    encoding = net.encoding()

    def convolved(x):
        return net.op("QLinearConv", x, *encoding, *net.weights((4, 4, 1, 1)), *encoding)

    def resized(x):
        return net.op("Resize", x, None, None, [1, 4, 11, 17], mode="linear")

    check(net, resized(net.input((1, 4, 6, 7))), convolved(resized(convolved(net.input((1, 4, 6, 7))))))


MOVES = [
    ("Transpose", (), {"perm": [3, 0, 2, 1]}),
    ("Reshape", ([0, -1, 3],), {}),
    ("Flatten", (), {"axis": -2}),
    ("Unsqueeze", ([0, -1],), {}),
    ("Slice", ([1, -1], [2**62, -(2**62)], [1, 3], [2, -2]), {}),
    ("Pad", ([0, 1, 2, 0, 0, 0, 1, 3],), {}),
    ("Pad", ([0, 0, 2, 0, 0, 0, 1, 3],), {"mode": "reflect"}),
    ("Pad", ([0, 0, 2, 0, 0, 0, 1, 3],), {"mode": "edge"}),
    ("Tile", ([1, 2, 1, 3],), {}),
    ("Expand", ([3, 1, 1, 1, 1],), {}),
    ("Gather", ([2, -1, 0],), {"axis": 1}),
    ("Gather", (1,), {"axis": 2}),
    ("DepthToSpace", (), {"blocksize": 2}),
    ("DepthToSpace", (), {"blocksize": 2, "mode": "CRD"}),
    ("SpaceToDepth", (), {"blocksize": 2}),
    ("ArgMax", (), {"axis": 1}),
    ("ArgMax", (), {"axis": 2, "keepdims": 0}),
]


@pytest.mark.parametrize("form", ["codes", "real values"])
def test_moves_of_an_image_that_is_held_as_nhwc(form):
    net = Net()
    encoding = net.encoding()
    x = net.op("QLinearConv", net.input((2, 3, 4, 6)), *encoding, *net.weights((8, 3, 1, 1)), *encoding)
    other, fill = net.input((2, 1, 4, 6)), np.uint8(7)
    if form == "real values":
        x, other = (
            net.op("DequantizeLinear", x, *encoding),
            net.op("DequantizeLinear", other, *net.encoding()),
        )
        fill = f32(0.3)
    moved = [
        net.op(op, x, *more, **attributes)
        for op, more, attributes in MOVES
        if (op, form) != ("SpaceToDepth", "codes")
    ]
    moved += net.op("Split", x, [3, 5], outputs=2, axis=1)
    moved += net.op("Concat", x, other, x, axis=1), net.op("Pad", x, [0, 0, 1, 1, 0, 0, 1, 1], fill)
    if form == "real values":
        moved.append(net.op("QuantizeLinear", net.op("Concat", x, other, axis=1), *net.encoding()))
    check(net, *moved)


def test_batch_normalization():
    net = Net()
    numbers = net.rng.uniform(0.5, 2, (4, 6)).astype(f32)
    check(net, net.op("BatchNormalization", net.real_input((2, 6, 5, 4)), *numbers))
