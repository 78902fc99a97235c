"""A panel: many series on one grid of periods, end to end in flat arrays.

A *cell* is one period of one series, whether or not the table has a row for it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from rung.core.records import Finding
from rung.data.series.frequency import Frequency
from rung.data.table import Column, ColumnType


@dataclass(frozen=True)
class SeriesSchema:
    """How a table holds its series. A run stores it, and reads later files by it.

    With several ``targets``, each is a series of its own, named in a further key, ``variable``.
    ``others`` are static, or known only for the past. With ``zeros``, a period with no row is 0.
    """

    time: ColumnType
    keys: tuple[ColumnType, ...]
    targets: tuple[ColumnType, ...]
    known: tuple[ColumnType, ...]
    others: tuple[ColumnType, ...]
    frequency: Frequency
    zeros: bool = False

    @property
    def columns(self) -> tuple[ColumnType, ...]:
        return (*self.keys, self.time, *self.targets, *self.known, *self.others)

    @property
    def variable(self) -> str | None:
        if len(self.targets) == 1:
            return None
        taken = {column.name for column in self.columns}
        return next(name for name in ("series", "variable", "series_name") if name not in taken)


@dataclass(frozen=True, eq=False)
class Panel:
    """Series in the order of their ``keys``, which has a row for each, and each in order of time.

    ``lengths`` counts the cells of each series. ``periods``, ``values`` and the ``columns`` have an
    entry for each cell. ``rows`` is its row in the table, or -1, and ``kept`` has untyped columns
    of that table.
    """

    schema: SeriesSchema
    keys: pd.DataFrame
    lengths: np.ndarray
    periods: np.ndarray
    values: np.ndarray
    rows: np.ndarray
    columns: Mapping[str, Column]
    kept: Mapping[str, pd.Series]
    notes: tuple[Finding, ...] = ()

    @cached_property
    def series(self) -> np.ndarray:
        """Each cell's series."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def starts(self) -> np.ndarray:
        """Each series' first cell."""
        return np.cumsum(self.lengths) - self.lengths

    @property
    def filled(self) -> np.ndarray:
        """Which cells have no row, and count as 0."""
        return (self.rows < 0) & (self.values == 0)

    @cached_property
    def names(self) -> np.ndarray:
        """Each series' name, from its keys."""
        if self.keys.columns.empty:
            return np.array([self.schema.targets[0].name], object)
        return np.array([" / ".join(map(str, row)) for row in self.keys.to_numpy(object)], object)

    def index(self, cells: np.ndarray) -> pd.DataFrame:
        """The keys and the time of these cells, under the table's own names."""
        index = self.keys.iloc[self.series[cells]].reset_index(drop=True)
        index[self.schema.time.name] = self.schema.frequency.labels(self.periods[cells])
        return index

    def ids(self, cells: np.ndarray) -> np.ndarray:
        """A name for each of these cells, such as ``north @ 2024-01-31``."""
        times = self.schema.frequency.texts(self.periods[cells])
        return (
            times if self.keys.columns.empty else (self.names + " @ ")[self.series[cells]] + times
        )
