"""Planted faults and healthy cases for ``rung.diagnose(model, ...)``."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.diagnosis import zoo
from benchmarks.diagnosis.case import Case
from benchmarks.diagnosis.samples import REPORTED, TUNING, Sample, sample
from benchmarks.diagnosis.zoo import Applied, Build, mlp
from rung.core.records import Finding
from rung.diagnosis.training import diagnose_model

IMAGES = ("digits", "fashion")
NUMBERS = ("diabetes", "california")
Optimise = Callable[[nn.Module], torch.optim.Optimizer]


def adam(rate: float = 1e-3) -> Optimise:
    return lambda model: torch.optim.Adam(model.parameters(), rate)


def sgd(rate: float, momentum: float = 0.0) -> Optimise:
    return lambda model: torch.optim.SGD(model.parameters(), rate, momentum)


@dataclass(frozen=True)
class Setup:
    """A user's script. ``only`` is ``images``, ``classes`` or ``numbers``, if it needs those."""

    name: str
    fault: str | None = None
    build: Build = mlp
    optimise: Optimise = adam()  # noqa: RUF009
    steps: int = 0
    loss: Callable[[Tensor, Tensor], Tensor] | None = None
    inputs: Callable[[Tensor], Tensor] = torch.clone
    human_error: float | None = None
    rows: int | None = None
    only: str = ""

    def suits(self, data: str) -> bool:
        kinds = {
            "images": data in IMAGES,
            "numbers": data in NUMBERS,
            "classes": data not in NUMBERS,
        }
        return kinds.get(self.only, True)


def ending(*last: nn.Module) -> Build:
    return lambda data: nn.Sequential(*mlp(data), *last)


def inserted(place: int, function: Callable[[Tensor], Tensor]) -> Build:
    return lambda data: mlp(data).insert(place, Applied(function))


def initialised(fill: Callable[[Tensor], object], part: str = "", build: Build = mlp) -> Build:
    """Apply ``fill`` to each parameter whose name ends in ``part``."""

    def built(data: Sample) -> nn.Module:
        model = build(data)
        for name, parameter in model.named_parameters():
            if name.endswith(part):
                fill(parameter.data)
        return model

    return built


def frozen_backbone(data: Sample) -> nn.Module:
    model = mlp(data)
    model[0].requires_grad_(False)
    return model


def spoiled(share: float) -> Callable[[Tensor], Tensor]:
    return lambda x: x.masked_fill(
        (torch.arange(x.numel()) % round(1 / share) == 0).reshape(x.shape), torch.nan
    )


def one_hot_mse(output: Tensor, target: Tensor) -> Tensor:
    return functional.mse_loss(output, functional.one_hot(target, output.shape[1]).float())


def deep(layers: int, activation: Callable[[], nn.Module] = nn.ReLU) -> Build:
    return partial(mlp, hidden=(48,) * layers, activation=activation)


def normal(deviation: float) -> Callable[[Tensor], Tensor]:
    return lambda weight: weight.normal_(0, deviation)


TANH = partial(mlp, activation=nn.Tanh)
MISMATCH, FROZEN = "loss-mismatch", "frozen-parameters"
FAULTS = (
    *(
        setup
        for state, steps in (("new", 0), ("trained", 200))
        for setup in (
            Setup(
                f"softmax, {state}", MISMATCH, ending(nn.Softmax(1)), steps=steps, only="classes"
            ),
            Setup(f"last relu, {state}", MISMATCH, ending(nn.ReLU()), steps=steps),
            Setup(f"last sigmoid, {state}", MISMATCH, ending(nn.Sigmoid()), steps=steps),
            Setup(f"nll, {state}", MISMATCH, loss=nn.NLLLoss(), steps=steps, only="classes"),
            Setup(
                f"mse on classes, {state}",
                MISMATCH,
                ending(nn.Sigmoid()),
                loss=one_hot_mse,
                steps=steps,
                only="classes",
            ),
            Setup(
                f"broadcast, {state}", MISMATCH, ending(nn.Flatten(0)), steps=steps, only="numbers"
            ),
        )
    ),
    Setup("first layer detached", FROZEN, inserted(2, Tensor.detach), steps=200),
    Setup("body detached", FROZEN, inserted(4, Tensor.detach)),
    Setup("head not optimised", FROZEN, optimise=lambda model: adam()(model[:-1]), steps=200),
    Setup("another model's optimiser", FROZEN, optimise=lambda model: adam()(nn.Linear(2, 2))),
    Setup(
        "slope 10% off", "wrong-gradient", inserted(1, lambda x: zoo.Tanh.apply(x, 0.9)), steps=200
    ),
    Setup("slope of wrong sign", "wrong-gradient", inserted(1, lambda x: zoo.Tanh.apply(x, -1))),
    Setup("adam 0.3, trained", "learning-rate-high", optimise=adam(0.3), steps=200),
    Setup("adam 3", "learning-rate-high", optimise=adam(3)),
    Setup("sgd 5", "learning-rate-high", optimise=sgd(5)),
    Setup("momentum 30, trained", "learning-rate-high", optimise=sgd(30, 0.9), steps=200),
    Setup("adam 3e-6, trained", "learning-rate-low", optimise=adam(3e-6), steps=200),
    Setup("sgd 1e-6", "learning-rate-low", optimise=sgd(1e-6)),
    Setup("inputs × 100, trained", "unscaled-inputs", inputs=lambda x: 100 * x, steps=200),
    Setup("inputs × 1,000", "unscaled-inputs", optimise=sgd(0.05), inputs=lambda x: 1000 * x + 500),
    Setup("constant, trained", "symmetric-init", initialised(lambda p: p.fill_(0.05)), steps=200),
    Setup("zeros", "symmetric-init", initialised(Tensor.zero_)),
    Setup("5 sigmoids, trained", "vanishing-gradients", deep(5, nn.Sigmoid), sgd(0.05), steps=200),
    Setup("10 sigmoids", "vanishing-gradients", deep(10, nn.Sigmoid)),
    Setup("weights of 0.5", "exploding-gradients", initialised(normal(0.5), "weight", deep(5))),
    Setup(
        "weights of 2", "exploding-gradients", initialised(normal(2), "weight", deep(8)), sgd(0.01)
    ),
    Setup("tanh, weights of 1", "saturated-units", initialised(normal(1), "weight", TANH)),
    Setup(
        "tanh, weights of 5", "saturated-units", initialised(normal(5), "weight", TANH), sgd(0.05)
    ),
    Setup("biases of −1", "dead-units", initialised(lambda p: p.fill_(-1), "bias")),
    Setup("biases of −10", "dead-units", initialised(lambda p: p.fill_(-10), "0.bias"), steps=200),
    Setup("a few NaN", "diverged", inputs=spoiled(1e-4)),
    Setup("many NaN, trained", "diverged", inputs=spoiled(1e-2), steps=50),
    Setup(
        "2 units",
        "bias",
        partial(mlp, hidden=(2,), activation=nn.Tanh),
        adam(1e-2),
        600,
        human_error=0.0,
    ),
    Setup(
        "1 unit",
        "bias",
        partial(mlp, hidden=(1,), activation=nn.Tanh),
        adam(1e-2),
        600,
        human_error=0.0,
    ),
    Setup("200 examples", "variance", optimise=adam(1e-2), steps=500, rows=200),
    Setup("50 examples", "variance", optimise=adam(1e-2), steps=300, rows=50),
)
HEALTHY = tuple(
    Setup(f"{name}, {state}", None, build, optimise, steps, only=only)
    for state, steps in (("new", 0), ("trained", 300))
    for name, build, optimise, only in (
        ("mlp, adam", mlp, adam(), ""),
        ("mlp, adam 1e-4", mlp, adam(1e-4), ""),
        ("mlp, adam 1e-2", mlp, adam(1e-2), ""),
        ("mlp, sgd", mlp, sgd(0.01), ""),
        ("mlp, momentum", mlp, sgd(0.05, 0.9), ""),
        ("linear", partial(mlp, hidden=()), sgd(0.1), ""),
        ("tanh", TANH, adam(3e-3), ""),
        ("one sigmoid", partial(mlp, hidden=(64,), activation=nn.Sigmoid), adam(3e-3), ""),
        ("5 layers", deep(5), adam(), ""),
        ("he", initialised(nn.init.kaiming_normal_, "weight", deep(4)), adam(), ""),
        ("batch norm", partial(mlp, between=nn.BatchNorm1d), sgd(0.02, 0.9), ""),
        (
            "dropout",
            partial(mlp, activation=nn.GELU, between=lambda _: nn.Dropout(0.3)),
            adam(),
            "",
        ),
        ("zero head", initialised(Tensor.zero_, "4.weight"), adam(), ""),
        ("frozen backbone", frozen_backbone, adam(), ""),
        ("right backward", inserted(1, lambda x: zoo.Tanh.apply(x, 1)), adam(), ""),
        ("residual", zoo.Residual, adam(), ""),
        ("embedding", zoo.Embedded, adam(3e-3), ""),
        ("cnn", zoo.cnn, sgd(0.03, 0.9), "images"),
        ("lstm", zoo.Recurrent, adam(3e-3), "images"),
        ("transformer", zoo.Attending, adam(), "images"),
    )
)


def run(setup: Setup, name: str) -> Sequence[Finding]:
    data = sample(name)
    torch.manual_seed(0)
    cut = len(data.inputs) * 4 // 5
    x, y = setup.inputs(data.inputs), data.targets
    rows = slice(min(setup.rows or cut, cut))
    train = DataLoader(TensorDataset(x[rows], y[rows]), 64, shuffle=True)
    dev = DataLoader(TensorDataset(x[cut:], y[cut:]), 256)
    loss = setup.loss or (nn.CrossEntropyLoss() if data.classes else nn.MSELoss())
    model = setup.build(data)
    optimizer = setup.optimise(model)
    for batch in torch.randint(rows.stop, (setup.steps, 64)):
        optimizer.zero_grad()
        loss(model(x[batch]), y[batch]).backward()
        optimizer.step()
    return diagnose_model(
        model, loss=loss, train=train, dev=dev, optimizer=optimizer, human_error=setup.human_error
    ).findings


def cases(tuning: bool) -> list[Case]:
    return [
        Case(f"model: {setup.name}", setup.fault, name, partial(run, setup, name))
        for setup in (*FAULTS, *HEALTHY)
        for name in (TUNING if tuning else REPORTED)
        if setup.suits(name)
    ]
