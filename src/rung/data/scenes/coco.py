"""COCO: a JSON file for each set, which lists its images, categories and annotations."""

import json
import posixpath
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pandas as pd

from rung.core.errors import RungError, listing
from rung.core.records import Finding
from rung.data.class_folders import TRAIN, part_named
from rung.data.images import IMAGES
from rung.data.media.listing import Absent
from rung.data.media.locating import Home
from rung.data.reading.cells import format_cell
from rung.data.scenes.layout import FolderLayout, part_of
from rung.data.scenes.record import (
    Annotations,
    Box,
    Entry,
    Point,
    Scenes,
    count_note,
    numbers,
    scenes_of,
    stated_size,
)
from rung.data.table import Table
from rung.data.text.files import read_text
from rung.data.trees import File, printable

IMAGE_ID = "image_id"
SIGNED = {"description": "Predictions of rung"}
MAX_FILES = 20
"""A folder with more JSON files has one for each image, which is another format."""

Documents = dict[str, dict[str, Any]]


def coco_documents(layout: FolderLayout, names: Sequence[str] | None = None) -> Documents:
    """Load those of the JSON files that are COCO's.

    One that was asked for by name must be, and only so are rung's own predictions taken for labels.
    """
    documents = {}
    files = layout.ending(".json") if names is None else names
    for name in files if len(files) <= MAX_FILES else ():
        file = layout.everything[name]
        text = read_text(file, layout.reading)
        if names is None and not ('"images"' in text or '"annotations"' in text):
            continue
        try:
            document = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise RungError(f"{file} is not valid JSON: {error}.") from error
        keys = ("images", "annotations", "categories")
        if isinstance(document, dict) and all(isinstance(document.get(k), list) for k in keys):
            if names is not None or document.get("info") != SIGNED:
                documents[name] = document
        elif names is not None:
            raise RungError(f"{file} is not COCO JSON, which has lists of {listing(keys)}.")
    return documents


def has_points(document: dict[str, Any]) -> bool:
    """Whether any annotation of a COCO document has keypoints."""
    return any(isinstance(item, dict) and item.get("keypoints") for item in document["annotations"])


def read_coco(layout: FolderLayout, documents: Documents, points: bool) -> Scenes:
    """Read the boxes or, with ``points``, the keypoints of COCO documents."""
    fitting = {
        name: content for name, content in documents.items() if has_points(content) == points
    }
    entries, notes = list[Entry](), list[Finding]()
    names: dict[str, int] = {}
    homes: dict[str, str] = {}
    for name, document in (fitting or documents).items():
        file = layout.everything[name]
        try:
            added, added_names, added_notes = _read(layout, name, document, points)
        except (KeyError, TypeError, AttributeError) as error:
            fault = (
                f"lacks the key {error}" if isinstance(error, KeyError) else "has the wrong type"
            )
            raise RungError(f"An entry in {file} {fault}, so it is not COCO JSON.") from error
        if again := next(
            (entry.id for entry in added if homes.setdefault(entry.id, name) != name), None
        ):
            raise RungError(
                f"{homes[again]} and {name} in {layout.source} both annotate {again}. Give the "
                "file to read, and others with --dev or --test."
            )
        if points and names and list(names) != list(added_names):
            raise RungError(f"The JSON files of {layout.source} name different keypoints.")
        entries, notes, names = entries + added, notes + added_notes, added_names | names
    order = sorted(names, key=names.__getitem__)
    keys = [
        image["id"] for document in (fitting or documents).values() for image in document["images"]
    ]
    table = Table(layout.source, len(entries), {}, {IMAGE_ID: pd.Series(keys)})
    return scenes_of(layout.source, entries, notes, order, (names[name] for name in order), table)


def _read(
    layout: FolderLayout, name: str, document: dict[str, Any], points: bool
) -> tuple[list[Entry], dict[str, int], list[Finding]]:
    place, images = str(layout.everything[name]), document["images"]
    labels = {format_cell(item["id"]): format_cell(item["name"]) for item in document["categories"]}
    by_image: dict[str, list[Any]] = defaultdict(list)
    for item in document["annotations"]:
        by_image[format_cell(item["image_id"])].append(item)
    keys = [format_cell(image["id"]) for image in images]
    if len(set(keys)) < len(keys):
        raise RungError(f"{place} gives one id to several images, so their marks are mixed up.")
    part = part_named(posixpath.basename(name))
    part = part_of(name) if part is None else part
    cells = [str(image["file_name"]) for image in images]
    entries, crowded = [], []
    for key, image, cell, file in zip(
        keys, images, cells, _locate(layout, name, cells, part), strict=True
    ):
        size = stated_size(image.get("width"), image.get("height"))
        if points:
            objects = [pose for item in by_image[key] if any(pose := _points(item, place))]
            if len(objects) > 1:
                crowded.append(cell)
            annotations = Annotations(points=max(objects, key=_extent, default=()), stated=size)
        else:
            annotations = Annotations(
                tuple(_box(item, labels, place) for item in by_image[key]), stated=size
            )
        picture = file or Absent(f"{cell}, which {place} lists, does not exist.")
        image_part = part if part is not None else part_of(cell)
        entries.append(Entry(printable(file or cell), picture, image_part or TRAIN, annotations))
    lost = [key for key in by_image.keys() - set(keys) for _ in by_image[key]]
    notes = count_note(place, sorted(lost), "annotations are for ids that no image has", "warning")
    advice = "To learn from them all, crop each object into an image of its own."
    what = "images have several objects, of which only the largest is used"
    notes += count_note(place, crowded, what, "warning", advice)
    if points:
        named = next(
            (item["keypoints"] for item in document["categories"] if item.get("keypoints")), ()
        )
        return entries, {str(point): number for number, point in enumerate(named)}, notes
    ids = {
        label: int(key) if key.isdecimal() else n for n, (key, label) in enumerate(labels.items())
    }
    return entries, ids, notes


def _locate(
    layout: FolderLayout, name: str, cells: list[str], part: int | None
) -> list[File | None]:
    """Beside the file, or else in a folder of its split, as ``val2017`` beside ``annotations``."""
    folder = posixpath.dirname(name)
    of_part = {
        posixpath.dirname(n) for n in layout.images if part is not None and part_of(n) == part
    }
    homes = [folder, *sorted(of_part)[:MAX_FILES], posixpath.join(folder, "images")]
    tries = ([layout.tree.find(posixpath.join(home, cell)) for cell in cells] for home in homes)
    files = max(tries, key=lambda located: sum(map(bool, located)))
    if not any(files):
        files = Home(IMAGES, layout.tree, "", posixpath.basename(name)).locate(cells)
    if cells and not any(files):
        raise RungError(
            f"None of the images that {layout.everything[name]} lists, such as {cells[0]!r}, "
            f"is in {layout.tree.path}."
        )
    return files


def _box(annotation: Any, labels: dict[str, str], place: str) -> Box:
    place = f"Annotation {annotation.get('id', '')} in {place}"
    if len(values := numbers(annotation["bbox"], f"The bbox of a{place[1:]}")) != 4:
        raise RungError(f"{place} should have a bbox of x, y, width and height.")
    if (key := format_cell(annotation["category_id"])) not in labels:
        raise RungError(f"{place} has the category {key}, which is not among {listing(labels)}.")
    if not labels[key]:
        raise RungError(f"{place} has the category {key}, which has no name.")
    x, y, width, height = values
    crowd = annotation.get("iscrowd") not in (None, 0, "0")
    return Box(labels[key], (x, y, x + width, y + height), crowd)


def _points(annotation: Any, place: str) -> tuple[Point, ...]:
    """COCO's 0 is a point with no label. Its 1, covered but labelled, is used like its 2."""
    place = f"The keypoints of annotation {annotation.get('id', '')} in {place}"
    if len(values := numbers(annotation.get("keypoints") or (), place)) % 3:
        raise RungError(f"{place} should be triples of x, y and visibility.")
    triples = zip(values[::3], values[1::3], values[2::3], strict=True)
    return tuple((x, y) if seen > 0 else None for x, y, seen in triples)


def _extent(points: Sequence[Point]) -> float:
    xs, ys = zip(*filter(None, points), strict=True)
    return max(xs) - min(xs) + max(ys) - min(ys)
