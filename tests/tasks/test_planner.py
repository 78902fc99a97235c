"""A default plan grows with the machine, and what the run stores repeats it on any other."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

import rung
from rung.models import budgets
from rung.run import folder
from rung.settings import Recipe, Settings
from rung.task import Sources
from rung.training import hardware
from rung.training.jobs import TrainContext
from rung.workflows.train.preparation import prepare
from tests.made import QUICK, sales


@pytest.mark.parametrize(("cores", "compute"), [(1, 1), (7, 1), (8, 2), (16, 4), (200, 8)])
def test_the_compute_of_cores(cores, compute, monkeypatch):
    monkeypatch.setattr(hardware, "usable_cores", lambda: cores)
    assert hardware.with_compute(Settings(device="cpu")).compute == compute
    assert hardware.with_compute(Settings(device="cpu", compute=3)).compute == 3


@pytest.mark.parametrize(("multiprocessors", "compute"), [(6, 4), (40, 8), (108, 16), (132, 32)])
def test_the_compute_of_a_gpu(multiprocessors, compute, monkeypatch):
    card = SimpleNamespace(multi_processor_count=multiprocessors)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    assert hardware.compute_of("cuda:1") == compute


def test_a_run_stores_its_compute(monkeypatch):
    monkeypatch.setattr(hardware, "usable_cores", lambda: 16)
    run = rung.train(sales(120), target="sold", device="cpu", **QUICK)
    assert folder.read(run.path).manifest.settings["compute"] == 4


def plan_of(data, **settings):
    prepared = prepare(Sources(data), Settings(device="cpu", **settings))
    return prepared.task.model.plan(prepared.examples, prepared.split, None, TrainContext())


def test_many_cores_buy_a_table_more_trials_and_the_stored_work_repeats_them(monkeypatch):
    data = sales(3000)
    small = plan_of(data, target="sold", compute=1)
    monkeypatch.setattr(hardware, "usable_cores", lambda: 16)
    large = plan_of(data, target="sold", compute=4)
    monkeypatch.setattr(hardware, "usable_cores", lambda: 2)
    assert len(large.candidates) > 2 * len(small.candidates)
    assert plan_of(data, target="sold", compute=4, **large.counts).candidates == large.candidates
    assert plan_of(data, target="sold", compute=32).candidates == small.candidates


def test_a_gpu_buys_images_a_larger_network_larger_batches_and_more_passes():
    rng = np.random.default_rng(0)
    data = rng.integers(256, size=(20_000, 16, 16), dtype=np.uint8), rng.integers(3, size=20_000)
    small, large = (plan_of(data, compute=one, split="random") for one in (1, 32))
    before, after = small.candidates[0], large.candidates[0]
    assert sum(after.channels) > sum(before.channels)
    assert after.batch_size > before.batch_size
    assert len(large.candidates) > len(small.candidates)
    stored = {"compute": 32, "split": "random", **large.counts}
    assert plan_of(data, **stored).candidates == large.candidates
    longer = plan_of(data, **stored, epochs=3 * after.epochs).candidates
    assert longer == tuple(one.changed(epochs=3 * after.epochs) for one in large.candidates)


@pytest.mark.parametrize(
    ("given", "items", "expected"),
    [
        ({"compute": 32}, 10**6, {"batch_size": 256}),
        ({"compute": 32}, 30_000, {"batch_size": 128}),
        ({"compute": 32}, 20_000, {"batch_size": 64}),
        ({"compute": 32, "budget": 60}, 10**6, {"batch_size": 64}),
        ({"compute": 32, "batch_size": 64}, 10**6, {}),
        ({"compute": 4}, 10**6, {}),
    ],
)
def test_batches_grow_while_enough_steps_remain_and_nobody_chose_them(given, items, expected):
    recipe = Recipe(batch_size=64, learning_rate=0.001, epochs=10)
    assert budgets.hardware_counts(recipe, items, Settings(**given)) == expected


def test_a_plan_for_a_faster_machine_is_announced(caplog, monkeypatch):
    monkeypatch.setattr(hardware, "usable_cores", lambda: 2)
    hardware.with_compute(Settings(device="cpu", compute=1))
    assert not caplog.text
    hardware.with_compute(Settings(device="cpu", compute=32))
    assert "32 times as fast" in caplog.text and "--set compute=1" in caplog.text
