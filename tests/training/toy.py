"""Small seeded problems for the tests of the loop."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from rung.core.records import Head
from rung.settings import Recipe
from rung.training.batches import Batch, ShuffledBatches, ordered_batches
from rung.training.jobs import Job, TrainContext
from rung.training.loop import Learner
from rung.training.objective import SupervisedLoss
from rung.training.rng import seeded
from rung.training.runner import run_job

CLASSES = Head("class", "multiclass", ("a", "b", "c"))
FLAG = Head("flag", "binary", (False, True))
NUMBER = Head("number", "regression")


def dense(width=16):
    return nn.Sequential(nn.Flatten(), nn.Linear(32, width), nn.ReLU(), nn.Linear(width, 3))


def awkward(dropout=0.2):
    """Channels-last, with batch norm, dropout, tied weights and a frozen parameter."""
    first, second = nn.Linear(16, 16), nn.Linear(16, 16)
    second.weight = first.weight
    second.bias.requires_grad_(False)
    return nn.Sequential(
        *(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Dropout(dropout)),
        *(first, nn.Tanh(), second, nn.Linear(16, 3)),
    ).to(memory_format=torch.channels_last)


@dataclass
class Toy:
    """Three classes of 2 × 4 × 4 images: the largest of the first three pixels."""

    recipe: Recipe
    build: object = dense
    rows: int = 128
    watch: int = 64
    seed: int = 0
    scrambled: bool = False

    def __post_init__(self):
        with seeded(1):
            self.images = torch.randn(self.rows + self.watch, 2, 4, 4)
            scores = (
                torch.randn(len(self.images), 3) if self.scrambled else self.images[:, 0, 0, :3]
            )
            self.network = self.build()
        self.labels = scores.argmax(1)
        everything = np.arange(len(self.images))
        self.job = Job("toy", self.recipe, self.seed, *np.split(everything, [self.rows]))
        self.objective = SupervisedLoss(self.network, [CLASSES], self.recipe)
        self.batches = ShuffledBatches(self.job.rows, self.recipe.batch_size, self.seed, self.load)

    def load(self, rows, _=None):
        targets = self.labels[rows, None].float()
        return Batch((self.images[rows],), targets, torch.ones_like(targets))

    def watched(self):
        return ordered_batches(self.job.watch, 50, self.load)

    def dev_loss(self):
        logits = self.network.eval()(self.images[self.rows :])
        return nn.functional.cross_entropy(logits, self.labels[self.rows :]).item()

    def learner(self):
        return Learner(self.objective, self.batches, self.recipe, self.seed)

    def run(self, train_context=None):
        train_context = train_context or TrainContext()
        return run_job(
            self.job, self.network, self.objective, self.batches, self.watched, train_context
        )

    def stop_after(self, count, folder=None, in_training=True):
        """Run, and ask to stop during the given forward pass in training or in measuring."""
        train_context, calls = TrainContext(checkpoints=folder), []

        def count_call(module, *_):
            if module is self.network and module.training == in_training:
                calls.append(None)
            if len(calls) == count:
                train_context.stop.set()

        self.network.register_forward_hook(count_call)
        return self.run(train_context)


def recipe(**changes):
    plain = {"learning_rate": 0.01, "epochs": 4, "batch_size": 32, "precision": "float32"}
    return Recipe(**plain | changes)


def assert_same_weights(one, other, tolerance=0.0):
    torch.testing.assert_close(one.state_dict(), other.state_dict(), rtol=0, atol=tolerance)
