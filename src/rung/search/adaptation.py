"""Domain adaptation: fine-tuning on examples from dev's source, which are then not scored."""

from dataclasses import replace

import numpy as np

from rung.core import progress
from rung.search.rounds import Outcome, Search
from rung.settings.recipe import TREES
from rung.task import Member, predict_ensemble
from rung.training.jobs import Job

_STEPS, _MIN_EPOCHS, _MAX_EPOCHS, _LARGEST_BATCH, _RATE_FACTOR = 300, 3, 20, 32, 0.2
_TREES, _MAX_LEAVES = 40, 8


def _job(member: Member, rows: np.ndarray) -> Job:
    recipe, name = member.recipe, f"{member.name}-adapted"
    if recipe.model == TREES:  # A forest gets further small trees.
        recipe = recipe.changed(trees=_TREES, leaves=min(recipe.leaves, _MAX_LEAVES))
        return Job(name, recipe, member.seed, rows, rows[:0], initial=member.network)
    batch = min(recipe.batch_size or _LARGEST_BATCH, _LARGEST_BATCH)
    recipe = recipe.changed(
        learning_rate=recipe.learning_rate and _RATE_FACTOR * recipe.learning_rate,
        epochs=int(np.clip(_STEPS * batch / len(rows), _MIN_EPOCHS, _MAX_EPOCHS)),
        batch_size=batch,
        patience=None,
    )
    return Job(name, recipe, member.seed, rows, rows[:0], initial=member.network)


def adapt_to_dev(outcome: Outcome, rows: np.ndarray, search: Search) -> Outcome:
    """Fine-tune each network on ``rows`` at a lower rate. One that does not finish is unchanged."""
    jobs, networks = [_job(member, rows) for member in outcome.model], {}
    for done, trained in enumerate(search.trainer(jobs), start=1):
        progress.advance("Fine-tuning on a part of dev", done, len(jobs))
        if trained.status == "finished":
            networks[trained.job.name] = trained.network
    model = tuple(
        replace(member, network=networks.get(job.name, member.network))
        for member, job in zip(outcome.model, jobs, strict=True)
    )
    dev = predict_ensemble(
        search.task, model, search.examples, outcome.split.dev, search.train_context.device
    )
    return replace(outcome, model=model, dev=dev)
