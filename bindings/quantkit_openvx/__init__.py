"""OpenVX through ctypes, with the extensions of Vivante's NPU driver.

Importing loads nothing: the first `Context` loads the driver. Shapes are in NumPy order throughout.
"""

from quantkit_openvx.context import Context
from quantkit_openvx.data import Array, Data, Image, Scalar, Tensor
from quantkit_openvx.driver import Driver, find_driver
from quantkit_openvx.errors import DriverError, OpenVXError, StatusError, UsageError
from quantkit_openvx.formats import Affine, FixedPoint, PerChannel, Quantization, Spec
from quantkit_openvx.graph import Graph, Node
from quantkit_openvx.kernel import Kernel, Parameter

__all__ = [
    "Affine",
    "Array",
    "Context",
    "Data",
    "Driver",
    "DriverError",
    "FixedPoint",
    "Graph",
    "Image",
    "Kernel",
    "Node",
    "OpenVXError",
    "Parameter",
    "PerChannel",
    "Quantization",
    "Scalar",
    "Spec",
    "StatusError",
    "Tensor",
    "UsageError",
    "find_driver",
]
