"""Images from folders, archives, tables, IDX files and arrays, decoded once into bytes.

Importing this package imports neither torch nor Pillow. Augmentation is in ``images.augment``.
"""

from functools import partial

from rung.data.images.decoding import DecodedImages, decode
from rung.data.images.medium import IMAGES
from rung.data.images.opening import open_image
from rung.data.images.statistics import ImageStats, sample_image_stats
from rung.data.media.layouts import holds, list_files
from rung.data.media.listing import Listing

list_images, holds_images = partial(list_files, IMAGES), partial(holds, IMAGES)

__all__ = [
    "IMAGES",
    "DecodedImages",
    "ImageStats",
    "Listing",
    "decode",
    "holds_images",
    "list_images",
    "open_image",
    "sample_image_stats",
]
