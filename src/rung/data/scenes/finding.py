"""Telling which annotations a source holds, and handing it to their reader."""

import os
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import pandas as pd

from rung.core.errors import RungError, listing
from rung.core.records import Finding
from rung.data.images import IMAGES
from rung.data.media.layouts import LABEL_COLUMNS
from rung.data.media.look import names_files, read_head
from rung.data.reading.sources import is_table, is_table_name
from rung.data.scenes import coco, columns, tables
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
from rung.data.trees import File, Folder, is_image_name, is_tree
from rung.settings import Settings

_MAX_TABLES, _HEAD_BYTES = 20, 1 << 16
_COCO_KEY = re.compile(rb'"(file_name|image_id|supercategory)"\s*:')
_BOX_LAYOUTS = (
    "rung reads Pascal VOC's XML, COCO JSON, YOLO's text files, and a table with the columns "
    "xmin, ymin, xmax and ymax."
)


@dataclass(frozen=True, eq=False)
class _Source:
    """Where annotated images come from: a folder's layout, or a DataFrame.

    ``chosen`` is the one file of ``layout`` that the user gave.
    """

    layout: FolderLayout | None
    chosen: str | None
    frame: pd.DataFrame | None = None

    @classmethod
    def of(cls, source: Any, settings: Settings) -> Self:
        if isinstance(source, pd.DataFrame):
            return cls(None, None, source)
        if not isinstance(source, str | os.PathLike):
            raise RungError(
                "Annotated images come as a folder, an archive, a file of annotations or a "
                f"DataFrame, and not as a {type(source).__name__}."
            )
        path = Path(source).expanduser()
        if not path.exists():
            raise RungError(f"{path} does not exist.")
        if is_tree(path):
            return cls(FolderLayout.of(path, settings), None)
        if root := _voc_root(path):
            layout, wanted = FolderLayout.of(root, settings), set(listed_stems(path, settings))
            files = {n: file for n, file in layout.files.items() if stem_of(n) in wanted}
            return cls(replace(layout, source=str(path), files=files), None)
        if path.suffix.lower() in (".yaml", ".yml") and (root := stated_root(path, settings)):
            layout = FolderLayout.of(root, settings)
            files = layout.files | {path.name: path}
            return cls(replace(layout, source=str(path), files=files), path.name)
        apart = re.fullmatch(ANNOTATION_WORDS, path.absolute().parent.name.casefold())
        root = Path(os.path.normpath(path.parent / "..")) if apart else path.parent
        name = path.absolute().relative_to(Path(os.path.abspath(root))).as_posix()  # noqa: PTH100
        layout = FolderLayout.of(root, settings)
        return cls(replace(layout, source=str(path), files=layout.files | {name: path}), name)

    @property
    def is_yaml(self) -> bool:
        return (self.chosen or "").lower().endswith((".yaml", ".yml"))

    @property
    def is_coco(self) -> bool:
        is_json = (self.chosen or "").lower().endswith(".json")
        return is_json and self.layout is not None and not is_table(self.layout.source)

    def tables(self, kind: str, settings: Settings) -> list[Any]:
        if self.layout is None:
            return [self.frame]
        if self.chosen:
            return [] if self.is_coco or self.is_yaml else [self.chosen]
        names = [name for name in self.layout.files if is_table_name(name)]
        names = [name for name in names if not name.lower().endswith(".txt")]
        heads = {name: read_head(self.layout.files[name], settings) for name in names[:_MAX_TABLES]}
        return [name for name, rows in heads.items() if _table_kind(rows, settings) == kind]

    def documents(self) -> coco.Documents:
        assert self.layout is not None
        if self.chosen and not self.is_coco:
            return {}
        return coco.coco_documents(self.layout, [self.chosen] if self.chosen else None)


def _voc_root(path: Path) -> Path | None:
    """Of a list such as ``ImageSets/Main/test.txt``."""
    homes = (
        folder for folder in path.absolute().parents[:2] if folder.name.casefold() == "imagesets"
    )
    return next((home.parent for home in homes if path.suffix.lower() == ".txt"), None)


def _table_kind(rows: list[list[str]], settings: Settings) -> str | None:
    """By the first rows, of which one may be the header."""
    if not ((has_images := names_files(IMAGES, rows)) or settings.task):
        return None
    for header in rows[:5]:
        header = [cell.strip("ï»¿ÿþ ") for cell in header]
        if columns.box_columns(header):
            return "boxes"
        if not has_images:
            continue
        points, classed = columns.point_columns(header), LABEL_COLUMNS & {*map(str.lower, header)}
        # One pair, such as size_x and size_y, may well describe an image that has a class.
        if points and (settings.task or not (settings.target or (classed and len(points) == 1))):
            return "points"
        names_mask = any(re.search(ANNOTATION_WORDS, cell.casefold()) for cell in header)
        pairs = [sum(is_image_name(cell.strip()) for cell in row) == 2 for row in rows]
        if names_mask and 3 * sum(pairs) >= len(rows):
            return "masks"
    return None


def _start_of(file: File) -> bytes:
    with file.open("rb") if isinstance(file, Path) else file.open() as stream:
        return stream.read(_HEAD_BYTES).replace(b"\0", b"")


def kind_of(source: Any, settings: Settings) -> str | None:
    """The annotations in a source: ``boxes``, ``points``, ``masks``, or ``None`` for other data."""
    if isinstance(source, pd.DataFrame):
        rows = [[*map(str, row)] for row in source.head(20).to_numpy(object)]
        return _table_kind([[*map(str, source.columns)], *rows], settings)
    if not isinstance(source, str | os.PathLike) or not os.path.exists(source):  # noqa: PTH110
        return None
    if not is_tree(path := Path(source)):
        return _file_kind(path, settings) if path.is_file() else None
    layout = FolderLayout.of(path, settings)
    if not layout.images:
        return None
    origin = _Source(layout, None)
    if settings.ignore and holds_masks(layout):
        return "masks"
    if documents := origin.documents():
        return "points" if all(map(coco.has_points, documents.values())) else "boxes"
    if holds_voc(layout) or holds_yolo(layout):
        return "boxes"
    for kind in ("boxes", "points", "masks"):
        if origin.tables(kind, settings):
            return kind
    if holds_masks(layout):
        return "masks"
    if not settings.task:
        _refuse_near_misses(layout)
    return None


def _refuse_near_misses(layout: FolderLayout) -> None:
    """Images in one folder have no classes, so these files were meant as their labels."""
    if len({posixpath.dirname(name) for name in layout.images}) > 1:
        return
    if stray := stray_labels(layout):
        raise RungError(
            f"No label file in {layout.source} has the name of an image: {stray} has not, and "
            f"{layout.images[0]} needs {stem_of(layout.images[0])}.txt."
        )
    for name in list(layout.partners(layout.images, layout.ending(".json"), sure=False).values())[
        :1
    ]:
        if b'"shapes"' in _start_of(layout.everything[name]):
            raise RungError(f"{name} in {layout.source} is in LabelMe's format. {_BOX_LAYOUTS}")


def _file_kind(path: Path, settings: Settings) -> str | None:
    suffix = path.suffix.lower()
    if _voc_root(path):
        return "masks" if path.parent.name.casefold() == "segmentation" else "boxes"
    if suffix in (".yaml", ".yml"):
        return "boxes"
    if suffix != ".json" or is_table(path):
        return _table_kind(read_head(path, settings), settings)
    start = _start_of(path)
    if not (re.match(rb"\W*?\{", start, re.ASCII) and _COCO_KEY.search(start)):
        return None
    if not re.search(rb'"(images|annotations|categories)"\s*:\s*\[', start):
        return None
    layout = FolderLayout(str(path), Folder(path.parent), {path.name: path}, {}, settings)
    (document,) = coco.coco_documents(layout, [path.name]).values()
    return "points" if coco.has_points(document) else "boxes"


def read_boxes(
    source: Any, settings: Settings, known: Sequence[str] = (), classes: Sequence[str] = ()
) -> Scenes:
    """Read images with bounding boxes, from COCO, Pascal VOC, YOLO or a table.

    ``known`` names the classes by number, for YOLO labels that come without their names. Labels are
    spelled as those are, or as the training set's ``classes``.
    """
    return unify_spellings(_boxes(source, settings, known), (*known, *classes))


def _boxes(source: Any, settings: Settings, known: Sequence[str]) -> Scenes:
    origin = _Source.of(source, settings)
    if origin.layout and origin.is_yaml:
        return read_yolo(origin.layout, known, origin.chosen)
    if origin.layout and (documents := origin.documents()):
        scenes = coco.read_coco(origin.layout, documents, points=False)
        if origin.chosen or not (holds_voc(origin.layout) or holds_yolo(origin.layout)):
            return scenes
        message = f"{source} also has a label file for each image. rung reads {listing(documents)}."
        advice = "Move it away to read the others."
        return scenes.noting([Finding("input", "warning", str(source), message, advice)])
    layouts = (
        (origin.layout, origin.layout.widened()) if origin.layout and not origin.chosen else ()
    )
    for layout in layouts:
        if holds_voc(layout):
            return read_voc(layout)
        if holds_yolo(layout):
            return read_yolo(layout, known)
    if names := origin.tables("boxes", settings):
        return tables.read_tables("boxes", origin.layout, names, settings)
    for layout in layouts:
        if holds_backgrounds(layout):
            return read_yolo(layout, known)
    raise RungError(f"{source} holds no images with boxes. {_BOX_LAYOUTS}")


def read_points(source: Any, settings: Settings) -> Scenes | None:
    """Read images with keypoints, from COCO or a table.

    ``None`` if the source has no points, though it may have boxes.
    """
    origin = _Source.of(source, settings)
    if origin.layout and (documents := origin.documents()):
        if not any(map(coco.has_points, documents.values())):
            return None
        return coco.read_coco(origin.layout, documents, points=True)
    if (origin.chosen or origin.layout is None) and kind_of(source, settings) == "boxes":
        return None
    names = origin.tables("points", settings)
    return tables.read_tables("points", origin.layout, names, settings) if names else None


def read_masks(source: Any, settings: Settings) -> Scenes:
    """Read images with segmentation masks, from paired folders or a table."""
    origin = _Source.of(source, settings)
    if names := origin.tables("masks", settings):
        return tables.read_tables("masks", origin.layout, names, settings)
    if origin.layout is None or origin.chosen:
        raise RungError(f"rung reads masks from image files, and {source} names none.")
    return read_mask_folders(
        origin.layout if holds_masks(origin.layout) else origin.layout.widened()
    )
