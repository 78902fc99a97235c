"""Training jobs on the compiled engine: one job on each core, on threads without the GIL."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from copy import deepcopy
from threading import Event

import numpy as np
import torch

from rung.core import progress
from rung.data.cache import BLOCK_CELLS, blocks, take
from rung.engine.compiled import CORES, warm_up
from rung.engine.data import DenseData
from rung.engine.job_progress import JobProgress, check
from rung.engine.kernels.memory import CHUNK
from rung.engine.trees.boosting import ForestTrainer, TreeInputs, forest_cost
from rung.engine.windows import descent_for, is_large
from rung.engine.work import cost, row_cost, step_cost
from rung.nets.bins import MAX_ROWS, evenly_spaced
from rung.nets.dense import DenseNet
from rung.settings.recipe import TREES
from rung.training.jobs import Job, Status, TrainContext, TrainResult

SLICE = 4e9  # work between two looks at the stop signal: about a tenth of a second


def fresh_network(data: DenseData, job: Job) -> DenseNet:
    """The job's untrained network, with bins and levels fitted to the job's own rows."""
    if isinstance(job.initial, DenseNet):
        network = deepcopy(job.initial)
        network.recipe = job.recipe
        return network
    generator = torch.Generator().manual_seed(job.seed)
    network = DenseNet(data.layout, data.outputs, job.recipe, generator)
    if network.first.binned:
        most = min(BLOCK_CELLS // data.layout.numbers, MAX_ROWS) if is_large(data) else MAX_ROWS
        sample = job.rows[evenly_spaced(len(job.rows), most)]
        network.fit_bins(take(data.numbers, sample), data.targets[sample], data.weights[sample])
    spans = blocks(len(job.rows), 8 * len(data.layout.levels))
    network.fit_levels(take(data.codes, job.rows[span]) for span in spans)
    return network


class JobTrainer:
    """Trains one job, in slices of work between the points of its history."""

    def __init__(self, data: DenseData, job: Job, stops: Sequence[Event]) -> None:
        self.job, self.stops, self.tracker = job, stops, JobProgress(data, job)
        seed = int(np.random.default_rng(job.seed).integers(2**63))
        self.descent = descent_for(fresh_network(data, job), data, job.rows, seed)
        shape, batch = (data.layout, data.outputs, job.recipe), self.descent.batch_size
        chunk = min(batch, CHUNK) * (row_cost(*shape) + step_cost(*shape) / batch)
        self.chunks = math.ceil(SLICE / chunk)
        self.tracker.begin(self.descent.total_loss(self.tracker.sample))

    def train_until(self, point: int) -> Status:
        """Train up to the step ``point``, and add it to the history."""
        descent, tracker = self.descent, self.tracker
        while descent.step < point:
            if any(stop.is_set() for stop in self.stops):
                return "interrupted"
            rates = tracker.rates(np.arange(descent.step, min(point, descent.step + self.chunks)))
            descent.advance(rates, self.chunks)
            if descent.diverged:
                return "diverged"
            if self.chunks < tracker.steps and descent.step < tracker.steps:
                progress.advance(f"job:{self.job.name}", descent.step, tracker.steps)
        dev_total = 0.0
        if tracker.dev_weight > 0:
            descent.settle()
            if not math.isfinite(dev_total := descent.total_loss(tracker.dev_rows)):
                return "diverged"
        if tracker.record(point, descent.take_train_loss(), dev_total):
            descent.publish()
        return "finished"

    def run(self) -> TrainResult:
        """Train until the job finishes, diverges or is stopped."""
        descent, tracker = self.descent, self.tracker
        status: Status = "finished"
        while status == "finished" and not tracker.is_over(descent.step):
            status = self.train_until(tracker.next_point(descent.step))
        if (status == "finished" and tracker.blown_up) or not np.isfinite(descent.parameters).all():
            status = "diverged"
        if not tracker.has_best:
            with np.errstate(all="ignore"):
                descent.publish()
        if self.chunks < tracker.steps:
            progress.advance(f"job:{self.job.name}", tracker.steps, tracker.steps)
        return TrainResult(self.job, descent.network.eval(), tuple(tracker.history), status)


def train_jobs(
    data: DenseData,
    jobs: Sequence[Job],
    train_context: TrainContext,
    tree_inputs: TreeInputs | None = None,
) -> Iterator[TrainResult]:
    """Train the jobs on the CPU, and yield each as it ends.

    The longest start first, so that the cores finish together. Jobs of boosted trees need
    ``tree_inputs``.
    """
    for job in jobs:
        if job.recipe.model != TREES:
            check(job)
    warm_up()
    stops = (train_context.stop, closed := Event())

    def work(job: Job) -> float:
        if tree_inputs and job.recipe.model == TREES:
            return forest_cost(tree_inputs, data.outputs, job.recipe, len(job.rows))
        return cost(data.layout, data.outputs, job.recipe, len(job.rows))

    def run(job: Job) -> TrainResult | None:
        if any(stop.is_set() for stop in stops):
            return None
        if tree_inputs and job.recipe.model == TREES:
            return ForestTrainer(data, tree_inputs, job, stops).run()
        return JobTrainer(data, job, stops).run()

    with ThreadPoolExecutor(CORES, thread_name_prefix="rung-engine") as pool:
        try:
            longest_first = sorted(jobs, key=work, reverse=True)
            for future in as_completed(pool.submit(run, job) for job in longest_first):
                if trained := future.result():
                    yield trained
        finally:
            closed.set()
