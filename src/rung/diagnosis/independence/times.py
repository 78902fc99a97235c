"""The orders in time that a table may have: dates, period numbers and the order of its rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from rung.data import column_names
from rung.data.grouping import joint_codes, run_codes
from rung.data.reading.kinds import MEASURES
from rung.diagnosis.independence.columns import Sample, SampledColumn
from rung.diagnosis.independence.entities import Grouping

MIN_PERIODS, MIN_DATES = 8, 5
_ROWS_A_STRETCH = 8
_PARTS = (("year", "yr"), ("quarter",), ("month", "mnth"), ("week", "wk"), ("day",))


@dataclass(frozen=True, eq=False)
class Timeline:
    """An order in time: that of ``columns``, such as a year and a month, or else of the rows."""

    sample: Sample
    columns: tuple[SampledColumn, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @cached_property
    def codes(self) -> np.ndarray:
        if not self.columns:
            return np.arange(len(self.sample))
        return joint_codes([column.values for column in self.columns])

    @property
    def periods(self) -> int:
        return int(self.codes.max()) + 1

    @property
    def is_dated(self) -> bool:
        """Whether its values are dates or years, and so the same for every entity."""
        first = self.columns[0]
        years = np.nanmin(first.values) >= 1800 and np.nanmax(first.values) <= 2200
        return first.kind == "date" or bool(years)

    def stretches(self) -> np.ndarray:
        """A code for each short stretch of time: a period, or a few if they have few rows."""
        count = min(len(self.codes) // _ROWS_A_STRETCH, self.periods)
        return self.codes * count // self.periods

    def is_calendar_of(self, ids: Grouping) -> bool:
        """Whether most entities have rows in most periods, up to the latest."""
        if not self.columns or (ids.columns[0].words & column_names.SUBJECTS and not self.is_dated):
            return False
        cells, counts = np.unique(ids.codes * self.periods + self.codes, return_counts=True)
        recent = self.codes >= np.quantile(self.codes, 0.8)
        present = len(np.unique(ids.codes[recent])) / len(ids.sizes)
        balanced = np.bincount(counts).max() >= 0.7 * len(counts)
        dense = len(cells) >= 0.5 * len(ids.sizes) * self.periods
        return bool(dense and present >= 0.7 and (balanced or self.columns[0].kind == "date"))

    def rises_within(self, ids: Grouping) -> bool:
        """Whether each entity's rows are in this order in the file."""
        steps = pd.Series(self.codes).groupby(ids.codes).diff().dropna()
        return bool(np.mean(steps < 0) <= 0.05)


def timelines(sample: Sample, ids: list[Grouping]) -> list[Timeline]:
    """The orders in time that the columns give, from the likeliest.

    A number is a time by its name, the file's order, or a panel's shape.
    """
    usable = [column for column in sample.columns if _may_be_time(column)]
    dates = [column for column in usable if column.kind == "date"]
    dates.sort(key=lambda column: (not column.is_sorted, -len(column.counts)))
    lines = [Timeline(sample, (column,)) for column in dates] + list(_from_parts(sample))
    numbers = [column for column in usable if column.kind == "number"]
    for column in sorted(numbers, key=lambda column: not column.words & column_names.TIME):
        line, named = Timeline(sample, (column,)), bool(column.words & column_names.TIME)
        counted = _counts_periods(column)
        if named and (column.is_sorted or (column.is_integer and _names_period(column))):
            lines.append(line)
        elif counted and (named or not column.words & MEASURES):
            panels = (key for key in ids if key.columns != (column,) and line.is_calendar_of(key))
            if any(named or line.rises_within(key) for key in panels):
                lines.append(line)
    return [t for t in lines if t.periods >= (MIN_DATES if t.is_dated else MIN_PERIODS)]


def row_order(sample: Sample) -> Timeline | None:
    """The order of the rows as an order in time.

    ``None`` if the file is sorted by its target, or by an input that is no time and no counter.
    """
    sorters = (
        c
        for c in sample.columns
        if c.words & column_names.NOT_TIME
        or not (c.kind in ("id", "date", "text") or c.words & column_names.TIME or _is_counter(c))
    )
    if is_sorted_by_target(sample) or any(column.is_sorted for column in sorters):
        return None
    return Timeline(sample)


def _is_counter(column: SampledColumn) -> bool:
    """A running number, such as that of an order or of a period."""
    if column_names.names_id(column.words):
        return len(column.counts) >= len(column.values) / 20
    others = MEASURES | column_names.NOT_TIME | column_names.ORDINARY
    return _counts_periods(column) and not column.words & others


def is_sorted_by_target(sample: Sample) -> bool:
    """Whether the file is sorted by its target.

    That includes a file of which only a part is sorted by class, and sorted files that were joined.
    """
    target = sample.target
    if target.is_sorted or target.runs <= min(5 * len(target.counts), len(sample) / 5):
        return True
    runs = run_codes(target.codes)
    long = np.bincount(runs)[runs] >= max(len(sample) / 20, 30)
    return bool(long.mean() >= 0.25 and len(np.unique(target.codes[long])) > 1)


def _may_be_time(column: SampledColumn) -> bool:
    if not column.is_ordered or column.words & column_names.NOT_TIME:
        return False
    if column.words & column_names.STARTS and not column.is_sorted:
        return False
    return np.isnan(column.values).mean() <= 0.05 and len(column.counts) >= MIN_DATES


def _names_period(column: SampledColumn) -> bool:
    """As ``week`` and ``week_no`` do, and ``hours_per_week`` does not."""
    others = column.words - column_names.PERIODS - {"no", "nr", "num", "number", "id", "index"}
    return bool(column.words & column_names.PERIODS) and not others


def _counts_periods(column: SampledColumn) -> bool:
    """Whole numbers, mostly one step apart."""
    if not column.is_integer or len(column.counts) < MIN_DATES:
        return False
    steps = np.diff(np.unique(column.values[~np.isnan(column.values)]))
    return bool(np.mean(steps == steps.min()) >= 0.8)


def _from_parts(sample: Sample) -> Iterator[Timeline]:
    """A year with its month, week or day, each in a column of its own."""
    numbers = {c.name.strip().casefold(): c for c in sample.columns if c.is_integer}
    year, *rest = (next((numbers[n] for n in names if n in numbers), None) for names in _PARTS)
    if year is not None and any(rest):
        yield Timeline(sample, (year, *filter(None, rest)))
