"""Codes of one integer encoding as codes of another, in a runtime's integer arithmetic."""

from functools import lru_cache

import numpy as np

from quantkit.encodings import Encoding
from quantkit.errors import InvalidValueError
from quantkit.kernels.elementwise.broadcast import Loop
from quantkit.kernels.elementwise.rows import Shape
from quantkit.ops.multipliers import MAX_SHIFT, quantize_multiplier
from quantkit.ops.xnnpack import check_types, checked_ratio


@lru_cache(maxsize=256)
def requantizer(source: Encoding, target: Encoding, runtime: str, rounding: str, shape: Shape) -> Loop:
    source_scales, source_zero_points = source.as_affine().parameters(shape)
    target_scales, target_zero_points = target.as_affine().parameters(shape)
    if runtime == "xnnpack":
        check_types("requantize", source.dtype, target.dtype)
        ratios = checked_ratio(
            "source scale / target scale", source_scales, target_scales, -8, 7, closed=True
        )
        # Its (v * K + 128) >> 8 is single rounding with the multiplier K and a shift of 23.
        multipliers, shifts, rounding = np.rint(256 * ratios), np.array(23), "single"
    else:
        ratios = source_scales.astype(np.float64) / target_scales
        multipliers, shifts = quantize_multiplier(ratios, rounding=rounding)
        if np.max(shifts) > MAX_SHIFT:
            raise InvalidValueError(
                f"source scale / target scale is {ratios.max():g}; TFLite overflows from 2^{MAX_SHIFT} up"
            )
    parameters = [np.asarray(each, np.int32) for each in (multipliers, shifts)]
    kernel = "elementwise.integers.requantize", rounding, source.dtype.name, target.dtype.name
    return Loop(kernel, target.dtype, [shape], [*parameters, source_zero_points, target_zero_points])
