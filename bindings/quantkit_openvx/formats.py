"""Element types, image formats and quantization: what a data object holds."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from quantkit_openvx import _api
from quantkit_openvx.errors import DriverError, UsageError


class _Element(NamedTuple):
    code: int
    #: The NumPy type that holds it. Floats that NumPy lacks are held as their bits.
    storage: str
    is_float: bool = False
    #: Whether the driver keeps two in a byte.
    is_packed: bool = False


_ELEMENTS = {
    "char": _Element(0x1, "int8"),
    "int8": _Element(0x2, "int8"),
    "uint8": _Element(0x3, "uint8"),
    "int16": _Element(0x4, "int16"),
    "uint16": _Element(0x5, "uint16"),
    "int32": _Element(0x6, "int32"),
    "uint32": _Element(0x7, "uint32"),
    "int64": _Element(0x8, "int64"),
    "uint64": _Element(0x9, "uint64"),
    "float32": _Element(0xA, "float32", is_float=True),
    "float64": _Element(0xB, "float64", is_float=True),
    "float16": _Element(0xF, "float16", is_float=True),
    "bool": _Element(0x10, "int32"),
    "bool8": _Element(0x11, "uint8"),
    "bfloat16": _Element(0x81A, "uint16", is_float=True),
    "float8_e4m3": _Element(0x81E, "uint8", is_float=True),
    "float8_e5m2": _Element(0x81F, "uint8", is_float=True),
    "int4": _Element(0x81C, "int8", is_packed=True),
    "uint4": _Element(0x81D, "uint8", is_packed=True),
}
#: ml_dtypes' names for the driver's types, where they differ.
OTHER_NAMES = {"float8_e4m3fn": "float8_e4m3"}

#: The element type and the channel axis, if any, of each image format.
IMAGE_FORMATS: dict[str, tuple[str, tuple[int, ...]]] = {
    "U008": ("uint8", ()),
    "U016": ("uint16", ()),
    "S016": ("int16", ()),
    "U032": ("uint32", ()),
    "S032": ("int32", ()),
    "F032": ("float32", ()),
    "RGB2": ("uint8", (3,)),
    "RGBA": ("uint8", (4,)),
}


@dataclass(frozen=True)
class Affine:
    """`real = (code - zero_point) * scale`. The driver keeps the scale as a float32."""

    scale: float
    zero_point: int = 0


@dataclass(frozen=True)
class FixedPoint:
    """`real = code * 2**-position`."""

    position: int


@dataclass(frozen=True)
class PerChannel:
    """A scale and a zero point for each index of a NumPy axis. The driver reports them as empty."""

    scales: tuple[float, ...] = ()
    zero_points: tuple[int, ...] = ()
    axis: int = -1


Quantization: TypeAlias = Affine | FixedPoint | PerChannel | None
Kind: TypeAlias = Literal["tensor", "image", "array", "scalar"]


@dataclass(frozen=True)
class Spec:
    """What a data object holds, or what a network wants one to hold. An array's shape is its capacity."""

    kind: Kind
    shape: tuple[int, ...]
    element_type: str
    quantization: Quantization = None

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy type that reads and writes use: uint16 for bfloat16 and int8 for int4, for example."""
        return np.dtype(_ELEMENTS[self.element_type].storage)

    @property
    def is_float(self) -> bool:
        """Whether the elements are floats, even if `dtype` holds only their bits."""
        return _ELEMENTS[self.element_type].is_float

    @property
    def is_packed(self) -> bool:
        """Whether the driver keeps two elements in a byte. Reads and writes have one in each."""
        return _ELEMENTS[self.element_type].is_packed

    @property
    def limits(self) -> tuple[int, int]:
        """The lowest and highest element of an integer type."""
        limits, spare_bits = np.iinfo(self.dtype), 4 * self.is_packed
        return limits.min >> spare_bits, limits.max >> spare_bits

    @property
    def element_size(self) -> int:
        return self.dtype.itemsize

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The size in the driver, where each row of packed elements starts a new byte."""
        if self.is_packed and self.shape:
            return math.prod(self.shape[:-1]) * -(-self.shape[-1] // 2)
        return self.size * self.element_size

    def __str__(self) -> str:
        quantization = f", {self.quantization}" if self.quantization else ""
        return f"{self.element_type} {self.kind} of shape {self.shape}{quantization}"


def whole_number(what: str, value: object, low: int, high: int) -> int:
    """`value` as an int. ctypes would wrap one that is out of range without a word."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not low <= value <= high:
        raise UsageError(f"{what} must be an integer from {low} to {high}, not {value!r}")
    return int(value)


def element_name(element_type: object) -> str:
    """The name of an element type that is given by name or as a NumPy type."""
    is_numpy = isinstance(element_type, np.dtype | type)
    name = np.dtype(element_type).name if is_numpy else element_type  # type: ignore[call-overload]
    if not isinstance(name, str) or (name := OTHER_NAMES.get(name, name)) not in _ELEMENTS:
        raise UsageError(f"unknown element type {name!r}; choose from {', '.join(_ELEMENTS)}")
    return name


def element_code(name: str) -> int:
    return _ELEMENTS[name].code


def element_of_code(code: int) -> str:
    for name, element in _ELEMENTS.items():
        if element.code == code:
            return name
    raise DriverError(f"elements of type {code:#x} are not supported")


def image_spec(width: int, height: int, code: int) -> Spec:
    """The spec of an image whose format is the four-character `code`."""
    format = code.to_bytes(4, "little").decode("latin-1")
    if format not in IMAGE_FORMATS:
        raise DriverError(f"images of format {format!r} are not supported")
    element_type, channels = IMAGE_FORMATS[format]
    return Spec("image", (height, width, *channels), element_type)


def query_shape(ask: Callable[[int, Any], Any], size_type: Any) -> tuple[int, ...]:
    """The NumPy shape. Tensors report sizes as uint32 and meta formats as size_t; a mix-up goes unnoticed."""
    rank = ask(_api.TENSOR_RANK, size_type)
    return tuple(reversed(ask(_api.TENSOR_DIMS, size_type * _api.MAX_RANK)[:rank]))


def query_tensor_spec(ask: Callable[[int, Any], Any], size_type: Any) -> Spec:
    """The spec of a tensor or meta format, whose attributes `ask` gives."""
    quantization: Quantization
    # The fields of any other format can be queried too, and hold junk.
    match ask(_api.TENSOR_QUANT_FORMAT, ctypes.c_int32):
        case _api.QUANT_NONE:
            quantization = None
        case _api.QUANT_FIXED_POINT:
            quantization = FixedPoint(ask(_api.TENSOR_POSITION, ctypes.c_int8))
        case _api.QUANT_AFFINE:
            scale = ask(_api.TENSOR_SCALE, ctypes.c_float)
            quantization = Affine(scale, ask(_api.TENSOR_ZERO_POINT, ctypes.c_int32))
        case _api.QUANT_PER_CHANNEL:
            quantization = PerChannel()
        case other:
            raise DriverError(f"quantization format {other} is not supported")
    element_type = element_of_code(ask(_api.TENSOR_TYPE, ctypes.c_int32))
    return Spec("tensor", query_shape(ask, size_type), element_type, quantization)


def tensor_create_params(spec: Spec, *, from_network: bool) -> _api.TensorCreateParams:
    """The arguments of vxCreateTensor2, which accepts any quantization parameters, usable or not.

    A network's own are passed on as they are: its tensors must match them, and codes need none.
    """
    rank = len(spec.shape)
    # Twice the room, in case the driver was built to read these as size_t.
    dims = (ctypes.c_uint32 * (2 * _api.MAX_RANK))(*reversed(spec.shape))
    params = _api.TensorCreateParams(rank, dims, element_code(spec.element_type))
    match spec.quantization:
        case None:
            params.quant_format = _api.QUANT_NONE
        case FixedPoint(position):
            params.quant_format = _api.QUANT_FIXED_POINT
            params.quant.position = whole_number("the fixed-point position", position, -128, 127)
        case Affine(scale, zero_point):
            if not from_network:
                scale, zero_point = _scale(scale), _zero_point(zero_point, spec)
            params.quant_format = _api.QUANT_AFFINE
            params.quant.affine = scale, zero_point
        case PerChannel(scales, zero_points, axis):
            axis = whole_number("the axis", axis, -rank, rank - 1) % rank
            count = spec.shape[axis]
            if from_network:  # the real scales are compiled in, and the driver only compares the format
                scales = (1.0,) * count
            if len(scales) != count or len(zero_points) not in (0, count):
                raise UsageError(
                    f"axis {axis} has {count} channels, "
                    f"but there are {len(scales)} scales and {len(zero_points)} zero points"
                )
            c_scales = (ctypes.c_float * count)(*map(_scale, scales))
            c_zero_points = (ctypes.c_int32 * count)(*(_zero_point(code, spec) for code in zero_points))
            params.quant_format = _api.QUANT_PER_CHANNEL
            params.quant.per_channel = rank - 1 - axis, count, c_scales, count, c_zero_points
        case other:
            raise UsageError(
                f"the quantization must be Affine, FixedPoint, PerChannel or None, not {other!r}"
            )
    return params


def _scale(scale: object) -> float:
    is_real = isinstance(scale, int | float | np.integer | np.floating)
    if not is_real or not 0 < (stored := ctypes.c_float(scale).value) < math.inf:  # type: ignore[arg-type]
        raise UsageError(f"the scale must be positive and finite in float32, not {scale!r}")
    return stored


def _zero_point(zero_point: object, spec: Spec) -> int:
    low, high = spec.limits if spec.dtype.kind in "iu" else (-(2**31), 2**31 - 1)
    low, high = max(low, -(2**31)), min(high, 2**31 - 1)
    return whole_number(f"the zero point of a {spec.element_type} tensor", zero_point, low, high)
