"""Every image is decoded once, into one array of square uint8 pictures."""

import hashlib
import math
import os
import shutil
import statistics
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from rung import progress
from rung.data.images.listing import Listing
from rung.data.images.opening import FULL_SIZE, header, is_grey, open_image
from rung.errors import RungError
from rung.settings import Reading

SURVEYED = 200
CHUNK = 32
MEMORY_SHARE = 0.4
CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class Survey:
    """The median short side of the images, and whether they are all grey."""

    side: int
    grey: bool


@dataclass(frozen=True, eq=False)
class Decoded:
    """uint8 ``pixels`` [n, channels, size, size], and a uint64 hash of each row.

    ``sizes`` [n, 2] are the original widths and heights. A row that could not be read is black,
    has no size, and ``errors`` has a sentence that names it.
    """

    pixels: np.ndarray
    errors: dict[int, str]
    digests: np.ndarray
    sizes: np.ndarray


def survey(listing: Listing) -> Survey:
    """Judge by the headers of a fixed sample."""
    if isinstance(listing.pictures, np.ndarray):
        _, height, width, channels = listing.pictures.shape
        return Survey(min(height, width), channels < 3)
    sides, greys, errors = [], [], []
    limit = Reading().max_pixels
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")
        for row in np.random.default_rng(0).permutation(len(listing)):
            try:
                with header(listing.pictures[row], _name(listing, row), limit) as image:
                    sides.append(min(image.size))
                    greys.append(is_grey(image))
            except RungError as error:
                errors.append(error)
            if len(sides) == SURVEYED:
                break
    if not sides:
        cause = errors[0] if errors else "It lists none."
        raise RungError(f"No image in {listing.table.source} can be read. {cause}")
    return Survey(statistics.median_low(sides), all(greys))


def decode(listing: Listing, size: int, channels: int, reading: Reading) -> Decoded:
    """Resize each image's short side to ``size`` and keep the centre, in 1 or 3 channels."""
    pictures = listing.pictures
    pixels = _allocate((len(listing), channels, size, size))
    sizes = np.full((len(listing), 2), np.nan, np.float32)
    errors: dict[int, str] = {}
    ready = {(size, size, channels), (size, size, 1)}
    if isinstance(pictures, np.ndarray) and pictures.shape[1:] in ready:
        pixels[:], sizes[:] = pictures.transpose(0, 3, 1, 2), size
    else:
        errors = _fill(pixels, sizes, listing, reading)
    hashes = bytearray().join(hashlib.blake2b(row, digest_size=8).digest() for row in pixels)
    return Decoded(pixels, errors, np.frombuffer(hashes, "<u8"), sizes)


def _fill(
    pixels: np.ndarray, sizes: np.ndarray, listing: Listing, reading: Reading
) -> dict[int, str]:
    """Pillow lets go of the interpreter's lock while it decodes and resizes, so threads serve."""
    count, errors = len(listing), {}
    chunks = [range(start, min(start + CHUNK, count)) for start in range(0, count, CHUNK)]
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 16))
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL")
            results = pool.map(partial(_fill_rows, pixels, sizes, listing, reading), chunks)
            for rows, faults in zip(chunks, results, strict=True):
                errors.update(faults)
                progress.advance("Decoding images", rows.stop, count)
    finally:
        pool.shutdown(cancel_futures=True)
    return errors


def _fill_rows(
    pixels: np.ndarray, sizes: np.ndarray, listing: Listing, reading: Reading, rows: range
) -> dict[int, str]:
    from PIL.Image import Resampling

    _, channels, size, _ = pixels.shape
    errors = {}
    for row in rows:
        try:
            image = open_image(listing.pictures[row], reading, side=size, name=_name(listing, row))
        except RungError as error:
            errors[row] = str(error)
            continue
        sizes[row] = image.info[FULL_SIZE]
        image = image.resize((size, size), Resampling.BICUBIC, _centre(*image.size, size))
        values = np.asarray(image.convert("L") if channels == 1 else image)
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


def _allocate(shape: tuple[int, ...]) -> np.ndarray:
    """Zeros in memory or, if they would crowd it, in a nameless file that goes with the array."""
    size = math.prod(shape)
    if size <= MEMORY_SHARE * available_memory():
        return np.zeros(shape, np.uint8)
    folder = tempfile.gettempdir()
    if size > (free := shutil.disk_usage(folder).free):
        raise RungError(
            f"The decoded images take {size / 1e9:,.1f} GB, and {folder} has {free / 1e9:,.1f} GB "
            "free. Point TMPDIR at a larger disk, or lower --set image_size."
        )
    with tempfile.TemporaryFile(prefix="rung-images-") as file:
        return np.memmap(file, np.uint8, "w+", shape=shape)


def available_memory() -> int:
    """Bytes that the machine has to spare, or a container's limit if that is less."""
    import psutil

    sizes = [psutil.virtual_memory().available]
    for path in CGROUP_LIMITS:
        with suppress(OSError, ValueError):
            sizes.append(int(Path(path).read_text()))
    return min(sizes)
