"""A compiled network, imported as an OpenVX kernel, and its parameters."""

from __future__ import annotations

import ctypes
import os
import tempfile
from contextlib import ExitStack, suppress
from ctypes import byref, c_int32, c_size_t, c_uint32, c_void_p
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Literal

import numpy as np

from quantkit_openvx import _api, _network_file, formats
from quantkit_openvx._reference import Reference, context_handle
from quantkit_openvx.data import Array, Data, Image, Scalar, Tensor
from quantkit_openvx.errors import DriverError, StatusError, UsageError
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
        """A new object that fits this parameter.

        >>> import quantkit_openvx as vx
        >>> parameter = vx.Parameter(0, "input", vx.Spec("tensor", (2, 3), "float16"))
        >>> parameter.create(vx.Context())
        <float16 tensor of shape (2, 3)>
        """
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
    """A compiled network (.nb), from the path of its file or from its bytes.

    >>> import quantkit_openvx as vx
    >>> graph = vx.Graph(context := vx.Context())
    >>> a, b, total = (vx.Tensor(context, (2,), "uint8", vx.Affine(1.0)) for _ in range(3))
    >>> node = graph.add(a, b, total)
    >>> kernel = vx.Kernel(context, graph.generate([a, b], [total]))
    >>> [(parameter.direction, parameter.spec.shape) for parameter in kernel.parameters]
    [('input', (2,)), ('input', (2,)), ('output', (2,))]
    """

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
            _network_file.check(network, context.target)
            api = context._api
            kernel, copy = _import(api, owner, network)
            super().__init__(api, kernel, "Kernel", context)
            self._handle.buffer = network
            self._handle.file = copy
            ask = partial(_api.query, api.vxQueryKernel, kernel)
            self.name = self.name or ask(_api.KERNEL_NAME, ctypes.c_char * _api.KERNEL_NAME_SIZE).decode()
            self.parameters = self._parameters(ask(_api.KERNEL_PARAMETERS, c_uint32), network)

    @property
    def inputs(self) -> tuple[Parameter, ...]:
        return tuple(parameter for parameter in self.parameters if parameter.direction == "input")

    @property
    def outputs(self) -> tuple[Parameter, ...]:
        return tuple(parameter for parameter in self.parameters if parameter.direction == "output")

    def _parameters(self, count: int, network: bytes) -> tuple[Parameter, ...]:
        if self._api.has("vxQueryMetaFormatAttribute"):
            return tuple(map(self._query_parameter, range(count)))
        listed = _network_file.parameters(network)
        if len(listed) != count:
            raise DriverError(f"the driver finds {count} parameters where the file lists {len(listed)}")
        return tuple(Parameter(index, *entry) for index, entry in enumerate(listed))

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


def _import(api: _api.Api, context: int, network: bytes) -> tuple[int, IO[bytes] | None]:
    """The kernel, and the temporary file that must outlive it if the driver could take nothing else."""
    with suppress(StatusError):
        return api.vxImportKernelFromURL(context, b"vx_vivante_pointer", network), None
    # Older drivers import only files. They get a copy, as they misread some names and crash on others.
    with ExitStack() as unless_imported:
        copy = unless_imported.enter_context(tempfile.NamedTemporaryFile(prefix="network", suffix=".nb"))
        copy.write(network)
        copy.flush()
        kernel = api.vxImportKernelFromURL(context, b"vx_vivante_file", os.fsencode(copy.name))
        unless_imported.pop_all()
    return kernel, copy
