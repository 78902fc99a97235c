"""A brief timing of the loop, from which a budget of seconds becomes a count of epochs."""

from copy import deepcopy
from itertools import repeat
from time import perf_counter

from torch import nn

from rung.settings import Recipe
from rung.training.batches import Batches
from rung.training.devices import synchronize
from rung.training.distributed import SINGLE_PROCESS, ProcessGroup
from rung.training.loop import Learner, train_steps

WARM_UP_SECONDS = 0.15
TIMED_SECONDS = 0.5
_STEPS_TO_CAPTURE = 64
"""By then the usual shapes of batch have their CUDA graphs."""


def seconds_per_step(
    objective: nn.Module,
    batches: Batches,
    recipe: Recipe,
    device: str,
    span: float = TIMED_SECONDS,
    process_group: ProcessGroup = SINGLE_PROCESS,
) -> float:
    """Seconds to load one batch and train a copy of the objective on it."""
    learner = Learner(deepcopy(objective), batches, recipe, 0, device, process_group)
    updates = train_steps(learner, repeat(1e-8))
    next(updates)  # Compiles kernels and allocates the optimiser's state.
    while learner.graphs.enabled and learner.step < _STEPS_TO_CAPTURE:
        next(updates)
    for seconds in (WARM_UP_SECONDS * span / TIMED_SECONDS, span):
        first, start = learner.step, perf_counter()
        while learner.step == first or not process_group.should_stop(
            None, perf_counter() - start >= seconds
        ):
            next(updates)
        synchronize(device)
    return (perf_counter() - start) / ((learner.step - first) * recipe.accumulate)
