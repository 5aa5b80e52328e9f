"""TFLite flatbuffers: the tensors and operators of every subgraph, the main one first."""

from __future__ import annotations

import struct
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import tflite
from flatbuffers.number_types import Int32Flags

from quantkit.arrays import MAX_RANK
from quantkit.errors import FileFormatError
from quantkit.models.model import Model, Operator, TensorInfo, with_affine, without_parameters
from quantkit.node_trace import operator_name

if TYPE_CHECKING:
    from pathlib import Path

    from quantkit.models import Contents

# LiteRT's schema has more types than the `tflite` package knows.
_ELEMENT_TYPES = dict(
    enumerate(
        [
            *(
                "float32",
                "float16",
                "int32",
                "uint8",
                "int64",
                "string",
                "bool",
                "int16",
                "complex64",
                "int8",
            ),
            *(
                "float64",
                "complex128",
                "uint64",
                "resource",
                "variant",
                "uint32",
                "uint16",
                "int4",
                "bfloat16",
            ),
            *("int2", "uint4", "float8_e4m3fn", "float8_e5m2"),
        ]
    )
)
_ACTIVATIONS = {1: "relu", 2: "relu_n1_to_1", 3: "relu6"}  # the kernels treat any other code as none
_OPTIONS = {"ADD": "AddOptions", "SUB": "SubOptions", "MUL": "MulOptions"}
_BUILTIN_CODE_SLOT = 10
_MAX_LIST_LENGTH = 1_000_000
_SMALLEST_TABLE = 8  # bytes: the offset to it, and its own offset to its vtable


def read(data: Contents, folder: Path) -> Model:
    try:
        return _Reader(data).model()
    except FileFormatError:
        raise
    except (struct.error, TypeError, ValueError):
        # The flatbuffers package verifies nothing, and these are how it meets a bad offset.
        raise _overrun(data) from None


def _overrun(data: Contents) -> FileFormatError:
    return FileFormatError(
        f"the file is truncated or damaged: it describes more than its {len(data):,} bytes hold; "
        "copy or convert it again"
    )


def _damaged(cause: str) -> FileFormatError:
    return FileFormatError(f"the file is damaged: {cause}")


def _pick(what: str, items: list[Any], index: int) -> Any:
    if not 0 <= index < len(items):
        raise _damaged(f"it refers to {what} {index}, and has {len(items)}")
    return items[index]


class _Reader:
    def __init__(self, data: Contents) -> None:
        self._data = data
        # Offsets may all point at one long list, so a small file could describe an enormous model.
        self._bytes_left = 4 * len(data)

    def model(self) -> Model:
        root = tflite.Model.GetRootAs(self._data)
        filled = [self._has_data(each) for each in self._tables(root.Buffers, root.BuffersLength())]
        codes = [self._code(each) for each in self._tables(root.OperatorCodes, root.OperatorCodesLength())]
        graphs = self._tables(root.Subgraphs, root.SubgraphsLength())
        if not graphs:
            raise _damaged("it has no graph")
        tensors: list[TensorInfo] = []
        operators: list[Operator] = []
        for number, graph in enumerate(graphs):
            entries = self._tables(graph.Tensors, graph.TensorsLength())
            own = [self._tensor(entry, filled) for entry in entries]
            if number == 0:
                inputs, outputs = (
                    tuple(_pick("tensor", own, index) for index in self._list(side))
                    for side in (graph.InputsAsNumpy(), graph.OutputsAsNumpy())
                )
            nodes = self._tables(graph.Operators, graph.OperatorsLength())
            operators += [self._operator(node, index, number, codes, own) for index, node in enumerate(nodes)]
            tensors += own
        return Model(
            "tflite", "", inputs, outputs, tuple(tensors), root.Version(), operators=tuple(operators)
        )

    def _has_data(self, buffer: Any) -> bool:
        if buffer.Offset() > 1:  # a model over 2 GB keeps its weights after the flatbuffer
            if buffer.Offset() + buffer.Size() > len(self._data):
                raise _overrun(self._data)
            return True
        return not buffer.DataIsNone() and buffer.DataAsNumpy().size > 0

    def _code(self, entry: Any) -> tuple[str, int, bool]:
        """An operator's name and version, and whether it is custom."""
        # The runtimes take the larger of the two fields; the package's BuiltinCode() does not.
        code = max(entry.DeprecatedBuiltinCode(), entry._tab.GetSlot(_BUILTIN_CODE_SLOT, 0, Int32Flags))
        custom = code == tflite.BuiltinOperator.CUSTOM
        return self._text(entry.CustomCode()) if custom else operator_name(code), entry.Version(), custom

    def _tensor(self, entry: Any, filled: list[bool]) -> TensorInfo:
        shape, signature = self._list(entry.ShapeAsNumpy()), self._list(entry.ShapeSignatureAsNumpy())
        if max(len(shape), len(signature)) > MAX_RANK:
            raise _damaged(f"a tensor has more than {MAX_RANK} dimensions")
        tensor = TensorInfo(
            name=self._text(entry.Name()),
            shape=shape,
            dtype=_ELEMENT_TYPES.get(entry.Type(), "unknown"),
            constant=entry.Buffer() != 0 and _pick("buffer", filled, entry.Buffer()),
            shape_signature=signature if -1 in signature else None,
        )
        stored = entry.Quantization()
        if stored is None:
            return tensor
        lows, highs = self._list(stored.MinAsNumpy()), self._list(stored.MaxAsNumpy())
        if lows and highs:
            tensor = replace(tensor, calibrated_range=(min(lows), max(highs)))
        scales, zero_points = self._list(stored.ScaleAsNumpy()), self._list(stored.ZeroPointAsNumpy())
        if scales:
            return with_affine(tensor, scales, zero_points, stored.QuantizedDimension())
        if stored.DetailsType():
            return without_parameters(tensor, "it is quantized in blocks, or by a scheme of its own")
        return tensor

    def _operator(
        self,
        node: Any,
        index: int,
        subgraph: int,
        codes: list[tuple[str, int, bool]],
        tensors: list[TensorInfo],
    ) -> Operator:
        name, version, custom = _pick("operator code", codes, node.OpcodeIndex())
        inputs, outputs = (
            tuple(None if each == -1 else _pick("tensor", tensors, each) for each in self._list(side))
            for side in (node.InputsAsNumpy(), node.OutputsAsNumpy())
        )
        activation = _activation(node, _OPTIONS[name]) if name in _OPTIONS and not custom else None
        return Operator(index, name, version, inputs, outputs, subgraph, custom, activation)

    def _tables(self, table_at: Callable[[int], Any], count: int) -> list[Any]:
        if count > _MAX_LIST_LENGTH:
            raise _damaged(f"a list in it has {count:,} entries, and the limit is {_MAX_LIST_LENGTH:,}")
        self._spend(count * _SMALLEST_TABLE)
        return [table_at(index) for index in range(count)]

    def _list(self, vector: Any) -> tuple[Any, ...]:
        if isinstance(vector, int):  # the package gives 0 for an absent vector
            return ()
        self._spend(vector.nbytes)
        return tuple(vector.tolist())

    def _text(self, text: bytes | None) -> str:
        if not text:
            return ""
        self._spend(len(text))
        if self._data[-len(text) :] == text:  # a whole string has a NUL after it; a cut one comes silently
            raise _overrun(self._data)
        return text.decode(errors="replace")

    def _spend(self, size: int) -> None:
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise _overrun(self._data)


def _activation(node: Any, options_name: str) -> str:
    table = node.BuiltinOptions()
    if table is None or node.BuiltinOptionsType() != getattr(tflite.BuiltinOptions, options_name):
        return "none"
    options = getattr(tflite, options_name)()
    options.Init(table.Bytes, table.Pos)
    return _ACTIVATIONS.get(options.FusedActivationFunction(), "none")
