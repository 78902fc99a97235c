"""What a file that annotates many images holds, and finding the images that it names."""

import json
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from rung.core.errors import RungError
from rung.core.records import Finding
from rung.data.class_folders import TRAIN
from rung.data.images import IMAGES
from rung.data.media.listing import Absent
from rung.data.media.locating import Home, part_of_table
from rung.data.scenes.layout import FolderLayout, part_of
from rung.data.scenes.record import IF_UNLABELLED, Annotations, Entry, Scenes, count_note, scenes_of
from rung.data.table import Table
from rung.data.trees import File, printable

IMAGE_ID = "image_id"
MAX_FILES = 20
"""A folder with more files of a kind has one for each image, which is another format."""


@dataclass(frozen=True)
class ListedImage:
    """An image as a document names it. ``part`` and ``id`` are set where the document has them.

    An ``implied`` one is a frame within a video that has no annotation, and need not have a file.
    """

    path: str
    marks: Annotations
    part: int | None = None
    id: Any = None
    annotated: bool = True
    implied: bool = False


@dataclass(frozen=True)
class Document:
    """The images of one file of annotations, and the ids of the ``classes`` that it declares."""

    images: Sequence[ListedImage]
    classes: Mapping[str, int] = field(default_factory=dict)
    notes: Sequence[Finding] = ()


def parse_json(text: str, file: File) -> Any:
    """The value of a JSON file's text."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise RungError(f"{file} is not valid JSON: {error}.") from error


@contextmanager
def expecting(form: str, file: File) -> Iterator[None]:
    """Blame a missing key or a wrong type in the block on the file, which should be of ``form``."""
    try:
        yield
    except RungError:
        raise
    except (KeyError, TypeError, AttributeError, IndexError, ValueError) as error:
        fault = f"lacks the key {error}" if isinstance(error, KeyError) else "has the wrong type"
        raise RungError(f"An entry in {file} {fault}, so it is not {form}.") from error


def join_documents(layout: FolderLayout, documents: Mapping[str, Document]) -> Scenes:
    """The images of all documents, which are given by their names in ``layout``."""
    entries, notes, classes = list[Entry](), list[Finding](), dict[str, int]()
    homes, unannotated, bare = dict[str, str](), list[Entry](), list[str]()
    for name, document in documents.items():
        part, paths = part_of_table(name), [image.path for image in document.images]
        part = part_of(name) if part is None else part
        for image, file in zip(document.images, _locate(layout, name, paths, part), strict=True):
            if image.implied and not file:
                continue
            shown = printable(file or image.path)
            bare += [shown] if image.implied else []
            if homes.setdefault(shown, name) != name:
                raise RungError(
                    f"{homes[shown]} and {name} in {layout.source} both annotate {shown}. Give "
                    "the file to read, and others with --dev or --test."
                )
            if any(not (shape.label or shape.points) for shape in image.marks.shapes):
                raise RungError(
                    f"An object of {image.path} in {layout.everything[name]} has no label."
                )
            absent = Absent(f"{image.path}, which {layout.everything[name]} lists, does not exist.")
            splits = (
                split for split in (image.part, part, part_of(image.path)) if split is not None
            )
            entry = Entry(shown, file or absent, next(splits, TRAIN), image.marks)
            (entries if image.annotated else unannotated).append(entry)
        notes += document.notes
        classes = {**document.classes, **classes}
    ids = [image.id for document in documents.values() for image in document.images]
    table = Table(
        layout.source, len(entries), {}, {} if None in ids else {IMAGE_ID: pd.Series(ids)}
    )
    order = sorted(classes, key=classes.__getitem__)
    what = "images were skipped or never annotated, and are left out"
    notes += count_note(layout.source, [entry.id for entry in unannotated], what)
    what = "frames have no annotation, and count as background"
    notes += count_note(layout.source, bare, what, "warning", IF_UNLABELLED)
    scenes = scenes_of(layout.source, entries, notes, order, map(classes.__getitem__, order), table)
    return replace(scenes, unannotated=tuple(unannotated))


def _locate(
    layout: FolderLayout, name: str, paths: list[str], part: int | None
) -> list[File | None]:
    """Beside the file, or else in a folder of its split, as ``val2017`` beside ``annotations``."""
    folder = posixpath.dirname(name)
    of_part = {
        posixpath.dirname(n) for n in layout.images if part is not None and part_of(n) == part
    }
    homes = [folder, *sorted(of_part)[:MAX_FILES], posixpath.join(folder, "images")]
    tries = ([layout.tree.find(posixpath.join(home, path)) for path in paths] for home in homes)
    files = max(tries, key=lambda located: sum(map(bool, located)))
    if 2 * sum(map(bool, files)) <= len(files):
        by_ending = Home.of(IMAGES, layout.tree, name).locate(paths)
        files = max(files, by_ending, key=lambda located: sum(map(bool, located)))
    if paths and not any(files):
        raise RungError(
            f"None of the images that {layout.everything[name]} lists, such as {paths[0]!r}, "
            f"is in {layout.tree.path}. Put them in a folder beside that file."
        )
    return files
