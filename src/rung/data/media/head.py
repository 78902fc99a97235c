"""A table's first rows, by which rung tells whether it names or holds images or sound."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import pandas as pd

from rung.core.errors import RungError
from rung.data.media.medium import Medium
from rung.data.reading.cells import format_cell
from rung.data.reading.kinds import words_of
from rung.data.reading.sources import first_rows
from rung.data.trees import File
from rung.settings import Reading

_ID_COLUMNS = 20
_FILE_WORD = re.compile(
    "(?:image|img|photo|pic(?:ture)?|frame|scan|audio|sound|clip|wav|recording|file)s?"
    "(?:id|name|path)?|fname|path"
)
_KEY_WORD = re.compile("id|key|uu?id|guid|hash|name|sku|(?:item|sample|object|row)id")
_OF_THE_FILE = ("encoding", "separator", "header", "sheet", "max_columns", "max_archive_mb")


@dataclass(frozen=True, eq=False)
class Head:
    """The first cells of each column, untyped."""

    columns: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return list(self.columns)

    def texts(self, name: str) -> list[str]:
        """A column's cells as text. One that holds a file is the path that it has, if any."""
        cells = (path_in(cell) for cell in self.columns[name])
        return ["" if isinstance(cell, bytes) else format_cell(cell) for cell in cells]

    def paths(self, medium: Medium) -> list[str]:
        """The columns in which a third of the cells name a file. The others may be missing.

        A first row of words passes for a header, so that counts too.
        """

        def names_files(name: str) -> bool:
            cells = [cell for cell in map(path_in, self.columns[name]) if is_text(cell)]
            hits = sum(medium.is_path(str(cell)) for cell in cells)
            return 3 * hits >= len(self.columns[name]) > 0 or medium.is_path(name)

        return [*filter(names_files, self.columns)]

    def embedded(self, medium: Medium) -> list[str]:
        """The columns whose cells are the files themselves, as in Hugging Face's Parquet."""

        def holds_files(name: str) -> bool:
            contents = [*filter(None, map(content_in, self.columns[name]))]
            return any(map(medium.is_content, contents[:3]))

        return [*filter(holds_files, self.columns)]

    def has_ids(self, are_ids: Callable[[list[str]], bool]) -> bool:
        """Whether a column that has few repeats names files by their ids, as ``are_ids`` says."""
        columns = (self.texts(name) for name in self.names[:_ID_COLUMNS])
        return any(are_ids(ids) for ids in columns if 2 * len(set(ids)) > len(ids) > 2)

    def key_column(self, are_ids: Callable[[list[str]], bool]) -> str | None:
        """A column with no repeats that is named as a key or a file, and has the ids of files."""
        for name in sorted(self.names[:_ID_COLUMNS], key=key_rank, reverse=True):
            ids = [*filter(None, self.texts(name))]
            if key_rank(name) and len(set(ids)) == len(ids) > 2 and are_ids(ids):
                return name
        return None

    def files(self, medium: Medium) -> list[str]:
        """The columns that name or hold files."""
        return list(dict.fromkeys([*self.embedded(medium), *self.paths(medium)]))


def key_rank(name: str) -> int:
    """2 for a column named as a file, as ``image_id`` is; 1 for one named as a key; else 0."""
    words = words_of(name)
    return 2 if any(map(_FILE_WORD.fullmatch, words)) else int(any(map(_KEY_WORD.fullmatch, words)))


def is_text(cell: Any) -> bool:
    """Whether a cell is a string or a path."""
    return isinstance(cell, str | os.PathLike)


def path_in(cell: Any) -> Any:
    """Hugging Face stores a file as its ``bytes`` and its ``path``, of which one may be missing."""
    return cell.get("path") if isinstance(cell, dict) and "bytes" in cell else cell


def content_in(cell: Any) -> bytes | None:
    """The file that a cell holds, if it holds one."""
    content = cell.get("bytes") if isinstance(cell, dict) else cell
    return content if isinstance(content, bytes) else None


def read_head(source: File | pd.DataFrame, reading: Reading) -> Head:
    """A table's first rows. A faulty file has none, and is left for the full reading to name."""
    try:
        if not isinstance(source, Path):
            return Head(first_rows(source, reading))
        status, options = source.stat(), tuple(getattr(reading, name) for name in _OF_THE_FILE)
        return _head_of(source.absolute(), status.st_size, status.st_mtime_ns, options)
    except (RungError, OSError):
        return Head()


@lru_cache(4)
def _head_of(path: Path, size: int, modified: int, options: tuple[Any, ...]) -> Head:
    """Several rules look at one table, and a workbook takes long to open."""
    return Head(first_rows(path, Reading(**dict(zip(_OF_THE_FILE, options, strict=True)))))
