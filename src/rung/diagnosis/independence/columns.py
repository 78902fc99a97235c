"""A bounded sample of a table, in the file's order, with what the choice of a split asks of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from rung.core.records import Head
from rung.data import column_names
from rung.data.cache import release
from rung.data.grouping import column_values
from rung.data.table import Table
from rung.diagnosis.data.dependence import Target

_MAX_CELLS, _MIN_ROWS, _MAX_ROWS = 2_000_000, 5_000, 200_000
_MAX_COLUMNS, _MAX_HEADS, _MAX_OUTPUTS = 300, 16, 6
_STRETCHES = 50
_MANY_VALUES = 200


@dataclass(frozen=True, eq=False)
class SampledColumn:
    """One column of the sample.

    ``values`` are numbers, seconds or the codes of levels. NaN is a missing value.
    """

    name: str
    kind: str
    values: np.ndarray

    @cached_property
    def words(self) -> frozenset[str]:
        return column_names.words_of(self.name)

    @cached_property
    def codes(self) -> np.ndarray:
        """From zero, in the order of the values. Missing values share the last."""
        return pd.factorize(self.values, sort=True, use_na_sentinel=False)[0].astype(np.int32)

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes)

    @cached_property
    def chance_of_tie(self) -> float:
        """How often two rows drawn at random have the same value."""
        rows = len(self.values)
        return float(self.counts @ (self.counts - 1.0)) / (rows * (rows - 1))

    @cached_property
    def runs(self) -> int:
        """The number of stretches of consecutive rows with one value."""
        return 1 + int(np.count_nonzero(np.diff(self.codes)))

    @cached_property
    def is_integer(self) -> bool:
        return self.kind == "number" and not np.nansum(self.values % 1)

    @property
    def is_ordered(self) -> bool:
        return self.kind in ("number", "date")

    @cached_property
    def is_sorted(self) -> bool:
        """Whether the file is sorted by it: numbers rise or fall, and levels never come back."""
        if not self.is_ordered:
            return self.runs == len(self.counts)
        steps = np.diff(self.values[~np.isnan(self.values)])
        rising, falling = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
        return bool(min(rising, falling) <= (rising + falling) / 200)


@dataclass(frozen=True, eq=False)
class Sample:
    """The sampled rows of a table.

    ``columns`` are all but the targets. ``outputs`` [rows, few] is what the small model learns,
    with a total variance of one. ``target`` is the first target.
    """

    columns: tuple[SampledColumn, ...]
    target: SampledColumn
    outputs: np.ndarray

    def __len__(self) -> int:
        return len(self.outputs)


def sample_table(
    table: Table,
    names: Sequence[str],
    rows: np.ndarray,
    truth: np.ndarray,
    heads: Sequence[Head],
    target: str,
) -> Sample:
    """Take a bounded sample of the columns ``names`` in ``rows``.

    ``truth`` has an entry for each row of the table.
    """
    kept = set(sorted(names, key=lambda name: not _may_be_id_or_time(table, name))[:_MAX_COLUMNS])
    names = [name for name in names if name in kept]
    rows = _sample_rows(table, names, rows)
    columns = (_column(table, name, rows) for name in names)
    kind = "number" if heads[0].kind == "regression" else "category"
    labels = truth[rows, : min(len(heads), _MAX_HEADS)]
    return Sample(
        tuple(column for column in columns if len(column.counts) > 1),
        SampledColumn(target, kind, labels[:, 0].astype(np.float64)),
        _outputs(labels, heads),
    )


def _may_be_id_or_time(table: Table, name: str) -> bool:
    """Whether a column of a wide table is more likely than a plain number to be an id or a time."""
    words = column_names.words_of(name)
    named = column_names.names_id(words) or bool(words & column_names.TIME)
    return named or table.columns[name].type.kind != "number"


def _column(table: Table, name: str, rows: np.ndarray) -> SampledColumn:
    release()
    column = table.columns[name]
    return SampledColumn(name, column.type.kind, column_values(column, rows))


def _sample_rows(table: Table, names: Sequence[str], rows: np.ndarray) -> np.ndarray:
    """Of a long table, all rows of some values of its likeliest id, or else some stretches."""
    limit = int(np.clip(_MAX_CELLS // max(len(names), 1), _MIN_ROWS, _MAX_ROWS))
    if len(rows) <= limit:
        return rows
    length = limit // _STRETCHES
    starts = np.linspace(0, len(rows) - length, _STRETCHES).astype(int)
    stretches = rows[(starts[:, None] + np.arange(length)).ravel()]
    ids = [
        column
        for column in (_column(table, name, stretches) for name in names)
        if (column.is_integer or column.kind in ("category", "id"))
        and _MANY_VALUES <= len(column.counts) < len(stretches)
        and not column.words & column_names.TIME
    ]
    if not ids:
        return stretches
    likeliest = max(ids, key=lambda key: (column_names.names_id(key.words), len(key.counts)))
    hashes = pd.util.hash_array(column_values(table.columns[likeliest.name], rows))
    chosen = rows[hashes % len(rows) < limit][: 2 * limit]
    return chosen if len(chosen) >= limit / 4 else stretches


def _outputs(labels: np.ndarray, heads: Sequence[Head]) -> np.ndarray:
    """Ranks of numbers and indicators of classes. Many are projected on random directions."""
    parts: list[np.ndarray] = []
    for head, values in zip(heads, labels.T, strict=False):
        known = ~np.isnan(values)
        if known.any():
            matrix = Target.of(head, values[known]).matrix()
            matrix = matrix[:, :1] if head.kind == "binary" else matrix
            part = np.zeros((len(values), matrix.shape[1]), np.float32)
            part[known] = matrix - matrix.mean(axis=0)
            parts.append(part)
    outputs = np.hstack(parts or [np.zeros((len(labels), 1))])
    if outputs.shape[1] > _MAX_OUTPUTS:
        outputs = outputs @ np.random.default_rng(0).normal(size=(outputs.shape[1], _MAX_OUTPUTS))
    return outputs.astype(np.float64) / max(np.sqrt(outputs.var(axis=0).sum()), 1e-12)
