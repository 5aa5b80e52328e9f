"""Seeded models of one operator, for every operator but the matrix ones, which are in `random_layers`.

`MAKERS[operator](draw)` gives the inputs, the outputs and the options, for `layer_model`.
"""

from dataclasses import replace

import numpy as np

from quantkit.models import read_graph
from quantkit.ops.table import prepare
from quantkit.runtimes import find_runtime
from tests.tflite_models import Tensor, layer_model

CODE_TYPES = "int8", "uint8", "int16"
MAKERS, TYPES = {}, {}


def random_operator(operator, dtype, seed):
    """The bytes of a model, and arrays for its inputs."""
    draw = Draw(operator, dtype, seed)
    inputs, outputs, options = MAKERS[operator](draw)
    variables = [each for each in inputs if isinstance(each, Tensor) and each.data is None]
    return layer_model(operator, inputs, outputs, **options), [draw.values(each) for each in variables]


def prepared(model, arrays, runtime):
    """The plan of a model's one node, its cell, and its operands."""
    graph = read_graph(model)
    (node,), given = (
        graph.nodes,
        {tensor.id: array for tensor, array in zip(graph.inputs, arrays, strict=True)},
    )
    plan, cell = prepare(node, find_runtime(runtime))
    plan.check(plan.operands_of(node), node.outputs)
    return (
        plan,
        cell,
        [each.values if each.is_constant else given[each.id] for each in plan.operands_of(node)],
    )


class Draw:
    def __init__(self, operator, dtype, seed):
        self.operator, self.dtype, self.rng = operator, dtype, np.random.default_rng(seed)

    def integer(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def choice(self, *choices):
        return choices[self.integer(0, len(choices) - 1)]

    def flag(self):
        return self.choice(False, True)

    def shape(self, rank=None):
        """The last axis may be shorter than any vector, or hold several and a part."""
        outer = [self.integer(1, 7) for _ in range((rank or self.integer(1, 4)) - 1)]
        return (*outer, self.choice(1, 2, 3, 5, 8, 16, 19, 37, 64, 83))

    def axis(self, rank):
        return self.integer(-rank, rank - 1)

    def tensor(self, shape=None, dtype=None, size=1.0):
        """Some scales are small whole numbers of one power of two, which makes many ties."""
        dtype = dtype or self.dtype
        if dtype not in CODE_TYPES:
            return Tensor("tensor", shape, dtype)
        scale = size * self.choice(*[0.05 * 2 ** self.rng.uniform(-2, 2)] * 2, self.integer(1, 8) / 64)
        if dtype == "int16":
            return Tensor("tensor", shape, dtype, scale / 256)
        return Tensor("tensor", shape, dtype, scale, self.integer(-128, 127) + 128 * (dtype == "uint8"))

    def values(self, tensor):
        if tensor.dtype == "float32":
            return (self.rng.integers(-4000, 4000, tensor.shape) / 512).astype(np.float32)
        if tensor.dtype not in CODE_TYPES:
            return np.asarray(self.rng.choice([*range(-99, 0), *range(1, 99)], tensor.shape), tensor.dtype)
        limits = np.iinfo(tensor.dtype)
        return np.asarray(self.rng.integers(limits.min, limits.max + 1, tensor.shape), tensor.dtype)

    def broadcasting(self):
        """Two shapes."""
        shape = self.shape()
        other = tuple(self.choice(size, size, 1) for size in shape)[self.integer(0, len(shape) - 1) :]
        return self.choice((shape, shape), (shape, other), (other, shape))

    def activation(self):
        return self.choice("none", "none", "relu", "relu6", "relu_n1_to_1")


def like(tensor, shape=None):
    return replace(tensor, shape=shape)


def makes(*operators, types=CODE_TYPES):
    def register(maker):
        MAKERS.update(dict.fromkeys(operators, maker))
        TYPES.update(dict.fromkeys(operators, types))
        return maker

    return register


@makes("ADD", "SUB", "MUL", types=(*CODE_TYPES, "int32", "float32"))
@makes("DIV", "FLOOR_DIV", "FLOOR_MOD", types=("int32",))
def _arithmetic(draw):
    size = draw.choice(1, 2, 2, 2**-9) * (64 if (draw.operator, draw.dtype) == ("MUL", "int16") else 1)
    options = {} if draw.operator.startswith("FLOOR") else {"activation": draw.activation()}
    if draw.operator in ("ADD", "SUB"):
        options["pot_scale_int16"] = False
    inputs, y = [draw.tensor(shape) for shape in draw.broadcasting()], draw.tensor(size=size)
    if draw.dtype == "int16" and "pot_scale_int16" in options and draw.flag():
        options["pot_scale_int16"], y.scale = True, 2**-12
        if draw.operator == "ADD":  # LiteRT's cannot broadcast
            inputs[1].shape = inputs[0].shape
        inputs[0].scale, inputs[1].scale = draw.rng.permutation([y.scale, y.scale / 2 ** draw.integer(0, 4)])
    y.shape = np.broadcast_shapes(*(x.shape for x in inputs))
    return inputs, y, options


@makes("MINIMUM", "MAXIMUM", types=(*CODE_TYPES, "int32"))
def _extreme(draw):
    y = draw.tensor()
    return [like(y, shape) for shape in draw.broadcasting()], y, {}


@makes("AVERAGE_POOL_2D", "MAX_POOL_2D")
def _pool(draw):
    height, width = draw.integer(1, 12), draw.integer(1, 12)
    x = draw.tensor((draw.integer(1, 2), height, width, draw.shape(1)[0]))
    options = {
        "filter_height": draw.choice(height, draw.integer(1, height)),
        "filter_width": draw.choice(width, draw.integer(1, width)),
        "stride_h": draw.integer(1, 3),
        "stride_w": draw.integer(1, 3),
        "padding": draw.choice("same", "valid"),
        "activation": draw.activation(),
    }
    return [x], like(x), options


@makes("MEAN", "SUM", "REDUCE_MAX")
@makes("REDUCE_PROD", types=("int32",))
def _reduction(draw):
    x = draw.tensor((3,) if draw.operator == "REDUCE_PROD" else draw.shape(draw.choice(None, 4)))
    axes = [draw.axis(len(x.shape)) for _ in range(draw.integer(1, min(3, len(x.shape))))]
    is_rescaled = draw.operator in ("MEAN", "SUM") and draw.choice(True, True, False)
    y = draw.tensor(size=8 if draw.operator == "SUM" else 1) if is_rescaled else like(x)
    return [x, [1, 2] if len(x.shape) == 4 and draw.flag() else axes], y, {"keep_dims": draw.flag()}


@makes("ARG_MAX", "ARG_MIN", types=("int8", "uint8", "float32"))
def _argmax(draw):
    x, dtype = draw.tensor(draw.shape()), draw.choice("int32", "int64")
    return [x, [draw.axis(len(x.shape))]], Tensor("y", None, dtype), {"output_type": dtype}


def _from_0_to_1(dtype):
    scale, zero_point = {"int8": (2**-8, -128), "uint8": (2**-8, 0), "int16": (2**-15, 0)}[dtype]
    return Tensor("y", None, dtype, scale, zero_point)


@makes("SOFTMAX")
def _softmax(draw):
    x, y = draw.tensor(draw.shape(), size=draw.choice(0.1, 1, 1, 8)), _from_0_to_1(draw.dtype)
    if draw.dtype == "int8" and draw.choice(False, False, True):
        y = Tensor("y", None, "int16", 2**-16, -32768)
    return [x], y, {"beta": draw.choice(1.0, 1.0, 0.3, 2.5)}


@makes("LOGISTIC", "TANH")
def _sigmoid(draw):
    y = _from_0_to_1(draw.dtype)
    if draw.operator == "TANH" and draw.dtype != "int16":
        y = Tensor("y", None, draw.dtype, 2**-7, 128 * (draw.dtype == "uint8"))
    return [draw.tensor((3, 1001), size=draw.choice(0.2, 1, 4))], y, {}


@makes("RELU", "RELU6", "LEAKY_RELU")
@makes("RELU_N1_TO_1", "RELU_0_TO_1", "HARD_SWISH", types=("int8", "uint8"))
def _activation(draw):
    size = draw.choice(0.02, 1, 1, 4)
    x = draw.tensor((3, 1001), size=size)
    options = (
        {"alpha": draw.choice(0.1, 0.2, 0.25, 0.002, 1.5, -0.3)} if draw.operator == "LEAKY_RELU" else {}
    )
    return [x], draw.choice(like(x), *[draw.tensor(size=size)] * 3), options


@makes("PRELU")
def _prelu(draw):
    x = draw.tensor(draw.shape(4))
    shape = draw.choice(x.shape, x.shape[-1:], (1, 1, x.shape[-1]), (1,))
    alpha = draw.tensor(shape, "int8" if draw.dtype == "int16" else None, size=0.1)
    alpha = replace(alpha, data=draw.values(alpha), zero_point=alpha.zero_point * (draw.dtype != "int16"))
    return [x, alpha], draw.tensor(), {}


@makes("QUANTIZE", types=(*CODE_TYPES, "float32"))
def _quantize(draw):
    target = "int8" if draw.dtype == "int16" else draw.choice(*CODE_TYPES)
    x, y = draw.tensor((3, 333)), draw.tensor(dtype=target, size=draw.choice(1, 1, 4, 2**-9))
    if draw.dtype == "float32" and draw.choice(False, False, True):
        y = replace(y, shape=x.shape, scale=y.scale * np.array([1, 0.7, 2]))
    return [x], y, {}


@makes("DEQUANTIZE")
def _dequantize(draw):
    return [draw.tensor(draw.shape())], Tensor("y", None, "float32"), {}


@makes("CAST", types=("int32", "float32", "uint8"))
def _cast(draw):
    return [draw.tensor(draw.shape())], Tensor("y", None, draw.choice("int32", "int64", "float32")), {}


@makes("SHAPE", types=("int8",))
def _shape(draw):
    return [draw.tensor(draw.shape())], Tensor("y", None, "int32"), {"out_type": "int32"}


@makes("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def _resize(draw):
    x = draw.tensor(draw.shape(4))
    sizes = draw.choice([draw.integer(1, 20), draw.integer(1, 20)], [2 * x.shape[1], 2 * x.shape[2]])
    return (
        [x, sizes],
        like(x),
        {draw.choice("align_corners", "half_pixel_centers"): draw.choice(True, True, False)},
    )


@makes("CONCATENATION", types=(*CODE_TYPES, "int32"))
def _concatenation(draw):
    y, shape = draw.tensor(), list(draw.shape())
    axis, inputs = draw.axis(len(shape)), []
    for _ in range(draw.integer(1, 4)):
        shape[axis] = draw.choice(1, 2, 3, 9, 33)
        inputs.append(like(draw.tensor() if draw.dtype == "uint8" and draw.flag() else y, tuple(shape)))
    return inputs, y, {"axis": axis}


@makes("PACK", types=(*CODE_TYPES, "int32"))
def _pack(draw):
    x, count = draw.tensor(draw.shape()[draw.integer(0, 1) :]), draw.integer(1, 4)
    return [x] * count, like(x), {"values_count": count, "axis": draw.axis(len(x.shape) + 1)}


@makes("UNPACK")
def _unpack(draw):
    x = draw.tensor(draw.shape(4)[: draw.integer(1, 3)])
    axis = draw.axis(len(x.shape))
    return [x], [like(x)] * x.shape[axis], {"num": x.shape[axis], "axis": axis}


@makes("SPLIT", "SPLIT_V")
def _split(draw):
    shape, count = list(draw.shape()), draw.integer(1, 4)
    axis = draw.axis(len(shape))
    sizes = [shape[axis]] * count if draw.operator == "SPLIT" else [draw.integer(1, 20) for _ in range(count)]
    shape[axis] = sum(sizes)
    x = draw.tensor(tuple(shape))
    sizes[-1] = draw.choice(sizes[-1], -1)
    inputs = [np.int32(axis), x] if draw.operator == "SPLIT" else [x, sizes, np.int32(axis)]
    return inputs, [like(x)] * count, {"num_splits": count}


@makes("PAD", "PADV2", "MIRROR_PAD")
def _pad(draw):
    x = draw.tensor(draw.shape())
    if draw.operator == "MIRROR_PAD":
        sides = [[draw.integer(0, min(2, size - 1)) for _ in range(2)] for size in x.shape]
        return [x, sides], like(x), {"mode": draw.choice("reflect", "symmetric")}
    value = [replace(x, shape=(), data=draw.values(like(x, ())))] if draw.operator == "PADV2" else []
    return [x, [[draw.choice(0, 0, 1, 3) for _ in range(2)] for _ in x.shape], *value], like(x), {}


@makes("RESHAPE", "SQUEEZE", "EXPAND_DIMS", types=("int8", "int16"))
def _reshape(draw):
    x = draw.tensor((1, draw.integer(1, 5), 1, 6))
    if draw.operator == "SQUEEZE":
        return [x], like(x), {"squeeze_dims": draw.choice([], [0], [-2], [0, 2])}
    return (
        [x, draw.choice([2, -1], [-1], [3, 2, x.shape[1]]) if draw.operator == "RESHAPE" else [draw.axis(5)]],
        like(x),
        {},
    )


@makes("TRANSPOSE", types=(*CODE_TYPES, "float32"))
def _transpose(draw):
    x = draw.tensor(tuple(draw.choice(1, 2, 3, 3, 16, 21, 35) for _ in range(draw.integer(2, 4))))
    return [x, draw.rng.permutation(len(x.shape)).tolist()], like(x), {}


@makes("SPACE_TO_DEPTH", "DEPTH_TO_SPACE", types=("int8", "uint8"))
def _blocks(draw):
    block = draw.integer(1, 3)
    factors = (1, block, block, 1) if draw.operator == "SPACE_TO_DEPTH" else (1, 1, 1, block**2)
    x = draw.tensor(tuple(np.multiply(draw.shape(4), factors).tolist()))
    return [x], like(x), {"block_size": block}


@makes("TILE")
def _tile(draw):
    x = draw.tensor(draw.shape())
    return [x, [draw.integer(1, 3) for _ in x.shape]], like(x), {}


@makes("GATHER", types=(*CODE_TYPES, "int32"))
def _gather(draw):
    x = draw.tensor(draw.shape())
    axis = draw.axis(len(x.shape))
    indices = np.asarray(draw.rng.integers(0, x.shape[axis], draw.choice((), (5,), (2, 3))), np.int32)
    return [x, indices], like(x), {"axis": axis}


@makes("SLICE")
def _slice(draw):
    x = draw.tensor(draw.shape())
    begin = [draw.integer(0, size - 1) for size in x.shape]
    sizes = [
        draw.choice(-1, draw.integer(1, size - first)) for size, first in zip(x.shape, begin, strict=True)
    ]
    return [x, begin, sizes], like(x), {}


@makes("STRIDED_SLICE", types=(*CODE_TYPES, "int32"))
def _strided_slice(draw):
    x, parts = draw.tensor(draw.shape()), []
    masks = dict.fromkeys(("begin_mask", "end_mask", "shrink_axis_mask"), 0)
    for axis, size in enumerate(x.shape):
        first, last = sorted(draw.integer(0, size - 1) for _ in range(2))
        stride, mask = draw.choice(1, 1, 2, 3, -1, -2), draw.choice(*masks, None, None)
        if mask:
            masks[mask] |= 1 << axis
        if stride > 0 or mask == "shrink_axis_mask":
            parts.append(
                (
                    first - size * draw.flag(),
                    draw.choice(last + 1, 999),
                    1 if mask == "shrink_axis_mask" else stride,
                )
            )
        else:
            parts.append((last, first - 1 - size, stride))
    return [x, *map(list, zip(*parts, strict=True))], like(x), masks
