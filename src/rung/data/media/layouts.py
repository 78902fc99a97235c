"""Telling how a source lays its files out, and listing them."""

import os
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from rung.core.errors import RungError, listing, shell_quote
from rung.core.records import Finding
from rung.data.class_folders import Classes, find_classes
from rung.data.media.listing import LABEL, Listing, label_table, make_listing
from rung.data.media.locating import Home
from rung.data.media.look import names_files, read_head
from rung.data.media.medium import Medium
from rung.data.media.names import list_by_names
from rung.data.media.paths import list_table
from rung.data.reading.sources import is_table_name
from rung.data.table import Table, find_column
from rung.data.trees import (
    File,
    Folder,
    Tree,
    files_of,
    is_documentation,
    is_tree,
    open_tree,
    printable,
)
from rung.settings import Reading

LABEL_COLUMNS = {"label", "labels", "class", "target", "category"}
MAX_TABLES = 20


def list_files(
    medium: Medium,
    source: Any,
    reading: Reading,
    *,
    cells: Sequence[str] = (),
    optional: Sequence[str] = (),
    labelled: bool = True,
) -> Listing:
    """List the files of a path, a DataFrame, an array or a list, decoding none.

    ``cells`` and ``optional`` name columns to keep untyped, as for ``read_table``. Unless it is
    ``labelled``, a folder gives every file in it, however they are laid out. Arrays and lists
    never have labels: their table has no columns.
    """
    if isinstance(source, pd.DataFrame):
        examples = list_table(source, Home(medium, Folder(Path.cwd())), reading, cells, optional)
    elif isinstance(source, str | os.PathLike):
        examples = _Lister(medium, reading, cells, optional, labelled).path(
            Path(source).expanduser()
        )
    else:
        examples = medium.in_memory(source)
    for name in cells:
        if not examples.table.cells:
            raise RungError(
                f"There is no column {name!r}: {examples.table.source} is only {medium.noun}s."
            )
        find_column(
            name, examples.table.columns.keys() | examples.table.cells, examples.table.source
        )
    return replace(examples, noun=medium.noun)


@dataclass(frozen=True)
class _Lister:
    """Lists the files of a path, by its layout."""

    medium: Medium
    reading: Reading
    cells: Sequence[str]
    optional: Sequence[str]
    labelled: bool

    @property
    def _layouts(self) -> str:
        suffix = self.medium.suffixes[0]
        return (
            f"Put each class in a folder of its own, as in cats/1{suffix} and dogs/2{suffix}, or "
            "give a table of paths and labels. If the names hold the labels, as in "
            f"cat_1{suffix}, use --set {shell_quote('name_pattern={label}_{take}')}."
        )

    def path(self, path: Path) -> Listing:
        medium, reading = self.medium, self.reading
        if not path.exists():
            raise RungError(f"{path} does not exist.")
        if is_tree(path):
            return self._tree(open_tree(path, reading))
        if medium.is_packed(path.name):
            return medium.packed(Folder(path.parent), {path.name: path}, reading, self.labelled)
        if not medium.names(path.name):
            return self._table(Folder(path.parent), path.name, path)
        if self.labelled:
            raise RungError(f"{path} is one {medium.noun}, with no label. {self._layouts}")
        return make_listing(Table(str(path), 1, {}), [path], [str(path)])

    def _table(self, tree: Tree, name: str, file: File) -> Listing:
        folder, name = posixpath.split(name)
        home = Home(self.medium, tree, folder, name.split(".")[0] or name)
        return list_table(file, home, self.reading, self.cells, self.optional)

    def _tree(self, tree: Tree) -> Listing:
        medium, reading, noun, source = self.medium, self.reading, self.medium.noun, str(tree.path)
        files = files_of(tree)
        if packs := {name: file for name, file in files.items() if medium.is_packed(name)}:
            return medium.packed(tree, packs, reading, self.labelled)
        media = [name for name in files if medium.names(name)]
        others = {
            name: file
            for name, file in files.items()
            if not (medium.names(name) or is_documentation(name))
            and "submission" not in posixpath.basename(name).casefold()
        }
        if not media:
            only = f", only {listing(others, most=3)}" if others else ""
            raise RungError(
                f"{source} holds no {noun}s{only}. rung reads {medium.formats} and the like."
            )
        if self.labelled or self.cells:
            if reading.name_pattern:
                named = {name: files[name] for name in media}
                return list_by_names(named, source, reading, self.cells, self.optional)
            classes = find_classes(media, source, noun)
            if name := _choose_table(medium, others, classes, self.cells, reading, source):
                examples = self._table(tree, name, files[name])
                message = f"The {noun}s and labels are those of {name}."
                return replace(
                    examples, notes=(Finding("input", "note", source, message), *examples.notes)
                )
        if not self.labelled:
            table, part, notes = Table(source, len(media), {}), None, []
        elif classes.places:
            media = [name for name in media if name in classes.places]
            table = label_table(source, [classes.places[name][0] for name in media])
            part, notes = [classes.places[name][1] for name in media], classes.notes
        else:
            raise RungError(
                f"The {len(media):,} {noun}(s) in {source} have no labels. {self._layouts}"
            )
        if others:
            message = f"Skipped {len(others):,} file(s) in no {noun} format that rung reads: "
            notes = [
                *notes,
                Finding("input", "note", source, f"{message}{listing(others, most=3)}."),
            ]
        items = [files[name] for name in media]
        return make_listing(table, items, [*map(printable, items)], part, notes)


def _choose_table(
    medium: Medium,
    files: Mapping[str, File],
    classes: Classes,
    cells: Sequence[str],
    reading: Reading,
    source: str,
) -> str | None:
    """The table that labels a folder's files. Class folders yield only to a column of labels."""
    tables = sorted((n for n in files if is_table_name(n)), key=lambda name: name.count("/"))
    heads = {name: read_head(files[name], reading) for name in tables[:MAX_TABLES]}
    of_paths = [name for name, rows in heads.items() if names_files(medium, rows)]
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
