"""The way out when `convert`'s options do not suit an image."""

import numpy as np

from quantkit.cli._convert_options import Sides
from quantkit.cli._options import Parameters
from quantkit.element_types import code_range
from quantkit.encodings import Affine
from quantkit.errors import InvalidValueError
from quantkit.files import find_format
from quantkit.files.formats.image import ImageReader, geometry


def check_image_layout(files: list[str], in_format: str | None, layout: str, sides: Sides) -> None:
    """Refuse a --layout that, undone from the model's shape, leaves no shape to read an image in."""
    before, after = sides.source.shape, sides.target.shape
    images = [file for file in files if find_format(file, in_format, writing=False).name == "image"]
    if not images or before is None or after is None:
        return
    try:
        geometry(before)
    except InvalidValueError:
        geometry(after)  # a model that takes no image is refused in its own shape
        raise InvalidValueError(
            f"{images[0]}: --layout {layout} cannot turn an image into the model's shape {after}\n"
            "Leave out --layout: an image is read straight into that shape, channels first or last."
        ) from None


def saturation_hint(image: ImageReader, target: Affine, typed: Parameters) -> str:
    """Why much of an image fell outside `target`, which has one scale."""
    (low, high), (lowest, highest) = image.value_range, code_range(target.dtype)
    scale, zero_point = float(np.squeeze(target.scale)), int(np.squeeze(target.zero_point))
    values = f"--mean and --std give {low:.4g} to {high:.4g}" if image.is_scaled else "pixels are 0 to 255"
    if typed.scale is not None and typed.zero_point is None:
        needed = round(lowest - low / scale)
        # A step or two may be lost at the top, as when -1 to 1 has scale 1/128.
        if lowest <= needed <= highest and needed + high / scale <= highest + 2:
            return f"{values}, which needs --zero-point {needed}"
        if low < 0 == lowest:
            return f"{values}, and negative values need a --zero-point"
    if image.is_scaled:
        return values
    std = 255 / ((highest - lowest) * scale)
    mean = (zero_point - lowest) * scale * std
    return f"{values}, and --mean {mean:.6g} --std {std:.6g} would map them onto that range"
