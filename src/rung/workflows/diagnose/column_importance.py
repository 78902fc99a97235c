"""Which columns of a table matter, and how: found by swapping them between examples."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from rung.core.exhibits import Lines, Scores
from rung.data.splits import Split
from rung.diagnosis.importance import (
    MAX_ANSWERS,
    MIN_ROWS,
    Importance,
    PredictMixed,
    permutation_importance,
)
from rung.diagnosis.ladder import Measured
from rung.diagnosis.partial_dependence import partial_dependence
from rung.metrics import Metric
from rung.nets.bins import evenly_spaced
from rung.task import Ensemble, Examples, FittedTask, Member, Target, predict_ensemble

_IMPORTANCE_ROWS, _MAX_COLUMNS_TO_WEIGH, _GRID_ROWS = 40_000, 200, 5_000


def mixed_predictions(
    task: FittedTask,
    model: tuple[Member, ...],
    answers: Target,
    examples: Examples,
    device: str,
    rows: np.ndarray,
    donors: np.ndarray,
    mask: np.ndarray,
) -> np.ndarray:
    """Calibrated predictions for ``rows``, with columns swapped in from ``donors`` by ``mask``."""
    assert task.extras.table is not None
    mixed = task.extras.table.mixed(examples, rows, donors, mask)
    return answers.calibrated(predict_ensemble(task, model, mixed, mixed.ids, device))


@dataclass(frozen=True, eq=False)
class ColumnEffects:
    """Measures a model's columns on the examples that its heaviest member held out.

    Only the members that never saw them predict.
    """

    task: FittedTask
    model: Ensemble
    target: Target
    examples: Examples
    split: Split
    device: str

    @cached_property
    def _fold(self) -> int:
        return max(self.model, key=lambda member: member.weight).fold

    @cached_property
    def _rows(self) -> np.ndarray:
        folds = self.split.folds
        return folds[self._fold % len(folds)] if folds else self.split.dev

    @cached_property
    def _predict(self) -> PredictMixed:
        unseen = [member for member in self.model if member.fold == self._fold]
        total = sum(member.weight for member in unseen)
        model = tuple(replace(member, weight=member.weight / total) for member in unseen)
        return partial(mixed_predictions, self.task, model, self.target, self.examples, self.device)

    def importance(self, metric: Metric, seed: int, effort: float = 1.0) -> tuple[Importance, ...]:
        """The permutation importance of each column, if there are not too many for the effort."""
        table, examples, rows = self.task.extras.table, self.examples, self._rows
        if table is None or (len(table.columns) > _MAX_COLUMNS_TO_WEIGH and effort <= 1):
            return ()
        room = MAX_ANSWERS // sum(len(head.classes) or 1 for head in self.target.heads)
        if room < MIN_ROWS * (len(table.columns) + 1):
            return ()
        assert examples.truth is not None
        if metric.name == "cost":  # A few costly mistakes would make the estimate noisy.
            metric = self.target.metric("log_loss", examples.truth)
        sides = (None if a is None else a[rows] for a in (examples.weights, examples.groups))
        on = Measured("dev", examples.truth[rows], None, *sides)
        most = min(round(_IMPORTANCE_ROWS * effort), room)
        return permutation_importance(
            metric, on, rows, table.columns, self._predict, most_rows=most, seed=seed
        )

    def dependence(self, ranked: Sequence[Importance], seed: int) -> tuple[Lines | Scores, ...]:
        """The partial dependence on the columns that clearly matter most."""
        table, shown = self.task.extras.table, [i.column for i in ranked if i.increase.low > 0]
        if table is None or not shown:
            return ()
        rows = self._rows[evenly_spaced(len(self._rows), _GRID_ROWS)]
        cells, head = self.task.input.metadata(self.examples, rows), self.target.heads[0]
        return partial_dependence(head, cells, rows, table.columns, shown, self._predict, seed)
