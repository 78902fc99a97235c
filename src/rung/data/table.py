"""A table whose columns have been typed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from rung.errors import unknown
from rung.records import Finding
from rung.settings import Kind


@dataclass(frozen=True)
class ColumnType:
    """How a column's cells are understood. A run stores it, and reads later files by it."""

    name: str
    kind: Kind
    decimal: Literal[".", ","] = "."
    day_first: bool | None = None
    unit: str = ""


@dataclass(frozen=True, eq=False)
class Column:
    """One value a row.

    A ``number`` is float64, and a ``date`` float64 seconds since 1970; NaN is a gap. Every other
    kind is an int32 index into ``levels``, the distinct cells without outer spaces; -1 is a gap.
    """

    type: ColumnType
    values: np.ndarray
    levels: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Table:
    """``cells`` holds the columns that were asked for as the source has them, untyped.

    ``header`` names every column of the source, whether or not it was read.
    """

    source: str
    rows: int
    columns: Mapping[str, Column]
    cells: Mapping[str, pd.Series] = field(default_factory=dict)
    notes: tuple[Finding, ...] = ()
    header: tuple[str, ...] = ()


def find_column(name: str, names: Iterable[str], source: str) -> str:
    """The column that ``name`` means, whatever its case and outer spaces."""
    known = list(names)
    if name in known:
        return name
    alike = [other for other in known if other.strip().casefold() == name.strip().casefold()]
    if len(alike) == 1:
        return alike[0]
    raise unknown(f"column in {source} called", name, known)
