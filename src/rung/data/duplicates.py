"""Duplicate rows, which must stay on one side of a split unless they are alike by chance."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rung.data.cache import release
from rung.data.table import Column, Table

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_SAMPLE = 100_000


def _hashes(column: Column) -> np.ndarray:
    if column.values.dtype.kind == "f":
        return pd.util.hash_array(np.nan_to_num(column.values, nan=np.inf) + 0.0)
    return pd.util.hash_array(np.array([*column.levels, ""], dtype=object))[column.values]


def _repeats(digests: np.ndarray) -> int:
    return len(digests) - len(pd.unique(digests))


def row_digests(tables: Sequence[Table], names: Sequence[str]) -> np.ndarray | None:
    """A hash of each row's columns ``names``, or ``None`` where repeats are the data's nature.

    A table of a few coarse columns repeats its rows without any being a duplicate, and holding out
    whole patterns would test a job that the model never meets. Shuffling each column on its own
    shows how many repeats chance gives.
    """
    rng = np.random.default_rng(0)
    digests = np.zeros(sum(table.rows for table in tables), np.uint64)
    sample = rng.permutation(tables[0].rows)[:_SAMPLE]
    shuffled = np.zeros(len(sample), np.uint64)
    for name in names:
        hashes = np.concatenate([_hashes(table.columns[name]) for table in tables])
        digests = digests * _MIXER + hashes
        shuffled = shuffled * _MIXER + hashes[rng.permutation(sample)]
        release()
    seen, by_chance = _repeats(digests[sample]), _repeats(shuffled)
    return None if seen > len(sample) / 5 and by_chance > seen / 2 else digests
