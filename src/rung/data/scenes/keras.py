"""Boxes in the two lists with no header that Keras's detectors read, and Roboflow writes.

RetinaNet's CSV has a row for each box: ``a.jpg,left,top,right,bottom,cat``. YOLOv3's text has a
line for each image: ``a.jpg left,top,right,bottom,0 ...``, with the names in ``_classes.txt``.
"""

import csv
import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from rung.core.errors import RungError
from rung.data.images import IMAGES
from rung.data.reading.streams import format_suffix
from rung.data.scenes.documents import Document, ListedImage
from rung.data.scenes.record import Annotations, Shape, numbers
from rung.data.text.files import read_lines
from rung.data.trees import File, Member, start_of
from rung.settings import Settings

_SIDES = ",".join([r"-?\d+(?:\.\d+)?"] * 4)
_BOX = re.compile(rf"\s+({_SIDES}),(\d+)(?!\S)")
_CLASS_FILES = ("_classes.txt", "classes.txt")
_FIRST_LINES = 100

_Row = tuple[str, list[Sequence[str]]]
"""An image's path, and the four sides and the class of each of its boxes on one line."""


def read_keras(file: File, settings: Settings, named: bool) -> Document | None:
    """Read either list, or give ``None`` for another file. With a ``target``, it is a table."""
    is_csv = format_suffix(file) == ".csv"
    first = start_of(file).decode(errors="replace").splitlines()[:_FIRST_LINES]
    if settings.target or not _begins_list(first[:-1] or first, is_csv, str(file)):
        return None
    names = [] if is_csv else _class_names(file, settings)
    images: dict[str, list[Shape]] = {}
    for number, line in enumerate(read_lines(file, settings), 1):
        if not line.strip(" \t,"):
            continue
        place = f"Line {number:,} of {file}"
        if (row := _parse(line, is_csv)) is None:
            raise RungError(f"{place} should be an image's path, then four sides and a class.")
        images.setdefault(row[0], []).extend(_shapes(row, names, place))
    listed = [ListedImage(path, Annotations(shapes=shapes)) for path, shapes in images.items()]
    return Document(listed, {name: number for number, name in enumerate(names)})


def _parse(line: str, is_csv: bool) -> _Row | None:
    boxes: list[Sequence[str]]
    if not is_csv:
        path = _BOX.sub("", line).strip()
        boxes = [[*sides.split(","), label] for sides, label in _BOX.findall(line)]
        return (path, boxes) if IMAGES.is_path(path) else None
    if line.count(",") < 5 or len(line) > csv.field_size_limit():
        return None
    path, *box = (cell.strip() for cell in next(csv.reader([line])))
    is_box = len(box) == 5 and (not any(box) or re.fullmatch(_SIDES, ",".join(box[:4])))
    return (path, [box] if any(box) else []) if is_box and IMAGES.is_path(path) else None


def _begins_list(lines: Sequence[str], is_csv: bool, name: str) -> bool:
    """A table of paths and five numbers is one only if its name says that it annotates."""
    boxes = list[Sequence[str]]()
    for line in (line for line in lines if line.strip(" \t,")):
        if (row := _parse(line, is_csv)) is None:
            break
        boxes += row[1]
    ordered = sum(float(a) <= float(c) and float(b) <= float(d) for a, b, c, d, _ in boxes)
    has_words = any(re.search(r"[^\d.e-]", box[4]) for box in boxes)
    is_named = "annot" in Path(name).name.casefold()
    return 10 * ordered > 9 * len(boxes) and (has_words or is_named or not is_csv)


def _shapes(row: _Row, names: Sequence[str], place: str) -> Iterator[Shape]:
    for *sides, label in row[1]:
        if names and int(label) >= len(names):
            raise RungError(f"{place} has the class {label}, and only {len(names):,} have names.")
        left, top, right, bottom = numbers(sides, place)
        yield Shape(names[int(label)] if names else label, (left, top, right, bottom))


def _class_names(file: File, settings: Settings) -> list[str]:
    """The names in the file of classes beside ``file``, if there is one."""
    beside: list[File]
    if isinstance(file, Member):
        folder = posixpath.dirname(file.entry.filename)
        wanted = {posixpath.join(folder, name) for name in _CLASS_FILES}
        beside = [
            Member(file.archive, one) for one in file.archive.infolist() if one.filename in wanted
        ]
    else:
        beside = [path for name in _CLASS_FILES if (path := file.with_name(name)).is_file()]
    lines = read_lines(beside[0], settings) if beside else ()
    return [line.strip() for line in lines if line.strip()]
