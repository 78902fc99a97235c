"""The cost of rung's loop over a bare PyTorch loop, on the same small convolutional net.

Both train in the same precision, on the same random images, with fused AdamW. rung's side is a
whole job: seeding, schedule, curves and its closing checkpoint. Neither side has a dev set.

    python -m benchmarks.loop
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from rung.core.records import Head
from rung.settings import Recipe
from rung.training.batches import Batch, ShuffledBatches
from rung.training.devices import autocast
from rung.training.jobs import Job, TrainContext
from rung.training.objective import SupervisedLoss
from rung.training.runner import run_job

FLOOR = 0.05
RECIPE = Recipe(epochs=1, batch_size=128, learning_rate=3e-3, weight_decay=0.01)
STEPS = 60


def _network() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in [(1, 24), (24, 48), (48, 64)]:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        layers += [convolution, nn.MaxPool2d(2), nn.BatchNorm2d(outputs), nn.ReLU()]
    network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 3 * 3, 10))
    return network.to(memory_format=torch.channels_last)


def _bare(images: Tensor, labels: Tensor) -> None:
    network = _network()
    optimiser = torch.optim.AdamW(network.parameters(), 3e-3, weight_decay=0.01, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
    precision = autocast(network, RECIPE.precision, "cpu")
    for rows in torch.randperm(len(images)).split(RECIPE.batch_size):
        with precision:
            loss = nn.functional.cross_entropy(network(images[rows]), labels[rows])
        loss.backward()
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()


def _rung(images: Tensor, labels: Tensor) -> None:
    targets = labels.float()[:, None]

    def load(rows: np.ndarray, _: torch.Generator) -> Batch:
        index = torch.from_numpy(rows)
        return Batch((images[index],), targets[index], torch.ones(len(rows), 1))

    network = _network()
    job = Job("loop", RECIPE, 0, np.arange(len(images)), np.arange(0))
    objective = SupervisedLoss(network, [Head("label", "multiclass", tuple(range(10)))], RECIPE)
    batches = ShuffledBatches(job.rows, RECIPE.batch_size, job.seed, load)
    with tempfile.TemporaryDirectory() as folder:
        run_job(job, network, objective, batches, list, TrainContext(checkpoints=Path(folder)))


def overhead(repeats: int = 12) -> float:
    """The median extra time of rung's loop, as a share, over pairs of runs in alternating order."""
    generator = torch.Generator().manual_seed(0)
    images = torch.rand(STEPS * RECIPE.batch_size, 1, 28, 28, generator=generator)
    labels = torch.randint(10, (len(images),), generator=generator)
    ratios = []
    for repeat in range(repeats + 1):
        seconds = {}
        for loop in (_bare, _rung) if repeat % 2 else (_rung, _bare):
            start = time.perf_counter()
            loop(images, labels)
            seconds[loop] = time.perf_counter() - start
        ratios.append(seconds[_rung] / seconds[_bare])
    return statistics.median(ratios[1:]) - 1  # The first pair warms up.


if __name__ == "__main__":
    share = overhead()
    print(f"The loop's own cost over a bare loop: {share:+.1%} (floor: under {FLOOR:.0%})")
    sys.exit(share >= FLOOR)
