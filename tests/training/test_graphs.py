"""CUDA graphs of the loop. These run only with `RUNG_TEST_DEVICE=cuda`."""

import logging

import pytest
import torch
from torch import nn

from rung.training import devices, loop
from rung.training.jobs import TrainContext
from rung.training.loop import Learner, train_steps
from tests.made import DEVICE
from tests.training.toy import Toy, assert_same_weights, awkward, recipe

pytestmark = pytest.mark.skipif(not DEVICE.startswith("cuda"), reason="needs RUNG_TEST_DEVICE=cuda")


def trained(settings, build=awkward, captured=True):
    toy = Toy(settings, build, rows=140)
    learner = Learner(toy.objective, toy.batches, settings, 0, DEVICE)
    if not captured:
        learner.graphs.disable()
    list(train_steps(learner))
    return learner


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "rmsprop", "adamw", "muon"])
@pytest.mark.parametrize(
    "changes",
    [
        {"weight_decay": 0.5, "l1": 0.01, "l2": 0.1, "clip_norm": 0.5, "ema": 0.8},
        {"mixup": 0.4, "input_noise": 0.1, "weight_noise": 0.01, "adversarial": 0.1},
        {"accumulate": 2, "precision": "auto"},
    ],
)
def test_replays_equal_eager_steps(optimizer, changes):
    settings = recipe(optimizer=optimizer, **changes)
    replayed, eager = trained(settings), trained(settings, captured=False)
    assert replayed.graphs.captured
    assert_same_weights(replayed.objective, eager.objective)
    torch.testing.assert_close(replayed.average.means, eager.average.means, rtol=0, atol=0)


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "rmsprop", "adamw", "muon"])
def test_updates_are_those_of_the_cpu(optimizer):
    settings = recipe(optimizer=optimizer, weight_decay=0.5, clip_norm=0.5, ema=0.8, epsilon=1e-3)
    toy = Toy(settings, rows=140)
    list(train_steps(on_cpu := toy.learner()))
    on_gpu = trained(settings, toy.build)
    assert_same_weights(on_gpu.objective.cpu(), toy.objective, 1e-4)
    means = on_gpu.average.means, on_cpu.average.means
    torch.testing.assert_close(*means, rtol=0, atol=1e-4, check_device=False)


@pytest.mark.parametrize("optimizer", ["adamw", "muon", "rmsprop"])
def test_float16_with_loss_scaling_replays_or_runs_eagerly(optimizer, monkeypatch):
    for module in (devices, loop):
        monkeypatch.setattr(module, "compute_type", lambda *_: torch.float16)
    settings = recipe(optimizer=optimizer, clip_norm=0.5)
    replayed, eager = trained(settings), trained(settings, captured=False)
    assert bool(replayed.graphs.captured) == (optimizer != "rmsprop")
    assert_same_weights(replayed.objective, eager.objective)


class Hook(nn.Module):
    def __init__(self, action):
        super().__init__()
        self.action = action

    def forward(self, x):
        self.action(x)
        return x


@pytest.mark.parametrize(
    "action",
    [
        lambda x: x.sum().item(),
        lambda x: x.new_tensor([1.0, 2.0]),
        lambda x: torch.rand(()),
        lambda x: torch.cuda.synchronize(),
    ],
    ids=["reads", "copies", "draws", "invalidates"],
)
def test_a_step_that_cannot_be_captured_runs_eagerly_with_the_same_results(action, caplog):
    def build():
        return nn.Sequential(awkward(), Hook(action))

    with caplog.at_level(logging.INFO, "rung"):
        fallen_back = trained(recipe(), build)
    assert not fallen_back.graphs.enabled
    assert caplog.text.count("runs eagerly") == 1
    assert_same_weights(fallen_back.objective, trained(recipe(), build, captured=False).objective)
    assert trained(recipe()).graphs.captured


def test_an_operation_without_a_repeatable_kernel_still_trains():
    def build():
        pooled = nn.Conv2d(2, 3, 1), nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Linear(27, 3)
        return nn.Sequential(*pooled)

    learner = trained(recipe(), build)
    assert learner.graphs.captured and not learner.deterministic
    assert not torch.are_deterministic_algorithms_enabled()


def test_a_batch_too_large_for_the_gpu_goes_through_in_parts():
    whole = torch.cuda.mem_get_info(DEVICE)[1]

    def build():
        greedy = Hook(lambda x: x.new_empty(2 * whole if len(x) > 8 else 0, dtype=torch.uint8))
        return nn.Sequential(greedy, nn.Flatten(), nn.Linear(32, 3))

    learner = trained(recipe(), build)
    assert learner.micro_batches == 4
    assert Toy(recipe(), build, watch=0).run(TrainContext(DEVICE)).status == "finished"
