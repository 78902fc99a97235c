"""A table with a row for each image: one column names the file, and the others describe it."""

import posixpath
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from rung.data.images.listing import PARTS, TRAIN, Absent, Listing, Picture, listed
from rung.data.images.locating import Home
from rung.data.images.look import is_image_path
from rung.data.images.trees import File, Member, portable
from rung.data.reading import read_table
from rung.data.table import Column, Table, find_column
from rung.errors import RungError, listing
from rung.records import Finding
from rung.settings import Reading

SPLIT_COLUMNS = {"split", "set", "subset", "partition", "data set", "dataset"}


def list_table(
    source: File | pd.DataFrame,
    home: Home,
    reading: Reading,
    cells: Sequence[str],
    optional: Sequence[str],
) -> Listing:
    """The rows keep the table's order, and a row whose file is missing keeps its place."""
    table = _read(source, reading, cells, optional)
    if not table.rows:
        raise RungError(f"{table.source} has no rows.")
    column = _path_column(table, reading)
    if table.columns[column].type.kind in ("number", "date"):
        ids = _texts(_read(source, reading, [column], ()).cells[column])
    else:
        ids = _levels(table.columns[column])
    files = home.locate(ids)
    if not any(files):
        raise RungError(
            f"None of the files in column {column!r} of {table.source}, such as {ids[0]!r}, is in "
            f"{home.tree.path / home.folder} or an images folder there. Write the paths from that "
            "folder, name another column with --set image_column=COL, or use --task table."
        )
    pictures: list[Picture] = [
        file or Absent(_absence(name, row, table.source))
        for row, (name, file) in enumerate(zip(ids, files, strict=True))
    ]
    part, split, notes = _parts(table, ids, cells)
    others = {
        name: values
        for name, values in table.columns.items()
        if name not in (column, split) or name in table.cells
    }
    return listed(replace(table, columns=others), pictures, ids, part, notes)


def _read(
    source: File | pd.DataFrame, reading: Reading, cells: Sequence[str], optional: Sequence[str]
) -> Table:
    if not isinstance(source, Member):
        return read_table(source, reading, cells=cells, optional=optional)
    # The table reader takes files, so it gets a copy; its messages still name the original.
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "table" + "".join(Path(portable(source.entry.filename)).suffixes))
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


def _path_column(table: Table, reading: Reading) -> str:
    """The column of image paths or, with none, the first, which may hold names without suffixes."""
    if reading.image_column:
        return find_column(reading.image_column, table.columns, table.source)
    names = [
        name
        for name, column in table.columns.items()
        if 2 * sum(map(is_image_path, column.levels)) > len(column.levels)
    ]
    if len(names) > 1:
        raise RungError(
            f"The columns {listing(names)} of {table.source} all name images. "
            f"Choose one, as with --set image_column={names[0]}."
        )
    return names[0] if names else next(iter(table.columns))


def _levels(column: Column) -> list[str]:
    return np.array([*column.levels, ""], dtype=object)[column.values].tolist()


def _texts(cells: pd.Series) -> list[str]:
    """Numbers as the file spells them, since 007 and 7 name different files."""
    return ["" if pd.isna(cell) else str(cell).strip().removesuffix(".0") for cell in cells]


def _absence(name: str, row: int, source: str) -> str:
    if not name:
        return f"Data row {row} of {source} names no image."
    return f"{name}, in data row {row} of {source}, does not exist."


def _parts(
    table: Table, ids: Sequence[str], cells: Sequence[str]
) -> tuple[list[int] | None, str | None, list[Finding]]:
    """The split that a column gives, or else the paths' folders; that column; and a note."""
    wanted = {name.strip().casefold() for name in cells}
    for name, column in table.columns.items():
        if name.strip().casefold() in SPLIT_COLUMNS - wanted and column.levels:
            part = _split([[cell] for cell in _levels(column)])
            if part:
                return part, name, [_split_note(table, f"its column {name!r}")]
    part = _split([posixpath.dirname(portable(name)).split("/") for name in ids])
    return part, None, [_split_note(table, "the folders in its paths")] if part else []


def _split(rows: Sequence[Sequence[str]]) -> list[int] | None:
    """Each row's last word that names a split, if every row has one and they differ."""
    named = [[PARTS[word.casefold()] for word in row if word.casefold() in PARTS] for row in rows]
    part = [each[-1] for each in named if each]
    return part if len(part) == len(rows) and TRAIN in part and len(set(part)) > 1 else None


def _split_note(table: Table, cause: str) -> Finding:
    return Finding("input", "note", table.source, f"The split of {table.source} follows {cause}.")
