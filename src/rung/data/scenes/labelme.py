"""LabelMe: a JSON file for each image, with shapes in pixels, flags, and perhaps the image."""

import base64
import math
import posixpath
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from rung.core.errors import RungError
from rung.data.class_folders import TRAIN
from rung.data.images.medium import Picture
from rung.data.images.opening import open_image
from rung.data.media.listing import Absent
from rung.data.reading.cells import format_cell, level_key
from rung.data.scenes.documents import expecting, parse_json
from rung.data.scenes.layout import FolderLayout, part_of
from rung.data.scenes.record import (
    Annotations,
    Entry,
    Point,
    Scenes,
    Shape,
    count_note,
    numbers,
    scenes_of,
    stated_size,
)
from rung.data.scenes.regions import Bitmap, Polygons
from rung.data.scenes.shapes import group_points
from rung.data.text.files import read_text
from rung.data.trees import File, portable_name, printable, start_of
from rung.settings import Reading


def is_labelme(file: File) -> bool:
    """Whether a JSON file is LabelMe's."""
    start = start_of(file)
    keys = (b'"shapes"', b'"imagePath"', b'"imageData"', b'"shape_type"')
    return sum(key in start for key in keys) > 1


def labelme_files(layout: FolderLayout) -> list[str]:
    """The JSON files that are LabelMe's. A few are looked at first, to tell if any is."""
    names = layout.ending(".json")
    if not any(is_labelme(layout.everything[name]) for name in names[:: len(names) // 10 + 1]):
        return []
    paired = set(layout.partners(layout.images, names, sure=False).values())
    return [name for name in names if name in paired or is_labelme(layout.everything[name])]


def read_labelme(layout: FolderLayout, names: Sequence[str], whole: bool = True) -> Scenes:
    """Read these files. If they are the ``whole`` set, images without one are counted."""
    images = {name: image for image, name in layout.partners(layout.images, names).items()}
    entries = []
    for name in names:
        file = layout.everything[name]
        content = parse_json(read_text(file, layout.reading), file)
        with expecting("LabelMe's JSON", file):
            marks = _annotations(content, file, layout.reading)
            picture = (
                layout.files[images[name]] if name in images else _image(content, name, layout)
            )
        shown = printable(file if isinstance(picture, bytes | Absent) else picture)
        entries.append(Entry(shown, picture, part_of(name) or TRAIN, marks))
    annotated = {entry.id for entry in entries}
    bare = [name for name in layout.images if whole and layout.id_of(name) not in annotated]
    advice = "To use one as an example with no objects, save it in LabelMe with no shapes."
    what = "images have no JSON file, and are left out"
    return scenes_of(
        layout.source, entries, count_note(layout.source, bare, what, "warning", advice)
    )


def _image(content: Any, name: str, layout: FolderLayout) -> Picture:
    path = portable_name(posixpath.join(posixpath.dirname(name), content.get("imagePath") or ""))
    if file := layout.tree.find(path):
        return file
    if content.get("imageData"):
        return base64.b64decode(content["imageData"])
    return Absent(f"{path}, which {layout.everything[name]} annotates, does not exist.")


def _annotations(content: Any, file: File, reading: Reading) -> Annotations:
    """Polygons with one label and one ``group_id`` are the visible parts of one object."""
    shapes, points = list[Shape](), list[tuple[Any, str, Point]]()
    parts: dict[tuple[str, Any], list[Any]] = defaultdict(list)
    for number, item in enumerate(content["shapes"], 1):
        place, kind = f"Shape {number} in {file}", level_key(item.get("shape_type")) or "polygon"
        if not (label := format_cell(item["label"])):
            raise RungError(f"{place} has no label.")
        pairs, group = [numbers(pair, place) for pair in item["points"]], item.get("group_id")
        if kind in ("point", "points"):
            points += [(group, label, (x, y)) for x, y in pairs]
        elif kind == "polygon" and group is not None:
            if not (rings := parts[label, group]):
                shapes.append(Shape(label, region=Polygons(rings, place)))
            rings.append(pairs)
        else:
            shapes.append(_shape(item, kind, label, pairs, place, reading))
    tags = [format_cell(name) for name, is_set in (content.get("flags") or {}).items() if is_set]
    size = stated_size(content.get("imageWidth"), content.get("imageHeight"))
    return Annotations(shapes=[*shapes, *group_points(points)], tags=tags, stated=size)


def _shape(
    item: Any, kind: str, label: str, pairs: Sequence[Any], place: str, reading: Reading
) -> Shape:
    outline = Polygons([pairs], place)
    if kind == "rectangle":
        return Shape(label, outline.bounds())
    if kind in ("oriented_rectangle", "rotation"):
        return Shape(label, outline.bounds(), outline)
    if kind == "polygon":
        return Shape(label, region=outline)
    if kind == "circle":
        (x, y), edge = pairs
        return Shape(label, region=Polygons.ellipse(x, y, [math.dist((x, y), edge)] * 2, place))
    if kind == "mask":
        left, top = map(int, pairs[0])
        unpack = partial(_unpack, item["mask"], place, reading)
        return Shape(label, region=Bitmap(unpack, place, left, top))
    return Shape(label, other=kind)


def _unpack(png: str, place: str, reading: Reading) -> np.ndarray:
    image = open_image(base64.b64decode(png), reading, name=place)
    return np.atleast_3d(np.asarray(image)).max(axis=2) > 0
