"""Sending jobs of dense nets to an engine: the compiled one on the cores, or stacks on a GPU.

The times are estimates from the jobs' shapes, so the choice never depends on a clock.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from copy import deepcopy
from functools import partial
from itertools import chain
from typing import Literal

import numpy as np
import torch

from rung import engine
from rung.engine.stacked.trainer import stacks_of
from rung.engine.work import row_cost, steps_of
from rung.nets.dense import DenseNet
from rung.settings import Recipe, Settings
from rung.settings.recipe import TREES
from rung.training.batches import Batch, ShuffledBatches, ordered_batches
from rung.training.jobs import Job, TrainContext, TrainResult
from rung.training.objective import SupervisedLoss
from rung.training.runner import run_job
from rung.training.tensorboard import TensorBoardWriter

_CORE_SPEED, _GPU_SPEED_PER_COMPUTE = 5e10, 8e10
"""In the engine's multiply-adds a second."""
_GPU_START, _STACK_START, _STACK_STEP, _STACK_EPOCH = 1.0, 0.05, 2.5e-4, 3e-3
"""In seconds, however small the networks are."""


def dense_trainer(
    data: engine.DenseData, settings: Settings, train_context: TrainContext, jobs: Sequence[Job]
) -> Iterator[TrainResult]:
    """Train dense nets on numbers: on an engine if it supports all jobs, or else in the loop."""
    if all(engine.supports(job.recipe) for job in jobs):
        return engine_trainer(data, settings, train_context, jobs)
    return (
        _in_the_loop(data, job, train_context) for job in jobs if not train_context.should_stop()
    )


def _in_the_loop(data: engine.DenseData, job: Job, train_context: TrainContext) -> TrainResult:
    def load(rows: np.ndarray, generator: torch.Generator) -> Batch:
        numbers, *labels = (
            torch.from_numpy(a[rows]) for a in (data.numbers, data.targets, data.weights)
        )
        return Batch((numbers,), *labels)

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(job.seed)
        network = deepcopy(job.initial) or DenseNet(data.layout, data.outputs, job.recipe)
    objective = SupervisedLoss(network, data.heads, job.recipe)
    batches = ShuffledBatches(job.rows, job.recipe.batch_size, job.seed, load)
    dev_batches = partial(ordered_batches, job.watch, 256, load)
    return run_job(job, network, objective, batches, dev_batches, train_context)


def engine_trainer(
    data: engine.DenseData,
    settings: Settings,
    train_context: TrainContext,
    jobs: Sequence[Job],
    tree_inputs: engine.TreeInputs | None = None,
) -> Iterator[TrainResult]:
    """Train ``jobs`` on an engine, and log their curves to TensorBoard. Only rank 0 does."""
    if not train_context.process_group.is_leader:
        return
    networks = [job for job in jobs if job.recipe.model != TREES]
    stacked: Iterable[TrainResult] = ()
    if any(uses_stacked_engine(settings, job.recipe) for job in networks):
        stacked = engine.train_stacks(data, networks, train_context)
        jobs = [job for job in jobs if job.recipe.model == TREES]
    on_the_cores = engine.train_jobs(data, jobs, train_context, tree_inputs) if jobs else ()
    for trained in chain(stacked, on_the_cores):
        job = trained.job
        with closing(
            TensorBoardWriter(train_context.tensorboard and train_context.tensorboard / job.name)
        ) as board:
            per_epoch = 1 if job.recipe.model == TREES else steps_of(job.recipe, len(job.rows))[0]
            for point in trained.history:
                board.add(point, round(point.epoch * per_epoch))
        yield trained


def uses_stacked_engine(settings: Settings, recipe: Recipe) -> bool:
    """Whether ``recipe`` trains on the stacked GPU engine.

    Unless the recipe or a plan has chosen, only a request for CUDA takes the stacked engine.

    A plan's choice of it lapses where ``--device auto`` finds no GPU.
    """
    if recipe.engine == "auto":
        return settings.device.startswith("cuda")
    return recipe.engine == "stacked" and (settings.device != "auto" or torch.cuda.is_available())


def quicker_engine(
    data: engine.DenseData,
    recipes: Sequence[Recipe],
    rows: int,
    folds: int,
    cores: int,
    compute: float,
) -> Literal["compiled", "stacked"]:
    """The engine with the lower estimated time.

    For ``recipes`` on ``folds`` sets of ``rows`` rows, and a GPU of so much ``compute``.
    """
    shape, indices = (data.layout, data.outputs), np.arange(rows)
    jobs = [Job("", recipe, 0, indices, indices[:0]) for recipe in recipes for _ in range(folds)]
    costs = [engine.cost(*shape, job.recipe, rows) for job in jobs]
    compiled = max(sum(costs) / cores, max(costs)) / _CORE_SPEED
    stacked = _GPU_START
    for members in stacks_of(data, jobs):
        longest = members[-1].recipe
        work = len(members) * longest.epochs * rows * row_cost(*shape, longest)
        # Networks are built, and their bins cut, on one core.
        setup = engine.cost(*shape, longest.changed(epochs=1e-9), rows) * len(members)
        stacked += _STACK_START + _STACK_STEP * steps_of(longest, rows)[1]
        stacked += _STACK_EPOCH * longest.epochs + setup / _CORE_SPEED
        stacked += work / (_GPU_SPEED_PER_COMPUTE * compute)
    return "stacked" if stacked < compiled else "compiled"
