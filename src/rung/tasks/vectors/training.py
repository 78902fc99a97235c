"""One job on a kernel: its threads, its curves, its checkpoints and Ctrl-C."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from time import monotonic, perf_counter

from rung.core import progress
from rung.core.records import Epoch
from rung.engine.compiled import CORES
from rung.nets.text.words import Embeddings
from rung.settings import Settings
from rung.tasks.vectors import checkpoint
from rung.tasks.vectors.checkpoint import Position
from rung.tasks.vectors.corpus import Passages
from rung.tasks.vectors.kernels import Glove, Step, Word2vec
from rung.tasks.vectors.negative_sampling import NegativeSampler
from rung.tasks.vectors.scoring import scores_of
from rung.training import runner
from rung.training.jobs import Job, Status, TrainContext, TrainResult
from rung.training.tensorboard import TensorBoardWriter

KERNELS = ("skipgram", "cbow", "glove")
_STEPS_AHEAD = 3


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
        state = Position()
        if self.path:
            state = checkpoint.restore(self.path, job, network, self.kernel.sums)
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
            checkpoint.save(self.path, self.job, state, self.network, self.kernel.sums)
        self.saved = monotonic()

    def _report(self, epochs: float) -> None:
        progress.advance(f"job:{self.job.name}", epochs, self.job.recipe.epochs)
