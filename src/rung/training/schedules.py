"""Learning-rate schedules, as pure functions of the step, shared by the loop and the engine.

Cosine decay follows Loshchilov and Hutter (2017), and the inverse square root after a linear
warm-up follows Vaswani et al. (2017).
"""

from typing import overload

import numpy as np

from rung.core.errors import RungError
from rung.settings import Recipe

DECAY_RATES = {"inverse_time": 1.0, "exponential": 0.1, "step": 0.5}


@overload
def rate_factor(recipe: Recipe, step: int, total_steps: int, steps_per_epoch: float) -> float: ...
@overload
def rate_factor(
    recipe: Recipe, step: np.ndarray, total_steps: int, steps_per_epoch: float
) -> np.ndarray: ...
def rate_factor(
    recipe: Recipe, step: int | np.ndarray, total_steps: int, steps_per_epoch: float
) -> float | np.ndarray:
    """The share of the peak rate at the 0-based update ``step``, or at each of an array of them.

    The count of epochs done is fractional, so every schedule but ``step`` falls smoothly.
    """
    steps = np.asarray(step, dtype=np.float64)
    epochs = steps / steps_per_epoch
    warm = round(recipe.warmup * total_steps)
    rising = (steps + 1) / max(warm, 1)
    match recipe.schedule:
        case "constant":
            factor = np.ones_like(steps)
        case "inverse_time":
            factor = 1 / (1 + _decay_rate(recipe) * epochs)
        case "exponential":
            factor = (1 - _decay_rate(recipe)) ** epochs
        case "inverse_sqrt":
            factor = 1 / np.sqrt(1 + epochs)
        case "step":
            # The small term keeps 0.3 / 0.1 from rounding down to two drops.
            factor = (1 - _decay_rate(recipe)) ** np.floor(epochs / recipe.decay_every + 1e-9)
        case "cosine":
            share = np.clip((steps - warm) / max(total_steps - warm, 1), 0, 1)
            factor = np.minimum(rising, (1 + np.cos(np.pi * share)) / 2)
        case "transformer":
            factor = np.minimum(rising, 1 / np.sqrt(rising))
    return factor if np.ndim(step) else float(factor)


def _decay_rate(recipe: Recipe) -> float:
    rate = DECAY_RATES[recipe.schedule] if recipe.decay_rate is None else recipe.decay_rate
    if rate >= 1 and recipe.schedule != "inverse_time":
        raise RungError(
            f"The schedule {recipe.schedule!r} multiplies the rate by 1 − decay_rate, so "
            f"decay_rate must be below 1, not {rate:g}. Try --set decay_rate=0.1."
        )
    return rate
