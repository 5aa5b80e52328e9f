"""Seeded models of one convolution or dense layer, with odd shapes, strides and scales."""

import numpy as np

from tests.tflite_models import Operator, Tensor, layer_model, tflite_model, with_shapes

MATRIX_OPERATORS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")


def random_codes(rng, shape, dtype):
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def _geometry(rng, operator, may_group):
    """The shapes of the input and the weights, the other inputs, and the options."""
    channels, out_channels = rng.choice([1, 2, 3, 5, 8, 16, 17, 24, 33, 64, 70], 2).tolist()
    if operator == "FULLY_CONNECTED":
        depth = channels * int(rng.integers(1, 9))
        return (int(rng.integers(1, 20)), depth), (out_channels, depth), [], {}
    rows, columns = (1, 1) if rng.random() < 0.2 else rng.integers(1, 6, 2).tolist()
    down, across, tall, wide = rng.choice([1, 1, 2, 3], 4).tolist()
    options = {"padding": str(rng.choice(["same", "valid"])), "stride_h": down, "stride_w": across}
    images, height, width = int(rng.choice([1, 1, 2])), *rng.integers(1, 14, 2).tolist()
    if operator == "TRANSPOSE_CONV":
        grows = options["padding"] == "valid"
        size = height * down + max(rows - down, 0) * grows, width * across + max(columns - across, 0) * grows
        shapes = (images, height, width, channels), (out_channels, rows, columns, channels)
        return *shapes, [[images, *size, out_channels]], options
    options |= {"dilation_h_factor": tall, "dilation_w_factor": wide}
    if options["padding"] == "valid":
        height, width = height + (rows - 1) * tall, width + (columns - 1) * wide
    if operator == "DEPTHWISE_CONV_2D":
        options["depth_multiplier"] = multiplier = int(rng.choice([1, 1, 1, 3]))
        return (images, height, width, channels), (1, rows, columns, channels * multiplier), [], options
    groups = int(rng.choice([1, 1, 1, 3])) if may_group else 1
    return (
        (images, height, width, channels * groups),
        (out_channels * groups, rows, columns, channels),
        [],
        options,
    )


def matrix_layer(rng, operator, dtype, *, bias_type=None, may_group=True, ties=False, geometry=None):
    """The model's bytes, and an input for it. With `ties`, the scales are powers of two."""
    shape, weight_shape, leading, options = geometry or _geometry(
        rng, operator, may_group and dtype != "uint8"
    )
    axis = 3 if operator == "DEPTHWISE_CONV_2D" else 0
    channels = weight_shape[axis]
    per_channel = dtype != "uint8" and (operator != "FULLY_CONNECTED" or rng.random() < 0.5)
    if dtype == "uint8":
        weights, weight_zero_point = random_codes(rng, weight_shape, "uint8"), int(rng.choice([128, 97, 151]))
    else:
        weights, weight_zero_point = random_codes(rng, weight_shape, "int8").clip(-127), 0
    scale = np.float32(rng.uniform(0.01, 0.1))
    weight_scales = rng.uniform(0.002, 0.02, channels if per_channel else 1).astype(np.float32)
    spread = 50 * np.sqrt(weights.size / channels)
    # Now and then the multiplier is near 1, or above it, which takes the kernels another way.
    out_scale = scale * 0.01 * spread * rng.choice([1, 1, 1, 0.3, 3, 1 / spread])
    if ties:
        scale, weight_scales, out_scale = (
            2 ** np.rint(np.log2(s)) for s in (scale, weight_scales, out_scale)
        )
    zero_points = [0, 0] if dtype == "int16" else random_codes(rng, 2, dtype).tolist()
    bias = rng.normal(0, 60 * spread, channels).astype(
        bias_type or ("int64" if dtype == "int16" else "int32")
    )
    tensors = [
        Tensor("x", shape, dtype, scale, zero_points[0]),
        Tensor(
            "w",
            weight_shape,
            weights.dtype.name,
            weight_scales,
            weight_zero_point,
            axis * per_channel,
            weights,
        ),
        Tensor("b", (channels,), bias.dtype.name, scale * weight_scales, 0, 0, bias),
    ]
    if leading:
        tensors = [*leading, tensors[1], tensors[0], tensors[2]]
    y = Tensor("y", None, dtype, out_scale, zero_points[1])
    activation = str(rng.choice(["none", "none", "relu", "relu6"]))
    return layer_model(operator, tensors, y, activation=activation, **options), random_codes(
        rng, shape, dtype
    )


def small_network(seed=0):
    """The bytes of an int8 classifier from (1, 8, 8, 3) to 4 scores, with a PAD and a residual ADD."""
    rng = np.random.default_rng(seed)
    tensors, operators = [Tensor("image", (1, 8, 8, 3), "int8", 1 / 128, 0)], []

    def add(tensor):
        tensors.append(tensor)
        return len(tensors) - 1

    def layer(name, inputs, scale, zero_point, **options):
        output = add(Tensor(f"{name.lower()}_{len(operators)}", None, "int8", scale, zero_point))
        operators.append(Operator(name, inputs, [output], options=options))
        return output

    def weighted(x, shape, axis=0):
        scales = rng.uniform(0.002, 0.004, shape[axis] if len(shape) == 4 else 1).astype(np.float32)
        weights, bias = random_codes(rng, shape, "int8").clip(-127), rng.integers(-3000, 3000, shape[axis])
        return [
            x,
            add(Tensor(f"weights_{len(operators)}", shape, "int8", scales, 0, axis, weights)),
            add(Tensor(f"bias_{len(operators)}", bias.shape, "int32", tensors[x].scale * scales, 0, 0, bias)),
        ]

    same, unit = {"padding": "same", "stride_h": 2, "stride_w": 2}, {"stride_h": 1, "stride_w": 1}
    first = layer("CONV_2D", weighted(0, (8, 3, 3, 3)), 0.01, -128, activation="relu", **same)
    sizes = add(Tensor("sizes", (4, 2), "int32", data=np.array([[0, 0], [1, 1], [1, 1], [0, 0]])))
    padded = layer("PAD", [first, sizes], 0.01, -128)
    inputs = weighted(padded, (1, 3, 3, 8), 3)
    second = layer("DEPTHWISE_CONV_2D", inputs, 0.01, 5, padding="valid", depth_multiplier=1, **unit)
    total = layer("ADD", [first, second], 0.02, -50)
    scores = layer("FULLY_CONNECTED", weighted(total, (4, 128)), 0.05, 3)
    return tflite_model(with_shapes(tensors, operators, [0]), operators, [0], [scores])
