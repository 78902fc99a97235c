from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from rung.search.rounds import Search
from rung.settings import Recipe, Settings
from rung.task import Plan, Sources
from rung.training.jobs import TrainContext
from rung.workflows.train.preparation import prepare
from tests.made import sales

GOOD = Recipe(hidden=[16], learning_rate=0.03, epochs=20, batch_size=32)
POOR = GOOD.changed(learning_rate=1e-6)
WILD = GOOD.changed(learning_rate=1e30, optimizer="sgd")


def search(plan, stop_after=None):
    prepared = prepare(Sources(sales()), Settings(target="sold"))
    train_context, seen = TrainContext(), []
    train = partial(prepared.task.model.train, prepared.examples, train_context)

    def trainer(jobs):
        for job in jobs:
            if len(seen) == stop_after:
                train_context.stop.set()
            seen.append(job)
            yield from train([job])

    parts = prepared.task, prepared.examples, prepared.split
    return Search(*parts, plan, trainer, train_context, 0).run(), seen, prepared.split


def test_only_the_best_go_on_and_no_job_sees_held_out_rows():
    outcome, jobs, split = search(Plan((POOR, WILD, GOOD), (1, 1, 1), ensemble=3, allowance=4))
    assert len(jobs) == 3 + 4
    assert {member.recipe for member in outcome.model} == {GOOD}
    assert sum(member.weight for member in outcome.model) == pytest.approx(1)
    assert outcome.trials["trial-2"][1] is None
    for job in jobs:
        assert not np.isin(job.rows, np.r_[job.watch, split.test]).any()


def test_a_search_stopped_early_ships_one_fold_and_says_so():
    outcome, jobs, _ = search(Plan((GOOD, POOR), (1, 1)), stop_after=3)
    assert outcome.split.folds == ()
    assert np.array_equal(outcome.split.dev, jobs[0].watch)
    assert np.array_equal(outcome.split.train, jobs[0].rows)


@pytest.mark.parametrize(("first", "refinement"), [(POOR, GOOD), (GOOD, POOR)])
def test_a_refinement_is_kept_only_if_dev_confirms_it(first, refinement):
    outcome, _, _ = search(replace(Plan((first,), (1,)), refinements=(refinement,)))
    assert {member.recipe for member in outcome.model} == {GOOD}


def test_the_screening_ends_after_a_wave_that_does_not_help():
    plan = Plan((POOR, GOOD, POOR, GOOD), (1,) * 4, ensemble=4, waves=(1, 2, 3))
    assert list(search(plan)[0].trials) == ["trial-1", "trial-2", "trial-3"]


def test_a_family_that_is_far_behind_gets_no_further_trials():
    forest = Recipe(model="trees", trees=30, tree_rate=0.3)
    plan = Plan((POOR, forest, GOOD, forest.changed(leaves=4)), (1,) * 4, waves=(2, 3))
    assert list(search(plan)[0].trials) == ["trial-1", "trial-2", "trial-4"]
