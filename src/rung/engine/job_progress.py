"""A job's learning rates, loss history, early stopping and divergence, on either engine."""

import math

import numpy as np

from rung.core.errors import RungError
from rung.core.records import Epoch
from rung.engine.data import DenseData
from rung.engine.work import steps_of
from rung.nets.bins import evenly_spaced
from rung.settings import Recipe
from rung.training.history import BLOW_UP
from rung.training.jobs import Job
from rung.training.schedules import rate_factor

POINTS = 12
MAX_DEV_ROWS, MAX_DEV_ROWS_WITH_PATIENCE = 2048, 16384
SAMPLE_ROWS = 128


def supports(recipe: Recipe) -> bool:
    """Whether the engine has all that ``recipe`` asks for. If not, the general loop does."""
    extras = (recipe.ema, recipe.mixup, recipe.input_noise, recipe.weight_noise, recipe.adversarial)
    plain = recipe.norm == "none" and recipe.accumulate == 1 and not any(extras)
    return plain and recipe.learning_rate is not None and recipe.optimizer != "muon"


def check(job: Job) -> None:
    """Raise unless the engine can train ``job``."""
    if not supports(job.recipe):
        raise ValueError(f"The job {job.name!r} needs the general loop.")
    if not len(job.rows):
        raise RungError(f"The job {job.name!r} has no rows to train on.")


class JobProgress:
    """Tracks one job's schedule, loss history and early stopping.

    The dev loss is measured on ``dev_rows``, and the loss before training on ``sample``.

    A *total* is Σ weight·loss over those rows, in eval mode and without smoothing.
    """

    def __init__(self, data: DenseData, job: Job) -> None:
        self.recipe, self.heads = job.recipe, len(data.heads)
        self.per_epoch, self.steps = steps_of(job.recipe, len(job.rows))
        most = MAX_DEV_ROWS_WITH_PATIENCE if job.recipe.patience else MAX_DEV_ROWS
        self.dev_rows = data.positions(job.watch)[evenly_spaced(len(job.watch), most)]
        self.dev_weight = float(data.weights[self.dev_rows].sum(dtype=float))
        self.sample = data.positions(job.rows[evenly_spaced(len(job.rows), SAMPLE_ROWS)])
        self.history: list[Epoch] = []
        self.ceiling, self.best, self.waited = math.inf, math.inf, 0

    def begin(self, total: float) -> None:
        """Set the loss that counts as divergence, from the total on ``sample`` before training."""
        self.ceiling = BLOW_UP * max(total / (len(self.sample) * self.heads), 1.0)

    def next_point(self, step: int) -> int:
        """The first step after ``step`` at which the history gets a point."""
        if self.recipe.patience:
            return min((step // self.per_epoch + 1) * self.per_epoch, self.steps)
        return -(-self.steps * (step * POINTS // self.steps + 1) // POINTS)

    def rates(self, steps: np.ndarray) -> np.ndarray:
        """The learning rate at each of ``steps``."""
        recipe = self.recipe
        return recipe.learning_rate * rate_factor(recipe, steps, self.steps, self.per_epoch)

    def record(self, step: int, train_loss: float, dev_total: float) -> bool:
        """Add a point. Return whether a job that keeps its best weights has new ones."""
        dev_loss = dev_total / self.dev_weight if self.dev_weight > 0 else None
        rate = float(self.rates(np.array([step - 1]))[0])
        self.history.append(Epoch(step / self.per_epoch, train_loss, dev_loss, rate))
        if not self.recipe.patience or dev_loss is None:
            return False
        improved = dev_loss < self.best
        self.best, self.waited = (dev_loss, 0) if improved else (self.best, self.waited + 1)
        return improved

    def is_over(self, step: int) -> bool:
        return step >= self.steps or self.waited >= (self.recipe.patience or math.inf)

    @property
    def has_best(self) -> bool:
        return self.best < math.inf

    @property
    def blown_up(self) -> bool:
        return self.history[-1].train_loss > self.ceiling
