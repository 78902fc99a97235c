"""Which images a source holds, in which split and with which labels, before any is decoded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd

from rung.data.table import Column, ColumnType, Table
from rung.data.trees import File
from rung.records import Finding

if TYPE_CHECKING:
    from PIL.Image import Image

LABEL = "label"


@dataclass(frozen=True)
class Absent:
    """A row that names no file."""

    reason: str


Picture: TypeAlias = "File | bytes | np.ndarray | Image | Absent"


@dataclass(frozen=True, eq=False)
class Listing:
    """One row an image. ``part`` is ``TRAIN`` wherever the source leaves the split open.

    ``pictures`` is what ``decode`` reads: uint8 [n, h, w, c], or one picture a row.
    ``notes`` includes those of the table.
    """

    ids: np.ndarray
    part: np.ndarray
    table: Table
    pictures: np.ndarray | Sequence[Picture]
    notes: tuple[Finding, ...] = ()

    def __len__(self) -> int:
        return len(self.ids)


def listed(
    table: Table,
    pictures: np.ndarray | Sequence[Picture],
    ids: Sequence[str] | None = None,
    part: Sequence[int] | np.ndarray | None = None,
    notes: Sequence[Finding] = (),
) -> Listing:
    """A listing whose ids are the rows' numbers, and whose split is open, unless they are given."""
    count = len(pictures)
    return Listing(
        ids=np.array([*map(str, range(count))] if ids is None else ids, dtype=str),
        part=np.zeros(count, np.int8) if part is None else np.asarray(part, np.int8),
        table=table,
        pictures=pictures,
        notes=(*table.notes, *notes),
    )


def label_table(source: str, labels: Sequence[str] | np.ndarray) -> Table:
    cells = pd.Series(labels, name=LABEL)
    codes, levels = pd.factorize(cells, sort=True)
    column = Column(ColumnType(LABEL, "category"), codes.astype(np.int32), tuple(map(str, levels)))
    return Table(source, len(cells), {LABEL: column}, {LABEL: cells})
