"""A summary of each column that holds no rows, and how new data differs from it.

Numbers are counted between quantiles, and categories by level. The size of a shift is the total
variation distance: the share of the examples that would have to change for the counts to match.
Its evidence is a G test and, for numbers, a test of trend, corrected for the columns tried.
"""

from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
import pandas as pd

from rung.diagnosis.data.grid import Grid, Kind, affordable_rows
from rung.diagnosis.data.wording import percent

LEVEL = 0.001  # The chance that any column of unshifted data is called shifted.
MATTERS = 0.1
_BELOW = (0.02, 0.1, 0.2, 0.3, 0.4, 0.5)
_ABOVE = (0.5, 0.6, 0.7, 0.8, 0.9, 0.98)
_MAX_LEVELS = 30
_MIN_COUNT = 5
_CELLS = 400_000
_SLOTS = _MAX_LEVELS + 2  # The last is for missing values.


@dataclass(frozen=True)
class ColumnProfile:
    """The histogram of one column.

    ``counts`` has the examples below each of the ``edges``, or of each of the ``levels``; then all
    the other values; then the missing values. Together they are worth ``effective`` independent
    ones. ``extremes`` are the least and the greatest value of a column of numbers.
    """

    name: str
    kind: Kind
    edges: tuple[float, ...]
    levels: tuple[str, ...]
    counts: tuple[int, ...]
    effective: float
    median: float | None
    extremes: tuple[float, float] | None = None


@dataclass(frozen=True)
class Profile:
    """The histograms of a table's columns, against which new data is checked for drift."""

    columns: tuple[ColumnProfile, ...]


@dataclass(frozen=True)
class ColumnShift:
    """How far one column's distribution has shifted.

    ``size`` is the distance, less what sampling alone gives. ``p_value`` is corrected for the
    number of columns. ``change`` says in words what differs most, if the column is ``shifted``.
    """

    name: str
    kind: Kind
    size: float
    p_value: float
    shifted: bool
    change: str


def profile(properties: pd.DataFrame, groups: np.ndarray | None = None) -> Profile:
    """Summarise each column as a histogram.

    Examples of one of the ``groups`` count for less, as far as they are alike.
    """
    grid, groups = _sample_grid(properties, groups)
    if not len(grid):
        return Profile(())
    ordered = np.sort(grid.values, axis=0)
    edges, medians = _edges(ordered), _quantile(ordered, 0.5)
    levels = [_common_levels(grid, i) for i in range(len(grid.names))]
    slots = _slots(grid, edges, levels)
    counts, effective = _count(slots), _effective_sizes(slots, groups)
    columns, extremes = [], _extremes(properties)
    for i, (name, kind) in enumerate(zip(grid.names, grid.kinds, strict=True)):
        cuts = () if kind == "category" else tuple(edges[i][np.isfinite(edges[i])].tolist())
        used = (*counts[i, : len(cuts) + len(levels[i]) + 1].tolist(), int(counts[i, -1]))
        median = None if kind == "category" or np.isnan(medians[i]) else float(medians[i])
        ends = extremes.get(name)
        columns.append(ColumnProfile(name, kind, cuts, levels[i], used, effective[i], median, ends))
    return Profile(tuple(columns))


def _extremes(frame: pd.DataFrame) -> dict[str, tuple[float, float]]:
    """Over all rows, which the counts only sample."""
    numbers = frame.select_dtypes("number")
    lows, highs = (ends.to_numpy(float, na_value=np.nan) for ends in (numbers.min(), numbers.max()))
    ranges = zip(map(str, numbers.columns), lows.tolist(), highs.tolist(), strict=True)
    return {name: (low, high) for name, low, high in ranges if -np.inf < low < high < np.inf}


def compare(
    stored: Profile, properties: pd.DataFrame, groups: np.ndarray | None = None
) -> tuple[ColumnShift, ...]:
    """Test each column that both have for a shift, and sort from the most shifted."""
    grid, groups = _sample_grid(properties, groups)
    places = {key: i for i, key in enumerate(zip(grid.names, grid.kinds, strict=True))}
    columns = [column for column in stored.columns if (column.name, column.kind) in places]
    if not columns or not len(grid):
        return ()
    grid = grid.columns([places[column.name, column.kind] for column in columns])
    edges = np.full((len(columns), len(_BELOW + _ABOVE)), np.inf)
    before = np.zeros((len(columns), _SLOTS))
    for i, column in enumerate(columns):
        edges[i, : len(column.edges)] = column.edges
        before[i, : len(column.counts) - 1], before[i, -1] = column.counts[:-1], column.counts[-1]
    slots = _slots(grid, edges, [column.levels for column in columns])
    before, after = before / before.sum(axis=1, keepdims=True), _count(slots) / len(grid)
    sizes = np.array([[column.effective for column in columns], _effective_sizes(slots, groups)])
    distances, p_values = _test(before, after, sizes[:, :, None], ~grid.categorical)
    shifts = []
    for i, column in enumerate(columns):
        p_value = min(float(p_values[i]) * len(columns), 1.0)
        shifted = bool(p_value < LEVEL and distances[i] >= MATTERS)
        change = _change(column, before[i], after[i], grid.values[:, i]) if shifted else ""
        size = float(distances[i])
        shifts.append(ColumnShift(column.name, column.kind, size, p_value, shifted, change))
    return tuple(sorted(shifts, key=lambda shift: (not shift.shifted, -shift.size)))


def _sample_grid(frame: pd.DataFrame, groups: np.ndarray | None) -> tuple[Grid, np.ndarray | None]:
    most = affordable_rows(frame.shape[1], _CELLS, least=300)
    rows = np.random.default_rng(0).permutation(len(frame))[:most]
    return Grid.of(frame.iloc[rows]), None if groups is None else groups[rows]


def _quantile(ordered: np.ndarray, share: float) -> np.ndarray:
    last = np.maximum(np.sum(~np.isnan(ordered), axis=0) - 1, 0)
    return ordered[(share * last).round().astype(int), np.arange(ordered.shape[1])]


def _edges(ordered: np.ndarray) -> np.ndarray:
    """float[columns, edges], padded with infinity. Each lies between two values, never on one."""
    columns, edges = np.arange(ordered.shape[1]), []
    for side, shares in ((1, _BELOW), (-1, _ABOVE)):
        for share in shares:
            value = _quantile(ordered, share)
            place = np.sum(ordered <= value, axis=0) if side > 0 else np.sum(ordered < value, 0) - 1
            beside = ordered[place.clip(0, len(ordered) - 1), columns]
            outside = value + side * (1e-5 * np.abs(value) + 1e-9)
            edges.append(np.where(side * (beside - value) > 0, value / 2 + beside / 2, outside))
    cuts = np.sort(np.column_stack(edges), axis=1)
    cuts[:, 1:][cuts[:, 1:] == cuts[:, :-1]] = np.inf
    return np.sort(np.where(np.isnan(cuts), np.inf, cuts), axis=1)


def _common_levels(grid: Grid, column: int) -> tuple[str, ...]:
    if (levels := grid.levels[column]) is None:
        return ()
    values = grid.values[:, column]
    counts = np.bincount(values[~np.isnan(values)].astype(int))
    # Of many levels, those on top are there partly by luck, and would seem to fall in new data.
    least = _MIN_COUNT * (1 if np.count_nonzero(counts) <= _MAX_LEVELS else 4)
    common = np.argsort(-counts, kind="stable")[:_MAX_LEVELS]
    return tuple(dict.fromkeys(map(str, levels[common[counts[common] >= least]])))


def _slots(grid: Grid, edges: np.ndarray, levels: list[tuple[str, ...]]) -> np.ndarray:
    """int[rows, columns]: the count that each cell goes to."""
    slots = np.zeros(grid.values.shape, np.int8, order="F")
    for edge in edges.T:
        slots += grid.values > edge
    for i, categories in enumerate(grid.levels):
        if categories is not None and len(categories):
            seen, codes = np.unique(np.nan_to_num(grid.values[:, i]), return_inverse=True)
            places = {level: place for place, level in enumerate(levels[i])}
            level_slots = [
                places.get(str(level), len(places))
                for level in categories[seen.astype(int)].tolist()
            ]
            slots[:, i] = np.array(level_slots)[codes]
    slots[np.isnan(grid.values)] = _SLOTS - 1
    return slots


def _count(slots: np.ndarray) -> np.ndarray:
    width = slots.shape[1]
    flat = (slots + _SLOTS * np.arange(width)).ravel("K")
    return np.bincount(flat, minlength=width * _SLOTS).reshape(width, _SLOTS)


def _effective_sizes(slots: np.ndarray, groups: np.ndarray | None) -> list[float]:
    """The rows over Kish's design effect, from how alike a group's rows are in each column."""
    rows, width = slots.shape
    codes = np.arange(rows) if groups is None else pd.factorize(groups, use_na_sentinel=False)[0]
    order = np.argsort(codes, kind="stable")
    if not (mates := np.flatnonzero(np.diff(codes[order]) == 0)).size:
        return [float(rows)] * width
    first, second = slots[order[mates]].astype(float), slots[order[mates + 1]]
    chance = 1 - np.sum((_count(slots) / rows) ** 2, axis=1)
    same = 1 - np.mean(first != second, axis=0) / np.maximum(chance, 1e-12)
    close = 1 - np.mean((first - second) ** 2, axis=0) / np.maximum(2 * slots.var(axis=0), 1e-12)
    size = np.sum(np.bincount(codes) ** 2.0) / rows
    return (rows / (1 + (size - 1) * np.maximum(same, close).clip(0, 1))).tolist()


def _test(
    before: np.ndarray, after: np.ndarray, sizes: np.ndarray, ordered: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Distances and p-values, from shares [columns, slots] and ``sizes`` [2, columns, 1]."""
    from scipy.special import chdtrc, rel_entr

    pooled = (before * sizes[0] + after * sizes[1]) / sizes.sum(axis=0)
    noise = (1 / sizes).sum(axis=0)
    by_chance = np.sqrt(2 / np.pi * noise * pooled * (1 - pooled).clip(0)).sum(axis=1) / 2
    seen = np.abs(before - after).sum(axis=1) / 2
    distances = np.sqrt(np.maximum(seen**2 - by_chance**2, 0))

    sparse = pooled * sizes.min(axis=0) < 2

    def pool(shares: np.ndarray) -> np.ndarray:
        return np.column_stack([np.where(sparse, 0, shares), np.sum(shares * sparse, axis=1)])

    both = pool(pooled)
    g = 2 * (sizes[0] * rel_entr(pool(before), both) + sizes[1] * rel_entr(pool(after), both))
    spread = chdtrc(np.maximum(np.sum(both > 0, axis=1) - 1, 1), g.sum(axis=1).clip(0))

    scores = np.cumsum(pooled, axis=1) - pooled / 2 - 0.5
    variance = noise[:, 0] * np.sum(pooled * scores**2, axis=1)
    trend = chdtrc(1, np.sum((after - before) * scores, axis=1) ** 2 / np.maximum(variance, 1e-12))
    return distances, np.where(ordered, 2 * np.minimum(spread, trend), spread)


def _change(column: ColumnProfile, before: np.ndarray, after: np.ndarray, new: np.ndarray) -> str:
    """The largest difference, with the stored side first."""

    def shares(what: str, slots: slice) -> str:
        return f"{what} from {percent(before[slots].sum())} to {percent(after[slots].sum())}"

    moved = np.abs(after - before)
    if moved[-1] >= moved.sum() / 4:
        return shares("gaps", slice(-1, None))
    if column.median is None or np.isnan(new).all():
        slot = int(moved[:-1].argmax())
        name = repr(column.levels[slot]) if slot < len(column.levels) else "rare or new values"
        return shares(name, slice(slot, slot + 1))
    below = np.cumsum(after - before)[: len(column.edges)]
    medians = column.median, float(np.nanmedian(new))
    old, now = (_format_value(value, column) for value in medians)
    if old != now and np.ptp(np.searchsorted(column.edges, medians)) > 0:
        return f"median from {old} to {now}"
    cut = int(np.abs(below).argmax())
    return shares(f"values above {_format_value(column.edges[cut], column)}", slice(cut + 1, -1))


def _format_value(value: float, column: ColumnProfile) -> str:
    if abs(value) < 1e-6 * max(map(abs, column.edges)):  # A zero that has been through float32.
        value = 0.0
    if column.kind == "date" and abs(value) < 6e10:
        return str(date(1970, 1, 1) + timedelta(seconds=float(value)))
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
