"""Telling which annotations a source holds, and handing it to their reader."""

import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd

from rung.core.errors import RungError, listing
from rung.core.records import Finding
from rung.data.images import IMAGES
from rung.data.media.head import read_head
from rung.data.media.layouts import MAX_TABLES
from rung.data.media.locating import Home
from rung.data.reading.sources import is_table, is_table_name
from rung.data.reading.streams import format_suffix
from rung.data.scenes import shapes, tables
from rung.data.scenes.coco import SIGNED, read_coco
from rung.data.scenes.createml import read_createml
from rung.data.scenes.cvat import read_cvat
from rung.data.scenes.documents import MAX_FILES, Document, join_documents
from rung.data.scenes.keras import read_keras
from rung.data.scenes.label_studio import read_label_studio
from rung.data.scenes.labelme import is_labelme, labelme_files, read_labelme
from rung.data.scenes.layout import ANNOTATION_WORDS, FolderLayout, listed_stems, stem_of
from rung.data.scenes.mask_folders import holds_masks, read_mask_folders
from rung.data.scenes.record import Scenes
from rung.data.scenes.spelling import unify_spellings
from rung.data.scenes.voc import holds_voc, read_voc
from rung.data.scenes.yolo import (
    holds_backgrounds,
    holds_yolo,
    read_yolo,
    stated_root,
    stray_labels,
)
from rung.data.trees import File, Folder, is_tree, size_of, start_of
from rung.settings import Settings

_Reader = Callable[[File, Settings, bool], Document | None]
_READERS: tuple[tuple[_Reader, tuple[str, ...]], ...] = (
    (read_label_studio, (".json", ".csv", ".tsv")),
    (read_createml, (".json",)),
    (read_coco, (".json",)),
    (read_cvat, (".xml",)),
    (read_keras, (".csv", ".txt")),
)
"""The formats in which one file annotates many images."""
_SAMPLED = 200
_YAML = (".yaml", ".yml")
_COCO_KEY = re.compile(rb'"(file_name|image_id|supercategory)"\s*:')
_COCO_LIST = re.compile(rb'"(images|annotations|categories)"\s*:\s*\[')
_GEOMETRY = re.compile(
    rb'["<](b?box(es)?|bounding_?box(es)?|polygons?|(key)?points|regions|vertices|geometry)[">\s]',
    re.IGNORECASE,
)
_FORMATS = (
    "rung reads COCO, YOLO, Pascal VOC, CVAT's XML, LabelMe, Label Studio, Create ML, folders of "
    "masks, and tables with columns such as xmin, ymin, xmax and ymax, or nose_x and nose_y."
)


@dataclass(frozen=True, eq=False)
class _Source:
    """Where annotated images come from: a folder, an archive, one file in a folder, or a frame."""

    given: Path | pd.DataFrame
    settings: Settings

    @classmethod
    def of(cls, source: Any, settings: Settings) -> Self:
        if isinstance(source, pd.DataFrame):
            return cls(source, settings)
        if not isinstance(source, str | os.PathLike):
            raise RungError(
                "Annotated images come as a folder, an archive, a file of annotations or a "
                f"DataFrame, and not as a {type(source).__name__}."
            )
        if not os.path.exists(path := Path(source).expanduser()):  # noqa: PTH110
            raise RungError(f"{path} does not exist.")
        return cls(path, settings)

    def __str__(self) -> str:
        return str(self.given) if isinstance(self.given, Path) else "The DataFrame"

    @cached_property
    def file(self) -> Path | None:
        """The one file of annotations that the user gave, if it is one."""
        is_file = isinstance(self.given, Path) and not (
            is_tree(self.given) or _voc_root(self.given)
        )
        return self.given if is_file and isinstance(self.given, Path) else None

    @cached_property
    def _place(self) -> tuple[FolderLayout, str | None]:
        path = self.given
        assert isinstance(path, Path)
        if root := _voc_root(path):
            layout, wanted = FolderLayout.of(root, self.settings), listed_stems(path, self.settings)
            kept = {*wanted, "labelmap"}
            files = {name: file for name, file in layout.files.items() if stem_of(name) in kept}
            return replace(layout, source=str(path), files=files), None
        if path.suffix.lower() in _YAML and (root := stated_root(path, self.settings)):
            layout = FolderLayout.of(root, self.settings)
            files = layout.files | {path.name: path}
            return replace(layout, source=str(path), files=files), path.name
        return FolderLayout.around(path, self.settings)

    @property
    def layout(self) -> FolderLayout:
        return self._place[0]

    @property
    def is_folder(self) -> bool:
        return isinstance(self.given, Path) and not self.file

    @cached_property
    def documents(self) -> list[tuple[File, Document]]:
        """The files of the first format that the source has any of."""
        for read, suffixes in _READERS:
            files: list[File] = []
            if self.file and format_suffix(self.file) in suffixes:
                files = [self.file] if read is not read_coco or _may_be_coco(self.file) else []
            elif self.is_folder and len(names := self.layout.ending(*suffixes)) <= MAX_FILES:
                files = [self.layout.everything[name] for name in names]
            documents = [(file, read(file, self.settings, bool(self.file))) for file in files]
            if found := [(file, document) for file, document in documents if document]:
                return found
        return []

    def read_documents(self, points: bool) -> Scenes:
        """COCO keeps ``points`` and boxes for the same images in two files."""
        names = {file: name for name, file in self.layout.everything.items()}
        documents = {self._place[1] or names[file]: document for file, document in self.documents}
        fitting = {n: d for n, d in documents.items() if ("points" in _kinds_in(d)) == points}
        scenes = join_documents(self.layout, fitting or documents)
        if self.file or not (holds_voc(self.layout) or holds_yolo(self.layout)):
            return scenes
        message = f"{self} also has a label file for each image. rung reads {listing(documents)}."
        advice = "Move it away to read the others."
        return scenes.noting([Finding("input", "warning", str(self), message, advice)])

    def read_label_files(self, known: Sequence[str] = (), most: int | None = None) -> Scenes | None:
        """Read a format with a file for each image: all files, or about ``most`` of them."""
        if self.file and self.file.suffix.lower() in _YAML:
            return read_yolo(self.layout, known, self._place[1], most)
        if self.file and self.file.suffix.lower() == ".json" and is_labelme(self.file):
            return read_labelme(self.layout, [str(self._place[1])], whole=False)
        if not self.is_folder:
            return None
        for layout in (self.layout,) if most else (self.layout, self.layout.widened()):
            if holds_voc(layout):
                return read_voc(layout, most)
            if holds_yolo(layout):
                return read_yolo(layout, known, None, most)
            if names := labelme_files(layout):
                return read_labelme(
                    layout, names[:: len(names) // most + 1 if most else 1], not most
                )
        return None

    def read_shapes(self, known: Sequence[str] = (), points: bool = False) -> Scenes | None:
        return self.read_documents(points) if self.documents else self.read_label_files(known)

    @cached_property
    def kinds(self) -> Counter[str]:
        """How many shapes of each kind there are, in a sample if each image has a file."""
        if self.documents:
            counts = [_kinds_in(document) for _, document in self.documents]
            return sum([c for c in counts if "points" not in c] or counts, Counter()) or _NO_SHAPES
        if self.file and self.file.suffix.lower() in _YAML and not self.layout.images:
            return _NO_SHAPES
        scenes = self.read_label_files(most=_SAMPLED)
        return shapes.count_kinds(scenes.marks) or _NO_SHAPES if scenes else Counter()

    @cached_property
    def table_kinds(self) -> dict[Any, str | None]:
        """The annotations in each table, by its name in the layout. A given one's name is None."""
        settings, file = self.settings, self.file
        if file:
            if format_suffix(file) in (".json", ".xml", *_YAML) and not is_table(file):
                return {}
            home = Home.of(IMAGES, Folder(file.parent), file.name)
            return {None: tables.kind_in(read_head(file, settings), settings, home.lie_beside)}
        if isinstance(self.given, pd.DataFrame):
            return {
                None: tables.kind_in(read_head(self.given, settings), settings, lambda _: False)
            }
        layout, kinds = self.layout, {}
        names = [n for n in layout.files if is_table_name(n) and not n.lower().endswith(".txt")]
        for name in names[:MAX_TABLES]:
            head, home = read_head(layout.files[name], settings), Home.of(IMAGES, layout.tree, name)
            kinds[name] = tables.kind_in(head, settings, home.lie_within)
        # Shards beyond those that were looked at are like them.
        last = next(reversed(kinds.values()), None)
        return kinds | {n: last for n in names[MAX_TABLES:] if n.lower().endswith(".parquet")}

    def read_tables(self, kind: str) -> Scenes | None:
        """Read the tables of this kind. One that the user gave is read whatever it seems to be."""
        if isinstance(self.given, pd.DataFrame):
            return tables.read_tables(kind, None, [self.given], self.settings)
        names = (
            [self._place[1]] if self.file else [n for n, k in self.table_kinds.items() if k == kind]
        )
        return tables.read_tables(kind, self.layout, names, self.settings) if names else None

    @cached_property
    def kind(self) -> str | None:
        if isinstance(self.given, Path) and _voc_root(self.given):
            return "masks" if self.given.parent.name.casefold() == "segmentation" else "boxes"
        if self.is_folder and not (self.layout.images or self.layout.ending(".parquet", ".json")):
            return None
        if self.is_folder and self.settings.ignore and holds_masks(self.layout):
            return "masks"
        held = self.kinds or {*self.table_kinds.values()}
        order = ("points", "boxes") if self.kinds else ("boxes", "points")
        if kind := next((kind for kind in (*order, "masks", "tags") if kind in held), None):
            return kind
        return "masks" if self.is_folder and holds_masks(self.layout) else None


_NO_SHAPES = Counter({"boxes": 0})
"""A set of backgrounds is one for detection."""


def _kinds_in(document: Document) -> Counter[str]:
    return shapes.count_kinds(image.marks for image in document.images)


def _may_be_coco(file: Path) -> bool:
    start = start_of(file)
    is_object = re.match(rb"\W*?\{", start, re.ASCII) and not is_table(file)
    return bool(is_object and _COCO_KEY.search(start) and _COCO_LIST.search(start))


def _voc_root(path: Path) -> Path | None:
    """Of a list such as ``ImageSets/Main/test.txt``."""
    homes = (
        folder for folder in path.absolute().parents[:2] if folder.name.casefold() == "imagesets"
    )
    return next((home.parent for home in homes if path.suffix.lower() == ".txt"), None)


def _look_at(source: Any, settings: Settings) -> _Source | None:
    """Looking into a pipe would empty it."""
    is_path = isinstance(source, str | os.PathLike)
    path = os.path.expanduser(source) if is_path else ""  # noqa: PTH111
    exists = os.path.isfile(path) or os.path.isdir(path)  # noqa: PTH112, PTH113
    return _Source.of(source, settings) if exists or isinstance(source, pd.DataFrame) else None


def kind_of(source: Any, settings: Settings) -> str | None:
    """The annotations in a source: ``boxes``, ``points``, ``masks``, ``tags`` or ``None``."""
    return origin.kind if (origin := _look_at(source, settings)) else None


def infer_kind(source: Any, settings: Settings) -> str | None:
    """As ``kind_of``, to choose a task by: annotations that it would leave unused are refused."""
    if (origin := _look_at(source, settings)) is None:
        return None
    if (kind := origin.kind) is None:
        _refuse_unread(origin)
    counts = origin.kinds
    drawn = [name for name in ("boxes", "masks", "points") if counts[name]]
    # An object of a set with poses may well have none.
    is_posed = drawn == ["boxes", "points"] and counts["boxes"] < counts["points"]
    if drawn[1:] and not is_posed:
        choices = " or ".join(f"--task {shapes.TASKS[name]}" for name in drawn)
        raise RungError(
            f"{origin} has {' and '.join(shapes.NOUNS[name] for name in drawn)}. Say which to "
            f"learn, with {choices}."
        )
    return kind


def _refuse_unread(origin: _Source) -> None:
    """Refuse images with what seem to be annotations, but in no format or shape that rung reads."""
    way = "To learn other labels instead, such as the folders' names, add --task image."
    if origin.kinds:
        raise RungError(
            f"{origin} has only shapes that no task learns: {listing(origin.kinds)}. Draw boxes, "
            f"polygons or points. {way}"
        )
    if tables.UNREAD in origin.table_kinds.values():
        raise RungError(
            f"{origin} has a column of shapes, in a form that rung does not read. {_FORMATS} To "
            "learn another column, name it with --target."
        )
    if not origin.is_folder or origin.settings.target or not (layout := origin.layout).images:
        return
    if stray := stray_labels(layout):
        raise RungError(
            f"No label file in {layout.source} has the name of an image: {stray} has not, and "
            f"{layout.images[0]} needs {stem_of(layout.images[0])}.txt."
        )
    for name in layout.ending(".json", ".xml")[:MAX_FILES]:
        if not size_of(layout.everything[name]):
            raise RungError(f"{name} in {origin} is empty. Export the annotations again. {way}")
    if unread := _unread_annotations(layout):
        raise RungError(
            f"{unread} in {origin} seems to annotate the images, in a format that rung does not "
            f"read. {_FORMATS} {way}"
        )


def _unread_annotations(layout: FolderLayout) -> str | None:
    """One of the files that most images have beside them, or a file that speaks of shapes."""
    names = layout.ending(".json", ".xml", ".geojson")
    paired = layout.partners(layout.images, [*names, *layout.ending(".pts", ".mat")], sure=False)
    if 2 * len(paired) > len(layout.images):
        return next(iter(paired.values()))
    for name in names[:MAX_FILES]:
        start = start_of(layout.everything[name])
        annotates = re.search(ANNOTATION_WORDS, name.casefold()) or any(
            suffix.encode() in start.lower() for suffix in IMAGES.suffixes
        )
        if annotates and _GEOMETRY.search(start) and SIGNED["description"].encode() not in start:
            return name
    return None


def read_boxes(
    source: Any, settings: Settings, known: Sequence[str] = (), classes: Sequence[str] = ()
) -> Scenes:
    """Read images with bounding boxes. An object that has only an outline gets the box around it.

    ``known`` names the classes by number, for YOLO labels that come without their names. Labels are
    spelled as those are, or as the training set's ``classes``.
    """
    origin = _Source.of(source, settings)
    if drawn := origin.read_shapes(known):
        return unify_spellings(shapes.to_boxes(drawn), (*known, *classes))
    if scenes := origin.read_tables("boxes"):
        return unify_spellings(scenes, (*known, *classes))
    for layout in (origin.layout, origin.layout.widened()):
        if holds_backgrounds(layout):
            return shapes.to_boxes(read_yolo(layout, known))
    raise RungError(f"{source} holds no images with boxes. {_FORMATS}")


def read_points(source: Any, settings: Settings) -> Scenes | None:
    """Read images with keypoints. ``None`` if the source has none, though it may have boxes."""
    origin = _Source.of(source, settings)
    drawn = origin.read_shapes(points=True)
    if drawn and "points" in shapes.count_kinds(drawn.marks):
        return shapes.to_points(drawn)
    if not origin.is_folder and (drawn or origin.kind == "boxes"):
        return None
    return origin.read_tables("points")


def read_masks(source: Any, settings: Settings, known: Mapping[int, str] | None = None) -> Scenes:
    """Read images with segmentation masks, from a table, from paired folders, or from polygons.

    ``known`` names the values of the training masks, which polygons are then drawn in.
    """
    origin = _Source.of(source, settings)
    if origin.is_folder:
        if scenes := origin.read_tables("masks"):
            return scenes
        for layout in (origin.layout, origin.layout.widened()):
            if holds_masks(layout):
                return read_mask_folders(layout)
    if drawn := origin.read_shapes(
        [name for value, name in sorted((known or {}).items()) if value]
    ):
        return shapes.to_masks(drawn, known or {})
    return (not origin.is_folder and origin.read_tables("masks")) or read_mask_folders(
        origin.layout.widened()
    )
