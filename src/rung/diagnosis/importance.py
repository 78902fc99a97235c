"""Permutation importance: which of a table's columns matter to the whole model.

Importance is the error that shuffling a column adds (Breiman, Random Forests, 2001).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import isfinite, sqrt
from typing import Any

import numpy as np

from rung.core.records import Estimate
from rung.diagnosis.ladder import Measured
from rung.metrics import Metric
from rung.metrics.intervals import Z
from rung.metrics.sample import Sample

PredictMixed = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""From rows, donors and a mask [examples, columns] to predictions.

Example i is ``rows[i]``, with the columns marked in ``mask[i]`` taken from ``donors[i]``.
"""

CALL_ROWS = 100_000
CALL_CELLS = 20_000_000
MAX_ANSWERS = 10_000_000  # Rows times outputs, of which several copies are in memory at once.
MIN_ROWS = 30
MAX_SHUFFLES = 5
DRAWS = 200


@dataclass(frozen=True)
class Importance:
    """How much the metric's error grows when ``column`` is shuffled."""

    column: str
    increase: Estimate


def permutation_importance(
    metric: Metric,
    on: Measured,
    rows: np.ndarray,
    columns: Sequence[str],
    predict_mixed: PredictMixed,
    *,
    most_rows: int = 50_000,
    seed: int = 0,
) -> tuple[Importance, ...]:
    """The error that shuffling each column adds, from the most important column down.

    ``rows`` names the examples of ``on`` to ``predict_mixed``. About ``most_rows`` are predicted in
    all: a sample of a large set, or a small one shuffled several times. The interval allows for the
    examples and for the shuffles.
    """
    if len(rows) < 2:
        return ()
    per_column = max(most_rows // (len(columns) + 1), MIN_ROWS)
    chosen = np.random.default_rng(seed).permutation(len(rows))[:per_column]
    units = Sample.of(len(chosen), None, None if on.groups is None else on.groups[chosen], seed)
    shuffles = min(per_column // len(chosen), len(chosen) // MIN_ROWS, MAX_SHUFFLES)
    picks, donors, circles = _circles(units, 1 if on.groups is not None else max(shuffles, 1))
    picks, donors = chosen[picks], chosen[donors]
    sample = Sample.of(len(picks), None if on.weights is None else on.weights[picks], circles, seed)
    few = sqrt(sample.group_count / max(sample.group_count - 3, 0.5))  # Student's t, and Bessel.

    masks = np.eye(len(columns) + 1, len(columns), k=-1, dtype=bool)
    step = max(call_size(len(columns)) // len(picks), 1)
    errors = []
    for start in range(0, len(masks), step):
        part = masks[start : start + step]
        base, other = (np.tile(rows[index], len(part)) for index in (picks, donors))
        mixed = predict_mixed(base, other, np.repeat(part, len(picks), axis=0))
        errors += [_errors(metric, on.truth[picks], p, sample) for p in np.split(mixed, len(part))]

    importances = []
    for column, increases in zip(columns, np.array(errors[1:]) - errors[0], strict=True):
        if isfinite(value := float(increases[0])):
            arm = Z * few * float(np.nanstd(increases))
            importances.append(Importance(column, Estimate(value, value - arm, value + arm)))
    return tuple(sorted(importances, key=lambda importance: -importance.increase.value))


def _circles(units: Sample, shuffles: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Examples, their donors, and the circle of groups in which each pair lies.

    An example counts twice, as itself and as a donor. Passing cells around small circles keeps
    both in one circle, so that circles are independent and can be resampled.
    """
    count = max(units.group_count // (shuffles + 1), 1)
    places = np.random.default_rng(units.seed).permutation(units.group_count)[units.groups]
    order = np.lexsort((places, places % count))
    circles = places[order] % count
    first, size = np.searchsorted(circles, circles), np.bincount(circles)[circles]
    shifts = np.arange(1, shuffles + 1)[:, None] * size // (shuffles + 1)
    donors = order[first + (np.arange(len(order)) - first + shifts) % size]
    return np.tile(order, shuffles), donors.ravel(), np.tile(circles, shuffles)


def _errors(metric: Metric, truth: Any, predictions: np.ndarray, sample: Sample) -> np.ndarray:
    """The error, and then the error in each bootstrap draw, but for a constant."""
    evidence = metric.collect(truth, predictions)
    if metric.redraw is None:
        draws = np.array([metric.value(evidence, sample.drawn_weights(i)) for i in range(DRAWS)])
    else:
        draws = metric.redraw(evidence, sample)
        sample.redrawn.clear()
    scores = np.append(metric.value(evidence, sample.weights), draws)
    return -scores if metric.higher_is_better else scores


def call_size(columns: int) -> int:
    """How many rows of so many columns to predict at once."""
    return min(CALL_ROWS, CALL_CELLS // max(columns, 1))
