"""Which files a source holds, in which split and with which labels, before any is decoded."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rung.core.errors import RungError
from rung.core.records import Finding
from rung.data.table import Column, ColumnType, Table

LABEL = "label"


@dataclass(frozen=True)
class Absent:
    """A row that names no file."""

    reason: str


@dataclass(frozen=True, eq=False)
class Listing:
    """The examples of a source, one a row, before any is decoded.

    ``part`` is ``TRAIN`` wherever the source leaves the split open. ``items`` is what a decoder
    reads: an array of images, or one file or value a row. ``notes`` includes those of the table.
    """

    ids: np.ndarray
    part: np.ndarray
    table: Table
    items: np.ndarray | Sequence[Any]
    notes: tuple[Finding, ...] = ()
    noun: str = "image"

    def __len__(self) -> int:
        return len(self.ids)


def make_listing(
    table: Table,
    items: np.ndarray | Sequence[Any],
    ids: Sequence[str] | None = None,
    part: Sequence[int] | np.ndarray | None = None,
    notes: Sequence[Finding] = (),
) -> Listing:
    """A listing whose ids are the rows' numbers, and whose split is open, unless they are given."""
    count = len(items)
    return Listing(
        ids=np.array([*map(str, range(count))] if ids is None else ids, dtype=str),
        part=np.zeros(count, np.int8) if part is None else np.asarray(part, np.int8),
        table=table,
        items=items,
        notes=(*table.notes, *notes),
    )


def list_items(source: Any, checked: Callable[[Any, int], Any], noun: str) -> Listing:
    """The listing of a Python list. ``checked`` takes each item that is no path, with its row."""
    if not len(source):
        raise RungError(f"The list of {noun}s is empty.")
    paths = [isinstance(item, str | os.PathLike) for item in source]
    ids = [str(item if paths[row] else row) for row, item in enumerate(source)]
    items = [Path(item) if paths[row] else checked(item, row) for row, item in enumerate(source)]
    return make_listing(Table("the list", len(ids), {}), items, ids)


def label_table(source: str, labels: Sequence[str] | np.ndarray) -> Table:
    """A table with the one column ``label``."""
    cells = pd.Series(labels, name=LABEL)
    codes, levels = pd.factorize(cells, sort=True)
    column = Column(ColumnType(LABEL, "category"), codes.astype(np.int32), tuple(map(str, levels)))
    return Table(source, len(cells), {LABEL: column}, {LABEL: cells})
