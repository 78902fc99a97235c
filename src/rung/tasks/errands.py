"""Training and timing with the whole team: each as the leader calls it, and as a follower does."""

from collections.abc import Iterator, Sequence
from functools import partial

from rung.jobs import Job, Trained, Workshop
from rung.task import Examples, Task, Trainable, loop_parts
from rung.training.timing import seconds_per_step


def train_together(
    task: Task, examples: Examples, workshop: Workshop, jobs: Sequence[Job]
) -> Iterator[Trained]:
    with workshop.team.sending(partial(_train, jobs)):
        yield from task.train(examples, workshop, jobs)


def _train(jobs: Sequence[Job], task: Task, examples: Examples, workshop: Workshop) -> None:
    for _ in task.train(examples, workshop, jobs):
        pass


def time_together(
    task: Trainable, examples: Examples, workshop: Workshop, job: Job, span: float
) -> tuple[float, int]:
    """The seconds of one step of ``job``, timed for ``span`` seconds, and the steps in an epoch."""
    with workshop.team.sending(errand := partial(_time, job, span)):
        return errand(task, examples, workshop)


def _time(
    job: Job, span: float, task: Trainable, examples: Examples, workshop: Workshop
) -> tuple[float, int]:
    _, objective, batches = loop_parts(task, examples, job, workshop.device)
    step = seconds_per_step(objective, batches, job.recipe, workshop.device, span, workshop.team)
    return step, batches.steps_per_epoch
