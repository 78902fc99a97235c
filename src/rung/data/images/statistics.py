"""Statistics of a fixed sample of the images, from which their preprocessing is chosen."""

import statistics
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from rung.core.errors import RungError
from rung.data.images.decoding import Size, name_of
from rung.data.images.opening import deep_pixels, header, is_grey, too_large, upright_size
from rung.data.images.tones import Tones, value_range
from rung.data.media.listing import Listing
from rung.settings import Reading

if TYPE_CHECKING:
    from PIL.Image import Image

SURVEYED = 200
_SAME_PROPORTIONS = 1.1
_CAMERA_FORMATS, _FROM_CAMERAS = np.array([1, 5 / 4, 4 / 3, 3 / 2, 16 / 9]), 0.6

T = TypeVar("T")
Measure = Callable[["Image", Callable[[], np.ndarray | None]], T]
"""Takes an image's header, and a function that gives its pixels if they have more than 8 bits."""


@dataclass(frozen=True)
class ImageStats:
    """The median short and long side of the images, whether they are all grey, and whether they
    differ in their proportions for another reason than a camera's format."""

    side: int
    long_side: int
    grey: bool
    mixed: bool = False


def sample_image_stats(listing: Listing) -> ImageStats:
    """Measure the sizes and colour of a fixed sample of the images."""
    sizes, grey = _sizes(listing)
    aspects = np.array([width / height for width, height in sizes])
    low, high = np.quantile(aspects, [0.05, 0.95])
    apart = np.abs(np.abs(np.log(aspects))[:, None] - np.log(_CAMERA_FORMATS)).min(axis=1)
    mixed = high > _SAME_PROPORTIONS * low and np.mean(apart < 0.02) < _FROM_CAMERAS
    short, long = (statistics.median_low(map(pick, sizes)) for pick in (min, max))
    return ImageStats(short, long, grey, bool(mixed))


def typical_size(listing: Listing) -> tuple[Size, bool]:
    """The median size, squarer where shapes are mixed, and whether the images are all grey."""
    sizes, grey = _sizes(listing)
    shape = np.quantile(sizes / np.max(sizes, axis=1, keepdims=True), 0.75, axis=0)
    width, height = np.ceil(shape / shape.max() * statistics.median_low(map(max, sizes)) - 1e-6)
    return (int(height), int(width)), grey


def _sizes(listing: Listing) -> tuple[list[tuple[int, int]], bool]:
    """The sample's widths and heights, and whether all the images are grey.

    If the sample is, every header is read: the few images in colour may be a class.
    """
    if isinstance(listing.items, np.ndarray):
        _, height, width, channels = listing.items.shape
        return [(width, height)], channels < 3

    def look(most: int) -> list[tuple[tuple[int, int], bool]]:
        return sample(listing, lambda image, _: (upright_size(image), is_grey(image)), most=most)

    sizes, greys = zip(*look(SURVEYED), strict=True)
    if all(greys) and len(listing) > SURVEYED:
        return list(sizes), all(grey for _, grey in look(len(listing)))
    return list(sizes), all(greys)


def fit_tones(listing: Listing, reading: Reading) -> Tones:
    """The window of the deep images, and the background of the transparent ones."""

    def measure(image: "Image", deep: Callable[[], np.ndarray | None]) -> tuple[Any, Any]:
        if (values := deep()) is not None:
            return value_range(values), None
        return None, _foreground(image) if image.has_transparency_data else None

    ranges, foregrounds = zip(*sample(listing, measure, reading), strict=True)
    return Tones.fit(
        *([x for x in measures if x is not None] for measures in (ranges, foregrounds))
    )


def _foreground(image: "Image") -> float | None:
    """The mean grey level of what is opaque, if some of the image is not."""
    level, alpha = np.asarray(image.convert("RGBA").convert("LA"), np.float32).transpose(2, 0, 1)
    return float(np.average(level, weights=alpha)) if 0 < alpha.mean() < 0.99 * 255 else None


def sample(
    listing: Listing, measure: Measure[T], reading: Reading | None = None, most: int = SURVEYED
) -> list[T]:
    """``measure`` of each of up to ``most`` images that can be read, the same ones every time.

    With ``reading``, images over its limit of pixels are passed over, so the others may be decoded.
    """
    limit = (reading or Reading()).max_pixels

    def measured(row: int) -> T:
        picture, name = listing.items[row], name_of(listing, row)
        with header(picture, name, limit) as image:
            if reading is not None and image.width * image.height > limit:
                raise too_large(name, limit)
            return measure(image, lambda: deep_pixels(picture, image, name, limit))

    results: list[T] = []
    errors = []
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")
        for row in np.random.default_rng(0).permutation(len(listing)):
            try:
                results.append(measured(row))
            except RungError as error:
                errors.append(error)
            if len(results) == most:
                break
    if not results:
        cause = errors[0] if errors else "It lists none."
        raise RungError(f"No image in {listing.table.source} can be read. {cause}")
    return results
