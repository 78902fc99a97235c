"""Labels, where the data has any. They colour the map of the features, and nothing else."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rung.core.values import object_array
from rung.data.table import Table
from rung.inputs.table.table_views import format_value

_MAX_COLOURS, _BANDS = 12, 5


def labels_of(tables: Sequence[Table], name: str | None) -> np.ndarray:
    """Each row's label as text, which is empty where there is none."""
    per_table = (
        map(format_value, table.cells[name]) if name and name in table.cells else [""] * table.rows
        for table in tables
    )
    return object_array(label.strip() for labels in per_table for label in labels)


def colour_groups(labels: np.ndarray) -> pd.Categorical:
    """The labels in few enough groups to colour: bands of numbers, or the commonest classes."""
    names = pd.Series(labels).replace("", "no label")
    numbers = pd.to_numeric(pd.Series(labels), errors="coerce")
    if numbers.nunique() > _MAX_COLOURS and np.isfinite(numbers).mean() > 0.5:
        bands = pd.qcut(numbers.where(np.isfinite(numbers)), _BANDS, duplicates="drop")
        spans = [f"{band.left:g} to {band.right:g}" for band in bands.cat.categories]
        return pd.Categorical(bands.cat.rename_categories(spans))
    common = names.value_counts().index[:_MAX_COLOURS]
    return pd.Categorical(names.where(names.isin(common), "others"))
