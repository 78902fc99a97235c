"""The stacked engine beside a plain PyTorch loop and torch.func.vmap.

A trial is 16 → 64 → 64 → 26 with ReLU and Adam in float32, on 16,384 rows in batches of 64. Each
has its own rate, weights and order of rows. rung's time includes building the networks, copying the
table, capturing the graph and the history. The peers' times are their steps alone.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.engine import CLASSES, INPUTS, examples
from benchmarks.floors import Figure
from rung import engine
from rung.core.records import Head
from rung.nets.dense import Layout
from rung.settings import Recipe
from rung.training.devices import synchronize
from rung.training.jobs import Job, TrainContext

WIDTH, BATCH, FLOOR = 64, 64, 700


@dataclass(frozen=True)
class Contest:
    device: str
    trials: int = 256
    rows: int = 16384
    epochs: int = 40
    rounds: int = 3

    @property
    def rates(self) -> list[float]:
        return np.geomspace(3e-4, 3e-3, self.trials).tolist()

    def tensors(self) -> tuple[Tensor, ...]:
        return tuple(torch.from_numpy(one[: self.rows]).to(self.device) for one in examples())

    def best(self, work: Callable[[], object]) -> float:
        """Seconds, in the best of the rounds after one that warms up."""
        times = []
        for _ in range(self.rounds + 1):
            synchronize(self.device)
            start = time.perf_counter()
            work()
            synchronize(self.device)
            times.append(time.perf_counter() - start)
        return min(times[1:])


def network(device: str) -> nn.Module:
    hidden = [nn.Linear(INPUTS, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU()]
    return nn.Sequential(*hidden, nn.Linear(WIDTH, CLASSES)).to(device)


def stacked(contest: Contest) -> float:
    """Like the peers below: seconds for one epoch of one trial."""
    (x, y), rows = examples(), np.arange(contest.rows)
    heads = (Head("y", "multiclass", tuple(range(CLASSES))),)
    codes, weights = np.empty((len(x), 0)), np.ones((len(x), 1))
    data = engine.DenseData(x, codes, y[:, None], weights, Layout(INPUTS), heads)
    recipe = Recipe(hidden=(WIDTH, WIDTH), batch_size=BATCH, epochs=contest.epochs)
    recipe = recipe.changed(optimizer="adam", schedule="constant")
    jobs = [
        Job(str(n), recipe.changed(learning_rate=rate), n, rows, rows[:0])
        for n, rate in enumerate(contest.rates)
    ]

    def work() -> None:
        for one in engine.train_stacks(data, jobs, TrainContext(contest.device)):
            if one.status != "finished" or one.history[-1].train_loss >= one.history[0].train_loss:
                raise SystemExit(f"Trial {one.job.name} did not learn.")

    return contest.best(work) / contest.trials / contest.epochs


def plain(contest: Contest) -> float:
    """Trials would follow one another, so one stands for all."""
    (x, y), net = contest.tensors(), network(contest.device)
    optimiser = torch.optim.Adam(net.parameters(), 1e-3, fused=True)

    def epoch() -> None:
        for rows in torch.randperm(len(x), device=x.device).split(BATCH):
            optimiser.zero_grad()
            functional.cross_entropy(net(x[rows]), y[rows]).backward()
            optimiser.step()

    return contest.best(epoch)


def vmapped(contest: Contest) -> float:
    """Fused Adam takes one rate for all trials, which only helps this peer."""
    (x, y), nets = contest.tensors(), [network(contest.device) for _ in range(contest.trials)]
    parameters, _ = torch.func.stack_module_state(nets)
    optimiser = torch.optim.Adam(parameters.values(), 1e-3, fused=True)
    forward = torch.func.vmap(lambda own, rows: torch.func.functional_call(nets[0], own, rows))

    def epoch() -> None:
        order = torch.rand(contest.trials, len(x), device=x.device).argsort(1)
        for rows in order.split(BATCH, 1):
            optimiser.zero_grad()
            logits = forward(parameters, x[rows]).flatten(0, 1)
            (functional.cross_entropy(logits, y[rows].flatten()) * contest.trials).backward()
            optimiser.step()

    return contest.best(epoch) / contest.trials


def figures(device: str, small: bool) -> Iterator[Figure]:
    contest = Contest(device, 8, 1024, 4, 1) if small else Contest(device)
    began, own = time.perf_counter(), stacked(contest)
    seconds, name = time.perf_counter() - began, f"{contest.trials} dense trials"
    yield Figure(f"{name}, ms for one epoch of one", 1000 * own, seconds)
    yield Figure(f"{name}, times a plain loop's speed", plain(contest) / own, seconds, FLOOR)
    yield Figure(f"{name}, times vmap's speed", vmapped(contest) / own, seconds)
