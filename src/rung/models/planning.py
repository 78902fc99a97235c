"""Planning the model size and the epochs of a network on sequences, by data and budget.

The size follows from nominal work, so it is the same on every machine. Only epochs are timed.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from rung.core.errors import RungError
from rung.data.splits import Split
from rung.models import budgets
from rung.settings import Recipe, Settings
from rung.task import Examples, Plan, ProbeBudget
from rung.training.jobs import TrainContext
from rung.training.memory import reuse_freed_memory

WORK = 0.4 * budgets.WORK
"""What two minutes pay for: small matrices run slower than convolutions do."""
STEP_WORK = 4e8
"""The overhead of one step, which is about 10 ms."""
COMMON: dict[str, Any] = {
    "optimizer": "muon",
    "init": "lecun",
    "clip_norm": 1.0,
    "beta2": 0.98,
    "weight_decay": 0.05,
}
_ADAM_SHARE, _MAX_DROPOUT, _MIN_STEPS = 0.4, 0.5, 300

Shape = tuple[int, ...]


@dataclass(frozen=True)
class SizeSchedule:
    """The model sizes that a task may use, and the hyperparameters of each.

    Of ``shapes``, from the smallest up, the largest is taken that the work pays ``enough`` epochs
    of and that has at most ``most_weights``. ``values`` gives the recipe of a shape for some
    epochs. An epoch is ``items`` runs of the input that the task's ``layers`` describes. A run
    without a budget does ``work`` times the usual.
    """

    shapes: tuple[Shape, ...]
    values: Callable[[Shape, float], dict[str, Any]]
    items: float
    enough: float
    most_epochs: float
    most_weights: float = math.inf
    work: float = 1.0
    scoring_share: float = budgets.SCORING_SHARE


def recipe_of(values: dict[str, Any], settings: Settings) -> Recipe:
    """A recipe from ``values`` over the defaults, with a lower rate if Muon is replaced."""
    values, fixed = COMMON | values, settings.fixed()
    if values["optimizer"] == "muon" != fixed.get("optimizer", "muon"):
        values["learning_rate"] *= _ADAM_SHARE
    return budgets.recipe_of(values, fixed)


def plan(
    task: Any,
    schedule: SizeSchedule,
    examples: Examples,
    split: Split,
    seconds: float | None,
    train_context: TrainContext,
) -> Plan:
    """Choose the largest affordable size of ``schedule``, and its epochs."""
    reuse_freed_memory()
    settings: Settings = task.settings
    fixed, networks = settings.fixed(), budgets.network_count(settings, split)
    work = (
        WORK * budgets.budget_share(settings) * (1 / networks if settings.budget else schedule.work)
    )

    def recipe(shape: Shape, epochs: float) -> Recipe:
        epochs = fixed.get("epochs", epochs)
        return recipe_of(
            schedule.values(shape, epochs) | {"hidden": shape, "epochs": epochs}, settings
        )

    def paid(shape: Shape) -> tuple[float, int]:
        with torch.random.fork_rng(devices=[]):
            layers = task.layers(task.network(recipe(shape, schedule.enough)))
        cost = schedule.items * sum(layer.operations for layer in layers)
        return work / max(cost, 1), sum(layer.parameters for layer in layers)

    if schedule.shapes[0] and not fixed.get("hidden", True):
        raise RungError("This network needs a layer, such as --set hidden=[128].")
    shape, *larger = [tuple(fixed["hidden"])] if "hidden" in fixed else schedule.shapes
    epochs, _ = paid(shape)
    for other in larger:
        affordable, weights = paid(other)
        if affordable < schedule.enough or weights > schedule.most_weights:
            break
        shape, epochs = other, affordable
    counts: dict[str, Any] = {"hidden": shape} if seconds is not None and larger else {}
    paid_epochs = epochs
    steps = max(schedule.items / (recipe(shape, 1).batch_size or schedule.items), 1)
    least = _MIN_STEPS / steps
    most = min(max(schedule.most_epochs, least), budgets.MAX_EPOCHS_IN_A_BUDGET)
    if seconds is not None and "epochs" not in fixed:
        timed, per_network = recipe(shape, min(epochs, most)), seconds / networks
        epochs = budgets.affordable_epochs(
            task, examples, split, train_context, timed, per_network, schedule.scoring_share
        )
        counts["epochs"] = epochs = budgets.round_epochs(min(epochs, most))
    else:
        epochs = budgets.round_epochs(float(np.clip(epochs, min(least, most), most)))
    chosen = recipe(shape, epochs)
    # Only classes and numbers can be averaged, and so gain much from further trials.
    counts |= budgets.hardware_counts(
        chosen, schedule.items, settings, paid_epochs * bool(task.answers.heads)
    )
    search = budgets.loop_plan(chosen, settings, split, counts)
    ensemble = search.ensemble if task.answers.heads else 1
    items = schedule.items / budgets.training_rows(split)
    probing = ProbeBudget(regularise=_regularise, step_work=STEP_WORK)
    return replace(search, ensemble=ensemble, probing=probing, items=items)


def _regularise(recipe: Recipe) -> dict[str, Any]:
    changes = ProbeBudget().regularise(recipe)
    if not isinstance(recipe.dropout, tuple) and recipe.dropout < _MAX_DROPOUT:
        changes["dropout"] = budgets.two_digits(recipe.dropout + 0.1)
    return changes
