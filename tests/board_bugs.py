"""The bugs that `tests.replay_rates` puts into a board, each in several forms.

A form takes a generator and a `Kernel`, and gives the fields to change. A fault in memory takes a
generator, the right output and what its buffer held before, and changes the output.
"""

import numpy as np

from tests.board_kernels import (
    MATRIX,
    POOLS,
    REQUANTIZERS,
    dot,
    high_half,
    in_floats,
    q31,
    shifted_to_nearest,
)

SCALED = (*MATRIX, "ADD", "MUL")
CONVOLUTIONS = MATRIX[:2]
WINDOWED = (*CONVOLUTIONS, *POOLS)


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def _requantizing(function):
    return SCALED, lambda rng, k: {"requantize": function}


def _dividing(function):
    return POOLS[:1], lambda rng, k: {"divide": function}


def _right(shift):
    return np.maximum(-shift, 0)


def _roundf(x, m, s):
    steps = np.float64(in_floats(x, m, s))
    return np.trunc(steps + np.copysign(0.5, steps))


def _bias(function):
    return MATRIX, lambda rng, k: {"bias": np.int64(function(rng, k))}


def _offsets(function):
    """In every input, or in one. Padding is skipped, or holds the true zero point."""

    def make(rng, k):
        chosen = pick(rng, (0, 1), (0, 1), (0,), (len(k.offsets) - 1,))
        offsets = [function(k, each) if at in chosen else each for at, each in enumerate(k.offsets)]
        return {"offsets": offsets, "fill": pick(rng, None, -k.offsets[0])}

    return SCALED, make


def _factor(function, operators=SCALED):
    return operators, lambda rng, k: dict(zip(("multiplier", "shift"), function(rng, k), strict=True))


def _few_bits(rng, k):
    unit = 1 << 31 - pick(rng, 4, 6, 7, 7, 8, 8, 10, 12, 15, 15, 16)
    return np.minimum((k.multiplier + pick(rng, 0, unit // 2)) // unit * unit, 2**31 - unit), k.shift


def _one_shift_for_all(rng, k):
    """Each channel's multiplier is a short integer, over the one power of two that suits the largest."""
    unit = 2.0 ** (k.shift[k.real.argmax()] - pick(rng, 7, 15))
    return q31(pick(rng, np.floor, np.rint)(k.real / unit) * unit)


def _tail(rng, k):
    """The channels that are left over by a loop that is unrolled."""
    count = k.node.output.shape[-1]
    return np.arange(count) >= count - (count % pick(rng, 4, 8) or pick(rng, 1, 2))


def _weights(function, operators=MATRIX):
    return operators, lambda rng, k: {"weights": np.reshape(function(rng, k.weights), k.weights.shape)}


def _usual_order(rng, w):
    return (1, 0) if w.ndim == 2 else pick(rng, (0, 3, 1, 2), (1, 2, 3, 0), (3, 1, 2, 0), (3, 0, 1, 2))


def _read_in_order(rng, w):
    order = _usual_order(rng, w)
    return w.reshape(np.take(w.shape, order)).transpose(np.argsort(order))


def _flattened_as_planes(rng, w):
    channels = pick(rng, *[count for count in (2, 3, 4, 7, 8, 16, 64) if w.shape[1] % count == 0] or [1])
    return w.reshape(len(w), -1, channels).swapaxes(1, 2)


def _limits(function):
    def make(rng, k):
        low, high = function(k, np.iinfo(k.node.output.dtype), round(6 / k.node.output.encoding.scale))
        return {"low": low, "high": min(high, np.iinfo(k.node.output.dtype).max)}

    return (*SCALED, *POOLS), make


def _saturated(x):
    return np.clip(x, -32768, 32767)


def _accumulating(narrow, step=None):
    """`narrow` is applied after each `step(kernel)` products, or at the end. The bias is first or last."""

    def make(rng, k):
        is_first = pick(rng, True, False)

        def accumulate(patches, filters, bias):
            total, size = bias * is_first, step(k) if step else filters.shape[1]
            for at in range(0, filters.shape[1], size):
                total = narrow(total + dot(patches[..., at : at + size], filters[:, at : at + size]))
            return total + bias * (not is_first)

        return {"accumulate": accumulate}

    return MATRIX, make


def _a_tap(k):
    return 1 if k.node.operator == "DEPTHWISE_CONV_2D" else k.weights.shape[-1]


# For each kind of cause, its forms: the operators that can have one, and what makes it.
IN_KERNELS = {
    "rounding": {
        **{name: _requantizing(REQUANTIZERS[name]) for name in ("double", "single", "float")},
        "one shift": _requantizing(lambda x, m, s: x * m >> 31 - s),
        "last shift plain": _requantizing(lambda x, m, s: high_half(x, m, s) >> _right(s)),
        "rounding shift": _requantizing(lambda x, m, s: (2 * high_half(x, m, s) >> _right(s)) + 1 >> 1),
        "no nudge": _requantizing(lambda x, m, s: shifted_to_nearest(high_half(x, m, s, 0), _right(s))),
        "smmul": _requantizing(lambda x, m, s: shifted_to_nearest(high_half(x, m, s, 0) & -2, _right(s))),
        "shift first": _requantizing(lambda x, m, s: high_half(shifted_to_nearest(x, _right(s)), m, s)),
        "cast": _requantizing(lambda x, m, s: np.trunc(in_floats(x, m, s))),
        "cast of plus a half": _requantizing(lambda x, m, s: np.trunc(in_floats(x, m, s) + np.float32(0.5))),
        "roundf": _requantizing(_roundf),
        "ceil": _requantizing(lambda x, m, s: -(-x * m >> 31 - s)),
        "pool floors": _dividing(np.floor_divide),
        "pool truncates": _dividing(lambda total, count: np.trunc(total / count)),
        "pool adds a half": _dividing(lambda total, count: np.trunc((total + count // 2) / count)),
    },
    "bias": {
        "null pointer": _bias(lambda rng, k: 0 * k.bias),
        "null in the tail": _bias(lambda rng, k: k.bias * ~_tail(rng, k)),
        "shifted left": _bias(lambda rng, k: k.bias << pick(rng, 1, 1, 2, 4, 7)),
        "shifted right": _bias(lambda rng, k: k.bias >> pick(rng, 1, 1, 2, 4, 8)),
        "any factor": _bias(lambda rng, k: np.rint(k.bias * pick(rng, 0.1, 0.3, 0.75, 1.5, 3, 10))),
        "in output codes": _bias(lambda rng, k: np.rint(k.bias * k.real)),
        "input scale left out": _bias(lambda rng, k: np.rint(k.bias * k.node.inputs[0].encoding.scale)),
        "one weight scale": _bias(
            lambda rng, k: np.rint(k.bias * k.real / pick(rng, k.real[0], k.real.mean()))
        ),
        "int16": _bias(lambda rng, k: k.bias.astype(np.int16)),
        "after scaling": (MATRIX, lambda rng, k: {"bias": 0, "afterwards": k.bias.__add__}),
    },
    "input-offset": {
        "dropped": _offsets(lambda k, offset: 0),
        "negated": _offsets(lambda k, offset: -offset),
        "in an int8": _offsets(lambda k, offset: (offset + 128) % 256 - 128),
        "of the other signedness": _offsets(lambda k, offset: offset - 128),
        "the output's": _offsets(lambda k, offset: -k.out_offset),
    },
    "padding-value": {
        "zero": ((*WINDOWED, "PAD"), lambda rng, k: {"fill": 0}),
        "the offset": (CONVOLUTIONS, lambda rng, k: {"fill": k.offsets[0]}),
        "zero point after the offset": (CONVOLUTIONS, lambda rng, k: {"fill": -2 * k.offsets[0]}),
        "the output's zero point": (CONVOLUTIONS, lambda rng, k: {"fill": k.out_offset}),
        "any byte": ((*WINDOWED, "PAD"), lambda rng, k: {"fill": int(rng.integers(1, 127))}),
        "counted in a pool": (POOLS, lambda rng, k: {"fill": k.out_offset}),
    },
    "padding-side": {
        "extra one first": (
            (*WINDOWED, "PAD"),
            lambda rng, k: {"before": np.subtract(k.padding, k.before)},
        ),
        "as PyTorch": (WINDOWED, lambda rng, k: {"before": np.array(k.window) // 2 * np.sign(k.padding)}),
        "all at one end": (
            (*WINDOWED, "PAD"),
            lambda rng, k: {"before": np.array(k.padding) * pick(rng, 0, 1)},
        ),
        "height for width": (WINDOWED, lambda rng, k: {"before": k.before[::-1]}),
        "one axis": (WINDOWED, lambda rng, k: {"before": k.before + rng.permutation([0, pick(rng, 1, -1)])}),
    },
    "per-tensor-scale": {
        "first": _factor(lambda rng, k: (k.multiplier[:1], k.shift[:1]), MATRIX),
        "last": _factor(lambda rng, k: (k.multiplier[-1:], k.shift[-1:]), MATRIX),
        "a statistic": _factor(lambda rng, k: q31(pick(rng, np.max, np.mean, np.min)(k.real)), MATRIX),
        "first shift": _factor(lambda rng, k: (k.multiplier, k.shift[:1]), MATRIX),
    },
    "multiplier": {
        "shift": _factor(lambda rng, k: (k.multiplier, np.maximum(k.shift + pick(rng, 1, -1), -31))),
        "shift in the tail": _factor(lambda rng, k: (k.multiplier, k.shift + _tail(rng, k)), MATRIX),
        "Q30": _factor(lambda rng, k: (k.multiplier >> 1, k.shift)),
        "few bits": _factor(_few_bits),
        "one shift for all": _factor(_one_shift_for_all),
        "float16": _factor(lambda rng, k: q31(np.float16(k.real)), MATRIX),
        "a power of two": _factor(lambda rng, k: q31(2 ** np.rint(np.log2(k.real + 1e-30)))),
        "left shift": (("ADD",), lambda rng, k: {"left_shift": k.left_shift - 1}),
    },
    "weight-layout": {
        "stored in another": _weights(lambda rng, w: w.transpose(_usual_order(rng, w))),
        "read in another": _weights(_read_in_order),
        "rows for columns": _weights(lambda rng, w: w.swapaxes(1, 2), CONVOLUTIONS),
        "flipped": _weights(lambda rng, w: np.flip(w, pick(rng, (1, 2), (1, 2), 1, 2)), CONVOLUTIONS),
        "flattened as planes": _weights(_flattened_as_planes, MATRIX[2:]),
    },
    "activation": {
        "none": _limits(lambda k, type, six: (type.min, type.max)),
        "relu": _limits(lambda k, type, six: (k.out_offset, type.max)),
        "relu6": _limits(lambda k, type, six: (k.out_offset, k.out_offset + six)),
        "at code 0": _limits(lambda k, type, six: (0, k.high)),
        "without the zero point": _limits(lambda k, type, six: (0, six)),
        "symmetric": _limits(lambda k, type, six: (max(k.low, type.min + 1), k.high)),
        "relu1": _limits(lambda k, type, six: (k.low, k.out_offset + six // 6)),
    },
    "accumulator": {
        "wraps": _accumulating(lambda x: np.int64(x.astype(np.int16))),
        "saturates at the end": _accumulating(_saturated),
        "saturates each product": _accumulating(_saturated, lambda k: 1),
        "saturates each pair": _accumulating(_saturated, lambda k: 2),
        "saturates each tap": _accumulating(_saturated, _a_tap),
    },
    "zero-point": {
        "output": (SCALED, lambda rng, k: {"out_offset": pick(rng, 0, -k.out_offset, k.out_offset + 3)}),
        "weights": (MATRIX, lambda rng, k: {"weight_offset": 0}),
    },
    "saturation": {
        "no clamp": (SCALED, lambda rng, k: {"clamps": k.low > np.iinfo(k.node.output.dtype).min})
    },
    # No cause describes these, so any cause is wrong.
    None: {
        "a few weights": _weights(lambda rng, w: w ^ (rng.random(w.shape) < pick(rng, 0.002, 0.03)) << 6),
        "weights a byte late": _weights(lambda rng, w: np.roll(w.ravel(), pick(rng, -1, -4))),
        "other weights": _weights(lambda rng, w: rng.permutation(w.ravel())),
        "unsigned weights": _weights(lambda rng, w: w & 255),
        "last input channel": _weights(
            lambda rng, w: w * (np.arange(w.shape[-1]) + 1 < w.shape[-1]), MATRIX[::2]
        ),
        "bias of the next channel": _bias(lambda rng, k: np.roll(k.bias, 1)),
        "multiplier of the next channel": _factor(
            lambda rng, k: (np.roll(k.multiplier, 1), np.roll(k.shift, 1)), MATRIX
        ),
        "stride": (WINDOWED, lambda rng, k: {"stride": (1, 1)}),
        "dilation": (CONVOLUTIONS, lambda rng, k: {"dilation": (2, 2)}),
    },
}


def _stale(where):
    def damage(rng, out, held):
        np.copyto(out, held, where=where(rng, out))

    return damage


def _end_of(axis):
    def where(rng, out):
        at = axis if out.ndim == 4 and out.shape[axis] > 1 else out.ndim - 1
        size = out.shape[at]
        return np.indices(out.shape)[at] >= size - min(
            pick(rng, 1, 1, 2, 3, size // 4 + 1, size // 2), size - 1
        )

    return where


def _end_of_buffer(rng, out):
    count = min(pick(rng, out.shape[-1], 32, out.size // 3), out.size // 2)
    return np.arange(out.size).reshape(out.shape) >= out.size - count


def _replacing(function):
    def damage(rng, out, held):
        out[...] = np.reshape(function(rng, out), out.shape).astype(out.dtype)

    return damage


def garbage(rng, out):
    return rng.integers(1 << 16, size=out.shape).astype(out.dtype)


def _in_the_middle(rng, out):
    start = rng.integers(out.size // 2 + 1)
    return np.isin(np.arange(out.size), range(start, start + min(32, out.size // 4))).reshape(out.shape)


IN_MEMORY = {
    "unwritten": {
        "rows": _stale(_end_of(1)),
        "columns": _stale(_end_of(2)),
        "channels": _stale(_end_of(3)),
        "end of the buffer": _stale(_end_of_buffer),
    },
    "layout": {"planes": _replacing(lambda rng, out: np.moveaxis(out, -1, min(1, out.ndim - 1)))},
    "signedness": {"top bit": _replacing(lambda rng, out: out + np.int64(1 << 8 * out.itemsize - 1))},
    None: {
        "garbage": _replacing(garbage),
        "shuffled": _replacing(lambda rng, out: rng.permutation(out.ravel())),
        "one bit": _replacing(
            lambda rng, out: out.ravel() ^ (np.arange(out.size) == rng.integers(out.size)) * 16
        ),
        "stuck bit": _replacing(lambda rng, out: out | pick(rng, 1, 2, 8)),
        "noise": _replacing(
            lambda rng, out: np.clip(
                out + np.rint(rng.normal(0, pick(rng, 0.2, 0.5, 3), out.shape)),
                *(np.iinfo(out.dtype).min, np.iinfo(out.dtype).max),
            )
        ),
        "a cache line": _stale(_in_the_middle),
        "never ran": _stale(lambda rng, out: np.ones(out.shape, bool)),
        "channels rotated": _replacing(lambda rng, out: np.roll(out, out.shape[-1] // 2, -1)),
    },
}
