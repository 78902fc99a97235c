"""Images from folders, archives, tables, IDX files and arrays, decoded once into bytes.

Importing this package imports neither torch nor Pillow. Augmentation is in ``images.augment``.
"""

from rung.data.class_folders import DEV, TEST, TRAIN
from rung.data.images.decoding import Decoded, Survey, decode, survey
from rung.data.images.layouts import list_images
from rung.data.images.listing import LABEL, Listing
from rung.data.images.look import holds_images
from rung.data.images.opening import open_image

__all__ = [
    "DEV",
    "LABEL",
    "TEST",
    "TRAIN",
    "Decoded",
    "Listing",
    "Survey",
    "decode",
    "holds_images",
    "list_images",
    "open_image",
    "survey",
]
