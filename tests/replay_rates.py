"""The rates at which `replay` finds the layer and the cause of seeded bugs.

`python -m tests.replay_rates` prints the table of docs/replay.md.
"""

import argparse
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

import quantkit as qk
from tests.board_bugs import IN_KERNELS, IN_MEMORY, garbage, pick
from tests.board_kernels import OPERATORS, POOLS, REQUANTIZERS, kernel_for, run
from tests.tflite_models import Operator, Tensor, tflite_model, with_shapes

KINDS = [kind for kind in IN_KERNELS | IN_MEMORY if kind]
REAL_MODELS = (
    *("pretrainedResnet_quant.tflite", "kws_ref_model.tflite", "vww_96_int8.tflite", "ad01_int8.tflite"),
    *("micro_speech_quantized.tflite", "person_detect.tflite", "mobilenet_v1_0.5_128_quant.onnx"),
)
_ARITHMETIC = {"tflite": "double", "tflite:single": "single", "xnnpack": "float", "onnx": "float"}


def random_network(rng, dtype="int8"):
    """The bytes of a network of seven to twelve operators, whose values have a spread of about 1."""
    size, channels = int(rng.integers(8, 20)), pick(rng, 1, 3, 3)
    tensors, operators = [], []

    def add(tensor):
        tensors.append(tensor)
        return len(tensors) - 1

    def activations(name, shape, scale, zero_point):
        if dtype == "int16":
            return add(Tensor(name, shape, dtype, scale / 128, 0))
        return add(Tensor(name, shape, dtype, scale, zero_point + 128 * (dtype == "uint8")))

    def layer(name, inputs, like=None, **options):
        is_rectified = options.get("activation", "none") != "none"
        zero_point = -128 if is_rectified and rng.random() < 0.7 else int(rng.integers(-60, 40))
        label = f"net/{name.lower()}/Relu;net/{len(operators)}"
        if like is None:
            output = activations(label, None, rng.uniform(0.012, 0.04), zero_point)
        else:
            output = add(replace(tensors[like], name=label, shape=None))
        operators.append(Operator(name, inputs, [output], options=options))
        return output

    def weighted(shape, axis=0):
        count, depth, is_unsigned = shape[axis], np.prod(shape) // shape[axis], dtype == "uint8"
        scales = rng.uniform(0.4, 1.3, count if len(shape) == 4 and not is_unsigned else 1)
        scales, zero_point = np.float32(scales / 45 / np.sqrt(depth)), pick(rng, 119, 140) * is_unsigned
        weights = np.rint(rng.normal(0, 45, shape)).clip(-115, 115) + zero_point
        bias = rng.normal(0.2, 0.5, count) / (tensors[x].scale * scales)
        types = "uint8" if is_unsigned else "int8", "int64" if dtype == "int16" else "int32"
        return [
            x,
            add(Tensor(f"w{len(operators)}", shape, types[0], scales, zero_point, axis, weights)),
            add(Tensor(f"b{len(operators)}", (count,), types[1], tensors[x].scale * scales, 0, 0, bias)),
        ]

    x = activations("input", (1, size, size + pick(rng, 0, 3), channels), 0.02, pick(rng, -128, -7, 40))
    shrinks = 2
    for name in ["CONV_2D", *rng.choice(["CONV_2D", "DEPTHWISE_CONV_2D", "ADD", "MUL", *POOLS, "PAD"], 5)]:
        stride, taps = pick(rng, 1, 2) if shrinks else 1, (pick(rng, 1, 2, 3, 3, 5), pick(rng, 2, 3, 3))
        shrinks -= stride == 2
        window = {"padding": "same", "stride_h": stride, "stride_w": stride}
        fused = {"activation": pick(rng, "none", "relu", "relu", "relu6")}
        if name == "CONV_2D":
            inputs, channels = weighted((out := pick(rng, 4, 7, 8, 16), *taps, channels)), out
            x = layer(name, inputs, **fused, **window)
        elif name == "DEPTHWISE_CONV_2D":
            channels *= (times := pick(rng, 1, 1, 2))
            x = layer(name, weighted((1, *taps, channels), 3), depth_multiplier=times, **fused, **window)
        elif name in POOLS:
            x = layer(name, [x], like=x, filter_height=max(taps[0], 2), filter_width=taps[1], **window)
        elif name == "PAD":
            sides = np.array([[0, 0], pick(rng, [0, 1], [1, 1]), pick(rng, [0, 1], [1, 2]), [0, 0]])
            x = layer(name, [x, add(Tensor(f"sides{len(operators)}", (4, 2), "int32", data=sides))], like=x)
        else:
            other = layer("CONV_2D", weighted((channels, 1, 1, channels)), stride_h=1, stride_w=1)
            x = layer(str(name), [x, other], **fused)
    depth = int(np.prod(with_shapes(tensors, operators, [0])[x].shape))
    x = layer("FULLY_CONNECTED", weighted((pick(rng, 10, 32), depth)), activation="none")
    return tflite_model(with_shapes(tensors, operators, [0]), operators, [0], [x])


class Board:
    """A model under a runtime. Its layers are quantkit's, but for those that have a bug."""

    def __init__(self, model, runtime, rng):
        self.model, self.interpreter = model, qk.Interpreter(model, runtime)
        self.arithmetic, self.operations = _ARITHMETIC[runtime], self.interpreter.operations
        (self.input,) = self.interpreter.graph.inputs
        self.x = self._picture(rng)
        self.right, self.last_run = self.tensors(), self.tensors(x=self._picture(rng))
        # A bug goes only where the kernel, without it, is exactly the runtime's.
        self.kernels = [
            (kernel, each)
            for each in self.operations
            if each.node.operator in OPERATORS and each.node.output.encoding and not each.is_constant
            for kernel in [kernel_for(each.node, self.arithmetic)]
            if np.array_equal(run(kernel, _inputs(each, self.right)), self.right[each.node.output.id])
        ]

    def _picture(self, rng):
        shape, dtype = self.input.shape, self.input.dtype
        waves = np.sin(np.cumsum(rng.normal(0, 0.25, shape), axis=int(np.argmax(shape))) + rng.uniform(0, 6))
        limits, x = np.iinfo(dtype), np.clip(0.5 + 0.35 * waves + rng.normal(0, 0.05, shape), 0, 1)
        return (limits.min + x * (limits.max - limits.min)).astype(dtype)

    def tensors(self, buggy=(), x=None):
        """Every tensor by id. `buggy` has, by operator index, a function from its inputs to its output."""
        known = {self.input.id: self.x if x is None else x}
        for each in self.operations:
            compute = dict(buggy).get(
                each.node.index, lambda inputs, plan=each.plan: plan.evaluate(*inputs)[0]
            )
            known[each.node.output.id] = compute(_inputs(each, known))
        return known

    def dumps(self, tensors):
        """By operator index, and in the model's own layout."""
        outputs = {each.node.index: each.node.output for each in self.operations}
        return {
            index: tensors[each.id].transpose(each.declared_axes or range(len(each.shape)))
            for index, each in outputs.items()
            if index is not None
        }

    def with_bug(self, rng, kind, form):
        """The bug as `tensors` takes it.

        One in five of a kernel's bugs is in all of its layers, and some kernels also round in their own way.
        """
        if form in IN_MEMORY.get(kind, ()):
            nodes = [each.node for each in self.operations]
            node = pick(rng, *(each for each in nodes if each.index is not None and each.output.encoding))
            out = self.right[node.output.id].copy()
            IN_MEMORY[kind][form](rng, out, self._held_before(rng, node))
            return {node.index: lambda _: out}
        operators, make = IN_KERNELS[kind][form]
        suitable = [kernel for kernel, each in self.kernels if each.node.operator in operators]
        chosen, seed = suitable and [pick(rng, *suitable)], rng.integers(1 << 30)
        if rng.random() < 0.2:
            chosen = [each for each in suitable if each.node.operator == chosen[0].node.operator]
        own = (
            {"requantize": REQUANTIZERS[pick(rng, "double", "single", "float")]}
            if rng.random() < 0.15
            else {}
        )
        changed = [replace(each, **make(np.random.default_rng(seed), each)) for each in chosen]
        if kind != "rounding" and self.input.dtype.itemsize == 1:
            changed = [replace(each, **own) for each in changed if self._goes_wrong(each)]
        return {each.node.index: lambda inputs, each=each: run(each, inputs) for each in changed}

    def _goes_wrong(self, kernel):
        (operation,) = (each for each in self.operations if each.node is kernel.node)
        return (run(kernel, _inputs(operation, self.right)) != self.right[kernel.node.output.id]).any()

    def _held_before(self, rng, node):
        """What an output's buffer may hold: a fill, an earlier tensor, the last run's output, or anything."""
        out, ids = self.right[node.output.id], list(self.right)
        earlier = self.right[pick(rng, *ids[: ids.index(node.output.id)][-3:])].tobytes()
        memory = pick(rng, b"\0", b"\0", b"\x80", b"\xa5", b"\xef\xbe\xad\xde", earlier, earlier, None, None)
        if memory is None:
            return pick(rng, self.last_run[node.output.id], garbage(rng, out))
        return np.resize(np.frombuffer(memory, np.uint8), out.nbytes).view(out.dtype).reshape(out.shape)


def _inputs(operation, tensors):
    return [each.values if each.is_constant else tensors[each.id] for each in operation.operands]


def boards(rng, real_models, generated):
    """Two in three of the generated models are int8, and the rest uint8 or int16."""
    types = ("int8", "int8", "uint8", "int8", "int8", "int16")
    models = [*real_models, *(random_network(rng, types[at % len(types)]) for at in range(generated))]
    runtimes = "tflite", "tflite", "tflite:single", "xnnpack"
    return [Board(each, pick(rng, *runtimes) if each[4:8] == b"TFL3" else "onnx", rng) for each in models]


class Trial(NamedTuple):
    kind: str | None
    form: str
    node: object
    report: object

    @property
    def has_right_layer(self):
        return self.node.index in (self.report.first_bad, *self.report.in_doubt)

    @property
    def cause(self):
        """Whether the first cause is "right" or "wrong", or there is "none"."""
        causes = self.report.causes
        return (
            "none"
            if not causes
            else "right"
            if causes[0].kind == self.kind and self.has_right_layer
            else "wrong"
        )


def trials(rng, boards, kind, count, share=1):
    """`count` bugs of a kind that each change at least one code. The kind None has those of no kind.

    The board dumps its output, and this `share` of its other layers.
    """
    forms = [*IN_KERNELS.get(kind, ()), *IN_MEMORY.get(kind, ())]
    while count:
        board, form = pick(rng, *boards), pick(rng, *forms)
        with np.errstate(all="ignore"):
            tensors = board.tensors(board.with_bug(rng, kind, form))
        nodes = (each.node for each in board.operations)
        if node := next((n for n in nodes if (tensors[n.output.id] != board.right[n.output.id]).any()), None):
            dumps = board.dumps(tensors)
            kept = {
                at: each
                for at, each in dumps.items()
                if share == 1 or at == max(dumps) or rng.random() < share
            }
            report = qk.replay(board.model, kept, board.x)
            # Another rounding may make the board another runtime, and later layers may hide a bug.
            if not (report.passed and (kind == "rounding" or share < 1)):
                count -= 1
                yield Trial(kind, form, node, report)


def main():
    parser = argparse.ArgumentParser(description="Print the rates at which replay finds bugs, as Markdown.")
    parser.add_argument("--cases", type=int, default=100, help="cases a kind; 4 times as many have no kind")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--models", type=Path, help="a folder with the real models, for half of the cases")
    parser.add_argument("--share", type=float, default=1, help="the share of layers that are dumped")
    parser.add_argument("--misses", action="store_true", help="also describe each miss")
    parser.add_argument("kinds", nargs="*", default=[*KINDS, "none"])
    options = parser.parse_args()
    real = [(options.models / name).read_bytes() for name in REAL_MODELS] if options.models else []
    all_boards, totals = boards(np.random.default_rng(options.seed), real * 2, 14), defaultdict(Counter)
    print("| Bug | Cases | Right layer | Right cause | Wrong cause |\n|---|--:|--:|--:|--:|")

    def print_row(label, counts):
        rates = " | ".join(f"{counts[key] / counts['cases']:.1%}" for key in (True, "right", "wrong"))
        print(f"| {label} | {counts['cases']} | {rates} |", flush=True)

    for name in options.kinds:
        kind, rng = name if name in KINDS else None, np.random.default_rng([options.seed, *name.encode()])
        counts = Counter()
        for trial in trials(rng, all_boards, kind, options.cases * (1 if kind else 4), options.share):
            counts.update(["cases", trial.has_right_layer, trial.cause])
            if options.misses and not (
                trial.has_right_layer and trial.cause == ("right" if kind else "none")
            ):
                tensor, report = trial.node.output, trial.report
                print(f"  {trial.form}: {trial.node} {tensor.dtype}{tensor.shape} {report.runtime}", end=" ")
                print([(each.index, each.differing, each.worst) for each in report.wrong[:3]], end=" ")
                print([f"{cause.kind}: {cause.detail}" for cause in report.causes])
        totals[bool(kind)] += counts
        print_row(f"`{kind}`" if kind else "No known kind", counts)
    if totals[True]:
        print_row("**All known kinds**", totals[True])


if __name__ == "__main__":
    main()
