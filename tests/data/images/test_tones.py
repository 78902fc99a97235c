"""Deep and transparent images keep their signal, and what decoding loses is measured."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from rung.data.images import decode, list_images, open_image
from rung.data.images.losses import information_losses
from rung.data.images.statistics import fit_tones
from rung.data.images.tones import Tones
from rung.settings import Reading
from tests.data.images.test_decoding import COLOUR, GREY, saved

READING = Reading()


def png48(values):
    """Pillow writes no colour in 16 bits."""

    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    head = struct.pack(">IIBBBBB", values.shape[1], len(values), 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", head) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


def tiff48(values, order, deflated):
    data = values.astype(f"{order}u2").tobytes()
    data = zlib.compress(data) if deflated else data
    tags = {256: values.shape[1], 257: len(values), 258: 16, 259: 8 if deflated else 1, 262: 2}
    tags |= {273: 8 + 2 + 9 * 12 + 4, 277: 3, 278: len(values), 279: len(data)}
    entries = b"".join(struct.pack(f"{order}HHIH2x", tag, 3, 1, n) for tag, n in tags.items())
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, len(tags))
    return start + entries + bytes(4) + data


def opened(pictures):
    found = list_images(pictures, READING, labelled=False)
    return np.asarray(open_image(found.items[0], tones=fit_tones(found, READING)))


TEN_BITS, TEN_BITS_IN_COLOUR = GREY.astype(np.uint16) * 4, COLOUR.astype(np.uint16) * 4


@pytest.mark.parametrize(
    ("pictures", "original"),
    [
        ([saved(TEN_BITS)], GREY),
        ([saved(TEN_BITS * 4, "TIFF")], GREY),
        ([saved(TEN_BITS + 30_000)], GREY),
        ([saved(TEN_BITS.astype(np.int32) - 1000, "TIFF")], GREY),
        ([saved(GREY.astype(np.float32) * 1e-4 + 300, "TIFF")], GREY),
        ([TEN_BITS], GREY),
        (TEN_BITS_IN_COLOUR[None], COLOUR),
        ([png48(TEN_BITS_IN_COLOUR)], COLOUR),
        *(([tiff48(TEN_BITS_IN_COLOUR, o, z)], COLOUR) for o in "<>" for z in (False, True)),
    ],
    ids=lambda _: "",
)
def test_a_deep_image_keeps_its_levels(pictures, original):
    pixels = opened(pictures)
    assert pixels.shape == original.shape
    assert np.corrcoef(pixels.ravel(), original.ravel())[0, 1] > 0.9999
    assert np.ptp(pixels) > 220


def test_the_window_is_that_of_the_set_so_brightness_stays_comparable():
    found = list_images([saved(TEN_BITS // 4), saved(TEN_BITS)], READING)
    dark, bright = decode(found, 8, 1, READING, tones=fit_tones(found, READING)).pixels
    assert bright.mean() / dark.mean() == pytest.approx(4, rel=0.03)


def test_hot_pixels_and_an_image_on_another_scale_do_not_take_the_window():
    hot = np.tile(TEN_BITS, (2, 2))
    hot[0, 0] = 65_535
    found = list_images([*[hot] * 50, TEN_BITS * 64], READING)
    assert fit_tones(found, READING).window[1] < 1600


def test_images_of_8_bits_are_left_as_they_are():
    assert fit_tones(list_images([saved(GREY // 8)], READING), READING) == Tones()
    assert np.array_equal(open_image(saved(GREY), tones=Tones((0, 1000))), GREY)


@pytest.mark.parametrize(("ink", "background"), [(0, 255), (255, 128)])
def test_a_shape_stands_out_from_its_transparent_background(ink, background):
    shape = np.zeros((4, 4, 2), np.uint8)
    shape[..., 0], shape[:2, :, 1] = ink, 255
    assert opened([saved(shape)])[:, 0].tolist() == [ink, ink, background, background]


def losses(pictures, size, resize="stretch"):
    found = list_images(pictures, READING, labelled=False)
    tones = fit_tones(found, READING)
    decoded = decode(found, size, 3, READING, resize, tones)
    notes = information_losses(found, decoded, tones, READING, resize == "crop")
    return {note.subject: note.message for note in notes}


def test_each_loss_is_measured():
    assert not losses([COLOUR], 32)
    assert "25%" in losses([COLOUR], 24, "crop")["image crop"]
    assert "32 × 24 pixels are shrunk to 8 × 8" in losses([COLOUR], 8)["image size"]
    ramp = np.arange(64 * 64, dtype=np.uint16).reshape(64, 64)
    assert "about 17 of" in losses([ramp], 64)["image depth"]
    stack = saved(GREY, "TIFF", save_all=True, append_images=[Image.fromarray(GREY)])
    assert "50%" in losses([stack, saved(GREY)], 32)["image frames"]
