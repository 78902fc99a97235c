import logging
import threading
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

from rung import engine
from rung.core.errors import RungError
from rung.nets.dense import Layout
from rung.settings import Recipe
from rung.training.jobs import TrainContext


def train(data, *jobs):
    return {done.job.name: done for done in engine.train_jobs(data, jobs, TrainContext())}


def test_a_job_gives_the_same_bits_beside_one_that_diverges(table, job):
    data = table(500)
    good = job(data, "good", watched=100, dropout=0.1, bins=8, batch_size=32, epochs=9.5)
    state = torch.get_rng_state()
    alone = train(data, good)["good"]
    wild = job(data, "wild", optimizer="sgd", learning_rate=1e6)
    crowd = train(data, wild, good, job(data, "other", seed=1))
    assert (crowd["wild"].status, crowd["good"].status) == ("diverged", "finished")
    torch.testing.assert_close(
        alone.network.state_dict(), crowd["good"].network.state_dict(), rtol=0, atol=0
    )
    assert len(alone.history) == 12
    assert alone.history[-1].epoch == pytest.approx(9.5, abs=0.1)
    assert alone.history[-1].dev_loss < alone.history[0].dev_loss / 2
    assert torch.equal(state, torch.get_rng_state())


def test_a_network_that_goes_on_follows_its_new_jobs_recipe(table, job):
    data = table(200)
    first = train(data, job(data, batch_size=200, epochs=1))["job"].network
    later = replace(job(data, batch_size=8, epochs=2, weight_decay=0.5), initial=first)
    (compiled,) = engine.train_jobs(data, [later], TrainContext())
    twin = deepcopy(first)
    twin.recipe = later.recipe
    (expected,) = engine.train_jobs(data, [replace(later, initial=twin)], TrainContext())
    torch.testing.assert_close(compiled.network.state_dict(), expected.network.state_dict())
    assert first.recipe.batch_size == 200


def test_patience_stops_early_and_keeps_the_best_weights(table, job):
    data = table(80)
    settings = {"watched": 50, "schedule": "constant"}
    patient = train(data, job(data, epochs=900, patience=3, **settings))["job"]
    best = min(patient.history, key=lambda point: point.dev_loss)
    assert patient.history[-1].epoch == best.epoch + 3
    short = train(data, job(data, epochs=best.epoch, **settings))["job"]
    torch.testing.assert_close(patient.network.state_dict(), short.network.state_dict())


def test_stop_interrupts_the_jobs_in_flight(table, job, caplog):
    data, train_context = table(), TrainContext()
    handler = logging.Handler()
    handler.emit = lambda record: hasattr(record, "bar") and train_context.stop.set()
    caplog.set_level(logging.DEBUG, "rung")
    logging.getLogger("rung").addHandler(handler)
    try:
        (done,) = engine.train_jobs(data, [job(data, epochs=1e9)], train_context)
    finally:
        logging.getLogger("rung").removeHandler(handler)
    assert done.status == "interrupted"
    assert not list(engine.train_jobs(data, [job(data)], train_context))


def test_closing_the_generator_ends_the_workers(table, job):
    data = table()
    results = engine.train_jobs(data, [job(data, str(n)) for n in range(50)], TrainContext())
    next(results)
    results.close()
    assert not [thread for thread in threading.enumerate() if "rung-engine" in thread.name]


@pytest.mark.parametrize("levels", [100, 100_000])
def test_unseen_levels_stay_equal_to_unknown(table, job, levels):
    data = table(60, Layout(2, (levels,)))
    network = train(data, job(data, l1=0.01, weight_decay=0.1, input_scale=True))["job"].network
    unseen = np.setdiff1d(np.arange(100), data.codes)[0]
    outputs = engine.predict(network, np.ones((3, 2)), [[unseen], [-1], [data.codes.max()]])
    assert np.array_equal(outputs[0], outputs[1])
    assert not np.array_equal(outputs[2], outputs[1])


@pytest.mark.parametrize("rows", [1, 40_001])
@pytest.mark.parametrize("norm", ["none", "batch"])
def test_predict_matches_the_twin(table, job, rows, norm):
    data = table(rows)
    task = job(data, norm=norm, bins=5, soft_clip=True, dropout=0.3, activation="elu")
    network = engine.fresh_network(data, task).eval()
    expected = network(torch.tensor(3 * data.numbers), torch.tensor(data.codes)).detach()
    outputs = engine.predict(network, 3 * data.numbers, data.codes)
    np.testing.assert_allclose(outputs, expected, atol=5e-5)
    with pytest.raises(RungError, match="shape"):
        engine.predict(network, data.numbers[:, 1:], data.codes)


def test_what_only_the_loop_has_is_not_supported():
    recipe = Recipe(learning_rate=0.1)
    assert engine.supports(recipe)
    for change in ({"norm": "layer"}, {"ema": 0.9}, {"accumulate": 2}, {"learning_rate": None}):
        assert not engine.supports(recipe.changed(**change))


def test_cost_grows_with_the_work():
    layout, recipe = Layout(10, (5,), (0, 1)), Recipe()
    for change in ({"epochs": 20}, {"hidden": (256, 256)}, {"bins": 8}, {"batch_size": 8}):
        dearer = engine.cost(layout, 1, recipe.changed(**change), 5000)
        assert dearer > engine.cost(layout, 1, recipe, 5000)
