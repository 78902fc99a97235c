"""Inputs and labels given apart, as ``(X, y)``, joined into one table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from rung.core.errors import RungError
from rung.data.sound.medium import SOUND


def is_table_pair(source: Any) -> bool:
    """Whether ``source`` is ``(X, y)`` with a table for X, and not sounds or tagged sentences."""
    if not (isinstance(source, tuple) and len(source) == 2):
        return False
    inputs = source[0]
    if isinstance(inputs, list | tuple) and inputs and SOUND.is_in_memory(inputs[0]):
        return False
    if all(isinstance(side, list) and side and _are_words(side[0]) for side in source) and len(
        inputs[0]
    ) == len(source[1][0]):
        return False  # sentences with a tag for each word
    try:
        return (inputs.ndim if hasattr(inputs, "ndim") else np.asarray(inputs, object).ndim) == 2
    except ValueError:  # Images of one height and several widths make no array.
        return False


def _are_words(row: Any) -> bool:
    return isinstance(row, list) and all(isinstance(cell, str) for cell in row)


def join_xy(pair: tuple[Any, Any], names: Sequence[str] = ()) -> tuple[pd.DataFrame, list[str]]:
    """Join ``(X, y)`` into one table.

    The table, and the names of its targets: ``names``, or else their own, or ``target``.
    """
    if hasattr(pair[0], "toarray"):
        raise RungError("X is a sparse matrix. Give a dense one: X.toarray()")
    inputs, labels = (
        pd.DataFrame(part.numpy(force=True) if hasattr(part, "is_leaf") else part) for part in pair
    )
    if len(inputs) != len(labels):
        raise RungError(f"X has {len(inputs):,} rows, and y has {len(labels):,}.")
    if not names:
        names = [str(name) for name in labels.columns]
        if isinstance(labels.columns, pd.RangeIndex) or {*names} & {*map(str, inputs.columns)}:
            names = [f"target_{name}" for name in names] if names[1:] else ["target"]
    if len(names) != labels.shape[1]:
        raise RungError(f"y has {labels.shape[1]} columns, for {len(names)} targets.")
    parts = [inputs.rename(columns=str), labels.set_axis(list(names), axis=1)]
    return pd.concat([part.reset_index(drop=True) for part in parts], axis=1), list(names)
