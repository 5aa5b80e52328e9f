"""Seeded faults in varied tensors, and the rates at which `compare` names them.

python -m tests.injected_faults [--cases N] [--seed S] [--mobilenet FOLDER] [--misses]
"""

import argparse
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

import quantkit as qk

SHAPES = [
    (1, 32, 32, 3),
    (1, 3, 20, 28),
    (1, 14, 14, 32),
    (2, 9, 7, 3),
    (1, 48, 64, 3),
    (1, 4, 4, 3),
    (10, 100),
]


def _smooth(rng, shape):
    grids = np.meshgrid(*(np.linspace(0, 1, size) for size in shape), indexing="ij")
    waves = [sum(rng.uniform(-4, 4) * grid for grid in grids) + rng.uniform(0, 7) for _ in range(3)]
    return sum(map(np.sin, waves))


# Real values, and the share of their range that the encoding covers.
FAMILIES = {
    "normal": (lambda rng, shape: rng.normal(rng.uniform(-1, 1), 1, shape), 1),
    "uniform": (lambda rng, shape: rng.uniform(-rng.uniform(0.2, 1), 1, shape), 1),
    "heavy-tailed": (lambda rng, shape: rng.standard_t(3, shape), 1),
    "relu": (lambda rng, shape: np.maximum(rng.normal(size=shape), 0), 1),
    "sparse": (lambda rng, shape: np.maximum(rng.normal(size=shape) - 1.1, 0), 1),
    "saturated": (lambda rng, shape: rng.normal(size=shape), 0.4),
    "smooth": (_smooth, 1),
}


class Tensor(NamedTuple):
    family: str
    x: np.ndarray
    encoding: qk.Affine

    @property
    def codes(self):
        return qk.quantize(self.x, self.encoding)


def mobilenet_tensors(folder):
    """The real values of MobileNet's inputs, outputs and, if LiteRT is installed, some activations."""
    inputs = [
        np.loadtxt(folder / f"{name}.input_0.txt.gz", np.float32).reshape(1, 128, 128, 3)
        for name in ("cat", "bird")
    ]
    outputs = [np.loadtxt(folder / f"{name}.output_0.txt", np.float32)[None] for name in ("cat", "bird")]
    try:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType
    except ImportError:
        return inputs + outputs
    model = Interpreter(
        str(next(folder.glob("*.tflite"))),
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    model.allocate_tensors()
    model.set_tensor(model.get_input_details()[0]["index"], (inputs[0] * 128 + 128).round().astype(np.uint8))
    model.invoke()
    layers = [each for each in model.get_tensor_details() if each["name"].endswith(("Relu6", "BiasAdd"))]
    return (
        inputs * 2
        + outputs
        + [
            (model.get_tensor(each["index"]) - np.float32(each["quantization"][1])) * each["quantization"][0]
            for each in layers[::3]
        ]
    )


def make_tensor(rng, real_data, dtypes=("uint8", "int8", "int16"), *, like=None):
    """A tensor of a random family and type; with `like`, an independent one of its kind."""
    family = like.family if like else rng.choice([*FAMILIES, *["mobilenet"] * 2 * bool(real_data)])
    if family == "mobilenet":
        x, covered = real_data[rng.integers(len(real_data))], 1
        x = rng.permutation(like.x.ravel()).reshape(like.x.shape) if like else x
    else:
        make, covered = FAMILIES[family]
        x = make(rng, like.x.shape if like else SHAPES[rng.integers(len(SHAPES))])
        x = x * (np.ptp(like.x) / (np.ptp(x) or 1) if like else 10 ** rng.uniform(-1, 1))
    if like:
        return Tensor(family, x.astype(np.float32), like.encoding)
    limits = np.iinfo(rng.choice(dtypes))
    low, high = covered * min(x.min(), 0), covered * max(x.max(), 1e-3)
    scale = (high - low) / (limits.max - limits.min)
    return Tensor(
        family, x.astype(np.float32), qk.Affine(limits.dtype, scale, limits.min - round(low / scale))
    )


def add_noise(rng, codes, share=0.03):
    limits = np.iinfo(codes.dtype)
    noise = rng.choice([-1, 1], codes.shape) * (rng.random(codes.shape) < share)
    return np.clip(codes + noise, limits.min, limits.max).astype(codes.dtype)


def _signedness(rng, tensor):
    other = np.int8 if tensor.encoding.dtype == np.uint8 else np.uint8
    same_bytes = tensor.codes.view(np.uint8)
    return (same_bytes if rng.random() < 0.5 else same_bytes ^ 0x80).view(other)


def _zero_point(rng, tensor):
    encoding, limits = tensor.encoding, np.iinfo(tensor.encoding.dtype)
    shifts = [
        s for s in (-40, -9, -3, -1, 1, 2, 5, 20) if limits.min <= encoding.zero_point + s <= limits.max
    ]
    return qk.quantize(
        tensor.x, qk.Affine(encoding.dtype, encoding.scale, encoding.zero_point + rng.choice(shifts))
    )


def _scale(rng, tensor):
    encoding, factor = tensor.encoding, rng.choice([0.5, 0.8, 0.9, 1.05, 1.25, 2, 4])
    return qk.quantize(tensor.x, qk.Affine(encoding.dtype, encoding.scale * factor, encoding.zero_point))


def _layout(rng, tensor):
    orders = [(0, 3, 1, 2), (0, 2, 3, 1), (0, 2, 1, 3)] if tensor.x.ndim == 4 else [(1, 0)]
    return tensor.codes.transpose(orders[rng.integers(len(orders))]).reshape(tensor.x.shape)


def _channel_order(rng, tensor):
    return np.flip(tensor.codes, tensor.x.shape.index(3)) if 3 in tensor.x.shape else None


def _offset(rng, tensor):
    codes = tensor.codes.ravel()
    length = rng.choice([length for length in (1, 4, 16, 64, 128) if 4 * length <= codes.size])
    header = np.frombuffer(rng.bytes(length * codes.itemsize), codes.dtype)
    data = np.concatenate([header if rng.random() < 0.7 else header * 0, codes])
    return data if rng.random() < 0.5 else data[: codes.size]


def _saturation(rng, tensor):
    codes = tensor.codes
    low, high = int(codes.min()), int(codes.max())
    cut = round((high - low) * rng.uniform(0.25, 0.45))
    return np.clip(codes, low + cut * (rng.random() < 0.3), high - cut)


def _unsigned_zero_point(rng, tensor):
    return qk.quantize(tensor.x, tensor.encoding, runtime="nbg-benchmark")


def _int16_as_int8(rng, tensor):
    as_bytes = tensor.codes.ravel().view(np.int8)
    return as_bytes if rng.random() < 0.3 else as_bytes[: tensor.x.size]


def _rounding(rng, tensor):
    """Puts some values on ties first, since that is where runtimes differ."""
    scale = np.float32(tensor.encoding.scale)
    on_tie = rng.random(tensor.x.shape) < 0.1
    tensor.x[on_tie] = (np.floor(tensor.x[on_tie] / scale) + 0.5) * scale
    return qk.quantize(
        tensor.x, tensor.encoding, runtime=rng.choice(["tflite", "xnnpack", "onnx", "torch", "acl"])
    )


EIGHT_BIT, ANY = ("uint8", "int8"), ("uint8", "int8", "int16")
# How to inject each fault, and the types that it can happen to.
FAULTS = {
    "rounding": (_rounding, ANY),
    "signedness": (_signedness, EIGHT_BIT),
    "zero-point": (_zero_point, ANY),
    "scale": (_scale, ANY),
    "layout": (_layout, ANY),
    "channel-order": (_channel_order, ANY),
    "byte-order": (lambda rng, tensor: tensor.codes.byteswap(), ("int16", "uint16")),
    "offset": (_offset, ANY),
    "quantized-twice": (
        lambda rng, tensor: qk.quantize(tensor.codes.astype("f4"), tensor.encoding),
        EIGHT_BIT,
    ),
    "saturation": (_saturation, ANY),
    "unsigned-zero-point": (_unsigned_zero_point, ("int8",)),
    "int16-as-int8": (_int16_as_int8, ("int16",)),
}


def _gaussian_noise(rng, tensor):
    noise = rng.normal(0, tensor.encoding.scale * rng.choice([0.3, 1, 3, 10]), tensor.x.shape)
    return qk.quantize(tensor.x + noise, tensor.encoding)


def _garbage_run(rng, tensor):
    codes = tensor.codes.ravel()
    start, length = rng.integers(codes.size), rng.choice([1, 5, codes.size // 8])
    run = codes[start : start + length]
    run[:] = np.frombuffer(rng.bytes(run.nbytes), run.dtype)
    return codes


# Differences that none of the faults explains.
NO_FAULT = {
    "unrelated tensor": lambda rng, tensor: make_tensor(rng, [tensor.x], like=tensor).codes,
    "one-code noise": lambda rng, tensor: add_noise(rng, tensor.codes, rng.choice([0.01, 0.05, 0.3, 1])),
    "Gaussian noise": _gaussian_noise,
    "run of garbage": _garbage_run,
    "dead output": lambda rng, tensor: np.full_like(
        tensor.codes, rng.choice([0, tensor.encoding.zero_point])
    ),
}


def first_cause(rng, tensor, actual, *, needs_reals=False):
    """Compares as users do: each side as codes or as real values, and with or without the shape."""
    expected = tensor.x if needs_reals or rng.random() < 0.5 else tensor.codes
    if rng.random() < 0.3:  # as a board dumps it, with its own reading of the bytes
        actual = (actual.astype(np.float32) - tensor.encoding.zero_point) * np.float32(tensor.encoding.scale)
    if rng.random() < 0.3:
        expected, actual = expected.ravel(), actual.ravel()
    try:
        causes = qk.compare(expected, actual, tensor.encoding).causes
    except qk.QuantkitError:
        assert expected.size != actual.size
        return None
    return causes[0].kind if causes else None


def trials(name, count, seed, real_data=(), *, noisy=False):
    """The first cause and the tensor, for `count` cases in which the fault changes something."""
    rng = np.random.default_rng([seed, noisy, *name.encode()])
    inject, dtypes = FAULTS.get(name) or (NO_FAULT[name], ANY)
    while count:
        tensor = make_tensor(rng, real_data, dtypes)
        actual = inject(rng, tensor)
        if actual is not None and not np.array_equal(actual.ravel(), tensor.codes.ravel()):
            count -= 1
            actual = add_noise(rng, actual) if noisy else actual
            yield first_cause(rng, tensor, actual, needs_reals=name == "rounding"), tensor


def main():
    parser = argparse.ArgumentParser(description="Print the rates at which causes are named, as Markdown.")
    parser.add_argument("--cases", type=int, default=300, help="cases a cell")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--mobilenet", type=Path, help="a folder with MobileNet's .tflite and dumps")
    parser.add_argument("--misses", action="store_true", help="also list the tensors that were missed")
    options = parser.parse_args()
    real_data = mobilenet_tensors(options.mobilenet) if options.mobilenet else []
    misses, totals = defaultdict(Counter), defaultdict(list)

    def rates(name, right, noisy=False):
        found = list(trials(name, options.cases, options.seed, real_data, noisy=noisy))
        for kind, tensor in found:
            if kind != right:
                misses[name, kind][f"{tensor.family} {tensor.encoding.dtype} {tensor.x.size}"] += 1
        hits, wrong = (
            sum(kind in kinds for kind, _ in found) for kinds in ({right}, FAULTS.keys() - {right})
        )
        totals[noisy].append((hits / len(found), wrong / len(found)))
        return f"{hits / len(found):.1%} | {wrong / len(found):.1%}"

    print("| Fault | Right | Wrong | Right, with noise | Wrong, with noise |\n|---|--:|--:|--:|--:|")
    for kind in FAULTS:
        print(
            f"| `{kind}` | {rates(kind, kind)} | {' | ' if kind == 'rounding' else rates(kind, kind, True)} |"
        )
    print(
        "| All |",
        " | ".join(f"{rate:.1%}" for each in totals.values() for rate in np.mean(each, axis=0)),
        "|",
    )
    print("\n| No fault | No cause | A cause |\n|---|--:|--:|")
    for name in NO_FAULT:
        print(f"| {name} | {rates(name, None)} |")
    for (name, kind), tensors in misses.items() if options.misses else ():
        print(f"{name} -> {kind}: {dict(tensors.most_common())}")


if __name__ == "__main__":
    main()
