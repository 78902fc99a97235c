"""Training rows in a form that depends neither on their order nor on how repeats are written.

scikit-learn asks that a weight of three mean three copies of a row. Folds and batches are random,
so that holds only if both spellings come to the very same rows before anything is drawn.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from rung.data.duplicates import row_digests
from rung.data.table import Column, Table

_MAX_REPEATS, _MAX_ROWS = 32, 50_000


def canonical_rows(
    table: Table, inputs: list[str], targets: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rows to train on, and their weights.

    Identical rows are merged, and put in the order of their hashes. A table of a few coarse
    columns then gets copies back, since a fold would otherwise hide whole patterns from a network.
    """
    parts = [*map(_values, table.columns.values()), *(targets.T + 0.0)]
    cells = pd.DataFrame(dict(enumerate(parts)), copy=False)
    hashes = pd.util.hash_pandas_object(cells, index=False).to_numpy()
    order = np.lexsort((weights, hashes))
    _, starts = np.unique(hashes[order], return_index=True)
    rows, weights = order[starts], np.add.reduceat(weights[order], starts)

    room = min(_MAX_REPEATS * len(rows), _MAX_ROWS)
    repeats = np.maximum(weights * min(room / weights.sum(), 1), 1).astype(np.intp)
    repeated = rows.repeat(repeats)
    if len(repeated) > len(rows) and row_digests([_take_rows(table, repeated)], inputs) is None:
        return repeated, (weights / repeats).repeat(repeats)
    return rows, weights


def _values(column: Column) -> np.ndarray:
    """Codes follow the order of the rows, so a category stands for itself by its text."""
    if column.values.dtype.kind == "f":
        return np.nan_to_num(column.values, nan=np.inf) + 0.0
    return pd.util.hash_array(np.array([*column.levels, ""], dtype=object))[column.values]


def _take_rows(table: Table, rows: np.ndarray) -> Table:
    columns = {name: replace(col, values=col.values[rows]) for name, col in table.columns.items()}
    return replace(table, rows=len(rows), columns=columns)
