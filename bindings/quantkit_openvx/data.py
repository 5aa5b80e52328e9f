"""The four kinds of object that hold data, and their copies to and from NumPy."""

from __future__ import annotations

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import byref, c_int32, c_size_t, c_uint32, c_void_p
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from quantkit_openvx import _api, formats
from quantkit_openvx._reference import Reference, context_handle
from quantkit_openvx.errors import DriverError, UsageError
from quantkit_openvx.formats import Quantization, Spec, whole_number

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

    from quantkit_openvx.context import Context

_MAX_BYTES = 2**32 - 1  # the driver computes sizes in 32 bits


class Data(Reference, ABC):
    """A tensor, image, array or scalar. `spec` is what the driver reports it to be."""

    spec: Spec
    #: Whether a write or a graph has given it values.
    written = False
    #: Whether it is a layer's weights or bias, which the driver packs once and never reads again.
    constant = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.spec.shape

    @property
    def element_type(self) -> str:
        return self.spec.element_type

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.spec.dtype

    @property
    def element_size(self) -> int:
        return self.spec.element_size

    @property
    def nbytes(self) -> int:
        return self.spec.nbytes

    @property
    def quantization(self) -> Quantization:
        return self.spec.quantization

    def read(self) -> np.ndarray:
        """A copy of the elements.

        >>> import quantkit_openvx as vx
        >>> vx.Scalar(vx.Context(), "int32", 7).read().item()
        7
        """
        with self._using() as handle:
            if not self.written:
                raise UsageError(f"this {self.spec.kind} has not been written yet")
            return self._read(handle)

    def write(self, values: ArrayLike) -> None:
        """Replace the elements with `values`, of this shape or flat. Nothing is rounded or wrapped.

        An array must have the object's `dtype`. Python's numbers are taken wherever they fit.

        >>> import quantkit_openvx as vx
        >>> vx.Tensor(vx.Context(), (2,), "uint8").write([1, 256])
        Traceback (most recent call last):
        quantkit_openvx.errors.UsageError: 256 is not a uint8 value
        """
        elements = self._fitted(_as_elements(values, self.spec))
        with self._using() as handle:
            if self.constant:
                raise UsageError("a layer's weights and bias cannot be changed once it is added")
            self._write(handle, elements)
            self.written = True

    def __repr__(self) -> str:
        return f"<{'closed ' * self.closed}{self.spec}>"

    def _fitted(self, elements: np.ndarray) -> np.ndarray:
        if elements.shape not in (self.shape, (self.spec.size,)):
            raise UsageError(f"the values have shape {elements.shape}, and the {self.spec.kind} {self.shape}")
        return elements.reshape(self.shape)

    @abstractmethod
    def _read(self, handle: int) -> np.ndarray: ...

    @abstractmethod
    def _write(self, handle: int, elements: np.ndarray) -> None: ...


def _as_elements(values: ArrayLike, spec: Spec) -> np.ndarray:
    """A dense array of the object's type: given any gap between elements, the driver copies nothing."""
    try:
        array = np.asarray(values, order="C")
    except ValueError as error:
        raise UsageError(f"the values do not make an array: {error}") from None
    if array.dtype.name == spec.dtype.name:
        return array.astype(spec.dtype, copy=False)
    name = formats.OTHER_NAMES.get(array.dtype.name, array.dtype.name)
    if name == spec.element_type and array.itemsize == spec.element_size:
        return array.astype(spec.dtype) if spec.is_packed else array.view(spec.dtype)
    if array.dtype == bool and spec.element_type in ("bool", "bool8"):
        return array.astype(spec.dtype)
    held_as_bits = spec.is_float and spec.dtype.kind != "f"
    if hasattr(values, "dtype") or array.dtype.kind not in "biuf" or held_as_bits:
        raise UsageError(f"the values have type {array.dtype}, and the {spec.kind} takes {spec.dtype}")
    # Python's numbers have no width of their own, so they are taken where they fit.
    with np.errstate(all="ignore"):
        elements = array.astype(spec.dtype)
    if spec.dtype.kind != "f" and (elements != array).any():
        raise UsageError(f"{array[elements != array].flat[0]} is not a {spec.element_type} value")
    return elements


def _packed(elements: np.ndarray, spec: Spec) -> np.ndarray:
    """4-bit elements as the driver keeps them: the first in the low bits, and each row in whole bytes."""
    low, high = spec.limits
    if (is_outside := (elements < low) | (elements > high)).any():
        raise UsageError(f"{elements[is_outside].flat[0]} is not a value of {spec.element_type}")
    halves = elements.view(np.uint8) & 15
    data = halves[..., ::2].copy()
    data[..., : spec.shape[-1] // 2] |= halves[..., 1::2] << 4
    return data


def _unpacked(data: np.ndarray, spec: Spec) -> np.ndarray:
    # Shifting down from the top of a byte extends the sign.
    pairs = np.stack([data << 4, data], axis=-1).view(spec.dtype) >> 4
    return np.ascontiguousarray(pairs.reshape(*spec.shape[:-1], -1)[..., : spec.shape[-1]])


def _checked(spec: Spec) -> Spec:
    spec = replace(spec, shape=tuple(whole_number("a size", size, 1, _MAX_BYTES) for size in spec.shape))
    if spec.nbytes > _MAX_BYTES:
        raise UsageError(f"a {spec} has {spec.nbytes:,} bytes, and the driver's limit is 4 GiB")
    return spec


class Tensor(Data):
    """A tensor of 1 to 6 dimensions.

    Args:
        context: The context that it lives in.
        shape: In NumPy's order.
        dtype: A NumPy type, or a name such as "uint8", "bfloat16" or "int4".
        quantization: An `Affine`, `FixedPoint` or `PerChannel`, or None.

    >>> import quantkit_openvx as vx
    >>> tensor = vx.Tensor(vx.Context(), (2, 2), "int8", vx.Affine(scale=0.5, zero_point=-3))
    >>> tensor.write([[1, 2], [3, 4]])
    >>> tensor.read().tolist(), tensor.nbytes
    ([[1, 2], [3, 4]], 4)
    """

    def __init__(
        self, context: Context, shape: Sequence[int], dtype: DTypeLike, quantization: Quantization = None
    ) -> None:
        if not isinstance(shape, Sequence) or not 1 <= len(shape) <= _api.MAX_RANK:
            raise UsageError(f"a tensor's shape is a sequence of 1 to {_api.MAX_RANK} sizes, not {shape!r}")
        self._create(context, Spec("tensor", tuple(shape), formats.element_name(dtype), quantization))

    def _create(self, context: Context, wanted: Spec, *, from_network: bool = False) -> None:
        wanted = _checked(wanted)
        params = formats.tensor_create_params(wanted, from_network=from_network)
        with context_handle(context) as owner:
            api = context._api
            tensor = api.create_tensor(owner, params)
            super().__init__(api, tensor, "Tensor", context)
            self.spec = formats.query_tensor_spec(partial(_api.query, api.vxQueryTensor, tensor), c_uint32)
        if self.shape != wanted.shape:
            raise DriverError("this driver was built with 40-bit addresses, whose tensors are not supported")
        if isinstance(wanted.quantization, formats.PerChannel):
            self._channel_axis = wanted.quantization.axis % len(self.shape)  # the driver does not report it

    def _make_constant(self) -> None:
        static = c_int32(_api.STATIC)
        with self._using() as tensor:
            self._api.vxSetTensorAttribute(tensor, _api.TENSOR_LIFETIME, byref(static), ctypes.sizeof(static))
            self.constant = True

    def _read(self, handle: int) -> np.ndarray:
        if self.spec.is_packed:
            data = np.empty(self.nbytes, np.uint8).reshape(*self.shape[:-1], -1)
            self._copy(handle, data, _api.READ_ONLY)
            return _unpacked(data, self.spec)
        elements = np.empty(self.shape, self.dtype)
        self._copy(handle, elements, _api.READ_ONLY)
        return elements

    def _write(self, handle: int, elements: np.ndarray) -> None:
        self._copy(handle, _packed(elements, self.spec) if self.spec.is_packed else elements, _api.WRITE_ONLY)

    def _copy(self, handle: int, elements: np.ndarray, usage: int) -> None:
        dims = self.shape[::-1]
        # Not NumPy's strides, which may be anything along an axis of length 1.
        strides = np.cumprod((self.element_size, *elements.shape[:0:-1])).tolist()
        if self.spec.is_packed:
            strides[0] = 0  # half a byte, rounded down: the driver takes no other
        sizes = c_size_t * len(dims)
        view = len(dims), sizes(), sizes(*dims), sizes(*strides)
        self._api.vxCopyTensorPatch(handle, *view, elements.ctypes.data, usage, _api.HOST_MEMORY)


class Image(Data):
    """An image of one plane, of shape (height, width), or (height, width, channels) for RGB2 and RGBA.

    `format` is U008, U016, S016, U032, S032, F032, RGB2 or RGBA.

    >>> import quantkit_openvx as vx
    >>> image = vx.Image(vx.Context(), width=4, height=2, format="RGB2")
    >>> image.shape, image.element_type
    ((2, 4, 3), 'uint8')
    """

    format: str

    def __init__(self, context: Context, width: int, height: int, format: str = "U008") -> None:
        if not isinstance(format, str) or format not in formats.IMAGE_FORMATS:
            raise UsageError(
                f"unknown image format {format!r}; choose from {', '.join(formats.IMAGE_FORMATS)}"
            )
        code = int.from_bytes(format.encode(), "little")
        height, width = _checked(formats.image_spec(width, height, code)).shape[:2]
        with context_handle(context) as owner:
            self._adopt(context._api.vxCreateImage(owner, width, height, code), context)

    def _adopt(self, image: int, owner: Reference) -> None:
        super().__init__(owner._api, image, "Image", owner)
        width, height, code = (
            _api.query(self._api.vxQueryImage, image, attribute, c_uint32)
            for attribute in (_api.IMAGE_WIDTH, _api.IMAGE_HEIGHT, _api.IMAGE_FORMAT)
        )
        self.spec = formats.image_spec(width, height, code)
        self.format = code.to_bytes(4, "little").decode()

    def region(self, left: int, top: int, width: int, height: int) -> Image:
        """An image that shares a rectangle of this one's pixels, which must have been written.

        >>> import quantkit_openvx as vx
        >>> image = vx.Image(vx.Context(), width=3, height=2)
        >>> image.write([[1, 2, 3], [4, 5, 6]])
        >>> image.region(left=1, top=1, width=2, height=1).read().tolist()
        [[5, 6]]
        """
        rows, columns = self.shape[:2]
        left, top = whole_number("left", left, 0, columns - 1), whole_number("top", top, 0, rows - 1)
        right = left + whole_number("the width", width, 1, columns - left)
        bottom = top + whole_number("the height", height, 1, rows - top)
        with self._using() as image:
            if not self.written:
                raise UsageError("this image has not been written yet")
            region = Image.__new__(Image)
            region._adopt(
                self._api.vxCreateImageFromROI(image, _api.Rectangle(left, top, right, bottom)), self
            )
        region.written = True
        return region

    def _read(self, handle: int) -> np.ndarray:
        with self._mapped(handle, _api.READ_ONLY) as pixels:
            return pixels.copy()

    def _write(self, handle: int, elements: np.ndarray) -> None:
        with self._mapped(handle, _api.WRITE_ONLY) as pixels:
            pixels[...] = elements

    @contextmanager
    def _mapped(self, handle: int, usage: int) -> Iterator[np.ndarray]:
        """The driver's own pixels, with its strides: rows may be padded."""
        height, width = self.shape[:2]
        map_id, layout, start = c_size_t(), _api.ImageAddressing(), c_void_p()
        results = byref(map_id), byref(layout), byref(start)
        whole = _api.Rectangle(0, 0, width, height)
        self._api.vxMapImagePatch(handle, whole, 0, *results, usage, _api.HOST_MEMORY, 0)
        try:
            strides = (layout.stride_y, layout.stride_x, self.element_size)[: len(self.shape)]
            span = self.element_size + sum(
                (n - 1) * step for n, step in zip(self.shape, strides, strict=True)
            )
            memory = ctypes.cast(start, ctypes.POINTER(ctypes.c_uint8 * span)).contents
            yield np.ndarray(self.shape, self.dtype, memoryview(memory), strides=strides)
        finally:
            self._api.vxUnmapImagePatch(handle, map_id)


class Array(Data):
    """A list of up to `capacity` numbers. It starts empty, and `write` sets its length.

    >>> import quantkit_openvx as vx
    >>> array = vx.Array(vx.Context(), capacity=5, dtype="int16")
    >>> array.write([7, 8])
    >>> array.length, array.read().tolist()
    (2, [7, 8])
    """

    def __init__(self, context: Context, capacity: int, dtype: DTypeLike) -> None:
        wanted = _checked(Spec("array", (capacity,), formats.element_name(dtype)))
        with context_handle(context) as owner:
            api = context._api
            array = api.vxCreateArray(owner, formats.element_code(wanted.element_type), wanted.size)
            super().__init__(api, array, "Array", context)
            ask = partial(_api.query, api.vxQueryArray, array)
            element_type = formats.element_of_code(ask(_api.ARRAY_ITEM_TYPE, c_int32))
            self.spec = Spec("array", (ask(_api.ARRAY_CAPACITY, c_size_t),), element_type)

    @property
    def length(self) -> int:
        """The number of items that it holds now."""
        with self._using() as array:
            return _api.query(self._api.vxQueryArray, array, _api.ARRAY_LENGTH, c_size_t)

    def read(self) -> np.ndarray:
        """A copy of the items that it holds now."""
        with self._using() as array:
            return self._read(array)

    def _fitted(self, elements: np.ndarray) -> np.ndarray:
        if elements.ndim != 1 or elements.size > self.spec.size:
            raise UsageError(
                f"the values have shape {elements.shape}; the array holds {self.spec.size} items"
            )
        return elements

    def _read(self, handle: int) -> np.ndarray:
        items = np.empty(self.length, self.dtype)
        if items.size:
            into = items.itemsize, items.ctypes.data
            self._api.vxCopyArrayRange(handle, 0, items.size, *into, _api.READ_ONLY, _api.HOST_MEMORY)
        return items

    def _write(self, handle: int, elements: np.ndarray) -> None:
        self._api.vxTruncateArray(handle, 0)
        if elements.size:
            self._api.vxAddArrayItems(handle, elements.size, elements.ctypes.data, elements.itemsize)


class Scalar(Data):
    """One number of type `dtype`, with shape (). It must be written before use, unless `value` is given.

    >>> import quantkit_openvx as vx
    >>> vx.Scalar(vx.Context(), "float32", 0.5).read().item()
    0.5
    """

    def __init__(self, context: Context, dtype: DTypeLike, value: ArrayLike | None = None) -> None:
        code = formats.element_code(formats.element_name(dtype))
        with context_handle(context) as owner:
            api = context._api
            scalar = api.vxCreateScalar(owner, code, byref(ctypes.c_uint64()))  # a zero as wide as any type
            super().__init__(api, scalar, "Scalar", context)
            code = _api.query(api.vxQueryScalar, scalar, _api.SCALAR_TYPE, c_int32)
            self.spec = Spec("scalar", (), formats.element_of_code(code))
        if value is not None:
            self.write(value)

    def _read(self, handle: int) -> np.ndarray:
        value = np.empty((), self.dtype)
        self._api.vxCopyScalar(handle, value.ctypes.data, _api.READ_ONLY, _api.HOST_MEMORY)
        return value

    def _write(self, handle: int, elements: np.ndarray) -> None:
        self._api.vxCopyScalar(handle, elements.ctypes.data, _api.WRITE_ONLY, _api.HOST_MEMORY)
