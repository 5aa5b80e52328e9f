"""The tensors and operators of every subgraph, the main one first, as the file describes them."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from quantkit.arrays import MAX_RANK
from quantkit.encodings import scale_shape
from quantkit.models.model import (
    Blocks,
    Model,
    Operator,
    Signature,
    TensorInfo,
    shaped_for_blocks,
    with_affine,
    with_blocks,
    without_parameters,
)
from quantkit.models.tflite.constants import constant_reader
from quantkit.models.tflite.flatbuffer import TYPE_NAMES, Flatbuffer, StoredBlocks, damaged, opened, pick
from quantkit.models.tflite.options import attributes

if TYPE_CHECKING:
    from collections.abc import Callable
    from pathlib import Path

    import numpy as np

    from quantkit.models.source import Contents


def read(contents: Contents, folder: Path | None) -> Model:
    with opened(contents) as file:
        by_subgraph = [_tensors(file, graph, folder) for graph in file.subgraphs]
        operators = tuple(
            _operator(file, entry, index, number, by_subgraph[number])
            for number, graph in enumerate(file.subgraphs)
            for index, entry in enumerate(file.tables(graph.Operators, graph.OperatorsLength()))
        )
        inputs, outputs = (
            tuple(pick("tensor", by_subgraph[0], index) for index in file.numbers(side))
            for side in (file.subgraphs[0].InputsAsNumpy(), file.subgraphs[0].OutputsAsNumpy())
        )
        entries = file.tables(file.root.SignatureDefs, file.root.SignatureDefsLength())
        signatures = tuple(_signature(file, entry, by_subgraph) for entry in entries)
        version = file.root.Version()
    tensors = tuple(tensor for own in by_subgraph for tensor in own)
    model = Model("tflite", "", inputs, outputs, tensors, version, operators=operators, signatures=signatures)
    return replace(model, caveat=_caveat(signatures))


def _tensors(file: Flatbuffer, graph: Any, folder: Path | None) -> list[TensorInfo]:
    entries = file.tables(graph.Tensors, graph.TensorsLength())
    tensors = [describe_tensor(file, entry) for entry in entries]

    def values_of(index: int) -> np.ndarray:
        storage = file.storage_of(entries[index])
        assert storage is not None
        return constant_reader(tensors[index], storage, folder)()

    return [
        tensor
        if (stored := file.blocks_of(entry)) is None
        else _in_blocks(tensor, stored, tensors, values_of)
        for tensor, entry in zip(tensors, entries, strict=True)
    ]


def _in_blocks(
    tensor: TensorInfo,
    stored: StoredBlocks,
    tensors: list[TensorInfo],
    values_of: Callable[[int], np.ndarray],
) -> TensorInfo:
    """Blocks run along the last axis, whatever the quantized dimension says, unless they have a shape."""
    shape = tensor.shape or ()
    sizes = stored.shape or (*(1,) * (len(shape) - 1), stored.size)
    scales = pick("tensor", tensors, stored.scales)
    zero_points = None if stored.zero_points < 0 else pick("tensor", tensors, stored.zero_points)
    is_constant = scales.constant and (zero_points is None or zero_points.constant)
    if len(sizes) != len(shape) or min(sizes) < 1 or sum(size > 1 for size in sizes) > 1 or not is_constant:
        return tensor
    size = max(sizes)
    axis = sizes.index(size)

    def read() -> tuple[Any, Any]:
        needed = scale_shape(shape, axis, size)
        return (
            shaped_for_blocks("scales", values_of(stored.scales), needed),
            shaped_for_blocks("zero points", values_of(stored.zero_points), needed) if zero_points else 0,
        )

    return with_blocks(
        tensor, Blocks(size, scales.name, zero_points.name if zero_points else None, read), axis
    )


def _signature(file: Flatbuffer, entry: Any, by_subgraph: list[list[TensorInfo]]) -> Signature:
    tensors = pick("subgraph", by_subgraph, entry.SubgraphIndex())
    inputs, outputs = (
        tuple((file.text(each.Name()), pick("tensor", tensors, each.TensorIndex())) for each in side)
        for side in (
            file.tables(entry.Inputs, entry.InputsLength()),
            file.tables(entry.Outputs, entry.OutputsLength()),
        )
    )
    return Signature(file.text(entry.SignatureKey()), entry.SubgraphIndex(), inputs, outputs)


def _caveat(signatures: tuple[Signature, ...]) -> str | None:
    """A plain `Invoke` runs subgraph 0, but a program that calls a signature may run another."""
    other = next((each for each in signatures if each.subgraph), None)
    if other is None:
        return None
    names = [name for name, _ in other.outputs + other.inputs]
    return (
        f"its inputs and outputs are taken from subgraph 0, but signature {other.key!r} runs subgraph "
        f"{other.subgraph}"
        + (f", whose tensors are chosen as in {f'{other.key}/{names[0]}'!r}" if names else "")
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
    if scales and file.blocks_of(entry) is None:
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
