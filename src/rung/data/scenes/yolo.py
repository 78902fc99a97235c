"""YOLO: a text file for each image, and a YAML with the classes and the splits.

A row is a class's number and then a box, a box and a pose's points, or a polygon, all scaled to
0 to 1.
"""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from rung.core.errors import RungError, listing
from rung.core.records import Finding
from rung.data.class_folders import PARTS, TRAIN
from rung.data.images import IMAGES
from rung.data.media.locating import Home
from rung.data.scenes.layout import FolderLayout, part_of, stem_of
from rung.data.scenes.record import (
    IF_UNLABELLED,
    RELATIVE,
    Annotations,
    Entry,
    Point,
    Scenes,
    Shape,
    count_note,
    numbers,
    scenes_of,
)
from rung.data.scenes.regions import Polygons
from rung.data.scenes.voc import BACKGROUND
from rung.data.text.files import read_lines, read_text
from rung.data.trees import File, portable_name
from rung.settings import Reading

_ROW = re.compile(r"\s*\d+(?:\.0*)?(?:[ \t]+[-+.,\deE]+){4}")
_NAMES = ("classes.txt", "classes.names", "obj.names", "_darknet.labels")
_MAX_OUTSIDE, _MAX_STEPS_APART, _MAX_POINTS = 1.5, 3, 10_000


def _first_labels(layout: FolderLayout) -> str | None:
    """The first text of an image's name that is not empty. ``None`` if no image has a file."""
    paired = layout.partners(layout.images, layout.ending(".txt"), sure=False)
    texts = (read_text(layout.everything[name], layout.reading) for name in paired.values())
    return next(filter(str.strip, texts), "") if paired else None


def holds_yolo(layout: FolderLayout) -> bool:
    """Whether the images have YOLO's label files."""
    return bool(_ROW.match(_first_labels(layout) or ""))


def holds_backgrounds(layout: FolderLayout) -> bool:
    """Whether images have label files, and all of those are empty."""
    return _first_labels(layout) == ""


def stray_labels(layout: FolderLayout) -> str | None:
    """The first text file in a folder ``labels``, if it has YOLO's rows."""
    name = next((n for n in layout.ending(".txt") if "labels" in n.casefold().split("/")), None)
    return name if name and _ROW.match(read_text(layout.everything[name], layout.reading)) else None


def stated_root(file: Path, reading: Reading) -> Path | None:
    """The folder that holds a YAML's images and labels, if its training images are where it says.

    That is the folder of ``path`` or, if a set lies outside it, the nearest one above all sets.
    """
    config = _yaml(file, reading)
    base = file.parent / Path(portable_name(_stated_path(config) or ".")).expanduser()
    places = {
        key: [path for place in _places(config, key) if os.path.exists(path := base / place)]  # noqa: PTH110
        for key in config.keys() & PARTS.keys()
    }
    if not any(paths for key, paths in places.items() if PARTS[key] == TRAIN):
        return None
    sets = [Path(os.path.abspath(path)) for paths in places.values() for path in paths]  # noqa: PTH100
    if all(path.is_relative_to(os.path.abspath(base)) for path in sets):  # noqa: PTH100
        return Path(os.path.normpath(base))
    root = Path(os.path.commonpath([path.parent for path in sets]))
    root = root.parent if root.name == "images" else root
    near = all(len(path.relative_to(root).parts) <= _MAX_STEPS_APART for path in sets)
    return root if near and root.name else None


def _stated_path(config: dict[str, Any]) -> str:
    return path if isinstance(path := config.get("path"), str) and path != "null" else ""


def _places(config: dict[str, Any], key: str) -> list[str]:
    """The folders and lists of images that make up one set."""
    places = [config[key]] if isinstance(config[key], str) else config[key]
    return [portable_name(p) for p in places if isinstance(p, str) and p not in ("", "null")]


def read_yolo(
    layout: FolderLayout, known: Sequence[str], chosen: str | None = None, most: int | None = None
) -> Scenes:
    """Read YOLO's rows, with the class names and splits of the data set's YAML.

    ``known`` are the names by number, for labels that bring none. ``chosen`` is the YAML. With
    ``most``, only about so many images are read, from all over the set.
    """
    home, config = _config(layout, chosen)
    names = _names(layout, config, home) or dict(enumerate(known))
    parts, notes = _parts(layout, config, home)
    paired = layout.partners(layout.images, layout.ending(".txt"))
    for part in set(parts.values()) - {TRAIN, *(parts.get(name) for name in paired)}:
        bare = [name for name in parts if parts[name] == part]
        notes += count_note(
            layout.source, bare, "images of a set with no labels at all are left out"
        )
        parts = {name: split for name, split in parts.items() if split != part}
    images = list(parts)[:: len(parts) // most + 1 if most else 1]
    rows = {
        name: [*_rows(layout.everything[paired[name]], names, layout.reading)]
        for name in images
        if name in paired
    }
    every = [row for image_rows in rows.values() for row in image_rows]
    pose, boxed = _Pose.of(config, home, every), _holds_boxes(every)
    entries = []
    for name in images:
        shapes = [_shape(row, pose, boxed) for row in rows.get(name, ())]
        marks = Annotations(shapes=shapes, stated=RELATIVE, layered=False)
        entries.append(Entry(layout.id_of(name), layout.files[name], parts[name], marks))
    bare = [name for name in parts if name not in paired]
    notes += count_note(layout.source, bare, BACKGROUND, "warning", IF_UNLABELLED)
    if not names:
        names = {number: str(number) for number in sorted({int(row.label) for row in every})}
    scenes = scenes_of(layout.source, entries, notes, names.values(), names)
    return replace(scenes, mirror=pose.mirror if pose else None)


def _config(layout: FolderLayout, chosen: str | None) -> tuple[str | None, dict[str, Any]]:
    """The YAML's name, if it lies in the source, and what it holds."""
    files = [chosen] if chosen else sorted(layout.ending(".yaml", ".yml"), key=len)
    configs = {name: _yaml(layout.everything[name], layout.reading) for name in files}
    named = [name for name, config in configs.items() if "names" in config or name == chosen]
    usual = [name for name in named if stem_of(name) in ("data", "dataset")]
    if len(usual or named) > 1:
        raise RungError(f"{layout.source} holds {listing(named)}. Give the one to follow.")
    if named:
        return (usual or named)[0], configs[(usual or named)[0]]
    file = next(layout.nearby(("data.yaml", "data.yml", "dataset.yaml")), None)
    config = _yaml(file, layout.reading) if file else {}
    return None, {key: config[key] for key in config.keys() - PARTS.keys()}


def _yaml(file: File, reading: Reading) -> dict[str, Any]:
    import yaml

    try:  # This loader builds only text, lists and tables, so a class called "no" stays a word.
        config = yaml.load(read_text(file, reading), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise RungError(f"{file} is not valid YAML: {' '.join(str(error).split())}.") from error
    return config if isinstance(config, dict) else {}


def _names(layout: FolderLayout, config: dict[str, Any], home: str | None) -> dict[int, str]:
    names = config.get("names")
    if not names and (file := next(layout.nearby(_NAMES), None)):
        names = [line for line in read_lines(file, layout.reading) if line.strip()]
    if isinstance(names, list):
        names = {str(number): name for number, name in enumerate(names)}
    if not isinstance(names := names or {}, dict) or not all(
        key.isdecimal() and isinstance(name, str) for key, name in names.items()
    ):
        raise RungError(f"`names` in {home or 'data.yaml'} should be a list, as [cat, dog].")
    return {int(key): names[key].strip() or key for key in sorted(names, key=int)}


def _parts(
    layout: FolderLayout, config: dict[str, Any], home: str | None
) -> tuple[dict[str, int], list[Finding]]:
    parts, notes, folder = dict[str, int](), list[Finding](), posixpath.dirname(home or "")
    for key in sorted(config.keys() & PARTS.keys(), key=PARTS.__getitem__):
        for place in _places(config, key):
            target = _find_place(layout, place, folder, _stated_path(config))
            images, lost = _images_at(layout, place, target)
            what = f"images that {target} lists do not exist"
            notes += count_note(layout.source, lost, what, "warning")
            if again := [name for name in images if parts.get(name, PARTS[key]) != PARTS[key]]:
                what = f"images of `{key}` in {home} are in an earlier set too, and stay there"
                notes += count_note(layout.source, again, what, "warning")
            elif not images:
                message = f"There are no images at {place!r}, the `{key}` of {home}."
                notes.append(Finding("input", "warning", layout.source, message))
            parts = dict.fromkeys(images, PARTS[key]) | parts
    if not parts or (TRAIN not in parts.values() and "train" in config):
        # All the other images are then taken for training, and the held-out sets stay as given.
        return {name: parts.get(name) or part_of(name) or TRAIN for name in layout.images}, notes
    left = [name for name in layout.images if name not in parts]
    notes += count_note(layout.source, left, f"images are in no set of {home}, and are left out")
    return {name: parts[name] for name in layout.images if name in parts}, notes


def _find_place(layout: FolderLayout, place: str, folder: str, path: str) -> str | None:
    """A set's folder or list in the layout.

    Exports write paths from another folder or machine, so the longest end that exists counts.
    """
    steps = [step for step in place.split("/") if step not in ("", ".", "..")]
    names = [portable_name(posixpath.join(folder, portable_name(path), place))]
    for start in range(len(steps)):
        names.append(posixpath.join(folder, *steps[start:]))
        if part_of(steps[start] + "/") is not None:
            break
    for name in names:
        is_list = name in layout.files and name.lower().endswith(".txt")
        if is_list or any(image.startswith(name + "/") for image in layout.images):
            return name
    return None


def _images_at(layout: FolderLayout, place: str, target: str | None) -> tuple[list[str], list[str]]:
    """The images of a folder or a list, and the lines of a list that name no image."""
    if target is None:
        part = part_of(place + "/")
        return [name for name in layout.images if part is not None and part_of(name) == part], []
    if target not in layout.files:
        return [name for name in layout.images if name.startswith(target + "/")], []
    lines = [*filter(None, map(str.strip, read_lines(layout.files[target], layout.reading)))]
    names = {os.path.abspath(str(layout.files[name])): name for name in layout.images}  # noqa: PTH100
    files = Home.of(IMAGES, layout.tree, target).locate(lines)
    images = [file and names.get(os.path.abspath(str(file))) for file in files]  # noqa: PTH100
    lost = [line for line, image in zip(lines, images, strict=True) if not image]
    return [image for image in images if image], lost


@dataclass(frozen=True, slots=True)
class _Row:
    """A line of a label file: its class, its other numbers, and its place for a message."""

    label: str
    values: Sequence[float]
    place: str

    @property
    def is_polygon(self) -> bool:
        count = len(self.values)
        return count >= 6 and count % 2 == 0 and max(self.values) <= _MAX_OUTSIDE


def _rows(file: File, names: dict[int, str], reading: Reading) -> Iterator[_Row]:
    for number, line in enumerate(read_lines(file, reading), 1):
        if not (cells := line.split()):
            continue
        place = f"Line {number} of {file}"
        kind, *values = numbers(cells, place)
        if len(values) < 4 or kind != int(kind) or kind < 0:
            raise RungError(f"{place} should be a class's number, x, y, width and height.")
        if names and kind not in names:
            raise RungError(
                f"{place} has the class {kind:g}, but the classes' numbers are {listing(names)}."
            )
        if max(values[:4]) > _MAX_OUTSIDE:
            raise RungError(
                f"{place} seems to be in pixels. YOLO's numbers are shares of the image's "
                "width and height, from 0 to 1."
            )
        yield _Row(names.get(int(kind), str(int(kind))), values, place)


def _holds_boxes(rows: Sequence[_Row]) -> bool:
    """Whether the set is one of boxes: some rows are plain ones, or all have four corners.

    Roboflow writes an object that was outlined as a polygon among the boxes.
    """
    return not all(row.is_polygon for row in rows) or all(len(row.values) == 8 for row in rows)


@dataclass(frozen=True)
class _Pose:
    """The points that follow each box. Each has ``width`` numbers: x, y and perhaps visibility."""

    names: Sequence[str]
    width: int
    mirror: tuple[int, ...] | None = None

    @classmethod
    def of(cls, config: dict[str, Any], home: str | None, rows: Sequence[_Row]) -> Self | None:
        """By ``kpt_shape`` or, without it, where every row ends in triples with a visibility."""
        if "kpt_shape" not in config:
            lengths = {len(row.values) - 4 for row in rows}
            flags = {flag for row in rows for flag in row.values[6::3]}
            if len(lengths) != 1 or min(lengths) % 3 or not flags or not flags <= {0, 1, 2}:
                return None
            return cls([*map(str, range(min(lengths) // 3))], 3)
        shape = config["kpt_shape"]
        is_pair = isinstance(shape, list) and len(shape) == 2 and str(shape[0]).isdecimal()
        if not is_pair or shape[1] not in ("2", "3") or not 0 < int(shape[0]) <= _MAX_POINTS:
            raise RungError(
                f"`kpt_shape` in {home or 'data.yaml'} should be the number of points and 2 or 3, "
                "as [17, 3]."
            )
        numbered, names = [*map(str, range(int(shape[0])))], config.get("kpt_names")
        names = next(iter(names.values()), None) if isinstance(names, dict) else names
        names = [*map(str, names)] if isinstance(names, list) else []
        flips = [*map(str, config.get("flip_idx") or ())]
        # Roboflow writes 0, 1, 2 and so on whatever the points are, which says nothing.
        swaps = flips != numbered and sorted(flips) == sorted(numbered)
        mirror = tuple(map(int, flips)) if swaps else None
        return cls(names if len({*names}) == len(numbered) else numbered, int(shape[1]), mirror)

    def points(self, row: _Row) -> list[tuple[str, Point]]:
        """A point with no label has the visibility 0, or else lies at 0, 0 or outside."""
        if len(values := row.values[4:]) != self.width * len(self.names):
            raise RungError(
                f"{row.place} should have a box and {len(self.names)} points of {self.width} "
                f"numbers, as `kpt_shape` says, and has {len(row.values)} numbers after its class."
            )
        places = zip(values[:: self.width], values[1 :: self.width], strict=True)
        seen = values[2::3] if self.width == 3 else [1] * len(self.names)
        return [
            (name, place if flag > 0 and max(place) > 0 else None)
            for name, place, flag in zip(self.names, places, seen, strict=True)
        ]


def _shape(row: _Row, pose: _Pose | None, boxed: bool) -> Shape:
    """A box may be followed by a score or a track's number."""
    if pose is None and row.is_polygon:
        outline = Polygons([row.values], row.place)
        return Shape(row.label, outline.bounds() if boxed else None, outline)
    x, y, width, height = row.values[:4]
    corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    return Shape(row.label, corners, points=pose.points(row) if pose and row.values[4:] else ())
