"""Permutation importance of a table's columns, found by swapping them between examples."""

from dataclasses import replace
from functools import partial

import numpy as np

from rung.diagnosis.importance import MAX_ANSWERS, MIN_ROWS, Importance, permutation_importance
from rung.diagnosis.ladder import Measured
from rung.task import Examples, FittedTask, Member, Target, predict_ensemble
from rung.workflows.diagnose.probes import Prober

_IMPORTANCE_ROWS, _MAX_COLUMNS_TO_WEIGH = 40_000, 200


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


def importance(prober: Prober) -> tuple[Importance, ...]:
    """The permutation importance of each column of a table.

    On the lead's held-out examples, by the networks that never saw them.
    """
    fitted, rows = prober.fitted, prober.context.held_out
    task, examples = fitted.prepared.task, fitted.prepared.examples
    if not task.extras.table or (
        len(task.extras.table.columns) > _MAX_COLUMNS_TO_WEIGH and not prober.thorough
    ):
        return ()
    unseen = [member for member in fitted.model if member.fold == fitted.lead.fold]
    total = sum(member.weight for member in unseen)
    model = tuple(replace(member, weight=member.weight / total) for member in unseen)
    predict = partial(mixed_predictions, task, model, prober.answers, examples, fitted.device)
    on = Measured("dev", fitted.prepared.truth[rows], None, *prober.context.sides(rows))
    room = MAX_ANSWERS // prober.fitted.raw["dev"].shape[1]
    if room < MIN_ROWS * (len(task.extras.table.columns) + 1):
        return ()
    most = min(_IMPORTANCE_ROWS * (10 if prober.thorough else 1), room)
    return permutation_importance(
        prober.metric,
        on,
        rows,
        task.extras.table.columns,
        predict,
        most_rows=most,
        seed=prober.context.seed,
    )
