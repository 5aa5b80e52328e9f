"""What to tell the caller when values did not fit an encoding, and what the likely cause is."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from quantkit.element_types import code_range, is_integer
from quantkit.encodings import Affine, Encoding
from quantkit.errors import Hint, Message
from quantkit.files.description import Parameters
from quantkit.files.source import format_hint

if TYPE_CHECKING:
    from quantkit.files.formats.image import ImageReader
    from quantkit.files.reader import Reader

PACKED_PIXELS = Message(
    "the values look like pixels packed as 0xRRGGBB, which ", format_hint("packed"), " unpacks"
)


def look_packed(values: np.ndarray) -> bool:
    """Whether these are whole numbers of three bytes, many of which use the third."""
    sample = values.reshape(-1)[:: values.size // 4096 + 1].astype(np.float64)
    with np.errstate(invalid="ignore"):
        are_words = ((sample >= 0) & (sample < 1 << 24) & (sample == np.floor(sample))).all()
    return bool(are_words and 4 * np.count_nonzero(sample >= 1 << 16) > sample.size)


def explain_saturation(reader: Reader, target: Encoding, given: Parameters, *, is_much: bool) -> Message:
    """The range of `target` if it has one, and for an image of which much fell outside it, the reason."""
    if not is_integer(target.dtype) or (affine := target.as_affine()).axis is not None:
        return Message()
    low, high = ((code - np.array(affine.zero_point)) * affine.scale for code in code_range(target.dtype))
    limits = f" (the range is {low:.7g} to {high:.7g})"
    if not (is_much and reader.format in ("image", "packed")):
        return Message(limits)
    return Message(limits, "; ", _image_advice(reader, affine, given))  # type: ignore[arg-type]


def _image_advice(image: ImageReader, target: Affine, given: Parameters) -> Message:
    (low, high), (lowest, highest) = image.value_range, code_range(target.dtype)
    scale, zero_point = float(np.squeeze(target.scale)), int(np.squeeze(target.zero_point))
    values = Message("pixels are 0 to 255")
    if not image.holds_pixels:
        values = Message(Hint("mean"), " and ", Hint("std"), f" give {low:.4g} to {high:.4g}")
    if given.scale is not None and given.zero_point is None:
        needed = round(lowest - low / scale)
        # A step or two may be lost at the top, as when -1 to 1 has scale 1/128.
        if lowest <= needed <= highest and needed + high / scale <= highest + 2:
            return Message(values, ", which needs ", Hint("zero_point", needed))
        if low < 0 == lowest:
            return Message(values, ", and negative values need a ", Hint("zero_point"))
    if not image.holds_pixels:
        return values
    std = 255 / ((highest - lowest) * scale)
    mean = (zero_point - lowest) * scale * std
    advice = Hint("mean", _six_digits(mean)), " ", Hint("std", _six_digits(std))
    return Message(values, ", and ", *advice, " would map them onto that range")


def _six_digits(value: float) -> float:
    rounded = float(f"{value:.6g}")
    return int(rounded) if rounded.is_integer() else rounded
