"""Writes stored/. It must run on the release's code, so from a checkout of that commit:

    git worktree add ../released 71adde1 && cd ../released
    PYTHONPATH=.:bindings python ../quantkit/tests/release/record.py

It needs the `test` extra and `quantkit driver install`.
"""

import enum
import importlib
import inspect
import json
import pickle
import re
import shlex
import subprocess
import sys
import warnings
from pathlib import Path

import cases
import numpy as np
from cases import STORED
from interface import flags_of, keys_of, members_of, signature_of, state_of

import quantkit as qk

RELEASE = "71adde1"
CHECKOUT = Path(qk.__file__).parents[1]


def write(name, contents):
    path = STORED / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)


def write_json(name, entries):
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items()]
    write(f"{name}.json", "{\n" + ",\n".join(lines) + "\n}\n")


def write_pickle(name, value):
    write(f"pickles/{name}.pickle", pickle.dumps(value))


def command(line, *more):
    arguments = [sys.executable, "-m", "quantkit", *shlex.split(line), *more]
    folder = STORED / "inputs"
    result = subprocess.run(arguments, capture_output=True, text=True, cwd=folder)
    assert result.returncode in (0, 1), result.stderr
    (folder / "output_0.txt").unlink(missing_ok=True)
    return result


def record_inputs():
    from tests import example_models, openvx_networks
    from tests.tflite_models import Operator, Tensor, tflite_model

    # It gets warnings, an ADD with no constants, and operators that Neuron refuses or has no rule for.
    tensors = [Tensor("a", (2,), "int16", 1.0), Tensor("b", (2,), "int16", 0.0), Tensor("c", (2,), "int16")]
    operators = [Operator("ADD", [0, 0], [1]), Operator("ABS", [1], [2])]
    write("inputs/faulty.tflite", tflite_model(tensors, operators, [0], [2]))
    write("inputs/model.tflite", example_models.typical_tflite())
    write("inputs/model.onnx", example_models.typical_onnx())
    write("inputs/model.quantize", example_models.QUANTIZE)
    write("inputs/nbg_meta.json", example_models.NBG_META)
    write("inputs/add.nb", openvx_networks.add_network())
    write("inputs/labels.txt", "".join(f"n{index}\n" for index in range(192)))
    x = cases.values(1, 8, 8, 3)
    write("inputs/board/conv.bin", qk.quantize(x, qk.Affine("uint8", 0.025, 128)).tobytes())
    (STORED / "inputs/host").mkdir(exist_ok=True)
    qk.save(STORED / "inputs/host/conv.npy", x)


def describe(value):
    if inspect.isfunction(value):
        return {"signature": signature_of(value)}
    if not inspect.isclass(value):
        return {}
    if issubclass(value, enum.Enum):
        return {"values": {member.name: member.value for member in value}}
    entry = {"members": {}}
    if issubclass(value, Exception):
        entry["bases"] = [base.__name__ for base in value.__mro__[1:]]
    elif value.__name__ not in ("Reader", "Writer", "Node", "Data", "Comparison"):  # users make none
        entry["signature"] = signature_of(value)
    for name in members_of(value):
        member = getattr(value, name, None)
        entry["members"][name] = signature_of(member) if inspect.isfunction(member) else None
    return entry


def record_names():
    names = {}
    for path in cases.MODULES:
        module = qk.plots if path == "quantkit.plots" else importlib.import_module(path)
        names |= {f"{path}:{name}": describe(getattr(module, name)) for name in module.__all__}
    write_json("names", names)


def record_commands():
    write_json("flags", {name: flags_of(command(name, "--help").stdout) for name in cases.COMMANDS})
    reports = {}
    for line in cases.REPORTS + cases.DRIVER_REPORTS:
        result = command(line, "--json")
        reports[line] = {"status": result.returncode, "keys": sorted(keys_of(json.loads(result.stdout)))}
    write_json("reports", reports)
    write_json("outputs", {line: command(line).stdout for line in cases.OUTPUTS})


def record_causes():
    causes = {kind: qk.compare(*arguments).causes[0] for kind, arguments in cases.faults().items()}
    assert [cause.kind for cause in causes.values()] == list(causes), causes
    write_json("causes", {kind: sorted(cause.parameters) for kind, cause in causes.items()})


def record_pickles():
    states, arrays = {}, {}
    for name, encoding in cases.encodings().items():
        arrays[name] = qk.dequantize(qk.quantize(cases.values(2, 3), encoding), encoding)
        write_pickle(name, encoding)
        states[name] = state_of(encoding)
    for name, plan in cases.plans().items():
        write_pickle(name, plan)
        arrays[name] = plan(*cases.operands(plan.dtype))
        write_pickle(f"{name}_called", plan)
        states[name] = states[f"{name}_called"] = state_of(plan)
    for name, result in cases.results().items():
        write_pickle(name, result)
        states[name] = state_of(result)
    answers = {}
    for name, (axis, batch) in cases.batches().items():
        # The second batch is small, so binned statistics are stored with some values still waiting.
        statistics = qk.Statistics(axis=axis).update(batch).update(cases.later_batch(name) / 4)
        write_pickle(name, statistics)
        states[name] = state_of(statistics)
        answers[name] = {"as_stored": state_of(cases.calibrations(statistics))}
        answers[name]["continued"] = state_of(cases.calibrations(statistics.update(cases.later_batch(name))))
    write_pickle("empty_statistics", qk.Statistics(axis=1))
    states["empty_statistics"] = state_of(qk.Statistics(axis=1))
    write_json("pickles", states)
    write_json("calibrations", answers)
    np.savez_compressed(STORED / "answers.npz", **arrays)


def record_files():
    (STORED / "files").mkdir(exist_ok=True)
    contents = {}
    for name, (encoding, options) in cases.tensor_files().items():
        codes = qk.quantize(cases.values(2, 3), encoding)
        try:
            qk.save(STORED / "files" / name, codes, encoding=encoding, **options)
        except qk.QuantkitError as error:
            print(f"The release does not write {name}: {error}")
            continue
        needs_type = re.search(r"\.(txt|bin|hex|q)|float16", name)
        dtype = encoding.dtype.name if needs_type else None
        loaded = qk.load(STORED / "files" / name, dtype)
        contents[name] = {"given": dtype, "dtype": loaded.dtype.name, "values": loaded.astype(float).tolist()}
        assert "fixed" in options.values() or loaded.tobytes() == codes.tobytes()
    write_json("files", contents)
    from quantkit import layout

    layout.write_node_trace(STORED / "files/vx_node_trace_db.json", [cases.results()["trace_node"]])


def record_examples():
    pages = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
    pattern = re.compile(r"^```(?:sh|python)\n.*?^```$", re.MULTILINE | re.DOTALL)
    for page in pages:
        if blocks := pattern.findall(page.read_text()):
            write(f"examples/{page.stem}.txt", "\n\n".join(blocks) + "\n")


if __name__ == "__main__":
    head = subprocess.check_output(["git", "-C", CHECKOUT, "rev-parse", "HEAD"], text=True)
    if not head.startswith(RELEASE):
        sys.exit(f"quantkit was imported from {CHECKOUT}, which is not at {RELEASE}")
    warnings.simplefilter("ignore", qk.QuantkitWarning)
    record_inputs()
    record_names()
    record_pickles()
    record_files()
    record_examples()
    record_causes()
    record_commands()
