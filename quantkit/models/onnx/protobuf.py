"""The file's own records, as plain Python."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from quantkit.arrays import MAX_RANK
from quantkit.errors import FileFormatError, import_extra

if TYPE_CHECKING:
    from pathlib import Path

    from quantkit.models.source import Contents

onnx = import_extra("onnx", extra="onnx", purpose="reading an ONNX model")


def parse(contents: Contents) -> Any:
    """The file's ModelProto."""
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

    try:
        model = onnx.load_model_from_string(contents[:])
    except DecodeError:
        raise FileFormatError("the file is truncated, damaged or not ONNX; copy or export it again") from None
    # Protobuf accepts a file cut between two fields. The operator sets come after the graph.
    if not (model.graph.output and model.opset_import):
        raise FileFormatError(
            "the file is truncated, damaged or not ONNX: it lists no output or no operator set"
        )
    return model


def stored_values(what: str, tensor: Any, folder: Path | None) -> np.ndarray:
    """The elements of a TensorProto. They may lie in a file of their own, in `folder`."""
    if numeric_type(tensor.data_type) is None:
        raise FileFormatError(f"the file is damaged: {what} does not hold real numbers")
    if folder is None and tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise FileFormatError(f"{what} lies in a file beside the model, so give the model by its path")
    try:
        return onnx.numpy_helper.to_array(tensor, str(folder))
    except (ValueError, TypeError, IndexError, OSError, onnx.checker.ValidationError) as error:
        raise FileFormatError(f"{what} cannot be read: {error}") from None


def declared_shape(value: Any) -> tuple[int, ...] | None:
    """The shape in a ValueInfoProto, with -1 for a size that is chosen at run time."""
    declared = value.type.tensor_type
    sizes = [each.dim_value if each.HasField("dim_value") else -1 for each in declared.shape.dim]
    return checked_shape(sizes) if declared.HasField("shape") else None


def checked_shape(sizes: Iterable[int]) -> tuple[int, ...]:
    shape = tuple(sizes)
    if len(shape) > MAX_RANK:
        raise FileFormatError(f"the file is damaged: a tensor has more than {MAX_RANK} dimensions")
    return shape


def numeric_type(code: int) -> np.dtype[Any] | None:
    if code not in onnx.helper.get_all_tensor_dtypes():
        return None
    dtype = onnx.helper.tensor_dtype_to_np_dtype(code)
    return None if dtype.kind in "Oc" else dtype


def type_name(code: int) -> str:
    if code not in onnx.helper.get_all_tensor_dtypes():
        return "unknown"
    return "string" if code == onnx.TensorProto.STRING else onnx.helper.tensor_dtype_to_np_dtype(code).name


def names(stored: Iterable[str | bytes]) -> list[str]:
    return [text(name) for name in stored]


def text(name: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="replace")
