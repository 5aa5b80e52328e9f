"""Shapes, types, quantization parameters and graphs from model files, with no runtime or driver."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from quantkit.errors import FileFormatError
from quantkit.models.model import Model, Operator, TensorInfo
from quantkit.models.problems import Problem, find_problems, operator_plan
from quantkit.models.source import Contents, ModelFile, ModelSource, naming, open_model

if TYPE_CHECKING:
    from quantkit.graph import Graph

__all__ = [
    "Contents",
    "Model",
    "ModelFile",
    "ModelSource",
    "Operator",
    "Problem",
    "TensorInfo",
    "find_problems",
    "open_model",
    "operator_plan",
    "read_graph",
    "read_model",
]


def read_model(path: ModelSource, *, format: str | None = None) -> Model:
    """Read the tensors and quantization parameters of a model, from its `path` or its bytes.

    The format is told from the first bytes, or else from the suffix. With `format`, the file is read as
    that whatever its name, and any other kind of file is refused.
    """
    file = open_model(path, format=format)
    with naming(file.path):
        model: Model = file.reader.read(file.contents, file.folder)
    return model if model.name or file.path is None else replace(model, name=file.path.stem)


def read_graph(source: ModelSource) -> Graph:
    """What a TFLite or ONNX model computes. `source` is its path, its bytes or what `open_model` gave.

    Constants stay in the mapped file until their `values` are asked for.
    """
    file = open_model(source)
    with naming(file.path):
        if not hasattr(file.reader, "read_graph"):
            raise FileFormatError(
                f"it is {file.description}, which lists no operators; give a .tflite or .onnx"
            )
        graph: Graph = file.reader.read_graph(file.contents, file.folder)
    return graph
