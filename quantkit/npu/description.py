"""What the driver says of an object, in quantkit's terms."""

from dataclasses import replace

import quantkit_openvx as vx
from quantkit.models import TensorInfo


def describe(spec: vx.Spec, name: str) -> TensorInfo:
    """Characters and truth values are their integers."""
    dtype = spec.element_type if spec.is_float or spec.is_packed else spec.dtype.name
    info = TensorInfo(name, spec.shape, "float8_e4m3fn" if dtype == "float8_e4m3" else dtype, spec.kind)
    match spec.quantization:
        case _ if spec.is_float and spec.element_size > 1:  # wider floats are never scaled
            return info
        case vx.Affine(scale, zero_point):
            return replace(info, quantization="affine", scale=scale, zero_point=zero_point)
        case vx.FixedPoint(position):
            return replace(info, quantization="fixed_point", position=position)
        case vx.PerChannel():
            reason = "it is quantized per channel, and the driver cannot report those scales"
            return replace(info, quantization="affine", missing_parameters=reason)
    return info
