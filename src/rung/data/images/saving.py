"""Pictures for the report, and a folder with a picture or a mask for each input."""

import base64
import io
import math
import posixpath
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rung import files, progress
from rung.data.images.opening import header
from rung.data.outputs import check_replaceable
from rung.data.trees import File, portable
from rung.errors import RungError

if TYPE_CHECKING:
    from PIL.Image import Image

SHOWN_SIDE = 320
_SIGNATURE = "Made by rung"
_GAP, _GAP_COLOUR = 2, (96, 112, 128)


def as_jpeg(image: "Image") -> str:
    """In base64."""
    image.save(file := io.BytesIO(), "JPEG", quality=85, subsampling=0)
    return base64.b64encode(file.getvalue()).decode()


def sheet(images: np.ndarray, side: int) -> "Image":
    """uint8 [n, height, width] or [n, height, width, 3] in a grid with an even count of columns,
    enlarged by whole pixels while it stays within ``side``."""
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
    """Each input's own name, below as many of its folders as the inputs do not share."""
    names = [portable(str(one)).replace(":", "").split("/") for one in ids]
    folders = [[step for step in steps[:-1] if step not in ("", ".", "..")] for steps in names]
    shared, paths = len(posixpath.commonprefix(folders)), dict[Path, None]()
    for own, steps in zip(folders, names, strict=True):
        home, stem, copies = folder.joinpath(*own[shared:]), Path(steps[-1]).stem, 1
        while (path := home / f"{stem}{f'-{copies}' * (copies > 1)}{suffix}") in paths:
            copies += 1
        paths[path] = None
    return list(paths)


def save_images(images: Iterable["Image"], paths: Sequence[Path], overwrite: bool = False) -> None:
    """As PNG or JPEG, with a comment by which they are told from the user's photos and masks."""
    from PIL.PngImagePlugin import PngInfo

    if not overwrite:
        check_replaceable(paths, is_signed, "an image")
    (text := PngInfo()).add_text("comment", _SIGNATURE)
    for done, (image, path) in enumerate(zip(images, paths, strict=True), 1):
        with files.atomic(path) as draft:
            if path.suffix.lower() == ".png":
                image.save(draft, "PNG", pnginfo=text)
            else:
                image.save(draft, "JPEG", quality=90, subsampling=0, comment=_SIGNATURE)
        progress.advance("Writing images", done, len(paths))


def is_signed(file: File) -> bool:
    try:
        with header(file, str(file), 1) as image:
            return image.info.get("comment") in (_SIGNATURE, _SIGNATURE.encode())
    except RungError:
        return False
