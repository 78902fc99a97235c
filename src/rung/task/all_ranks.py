"""Distributed training and timing: rank 0 sends each call, and the other ranks run it too."""

from collections.abc import Iterator, Sequence
from functools import partial

from rung.task import Examples, Model, loop_parts
from rung.training.jobs import Job, TrainContext, TrainResult
from rung.training.timing import seconds_per_step


def train_on_all_ranks(
    model: Model, examples: Examples, train_context: TrainContext, jobs: Sequence[Job]
) -> Iterator[TrainResult]:
    """Train ``jobs`` on every rank of the process group, and yield rank 0's results."""
    with train_context.process_group.sending(partial(_train, jobs)):
        yield from model.train(examples, train_context, jobs)


def _train(
    jobs: Sequence[Job], model: Model, examples: Examples, train_context: TrainContext
) -> None:
    for _ in model.train(examples, train_context, jobs):
        pass


def time_on_all_ranks(
    model: Model, examples: Examples, train_context: TrainContext, job: Job, span: float
) -> tuple[float, int]:
    """The seconds of one step of ``job``, timed for ``span`` seconds, and the steps in an epoch."""
    with train_context.process_group.sending(call := partial(_time, job, span)):
        return call(model, examples, train_context)


def _time(
    job: Job, span: float, model: Model, examples: Examples, train_context: TrainContext
) -> tuple[float, int]:
    _, objective, batches = loop_parts(model, examples, job, train_context.device)
    step = seconds_per_step(
        objective, batches, job.recipe, train_context.device, span, train_context.process_group
    )
    return step, batches.steps_per_epoch
