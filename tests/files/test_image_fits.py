"""Cropping, letterboxes, alpha and packed pixels."""

import numpy as np
import pytest

import quantkit as qk

Image = pytest.importorskip("PIL.Image")
ImageOps = pytest.importorskip("PIL.ImageOps")
pytestmark = pytest.mark.filterwarnings("error")


def noise(height, width, channels=3):
    return np.random.default_rng(1).integers(0, 256, (height, width, channels), np.uint8)


@pytest.fixture
def picture(tmp_path):
    def save(pixels):
        Image.fromarray(pixels).save(tmp_path / "a.png")
        return tmp_path / "a.png"

    return save


@pytest.mark.parametrize("size", [(480, 640), (375, 211), (224, 160)])
def test_a_centre_crop_is_pillows(picture, size):
    pixels = noise(*size)
    expected = ImageOps.fit(Image.fromarray(pixels), (160, 224), Image.Resampling.BILINEAR)
    assert (qk.load(picture(pixels), shape=(224, 160, 3), fit="crop") == expected).all()


def test_a_letterbox_keeps_the_whole_picture_between_borders(picture):
    pixels = noise(480, 640)
    expected = ImageOps.pad(Image.fromarray(pixels), (320, 320), Image.Resampling.BILINEAR, (114,) * 3)
    assert (qk.load(picture(pixels), shape=(1, 320, 320, 3), fit="letterbox")[0] == expected).all()
    upright = qk.load(picture(noise(6, 1)), shape=(1, 3, 6, 6), fit="letterbox", pad=10, mean=10)
    assert upright.any(axis=(0, 1, 2)).tolist() == [False, False, True, False, False, False]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"fit": "crop"}, "shape="),
        ({"pad": 0}, 'fit="letterbox"'),
        ({"fit": "letterbox", "pad": 256}, "0 to 255"),
    ],
)
def test_options_that_can_have_no_effect(picture, keywords, message):
    with pytest.raises(ValueError, match=message):
        qk.load(picture(noise(2, 2)), **keywords)


def test_alpha_is_dropped_with_a_warning_only_if_it_says_something(picture):
    pixels = noise(8, 8, 4)
    with pytest.warns(qk.QuantkitWarning, match="alpha"):
        assert (qk.load(picture(pixels)) == pixels[..., :3]).all()
    pixels[..., 3] = 255
    assert (qk.load(picture(pixels)) == pixels[..., :3]).all()


def test_resizing_keeps_the_colour_of_clear_pixels(picture):
    clear = np.full((8, 8, 4), (200, 100, 50, 0), np.uint8)
    assert (qk.load(picture(clear), shape=(4, 4, 4)) == (200, 100, 50, 0)).all()


@pytest.mark.parametrize("spelling", ["{:#x}", "{}"])
def test_packed_pixels_are_noticed_and_unpacked(tmp_path, cli, spelling):
    pixels, path = noise(96, 96), tmp_path / "features.txt"
    words = pixels.reshape(-1, 3).astype(int) @ [1 << 16, 1 << 8, 1]
    path.write_text(", ".join(map(spelling.format, words.tolist())))
    for options in ("int8 --scale 1/255 --zero-point -128", "uint8", "uint8 --shape 1,96,96,3"):
        assert "--in-format packed" in cli("convert", path, "--to", *options.split()).err

    assert (qk.load(path, format="packed", shape=(96, 96, 3), std=255) == pixels / np.float32(255)).all()
    assert (qk.load(path, format="packed", shape=(96, 96)) == Image.fromarray(pixels).convert("L")).all()
