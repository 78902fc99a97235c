"""The learning-rate finder: raise the rate step by step and watch the loss (Smith 2017)."""

import math
from copy import deepcopy
from threading import Event

import numpy as np
from torch import nn

from rung.settings import Recipe
from rung.training.batches import Batches
from rung.training.distributed import SINGLE_PROCESS, ProcessGroup
from rung.training.loop import Learner, train_steps

RATES = np.geomspace(1e-6, 10, 71)
WINDOW = 7
CUSTOMARY, ADAPTIVE = {"sgd": 0.1, "momentum": 0.01}, 1e-3


def _sweep(learner: Learner, stop: Event | None) -> np.ndarray:
    """The loss at each of ``RATES``, until it takes off."""
    losses: list[float] = []
    for update in train_steps(learner, RATES.tolist()):
        loss = update.loss.item()
        if learner.process_group.should_stop(stop, not math.isfinite(loss)):
            break
        losses.append(loss)
        start = np.mean(losses[:WINDOW])
        if len(losses) > 2 * WINDOW and min(losses[-3:]) > start + abs(start):
            break
    return np.array(losses)


def find_rate(
    objective: nn.Module,
    batches: Batches,
    recipe: Recipe,
    seed: int,
    device: str = "cpu",
    stop: Event | None = None,
    process_group: ProcessGroup = SINGLE_PROCESS,
) -> float:
    """Find a learning rate by a range test on a copy of the objective.

    It is a tenth of the rate at which the smoothed loss has made nearly all of its fall.

    A schedule that warms up bears more, and gets a third. Where the fall is lost in the noise
    between batches, the optimiser's customary rate stands in, kept well below the take-off.
    """
    learner = Learner(
        deepcopy(objective), batches, recipe.changed(ema=0), seed, device, process_group
    )
    losses = _sweep(learner, stop)
    rate = min(CUSTOMARY.get(recipe.optimizer, ADAPTIVE), RATES[max(len(losses) - 1, 0)] / 30)
    if len(losses) > 2 * WINDOW:
        smooth = np.convolve(losses, np.full(WINDOW, 1 / WINDOW), mode="valid")
        flat = losses[: 2 * WINDOW]
        fall = flat.mean() - smooth.min()
        if fall > 3 * flat.std() / math.sqrt(WINDOW):
            bottom = np.argmax(smooth <= smooth.min() + 0.05 * fall) + WINDOW // 2
            warms_up = recipe.warmup > 0 and recipe.schedule in ("cosine", "transformer")
            rate = RATES[bottom] / (3 if warms_up else 10)
    return process_group.broadcast(float(f"{rate:.2g}"))
