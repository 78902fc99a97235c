import numpy as np
import pytest

from rung.settings import Settings
from rung.task import Sources
from rung.training.jobs import TrainContext
from rung.workflows.train.preparation import prepare
from tests.made import sales


def plan(rows=400, seconds=None, **settings):
    prepared = prepare(Sources(sales(rows)), Settings(target="sold", **settings))
    return prepared.task.model.plan(prepared.examples, prepared.split, seconds, TrainContext())


def test_the_search_leaves_alone_what_the_user_set():
    fixed = {"learning_rate": 0.123, "hidden": (7, 5), "epochs": 3, "activation": "tanh"}
    recipes = plan(trials=12, **fixed).candidates
    assert len(recipes) == 12
    assert all(getattr(one, key) == value for one in recipes for key, value in fixed.items())
    assert len({one.weight_decay for one in recipes}) > 6


def test_rates_are_drawn_evenly_on_a_log_scale():
    logs = np.log([one.learning_rate for one in plan(trials=200, model="mlp").candidates])
    assert 0.4 < np.mean(logs < (logs.min() + logs.max()) / 2) < 0.6


@pytest.mark.parametrize("rows", [400, 20_000])
@pytest.mark.parametrize("work", [0.05, 0.5])
def test_a_plan_keeps_within_its_work(rows, work):
    found = plan(rows, work=work)
    # A forest's cost is that of all its rounds, of which it is expected to need half.
    shares = [0.5 if one.model == "trees" else 1 for one in found.candidates]
    spent = found.screening * np.dot(shares, found.costs)
    assert spent + max(found.allowance, (5 - found.screening) * max(found.costs)) < 1.2e12 * work
    assert spent > 0.2e12 * work or len(found.candidates) == 100


def test_a_budget_becomes_counts_that_replay_it():
    timed = plan(seconds=2.0)
    assert plan(**timed.counts).candidates == timed.candidates


def test_a_value_for_each_layer_settles_the_depth():
    assert {len(one.hidden) for one in plan(trials=9, dropout=[0.1, 0.2, 0.3]).candidates} == {3}
