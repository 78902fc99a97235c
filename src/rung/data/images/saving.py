"""Pictures for the report, and a folder with a picture or a mask for each input."""

import base64
import hashlib
import io
import math
import posixpath
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rung.core import files, progress
from rung.core.errors import RungError
from rung.data.images.opening import header
from rung.data.outputs import check_replaceable
from rung.data.trees import File, portable_name

if TYPE_CHECKING:
    from PIL.Image import Image

SHOWN_SIDE = 320
_SIGNATURE = "Made by rung"
_GAP, _GAP_COLOUR = 2, (96, 112, 128)


def as_jpeg(image: "Image") -> str:
    """The image as a JPEG in base64."""
    image.save(file := io.BytesIO(), "JPEG", quality=85, subsampling=0)
    return base64.b64encode(file.getvalue()).decode()


@lru_cache(8)
def load_font(size: int) -> Any:
    """A font to draw with. Pillow's own has only ASCII, so one of the system's comes first."""
    from PIL import ImageFont

    for name in ("Arial Unicode.ttf", "DejaVuSans.ttf", "arial.ttf"):
        with suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)


def contact_sheet(images: np.ndarray, side: int) -> "Image":
    """Tile images into one picture.

    uint8 [n, height, width] or [n, height, width, 3] in a grid with an even count of columns,
    enlarged by whole pixels while it stays within ``side``.
    """
    from PIL import Image

    count, height, width = images.shape[:3]
    columns = min(2 * math.ceil(count**0.5 / 2), count)
    zoom = max(side // (columns * width), 1)
    across, down = zoom * width + _GAP, zoom * height + _GAP
    size = columns * across - _GAP, math.ceil(count / columns) * down - _GAP
    whole = Image.new("RGB", size, _GAP_COLOUR)
    for place, image in enumerate(images):
        tile = Image.fromarray(image.repeat(zoom, 0).repeat(zoom, 1))
        whole.paste(tile, (place % columns * across, place // columns * down))
    return whole


def files_for(ids: Iterable[Any], folder: Path, suffix: str) -> list[Path]:
    """The output path for each input.

    Each input's own name, below as many of its folders as the inputs do not share.
    """
    names = [portable_name(str(input_id)).replace(":", "").split("/") for input_id in ids]
    folders = [[step for step in steps[:-1] if step not in ("", ".", "..")] for steps in names]
    shared, paths = len(posixpath.commonprefix(folders)), dict[Path, None]()
    for parents, steps in zip(folders, names, strict=True):
        home, stem, number = folder.joinpath(*parents[shared:]), Path(steps[-1]).stem, 1
        while (path := home / f"{stem}{f'-{number}' if number > 1 else ''}{suffix}") in paths:
            number += 1
        paths[path] = None
    return list(paths)


def save_images(images: Iterable["Image"], paths: Sequence[Path], overwrite: bool = False) -> None:
    """Write images as PNG or JPEG.

    A comment with a hash of the pixels tells them from the user's photos and masks, and from those
    that the user has corrected since.
    """
    if not overwrite:
        check_replaceable(paths, _is_unedited, "an image")
    for done, (image, path) in enumerate(zip(images, paths, strict=True), 1):
        lossless = path.suffix.lower() == ".png"
        if lossless:
            comment = _comment(image)
        else:
            with header(_encode(image, lossless, ""), str(path), 1) as rounded:
                comment = _comment(rounded)
        files.write(path, _encode(image, lossless, comment))
        progress.advance("Writing images", done, len(paths))


def _encode(image: "Image", lossless: bool, comment: str) -> bytes:
    from PIL.PngImagePlugin import PngInfo

    file = io.BytesIO()
    if lossless:
        (text := PngInfo()).add_text("comment", comment)
        image.save(file, "PNG", pnginfo=text)
    else:
        image.save(file, "JPEG", quality=90, subsampling=0, comment=comment)
    return file.getvalue()


def _comment(image: "Image") -> str:
    return f"{_SIGNATURE}, with pixels of the SHA-256 {hashlib.sha256(image.tobytes()).hexdigest()}"


def _comment_in(image: "Image") -> str:
    comment = image.info.get("comment", "")
    return comment.decode("latin-1") if isinstance(comment, bytes) else str(comment)


def is_signed(file: File) -> bool:
    """Whether rung made this image, edited since or not."""
    try:
        with header(file, str(file), 1) as image:
            return _comment_in(image).startswith(_SIGNATURE)
    except RungError:
        return False


def _is_unedited(path: Path) -> bool:
    try:
        with header(path, str(path), 1) as image:
            return is_signed(path) and _comment_in(image) == _comment(image)
    except RungError:
        return False
