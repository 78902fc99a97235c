from dataclasses import replace
from threading import Event

import numpy as np
import pytest
import torch

from rung import engine
from rung.core.records import Head
from rung.engine.resident import Resident
from rung.engine.trees import boosting
from rung.engine.trees.statistics import LevelEncoder
from rung.nets.dense import Layout
from rung.nets.forest import Forest


def inputs_of(data, zero=0.0):
    numbers, categories = (tuple(range(n)) for n in (data.layout.numbers, len(data.layout.levels)))
    zeros = (zero,) * len(data.heads)
    return engine.TreeInputs(numbers, categories, (0,) * len(numbers), data.layout.levels, zeros)


def train(data, job, zero=0.0, stops=()):
    return boosting.ForestTrainer(data, inputs_of(data, zero), job, stops).run()


def test_the_tensors_predict_what_lightgbm_does(table, job, monkeypatch):
    data, boosters, start = table(600), [], boosting._HeadBooster.start

    def recorded(booster, parts):
        boosters.append((booster, parts[1][0]))
        start(booster, parts)

    monkeypatch.setattr(boosting._HeadBooster, "start", recorded)
    result = train(data, job(data, watched=200, model="trees", trees=40, category_pairs=1))
    options = {"raw_score": True, "num_iteration": result.job.recipe.trees, "num_threads": 1}
    expected = np.column_stack([head.booster.predict(dev, **options) for head, dev in boosters])
    rows = data.numbers[:200], data.codes[:200]
    outputs = engine.predict(result.network, *rows)
    np.testing.assert_allclose(outputs, expected, atol=1e-5)
    np.testing.assert_allclose(result.network(*map(torch.tensor, rows)), expected, atol=1e-5)
    alone = [engine.predict(result.network, rows[0][[i]], rows[1][[i]])[0] for i in range(30)]
    assert np.array_equal(alone, outputs[:30])
    assert np.array_equal(Resident([result.network])(*rows)[0], outputs)


def test_a_job_stops_at_its_best_round_and_can_be_repeated_without_dev(table, job):
    data = table(300, heads=(Head("r", "regression"),))
    data.targets += np.random.default_rng(1).normal(size=data.targets.shape).astype(np.float32)
    result = train(data, job(data, watched=100, model="trees"))
    best = min(result.history, key=lambda point: point.dev_loss)
    assert result.job.recipe.trees == best.epoch < result.history[-1].epoch < 200
    again = train(data, replace(result.job, watch=result.job.watch[:0]))
    for name, tensor in result.network.state_dict().items():
        assert torch.equal(tensor, again.network.state_dict()[name])


def test_a_stopped_job_gives_the_trees_that_it_has(table, job):
    data, stop = table(200), Event()
    stop.set()
    result = train(data, job(data, model="trees"), stops=[stop])
    assert result.status == "interrupted"
    assert np.isfinite(engine.predict(result.network, data.numbers, data.codes)).all()


def test_with_nothing_to_split_on_a_forest_gives_the_mean(table, job):
    data = table(50, Layout(3), (Head("r", "regression"),))
    data.numbers[:] = 1
    forest = train(data, job(data, model="trees")).network
    mean = np.average(data.targets, weights=data.weights)
    np.testing.assert_allclose(engine.predict(forest, data.numbers), mean, atol=1e-6)


@pytest.mark.parametrize("loss", ["poisson", "tweedie", "gamma", "log"])
def test_a_log_link_estimates_each_groups_mean(table, job, loss):
    data, rng = table(4000, Layout(3), (Head("r", "regression"),)), np.random.default_rng(0)
    data.numbers[:, :2], data.weights[:] = 0, 1
    high = data.numbers[:, 2] > 0
    amounts = rng.lognormal(2.0 * high, 0.7)
    data.targets[:, 0] = (amounts - amounts.mean()) / amounts.std()
    task = job(data, model="trees", trees=150, tree_loss=loss, column_share=1)
    forest = train(data, task, -amounts.mean() / amounts.std()).network
    predicted = engine.predict(forest, data.numbers)[:, 0] * amounts.std() + amounts.mean()
    for group in (high, ~high):
        np.testing.assert_allclose(predicted[group], amounts[group].mean(), rtol=0.04)


def test_further_trees_start_from_the_initial_forest(table, job):
    data = table(400, heads=(Head("r", "regression"),))
    first = train(data, job(data, model="trees", trees=50))
    before = engine.predict(first.network, data.numbers, data.codes)
    data.targets += 3
    further = train(data, replace(first.job, initial=first.network))
    after = engine.predict(further.network, data.numbers, data.codes)
    assert np.mean(after - before) == pytest.approx(3, abs=0.15)
    assert len(further.network.trees.targets) == 2 * len(first.network.trees.targets)


def test_no_row_sees_its_own_label_and_the_telling_pair_is_chosen():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, (1500, 12, 12, 12), (3000, 4)).astype(np.int32)
    response = rng.normal(size=(12, 12))[codes[:, 1], codes[:, 3]] + rng.normal(size=3000)
    response -= response.mean()
    rows = np.arange(3000)
    encoder = LevelEncoder(codes, (1500, 12, 12, 12), response[:, None], np.ones(3000), rows)
    module, train, _ = encoder.fit(range(4), pairs=1, seed=0)
    looked_up = module(torch.from_numpy(codes)).numpy()
    assert abs(np.corrcoef(train[:, 1], response)[0, 1]) < 0.1
    assert np.corrcoef(looked_up[:, 1], response)[0, 1] > 0.5
    assert np.array_equal(looked_up[:, 0], np.bincount(codes[:, 0])[codes[:, 0]])
    assert sorted(module.groups[-1, :2].tolist()) == [1, 3]
    assert not module(torch.full((1, 4), -1)).any()


@pytest.mark.parametrize(
    "name",
    ["trees.features", "trees.branches", "trees.bounds", "trees.targets", "statistics.groups"],
)
def test_an_index_outside_its_table_is_refused_on_loading(table, job, name):
    data = table(100)
    state = train(data, job(data, model="trees", trees=3)).network.state_dict()
    Forest(data.layout, data.outputs).load_state_dict(state)
    state[name].view(-1)[1] = 30_000
    with pytest.raises(RuntimeError, match="do not agree"):
        Forest(data.layout, data.outputs).load_state_dict(state)
