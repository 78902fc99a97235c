"""A quick look at a source, to tell images or sound from other data without reading it.

Unlike the table reader, ``head`` takes a member of an archive, parses only a file's start, and
never fails.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from rung.data.media.medium import Medium
from rung.data.reading.numbers import is_numeric
from rung.data.reading.sources import PARQUET, WORKBOOKS
from rung.data.reading.streams import format_suffix, open_bytes
from rung.data.trees import File, is_tree, open_tree
from rung.settings import Reading

HEAD_BYTES = 1 << 16
HEAD_ROWS = 50
# A web address, perhaps with JSON's escaped slashes, or an image server's w_300,h_200/ inside it.
ADDRESSES = re.compile(r":(//|\\/\\/)([^\s\"';|,]|,(?=[a-z]+_\w+(,|\\?/)))*")
CELL_ENDS = re.compile(r"[,;|\t\"']")


def holds(medium: Medium, source: Any, reading: Reading) -> bool:
    """Whether ``source`` is of the medium, or a table with a column of its files."""
    if isinstance(source, pd.DataFrame):
        return bool(medium.chosen_column(reading)) or names_files(medium, _first_rows(source))
    if not isinstance(source, str | os.PathLike):
        first = source[0] if isinstance(source, list | tuple) and source else None
        if isinstance(first, str | os.PathLike):
            return medium.is_path(str(first))
        return medium.is_in_memory(source) or (
            getattr(first, "ndim", 0) < 4 and medium.is_in_memory(first)
        )
    path = Path(source).expanduser()
    if not (path.is_dir() or path.is_file()):  # Looking into a pipe would empty it.
        return False
    names = (name for name, _ in open_tree(path, reading).walk()) if is_tree(path) else [path.name]
    if any(medium.names(name) or medium.is_packed(name) for name in names):
        return True
    return not is_tree(path) and (
        bool(medium.chosen_column(reading)) or names_files(medium, read_head(path, reading))
    )


def names_files(medium: Medium, rows: Iterable[list[str]]) -> bool:
    """Whether a third of the rows name a file. The others may be titles or missing values."""
    hits = [any(map(medium.is_path, row)) for row in rows]
    return 3 * sum(hits) >= len(hits) > 0


def read_head(file: File, reading: Reading) -> list[list[str]]:
    """A table's first rows, roughly cut into cells. A faulty file is left to the table reader."""
    suffix = format_suffix(Path(str(file)))
    try:
        with open_bytes(file, reading) if isinstance(file, Path) else file.open() as raw:
            if suffix in PARQUET:
                from pyarrow.parquet import ParquetFile

                table = ParquetFile(raw, buffer_size=HEAD_BYTES, pre_buffer=False)
                names = [
                    column.name for column in table.schema_arrow if not is_numeric(column.type)
                ]
                rows = _first_rows(next(table.iter_batches(HEAD_ROWS, columns=names)).to_pandas())
                return [table.schema_arrow.names, *rows]
            if suffix in WORKBOOKS:
                sheet = reading.sheet or 0
                frame = pd.read_excel(raw, sheet, header=None, nrows=HEAD_ROWS, engine="calamine")
                return _first_rows(frame)
            start = raw.read(HEAD_BYTES)
    except Exception:
        return []
    # Only ASCII is looked for, which every encoding spells alike but for UTF-16's zeros.
    start = start.replace(b"\0", b"")
    lines = start.split(b"}")[:-1] if suffix == ".json" else start.splitlines()
    lines = [line for line in lines if line.strip(b" \t,;|")]
    return [
        CELL_ENDS.split(ADDRESSES.sub("", line.decode("latin-1"))) for line in lines[:HEAD_ROWS]
    ]


def _first_rows(frame: pd.DataFrame) -> list[list[str]]:
    rows = frame.head(HEAD_ROWS).select_dtypes(exclude=["number", "bool"]).to_numpy(object)
    return [[str(cell) for cell in row if isinstance(cell, str | os.PathLike)] for row in rows]
