"""A column as a choice among a few slots, so that any column has a probability and can be drawn.

A category has a slot for each value, and a number or a date for each range. The last slot is for
whatever training never had: a new value, a missing value, or a number far beyond all others.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from rung.data.schema import Field, category_codes, level_keys
from rung.data.table import Column, ColumnType

MAX_LEVELS = 100
_MIN_IN_A_RANGE, _KNOTS, _POOLED = 10, 17, 500
_STEPS = {"number": tuple(10.0**power for power in range(6, -9, -1)), "date": (86400.0, 60.0, 1.0)}


@dataclass(frozen=True)
class CategorySlots:
    """The slots of a category, one for each common value.

    ``spellings`` are the training file's, with ``''`` for a missing value. The rarest values share
    one further slot, and ``pool`` is a sample of them.
    """

    type: ColumnType
    keys: tuple[str, ...]
    spellings: tuple[str, ...]
    pool: tuple[str, ...]

    @property
    def count(self) -> int:
        return len(self.keys) + bool(self.pool) + 1

    def of(self, column: Column) -> np.ndarray:
        codes = category_codes(Field(self.type, levels=self.keys, pooled=bool(self.pool)), column)
        return np.where(codes < 0, self.count - 1, codes)

    def cells(self, slots: np.ndarray, places: np.ndarray) -> pd.Series:
        """What lies in ``slots``, at ``places`` from 0 to 1 within each."""
        known = np.array([text or None for text in (*self.spellings, *self.pool)], object)
        within = (places * len(self.pool)).astype(int) * (slots == len(self.keys))
        return pd.Series(known[slots + within], dtype="str")

    def names(self) -> list[str]:
        return [text or "missing" for text in self.spellings] + (
            ["a rare value"] if self.pool else []
        )


@dataclass(frozen=True)
class RangeSlots:
    """The slots of a number or a date, one for each range.

    ``knots`` has evenly spaced quantiles of each range, which lies between two ``edges``.

    A range's training values are multiples of its step, unless that is 0. Missing values have the
    next slot.
    """

    type: ColumnType
    edges: tuple[float, ...]
    knots: tuple[tuple[float, ...], ...]
    steps: tuple[float, ...]
    gaps: bool

    @property
    def count(self) -> int:
        return len(self.knots) + self.gaps + 1

    def of(self, column: Column) -> np.ndarray:
        values, edges = column.values, self.edges
        slots = np.searchsorted(edges[1:-1], values)
        slots[(values < edges[0]) | (values > edges[-1])] = self.count - 1
        return np.where(np.isnan(values), len(self.knots), slots)

    def cells(self, slots: np.ndarray, places: np.ndarray) -> pd.Series:
        knots = np.array([*self.knots, [np.nan] * _KNOTS]).ravel()
        values = np.interp(slots * _KNOTS + places * (_KNOTS - 1), np.arange(len(knots)), knots)
        steps, finest = np.append(self.steps, 0)[slots], min(self.steps)
        rounded = (np.round(values / np.where(steps, steps, 1)) * steps).round(8) + 0.0
        values = np.where(steps, rounded, values)
        if self.type.kind == "date":
            moments = pd.Series(pd.DatetimeIndex(values.round().astype("datetime64[s]")))
            days = moments.dt.strftime("%Y-%m-%d %H:%M:%S" if finest < 86400 else "%Y-%m-%d")
            return days.astype("str").where(moments.notna())
        whole = finest >= 1 and max(map(abs, self.edges)) < 2**53
        return pd.Series(values, dtype="Int64" if whole else float)

    def names(self) -> list[str]:
        every = np.arange(len(self.knots))
        low, high = (self.cells(every, np.full(len(every), end)).map(_brief) for end in (0, 1))
        spans = [a if a == b else f"{a} to {b}" for a, b in zip(low, high, strict=True)]
        return [*spans, "missing"] if self.gaps else spans


Slots = CategorySlots | RangeSlots


def _brief(cell: Any) -> str:
    return f"{cell:.6g}" if isinstance(cell, float) else str(cell)


def fit_slots(column: Column, rows: np.ndarray, ranges: int) -> Slots | None:
    """Fit a column's slots on ``rows``.

    ``None`` for numbers that ``rows`` have none of.
    """
    if column.type.kind not in _STEPS:
        return _fit_levels(column, rows)
    values = np.sort(column.values[rows])
    if not len(known := values[~np.isnan(values)]):
        return None
    parts = np.split(known, _cuts(known, ranges))
    between = [low[-1] / 2 + high[0] / 2 for low, high in pairwise(parts)]
    low, high = known[0] - known.std(), known[-1] + known.std()
    low = max(low, 0) if known[0] >= 0 else low
    knots = (np.quantile(part, np.linspace(0, 1, _KNOTS), method="inverted_cdf") for part in parts)
    return RangeSlots(
        column.type,
        tuple(map(float, (low, *between, high))),
        tuple(tuple(row.tolist()) for row in knots),
        tuple(
            next((s for s in _STEPS[column.type.kind] if _divides(s, part)), 0.0) for part in parts
        ),
        len(known) < len(values),
    )


def _divides(step: float, values: np.ndarray) -> bool:
    """To the precision of float32, in which they may have come."""
    return np.allclose(np.round(values / step) * step, values, rtol=1e-7 * (step < 1), atol=0)


def _cuts(values: np.ndarray, ranges: int) -> np.ndarray:
    """Places in sorted ``values``. A common value is a range of its own, and the others share out
    what is left evenly."""
    _, starts, counts = np.unique(values, return_index=True, return_counts=True)
    common = counts * ranges >= len(values)
    if len(counts) <= ranges:
        return starts[1:]
    rest = np.where(common, 0, counts)
    size = max(rest.sum() / max(ranges - common.sum(), 1), _MIN_IN_A_RANGE)
    bands = (rest.cumsum() - rest / 2) // size
    return starts[1:][common[1:] | common[:-1] | (np.diff(bands) > 0)]


def _fit_levels(column: Column, rows: np.ndarray) -> CategorySlots:
    codes = column.values[rows] + 1
    keys, spellings = (
        np.array(cells, object) for cells in (level_keys(column), ("", *column.levels))
    )
    seen = pd.DataFrame({"key": keys, "spelling": spellings})
    seen["count"] = np.bincount(codes, minlength=len(keys))
    seen = seen[seen["count"] > 0].sort_values("count", ascending=False, kind="stable")
    levels = seen.groupby("key", sort=False).agg({"spelling": "first", "count": "sum"})
    levels = levels.sort_values("count", ascending=False, kind="stable")
    kept, rare = levels.iloc[:MAX_LEVELS], levels.iloc[MAX_LEVELS:]
    pool = rare["spelling"].repeat(rare["count"])
    pool = pool.iloc[np.linspace(0, len(pool) - 1, min(len(pool), _POOLED)).astype(int)]
    return CategorySlots(column.type, tuple(kept.index), tuple(kept["spelling"]), tuple(pool))


def format_slot(cells: pd.Series, kind: ColumnType) -> pd.Series:
    """Numbers as text with the training file's unit and decimal comma, where it had either."""
    if kind.kind != "number" or not (kind.unit or kind.decimal == ","):
        return cells
    percent = kind.unit == "%"
    unit = f" {kind.unit}" if kind.unit and not percent else kind.unit

    def text(value: float) -> str:
        digits = np.format_float_positional(float(value) * 100**percent, 10, trim="-")
        return digits.replace(".", kind.decimal) + unit

    return cells.astype(float).map(text, na_action="ignore").astype("str").where(cells.notna())
