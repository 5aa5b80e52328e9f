"""Where in the input each element of a resized axis lies. All of it is in float32, as in ONNX Runtime."""

import numpy as np

from quantkit.errors import check_choice

TRANSFORMATIONS = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn")
_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "simple")


def positions(length: int, size: int, scale: float, transformation: str) -> np.ndarray:
    """For each of `size` outputs, its position among `length` inputs."""
    check_choice("coordinate transformation", transformation, TRANSFORMATIONS)
    index, factor = np.arange(size, dtype=np.float32), np.float32(scale)
    if scale == 1:
        return index
    if size == 1 and transformation in ("pytorch_half_pixel", "align_corners"):
        return index
    if transformation == "align_corners":
        return index * np.float32(length - 1) / np.float32(size - 1)
    if transformation == "asymmetric":
        return index / factor
    centre = (index + np.float32(0.5)) / factor
    return centre if transformation == "tf_half_pixel_for_nn" else centre - np.float32(0.5)


def nearest_indices(length: int, size: int, scale: float, transformation: str, rounding: str) -> np.ndarray:
    """For each of `size` outputs, the input that it copies."""
    check_choice("nearest mode", rounding, _ROUNDINGS)
    position = positions(length, size, scale, transformation).astype(np.float64)
    if rounding == "simple":  # that of the operator before it had a choice
        rounding = "ceil" if scale < 1 else "floor"
    shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(rounding, 0)
    index = (np.ceil if rounding in ("round_prefer_floor", "ceil") else np.floor)(position + shift)
    return np.clip(index, 0, length - 1).astype(np.int64)
