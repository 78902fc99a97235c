"""A table with a row for each example: one column names the file, and the others describe it."""

import posixpath
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from string import punctuation

import numpy as np
import pandas as pd

from rung.core.errors import RungError, listing
from rung.core.records import Finding
from rung.data.class_folders import PARTS, TRAIN
from rung.data.media.listing import Absent, Listing, make_listing
from rung.data.media.locating import Home
from rung.data.media.medium import Medium
from rung.data.reading import level_key, read_table
from rung.data.table import Column, Table, find_column
from rung.data.trees import File, Member, portable_name
from rung.settings import Reading

SPLIT_COLUMNS = {"split", "set", "subset", "partition", "data set", "dataset"}


def list_table(
    source: File | pd.DataFrame,
    home: Home,
    reading: Reading,
    cells: Sequence[str],
    optional: Sequence[str],
) -> Listing:
    """List the files that a table names.

    The rows keep the table's order, and a row whose file is missing keeps its place.
    """
    table = read_cells(source, reading, cells, optional)
    if not table.rows:
        raise RungError(f"{table.source} has no rows.")
    column = _path_column(table, home.medium, reading)
    if table.columns[column].type.kind in ("number", "date"):
        ids = _texts(read_cells(source, reading, [column], ()).cells[column])
    else:
        ids = _levels(table.columns[column])
    files = home.locate(ids)
    if not any(files):
        raise RungError(
            f"None of the files in column {column!r} of {table.source}, such as {ids[0]!r}, is in "
            f"{home.tree.path / home.folder} or in {home.medium.folders[0]}/ there. Write the "
            f"paths from that folder, name another column with --set {home.medium.column}=COL, or "
            "use --task table. For labels in the files' names, see the setting name_pattern."
        )
    items = [
        file or Absent(_absence(name, row, table.source, home.medium.noun))
        for row, (name, file) in enumerate(zip(ids, files, strict=True))
    ]
    part, split, notes = given_split(table, ids, cells)
    others = {
        name: values
        for name, values in table.columns.items()
        if name not in (column, split) or name in table.cells
    }
    about = tuple(note for note in table.notes if note.subject != column)
    return make_listing(replace(table, columns=others, notes=about), items, ids, part, notes)


def read_cells(
    source: File | pd.DataFrame, reading: Reading, cells: Sequence[str], optional: Sequence[str]
) -> Table:
    """``read_table`` for a source that may lie in an archive."""
    if not isinstance(source, Member):
        return read_table(source, reading, cells=cells, optional=optional)
    # The table reader takes files, so it gets a copy; its messages still name the original.
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "table" + "".join(Path(portable_name(source.entry.filename)).suffixes))
        copy.write_bytes(source.read_bytes())

        def renamed(text: str) -> str:
            return text.replace(str(copy), str(source))

        try:
            table = read_table(copy, reading, cells=cells, optional=optional)
        except RungError as error:
            raise RungError(renamed(str(error))) from error
    notes = (
        replace(n, subject=renamed(n.subject), message=renamed(n.message)) for n in table.notes
    )
    return replace(table, source=str(source), notes=tuple(notes))


def _path_column(table: Table, medium: Medium, reading: Reading) -> str:
    """The column of paths or, with none, the first, which may hold names without suffixes."""
    if chosen := medium.chosen_column(reading):
        return find_column(chosen, table.columns, table.source)
    names = [
        name
        for name, column in table.columns.items()
        if 2 * sum(map(medium.is_path, column.levels)) > len(column.levels)
        or medium.is_path(f"1.{column.type.unit}")  # 1.wav is no number
    ]
    if len(names) > 1:
        raise RungError(
            f"The columns {listing(names)} of {table.source} all name {medium.noun}s. "
            f"Choose one, as with --set {medium.column}={names[0]}."
        )
    return names[0] if names else next(iter(table.columns))


def _levels(column: Column) -> list[str]:
    return np.array([*column.levels, ""], dtype=object)[column.values].tolist()


def _texts(cells: pd.Series) -> list[str]:
    """Numbers as the file spells them, since 007 and 7 name different files."""
    return ["" if pd.isna(cell) else str(cell).strip().removesuffix(".0") for cell in cells]


def _absence(name: str, row: int, source: str, noun: str) -> str:
    if not name:
        return f"Data row {row + 1:,} of {source} names no {noun}."
    return f"{name}, in data row {row + 1:,} of {source}, does not exist."


def given_split(
    table: Table, ids: Sequence[str], cells: Sequence[str]
) -> tuple[list[int] | None, str | None, list[Finding]]:
    """The split that a column gives, or else the paths' folders; that column; and notes."""
    wanted = {name.strip().casefold() for name in cells}
    for name, column in table.columns.items():
        if name.strip().casefold() in SPLIT_COLUMNS - wanted and column.levels:
            values = _levels(column)
            if named := _named_parts([[level_key(cell).strip(punctuation)] for cell in values]):
                return (
                    _default_to_train(named),
                    name,
                    _notes(table, f"its column {name!r}", named, values),
                )
    folders = [posixpath.dirname(portable_name(name)).casefold().split("/") for name in ids]
    if named := _named_parts(folders):
        return _default_to_train(named), None, _notes(table, "the folders in its paths", named, ids)
    return None, None, []


def _named_parts(rows: Sequence[Sequence[str]]) -> list[int | None]:
    """Each row's last word that names a split. Empty unless most rows have one, and they differ."""
    named = [next((PARTS[word] for word in reversed(row) if word in PARTS), None) for row in rows]
    parts = set(named) - {None}
    return named if 2 * named.count(None) < len(rows) and TRAIN in parts and len(parts) > 1 else []


def _default_to_train(named: Sequence[int | None]) -> list[int]:
    return [TRAIN if part is None else part for part in named]


def _notes(
    table: Table, cause: str, named: Sequence[int | None], values: Sequence[str]
) -> list[Finding]:
    message = f"The split of {table.source} follows {cause}."
    if None not in named:
        return [Finding("input", "note", table.source, message)]
    row = named.index(None)
    message += (
        f" {named.count(None):,} of {len(named):,} rows name no split, first {values[row]!r} in "
        f"data row {row + 1:,}, and count as training rows."
    )
    return [Finding("input", "warning", table.source, message, "Mark them train, val or test.")]
