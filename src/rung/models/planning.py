"""The default hyperparameters and sizes of networks on sequences, for the planner."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rung.core.errors import RungError
from rung.models import budgets
from rung.models.planner import Schedule, Shape
from rung.settings import Recipe, Settings
from rung.task import ProbeBudget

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
_ADAM_SHARE, _MAX_DROPOUT = 0.4, 0.5


@dataclass(frozen=True)
class SizeSchedule:
    """The model sizes that a task may use, and the hyperparameters of each.

    The fields are those of the planner's ``Schedule``, but ``values`` gives only the settings
    that differ from ``COMMON``, and ``work`` is a multiple of ``WORK``.
    """

    shapes: tuple[Shape, ...]
    values: Callable[[Shape, float], dict[str, Any]]
    items: float
    enough: float
    max_epochs: float
    max_weights: float = math.inf
    work: float = 1.0
    scoring_share: float = budgets.SCORING_SHARE


def recipe_of(values: dict[str, Any], settings: Settings) -> Recipe:
    """A recipe from ``values`` over the defaults, with a lower rate if Muon is replaced."""
    values, fixed = COMMON | values, settings.fixed()
    if values["optimizer"] == "muon" != fixed.get("optimizer", "muon"):
        values["learning_rate"] *= _ADAM_SHARE
    return budgets.recipe_of(values, fixed)


def sequence_schedule(sizes: SizeSchedule, settings: Settings) -> Schedule:
    """The planner's schedule for these sizes, over the defaults for sequences."""
    fixed = settings.fixed()
    if sizes.shapes[0] and not fixed.get("hidden", True):
        raise RungError("This network needs a layer, such as --set hidden=[128].")
    return Schedule(
        lambda shape, epochs: recipe_of(sizes.values(shape, epochs) | {"hidden": shape}, settings),
        (tuple(fixed["hidden"]),) if "hidden" in fixed else sizes.shapes,
        sizes.enough,
        sizes.max_weights,
        work=WORK * sizes.work,
        budget_work=WORK,
        items=sizes.items,
        scoring_share=sizes.scoring_share,
        min_epochs=0,
        max_epochs=sizes.max_epochs,
        epoch_limit=budgets.MAX_EPOCHS_IN_A_BUDGET,
        max_timed_epochs=None,
        whole_epochs=False,
        probing=ProbeBudget(regularise=_regularise, step_work=STEP_WORK),
    )


def _regularise(recipe: Recipe) -> dict[str, Any]:
    changes = ProbeBudget().regularise(recipe)
    if not isinstance(recipe.dropout, tuple) and recipe.dropout < _MAX_DROPOUT:
        changes["dropout"] = budgets.two_digits(recipe.dropout + 0.1)
    return changes
