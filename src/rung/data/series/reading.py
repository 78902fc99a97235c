"""Reading series from a table with a row for each series and time, or a column for each series."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rung.core.errors import RungError, listing, shell_quote
from rung.core.records import Finding, Severity
from rung.data.reading import level_key, read_table
from rung.data.reading.cells import count_with_noun, format_cell
from rung.data.series.frequency import DAY, HOUR, infer_frequency
from rung.data.series.panel import Panel, SeriesSchema
from rung.data.table import Column, Table, data_row, find_column
from rung.settings import Kind, Settings

_MAX_CELLS_A_ROW, _FEW_CELLS = 100, 200_000
_MIN_ABSENT, _MIN_ONES = 0.02, 0.05
_ZONE = re.compile(r":\d\d(\.\d+)? ?(z|utc|gmt|[-+]\d\d(:?\d\d)?)$", re.IGNORECASE)
_CLOCKS_GO_BACK = (3, 4, 9, 10, 11)  # months


def read_panel(source: Any, settings: Settings) -> Panel:
    """Read a training table, and infer its frequency and what its missing periods stand for."""
    if settings.time is None:
        raise RungError("A forecast needs the column of dates or periods: give it with --time.")
    named = [settings.time, *settings.series, *settings.target, *settings.known]
    if twice := {name for name in named if named.count(name) > 1}:
        raise RungError(
            f"Give {listing(sorted(twice))} only once among --time, --series, --target and --known."
        )
    kinds: dict[str, Kind] = dict.fromkeys(settings.series, "category")
    reading = settings.changed(type=kinds | settings.type)
    table = read_table(source, reading, cells=named, skip=settings.drop)
    schema = _schema(table, settings)
    rows = _Rows(table, schema, settings.horizon or 1)
    zeros = settings.missing_periods == "zero" or (
        settings.missing_periods == "auto" and rows.omits_zeros()
    )
    return rows.panel(replace(schema, zeros=zeros), future=False)


def read_later_panel(
    source: Any, schema: SeriesSchema, settings: Settings, keep: Sequence[str], *, future: bool
) -> Panel:
    """Read a table as the training table was. With ``future``, each series ends in the periods to
    forecast: the horizon after its last value, or after the gap before its empty rows."""
    cells = [*(column.name for column in schema.keys), *keep]
    table = read_table(source, settings, stored=schema.columns, cells=cells)
    return _Rows(table, schema, settings.horizon or 1).panel(schema, future=future)


def _schema(table: Table, settings: Settings) -> SeriesSchema:
    def find(names: Sequence[str]) -> list[Column]:
        return [table.columns[find_column(name, table.columns, table.source)] for name in names]

    (time,), keys, known = find([settings.time or ""]), find(settings.series), find(settings.known)
    if time.type.kind == "id":
        time = _as_numbers(time)
    if time.type.kind not in ("number", "date"):
        raise RungError(
            f"Column {time.type.name!r} of {table.source} holds {listing(time.levels, 3)}, and "
            "--time takes dates, or whole numbers that count the periods."
        )
    taken = {column.type.name for column in (time, *keys, *known)}
    rest = [column for name, column in table.columns.items() if name not in taken]
    targets = find(settings.target) or [c for c in rest if c.type.kind == "number"]
    targets = [_as_numbers(c) if c.type.kind == "id" else c for c in targets]
    known = [_as_numbers(c) if c.type.kind == "id" else c for c in known]
    if not targets:
        raise RungError(f"{table.source} has no column of numbers to forecast. Give --target.")
    for flag, columns, kinds in (("target", targets, ()), ("known", known, ("category",))):
        for column in columns:
            if column.type.kind not in ("number", *kinds):
                name = column.type.name
                raise RungError(
                    f"Column {name!r} of {table.source} was read as {column.type.kind}, and "
                    f"--{flag} takes numbers{' or categories' if kinds else ''}. If it holds "
                    f"numbers, add --type {shell_quote(f'{name}=number')}."
                )
    taken |= {column.type.name for column in targets}
    others = [c for c in rest if c.type.name not in taken and c.type.kind in ("number", "category")]
    if (timed := ~time.missing).sum() < 2:
        raise RungError(f"Column {time.type.name!r} of {table.source} has fewer than two times.")
    frequency = infer_frequency(
        time.values[timed],
        _series_of(keys, table.rows)[timed],
        time.type.name,
        dates=time.type.kind == "date",
        zoned=_has_zone(table.cells[settings.time or ""]),
    )
    parts = (tuple(column.type for column in part) for part in (keys, targets, known, others))
    return SeriesSchema(time.type, *parts, frequency)  # type: ignore[arg-type, call-arg]


def _as_numbers(column: Column) -> Column:
    """A column of distinct whole numbers that was taken for an id, if that is what it holds."""
    numbers = pd.to_numeric(pd.Series([*column.levels, None], dtype=object), errors="coerce")
    if numbers[:-1].isna().any():
        return column
    return Column(replace(column.type, kind="number"), numbers.to_numpy(float)[column.values])


def _has_zone(cells: pd.Series) -> bool:
    first = cells.dropna().iloc[0]
    return bool(getattr(first, "tzinfo", None) or _ZONE.search(str(first).strip()))


def _series_of(keys: Sequence[Column], rows: int) -> np.ndarray:
    """Each row's series, numbered in the order of the keys: as numbers if they are, or as text."""
    series = np.zeros(rows, np.int64)
    for column in keys:
        levels = pd.Series([*map(level_key, column.levels), ""], dtype=object)
        numbers = pd.to_numeric(levels, errors="coerce").to_numpy(float)
        by_text = np.unique(levels.to_numpy(str), return_inverse=True)[1]
        order = np.column_stack([np.nan_to_num(numbers, nan=np.inf), by_text])
        ranks = np.unique(order, axis=0, return_inverse=True)[1].ravel()
        series = np.unique(series * len(levels) + ranks[column.values], return_inverse=True)[1]
    return series


@dataclass(frozen=True, eq=False)
class _Rows:
    """A table's rows on their way to the cells of a panel."""

    table: Table
    schema: SeriesSchema
    horizon: int

    def _column(self, name: str) -> Column:
        column = self.table.columns[name]
        return _as_numbers(column) if column.type.kind == "id" else column

    @cached_property
    def times(self) -> np.ndarray:
        return self._column(self.schema.time.name).values

    @cached_property
    def targets(self) -> np.ndarray:
        """``[targets, rows]``."""
        return np.array([self._column(column.name).values for column in self.schema.targets])

    @cached_property
    def series(self) -> np.ndarray:
        keys = [self.table.columns[column.name] for column in self.schema.keys]
        return _series_of(keys, self.table.rows)

    @cached_property
    def periods(self) -> np.ndarray:
        periods = self.schema.frequency.periods(self.times)
        if len(strays := np.flatnonzero(np.isnan(periods) & ~np.isnan(self.times))):
            raise RungError(
                f"{self._rows_text(strays[:1]).capitalize()} of {self.table.source} has a time "
                f"that the series do not have: they are {self.schema.frequency}. Leave such rows "
                "out, or train again with them."
            )
        return periods

    @cached_property
    def order(self) -> np.ndarray:
        """The rows that have a time, by series and time."""
        rows = np.flatnonzero(~np.isnan(self.periods))
        return rows[np.lexsort((self.periods[rows], self.series[rows]))]

    def _rows_text(self, rows: np.ndarray) -> str:
        numbers = " and ".join(data_row(self.table.places, row) for row in rows)
        return f"data row{'s' if len(rows) > 1 else ''} {numbers}"

    def _note(self, message: str, advice: str = "", severity: Severity = "note") -> Finding:
        message = f"{self.table.source}: {message}"
        return Finding("input", severity, self.schema.time.name, message, advice)

    def omits_zeros(self) -> bool:
        """Whether these are small counts with no row where they are 0, as in a record of sales.

        Only the earlier half is looked at, which no backtest holds out.
        """
        rows = self.order[self.periods[self.order] <= np.nanmedian(self.periods)]
        values = self.targets[:, rows][~np.isnan(self.targets[:, rows])]
        gaps = np.diff(self.periods[rows])[np.diff(self.series[rows]) == 0]
        if not len(values) or (values % 1).any() or (values == 0).any():
            return False
        absent = np.maximum(gaps - 1, 0).sum() / len(rows)
        return bool(absent >= _MIN_ABSENT and np.mean(values == 1) >= _MIN_ONES)

    def _without_repeats(self) -> tuple[np.ndarray, list[Finding]]:
        """``order``, less the second pass through the hour when clocks go back."""
        rows, frequency = self.order, self.schema.frequency
        same = (np.diff(self.series[rows]) == 0) & (np.diff(self.periods[rows]) == 0)
        if not len(repeats := np.flatnonzero(same)):
            return rows, []
        if 0 < frequency.seconds <= HOUR and self._is_daylight_saving(rows[repeats]):
            message = (
                f"clocks went back, so {count_with_noun(len(repeats), 'time')} came twice. The "
                "first row of each was used."
            )
            return np.delete(rows, repeats + 1), [self._note(message)]
        pair = rows[repeats[0] : repeats[0] + 2]
        keys = [f"{c.name} {self.table.columns[c.name].cells(pair)[0]!r}" for c in self.schema.keys]
        time = frequency.texts(self.periods[pair[:1]].astype(np.int64))[0]
        differing = [
            name
            for name, column in self.table.columns.items()
            if column.type.kind == "category" and len(set(column.values[pair])) == 2
        ]
        flags = f"--series {shell_quote(differing[0])}" if differing else "--series"
        more = f" {len(repeats) - 1:,} more rows repeat a time too." if len(repeats) > 1 else ""
        raise RungError(
            f"{self.table.source} has two rows for {', '.join(keys)}{' at ' if keys else ''}"
            f"{self.schema.time.name} {time}: {self._rows_text(pair)}.{more} If they belong to "
            f"different series, tell those apart with {flags}. Otherwise keep one, or total them."
        )

    def _is_daylight_saving(self, rows: np.ndarray) -> bool:
        """Whether these repeats lie in one hour a year, on a weekend night of a likely month."""
        times = self.times[rows]
        dates = pd.DatetimeIndex(times.astype(np.int64).astype("datetime64[s]"))
        at_night = (times + HOUR) % DAY < 5 * HOUR
        likely = at_night & (dates.day_of_week >= 3) & dates.month.isin(_CLOCKS_GO_BACK)
        repeats = pd.DataFrame({"series": self.series[rows], "year": dates.year, "time": times})
        spans = repeats.groupby(["series", "year"])["time"].agg(["min", "max"])
        once = not repeats.duplicated().any() and (spans["max"] - spans["min"] < HOUR).all()
        return bool(likely.all() and once)

    def panel(self, schema: SeriesSchema, *, future: bool) -> Panel:
        """Put the rows on the grid. A series begins at its first value."""
        order, notes = self._without_repeats()
        if untimed := self.table.rows - len(self.order):
            message = f"left out {count_with_noun(untimed, 'row')} with no {schema.time.name!r}."
            notes.append(self._note(message, severity="warning"))
        width = len(schema.targets)
        rows, values = np.tile(order, width), self.targets[:, order].ravel()
        variables = np.repeat(np.arange(width), len(order))
        _, firsts, series = np.unique(
            self.series[rows] * width + variables, return_index=True, return_inverse=True
        )
        periods = self.periods[rows].astype(np.int64)
        first, last = self._spans(series, periods, values, schema.zeros, future)
        lengths = np.maximum(last - first + 1, 0)
        self._check_size(lengths, len(rows) + future * self.horizon * len(lengths), periods)
        starts = np.cumsum(lengths) - lengths
        inside = (periods >= first[series]) & (periods <= last[series])
        cells = (starts[series] + periods - first[series])[inside]
        cell_rows, cell_values = np.full(lengths.sum(), -1), np.full(lengths.sum(), np.nan)
        cell_rows[cells], cell_values[cells] = rows[inside], values[inside]
        cell_periods = np.arange(lengths.sum()) + np.repeat(first - starts, lengths)
        past = cell_periods <= np.repeat(last - future * self.horizon, lengths)
        if schema.zeros:
            cell_values[past & (cell_rows < 0)] = 0
        notes += self._gap_notes(schema, cell_rows[past], cell_values[past])
        if future and (beyond := int(np.sum(periods > last[series]))):
            message = f"{count_with_noun(beyond, 'row')} beyond the horizon got no forecast."
            notes.append(self._note(message, "To look further, train with a larger --horizon."))

        keys = pd.DataFrame(index=range(len(firsts)))
        cells_by_key = {level_key(name): cells for name, cells in self.table.cells.items()}
        for column in schema.keys:
            spelled = cells_by_key[level_key(column.name)].iloc[rows[firsts]].reset_index(drop=True)
            is_text = pd.api.types.is_string_dtype(spelled)
            keys[column.name] = spelled.map(format_cell) if is_text else spelled
        if schema.variable:
            keys[schema.variable] = [schema.targets[place].name for place in variables[firsts]]
        columns = {}
        for name in (column.name for column in (*schema.known, *schema.others)):
            by_row = self._column(name)
            absent = np.nan if by_row.values.dtype.kind == "f" else -1
            columns[name] = replace(by_row, values=np.append(by_row.values, absent)[cell_rows])
        return Panel(
            schema,
            keys,
            lengths,
            cell_periods,
            cell_values,
            cell_rows,
            columns,
            self.table.cells,
            (*self.table.notes, *notes),
        )

    def _spans(
        self, series: np.ndarray, periods: np.ndarray, values: np.ndarray, zeros: bool, future: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """The first and the last period of each series. With no value, it has only a future."""
        if np.isnan(values).all() and not future:
            names = listing(column.name for column in self.schema.targets)
            raise RungError(f"{self.table.source} has no value of {names} with a time.")
        measured = pd.Series(np.where(np.isnan(values), np.nan, periods)).groupby(series)
        first, last = measured.min().to_numpy(), measured.max().to_numpy()
        if zeros and not np.isnan(last).all():
            last = last * 0 + np.nanmax(last)
        if not future:
            return np.nan_to_num(first, nan=1).astype(int), np.nan_to_num(last).astype(int)
        empty = pd.Series(np.where(periods <= last[series], np.nan, periods)).groupby(series)
        origin = np.fmax(last, np.minimum(empty.max() - self.horizon, empty.min() - 1).to_numpy())
        origin = np.where(np.isnan(last), empty.min().to_numpy() - 1, origin)
        return np.fmin(first, origin + 1).astype(int), (origin + self.horizon).astype(int)

    def _check_size(self, lengths: np.ndarray, rows: int, periods: np.ndarray) -> None:
        if lengths.sum() > max(_MAX_CELLS_A_ROW * rows, _FEW_CELLS):
            ends = self.schema.frequency.texts(np.array([periods.min(), periods.max()]))
            raise RungError(
                f"{self.table.source} runs from {ends[0]} to {ends[1]}, {self.schema.frequency}, "
                f"so its series span {lengths.sum():,} periods, of which only {rows:,} have a "
                "row. Look for a mistyped time, or total the rows by a longer period."
            )

    def _gap_notes(
        self, schema: SeriesSchema, rows: np.ndarray, values: np.ndarray
    ) -> list[Finding]:
        absent = np.count_nonzero(rows < 0)
        if schema.zeros and absent:
            message = f"{absent:,} of {len(rows):,} periods have no row, and count as 0."
            return [self._note(message, "If they are unknown: --set missing_periods=unknown")]
        if unknown := np.count_nonzero(np.isnan(values)):
            message = f"{unknown:,} of {len(rows):,} periods have no value, and count as unknown."
            advice = "If a period with no row is a 0: --set missing_periods=zero" if absent else ""
            return [self._note(message, advice)]
        return []
