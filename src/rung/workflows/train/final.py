"""The final fit: the measured model's recipes, trained again on all rows.

After a split in time the newest rows are in dev and test, and a model that lacks them is stale.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from rung.core import progress
from rung.data.splits import FREE, TEST
from rung.run.journal import Journal
from rung.search.rounds import train_again
from rung.targets.labels import Targets
from rung.task import Raw
from rung.training.distributed import SINGLE_PROCESS
from rung.training.jobs import TrainContext
from rung.workflows.train.measured_model import measured_run
from rung.workflows.train.measurement import FinalModel, Fitted
from rung.workflows.train.preparation import Prepared
from rung.workflows.train.search import SearchRecord

__all__ = ["measured_run", "with_final_fit"]


def with_final_fit(
    fitted: Fitted,
    searched: SearchRecord,
    train_context: TrainContext,
    journal: Journal | None = None,
) -> Fitted:
    """Train the ``final`` model of ``fitted``, if the run is to have one and it finishes.

    The user's own test set is trained on only if ``final`` was asked for.
    """
    prepared, raw = fitted.prepared, fitted.prepared.for_final_fit
    if raw is None:
        return fitted
    if train_context.stop.is_set() or fitted.lead.status == "diverged":
        return replace(fitted, final_failed=True)
    rows = np.flatnonzero(raw.usable & ((raw.given != TEST) | bool(prepared.settings.final)))
    if prepared.copies is not None:
        rows = rows[np.isin(rows, _left_out(prepared), invert=True)]
    progress.say(f"Training again on all {len(rows):,} examples.")
    # The weights of reweight are for rows before dev, and those of leave_out are now in ``rows``.
    again = replace(_refit_preprocessing(prepared, raw), copies=None)
    if again.task is not prepared.task:  # torchrun's other ranks have only the first encoding.
        train_context = replace(train_context, process_group=SINGLE_PROCESS)
    trainer = again.trainer(train_context)
    if journal:
        trainer = partial(journal.train, again.task, trainer)
    if model := train_again(fitted.model, rows, searched.starts, trainer, "final"):
        return replace(fitted, final=FinalModel(again.task, again.examples, model, rows))
    return replace(fitted, final_failed=True)


def _left_out(prepared: Prepared) -> np.ndarray:
    named = np.isin(prepared.examples.ids.astype(str), prepared.settings.leave_out)
    return np.flatnonzero(named & (prepared.given == FREE))


def _refit_preprocessing(prepared: Prepared, raw: Raw) -> Prepared:
    """A table's scales and categories follow its newest rows too, or a new store would stay
    unknown. The classes must stay as they were, since the calibration is the measured model's."""
    if not (prepared.task.extras.table and isinstance(target := prepared.task.target, Targets)):
        return prepared
    settings, heads = prepared.settings, prepared.task.target.heads
    if len(heads) == 1 and target.targets[0].kind == "category":
        positive = str(heads[0].classes[1]) if heads[0].kind == "binary" else None
        settings = settings.changed(positive=positive)
    free = np.flatnonzero(raw.usable & (raw.given == FREE))
    task, examples = prepared.task.kind.prepare(replace(raw, prior=None), free, settings)
    if task.target.heads != heads:
        return prepared
    return replace(prepared, task=task, examples=examples)
