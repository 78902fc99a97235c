"""The trainer of a task that learns through the general loop."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import partial
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from torch import nn

from rung.settings import Recipe
from rung.task.examples import Examples
from rung.task.protocol import Task
from rung.training.batches import Batches, ShuffledBatches, ordered_batches
from rung.training.jobs import Job, TrainContext, TrainResult
from rung.training.runner import run_job

_EVALUATION_BATCH = 256


class Trainable(Protocol):
    """What the general loop needs of a task."""

    def init_model(self, examples: Examples, job: Job) -> nn.Module: ...

    def objective(self, network: nn.Module, recipe: Recipe) -> nn.Module:
        """A module around ``network``, from a batch to named losses."""

    def batch(
        self,
        examples: Examples,
        recipe: Recipe | None,
        device: str,
        rows: np.ndarray,
        generator: torch.Generator,
    ) -> Any:
        """The examples ``rows`` on the device, augmented by ``recipe`` if there is one."""


@runtime_checkable
class Ragged(Protocol):
    """A task whose examples differ in length, and which therefore makes its own batches."""

    def batches(self, examples: Examples, job: Job, device: str) -> Batches: ...

    def dev_batches(self, examples: Examples, rows: np.ndarray, device: str) -> Iterator[Any]:
        """Every one of ``rows`` once, for the loss curve."""


def initial_network(task: Task | Trainable, examples: Examples, job: Job) -> nn.Module:
    """A job's network before its first step: a copy of the one it brings, or a seeded new one."""
    if job.initial is not None:
        return deepcopy(job.initial)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(job.seed)
        return task.init_model(examples, job)


def loop_parts(
    task: Trainable, examples: Examples, job: Job, device: str
) -> tuple[nn.Module, nn.Module, Batches]:
    """A job's network, objective and batches."""
    network = initial_network(task, examples, job)
    if isinstance(task, Ragged):
        batches = task.batches(examples, job, device)
    else:
        load = partial(task.batch, examples, job.recipe, device)
        batches = ShuffledBatches(job.rows, job.recipe.batch_size, job.seed, load)
    return network, task.objective(network, job.recipe), batches


def loop_trainer(
    task: Trainable, examples: Examples, train_context: TrainContext, jobs: Sequence[Job]
) -> Iterator[TrainResult]:
    """Train through the general loop, job after job."""
    plain = partial(task.batch, examples, None, train_context.device)
    for job in jobs:
        if train_context.should_stop():
            return
        network, objective, batches = loop_parts(task, examples, job, train_context.device)
        dev_batches = partial(ordered_batches, job.watch, _EVALUATION_BATCH, plain)
        if isinstance(task, Ragged):
            dev_batches = partial(task.dev_batches, examples, job.watch, train_context.device)
        yield run_job(job, network, objective, batches, dev_batches, train_context)
