"""Which of a table's columns matter: to the whole model, and to one prediction.

Both ask what the model says when some of a row's cells come from another row. Importance is the
error that shuffling a column adds (Breiman, Random Forests, 2001). An explanation is each column's
Shapley value, from walks that turn a background row into the explained one, a column at a time
(Štrumbelj and Kononenko, 2014).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import isfinite, sqrt
from typing import Any

import numpy as np
import pandas as pd

from rung.diagnosis.ladder import Measured
from rung.metrics import Metric, head_columns
from rung.metrics.intervals import Z
from rung.metrics.sample import Sample
from rung.records import Estimate, Head

PredictMixed = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""From rows, donors and a mask [examples, columns] to predictions.

Example i is ``rows[i]``, with the columns marked in ``mask[i]`` taken from ``donors[i]``.
"""

CALL_ROWS = 100_000
CALL_CELLS = 20_000_000
LEAST_ROWS = 30
MOST_SHUFFLES = 5
LEAST_WALKS = 8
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
    """Most important first. ``rows`` names the examples of ``on`` to ``predict_mixed``.

    About ``most_rows`` are predicted in all: a sample of a large set, or a small one shuffled
    several times. The interval allows for the examples and for the shuffles.
    """
    if len(rows) < 2:
        return ()
    each = max(most_rows // (len(columns) + 1), LEAST_ROWS)
    chosen = np.random.default_rng(seed).permutation(len(rows))[:each]
    units = Sample.of(len(chosen), None, None if on.groups is None else on.groups[chosen], seed)
    shuffles = min(each // len(chosen), len(chosen) // LEAST_ROWS, MOST_SHUFFLES)
    picks, donors, circles = _circles(units, 1 if on.groups is not None else max(shuffles, 1))
    picks, donors = chosen[picks], chosen[donors]
    sample = Sample.of(len(picks), None if on.weights is None else on.weights[picks], circles, seed)
    few = sqrt(sample.group_count / max(sample.group_count - 3, 0.5))  # Student's t, and Bessel.

    masks = np.eye(len(columns) + 1, len(columns), k=-1, dtype=bool)
    step = max(_call_size(len(columns)) // len(picks), 1)
    errors = []
    for start in range(0, len(masks), step):
        part = masks[start : start + step]
        own, other = (np.tile(rows[index], len(part)) for index in (picks, donors))
        mixed = predict_mixed(own, other, np.repeat(part, len(picks), axis=0))
        errors += [_errors(metric, on.truth[picks], p, sample) for p in np.split(mixed, len(part))]

    found = []
    for column, increases in zip(columns, np.array(errors[1:]) - errors[0], strict=True):
        if isfinite(value := float(increases[0])):
            arm = Z * few * float(np.nanstd(increases))
            found.append(Importance(column, Estimate(value, value - arm, value + arm)))
    return tuple(sorted(found, key=lambda one: -one.increase.value))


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


def _call_size(columns: int) -> int:
    return min(CALL_ROWS, CALL_CELLS // max(columns, 1))


@dataclass(frozen=True, eq=False)
class Explanations:
    """For each row and head, ``base`` plus the sum of the ``amounts`` is the explained output.

    That is a number, the positive class's probability, or of many classes, the predicted one's.
    ``base`` is [rows, heads]: its mean on the background. ``amounts`` is [rows, heads, columns].
    """

    heads: tuple[str, ...]
    columns: tuple[str, ...]
    base: np.ndarray
    amounts: np.ndarray

    def frame(self, top: int = 3) -> pd.DataFrame:
        """The columns that ``predict --explain`` adds. What moved nothing is not a reason."""
        table: dict[str, np.ndarray] = {}
        names = np.array(self.columns, dtype=object)
        for index, head in enumerate(self.heads):
            prefix = f"{head}." if self.heads[1:] else ""
            amounts = self.amounts[:, index]
            order = np.argsort(-np.abs(amounts), axis=1, kind="stable")[:, :top]
            table[f"{prefix}baseline"] = self.base[:, index]
            for rank, column in enumerate(order.T, start=1):
                amount = amounts[np.arange(len(column)), column]
                moved = np.abs(amount) > 0
                table[f"{prefix}reason_{rank}"] = np.where(moved, names[column], np.array(None))
                table[f"{prefix}effect_{rank}"] = np.where(moved, amount, np.nan)
        return pd.DataFrame(table)


def explain(
    heads: Sequence[Head],
    rows: np.ndarray,
    background: np.ndarray,
    columns: Sequence[str],
    predict_mixed: PredictMixed,
    *,
    most_rows: int = 1_000_000,
    seed: int = 0,
) -> Explanations:
    """Each donor of ``background`` is walked in a random order of the columns, and in its reverse.

    The pair is exact for a model with no interaction of more than two columns. To predict about
    ``most_rows`` in all, fewer donors are used, down to four. All rows share the same walks.
    """
    width = len(columns)
    walks = max(most_rows // max(len(rows) * (width + 1), 1), LEAST_WALKS)
    donors = np.repeat(background[: walks // 2], 2)
    random = np.random.default_rng(seed)
    forth = np.array([random.permutation(width) for _ in range(len(donors) // 2)])
    turns = np.stack([forth, width - 1 - forth], axis=1).reshape(len(donors), width)

    base, amounts = np.zeros((len(rows), len(heads))), np.zeros((len(rows), len(heads), width))
    size = max(_call_size(width) // (width + 1), 1)
    batch = max(size // len(donors), 1)
    for start in range(0, len(rows), batch):
        span = slice(start, start + batch)
        for first in range(0, len(donors), size):
            own = slice(first, first + size)
            steps = _walked(heads, rows[span], donors[own], turns[own], predict_mixed)
            moves = np.take_along_axis(np.diff(steps), turns[None, None, own], axis=-1)
            base[span] += steps[..., 0].sum(axis=-1) / len(donors)
            amounts[span] += moves.sum(axis=2) / len(donors)
    return Explanations(tuple(head.name for head in heads), tuple(columns), base, amounts)


def _walked(
    heads: Sequence[Head],
    rows: np.ndarray,
    donors: np.ndarray,
    turns: np.ndarray,
    predict_mixed: PredictMixed,
) -> np.ndarray:
    """The explained outputs, [rows, heads, walks, steps]. Column j comes in at ``turns[:, j]``."""
    walks, width = turns.shape
    masks = (turns[:, None, :] >= np.arange(width + 1)[:, None]).reshape(-1, width)
    predictions = predict_mixed(
        np.repeat(rows, len(masks)),
        np.tile(np.repeat(donors, width + 1), len(rows)),
        np.tile(masks, (len(rows), 1)),
    ).reshape(len(rows), walks, width + 1, -1)
    outputs = []
    for head, own in zip(heads, head_columns(heads), strict=True):
        output = np.full(len(rows), own.stop - 1)
        if head.kind == "multiclass":
            output = own.start + predictions[:, 0, -1, own].argmax(axis=1)
        outputs.append(predictions[np.arange(len(rows)), :, :, output])
    return np.stack(outputs, axis=1)
