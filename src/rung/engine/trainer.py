"""The engine behind the door of ``rung.jobs``: one job on each core, on threads without the GIL."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from copy import deepcopy
from threading import Event

import numpy as np
import torch

from rung import progress
from rung.data.cache import BLOCK_CELLS, blocks, take
from rung.engine.compiled import CORES, warm_up
from rung.engine.data import DenseData
from rung.engine.kernels.memory import CHUNK
from rung.engine.windows import descent_for, is_large
from rung.engine.work import cost, row_cost, step_cost, steps_of
from rung.errors import RungError
from rung.jobs import Job, Status, Trained, Workshop
from rung.nets.bins import MOST_ROWS, spread
from rung.nets.dense import DenseNet
from rung.records import Epoch
from rung.settings import Recipe
from rung.training.ledger import BLOW_UP
from rung.training.schedules import rate_factor

POINTS = 12
WATCHED, WATCHED_WITH_PATIENCE = 2048, 16384
SLICE = 4e9  # work between two looks at the stop signal: about a tenth of a second


def supports(recipe: Recipe) -> bool:
    """Whether the engine has all that ``recipe`` asks for. If not, the general loop does."""
    extras = (recipe.ema, recipe.mixup, recipe.input_noise, recipe.weight_noise, recipe.adversarial)
    plain = recipe.norm == "none" and recipe.accumulate == 1 and not any(extras)
    return plain and recipe.learning_rate is not None and recipe.optimizer != "muon"


def fresh_network(data: DenseData, job: Job) -> DenseNet:
    """The job's untrained network, with bins and levels fitted to the job's own rows."""
    if isinstance(job.initial, DenseNet):
        return deepcopy(job.initial)
    generator = torch.Generator().manual_seed(job.seed)
    network = DenseNet(data.layout, data.outputs, job.recipe, generator)
    if network.first.binned:
        most = min(BLOCK_CELLS // data.layout.numbers, MOST_ROWS) if is_large(data) else MOST_ROWS
        sample = job.rows[spread(len(job.rows), most)]
        network.fit_bins(take(data.numbers, sample), data.targets[sample], data.weights[sample])
    spans = blocks(len(job.rows), 8 * len(data.layout.levels))
    network.fit_levels(take(data.codes, job.rows[span]) for span in spans)
    return network


class Trial:
    """One job's course: slices of training between the points of its history."""

    def __init__(self, data: DenseData, job: Job, stops: Sequence[Event]) -> None:
        self.job, self.stops, recipe = job, stops, job.recipe
        self.per_epoch, self.steps = steps_of(recipe, len(job.rows))
        seed = int(np.random.default_rng(job.seed).integers(2**63))
        self.descent = descent_for(fresh_network(data, job), data, job.rows, seed)
        most = WATCHED_WITH_PATIENCE if recipe.patience else WATCHED
        self.watch = data.positions(job.watch)[spread(len(job.watch), most)]
        self.watch_weight = float(data.weights[self.watch].sum(dtype=float))
        shape, batch = (data.layout, data.outputs, recipe), self.descent.batch_size
        chunk = min(batch, CHUNK) * (row_cost(*shape) + step_cost(*shape) / batch)
        self.chunks = math.ceil(SLICE / chunk)
        self.history: list[Epoch] = []
        sample = self.descent.order[spread(len(job.rows), CHUNK)]
        first_loss = self.descent.total_loss(sample) / (len(sample) * len(data.heads))
        self.ceiling = BLOW_UP * max(first_loss, 1.0)

    def points(self) -> list[int]:
        if self.job.recipe.patience:
            return [*range(self.per_epoch, self.steps, self.per_epoch), self.steps]
        return sorted({math.ceil(self.steps * point / POINTS) for point in range(1, POINTS + 1)})

    def rates(self, steps: np.ndarray) -> np.ndarray:
        recipe = self.job.recipe
        return recipe.learning_rate * rate_factor(recipe, steps, self.steps, self.per_epoch)

    def train_until(self, point: int) -> Status:
        """Train up to the step ``point``, and add it to the history."""
        descent = self.descent
        while descent.step < point:
            if any(stop.is_set() for stop in self.stops):
                return "interrupted"
            rates = self.rates(np.arange(descent.step, min(point, descent.step + self.chunks)))
            descent.advance(rates, self.chunks)
            if descent.diverged:
                return "diverged"
            if self.chunks < self.steps and descent.step < self.steps:
                progress.advance(f"job:{self.job.name}", descent.step, self.steps)
        dev_loss = None
        if self.watch_weight > 0:
            descent.settle()
            dev_loss = descent.total_loss(self.watch) / self.watch_weight
            if not math.isfinite(dev_loss):
                return "diverged"
        train_loss, rate = descent.take_train_loss(), float(rates[-1])
        self.history.append(Epoch(point / self.per_epoch, train_loss, dev_loss, rate))
        return "finished"

    def run(self) -> Trained:
        descent, patience = self.descent, self.job.recipe.patience
        status: Status = "finished"
        best, waited = math.inf, 0
        for point in self.points():
            if (status := self.train_until(point)) != "finished":
                break
            if patience and (dev_loss := self.history[-1].dev_loss) is not None:
                if dev_loss < best:
                    best, waited = dev_loss, 0
                    descent.publish()
                elif (waited := waited + 1) >= patience:
                    break
        blown_up = status == "finished" and self.history[-1].train_loss > self.ceiling
        if blown_up or not np.isfinite(descent.parameters).all():
            status = "diverged"
        if best == math.inf:
            with np.errstate(all="ignore"):
                descent.publish()
        if self.chunks < self.steps:
            progress.advance(f"job:{self.job.name}", self.steps, self.steps)
        return Trained(self.job, descent.network.eval(), tuple(self.history), status)


def train_jobs(data: DenseData, jobs: Sequence[Job], workshop: Workshop) -> Iterator[Trained]:
    """Yield each job as it ends. The longest start first, so that the cores finish together."""
    for job in jobs:
        if not supports(job.recipe):
            raise ValueError(f"The job {job.name!r} needs the general loop.")
        if not len(job.rows):
            raise RungError(f"The job {job.name!r} has no rows to train on.")
    warm_up()
    stops = (workshop.stop, closed := Event())

    def work(job: Job) -> float:
        return cost(data.layout, data.outputs, job.recipe, len(job.rows))

    def run(job: Job) -> Trained | None:
        return None if any(stop.is_set() for stop in stops) else Trial(data, job, stops).run()

    with ThreadPoolExecutor(CORES, thread_name_prefix="rung-engine") as pool:
        try:
            longest_first = sorted(jobs, key=work, reverse=True)
            for future in as_completed(pool.submit(run, job) for job in longest_first):
                if trained := future.result():
                    yield trained
        finally:
            closed.set()
