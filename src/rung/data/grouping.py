"""From a table's columns to each row's group, block or place in time."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rung.data.schema import level_keys
from rung.data.table import Column, Table, find_column

BLOCKS = 60
"""Where no column marks them, the rows are cut into this many blocks."""
_MAX_FOLDED_LEVELS = 200_000


def column_values(column: Column, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
    """Floats that are equal where the cells are, whatever their case. NaN is a missing value."""
    values = np.asarray(column.values[rows])
    if values.dtype.kind == "f":
        return values + 0.0
    codes = np.arange(len(column.levels))
    if len(codes) <= _MAX_FOLDED_LEVELS and column.type.kind == "category":
        codes = pd.factorize(np.array(level_keys(column)[1:], dtype=object))[0]
    return np.append(codes, np.nan)[values]


def joined_values(tables: Sequence[Table], name: str) -> np.ndarray:
    """``column_values`` for the rows of all ``tables``, by the first one's levels.

    A level that it lacks is negative, and a table that lacks the column has missing values.
    """
    main = tables[0].columns[find_column(name, tables[0].columns, tables[0].source)]
    parts = [column_values(main)]
    for table in tables[1:]:
        column = table.columns.get(main.type.name)
        if column is None or column.values.dtype.kind != main.values.dtype.kind:
            parts.append(np.full(table.rows, np.nan))
        elif column.values.dtype.kind == "f":
            parts.append(column_values(column))
        else:
            main_codes = column_values(Column(main.type, np.arange(len(main.levels)), main.levels))
            known = dict(zip(level_keys(main)[1:], main_codes, strict=True))
            codes = [known.get(key, -1 - i) for i, key in enumerate(level_keys(column)[1:])]
            parts.append(np.array([*codes, np.nan])[column.values])
    return np.concatenate(parts)


def joint_codes(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Each row's rank by the first column, then the second, and so on. A missing value is first."""
    codes = np.zeros(len(columns[0]), np.int64)
    for values in columns:
        if codes.max(initial=0) == len(codes) - 1:  # Every row has its own rank already.
            break
        ranks, levels = pd.factorize(values, sort=True)
        codes = pd.factorize(codes * (len(levels) + 1) + ranks + 1, sort=True)[0]
    return codes


def entity_codes(values: np.ndarray) -> np.ndarray:
    """A code for each id. A row without one is an entity of its own."""
    codes, levels = pd.factorize(values)
    missing = codes < 0
    codes[missing] = len(levels) + np.arange(np.count_nonzero(missing))
    return codes


def run_codes(codes: np.ndarray) -> np.ndarray:
    """A code for each stretch of consecutive rows with one value."""
    return np.concatenate([[0], np.cumsum(codes[1:] != codes[:-1])])


def even_blocks(rows: int) -> np.ndarray:
    """Each row's block, with the rows cut into ``BLOCKS`` equal stretches."""
    return np.arange(rows) * BLOCKS // rows


def classes_span_groups(classes: np.ndarray, groups: np.ndarray) -> bool:
    """Whether nearly all rows are of a class that three groups or more have."""
    width = classes.max() + 1
    spread = np.bincount(np.unique(groups * width + classes) % width, minlength=width)
    return bool(np.mean(spread[classes] >= 3) >= 0.8)
