"""Dense heads on frozen features, which are trained as a table of numbers is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count, islice
from typing import Any

import numpy as np
import torch
from torch import nn

from rung import engine
from rung.core.records import Head
from rung.data.splits import Split
from rung.models import budgets
from rung.models.engines import engine_trainer
from rung.nets.dense import DenseNet, Layout
from rung.settings import Recipe, Settings
from rung.settings.recipe import Network
from rung.task import Examples, Plan, loop_trainer
from rung.training.batches import Batch
from rung.training.jobs import Job, TrainContext, TrainResult
from rung.training.objective import SupervisedLoss

HEADS, HEAD_ENSEMBLE, HEAD_STEPS = 8, 4, 600
_HEADS = (
    {"hidden": (), "learning_rate": 1e-3, "weight_decay": 3.0},
    {"hidden": (256,), "learning_rate": 1e-3, "weight_decay": 3.0, "dropout": 0.5},
    {"hidden": (), "learning_rate": 1e-3, "weight_decay": 15.0},
    {"hidden": (), "learning_rate": 2e-3, "weight_decay": 0.3},
)
_TUNING = {"hidden": (), "init": "small", "weight_decay": 0.05, "warmup": 0.1, "clip_norm": 1.0}


@dataclass(frozen=True, eq=False)
class Heads:
    """Trains dense heads on the frozen features of ``examples``."""

    examples: Examples
    features: np.ndarray  # [examples, width]
    heads: tuple[Head, ...]
    settings: Settings

    @property
    def layout(self) -> Layout:
        return Layout(self.features.shape[1])

    def train(self, train_context: TrainContext, jobs: Sequence[Job]) -> Iterator[TrainResult]:
        if not all(engine.supports(job.recipe) for job in jobs):
            return loop_trainer(self, self.examples, train_context, jobs)
        codes, labels = np.empty((len(self.features), 0), np.int32), self.examples.inputs
        arrays = self.features, codes, labels.targets, labels.weights
        data = engine.DenseData(*arrays, self.layout, self.heads)
        return engine_trainer(data, self.settings, train_context, jobs)

    def init_model(self, examples: Examples, job: Job) -> nn.Module:
        return DenseNet(self.layout, sum(head.width for head in self.heads), job.recipe)

    def objective(self, network: nn.Module, recipe: Recipe) -> nn.Module:
        return SupervisedLoss(network, self.heads, recipe)

    def batch(
        self,
        examples: Examples,
        recipe: Recipe | None,
        device: str,
        rows: np.ndarray,
        generator: torch.Generator,
    ) -> Batch:
        return examples.inputs.batch((torch.from_numpy(self.features[rows]),), rows, device)


def heads_plan(
    common: dict[str, Any],
    tuning: Recipe | None,
    settings: Settings,
    split: Split,
    counts: dict[str, Any],
) -> Plan:
    """A plan of several heads with the values ``common``, then fine-tuning from the best."""
    rng, rows = np.random.default_rng(settings.seed), budgets.training_rows(split)
    batch = budgets.batch_size(rows, 64)
    epochs = int(np.clip(HEAD_STEPS * batch / rows, 5, 100))
    common = common | {"frozen": True, "batch_size": batch, "init": "small", "epochs": epochs}
    points = islice(chain(_HEADS, (_draw_head(rng) for _ in count())), settings.trials or HEADS)
    heads = tuple(budgets.recipe_of(common | point, settings.fixed()) for point in points)
    return Plan(
        heads,
        (1.0,) * len(heads),
        ensemble=settings.ensemble or HEAD_ENSEMBLE,
        screening=len(split.folds) or 1,
        refinements=(tuning,) if tuning else (),
        counts=counts,
        train_sample=budgets.train_sample(split) if tuning else Plan.train_sample,
    )


def tuning_recipe(values: dict[str, Any], settings: Settings, epochs: float) -> Recipe:
    """Fine-tuning with ``values``. Its head is that of the best frozen network, or else linear."""
    return budgets.recipe_of(_TUNING | values, settings.fixed()).changed(
        frozen=False, epochs=epochs
    )


def _draw_head(rng: np.random.Generator) -> dict[str, Any]:
    hidden = ((), (128,), (256,))[rng.integers(3)]
    return {
        "hidden": hidden,
        "learning_rate": budgets.two_digits(10 ** rng.uniform(-3.5, -2.5)),
        "weight_decay": budgets.two_digits(10 ** rng.uniform(-1, 1.3)),
        "dropout": float(rng.choice((0.2, 0.5))) if hidden else 0.0,
    }


def with_its_head(job: Job) -> Job:
    """``job``, with the architecture of the trained head that it starts from, if any."""
    if not isinstance(job.start, DenseNet):
        return job
    shape = job.start.recipe.model_dump(include={*Network.model_fields, "dropout"})
    return replace(job, recipe=job.recipe.changed(**shape))
