"""The one decoder of images, for training, prediction and serving alike."""

from __future__ import annotations

import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from rung.core.errors import RungError
from rung.data.images.arrays import as_bytes
from rung.data.images.medium import Picture
from rung.data.images.tones import Tones
from rung.data.media.listing import Absent
from rung.data.trees import Member
from rung.settings import Reading

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow knows others, some of which it hands to outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "PPM", "BMP", "GIF", "TIFF", "AVIF", "HEIF", "JPEG2000")
BITS_PER_SAMPLE, ORIENTATION = 258, 274
FULL_SIZE = "full size"
_DEEP_COLOUR = re.compile(r"(RGB[AX]?|[RGBA]);16([BLN])")
"""Pillow's raw modes for colour in 16 bits, with their byte order."""


def open_image(
    picture: Picture | str,
    reading: Reading | None = None,
    *,
    side: int | None = None,
    name: str | None = None,
    tones: Tones | None = None,
) -> Image:
    """The picture upright, opaque, and in eight bits: mode ``L`` if grey, or else ``RGB``.

    Given the ``side`` at which it will be used, a large JPEG is decoded at a fraction of its size,
    though at no less than twice that side, so that rounding moves its far edges by under half a
    final pixel. ``info[FULL_SIZE]`` is its upright width and height before that. Errors call the
    picture ``name``. Without ``tones``, deep pixels go by their type, and the background is white.
    """
    from PIL import ImageOps

    limit, tones = (reading or Reading()).max_pixels, tones or Tones()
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
        deep = deep_pixels(picture, image, name, limit) if tones.window else None
        upright = ImageOps.exif_transpose(image) if deep is None else _image(tones.to_bytes(deep))
        upright = _plain(upright, bits, name, tones.background)
        upright.info[FULL_SIZE] = full if upright.size == image.size else full[::-1]
        return upright


@contextmanager
def header(picture: Picture | str, name: str, limit: int) -> Iterator[Image]:
    """Open the picture with its pixels still unread.

    Any fault in the block is blamed on the file.
    """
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
                yield _image(as_bytes(picture, name))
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


def _image(values: np.ndarray) -> Image:
    from PIL import Image

    return Image.fromarray(values[..., 0] if values.shape[2:] == (1,) else values)


def deep_pixels(picture: Picture | str, image: Image, name: str, limit: int) -> np.ndarray | None:
    """Upright [height, width, channels], if the picture has more than 8 bits. ``image`` is its
    header.

    Of colour in 16 bits Pillow keeps only the high bytes. Told that the byte order is the other
    one, it gives the low bytes.
    """
    from PIL import ImageOps

    if isinstance(picture, np.ndarray):
        return None if picture.dtype == np.uint8 else np.atleast_3d(picture)
    if image.mode == "F" or image.mode.startswith("I"):
        return np.atleast_3d(np.asarray(ImageOps.exif_transpose(image)))
    tiles = getattr(image, "tile", None)
    if (
        image is picture
        or not tiles
        or not all(_DEEP_COLOUR.fullmatch(_raw_mode(t)) for t in tiles)
    ):
        return None
    with header(picture, name, limit) as again:
        cast(Any, again).tile = [_swap_bytes(tile) for tile in tiles]
        high, low = (np.asarray(ImageOps.exif_transpose(opened)) for opened in (image, again))
    return high.astype(np.uint16) << 8 | low


def _raw_mode(tile: Any) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)


def _swap_bytes(tile: Any) -> Any:
    mode = _raw_mode(tile)
    little = mode[-1] == "L" or (mode[-1] == "N" and sys.byteorder == "little")
    mode = mode[:-1] + ("B" if little else "L")
    return tile._replace(args=(mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode)


def upright_size(image: Image) -> tuple[int, int]:
    """An opened image's width and height after its EXIF rotation.

    Only JPEG's orientation is asked for: other formats decode all to tell it.
    """
    sideways = image.format in ("JPEG", "MPO") and image.getexif().get(ORIENTATION) in (5, 6, 7, 8)
    return (image.height, image.width) if sideways else image.size


def is_grey(image: Image) -> bool:
    """Whether the image's mode is greyscale."""
    from PIL import Image

    return image.mode != "P" and Image.getmodebase(image.mode) == "L"


def _plain(image: Image, bits: int, name: str, background: int) -> Image:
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
        behind = Image.new("RGBA", image.size, (background,) * 3)
        image = Image.alpha_composite(behind, image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


@cache
def _formats() -> tuple[str, ...]:
    from pi_heif import register_heif_opener
    from PIL import Image

    Image.init()
    if "HEIF" not in Image.OPEN:  # The user's program may have given Pillow another decoder.
        register_heif_opener()
    return tuple(name for name in FORMATS if name in Image.OPEN)


def too_large(name: str, limit: int) -> RungError:
    """The error for an image with over ``limit`` pixels."""
    return RungError(f"{name} has over {limit:,} pixels. Raise the limit with --set max_pixels=N.")
