"""A whole model as one C header, which needs only the C library's own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from quantkit.errors import InvalidValueError
from quantkit.files.c_syntax import c_comment, c_identifier, name_of_file
from quantkit.files.destination import refuse_overwriting
from quantkit.files.formats import format_of
from quantkit.files.output import atomic_output
from quantkit.firmware.c_text import array_lines, defines, literal
from quantkit.firmware.layers import describe, named
from quantkit.graph import Tensor
from quantkit.interpreter import Interpreter
from quantkit.models.source import format_by_suffix
from quantkit.models.values import input_elements

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from quantkit.files.names import FilePath
    from quantkit.interpreter.operations import Operation
    from quantkit.models import ModelSource

_PREFACE = (
    "Written by quantkit. Constants are named as CMSIS-NN's arguments, and arrays have TFLite's layout.",
    "Input and filter offsets are the zero points negated; an output offset is the zero point itself.",
)


def export(
    model: ModelSource | Interpreter,
    path: FilePath,
    *inputs: ArrayLike,
    runtime: str | None = None,
    raw: bool = False,
    name: str | None = None,
) -> None:
    """Write each layer's multipliers, shifts, offsets, padding, activation range, weights and bias as C.

    Args:
        model: A .tflite or .onnx model, as for `Interpreter`, or an `Interpreter`.
        path: The header to write, or "-" for standard output. It appears whole or not at all.
        inputs: An array for each of the model's inputs. The header then holds their codes too, and what
            each layer gives for them.
        runtime: Whose constants and results. None is the format's own, or the `Interpreter`'s.
        raw: Whether the inputs are in the model's own types, and not real values.
        name: What every name in the header starts with. The default comes from `path`.

    >>> qk.export("model.tflite", "net.h", np.zeros((1, 8, 8, 3)))
    >>> from pathlib import Path
    >>> [line.split()[1:] for line in Path("net.h").read_text().splitlines() if "NET_000_STRIDE" in line]
    [['NET_000_STRIDE_W', '2'], ['NET_000_STRIDE_H', '2']]
    """
    if isinstance(model, Interpreter):
        interpreter = model if runtime in (None, model.runtime) else Interpreter(model.file, runtime)
    else:
        interpreter = Interpreter(model, runtime)
    refuse_overwriting([interpreter.file.path], [path])
    format = format_of(path)
    if format_by_suffix(Path(path).suffix) or (format and format.name not in ("c", "text")):
        raise InvalidValueError(f"{path} is named as a tensor file or a model, and export writes a C header")
    golden = _golden(interpreter, inputs, raw) if inputs else {}
    with atomic_output(path) as stream:
        for line in _header(interpreter, c_identifier(name or name_of_file(path) or "model"), golden):
            stream.write(f"{line}\n".encode())


def _golden(interpreter: Interpreter, inputs: Sequence[ArrayLike], raw: bool) -> dict[int, np.ndarray]:
    """The elements of the inputs and of each operator's outputs, by tensor id, in the header's layout."""
    source = str(interpreter.file.path or "the model")
    elements = input_elements(source, interpreter.inputs, inputs, interpreter.runtime, raw=raw)
    golden = {tensor.id: array for tensor, array in zip(interpreter.graph.inputs, elements, strict=True)}
    own_nodes = [node for node in interpreter.graph.nodes if node.index is not None]
    for node, layer in zip(own_nodes, interpreter.trace(*elements, raw=True), strict=True):
        for tensor, array in zip(node.outputs, layer.outputs, strict=True):
            axes = tensor.declared_axes
            golden[tensor.id] = array if axes is None else array.transpose(np.argsort(axes))
    return golden


def _header(interpreter: Interpreter, name: str, golden: Mapping[int, np.ndarray]) -> Iterator[str]:
    graph, guard = interpreter.graph, f"QUANTKIT_{name.upper()}_MODEL_H"
    yield from map(c_comment, (*_PREFACE, *interpreter.unverified))
    yield from (f"#ifndef {guard}", f"#define {guard}", "", "#include <math.h>", "#include <stdint.h>", "")

    tensors = [
        *graph.inputs,
        *(each for node in graph.nodes for each in (*node.inputs, *node.outputs) if each),
    ]
    whole: dict[str, Any] = {
        "runtime": interpreter.runtime,
        "layer_count": len(graph.nodes),
        "tensor_count": 1 + max((tensor.id for tensor in tensors), default=0),
    }
    for side, tensor in named("input", graph.inputs) + named("output", graph.outputs):
        whole |= _tensor_facts(side, tensor) | {f"{side}_rank": len(tensor.shape)}
        whole[f"{side}_shape"] = tensor.shape or (1,)
    whole |= {f"{side}_data": golden[each.id] for side, each in named("input", graph.inputs) if golden}
    yield from _definitions(name, whole)

    layer_names = _layer_names(name, interpreter.operations)
    for layer_name, operation in zip(layer_names, interpreter.operations, strict=True):
        yield from ("", c_comment(f"{operation.node}, giving {operation.node.outputs[0].name}"))
        yield from _definitions(layer_name, _layer(operation, golden))

    yield from (
        "",
        c_comment("X(operator, prefix of its arrays, prefix of its macros) for each layer, in order."),
    )
    calls = [
        f"    X({node.operator}, {each}, {each.upper()})"
        for node, each in zip(graph.nodes, layer_names, strict=True)
    ]
    yield " \\\n".join([f"#define {name.upper()}_LAYERS(X)", *calls])
    yield from ("", "#endif")


def _layer_names(name: str, operations: Sequence[Operation]) -> list[str]:
    """Each has its operator's index. One that the reader added is named after the one before."""
    names, number, uses = [], "start", Counter[str]()
    for operation in operations:
        if operation.node.index is not None:
            number = f"{operation.node.index:03d}"
        uses[number] += 1
        names.append(f"{name}_{number}" + (f"_step{uses[number]}" if uses[number] > 1 else ""))
    return names


def _layer(operation: Operation, golden: Mapping[int, np.ndarray]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for side, tensor in named("input", operation.operands) + named("output", operation.node.outputs):
        values |= _tensor_facts(side, tensor)
    values |= describe(operation).constants
    outputs = named("golden", operation.node.outputs)
    return values | {side: golden[tensor.id] for side, tensor in outputs if tensor.id in golden}


def _tensor_facts(side: str, tensor: Tensor) -> dict[str, Any]:
    facts: dict[str, Any] = {"tensor": tensor.id, "size": prod(tensor.shape)}
    if tensor.encoding is not None and tensor.encoding.axis is None:
        facts |= {"scale": tensor.encoding.scale, "zero_point": tensor.encoding.zero_point}
    return {f"{side}_{key}": value for key, value in facts.items()}


def _definitions(prefix: str, values: Mapping[str, Any]) -> Iterator[str]:
    """Macros, and then arrays. C has no empty array, so those are left out."""
    arrays = {key: value for key, value in values.items() if isinstance(value, np.ndarray)}
    yield from defines(
        prefix.upper(), {key: literal(each) for key, each in values.items() if key not in arrays}
    )
    for key, array in arrays.items():
        if array.size:
            yield from array_lines(f"{prefix}_{key}", array)
