import io
import logging
import tempfile
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from rung.core.errors import RungError
from rung.data.images import (
    ImageStats,
    decode,
    decoding,
    list_images,
    open_image,
    sample_image_stats,
)
from rung.settings import Reading

READING = Reading()
DOWN, ACROSS = np.mgrid[:24, :32]
COLOUR = np.stack([8 * ACROSS, 10 * DOWN, 250 - 4 * ACROSS], axis=2).astype(np.uint8)
GREY = COLOUR[..., 0]


def saved(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def decoded(pictures, size, channels=3, reading=READING, resize="stretch"):
    return decode(list_images(pictures, reading, labelled=False), size, channels, reading, resize)


def distance(image, expected):
    assert np.shape(image) == np.shape(expected)
    return np.abs(np.asarray(image, float) - expected).mean()


@pytest.mark.parametrize(
    ("mode", "kind", "tolerance"),
    [
        *(("RGB", kind, 0) for kind in ("PNG", "BMP", "TIFF", "PPM")),
        *(("RGB", kind, 3) for kind in ("JPEG", "WEBP")),
        ("RGBA", "PNG", 0),
        ("CMYK", "JPEG", 3),
        ("P", "PNG", 8),
        ("P", "GIF", 8),
    ],
)
def test_colour_formats(mode, kind, tolerance):
    image = Image.fromarray(COLOUR).convert(mode, palette=Image.Palette.ADAPTIVE)
    assert distance(open_image(saved(image, kind)), COLOUR) <= tolerance


@pytest.mark.parametrize(
    "content",
    [
        saved(GREY, "PPM"),
        saved(Image.fromarray(GREY).convert("LA")),
        *(saved(GREY.astype(np.uint16) * 257, kind) for kind in ("PNG", "TIFF", "PPM")),
        b"P5 32 24 1023\n" + np.rint(GREY / 255 * 1023).astype(">u2").tobytes(),
        saved((GREY / 255).astype(np.float32), "TIFF"),
    ],
    ids=["pgm", "alpha", "png16", "tiff16", "pgm16", "pgm10", "float"],
)
def test_grey_is_scaled_by_its_depth(content):
    assert distance(open_image(content), GREY) == 0
    assert sample_image_stats(list_images([content], READING)) == ImageStats(24, 32, grey=True)


def test_transparency_is_laid_over_white():
    palette = Image.new("P", (2, 2), 0)
    assert distance(open_image(saved(palette, transparency=0)), np.full((2, 2, 3), 255)) == 0
    half = open_image(saved(Image.new("RGBA", (2, 2), (255, 0, 0, 128))))
    assert half.getpixel((0, 0)) == (255, 127, 127)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [
        (2, COLOUR[:, ::-1]),
        (3, COLOUR[::-1, ::-1]),
        (6, np.rot90(COLOUR)),
        (8, np.rot90(COLOUR, 3)),
    ],
)
def test_exif_is_turned_upright_once(kind, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = saved(stored, kind, exif=exif)
    assert distance(open_image(content), COLOUR) < 3
    assert distance(open_image(open_image(content)), COLOUR) < 3
    assert distance(open_image(Image.open(io.BytesIO(content))), COLOUR) < 3


def test_a_crop_keeps_the_centre():
    wide, tall = decoded([COLOUR, COLOUR.transpose(1, 0, 2)], 24, resize="crop").pixels
    assert np.array_equal(wide, COLOUR[:, 4:28].transpose(2, 0, 1))
    assert np.array_equal(tall, wide.transpose(0, 2, 1))


def test_stretching_and_padding_keep_the_whole_image():
    (padded,), (stretched,) = (decoded([COLOUR], 32, resize=x).pixels for x in ("pad", "stretch"))
    assert np.array_equal(padded[:, 4:28], COLOUR.transpose(2, 0, 1))
    assert not padded[:, :4].any() and not padded[:, 28:].any()
    assert np.array_equal(stretched[0], np.tile(8 * np.arange(32), (32, 1)))


def test_shrinking_does_not_alias():
    stripes = np.tile(np.array([255, 0, 0], np.uint8), (90, 30))
    assert distance(decoded([stripes], 10, 1).pixels[0, 0], np.full((10, 10), 85)) < 3


def test_a_large_jpeg_is_decoded_small_to_the_same_effect():
    content = saved(Image.fromarray(COLOUR).resize((801, 603)), "JPEG")
    assert open_image(content, side=32).size == (101, 76)
    quick, full = decoded([content, open_image(content)], 32).pixels
    assert distance(quick, full) < 2  # Half a final pixel along these ramps is about 3.


def test_faulty_images_keep_their_rows(folder):
    whole = {kind: saved(COLOUR, kind) for kind in ("JPEG", "PNG")}
    files = {
        "a-cut.jpg": whole["JPEG"][:-40],
        "b-cut.png": whole["PNG"][:-40],
        "c-empty.png": b"",
        "d-page.jpg": b"<html>Not found</html>",
        "e-huge.png": saved(np.zeros((40, 40), np.uint8)),
        "f-good.jpg": whole["PNG"],
    }
    result = decoded(folder(files), 8, reading=Reading(max_pixels=1000))
    assert list(result.errors) == [0, 1, 2, 3, 4]
    assert all(list(files)[row] in message for row, message in result.errors.items())
    assert "max_pixels" in result.errors[4]
    assert not result.pixels[:5].any() and result.pixels[5].any()


def test_a_header_that_claims_billions_of_pixels_is_not_decoded():
    with pytest.raises(RungError, match="max_pixels"):
        open_image(b"P5 90000 90000 255\n")


def test_identical_pixels_have_one_digest():
    other = COLOUR.copy()
    other[12, 12, 0] += 1
    digests = decoded([saved(COLOUR), saved(COLOUR, "BMP"), other], 24).digests
    assert digests.dtype == np.uint64 and digests[0] == digests[1] != digests[2]


def test_the_survey_takes_the_median_and_one_colour_image_decides():
    greys = [Image.new("L", size) for size in ((10, 99), (50, 20), (400, 300))]
    assert sample_image_stats(list_images([*greys, b"junk"], READING)) == ImageStats(
        20, 99, grey=True, mixed=True
    )
    assert not sample_image_stats(list_images([*greys, COLOUR], READING)).grey
    with pytest.raises(RungError, match="No image"):
        sample_image_stats(list_images([b"junk"], READING))


def test_photos_of_both_orientations_are_not_of_mixed_shapes():
    photos = [Image.new("L", size) for size in ((40, 30), (30, 45), (64, 36))]
    assert not sample_image_stats(list_images(photos, READING)).mixed


def test_a_colour_image_outside_the_sample_decides_too():
    for row in range(0, 1000, 250):
        images = [Image.new("RGB" if n == row else "L", (2, 2)) for n in range(1000)]
        assert not sample_image_stats(list_images(images, READING)).grey


def test_many_images_land_in_order_with_progress(caplog):
    with caplog.at_level(logging.DEBUG, "rung"):
        result = decoded([Image.new("L", (5, 7), shade) for shade in range(100)], 4, 1)
    assert result.pixels[:, 0, 0, 0].tolist() == list(range(100))
    assert caplog.records[-1].bar[1:] == (100, 100)


def test_images_too_large_for_memory_go_to_a_file_that_leaves_no_trace(monkeypatch, tmp_path):
    expected = decoded([COLOUR, GREY], 16)
    monkeypatch.setattr(decoding, "available_memory", lambda: 1000)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    mapped = decoded([COLOUR, GREY], 16)
    assert isinstance(mapped.pixels, np.memmap) and not isinstance(expected.pixels, np.memmap)
    assert np.array_equal(mapped.pixels, expected.pixels)
    del mapped
    assert not list(tmp_path.iterdir())
    monkeypatch.setattr(decoding.shutil, "disk_usage", lambda _: SimpleNamespace(free=10))
    with pytest.raises(RungError, match="TMPDIR"):
        decoded([COLOUR, GREY], 16)
