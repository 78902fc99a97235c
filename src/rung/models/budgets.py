"""What a run may do, and the defaults that follow from it: batch sizes, trials and ensembles.

``WORK`` is a default run on two cores, and the setting ``compute`` multiplies it.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rung.data.splits import Split
from rung.nets.own import OWN
from rung.settings import Recipe, Settings
from rung.task import Plan
from rung.task.model import MIN_DEV_ROWS

WORK = 2.5e12
"""The size of a default run: one to two minutes on two cores."""
NOMINAL_BUDGET = 120
ITEM_WORK = 1e6
"""What fetching one item of a Dataset counts as."""

MAX_EPOCHS_IN_A_BUDGET = 200
SCORING_SHARE = 0.6
"""The time to score an example in float32, as a share of the time to train on it."""


_MIN_COMPUTE_FOR_LARGE_BATCHES, _MAX_BATCH_GROWTH, _MIN_STEPS_OF_LARGE_BATCHES = 8, 4, 2000
_MAX_SPARE_TRIALS = 3

_RATE_FACTOR = {"sgd": 30.0, "momentum": 5.0, "rmsprop": 0.5}


def recipe_of(values: Mapping[str, Any], fixed: Mapping[str, Any]) -> Recipe:
    """A recipe from default ``values``, which suit Adam, and the user's settings over them."""
    factor = _RATE_FACTOR.get(fixed.get("optimizer", ""), 1.0)
    scaled = {
        "learning_rate": values["learning_rate"] * factor,
        "weight_decay": values["weight_decay"] / factor,
    }
    return Recipe(**{**values, **scaled, **fixed})


def training_rows(split: Split) -> int:
    """The examples that one network trains on."""
    return len(split.train) - (len(split.folds[0]) if split.folds else 0)


def batch_size(rows: int, largest: int) -> int:
    """A power of two that gives an epoch eight steps or more, where there are rows for that."""
    return int(np.clip(2 ** int(math.log2(max(rows / 8, 1))), min(8, largest), largest))


def own_defaults(rows: int) -> dict[str, Any]:
    """Default hyperparameters for the user's own module. The rate finder picks its rate."""
    return {"model": OWN, "batch_size": batch_size(rows, 64), "weight_decay": 0.01}


def compute(settings: Settings) -> float:
    """The machine's speed in units of two cores. A run that stores none was planned for two."""
    return settings.compute or 1.0


def budget_share(settings: Settings) -> float:
    """This run's work as a multiple of a default one on two cores, before anything is timed."""
    return compute(settings) * (settings.budget or NOMINAL_BUDGET) / NOMINAL_BUDGET


def hardware_counts(
    recipe: Recipe, items: float, settings: Settings, paid_epochs: float = 0.0
) -> dict[str, Any]:
    """The batch size and the trials that a faster machine buys, for the run to store.

    A GPU takes little longer for a larger batch, so that grows while enough steps remain. An epoch
    has ``items`` places in batches. Where ``paid_epochs`` are more than one network can use,
    several are tried. A budget has timed one network as it is.
    """
    counts, fixed = {}, settings.fixed()
    if compute(settings) >= _MIN_COMPUTE_FOR_LARGE_BATCHES and "batch_size" not in fixed:
        spare = recipe.epochs * items / recipe.batch_size / _MIN_STEPS_OF_LARGE_BATCHES
        growth = 1 if settings.budget else np.clip(spare, 1, _MAX_BATCH_GROWTH)
        counts["batch_size"] = recipe.batch_size * 2 ** int(math.log2(growth))
    trials = int(min(paid_epochs / recipe.epochs, compute(settings), _MAX_SPARE_TRIALS))
    chosen = settings.budget or settings.trials or settings.ensemble or "epochs" in fixed
    return counts | ({"trials": trials} if trials > 1 and not chosen else {})


def train_sample(split: Split) -> int:
    """How many training examples are scored.

    The train rung need be no more exact than the dev rung that it is compared with.
    """
    return max(len(split.dev), MIN_DEV_ROWS)


def round_epochs(epochs: float) -> float:
    """Round ``epochs`` to two digits, and never down to no training at all."""
    return two_digits(max(epochs, 0.05))


def network_count(settings: Settings, split: Split) -> int:
    """How many networks share a budget."""
    return _recipes_of(settings) * (len(split.folds) or 1) * (1 + settings.refit)


def _recipes_of(settings: Settings) -> int:
    return settings.trials or settings.ensemble or 1


def loop_plan(recipe: Recipe, settings: Settings, split: Split, counts: dict[str, Any]) -> Plan:
    """The plan of a search that starts from ``recipe`` and trains in the general loop.

    ``ensemble`` alone repeats the recipe from other seeds. ``trials`` also varies it.
    """
    rng = np.random.default_rng(settings.seed)
    if bought := {key: counts[key] for key in ("batch_size", "trials") if key in counts}:
        settings = settings.changed(**bought)
        recipe = recipe.changed(batch_size=counts.get("batch_size", recipe.batch_size))

    def varied() -> Recipe:
        rate, decay, smooth = rng.uniform(-1, 1, 3)
        changes = {
            "learning_rate": recipe.learning_rate and two_digits(recipe.learning_rate * 3**rate),
            "weight_decay": two_digits(recipe.weight_decay * 5**decay),
            "label_smoothing": 0.1 * bool(smooth > 0),
        }
        return recipe.changed(**(changes | settings.fixed()))

    other: Callable[[], Recipe] = varied if settings.trials else lambda: recipe
    candidates = (recipe, *(other() for _ in range(_recipes_of(settings) - 1)))
    return Plan(
        candidates,
        (1.0,) * len(candidates),
        ensemble=settings.ensemble or len(candidates),
        screening=len(split.folds) or 1,
        counts=counts,
        train_sample=train_sample(split),
    )


def two_digits(value: float) -> float:
    """Round to two significant figures."""
    return float(f"{value:.2g}")
