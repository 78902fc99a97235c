"""Dense heads on frozen features, which are trained as a table of numbers is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from rung import engine
from rung.jobs import Job, Trained, Workshop
from rung.nets.dense import DenseNet, Layout
from rung.records import Head
from rung.settings import Recipe
from rung.task import Examples, loop_trainer
from rung.tasks.dense import engine_trainer
from rung.training.batches import Batch
from rung.training.objective import Supervised


@dataclass(frozen=True, eq=False)
class Heads:
    examples: Examples
    features: np.ndarray  # [examples, width]
    heads: tuple[Head, ...]

    @property
    def layout(self) -> Layout:
        return Layout(self.features.shape[1])

    def train(self, workshop: Workshop, jobs: Sequence[Job]) -> Iterator[Trained]:
        if not all(engine.supports(job.recipe) for job in jobs):
            return loop_trainer(self, self.examples, workshop, jobs)
        codes, labels = np.empty((len(self.features), 0), np.int32), self.examples.inputs
        arrays = self.features, codes, labels.targets, labels.weights
        return engine_trainer(engine.DenseData(*arrays, self.layout, self.heads), workshop, jobs)

    def begin(self, examples: Examples, job: Job) -> nn.Module:
        return DenseNet(self.layout, sum(head.width for head in self.heads), job.recipe)

    def objective(self, network: nn.Module, recipe: Recipe) -> nn.Module:
        return Supervised(network, self.heads, recipe)

    def batch(
        self,
        examples: Examples,
        recipe: Recipe | None,
        device: str,
        rows: np.ndarray,
        generator: torch.Generator,
    ) -> Batch:
        return examples.inputs.batch((torch.from_numpy(self.features[rows]),), rows, device)
