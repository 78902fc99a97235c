"""What ``rung train`` makes of a budget, as the baseline that a search must beat.

A search spreads its time over many networks and ships one. Training spends it all on the model
that ships, and on a table averages several recipes. So a budget with no room for a search goes to
training, and any other is halved between the two.
"""

from dataclasses import dataclass, replace
from functools import partial
from time import monotonic
from typing import Any

import numpy as np

from rung.core import progress
from rung.run.journal import Journal, Start
from rung.search.rounds import Diverged, Search
from rung.search.tuning.record import Score
from rung.settings import Settings
from rung.settings.parsing import validate_settings
from rung.task import Plan, Sources
from rung.training.jobs import TrainContext
from rung.workflows.train.pipeline import place
from rung.workflows.train.preparation import Prepared, prepare
from rung.workflows.train.resume import keep_state, resumed_prior
from rung.workflows.tune.scoring import DIVERGED, Scorer
from rung.workflows.tune.searching import MIN_IN_A_BUDGET

SHARE = 0.5


@dataclass(frozen=True)
class Baseline:
    """The default training that a search must beat.

    ``settings`` hold the counts that its time came to. Once trained, it has a ``score``.
    """

    settings: dict[str, Any]
    score: Score | None = None


def leaves_room(
    prepared: Prepared, budget: float, quick: bool, train_context: TrainContext
) -> bool:
    """Whether ``budget`` pays for a default training and for a search at full length beside it.

    On the engine (``quick``) a default run is itself many trainings, so twice its time is enough.
    """
    plan = partial(prepared.task.model.plan, prepared.examples, prepared.split)
    default = plan(None, train_context)
    share = SHARE if quick and not default.refinements else 1 / MIN_IN_A_BUDGET
    return _epochs(plan(share * budget, train_context)) >= _epochs(default)


def _epochs(plan: Plan) -> float:
    return sum(recipe.epochs for recipe in (*plan.candidates, *plan.refinements))


def train_baseline(sources: Sources, given: Settings, scorer: Scorer, journal: Journal) -> Baseline:
    """Train as ``rung train`` would with its share of the budget, and score that as a trial.

    The networks stay in ``journal``, where the final run finds them if the baseline wins.
    """
    assert given.budget is not None
    began, seconds, earlier = monotonic(), SHARE * given.budget, journal.started()
    folds = len(scorer.prepared.split.folds)
    settings = (
        validate_settings(earlier.settings)
        if earlier
        else given.changed(budget=seconds, folds=folds)
    )
    prior = resumed_prior(journal.run, earlier)
    prepared = prepare(replace(sources, prior=prior), settings)
    task, examples, split = prepared.task, prepared.examples, prepared.split
    train_context = replace(scorer.train_context, checkpoints=journal.folder)
    plan = task.model.plan(examples, split, None if earlier else seconds, train_context)
    values = prepared.settings.changed(**plan.counts).given()
    if earlier is None:
        keep_state(journal.run, task)
    journal.start(Start(place(sources.data), prepared.fingerprint, values))
    progress.say("Training as rung train does, with half of the budget. The search must beat that.")
    trainer = partial(journal.train, task, prepared.trainer(train_context))
    try:
        outcome = Search(task, examples, split, plan, trainer, train_context, settings.seed).run()
    except Diverged:
        figures = DIVERGED
    else:
        if train_context.stop.is_set():
            return Baseline(values)
        shared = np.isin(outcome.split.dev, np.concatenate(scorer.folds))
        rows, predictions = outcome.split.dev[shared], outcome.dev[shared]
        figures = replace(scorer, prepared=prepared).score(outcome.model, rows, predictions)
    return Baseline(values, Score(1.0, _epochs(plan), True, *figures, monotonic() - began))
