"""Images as a medium: their files, and their forms in memory."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd

from rung.core.errors import RungError
from rung.data.images.arrays import IDX_IMAGES, as_images, list_idx
from rung.data.media.listing import Absent, Listing, list_items, make_listing
from rung.data.media.medium import Medium
from rung.data.table import Table
from rung.data.trees import IMAGE_SUFFIXES, File, Tree
from rung.settings import Reading

if TYPE_CHECKING:
    from PIL.Image import Image

Picture: TypeAlias = "File | bytes | np.ndarray | Image | Absent"


class Images(Medium):
    """The ``Medium`` of images."""

    noun, suffixes, formats = "image", IMAGE_SUFFIXES, "JPEG, PNG, WebP, HEIC"
    folders, column = ("images", "img", "imgs", "photos"), "image_column"

    def is_in_memory(self, source: Any) -> bool:
        return hasattr(source, "getbands") or getattr(source, "ndim", 0) in (3, 4)

    def is_content(self, content: bytes) -> bool:
        from rung.data.images.opening import header

        with suppress(RungError), header(content, "", 1):
            return True
        return False

    def in_memory(self, source: Any) -> Listing:
        is_one = getattr(source, "ndim", 0) == 3 and source.shape[2] == 3  # [height, width, RGB]
        if is_one or hasattr(source, "getbands") or isinstance(source, bytes):
            source = [source]
        if getattr(source, "ndim", 1) > 1:
            images = as_images(np.asarray(source), "The array")
            return make_listing(Table("the array", len(images), {}), images)
        if not isinstance(source, list | tuple | np.ndarray | pd.Series):
            raise RungError(
                f"Cannot read images from a value of type {type(source).__name__}. "
                "Give a path, a DataFrame, an array, or a list of paths or PIL images."
            )
        return list_items(source, _picture, self.noun)

    def tagged(self, path: Path, reading: Reading) -> Listing | None:
        from rung.data.scenes.tags import list_tagged

        return list_tagged(path, reading)

    def is_packed(self, name: str) -> bool:
        return bool(IDX_IMAGES.search(name))

    def packed(
        self, tree: Tree, files: Mapping[str, File], reading: Reading, labelled: bool
    ) -> Listing:
        return list_idx(tree, files, reading, labelled)


IMAGES = Images()


def _picture(item: Any, row: int) -> Picture:
    if isinstance(item, bytes) or hasattr(item, "getbands"):
        return item
    if getattr(item, "ndim", 0) in (2, 3):
        return as_images(np.asarray(item)[None], f"Image {row}")[0]
    raise RungError(f"Item {row} of the list, of type {type(item).__name__}, is no image or path.")
