"""A compiled network, imported as an OpenVX kernel, and its parameters."""

from __future__ import annotations

import ctypes
import os
import struct
from ctypes import byref, c_int32, c_size_t, c_uint32, c_void_p
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from quantkit_openvx import _api, formats
from quantkit_openvx._reference import Reference, context_handle
from quantkit_openvx.data import Array, Data, Image, Scalar, Tensor
from quantkit_openvx.errors import DriverError, UsageError
from quantkit_openvx.formats import Spec

if TYPE_CHECKING:
    from quantkit_openvx.context import Context


@dataclass(frozen=True)
class Parameter:
    """One input or output of a network. Inputs come first."""

    index: int
    direction: Literal["input", "output"]
    spec: Spec

    def create(self, context: Context) -> Data:
        """A new object that fits this parameter."""
        shape, element_type = self.spec.shape, self.spec.element_type
        if self.spec.kind == "scalar":
            return Scalar(context, element_type)
        if self.spec.kind == "image":
            names = {pixel: format for format, pixel in formats.IMAGE_FORMATS.items()}
            return Image(context, shape[1], shape[0], names[element_type, shape[2:]])
        if self.spec.kind == "array":
            array = Array(context, shape[0], element_type)
            if self.direction == "output":  # a network fills the items, and does not add any
                array.write(np.zeros(shape, array.dtype))
            return array
        tensor = Tensor.__new__(Tensor)
        tensor._create(context, self.spec, from_network=True)
        return tensor


class Kernel(Reference):
    """A compiled network (.nb), from the path of its file or from its bytes."""

    #: The file's stem, or a fixed name for a network from memory.
    name: str
    parameters: tuple[Parameter, ...]

    def __init__(self, context: Context, source: str | os.PathLike[str] | bytes | bytearray) -> None:
        if isinstance(source, str | os.PathLike):
            network, self.name = Path(source).read_bytes(), Path(source).stem
        elif isinstance(source, bytes | bytearray | memoryview):
            network, self.name = bytes(source), ""
        else:
            raise UsageError(f"expected a network's path or its bytes, not {type(source).__name__}")
        with context_handle(context) as owner:
            _check_network(network, context.target)
            api = context._api
            # Files too go in from memory: the driver misreads names with no folder, and crashes on some.
            kernel = api.vxImportKernelFromURL(owner, b"vx_vivante_pointer", network)
            super().__init__(api, kernel, "Kernel", context)
            self._handle.buffer = network
            ask = partial(_api.query, api.vxQueryKernel, kernel)
            self.name = self.name or ask(_api.KERNEL_NAME, ctypes.c_char * _api.KERNEL_NAME_SIZE).decode()
            self.parameters = tuple(map(self._query_parameter, range(ask(_api.KERNEL_PARAMETERS, c_uint32))))

    @property
    def inputs(self) -> tuple[Parameter, ...]:
        return tuple(parameter for parameter in self.parameters if parameter.direction == "input")

    @property
    def outputs(self) -> tuple[Parameter, ...]:
        return tuple(parameter for parameter in self.parameters if parameter.direction == "output")

    def _query_parameter(self, index: int) -> Parameter:
        parameter = self._api.vxGetKernelParameterByIndex(self._handle.value, index)
        try:
            ask = partial(_api.query, self._api.vxQueryParameter, parameter)
            is_input = ask(_api.PARAMETER_DIRECTION, c_int32) == _api.INPUT
            spec = self._query_spec(ask(_api.PARAMETER_META_FORMAT, c_void_p))
        finally:
            self._api.vxReleaseParameter(byref(c_void_p(parameter)))
        return Parameter(index, "input" if is_input else "output", spec)

    def _query_spec(self, meta_format: int) -> Spec:
        # Every kind of object is described through the tensor attributes.
        ask = partial(_api.query, self._api.vxQueryMetaFormatAttribute, meta_format)
        *_, height, width = (1, 1, *formats.query_shape(ask, c_size_t))
        code = ask(_api.TENSOR_TYPE, c_uint32)
        match ask(_api.REFERENCE_TYPE, c_int32):
            case _api.TYPE_TENSOR:
                return formats.query_tensor_spec(ask, c_size_t)
            case _api.TYPE_IMAGE:
                return formats.image_spec(width, height, code)
            case _api.TYPE_ARRAY:
                return Spec("array", (width,), formats.element_of_code(code))
            case _api.TYPE_SCALAR:
                return Spec("scalar", (), formats.element_of_code(code))
            case other:
                raise DriverError(f"parameters of object type 0x{other:X} are not supported")


def _check_network(network: bytes, emulated_target: int | None) -> None:
    """The driver is not told the length, so it reads past a cut; and it never says why it refuses a file."""
    if not network.startswith(b"VPMN"):
        raise UsageError("this is not a compiled network: it does not start with VPMN")
    try:
        version, target, stated_size = struct.unpack_from("<II4xQ", network, 4)
        complete = len(network) >= (stated_size if version >> 16 > 1 else _end_of_sections(network, version))
    except struct.error:
        complete = False
    if not complete:
        raise UsageError(f"the network is truncated: its header calls for more than {len(network):,} bytes")
    if emulated_target not in (None, target):
        raise UsageError(
            f"the network was compiled for target 0x{target:X}, and this process emulates "
            f"0x{emulated_target:X}; make its first context with Context(target=0x{target:X})"
        )


def _end_of_sections(network: bytes, version: int) -> int:
    """Version 1 states no size. It lists up to 27 (offset, size) pairs, ending at the first section."""
    start = 112 if version < 0x10003 else 368 if version < 0x10008 else 376
    first, end = len(network) + start + 8, 0
    for position in range(start, start + 8 * 27, 8):
        if position + 8 > first:
            break
        offset, size = struct.unpack_from("<II", network, position)
        if size:
            first, end = min(first, offset), max(end, offset + size)
    return end
