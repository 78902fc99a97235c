"""Partial dependence: the mean prediction as one column is set to each of its values in all rows.

Friedman, 2001, "Greedy Function Approximation: A Gradient Boosting Machine", section 8.2.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rung.core.exhibits import Line, Lines, Score, Scores
from rung.core.records import Estimate, Head
from rung.diagnosis.importance import PredictMixed
from rung.metrics.intervals import Z

MAX_COLUMNS, ROWS, POINTS, MAX_LEVELS, MAX_CLASSES = 6, 100, 15, 8, 4
MIN_ROWS_OF_A_LEVEL = 5
"""A rarer category could be one person's."""


def partial_dependence(
    head: Head,
    cells: pd.DataFrame,
    rows: np.ndarray,
    columns: Sequence[str],
    shown: Sequence[str],
    predict_mixed: PredictMixed,
    seed: int = 0,
) -> tuple[Lines | Scores, ...]:
    """A chart of the first ``head`` for each of the first columns ``shown`` that has a scale.

    ``cells`` are the values of ``rows``, and ``columns`` are those of ``predict_mixed``'s mask.
    """
    sample, charts = np.random.default_rng(seed).permutation(rows)[:ROWS], list[Lines | Scores]()
    for name in [name for name in shown if name in cells][:MAX_COLUMNS]:
        if len(grid := _grid(cells[name].reset_index(drop=True))) < 2:
            continue
        donors = np.repeat(rows[grid.index], len(sample))
        mask = np.tile(np.array(columns) == name, (len(donors), 1))
        predictions = predict_mixed(np.tile(sample, len(grid)), donors, mask)
        outputs = predictions[:, : len(head.classes) or 1].reshape(len(grid), len(sample), -1)
        if np.isfinite(outputs).all():
            charts.append(_chart(head, name, grid, outputs))
    return tuple(charts)


def _grid(values: pd.Series) -> pd.Series:
    """The values to try, each indexed by a row that has it: quantiles, or the commonest levels."""
    values = values.dropna()
    if isinstance(values.dtype, pd.CategoricalDtype):
        counts = values.value_counts()
        common = counts.index[counts >= MIN_ROWS_OF_A_LEVEL][:MAX_LEVELS]
        return values[values.isin(common)].drop_duplicates()
    places = np.linspace(0.02, 0.98, POINTS) * (len(values) - 1)
    return values.sort_values().iloc[places.round().astype(int)[: len(values)]].drop_duplicates()


def _chart(head: Head, name: str, grid: pd.Series, outputs: np.ndarray) -> Lines | Scores:
    """``outputs`` is ``[values, rows, classes]``. The classes that move most are drawn."""
    means = outputs.mean(axis=1)
    moved = np.argsort(-np.ptp(means, axis=0), kind="stable")[:MAX_CLASSES].tolist()
    by_level = isinstance(grid.dtype, pd.CategoricalDtype)
    drawn = [1] if head.kind == "binary" else moved if by_level else sorted(moved)
    names = [f"chance of {head.classes[i]}" if head.classes else head.name for i in drawn]
    if by_level:
        of_rows = outputs[..., drawn[0]]
        arms = Z * (of_rows - of_rows.mean(axis=0)).std(axis=1) / np.sqrt(of_rows.shape[1])
        bars = zip(grid, means[:, drawn[0]].tolist(), arms.tolist(), strict=True)
        scores = [Score(str(level), "", Estimate(m, m - arm, m + arm)) for level, m, arm in bars]
        scores.sort(key=lambda score: -score.estimate.value)
        return Scores(f"{name}: {names[0]}", tuple(scores), bool(head.classes))
    dates = grid.dtype.kind == "M"
    xs = tuple(map(pd.Timestamp.timestamp, grid) if dates else grid.tolist())
    lines = (Line(n, xs, tuple(means[:, i].tolist())) for n, i in zip(names, drawn, strict=True))
    axis = "mean probability" if head.classes else "mean prediction"
    return Lines(name, tuple(lines), (name, axis), dates=dates)
