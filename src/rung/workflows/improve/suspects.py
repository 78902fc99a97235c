"""The training examples whose labels are suspect, by networks that saw neither them nor dev.

Out-of-fold predictions would not do. One fold's labels would pick the suspects of the others, and
the network that trains on what is left would seem better on that fold than it is.
"""

from typing import Any

import numpy as np

from rung.data.splits import Splitter
from rung.diagnosis.label_errors import find_label_errors
from rung.task import Sources
from rung.training.jobs import Job, TrainContext
from rung.workflows.improve.attempts import Attempt
from rung.workflows.train.measurement import measured_on
from rung.workflows.train.preparation import Prepared, prepare

_FOLDS = 3


def leave_out_suspects(
    attempt: Attempt, sources: Sources, train_context: TrainContext
) -> dict[str, Any]:
    """The change of settings that leaves out the suspected labels.

    A cross-validated run gets one dev set, which stays untouched.
    """
    prepared, change = attempt.whole, {}
    if attempt.folds:
        change = {"folds": 0}
        prepared = prepare(sources, prepared.settings.changed(**change))
        if not np.array_equal(prepared.split.test, attempt.whole.split.test):
            return {}
    earlier = prepared.settings.leave_out
    fresh = [
        suspect for suspect in _suspects(prepared, attempt, train_context) if suspect not in earlier
    ]
    return {"leave_out": [*earlier, *fresh]} | change if fresh else {}


def _suspects(prepared: Prepared, attempt: Attempt, train_context: TrainContext) -> list[str]:
    """Their ids, from the lead recipe on three folds of the training examples."""
    lead, answers = attempt.fitted.lead, attempt.diagnosed.answers
    task, examples, train = prepared.task, prepared.examples, prepared.split.train
    folds = Splitter(None, examples.groups, None, lead.seed).fold(train, _FOLDS)
    jobs = [
        Job(f"probe-labels-{i}", lead.recipe, lead.seed + i, np.setdiff1d(train, fold), fold)
        for i, fold in enumerate(folds)
    ]
    done = [
        result for result in prepared.trainer(train_context)(jobs) if result.status == "finished"
    ]
    if len(folds) < 2 or len(done) < len(jobs):
        return []
    done.sort(key=lambda result: result.job.name)
    values = [
        next(task.model.predict([d.network], examples, d.job.watch, train_context.device))
        for d in done
    ]
    predictions = answers.calibrated(np.concatenate(values))
    on = measured_on("train", examples, np.concatenate(folds), predictions)
    label_errors = find_label_errors(answers.heads, [on], seed=prepared.settings.seed)
    return [*dict.fromkeys(map(str, label_errors.table["id"]))]
