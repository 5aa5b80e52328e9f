"""`pack` and `unpack`: codes of 2, 4 and 6 bits as files and devices hold them."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from quantkit.arrays import as_codes, as_numbers
from quantkit.element_types import SMALL_TYPES, element_type
from quantkit.encodings import as_integer
from quantkit.errors import Hint, InvalidTypeError, InvalidValueError
from quantkit.jit.cache import load_kernel
from quantkit.jit.steps import aligned_empty

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike, DTypeLike

_UNIT = 128  # the codes that a kernel takes at a time


def pack(codes: ArrayLike, dtype: DTypeLike | None = None) -> np.ndarray:
    """The codes end to end, as ONNX and LiteRT store them: a flat uint8 array.

    Codes are taken in C order, and the first goes in the lowest bits of the first byte. Rows are not padded.
    Spare bits of the last byte are 0.

    codes: an array of a type of 8 bits or fewer from ml_dtypes, as `quantize` gives.
    dtype: the type, if `codes` is a list or an array of another type. Every value must fit it.

    >>> qk.pack([1, -2, 7], "int4").tobytes().hex()
    'e107'
    """
    array = as_numbers(codes, small_types=True)
    if dtype is None and array.dtype.name not in SMALL_TYPES:
        raise InvalidTypeError(
            f"the codes have type {array.dtype}; say what to pack them as, with ", Hint("dtype")
        )
    kind = element_type(array.dtype if dtype is None else dtype, SMALL_TYPES)
    spread = as_codes(array, kind.dtype).reshape(-1).view(np.uint8)
    if kind.bits == 8:
        return spread.copy()
    return _regrouped("pack", kind.bits, spread)[: kind.packed_size(spread.size)]


def unpack(data: Any, dtype: DTypeLike, shape: int | Sequence[int] | None = None) -> np.ndarray:
    """The codes that `pack` stored, as an ml_dtypes array with one in each byte.

    data: bytes, or an array of uint8 or int8.
    dtype: the codes' type, such as "int4".
    shape: the result's shape, which must account for every byte. Without it the result is flat and has as
        many codes as fit, so a count that does not fill the last byte needs it.

    >>> qk.unpack(bytes.fromhex("e107"), "int4", 3).tolist()
    [1, -2, 7]
    """
    kind, packed = element_type(dtype, SMALL_TYPES), _as_bytes(data)
    most = packed.size * 8 // kind.bits
    sizes = (most,) if shape is None else _checked_shape(shape)
    if kind.packed_size(prod(sizes)) != packed.size:
        raise InvalidValueError(
            f"{prod(sizes):,} values of {kind.name} take {kind.packed_size(prod(sizes)):,} bytes, but there "
            f"are {packed.size:,}, which hold up to {most:,}; give the tensor's own ",
            Hint("shape"),
        )
    spread = packed.copy() if kind.bits == 8 else _regrouped("unpack", kind.bits, packed)
    return spread[: prod(sizes)].view(kind.dtype).reshape(sizes)


def _as_bytes(data: Any) -> np.ndarray:
    if isinstance(data, bytes | bytearray | memoryview):
        data = np.frombuffer(data, np.uint8) if memoryview(data).c_contiguous else np.asarray(data)
    array = as_numbers(data, small_types=True)
    if array.dtype not in (np.uint8, np.int8):
        raise InvalidTypeError(f"packed codes are bytes, or an array of uint8, not of {array.dtype}")
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _checked_shape(shape: Any) -> tuple[int, ...]:
    sizes = tuple(
        as_integer("each size in the shape", size) for size in (shape if np.iterable(shape) else [shape])
    )
    if any(size < 0 for size in sizes):
        raise InvalidValueError(f"the shape cannot have a negative size: {sizes}")
    return sizes


def _regrouped(direction: str, bits: int, source: np.ndarray) -> np.ndarray:
    """Packs or unpacks bytes. Zeros fill up the kernel's last unit of work, so the result may be too long."""
    taken, given = (_UNIT, _UNIT * bits // 8) if direction == "pack" else (_UNIT * bits // 8, _UNIT)
    units, rest = divmod(source.size, taken)
    kernel, out = load_kernel(f"packing.{direction}", bits, _UNIT), aligned_empty((units + 1) * given)
    kernel(0, units, source, out)
    if rest:
        kernel(0, 1, source[-rest:].tobytes().ljust(taken, b"\0"), out[-given:])
    return out
