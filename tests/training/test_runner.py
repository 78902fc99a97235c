import logging
import sys
from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn

from rung.core.errors import RungError
from rung.training import timing
from rung.training.jobs import TrainContext
from rung.training.loop import train_steps
from tests.training.toy import Toy, assert_same_weights, awkward, recipe


def test_a_job_ships_the_averaged_weights_that_its_curves_describe():
    settings = recipe(ema=0.7, schedule="inverse_time")
    toy, twin = Toy(settings, awkward), Toy(settings, awkward)
    state = torch.get_rng_state()
    trained = toy.run()
    assert torch.equal(torch.get_rng_state(), state)
    assert trained.status == "finished" and not trained.network.training
    learner = twin.learner()
    losses = np.reshape([update.loss.item() for update in train_steps(learner)], (4, 4))
    with learner.average.applied():
        assert_same_weights(trained.network, twin.network)
    assert [point.epoch for point in trained.history] == [1, 2, 3, 4]
    assert [point.train_loss for point in trained.history] == pytest.approx(losses.mean(1))
    assert trained.history[-1].dev_loss == pytest.approx(toy.dev_loss())
    assert trained.history[-1].learning_rate == pytest.approx(0.01 / (1 + 15 / 4))


@pytest.mark.parametrize(("watch", "points"), [(0, 10), (4, 10), (40, 3), (640, 1)])
def test_a_short_job_has_more_points_where_they_are_cheap(watch, points):
    history = Toy(recipe(epochs=1), rows=960, watch=watch).run().history
    assert [point.epoch for point in history] == pytest.approx(np.arange(1, points + 1) / points)
    assert (history[-1].dev_loss is None) == (watch == 0)


def test_patience_stops_early_and_keeps_the_best_weights():
    toy = Toy(recipe(epochs=1e9, patience=3, schedule="constant"), scrambled=True)
    trained = toy.run()
    best = min(trained.history, key=lambda point: point.dev_loss)
    assert trained.status == "finished"
    assert trained.history[-1].epoch == best.epoch + 3
    assert toy.dev_loss() == pytest.approx(best.dev_loss)


@pytest.mark.parametrize(("optimizer", "rate"), [("sgd", 1e20), ("adam", 1e4)])
def test_divergence_ends_the_job_with_sound_weights(optimizer, rate, tmp_path):
    toy = Toy(recipe(optimizer=optimizer, learning_rate=rate, epochs=1e9, warmup=0))
    trained = toy.run(TrainContext(checkpoints=tmp_path))
    assert trained.status == "diverged" and len(trained.history) < 5
    assert all(parameter.isfinite().all() for parameter in trained.network.parameters())
    assert not list(tmp_path.iterdir())


def test_a_stop_keeps_the_best_weights_so_far():
    toy = Toy(recipe(epochs=1e9, schedule="constant"), scrambled=True)
    trained = toy.stop_after(42)
    assert trained.status == "interrupted" and trained.history[-1].epoch == 10
    assert toy.dev_loss() == pytest.approx(min(point.dev_loss for point in trained.history))


@pytest.mark.parametrize("rate", [None, 0.01])
def test_a_stop_before_the_start_trains_nothing(rate):
    toy, train_context = Toy(recipe(learning_rate=rate)), TrainContext()
    before = deepcopy(toy.network)
    train_context.stop.set()
    assert toy.run(train_context).status == "interrupted"
    assert_same_weights(toy.network, before)


def test_lazy_layers_take_their_weights_from_the_seed():
    def run():
        return Toy(recipe(), lambda: nn.Sequential(nn.Flatten(), nn.LazyLinear(3))).run()

    assert_same_weights(run().network, run().network)


def test_the_bar_opens_and_closes(caplog):
    with caplog.at_level(logging.DEBUG, "rung"):
        Toy(recipe()).run()
    bars = [record.bar for record in caplog.records if hasattr(record, "bar")]
    assert (bars[0], bars[-1]) == (("job:toy", 0, 16), ("job:toy", 16, 16))


def test_tensorboard_reads_the_curves(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    history = Toy(recipe()).run(TrainContext(tensorboard=tmp_path)).history
    scalars = events.EventAccumulator(str(tmp_path / "toy")).Reload().Scalars("loss/dev")
    assert [event.step for event in scalars] == [4, 8, 12, 16]
    assert [event.value for event in scalars] == pytest.approx([p.dev_loss for p in history])


def test_without_tensorboard_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch.utils.tensorboard", None)
    with pytest.raises(RungError, match=r"pip install 'rung\[tensorboard\]'"):
        Toy(recipe()).run(TrainContext(tensorboard=tmp_path))


def test_timing_counts_batches_after_the_warm_up_on_a_copy(monkeypatch):
    toy, clock = Toy(recipe(accumulate=2, learning_rate=None)), []
    before = deepcopy(toy.network)
    toy.network.register_forward_hook(lambda *_: clock.append(0.02 if clock else 9))
    monkeypatch.setattr(timing, "perf_counter", lambda: sum(clock))
    seconds = timing.seconds_per_step(toy.objective, toy.batches, toy.recipe, "cpu")
    assert seconds == pytest.approx(0.02)
    assert_same_weights(toy.network, before)
