"""A board's kernels in plain NumPy, written as firmware is: a struct of numbers, im2col, and a requantizer.

It shares no arithmetic with quantkit. A bug is a change to the `Kernel` before `run` is called.
"""

from dataclasses import dataclass, field

import numpy as np

MATRIX = "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"
POOLS = "AVERAGE_POOL_2D", "MAX_POOL_2D"
OPERATORS = (*MATRIX, *POOLS, "ADD", "MUL", "PAD")


def q31(real):
    """TFLite's multiplier and shift."""
    mantissa, exponent = np.frexp(np.atleast_1d(np.float64(real)))
    whole = np.int64(np.floor(np.ldexp(mantissa, 31) + 0.5))
    carry = whole >> 31
    is_alive = exponent + carry >= -31
    return (whole >> carry) * is_alive, (exponent + carry) * is_alive


def shifted_to_nearest(x, bits):
    """gemmlowp's RoundingDivideByPOT."""
    mask = (np.int64(1) << bits) - 1
    return (x >> bits) + ((x & mask) > (mask >> 1) + (x < 0))


def high_half(x, multiplier, shift, nudge=1 << 30):
    return (x << np.maximum(shift, 0)) * multiplier + nudge >> 31


def _wide(x, multiplier, shift):
    return x * np.minimum(multiplier + 0x8000 >> 16, 0x7FFF) + (1 << 14 - shift) >> 15 - shift


def in_floats(x, multiplier, shift, dtype=np.float32):
    return x.astype(dtype) * np.ldexp(np.float64(multiplier), shift - 31).astype(dtype)


# Each takes sums, a multiplier and a shift.
REQUANTIZERS = {
    "double": lambda x, m, s: shifted_to_nearest(high_half(x, m, s), np.maximum(-s, 0)),
    "single": lambda x, m, s: (x * m >> np.minimum(30 - s, 62)) + 1 >> 1,
    "float": lambda x, m, s: np.rint(in_floats(x, m, s)),
    "wide": _wide,
}


def _to_nearest(total, count):
    return np.sign(total) * ((abs(total) + count // 2) // count)


@dataclass
class Kernel:
    """One operator's call. Offsets are added to codes, as CMSIS-NN's are."""

    node: object
    requantize: object
    offsets: list
    out_offset: int
    low: int
    high: int
    multiplier: np.ndarray = None
    shift: np.ndarray = None
    #: For an add, the multiplier and shift of each input.
    input_factors: list = field(default_factory=list)
    left_shift: int = 20
    weights: np.ndarray = None
    weight_offset: int = 0
    bias: np.ndarray = 0
    window: tuple = (1, 1)
    stride: tuple = (1, 1)
    dilation: tuple = (1, 1)
    #: Rows above and columns on the left, and the totals of both sides.
    before: tuple = (0, 0)
    padding: tuple = (0, 0)
    #: The code that padding holds. None skips those taps.
    fill: int | None = None
    #: Takes patches and filters as (pixel, channel or 1, product) and (channel, product), and the bias.
    accumulate: object = None
    #: Takes a pool's sums and counts.
    divide: object = _to_nearest
    #: Takes the scaled sums, before the output's offset.
    afterwards: object = None
    clamps: bool = True

    @property
    def real(self):
        return np.ldexp(np.float64(self.multiplier), self.shift - 31)


def kernel_for(node, arithmetic):
    """The right call, for the `arithmetic` "double", "single" or "float"."""
    name, out, option = node.operator, node.output.encoding, node.attributes.get
    given = node.inputs[: 2 if name in ("ADD", "MUL") else 1]
    scales, limits = [each.encoding.scale for each in given], np.iinfo(node.output.dtype)
    low, high = limits.min, limits.max
    if option("activation") in ("relu", "relu6"):
        low = out.zero_point
    if option("activation") == "relu6":
        high = min(high, out.zero_point + int(np.float32(6) / np.float32(out.scale) + 0.5))
    offsets = [-each.encoding.zero_point for each in given]
    k = Kernel(node, REQUANTIZERS[arithmetic], offsets, out.zero_point, low, high)
    if name in MATRIX:
        weights, bias = node.inputs[1], node.optional_input(2)
        k.weights, k.weight_offset = np.int64(weights.values), -np.ravel(weights.encoding.zero_point)[0]
        k.bias = np.int64(bias.values if bias else np.zeros(node.output.shape[-1]))
        k.window = weights.shape[1:3]
        product = scales[0] * np.ravel(np.float64(weights.encoding.scale))
        if arithmetic == "float":
            k.multiplier, k.shift = q31(np.float32(product) / np.float32(out.scale))
        else:
            is_narrow = given[0].dtype == np.uint8 or (name == "FULLY_CONNECTED" and product.size == 1)
            k.multiplier, k.shift = q31(np.float64(np.float32(product) if is_narrow else product) / out.scale)
        if given[0].dtype == np.int16 and not (bias and bias.dtype == np.int32):
            k.requantize = _wide
    elif name == "ADD":
        k.left_shift = 20 if limits.bits == 8 else 15
        k.input_factors = [q31(scale / (2 * max(scales))) for scale in scales]
        k.multiplier, k.shift = q31(2 * max(scales) / (out.scale * 2**k.left_shift))
    elif name == "MUL":
        k.multiplier, k.shift = q31(scales[0] * scales[1] / out.scale)
    elif name in POOLS:
        k.window = option("filter_height"), option("filter_width")
    else:
        sides = node.inputs[1].values
        k.before, k.padding, k.fill = tuple(sides[:, 0]), tuple(sides.sum(axis=1)), out.zero_point
    if name in (*MATRIX[:2], *POOLS):
        k.stride = option("stride_h", 1), option("stride_w", 1)
        k.dilation = option("dilation_h_factor", 1), option("dilation_w_factor", 1)
        last = (np.array(node.output.shape[1:3]) - 1) * k.stride + (np.array(k.window) - 1) * k.dilation
        k.padding = tuple(np.maximum(last + 1 - given[0].shape[1:3], 0))
        explicit = option("padding")
        k.before = tuple(each // 2 for each in k.padding) if isinstance(explicit, str) else explicit[::2]
    return k


def _im2col(k, x):
    """The codes under each window as (pixel, tap, channel), and which of them are not padding."""
    places = [
        np.add.outer(np.arange(count) * step - before, np.arange(taps) * gap)
        for count, step, before, taps, gap in zip(
            k.node.output.shape[1:3], k.stride, k.before, k.window, k.dilation, strict=True
        )
    ]
    rows, columns = np.broadcast_arrays(places[0][:, None, :, None], places[1][None, :, None, :])
    inside = (rows >= 0) & (rows < x.shape[1]) & (columns >= 0) & (columns < x.shape[2])
    patches = x[:, rows * inside, columns * inside].reshape(-1, np.prod(k.window), x.shape[3])
    return patches, np.tile(inside.reshape(-1, np.prod(k.window), 1), (len(x), 1, 1))


def _sums(k, x):
    weights = k.weights + k.weight_offset
    if k.node.operator == "FULLY_CONNECTED":
        patches, filters = x.reshape(-1, 1, weights.shape[1]) + k.offsets[0], weights
    else:
        patches, inside = _im2col(k, x)
        patches = np.where(inside, patches + k.offsets[0], 0 if k.fill is None else k.fill + k.offsets[0])
        if k.node.operator == "CONV_2D":
            patches, filters = patches.reshape(len(patches), 1, -1), weights.reshape(len(weights), -1)
        else:
            filters = weights.reshape(-1, weights.shape[3]).T
            patches = patches.swapaxes(1, 2).repeat(len(filters) // x.shape[3], axis=1)
    return dot(patches, filters) + k.bias if k.accumulate is None else k.accumulate(patches, filters, k.bias)


def dot(patches, filters):
    if patches.shape[1] == 1:
        return np.int64(np.float64(patches[:, 0]) @ np.float64(filters.T))
    return (patches * filters).sum(axis=2)


def _pooled(k, x):
    patches, inside = _im2col(k, x)
    if k.fill is not None:
        patches, inside = np.where(inside, patches, k.fill), np.ones_like(inside)
    if k.node.operator == "MAX_POOL_2D":
        return np.where(inside, patches, -(1 << 20)).max(axis=1)
    return k.divide((patches * inside).sum(axis=1), np.maximum(inside.sum(axis=1), 1))


def run(k, inputs):
    """The operator's output."""
    name, tensor, inputs = k.node.operator, k.node.output, [np.int64(each) for each in inputs]
    if name == "PAD":
        sides = [(before, total - before) for before, total in zip(k.before, k.padding, strict=True)]
        return np.pad(inputs[0], sides, constant_values=k.fill).astype(tensor.dtype)
    if name in POOLS:
        codes = _pooled(k, inputs[0])
    else:
        if name in MATRIX:
            sums = _sums(k, inputs[0])
        else:
            a, b = (x + offset for x, offset in zip(inputs, k.offsets, strict=True))
            terms = zip((a, b), k.input_factors, strict=False)
            sums = a * b if name == "MUL" else sum(k.requantize(x << k.left_shift, *by) for x, by in terms)
        codes = np.int64(k.requantize(np.int64(sums), k.multiplier, k.shift))
        codes = (codes if k.afterwards is None else k.afterwards(codes)) + k.out_offset
    return (np.clip(codes, k.low, k.high) if k.clamps else codes).astype(tensor.dtype).reshape(tensor.shape)
