"""Shapes, types, quantization parameters and graphs from model files, with no runtime or driver."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from quantkit.errors import FileFormatError, InvalidValueError
from quantkit.models.model import Model, Operator, Signature, TensorInfo
from quantkit.models.problems import Problem, find_problems, operator_plan
from quantkit.models.source import Contents, ModelFile, ModelSource, naming, open_model

if TYPE_CHECKING:
    import numpy as np

    from quantkit.graph import Graph

__all__ = [
    "Contents",
    "Model",
    "ModelFile",
    "ModelSource",
    "Operator",
    "Problem",
    "Signature",
    "TensorInfo",
    "find_problems",
    "open_model",
    "operator_plan",
    "read_constant",
    "read_graph",
    "read_model",
]


def read_model(path: ModelSource, *, format: str | None = None) -> Model:
    """Read the tensors and quantization parameters of a model, from its `path` or its bytes.

    The format is told from the first bytes, or else from the suffix. With `format`, the file is read as
    that whatever its name, and any other kind of file is refused. A C array of a model's bytes is read as
    that model.

    >>> from pathlib import Path
    >>> _ = Path("net.encodings").write_text(
    ...     '{"activation_encodings": {"logits": [{"bitwidth": 8, "scale": 0.5, "offset": -200}]}}'
    ... )
    >>> qk.read_model("net.encodings").find("logits").encoding == qk.Affine("uint8", 0.5, 200)
    True
    """
    file = open_model(path, format=format)
    with naming(file.path):
        model: Model = file.reader.read(file.contents, file.folder)
    return model if model.name or file.path is None else replace(model, name=file.path.stem)


def read_graph(source: ModelSource) -> Graph:
    """What a TFLite or ONNX model computes. `source` is its path, its bytes or what `open_model` gave.

    Constants stay in the mapped file until their `values` are asked for.

    >>> first = read_graph("model.tflite").nodes[0]
    >>> first.operator, first.attributes["padding"], first.inputs[1].values.shape
    ('CONV_2D', 'same', (8, 3, 3, 3))
    """
    file = open_model(source)
    with naming(file.path):
        if not hasattr(file.reader, "read_graph"):
            raise FileFormatError(
                f"it is {file.description}, which lists no operators; give a .tflite or .onnx"
            )
        graph: Graph = file.reader.read_graph(file.contents, file.folder)
    return graph


def read_constant(source: ModelSource, name: str) -> tuple[np.ndarray, TensorInfo]:
    """The stored values of a model's weights or other constant, and their description.

    `source` is as for `read_graph`, and `name` as for `Model.find`. Codes stay codes, and 4-bit ones come
    one to a byte. The array may be a read-only view of the file.

    >>> codes, tensor = read_constant("model.tflite", "weights_0")
    >>> qk.dequantize(codes, tensor.encoding).shape
    (8, 3, 3, 3)
    """
    file = open_model(source)
    model, where = read_model(file), f"{file.path}: " if file.path else ""
    if not hasattr(file.reader, "read_constant"):
        raise InvalidValueError(f"{where}no weights can be read from {file.description}")
    try:
        tensor = model.find(name)
    except InvalidValueError as error:
        raise InvalidValueError(where, error) from None
    if not tensor.constant:
        raise InvalidValueError(f"{where}tensor {tensor.name!r} is computed at run time, so it has no values")
    position = next(index for index, each in enumerate(model.tensors) if each is tensor)
    with naming(file.path):
        return file.reader.read_constant(file.contents, file.folder, tensor, position), tensor
