"""Every image is decoded once, into one array of uint8 pictures of one size."""

import hashlib
import math
import shutil
import statistics
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from rung import progress
from rung.cores import usable_cores
from rung.data.images.opening import FULL_SIZE, header, is_grey, open_image, upright_size
from rung.data.media.listing import Listing
from rung.data.memory import available_memory
from rung.errors import RungError
from rung.settings import Reading

if TYPE_CHECKING:
    from PIL.Image import Image

Size = tuple[int, int]
"""Height and width."""
_Fit = Callable[["Image"], "Image"]

SURVEYED = 200
CHUNK = 32
MEMORY_SHARE = 0.4


@dataclass(frozen=True)
class Survey:
    """The median short side of the images, and whether they are all grey."""

    side: int
    grey: bool


@dataclass(frozen=True, eq=False)
class Decoded:
    """uint8 ``pixels`` [n, channels, height, width], and a uint64 hash of each row.

    ``sizes`` [n, 2] are the original widths and heights. A row that could not be read is black,
    has no size, and ``errors`` has a sentence that names it.
    """

    pixels: np.ndarray
    errors: dict[int, str]
    digests: np.ndarray
    sizes: np.ndarray


def survey(listing: Listing) -> Survey:
    sizes, grey = _sampled(listing)
    return Survey(statistics.median_low(map(min, sizes)), grey)


def survey_whole(listing: Listing) -> tuple[Size, bool]:
    """The median size, squarer where shapes are mixed, and whether the images are all grey."""
    sizes, grey = _sampled(listing)
    shape = np.quantile(sizes / np.max(sizes, axis=1, keepdims=True), 0.75, axis=0)
    width, height = np.ceil(shape / shape.max() * statistics.median_low(map(max, sizes)) - 1e-6)
    return (int(height), int(width)), grey


def _sampled(listing: Listing) -> tuple[list[tuple[int, int]], bool]:
    """The widths and heights in the headers of a fixed sample, and whether it is all grey."""
    if isinstance(listing.items, np.ndarray):
        _, height, width, channels = listing.items.shape
        return [(width, height)], channels < 3
    sizes, greys, errors = [], [], []
    limit = Reading().max_pixels
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")
        for row in np.random.default_rng(0).permutation(len(listing)):
            try:
                with header(listing.items[row], _name(listing, row), limit) as image:
                    sizes.append(upright_size(image))
                    greys.append(is_grey(image))
            except RungError as error:
                errors.append(error)
            if len(sizes) == SURVEYED:
                break
    if not sizes:
        cause = errors[0] if errors else "It lists none."
        raise RungError(f"No image in {listing.table.source} can be read. {cause}")
    return sizes, all(greys)


def decode(listing: Listing, size: int, channels: int, reading: Reading) -> Decoded:
    """Resize each image's short side to ``size`` and keep the centre, in 1 or 3 channels."""
    from PIL.Image import Resampling

    def cropped(image: "Image") -> "Image":
        return image.resize((size, size), Resampling.BICUBIC, _centre(*image.size, size))

    return _decode(listing, (channels, size, size), cropped, reading)


def decode_whole(listing: Listing, frame: Size, channels: int, reading: Reading) -> Decoded:
    """Put all of each image on black, where ``placed`` says."""
    from PIL import Image as images

    def framed(image: "Image") -> "Image":
        left, top, width, height = placed(image.info[FULL_SIZE], frame)
        whole = images.new(image.mode, frame[::-1])
        whole.paste(image.resize((width, height), images.Resampling.BICUBIC), (left, top))
        return whole

    return _decode(listing, (channels, *frame), framed, reading)


def placed(size: tuple[float, float], frame: Size) -> tuple[int, int, int, int]:
    """The left, top, width and height in ``frame`` of an image of this width and height."""
    zoom = min(frame[1] / float(size[0]), frame[0] / float(size[1]))
    width, height = (max(round(float(side) * zoom), 1) for side in size)
    return (frame[1] - width) // 2, (frame[0] - height) // 2, width, height


def _decode(listing: Listing, shape: tuple[int, int, int], fit: _Fit, reading: Reading) -> Decoded:
    pictures, (channels, height, width) = listing.items, shape
    pixels = allocate((len(listing), *shape))
    sizes = np.full((len(listing), 2), np.nan, np.float32)
    errors: dict[int, str] = {}
    ready = {(height, width, channels), (height, width, 1)}
    if isinstance(pictures, np.ndarray) and pictures.shape[1:] in ready:
        pixels[:], sizes[:] = pictures.transpose(0, 3, 1, 2), (width, height)
    else:
        errors = _fill(partial(_fill_rows, pixels, sizes, listing, fit, reading), len(listing))
    hashes = bytearray().join(hashlib.blake2b(row, digest_size=8).digest() for row in pixels)
    return Decoded(pixels, errors, np.frombuffer(hashes, "<u8"), sizes)


def _fill(fill_rows: Callable[[range], dict[int, str]], count: int) -> dict[int, str]:
    """Pillow lets go of the interpreter's lock while it decodes and resizes, so threads serve."""
    errors = {}
    chunks = [range(start, min(start + CHUNK, count)) for start in range(0, count, CHUNK)]
    pool = ThreadPoolExecutor(min(usable_cores(), 16))
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL")
            results = pool.map(fill_rows, chunks)
            for rows, faults in zip(chunks, results, strict=True):
                errors.update(faults)
                progress.advance("Decoding images", rows.stop, count)
    finally:
        pool.shutdown(cancel_futures=True)
    return errors


def _fill_rows(
    pixels: np.ndarray,
    sizes: np.ndarray,
    listing: Listing,
    fit: _Fit,
    reading: Reading,
    rows: range,
) -> dict[int, str]:
    channels, size = pixels.shape[1], max(pixels.shape[2:])
    errors = {}
    for row in rows:
        try:
            image = open_image(listing.items[row], reading, side=size, name=_name(listing, row))
        except RungError as error:
            errors[row] = str(error)
            continue
        sizes[row] = image.info[FULL_SIZE]
        values = np.asarray(fit(image).convert("L") if channels == 1 else fit(image))
        pixels[row] = values if values.ndim == 2 else values.transpose(2, 0, 1)
    return errors


def _centre(width: int, height: int, size: int) -> tuple[float, float, float, float]:
    """The middle square, on whole pixels if it needs no resizing: half a pixel would blur it."""
    side = min(width, height)
    left, top = (
        spare // 2 if side == size else spare / 2 for spare in (width - side, height - side)
    )
    return left, top, left + side, top + side


def _name(listing: Listing, row: int) -> str:
    name = str(listing.ids[row])
    return f"Image {name}" if name.isdigit() else name


def allocate(shape: tuple[int, ...], dtype: type = np.uint8) -> np.ndarray:
    """Zeros in memory or, if they would crowd it, in a nameless file that goes with the array."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= MEMORY_SHARE * available_memory():
        return np.zeros(shape, dtype)
    folder = tempfile.gettempdir()
    if size > (free := shutil.disk_usage(folder).free):
        raise RungError(
            f"The decoded images take {size / 1e9:,.1f} GB, and {folder} has {free / 1e9:,.1f} GB "
            "free. Point TMPDIR at a larger disk, or lower --set image_size."
        )
    with tempfile.TemporaryFile(prefix="rung-images-") as file:
        return np.memmap(file, dtype, "w+", shape=shape)
