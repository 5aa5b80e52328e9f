"""The tensors and operators of every subgraph, the main one first, as the file describes them."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from quantkit.arrays import MAX_RANK
from quantkit.models.model import Model, Operator, TensorInfo, with_affine, without_parameters
from quantkit.models.tflite.flatbuffer import TYPE_NAMES, Flatbuffer, damaged, opened, pick
from quantkit.models.tflite.options import attributes

if TYPE_CHECKING:
    from pathlib import Path

    from quantkit.models.source import Contents


def read(contents: Contents, folder: Path | None) -> Model:
    with opened(contents) as file:
        tensors: list[TensorInfo] = []
        operators: list[Operator] = []
        for number, graph in enumerate(file.subgraphs):
            own = [
                describe_tensor(file, entry) for entry in file.tables(graph.Tensors, graph.TensorsLength())
            ]
            if number == 0:
                inputs, outputs = (
                    tuple(pick("tensor", own, index) for index in file.numbers(side))
                    for side in (graph.InputsAsNumpy(), graph.OutputsAsNumpy())
                )
            entries = file.tables(graph.Operators, graph.OperatorsLength())
            operators += [_operator(file, entry, index, number, own) for index, entry in enumerate(entries)]
            tensors += own
        return Model(
            "tflite", "", inputs, outputs, tuple(tensors), file.root.Version(), operators=tuple(operators)
        )


def describe_tensor(file: Flatbuffer, entry: Any) -> TensorInfo:
    shape, signature = file.numbers(entry.ShapeAsNumpy()), file.numbers(entry.ShapeSignatureAsNumpy())
    if max(len(shape), len(signature)) > MAX_RANK:
        raise damaged(f"a tensor has more than {MAX_RANK} dimensions")
    tensor = TensorInfo(
        name=file.text(entry.Name()),
        shape=shape,
        dtype=TYPE_NAMES.get(entry.Type(), "unknown"),
        constant=file.storage_of(entry) is not None,
        shape_signature=signature if -1 in signature else None,
    )
    stored = entry.Quantization()
    if stored is None:
        return tensor
    lows, highs = file.numbers(stored.MinAsNumpy()), file.numbers(stored.MaxAsNumpy())
    if lows and highs:
        tensor = replace(tensor, calibrated_range=(min(lows), max(highs)))
    scales, zero_points = file.numbers(stored.ScaleAsNumpy()), file.numbers(stored.ZeroPointAsNumpy())
    if scales:
        return with_affine(tensor, scales, zero_points, stored.QuantizedDimension())
    if stored.DetailsType():
        return without_parameters(tensor, "it is quantized in blocks, or by a scheme of its own")
    return tensor


def _operator(file: Flatbuffer, entry: Any, index: int, subgraph: int, tensors: list[TensorInfo]) -> Operator:
    name, version, custom = file.code_of(entry)
    inputs, outputs = (
        tuple(None if each == -1 else pick("tensor", tensors, each) for each in file.numbers(side))
        for side in (entry.InputsAsNumpy(), entry.OutputsAsNumpy())
    )
    is_binary = name in ("ADD", "SUB", "MUL") and not custom
    activation = attributes(file, entry, name)["activation"] if is_binary else None
    return Operator(index, name, version, inputs, outputs, subgraph, custom, activation)
