"""Texts to predict for, wherever they are: a table, lines of a file, a folder, or a list."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rung.core.errors import RungError
from rung.core.records import Finding
from rung.core.values import object_array
from rung.data.reading import is_table, read_table
from rung.data.reading.fasttext import holds_labelled_lines
from rung.data.reading.hub import split_files
from rung.data.reading.streams import format_suffix
from rung.data.table import ColumnType, Table
from rung.data.text import documents
from rung.data.text.files import as_path, files_in, first_lines, read_lines
from rung.data.text.pairs import TextPair, halves
from rung.data.text.tokens import normalise_unicode
from rung.data.trees import is_tree
from rung.settings import Settings


@dataclass(frozen=True)
class Place:
    """Where a training table had its texts. ``header`` lets a later file lack one too.

    ``by_line`` says that a folder's texts are its files' lines.
    """

    columns: tuple[str, ...] = (documents.TEXT,)
    header: tuple[str, ...] = ()
    by_line: bool = False


@dataclass(frozen=True, eq=False)
class LoadedTexts:
    """The texts of a source with their ids, and the columns that ``--keep`` asks for."""

    texts: np.ndarray
    ids: np.ndarray
    kept: dict[str, pd.Series] = field(default_factory=dict)
    notes: tuple[Finding, ...] = ()


def is_text_list(source: Any) -> bool:
    """Whether ``source`` is a list, array or series of texts."""
    if isinstance(source, pd.Series | np.ndarray):
        return source.ndim == 1 and any(isinstance(cell, str) for cell in list(source[:100]))
    return isinstance(source, list | tuple) and any(isinstance(cell, str) for cell in source[:100])


def is_text_pair(source: Any) -> bool:
    """Whether ``source`` is ``(X, y)`` with texts as ``X``."""
    return isinstance(source, tuple) and len(source) == 2 and is_text_list(source[0])


def as_texts(cells: Any) -> np.ndarray:
    """``cells`` as texts with one spelling of line ends and accents. A missing value is empty."""
    texts = map(_as_text, cells)
    return object_array(map(_respelled, texts))


def _respelled(text: str) -> str:
    if isinstance(text, TextPair):
        return TextPair.of([*map(_respelled, halves(text))])
    return normalise_unicode(text.replace("\r\n", "\n").replace("\r", "\n"))


def _as_text(cell: Any) -> str:
    if isinstance(cell, list | tuple | np.ndarray):  # words, or sentences
        return " ".join(map(_as_text, cell))
    return "" if pd.isna(cell) is True else str(cell)


def joined_cells(columns: Sequence[pd.Series]) -> np.ndarray:
    """Each row's cells of ``columns`` as one text, a line for each."""
    rows = zip(*map(as_texts, columns), strict=True)
    join = TextPair.of if len(columns) == 2 else "\n".join
    return object_array(join([cell.strip() for cell in row]) for row in rows)


def is_folder(path: Path | None, settings: Settings) -> bool:
    """Whether ``path`` is a folder, or an archive of more than one file, but no table's shards."""
    if path is None or not (is_tree(path) and path.exists()):
        return False
    return not split_files(path) if path.is_dir() else len(files_in(path, settings)) > 1


def has_columns(path: Path, settings: Settings, names: Sequence[str] = ()) -> bool:
    """Whether a file is a table. A ``.txt`` is if tabs divide it, or if it has the ``names``."""
    if split_files(path) if path.is_dir() else holds_labelled_lines(path, settings):
        return True
    if not is_table(path) or format_suffix(path) != ".txt":
        return is_table(path) or path.suffix.lower() == ".zip"
    lines = [line for line in first_lines(path, settings) if line.strip()]
    tabs = pd.Series([line.strip().count("\t") for line in lines], dtype=int)
    if len(tabs) and tabs.iloc[0] and (tabs == tabs.iloc[0]).mean() > 0.9:
        return True
    return bool(settings.separator) or any(_is_headed(lines, mark, names) for mark in ",;")


def _is_headed(lines: list[str], mark: str, names: Sequence[str]) -> bool:
    header, *rows = list(csv.reader(lines, delimiter=mark)) or [[]]
    named = {cell.strip().casefold() for cell in header} >= {name.casefold() for name in names}
    alike = sum(len(row) == len(header) for row in rows) >= 0.9 * len(rows)
    return bool(names) and named and (alike or len(header) == 1)


def later_table(
    source: Any,
    place: Place,
    settings: Settings,
    cells: Sequence[str],
    optional: Sequence[str],
    stored: Sequence[ColumnType] = (),
) -> Table:
    """A table with the texts of ``place``. If it lacks only those, the message names the way on."""
    read = partial(read_table, source, settings, stored=stored, header=place.header)
    try:
        return read(cells=[*place.columns, *cells], optional=optional)
    except RungError as error:
        if read(cells=cells, optional=[*place.columns, *optional]).cells.keys() >= {*place.columns}:
            raise
        raise RungError(f"{error} Name the texts' column with --set text_column=NAME.") from error


def new_texts(
    source: Any, place: Place, settings: Settings, keep: Sequence[str], *, verbatim: bool = False
) -> LoadedTexts:
    """Read the texts to predict for.

    If ``verbatim``, a line or a cell keeps the space around it, as offsets need.
    """
    path = as_path(source)
    if is_text_pair(source):
        source = source[0]
    columns = (settings.text_column,) if settings.text_column else place.columns
    if is_text_list(source) or (isinstance(source, list) and not source):
        loaded = LoadedTexts(as_texts(source), np.arange(len(source)))
    elif path is not None and is_folder(path, settings):
        frame = documents.read_unlabelled(path, settings, place.by_line)
        loaded = LoadedTexts(as_texts(frame[documents.TEXT]), frame[documents.ID].to_numpy(object))
    elif path is not None and not has_columns(path, settings, columns):
        if not path.exists():
            raise RungError(
                f"There is no file {path}. Texts come in a file or, in Python, in a list."
            )
        lines = read_lines(path, settings)
        loaded = LoadedTexts(
            as_texts(lines if verbatim else map(str.strip, lines)), np.arange(len(lines))
        )
    else:
        others = [name for name in place.header if name not in columns]
        table = later_table(source, replace(place, columns=columns), settings, keep, others)
        cells = [table.cells[name] for name in columns]
        texts = as_texts(cells[0]) if verbatim and not cells[1:] else joined_cells(cells)
        kept = {name: table.cells[name] for name in keep}
        return LoadedTexts(texts, np.arange(table.rows), kept, table.notes)
    if others := [name for name in keep if name not in (documents.TEXT, *columns)]:
        raise RungError(f"These texts have no column {others[0]!r}. To repeat them: --keep text")
    return LoadedTexts(loaded.texts, loaded.ids, dict.fromkeys(keep, pd.Series(loaded.texts)))
