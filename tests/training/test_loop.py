from copy import deepcopy
from itertools import islice

import numpy as np
import pytest
import torch
from torch import nn

from rung.core.errors import RungError
from rung.training import devices, loop
from rung.training.batches import ShuffledBatches
from rung.training.loop import Learner, mean_loss, train_steps
from rung.training.weights import named_weights, snapshot, weight_layers
from tests.training.toy import Toy, assert_same_weights, awkward, dense, recipe


def trained(settings, build=dense, seed=0):
    toy = Toy(settings, build, seed=seed)
    list(train_steps(toy.learner()))
    return toy.network


def textbook(settings):
    """Each rule written out, with the penalties in the loss, and the rate at 1/(1 + n)."""
    toy = Toy(settings)
    parameters = list(toy.network.parameters())
    means, squares = ([torch.zeros_like(p) for p in parameters] for _ in range(2))
    β1, β2, ε = settings.momentum, settings.beta2, settings.epsilon
    for t in range(1, 9):
        batch = toy.batches(t - 1)
        loss = nn.functional.cross_entropy(toy.network(*batch.inputs), batch.targets[:, 0].long())
        strengths = np.broadcast_to(settings.l1, 2), np.broadcast_to(settings.l2, 2)
        for weight, l1, l2 in zip(parameters[::2], *strengths, strict=True):
            loss = loss + l1 * weight.abs().sum() + l2 / 2 * weight.square().sum()
        gradients = torch.autograd.grad(loss, parameters)
        norm = torch.cat([g.flatten() for g in gradients]).norm()
        rate = settings.learning_rate / (1 + (t - 1) / 4)
        for p, g, m, v in zip(parameters, gradients, means, squares, strict=True):
            g = g * min(1, (settings.clip_norm or np.inf) / norm)
            m.copy_(β1 * m + g)
            v.copy_(β2 * v + (1 - β2) * g**2)
            adam = (1 - β1) * m / (1 - β1**t) / ((v / (1 - β2**t)).sqrt() + ε)
            moves = {"sgd": g, "momentum": m, "rmsprop": g / (v.sqrt() + ε)}
            decay = settings.weight_decay * p.data * (p.ndim > 1)
            p.data -= rate * (moves.get(settings.optimizer, adam) + decay)
    return toy.network


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "rmsprop", "adam", "adamw"])
@pytest.mark.parametrize(
    "changes",
    [
        {"momentum": 0.5, "beta2": 0.9},
        {"weight_decay": 0.5},
        {"l1": 0.01, "l2": 0.1},
        {"l1": (0, 0.02), "l2": (0.3, 0)},
        {"l2": 0.1, "clip_norm": 0.05},
    ],
)
def test_updates_match_the_textbook(optimizer, changes):
    base = recipe(optimizer=optimizer, epochs=2, schedule="inverse_time", epsilon=1e-3)
    settings = base.changed(**changes)
    assert_same_weights(trained(settings), textbook(settings), 1e-5)


def test_accumulated_batches_equal_one_large_batch():
    small, large = Toy(recipe(batch_size=16, accumulate=4)), Toy(recipe(batch_size=64))
    losses = [[update.loss for update in train_steps(toy.learner())] for toy in (small, large)]
    torch.testing.assert_close(*losses)
    assert_same_weights(small.network, large.network, 1e-5)


@pytest.mark.parametrize(
    ("changes", "count"),
    [({"epochs": 2.5}, 10), ({"epochs": 0.01}, 1), ({"batch_size": 0}, 4), ({"accumulate": 3}, 6)],
)
def test_the_count_of_updates(changes, count):
    updates = train_steps(Toy(recipe(**changes)).learner())
    assert [update.step for update in updates] == list(range(1, count + 1))


def test_the_average_is_the_bias_corrected_mean_of_weights_and_statistics():
    toy = Toy(recipe(ema=0.8), awkward)
    learner = toy.learner()
    states = [snapshot(toy.network) for _ in train_steps(learner)]
    shares = [0.2 * 0.8 ** (15 - i) / (1 - 0.8**16) for i in range(16)]
    with learner.average.applied():
        for name, value in toy.network.state_dict().items():
            if value.is_floating_point():
                mean = sum(share * state[name] for share, state in zip(shares, states, strict=True))
                torch.testing.assert_close(value, mean)
        expected = toy.dev_loss()
    assert mean_loss(learner, toy.watched()) == pytest.approx(expected)
    torch.testing.assert_close(snapshot(toy.network), states[-1], rtol=0, atol=0)


def test_randomness_comes_from_the_seed_and_leaves_the_callers_alone():
    settings = recipe(mixup=0.4, input_noise=0.1, weight_noise=0.01)
    toy = Toy(settings, awkward)
    learner = toy.learner()
    for _ in range(4):
        for _ in islice(train_steps(learner), 4):
            torch.rand(3)
        state = torch.get_rng_state()
        mean_loss(learner, toy.watched())
    unbroken = trained(settings, awkward)
    assert torch.equal(torch.get_rng_state(), state)
    assert_same_weights(toy.network, unbroken)
    assert not torch.equal(trained(settings, awkward, seed=1)[0].weight, unbroken[0].weight)


def test_frozen_parameters_are_left_alone():
    toy = Toy(recipe(weight_decay=1, l1=0.1, l2=(0.1,), ema=0.5, optimizer="momentum"))
    before = deepcopy(toy.network[1].requires_grad_(False))
    assert toy.run().status == "finished"
    assert_same_weights(toy.network[1], before)
    with pytest.raises(RungError, match="nothing to learn"):
        Toy(recipe(), lambda: dense().requires_grad_(False)).learner()


def test_weights_exclude_scales_and_may_be_grouped_by_their_module():
    class Block(nn.Sequential):
        def weight_layers(self):
            return [list(self.parameters())]

    block, last = Block(nn.Linear(2, 2), nn.Linear(2, 2)), nn.Linear(2, 2)
    network = nn.Sequential(block, nn.LayerNorm((2, 2)), last, last)
    assert list(named_weights(network)) == ["0.0.weight", "0.1.weight", "2.weight"]
    assert list(map(len, weight_layers(network))) == [2, 1]
    with pytest.raises(RungError, match="lists 3 values, but the network has 2 weight layers"):
        Toy(recipe(l2=(1, 1, 1))).learner()


@pytest.mark.parametrize(
    ("precision", "dtype"), [("float32", torch.float32), ("mixed", torch.bfloat16)]
)
def test_precision_sets_the_type_of_products_but_not_of_weights(precision, dtype):
    toy, seen = Toy(recipe(precision=precision, epochs=25)), set()
    toy.network.register_forward_hook(lambda _, inputs, outputs: seen.add(outputs.dtype))
    first, *_, last = train_steps(toy.learner())
    assert seen == {dtype}
    assert toy.network[1].weight.dtype == last.loss.dtype == torch.float32
    assert last.loss < first.loss / 2


def test_float16_scales_the_loss_and_unscales_before_clipping(monkeypatch):
    settings = recipe(optimizer="sgd", learning_rate=0.3, clip_norm=0.3, l2=0.1)
    expected = trained(settings)
    for module in (devices, loop):
        monkeypatch.setattr(module, "compute_type", lambda *_: torch.float16)
    assert Toy(settings).learner().scaler.get_scale() > 1
    assert_same_weights(trained(settings), expected, 2e-3)


@pytest.mark.parametrize("optimizer", ["momentum", "adam"])
def test_any_objective_serves_even_with_sparse_and_idle_parameters(optimizer):
    class Pull(nn.Module):
        def __init__(self):
            super().__init__()
            self.points = nn.Embedding.from_pretrained(torch.zeros(2, 1), False, sparse=True)
            self.idle = nn.Parameter(torch.ones(2, 2))

        def forward(self, rows):
            points = self.points(rows)
            return {"left": (points - 1).square().mean(), "right": (points - 3).square().mean()}

    objective = Pull()
    batches = ShuffledBatches(np.arange(2), 0, 0, lambda rows, _: torch.from_numpy(rows))
    settings = recipe(optimizer=optimizer, epochs=150, learning_rate=0.1, l2=1e-6)
    *_, last = train_steps(Learner(objective, batches, settings, 0))
    assert last.losses == pytest.approx({"left": 1, "right": 1}, abs=0.01)
    assert objective.idle.eq(1).all()
