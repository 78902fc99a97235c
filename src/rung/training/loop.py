"""The one training loop: a generator that yields after each update of the weights.

It sees an objective, which is a module from a batch to named losses, and batches. Early stopping,
checkpoints, the rate finder and timing are ``for`` loops over it.
"""

import math
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rung.errors import RungError
from rung.settings import Recipe
from rung.team import ALONE, Team
from rung.training.average import Average
from rung.training.batches import Batches
from rung.training.chance import derive, seeded
from rung.training.devices import autocast, compute_type
from rung.training.optimisers import Optimiser
from rung.training.schedules import rate_factor
from rung.training.sharing import Sharing
from rung.training.weights import evaluating


@dataclass(frozen=True, eq=False)
class Update:
    """One change of the weights. ``step`` counts the updates made, this one included.

    The losses stay on the device, without their graphs: reading one waits for the device.
    """

    step: int
    learning_rate: float
    loss: Tensor
    losses: dict[str, Tensor]


class Learner:
    """Everything that training changes: the objective, the optimiser, the average and the step."""

    def __init__(
        self,
        objective: nn.Module,
        batches: Batches,
        recipe: Recipe,
        seed: int,
        device: str = "cpu",
        team: Team = ALONE,
    ) -> None:
        self.objective, self.batches, self.recipe = objective, batches, recipe
        self.seed, self.device, self.team = seed, device, team
        self.step = 0
        self.steps_per_epoch = batches.steps_per_epoch / recipe.accumulate
        self.total_steps = max(1, math.ceil(recipe.epochs * self.steps_per_epoch - 1e-9))
        materialise(objective, batches, seed, device)
        self.autocast = autocast(objective, recipe.precision, device)
        # Small gradients vanish in float16 unless the loss is scaled up first.
        narrow = compute_type(objective, recipe.precision, device) == torch.float16
        self.scaler = torch.amp.GradScaler(torch.device(device).type, enabled=narrow)
        self.optimiser = Optimiser(objective, recipe, self.scaler)
        self.sharing = Sharing(team, objective, batches, device) if team.size > 1 else None
        self.average = Average(objective, recipe.ema)

    def scheduled_rate(self, step: int) -> float:
        if self.recipe.learning_rate is None:
            raise RungError("The recipe has no learning_rate. Set one, or ask the rate finder.")
        factor = rate_factor(self.recipe, step, self.total_steps, self.steps_per_epoch)
        return self.recipe.learning_rate * factor


def materialise(objective: nn.Module, batches: Batches, seed: int, device: str) -> None:
    """Move the objective to the device, and give its lazy layers their shapes and weights."""
    objective.to(device)
    if any(map(nn.parameter.is_lazy, objective.parameters())):
        with seeded(derive(seed, "lazy"), device), evaluating(objective), torch.no_grad():
            objective(batches(0))


def descend(learner: Learner, rates: Iterable[float] | None = None) -> Iterator[Update]:
    """Train from the learner's step to the end of its schedule, or once for each of ``rates``.

    The caller may stop after any update, and a later call goes on as if it had not.
    """
    if rates is None:
        rates = map(learner.scheduled_rate, range(learner.step, learner.total_steps))
    learner.objective.train()
    learner.optimiser.clear()
    for rate in rates:
        with seeded(derive(learner.seed, "step", learner.step) + learner.team.rank, learner.device):
            loss, losses = _backpropagate(learner)
        learner.optimiser.step(rate)
        learner.average.update()
        learner.step += 1
        yield Update(learner.step, rate, loss, losses)


@torch.enable_grad()
def _backpropagate(learner: Learner) -> tuple[Tensor, dict[str, Tensor]]:
    """Gather the mean gradient of this update's batches. Return their mean loss, and its parts."""
    count, sharing = learner.recipe.accumulate, learner.sharing
    means: dict[str, Tensor] = {}
    indices = range(learner.step * count, (learner.step + 1) * count)
    for index in indices:
        if sharing:
            batch, factor = sharing.part(index)
            with sharing.exchanging(index == indices[-1]):
                losses = _add_gradient(learner, sharing.model, batch, factor / count)
        else:
            losses = _add_gradient(learner, learner.objective, learner.batches(index), 1 / count)
        for name, loss in losses.items():
            means[name] = means[name] + loss.detach() if name in means else loss.detach()
    means = sharing.averaged(means) if sharing else means
    return _total(means), means


def _add_gradient(
    learner: Learner, objective: nn.Module, batch: Any, factor: float
) -> dict[str, Tensor]:
    with learner.autocast:
        losses = objective(batch)
    if factor != 1:
        losses = {name: loss * factor for name, loss in losses.items()}
    learner.scaler.scale(_total(losses)).backward()
    return losses


def mean_loss(learner: Learner, batches: Iterable[Any]) -> float | None:
    """The loss of the weights that would be shipped, in eval mode; None if there is no batch.

    A batch counts in proportion to its ``len``, where it has one.
    """
    losses, sizes = [], []
    with (
        learner.average.applied(),
        evaluating(learner.objective),
        seeded(derive(learner.seed, "watch"), learner.device),
        torch.no_grad(),
    ):
        for batch in batches:
            with learner.autocast:
                losses.append(_total(learner.objective(batch)))
            sizes.append(len(batch) if isinstance(batch, Sized) else 1)
    if not losses:
        return None
    return float(np.average(torch.stack(losses).tolist(), weights=sizes))


def _total(losses: dict[str, Tensor]) -> Tensor:
    first, *others = losses.values()
    return sum(others, first)
