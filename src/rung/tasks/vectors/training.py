"""One job on a kernel: its threads, its curves, its checkpoints and Ctrl-C."""

import json
import math
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic, perf_counter

import numpy as np
import torch
from pydantic import TypeAdapter

from rung.core import progress
from rung.core.records import Epoch
from rung.engine.compiled import CORES
from rung.nets.text.words import Embeddings
from rung.settings import Settings
from rung.tasks.vectors.corpus import Passages
from rung.tasks.vectors.kernels import Glove, Step, Word2vec
from rung.tasks.vectors.negative_sampling import NegativeSampler
from rung.tasks.vectors.scoring import scores_of
from rung.training import checkpoint, runner
from rung.training.jobs import Job, Status, TrainContext, TrainResult
from rung.training.tensorboard import TensorBoardWriter

KERNELS = ("skipgram", "cbow", "glove")
_STEPS_AHEAD = 3
_KEY, _JOB = "rung.kernel.1", "job"


@dataclass
class Position:
    """How far a job has come.

    ``done`` steps into the epoch that follows ``history``, with their summed ``loss``.
    """

    history: list[Epoch] = field(default_factory=list)
    done: int = 0
    loss: float = 0.0
    predictions: int = 0


_POSITION = TypeAdapter(Position)


class KernelTrainer:
    """Trains one word2vec or GloVe job on several threads."""

    def __init__(
        self,
        job: Job,
        network: Embeddings,
        passages: Passages,
        sampler: NegativeSampler,
        settings: Settings,
        train_context: TrainContext,
    ) -> None:
        self.job, self.network, self.passages, self.sampler = job, network, passages, sampler
        self.train_context, self.threads = train_context, settings.threads or CORES
        self.path = (
            train_context.checkpoints and train_context.checkpoints / f"{job.name}.checkpoint"
        )
        self.saved = monotonic()
        self.kernel = (
            Glove(job, network, passages, sampler, settings.counts_mb, train_context.stop)
            if job.recipe.model == "glove"
            else Word2vec(job, network, passages, sampler)
        )

    def run(self) -> TrainResult:
        """Train, from the job's checkpoint if it has one. That stays for the caller to delete."""
        job, network, folder = self.job, self.network, self.train_context.tensorboard
        state = self._restore(self.path) if self.path and self.path.exists() else Position()
        status: Status = "finished"
        with closing(TensorBoardWriter(folder and folder / job.name, len(state.history))) as board:
            while status == "finished" and (epoch := len(state.history)) < job.recipe.epochs:
                steps = self.kernel.steps(epoch)
                status = self._epoch(steps, state)
                if status != "diverged" and state.done:
                    at = epoch + state.done / len(steps)
                    loss = state.loss / max(state.predictions, 1)
                    point = Epoch(at, loss, self.held_out(), self.kernel.rate(at))
                    state = Position([*state.history, point])
                    board.add(point, len(state.history))
        self._report(job.recipe.epochs)
        for table in (network.inputs, network.outputs):
            table.data = table.data.contiguous()
        return TrainResult(job, network.eval(), tuple(state.history), status)

    def timed(self) -> tuple[float, float]:
        """The seconds of an epoch's steps, and those of measuring it."""
        began = perf_counter()
        list(self._run_steps(self.kernel.steps(0), lambda: False))
        stepped = perf_counter()
        self.held_out()
        return stepped - began, perf_counter() - stepped

    def held_out(self) -> float | None:
        """The mean loss on the job's dev rows, or ``None`` if they give no prediction."""
        self.kernel.calibrate()
        scores = scores_of(self.network, self.sampler, self.passages, self.job.watch)
        count = sum(count for _, count in scores)
        return sum(total for total, _ in scores) / count if count else None

    def _epoch(self, steps: Sequence[Step], state: Position) -> Status:
        """A job that has diverged keeps its last sound checkpoint, to resume at a lower rate."""
        epoch, stop = len(state.history), self.train_context.stop
        end = math.ceil(len(steps) * min(self.job.recipe.epochs - epoch, 1))
        while stop.is_set() or state.done < end:  # A stop leaves GloVe too few steps to judge.
            if stop.is_set():
                self._save(state)
                return "interrupted"
            for loss, predictions in self._run_steps(steps[state.done : end], self._pauses):
                state.done += 1
                state.loss += loss
                state.predictions += predictions
                self._report(epoch + state.done / len(steps))
                if not state.loss <= self.kernel.worst_loss * state.predictions:
                    return "diverged"
            if self._is_due():
                self._save(state)
        return "finished"

    def _run_steps(
        self, steps: Sequence[Step], pauses: Callable[[], bool]
    ) -> Iterator[tuple[float, int]]:
        """Every step that starts is finished and counted, so that a pause is an exact place."""
        running: deque[Future[tuple[float, int]]] = deque()
        with ThreadPoolExecutor(self.threads) as pool:
            for step in steps:
                running.append(pool.submit(step))
                if len(running) >= _STEPS_AHEAD * self.threads:
                    yield running.popleft().result()
                if pauses():
                    break
            while running:
                yield running.popleft().result()

    def _is_due(self) -> bool:
        return bool(self.path) and monotonic() - self.saved >= runner.CHECKPOINT_SECONDS

    def _pauses(self) -> bool:
        return self.train_context.stop.is_set() or self._is_due()

    def _save(self, state: Position) -> None:
        if self.path:
            header = {_KEY: _POSITION.dump_json(state).decode(), _JOB: _fingerprint(self.job)}
            sums = {"sums": torch.from_numpy(self.kernel.sums)}
            checkpoint.save(
                self.path, header, {"network": self.network.state_dict(), "kernel": sums}
            )
        self.saved = monotonic()

    def _restore(self, path: Path) -> Position:
        """Load the weights and the optimiser's sums. If they do not fit, the job begins again."""
        try:
            header, parts = checkpoint.load(path)
            position, trained = _POSITION.validate_json(header[_KEY]), header[_JOB]
        except checkpoint.DAMAGE:
            progress.warn(f"{path} is damaged, so the vectors are trained from the beginning.")
            return Position()
        if trained != _fingerprint(self.job):
            progress.warn(
                "More than the rate or the epochs has changed, so the vectors begin again."
            )
            return Position()
        self.network.load_state_dict(parts["network"])
        self.kernel.sums[...] = parts["kernel"]["sums"].numpy()
        return position

    def _report(self, epochs: float) -> None:
        progress.advance(f"job:{self.job.name}", epochs, self.job.recipe.epochs)


def _fingerprint(job: Job) -> str:
    """What may not change if the job is to go on."""
    recipe = job.recipe.model_dump(mode="json", exclude={"learning_rate", "epochs"})
    return json.dumps([recipe, job.seed, zlib.crc32(np.asarray(job.rows, "<i8").tobytes())])
