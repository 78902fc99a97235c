"""COCO: a JSON file for each set, which lists its images, categories and annotations."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from rung.core.errors import RungError, listing
from rung.data.reading.cells import format_cell
from rung.data.scenes.documents import Document, ListedImage, expecting, parse_json
from rung.data.scenes.record import (
    Annotations,
    Point,
    Shape,
    count_note,
    numbers,
    stated_area,
    stated_size,
)
from rung.data.scenes.regions import Bitmap, Polygons, Region, expand_runs
from rung.data.text.files import read_text
from rung.data.trees import File
from rung.settings import Reading

SIGNED = {"description": "Predictions of rung"}
_KEYS = ("images", "annotations", "categories")


def read_coco(file: File, reading: Reading, named: bool) -> Document | None:
    """Read a COCO file, or give ``None`` for other JSON.

    A file that the user has ``named`` must be COCO's, and only so are rung's own predictions taken
    for labels.
    """
    text = read_text(file, reading)
    if not (named or '"images"' in text or '"annotations"' in text):
        return None
    content = parse_json(text, file)
    if not isinstance(content, dict) or not all(isinstance(content.get(k), list) for k in _KEYS):
        if named:
            raise RungError(f"{file} is not COCO JSON, which has lists of {listing(_KEYS)}.")
        return None
    if not named and content.get("info") == SIGNED:
        return None
    with expecting("COCO JSON", file):
        return _document(content, str(file), reading)


def _document(content: dict[str, Any], place: str, reading: Reading) -> Document:
    categories = {format_cell(item["id"]): item for item in content["categories"]}
    by_image, used = defaultdict(list), set[str]()
    for item in content["annotations"]:
        used.add(format_cell(item["category_id"]))
        by_image[format_cell(item["image_id"])].append(_shape(item, categories, place, reading))
    keys = [format_cell(image["id"]) for image in content["images"]]
    if len(set(keys)) < len(keys):
        raise RungError(f"{place} gives one id to several images, so their marks are mixed up.")
    images = []
    for key, image in zip(keys, content["images"], strict=True):
        size = stated_size(image.get("width"), image.get("height"))
        marks = Annotations(shapes=by_image[key], stated=size, layered=False)
        images.append(ListedImage(str(image["file_name"]), marks, id=image["id"]))
    lost = [key for key in by_image.keys() - set(keys) for _ in by_image[key]]
    notes = count_note(place, sorted(lost), "annotations are for ids that no image has", "warning")
    # Roboflow adds a parent category with no annotations, which may have the name of a real one.
    ordered = sorted(enumerate(categories), key=lambda entry: entry[1] in used)
    classes = {
        format_cell(categories[key]["name"]): int(key) if key.isdecimal() else position
        for position, key in ordered
    }
    return Document(images, classes, notes)


def _shape(item: Any, categories: Mapping[str, Any], file: str, reading: Reading) -> Shape:
    place = f"Annotation {item.get('id', '')} in {file}"
    region, box = _region(item.get("segmentation"), place, reading), None
    if item.get("bbox") or not (region or item.get("keypoints")):
        if len(values := numbers(item["bbox"], f"The bbox of a{place[1:]}")) != 4:
            raise RungError(f"{place} should have a bbox of x, y, width and height.")
        x, y, width, height = values
        box = x, y, x + width, y + height
    if (key := format_cell(item["category_id"])) not in categories:
        raise RungError(
            f"{place} has the category {key}, which is not among {listing(categories)}."
        )
    if not (label := format_cell(categories[key]["name"])):
        raise RungError(f"{place} has the category {key}, which has no name.")
    points = _points(item.get("keypoints") or (), categories[key].get("keypoints") or (), place)
    crowd = item.get("iscrowd") not in (None, 0, "0")
    return Shape(label, box, region, points, crowd=crowd, area=stated_area(item.get("area")))


def _points(triples: Any, names: Sequence[Any], place: str) -> list[tuple[str, Point]]:
    """COCO's 0 is a point with no label. Its 1, covered but labelled, is used like its 2."""
    if not triples:
        return []
    place = f"The keypoints of a{place[1:]}"
    values = numbers(triples, place)
    if len(values) % 3 or (names and len(values) != 3 * len(names)):
        count = f"{len(names)} " if names else ""
        raise RungError(f"{place} should be {count}triples of x, y and visibility.")
    rows = zip(
        names or range(len(values) // 3), values[::3], values[1::3], values[2::3], strict=True
    )
    return [(str(name), (x, y) if seen > 0 else None) for name, x, y, seen in rows]


def _region(segmentation: Any, place: str, reading: Reading) -> Region | None:
    if isinstance(segmentation, dict) and segmentation:
        return Bitmap(partial(_unpack, segmentation, reading.max_pixels), place)
    if not isinstance(segmentation, list) or not any(segmentation):
        return None
    nested = isinstance(segmentation[0], list)
    return Polygons([*filter(None, segmentation)] if nested else [segmentation], place)


def _unpack(code: Mapping[str, Any], max_pixels: int) -> np.ndarray:
    """COCO's runs go down the columns."""
    (height, width), runs = code["size"], code["counts"]
    runs = _parse_runs(runs) if isinstance(runs, str) else runs
    return expand_runs(runs, (width, height), max_pixels).T


def _parse_runs(text: str) -> list[int]:
    """Each character is 48 plus five bits of a signed number, lowest first, and a sixth bit that
    says more follow. From the fourth on, a number is the change from the run before the last."""
    runs, number, bits = list[int](), 0, 0
    for character in text:
        group = ord(character) - 48
        number, bits = number | (group & 31) << bits, bits + 5
        if not group & 32:
            number -= (1 << bits) if group & 16 else 0
            runs.append(number + (runs[-2] if len(runs) > 2 else 0))
            number = bits = 0
    return runs
