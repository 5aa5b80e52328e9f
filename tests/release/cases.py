"""What was asked of the release. `record.py` stored its answers, and the tests ask today's code the same."""

import json
from pathlib import Path

import numpy as np

import quantkit as qk

STORED = Path(__file__).parent / "stored"

MODULES = [
    "quantkit",
    "quantkit.files",
    "quantkit.layout",
    "quantkit.models",
    "quantkit.models.neuron",
    "quantkit.npu",
    "quantkit.ops",
    "quantkit.plots",
    "quantkit.scalar",
    "quantkit_openvx",
]

COMMANDS = [
    *["", "add", "calibrate", "convert", "diff", "driver", "driver install", "driver status"],
    *["dump", "inspect", "mul", "multiplier", "run", "sub", "yolo"],
]

_SCALES = "--a-scale 0.5 --b-scale 0.25 --scale 1"
_CODES = "--dtype uint8 --scale 0.02 --zero-point 128"
# These run in a copy of stored/inputs.
REPORTS = [
    f"add {_SCALES} --shape 1,2,3",
    f"add {_SCALES} --runtime xnnpack",
    f"sub {_SCALES}",
    f"mul {_SCALES}",
    "multiplier 0.3",
    "multiplier 0.3 0.4",
    "calibrate host/conv.npy --to uint8 --compare",
    "calibrate host/conv.npy --to int8 --axis -1",
    "calibrate host/conv.npy --to int8 --power-of-two",
    f"dump board/conv.bin {_CODES} --top 2 --stats --labels labels.txt",
    f"diff host/conv.npy board/conv.bin {_CODES}",
    f"diff host board {_CODES}",
    "inspect model.tflite --all --adds --check neuron",
    "inspect faulty.tflite --all --adds --check neuron",
    "inspect model.onnx --all",
    "inspect model.quantize --all",
    "inspect nbg_meta.json",
    "inspect add.nb",
]
DRIVER_REPORTS = ["driver status", "run -m add.nb --top 2 -c 1 --clock 1e9"]

_OPERANDS = f"board/conv.bin board/conv.bin --dtype uint8 {_SCALES}"
# What these print is data for other programs. It also pins the defaults and choices that --help leaves out.
OUTPUTS = [
    f"add {_SCALES} --a-zero-point -3 --shape 1,2,3 --header",
    f"sub {_SCALES} --runtime xnnpack --activation relu6 --header --name skip",
    f"mul {_SCALES} --dtype int16 --rounding single --header",
    f"add {_OPERANDS} --b-zero-point 100 --zero-point 3",
    f"sub {_OPERANDS} --runtime xnnpack",
    f"mul {_OPERANDS} --a-zero-point 90 --b-zero-point 90",
    "convert host/conv.npy --to uint8 --scale 1/50 --zero-point 128",
    "convert host/conv.npy --to int8 --scale 0.1,0.2,0.4 --axis 1 --layout nhwc:nchw --runtime onnx",
    "convert host/conv.npy --to int16 --fixed-point 8 --out-format hex",
    "convert host/conv.npy --to int8 --calibrate minmax --symmetric --out-format c --name x",
    "convert host/conv.npy --to int8 --cast",
    "convert board/conv.bin --from uint8 --scale 0.02 --zero-point 128 --to float32",
    "convert board/conv.bin --from uint8 --from-scale 1 --to int8 --scale 4 --runtime tflite",
    "convert board/conv.bin --from uint8 --from-fixed-point 2 --to int8 --scale 1",
    f"dump board/conv.bin {_CODES}",
    f"dump board/conv.bin {_CODES} --raw",
    f"dump board/conv.bin {_CODES} --top 3 --labels labels.txt",
    "dump board/conv.bin --like nbg_meta.json --tensor input:0 --shape 192 --float-format exact",
    f"yolo board/conv.bin {_CODES} --classes 3 --shape 1,8,4,6",
    f"yolo board/conv.bin {_CODES} --classes 1 --shape 1,8,4,6 --axis -1 --activation linear --a 2 --real",
]


def recorded(name):
    return json.loads((STORED / f"{name}.json").read_text())


def values(*shape, levels=1009):
    """Real values from -1 to 3, most of them small. Plain arithmetic, so that no NumPy changes them."""
    steps = np.arange(np.prod(shape)) * 7919 % levels / levels
    return (4 * steps * steps * steps - 1).astype(np.float32).reshape(shape)


def encodings():
    return {
        "affine": qk.Affine("uint8", 0.02, 128),
        "affine_int32": qk.Affine("int32", 1e-5, -7),
        "affine_per_axis": qk.Affine("int8", [0.1, 0.02, 0.3], [-1, 0, 5], axis=-1),
        "fixed_point": qk.FixedPoint("int16", 8),
        "plain_bfloat16": qk.Plain("bfloat16"),
        "plain_float16": qk.Plain("float16"),
        "plain_float32": qk.Plain("float32"),
        "plain_int8": qk.Plain("int8"),
    }


def plans():
    int8 = qk.Affine("int8", 0.5, -3), qk.Affine("int8", 0.3, 5), qk.Affine("int8", 0.7, -10)
    uint8 = qk.Affine("uint8", 0.02, 128), qk.Affine("uint8", 0.03, 100), qk.Affine("uint8", 0.04, 9)
    int16 = qk.Affine("int16", 0.001), qk.Affine("int16", 0.003), qk.Affine("int16", 0.002)
    return {
        "add": qk.prepare_add(*int8),
        "add_int16": qk.prepare_add(*int16),
        "sub_single": qk.prepare_sub(*uint8, rounding="single", activation="relu6"),
        "mul": qk.prepare_mul(*uint8),
        "xnnpack_add": qk.prepare_add(*int8, runtime="xnnpack"),
        "xnnpack_sub": qk.prepare_sub(*int8, runtime="xnnpack", activation="relu"),
        "xnnpack_mul": qk.prepare_mul(*uint8, runtime="xnnpack"),
    }


def operands(dtype):
    """Codes from the whole range, which broadcast to enough pairs for a plan to look for its shortcut."""
    limits = np.iinfo(dtype)
    codes = np.linspace(limits.min, limits.max, 64).astype(dtype)
    return codes[:, None], codes


def batches():
    """For each way in which `Statistics` holds values: its axis, and a batch that leads to it."""
    with_nan = values(500)
    with_nan[7] = np.nan
    return {
        "kept": (None, with_nan),
        "kept_per_axis": (-1, values(100, 3) * np.float32([1, 2, 5])),
        "binned": (None, values(300_000, levels=101)),
        "binned_per_axis": (0, values(2, 270_000, levels=53) * np.float32([[1], [3]])),
        "binned_many_channels": (0, values(65, 17_000, levels=5)),
    }


def later_batch(name):
    axis, batch = batches()[name]
    return np.float32(1.5) * (batch[:10] if axis != 0 else batch[:, :10])


def calibrations(statistics):
    return {
        method: qk.calibrate(statistics, "uint8", method=method)
        for method in ("minmax", "percentile", "mse", "entropy")
    }


def results():
    """One of each other kind of result that can be pickled."""
    import quantkit_openvx as vx
    from quantkit import layout, models, npu
    from quantkit.models import neuron

    x, encoding = values(1, 8, 8, 3), encodings()["affine"]
    model = qk.read_model(STORED / "inputs/model.tflite")
    return {
        "comparison": qk.compare(x, qk.quantize(x, qk.Affine("uint8", 0.025, 128)), encoding),
        "losses": qk.count_losses([0, 9, np.nan], encoding),
        "quality": qk.Statistics().update(x).quality(encoding),
        "xtensa_context": plans()["add"].xtensa_context((2, 3, 4), (4,)),
        "model_tflite": model,
        "model_nb": qk.read_model(STORED / "inputs/add.nb"),
        "problem": models.Problem("scale", "x", "is zero"),
        "verdicts": neuron.check_operators(model),
        "trace_node": layout.TraceNode(builtin_code=3, inputs=[0, 1, 2], outputs=[3], op_uids=[7, 8]),
        "measurement": npu.Measurement([np.float32([1, 2])], np.float64([0.5]), 4096),
        "openvx_quantizations": [vx.Affine(0.5, 3), vx.FixedPoint(2), vx.PerChannel((0.5, 2.0), (0, 1), 0)],
    }


def faults():
    """For each cause that `compare` names, the arguments of a call that has it."""
    x, encoding = values(1, 16, 16, 3), qk.Affine("uint8", 0.02, 64)
    codes = qk.quantize(x, encoding)
    wide, negative = qk.Affine("int16", 0.001), qk.Affine("int8", 0.02, -64)
    wide_codes, ties = qk.quantize(x, wide), np.float32(np.arange(-100, 100) + 0.5)
    whole = qk.Affine("int8", 1)
    return {
        "rounding": (ties, qk.quantize(ties, whole, runtime="onnx"), whole),
        "signedness": (codes, (codes ^ 128).view(np.int8), None),
        "zero-point": (x, codes + 3, encoding),
        "scale": (x, qk.quantize(x, qk.Affine("uint8", 0.025, 64)), encoding),
        "layout": (x, codes.transpose(0, 3, 1, 2).reshape(x.shape), encoding),
        "channel-order": (x, codes[..., ::-1], encoding),
        "byte-order": (x, wide_codes.byteswap(), wide),
        "offset": (x.ravel(), np.concatenate([np.zeros(16, np.uint8), codes.ravel()]), encoding),
        "quantized-twice": (x, qk.quantize(codes, encoding), encoding),
        "saturation": (x, np.minimum(codes, 150), encoding),
        "unsigned-zero-point": (x, qk.quantize(x, negative, runtime="nbg-benchmark"), negative),
        "int16-as-int8": (x.ravel(), wide_codes.ravel().view(np.int8)[: x.size].astype(np.int16), wide),
    }


def tensor_files():
    """Each file's name, with the encoding whose codes it holds and the other arguments of `save`."""
    files = {}
    for name, encoding in encodings().items():
        for extension in ["txt", "bin", "npy", "h", "hex"]:
            files[f"{name}.{extension}"] = encoding, {}
    for extension in ["qtensor", "qnt.tensor", "c", "txt.gz", "bin.gz", "npy.gz", "h.gz", "hex.gz"]:
        files[f"affine.{extension}"] = encodings()["affine"], {}
    files["named.h"] = encodings()["affine"], {"name": "weights"}
    files["six_decimals.txt"] = qk.Plain("float32"), {"float_format": "fixed"}
    return files
