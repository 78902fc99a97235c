"""The kernels against autograd, torch.optim and two-sided differences, on the twin in float64."""

import copy
from typing import get_args

import numpy as np
import pytest
import torch
from torch.nn import functional

from rung.core.records import Head
from rung.engine import fresh_network, train_jobs
from rung.engine.descent import Descent
from rung.engine.kernels.encoding import LAZY_LEVELS
from rung.engine.kernels.memory import CHUNK, OPTIMISERS
from rung.nets.dense import Layout, per_layer
from rung.settings.recipe import Activation, Init, Schedule
from rung.training.jobs import TrainContext
from rung.training.schedules import rate_factor

ENCODED = {"bins": 6, "soft_clip": True, "input_scale": True}
CASES = [
    *({"activation": name} for name in get_args(Activation)),
    *({"activation": a, "activation_parameter": 0.3} for a in ("leaky_relu", "elu", "swish")),
    *({"init": name, "activation": "tanh"} for name in get_args(Init)),
    *({"hidden": hidden} | ENCODED for hidden in [(), (1,), (128,), (117, 70, 33)]),
    {"loss": "mae"},
    {"loss": "smooth_l1", "smooth_l1_beta": 0.7},
    {"label_smoothing": 0.2},
    {"l1": 0.01},
    {"l1": (0.01, 0, 0.02), "l2": (0.1, 0.3, 0)} | ENCODED,
    {"bins": 1},
    {"bins": 40},
    {"bins": 4, "binning": "tree"},
    {"soft_clip": True},
    {"input_scale": True},
]


def weighted_losses(twin, data, rows, smoothing):
    recipe = twin.recipe
    outputs = twin(torch.tensor(data.numbers[rows]).double(), torch.tensor(data.codes[rows]))
    parts = outputs.split([head.width for head in data.heads], dim=1)
    losses = []
    for head, z, y in zip(data.heads, parts, torch.tensor(data.targets[rows]).T, strict=True):
        if head.kind == "multiclass":
            loss = functional.cross_entropy(
                z, y.long(), reduction="none", label_smoothing=smoothing
            )
        elif head.kind == "binary":
            label = y.double() * (1 - smoothing) + smoothing / 2
            loss = functional.binary_cross_entropy_with_logits(z[:, 0], label, reduction="none")
        elif recipe.loss == "auto":
            loss = (z[:, 0] - y) ** 2
        else:
            beta = recipe.smooth_l1_beta * (recipe.loss == "smooth_l1")
            loss = functional.smooth_l1_loss(z[:, 0], y.double(), reduction="none", beta=beta)
        losses.append(loss)
    return torch.stack(losses, 1) * torch.tensor(data.weights[rows])


def matrices(twin):
    return [parameter for parameter in twin.parameters() if parameter.ndim == 2]


def objective(twin, data, rows):
    recipe = twin.recipe
    loss = weighted_losses(twin, data, rows, recipe.label_smoothing).mean()
    layers = zip(matrices(twin), per_layer(recipe, "l1"), per_layer(recipe, "l2"), strict=True)
    return loss + sum(l1 * w.abs().sum() + l2 / 2 * (w**2).sum() for w, l1, l2 in layers)


def flat(tensors):
    return torch.cat([tensor.detach().double().flatten() for tensor in tensors]).numpy()


def start(data, job):
    """The twin in float64 and its descent, with biases and scales away from 0 and 1."""
    network = fresh_network(data, job)
    generator = torch.Generator().manual_seed(1)
    for parameter in network.parameters():
        if parameter.ndim == 1:
            parameter.data += 0.3 * torch.randn(parameter.shape, generator=generator)
    return copy.deepcopy(network).double(), Descent(network, data, job.rows, seed=5)


def engine_gradient(twin, descent):
    """Read from one step of plain descent, at a rate so large that rounding does not matter."""
    descent.advance(np.array([1024.0]), 1000)
    descent.publish()
    return (flat(twin.parameters()) - flat(descent.network.parameters())) / 1024


def assert_autograd_agrees(gradient, twin, data, rows):
    expected = flat(torch.autograd.grad(objective(twin, data, rows), list(twin.parameters())))
    np.testing.assert_allclose(gradient, expected, rtol=1e-4, atol=2e-5 * abs(expected).max())


@pytest.mark.parametrize("settings", CASES, ids=str)
def test_gradient_matches_autograd_and_differences(table, job, settings):
    data = table()
    task = job(data, optimizer="sgd", **settings)
    twin, descent = start(data, task)
    gradient = engine_gradient(twin, descent)
    assert_autograd_agrees(gradient, twin, data, task.rows)
    losses = weighted_losses(twin, data, task.rows, task.recipe.label_smoothing)
    assert descent.take_train_loss() == pytest.approx(losses.mean().item(), rel=1e-5)

    centre = flat(twin.parameters())
    for direction in np.random.default_rng(0).normal(size=(3, len(centre))):
        sides = []
        for moved in (centre + 1e-7 * direction, centre - 1e-7 * direction):
            torch.nn.utils.vector_to_parameters(torch.tensor(moved), twin.parameters())
            sides.append(objective(twin, data, task.rows).item())
        error = (sides[0] - sides[1]) / 2e-7 - gradient @ direction
        assert abs(error) < 1e-4 * np.linalg.norm(gradient)


@pytest.mark.parametrize(
    ("rows", "layout", "heads"),
    [
        (1, Layout(1), [Head("y", "regression")]),
        (2 * CHUNK + 3, Layout(70, (4,), (69, 1)), [Head("y", "multiclass", tuple(range(40)))]),
        (50, Layout(0, (5, 0, 2)), [Head("y", "binary")] * 20),
        (2 * CHUNK, Layout(2, (LAZY_LEVELS + 1, 3, 100_000)), [Head("y", "binary")]),
    ],
)
def test_gradient_on_other_shapes_of_table(table, job, rows, layout, heads):
    data = table(rows, layout, tuple(heads))
    task = job(data, optimizer="sgd", batch_size=0, **ENCODED)
    twin, descent = start(data, task)
    assert_autograd_agrees(engine_gradient(twin, descent), twin, data, task.rows)


class Mask(torch.nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = torch.tensor(factor)

    def forward(self, x):
        return x * self.factor


@pytest.mark.parametrize("activation", ["relu", "sigmoid"])
def test_dropout_is_inverted_and_its_gradient_uses_the_same_mask(table, job, activation):
    data = table(CHUNK)
    shares = (0.2, 0.5)
    task = job(data, optimizer="sgd", activation=activation, hidden=(70, 40), dropout=shares)
    twin, descent = start(data, task)
    gradient = engine_gradient(twin, descent)
    buffers = {array.ctypes.data: array for array in descent.held}
    for index, (layer, share) in enumerate(zip(descent.layers, shares, strict=False)):
        kept = buffers[layer["output"]].reshape(CHUNK, -1)[:, : layer["units"]] != 0
        twin.rest[4 * index + 2] = Mask(kept / (1 - share))
        if activation == "sigmoid":
            assert kept.mean() == pytest.approx(1 - share, abs=0.03)
            assert (kept[1:] & kept[:-1]).mean() == pytest.approx((1 - share) ** 2, abs=0.03)
            assert (kept[:, 1:] & kept[:, :-1]).mean() == pytest.approx((1 - share) ** 2, abs=0.03)
    assert_autograd_agrees(gradient, twin, data, descent.order)


def torch_step(optimiser, twin, data, rows, rate):
    recipe = twin.recipe
    optimiser.param_groups[0]["lr"] = rate
    optimiser.zero_grad()
    objective(twin, data, rows).backward()
    if recipe.clip_norm:
        torch.nn.utils.clip_grad_norm_(twin.parameters(), recipe.clip_norm)
    for weight in matrices(twin):
        weight.data *= 1 - rate * recipe.weight_decay
    optimiser.step()


def torch_optimiser(twin):
    recipe, parameters = twin.recipe, twin.parameters()
    if recipe.optimizer == "rmsprop":
        return torch.optim.RMSprop(parameters, alpha=recipe.beta2, eps=recipe.epsilon)
    if recipe.optimizer.startswith("adam"):
        betas = (recipe.momentum, recipe.beta2)
        return torch.optim.Adam(parameters, betas=betas, eps=recipe.epsilon)
    return torch.optim.SGD(parameters, momentum=recipe.momentum * (recipe.optimizer != "sgd"))


def assert_same_parameters(network, twin):
    np.testing.assert_allclose(flat(network.parameters()), flat(twin.parameters()), atol=3e-5)


@pytest.mark.parametrize("optimizer", OPTIMISERS)
@pytest.mark.parametrize("extras", [{}, {"weight_decay": 0.5, "l2": 0.01, "clip_norm": 0.8}])
def test_mini_batches_follow_torch_optim(table, job, optimizer, extras):
    data = table()
    settings = {"momentum": 0.8, "beta2": 0.95, "epsilon": 1e-4, "activation": "swish"}
    task = job(data, optimizer=optimizer, batch_size=16, **settings | extras | ENCODED)
    twin, descent = start(data, task)
    optimiser, orders = torch_optimiser(twin), set()
    for _ in range(3):
        descent.advance(np.full(3, 0.01), 1000)
        assert sorted(descent.order) == list(task.rows)
        orders.add(tuple(descent.order))
        for rows in np.split(descent.order, [16, 32]):
            torch_step(optimiser, twin, data, rows, 0.01)
    descent.publish()
    assert len(orders) == 3
    assert_same_parameters(descent.network, twin)


def test_lazy_rows_catch_up_with_weight_decay(table, job):
    data = table(600, Layout(2, (LAZY_LEVELS + 1,)))
    task = job(data, optimizer="sgd", weight_decay=0.5, batch_size=200, input_scale=True)
    twin, descent = start(data, task)
    for _ in range(2):
        descent.advance(np.full(3, 0.1), 1000)
        for rows in np.split(descent.order, 3):
            torch_step(torch_optimiser(twin), twin, data, rows, 0.1)
        descent.publish()
        assert_same_parameters(descent.network, twin)


@pytest.mark.parametrize("schedule", get_args(Schedule))
def test_a_whole_job_and_its_history_follow_torch(table, job, schedule):
    data = table(60)
    settings = {"epochs": 8, "warmup": 0.25, "label_smoothing": 0.1, "epsilon": 1e-4}
    task = job(data, watched=15, schedule=schedule, batch_size=0, **settings)
    twin = fresh_network(data, task).double()
    optimiser = torch_optimiser(twin)
    (trained,) = train_jobs(data, [task], TrainContext())
    assert [point.epoch for point in trained.history] == list(range(1, 9))
    for step, point in enumerate(trained.history):
        rate = 0.01 * rate_factor(task.recipe, step, 8, 1)
        assert point.learning_rate == pytest.approx(rate)
        assert point.train_loss == pytest.approx(objective(twin, data, task.rows).item(), rel=1e-4)
        torch_step(optimiser, twin, data, task.rows, rate)
        dev = weighted_losses(twin, data, task.watch, 0).sum() / data.weights[task.watch].sum()
        assert point.dev_loss == pytest.approx(dev.item(), rel=1e-4)
    assert_same_parameters(trained.network, twin)
