from itertools import islice

import numpy as np
import pytest
import torch

from rung import engine
from rung.core.records import Head
from rung.data.cache import Cache
from rung.engine import windows
from rung.nets.dense import Layout
from rung.settings import Recipe
from rung.training.jobs import Job, TrainContext


@pytest.mark.parametrize(
    ("count", "most", "run", "batch"), [(1000, 300, 7, 32), (64, 64, 100, 64), (513, 256, 1, 256)]
)
def test_an_epoch_has_each_row_once_in_as_many_steps_as_usual(count, most, run, batch):
    stream = windows.windows(count, most, run, batch, np.random.default_rng(0))
    for _ in range(2):
        epoch = []
        while sum(map(len, epoch)) < count:
            epoch.append(next(stream))
        assert sorted(np.concatenate(epoch)) == list(range(count))
        assert sum(-(-len(one) // batch) for one in epoch) == -(-count // batch)
        assert max(map(len, epoch)) < most + batch


def test_windows_mix_a_sorted_table():
    stream = windows.windows(100_000, 5000, 10, 50, np.random.default_rng(0))
    assert all(0.4 < np.mean(one < 50_000) < 0.6 for one in islice(stream, 20))


def test_windows_learn_as_well_as_a_whole_shuffle_and_alike_from_a_cache(monkeypatch):
    rng = np.random.default_rng(0)
    x, codes = rng.normal(size=(6000, 4)).astype(np.float32), rng.integers(3, size=(6000, 1))
    y = x[:, 0] * x[:, 1] + codes[:, 0] > 1
    order = np.r_[np.argsort(y[:5000]), 5000:6000]
    x, codes, y = x[order], codes[order].astype(np.int32), y[order, None]
    recipe = Recipe(hidden=(32,), epochs=12.5, batch_size=48, learning_rate=0.02)
    job = Job("one", recipe, 0, np.arange(5000), np.arange(5000, 6000))

    def trained(*features):
        heads = (Head("y", "binary", (0, 1)),)
        data = engine.DenseData(*features, y, np.ones(y.shape), Layout(4, (3,)), heads)
        (one,) = engine.train_jobs(data, [job], TrainContext())
        return one

    whole = trained(x, codes)
    for name, size in (("LARGE", 0), ("WINDOW", 28 * 700), ("RUN", 28 * 3)):
        monkeypatch.setattr(windows, name, size)
    plain, cached = trained(x, codes), trained(*map(Cache("t").held, (x, codes)))
    assert plain.history == cached.history != whole.history
    assert [one.epoch for one in plain.history] == [one.epoch for one in whole.history]
    assert plain.history[-1].dev_loss < 1.3 * whole.history[-1].dev_loss < 0.3
    logits = cached.network(torch.from_numpy(x[5000:]), torch.from_numpy(codes[5000:]))
    loss = torch.binary_cross_entropy_with_logits(logits, torch.from_numpy(y[5000:]).float())
    assert cached.history[-1].dev_loss == pytest.approx(loss.mean().item(), rel=1e-3)
