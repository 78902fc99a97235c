"""A hash of each example's input, by which a run knows those that it trained on.

32 bits keep a run small, and among two million others an example is mistaken for one of them
0.05% of the time. The label is left out, so that no outcome can be found by trying each.
"""

import numpy as np
import pandas as pd

from rung.task import Examples, FittedTask
from rung.workflows.train.measurement import sample

MAX_STORED = 2_000_000
_CELLS_AT_ONCE = 2_000_000


def stored_hashes(task: FittedTask, examples: Examples, train: np.ndarray) -> np.ndarray:
    """The sorted hashes of the rows ``train``, or of a random sample of very many."""
    return np.sort(row_hashes(task, examples, sample(train, MAX_STORED, 0)))


def row_hashes(task: FittedTask, examples: Examples, rows: np.ndarray) -> np.ndarray:
    """An int32 hash of the input of each of the ``rows``."""
    step, hashes = max(_CELLS_AT_ONCE // max(len(task.input.roles()), 10), 1), []
    for start in range(0, len(rows), step):
        cells = _inputs(task, examples, rows[start : start + step])
        hashes.append(pd.util.hash_pandas_object(cells, index=False).to_numpy())
    return (np.concatenate(hashes) >> 32).astype(np.uint32).view(np.int32)


def _inputs(task: FittedTask, examples: Examples, rows: np.ndarray) -> pd.DataFrame:
    """Texts stand for themselves, since different ones often share their few properties."""
    input_spec, table = task.input.spec(), pd.DataFrame(index=range(len(rows)))
    if input_spec.kind != "text":
        table = task.input.metadata(examples, rows)
        table = table.astype(dict.fromkeys(table.select_dtypes("datetime"), "datetime64[s]"))
    if input_spec.kind == "text" or any(column.kind == "text" for column in input_spec.columns):
        table = table.assign(
            as_shown=[str(preview.value) for preview in task.input.preview(examples, rows)]
        )
    return table.assign(constant=0)  # Examples may have no properties at all.
