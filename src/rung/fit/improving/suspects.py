"""The training examples whose labels are suspect, by networks that never saw them."""

import numpy as np

from rung.data.splits import Cutter
from rung.diagnosis.label_errors import find_label_errors
from rung.fit.improving.attempts import Attempt
from rung.fit.measuring import measured_on
from rung.jobs import Job, Workshop

_FOLDS = 3


def suspected_training_labels(attempt: Attempt, workshop: Workshop) -> list[str]:
    """Their ids. Without the run's own folds, its lead recipe is trained on three new ones."""
    prepared, lead, answers = attempt.fitted.prepared, attempt.fitted.lead, attempt.found.answers
    task, examples, train = prepared.task, prepared.examples, prepared.split.train
    if prepared.split.folds:
        return [*dict.fromkeys(map(str, attempt.found.tally.label_errors["id"]))]
    folds = Cutter(None, examples.groups, None, lead.seed).fold(train, _FOLDS)
    jobs = [
        Job(f"probe-labels-{i}", lead.recipe, lead.seed + i, np.setdiff1d(train, fold), fold)
        for i, fold in enumerate(folds)
    ]
    done = [one for one in prepared.trainer(workshop)(jobs) if one.status == "finished"]
    if len(folds) < 2 or len(done) < len(jobs):
        return []
    done.sort(key=lambda one: one.job.name)
    values = [next(task.predict([d.network], examples, d.job.watch, workshop.device)) for d in done]
    predictions = answers.calibrated(np.concatenate(values))
    on = measured_on("train", examples, np.concatenate(folds), predictions)
    found = find_label_errors(answers.heads, [on], seed=prepared.settings.seed)
    return [*dict.fromkeys(map(str, found.table["id"]))]
