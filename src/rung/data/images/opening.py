"""The one decoder of images, for training, prediction and serving alike."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from rung.data.images.arrays import as_bytes
from rung.data.images.medium import Picture
from rung.data.media.listing import Absent
from rung.data.trees import Member
from rung.errors import RungError
from rung.settings import Reading

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow knows others, some of which it hands to outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "PPM", "BMP", "GIF", "TIFF", "AVIF", "JPEG2000")
BITS_PER_SAMPLE, ORIENTATION = 258, 274
FULL_SIZE = "full size"


def open_image(
    picture: Picture | str,
    reading: Reading | None = None,
    *,
    side: int | None = None,
    name: str | None = None,
) -> Image:
    """The picture upright, over white, and in eight bits: mode ``L`` if grey, or else ``RGB``.

    Given the ``side`` at which it will be used, a large JPEG is decoded at a fraction of its size,
    though at no less than twice that side, so that rounding moves its far edges by under half a
    final pixel. ``info[FULL_SIZE]`` is its upright width and height before that. Errors call the
    picture ``name``.
    """
    from PIL import ImageOps

    limit = (reading or Reading()).max_pixels
    name = name or (
        str(picture) if isinstance(picture, str | os.PathLike | Member) else "The image"
    )
    with header(picture, name, limit) as image:
        if image.width * image.height > limit:
            raise too_large(name, limit)
        full = image.size
        if side and image is not picture:
            image.draft(None, (2 * side, 2 * side))
        bits = getattr(image, "tag_v2", {}).get(BITS_PER_SAMPLE, (16,))[0]
        upright = _plain(ImageOps.exif_transpose(image), bits, name)
        upright.info[FULL_SIZE] = full if upright.size == image.size else full[::-1]
        return upright


@contextmanager
def header(picture: Picture | str, name: str, limit: int) -> Iterator[Image]:
    """The picture with its pixels still unread. Any fault in the block is blamed on the file."""
    from PIL import Image, UnidentifiedImageError

    if isinstance(picture, Absent):
        raise RungError(picture.reason)
    if Image.MAX_IMAGE_PIXELS is not None and limit > Image.MAX_IMAGE_PIXELS:
        Image.MAX_IMAGE_PIXELS = limit  # Pillow's own limit would otherwise overrule the setting.
    try:
        with ExitStack() as files:
            if isinstance(picture, Member):
                picture = picture.read_bytes()
            if isinstance(picture, Image.Image):
                yield picture
            elif isinstance(picture, np.ndarray):
                yield Image.fromarray(picture[..., 0] if picture.shape[2:] == (1,) else picture)
            else:
                file = io.BytesIO(picture) if isinstance(picture, bytes) else picture
                yield files.enter_context(Image.open(file, formats=_formats()))
    except (RungError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise too_large(name, limit) from error
    except UnidentifiedImageError as error:
        raise RungError(f"{name} is empty, or in no image format that rung reads.") from error
    except Exception as error:  # Pillow's decoders raise a dozen kinds on damaged files.
        cause = getattr(error, "strerror", None) or error
        raise RungError(f"{name} cannot be read: {cause}.") from error


def upright_size(image: Image) -> tuple[int, int]:
    """Of a header. Only JPEG's orientation is asked for: other formats decode all to tell it."""
    sideways = image.format in ("JPEG", "MPO") and image.getexif().get(ORIENTATION) in (5, 6, 7, 8)
    return (image.height, image.width) if sideways else image.size


def is_grey(image: Image) -> bool:
    from PIL import Image

    return image.mode != "P" and Image.getmodebase(image.mode) == "L"


def _plain(image: Image, bits: int, name: str) -> Image:
    from PIL import Image

    if image.mode == "F":
        return Image.fromarray(as_bytes(np.asarray(image), name))
    if image.mode.startswith("I"):
        values, top = np.asarray(image), 2 ** min(bits, 16) - 1
        if values.min() < 0 or values.max() > top:
            raise RungError(f"{name} has pixels outside 0 to {top:,}. Save it in 8 or 16 bits.")
        return Image.fromarray(np.rint(values * np.float32(255 / top)).astype(np.uint8))
    mode = "L" if is_grey(image) else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


@cache
def _formats() -> tuple[str, ...]:
    from PIL import Image

    Image.init()
    return tuple(name for name in FORMATS if name in Image.OPEN)


def too_large(name: str, limit: int) -> RungError:
    return RungError(f"{name} has over {limit:,} pixels. Raise the limit with --set max_pixels=N.")
