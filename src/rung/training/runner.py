"""One job through the loop: its curves, early stopping, checkpoints and Ctrl-C.

The clock decides only when to save and to report. It has no effect on the weights or the history.
In a team, the leader alone measures and saves, and all ranks agree on stopping before each update.
"""

import math
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from time import monotonic
from typing import Any

import torch
from torch import Tensor, nn

from rung import progress
from rung.jobs import Job, Status, TrainContext, TrainResult
from rung.training import checkpoint
from rung.training.batches import Batches, CachedBatches
from rung.training.devices import synchronize
from rung.training.history import LossHistory
from rung.training.loop import Learner, materialise, mean_loss, train_steps
from rung.training.rate_finder import find_rate
from rung.training.tensorboard import TensorBoardWriter
from rung.training.weights import snapshot

CHECKPOINT_SECONDS = 15.0
REPORT_SECONDS = 0.25
POINTS = 10
MEASURING_SHARE = 0.05
FORWARD_SHARE = 1 / 3
"""The cost of scoring an example, as a share of the cost of training on it."""


def run_job(
    job: Job,
    network: nn.Module,
    objective: nn.Module,
    batches: Batches,
    watched: Callable[[], Iterable[Any]],
    train_context: TrainContext,
) -> TrainResult:
    """Train ``network``, a part of ``objective``, in place. Resume if the job has a checkpoint.

    ``watched`` gives the batches of ``job.watch``. The checkpoint stays for the caller to delete.
    """
    path = train_context.checkpoints and train_context.checkpoints / f"{job.name}.checkpoint"
    device, process_group = train_context.device, train_context.process_group
    saved = process_group.broadcast(checkpoint.read(path, job) if path and path.exists() else None)
    folder = train_context.tensorboard and train_context.tensorboard / job.name
    with closing(TensorBoardWriter(folder, saved.header.ledger.updates if saved else 0)) as board:
        materialise(objective, batches, job.seed, device)
        if saved:
            saved.restore_weights(objective)
        if job.recipe.learning_rate is None:
            if saved and checkpoint.same_rule(saved.header.recipe, job.recipe):
                rate = saved.header.recipe.learning_rate
            else:
                rate = find_rate(
                    objective,
                    batches,
                    job.recipe,
                    job.seed,
                    device,
                    train_context.stop,
                    process_group,
                )
                if train_context.should_stop():
                    history = tuple(saved.header.ledger.history) if saved else ()
                    return TrainResult(job, network.cpu().eval(), history, "interrupted")
                progress.say(f"The rate finder chose a learning rate of {rate:g}.")
            job = replace(job, recipe=job.recipe.changed(learning_rate=rate))
        learner = Learner(objective, batches, job.recipe, job.seed, device, process_group)
        ledger = saved.restore_progress(learner) if saved else LossHistory()
        best = saved.parts["best"] if saved else snapshot(objective)
        del saved
        run = _Run(job, learner, ledger, best, CachedBatches(watched), train_context, board, path)
        status = process_group.broadcast(run.complete())
    return TrainResult(job, network.cpu().eval(), tuple(ledger.history), status)


def points_per_epoch(job: Job) -> int:
    """One, or enough for ``POINTS`` in all, as far as measuring stays within its share."""
    wanted = math.ceil(POINTS / job.recipe.epochs)
    affordable = MEASURING_SHARE * len(job.rows) / (FORWARD_SHARE * max(len(job.watch), 1))
    return max(1, min(wanted, int(affordable) if len(job.watch) else wanted))


@dataclass
class _Run:
    """``best`` has the weights of the ledger's best point, and until then the initial ones."""

    job: Job
    learner: Learner
    ledger: LossHistory
    best: dict[str, Tensor]
    watched: Callable[[], Iterable[Any]]
    train_context: TrainContext
    board: TensorBoardWriter
    path: Path | None
    unread: list[Tensor] = field(default_factory=list)

    def complete(self) -> Status:
        """Train to the end, and leave the weights to be shipped in the objective."""
        learner, ledger = self.learner, self.ledger
        try:
            self._train()
        finally:
            self._report(learner.total_steps)
        self._save()
        patience = self.job.recipe.patience
        status: Status = "finished"
        if ledger.diverged:
            status = "diverged"
        elif ledger.measured < learner.total_steps and not ledger.stalled(patience):
            status = "interrupted"
        if not (ledger.diverged or (ledger.best and (patience or status == "interrupted"))):
            with learner.average.applied():
                self.best = snapshot(learner.objective)
        learner.objective.load_state_dict(self.best, strict=False)
        return status

    def _train(self) -> None:
        learner, ledger = self.learner, self.ledger
        spacing = learner.steps_per_epoch / points_per_epoch(self.job)
        updates = train_steps(learner)
        reported, saved = -math.inf, monotonic()
        while True:
            passed = int(learner.step / spacing + 1e-9) > int(ledger.measured / spacing + 1e-9)
            due = passed or ledger.measured < learner.step == learner.total_steps
            if due and learner.process_group.is_leader:
                self._measure()
            if self.train_context.should_stop(
                ledger.diverged or ledger.stalled(self.job.recipe.patience)
            ):
                return
            if (now := monotonic()) - reported >= REPORT_SECONDS:
                self._read()
                self._report(min(learner.step, learner.total_steps - 1))
                reported = now
            if now - saved >= CHECKPOINT_SECONDS:
                self._save()
                saved = monotonic()
            if (update := next(updates, None)) is None:
                return
            self.unread.append(update.loss)

    def _read(self) -> None:
        """Fetch the latest losses from the device, all at once."""
        if self.unread:
            for loss in torch.stack(self.unread).tolist():
                self.ledger.enter(loss)
            self.unread.clear()

    def _measure(self) -> None:
        """Add a point to the curves. If told to stop meanwhile, leave the point to the resume."""
        learner, ledger, stop = self.learner, self.ledger, self.train_context.stop
        self._read()
        if ledger.diverged or not ledger.loss_count:
            return
        dev_loss = mean_loss(learner, takewhile(lambda _: not stop.is_set(), self.watched()))
        if stop.is_set():
            return
        if not (self._finite() if dev_loss is None else math.isfinite(dev_loss)):
            ledger.diverged = True
            return
        epoch = learner.step / learner.steps_per_epoch
        point = ledger.close(epoch, dev_loss, learner.scheduled_rate(learner.step - 1))
        ledger.measured = learner.step
        self.board.add(point, ledger.updates)
        if point is ledger.best:
            with learner.average.applied():
                self.best = snapshot(learner.objective, wait=False)

    def _save(self) -> None:
        """A job that has diverged keeps its last sound checkpoint, to resume at a lower rate."""
        self._read()
        synchronize(self.learner.device)  # for the copy of the best weights
        if self.path and not self.ledger.diverged and self._finite():
            checkpoint.write(self.path, self.job, self.learner, self.ledger, self.best)

    def _finite(self) -> bool:
        parameters = self.learner.optimiser.parameters.values()
        return bool(torch.stack([p.isfinite().all() for p in parameters]).all())

    def _report(self, done: int) -> None:
        progress.advance(f"job:{self.job.name}", done, self.learner.total_steps)
