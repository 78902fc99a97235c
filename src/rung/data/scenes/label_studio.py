"""Label Studio's regions on images, whose coordinates are percentages of the image's sides."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from rung.core.errors import RungError, listing
from rung.data.images import IMAGES
from rung.data.media.locating import local_path
from rung.data.reading.cells import format_cell
from rung.data.reading.label_studio import Item, Result, read_export
from rung.data.scenes.documents import Document, ListedImage, expecting
from rung.data.scenes.record import (
    OBJECT,
    RELATIVE,
    Annotations,
    Point,
    Shape,
    numbers,
    stated_size,
)
from rung.data.scenes.regions import Bitmap, Polygons
from rung.data.scenes.shapes import group_points
from rung.data.trees import File
from rung.settings import Settings

_PLACES = frozenset({"x", "points", "rle", "vertices", "imageDataURL"})
_ANSWERS = ("choices", "taxonomy", "textarea", "rating", "number", "datetime", "labels")
"""An answer about one region repeats that region's place."""
_CHANNELS, _OPAQUE = 4, 0.5


def read_label_studio(file: File, settings: Settings, named: bool) -> Document | None:
    """Read an export in JSON, JSON-MIN or CSV, or give ``None`` if it has no regions on images.

    A ``target`` chooses among the controls of the project, and may be one that draws no regions.
    """
    items = read_export(file, settings) or []
    controls = {result.name for item in items for result in item.results or ()}
    wanted = controls.intersection(settings.target) or controls

    def regions(item: Item) -> list[Result]:
        results = (result for result in item.results or () if result.name in wanted)
        return [r for r in results if r.kind not in _ANSWERS and not _PLACES.isdisjoint(r.value)]

    if not (drawn := {result.name for item in items for result in regions(item)}):
        return None
    field, images = _image_field(items, file, settings), []
    with expecting("Label Studio's export", file):
        for item in items:
            path = str(item.data[field])
            if damaged := [name for name in drawn if item.data.get(name)]:
                raise RungError(f"The {damaged[0]!r} of {path} in {file} is not a list of regions.")
            marks = _annotations(regions(item), f"A region of {path} in {file}", settings)
            images.append(ListedImage(path, marks, annotated=item.results is not None))
    return Document(images)


def _image_field(items: Sequence[Item], file: File, settings: Settings) -> str:
    data = items[0].data
    if settings.image_column in data:
        return str(settings.image_column)
    fields = [name for name, cell in data.items() if IMAGES.names(local_path(str(cell)))]
    if len(fields or data) != 1:
        raise RungError(
            f"Say which field of {file} names the images, with --set image_column=NAME. It has "
            f"{listing(data)}."
        )
    return next(iter(fields or data))


def _annotations(results: Sequence[Result], place: str, settings: Settings) -> Annotations:
    sizes = (stated_size(*map(r.value.get, ("original_width", "original_height"))) for r in results)
    size = next(filter(None, sizes), RELATIVE)
    scale, shapes, points = np.divide(size, 100), [], list[tuple[Any, str, Point]]()
    for result in results:
        for label in map(format_cell, result.labels or [OBJECT]):
            if result.kind.startswith("keypoint"):
                x, y = (scale * numbers(map(result.value.__getitem__, "xy"), place)).tolist()
                points.append((result.parent, label, (x, y)))
            else:
                shapes.append(_shape(result, label, scale, place, settings))
    return Annotations(shapes=[*shapes, *group_points(points)], stated=size if results else None)


def _shape(result: Result, label: str, scale: np.ndarray, place: str, settings: Settings) -> Shape:
    value, kind = result.value, result.kind.removesuffix("labels")

    def pair(*keys: str) -> list[float]:
        return (scale * numbers(map(value.__getitem__, keys), place)).tolist()

    (degrees,) = numbers([value.get("rotation") or 0], place)
    if kind == "rectangle":
        (x, y), (width, height) = pair("x", "y"), pair("width", "height")
        if not degrees:
            return Shape(label, (x, y, x + width, y + height))
        turned = Polygons.rectangle((x, y, x + width, y + height), place).rotate(degrees, (x, y))
        return Shape(label, turned.bounds(), turned)
    if kind == "polygon":
        return Shape(label, region=Polygons([np.asarray(value["points"], float) * scale], place))
    if kind == "ellipse":
        (x, y), radii = pair("x", "y"), pair("radiusX", "radiusY")
        return Shape(label, region=Polygons.ellipse(x, y, radii, place).rotate(degrees, (x, y)))
    if "rle" in value:
        return Shape(label, region=Bitmap(partial(_unpack, value, settings.max_pixels), place))
    return Shape(label, other=kind or "unnamed")


def _unpack(value: Mapping[str, Any], max_pixels: int) -> np.ndarray:
    """The pixels of a brush's RGBA image that are over half as opaque as its most opaque one.

    The code is a stream of bits: the count of bytes, their width, and four widths of lengths. Each
    stretch then has a flag for a run or single bytes, which width its length has, and that length.
    """
    width, height = int(value["original_width"]), int(value["original_height"])
    bits, position = "".join(map("{:08b}".format, bytes(value["rle"]))), 0

    def take(count: int) -> int:
        nonlocal position
        position += count
        return int(bits[position - count : position], 2)

    total, word, widths = take(32), take(5) + 1, [take(4) + 1 for _ in range(4)]
    if not total == _CHANNELS * width * height <= _CHANNELS * max_pixels:
        raise ValueError("The code does not fill the image.")
    rgba, done = np.zeros(total, np.uint8), 0
    while done < total:
        is_run, length = take(1), take(widths[take(2)]) + 1
        rgba[done : done + length] = take(word) if is_run else [take(word) for _ in range(length)]
        done += length
    alpha = rgba[_CHANNELS - 1 :: _CHANNELS].reshape(height, width)
    return alpha > _OPAQUE * alpha.max()
