"""A picture as a network's input: upright, RGB, BGR or grey, resized, and `(pixel - mean) / std`."""

from __future__ import annotations

import io
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from quantkit.arrays import FLOAT32, as_reals
from quantkit.errors import Hint, InvalidValueError, import_extra, warn
from quantkit.files.names import Shape
from quantkit.files.options import IMAGE_OPTIONS
from quantkit.files.reader import CHUNK_ELEMENTS, Reader

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from PIL.Image import Image

MAX_ELEMENTS = 1 << 28
_LETTERBOX_GREY = 114  # as YOLO models are trained
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


class Geometry(NamedTuple):
    height: int
    width: int
    channels: int
    channels_first: bool = False


def geometry(shape: Shape) -> Geometry:
    if math.prod(shape) > MAX_ELEMENTS:
        raise InvalidValueError(
            f"shape {shape} is too large for an image: the limit is {MAX_ELEMENTS} elements"
        )
    if len(shape) >= 2 and math.prod(shape[:-3]) == 1 and all(shape):
        first, second, third = (1, *shape)[-3:]
        if len(shape) > 2 and third in _MODES:
            return Geometry(first, second, third)
        if first in _MODES:
            return Geometry(second, third, first, channels_first=True)
    raise InvalidValueError(
        f"shape {shape} is not that of one image; give 1,H,W,C or 1,C,H,W or H,W, with 1, 3 or 4 channels"
    )


def _per_channel(what: str, given: ArrayLike | None, default: float, channels: int) -> np.ndarray:
    values = as_reals(default if given is None else given).ravel()
    if values.size not in (1, channels) or not np.isfinite(values).all():
        raise InvalidValueError(
            Hint(what), f" must be one finite number, or one for each of {channels} channels"
        )
    return values


def _resized(band: Image, wanted: Geometry, fit: str | None, fill: int) -> np.ndarray:
    """One channel in the wanted size: stretched, cropped about its centre, or whole between two borders."""
    from PIL.Image import Resampling

    size = np.array([wanted.width, wanted.height])
    if fit in (None, "stretch"):
        return np.asarray(band.resize(tuple(size), Resampling.BILINEAR))
    ratios = size / band.size
    if fit == "crop":
        seen = np.minimum(size / ratios.max(), band.size)
        corner = (band.size - seen) / 2
        box = *corner, *np.minimum(corner + seen, band.size)
        return np.asarray(band.resize(tuple(size), Resampling.BILINEAR, box))
    inner = np.maximum(np.rint(ratios.min() * np.array(band.size)).astype(int), 1)
    borders = [(spare // 2, spare - spare // 2) for spare in (size - inner)[::-1]]
    return np.pad(np.asarray(band.resize(tuple(inner), Resampling.BILINEAR)), borders, constant_values=fill)


class ImageReader(Reader):
    """`value_range` is what pixels of 0 and 255 become."""

    takes: tuple[str, ...] = IMAGE_OPTIONS

    def _open(self) -> None:
        wanted = None if self.shape is None else geometry(self.shape)
        if wanted is None and self._options.fit is not None:
            raise InvalidValueError(Hint("fit"), " needs a shape to fit the image to; give ", Hint("shape"))
        pixels = self._pixels(wanted)
        channels = pixels.shape[-1]
        if self._options.bgr and channels > 1:
            pixels = pixels[..., [2, 1, 0, 3][:channels]]
        mean = _per_channel("mean", self._options.mean, 0, channels)
        std = _per_channel("std", self._options.std, 1, channels)
        if not std.all():
            raise InvalidValueError(Hint("std"), " must not be 0")
        if ((mean >= 0) & (mean <= 1) & (std > 0) & (std < 1)).all():
            means, stds = (",".join(f"{255 * value:.6g}" for value in each) for each in (mean, std))
            warn(  # with no file's name, so that it is shown once
                "the mean and std look meant for pixels from 0 to 1, but pixels are 0 to 255; "
                f"if so, give mean {means} and std {stds}",
            )
        self.holds_pixels = self._options.mean is None and self._options.std is None
        ends = (np.array([[0], [255]]) - mean) / std
        self.value_range = float(ends.min()), float(ends.max())
        values = (pixels.astype(FLOAT32) - mean) / std
        self._values = (values.transpose(2, 0, 1) if wanted and wanted.channels_first else values).ravel()
        self._declare(FLOAT32, None if wanted else pixels.shape)

    def _pixels(self, wanted: Geometry | None) -> np.ndarray:
        """Rows, columns and channels."""
        pillow, operations = (
            import_extra(f"PIL.{module}", extra="images", purpose="reading an image")
            for module in ("Image", "ImageOps")
        )
        data = io.BytesIO(self._source.readall())
        try:
            image = operations.exif_transpose(pillow.open(data, formats=("PNG", "JPEG", "BMP", "WEBP")))
        except pillow.UnidentifiedImageError:
            raise self._source.error("this is not a PNG, JPEG or BMP image") from None
        except (OSError, SyntaxError, ValueError, pillow.DecompressionBombError) as error:
            raise self._source.error(f"the image cannot be decoded: {error}") from None
        is_grey = pillow.getmodebase(image.mode) == "L" and image.mode != "P"
        channels = wanted.channels if wanted else 1 if is_grey else 3
        if image.mode.startswith("I"):  # Pillow's own conversion would clip these to 255
            self._note("its 16-bit pixels are scaled to run from 0 to 255")
            image = pillow.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
        if image.has_transparency_data:
            image = image.convert("RGBA")  # from which dropping alpha keeps the colours
            if channels < 4 and image.getchannel("A").getextrema()[0] < 255:
                self._note(
                    "its alpha channel is dropped, so transparent pixels show whatever colour they hold; "
                    "flatten it onto a background, or ask for 4 channels"
                )
        # One channel at a time, since Pillow would weigh the colours by alpha, and blacken what is clear.
        bands = image.convert(_MODES[channels]).split()
        if wanted:
            pad = _LETTERBOX_GREY if self._options.pad is None else self._options.pad
            fills = [pad, pad, pad, 255]
            bands = [
                _resized(band, wanted, self._options.fit, fill)
                for band, fill in zip(bands, fills, strict=False)
            ]
        return np.stack(bands, axis=-1)

    def _chunks(self, dtype: np.dtype[Any]) -> Iterator[np.ndarray]:
        for start in range(0, self._values.size, CHUNK_ELEMENTS):
            yield self._values[start : start + CHUNK_ELEMENTS]
