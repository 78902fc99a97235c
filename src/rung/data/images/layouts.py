"""Telling how a source lays its images out, and listing them."""

import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rung.data.class_folders import Classes, find_classes
from rung.data.images.arrays import IDX_IMAGES, as_images, list_idx
from rung.data.images.listing import LABEL, Listing, Picture, label_table, listed
from rung.data.images.locating import Home
from rung.data.images.look import head, names_images
from rung.data.images.paths import list_table
from rung.data.reading import is_table
from rung.data.table import Table, find_column
from rung.data.trees import File, Folder, Tree, is_image_name, is_tree, open_tree, printable
from rung.errors import RungError, listing
from rung.records import Finding
from rung.settings import Reading

PAPERS = re.compile(r"licen[cs]e|readme|copying|notice|citation|submission", re.IGNORECASE)
LABEL_COLUMNS = {"label", "labels", "class", "target", "category"}
MOST_TABLES = 20
LAYOUTS = (
    "Put each class in a folder of its own, as in cats/1.jpg and dogs/2.jpg, "
    "or give a table of paths and labels."
)


def list_images(
    source: Any,
    reading: Reading,
    *,
    cells: Sequence[str] = (),
    optional: Sequence[str] = (),
    labelled: bool = True,
) -> Listing:
    """List the images of a path, a DataFrame, an array or a list, decoding none.

    ``cells`` and ``optional`` name columns to keep untyped, as for ``read_table``. Unless it is
    ``labelled``, a folder gives every image in it, however they are laid out. Arrays and lists
    never have labels: their table has no columns.
    """
    if isinstance(source, pd.DataFrame):
        return list_table(source, Home(Folder(Path.cwd())), reading, cells, optional)
    if isinstance(source, str | os.PathLike):
        found = _list_path(Path(source).expanduser(), reading, cells, optional, labelled)
    else:
        found = _list_objects(source)
    for name in cells:
        if not found.table.cells:
            raise RungError(f"There is no column {name!r}: {found.table.source} is only images.")
        find_column(name, found.table.columns.keys() | found.table.cells, found.table.source)
    return found


def _list_objects(source: Any) -> Listing:
    if hasattr(source, "getbands") or isinstance(source, bytes):
        source = [source]
    if getattr(source, "ndim", 1) > 1:
        images = as_images(np.asarray(source), "The array")
        return listed(Table("the array", len(images), {}), images)
    if not isinstance(source, list | tuple | np.ndarray | pd.Series):
        raise RungError(
            f"Cannot read images from a value of type {type(source).__name__}. "
            "Give a path, a DataFrame, an array, or a list of paths or PIL images."
        )
    if not len(source):
        raise RungError("The list of images is empty.")
    ids = [str(item if isinstance(item, str | os.PathLike) else n) for n, item in enumerate(source)]
    pictures = [_picture(item, row) for row, item in enumerate(source)]
    return listed(Table("the list", len(ids), {}), pictures, ids)


def _picture(item: Any, row: int) -> Picture:
    if isinstance(item, str | os.PathLike):
        return Path(item)
    if isinstance(item, bytes) or hasattr(item, "getbands"):
        return item
    if getattr(item, "ndim", 0) in (2, 3):
        return as_images(np.asarray(item)[None], f"Image {row}")[0]
    raise RungError(f"Item {row} of the list, of type {type(item).__name__}, is no image or path.")


def _list_path(
    path: Path, reading: Reading, cells: Sequence[str], optional: Sequence[str], labelled: bool
) -> Listing:
    if not path.exists():
        raise RungError(f"{path} does not exist.")
    if is_tree(path):
        return _list_tree(open_tree(path, reading), reading, cells, optional, labelled)
    if IDX_IMAGES.search(path.name):
        return list_idx(Folder(path.parent), {path.name: path}, reading, labelled)
    if not is_image_name(path.name):
        return list_table(path, _home(Folder(path.parent), path.name), reading, cells, optional)
    if labelled:
        raise RungError(f"{path} is one image, with no label. {LAYOUTS}")
    return listed(Table(str(path), 1, {}), [path], [str(path)])


def _list_tree(
    tree: Tree, reading: Reading, cells: Sequence[str], optional: Sequence[str], labelled: bool
) -> Listing:
    source = str(tree.path)
    files = dict(sorted(tree.walk(), key=lambda entry: entry[0]))
    if idx := {name: file for name, file in files.items() if IDX_IMAGES.search(name)}:
        return list_idx(tree, idx, reading, labelled)
    images = [name for name in files if is_image_name(name)]
    others = {
        name: file
        for name, file in files.items()
        if not is_image_name(name) and not PAPERS.search(posixpath.basename(name))
    }
    if not images:
        only = f", only {listing(others, most=3)}" if others else ""
        raise RungError(f"{source} holds no images{only}. rung reads JPEG, PNG, WebP and the like.")
    if labelled or cells:
        classes = find_classes(images, source, "image")
        if name := _choose_table(others, classes, cells, reading, source):
            found = list_table(files[name], _home(tree, name), reading, cells, optional)
            note = Finding("input", "note", source, f"The images and labels are those of {name}.")
            return replace(found, notes=(note, *found.notes))
    if not labelled:
        table, part, notes = Table(source, len(images), {}), None, []
    elif classes.places:
        images = [name for name in images if name in classes.places]
        table = label_table(source, [classes.places[name][0] for name in images])
        part, notes = [classes.places[name][1] for name in images], classes.notes
    else:
        raise RungError(f"The {len(images):,} image(s) in {source} have no labels. {LAYOUTS}")
    if others:
        message = f"Skipped {len(others):,} file(s) in no image format that rung reads: "
        notes = [*notes, Finding("input", "note", source, f"{message}{listing(others, most=3)}.")]
    pictures = [files[name] for name in images]
    return listed(table, pictures, [*map(printable, pictures)], part, notes)


def _choose_table(
    files: Mapping[str, File], classes: Classes, cells: Sequence[str], reading: Reading, source: str
) -> str | None:
    """The table that labels a folder's images. Class folders yield only to a column of labels."""
    tables = sorted((n for n in files if is_table(Path(n))), key=lambda name: name.count("/"))
    heads = {name: head(files[name], reading) for name in tables[:MOST_TABLES]}
    of_paths = [name for name, rows in heads.items() if names_images(rows)]
    if classes.count > 1 and {name.strip().casefold() for name in cells} <= {LABEL}:
        headers = {cell.strip().casefold() for name in of_paths for cell in heads[name][0]}
        wanted = {LABEL} if cells else LABEL_COLUMNS
        return of_paths[0] if len(of_paths) == 1 and headers & wanted else None
    choices = of_paths or [name for name in heads if not name.lower().endswith(".txt")]
    if len(choices) > 1:
        raise RungError(
            f"{source} holds several tables: {listing(choices)}. Give the one to read (from the "
            "unpacked folder, if this is a zip), and others with --dev or --test."
        )
    return choices[0] if choices else None


def _home(tree: Tree, table: str) -> Home:
    folder, name = posixpath.split(table)
    return Home(tree, folder, name.split(".")[0] or name)
