"""Pixels as numbers of the form 0xRRGGBB, one a pixel, as Edge Impulse shows an image's raw features."""

from __future__ import annotations

import numpy as np

from quantkit.files.formats import FORMATS, format_of
from quantkit.files.formats.image import Geometry, ImageReader
from quantkit.files.options import TEXT_OPTIONS

_COLOUR_OPTIONS = ("mean", "std", "bgr")
# ITU-R BT.601's shares of red, green and blue in grey, in 16 fractional bits.
_GREY = np.array([19595, 38470, 7471])


class PackedReader(ImageReader):
    takes = (*_COLOUR_OPTIONS, *TEXT_OPTIONS, "member")

    def _pixels(self, wanted: Geometry | None) -> np.ndarray:
        format = format_of(self._source.path)
        if format is None or format.name not in ("c", "npy"):
            format = FORMATS["text"]
        options = self._options.without(_COLOUR_OPTIONS)._replace(shape=None)
        words = format.reader()(self._source, format.name, options).read("int64").reshape(-1)
        if (foreign := (words >> 24 != 0) & (words >> 24 != 0xFF)).any():  # 0xFF is an opaque alpha
            raise self._source.error(f"{words[foreign][0]} is not a pixel of the form 0xRRGGBB")
        pixels = words[:, None] >> np.array([16, 8, 0]) & 0xFF
        if wanted is None:
            return pixels
        if words.size != wanted.height * wanted.width or wanted.channels == 4:
            raise self._source.error(
                f"its {words.size} pixels of three colours do not fill shape {self.shape}"
            )
        if wanted.channels == 1:
            pixels = (pixels @ _GREY + 0x8000) >> 16
        return pixels.reshape(wanted.height, wanted.width, wanted.channels)
