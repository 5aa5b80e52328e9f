"""A TFLite model's main subgraph, to be run."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from quantkit.encodings import Affine
from quantkit.errors import FileFormatError, InvalidValueError, warn
from quantkit.graph import Graph, Node, Tensor
from quantkit.models.model import TensorInfo
from quantkit.models.tflite.constants import array_type, constant_reader
from quantkit.models.tflite.description import describe_tensor
from quantkit.models.tflite.flatbuffer import Flatbuffer, damaged, opened, pick
from quantkit.models.tflite.options import attributes

if TYPE_CHECKING:
    from quantkit.models.source import Contents

MAX_ELEMENTS = 2**31 - 1  # the runtimes count a tensor's elements in an int32
#: Stands for strings and resources, so that the operators that use them can be listed as unsupported.
_OPAQUE = np.dtype("V1")


def read_graph(contents: Contents, folder: Path | None) -> Graph:
    with opened(contents) as file:
        graph = _GraphReader(file, folder).graph()
        entries = file.tables(file.root.SignatureDefs, file.root.SignatureDefsLength())
        others = [repr(file.text(entry.SignatureKey())) for entry in entries if entry.SubgraphIndex()]
    if others:
        warn(f"subgraph 0 is what runs, as in TFLite Micro, and not signature {' or '.join(others)}")
    return graph


class _GraphReader:
    def __init__(self, file: Flatbuffer, folder: Path | None) -> None:
        self._file, self._folder, self._main = file, folder, file.subgraphs[0]
        self._entries = file.tables(self._main.Tensors, self._main.TensorsLength())
        self._tensors: dict[int, Tensor] = {}

    def graph(self) -> Graph:
        file, main = self._file, self._main
        entries = file.tables(main.Operators, main.OperatorsLength())
        nodes = tuple(self._node(entry, index) for index, entry in enumerate(entries))
        inputs, outputs = (
            tuple(self._tensor(id) for id in file.numbers(side))
            for side in (main.InputsAsNumpy(), main.OutputsAsNumpy())
        )
        return Graph("tflite", inputs, outputs, nodes)

    def _node(self, entry: Any, index: int) -> Node:
        file = self._file
        name, _, custom = file.code_of(entry)
        try:
            inputs = tuple(
                None if id == -1 else self._tensor(id) for id in file.numbers(entry.InputsAsNumpy())
            )
            outputs = tuple(self._tensor(id) for id in file.numbers(entry.OutputsAsNumpy()))
        except FileFormatError as error:
            raise FileFormatError(f"operator {index} ({name}): ", error) from None
        if custom:
            return Node("CUSTOM", inputs, outputs, {}, index, label=name)
        return Node(name, inputs, outputs, attributes(file, entry, name), index)

    def _tensor(self, id: int) -> Tensor:
        if id not in self._tensors:
            self._tensors[id] = self._new_tensor(id, pick("tensor", self._entries, id))
        return self._tensors[id]

    def _new_tensor(self, id: int, entry: Any) -> Tensor:
        stored = describe_tensor(self._file, entry)
        name, shape = stored.name, stored.shape or ()
        if entry.IsVariable():
            raise FileFormatError(f"tensor {name!r} is a variable, and models with state are not supported")
        if entry.Sparsity() is not None:
            raise FileFormatError(f"tensor {name!r} is sparse; convert the model without sparsity")
        if min(shape, default=0) < 0:
            raise damaged(f"tensor {name!r} has shape {shape}, with a negative size")
        if math.prod(filter(None, shape)) > MAX_ELEMENTS:  # NumPy refuses a huge shape even if it is empty
            raise damaged(f"tensor {name!r} has shape {shape}, and the limit is {MAX_ELEMENTS:,} elements")
        dtype = array_type(stored.dtype)
        if dtype is None:
            return Tensor(id, name, shape, _OPAQUE)
        storage = self._file.storage_of(entry)
        if storage is None and shape == (0,) and dtype == np.int32:
            storage = memoryview(b"")  # the shape of a scalar, a constant that has no bytes to store
        read = None if storage is None else constant_reader(stored, storage, self._folder)
        if read is None and dtype.name != stored.dtype:
            raise FileFormatError(f"tensor {name!r} is {stored.dtype}, which is supported only for constants")
        packed_type = None if dtype.name == stored.dtype else stored.dtype
        return Tensor(id, name, shape, dtype, _encoding(stored, dtype), read, packed_type=packed_type)


def _encoding(stored: TensorInfo, dtype: np.dtype[Any]) -> Affine | None:
    if stored.quantization != "affine" or dtype.kind not in "iu":
        return None
    try:
        return replace(stored, dtype=dtype.name).encoding.as_affine()
    except InvalidValueError as error:
        # No kernel reads a bias's own parameters, and converters have stored odd ones.
        if dtype.itemsize >= 4:
            return None
        raise FileFormatError(error) from None
