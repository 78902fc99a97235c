"""YOLO: a text file for each image, whose rows are a class's number and a box scaled to 0 to 1."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rung.core.errors import RungError, listing
from rung.core.records import Finding
from rung.data.class_folders import PARTS, TRAIN
from rung.data.scenes.layout import FolderLayout, listed_stems, part_of, stem_of
from rung.data.scenes.record import (
    RELATIVE,
    Annotations,
    Box,
    Entry,
    Scenes,
    count_note,
    numbers,
    scenes_of,
)
from rung.data.scenes.voc import BACKGROUND, IF_UNLABELLED
from rung.data.text.files import read_lines, read_text
from rung.data.trees import File, Folder, portable_name
from rung.settings import Reading

_ROW = re.compile(r"\s*\d+(?:\.0*)?(?:[ \t]+[-+.,\deE]+){4}")
_NAMES = ("classes.txt", "classes.names", "obj.names", "_darknet.labels")
_MAX_OUTSIDE = 1.5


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
    """The folder that a YAML's ``path`` names, if that holds its training images."""
    config = _yaml(file, reading)
    if not isinstance(place := config.get("path"), str) or not isinstance(config.get("train"), str):
        return None
    root = file.parent / Path(portable_name(place)).expanduser()
    return root if os.path.exists(root / portable_name(config["train"])) else None  # noqa: PTH110


def read_yolo(layout: FolderLayout, known: Sequence[str], chosen: str | None = None) -> Scenes:
    """Read YOLO boxes, with the class names and splits of the data set's YAML.

    ``known`` are the names by number, for labels that bring none. ``chosen`` is the YAML.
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
    entries = []
    for name, part in parts.items():
        file = layout.everything[paired[name]] if name in paired else None
        boxes = tuple(_boxes(file, names, "kpt_shape" in config, layout.reading)) if file else ()
        annotations = Annotations(boxes, stated=RELATIVE)
        entries.append(Entry(layout.id_of(name), layout.files[name], part, annotations))
    bare = [name for name in parts if name not in paired]
    notes += count_note(layout.source, bare, BACKGROUND, "warning", IF_UNLABELLED)
    if not names:
        labels = {int(box.label) for entry in entries for box in entry.marks.boxes}
        names = {number: str(number) for number in sorted(labels)}
    return scenes_of(layout.source, entries, notes, names.values(), names)


def _above(layout: FolderLayout, names: Sequence[str]) -> Iterator[File]:
    """Files of these names in the source, or above a folder such as ``valid/images``."""
    inside = [name for name in layout.everything if posixpath.basename(name).casefold() in names]
    yield from (layout.everything[name] for name in sorted(inside, key=len))
    if isinstance(layout.tree, Folder):
        folders = layout.tree.path.absolute().parents[:2]
        yield from (home / name for home in folders for name in names if (home / name).is_file())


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
    file = next(_above(layout, ("data.yaml", "data.yml", "dataset.yaml")), None)
    config = _yaml(file, layout.reading) if file else {}
    return None, {key: config[key] for key in config.keys() & {"names", "kpt_shape"}}


def _yaml(file: File, reading: Reading) -> dict[str, Any]:
    import yaml

    try:  # This loader builds only text, lists and tables, so a class called "no" stays a word.
        config = yaml.load(read_text(file, reading), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise RungError(f"{file} is not valid YAML: {' '.join(str(error).split())}.") from error
    return config if isinstance(config, dict) else {}


def _names(layout: FolderLayout, config: dict[str, Any], home: str | None) -> dict[int, str]:
    names = config.get("names")
    if not names and (file := next(_above(layout, _NAMES), None)):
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
    parts: dict[str, int] = {}
    notes = []
    for key in sorted(config.keys() & PARTS.keys(), key=PARTS.__getitem__):
        places = [config[key]] if isinstance(config[key], str) else config[key]
        for place in (
            path for path in places if isinstance(path, str) and path not in ("", "null")
        ):
            images = _images_at(layout, place, posixpath.dirname(home or ""))
            if not images and PARTS[key] == TRAIN:
                return {name: part_of(name) or TRAIN for name in layout.images}, []
            if again := [name for name in images if parts.get(name, PARTS[key]) != PARTS[key]]:
                what = f"images of `{key}` in {home} are in an earlier set too, and stay there"
                notes += count_note(layout.source, again, what, "warning")
            elif not images:
                message = f"There are no images at {place!r}, the `{key}` of {home}."
                notes.append(Finding("input", "warning", layout.source, message))
            parts = dict.fromkeys(images, PARTS[key]) | parts
    if not parts:
        return {name: part_of(name) or TRAIN for name in layout.images}, []
    left = [name for name in layout.images if name not in parts]
    notes += count_note(layout.source, left, f"images are in no set of {home}, and are left out")
    return {name: parts[name] for name in layout.images if name in parts}, notes


def _images_at(layout: FolderLayout, place: str, folder: str) -> list[str]:
    """Exports write paths from another folder or machine, so the longest end that exists counts."""
    steps = [step for step in portable_name(place).split("/") if step not in ("", ".", "..")]
    for start in range(len(steps)):
        name = posixpath.join(folder, *steps[start:])
        if name in layout.files and Path(name).suffix == ".txt":
            wanted = set(listed_stems(layout.files[name], layout.reading))
            return [image for image in layout.images if stem_of(image) in wanted]
        if images := [image for image in layout.images if image.startswith(name + "/")]:
            return images
        if part_of(steps[start] + "/") is not None:
            break
    wanted_part = part_of("/".join(steps) + "/")
    return [n for n in layout.images if wanted_part is not None and part_of(n) == wanted_part]


def _boxes(file: File, names: dict[int, str], posed: bool, reading: Reading) -> Iterator[Box]:
    """A row may add a score or a pose's points, or be a polygon, whose hull is its box."""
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
        if not posed and len(values) >= 6 and len(values) % 2 == 0 and max(values) <= _MAX_OUTSIDE:
            corners = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
        else:
            x, y, width, height = values[:4]
            if max(values[:4]) > _MAX_OUTSIDE:
                raise RungError(
                    f"{place} seems to be in pixels. YOLO's numbers are shares of the image's "
                    "width and height, from 0 to 1."
                )
            corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        yield Box(names.get(int(kind), str(int(kind))), corners)
