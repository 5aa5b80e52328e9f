"""The weights of ONNX Runtime's MatMulNBits, which it stores as bytes, described as the codes in them.

They are N rows of K unsigned codes. Each row is padded to whole blocks, and its zero points to whole bytes.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from quantkit.element_types import element_type
from quantkit.encodings import scale_shape
from quantkit.errors import FileFormatError
from quantkit.models.model import Blocks, TensorInfo, shaped_for_blocks, with_blocks

if TYPE_CHECKING:
    from quantkit.models.onnx.nodes import Op

_GROUP_INDEX = 4  # the input that may assign columns to blocks in any order


def described(weights: TensorInfo, op: Op, stored: Blocks) -> TensorInfo:
    """`weights` as codes in blocks, or as they are if the node has them in some other form."""
    shape, bits = (op.integer("N", 0), op.integer("K", 0)), op.integer("bits", 4)
    is_reordered = op.input(_GROUP_INDEX) or op.integer("weight_prepacked", 0)
    if is_reordered or bits not in (2, 4, 8) or min(shape) < 1 or weights.dtype != "uint8":
        return weights
    dtype, blocks_shape = f"uint{bits}", scale_shape(shape, 1, stored.size)

    def read() -> tuple[Any, Any]:
        scales, zero_points = stored.read()
        if stored.zero_points is None:
            zero_points = 1 << bits - 1
        elif zero_points.dtype == np.uint8:
            zero_points = _rows(stored.zero_points, zero_points, dtype, blocks_shape, blocks_shape[1])
        else:
            zero_points = shaped_for_blocks("zero points", zero_points, blocks_shape)
        return shaped_for_blocks("scales", scales, blocks_shape), zero_points

    return with_blocks(replace(weights, shape=shape, dtype=dtype), replace(stored, read=read), 1)


def codes(data: np.ndarray, weights: TensorInfo) -> np.ndarray:
    """The codes in the bytes of `weights`, which `described` gave."""
    assert weights.shape is not None and weights.blocks is not None
    padded = weights.shape[1] + -weights.shape[1] % weights.blocks.size
    return _rows(weights.name, data, weights.dtype, weights.shape, padded)


def _rows(name: str, data: np.ndarray, dtype: str, shape: tuple[int, ...], padded: int) -> np.ndarray:
    from quantkit.convert.packing import unpack

    kind, (rows, columns) = element_type(dtype), shape
    if data.size != (needed := rows * kind.packed_size(padded)):
        raise FileFormatError(f"{name!r} has {data.size:,} bytes, and its MatMulNBits needs {needed:,}")
    return (data if kind.bits == 8 else unpack(data.reshape(-1), dtype)).reshape(rows, -1)[:, :columns]
