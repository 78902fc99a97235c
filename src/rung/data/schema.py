"""Preprocessing of tables: scaled numbers, flags for missing values, and category codes."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
import pandas as pd

from rung.core.errors import listing
from rung.core.records import Finding
from rung.data import labels
from rung.data.cache import MEMORY, Store, blocks, copy_to_memory, put, release, take
from rung.data.reading import level_key
from rung.data.reading.gathering import Levels
from rung.data.table import Column, ColumnType, Table

LARGEST = 1e4  # In scaled units. It keeps a wild cell from overflowing float32 sums.
_FEW_LEVELS = 32  # Past this, levels seen once share one code.
_MANY_LEVELS, _COMMON = 100, 50  # Past the first, so do levels with fewer examples than the second.
MAX_LABELS = 256
_WIDE = 1e5  # the ratio of a column's large and small values past which it also gets a logarithm
_DAY = 86_400
# Until it has come round again, a part of a date is a copy of the moment, which would take a share
# of the trend and fall back at the end of its cycle.
_CYCLES = {"day of year": 365 * _DAY, "day of month": 31 * _DAY, "weekday": 7 * _DAY, "hour": _DAY}
_MIN_CYCLES = 1.5
_MISSING = ""


@dataclass(frozen=True, eq=False)
class Features:
    """A table's rows as a network reads them: scaled numbers and category codes."""

    numbers: np.ndarray  # float32 (rows, numbers), with no NaN
    codes: np.ndarray  # int32 (rows, categories); -1 is a category that training lacked
    categories: Mapping[str, pd.Categorical] | None = None  # as the user wrote them, to be shown
    texts: Mapping[str, Sequence[Column]] | None = None  # each table's column, likewise
    memorised: np.ndarray | None = None  # the rows whose labels the model keeps, to recall them

    @property
    def width(self) -> int:
        return self.numbers.shape[1] + self.codes.shape[1]

    def of(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The numbers and the codes of these rows, in memory."""
        return take(self.numbers, rows), take(self.codes, rows)


@dataclass(frozen=True)
class Scaler:
    """Scales one number to (x − centre) / scale, with 0 for a missing value.

    It is ``binned`` if it takes many values.
    """

    part: str
    centre: float
    scale: float
    binned: bool


@dataclass(frozen=True)
class RareLevels:
    """The numbers that tell apart the rare levels of a large category.

    ``values`` has a tuple for each of the field's numbers, with an entry for each key.
    """

    keys: tuple[str, ...] = ()
    values: tuple[tuple[float, ...], ...] = ()


@dataclass(frozen=True)
class Field:
    """One input column, as learned from the training rows.

    A category's code is the place of its key in ``levels``. With ``pooled``, any other key gets
    one further code, which training's rare levels have taught. In a large category, those are
    also told apart by numbers, kept in ``rare``. ``spellings`` has each of ``levels`` as the
    training file writes it. With ``rare_codes``, each of ``rare.keys`` has a code of its own after
    the pooled one. Trees tell those apart, and networks take them as unknown.

    A column of codes has two fields in a row, a number and its ``twin``, a category. A text has a
    field for each of its scores, which names it in ``of``.
    """

    type: ColumnType
    scalers: tuple[Scaler, ...] = ()
    levels: tuple[str, ...] = ()
    pooled: bool = False
    gaps: int = 0
    spellings: tuple[str, ...] = ()
    rare: RareLevels | None = None
    separator: str = ""  # between the labels of a list
    of: str = ""
    twin: bool = False
    rare_codes: bool = False

    @property
    def source(self) -> str:
        """The name of the user's column."""
        return self.of or self.type.name

    def column(self, table: Table) -> Column:
        """Its column of ``table``, in the reading that it takes."""
        column = table.columns[self.type.name]
        if self.twin:
            return as_category(column, table.store)
        return replace(column, type=self.type)

    @cached_property
    def known(self) -> frozenset[str]:
        return frozenset((*self.levels, *(self.rare.keys if self.rare else ())))

    @cached_property
    def aliases(self) -> dict[str, str]:
        """What a spreadsheet makes of the known keys: lost leading zeros, and 1 for TRUE."""
        if self.known - {_MISSING} in ({"true", "false"}, {"1", "0"}):
            return {"1": "true", "0": "false", "true": "1", "false": "0"}
        bare = {key: key.lstrip("0") or "0" for key in self.known if key.isdecimal()}
        claims = Counter(bare.values())
        return {short: key for key, short in bare.items() if claims[short] == 1}

    @property
    def codes(self) -> int:
        """The number of codes, or 0 for a column that is no category."""
        return len(self.levels) + self.pooled if self.type.kind == "category" else 0

    @cached_property
    def coded_keys(self) -> tuple[str | None, ...]:
        """The key of each code that has one. Between them, the pooled code is ``None``."""
        if self.rare and self.rare_codes:
            return (*self.levels, None, *self.rare.keys)
        return self.levels

    @property
    def all_codes(self) -> int:
        """The number of codes, with those of rare levels."""
        return max(self.codes, len(self.coded_keys))


def fit_field(column: Column, rows: np.ndarray) -> Field | None:
    """Fit a column's scalers or levels on the training ``rows``.

    ``None`` for a column that has one value in ``rows``, missing values aside.
    """
    release()
    if column.type.kind == "category":
        return _fit_category(column, rows)
    levels, separator = tuple[str, ...](), ""
    if column.type.kind == "labels":
        separator = labels.label_separator(column.levels)
        counts = labels.count_labels(labels.Cells(column.values, column.levels), rows)
        levels = tuple(label for label, _ in counts.most_common(MAX_LABELS))
    train = Column(column.type, column.values[rows], column.levels)
    parts = parts_of(
        train, levels, separator, log=train.type.kind == "number" and _is_wide(train.values)
    )
    span = np.fmax.reduce(train.values) - np.fmin.reduce(train.values) if len(rows) else 0
    parts = (part for part in parts if not span < _MIN_CYCLES * _CYCLES.get(part[0], 0))
    scalers = tuple(filter(None, (_fit_scaler(name, values) for name, values in parts)))
    if all(scaler.part == "gap" for scaler in scalers):
        return None
    gaps = 0 if levels else int(np.isnan(column.values[rows]).sum())
    return Field(column.type, scalers, levels, gaps=gaps, separator=separator)


def fit_presence(column: Column, rows: np.ndarray) -> Field:
    """The field of a column with one value, which tells by whether it is there."""
    if column.type.kind == "category":
        return cast(Field, _fit_category(column, rows, least=1))
    values, missing = column.values[rows], column.missing[rows]
    value = Scaler("value", float(values[~missing][0]), 1.0, binned=False)
    flag = Scaler("gap", float(missing.mean()), 1.0, binned=False)
    return Field(column.type, (value, flag), gaps=int(missing.sum()))


def as_category(column: Column, store: Store = MEMORY) -> Column:
    """A column of numbers with each as a level."""
    levels = Levels.of_numbers(copy_to_memory(column.values))
    kind = ColumnType(column.type.name, "category")
    return Column(kind, store.held(levels.codes), levels.cells.to_pylist())


def log_size(values: np.ndarray) -> np.ndarray:
    """The logarithm of each absolute value, which zero lacks."""
    return np.log10(np.where(values == 0, np.nan, np.abs(values)))


def _is_wide(values: np.ndarray) -> bool:
    """Whether scaling would clip the large values, or leave float32 no digits for the small."""
    sizes = np.abs(values[np.nan_to_num(values) != 0])
    return len(sizes) > 0 and np.divide(*np.quantile(sizes, [0.98, 0.02])) > _WIDE


def _fit_category(column: Column, rows: np.ndarray, least: int = 2) -> Field | None:
    seen = np.bincount(column.values[rows] + 1, minlength=len(column.levels) + 1)
    keys = level_keys(column)
    counts = pd.Series(seen, index=keys).groupby(level=0).sum()
    counts = counts[counts > 0]
    if len(counts.drop(_MISSING, errors="ignore")) < least:
        return None
    large = len(counts) > _MANY_LEVELS
    kept = counts[counts >= (_COMMON if large else 2 if len(counts) > _FEW_LEVELS else 1)]
    spelled = dict(zip(keys[::-1], (_MISSING, *column.levels)[::-1], strict=True))
    levels, pooled = tuple(kept.index), len(kept) < len(counts)
    spellings = tuple(map(spelled.__getitem__, levels))
    rare = RareLevels() if large and pooled else None
    return Field(column.type, (), levels, pooled, int(seen[0]), spellings, rare)


def level_keys(column: Column) -> list[str]:
    """The key of each code, from -1 on."""
    return [_MISSING, *(level_key(level, column.type.cased) for level in column.levels)]


def _fit_scaler(part: str, values: np.ndarray) -> Scaler | None:
    values = np.sort(values[~np.isnan(values)]).astype(np.float64)
    if len(values) == 0 or values[0] == values[-1]:
        return None
    if np.count_nonzero(np.diff(values)) == 1:
        return Scaler(part, float(values.mean()), float(values[-1] - values[0]), binned=False)
    low, centre, high = (float(values[len(values) * quarter // 4]) for quarter in (1, 2, 3))
    return Scaler(part, centre, high - low or float(values.std()), binned=True)


def parts_of(
    column: Column, levels: tuple[str, ...], separator: str, log: bool = False
) -> Iterator[tuple[str, np.ndarray]]:
    """The numbers that a column stands for, by name."""
    if column.type.kind == "labels":
        distinct = labels.Cells(
            np.arange(len(column.levels) + 1), column.levels
        )  # Missing is last.
        listed = labels.multi_hot(distinct, levels, separator)
        yield from ((f"has {label}", listed[column.values, i]) for i, label in enumerate(levels))
        return
    yield "value", column.values
    yield "gap", np.isnan(column.values).astype(np.float64)
    if log:
        yield "log", log_size(column.values)
    if column.type.kind == "date":
        nans = 0 * column.values
        moments = np.nan_to_num(column.values).astype("datetime64[s]")
        days = moments.astype("datetime64[D]")
        yield "day of year", nans + (days - days.astype("datetime64[Y]")).astype(int)
        yield "day of month", nans + (days - days.astype("datetime64[M]")).astype(int)
        yield "weekday", nans + (days.astype(int) + 3) % 7  # 1970 began on a Thursday.
        yield "hour", nans + (moments - days).astype(int) / 3600


def encode(fields: Sequence[Field], tables: Sequence[Table]) -> Features:
    """Encode tables as ``Features``.

    The rows of ``tables``, one table after another. If any is in a cache, so is the result.
    """
    rows = sum(table.rows for table in tables)
    store = next((table.store.fresh() for table in tables if table.store is not MEMORY), MEMORY)
    whole = _empty_features(fields, rows, store)
    start = 0
    for table in tables:
        columns = [field.column(table) for field in fields]
        numbers, codes = (array[start:][: table.rows] for array in (whole.numbers, whole.codes))
        start += table.rows
        if store is MEMORY:
            _fill(numbers, codes, fields, columns)
            continue
        for span in blocks(table.rows, whole.width):
            part = _empty_features(fields, span.stop - span.start, MEMORY)
            _fill(part.numbers, part.codes, fields, (column.part(span) for column in columns))
            put(numbers[span], part.numbers)
            put(codes[span], part.codes)
            release()
    categories = {f.type.name: _spelled_cells(f, tables, store) for f in fields if f.codes}
    texts = {f.of: [table.columns[f.of] for table in tables] for f in fields if f.of}
    return Features(whole.numbers, whole.codes, categories, texts)


def _empty_features(fields: Sequence[Field], rows: int, store: Store) -> Features:
    return Features(
        store.empty((rows, sum(len(field.scalers) for field in fields)), np.float32),
        store.empty((rows, sum(field.codes > 0 for field in fields)), np.int32),
    )


def _fill(
    numbers: np.ndarray, codes: np.ndarray, fields: Sequence[Field], columns: Iterable[Column]
) -> None:
    number_columns, code_columns = iter(numbers.T), iter(codes.T)
    for field, column in zip(fields, columns, strict=True):
        if field.codes:
            next(code_columns)[:] = category_codes(field, column)
            for values in _rare_numbers(field, column):
                next(number_columns)[:] = values
            continue
        log = any(scaler.part == "log" for scaler in field.scalers)
        parts = dict(parts_of(column, field.levels, field.separator, log))
        for scaler in field.scalers:
            scaled = (parts[scaler.part] - scaler.centre) / scaler.scale
            next(number_columns)[:] = np.nan_to_num(scaled.clip(-LARGEST, LARGEST))


def _spelled_cells(field: Field, tables: Sequence[Table], store: Store) -> pd.Categorical:
    """Every cell of a category, with one spelling for each level: training's, where it has one."""
    spelled = {_MISSING: None} | {
        key: spelling for key, spelling in zip(field.levels, field.spellings, strict=True) if key
    }
    columns = [field.column(table) for table in tables]
    names = [
        [
            spelled.setdefault(*pair)
            for pair in zip(_match_keys(field, column), (_MISSING, *column.levels), strict=True)
        ]
        for column in columns
    ]
    levels = pd.Index([spelling for spelling in spelled.values() if spelling], dtype=object)
    codes = [
        levels.get_indexer(spellings)[column.values + 1]
        for spellings, column in zip(names, columns, strict=True)
    ]
    written = pd.Categorical.from_codes(np.concatenate(codes), levels)
    release()
    return pd.Categorical.from_codes(store.held(written.codes), dtype=written.dtype, validate=False)


def category_codes(field: Field, column: Column) -> np.ndarray:
    """Each row's code. A level that training lacked gets the pooled code, or else -1."""
    places = pd.Index(field.coded_keys, dtype=object).get_indexer(_match_keys(field, column))
    if field.pooled:
        places[places < 0] = len(field.levels)
    return places[column.values + 1]


def _rare_numbers(field: Field, column: Column) -> Iterator[np.ndarray]:
    """A common level, or one that training lacked, gets zeros."""
    if rare := field.rare:
        places = pd.Index(rare.keys, dtype=object).get_indexer(_match_keys(field, column))
        for values in rare.values:
            yield np.array([*values, 0], np.float32)[places[column.values + 1]]


def _match_keys(field: Field, column: Column) -> list[str]:
    """``level_keys``, after undoing a spreadsheet's work."""
    keys, known = level_keys(column), field.known
    if known.issuperset(keys[1:]):
        return keys
    return [key if key in known else field.aliases.get(key, key) for key in keys]


def unseen_values(field: Field, table: Table) -> list[Finding]:
    """Findings on the cells of a later file that the model has learned nothing about."""
    if field.twin:  # A new value still tells by its size.
        return []
    release()
    name, column = field.type.name, field.column(table)
    where = f"Column {name!r} of {table.source}"
    missing = column.missing
    if table.rows and missing.all() and not field.gaps and field.type.kind != "labels":
        message = f"{where} is empty, as it never was in training."
        return [Finding("input", "warning", name, message)]
    if not field.codes:
        return []
    unknown = np.array([key not in field.known for key in _match_keys(field, column)])
    if not (rows := unknown[column.values + 1] & ~missing).any():
        return []
    shown = listing(column.levels[code] for code in np.unique(column.values[rows]))
    message = (
        f"{where}: {rows.sum():,} of {table.rows:,} cells hold values that the model has not "
        f"learned, and tell it nothing: {shown}."
    )
    return [Finding("input", "warning" if rows.mean() > 0.5 else "note", name, message)]
