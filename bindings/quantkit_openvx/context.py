"""The context, which every other object is made in."""

import ctypes

from quantkit_openvx import _api
from quantkit_openvx._reference import Reference, exclusive
from quantkit_openvx.driver import Driver, load
from quantkit_openvx.formats import whole_number


class Context(Reference):
    """A connection to the driver. Closing it closes everything in it.

    `target` is the id of the NPU to emulate, and is ignored on hardware. The first context of a process
    settles it; the default is the one that VSIMULATOR_CONFIG names, or else 0xBA.

    >>> import quantkit_openvx as vx
    >>> with vx.Context() as context:
    ...     tensor = vx.Tensor(context, (2, 3), "float32")
    >>> tensor.closed
    True
    """

    driver: Driver
    #: The id of the emulated NPU, or None on hardware.
    target: int | None

    def __init__(self, *, target: int | None = None) -> None:
        if target is not None:
            target = whole_number("the target", target, 0, 2**32 - 1)
        with exclusive():
            self.driver, api, self.target = load(target)
            super().__init__(api, api.vxCreateContext(), "Context", None)

    @property
    def implementation(self) -> str:
        """The driver's name and the OpenVX version that it implements, such as "Vivante 1.3"."""
        with self._using() as context:
            name_type = ctypes.c_char * _api.IMPLEMENTATION_NAME_SIZE
            name = _api.query(self._api.vxQueryContext, context, _api.CONTEXT_IMPLEMENTATION, name_type)
            version = _api.query(self._api.vxQueryContext, context, _api.CONTEXT_VERSION, ctypes.c_uint16)
        return f"{name.decode(errors='replace')} {version >> 8}.{version & 0xFF}"
