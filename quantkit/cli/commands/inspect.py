"""`quantkit inspect`: a model's tensors and their parameters, and what will go wrong on the device."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from quantkit.cli._console import note, print_json, print_table, say, warn
from quantkit.cli._layer_report import layer_report, print_layer
from quantkit.cli._options import Json, argument, option, refuse_unused
from quantkit.errors import InvalidValueError, check_choice
from quantkit.models import Model, Operator, Signature, TensorInfo, find_problems, open_model, read_model

if TYPE_CHECKING:
    from quantkit.models.neuron import Verdict

EXAMPLES = (
    "quantkit inspect network_binary.nb",
    "quantkit inspect model.onnx --all --json",
    "quantkit inspect model.tflite --operators",
    "quantkit inspect model.tflite --adds",
    "quantkit inspect model.tflite --check neuron",
)

_MOST_WARNINGS = 20
_TENSOR_KEYS = ("name", "shape", "dtype", "quantization", "scale", "zero_point", "position", "axis")
_OPTIONAL_KEYS = ("shape_signature", "float_dtype", "calibrated_range", "missing_parameters")


def command(
    file: Annotated[
        str,
        argument(
            "MODEL",
            help="A .nb, .tflite, .onnx, C array, nbg_meta.json, .quantize or .encodings file.",
        ),
    ],
    everything: Annotated[bool, option("--all", help="List every tensor, weights included.")] = False,
    adds: Annotated[bool, option("--adds", help="List each ADD's multipliers and shifts (.tflite).")] = False,
    check: Annotated[
        str | None, option("--check", "neuron", help="List the operators that MediaTek's delegate refuses.")
    ] = None,
    json: Json = False,
    operators: Annotated[
        bool, option("--operators", help="List each operator's attributes and integer constants.")
    ] = False,
    runtime: Annotated[
        str | None, option("--runtime", "NAME", help="Whose constants. [default: the format's own]")
    ] = None,
) -> None:
    """List a model's tensors with their quantization parameters, and warn of bad ones. Needs no driver."""
    if check is not None:
        check_choice("check", check, ("neuron",))
    if not operators:
        refuse_unused("chooses the constants of --operators, so it needs that", runtime=runtime)
    source = open_model("/dev/stdin" if file == "-" else file)
    model = read_model(source)
    if (adds or check) and model.format != "tflite":
        flag = "--adds" if adds else "--check"
        raise InvalidValueError(f"{file}: {flag} looks at TFLite operators, so give the .tflite model")
    everything = everything or model.format == "aimet"  # which marks no inputs or outputs
    problems = find_problems(model, source)
    layers = verdicts = None
    if operators:
        from quantkit.firmware import layer_constants

        layers = layer_constants(source, runtime)
    if check:
        from quantkit.models.neuron import check_operators

        verdicts = check_operators(model)

    if json:
        report = _model_report(model, everything)
        report["warnings"] = [{"kind": problem.kind, "detail": str(problem)} for problem in problems]
        if adds:
            report["adds"] = _add_reports(model)
        if layers is not None:
            report["operators"] = [layer_report(layer) for layer in layers]
        if verdicts is not None:
            report["neuron"] = _neuron_report(verdicts)
        print_json(report)
    else:
        _print_model(model, everything)
        if adds:
            _print_adds(_add_reports(model))
        for layer in layers or ():
            say()
            print_layer(layer, everything)
        if verdicts is not None:
            _print_neuron(verdicts)

    if model.caveat:
        note(model.caveat)
    if model.format == "quantize" and not everything:
        note("this format marks no inputs, so they are told by name; --all lists every tensor")
    shown = problems if everything else problems[:_MOST_WARNINGS]
    for problem in shown:
        warn(str(problem))
    if len(shown) < len(problems):
        warn(f"and {len(problems) - len(shown):,} more, which --all shows")


def _model_report(model: Model, everything: bool) -> dict[str, Any]:
    report: dict[str, Any] = {key: getattr(model, key) for key in ("format", "name", "version", "target")}
    for key in ("inputs", "outputs", "tensors") if everything else ("inputs", "outputs"):
        report[key] = [_tensor_report(tensor) for tensor in getattr(model, key)]
    if model.signatures:
        report["signatures"] = [_signature_report(signature) for signature in model.signatures]
    return report


def _signature_report(signature: Signature) -> dict[str, Any]:
    sides = {
        side: {name: _tensor_report(tensor) for name, tensor in getattr(signature, side)}
        for side in ("inputs", "outputs")
    }
    return {"key": signature.key, "subgraph": signature.subgraph, **sides}


def _tensor_report(tensor: TensorInfo) -> dict[str, Any]:
    keys = [*_TENSOR_KEYS, "kind", "constant", *(key for key in _OPTIONAL_KEYS if getattr(tensor, key))]
    report = {key: getattr(tensor, key) for key in keys}
    if blocks := tensor.blocks:
        report |= {
            "block_size": blocks.size,
            "scale_tensor": blocks.scales,
            "zero_point_tensor": blocks.zero_points,
        }
    return report


def _operator_report(operator: Operator) -> dict[str, Any]:
    output = operator.outputs[0].name if operator.outputs and operator.outputs[0] else None
    return {
        "index": operator.index,
        "subgraph": operator.subgraph,
        "operator": operator.name,
        "output": output,
    }


def _add_reports(model: Model) -> list[dict[str, Any]]:
    from quantkit.firmware.adds import add_constants

    return [_operator_report(operator) | constants for operator, constants in add_constants(model)]


def _neuron_report(verdicts: "list[Verdict]") -> dict[str, Any]:
    report: dict[str, Any] = {"refused": [], "unchecked": [], "passed": []}
    for operator, status, reasons in verdicts:
        report[status].append(_operator_report(operator) | ({"reasons": reasons} if reasons else {}))
    return report


def _print_model(model: Model, everything: bool) -> None:
    facts = [f"{model.format} format", _counted(len(model.tensors), "tensor")]
    if model.operators:
        facts.append(_counted(len(model.operators), "operator"))
    if model.target is not None:
        facts += [f"version 0x{model.version:X}", f"target 0x{model.target:X}"]
    say(f"{model.name}: {', '.join(facts)}")

    listed = [(f"input:{index}", tensor) for index, tensor in enumerate(model.inputs)]
    listed += [(f"output:{index}", tensor) for index, tensor in enumerate(model.outputs)]
    if everything:
        ends = {id(tensor) for _, tensor in listed}
        listed += [("constant" if t.constant else "", t) for t in model.tensors if id(t) not in ends]
    if listed:
        say()
        header = "", "type", "shape", "quantization", "real values", "name"  # names can be very long
        print_table(header, [(role, *_tensor_row(tensor)) for role, tensor in listed])
    for key, subgraph, inputs, outputs in model.signatures:
        say()
        say(f"Signature {key}, of subgraph {subgraph}")
        sides = ("input", inputs), ("output", outputs)
        print_table(None, [(f"{side} {name}", *_tensor_row(t)) for side, ends in sides for name, t in ends])
    for _, tensor in listed:
        if isinstance(tensor.scale, tuple) and isinstance(tensor.zero_point, tuple):
            say()
            say(tensor.name)
            say(f"  scales       {','.join(map(_scale, tensor.scale))}")
            say(f"  zero points  {','.join(map(str, tensor.zero_point))}")


def _tensor_row(tensor: TensorInfo) -> tuple[str, ...]:
    dtype = tensor.dtype if tensor.kind == "tensor" else f"{tensor.dtype} {tensor.kind}"
    if tensor.float_dtype:
        dtype += f" ({tensor.float_dtype} outside)"
    shape = _shape(tensor.shape)
    if tensor.shape_signature:
        shape += f" (resizable: {_shape(tensor.shape_signature)})"
    return dtype, shape, _quantization(tensor), _real_range(tensor), tensor.name


def _shape(shape: tuple[int, ...] | None) -> str:
    return "" if shape is None else ",".join("?" if size < 0 else str(size) for size in shape) or "scalar"


def _quantization(tensor: TensorInfo) -> str:
    if tensor.missing_parameters:
        return f"unknown: {tensor.missing_parameters}"
    if tensor.position is not None:
        return f"fixed point {tensor.position}"
    if tensor.blocks is not None:
        return f"blocks of {tensor.block_size} along axis {tensor.axis}"
    if isinstance(tensor.scale, tuple):
        return _counted(len(tensor.scale), "scale") + (
            "" if tensor.axis is None else f" along axis {tensor.axis}"
        )
    return "none" if tensor.scale is None else f"scale {_scale(tensor.scale)}, zero point {tensor.zero_point}"


def _real_range(tensor: TensorInfo) -> str:
    return "" if (ends := tensor.real_range) is None else "{:.5g} to {:.5g}".format(*ends)


def _scale(scale: float) -> str:
    """The fewest digits that give the same float32."""
    with np.errstate(over="ignore"):
        return str(np.float32(scale))


def _print_adds(reports: list[dict[str, Any]]) -> None:
    say()
    if not reports:
        say("The model has no quantized ADD.")
    for add in reports:
        heading = f"ADD {_place(add)}, giving {add['output']}"
        if "error" in add:
            say(f"{heading}: {add['error']}")
        else:
            limits = f"{add['activation_min']} to {add['activation_max']}"
            say(f"{heading}: left shift {add['left_shift']}, activation {add['activation']} ({limits})")
            fields = "multiplier", "shift", "zero_point"
            rows = [("", side, *(add[f"{side}_{field}"] for field in fields)) for side in ("a", "b", "out")]
            print_table(("", "", "multiplier", "shift", "zero point"), rows, align="<<>>>")
        if add is not reports[-1]:
            say()


def _print_neuron(verdicts: "list[Verdict]") -> None:
    counts = Counter(verdict.status for verdict in verdicts)
    say()
    say(f"Neuron: {counts['refused']} refused, {counts['unchecked']} unchecked, {counts['passed']} passed")
    rows = [
        (
            status,
            _place(entry),
            entry["operator"],
            "; ".join(entry.get("reasons", ["no rule"])),
            entry["output"],
        )
        for status, entries in _neuron_report(verdicts).items()
        if status != "passed"
        for entry in entries
    ]
    if rows:
        say()
        print_table(("", "index", "operator", "reason", "output"), rows)


def _place(entry: dict[str, Any]) -> str:
    return str(entry["index"]) + (f" of subgraph {entry['subgraph']}" if entry["subgraph"] else "")


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
