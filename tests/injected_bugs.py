"""Seeded bugs in whole models, and the rates at which `replay` finds their layer and their cause.

`python -m tests.injected_bugs` prints the tables of docs/replay.md.
"""

import argparse
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

import quantkit as qk
from tests.buggy_firmware import MATRIX, OPERATORS, POOLS
from tests.random_layers import random_codes
from tests.tflite_models import Operator, Tensor, tflite_model, with_shapes

REAL_MODELS = "pretrainedResnet_quant", "kws_ref_model", "vww_96_int8", "ad01_int8", "micro_speech_quantized"
SCALED = (*MATRIX, "ADD", "MUL")
WINDOWED = ("CONV_2D", "DEPTHWISE_CONV_2D", *POOLS, "PAD")


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def random_network(rng):
    """The bytes of an int8 network of six to ten operators, whose values have a spread of about 1."""
    size, channels = int(rng.integers(8, 20)), pick(rng, 1, 3, 3)
    tensors = [
        Tensor("input", (1, size, size + pick(rng, 0, 3), channels), "int8", 0.02, pick(rng, -128, -7, 40))
    ]
    operators, x = [], 0

    def add(tensor):
        tensors.append(tensor)
        return len(tensors) - 1

    def layer(name, inputs, like=None, **options):
        is_rectified = options.get("activation", "none") != "none"
        zero_point = -128 if is_rectified and rng.random() < 0.7 else int(rng.integers(-60, 40))
        scale = rng.uniform(0.012, 0.04)
        if like is not None:
            scale, zero_point = tensors[like].scale, tensors[like].zero_point
        output = add(Tensor(f"net/{name.lower()}/Relu;net/{len(operators)}", None, "int8", scale, zero_point))
        operators.append(Operator(name, inputs, [output], options=options))
        return output

    def weighted(shape, axis=0):
        count, depth = shape[axis], np.prod(shape) // shape[axis]
        scales = np.float32(rng.uniform(0.4, 1.3, count if len(shape) == 4 else 1) / 73 / np.sqrt(depth))
        weights, bias_scales = random_codes(rng, shape, "int8").clip(-127), tensors[x].scale * scales
        bias = np.int32(rng.normal(0.2, 0.5, count) / bias_scales)
        name = len(operators)
        return [
            x,
            add(Tensor(f"w{name}", shape, "int8", scales, 0, axis, weights)),
            add(Tensor(f"b{name}", (count,), "int32", bias_scales, 0, 0, bias)),
        ]

    shrinks = 2
    for name in ["CONV_2D", *rng.choice(["CONV_2D", "DEPTHWISE_CONV_2D", "ADD", "MUL", *POOLS, "PAD"], 5)]:
        stride, taps = pick(rng, 1, 2) if shrinks else 1, (pick(rng, 1, 2, 3, 3, 5), pick(rng, 2, 3, 3))
        shrinks -= stride == 2
        window = {"padding": "same", "stride_h": stride, "stride_w": stride}
        activation = pick(rng, "none", "relu", "relu", "relu6")
        if name == "CONV_2D":
            inputs, channels = weighted((out := pick(rng, 4, 7, 8, 16), *taps, channels)), out
            x = layer(name, inputs, activation=activation, **window)
        elif name == "DEPTHWISE_CONV_2D":
            times = pick(rng, 1, 1, 2)
            channels *= times
            x = layer(
                name,
                weighted((1, *taps, channels), 3),
                activation=activation,
                depth_multiplier=times,
                **window,
            )
        elif name in POOLS:
            x = layer(name, [x], like=x, filter_height=max(taps[0], 2), filter_width=taps[1], **window)
        elif name == "PAD":
            sides = np.array([[0, 0], pick(rng, [0, 1], [1, 1]), pick(rng, [0, 1], [1, 2]), [0, 0]])
            x = layer(name, [x, add(Tensor(f"sides{len(operators)}", (4, 2), "int32", data=sides))], like=x)
        else:
            other = layer(
                "CONV_2D", weighted((channels, 1, 1, channels)), **window | {"stride_h": 1, "stride_w": 1}
            )
            x = layer(str(name), [x, other], activation=activation)
    depth = int(np.prod(with_shapes(tensors, operators, [0])[x].shape))
    x = layer("FULLY_CONNECTED", weighted((pick(rng, 10, 32), depth)))
    return tflite_model(with_shapes(tensors, operators, [0]), operators, [0], [x])


def _reordered(rng, node):
    order = rng.permutation(len(node.inputs[1].shape))
    return {
        "weights": pick(
            rng,
            lambda w: w.transpose(order),
            lambda w: w.reshape([w.shape[axis] for axis in order]).transpose(np.argsort(order)),
            lambda w: w[:, ::-1, ::-1] if w.ndim == 4 else w.T,
        )
    }


def _wrong_bias(rng, node):
    factor = pick(rng, 0, 0, 0, 2, 0.5, 256, 1 / 256, -1, rng.uniform(1.5, 6), node.inputs[0].encoding.scale)
    return {"bias": lambda bias: np.int64(bias * factor)}


def _wrong_activation(rng, node):
    low, high = np.sort(rng.integers(-100, 120, 2))
    fused = {"activation": pick(rng, "none", "relu", "relu6")}
    return pick(rng, fused, fused, {"limits": (0, 127)}, {"limits": (low, high + 5)})


# For each kind: the operators that can have it, and what makes one of its forms.
BUGS = {
    "rounding": (
        (*SCALED, "AVERAGE_POOL_2D"),
        lambda rng, _: {
            "rounding": pick(
                rng, "single", "double", "floor", "toward zero", "plain shift", "ties up", "float"
            )
        },
    ),
    "bias": (MATRIX, _wrong_bias),
    "input-offset": (
        SCALED,
        lambda rng, _: {
            "zero_point": pick(rng, lambda z: 0, lambda z: -z),
            "keeps_padding": pick(rng, False, True),
            "operands": pick(rng, (0,), (1,), (0, 1)),
        },
    ),
    "padding-value": (
        WINDOWED,
        lambda rng, node: {"fill": pick(rng, 0, 0, 0, "edge", 77) if "CONV" in node.operator else 0},
    ),
    "padding-side": (WINDOWED, lambda rng, _: {"side": pick(rng, "swapped", "after", "centred")}),
    "per-tensor-scale": (
        MATRIX,
        lambda rng, _: {"scales": pick(rng, lambda s: s[:1], lambda s: s[-1:], np.max, np.mean)},
    ),
    "multiplier": (
        SCALED,
        lambda rng, _: pick(
            rng,
            {"shift": pick(rng, 1, -1)},
            {"bits": pick(rng, 5, 7, 8, 11, 15, 16), "bits_round": pick(rng, 0, 1)},
        ),
    ),
    "weight-layout": (MATRIX, _reordered),
    "activation": ((*SCALED, *POOLS), _wrong_activation),
    "accumulator": (
        (*MATRIX, "MUL"),
        lambda rng, _: {
            "narrow": pick(rng, lambda s: np.int64(s.astype(np.int16)), lambda s: s.clip(-32768, 32767)),
            "bias_last": pick(rng, False, True),
        },
    ),
}


def _unwritten(rng, out, earlier):
    axis = pick(rng, 1, -1) if out.ndim == 4 and out.shape[1] > 1 else -1
    count = int(rng.integers(1, max(2, out.shape[axis] // 3 + 1)))
    stale = pick(rng, 0, 0, -86, -128, np.resize(earlier, out.shape), random_codes(rng, out.shape, out.dtype))
    np.moveaxis(out, axis, 0)[-count:] = np.moveaxis(np.broadcast_to(stale, out.shape), axis, 0)[-count:]
    return out


def _scattered(rng, out, _):
    places = rng.integers(out.size, size=pick(rng, 1, 3, out.size // 20 + 1))
    out.flat[places] ^= np.int8(1 << rng.integers(7, size=places.size))
    return out


def _run_of_garbage(rng, out, _):
    run = out.reshape(-1)[rng.integers(out.size) :][: pick(rng, 4, out.size // 8 + 1)]
    run[:] = random_codes(rng, run.size, out.dtype)
    return out


def _dead_channel(rng, out, _):
    out[..., rng.integers(max(out.shape[-1] - 1, 1))] = 0  # not the last, which would be unwritten
    return out


def _noise(rng, out, _):
    noise = rng.choice([-1, 1], out.shape) * (rng.random(out.shape) < pick(rng, 0.003, 0.05, 0.4))
    return np.int8(np.clip(out + noise * pick(rng, 1, 1, 4), -128, 127))


def _damaged_weights(rng, _):
    seed = rng.integers(1 << 30)
    return {"weights": lambda w: np.where(np.random.default_rng(seed).random(w.shape) < 0.02, 0, w)}


def _shuffled_bias(rng, _):
    seed = rng.integers(1 << 30)
    return {"bias": np.random.default_rng(seed).permutation}


# Faults that no cause describes. Any cause for one is wrong.
NOT_LISTED = {
    "damaged weights": (MATRIX, _damaged_weights),
    "shuffled bias": (MATRIX, _shuffled_bias),
    "stride left out": (WINDOWED[:4], lambda rng, _: {"stride": True}),
}
# Faults in the output itself, which any operator can have. Only the first is a kind of cause.
OF_OUTPUT = {
    "unwritten": _unwritten,
    "garbage": lambda rng, out, _: random_codes(rng, out.shape, out.dtype),
    "flipped bits": _scattered,
    "run of garbage": _run_of_garbage,
    "noise": _noise,
    "dead channel": _dead_channel,
    "constant": lambda rng, out, _: np.full_like(out, pick(rng, 0, -128)),
}
KINDS = (*BUGS, "unwritten")
OTHERS = (*NOT_LISTED, *list(OF_OUTPUT)[1:])


class Board:
    """A model's layers on one input, under either rounding, and the same with a bug."""

    def __init__(self, model, rng):
        self.model, self.rounding = model, pick(rng, "double", "double", "single")
        self.interpreter = qk.Interpreter(model, "tflite" + ":single" * (self.rounding == "single"))
        (tensor,) = self.interpreter.graph.inputs
        smooth = np.cumsum(rng.normal(0, 18, tensor.shape), axis=-2 if len(tensor.shape) > 2 else -1)
        self.x = np.int8(np.clip(smooth % 200 - 100 + rng.normal(0, 15, tensor.shape), -128, 127))
        self.right = self._run({tensor.id: self.x}, self.interpreter.operations)

    @staticmethod
    def _inputs(operation, tensors):
        return [each.values if each.is_constant else tensors[each.id] for each in operation.operands]

    def _run(self, tensors, operations):
        for each in operations:
            tensors[each.node.output.id] = each.plan.evaluate(*self._inputs(each, tensors))[0]
        return tensors

    def with_bug(self, rng, name):
        """A random operator, and all the layers with the bug in it; None if that changes nothing."""
        operators, make = (BUGS | NOT_LISTED).get(name, (None, None))
        operations = self.interpreter.operations
        suitable = [each for each in operations if operators is None or each.node.operator in operators]
        if not suitable:
            return None
        operation = pick(rng, *suitable)
        node, inputs = operation.node, self._inputs(operation, self.right)
        right, usual = self.right[node.output.id], {"rounding": self.rounding}
        if make is None:
            wrong = OF_OUTPUT[name](rng, right.copy(), inputs[0])
        else:
            assert np.array_equal(OPERATORS[node.operator](node, inputs, usual), right), node
            wrong = OPERATORS[node.operator](node, inputs, usual | make(rng, node))
        if np.array_equal(wrong, right):
            return None
        tensors = self._run(self.right | {node.output.id: wrong}, operations[node.index + 1 :])
        return node, {each.node.index: tensors[each.node.output.id] for each in operations}


def boards(rng, real_models, generated):
    models = [*real_models, *(random_network(rng) for _ in range(generated))]
    return [Board(model, rng) for model in models]


def trials(rng, boards, name, count):
    """For each of `count` bugs: its operator, and the report."""
    while count:
        board = pick(rng, *boards)
        if injected := board.with_bug(rng, name):
            node, layers = injected
            report = qk.replay(board.model, layers, board.x)
            # One operator's other rounding may make the whole board another runtime, and so not wrong.
            if not (name == "rounding" and report.passed):
                count -= 1
                yield node, report


def outcome(name, node, report):
    """Whether the layer is right, and whether the first cause is "right", "wrong" or "none"."""
    kind = report.causes[0].kind if report.causes else None
    return report.first_bad == node.index, "none" if kind is None else "right" if kind == name else "wrong"


def main():
    parser = argparse.ArgumentParser(description="Print the rates at which replay finds bugs, as Markdown.")
    parser.add_argument("--cases", type=int, default=200, help="cases a row")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--models", type=Path, help="a folder with MLPerf Tiny's models, for half of the cases"
    )
    parser.add_argument("--misses", action="store_true", help="also describe each miss")
    parser.add_argument("names", nargs="*", default=KINDS + OTHERS)
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    real = (
        [(options.models / f"{name}.tflite").read_bytes() for name in REAL_MODELS] if options.models else []
    )
    all_boards, totals = boards(rng, real * 4, 20), defaultdict(Counter)
    print("| Bug | Right layer | Right cause | Wrong cause |\n|---|--:|--:|--:|")

    def print_row(label, counts, has_cause):
        rates = [f"{counts[key] / counts['cases']:.1%}" for key in (True, "right", "wrong")]
        print(f"| {label} | {rates[0]} | {rates[1] * has_cause} | {rates[2]} |", flush=True)

    for name in options.names:
        counts = Counter(cases=options.cases)
        for node, report in trials(rng, all_boards, name, options.cases):
            found = outcome(name, node, report)
            counts.update(found)
            if options.misses and found != (True, "right" if name in KINDS else "none"):
                differing = [(layer.index, layer.differing, layer.worst) for layer in report.wrong]
                causes = [(cause.kind, cause.detail) for cause in report.causes]
                print(f"  {node} {node.output.shape} {report.runtime}: {differing} {causes}")
        totals[name in KINDS] += counts
        print_row(f"`{name}`" if name in KINDS else name, counts, name in KINDS)
    for has_cause, counts in totals.items():
        print_row("**All kinds**" if has_cause else "**All that have no cause**", counts, has_cause)


if __name__ == "__main__":
    main()
