"""A belief net through the loop: one machine after another, each with a schedule of its own."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from rung.jobs import Job, Status, TrainContext, TrainResult
from rung.nets.generative.dbn import Dbn
from rung.records import Epoch
from rung.tasks.generative.objective import ContrastiveDivergence, VisibleBatch
from rung.training.batches import Batches
from rung.training.rng import derive_seed, seeded
from rung.training.runner import run_job

_CHAINS, _STEPS_A_UNIT, _MIN_STEPS, _MAX_STEPS = 64, 20, 200, 10_000


def train_layerwise(
    job: Job,
    network: Dbn,
    sample: Tensor,
    batches: Callable[[Job], Batches],
    watched: Callable[[], Iterable[VisibleBatch]],
    train_context: TrainContext,
) -> TrainResult:
    """A finished layer keeps its checkpoint, so a resumed job goes straight through it."""
    histories: list[Sequence[Epoch]] = []
    status: Status = "finished"
    for layer in range(len(network.layers)):
        own = replace(
            job, name=f"{job.name}-layer-{layer + 1}", seed=derive_seed(job.seed, "layer", layer)
        )
        objective = ContrastiveDivergence(network, job.recipe, layer)
        trained = run_job(own, network, objective, batches(own), watched, train_context)
        histories.append(trained.history)
        if job.initial is None:
            with seeded(own.seed):
                network.start(sample, layer + 1)
        if (status := trained.status) != "finished":
            break
    top = network.machines[-1]
    steps = min(max(_STEPS_A_UNIT * top.units.width, _MIN_STEPS), _MAX_STEPS)
    with seeded(derive_seed(job.seed, "partition")), torch.no_grad():
        network.log_partition.copy_(top.log_partition(_CHAINS, steps))
    return TrainResult(job, network, _averaged([one for one in histories if one]), status)


def _averaged(histories: Sequence[Sequence[Epoch]]) -> tuple[Epoch, ...]:
    """The layers' mean losses after as many epochs each. One that stopped early keeps its last."""
    points = []
    longest: Sequence[Epoch] = max(histories, key=lambda one: len(one)) if histories else ()
    for place, point in enumerate(longest):
        each = [history[min(place, len(history) - 1)] for history in histories]
        train = sum(one.train_loss for one in each) / len(each)
        dev = point.dev_loss and sum(one.dev_loss or 0 for one in each) / len(each)
        points.append(replace(point, train_loss=train, dev_loss=dev))
    return tuple(points)
